/*
 * retention.c
 *	  Keeps the vault within its bounds.
 *
 * The statement that keeps one copy too many removes the oldest, and maintain()
 * removes whatever is past its rule. On stock that statement would have had no
 * old copy to deal with, so a removal neither waits for a reader nor fails the
 * statement. It leaves the entry for the next time.
 *
 * sql/functions/kept/expiry.sql says what is past a rule. Entries are passed
 * around as their ids, in C strings.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/stratnum.h"
#include "access/table.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "util/attempt.h"
#include "util/lock_try.h"
#include "util/rights.h"
#include "util/settings.h"
#include "util/store.h"
#include "kept/retention.h"

/* The columns of schemaevo._kept that are read here. */
#define Anum_kept_kind 2
#define Anum_kept_table_name 5

/* How many copies of one name it takes for a drop to be held. */
#define MANY_COPIES 10

/* Each takes locks until the commit, so a backlog goes over several drops. */
#define MOST_REMOVALS 50

/* How long to wait for a lock other than that of a table in the vault. */
#define STATEMENT_PATIENCE_MS 10
#define MAINTAIN_PATIENCE_MS 100

typedef struct Expiry
{
	const char *entry;
	bool is_in_statement; /* a user's, and not in maintain() */
} Expiry;

/* This costs far less than planning a query. */
static bool
has_many_copies(const char *name)
{
	Relation rel = table_open(store_relid("_kept"), AccessShareLock);
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	int count = 0;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&key, Anum_kept_table_name, BTEqualStrategyNumber, F_TEXTEQ,
				CStringGetTextDatum(name));
	scan = systable_beginscan(rel, store_relid("_kept_name"), true, snapshot, 1,
							  &key);
	while (count < MANY_COPIES &&
		   HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		bool isnull;
		Datum kind =
			heap_getattr(tuple, Anum_kept_kind, RelationGetDescr(rel), &isnull);

		if (strcmp(TextDatumGetCString(kind), "table") == 0)
			count++;
	}
	systable_endscan(scan);
	UnregisterSnapshot(snapshot);
	table_close(rel, AccessShareLock);
	return count == MANY_COPIES;
}

/*
 * Whether a table that is to be archived has many copies already, which are
 * together a large table, and no rule covers it. Locks no user's table.
 */
bool
retention_is_needed(const Change *drop)
{
	const char *name = change_known_name(drop);

	store_check_version();
	return has_many_copies(name) &&
		   store_value(
			   "SELECT true WHERE schemaevo._is_unbounded($1, $2::bigint)", 2,
			   name,
			   psprintf(INT64_FORMAT, (int64) schemaevo_large_table * 1024)) !=
			   NULL;
}

static List *
first_column(List *rows)
{
	ListCell *cell;

	foreach(cell, rows)
		lfirst(cell) = ((char **) lfirst(cell))[0];
	return rows;
}

/*
 * The entries that maintain() is to remove, in order: either those whose values
 * are all in the vault, or those that are still being copied.
 */
List *
retention_list_overdue(bool complete)
{
	return first_column(store_query(
		"SELECT id FROM schemaevo._overdue() WHERE NOT is_retired AND is_complete = $1::boolean",
		1, complete ? "true" : "false"));
}

/* Raise an error unless an entry and its tables can be locked at once. */
static void
lock_entry(const char *entry)
{
	List *relids = first_column(store_query(
		"WITH locked AS MATERIALIZED (SELECT k FROM schemaevo._kept AS k WHERE id = $1::bigint FOR UPDATE NOWAIT)"
		" SELECT schemaevo._existing_vault_tables(k)::oid FROM locked",
		1, entry));
	LockSet set = {0};
	ListCell *cell;

	foreach(cell, relids)
		lockset_add(&set, atooid(lfirst(cell)), AccessExclusiveLock);
	if (!lock_try_at_once(set.locks))
		ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
				errmsg("its table is in use"));
}

/*
 * To renew a parent's statistics would take longer than the drop itself, with
 * that parent locked. A stock drop leaves them too.
 */
static void
expire(void *argument)
{
	const Expiry *expiry = argument;

	PushActiveSnapshot(GetLatestSnapshot());
	lock_entry(expiry->entry);
	store_query(
		"SELECT schemaevo._expire($1::bigint, $2::integer, with_statistics => $3::boolean)",
		3, expiry->entry,
		psprintf("%d", expiry->is_in_statement ? STATEMENT_PATIENCE_MS :
												 MAINTAIN_PATIENCE_MS),
		expiry->is_in_statement ? "false" : "true");
	PopActiveSnapshot();

	/* A timeout that came with the grant of a lock must not hit the caller. */
	CHECK_FOR_INTERRUPTS();
}

/*
 * For maintain(): remove an entry if it is still past its rule. Returns the
 * error that made it stay, or NULL.
 */
ErrorData *
retention_remove(const char *entry)
{
	Expiry expiry = {entry, false};

	return attempt_and_keep(expire, &expiry);
}

/* Whether such an error only says that somebody uses or needs the entry. */
bool
retention_can_wait(const ErrorData *error)
{
	return error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE ||
		   error->sqlerrcode == ERRCODE_OBJECT_IN_USE ||
		   error->sqlerrcode == ERRCODE_T_R_DEADLOCK_DETECTED ||
		   error->sqlerrcode == ERRCODE_T_R_SERIALIZATION_FAILURE ||
		   error->sqlerrcode == ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST;
}

/* Say that an entry stays. The detail may name objects that are not for all. */
void
retention_report(int level, const char *entry, const ErrorData *error)
{
	ereport(level, errcode(error->sqlerrcode),
			errmsg("kept entry %s is past its retention, but stays for now: %s",
				   entry, error->message),
			error->detail && rights_is_admin(GetUserId()) ?
				errdetail_internal("%s", error->detail) :
				0);
}

/* Remove the copies that an entry, which may be 0, has made too many. */
void
retention_remove_surplus(int64 kept_id)
{
	List *entries;
	ListCell *cell;

	if (kept_id == 0 || !store_has_rows("_retention"))
		return;
	entries = first_column(
		store_query("SELECT schemaevo._surplus_copies($1::bigint, $2::integer)",
					2, store_id_text(kept_id), psprintf("%d", MOST_REMOVALS)));
	foreach(cell, entries)
	{
		Expiry expiry = {lfirst(cell), true};
		ErrorData *error = attempt_and_keep(expire, &expiry);

		if (error != NULL)
			retention_report(retention_can_wait(error) ? NOTICE : WARNING,
							 expiry.entry, error);
	}
}

static void
changes_logged(List *changes)
{
	ListCell *cell;

	foreach(cell, changes)
		retention_remove_surplus(((Change *) lfirst(cell))->kept_id);
}

static void
rules_moved(const char *old_prefix, const char *new_prefix, bool whole)
{
	if (store_has_rows("_retention"))
		store_query("SELECT schemaevo._move_retention($1, $2, $3::boolean)", 3,
					old_prefix, new_prefix, whole ? "true" : "false");
}

/* Others may still need the older entries, so this one must be told last. */
const Listener retention_listener = {
	.changes_logged = changes_logged,
	.rules_moved = rules_moved,
};
