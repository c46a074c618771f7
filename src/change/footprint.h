/*
 * footprint.h
 *	  Which tables a statement locks, and which it reads in full meanwhile.
 */
#ifndef SCHEMAEVO_FOOTPRINT_H
#define SCHEMAEVO_FOOTPRINT_H

#include "storage/lockdefs.h"

#include "catalog/table.h"

/* What a statement does to one table, with its partitions or children. */
typedef struct TableAccess
{
	Table *table;
	LOCKMODE mode; /* the strongest that it takes */
	List *scanned; /* the Tables of its tree of which it reads every row */
	bool rewrites; /* it also writes some of those anew */
	List *causes; /* of the scans, as noun phrases */
	List *definitions; /* raw trees: of the new constraints and indexes */
} TableAccess;

/* Zeroes are an empty one. */
typedef struct Footprint
{
	List *accesses; /* TableAccesses, each of another table */
	bool is_refused; /* the server will fail it before it reads a row */
	bool is_ungated; /* it fires no event trigger */
	bool commits; /* it commits on its way */
} Footprint;

extern TableAccess *footprint_lock(Footprint *footprint, Table *table,
								   LOCKMODE mode);
extern TableAccess *footprint_find(const Footprint *footprint,
								   const Table *table);
extern void footprint_scan(TableAccess *access, List *tables,
						   const char *cause);
extern void footprint_rewrite(TableAccess *access, List *tables,
							  const char *cause);
extern void footprint_distinguish(TableAccess *access, Node *raw);
extern char *footprint_causes(const TableAccess *access);

#endif /* SCHEMAEVO_FOOTPRINT_H */
