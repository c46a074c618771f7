/*
 * lock_wait.c
 *	  Waiting for locks outside the queue, for as long as the settings allow.
 *
 * Whoever waits in a lock's queue holds up all who come later. So we stay in it
 * for one slice at a time. If that is not enough, we let go of everything, and
 * wait outside the queue until those who held the locks when we joined it have
 * all gone. Then we join it again.
 *
 * How long they took tells whether a longer slice would have done. If so the
 * next is longer, and else it is the usual one. So overlapping transactions
 * cannot keep us out, and one long query does not make others wait more.
 *
 * The server looks for a deadlock, and cancels an autovacuum, only for a
 * backend that has been in the queue for deadlock_timeout. We ask for that
 * check at the same interval, whenever it could find something.
 */
#include "postgres.h"

#include "catalog/objectaddress.h"
#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "util/lock_try.h"
#include "util/lock_wait.h"
#include "util/settings.h"

/* How many times schemaevo.lock_slice a slice may grow to. */
#define MOST_GROWTH 10

/* A lock can also be released early, and others can begin to wait for us. */
#define LOOK_EVERY_MS 200

/* The least time between two slices, in which others catch up. */
#define REST_MS 100

#define DEADLOCK_CHECK_MS 10

typedef struct Waiter
{
	const LockRequest *request;
	MemoryContext context; /* outlives a round */
	TimestampTz started;
	TimestampTz counted; /* up to when the request's times are right */
	TimestampTz checked; /* for a deadlock */
	bool logged;
	bool is_waited_for; /* at the latest look */

	RelationLock awaited; /* the lock that is shown as waited for */
	char *description; /* of that */

	/* The latest slice. */
	int slice; /* milliseconds; 0 before the first */
	TryResult result;
	RelationLock missed;
	TimestampTz joined;
	TimestampTz left;
	List *old_holders; /* the Blockers that held a lock when it began */
} Waiter;

static int64
ms_since(TimestampTz then)
{
	return TimestampDifferenceMilliseconds(then, GetCurrentTimestamp());
}

static char *
describe_lock(const RelationLock *lock)
{
	char *name = get_rel_name(lock->relid);
	char *schema = get_namespace_name(get_rel_namespace(lock->relid));
	const char *mode = GetLockmodeName(DEFAULT_LOCKMETHOD, lock->mode);

	if (name == NULL || schema == NULL)
		return psprintf("%s on relation %u", mode, lock->relid);
	return psprintf("%s on relation \"%s.%s\"", mode, schema, name);
}

static void
add_context(void *argument)
{
	const Waiter *waiter = argument;

	if (waiter->description != NULL)
		errcontext("while waiting for %s", waiter->description);
}

static void
withdraw_notice(Waiter *waiter)
{
	if (waiter->description != NULL)
		UnlockDatabaseObject(RelationRelationId, waiter->awaited.relid,
							 NOTICE_SUBID + waiter->awaited.mode,
							 AccessShareLock);
	waiter->description = NULL;
}

/* Show other backends, and any error's context, what we are waiting for. */
static void
post_notice(Waiter *waiter, const RelationLock *lock)
{
	if (waiter->description != NULL && lockset_same(&waiter->awaited, lock))
		return;
	withdraw_notice(waiter);
	LockDatabaseObject(RelationRelationId, lock->relid,
					   NOTICE_SUBID + lock->mode, AccessShareLock);
	waiter->awaited = *lock;
	waiter->description =
		MemoryContextStrdup(waiter->context, describe_lock(lock));
}

/*
 * If somebody waited for us at this look and at the one before, all the time
 * between counts. Those who give up and come back would otherwise add little.
 */
static void
count_time(Waiter *waiter, TimestampTz waited_for_since)
{
	WaitTimes *times = waiter->request->times;
	TimestampTz now = GetCurrentTimestamp();

	times->waited += Max(now - waiter->counted, 0);
	if (waited_for_since != 0)
	{
		TimestampTz since = waiter->is_waited_for ?
								waiter->counted :
								Max(waited_for_since, waiter->counted);

		times->blocking += Max(now - since, 0);
	}
	waiter->is_waited_for = waited_for_since != 0;
	waiter->counted = now;
}

/* What is left of a timeout, in milliseconds. 0 stands for no timeout. */
static int64
time_left(int timeout, int64 spent)
{
	return timeout == 0 ? PG_INT32_MAX : timeout - spent / 1000;
}

static int64
lock_time_left(const Waiter *waiter)
{
	return time_left(waiter->request->timeout, waiter->request->times->waited);
}

/* In the "observe" mode, only the server may refuse a statement. */
static int64
blocking_time_left(const Waiter *waiter)
{
	return time_left(
		schemaevo_mode == MODE_OBSERVE ? 0 : schemaevo_blocking_timeout,
		waiter->request->times->blocking);
}

/* How long a wait of "ms" may really be. */
static int
limited(const Waiter *waiter, int64 ms)
{
	ms = Min(ms, lock_time_left(waiter));
	if (waiter->is_waited_for)
		ms = Min(ms, blocking_time_left(waiter));
	return (int) Max(ms, 1);
}

/* The clause "process 12 (...) blocks AccessExclusiveLock on relation ...". */
static char *
describe_obstacle(const Waiter *waiter, const Blockers *blockers, char **query)
{
	int64 age;
	Blocker *blocker = blockers_oldest(
		blockers->holders != NIL ? blockers->holders : blockers->queued, &age);

	*query = NULL;
	if (blocker == NULL)
		return psprintf("other transactions block %s", waiter->description);
	return psprintf("%s blocks %s", blockers_describe(blocker, query),
					describe_lock(&blocker->wanted));
}

/* Most tools show only an error's first line, so the blocker is named there. */
static void
check_timeouts(Waiter *waiter, const Blockers *blockers)
{
	bool timed_out = lock_time_left(waiter) <= 0;
	char *obstacle;
	char *query;

	if (!timed_out && blocking_time_left(waiter) > 0)
		return;
	obstacle = describe_obstacle(waiter, blockers, &query);
	withdraw_notice(waiter);
	ereport(
		ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
		timed_out ?
			errmsg("canceling statement due to lock timeout: %s", obstacle) :
			errmsg(
				"canceling statement due to schemaevo.blocking_timeout: others wait for this transaction, and %s",
				obstacle),
		query ? errdetail("Its latest query is: %s", query) : 0,
		timed_out ? 0 :
					errhint("Run the transaction again when that has ended."));
}

/* Once, as the server does for a backend in the queue. */
static void
log_long_wait(Waiter *waiter, const Blockers *blockers)
{
	char *query;

	if (!log_lock_waits || waiter->logged ||
		ms_since(waiter->started) < DeadlockTimeout)
		return;
	waiter->logged = true;
	ereport(LOG,
			errmsg("process %d still waiting for %s after " INT64_FORMAT " ms",
				   MyProcPid, waiter->description, ms_since(waiter->started)),
			errdetail_log("In the lock table, %s.",
						  describe_obstacle(waiter, blockers, &query)));
}

/*
 * Have the server look for a deadlock, if it is time to. There can be one only
 * behind somebody who is waiting too. Returns whether that got us the locks.
 */
static bool
check_deadlock(Waiter *waiter, List *locks, const Blockers *blockers)
{
	List *suspects = NIL;
	ListCell *cell;

	if (ms_since(waiter->checked) < DeadlockTimeout)
		return false;
	foreach(cell, list_concat_copy(blockers->holders, blockers->queued))
	{
		Blocker *blocker = lfirst(cell);

		if ((blocker->is_waiting || blockers->holders == NIL ||
			 blockers_is_autovacuum(blocker)) &&
			!lockset_contains(suspects, &blocker->wanted))
			suspects = lappend(suspects, &blocker->wanted);
	}
	foreach(cell, suspects)
	{
		RelationLock first = *(RelationLock *) lfirst(cell);

		if (lock_try_in_queue(locks, &first, DEADLOCK_CHECK_MS, true) ==
			TRY_TAKEN)
			return true;
		waiter->checked = GetCurrentTimestamp();
	}
	return false;
}

static void
remember_holders(Waiter *waiter, List *holders)
{
	MemoryContext old = MemoryContextSwitchTo(waiter->context);
	ListCell *cell;

	list_free_deep(waiter->old_holders);
	waiter->old_holders = NIL;
	foreach(cell, holders)
		waiter->old_holders =
			lappend(waiter->old_holders, memcpy(palloc(sizeof(Blocker)),
												lfirst(cell), sizeof(Blocker)));
	MemoryContextSwitchTo(old);
}

/* One who held a lock when the latest slice began, and still does; or NULL. */
static Blocker *
old_holder(const Waiter *waiter, const Blockers *blockers)
{
	ListCell *cell;

	foreach(cell, blockers->holders)
		if (blockers_member(waiter->old_holders,
							((Blocker *) lfirst(cell))->vxid))
			return lfirst(cell);
	return NULL;
}

static int
longest_slice(void)
{
	return MOST_GROWTH * schemaevo_lock_slice;
}

/*
 * Call it when the old holders have just gone. Each further try prolongs the
 * wait of anyone whom our earlier statements block, so then it grows at once.
 */
static int
next_slice(const Waiter *waiter)
{
	if (waiter->old_holders == NIL ||
		ms_since(waiter->joined) > longest_slice())
		return schemaevo_lock_slice;
	if (waiter->result == TRY_CROSSED)
		return waiter->slice;
	if (waiter->is_waited_for)
		return longest_slice();
	return Min(2 * waiter->slice, longest_slice());
}

/*
 * Join the queue for one slice, and return whether that got the locks. It is
 * not worth one to find out whether a long transaction is just about to end.
 */
static bool
use_slice(Waiter *waiter, List *locks, const Blockers *blockers)
{
	int64 age = 0;

	if (waiter->slice == 0)
		(void) blockers_oldest(blockers->holders, &age);
	waiter->slice = next_slice(waiter);
	remember_holders(waiter, blockers->holders);
	if (age > longest_slice())
		return false;

	if (!lockset_contains(locks, &waiter->missed))
		waiter->missed = *(RelationLock *) linitial(locks);
	waiter->joined = GetCurrentTimestamp();
	waiter->result = lock_try_in_queue(locks, &waiter->missed,
									   limited(waiter, waiter->slice), false);
	waiter->left = GetCurrentTimestamp();
	return waiter->result == TRY_TAKEN;
}

/* With no slices, stay in each queue as the statement itself would. */
static void
stay_in_queue(Waiter *waiter, List *locks)
{
	ListCell *cell;

	foreach(cell, locks)
	{
		post_notice(waiter, lfirst(cell));
		lock_try_staying(lfirst(cell));
	}
}

/* Wait a while, in or outside the queue. Returns whether it got the locks. */
static bool
wait_a_round(Waiter *waiter, List *locks)
{
	Blockers blockers = blockers_find(locks);
	Blocker *holder = old_holder(waiter, &blockers);
	Blocker *shown = holder;
	int64 rest = Min(schemaevo_lock_slice, REST_MS) - ms_since(waiter->left);

	if (shown == NULL && blockers.holders != NIL)
		shown = linitial(blockers.holders);
	post_notice(waiter, shown ? &shown->wanted : linitial(locks));
	count_time(waiter, blockers.waited_for_since);
	log_long_wait(waiter, &blockers);
	check_timeouts(waiter, &blockers);

	if (check_deadlock(waiter, locks, &blockers))
		return true;
	if (holder != NULL)
		lock_try_outlasting(holder, limited(waiter, LOOK_EVERY_MS));
	else if (rest > 0)
		lock_try_pause(limited(waiter, rest));
	else
		return use_slice(waiter, locks, &blockers);
	return false;
}

static void
refuse_if_denied(const LockSet *set)
{
	char *name = get_rel_name(set->denied_relid);

	if (name != NULL)
		aclcheck_error(set->denial,
					   get_relkind_objtype(get_rel_relkind(set->denied_relid)),
					   name);
}

/*
 * Whether the locks that were just taken are still those that the request
 * lists, since a name may have come to mean another table. If not, they are
 * given back.
 */
bool
lock_is_still_wanted(const LockRequest *request, List *taken)
{
	LockSet now = {0};

	request->list(&now, request->argument);
	if (lockset_equal(now.locks, taken))
		return true;
	lock_give_back(taken);
	return false;
}

/*
 * Take a request's locks, which are not all free, or raise the error for a
 * timeout or a deadlock. Returns false, holding none of them, only if it was to
 * try once. Either way *set gets the locks as they were last listed.
 */
bool
lock_wait(const LockRequest *request, LockSet *set)
{
	Waiter waiter = {.request = request, .context = CurrentMemoryContext};
	ErrorContextCallback callback = {error_context_stack, add_context, &waiter};
	MemoryContext round = AllocSetContextCreate(
		waiter.context, "schemaevo lock wait", ALLOCSET_DEFAULT_SIZES);
	bool taken;

	waiter.started = waiter.counted = waiter.checked = GetCurrentTimestamp();
	error_context_stack = &callback;
	MemoryContextSwitchTo(round);
	do
	{
		CHECK_FOR_INTERRUPTS();
		MemoryContextReset(round);
		AcceptInvalidationMessages();
		*set = (LockSet){0};
		request->list(set, request->argument);

		/* A try that must fail would hold the free ones for a moment. */
		taken = !lock_is_any_held(set->locks) && lock_try_at_once(set->locks);
		if (!taken)
			refuse_if_denied(set);
		if (!taken && schemaevo_lock_slice == 0)
		{
			stay_in_queue(&waiter, set->locks);
			taken = true;
		}
		taken = (taken || wait_a_round(&waiter, set->locks)) &&
				lock_is_still_wanted(request, set->locks);
	} while (!taken && !(request->tries_once && waiter.slice != 0));

	count_time(&waiter, 0);
	withdraw_notice(&waiter);
	error_context_stack = callback.previous;
	MemoryContextSwitchTo(waiter.context);
	set->locks = lockset_copy(set->locks);
	MemoryContextDelete(round);
	return taken;
}
