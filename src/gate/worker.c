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

typedef struct Errand
{
	Oid database;
	bool committed;
	int64 proposal_id;
	char trouble[256];
	char request[FLEXIBLE_ARRAY_MEMBER];
} Errand;

PGDLLEXPORT void schemaevo_worker_main(Datum handle);

static void
run_errand(Errand *errand)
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
	errand->proposal_id = store_text_id(store_value(
		"SELECT schemaevo._file($1::jsonb, true)", 1, errand->request));
	PopActiveSnapshot();
	CommitTransactionCommand();
	errand->committed = true;
}

void
schemaevo_worker_main(Datum handle)
{
	MemoryContext context = CurrentMemoryContext;
	dsm_segment *segment;
	Errand *errand;

	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();

	segment = dsm_attach(DatumGetUInt32(handle));
	if (segment == NULL)
		return; /* the caller was cancelled */
	errand = dsm_segment_address(segment);
	BackgroundWorkerInitializeConnectionByOid(errand->database, InvalidOid,
											  BGWORKER_BYPASS_ALLOWCONN);

	PG_TRY();
	{
		run_errand(errand);
	}
	PG_CATCH();
	{
		const char *message;

		MemoryContextSwitchTo(context);
		message = CopyErrorData()->message;
		memcpy(errand->trouble, message,
			   pg_mbcliplen(message, (int) strlen(message),
							sizeof(errand->trouble) - 1));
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

char *
worker_file(const char *request, int64 *proposal_id)
{
	size_t length = strlen(request) + 1;
	dsm_segment *segment = dsm_create(offsetof(Errand, request) + length,
									  DSM_CREATE_NULL_IF_MAXSEGMENTS);
	Errand *errand;
	char *trouble;

	if (segment == NULL)
		return "no shared memory segment is free";
	errand = dsm_segment_address(segment);
	memset(errand, 0, offsetof(Errand, request));
	errand->database = MyDatabaseId;
	memcpy(errand->request, request, length);

	trouble = run_worker(segment);
	if (trouble == NULL && errand->committed)
		*proposal_id = errand->proposal_id;
	else if (trouble == NULL)
		trouble = errand->trouble[0] != '\0' ?
					  pstrdup(errand->trouble) :
					  "the background worker failed; see the server log";
	dsm_detach(segment);
	return trouble;
}
