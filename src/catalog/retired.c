/*
 * retired.c
 *	  Reads from a table's guard triggers which of its columns are retired.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "optimizer/optimizer.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "util/store.h"
#include "catalog/cascade.h"
#include "catalog/retired.h"

PG_FUNCTION_INFO_V1(schemaevo_is_retired);

typedef struct KnownTable
{
	Oid relid; /* the hash key */
	GuardedTable guarded;
} KnownTable;

/* The tables with triggers that guard_describe() has been asked about.
 */
static HTAB *known_tables = NULL;
static uint64 invalidations = 0;

/* One of the extension's functions, or InvalidOid if this database lacks it. */
Oid
guard_find_function(const char *name, const Oid *arguments, int count)
{
	return GetSysCacheOid3(
		PROCNAMEARGSNSP, Anum_pg_proc_oid, CStringGetDatum(name),
		PointerGetDatum(buildoidvector(arguments, count)),
		ObjectIdGetDatum(get_namespace_oid(SCHEMAEVO_NAME, true)));
}

/* The OID of schemaevo.guard(), which every guard trigger calls. */
Oid
guard_function(void)
{
	return guard_find_function("guard", NULL, 0);
}

/* The function of the statement trigger that comes with the guards. */
Oid
guard_loader_function(void)
{
	return guard_find_function("guard_statement", NULL, 0);
}

static AttrNumber
column_read_by(Node *clause)
{
	List *vars = pull_var_clause(clause, 0);

	return vars ? linitial_node(Var, vars)->varattno : InvalidAttrNumber;
}

/*
 * The column that a guard protects, given its pg_trigger.tgqual: the one that
 * the WHEN clause reads. InvalidAttrNumber if it reads none, or is NULL.
 */
AttrNumber
guard_column_of(const char *when)
{
	return column_read_by(when ? stringToNode(when) : NULL);
}

/* The Guards on a table, several for each retired column. */
List *
guard_list(Oid relid)
{
	Oid function = guard_function();
	Relation catalog = table_open(TriggerRelationId, AccessShareLock);
	List *guards = NIL;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&key, Anum_pg_trigger_tgrelid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(relid));
	scan = systable_beginscan(catalog, TriggerRelidNameIndexId, true, NULL, 1,
							  &key);
	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		Form_pg_trigger form = (Form_pg_trigger) GETSTRUCT(tuple);
		Guard *guard;
		bool isnull;
		Datum when;
		Node *clause;

		if (form->tgfoid != function)
			continue;
		when = heap_getattr(tuple, Anum_pg_trigger_tgqual,
							RelationGetDescr(catalog), &isnull);
		clause = isnull ? NULL : stringToNode(TextDatumGetCString(when));
		guard = palloc(sizeof(Guard));
		guard->oid = form->oid;
		guard->name = pstrdup(NameStr(form->tgname));
		guard->attnum = column_read_by(clause);
		guard->is_clone = OidIsValid(form->tgparentid);
		guard->is_armed = form->tgenabled == TRIGGER_FIRES_ALWAYS;
		guard->tests_for_null = clause != NULL && IsA(clause, NullTest);
		if (guard->attnum > 0)
			guards = lappend(guards, guard);
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return guards;
}

static void
forget_table(KnownTable *table)
{
	bms_free(table->guarded.retired);
	(void) hash_search(known_tables, &table->relid, HASH_REMOVE, NULL);
}

static void
on_invalidation(Datum argument, Oid relid)
{
	HASH_SEQ_STATUS scan;
	KnownTable *table;

	invalidations++;
	if (OidIsValid(relid))
	{
		if ((table = hash_search(known_tables, &relid, HASH_FIND, NULL)) !=
			NULL)
			forget_table(table);
		return;
	}
	hash_seq_init(&scan, known_tables);
	while ((table = hash_seq_search(&scan)) != NULL)
		forget_table(table);
}

static bool
has_triggers(Oid relid)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(relid));
	bool result;

	if (!HeapTupleIsValid(tuple))
		return false;
	result = ((Form_pg_class) GETSTRUCT(tuple))->relhastriggers;
	ReleaseSysCache(tuple);
	return result;
}

static Bitmapset *
read_retired_attnums(Oid relid)
{
	List *guards = guard_list(relid);
	Bitmapset *attnums = NULL;
	ListCell *cell;

	foreach(cell, guards)
		attnums = bms_add_member(attnums, ((Guard *) lfirst(cell))->attnum);
	return attnums;
}

static GuardedTable
copy_of(GuardedTable guarded)
{
	guarded.retired = bms_copy(guarded.retired);
	return guarded;
}

/* The answer is cached, since every insert and update asks. */
GuardedTable
guard_describe(Oid relid)
{
	uint64 before = invalidations;
	GuardedTable guarded = {0};
	KnownTable *table;

	if (!has_triggers(relid))
		return guarded;
	if (known_tables == NULL)
	{
		HASHCTL options = {.keysize = sizeof(Oid),
						   .entrysize = sizeof(KnownTable)};

		known_tables = hash_create("schemaevo retired columns", 64, &options,
								   HASH_ELEM | HASH_BLOBS);
		CacheRegisterRelcacheCallback(on_invalidation, 0);
	}
	if ((table = hash_search(known_tables, &relid, HASH_FIND, NULL)) != NULL)
		return copy_of(table->guarded);

	guarded.retired = read_retired_attnums(relid);
	guarded.guard = guard_function();
	guarded.loader = guard_loader_function();

	/* What was read while the catalog changed may be out of date already. */
	if (invalidations == before)
	{
		MemoryContext old = MemoryContextSwitchTo(CacheMemoryContext);
		GuardedTable copy = copy_of(guarded);

		MemoryContextSwitchTo(old);
		table = hash_search(known_tables, &relid, HASH_ENTER, NULL);
		table->guarded = copy;
	}
	return guarded;
}

/* The numbers of a relation's retired columns, or NULL. */
Bitmapset *
guard_retired_attnums(Oid relid)
{
	return guard_describe(relid).retired;
}

/* The server records no dependency on the column for a partition's copy. */
static bool
has_cloned_guard(Oid relid, AttrNumber attnum)
{
	List *guards = get_rel_relispartition(relid) ? guard_list(relid) : NIL;
	ListCell *cell;

	foreach(cell, guards)
		if (((Guard *) lfirst(cell))->attnum == attnum)
			return true;
	return false;
}

/*
 * Whether a column has a guard. It goes by pg_depend, so that the cost is the
 * same however many columns are retired.
 */
bool
guard_is_retired(Oid relid, AttrNumber attnum)
{
	List *rows = attnum > 0 ?
					 cascade_dependents(RelationRelationId, relid, attnum) :
					 NIL;
	ListCell *cell;

	foreach(cell, rows)
	{
		Form_pg_depend row = lfirst(cell);
		Relation catalog;
		HeapTuple tuple;

		if (row->classid != TriggerRelationId)
			continue;
		catalog = table_open(TriggerRelationId, AccessShareLock);
		tuple =
			get_catalog_object_by_oid(catalog, Anum_pg_trigger_oid, row->objid);
		table_close(catalog, AccessShareLock);
		if (HeapTupleIsValid(tuple) &&
			((Form_pg_trigger) GETSTRUCT(tuple))->tgfoid == guard_function())
			return true;
	}
	return has_cloned_guard(relid, attnum);
}

/* _is_retired(relid oid, attnum smallint) returns boolean */
Datum
schemaevo_is_retired(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(guard_is_retired(PG_GETARG_OID(0), PG_GETARG_INT16(1)));
}

/* The retired Columns of a table, in the table's order. */
List *
guard_retired_columns(const Table *table)
{
	Bitmapset *attnums = read_retired_attnums(table->relid);
	List *columns = NIL;

	for (int i = bms_next_member(attnums, -1); i >= 0;
		 i = bms_next_member(attnums, i))
	{
		TableColumn *found = table_column_at(table->relid, (AttrNumber) i);

		if (found != NULL)
			columns = lappend(columns, found->column);
	}
	return columns;
}

/*
 * Raises, for a retired column, the error that the server gives for a column
 * that does not exist.
 */
void
retired_column_error(const Table *table, const char *column)
{
	ereport(
		ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
		errmsg("column \"%s\" of relation \"%s\" does not exist", column,
			   table->name),
		errdetail(
			"It was dropped, and is retired so that its values stay readable."),
		errhint("An admin can bring it back with schemaevo.restore()."));
}
