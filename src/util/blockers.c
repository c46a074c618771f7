/*
 * blockers.c
 *	  Who keeps this backend from some locks, and who waits for it.
 *
 * This reads what pg_locks and pg_stat_activity show. pg_blocking_pids() would
 * not do, as it answers only for a backend that is in the queue.
 */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "utils/backend_status.h"
#include "utils/hsearch.h"
#include "utils/timestamp.h"

#include "util/blockers.h"
#include "util/compat.h"
#include "util/role.h"

typedef struct WantedModes
{
	Oid relid; /* the hash key */
	LOCKMASK modes;
} WantedModes;

static HTAB *
index_by_relation(List *locks)
{
	HASHCTL control = {.keysize = sizeof(Oid),
					   .entrysize = sizeof(WantedModes),
					   .hcxt = CurrentMemoryContext};
	HTAB *index = hash_create("schemaevo wanted locks", list_length(locks),
							  &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	ListCell *cell;

	foreach(cell, locks)
	{
		RelationLock *lock = lfirst(cell);
		bool found;
		WantedModes *entry =
			hash_search(index, &lock->relid, HASH_ENTER, &found);

		entry->modes = (found ? entry->modes : 0) | LOCKBIT_ON(lock->mode);
	}
	return index;
}

/* The strongest of our modes that conflicts with one of theirs, or NoLock. */
static LOCKMODE
conflicting_mode(const LOCKTAG *tag, LOCKMASK ours, LOCKMASK theirs)
{
	const LOCKMASK *conflicts = GetLockTagsMethodTable(tag)->conflictTab;
	LOCKMODE mode = MaxLockMode;

	while (mode > NoLock &&
		   ((ours & LOCKBIT_ON(mode)) == 0 || (conflicts[mode] & theirs) == 0))
		mode--;
	return mode;
}

static bool
is_kept_out_by_us(const LOCKTAG *tag, LOCKMODE wanted)
{
	for (LOCKMODE mode = AccessShareLock; mode <= MaxLockMode; mode++)
		if (DoLockModesConflict(mode, wanted) && compat_lock_held(tag, mode))
			return true;
	return false;
}

/*
 * An advisory lock does not count. Migration tools hold one to make a second
 * deploy wait for the first, which must not then give up because of that.
 */
static bool
is_waiting_for_us(const LockInstanceData *lock)
{
	return lock->locktag.locktag_type != LOCKTAG_ADVISORY &&
		   is_kept_out_by_us(&lock->locktag, lock->waitLockMode);
}

/* Whether it is the notice of a backend that waits for us outside the queue. */
static bool
is_notice_to_us(const LockInstanceData *lock)
{
	const LOCKTAG *notice = &lock->locktag;
	LOCKMODE mode = notice->locktag_field4 - NOTICE_SUBID;
	LOCKTAG tag;

	if (notice->locktag_type != LOCKTAG_OBJECT ||
		notice->locktag_field2 != RelationRelationId ||
		mode < AccessShareLock || mode > MaxLockMode ||
		lock->leaderPid == MyProcPid)
		return false;
	SET_LOCKTAG_RELATION(tag, notice->locktag_field1, notice->locktag_field3);
	return is_kept_out_by_us(&tag, mode);
}

/* The Blocker in a list that is this transaction, or NULL. */
Blocker *
blockers_member(List *blockers, VirtualTransactionId vxid)
{
	ListCell *cell;

	foreach(cell, blockers)
		if (VirtualTransactionIdEquals(((Blocker *) lfirst(cell))->vxid, vxid))
			return lfirst(cell);
	return NULL;
}

static List *
add_if_in_way(List *blockers, const LockInstanceData *lock, LOCKMASK theirs,
			  const WantedModes *wanted)
{
	LOCKMODE mode = conflicting_mode(&lock->locktag, wanted->modes, theirs);
	Blocker *blocker;

	if (mode == NoLock || blockers_member(blockers, compat_lock_vxid(lock)))
		return blockers;
	blocker = palloc0(sizeof(Blocker));
	blocker->vxid = compat_lock_vxid(lock);
	blocker->pid = lock->leaderPid;
	blocker->wanted.relid = wanted->relid;
	blocker->wanted.mode = mode;
	return lappend(blockers, blocker);
}

static void
note_waiter(Blockers *found, const LockInstanceData *lock)
{
	Blocker *holder = blockers_member(found->holders, compat_lock_vxid(lock));
	bool for_us = is_waiting_for_us(lock);
	TimestampTz since = lock->waitStart;

	if (holder != NULL)
	{
		holder->is_waiting = true;
		holder->waits_for_us = for_us;
	}

	/* The start of a wait is recorded a moment after it has begun. */
	if (since == 0)
		since = GetCurrentTimestamp();
	if (for_us &&
		(found->waited_for_since == 0 || since < found->waited_for_since))
		found->waited_for_since = since;
}

/* Look in the lock table for what is in the way of a list of RelationLocks. */
Blockers
blockers_find(List *locks)
{
	HTAB *index = index_by_relation(locks);
	LockData *table = GetLockStatusData();
	Blockers found = {0};

	for (int i = 0; i < table->nelements; i++)
	{
		const LockInstanceData *lock = &table->locks[i];
		const WantedModes *wanted;

		if (lock->leaderPid == MyProcPid ||
			lock->locktag.locktag_type != LOCKTAG_RELATION ||
			lock->locktag.locktag_field1 != MyDatabaseId)
			continue;
		wanted =
			hash_search(index, &lock->locktag.locktag_field2, HASH_FIND, NULL);
		if (wanted == NULL)
			continue;
		found.holders =
			add_if_in_way(found.holders, lock, lock->holdMask, wanted);
		if (lock->waitLockMode != NoLock && !is_waiting_for_us(lock))
			found.queued = add_if_in_way(
				found.queued, lock, LOCKBIT_ON(lock->waitLockMode), wanted);
	}
	for (int i = 0; i < table->nelements; i++)
		if (table->locks[i].waitLockMode != NoLock)
			note_waiter(&found, &table->locks[i]);
		else if (found.waited_for_since == 0 &&
				 is_notice_to_us(&table->locks[i]))
			found.waited_for_since = GetCurrentTimestamp();
	return found;
}

/* From the backends' activity as last read, or NULL. */
static const PgBackendStatus *
activity_of(const Blocker *blocker)
{
	for (int i = pgstat_fetch_stat_numbackends(); i > 0; i--)
		if (compat_backend_status(i)->st_procpid == blocker->pid)
			return compat_backend_status(i);
	return NULL;
}

/* Of its transaction, or 0 if that is not known. */
static int64
age_of(const PgBackendStatus *activity)
{
	if (activity == NULL || activity->st_xact_start_timestamp == 0)
		return 0;
	return TimestampDifferenceMilliseconds(activity->st_xact_start_timestamp,
										   GetCurrentTimestamp());
}

/* The one in a list whose transaction is the oldest, or NULL if it is empty. */
Blocker *
blockers_oldest(List *blockers, int64 *age_ms)
{
	Blocker *oldest = NULL;
	ListCell *cell;

	*age_ms = 0;
	pgstat_clear_backend_activity_snapshot();
	foreach(cell, blockers)
	{
		int64 age = age_of(activity_of(lfirst(cell)));

		if (oldest == NULL || age > *age_ms)
		{
			oldest = lfirst(cell);
			*age_ms = age;
		}
	}
	pgstat_clear_backend_activity_snapshot();
	return oldest;
}

/* Whether it is an autovacuum worker. */
bool
blockers_is_autovacuum(const Blocker *blocker)
{
	PGPROC *process = BackendPidGetProc(blocker->pid);

	return process != NULL && (process->statusFlags & PROC_IS_AUTOVACUUM) != 0;
}

/* In pg_stat_activity's words. */
static const char *
state_name(BackendState state)
{
	if (state == STATE_RUNNING || state == STATE_FASTPATH)
		return "active";
	if (state == STATE_IDLE)
		return "idle";
	if (state == STATE_IDLEINTRANSACTION)
		return "idle in transaction";
	if (state == STATE_IDLEINTRANSACTION_ABORTED)
		return "idle in transaction (aborted)";
	return "state not tracked";
}

/* pg_stat_activity's rule. */
static bool
may_see_query(Oid role, const PgBackendStatus *activity)
{
	return has_privs_of_role(role, ROLE_PG_READ_ALL_STATS) ||
		   has_privs_of_role(role, activity->st_userid);
}

/*
 * A blocker in words, such as: process 12 (role "app", active, transaction age
 * 4.1 s). Also sets *query to its latest query, or to NULL unless both the
 * running code, which can catch an error, and the client may see that.
 */
char *
blockers_describe(const Blocker *blocker, char **query)
{
	const PgBackendStatus *activity;
	char *words;

	*query = NULL;
	if (blocker->pid == 0)
		return pstrdup("a prepared transaction");

	pgstat_clear_backend_activity_snapshot();
	activity = activity_of(blocker);
	if (activity == NULL)
		words = psprintf("process %d", blocker->pid);
	else
	{
		const char *role = GetUserNameFromId(activity->st_userid, true);

		words = psprintf(
			"process %d (%s, %s, transaction age %.1f s)", blocker->pid,
			role ? psprintf("role \"%s\"", role) :
				   GetBackendTypeDesc(activity->st_backendType),
			state_name(activity->st_state), (double) age_of(activity) / 1000);
		if (activity->st_activity_raw[0] != '\0' &&
			may_see_query(role_caller(), activity) &&
			may_see_query(GetOuterUserId(), activity))
			*query = pgstat_clip_activity(activity->st_activity_raw);
	}
	pgstat_clear_backend_activity_snapshot();
	return words;
}
