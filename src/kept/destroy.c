/*
 * destroy.c
 *	  The steps of erase() and purge() for which SQL has no command.
 *
 * They delete rows of the vault, and the copies of values that the server has
 * in its catalogs.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/sysattr.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/heap.h"
#include "catalog/indexing.h"
#include "catalog/pg_statistic.h"
#include "catalog/pg_statistic_ext.h"
#include "commands/defrem.h"
#include "commands/vacuum.h"
#include "optimizer/optimizer.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "util/calls.h"
#include "util/compat.h"
#include "kept/scan.h"

PG_FUNCTION_INFO_V1(schemaevo_delete_rows);
PG_FUNCTION_INFO_V1(schemaevo_remove_statistics);
PG_FUNCTION_INFO_V1(schemaevo_analyze);
PG_FUNCTION_INFO_V1(schemaevo_clear_missing_value);

/* As pull_varattnos() numbers the members of its sets. */
#define COLUMN_BIT(attnum) ((attnum) -FirstLowInvalidHeapAttributeNumber)

/* _delete_rows(relid, tids) */
Datum
schemaevo_delete_rows(PG_FUNCTION_ARGS)
{
	ArrayIterator tids;
	Snapshot snapshot;
	Relation rel;
	Datum tid;
	bool isnull;

	calls_require_superuser();
	rel = table_open(PG_GETARG_OID(0), RowExclusiveLock);
	snapshot = RegisterSnapshot(GetLatestSnapshot());
	tids = array_create_iterator(PG_GETARG_ARRAYTYPE_P(1), 0, NULL);
	while (array_iterate(tids, &tid, &isnull))
		if (!isnull)
			simple_table_tuple_delete(rel, (ItemPointer) DatumGetPointer(tid),
									  snapshot);
	UnregisterSnapshot(snapshot);
	table_close(rel, NoLock);
	CommandCounterIncrement();
	PG_RETURN_VOID();
}

/* The columns of a table that have these names, and its whole row. */
static Bitmapset *
columns_named(Relation rel, ArrayType *names)
{
	Bitmapset *columns = bms_make_singleton(COLUMN_BIT(InvalidAttrNumber));
	ArrayIterator next = array_create_iterator(names, 0, NULL);
	Datum name;
	bool isnull;

	while (array_iterate(next, &name, &isnull))
		if (!isnull)
			columns = bms_add_member(
				columns, COLUMN_BIT(get_attnum(RelationGetRelid(rel),
											   TextDatumGetCString(name))));
	return columns;
}

/* Whether the expressions in a catalog row, if any, read one of the columns. */
static bool
expressions_read(int cache, HeapTuple tuple, AttrNumber field,
				 const Bitmapset *columns)
{
	Bitmapset *read = NULL;
	bool isnull;
	Datum expressions = SysCacheGetAttr(cache, tuple, field, &isnull);

	if (!isnull)
		pull_varattnos(stringToNode(TextDatumGetCString(expressions)), 1,
					   &read);
	return bms_overlap(read, columns);
}

static bool
has_statistics(Oid relid, int attnum, bool inherited)
{
	return SearchSysCacheExists3(STATRELATTINH, ObjectIdGetDatum(relid),
								 Int16GetDatum((int16) attnum),
								 BoolGetDatum(inherited));
}

static bool
remove_for_column(Oid relid, int attnum)
{
	if (!has_statistics(relid, attnum, false) &&
		!has_statistics(relid, attnum, true))
		return false;
	RemoveStatistics(relid, (AttrNumber) attnum);
	return true;
}

static bool
remove_for_index(Oid index, const Bitmapset *columns)
{
	HeapTuple tuple = SearchSysCache1(INDEXRELID, ObjectIdGetDatum(index));
	bool removed = false;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for index %u", index);
	if (expressions_read(INDEXRELID, tuple, Anum_pg_index_indexprs, columns))
		for (int i = 1; i <= ((Form_pg_index) GETSTRUCT(tuple))->indnatts; i++)
			removed |= remove_for_column(index, i);
	ReleaseSysCache(tuple);
	return removed;
}

static bool
remove_object_data(Oid object, bool inherited)
{
	if (!SearchSysCacheExists2(STATEXTDATASTXOID, ObjectIdGetDatum(object),
							   BoolGetDatum(inherited)))
		return false;
	RemoveStatisticsDataById(object, inherited);
	return true;
}

static bool
remove_for_object(Oid object, const Bitmapset *columns)
{
	HeapTuple tuple = SearchSysCache1(STATEXTOID, ObjectIdGetDatum(object));
	const int2vector *keys;
	bool removed = false;
	bool reads;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for statistics object %u", object);
	keys = &((Form_pg_statistic_ext) GETSTRUCT(tuple))->stxkeys;
	reads = expressions_read(STATEXTOID, tuple, Anum_pg_statistic_ext_stxexprs,
							 columns);
	for (int i = 0; i < keys->dim1; i++)
		reads |= bms_is_member(COLUMN_BIT(keys->values[i]), columns);
	ReleaseSysCache(tuple);
	if (reads)
	{
		removed |= remove_object_data(object, false);
		removed |= remove_object_data(object, true);
	}
	return removed;
}

/*
 * _remove_statistics(relid, columns). The lock is the one that ANALYZE takes.
 * So one that has sampled the old rows ends first, and the next starts only
 * once they are dead.
 */
Datum
schemaevo_remove_statistics(PG_FUNCTION_ARGS)
{
	Oid relid = PG_GETARG_OID(0);
	bool removed = false;
	Bitmapset *columns;
	Relation rel;
	List *indexes;
	List *objects;
	ListCell *cell;

	calls_require_superuser();
	rel = try_table_open(relid, ShareUpdateExclusiveLock);
	if (rel == NULL)
		PG_RETURN_BOOL(false);
	columns = columns_named(rel, PG_GETARG_ARRAYTYPE_P(1));
	indexes = RelationGetIndexList(rel);
	objects = RelationGetStatExtList(rel);

	for (int i = 1; i <= RelationGetNumberOfAttributes(rel); i++)
		if (bms_is_member(COLUMN_BIT(i), columns))
			removed |= remove_for_column(relid, i);
	foreach(cell, indexes)
		removed |= remove_for_index(lfirst_oid(cell), columns);
	foreach(cell, objects)
		removed |= remove_for_object(lfirst_oid(cell), columns);

	if (removed)
		CacheInvalidateRelcache(rel);
	table_close(rel, NoLock);
	CommandCounterIncrement();
	PG_RETURN_BOOL(removed);
}

/*
 * _analyze(relid). The command would go on to analyze each partition. The
 * server becomes the table's owner for this, as it does for the command.
 */
Datum
schemaevo_analyze(PG_FUNCTION_ARGS)
{
	VacuumParams params = {.options = VACOPT_ANALYZE, .log_min_duration = -1};

	calls_require_superuser();
	analyze_rel(PG_GETARG_OID(0), NULL, &params, NIL, true, NULL);
	CommandCounterIncrement();
	PG_RETURN_VOID();
}

/* Whether a row was last written before a column was added. */
static bool
has_row_without(Oid relid, AttrNumber attnum)
{
	RowScan *scan = scan_begin(relid);
	bool found = scan->rel->rd_tableam != GetHeapamTableAmRoutine();

	while (!found && scan_next(scan))
		found = HeapTupleHeaderGetNatts(
					ExecFetchSlotHeapTuple(scan->slot, false, NULL)->t_data) <
				attnum;
	scan_end(scan);
	return found;
}

/* _clear_missing_value(relid, attnum) */
Datum
schemaevo_clear_missing_value(PG_FUNCTION_ARGS)
{
	Oid relid = PG_GETARG_OID(0);
	AttrNumber attnum = PG_GETARG_INT16(1);
	int fields[2] = {Anum_pg_attribute_atthasmissing,
					 Anum_pg_attribute_attmissingval};
	Datum values[2] = {BoolGetDatum(false)};
	bool nulls[2] = {false, true};
	Relation catalog;
	HeapTuple tuple;

	calls_require_superuser();
	if (has_row_without(relid, attnum))
		PG_RETURN_VOID();

	catalog = table_open(AttributeRelationId, RowExclusiveLock);
	tuple = SearchSysCacheCopyAttNum(relid, attnum);
	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for attribute %d of relation %u",
			 attnum, relid);
	tuple = heap_modify_tuple_by_cols(tuple, RelationGetDescr(catalog), 2,
									  fields, values, nulls);
	CatalogTupleUpdate(catalog, &tuple->t_self, tuple);
	table_close(catalog, RowExclusiveLock);
	CommandCounterIncrement();
	PG_RETURN_VOID();
}
