/*
 * stored.h
 *	  A seam as schemaevo._seam stores it.
 */
#ifndef SCHEMAEVO_SEAMS_STORED_H
#define SCHEMAEVO_SEAMS_STORED_H

#include "nodes/pg_list.h"

/* What the old rows have in the column. */
typedef enum SeamHolds
{
	HOLDS_NULL,
	HOLDS_STAND_IN, /* the default that the column was added with */
	HOLDS_OWN, /* a value computed or copied for each: there is no gap */
	HOLDS_KEPT, /* what a narrowing made of a kept value */
	HOLDS_ANY, /* anything, and none of it is to be trusted */
	HOLDS_UNKNOWN /* anything, among values that must not be overwritten */
} SeamHolds;

typedef enum SeamSource
{
	SOURCE_NONE,
	SOURCE_COLUMN, /* in the table, retired or restored */
	SOURCE_VALUES, /* in the vault */
	SOURCE_PURGED,
	SOURCE_DROPPED /* and never kept */
} SeamSource;

typedef struct Seam
{
	int64 table_id;
	int64 id;
	int64 change_id;
	const char *cause;
	const char *column;
	const char *type;
	const char *reason;
	int64 old_rows;
	SeamHolds holds;
	const char *stand_in;
	const char *key_column; /* NULL without a sequence-fed key */
	int64 key_bound;
	bool key_descends;
	int64 values_id;
	const char *mark; /* see mark.c */

	/* Only in a seam that has been read. */
	const char *table_name;
	Oid relid;
	const char *opened_at;
	int64 rows_filled;
	SeamSource source;
	int64 source_change_id; /* the one that dropped or narrowed it */
	int64 source_kept_id;
	const char *source_name; /* as it was called when it was dropped */
	const char *source_column;
} Seam;

extern const char *seam_holds_name(SeamHolds holds);
extern void seam_insert(Seam *seam);
extern Seam *seam_read_open(int64 table_id, int64 id);
extern Seam *seam_read_without_source(int64 table_id, int64 id);
extern List *seam_read_marks(int64 table_id, Oid relid);
extern bool seam_end(int64 table_id, int64 id, bool waived, const char *reason);

#endif /* SCHEMAEVO_SEAMS_STORED_H */
