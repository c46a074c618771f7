/*
 * tracked.c
 *	  The ids by which the record knows tables.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/stratnum.h"
#include "access/table.h"
#include "access/xact.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "util/store.h"
#include "catalog/table.h"
#include "record/record.h"

/* The columns of schemaevo._table. */
enum
{
	TRACKED_ID,
	TRACKED_NAME,
	TRACKED_JOINED_EXTENSION,
	TRACKED_NATTS
};

typedef struct Tracked
{
	int64 id; /* 0 if there is no row */
	bool joined_extension;
	bool is_committed;
} Tracked;

/* The last committed row found, since a migration's statements come in runs. */
static struct
{
	uint64 version;
	int64 id;
	char name[4 * NAMEDATALEN + 2]; /* room for a name that is all quotes */
} last;

static Tracked
scan_tracked(const Table *table, Snapshot snapshot)
{
	Relation rel = table_open(store_relid("_table"), AccessShareLock);
	TupleDesc desc = RelationGetDescr(rel);
	Tracked tracked = {0};
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;
	bool isnull;

	ScanKeyInit(&key, TRACKED_NAME + 1, BTEqualStrategyNumber, F_TEXTEQ,
				CStringGetTextDatum(table->qualified));
	scan = systable_beginscan(rel, store_relid("_table_name"), true, snapshot,
							  1, &key);
	if (HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		tracked.id =
			DatumGetInt64(heap_getattr(tuple, TRACKED_ID + 1, desc, &isnull));
		tracked.joined_extension = DatumGetBool(
			heap_getattr(tuple, TRACKED_JOINED_EXTENSION + 1, desc, &isnull));
		tracked.is_committed = !TransactionIdIsCurrentTransactionId(
			HeapTupleHeaderGetXmin(tuple->t_data));
	}
	systable_endscan(scan);
	table_close(rel, AccessShareLock);
	return tracked;
}

static Tracked
find_tracked(const Table *table)
{
	uint64 version = store_version("_table");
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	Tracked tracked = scan_tracked(table, snapshot);

	UnregisterSnapshot(snapshot);
	if (tracked.is_committed)
	{
		last.version = version;
		last.id = tracked.id;
		strlcpy(last.name, table->qualified, sizeof(last.name));
	}
	return tracked;
}

/*
 * Not every change locks its table, so another transaction may be entering the
 * same one. Returns whether there was a row to look at again.
 */
static bool
await_rival(const Table *table)
{
	SnapshotData dirty;

	InitDirtySnapshot(dirty);
	if (scan_tracked(table, &dirty).id == 0)
		return false;
	if (TransactionIdIsValid(dirty.xmin))
		XactLockTableWait(dirty.xmin, NULL, NULL, XLTW_None);
	return true;
}

static int64
enter(const Table *table)
{
	int64 id = store_next_id();
	Datum values[TRACKED_NATTS];
	bool nulls[TRACKED_NATTS] = {0};

	values[TRACKED_ID] = Int64GetDatum(id);
	values[TRACKED_NAME] = CStringGetTextDatum(table->qualified);
	values[TRACKED_JOINED_EXTENSION] = BoolGetDatum(false);
	store_insert("_table", TRACKED_NATTS, values, nulls);
	CommandCounterIncrement();
	return id;
}

/*
 * A table's id in schemaevo._table, which stays with it across renames. If it
 * has none, it gets one with "create", and otherwise the result is 0.
 */
int64
record_table_id(const Table *table, bool create)
{
	int64 id;

	AcceptInvalidationMessages();
	if (last.version == store_version("_table") &&
		strcmp(last.name, table->qualified) == 0)
		return last.id;

	id = find_tracked(table).id;
	if (id == 0 && create && await_rival(table))
		id = find_tracked(table).id;
	return id == 0 && create ? enter(table) : id;
}

/* The id of the table with that stored name, or 0 if it has none. */
int64
record_find_table(const char *name)
{
	Table table = {.qualified = unconstify(char *, name)};

	return record_table_id(&table, false);
}

/* Whether a table was added to an extension by hand, and so stays governed. */
bool
record_table_joined_extension(const Table *table)
{
	return find_tracked(table).joined_extension;
}
