/*
 * survey.h
 *	  What a seam needs to know of a table's rows, without scanning them.
 *
 * "leaves" are the OIDs of the table and its descendants that have storage,
 * which the caller has locked.
 */
#ifndef SCHEMAEVO_SEAMS_SURVEY_H
#define SCHEMAEVO_SEAMS_SURVEY_H

#include "storage/block.h"
#include "storage/lockdefs.h"
#include "storage/off.h"
#include "utils/relcache.h"

#include "seams/stored.h"

/* Offset 0 is before the block's first row. */
typedef struct RowAddress
{
	BlockNumber block;
	OffsetNumber offset;
} RowAddress;

extern List *survey_leaves(Oid relid, LOCKMODE lockmode);
extern int64 survey_rows(List *leaves);
extern int survey_advance(Relation leaf, RowAddress *address, BlockNumber end,
						  int wanted);
extern Oid survey_key_index(Relation rel);
extern void survey_column(Seam *seam, Relation root, List *leaves,
						  bool with_default);
extern void survey_key(Seam *seam, Relation root, List *leaves);
extern bool survey_bound_is_exact(const Seam *seam);
extern Oid survey_key_sequence(const Seam *seam, bool *is_cached);
extern void survey_last_key(Oid sequence, int64 *key);
extern char *survey_text(Datum value, Oid type);

#endif /* SCHEMAEVO_SEAMS_SURVEY_H */
