/*
 * maintain.c
 *	  Works through the deferred copies, for CALL maintain() and for the worker.
 *
 * Each step is a transaction: one batch of a copy, or one step in removing a
 * fence. A round takes one step of each, so that a large table holds up no
 * other. Nor does one that is locked, or whose copy fails.
 *
 * A call also applies the retention rules, with a transaction for each entry,
 * and ends with the work that a later module has registered.
 *
 * SPI must be connected, and not atomic.
 */
#include "postgres.h"

#include "access/xact.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/proc.h"
#include "utils/guc.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "util/attempt.h"
#include "util/calls.h"
#include "util/lock_try.h"
#include "util/store.h"
#include "kept/deferred_internal.h"
#include "kept/maintain.h"
#include "kept/retention.h"

PG_FUNCTION_INFO_V1(schemaevo_maintain);

#define CALL_PAUSE_MS 20
#define NOTICE_INTERVAL_MS 10000
#define ACTIVITY_INTERVAL_MS 1000

/* How long a call waits for others, when all that is left is open fences. */
#define REMOVAL_PATIENCE_MS 2000

/* What is remembered of a copy between rounds. */
typedef struct Task
{
	int64 id; /* the hash key */
	bool has_failed;
	Removal removal;
} Task;

struct Maintenance
{
	MemoryContext context;
	MemoryContext round_context;
	MemoryContext step_context;
	HTAB *tasks;
	List *round; /* the DeferredCopies that this round has yet to try */
	bool has_unfinished; /* this round started with one that is not done */
	bool has_advanced; /* in this round */
	bool is_called; /* this is CALL maintain(), and not the worker */
	TimestampTz last_notice;
	ErrorData *error; /* the first, which a call raises when it ends */
};

static MaintainWork further_work = NULL;

/* Say what else a call does, once, when the library is loaded. */
void
maintain_register(MaintainWork work)
{
	Assert(further_work == NULL);
	further_work = work;
}

/* Start, in a memory context that outlives commits. */
Maintenance *
maintain_begin(void)
{
	Maintenance *maintenance = palloc0(sizeof(Maintenance));
	HASHCTL control = {.keysize = sizeof(int64),
					   .entrysize = sizeof(Task),
					   .hcxt = CurrentMemoryContext};

	maintenance->context = CurrentMemoryContext;
	maintenance->round_context = AllocSetContextCreate(
		CurrentMemoryContext, "schemaevo round", ALLOCSET_DEFAULT_SIZES);
	maintenance->step_context = AllocSetContextCreate(
		CurrentMemoryContext, "schemaevo step", ALLOCSET_DEFAULT_SIZES);
	maintenance->tasks = hash_create("schemaevo tasks", 16, &control,
									 HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	return maintenance;
}

static Task *
task_of(Maintenance *maintenance, const DeferredCopy *copy)
{
	bool found;
	Task *task = hash_search(maintenance->tasks, &copy->id, HASH_ENTER, &found);

	if (!found)
		*task = (Task){.id = copy->id, .removal.context = maintenance->context};
	return task;
}

/* Each transaction starts with this. Only the latest snapshot is ever used. */
static void
commit(const Maintenance *maintenance)
{
	MemoryContextSwitchTo(maintenance->context);
	if (!maintenance->is_called)
		SetCurrentStatementStartTimestamp();
	SPI_commit();
	XactIsoLevel = XACT_READ_COMMITTED;
}

/* Start a round. Returns false if there is nothing to try in it. */
bool
maintain_begin_round(Maintenance *maintenance)
{
	List *fences = NIL; /* the open ones, each by its first copy */
	Oid last_relid = InvalidOid;
	List *copies;
	ListCell *cell;

	MemoryContextReset(maintenance->round_context);
	MemoryContextSwitchTo(maintenance->round_context);
	maintenance->round = NIL;
	copies = deferred_list(NULL);
	foreach(cell, copies)
	{
		DeferredCopy *copy = lfirst(cell);
		bool is_wanted = !task_of(maintenance, copy)->has_failed;

		if (copy->is_done && copy->relid != last_relid && is_wanted)
			fences = lappend(fences, copy);
		if (!copy->is_done && fences != NIL &&
			((DeferredCopy *) llast(fences))->relid == copy->relid)
			fences = list_delete_last(fences);
		if (!copy->is_done && is_wanted)
			maintenance->round = lappend(maintenance->round, copy);
		last_relid = copy->relid;
	}
	maintenance->has_unfinished = maintenance->round != NIL;
	maintenance->has_advanced = false;
	maintenance->round = list_concat(maintenance->round, fences);
	commit(maintenance);
	return maintenance->round != NIL;
}

/* The worker's progress is its query in pg_stat_activity. */
static void
report_progress(Maintenance *maintenance, const DeferredCopy *copy)
{
	TimestampTz now = GetCurrentTimestamp();
	char *progress;

	if (!TimestampDifferenceExceeds(
			maintenance->last_notice, now,
			maintenance->is_called ? NOTICE_INTERVAL_MS : ACTIVITY_INTERVAL_MS))
		return;
	maintenance->last_notice = now;
	progress = psprintf(
		"kept entry " INT64_FORMAT " is %s%% copied", copy->kept_id,
		store_value(
			"SELECT coalesce(min(progress), 100) FROM schemaevo._unfinished_copies"
			" WHERE kept_id = $1::bigint",
			1, store_id_text(copy->kept_id)));
	if (maintenance->is_called)
		ereport(NOTICE, errmsg_internal("%s", progress));
	else
		pgstat_report_activity(STATE_RUNNING, progress);
}

static void
run_step(void *argument)
{
	Maintenance *maintenance = argument;
	DeferredCopy *copy = linitial(maintenance->round);

	PushActiveSnapshot(GetLatestSnapshot());
	if (copy->is_done)
		maintenance->has_advanced |=
			fence_remove_step(copy, &task_of(maintenance, copy)->removal,
							  maintenance->is_called ? REMOVAL_PATIENCE_MS : 0);
	else
	{
		maintenance->has_advanced |= deferred_copy_batch(copy);
		report_progress(maintenance, copy);
	}
	PopActiveSnapshot();
}

/* Keep a step's error for the end of the call, if it is the call's first. */
static bool
save_error(Maintenance *maintenance, ErrorData *error)
{
	if (!maintenance->is_called || maintenance->error != NULL)
		return false;

	/* It is in there, so that context is no longer reset. */
	maintenance->error = error;
	maintenance->step_context = AllocSetContextCreate(
		maintenance->context, "schemaevo step", ALLOCSET_DEFAULT_SIZES);
	return true;
}

static void
note_failure(Maintenance *maintenance, const DeferredCopy *copy,
			 ErrorData *error)
{
	task_of(maintenance, copy)->has_failed = true;
	maintenance->has_advanced = true;
	if (!save_error(maintenance, error))
		ereport(WARNING, errcode(error->sqlerrcode),
				errmsg("could not finish the copy for kept entry %lld: %s",
					   (long long) copy->kept_id, error->message),
				errhint("CALL schemaevo.maintain() tries again."));
}

/* Take the round's next step, and commit. Returns false if it has none left. */
bool
maintain_step(Maintenance *maintenance)
{
	ErrorData *error;

	if (maintenance->round == NIL)
		return false;
	CHECK_FOR_INTERRUPTS();
	MemoryContextReset(maintenance->step_context);
	MemoryContextSwitchTo(maintenance->step_context);
	error = attempt_and_keep(run_step, maintenance);
	if (error != NULL)
		note_failure(maintenance, linitial(maintenance->round), error);
	maintenance->round = list_delete_first(maintenance->round);
	commit(maintenance);
	return true;
}

/* Whether any step of the round was not blocked. */
bool
maintain_has_advanced(const Maintenance *maintenance)
{
	return maintenance->has_advanced;
}

/* After a round that was all blocked. Returns false to stop waiting. */
static bool
wait_for_others(const Maintenance *maintenance, TimestampTz since)
{
	TimestampTz now = GetCurrentTimestamp();

	if (!maintenance->has_unfinished &&
		TimestampDifferenceExceeds(since, now,
								   REMOVAL_PATIENCE_MS + fence_grace_ms()))
	{
		ereport(
			NOTICE,
			errmsg(
				"all values have been copied, but a table that is in use still has the copy's index and triggers"),
			errdetail(
				"They are removed once the transactions that use it have ended."));
		return false;
	}
	if (maintenance->has_unfinished && LockTimeout > 0 &&
		TimestampDifferenceExceeds(since, now, LockTimeout))
		ereport(
			ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
			errmsg("canceling statement due to lock timeout"),
			errdetail("A table whose values are yet to be copied is locked."));
	lock_try_pause(CALL_PAUSE_MS);
	return true;
}

/* Remove some entries, as retention_list_overdue() gives them. */
static void
remove_overdue(Maintenance *maintenance, List *entries)
{
	ListCell *cell;

	commit(maintenance);
	foreach(cell, entries)
	{
		ErrorData *error;

		CHECK_FOR_INTERRUPTS();
		MemoryContextReset(maintenance->step_context);
		MemoryContextSwitchTo(maintenance->step_context);
		error = retention_remove(lfirst(cell));
		if (error != NULL &&
			(retention_can_wait(error) || !save_error(maintenance, error)))
			retention_report(WARNING, lfirst(cell), error);
		commit(maintenance);
	}
}

/* CALL maintain() */
Datum
schemaevo_maintain(PG_FUNCTION_ARGS)
{
	TimestampTz last_advance;
	Maintenance *maintenance;
	List *unfinished;

	calls_require_admin("maintain");
	calls_require_own_transactions(fcinfo, "maintain");
	store_check_version();

	/* What is allocated from here on outlives the commits. */
	SPI_connect_ext(SPI_OPT_NONATOMIC);
	maintenance = maintain_begin();
	maintenance->is_called = true;

	/* First, since the copies need space, and may have to wait for long. */
	unfinished = retention_list_overdue(false);
	remove_overdue(maintenance, retention_list_overdue(true));

	maintenance->last_notice = last_advance = GetCurrentTimestamp();
	while (maintain_begin_round(maintenance))
	{
		while (maintain_step(maintenance))
			;
		if (maintenance->has_advanced)
			last_advance = GetCurrentTimestamp();
		else if (!wait_for_others(maintenance, last_advance))
		{
			deferred_resume();
			break;
		}
	}
	remove_overdue(maintenance, unfinished);
	if (further_work != NULL)
		further_work();
	if (maintenance->error != NULL)
		ReThrowError(maintenance->error);
	SPI_finish();
	PG_RETURN_VOID();
}
