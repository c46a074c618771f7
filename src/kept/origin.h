/*
 * origin.h
 *	  Where and when an entry's values were kept.
 */
#ifndef SCHEMAEVO_ORIGIN_H
#define SCHEMAEVO_ORIGIN_H

#include "executor/tuptable.h"
#include "utils/jsonb.h"
#include "utils/relcache.h"

typedef struct RowAges RowAges;

extern char *origin_describe(List *tables);
extern bool origin_is_here(Jsonb *origin);
extern RowAges *origin_row_ages(Jsonb *origin, Relation rel);
extern bool origin_row_is_newer(const RowAges *ages, TupleTableSlot *slot);
extern void origin_note_rewrite(Oid relid);
extern void origin_settle(void);

#endif /* SCHEMAEVO_ORIGIN_H */
