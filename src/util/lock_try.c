/*
 * lock_try.c
 *	  The ways in which to try once for some locks.
 *
 * The only way out of a lock's queue is an error, so a wait runs in a
 * subtransaction, under a lock_timeout of its own. A lock that is free costs
 * none.
 *
 * A subtransaction that commits hands its locks to the transaction's resource
 * owner. Those taken at once are put there too, so that lock_give_back() finds
 * both.
 */
#include "postgres.h"

#include <limits.h>
#include <signal.h>

#include "miscadmin.h"
#include "storage/latch.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "utils/resowner.h"
#include "utils/timeout.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "util/attempt.h"
#include "util/lock_try.h"

/* A wait for a relation or, without one, for the end of a transaction. */
typedef struct Wait
{
	const RelationLock *lock;
	VirtualTransactionId vxid;
	int ms;
	bool checks_deadlock;
	int check_every; /* milliseconds between further checks, or 0 */
} Wait;

typedef struct Try
{
	List *locks;
	RelationLock *first;
	TimestampTz deadline;
	bool checks_deadlock;
	bool crossed;
} Try;

/* The server's handler of SIGINT, while on_interrupt() stands in for it. */
static struct sigaction server_action;

/* Whether another process sent one during the latest wait. */
static volatile sig_atomic_t cancel_requested = false;

/* Release one of a resource owner's holds on each of these RelationLocks. */
void
lock_give_back_from(List *locks, ResourceOwner holder)
{
	ResourceOwner owner = CurrentResourceOwner;
	ListCell *cell;

	CurrentResourceOwner = holder;
	foreach(cell, locks)
	{
		RelationLock *lock = lfirst(cell);

		UnlockRelationOid(lock->relid, lock->mode);
	}
	CurrentResourceOwner = owner;
}

/* The same for those that a try has taken in this subtransaction. */
void
lock_give_back(List *locks)
{
	lock_give_back_from(locks, CurTransactionResourceOwner);
}

static bool
is_held_by_others(const RelationLock *lock)
{
	LOCKTAG tag;
	int count;

	SET_LOCKTAG_RELATION(tag, MyDatabaseId, lock->relid);
	pfree(GetLockConflicts(&tag, lock->mode, &count));
	return count > 0;
}

/* Whether another transaction holds a lock against any of these. */
bool
lock_is_any_held(List *locks)
{
	ListCell *cell;

	foreach(cell, locks)
		if (is_held_by_others(lfirst(cell)))
			return true;
	return false;
}

/*
 * A standby keeps an exclusive lock that the primary has given back, until the
 * transaction ends. So look before taking one that may have to be given back.
 */
static bool
look_free(List *locks)
{
	RelationLock *exclusive = NULL;
	ListCell *cell;

	foreach(cell, locks)
	{
		RelationLock *lock = lfirst(cell);

		if (exclusive != NULL && lock->relid != exclusive->relid &&
			is_held_by_others(lock))
			return false;
		if (lock->mode == AccessExclusiveLock)
			exclusive = lock;
	}
	return true;
}

/* Take all of these RelationLocks if that needs no wait, and otherwise none. */
bool
lock_try_at_once(List *locks)
{
	ResourceOwner owner = CurrentResourceOwner;
	int taken = 0;

	if (!look_free(locks))
		return false;
	CurrentResourceOwner = CurTransactionResourceOwner;
	for (; taken < list_length(locks); taken++)
	{
		RelationLock *lock = list_nth(locks, taken);

		if (!ConditionalLockRelationOid(lock->relid, lock->mode))
			break;
	}
	CurrentResourceOwner = owner;
	if (taken == list_length(locks))
		return true;
	lock_give_back(list_truncate(list_copy(locks), taken));
	return false;
}

/* Queue for a lock in the server's way, for as long as lock_timeout allows. */
void
lock_try_staying(const RelationLock *lock)
{
	ResourceOwner owner = CurrentResourceOwner;

	CurrentResourceOwner = CurTransactionResourceOwner;
	LockRelationOid(lock->relid, lock->mode);
	CurrentResourceOwner = owner;
}

/*
 * A cancel request and a lock timeout are both a SIGINT. If they come together,
 * the server reports the timeout alone. Only the sender tells them apart.
 */
static void
on_interrupt(int number, siginfo_t *info, void *context)
{
	if (info->si_pid != MyProcPid)
		cancel_requested = true;
	server_action.sa_handler(number);
}

static void
watch_for_cancel(void)
{
	struct sigaction action;

	cancel_requested = false;
	sigaction(SIGINT, NULL, &server_action);
	if (server_action.sa_handler == SIG_IGN ||
		server_action.sa_handler == SIG_DFL ||
		(server_action.sa_flags & SA_SIGINFO) != 0)
		return;
	action = server_action;
	action.sa_sigaction = on_interrupt;
	action.sa_flags |= SA_SIGINFO;
	sigaction(SIGINT, &action, NULL);
}

/* A timer that has the server look for a deadlock, if we are in a queue. */
static TimeoutId
deadlock_timer(void)
{
	static TimeoutId id = MAX_TIMEOUTS;

	if (id == MAX_TIMEOUTS)
		id = RegisterTimeout(USER_TIMEOUT, CheckDeadLockAlert);
	return id;
}

/*
 * Wait, or raise the server's lock timeout. The server looks for a deadlock
 * only when the Wait says. It would also log each check as a long wait.
 */
static void
wait_or_raise(void *argument)
{
	const Wait *wait = argument;
	int lock_timeout = LockTimeout;
	int deadlock_timeout = DeadlockTimeout;
	bool logs_waits = log_lock_waits;

	watch_for_cancel();
	PG_TRY();
	{
		/* A cancel from before the watch must not merge with the timeout. */
		CHECK_FOR_INTERRUPTS();

		LockTimeout = Max(wait->ms, 1);
		DeadlockTimeout = wait->checks_deadlock ? 1 : INT_MAX;
		log_lock_waits = false;
		if (wait->check_every > 0)
			enable_timeout_every(deadlock_timer(),
								 TimestampTzPlusMilliseconds(
									 GetCurrentTimestamp(), wait->check_every),
								 wait->check_every);
		if (wait->lock != NULL)
			LockRelationOid(wait->lock->relid, wait->lock->mode);
		else
			(void) VirtualXactLock(wait->vxid, true);

		/* A timeout that came with the grant must not hit the statement. */
		CHECK_FOR_INTERRUPTS();
	}
	PG_FINALLY();
	{
		if (wait->check_every > 0)
			disable_timeout(deadlock_timer(), false);
		LockTimeout = lock_timeout;
		DeadlockTimeout = deadlock_timeout;
		log_lock_waits = logs_waits;
		sigaction(SIGINT, &server_action, NULL);
	}
	PG_END_TRY();
}

/*
 * Run work that waits. Returns false on a lock timeout, and raises other
 * errors. Given "deadlocked", a deadlock sets that and returns false too.
 */
static bool
finishes_in_time(Attempt work, void *argument, bool *deadlocked)
{
	bool was_timed = get_timeout_active(STATEMENT_TIMEOUT);
	ErrorData *error = attempt_and_keep(work, argument);

	if (error == NULL)
		return true;
	if (deadlocked != NULL &&
		error->sqlerrcode == ERRCODE_T_R_DEADLOCK_DETECTED)
	{
		/* A timeout that came with it must not hit the statement. */
		CHECK_FOR_INTERRUPTS();
		*deadlocked = true;
		return false;
	}
	if (error->sqlerrcode != ERRCODE_LOCK_NOT_AVAILABLE)
		ReThrowError(error);

	/* Of two timeouts that fire together, the server forgets the later. */
	if (was_timed && !get_timeout_active(STATEMENT_TIMEOUT))
		ereport(ERROR, errcode(ERRCODE_QUERY_CANCELED),
				errmsg("canceling statement due to statement timeout"));
	if (cancel_requested)
		ereport(ERROR, errcode(ERRCODE_QUERY_CANCELED),
				errmsg("canceling statement due to user request"));
	return false;
}

static int
time_left(const Try *try)
{
	return (int) TimestampDifferenceMilliseconds(GetCurrentTimestamp(),
												 try->deadline);
}

static bool
has_holder_waiting_for_us(RelationLock *lock)
{
	ListCell *cell;

	foreach(cell, blockers_find(list_make1(lock)).holders)
		if (((Blocker *) lfirst(cell))->waits_for_us)
			return true;
	return false;
}

/*
 * Queue for a lock while holding others, which its holders may come to want.
 * Look for that before their deadlock check would, since it aborts them. The
 * server does the looking: to leave the queue for it would let others pass us.
 */
static void
take_later_lock(Try *try, RelationLock *lock)
{
	Wait wait = {.lock = lock,
				 .ms = time_left(try),
				 .check_every = DeadlockTimeout - DeadlockTimeout / 4};

	try->crossed = has_holder_waiting_for_us(lock);
	if (!try->crossed && wait.ms > 0)
	{
		if (finishes_in_time(wait_or_raise, &wait, &try->crossed))
			return;
		try->crossed |= has_holder_waiting_for_us(lock);
	}
	*try->first = *lock;
	ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
			errmsg_internal("could not obtain all locks in time"));
}

static void
take_in_turn(void *argument)
{
	Try *try = argument;
	Wait wait = {.lock = try->first,
				 .ms = time_left(try),
				 .checks_deadlock = try->checks_deadlock};
	ListCell *cell;

	wait_or_raise(&wait);
	foreach(cell, try->locks)
	{
		RelationLock *lock = lfirst(cell);

		if (!ConditionalLockRelationOid(lock->relid, lock->mode))
			take_later_lock(try, lock);
	}
	UnlockRelationOid(try->first->relid, try->first->mode);
}

/*
 * Queue for each of these RelationLocks in turn, for "ms" in all, and take all
 * or none. It starts with *first, which must be one of them. On failure that
 * is set to the one that it did not get, to start with next time.
 *
 * "checks_deadlock" has the server run its deadlock check in the first queue.
 * That raises an error, or undoes a deadlock by letting us pass others. It also
 * cancels an autovacuum that is in the way, unless that prevents wraparound.
 */
TryResult
lock_try_in_queue(List *locks, RelationLock *first, int ms,
				  bool checks_deadlock)
{
	Try try = {locks, first,
			   TimestampTzPlusMilliseconds(GetCurrentTimestamp(), ms),
			   checks_deadlock, false};

	Assert(lockset_contains(locks, first));
	if (finishes_in_time(take_in_turn, &try, NULL))
		return TRY_TAKEN;
	return try.crossed ? TRY_CROSSED : TRY_TIMED_OUT;
}

/* Sleep for up to "ms". */
void
lock_try_pause(int ms)
{
	(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
					 ms, PG_WAIT_EXTENSION);
	ResetLatch(MyLatch);
	CHECK_FOR_INTERRUPTS();
}

/*
 * Wait up to "ms" for a holder's transaction to end. Nobody queues behind that,
 * and pg_blocking_pids() shows it.
 */
void
lock_try_outlasting(const Blocker *holder, int ms)
{
	Wait wait = {.vxid = holder->vxid, .ms = ms};

	/* VACUUM and CREATE INDEX CONCURRENTLY keep locks between transactions. */
	if (VirtualTransactionIdIsValid(holder->vxid))
		(void) finishes_in_time(wait_or_raise, &wait, NULL);
	else
		lock_try_pause(ms);
}
