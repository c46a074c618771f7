/*
 * merge.h
 *	  What a restore needs to know of a column that has been added again.
 *
 * The seams module knows it, and registers its methods at load.
 */
#ifndef SCHEMAEVO_MERGE_H
#define SCHEMAEVO_MERGE_H

#include "access/htup.h"
#include "nodes/bitmapset.h"
#include "utils/relcache.h"

#include "catalog/table.h"

/* What ADD COLUMN gave the rows that were there. */
typedef enum AddedWith
{
	ADDED_NULL,
	ADDED_STAND_IN, /* one default for all */
	ADDED_OWN, /* a value for each, as a volatile default gives */
	ADDED_UNKNOWN
} AddedWith;

/* What has happened to a row since. */
typedef enum RowSince
{
	SINCE_UNTOUCHED,
	SINCE_FILLED, /* by a backfill or a restore of this column */
	SINCE_UPDATED,
	SINCE_UNKNOWN
} RowSince;

typedef struct Addition
{
	AddedWith with;
	const char *stand_in;
	uint64 dropped_by; /* the transaction that dropped the old column, or 0 */
} Addition;

typedef struct AdditionMethods
{
	/* NULL unless the column was added, under this name, after that entry. */
	Addition *(*find)(const Table *table, const char *column, int64 kept_id);

	/* The stand-in that an entry's own column was added with, or NULL. */
	char *(*old_stand_in)(int64 kept_id);

	RowSince (*since)(Addition *addition, Relation rel, HeapTupleHeader row);

	/*
	 * To fill a row in one column must not put it in doubt for the others.
	 * untouched_for() numbers those for which it is untouched so far, and
	 * note_writes() takes such a set for the running subtransaction's rows.
	 */
	Bitmapset *(*untouched_for)(Addition *addition, Relation rel,
								HeapTupleHeader row);
	void (*note_writes)(Addition *addition, const Bitmapset *untouched_for);

	/* The entry has no values left, or no old row awaits a kept value. */
	void (*finish)(Addition *addition, bool is_used_up, bool is_complete);
} AdditionMethods;

extern void merge_register(const AdditionMethods *methods);

#endif /* SCHEMAEVO_MERGE_H */
