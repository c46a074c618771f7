/*
 * scan.c
 *	  Reads a user's rows without running any of the user's code.
 *
 * A query would meet row security, rules, casts and index expressions. A type's
 * output function is always C, and gives a form that reads back exactly.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/table.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_type.h"
#include "executor/tuptable.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "util/calls.h"
#include "util/compat.h"
#include "util/names.h"
#include "util/role.h"
#include "kept/origin.h"
#include "kept/scan.h"

PG_FUNCTION_INFO_V1(schemaevo_scan);
PG_FUNCTION_INFO_V1(schemaevo_scan_by_age);

/*
 * Start reading one table, with all that has committed, whatever the isolation
 * level.
 */
RowScan *
scan_begin(Oid relid)
{
	RowScan *scan = palloc(sizeof(RowScan));

	scan->rel = table_open(relid, AccessShareLock);
	scan->slot = table_slot_create(scan->rel, NULL);
	scan->snapshot = RegisterSnapshot(GetLatestSnapshot());
	scan->scan =
		table_beginscan_strat(scan->rel, scan->snapshot, 0, NULL, true, false);
	return scan;
}

/* Put the next row in the scan's slot. Returns false at the end. */
bool
scan_next(RowScan *scan)
{
	CHECK_FOR_INTERRUPTS();
	return table_scan_getnextslot(scan->scan, ForwardScanDirection, scan->slot);
}

/* End a scan. The table stays locked. */
void
scan_end(RowScan *scan)
{
	table_endscan(scan->scan);
	UnregisterSnapshot(scan->snapshot);
	ExecDropSingleTupleTableSlot(scan->slot);
	table_close(scan->rel, NoLock);
}

/*
 * Become internal, and fix the settings that the text forms of values depend
 * on. schemaevo._text_settings() has the same two, for reading the text back.
 */
void
scan_enter_text_settings(void)
{
	role_enter_internal();
	(void) set_config_option("TimeZone", "UTC", PGC_USERSET, PGC_S_SESSION,
							 GUC_ACTION_SAVE, true, 0, false);
	(void) set_config_option("lc_monetary", "C", PGC_USERSET, PGC_S_SESSION,
							 GUC_ACTION_SAVE, true, 0, false);
}

/* Undo scan_enter_text_settings(). */
void
scan_leave_text_settings(void)
{
	role_leave();
}

/* Else the rewrite of a large table may begin in its middle. */
void
scan_keep_rewrites_in_order(void)
{
	(void) set_config_option("synchronize_seqscans", "off", PGC_USERSET,
							 PGC_S_SESSION, GUC_ACTION_LOCAL, true, 0, false);
}

/* An array for named columns, all of which must exist. "tableoid" is a name. */
ScanColumn *
scan_columns(Relation rel, List *names)
{
	ScanColumn *columns = palloc0(sizeof(ScanColumn) * list_length(names));
	ListCell *cell;

	foreach(cell, names)
	{
		ScanColumn *column = &columns[foreach_current_index(cell)];

		column->attnum = get_attnum(RelationGetRelid(rel), lfirst(cell));
		if (column->attnum == TableOidAttributeNumber)
			column->table = names_of_relation(RelationGetRelid(rel));
		else if (column->attnum > 0)
			column->form =
				form_of(TupleDescAttr(RelationGetDescr(rel), column->attnum - 1)
							->atttypid,
						-1);
		else
			ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
					errmsg("column \"%s\" of relation \"%s\" does not exist",
						   (char *) lfirst(cell),
						   RelationGetRelationName(rel)));
	}
	return columns;
}

/* The text of one column of a row. That of tableoid is the table's name. */
Field
scan_field(const ScanColumn *column, TupleTableSlot *slot)
{
	Datum value;
	bool isnull;

	if (column->form == NULL)
		return field_of(column->table);
	value = slot_getattr(slot, column->attnum, &isnull);
	return form_text(column->form, value, isnull);
}

static Datum
text_array(TupleTableSlot *slot, int count, const ScanColumn *columns)
{
	Datum *values = palloc(sizeof(Datum) * count);
	bool *nulls = palloc(sizeof(bool) * count);
	int lower_bound = 1;

	for (int i = 0; i < count; i++)
		values[i] = field_to_datum(scan_field(&columns[i], slot), &nulls[i]);
	return PointerGetDatum(construct_md_array(values, nulls, 1, &count,
											  &lower_bound, TEXTOID, -1, false,
											  TYPALIGN_INT));
}

/* With no origin, no row is known to be newer. */
static void
return_rows(ReturnSetInfo *result, Oid relid, List *names, Jsonb *origin,
			bool newer)
{
	MemoryContext row_context = AllocSetContextCreate(
		CurrentMemoryContext, "schemaevo row", ALLOCSET_DEFAULT_SIZES);
	RowScan *scan = scan_begin(relid);
	ScanColumn *columns = scan_columns(scan->rel, names);
	RowAges *ages = origin_row_ages(origin, scan->rel);

	while (scan_next(scan))
	{
		Datum values[3] = {ObjectIdGetDatum(relid),
						   PointerGetDatum(&scan->slot->tts_tid)};
		bool nulls[3] = {0};
		MemoryContext old;

		if (origin_row_is_newer(ages, scan->slot) != newer)
			continue;
		old = MemoryContextSwitchTo(row_context);
		values[2] = text_array(scan->slot, list_length(names), columns);
		tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
		MemoryContextSwitchTo(old);
		MemoryContextReset(row_context);
	}
	scan_end(scan);
	MemoryContextDelete(row_context);
}

static List *
names_in(ArrayType *array)
{
	List *names = NIL;
	Datum *elements;
	int count;

	deconstruct_array(array, TEXTOID, -1, false, TYPALIGN_INT, &elements, NULL,
					  &count);
	for (int i = 0; i < count; i++)
		names = lappend(names, TextDatumGetCString(elements[i]));
	return names;
}

/* _scan(relid, columns): rows of (relid, tid, texts) from a table's tree. */
Datum
schemaevo_scan(PG_FUNCTION_ARGS)
{
	List *names = names_in(PG_GETARG_ARRAYTYPE_P(1));
	List *tree;
	ListCell *cell;

	calls_require_superuser();
	InitMaterializedSRF(fcinfo, 0);
	scan_enter_text_settings();
	tree = find_all_inheritors(PG_GETARG_OID(0), AccessShareLock, NULL);
	foreach(cell, tree)
		if (get_rel_relkind(lfirst_oid(cell)) == RELKIND_RELATION &&
			get_rel_persistence(lfirst_oid(cell)) != RELPERSISTENCE_TEMP)
			return_rows((ReturnSetInfo *) fcinfo->resultinfo, lfirst_oid(cell),
						names, NULL, false);
	scan_leave_text_settings();
	return (Datum) 0;
}

/* _scan_by_age(member, columns, origin, newer) */
Datum
schemaevo_scan_by_age(PG_FUNCTION_ARGS)
{
	calls_require_superuser();
	InitMaterializedSRF(fcinfo, 0);
	scan_enter_text_settings();
	return_rows((ReturnSetInfo *) fcinfo->resultinfo, PG_GETARG_OID(0),
				names_in(PG_GETARG_ARRAYTYPE_P(1)), PG_GETARG_JSONB_P(2),
				PG_GETARG_BOOL(3));
	scan_leave_text_settings();
	return (Datum) 0;
}
