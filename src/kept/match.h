/*
 * match.h
 *	  Finds the rows that an entry's values came from.
 */
#ifndef SCHEMAEVO_MATCH_H
#define SCHEMAEVO_MATCH_H

#include "storage/itemptr.h"
#include "utils/jsonb.h"

#include "kept/chunk.h"

typedef enum Comparison
{
	COMPARE_TEXT,
	COMPARE_NUMBER, /* 1.50 is 1.5 */
	COMPARE_ATTRIBUTES /* of a composite that may have gained some */
} Comparison;

/* A field of the kept values, and the column that has to agree with it. */
typedef struct MatchColumn
{
	int field;
	char *name;
	Oid type;
	Comparison comparison;
} MatchColumn;

/* A row and its kept value. */
typedef struct Match
{
	int64 row_number; /* in a scan of all the tables, from 1 */
	Oid relid;
	ItemPointerData tid;
	int64 ordinal; /* of the value */
	Field text;
	Field binary;
} Match;

typedef struct Matches Matches;

extern Matches *match_rows(int64 kept_id, List *relids, List *columns,
						   Jsonb *origin, bool trusts_keys);
extern bool match_is_complete(const Matches *matches);
extern const Match *match_next(Matches *matches);
extern void match_leave(Matches *matches);
extern int64 match_settle(Matches *matches);
extern void match_end(Matches *matches);

#endif /* SCHEMAEVO_MATCH_H */
