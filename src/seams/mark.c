/*
 * mark.c
 *	  What a row's header tells of it, since the moment that a seam opened.
 *
 * No key or value says whether the application has written a row, and a trigger
 * that recorded it would slow every write. A row's header says it for free:
 *
 * - A row whose xmin is from before the seam has not been written since. This
 *   outlasts freezing and VACUUM FULL, which keep the raw xmin.
 * - Where the xmin does not tell, neither has a row with fewer attributes than
 *   an added column's number.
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
#include "access/xact.h"
#include "access/xlog.h"
#include "miscadmin.h"
#include "parser/parse_relation.h"
#include "storage/lock.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "util/compat.h"
#include "util/store.h"
#include "catalog/row_header.h"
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
	CommandId command; /* its last before the seam, or 0 if it had no rows */

	uint64 newest; /* the next id when last read, which takes a lock */

	/* The latest look-up in schemaevo._seam_writer. */
	uint64 writer;
	RowHistory writer_left;
};

/*
 * Returns text that changes when a dump is loaded or a server upgraded, and so
 * whenever stored OIDs and transaction ids may have lost their meaning.
 */
char *
mark_origin(Oid relid)
{
	return psprintf(UINT64_FORMAT "/%u", GetSystemIdentifier(), relid);
}

/* Whether this transaction may have written or copied any of a table's rows. */
static bool
may_have_own_rows(Relation root)
{
	LOCKTAG tag;

	SET_LOCKTAG_RELATION(tag, MyDatabaseId, RelationGetRelid(root));
	return root->rd_rel->relhassubclass || compat_file_is_new(root) ||
		   compat_lock_held(&tag, RowExclusiveLock);
}

/* Returns the mark for a seam that opens now. The table must be locked. */
char *
mark_take(Oid relid, const char *column)
{
	Relation root = table_open(relid, NoLock);
	TransactionId opener = GetCurrentTransactionId();
	uint64 next = row_header_next_xid();
	char *mark = psprintf(
		"%s %d %u " UINT64_FORMAT " " UINT64_FORMAT " " UINT64_FORMAT " %u",
		mark_origin(relid), attnameAttNum(root, column, false),
		root->rd_rel->relfilenode, row_header_add_epoch(RecentXmin, next), next,
		row_header_add_epoch(opener, next),
		may_have_own_rows(root) ? GetCurrentCommandId(true) : 0);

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

/* Reads a column's seam's mark. There is none after a dump, or from 0.1.0. */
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
		found = row_header_add_epoch(HeapTupleHeaderGetRawXmin(tuple->t_data),
									 row_header_next_xid()) < mark->oldest;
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

/* Returns a transaction id after the row's, reading one only if it must. */
static uint64
next_after(Mark *mark, HeapTupleHeader header)
{
	if (mark->newest == 0 ||
		TransactionIdFollowsOrEquals(HeapTupleHeaderGetRawXmin(header),
									 (TransactionId) mark->newest))
		mark->newest = row_header_next_xid();
	return mark->newest;
}

/* Whether this version of a row is known to be from after the seam opened. */
static bool
is_later(Mark *mark, HeapTupleHeader header)
{
	uint64 writer = row_header_writer(header, next_after(mark, header));
	CommandId command;

	if (mark->next == 0)
		return false;
	if (writer != mark->opener)
		return writer >= mark->next;
	command = row_header_command(header);
	return mark->command == 0 ||
		   (command != InvalidCommandId && command > mark->command);
}

/*
 * Whether this version of a row is known to have been there when the seam
 * opened. The row is of the seam's table, or of a descendant, and "attnum" is
 * the seam's column there.
 */
bool
mark_row_is_original(Mark *mark, Relation leaf, AttrNumber attnum,
					 HeapTupleHeader header)
{
	uint64 next;

	/* INSERT ... SELECT * can store a short row as it finds it. */
	if (mark->counts_attributes && HeapTupleHeaderGetNatts(header) < attnum)
		return !is_later(mark, header);

	/* A descendant may have joined with values of its own in the column. */
	next = next_after(mark, header);
	if (row_header_add_epoch(HeapTupleHeaderGetRawXmin(header), next) <
		mark->oldest)
		return RelationGetRelid(leaf) == mark->relid ||
			   !mark->is_for_added_column;

	/* InvalidCommandId is greater than any. */
	return row_header_command(header) <= mark->command &&
		   row_header_writer(header, next) == mark->opener;
}

/* Returns what has happened to a row. See mark_row_is_original(). */
RowHistory
mark_row_history(Mark *mark, Relation leaf, AttrNumber attnum,
				 HeapTupleHeader header)
{
	bool is_updated = (header->t_infomask & HEAP_UPDATED) != 0;
	RowHistory unproved = is_updated ? ROW_UPDATED : ROW_COPIED;
	RowHistory noted;
	uint64 writer;

	if (mark_row_is_original(mark, leaf, attnum, header))
		return ROW_UNTOUCHED;
	writer = row_header_writer(header, next_after(mark, header));
	if (writer == 0 || writer < mark->oldest)
		return unproved;

	/* A backfill's triggers may have inserted rows. */
	noted = look_up_writer(mark, writer);
	if (noted == ROW_UNTOUCHED || (noted == ROW_FILLED && is_updated))
		return noted;

	/* An update that moves a row to another partition inserts it there. */
	if (!is_updated && is_later(mark, header) &&
		RelationGetRelid(leaf) == mark->relid &&
		!leaf->rd_rel->relispartition && mark_is_of_file(mark, leaf))
		return ROW_INSERTED;
	return unproved;
}

/*
 * Whether a sequence is likely to have been restarted since the seam opened, as
 * by TRUNCATE ... RESTART IDENTITY. That gives it a new file.
 */
bool
mark_precedes_restart(Mark *mark, Oid sequence)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(sequence));
	bool restarted;

	if (!HeapTupleIsValid(tuple))
		return true;
	restarted = ((Form_pg_class) GETSTRUCT(tuple))->relfilenode != sequence &&
				is_later(mark, tuple->t_data);
	ReleaseSysCache(tuple);
	return restarted;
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
				psprintf(UINT64_FORMAT,
						 row_header_add_epoch(xid, row_header_next_xid())),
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
