/*
 * origin.c
 *	  Where and when an entry's values were kept.
 *
 * A key can be used again, once its row is deleted or its table truncated. The
 * new row must not get the old one's value. Its header gives it away, for as
 * long as it is the version that the INSERT made.
 *
 * Rows are also inserted when a table is copied, and must not then be taken for
 * new ones. So an origin has the file that each table had, and is brought up to
 * date by each ALTER that rewrites one. It means nothing after a dump. Whatever
 * is in doubt is not known to be newer.
 *
 * An origin is {"database": identity, "tables": {"OID": "a Mark's text"}}.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "util/compat.h"
#include "util/json.h"
#include "util/store.h"
#include "util/xact.h"
#include "catalog/row_header.h"
#include "catalog/table.h"
#include "kept/origin.h"
#include "kept/scan.h"

/* A moment in the life of a table. */
typedef struct Mark
{
	Oid file;
	uint64 next_xid; /* this and all after it are later */
	TransactionId xids[2]; /* later from the next command on */
	CommandId command;
} Mark;

#define MARK_FORMAT "%u " UINT64_FORMAT " %u %u %u"

struct RowAges
{
	bool joined_later; /* a partition, none of whose rows was there */
	uint64 now;
	Mark kept;
	Mark copied; /* when rows may last have been copied to the table's file */
};

/* OIDs of the tables that the running statement has rewritten. */
static XactStack rewritten;

/* It is another after a dump or pg_upgrade, and the same on a standby. */
static char *
database_identity(void)
{
	return psprintf(UINT64_FORMAT " %u", GetSystemIdentifier(),
					store_relid("_kept"));
}

static Oid
file_of(Oid relid)
{
	return GetSysCacheOid1(RELOID, Anum_pg_class_relfilenode,
						   ObjectIdGetDatum(relid));
}

static void
add_mark(StringInfo json, Oid relid)
{
	TransactionId current = GetCurrentTransactionId();

	json_add(json, store_oid_text(relid),
			 psprintf(MARK_FORMAT, file_of(relid), row_header_next_xid(),
					  GetTopTransactionId(), current,
					  GetCurrentCommandId(true)));
}

/* The origin, as JSON, of values that are being kept from these Tables. */
char *
origin_describe(List *tables)
{
	StringInfoData json;
	ListCell *cell;

	initStringInfo(&json);
	appendStringInfoChar(&json, '{');
	json_add(&json, "database", database_identity());
	json_add_key(&json, "tables");
	appendStringInfoChar(&json, '{');
	foreach(cell, tables)
		if (table_stores_rows(lfirst(cell)))
			add_mark(&json, ((Table *) lfirst(cell))->relid);
	appendStringInfoString(&json, "}}");
	return json.data;
}

/* Whether the OIDs of an origin, which may be NULL, are this database's. */
bool
origin_is_here(Jsonb *origin)
{
	char *database = origin ? json_get(origin, "database") : NULL;

	return database != NULL && strcmp(database, database_identity()) == 0;
}

static bool
find_mark(Jsonb *origin, Oid relid, Mark *mark)
{
	Jsonb *tables = json_get_object(origin, "tables");
	char *text = tables ? json_get(tables, store_oid_text(relid)) : NULL;

	if (text == NULL)
		return false;
	mark->file = (Oid) strtoul(text, &text, 10);
	mark->next_xid = strtou64(text, &text, 10);
	for (size_t i = 0; i < lengthof(mark->xids); i++)
		mark->xids[i] = (TransactionId) strtoul(text, &text, 10);
	mark->command = (CommandId) strtoul(text, &text, 10);
	return true;
}

static bool
is_after(HeapTupleHeader header, const Mark *mark, uint64 now)
{
	uint64 inserter = row_header_writer(header, now);
	TransactionId xid = (TransactionId) inserter;
	CommandId command = row_header_command(header);

	return inserter != 0 &&
		   (inserter >= mark->next_xid ||
			((xid == mark->xids[0] || xid == mark->xids[1]) &&
			 command != InvalidCommandId && command > mark->command));
}

static HeapTupleHeader
header_of(TupleTableSlot *slot)
{
	return ExecFetchSlotHeapTuple(slot, false, NULL)->t_data;
}

/* If so, a new file was made by something that kept the rows' headers. */
static bool
has_older_row(Oid relid, const RowAges *ages)
{
	RowScan *scan = scan_begin(relid);
	bool found = false;

	while (!found && scan_next(scan))
	{
		uint64 inserter = row_header_writer(header_of(scan->slot), ages->now);

		found = inserter != 0 && inserter < ages->kept.next_xid &&
				!is_after(header_of(scan->slot), &ages->kept, ages->now);
	}
	scan_end(scan);
	return found;
}

/*
 * Whatever gives a table a new file then updates pg_class, for the table and
 * for each index. So no copy was made after the oldest of those rows.
 */
static Mark
last_possible_copy(Relation rel, uint64 now)
{
	List *relids =
		lappend_oid(RelationGetIndexList(rel), RelationGetRelid(rel));
	Mark oldest = {.next_xid = PG_UINT64_MAX};
	ListCell *cell;

	foreach(cell, relids)
	{
		HeapTuple tuple =
			SearchSysCache1(RELOID, ObjectIdGetDatum(lfirst_oid(cell)));
		uint64 inserter;
		CommandId command;

		if (!HeapTupleIsValid(tuple))
			elog(ERROR, "cache lookup failed for relation %u",
				 lfirst_oid(cell));
		inserter = row_header_writer(tuple->t_data, now);
		command = row_header_command(tuple->t_data);
		if (inserter != 0 &&
			(inserter + 1 < oldest.next_xid ||
			 (inserter + 1 == oldest.next_xid && command < oldest.command)))
			oldest = (Mark){.next_xid = inserter + 1,
							.xids = {(TransactionId) inserter},
							.command = command};
		ReleaseSysCache(tuple);
	}
	return oldest;
}

/*
 * What origin_row_is_newer() needs for one table, which is locked against
 * writers. NULL if nothing can be known of its rows.
 */
RowAges *
origin_row_ages(Jsonb *origin, Relation rel)
{
	RowAges *ages = palloc0(sizeof(RowAges));
	Oid relid = RelationGetRelid(rel);

	if (!origin_is_here(origin))
		return NULL;

	/* No update can move a row to another partition and leave it its key. */
	if (!find_mark(origin, relid, &ages->kept))
	{
		ages->joined_later = true;
		return rel->rd_rel->relispartition ? ages : NULL;
	}
	if (rel->rd_tableam != GetHeapamTableAmRoutine())
		return NULL;
	ages->now = row_header_next_xid();
	if (ages->kept.file != file_of(relid) && !has_older_row(relid, ages))
		ages->copied = last_possible_copy(rel, ages->now);
	return ages;
}

/* Whether a scanned row is known to have been inserted after the origin. */
bool
origin_row_is_newer(const RowAges *ages, TupleTableSlot *slot)
{
	HeapTupleHeader header;

	if (ages == NULL)
		return false;
	if (ages->joined_later)
		return true;
	header = header_of(slot);
	return (header->t_infomask & HEAP_UPDATED) == 0 &&
		   is_after(header, &ages->kept, ages->now) &&
		   is_after(header, &ages->copied, ages->now);
}

/* Note a table that the running statement is about to rewrite. */
void
origin_note_rewrite(Oid relid)
{
	Oid *note;

	if (get_rel_persistence(relid) == RELPERSISTENCE_TEMP)
		return;
	note = MemoryContextAlloc(CurTransactionContext, sizeof(Oid));
	*note = relid;
	xact_push(&rewritten, note);
}

/* At the end of a statement: renew the marks of the tables that it rewrote. */
void
origin_settle(void)
{
	StringInfoData marks;
	Oid *note;

	if (xact_top(&rewritten) == NULL)
		return;
	initStringInfo(&marks);
	appendStringInfoChar(&marks, '{');
	while ((note = xact_pop(&rewritten)) != NULL)
	{
		add_mark(&marks, *note);
		pfree(note);
	}
	appendStringInfoChar(&marks, '}');

	/* A SQL function would not see past the transaction's snapshot. */
	store_query(
		"UPDATE schemaevo._kept SET origin = jsonb_set(origin, '{tables}',"
		" (SELECT jsonb_object_agg(key, coalesce($2::jsonb -> key, value))"
		"  FROM jsonb_each(origin -> 'tables')))"
		" WHERE origin ->> 'database' = $1"
		" AND origin -> 'tables' ?| ARRAY(SELECT jsonb_object_keys($2::jsonb))",
		2, database_identity(), marks.data);
}
