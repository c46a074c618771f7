/*
 * usage.h
 *	  What a resolved query does with some columns.
 */
#ifndef SCHEMAEVO_USAGE_H
#define SCHEMAEVO_USAGE_H

#include "nodes/parsenodes.h"
#include "utils/hsearch.h"
#include "utils/jsonb.h"

/* An entry in the table of what is being traced. */
typedef struct Traced
{
	Oid relid;
	bool whole; /* the relation itself, and so any column or none */
	Bitmapset *columns;
} Traced;

typedef struct Usage
{
	bool uses; /* in any of the ways below */
	bool names; /* not just through "*" */
	bool writes;
	bool whole_row;
	bool aggregates; /* where a NULL would be skipped */
	bool tests_null;
	bool filters; /* it decides which rows there are, so all outputs depend */
	Bitmapset *outputs; /* the output columns that depend on it */
	Bitmapset *starred; /* those that are it, by "*" all the way */
} Usage;

extern HTAB *usage_table(void);
extern Traced *usage_trace(HTAB *traced, Oid relid);
extern HTAB *usage_table_from_json(Jsonb *relations);
extern Usage *usage_of(Query *query, HTAB *traced, List *stars);
extern bool usage_has_table_rows(const RangeTblEntry *rte);
extern List *usage_outputs(Query *query);
extern Query *usage_view_query(Oid view);

#endif /* SCHEMAEVO_USAGE_H */
