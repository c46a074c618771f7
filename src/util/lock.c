/*
 * lock.c
 *	  Taking relation locks without making others queue for long.
 *
 * A statement knows its locks beforehand, and takes them together with
 * lock_all(). Work such as a restore finds out as it goes. It runs under
 * lock_retrying(), which undoes it if a lock is not to be had within one slice,
 * and so lets go of those that it has. lock_wait.c does the waiting for both.
 */
#include "postgres.h"

#include "access/xact.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "storage/proc.h"
#include "storage/sinval.h"
#include "utils/builtins.h"

#include "util/calls.h"
#include "util/compat.h"
#include "util/lock.h"
#include "util/lock_try.h"
#include "util/lock_wait.h"

typedef struct Retry
{
	Attempt work;
	void *argument;
	MemoryContext context;
	List *needed; /* the RelationLocks that the work has asked for so far */
	List *ahead; /* those that were taken before this run of it */
	ResourceOwner owner; /* of those */
	bool gave_way; /* this run of it is to be undone */
	int timeout; /* its lock_timeout at that point */
} Retry;

static WaitTimes times;
static TimestampTz times_of; /* the client's message that they were spent on */

/* The outermost running lock_retrying(), or NULL. */
static Retry *retry = NULL;

PG_FUNCTION_INFO_V1(schemaevo_lock_tree);
PG_FUNCTION_INFO_V1(schemaevo_time_waited);

/* Start the timeouts afresh, unless the statement is part of retried work. */
void
lock_begin_statement(void)
{
	if (retry != NULL)
		return;
	times = (WaitTimes){0};
	times_of = GetCurrentStatementStartTimestamp();
}

/* Microseconds that the present statement, or the retried work, has waited. */
int64
lock_time_waited(void)
{
	return times.waited;
}

static bool
any_is_new(List *locks)
{
	ListCell *cell;

	foreach(cell, locks)
	{
		RelationLock *lock = lfirst(cell);
		LOCKTAG tag;

		SET_LOCKTAG_RELATION(tag, MyDatabaseId, lock->relid);
		if (!compat_lock_held(&tag, lock->mode))
			return true;
	}
	return false;
}

static void
note_needed(List *locks)
{
	MemoryContext old = MemoryContextSwitchTo(retry->context);

	retry->needed = list_concat(retry->needed, lockset_copy(locks));
	MemoryContextSwitchTo(old);
}

/* The work may catch this error. It is undone all the same. */
static void
give_way(void)
{
	ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
			errmsg_internal("giving way to the holder of a lock"));
}

/*
 * Take all the listed locks, until the end of the transaction. Returns whether
 * any of them is new, in which case the catalog may have changed.
 *
 * A caller that then looks at the catalog again calls this again. "*held" is
 * NIL at first, and gets the locks. If others are listed next time, it gives
 * these back before it waits for those.
 */
bool
lock_all(LockLister list, void *argument, List **held)
{
	LockRequest request = {list, argument, &times, LockTimeout, retry != NULL};
	uint64 invalidations = SharedInvalidMessageCounter;
	LockSet set = {0};
	bool any_new;
	bool taken;

	if (retry != NULL && retry->gave_way)
		give_way();
	if (times_of != GetCurrentStatementStartTimestamp())
		lock_begin_statement();

	list(&set, argument);
	if (lockset_equal(set.locks, *held))
		return false;
	lock_give_back(*held);

	any_new = any_is_new(set.locks);
	taken = lock_try_at_once(set.locks) &&
			(invalidations == SharedInvalidMessageCounter ||
			 lock_is_still_wanted(&request, set.locks));
	if (!taken)
	{
		any_new = true;
		taken = lock_wait(&request, &set);
	}

	if (retry != NULL && any_new)
		note_needed(set.locks);
	if (retry != NULL && !taken)
	{
		retry->gave_way = true;
		retry->timeout = LockTimeout;
		give_way();
	}
	*held = set.locks;
	return any_new;
}

static void
list_one(LockSet *set, void *argument)
{
	set->locks = list_make1(argument);
}

/* In place of LockRelationOid(). */
void
lock_relation(Oid relid, LOCKMODE mode)
{
	RelationLock lock = {relid, mode};
	List *held = NIL;

	(void) lock_all(list_one, &lock, &held);
}

/* The work does not know that it holds this from the start of the run. */
static void
release_taken_ahead(const RelationLock *lock)
{
	ListCell *cell;

	foreach(cell, retry->ahead)
		if (lockset_same(lfirst(cell), lock))
		{
			lock_give_back_from(list_make1(lfirst(cell)), retry->owner);
			retry->ahead = foreach_delete_current(retry->ahead, cell);
		}
}

/* Undo one lock_relation() of the same subtransaction. */
void
lock_release(Oid relid, LOCKMODE mode)
{
	RelationLock lock = {relid, mode};

	lock_give_back(list_make1(&lock));
	if (retry != NULL)
		release_taken_ahead(&lock);
}

static void
list_tree(LockSet *set, void *argument)
{
	const RelationLock *root = argument;

	lockset_add_tree(set, root->relid, root->mode);
}

/* Lock a table and all its partitions or children. */
void
lock_tree(Oid relid, LOCKMODE mode)
{
	RelationLock root = {relid, mode};
	List *held = NIL;

	(void) lock_all(list_tree, &root, &held);
}

static void
list_needed(LockSet *set, void *argument)
{
	set->locks = argument;
}

/* After the first run, the locks that it is known to need come first. */
static void
run_once(void *argument)
{
	LockRequest request = {list_needed, retry->needed, &times, retry->timeout,
						   false};
	LockSet set = {0};

	retry->gave_way = false;
	if (retry->needed != NIL)
		(void) lock_wait(&request, &set);
	retry->ahead = set.locks;
	retry->owner = CurTransactionResourceOwner;
	retry->work(retry->argument);
	if (retry->gave_way)
		give_way();
}

/*
 * Run work that takes locks, in a subtransaction, as many times as it takes.
 * The timeouts are for all the runs together. Within other such work it runs
 * once, as a part of that.
 */
void
lock_retrying(Attempt work, void *argument)
{
	Retry state = {work, argument, CurrentMemoryContext};

	if (retry != NULL)
	{
		work(argument);
		return;
	}

	lock_begin_statement();
	retry = &state;
	PG_TRY();
	{
		ErrorData *error;

		while ((error = attempt_and_keep(run_once, NULL)) != NULL)
			if (!retry->gave_way)
				ReThrowError(error);
	}
	PG_FINALLY();
	{
		retry = NULL;
	}
	PG_END_TRY();
}

/* _lock_tree(relid, mode), where the mode is spelled as in pg_locks. */
Datum
schemaevo_lock_tree(PG_FUNCTION_ARGS)
{
	char *name = text_to_cstring(PG_GETARG_TEXT_PP(1));

	calls_require_superuser();
	for (LOCKMODE mode = AccessShareLock; mode <= MaxLockMode; mode++)
		if (strcmp(name, GetLockmodeName(DEFAULT_LOCKMETHOD, mode)) == 0)
		{
			lock_tree(PG_GETARG_OID(0), mode);
			PG_RETURN_VOID();
		}
	elog(ERROR, "unrecognized lock mode \"%s\"", name);
}

/* _time_waited(): that of the retried work that calls it, or else NULL. */
Datum
schemaevo_time_waited(PG_FUNCTION_ARGS)
{
	if (retry == NULL)
		PG_RETURN_NULL();
	PG_RETURN_INT64(lock_time_waited());
}
