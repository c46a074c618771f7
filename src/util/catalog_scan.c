/*
 * catalog_scan.c
 *	  The rows of a system catalog that have a given value in one column.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "access/xact.h"
#include "utils/fmgroids.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "util/catalog_scan.h"

/* A snapshot that shows none of the present transaction's work. */
static Snapshot
register_committed(Oid catalog_id)
{
	/* Registering a static snapshot copies it. */
	Snapshot snapshot = RegisterSnapshot(GetCatalogSnapshot(catalog_id));

	snapshot->curcid = FirstCommandId;
	return snapshot;
}

static List *
copy_rows(Oid catalog_id, Oid index, ScanKey key, Snapshot snapshot)
{
	Relation catalog = table_open(catalog_id, AccessShareLock);
	List *tuples = NIL;
	SysScanDesc scan;
	HeapTuple tuple;

	scan = systable_beginscan(catalog, index, OidIsValid(index), snapshot,
							  key ? 1 : 0, key);
	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
		tuples = lappend(tuples, heap_copytuple(tuple));
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return tuples;
}

/*
 * Copies of the rows with an OID, as HeapTuples. The column must be the index's
 * first. With InvalidOid for an index, the whole catalog is read.
 */
List *
catalog_scan(Oid catalog_id, Oid index, AttrNumber column, Oid oid)
{
	ScanKeyData key;

	ScanKeyInit(&key, column, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(oid));
	return copy_rows(catalog_id, index, &key, NULL);
}

/* The same, as they are without the changes of the running transaction. */
List *
catalog_scan_committed(Oid catalog_id, Oid index, AttrNumber column, Oid oid)
{
	Snapshot snapshot = register_committed(catalog_id);
	ScanKeyData key;
	List *tuples;

	ScanKeyInit(&key, column, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(oid));
	tuples = copy_rows(catalog_id, index, &key, snapshot);
	UnregisterSnapshot(snapshot);
	return tuples;
}

/* Like catalog_scan(), for a column of type "name". */
List *
catalog_scan_named(Oid catalog_id, Oid index, AttrNumber column,
				   const char *name)
{
	ScanKeyData key;

	ScanKeyInit(&key, column, BTEqualStrategyNumber, F_NAMEEQ,
				CStringGetDatum(name));
	return copy_rows(catalog_id, index, &key, NULL);
}

/* Copies of all its rows. */
List *
catalog_scan_all(Oid catalog_id)
{
	return copy_rows(catalog_id, InvalidOid, NULL, NULL);
}

/* Whether this transaction has updated or deleted a row that others can see. */
bool
catalog_has_replaced_rows(Relation catalog)
{
	Snapshot snapshot = register_committed(RelationGetRelid(catalog));
	SysScanDesc scan =
		systable_beginscan(catalog, InvalidOid, false, snapshot, 0, NULL);
	bool found = false;
	HeapTuple tuple;

	while (!found && HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		uint16 mask = tuple->t_data->t_infomask;

		found = (mask & HEAP_XMAX_INVALID) == 0 &&
				!HEAP_XMAX_IS_LOCKED_ONLY(mask) &&
				TransactionIdIsCurrentTransactionId(
					HeapTupleHeaderGetUpdateXid(tuple->t_data));
	}
	systable_endscan(scan);
	UnregisterSnapshot(snapshot);
	return found;
}
