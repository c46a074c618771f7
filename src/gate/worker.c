/*
 * worker.c
 *	  Commits the record of refused statements, outside their transaction.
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
#include "port/atomics.h"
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
#include "gate/approval.h"
#include "gate/hold.h"

#define WORKER_LOCK_TIMEOUT "2s"
#define CALLER_TIMEOUT_MS 10000 /* for each statement */

/* Other refused statements give their slots back within milliseconds. */
#define SLOT_TIMEOUT_MS 500
#define POLL_MS 10

typedef struct Filing
{
	Size request; /* these two are offsets of strings in the Batch */
	Size spent;
	int transaction_at;
	int64 proposal_id;
} Filing;

/*
 * A worker loads the library that is installed now, and its caller may have an
 * older one. So this layout has to stay as it is.
 */
typedef struct FilingJob
{
	Oid database;
	bool committed;
	int64 proposal_id;
	char failure[256];
	char request[FLEXIBLE_ARRAY_MEMBER]; /* empty if a Batch follows */
} FilingJob;

/* The statements of a query string. */
typedef struct Batch
{
	pg_atomic_uint32 done;
	int count;
	Filing filings[FLEXIBLE_ARRAY_MEMBER]; /* and then their strings */
} Batch;

#define BATCH_OFFSET MAXALIGN(offsetof(FilingJob, request) + 1)

/* The columns of schemaevo._file_for_script(). */
enum
{
	FILED_PROPOSAL,
	FILED_IS_NEW
};

PGDLLEXPORT void schemaevo_worker_main(Datum handle);

/* NULL for the job of a single statement. */
static Batch *
batch_of(FilingJob *job)
{
	return job->request[0] == '\0' ? (Batch *) ((char *) job + BATCH_OFFSET) :
									 NULL;
}

/*
 * Files the statements of a query string as propose() does a script's. Each is
 * logged as an attempt, even if its proposal was there already.
 */
static void
file_several(Batch *batch)
{
	List *own = NIL;
	List *used = NIL;
	List *spent = NIL;

	for (int i = 0; i < batch->count; i++)
	{
		Filing *filing = &batch->filings[i];
		const char *request = (char *) batch + filing->request;
		char **filed;

		if (i > 0 && filing->transaction_at != filing[-1].transaction_at)
		{
			spent = list_concat(spent, used);
			own = used = NIL;
		}
		filed = linitial(store_query(
			"SELECT proposal, is_new FROM schemaevo._file_for_script($1::jsonb, $2::bigint[],"
			" $3::bigint[] || $4::bigint[]"
			" || ARRAY(SELECT jsonb_array_elements_text($1::jsonb -> 'closed')::bigint))",
			4, request, approval_id_array(own), approval_id_array(spent),
			(char *) batch + filing->spent));
		if (filed[FILED_IS_NEW][0] == 't')
			own = lappend(own, filed[FILED_PROPOSAL]);
		else
			store_query(
				"SELECT schemaevo._file($1::jsonb || jsonb_build_object('known', $2::bigint), true)",
				2, request, filed[FILED_PROPOSAL]);
		used = lappend(used, filed[FILED_PROPOSAL]);
		filing->proposal_id = store_text_id(filed[FILED_PROPOSAL]);
		pg_atomic_write_u32(&batch->done, i + 1);
	}
}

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
	if (batch_of(job) != NULL)
		file_several(batch_of(job));
	else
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
	Batch *batch = batch_of(dsm_segment_address(segment));
	uint32 done = 0;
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
	{
		if (batch != NULL && pg_atomic_read_u32(&batch->done) != done)
		{
			done = pg_atomic_read_u32(&batch->done);
			start = GetCurrentTimestamp();
		}
		if (!pause_until(TimestampTzPlusMilliseconds(start, CALLER_TIMEOUT_MS)))
		{
			TerminateBackgroundWorker(handle);
			return "the background worker did not finish in time";
		}
	}
	return NULL;
}

/* Returns its offset, given that of the first string. */
static Size
add_string(StringInfo strings, Size first, const char *string)
{
	Size offset = first + strings->len;

	appendBinaryStringInfo(strings, string, (int) strlen(string) + 1);
	return offset;
}

/* A segment that has a job and room for a request, or NULL if none is free. */
static dsm_segment *
make_segment(Size size)
{
	dsm_segment *segment = dsm_create(size, DSM_CREATE_NULL_IF_MAXSEGMENTS);

	if (segment != NULL)
	{
		FilingJob *job = memset(dsm_segment_address(segment), 0, size);

		job->database = MyDatabaseId;
	}
	return segment;
}

static dsm_segment *
make_single_job(const char *request)
{
	Size length = strlen(request) + 1;
	dsm_segment *segment = make_segment(offsetof(FilingJob, request) + length);

	if (segment != NULL)
		memcpy(((FilingJob *) dsm_segment_address(segment))->request, request,
			   length);
	return segment;
}

static dsm_segment *
make_batch_job(List *refusals)
{
	Size size =
		offsetof(Batch, filings) + list_length(refusals) * sizeof(Filing);
	Batch *batch = palloc0(size);
	StringInfoData strings;
	dsm_segment *segment;
	ListCell *cell;

	initStringInfo(&strings);
	foreach(cell, refusals)
	{
		const Refusal *refusal = lfirst(cell);
		Filing *filing = &batch->filings[batch->count++];

		filing->request = add_string(&strings, size, refusal->request);
		filing->spent =
			add_string(&strings, size, refusal->spent ? refusal->spent : "{}");
		filing->transaction_at = refusal->transaction_at;
	}

	segment = make_segment(BATCH_OFFSET + size + strings.len);
	if (segment == NULL)
		return NULL;
	batch = memcpy((char *) dsm_segment_address(segment) + BATCH_OFFSET, batch,
				   size);
	pg_atomic_init_u32(&batch->done, 0);
	memcpy((char *) batch + size, strings.data, strings.len);
	return segment;
}

/*
 * Have a background worker commit the requests of some Refusals, all or none,
 * and set their proposals' ids. Returns why that failed, or NULL.
 */
char *
worker_file(List *refusals)
{
	const Refusal *first = linitial(refusals);
	bool is_single = list_length(refusals) == 1 && first->transaction_at == 0;
	dsm_segment *segment =
		is_single ? make_single_job(first->request) : make_batch_job(refusals);
	FilingJob *job;
	char *failure;
	ListCell *cell;

	if (segment == NULL)
		return "no shared memory segment is free";
	job = dsm_segment_address(segment);

	failure = run_worker(segment);
	if (failure == NULL && job->committed)
		foreach(cell, refusals)
			((Refusal *) lfirst(cell))->proposal_id =
				is_single ? job->proposal_id :
							batch_of(job)
								->filings[foreach_current_index(cell)]
								.proposal_id;
	else if (failure == NULL)
		failure = job->failure[0] != '\0' ?
					  pstrdup(job->failure) :
					  "the background worker failed; see the server log";
	dsm_detach(segment);
	return failure;
}
