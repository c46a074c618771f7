/*
 * deferred_store.c
 *	  Reads and writes schemaevo._deferred_copy.
 *
 * The readers do not check the extension's version. Writes to a user's table
 * need them, and must go on between a new package and ALTER EXTENSION UPDATE.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "utils/array.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "util/compat.h"
#include "util/store.h"
#include "kept/deferred_internal.h"

#define COPY_TABLE "_deferred_copy"
#define COPY_INDEX "_deferred_copy_pkey"

/* The columns of schemaevo._deferred_copy. */
enum
{
	COPY_ID,
	COPY_KEPT_ID,
	COPY_RELID,
	COPY_FILE,
	COPY_INDEX_ID,
	COPY_NEXT_BLOCK,
	COPY_END_BLOCK,
	COPY_ENTRY_BLOCKS,
	COPY_ROWS_READ,
	COPY_USES,
	COPY_LAYOUT,
	COPY_NATTS
};

static DeferredCopy *
read_copy(Relation rel, HeapTuple tuple)
{
	DeferredCopy *copy = palloc(sizeof(DeferredCopy));
	Datum values[COPY_NATTS];
	bool nulls[COPY_NATTS];

	heap_deform_tuple(tuple, RelationGetDescr(rel), values, nulls);
	*copy = (DeferredCopy){
		.id = DatumGetInt64(values[COPY_ID]),
		.kept_id = DatumGetInt64(values[COPY_KEPT_ID]),
		.relid = DatumGetObjectId(values[COPY_RELID]),
		.file = DatumGetObjectId(values[COPY_FILE]),
		.index = DatumGetObjectId(values[COPY_INDEX_ID]),
		.next_block = (BlockNumber) DatumGetInt64(values[COPY_NEXT_BLOCK]),
		.end_block = (BlockNumber) DatumGetInt64(values[COPY_END_BLOCK]),
		.rows_read = DatumGetInt64(values[COPY_ROWS_READ]),
		.is_done = nulls[COPY_LAYOUT]};
	if (!copy->is_done)
		copy->layout = DatumGetByteaPCopy(values[COPY_LAYOUT]);
	return copy;
}

/* In the order of their ids. "key" may be NULL. */
static List *
read_copies(Snapshot snapshot, ScanKey key)
{
	Relation rel = table_open(store_relid(COPY_TABLE), AccessShareLock);
	List *copies = NIL;
	SysScanDesc scan;
	HeapTuple tuple;

	if (RelationGetNumberOfAttributes(rel) != COPY_NATTS)
		store_mismatch(COPY_TABLE);
	snapshot = RegisterSnapshot(snapshot ? snapshot : GetLatestSnapshot());
	PushActiveSnapshot(snapshot);
	scan = systable_beginscan(rel, store_relid(COPY_INDEX), true, snapshot,
							  key ? 1 : 0, key);
	while ((tuple = systable_getnext(scan)) != NULL)
		copies = lappend(copies, read_copy(rel, tuple));
	systable_endscan(scan);
	PopActiveSnapshot();
	UnregisterSnapshot(snapshot);
	table_close(rel, AccessShareLock);
	return copies;
}

/* It is not there before an update from 0.1.0, or after DROP EXTENSION. */
static bool
table_exists(void)
{
	return OidIsValid(
		get_relname_relid(COPY_TABLE, get_namespace_oid(SCHEMAEVO_NAME, true)));
}

/* The DeferredCopies that a snapshot sees, or with NULL, the latest. */
List *
deferred_list(Snapshot snapshot)
{
	return table_exists() ? read_copies(snapshot, NULL) : NIL;
}

/* Whether there is any, done or not. This is quick enough for every DDL. */
bool
deferred_any(void)
{
	static uint64 checked = 0;
	static bool any = false;
	uint64 version;

	if (!table_exists())
		return false;
	version = store_version(COPY_TABLE);
	if (version != checked)
	{
		any = read_copies(NULL, NULL) != NIL;
		checked = version;
	}
	return any;
}

/* The latest DeferredCopies that are not done. */
List *
deferred_unfinished(void)
{
	List *copies = deferred_any() ? deferred_list(NULL) : NIL;
	ListCell *cell;

	foreach(cell, copies)
		if (((DeferredCopy *) lfirst(cell))->is_done)
			copies = foreach_delete_current(copies, cell);
	return copies;
}

/* The latest state of a copy, or NULL if its fence has been removed. */
DeferredCopy *
deferred_get(int64 id)
{
	ScanKeyData key;
	List *found;

	ScanKeyInit(&key, COPY_ID + 1, BTEqualStrategyNumber, F_INT8EQ,
				Int64GetDatum(id));
	found = table_exists() ? read_copies(NULL, &key) : NIL;
	return found ? linitial(found) : NULL;
}

/* The unfinished DeferredCopies that need an object, of whatever catalog. */
List *
deferred_using(Oid oid)
{
	List *rows = store_query(
		"SELECT id FROM schemaevo._deferred_copy WHERE $1::oid = ANY (uses)", 1,
		store_oid_text(oid));
	List *copies = NIL;
	ListCell *cell;

	foreach(cell, rows)
	{
		DeferredCopy *copy =
			deferred_get(store_text_id(((char **) lfirst(cell))[0]));

		if (copy != NULL)
			copies = lappend(copies, copy);
	}
	return copies;
}

/* How many rows the copies of an entry have read, as a snapshot sees them. */
int64
deferred_rows_read(int64 kept_id, Snapshot snapshot)
{
	List *copies = deferred_list(snapshot);
	int64 rows = 0;
	ListCell *cell;

	foreach(cell, copies)
		if (((DeferredCopy *) lfirst(cell))->kept_id == kept_id)
			rows += ((DeferredCopy *) lfirst(cell))->rows_read;
	return rows;
}

static Datum
oid_array(List *oids)
{
	ArrayBuildState *array =
		initArrayResult(OIDOID, CurrentMemoryContext, false);
	ListCell *cell;

	foreach(cell, oids)
		accumArrayResult(array, ObjectIdGetDatum(lfirst_oid(cell)), false,
						 OIDOID, CurrentMemoryContext);
	return makeArrayResult(array, CurrentMemoryContext);
}

/* Makes deferred_any() look again, in every backend. */
static void
announce_change(void)
{
	CacheInvalidateRelcacheByRelid(store_relid(COPY_TABLE));
	CommandCounterIncrement();
}

/* Store a new copy. "uses" has the OIDs of the objects that it needs. */
void
deferred_insert(const DeferredCopy *copy, int64 entry_blocks, List *uses)
{
	bool nulls[COPY_NATTS] = {0};
	Datum values[COPY_NATTS] = {
		[COPY_ID] = Int64GetDatum(copy->id),
		[COPY_KEPT_ID] = Int64GetDatum(copy->kept_id),
		[COPY_RELID] = ObjectIdGetDatum(copy->relid),
		[COPY_FILE] = ObjectIdGetDatum(copy->file),
		[COPY_INDEX_ID] = ObjectIdGetDatum(copy->index),
		[COPY_NEXT_BLOCK] = Int64GetDatum(copy->next_block),
		[COPY_END_BLOCK] = Int64GetDatum(copy->end_block),
		[COPY_ENTRY_BLOCKS] = Int64GetDatum(entry_blocks),
		[COPY_ROWS_READ] = Int64GetDatum(copy->rows_read),
		[COPY_USES] = oid_array(uses),
		[COPY_LAYOUT] = PointerGetDatum(copy->layout)};

	store_insert_undecoded(COPY_TABLE, COPY_INDEX, COPY_NATTS, values, nulls);
	announce_change();
}

/* Store how far a copy has come. Its entry must be locked. */
void
deferred_advance(const DeferredCopy *copy)
{
	store_query(
		"UPDATE schemaevo._deferred_copy SET next_block = $2::bigint, rows_read = $3::bigint,"
		" uses = CASE WHEN NOT $4::boolean THEN uses END,"
		" layout = CASE WHEN NOT $4::boolean THEN layout END WHERE id = $1::bigint",
		4, store_id_text(copy->id), psprintf("%u", copy->next_block),
		psprintf(INT64_FORMAT, copy->rows_read),
		copy->is_done ? "true" : "false");
	CommandCounterIncrement();
}

/* Forget a copy whose fence has been removed. */
void
deferred_delete(const DeferredCopy *copy)
{
	Assert(copy->is_done);
	store_query("DELETE FROM schemaevo._deferred_copy WHERE id = $1::bigint", 1,
				store_id_text(copy->id));
	announce_change();
}
