/*
 * retired.c
 *	  Reads from a table's guard triggers which of its columns are retired.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_class.h"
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

#include "util/store.h"
#include "catalog/cascade.h"
#include "catalog/retired.h"

PG_FUNCTION_INFO_V1(schemaevo_is_retired);

/* The OID of schemaevo.guard(), which every guard trigger calls. */
Oid
guard_function(void)
{
	return GetSysCacheOid3(PROCNAMEARGSNSP, Anum_pg_proc_oid,
						   CStringGetDatum("guard"),
						   PointerGetDatum(buildoidvector(NULL, 0)),
						   ObjectIdGetDatum(store_namespace()));
}

/*
 * The column that a guard protects, given its pg_trigger.tgqual: the one that
 * the WHEN clause reads. InvalidAttrNumber if it reads none, or is NULL.
 */
AttrNumber
guard_column_of(const char *when)
{
	List *vars = when ? pull_var_clause(stringToNode(when), 0) : NIL;

	if (vars == NIL)
		return InvalidAttrNumber;
	return linitial_node(Var, vars)->varattno;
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
