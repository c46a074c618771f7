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
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "util/compat.h"
#include "util/store.h"
#include "kept/deferred_internal.h"

#define COPY_TABLE "_deferred_copy"
#define COPY_INDEX "_deferred_copy_pkey"

/* The columns of schemaevo._deferred_copy. The first two are its key. */
enum
{
	COPY_RELID,
	COPY_ID,
	COPY_KEPT_ID,
	COPY_FILE,
	COPY_INDEX_ID,
	COPY_NEXT_BLOCK,
	COPY_END_BLOCK,
	COPY_ENTRY_BLOCKS,
	COPY_ROWS_READ,
	COPY_LAST_ORDINAL,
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
		.last_ordinal = DatumGetInt64(values[COPY_LAST_ORDINAL]),
		.is_done = nulls[COPY_LAYOUT]};
	if (!copy->is_done)
		copy->layout = DatumGetByteaPCopy(values[COPY_LAYOUT]);
	return copy;
}

/* In the order of their tables. "key" may be NULL. */
static List *
read_copies(Snapshot snapshot, ScanKey key, bool only_one)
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
	while (!(only_one && copies != NIL) &&
		   (tuple = systable_getnext(scan)) != NULL)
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
	return table_exists() ? read_copies(snapshot, NULL, false) : NIL;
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
		any = read_copies(NULL, NULL, true) != NIL;
		checked = version;
	}
	return any;
}

/* The latest DeferredCopies from one table. They share its fence. */
List *
deferred_of_table(Oid relid)
{
	ScanKeyData key;

	ScanKeyInit(&key, COPY_RELID + 1, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(relid));
	return table_exists() ? read_copies(NULL, &key, false) : NIL;
}

/* A new list of those of some DeferredCopies that are not done. */
List *
deferred_unfinished(List *copies)
{
	List *unfinished = NIL;
	ListCell *cell;

	foreach(cell, copies)
		if (!((DeferredCopy *) lfirst(cell))->is_done)
			unfinished = lappend(unfinished, lfirst(cell));
	return unfinished;
}

/* An entry's unfinished DeferredCopies, in a snapshot or with NULL the latest.
 */
List *
deferred_of_entry(int64 kept_id, Snapshot snapshot)
{
	List *copies = deferred_unfinished(deferred_list(snapshot));
	ListCell *cell;

	foreach(cell, copies)
		if (((DeferredCopy *) lfirst(cell))->kept_id != kept_id)
			copies = foreach_delete_current(copies, cell);
	return copies;
}

/* The latest state of a copy, or NULL if it is done by now. */
DeferredCopy *
deferred_refresh(const DeferredCopy *copy)
{
	List *copies = deferred_unfinished(deferred_of_table(copy->relid));
	ListCell *cell;

	foreach(cell, copies)
		if (((DeferredCopy *) lfirst(cell))->id == copy->id)
			return lfirst(cell);
	return NULL;
}

/*
 * The OIDs of the tables with an unfinished copy that needs an object, of
 * whatever catalog. A drop asks this for each of thousands, so there is a cache
 * of all that are needed.
 */
List *
deferred_tables_using(Oid oid)
{
	static Oid *needed = NULL;
	static int count = 0;
	static uint64 cached = 0;
	uint64 version = store_version(COPY_TABLE);
	List *relids = NIL;
	List *rows;
	ListCell *cell;

	if (version != cached)
	{
		rows = store_query(
			"SELECT DISTINCT unnest(uses) FROM schemaevo._deferred_copy"
			" ORDER BY 1",
			0);
		if (needed != NULL)
			pfree(needed);
		needed = NULL;
		cached = count = 0;
		needed = MemoryContextAlloc(CacheMemoryContext,
									sizeof(Oid) * list_length(rows));
		foreach(cell, rows)
			needed[count++] = atooid(((char **) lfirst(cell))[0]);
		cached = version;
	}
	if (needed == NULL ||
		bsearch(&oid, needed, count, sizeof(Oid), oid_cmp) == NULL)
		return NIL;

	rows = store_query(
		"SELECT DISTINCT relid FROM schemaevo._deferred_copy WHERE $1::oid = ANY (uses)",
		1, store_oid_text(oid));
	foreach(cell, rows)
		relids = lappend_oid(relids, atooid(((char **) lfirst(cell))[0]));
	return relids;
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

/* Voids the caches above in every backend, and here again on a rollback. */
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
		[COPY_LAST_ORDINAL] = Int64GetDatum(copy->last_ordinal),
		[COPY_USES] = oid_array(uses),
		[COPY_LAYOUT] = PointerGetDatum(copy->layout)};

	store_insert_undecoded(COPY_TABLE, COPY_INDEX, COPY_NATTS, values, nulls);
	announce_change();
}

/* Store how far a copy has come. The caller has its table's copy lock. */
void
deferred_advance(const DeferredCopy *copy)
{
	store_query(
		"UPDATE schemaevo._deferred_copy"
		" SET next_block = $3::bigint, rows_read = $4::bigint, last_ordinal = $5::bigint,"
		" uses = CASE WHEN NOT $6::boolean THEN uses END,"
		" layout = CASE WHEN NOT $6::boolean THEN layout END"
		" WHERE relid = $1::oid AND id = $2::bigint",
		6, store_oid_text(copy->relid), store_id_text(copy->id),
		psprintf("%u", copy->next_block),
		psprintf(INT64_FORMAT, copy->rows_read),
		psprintf(INT64_FORMAT, copy->last_ordinal),
		copy->is_done ? "true" : "false");
	if (copy->is_done)
		CacheInvalidateRelcacheByRelid(store_relid(COPY_TABLE));
	CommandCounterIncrement();
}

/* Forget the copies of a table whose fence has been removed. */
void
deferred_delete(Oid relid)
{
	store_query("DELETE FROM schemaevo._deferred_copy WHERE relid = $1::oid", 1,
				store_oid_text(relid));
	announce_change();
}
