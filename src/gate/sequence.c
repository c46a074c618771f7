/*
 * sequence.c
 *	  Widens the sequences that feed a widened column.
 *
 * The server does this for an identity column. A serial's sequence keeps its
 * type, and most migration tools forget it, so the new bigint key would still
 * run out at 2^31.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/indexing.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_attrdef.h"
#include "catalog/pg_class.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_sequence.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "util/catalog_scan.h"
#include "util/compat.h"
#include "util/lock.h"
#include "util/names.h"
#include "util/role.h"
#include "util/store.h"
#include "catalog/cascade.h"
#include "catalog/conversion.h"
#include "catalog/table.h"
#include "gate/sequence.h"

/* A type that a sequence can have. */
typedef struct Width
{
	Oid type;
	int64 min;
	int64 max;
} Width;

static const Width smallint_width = {INT2OID, PG_INT16_MIN, PG_INT16_MAX};
static const Width integer_width = {INT4OID, PG_INT32_MIN, PG_INT32_MAX};
static const Width bigint_width = {INT8OID, PG_INT64_MIN, PG_INT64_MAX};

/*
 * The narrowest sequence that is no tighter a limit than the type, or NULL.
 * Floating point gets none, since it would round a large key and not refuse it.
 */
static const Width *
width_for(TypeRef type)
{
	TypeRef base = type_base(type);

	if (base.oid == INT2OID)
		return &smallint_width;
	if (base.oid == INT4OID)
		return &integer_width;
	if (base.oid == INT8OID)
		return &bigint_width;
	if (base.oid != NUMERICOID)
		return NULL;
	if (type_compare(type_get(INT4OID, -1), base) == TYPE_WIDER)
		return &bigint_width;
	return type_compare(type_get(INT2OID, -1), base) == TYPE_WIDER ?
			   &integer_width :
			   NULL;
}

/*
 * What the sequences of a change's column should become, or NULL. A USING or a
 * domain's constraint gives a widening another class, so the types count too.
 */
static const Width *
width_after(const Change *change)
{
	const Width *before;
	const Width *after;

	if (change->operation != OP_ALTER_TYPE)
		return NULL;
	before = width_for(change->conversion->from);
	after = width_for(change->conversion->to);
	if (after == NULL || before == NULL || change->cls == CLASS_WIDEN_TYPE)
		return after;
	return after->max > before->max ? after : NULL;
}

/* A column's default less its implicit casts, or NULL. It takes no lock. */
static Node *
default_of(Oid relid, AttrNumber attnum)
{
	List *rows = catalog_scan(AttrDefaultRelationId, AttrDefaultIndexId,
							  Anum_pg_attrdef_adrelid, relid);
	Relation catalog = table_open(AttrDefaultRelationId, AccessShareLock);
	Node *result = NULL;
	ListCell *cell;

	foreach(cell, rows)
	{
		bool isnull;

		if (((Form_pg_attrdef) lfirst_form(cell))->adnum == attnum)
			result = stringToNode(TextDatumGetCString(
				heap_getattr(lfirst(cell), Anum_pg_attrdef_adbin,
							 RelationGetDescr(catalog), &isnull)));
	}
	table_close(catalog, AccessShareLock);
	return strip_implicit_coercions(result);
}

/*
 * Adds the relations that may feed a column: the sequence that its default
 * draws from, and those that it owns. Some tools drop the default while they
 * change the type, so a column needs none.
 *
 * A default that computes with the number, as by packing it beside a shard's,
 * may rely on its range. Such a column adds nothing.
 */
static List *
add_feeders(List *relids, const Table *table, const char *name)
{
	Column *column = table_column(table, name);
	Node *expr;
	List *rows;
	ListCell *cell;

	if (column == NULL)
		return relids;
	expr = default_of(table->relid, column->attnum);
	if (expr != NULL)
	{
		Const *argument;

		if (!IsA(expr, FuncExpr) || ((FuncExpr *) expr)->funcid != F_NEXTVAL)
			return relids;
		argument = linitial(((FuncExpr *) expr)->args);
		if (IsA(argument, Const) && !argument->constisnull)
			relids = list_append_unique_oid(
				relids, DatumGetObjectId(argument->constvalue));
	}

	rows = cascade_dependents(RelationRelationId, table->relid, column->attnum);
	foreach(cell, rows)
	{
		Form_pg_depend row = lfirst(cell);

		if (row->classid == RelationRelationId &&
			row->deptype == DEPENDENCY_AUTO)
			relids = list_append_unique_oid(relids, row->objid);
	}
	return relids;
}

/*
 * Whether it is a sequence that only its type stops short of a width. A limit
 * of the user's own stays, and so does the point at which a cycle wraps.
 */
static bool
is_cramped(Oid relid, const Width *width)
{
	HeapTuple tuple = SearchSysCacheCopy1(SEQRELID, ObjectIdGetDatum(relid));
	Form_pg_sequence form;
	const Width *own;

	if (!HeapTupleIsValid(tuple))
		return false;
	form = (Form_pg_sequence) GETSTRUCT(tuple);
	own = width_for(type_get(form->seqtypid, -1));
	return own->max < width->max && !form->seqcycle &&
		   (form->seqincrement > 0 ? form->seqmax == own->max :
									 form->seqmin == own->min);
}

/* The OIDs of the sequences that a change leaves too narrow for its column. */
static List *
cramped_by(const Change *change)
{
	const Width *width = width_after(change);
	List *relids = NIL;
	ListCell *cell;

	if (width == NULL)
		return NIL;
	foreach(cell, change->reached)
		relids = add_feeders(relids, lfirst(cell), change->column);
	foreach(cell, relids)
		if (!is_cramped(lfirst_oid(cell), width))
			relids = foreach_delete_current(relids, cell);
	return relids;
}

/*
 * Whether a role could widen a sequence by hand, and for good. A dump would
 * not carry the new type of an extension's, and an identity's follows its own
 * column.
 */
static bool
may_widen(Oid sequence, Oid role)
{
	Table *relation = table_get(sequence);
	Oid owning_table;
	int32 attnum;

	return relation != NULL && !relation->is_temporary &&
		   has_privs_of_role(role, relation->owner) &&
		   compat_namespace_aclcheck(relation->namespace, role, ACL_USAGE) ==
			   ACLCHECK_OK &&
		   !OidIsValid(getExtensionOfObject(RelationRelationId, sequence)) &&
		   !sequenceIsOwned(sequence, DEPENDENCY_INTERNAL, &owning_table,
							&attnum);
}

static bool
reaches(const Change *change, Oid relid)
{
	ListCell *cell;

	foreach(cell, change->reached)
		if (((Table *) lfirst(cell))->relid == relid)
			return true;
	return false;
}

/* Whether anything draws from a sequence but the tables that are altered. */
static bool
is_shared(Oid sequence, const Change *change)
{
	List *rows = cascade_dependents(RelationRelationId, sequence, 0);
	ListCell *cell;

	foreach(cell, rows)
	{
		Form_pg_depend row = lfirst(cell);

		if (row->classid != AttrDefaultRelationId ||
			!reaches(change, GetAttrDefaultColumnAddress(row->objid).objectId))
			return true;
	}
	return false;
}

/*
 * The names of the existing sequences that a role's change would widen, as C
 * strings.
 */
List *
sequence_foretell(const Change *change, Oid role)
{
	List *sequences = cramped_by(change);
	List *names = NIL;
	ListCell *cell;

	foreach(cell, sequences)
		if (may_widen(lfirst_oid(cell), role))
			names = lappend(names, table_get(lfirst_oid(cell))->qualified);
	return names;
}

/* Lists the locks that sequence_widen() will need for some Changes. */
void
sequence_list_locks(LockSet *set, List *changes)
{
	ListCell *item;

	foreach(item, changes)
	{
		List *sequences = cramped_by(lfirst(item));
		ListCell *cell;

		foreach(cell, sequences)
			if (may_widen(lfirst_oid(cell), GetUserId()))
				lockset_add(set, lfirst_oid(cell),
							is_shared(lfirst_oid(cell), lfirst(item)) ?
								ShareUpdateExclusiveLock :
								ShareRowExclusiveLock);
	}
}

/* Whether less than a hundredth of its range is left. */
static bool
is_nearly_exhausted(Oid sequence)
{
	return store_query(
			   "SELECT 1 FROM pg_sequence WHERE seqrelid = $1::oid AND pg_sequence_last_value(seqrelid) + seqincrement::numeric + sign(seqincrement::numeric) * (seqmax::numeric - seqmin) / 100 NOT BETWEEN seqmin AND seqmax",
			   1, store_oid_text(sequence)) != NIL;
}

/*
 * ALTER SEQUENCE stops nextval() until the commit, which would block inserts
 * into other tables for as long as this one is rewritten. It needs that lock to
 * replace the counter's file. But the limits are in the catalog, and nextval()
 * is right with either the old ones or the new. So only change those, under a
 * lock that keeps out other DDL.
 *
 * A rollback then leaves the counter where it is, and a dump would not restore
 * if that were past the old limit. So a sequence that is nearly exhausted gets
 * ALTER SEQUENCE, once the rewrite is over.
 */
static void
widen_shared(Oid sequence, const Width *width)
{
	Relation catalog;
	HeapTuple tuple;
	Form_pg_sequence form;
	const Width *own;

	/* It is held already, unless this same statement set the default. */
	lock_relation(sequence, ShareUpdateExclusiveLock);
	if (!is_cramped(sequence, width))
		return;

	catalog = table_open(SequenceRelationId, RowExclusiveLock);
	tuple = SearchSysCacheCopy1(SEQRELID, ObjectIdGetDatum(sequence));
	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for sequence %u", sequence);
	form = (Form_pg_sequence) GETSTRUCT(tuple);
	own = width_for(type_get(form->seqtypid, -1));
	form->seqtypid = width->type;
	if (form->seqmin == own->min)
		form->seqmin = width->min;
	if (form->seqmax == own->max)
		form->seqmax = width->max;
	CatalogTupleUpdate(catalog, &tuple->t_self, tuple);
	InvokeObjectPostAlterHook(RelationRelationId, sequence, 0);
	table_close(catalog, RowExclusiveLock);
	CommandCounterIncrement();
}

/*
 * Widen the sequences of a change that the server has just made, and note them
 * in the change. One that is not the current user's to alter is noted too.
 */
void
sequence_widen(Change *change)
{
	List *sequences = cramped_by(change);
	ListCell *cell;

	foreach(cell, sequences)
	{
		Oid sequence = lfirst_oid(cell);
		const Width *width = width_after(change);
		char *name = names_of_relation(sequence);
		char *sql = psprintf("ALTER SEQUENCE %s AS %s", name,
							 type_get(width->type, -1).name);

		if (!may_widen(sequence, GetUserId()))
		{
			change->narrow_sequences = lappend(change->narrow_sequences, name);
			ereport(
				WARNING,
				errmsg(
					"column \"%s\" is now %s, but sequence \"%s\" cannot be widened with it",
					change->column, change->new_type, name),
				errhint("Have the sequence's owner run %s.", sql));
			continue;
		}
		if (is_shared(sequence, change) && !is_nearly_exhausted(sequence))
			widen_shared(sequence, width);
		else
			role_run_ungated(GetUserId(), sql, NULL);
		change->widened_sequences = lappend(change->widened_sequences, name);
	}
}
