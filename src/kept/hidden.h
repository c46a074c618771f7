/*
 * hidden.h
 *	  Rows that a query finds in a table, but a scan of its files does not.
 */
#ifndef SCHEMAEVO_HIDDEN_H
#define SCHEMAEVO_HIDDEN_H

#include "executor/tuptable.h"

#include "catalog/table.h"

/* "row" has the columns of the tree's root, and is from the table "relid". */
typedef void (*HiddenRowReader)(TupleTableSlot *row, Oid relid, void *argument);

extern bool hidden_rows_exist(const Table *root);
extern void hidden_rows_forbid(const Table *root, const char *purpose);
extern void hidden_rows_read_all(const Table *root, HiddenRowReader reader,
								 void *argument);

#endif /* SCHEMAEVO_HIDDEN_H */
