/*
 * row_list.h
 *	  Lists of rows, and keeping the values that a restore replaces in them.
 */
#ifndef SCHEMAEVO_ROW_LIST_H
#define SCHEMAEVO_ROW_LIST_H

#include "executor/tuptable.h"
#include "utils/tuplestore.h"

/* Rows as (relid, tid), in the order of a scan of their tree. */
typedef struct RowList
{
	Tuplestorestate *rows;
	TupleTableSlot *next; /* empty after the last */
} RowList;

extern RowList row_list_make(void);
extern void row_list_append(RowList *list, TupleTableSlot *row);
extern bool row_list_advance(RowList *list);
extern bool row_list_next_is_in(const RowList *list, Oid relid);
extern bool row_list_take(TupleTableSlot *row, void *argument);
extern void row_list_free(RowList *list);
extern void row_list_keep_values(RowList *rows, List *tree, const char *name,
								 int64 kept_id);

#endif /* SCHEMAEVO_ROW_LIST_H */
