/*
 * addition.c
 *	  Tells a restore which rows of a column that has been added again are still
 *	  as ADD COLUMN left them. kept/merge.h describes the methods.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "util/store.h"
#include "record/record.h"
#include "seams/mark.h"
#include "seams/upkeep.h"

/* A seam, and what its mark needs for the table at hand. */
typedef struct Marked
{
	Seam seam;
	Mark *mark;
	Oid leaf;
	AttrNumber attnum;
} Marked;

typedef struct SeamAddition
{
	Addition addition;
	int64 kept_id;
	bool is_of_table; /* and not of an ancestor, with more rows */
	Marked own;
	List *others; /* Marked */
} SeamAddition;

/* The columns of the queries in find() and read_others(). */
enum
{
	SEAM_ID,
	SEAM_CAUSE,
	SEAM_COLUMN,
	SEAM_MARK,
	SEAM_HOLDS,
	SEAM_STAND_IN,
	SEAM_DROPPED_BY
};

static Marked
marked_from(char **row, int64 table_id, Oid relid)
{
	Marked marked = {.seam = {.table_id = table_id,
							  .relid = relid,
							  .id = store_text_id(row[SEAM_ID]),
							  .cause = row[SEAM_CAUSE],
							  .column = row[SEAM_COLUMN],
							  .mark = row[SEAM_MARK]}};

	marked.mark = mark_read(&marked.seam);
	return marked;
}

static List *
read_others(const Seam *own)
{
	List *rows = store_query(
		"SELECT id, cause, column_name, mark"
		" FROM schemaevo._seam JOIN schemaevo._seam_mark ON seam_id = id"
		" WHERE table_id = $1::bigint AND id <> $2::bigint"
		"   AND hidden_by IS NULL AND column_name IS NOT NULL",
		2, store_id_text(own->table_id), store_id_text(own->id));
	List *others = NIL;
	ListCell *cell;

	foreach(cell, rows)
	{
		Marked *other = palloc(sizeof(Marked));

		*other = marked_from(lfirst(cell), own->table_id, own->relid);
		others = lappend(others, other);
	}
	return others;
}

/* Without a mark, a row's own value may be one that a mapping copied. */
static AddedWith
added_with(char **row)
{
	if (strcmp(row[SEAM_HOLDS], seam_holds_name(HOLDS_NULL)) == 0)
		return ADDED_NULL;
	if (strcmp(row[SEAM_HOLDS], seam_holds_name(HOLDS_STAND_IN)) == 0)
		return ADDED_STAND_IN;
	if (strcmp(row[SEAM_HOLDS], seam_holds_name(HOLDS_OWN)) == 0 &&
		row[SEAM_MARK] != NULL)
		return ADDED_OWN;
	return ADDED_UNKNOWN;
}

static Addition *
find(const Table *table, const char *column, int64 kept_id)
{
	int64 table_id = record_find_table(table->qualified);
	List *rows = store_query(
		"SELECT id, cause, column_name, mark, holds, stand_in,"
		"       (SELECT transaction_id FROM schemaevo._seam_source AS d"
		"        WHERE d.table_id = s.table_id AND kept_id = $3::bigint"
		"        ORDER BY change_id DESC LIMIT 1)"
		" FROM schemaevo._seam AS s LEFT JOIN schemaevo._seam_mark ON seam_id = id"
		" WHERE table_id = $1::bigint AND column_name = $2 AND opened_as = $2"
		"   AND cause = 'add_column' AND hidden_by IS NULL AND id > $3::bigint",
		3, store_id_text(table_id), column, store_id_text(kept_id));
	SeamAddition *found;
	ListCell *cell;
	char **row;

	/* The seam of an inherited column is on the table that it was added to. */
	if (rows == NIL)
	{
		List *parents = table_parents(table);

		foreach(cell, parents)
		{
			found = (SeamAddition *) find(lfirst(cell), column, kept_id);
			if (found != NULL)
			{
				found->is_of_table = false;
				return &found->addition;
			}
		}
		return NULL;
	}

	row = linitial(rows);
	found = palloc(sizeof(SeamAddition));
	found->addition = (Addition){added_with(row), row[SEAM_STAND_IN],
								 (uint64) store_text_id(row[SEAM_DROPPED_BY])};
	found->kept_id = kept_id;
	found->is_of_table = true;
	found->own = marked_from(row, table_id, table->relid);
	found->others = read_others(&found->own.seam);
	return &found->addition;
}

static char *
old_stand_in(int64 kept_id)
{
	return store_value("SELECT stand_in FROM schemaevo._seam"
					   " WHERE hidden_by = $1::bigint AND cause = 'add_column'"
					   "   AND holds = 'stand_in'",
					   1, store_id_text(kept_id));
}

static RowHistory
history_of(Marked *marked, Relation leaf, HeapTupleHeader row)
{
	if (marked->leaf != RelationGetRelid(leaf))
	{
		marked->leaf = RelationGetRelid(leaf);
		marked->attnum = get_attnum(marked->leaf, marked->seam.column);
	}
	return mark_row_history(marked->mark, leaf, marked->attnum, row);
}

static RowSince
since(Addition *addition, Relation leaf, HeapTupleHeader row)
{
	static const RowSince answers[] = {
		[ROW_UNTOUCHED] = SINCE_UNTOUCHED, [ROW_FILLED] = SINCE_FILLED,
		[ROW_INSERTED] = SINCE_UPDATED,	   [ROW_UPDATED] = SINCE_UPDATED,
		[ROW_COPIED] = SINCE_UNKNOWN,
	};

	return answers[history_of(&((SeamAddition *) addition)->own, leaf, row)];
}

static Bitmapset *
untouched_for(Addition *addition, Relation leaf, HeapTupleHeader row)
{
	Bitmapset *untouched = NULL;
	ListCell *cell;

	foreach(cell, ((SeamAddition *) addition)->others)
		if (history_of(lfirst(cell), leaf, row) == ROW_UNTOUCHED)
			untouched = bms_add_member(untouched, foreach_current_index(cell));
	return untouched;
}

static void
note_writes(Addition *addition, const Bitmapset *untouched)
{
	SeamAddition *found = (SeamAddition *) addition;
	TransactionId xid = GetCurrentTransactionId();
	int index = -1;

	if (found->own.seam.mark != NULL)
		mark_note_writer(found->own.seam.id, xid, true);
	while ((index = bms_next_member(untouched, index)) >= 0)
		mark_note_writer(((Marked *) list_nth(found->others, index))->seam.id,
						 xid, false);
}

static void
finish(Addition *addition, bool is_used_up, bool is_complete)
{
	SeamAddition *found = (SeamAddition *) addition;
	const Seam *seam = &found->own.seam;

	if (is_used_up)
		store_query("DELETE FROM schemaevo._seam_source"
					" WHERE table_id = $1::bigint AND kept_id = $2::bigint",
					2, store_id_text(seam->table_id),
					store_id_text(found->kept_id));
	if (is_complete && found->is_of_table)
		(void) seam_end(seam->table_id, seam->id, false,
						"the kept values were restored");
}

const AdditionMethods seams_additions = {
	.find = find,
	.old_stand_in = old_stand_in,
	.since = since,
	.untouched_for = untouched_for,
	.note_writes = note_writes,
	.finish = finish,
};
