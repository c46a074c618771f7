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
	TRACKED_FORMER_NAME,
	TRACKED_HELD_SINCE,
	TRACKED_NATTS
};

typedef struct Tracked
{
	int64 id; /* 0 if there is no row */
	bool joined_extension;
	char *former_name;
	bool is_committed;
} Tracked;

/* The last committed row found, since a migration's statements come in runs. */
static struct
{
	uint64 version;
	int64 id;
	bool has_former_name;
	char name[4 * NAMEDATALEN + 2]; /* room for a name that is all quotes */
} last;

/* The table lacks the column until ALTER EXTENSION UPDATE has run. */
static char *
former_name_in(HeapTuple tuple, TupleDesc desc)
{
	bool isnull = true;
	Datum name =
		desc->natts > TRACKED_FORMER_NAME ?
			heap_getattr(tuple, TRACKED_FORMER_NAME + 1, desc, &isnull) :
			(Datum) 0;

	return isnull ? NULL : TextDatumGetCString(name);
}

static Tracked
scan_tracked(const char *name, Snapshot snapshot)
{
	Relation rel = table_open(store_relid("_table"), AccessShareLock);
	TupleDesc desc = RelationGetDescr(rel);
	Tracked tracked = {0};
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;
	bool isnull;

	ScanKeyInit(&key, TRACKED_NAME + 1, BTEqualStrategyNumber, F_TEXTEQ,
				CStringGetTextDatum(name));
	scan = systable_beginscan(rel, store_relid("_table_name"), true, snapshot,
							  1, &key);
	if (HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		tracked.id =
			DatumGetInt64(heap_getattr(tuple, TRACKED_ID + 1, desc, &isnull));
		tracked.joined_extension = DatumGetBool(
			heap_getattr(tuple, TRACKED_JOINED_EXTENSION + 1, desc, &isnull));
		tracked.former_name = former_name_in(tuple, desc);
		tracked.is_committed = !TransactionIdIsCurrentTransactionId(
			HeapTupleHeaderGetXmin(tuple->t_data));
	}
	systable_endscan(scan);
	table_close(rel, AccessShareLock);
	return tracked;
}

static Tracked
find_tracked(const char *name)
{
	uint64 version = store_version("_table");
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	Tracked tracked = scan_tracked(name, snapshot);

	UnregisterSnapshot(snapshot);
	if (tracked.is_committed)
	{
		last.version = version;
		last.id = tracked.id;
		last.has_former_name = tracked.former_name != NULL;
		strlcpy(last.name, name, sizeof(last.name));
	}
	return tracked;
}

static bool
is_last(const char *name)
{
	AcceptInvalidationMessages();
	return last.version == store_version("_table") &&
		   strcmp(last.name, name) == 0;
}

/*
 * Not every change locks its table, so another transaction may be entering the
 * same one. Returns whether there was a row to look at again.
 */
static bool
await_rival(const char *name)
{
	SnapshotData dirty;

	InitDirtySnapshot(dirty);
	if (scan_tracked(name, &dirty).id == 0)
		return false;
	if (TransactionIdIsValid(dirty.xmin))
		XactLockTableWait(dirty.xmin, NULL, NULL, XLTW_None);
	return true;
}

static int64
enter(const char *name)
{
	int64 id = store_next_id();
	Datum values[TRACKED_NATTS];
	bool nulls[TRACKED_NATTS] = {0};

	values[TRACKED_ID] = Int64GetDatum(id);
	values[TRACKED_NAME] = CStringGetTextDatum(name);
	values[TRACKED_JOINED_EXTENSION] = BoolGetDatum(false);
	nulls[TRACKED_FORMER_NAME] = nulls[TRACKED_HELD_SINCE] = true;
	store_insert("_table", TRACKED_NATTS, values, nulls);
	CommandCounterIncrement();
	return id;
}

/*
 * The id in schemaevo._table of the table with that stored name, or 0 if it has
 * none. The id stays with a table across renames.
 */
int64
record_find_table(const char *name)
{
	return is_last(name) ? last.id : find_tracked(name).id;
}

/* The same, but a table that has no id gets one. */
int64
record_table_id(const Table *table)
{
	const char *name = table->qualified;
	int64 id = record_find_table(name);

	if (id == 0 && await_rival(name))
		id = find_tracked(name).id;
	return id == 0 ? enter(name) : id;
}

/* Whether a table was put in an extension or its schema by a user. */
bool
record_table_joined_extension(const Table *table)
{
	return find_tracked(table->qualified).joined_extension;
}

/* See table_former_name(). */
char *
record_former_name(const Table *table)
{
	if (is_last(table->qualified) && !last.has_former_name)
		return NULL;
	return find_tracked(table->qualified).former_name;
}
