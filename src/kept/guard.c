/*
 * guard.c
 *	  Finds, installs and removes the triggers on a retired column.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "optimizer/optimizer.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "util/names.h"
#include "util/store.h"
#include "catalog/cascade.h"
#include "kept/guard.h"
#include "kept/kept.h"

PG_FUNCTION_INFO_V1(schemaevo_is_retired);

Oid
guard_function(void)
{
	return GetSysCacheOid3(PROCNAMEARGSNSP, Anum_pg_proc_oid,
						   CStringGetDatum("guard"),
						   PointerGetDatum(buildoidvector(NULL, 0)),
						   ObjectIdGetDatum(store_namespace()));
}

/* A guard's column is the one that its WHEN clause reads. */
AttrNumber
guard_column_of(const char *when)
{
	List *vars = when ? pull_var_clause(stringToNode(when), 0) : NIL;

	if (vars == NIL)
		return InvalidAttrNumber;
	return linitial_node(Var, vars)->varattno;
}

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

		if (form->tgfoid != function)
			continue;
		when = heap_getattr(tuple, Anum_pg_trigger_tgqual,
							RelationGetDescr(catalog), &isnull);
		guard = palloc(sizeof(Guard));
		guard->oid = form->oid;
		guard->name = pstrdup(NameStr(form->tgname));
		guard->attnum =
			guard_column_of(isnull ? NULL : TextDatumGetCString(when));
		guard->is_clone = OidIsValid(form->tgparentid);
		guard->is_armed = form->tgenabled == TRIGGER_FIRES_ALWAYS;
		if (guard->attnum > 0)
			guards = lappend(guards, guard);
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return guards;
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

/* By pg_depend, so that the cost is the same however many are retired. */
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

Datum
schemaevo_is_retired(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(guard_is_retired(PG_GETARG_OID(0), PG_GETARG_INT16(1)));
}

/* Their Columns, in the table's order. */
List *
guard_retired_columns(const Table *table)
{
	List *guards = guard_list(table->relid);
	Bitmapset *attnums = NULL;
	List *columns = NIL;
	ListCell *cell;

	foreach(cell, guards)
		attnums = bms_add_member(attnums, ((Guard *) lfirst(cell))->attnum);
	for (int i = bms_next_member(attnums, -1); i >= 0;
		 i = bms_next_member(attnums, i))
	{
		TableColumn *found = table_column_at(table->relid, (AttrNumber) i);

		if (found != NULL)
			columns = lappend(columns, found->column);
	}
	return columns;
}

static void
arm(const Table *table, const char *trigger)
{
	kept_run(table, "ALTER TABLE %s ENABLE ALWAYS TRIGGER %s", table->qualified,
			 names_quote(trigger));
}

static char *
trigger_name(int64 number, const char *event)
{
	return psprintf("schemaevo_guard_" INT64_FORMAT "_%s", number, event);
}

static void
create_trigger(const Table *table, int64 number, const char *event,
			   const char *when)
{
	kept_run(
		table,
		"CREATE TRIGGER %s AFTER %s ON %s FOR EACH ROW WHEN (%s) EXECUTE FUNCTION schemaevo.guard()",
		trigger_name(number, event), event, table->qualified, when);
	arm(table, trigger_name(number, event));
}

/* A dump without rows brings triggers, but not the ids in their names. */
static int64
unused_number(const Table *table)
{
	int64 number;

	do
		number = store_next_id();
	while (OidIsValid(
		get_trigger_oid(table->relid, trigger_name(number, "insert"), true)));
	return number;
}

/*
 * AFTER triggers see what BEFORE triggers made of the row, and their WHEN
 * clauses let an innocent row pass without any call to the trigger.
 */
static void
install_on(const Table *table, const char *name)
{
	const char *column = names_quote(name);
	int64 number = unused_number(table);

	create_trigger(
		table, number, "update",
		psprintf("schemaevo.guard_differs(OLD.%s, NEW.%s)", column, column));
	if (table->relkind != RELKIND_PARTITIONED_TABLE)
	{
		/* IS NOT NULL would miss a composite with a NULL inside it. */
		create_trigger(table, number, "insert",
					   psprintf("NEW.%s IS DISTINCT FROM NULL", column));
		return;
	}
	create_trigger(table, number, "insert",
				   psprintf("schemaevo.guard_arrives(NEW.%s)", column));
	create_trigger(table, number, "delete",
				   psprintf("schemaevo.guard_departs(OLD.%s)", column));
}

/* The server copies a partitioned table's triggers to its partitions. */
void
guard_install(Table *table, const char *column)
{
	List *tree = table->relkind == RELKIND_PARTITIONED_TABLE ?
					 list_make1(table) :
					 table_tree(table);
	ListCell *cell;

	foreach(cell, tree)
	{
		Table *member = lfirst(cell);

		if (!guard_is_retired(member->relid, get_attnum(member->relid, column)))
			install_on(member, column);
	}
}

void
guard_remove(Table *table, const char *column)
{
	List *tree = table_tree(table);
	ListCell *cell;

	foreach(cell, tree)
	{
		Oid relid = ((Table *) lfirst(cell))->relid;
		List *guards = guard_list(relid);
		ListCell *next;

		foreach(next, guards)
		{
			Guard *guard = lfirst(next);

			if (!guard->is_clone && guard->attnum == get_attnum(relid, column))
				performDeletion(
					cascade_address(TriggerRelationId, guard->oid, 0),
					DROP_RESTRICT, 0);
		}
	}
	CommandCounterIncrement();
}

void
guard_rearm(Table *table)
{
	List *tree = table_tree(table);
	ListCell *cell;

	foreach(cell, tree)
	{
		List *guards = guard_list(((Table *) lfirst(cell))->relid);
		ListCell *next;

		foreach(next, guards)
			if (!((Guard *) lfirst(next))->is_armed)
				arm(lfirst(cell), ((Guard *) lfirst(next))->name);
	}
}
