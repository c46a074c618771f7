/*
 * retire.c
 *	  Retires a column in constant time, and archives it when it is in the
 *	  way.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "access/table.h"
#include "access/transam.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/heap.h"
#include "catalog/indexing.h"
#include "catalog/pg_attrdef.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "util/calls.h"
#include "util/compat.h"
#include "util/lock.h"
#include "util/names.h"
#include "util/role.h"
#include "util/store.h"
#include "catalog/expression.h"
#include "record/record.h"
#include "record/renames.h"
#include "rebuild/owner.h"
#include "kept/guard.h"
#include "kept/kept.h"

PG_FUNCTION_INFO_V1(schemaevo_set_generated);
PG_FUNCTION_INFO_V1(schemaevo_drop_generation);
PG_FUNCTION_INFO_V1(schemaevo_put_guard);
PG_FUNCTION_INFO_V1(schemaevo_unguard);
PG_FUNCTION_INFO_V1(schemaevo_remove_retired);
PG_FUNCTION_INFO_V1(schemaevo_evict);
PG_FUNCTION_INFO_V1(schemaevo_free_column_name);

static void
set_attgenerated(Oid relid, AttrNumber attnum, char generated)
{
	Relation catalog = table_open(AttributeRelationId, RowExclusiveLock);
	HeapTuple tuple = SearchSysCacheCopyAttNum(relid, attnum);

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for attribute %d of relation %u",
			 attnum, relid);
	((Form_pg_attribute) GETSTRUCT(tuple))->attgenerated = generated;
	CatalogTupleUpdate(catalog, &tuple->t_self, tuple);
	table_close(catalog, RowExclusiveLock);
	CommandCounterIncrement();
}

/*
 * Make a column a plain one in those of the Tables where it is generated. DROP
 * EXPRESSION would refuse trees of more than two levels, and typed tables.
 */
void
retire_drop_generation(List *tables, const char *name)
{
	ListCell *cell;

	foreach(cell, tables)
	{
		Table *table = lfirst(cell);
		Column *column = table_column(table, name);

		if (column == NULL || !column->generated)
			continue;
		set_attgenerated(table->relid, column->attnum, '\0');
		deleteDependencyRecordsFor(
			AttrDefaultRelationId,
			GetAttrDefaultOid(table->relid, column->attnum), false);
		CommandCounterIncrement();
		RemoveAttrDefault(table->relid, column->attnum, DROP_RESTRICT, false,
						  false);
		CommandCounterIncrement();
	}
}

typedef struct Generation
{
	Relation rel;
	AttrNumber attnum;
	const char *expression;
} Generation;

static void
add_generation(void *argument)
{
	Generation *generation = argument;
	RawColumnDefault raw = {.attnum = generation->attnum,
							.raw_default =
								expression_parse(generation->expression),
							.generated = ATTRIBUTE_GENERATED_STORED};

	AddRelationNewConstraints(generation->rel, list_make1(&raw), NIL, false,
							  true, false, NULL);
}

/*
 * _set_generated(relid, column_name, expression, may_elevate): the reverse of
 * retire_drop_generation(), for which there is no command.
 */
Datum
schemaevo_set_generated(PG_FUNCTION_ARGS)
{
	Oid relid = PG_GETARG_OID(0);
	Generation generation;
	Oid owner;

	calls_require_superuser();
	generation.rel = relation_open(relid, AccessExclusiveLock);
	generation.attnum =
		get_attnum(relid, text_to_cstring(PG_GETARG_TEXT_PP(1)));
	generation.expression = text_to_cstring(PG_GETARG_TEXT_PP(2));

	set_attgenerated(relid, generation.attnum, ATTRIBUTE_GENERATED_STORED);
	owner = generation.rel->rd_rel->relowner;
	if (PG_GETARG_BOOL(3))
		owner_call(owner, add_generation, &generation);
	else
	{
		role_enter(owner, NULL);
		add_generation(&generation);
		role_leave();
		CommandCounterIncrement();
	}
	relation_close(generation.rel, NoLock);
	PG_RETURN_VOID();
}

/*
 * Give a kept column its domain's base type, and no collation of a user's. The
 * domain's NOT NULL and default would go on applying, and neither it nor the
 * collation could be dropped. Without a length, no row is rewritten.
 */
void
retire_loosen_type(const Table *table, const Column *column)
{
	Oid base = getBaseType(column->type.oid);

	if (base != column->type.oid || column->collation >= FirstNormalObjectId)
		kept_run(table, "ALTER TABLE %s ALTER %s TYPE %s", table->qualified,
				 names_quote(column->name),
				 base == column->type.oid ? column->type.name :
											type_get(base, -1).name);
}

static void
retire_column(const Change *change)
{
	const char *name = names_quote(change->column);
	List *roots = NIL;
	ListCell *cell;

	Assert(change->kept_id != 0 && change->outcome == OUTCOME_RETIRED);
	foreach(cell, change->reached)
	{
		Table *table = lfirst(cell);
		Column *column = table_column(table, change->column);

		if (column->identity)
			kept_run(table, "ALTER TABLE %s ALTER %s DROP IDENTITY",
					 table->qualified, name);
		roots = lappend(roots, cascade_address(RelationRelationId, table->relid,
											   column->attnum));
	}
	clear_dependents(roots);

	/* Parents come first, and mostly see to their children. */
	foreach(cell, change->reached)
	{
		Table *table = lfirst(cell);

		if (table_column(table, change->column)->not_null)
			kept_run(table, "ALTER TABLE %s ALTER %s DROP NOT NULL",
					 table->qualified, name);
	}
	retire_loosen_type(change->table,
					   table_column(change->table, change->column));
	guard_install(change->table, change->column);
}

/*
 * Retire the columns that some Changes drop: remove all that a real drop
 * would, and guard them. Each Change has its entry from kept_register().
 */
void
retire_columns(List *changes)
{
	ListCell *cell;

	/* Else a generated column would go with the first one that it reads. */
	foreach(cell, changes)
		retire_drop_generation(((Change *) lfirst(cell))->reached,
							   ((Change *) lfirst(cell))->column);
	foreach(cell, changes)
		retire_column(lfirst(cell));
}

/* The table in which a retired column was dropped, locked with its tree. */
static Table *
origin_of(Table *table, const char *name)
{
	List *parents = table_parents(table);
	ListCell *cell;

	foreach(cell, parents)
	{
		Column *column = table_column(lfirst(cell), name);

		if (column != NULL && column->retired)
			return origin_of(lfirst(cell), name);
	}
	lock_tree(table->relid, AccessExclusiveLock);
	return table_get(table->relid);
}

/*
 * Really drop a retired column, from a locked tree. Its entry goes too, unless
 * the values have been moved to the vault.
 */
void
retire_remove(Table *table, const char *name)
{
	List *tree = table_tree(table);
	ListCell *cell;

	guard_remove(table, name);

	/* A child that joined later has the column as its own. */
	foreach(cell, tree)
	{
		Table *member = lfirst(cell);

		if (table_column(member, name) != NULL)
			kept_run(member, "ALTER TABLE %s DROP COLUMN %s", member->qualified,
					 names_quote(name));
	}
	renames_settle();
	listeners_tell(kept_moved, KEPT_REMOVED, table->relid, name, NULL);
}

/* Nothing that needs a column is dropped without CASCADE, here or on stock. */
static void
check_unused(List *tree, const char *name)
{
	const Table *root = linitial(tree);
	List *objects = cascade_column_users(tree, name);
	List *users = NIL;
	ListCell *cell;

	foreach(cell, objects)
		users = lappend(users, getObjectDescription(lfirst(cell), false));
	if (users != NIL)
		ereport(
			ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
			errmsg(
				"cannot archive retired column \"%s\" of table \"%s\" because %s depends on it",
				name, root->qualified, (char *) linitial(users)),
			errdetail("It is used by %s.", names_join(users)),
			errhint(
				"Drop what depends on it, and try again. Its values will still be in schemaevo.kept_rows()."));
}

/*
 * The rows of a tree's tables may be stored in columns of others, and will lose
 * the attribute there. Returns ValueCopies for values_finish().
 */
static List *
keep_stored_rows(List *tree)
{
	List *copies = NIL;
	List *uses = NIL;
	ListCell *cell;

	foreach(cell, tree)
	{
		Oid type = ((Table *) lfirst(cell))->rowtype;

		clear_columns(table_kept_columns_storing(type));
		uses = list_concat(uses, table_columns_storing(type));
	}
	foreach(cell, uses)
	{
		TableColumn *use = lfirst(cell);
		Change *change;

		if (!use->table->governed || use->column->inherited_count > 0)
			continue;
		lock_tree(use->table->relid, AccessExclusiveLock);
		change = change_make(CLASS_CONVERT_TYPE, OP_DROP_ATTRIBUTE, use->table,
							 use->column->name);
		change->reached = table_tree(use->table);
		change->old_type = use->column->type.name;
		change->table_id = record_table_id(use->table);
		change->id = store_next_id();
		copies = lappend(copies, values_keep_altered(change));
	}
	return copies;
}

/*
 * If a retired column has this name, move its values to the vault and really
 * drop it. Takes its own locks. Fails if a view or the like depends on it.
 * Nothing is kept of a temporary table.
 */
void
retire_evict(Table *table, const char *name)
{
	Column *column;
	List *tree;
	List *copies;
	ListCell *cell;
	int64 id;

	table = origin_of(table, name);
	column = table ? table_column(table, name) : NULL;
	if (column == NULL || !column->retired)
		return;
	tree = table_tree(table);
	check_unused(tree, name);
	if (table->is_temporary)
	{
		retire_remove(table, name);
		return;
	}
	copies = keep_stored_rows(tree);

	id = kept_adopt(table, column);
	values_keep_column(id, tree, name);
	store_query("SELECT schemaevo._remember_column_grants($1::bigint, $2::oid),"
				"       schemaevo._claim_column($1::bigint, $2::oid, $3)",
				3, store_id_text(id), store_oid_text(table->relid), name);
	store_query("UPDATE schemaevo._kept SET retired_as = NULL,"
				" evicted_after = schemaevo._next_id() WHERE id = $1::bigint",
				1, store_id_text(id));
	retire_remove(table, name);
	foreach(cell, copies)
		if (lfirst(cell) != NULL)
			values_finish(lfirst(cell));
}

/*
 * Archive each retired column of this name in a table and its descendants, so
 * that the table can have another. Takes its own locks.
 */
void
retire_free_name(Table *table, const char *name)
{
	List *tree = table_tree(table);
	ListCell *cell;

	foreach(cell, tree)
	{
		Table *member = lfirst(cell);

		if (member->has_triggers &&
			guard_is_retired(member->relid, get_attnum(member->relid, name)))
			retire_evict(member, name);
	}
}

/*
 * Free a retired column's name in a locked tree, while the running statement
 * still has to read it. The caller evicts or removes it before that ends, and
 * to the listeners it has gone already.
 */
void
retire_set_aside(Table *table, const char *name)
{
	char *spare = store_value("SELECT schemaevo._spare_name()", 0);

	check_unused(table_tree(table), name);
	kept_run(table, "ALTER TABLE %s RENAME %s TO %s", table->qualified,
			 names_quote(name), names_quote(spare));
	renames_settle();
	listeners_tell(kept_moved, KEPT_REMOVED, table->relid, name, NULL);
}

/* For the SQL functions that take (relid, column_name). */
static Datum
call_on_column(FunctionCallInfo fcinfo, void (*function)(Table *, const char *))
{
	Table *table = kept_table_argument(fcinfo);

	lock_tree(table->relid, AccessExclusiveLock);
	function(table, text_to_cstring(PG_GETARG_TEXT_PP(1)));
	PG_RETURN_VOID();
}

static void
drop_generation_in_tree(Table *table, const char *name)
{
	retire_drop_generation(table_tree(table), name);
}

/* _drop_generation(relid, column_name) */
Datum
schemaevo_drop_generation(PG_FUNCTION_ARGS)
{
	return call_on_column(fcinfo, drop_generation_in_tree);
}

/* _put_guard(relid, column_name) */
Datum
schemaevo_put_guard(PG_FUNCTION_ARGS)
{
	return call_on_column(fcinfo, guard_install);
}

/* _unguard(relid, column_name) */
Datum
schemaevo_unguard(PG_FUNCTION_ARGS)
{
	return call_on_column(fcinfo, guard_remove);
}

/* _remove_retired(relid, column_name) */
Datum
schemaevo_remove_retired(PG_FUNCTION_ARGS)
{
	return call_on_column(fcinfo, retire_remove);
}

/* _evict(relid, column_name) */
Datum
schemaevo_evict(PG_FUNCTION_ARGS)
{
	return call_on_column(fcinfo, retire_evict);
}

/* _free_column_name(relid, column_name) */
Datum
schemaevo_free_column_name(PG_FUNCTION_ARGS)
{
	return call_on_column(fcinfo, retire_free_name);
}
