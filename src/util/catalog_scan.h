/*
 * catalog_scan.h
 *	  The rows of a system catalog that have a given value in one column.
 */
#ifndef SCHEMAEVO_CATALOG_SCAN_H
#define SCHEMAEVO_CATALOG_SCAN_H

#include "access/htup_details.h"
#include "nodes/pg_list.h"
#include "utils/relcache.h"

/* The fixed part of the row in a cell of catalog_scan()'s result. */
#define lfirst_form(cell) ((void *) GETSTRUCT((HeapTuple) lfirst(cell)))

extern List *catalog_scan(Oid catalog_id, Oid index, AttrNumber column,
						  Oid oid);
extern List *catalog_scan_committed(Oid catalog_id, Oid index,
									AttrNumber column, Oid oid);
extern List *catalog_scan_named(Oid catalog_id, Oid index, AttrNumber column,
								const char *name);
extern List *catalog_scan_all(Oid catalog_id);
extern bool catalog_has_replaced_rows(Relation catalog);

#endif /* SCHEMAEVO_CATALOG_SCAN_H */
