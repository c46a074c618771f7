/*
 * unblock.c
 *	  Gets a subscription past an open transaction of its own.
 *
 * A change can lock more on a target than it did on the source: a type that
 * has to be made first, say, or an index that is not dropped concurrently. If
 * one of two transactions is prepared or streamed, its end then comes behind
 * the other, which waits for it. Only a third process can do anything about
 * that. sql/functions/replication/receive_blocked.sql says what.
 */
#include "postgres.h"

#include "access/twophase.h"
#include "access/xact.h"
#include "catalog/pg_subscription.h"
#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "replication/worker_internal.h"
#include "storage/latch.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "util/store.h"
#include "replication/unblock.h"

#define NAP_MS 500

typedef struct Assignment
{
	Oid database;
	Oid subscription;
	Oid owner; /* who alone, but for a superuser, can end what it prepares */
} Assignment;

/* The columns of schemaevo._unblock(). */
enum
{
	UNBLOCK_IS_NEEDED,
	UNBLOCK_GID,
	UNBLOCK_HAS_COMMITTED
};

PGDLLEXPORT void schemaevo_unblocker_main(Datum unused);

/* Start that process for this apply worker. It stays while it is needed. */
void
unblock_launch(void)
{
	static TimestampTz launched_at = 0;
	Assignment assignment = {MyDatabaseId, MySubscription->oid,
							 MySubscription->owner};
	BackgroundWorker worker = {.bgw_restart_time = BGW_NEVER_RESTART};

	/* One that has yet to take its first look will do. */
	if (!TimestampDifferenceExceeds(launched_at, GetCurrentTimestamp(),
									NAP_MS / 2))
		return;
	launched_at = GetCurrentTimestamp();

	strlcpy(worker.bgw_type, "schemaevo unblocker", BGW_MAXLEN);
	strlcpy(worker.bgw_name, worker.bgw_type, BGW_MAXLEN);
	strlcpy(worker.bgw_library_name, SCHEMAEVO_NAME, BGW_MAXLEN);
	strlcpy(worker.bgw_function_name, "schemaevo_unblocker_main", BGW_MAXLEN);
	worker.bgw_flags =
		BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION;
	worker.bgw_start_time = BgWorkerStart_RecoveryFinished;
	memcpy(worker.bgw_extra, &assignment, sizeof(assignment));
	if (!RegisterDynamicBackgroundWorker(&worker, NULL))
		ereport(
			LOG, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
			errmsg(
				"schemaevo: could not start a background worker to unblock a subscription"),
			errhint("Raise max_worker_processes."));
}

/* The source's COMMIT PREPARED is still to come, and must find something. */
static void
prepare_nothing(const char *gid)
{
	StartTransactionCommand();
	BeginTransactionBlock();
	CommitTransactionCommand();
	PrepareTransactionBlock(gid);
	CommitTransactionCommand();
}

static void
end_prepared(const char *gid, bool has_committed)
{
	ereport(
		LOG,
		errmsg(
			"schemaevo: ending prepared transaction \"%s\" as its source has, because its subscription is blocked",
			gid));

	HOLD_INTERRUPTS();
	StartTransactionCommand();
	FinishPreparedTransaction(gid, has_committed);
	CommitTransactionCommand();
	if (has_committed)
		prepare_nothing(gid);
	RESUME_INTERRUPTS();
}

/* Returns whether to look again. */
static bool
look(Oid subscription)
{
	MemoryContext context = CurrentMemoryContext;
	char **row;

	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	PushActiveSnapshot(GetTransactionSnapshot());
	MemoryContextSwitchTo(context);
	row = linitial(store_query("SELECT * FROM schemaevo._unblock($1::oid)", 1,
							   store_oid_text(subscription)));
	PopActiveSnapshot();
	CommitTransactionCommand();

	if (row[UNBLOCK_GID] != NULL)
		end_prepared(row[UNBLOCK_GID], row[UNBLOCK_HAS_COMMITTED][0] == 't');
	return row[UNBLOCK_IS_NEEDED][0] == 't';
}

/* The worker's entry point. */
void
schemaevo_unblocker_main(Datum unused)
{
	MemoryContext context = AllocSetContextCreate(
		TopMemoryContext, "schemaevo unblocker", ALLOCSET_DEFAULT_SIZES);
	Assignment assignment;

	memcpy(&assignment, MyBgworkerEntry->bgw_extra, sizeof(assignment));
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	BackgroundWorkerInitializeConnectionByOid(assignment.database,
											  assignment.owner, 0);

	/* The apply worker waits for a standby, if it is to, at its own commit. */
	SetConfigOption("synchronous_commit", "local", PGC_SUSET, PGC_S_OVERRIDE);
	SetConfigOption("default_transaction_read_only", "off", PGC_SUSET,
					PGC_S_OVERRIDE);

	do
	{
		(void) WaitLatch(NULL, WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, NAP_MS,
						 PG_WAIT_EXTENSION);
		CHECK_FOR_INTERRUPTS();
		MemoryContextReset(context);
		MemoryContextSwitchTo(context);
	} while (look(assignment.subscription));
}
