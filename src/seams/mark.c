/*
 * mark.c
 *	  What a row's header tells of it, since the moment that a seam opened.
 *
 * No key or value says whether the application has written a row, and a trigger
 * that recorded it would slow every write. A row's header says it for free:
 *
 * - A row with fewer attributes than an added column's number has not been
 *   written since the column was added.
 * - Nor has a row whose xmin is from before the seam. This outlasts freezing
 *   and VACUUM FULL, which keep the raw xmin.
 * - A later row without HEAP_UPDATED was inserted, unless all were copied.
 *
 * So a seam stores a mark: the transaction ids, table and file at its opening.
 * After pg_upgrade they may mean nothing, which the mark's origin shows.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/heapam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/transam.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "miscadmin.h"
#include "parser/parse_relation.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "util/store.h"
#include "seams/mark.h"

/* The columns of schemaevo._seam_writer, and of its key. */
enum
{
	WRITER_SEAM_ID = 1,
	WRITER_XID,
	WRITER_FILLED
};

/* The fields of a stored mark, after its origin. */
enum
{
	MARK_ATTNUM,
	MARK_FILE,
	MARK_OLDEST,
	MARK_NEXT,
	MARK_OPENER,
	MARK_COMMAND,
	MARK_FIELDS
};

struct Mark
{
	int64 seam_id;
	Oid relid;
	bool is_for_added_column;
	bool counts_attributes;

	/* Transaction ids have their epoch. All is zero if of another origin. */
	Oid file; /* in which rows have the headers that they were written with */
	uint64 oldest; /* all before this one had ended */
	uint64 next; /* this one had not begun */
	uint64 opener;
	CommandId command; /* the opener's last before the seam */

	uint64 newest; /* the next id when last read, which takes a lock */

	/* The latest look-up in schemaevo._seam_writer. */
	uint64 writer;
	RowHistory writer_left;
};

static uint64
next_xid(void)
{
	return U64FromFullTransactionId(ReadNextFullTransactionId());
}

/* The latest id before "next" that has these 32 bits, or 0 if none has. */
static uint64
with_epoch(TransactionId xid, uint64 next)
{
	uint32 age = (uint32) next - xid;

	return TransactionIdIsNormal(xid) && age <= next ? next - age : 0;
}

/*
 * Returns text that changes when a dump is loaded or a server upgraded, and so
 * whenever stored OIDs and transaction ids may have lost their meaning.
 */
char *
mark_origin(Oid relid)
{
	return psprintf(UINT64_FORMAT "/%u", GetSystemIdentifier(), relid);
}

/* Returns the mark for a seam that opens now. The table must be locked. */
char *
mark_take(Oid relid, const char *column)
{
	Relation root = table_open(relid, NoLock);
	TransactionId opener = GetCurrentTransactionId();
	uint64 next = next_xid();
	char *mark = psprintf(
		"%s %d %u " UINT64_FORMAT " " UINT64_FORMAT " " UINT64_FORMAT " %u",
		mark_origin(relid), attnameAttNum(root, column, false),
		root->rd_rel->relfilenode, with_epoch(RecentXmin, next), next,
		with_epoch(opener, next), GetCurrentCommandId(true));

	table_close(root, NoLock);
	return mark;
}

/* Stores a new seam's mark, without a query. */
void
mark_insert(int64 seam_id, const char *mark)
{
	Datum values[] = {Int64GetDatum(seam_id), CStringGetTextDatum(mark)};
	bool nulls[lengthof(values)] = {0};

	store_insert("_seam_mark", lengthof(values), values, nulls);
}

/* Stores the mark of a seam that may have one. */
void
mark_replace(int64 seam_id, const char *mark)
{
	store_query("INSERT INTO schemaevo._seam_mark VALUES ($1::bigint, $2)"
				" ON CONFLICT (seam_id) DO UPDATE SET mark = $2",
				2, store_id_text(seam_id), mark);
}

/* Reads the mark of a column's seam. It has none after a dump, or from 0.1.0.
 */
Mark *
mark_read(const Seam *seam)
{
	Mark *mark = palloc0(sizeof(Mark));
	char *origin = psprintf("%s ", mark_origin(seam->relid));
	char *rest = seam->mark ? strchr(seam->mark, ' ') : NULL;
	uint64 fields[MARK_FIELDS] = {0};

	Assert(seam->column != NULL);
	for (int i = 0; rest != NULL && i < MARK_FIELDS; i++)
		fields[i] = strtou64(rest, &rest, 10);

	mark->seam_id = seam->id;
	mark->relid = seam->relid;
	mark->is_for_added_column = strcmp(seam->cause, "add_column") == 0;

	/* A column that comes back from the vault has a later number. */
	mark->counts_attributes =
		mark->is_for_added_column &&
		(seam->mark == NULL ||
		 fields[MARK_ATTNUM] == (uint64) get_attnum(seam->relid, seam->column));
	if (rest != NULL && strncmp(seam->mark, origin, strlen(origin)) == 0)
	{
		mark->file = (Oid) fields[MARK_FILE];
		mark->oldest = fields[MARK_OLDEST];
		mark->next = fields[MARK_NEXT];
		mark->opener = fields[MARK_OPENER];
		mark->command = (CommandId) fields[MARK_COMMAND];
	}
	return mark;
}

/* Whether the table's rows are known to have their original headers. */
bool
mark_is_of_file(const Mark *mark, Relation root)
{
	return OidIsValid(mark->file) && mark->file == root->rd_rel->relfilenode;
}

/*
 * Whether the table's new file was made by VACUUM FULL or CLUSTER. Any other
 * rewrite leaves no row with an xmin from before it. This may scan the table.
 */
bool
mark_outlived_rewrite(const Mark *mark, Relation root)
{
	SysScanDesc scan;
	HeapTuple tuple;
	bool found = false;

	if (!OidIsValid(mark->file) ||
		root->rd_tableam != GetHeapamTableAmRoutine())
		return false;
	scan = systable_beginscan(root, InvalidOid, false, SnapshotSelf, 0, NULL);
	while (!found && (tuple = systable_getnext(scan)) != NULL)
	{
		CHECK_FOR_INTERRUPTS();
		found = with_epoch(HeapTupleHeaderGetRawXmin(tuple->t_data),
						   next_xid()) < mark->oldest;
	}
	systable_endscan(scan);
	return found;
}

/* Accepts a file of which mark_outlived_rewrite() was true. */
void
mark_trust_file(Mark *mark, Oid file)
{
	mark->file = file;
}

/* What a noted transaction left its rows as, or else ROW_COPIED. */
static RowHistory
look_up_writer(Mark *mark, uint64 xid)
{
	Relation writers;
	ScanKeyData keys[2];
	SysScanDesc scan;
	HeapTuple tuple;
	bool isnull;

	if (mark->writer == xid)
		return mark->writer_left;
	ScanKeyInit(&keys[0], WRITER_SEAM_ID, BTEqualStrategyNumber, F_INT8EQ,
				Int64GetDatum(mark->seam_id));
	ScanKeyInit(&keys[1], WRITER_XID, BTEqualStrategyNumber, F_INT8EQ,
				Int64GetDatum(xid));
	writers = table_open(store_relid("_seam_writer"), AccessShareLock);
	scan = systable_beginscan(writers, store_relid("_seam_writer_pkey"), true,
							  SnapshotSelf, lengthof(keys), keys);
	tuple = systable_getnext(scan);
	if (tuple == NULL)
		mark->writer_left = ROW_COPIED;
	else if (DatumGetBool(heap_getattr(tuple, WRITER_FILLED,
									   RelationGetDescr(writers), &isnull)))
		mark->writer_left = ROW_FILLED;
	else
		mark->writer_left = ROW_UNTOUCHED;
	mark->writer = xid;
	systable_endscan(scan);
	table_close(writers, NoLock);
	return mark->writer_left;
}

/* Sets "is_later", unless a deleter has overwritten the row's command id. */
static bool
compare_command(const Mark *mark, HeapTupleHeader header, bool *is_later)
{
	if ((header->t_infomask & HEAP_COMBOCID) != 0 ||
		(TransactionIdIsValid(HeapTupleHeaderGetRawXmax(header)) &&
		 !HEAP_XMAX_IS_LOCKED_ONLY(header->t_infomask)))
		return false;
	*is_later = HeapTupleHeaderGetRawCommandId(header) > mark->command;
	return true;
}

/*
 * Returns what has happened to a row of the seam's table, or of a descendant.
 * "attnum" is the seam's column there.
 */
RowHistory
mark_row_history(Mark *mark, Relation leaf, AttrNumber attnum,
				 HeapTupleHeader header)
{
	bool is_root = RelationGetRelid(leaf) == mark->relid;
	TransactionId raw_xmin = HeapTupleHeaderGetRawXmin(header);
	bool is_updated = (header->t_infomask & HEAP_UPDATED) != 0;
	RowHistory unproved = is_updated ? ROW_UPDATED : ROW_COPIED;
	RowHistory noted;
	bool is_later;
	uint64 xmin;

	if (mark->counts_attributes && HeapTupleHeaderGetNatts(header) < attnum)
		return ROW_UNTOUCHED;

	if (mark->newest == 0 ||
		TransactionIdFollowsOrEquals(raw_xmin, (TransactionId) mark->newest))
		mark->newest = next_xid();
	xmin = with_epoch(raw_xmin, mark->newest);

	/* A descendant may have joined with values of its own in the column. */
	if (xmin < mark->oldest)
		return is_root || !mark->is_for_added_column ? ROW_UNTOUCHED : unproved;

	/* A frozen row may be from an earlier epoch than it seems. */
	if (xmin == 0 ||
		(HeapTupleHeaderXminFrozen(header) && xmin > (uint64) PG_UINT32_MAX))
		return unproved;

	is_later = xmin >= mark->next;
	if (xmin == mark->opener && compare_command(mark, header, &is_later) &&
		!is_later)
		return ROW_UNTOUCHED;

	/* A backfill's triggers may have inserted rows. */
	noted = look_up_writer(mark, xmin);
	if (noted == ROW_UNTOUCHED || (noted == ROW_FILLED && is_updated))
		return noted;

	/* An update that moves a row to another partition inserts it there. */
	if (is_later && !is_updated && is_root && !leaf->rd_rel->relispartition &&
		mark_is_of_file(mark, leaf))
		return ROW_INSERTED;
	return unproved;
}

/* Whether a scan finds no row of the leaf that was updated or copied. */
bool
mark_proves_all(Mark *mark, Relation leaf, AttrNumber attnum)
{
	RowHistory history = ROW_UNTOUCHED;
	Snapshot snapshot;
	TableScanDesc scan;
	HeapTuple tuple;

	if (leaf->rd_tableam != GetHeapamTableAmRoutine())
		return false;
	snapshot = RegisterSnapshot(GetLatestSnapshot());
	scan = table_beginscan(leaf, snapshot, 0, NULL);
	while (history != ROW_UPDATED && history != ROW_COPIED &&
		   (tuple = heap_getnext(scan, ForwardScanDirection)) != NULL)
		history = mark_row_history(mark, leaf, attnum, tuple->t_data);
	table_endscan(scan);
	UnregisterSnapshot(snapshot);
	return history != ROW_UPDATED && history != ROW_COPIED;
}

/*
 * Notes that the rows which a transaction of ours writes are not the
 * application's. It has either filled them for this seam, or left them
 * untouched as far as this seam goes.
 */
void
mark_note_writer(int64 seam_id, TransactionId xid, bool filled)
{
	store_query("INSERT INTO schemaevo._seam_writer"
				" VALUES ($1::bigint, $2::bigint, $3::boolean)"
				" ON CONFLICT DO NOTHING",
				3, store_id_text(seam_id),
				psprintf(UINT64_FORMAT, with_epoch(xid, next_xid())),
				filled ? "true" : "false");
}

/* Counts what the finished subtransactions wrote as from before the seam. */
void
mark_note_subtransactions(int64 seam_id)
{
	TransactionId *children;
	int count = xactGetCommittedChildren(&children);

	for (int i = 0; i < count; i++)
		mark_note_writer(seam_id, children[i], false);
}

/* Deletes the mark and the writers of a seam that ends, or opens anew. */
void
mark_forget(int64 seam_id)
{
	store_query(
		"WITH mark AS (DELETE FROM schemaevo._seam_mark WHERE seam_id = $1::bigint)"
		" DELETE FROM schemaevo._seam_writer WHERE seam_id = $1::bigint",
		1, store_id_text(seam_id));
}
