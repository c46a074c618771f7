/*
 * catalog_scan.c
 *	  The rows of a system catalog that have a given OID in one column.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "utils/fmgroids.h"

#include "util/catalog_scan.h"

/*
 * Copies of those rows, as HeapTuples. The column must be the index's first.
 * With InvalidOid for an index, the whole catalog is read.
 */
List *
catalog_scan(Oid catalog_id, Oid index, AttrNumber column, Oid oid)
{
	Relation catalog = table_open(catalog_id, AccessShareLock);
	List *tuples = NIL;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&key, column, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(oid));
	scan = systable_beginscan(catalog, index, OidIsValid(index), NULL, 1, &key);
	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
		tuples = lappend(tuples, heap_copytuple(tuple));
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return tuples;
}
