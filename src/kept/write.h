/*
 * write.h
 *	  Writes restored values to a column, by an UPDATE or by a rewrite.
 */
#ifndef SCHEMAEVO_WRITE_H
#define SCHEMAEVO_WRITE_H

#include "storage/itemptr.h"
#include "utils/tuplestore.h"

#include "catalog/table.h"

/* New values for a column of a locked tree, in the order of a scan. */
typedef struct NewValues
{
	Table *table;
	char *column;
	Oid type; /* not a domain */
	Tuplestorestate *rows;
	TupleTableSlot *slot;
} NewValues;

typedef enum Restoring
{
	NOT_RESTORING,
	RESTORING_WITHOUT_LOSS,
	RESTORING_WITH_LOSS /* it alters a value written since */
} Restoring;

extern NewValues *write_begin(Table *table, char *column, Oid type);
extern void write_add(NewValues *values, Oid relid, const ItemPointerData *tid,
					  NullableDatum value);
extern void write_by_update(NewValues *values);
extern void write_differences(NewValues *values, List *relids);
extern void write_by_rewrite(NewValues *values, const char *alter,
							 bool loses_nothing);
extern void write_unseen(NewValues *values);
extern void write_cast(NewValues *values, const char *alter, const char *cast);
extern void write_end(NewValues *values);
extern Restoring write_restoring(Oid relid, const char *column);

#endif /* SCHEMAEVO_WRITE_H */
