/*
 * rewrite.c
 *	  Carries a seam's knowledge of its rows through ALTER TABLE's rewrites.
 *
 * A rewrite gives every row a new header, after which none looks untouched.
 * So the untouched rows are counted before it. If afterwards no more rows than
 * that look unfilled, they are the same rows, and the seam gets a new mark.
 *
 * The statement holds its exclusive lock meanwhile, so only a small table is
 * counted. A larger one's rows are left in doubt.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/partition.h"
#include "commands/event_trigger.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/datum.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "util/compat.h"
#include "util/names.h"
#include "util/settings.h"
#include "util/xact.h"
#include "record/record.h"
#include "seams/mark.h"
#include "seams/survey.h"
#include "seams/upkeep.h"

/* The limit on a table's pages, times its seams: about 10 ms of work. */
#define MAX_COUNTED_PAGES 1024

/* One seam's rows, counted. */
typedef struct Count
{
	Seam *seam;
	Mark *mark;
	AttrNumber attnum; /* in the leaf that is being scanned */
	int64 untouched; /* before the rewrite */
	int64 unfilled; /* after it */
	bool has_stand_in;
	Datum stand_in; /* once a row has been found to hold it */
} Count;

/* A table that a running statement rewrites. */
typedef struct Rewrite
{
	const Node *statement;
	Oid relid;
	int64 table_id;
	int64 rows;
	List *counts;
} Rewrite;

typedef void (*RowCounter)(Count *count, Relation leaf, HeapTuple tuple);

static XactStack rewrites;

/* A row that another seam's backfill has written may not look unfilled. */
static void
count_untouched(Count *count, Relation leaf, HeapTuple tuple)
{
	count->untouched +=
		mark_row_is_original(count->mark, leaf, count->attnum, tuple->t_data);
}

static bool
holds_stand_in(Count *count, Form_pg_attribute attr, Datum value)
{
	MemoryContext outer;

	if (count->has_stand_in)
		return datum_image_eq(value, count->stand_in, attr->attbyval,
							  attr->attlen);
	if (strcmp(survey_text(value, attr->atttypid), count->seam->stand_in) != 0)
		return false;
	outer = MemoryContextSwitchTo(GetMemoryChunkContext(count));
	count->stand_in = datumCopy(value, attr->attbyval, attr->attlen);
	count->has_stand_in = true;
	MemoryContextSwitchTo(outer);
	return true;
}

static void
count_unfilled(Count *count, Relation leaf, HeapTuple tuple)
{
	TupleDesc desc = RelationGetDescr(leaf);
	bool isnull;
	Datum value = heap_getattr(tuple, count->attnum, desc, &isnull);

	if (count->seam->holds == HOLDS_NULL)
		count->unfilled += isnull;
	else if (!isnull)
		count->unfilled += holds_stand_in(
			count, TupleDescAttr(desc, count->attnum - 1), value);
}

/* Returns the number of rows. No other transaction can be writing any. */
static int64
scan_leaves(Oid relid, List *counts, RowCounter counter)
{
	MemoryContext context = AllocSetContextCreate(
		CurrentMemoryContext, "seam row", ALLOCSET_DEFAULT_SIZES);
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	int64 rows = 0;
	ListCell *leaf_cell;
	ListCell *cell;

	foreach(leaf_cell, survey_leaves(relid, NoLock))
	{
		Relation leaf = table_open(lfirst_oid(leaf_cell), NoLock);
		SysScanDesc scan =
			systable_beginscan(leaf, InvalidOid, false, snapshot, 0, NULL);
		HeapTuple tuple;

		foreach(cell, counts)
		{
			Count *count = lfirst(cell);

			count->attnum =
				get_attnum(RelationGetRelid(leaf), count->seam->column);
		}
		for (; (tuple = systable_getnext(scan)) != NULL; rows++)
		{
			MemoryContext outer = MemoryContextSwitchTo(context);

			CHECK_FOR_INTERRUPTS();
			foreach(cell, counts)
				counter(lfirst(cell), leaf, tuple);
			MemoryContextSwitchTo(outer);
			MemoryContextReset(context);
		}
		systable_endscan(scan);
		table_close(leaf, NoLock);
	}
	UnregisterSnapshot(snapshot);
	MemoryContextDelete(context);
	return rows;
}

/* Whether the table is small, and in heaps that the statement has locked. */
static bool
can_count(Oid relid, int seams)
{
	int64 pages = 0;
	ListCell *cell;

	foreach(cell, survey_leaves(relid, NoLock))
	{
		LOCKTAG tag;
		Relation leaf;
		bool is_heap;

		SET_LOCKTAG_RELATION(tag, MyDatabaseId, lfirst_oid(cell));
		if (!compat_lock_held(&tag, AccessExclusiveLock))
			return false;
		leaf = table_open(lfirst_oid(cell), NoLock);
		is_heap = leaf->rd_tableam == GetHeapamTableAmRoutine();
		if (is_heap)
			pages += RelationGetNumberOfBlocks(leaf);
		table_close(leaf, NoLock);
		if (!is_heap || pages * seams > MAX_COUNTED_PAGES)
			return false;
	}
	return true;
}

/* A key or a kept value can stand in for the mark, and spares the scans. */
static bool
needs_mark(const Seam *seam)
{
	return seam->values_id == 0 &&
		   (seam->holds != HOLDS_NULL || seam->key_column == NULL) &&
		   get_attnum(seam->relid, seam->column) > 0;
}

/* Call it from table_rewrite, which fires for each partition in turn. */
void
seams_before_rewrite(const Node *statement, Oid relid)
{
	int reason = DatumGetInt32(
		OidFunctionCall0(F_PG_EVENT_TRIGGER_TABLE_REWRITE_REASON));
	Rewrite *rewrite = xact_top(&rewrites);
	MemoryContext outer;
	ListCell *cell;

	if (schemaevo_mode == MODE_OFF ||
		get_rel_persistence(relid) == RELPERSISTENCE_TEMP ||
		(reason & (AT_REWRITE_DEFAULT_VAL | AT_REWRITE_COLUMN_REWRITE)) == 0)
		return;
	if (get_rel_relispartition(relid))
		relid = llast_oid(get_partition_ancestors(relid));
	if (rewrite != NULL && rewrite->statement == statement &&
		rewrite->relid == relid)
		return;

	outer = MemoryContextSwitchTo(CurTransactionContext);
	rewrite = palloc0(sizeof(Rewrite));
	rewrite->statement = statement;
	rewrite->relid = relid;
	rewrite->table_id = record_find_table(names_of_relation(relid));
	foreach(cell, seam_read_marks(rewrite->table_id, relid))
	{
		Count *count = palloc0(sizeof(Count));

		count->seam = lfirst(cell);
		count->mark = mark_read(count->seam);
		if (needs_mark(count->seam))
			rewrite->counts = lappend(rewrite->counts, count);
	}
	MemoryContextSwitchTo(outer);

	if (rewrite->counts != NIL &&
		can_count(relid, list_length(rewrite->counts)))
		rewrite->rows = scan_leaves(relid, rewrite->counts, count_untouched);
	else
		rewrite->counts = NIL;
	xact_push(&rewrites, rewrite);
}

static void
renew_mark(const Seam *seam)
{
	mark_replace(seam->id, mark_take(seam->relid, seam->column));
}

static Count *
find_count(const Rewrite *rewrite, int64 seam_id)
{
	ListCell *cell;

	foreach(cell, rewrite->counts)
		if (((Count *) lfirst(cell))->seam->id == seam_id)
			return lfirst(cell);
	return NULL;
}

/* The seams are read again, as the statement may have converted a stand-in. */
static void
renew_marks(const Rewrite *rewrite)
{
	List *unsettled = NIL;
	ListCell *cell;

	foreach(cell, seam_read_marks(rewrite->table_id, rewrite->relid))
	{
		Seam *seam = lfirst(cell);
		Count *count = find_count(rewrite, seam->id);

		if (count == NULL || get_attnum(seam->relid, seam->column) <= 0)
			continue;
		count->seam = seam;
		if (count->untouched == rewrite->rows)
			renew_mark(seam);
		else if (count->untouched > 0 &&
				 (seam->holds == HOLDS_NULL || seam->holds == HOLDS_STAND_IN))
			unsettled = lappend(unsettled, count);
	}

	if (unsettled != NIL)
		(void) scan_leaves(rewrite->relid, unsettled, count_unfilled);
	foreach(cell, unsettled)
	{
		const Count *count = lfirst(cell);

		if (count->unfilled == count->untouched)
			renew_mark(count->seam);
	}
}

/* Call it at the end of each statement, once its changes have been logged. */
void
seams_after_rewrites(const Node *statement)
{
	const Rewrite *rewrite;

	while ((rewrite = xact_top(&rewrites)) != NULL &&
		   rewrite->statement == statement)
	{
		xact_pop(&rewrites);
		if (rewrite->counts != NIL)
			renew_marks(rewrite);
	}
}
