/*
 * deferred_worker.c
 *	  The background worker that finishes a database's deferred copies.
 *
 * The library is not preloaded, so a backend starts it: at the commit of a
 * drop, or of any DDL that finds work and no worker. It ends when there is none
 * left. If it can't be started, the fences stand until it can, or maintain() is
 * called.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_database.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "storage/ipc.h"
#include "storage/procsignal.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/resowner.h"
#include "utils/timestamp.h"

#include "util/lock_try.h"
#include "util/store.h"
#include "kept/deferred_internal.h"

PG_FUNCTION_INFO_V1(schemaevo_copier_is_running);
PGDLLEXPORT void schemaevo_copier_main(Datum database);

/* After a round that was all blocked. It doubles for as long as that lasts. */
#define MIN_PAUSE_MS 10
#define MAX_PAUSE_MS 1000

#define COMMIT_WAIT_MS 5000

static bool launches_at_commit = false;
static int64 first_awaited_id =
	0; /* of the copies that this transaction began */
static bool waits_at_commit = false;
static LOCKTAG awaited_lock;

#define worker_lock() deferred_lock_tag(InvalidOid)

static bool
is_held(LOCKTAG tag)
{
	int holders;

	(void) GetLockConflicts(&tag, ExclusiveLock, &holders);
	return holders > 0;
}

/* _copier_is_running() */
Datum
schemaevo_copier_is_running(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(is_held(worker_lock()));
}

/* Raises no error, since it is called after a commit. "handle" may be NULL. */
static bool
launch(BackgroundWorkerHandle **handle)
{
	BackgroundWorker worker = {
		.bgw_name = "schemaevo copier",
		.bgw_type = "schemaevo copier",
		.bgw_library_name = SCHEMAEVO_NAME,
		.bgw_function_name = "schemaevo_copier_main",
		.bgw_flags =
			BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
		.bgw_start_time = BgWorkerStart_RecoveryFinished,
		.bgw_restart_time = BGW_NEVER_RESTART,
		.bgw_main_arg = ObjectIdGetDatum(MyDatabaseId),
	};

	if (RegisterDynamicBackgroundWorker(&worker, handle))
		return true;
	ereport(
		LOG, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
		errmsg(
			"schemaevo: could not start a background worker to copy dropped columns"),
		errhint(
			"Run CALL schemaevo.maintain(), or raise max_worker_processes."));
	return false;
}

/* Start a worker now, unless one is running. Returns false if it can't be. */
bool
deferred_ensure_worker(void)
{
	return is_held(worker_lock()) || launch(NULL);
}

/* Interrupts are held, as in the wait for a synchronous standby. */
static void
outlast_worker(BackgroundWorkerHandle *handle)
{
	TimestampTz start = GetCurrentTimestamp();
	pid_t pid;

	while ((GetBackgroundWorkerPid(handle, &pid) != BGWH_STOPPED ||
			is_held(awaited_lock)) &&
		   !QueryCancelPending && !ProcDiePending &&
		   !TimestampDifferenceExceeds(start, GetCurrentTimestamp(),
									   COMMIT_WAIT_MS))
	{
		lock_try_pause(MIN_PAUSE_MS);
		if (ProcSignalBarrierPending)
			ProcessProcSignalBarrier();
	}

	/* The client must not get an error for what has committed. */
	QueryCancelPending = false;
}

/*
 * The wait is only worth it if it is likely to be short: the worker has nothing
 * else to do, and no standby delays the removal. A procedure goes on at once.
 */
static void
on_transaction_event(XactEvent event, void *argument)
{
	List *copies;
	ListCell *cell;

	if (event != XACT_EVENT_PRE_COMMIT || first_awaited_id == 0 ||
		SPI_inside_nonatomic_context() || fence_grace_ms() > 0)
		return;
	copies = deferred_list(NULL);
	foreach(cell, copies)
		if (((DeferredCopy *) lfirst(cell))->id < first_awaited_id)
			return;
	waits_at_commit = copies != NIL;
	if (waits_at_commit)
		awaited_lock = worker_lock();
}

/* Unlike a transaction callback, this comes after the locks have been freed. */
static void
on_release(ResourceReleasePhase phase, bool is_commit, bool is_top_level,
		   void *argument)
{
	bool waits = waits_at_commit;
	BackgroundWorkerHandle *handle;

	if (!launches_at_commit || !is_top_level ||
		phase != RESOURCE_RELEASE_AFTER_LOCKS)
		return;
	launches_at_commit = waits_at_commit = false;
	first_awaited_id = 0;
	if (is_commit && launch(waits ? &handle : NULL) && waits)
		outlast_worker(handle);
}

/*
 * Start a worker if this transaction commits. One that is running now may have
 * ended by then; if it has not, the new one ends at once.
 */
void
deferred_launch_at_commit(void)
{
	static bool is_registered = false;

	if (!is_registered)
	{
		RegisterXactCallback(on_transaction_event, NULL);
		RegisterResourceReleaseCallback(on_release, NULL);
	}
	is_registered = true;
	launches_at_commit = true;
}

/*
 * The same, and answer the client only once the worker has ended, or after a
 * while. The id is that of the first copy that the caller has begun.
 */
void
deferred_wait_at_commit(int64 copy_id)
{
	deferred_launch_at_commit();
	if (first_awaited_id == 0)
		first_awaited_id = copy_id;
}

/* Start one at the commit if there is work and no worker, as after a restart.
 */
void
deferred_resume(void)
{
	if (!launches_at_commit && deferred_any() && !is_held(worker_lock()))
		deferred_launch_at_commit();
}

/* To drop, copy or rename a database takes this lock, and waits for us to go.
 */
static bool
is_database_wanted(void)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, InvalidOid, DatabaseRelationId, MyDatabaseId, 0);
	if (LockAcquire(&tag, RowExclusiveLock, false, true) ==
		LOCKACQUIRE_NOT_AVAIL)
		return true;
	LockRelease(&tag, RowExclusiveLock, false);
	return false;
}

static void
work(Maintenance *maintenance)
{
	int pause = MIN_PAUSE_MS;

	while (maintain_begin_round(maintenance))
	{
		do
		{
			if (is_database_wanted())
				proc_exit(0);
		} while (maintain_step(maintenance));

		if (maintain_has_advanced(maintenance))
			pause = MIN_PAUSE_MS;
		else
		{
			lock_try_pause(pause);
			pause = Min(2 * pause, MAX_PAUSE_MS);
		}
	}
}

/* The worker's entry point. */
void
schemaevo_copier_main(Datum database)
{
	/* A crash loses a batch together with the note that it was copied. */
	static const char *const settings[][2] = {
		{"synchronous_commit", "off"},
		{"default_transaction_read_only", "off"},
	};
	Maintenance *maintenance;

	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	BackgroundWorkerInitializeConnectionByOid(
		DatumGetObjectId(database), InvalidOid, BGWORKER_BYPASS_ALLOWCONN);
	for (size_t i = 0; i < lengthof(settings); i++)
		SetConfigOption(settings[i][0], settings[i][1], PGC_SUSET,
						PGC_S_OVERRIDE);

	PortalContext = TopMemoryContext; /* where SPI allocates, if not atomic */
	StartTransactionCommand();
	SPI_connect_ext(SPI_OPT_NONATOMIC);
	maintenance = maintain_begin();

	/* Look again after letting go: another may have ended because of us. */
	while (maintain_begin_round(maintenance))
	{
		LOCKTAG tag = worker_lock();

		if (LockAcquire(&tag, ExclusiveLock, true, true) ==
			LOCKACQUIRE_NOT_AVAIL)
			break;
		work(maintenance);
		LockRelease(&tag, ExclusiveLock, true);
	}
	SPI_finish();
	CommitTransactionCommand();
}
