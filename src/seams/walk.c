/*
 * walk.c
 *	  Takes a backfill through a table, one partition after another.
 *
 * Each is walked by its key, or without one by its pages. An update can move a
 * row from ahead of the walk to behind it: to another page, key or partition.
 * So a last scan of the whole table, under one snapshot, finds what is left.
 * A sweep fills those that nobody has written. Any other may have been filled
 * and then set back by the application, so it keeps the seam open.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_inherits.h"
#include "executor/spi.h"
#include "storage/bufmgr.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "util/names.h"
#include "util/store.h"
#include "seams/backfill.h"
#include "seams/survey.h"

/* If the sweep finds this many rows, a second pass takes them in batches. */
#define MAX_SWEEP_ROWS 20000

/*
 * The CASE keeps the caller's SQL off rows that are not the seam's, and an
 * index on the column from tempting the planner off the range.
 */
static char *
row_test(const Batch *batch, const char *more)
{
	return psprintf("CASE WHEN %s AND %s THEN %s AND %s END", batch->unfilled,
					batch->fillable, batch->wanted, more);
}

/*
 * The UPDATE tests a row again if it had to wait for a writer, which is what
 * spares the application's values. A predicate can let such a value pass that
 * test, so then the row must still be the version that the statement first saw.
 */
static const char *
unchanged_test(const Batch *batch, const char *table, const char *range)
{
	if (batch->seam->holds == HOLDS_NULL || batch->backfill->predicate == NULL)
		return "true";
	return psprintf("ctid IN (SELECT ctid FROM %s WHERE %s)", table, range);
}

/* Fill the seam's rows within a range of keys or row addresses. */
void
walk_fill(Batch *batch, Relation leaf, const char *range)
{
	char *table =
		psprintf("ONLY %s", names_of_relation(RelationGetRelid(leaf)));
	const char *more = unchanged_test(batch, table, range);
	Rows rows = {.leaf = RelationGetRelid(leaf)};

	/* The first pass evaluates the expression once, and writes even a NULL. */
	if (batch->position.pass > 0)
		more = psprintf("%s AND %s", more, batch->differs);

	/* Without statistics, a scan for each batch can look cheaper. */
	fill_enter(batch, true);
	fill_set("enable_seqscan", "off");
	rows.where = psprintf("%s AND %s", range, row_test(batch, more));
	write_rows(batch, &rows);
	fill_leave();
}

/*
 * "reached" is a block and an offset. "goal" is the number of blocks at the
 * start, and the transaction then: a row written since may be one that this
 * walk has filled and moved ahead of itself, so it is passed over.
 */
static bool
step_by_pages(Batch *batch, Relation leaf)
{
	Position *position = &batch->position;
	BlockNumber goal;
	RowAddress from;
	RowAddress to;
	char *range;

	if (position->goal == NIL)
	{
		position->goal =
			list_make2(psprintf("%u", RelationGetNumberOfBlocks(leaf)),
					   psprintf("%u", GetTopTransactionId()));
		position->reached = list_make2("0", "0");
	}

	/* VACUUM may have truncated the file. */
	goal = (BlockNumber) store_text_id(linitial(position->goal));
	goal = Min(goal, RelationGetNumberOfBlocks(leaf));
	from.block = (BlockNumber) store_text_id(linitial(position->reached));
	from.offset = (OffsetNumber) store_text_id(lsecond(position->reached));
	to = from;
	position->rows_seen += survey_advance(leaf, &to, goal, batch->size);

	range = psprintf("ctid OPERATOR(pg_catalog.>) '(%u,%u)'"
					 " AND ctid OPERATOR(pg_catalog.<=) '(%u,%u)'",
					 from.block, from.offset, to.block, to.offset);
	if (position->pass == 0)
		range = psprintf(
			"%s AND pg_catalog.age(xmin) NOT BETWEEN 0 AND pg_catalog.age('%s'::pg_catalog.xid)",
			range, (char *) lsecond(position->goal));
	walk_fill(batch, leaf, range);

	position->reached =
		list_make2(psprintf("%u", to.block), psprintf("%u", to.offset));
	return to.block >= goal;
}

static void
step_in_leaf(Batch *batch, Relation leaf)
{
	Position *position = &batch->position;
	Key *key = keys_find(batch, leaf);
	char *walk = key ? keys_describe(key) :
					   psprintf("pages of file %u", leaf->rd_rel->relfilenode);

	if (position->walk == NULL || strcmp(position->walk, walk) != 0)
		position->reached = position->goal = NIL;
	position->walk = walk;
	batch->walks_pages = key == NULL;
	if (key ? keys_step(batch, leaf, key) : step_by_pages(batch, leaf))
	{
		position->walk = NULL;
		position->reached = position->goal = NIL;
	}
}

/*
 * Lock the leaf that the walk is in, or else the next by name. NULL after the
 * last. One that is dropped or detached meanwhile is passed over.
 */
static Relation
open_leaf(Batch *batch)
{
	Position *position = &batch->position;
	Oid root = batch->seam->relid;

	for (;;)
	{
		Oid relid = InvalidOid;
		Relation leaf;

		if (position->walk != NULL)
			relid = position->leaf[0] == '\0' ?
						root :
						names_find_relation(position->leaf);
		else
		{
			char *next = NULL;
			ListCell *cell;

			foreach(cell, survey_leaves(root, NoLock))
			{
				Oid each = lfirst_oid(cell);
				char *name = each == root ? "" : names_of_relation(each);

				if (name != NULL &&
					(!position->leaf || strcmp(name, position->leaf) > 0) &&
					(!next || strcmp(name, next) < 0))
				{
					next = name;
					relid = each;
				}
			}
			if (next == NULL)
				return NULL;
			position->leaf = next;
		}

		leaf =
			OidIsValid(relid) ? try_table_open(relid, RowExclusiveLock) : NULL;
		if (leaf != NULL && list_member_oid(survey_leaves(root, NoLock), relid))
			return leaf;
		if (leaf != NULL)
			table_close(leaf, RowExclusiveLock);
		position->walk = NULL;
	}
}

/* The rows come as tableoid and ctid, and are locked. */
static void
fill_swept(Batch *batch, SPITupleTable *rows, uint64 count)
{
	TupleDesc desc = rows->tupdesc;
	uint64 i = 0;

	while (i < count)
	{
		char *leaf = SPI_getvalue(rows->vals[i], desc, 1);
		StringInfoData addresses;

		initStringInfo(&addresses);
		for (; i < count &&
			   strcmp(SPI_getvalue(rows->vals[i], desc, 1), leaf) == 0;
			 i++)
			appendStringInfo(&addresses, "%s\"%s\"", addresses.len ? "," : "",
							 SPI_getvalue(rows->vals[i], desc, 2));
		write_rows(
			batch,
			&(Rows){
				.leaf = atooid(leaf),
				.where =
					"ctid OPERATOR(pg_catalog.=) ANY (CAST($1 AS pg_catalog.tid[]))",
				.argument = psprintf("{%s}", addresses.data)});
	}
}

/*
 * Returns whether that was all. The sort makes the scan finish before the first
 * row is locked, and locking follows a row to wherever it has moved since.
 */
static bool
sweep(Batch *batch)
{
	bool is_last = batch->position.pass > 0;
	uint64 count;

	batch->fillable = verdict_test(batch, VERDICT_OLD, VERDICT_OLD);
	fill_enter(batch, true);
	fill_query(psprintf(
		"SELECT tableoid, ctid FROM %s AS %s WHERE %s ORDER BY 1, 2"
		" LIMIT %s FOR NO KEY UPDATE",
		batch->seam->table_name, batch->alias, row_test(batch, batch->differs),
		is_last ? "ALL" : CppAsString2(MAX_SWEEP_ROWS)));
	count = SPI_processed;
	fill_set("enable_seqscan", "off");
	fill_swept(batch, SPI_tuptable, count);
	fill_leave();
	return is_last || count < MAX_SWEEP_ROWS;
}

/* The columns of the query in scan_for_rest(). */
enum
{
	REST_UNTOUCHED = 1,
	REST_DOUBT,
	REST_UNWANTED
};

/*
 * Notes in the batch which rows are left that it cannot fill, and returns
 * whether there are any that a sweep can.
 */
static bool
scan_for_rest(Batch *batch)
{
	bool has_untouched;

	fill_enter(batch, true);
	fill_query(psprintf(
		"SELECT pg_catalog.bool_or(is_wanted AND is_untouched),"
		"       pg_catalog.bool_or(is_wanted AND NOT is_untouched),"
		"       pg_catalog.bool_or(NOT is_wanted)"
		" FROM (SELECT %s IS TRUE, %s FROM %s AS %s"
		"       WHERE CASE WHEN %s AND %s THEN %s IS NOT TRUE OR %s END"
		"       OFFSET 0) AS rest (is_wanted, is_untouched)",
		batch->wanted, verdict_test(batch, VERDICT_OLD, VERDICT_OLD),
		batch->seam->table_name, batch->alias, batch->unfilled,
		verdict_test(batch, VERDICT_DOUBTFUL, VERDICT_OLD), batch->wanted,
		batch->differs));
	has_untouched = fill_result(REST_UNTOUCHED);
	batch->leaves_doubt = fill_result(REST_DOUBT);
	batch->leaves_unwanted = fill_result(REST_UNWANTED);
	fill_leave();

	/* A narrowing's rows are among the others, but it knows their number. */
	if (batch->seam->values_id != 0 &&
		batch->seam->rows_filled >= batch->seam->old_rows)
		batch->leaves_unwanted = false;
	return has_untouched;
}

/* Takes one step through the table, and sets batch->finished after the last. */
void
walk_step(Batch *batch)
{
	Relation leaf = open_leaf(batch);

	Assert(!fill_derives(batch->backfill, batch->seam));
	if (leaf != NULL)
	{
		step_in_leaf(batch, leaf);
		table_close(leaf, NoLock);
	}
	else if (!scan_for_rest(batch))
		batch->finished = true;
	else if (sweep(batch))
	{
		/* The sweep passes over a row that is written just before it. */
		verdict_note_writes(batch->judge);
		(void) scan_for_rest(batch);
		batch->finished = true;
	}
	else
	{
		batch->position.pass++;
		batch->position.leaf = NULL;
	}
}

static void
explain_update(const Batch *batch, const char *table, const char *where)
{
	fill_query(psprintf("EXPLAIN UPDATE ONLY %s AS %s SET %s = %s%s", table,
						batch->alias, batch->column, batch->value, where));
}

/* Have the server check the expression, and the rights on every partition. */
void
walk_check(Batch *batch)
{
	const char *table = batch->seam->table_name;
	ListCell *cell;

	/* On their own first, so that an error shows little but the user's text. */
	fill_enter(batch, true);
	explain_update(batch, table, "");
	explain_update(batch, table, psprintf(" WHERE %s", batch->wanted));
	foreach(cell, survey_leaves(batch->seam->relid, AccessShareLock))
		explain_update(batch, names_of_relation(lfirst_oid(cell)),
					   psprintf(" WHERE %s", row_test(batch, batch->differs)));
	fill_leave();
}
