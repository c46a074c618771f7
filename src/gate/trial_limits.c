/*
 * trial_limits.c
 *	  Keeps a trial from holding up readers for long.
 *
 * A trial takes the locks of statements that nobody has approved. It must not
 * also take their time, so it runs them on empty tables. And it is cancelled
 * once others have waited for schemaevo.blocking_timeout.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/index.h"
#include "miscadmin.h"
#include "storage/latch.h"
#include "storage/proc.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/timeout.h"
#include "utils/timestamp.h"

#include "util/compat.h"
#include "util/lockset.h"
#include "util/settings.h"
#include "catalog/size.h"
#include "catalog/table.h"
#include "gate/trial.h"

#define TICK_MS 50

static volatile sig_atomic_t waited_ms = 0;
static TimeoutId ticker = MAX_TIMEOUTS;

static Oid
give_new_file(Oid relid)
{
	Relation rel = table_open(relid, AccessExclusiveLock);
	Oid toast = rel->rd_rel->reltoastrelid;

	compat_set_new_file(rel, rel->rd_rel->relpersistence);
	table_close(rel, NoLock);
	return toast;
}

/*
 * As TRUNCATE, but without its triggers. The old files stay, and the rollback
 * that ends every trial goes back to them.
 */
static void
empty_table(Oid relid)
{
	ReindexParams params = {0};
	Oid toast;

	size_note_emptied(relid);
	toast = give_new_file(relid);
	if (OidIsValid(toast))
		give_new_file(toast);
	compat_reindex_relation(relid, REINDEX_REL_PROCESS_TOAST, &params);
}

/*
 * If this is a trial, empty each table that some RelationLocks, which are held,
 * keep all others from reading.
 */
void
trial_empty_locked(List *locks)
{
	ListCell *cell;

	if (!trial_is_running())
		return;
	foreach(cell, locks)
	{
		const RelationLock *lock = lfirst(cell);

		if (lock->mode == AccessExclusiveLock &&
			get_rel_relkind(lock->relid) == RELKIND_RELATION &&
			!size_is_zero(list_make1(table_get(lock->relid))))
			empty_table(lock->relid);
	}
}

/*
 * A signal handler can't take the lock manager's locks, and so can't tell who
 * is waited for. A wrong answer only makes a trial end earlier or later.
 */
static bool
anyone_waits_for_a_relation(void)
{
	for (uint32 i = 0; i < ProcGlobal->allProcCount; i++)
	{
		const volatile PGPROC *proc = &ProcGlobal->allProcs[i];
		const volatile LOCK *lock = proc->waitLock;

		if (lock != NULL && proc != MyProc &&
			lock->tag.locktag_type == LOCKTAG_RELATION &&
			lock->tag.locktag_field1 == MyDatabaseId)
			return true;
	}
	return false;
}

static void
on_tick(void)
{
	if (!trial_is_running() || !anyone_waits_for_a_relation())
		return;
	waited_ms += TICK_MS;
	if (schemaevo_blocking_timeout > 0 &&
		waited_ms >= schemaevo_blocking_timeout)
	{
		waited_ms = 0;
		QueryCancelPending = true;
		InterruptPending = true;
	}
}

static void
on_transaction_event(XactEvent event, void *argument)
{
	if (get_timeout_active(ticker))
		disable_timeout(ticker, false);
}

/*
 * If this is a trial, count the time that others wait, until it ends. Returns
 * the count so far.
 */
int
trial_watch_waiters(void)
{
	if (!trial_is_running())
		return 0;
	if (ticker == MAX_TIMEOUTS)
	{
		ticker = RegisterTimeout(USER_TIMEOUT, on_tick);
		RegisterXactCallback(on_transaction_event, NULL);
	}
	if (!get_timeout_active(ticker))
	{
		waited_ms = 0;
		enable_timeout_every(
			ticker, TimestampTzPlusMilliseconds(GetCurrentTimestamp(), TICK_MS),
			TICK_MS);
	}
	return waited_ms;
}

/*
 * Go back to a count that trial_watch_waiters() returned, after a step that was
 * short enough. A migration may have any number of those.
 */
void
trial_forgive_waiting(int since)
{
	waited_ms = since;
}
