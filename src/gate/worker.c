/*
 * worker.c
 *	  Commits the record of a refused statement, outside its transaction.
 *
 * The caller waits where the deadlock detector cannot see it, so both its wait
 * and the worker's waits for locks are bounded.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_extension.h"
#include "commands/extension.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "storage/dsm.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "storage/lmgr.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "util/store.h"
#include "gate/hold.h"

#define WORKER_LOCK_TIMEOUT "2s"
#define CALLER_TIMEOUT_MS 10000

/* Other refused statements give their slots back within milliseconds. */
#define SLOT_TIMEOUT_MS 500
#define POLL_MS 10

typedef struct FilingJob
{
	Oid database;
	bool committed;
	int64 proposal_id;
	char failure[256];
	char request[FLEXIBLE_ARRAY_MEMBER];
} FilingJob;

PGDLLEXPORT void schemaevo_worker_main(Datum handle);

static void
run_job(FilingJob *job)
{
	static const char *const settings[][2] = {
		{"lock_timeout", WORKER_LOCK_TIMEOUT},
		{"synchronous_commit", "local"},
		{"default_transaction_isolation", "read committed"},
		{"default_transaction_read_only", "off"},
	};
	Oid extension;

	for (size_t i = 0; i < lengthof(settings); i++)
		SetConfigOption(settings[i][0], settings[i][1], PGC_SUSET,
						PGC_S_OVERRIDE);

	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	extension = get_extension_oid(SCHEMAEVO_NAME, true);
	if (!OidIsValid(extension))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("CREATE EXTENSION has not committed yet"));

	/* One at a time, so that two tries of a statement find one proposal. */
	LockDatabaseObject(ExtensionRelationId, extension, 1, ExclusiveLock);

	PushActiveSnapshot(GetTransactionSnapshot());
	job->proposal_id = store_text_id(store_value(
		"SELECT schemaevo._file($1::jsonb, true)", 1, job->request));
	PopActiveSnapshot();
	CommitTransactionCommand();
	job->committed = true;
}

/* The worker's entry point. "handle" is that of the segment with its job. */
void
schemaevo_worker_main(Datum handle)
{
	MemoryContext context = CurrentMemoryContext;
	dsm_segment *segment;
	FilingJob *job;

	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();

	segment = dsm_attach(DatumGetUInt32(handle));
	if (segment == NULL)
		return; /* the caller was cancelled */
	job = dsm_segment_address(segment);
	BackgroundWorkerInitializeConnectionByOid(job->database, InvalidOid,
											  BGWORKER_BYPASS_ALLOWCONN);

	PG_TRY();
	{
		run_job(job);
	}
	PG_CATCH();
	{
		const char *message;

		MemoryContextSwitchTo(context);
		message = CopyErrorData()->message;
		memcpy(job->failure, message,
			   pg_mbcliplen(message, (int) strlen(message),
							sizeof(job->failure) - 1));
		PG_RE_THROW();
	}
	PG_END_TRY();
}

/* False once the deadline has passed. */
static bool
pause_until(TimestampTz deadline)
{
	if (GetCurrentTimestamp() >= deadline)
		return false;
	(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
					 POLL_MS, PG_WAIT_EXTENSION);
	ResetLatch(MyLatch);
	CHECK_FOR_INTERRUPTS();
	return true;
}

static char *
run_worker(dsm_segment *segment)
{
	TimestampTz start = GetCurrentTimestamp();
	BackgroundWorkerHandle *handle;
	pid_t pid;
	BackgroundWorker worker = {
		.bgw_name = "schemaevo proposal writer",
		.bgw_type = "schemaevo proposal writer",
		.bgw_library_name = SCHEMAEVO_NAME,
		.bgw_function_name = "schemaevo_worker_main",
		.bgw_flags =
			BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
		.bgw_start_time = BgWorkerStart_RecoveryFinished,
		.bgw_restart_time = BGW_NEVER_RESTART,
		.bgw_main_arg = UInt32GetDatum(dsm_segment_handle(segment)),
		.bgw_notify_pid = MyProcPid,
	};

	while (!RegisterDynamicBackgroundWorker(&worker, &handle))
		if (!pause_until(TimestampTzPlusMilliseconds(start, SLOT_TIMEOUT_MS)))
			return "no background worker slot is free; see max_worker_processes";

	while (GetBackgroundWorkerPid(handle, &pid) != BGWH_STOPPED)
		if (!pause_until(TimestampTzPlusMilliseconds(start, CALLER_TIMEOUT_MS)))
		{
			TerminateBackgroundWorker(handle);
			return "the background worker did not finish in time";
		}
	return NULL;
}

/*
 * Have a background worker commit what hold_request() wrote. Returns why that
 * failed, or NULL with the proposal's id in *proposal_id (0 if denied).
 */
char *
worker_file(const char *request, int64 *proposal_id)
{
	size_t length = strlen(request) + 1;
	dsm_segment *segment = dsm_create(offsetof(FilingJob, request) + length,
									  DSM_CREATE_NULL_IF_MAXSEGMENTS);
	FilingJob *job;
	char *failure;

	if (segment == NULL)
		return "no shared memory segment is free";
	job = dsm_segment_address(segment);
	memset(job, 0, offsetof(FilingJob, request));
	job->database = MyDatabaseId;
	memcpy(job->request, request, length);

	failure = run_worker(segment);
	if (failure == NULL && job->committed)
		*proposal_id = job->proposal_id;
	else if (failure == NULL)
		failure = job->failure[0] != '\0' ?
					  pstrdup(job->failure) :
					  "the background worker failed; see the server log";
	dsm_detach(segment);
	return failure;
}
