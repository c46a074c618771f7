/*
 * subscription.c
 *	  What SQL cannot do with a subscription: edit its list of tables, finish a
 *	  table's first sync, and query its source.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_subscription.h"
#include "catalog/pg_subscription_rel.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "replication/origin.h"
#include "replication/walreceiver.h"
#include "replication/worker_internal.h"
#include "storage/latch.h"
#include "storage/lmgr.h"
#include "utils/array.h"
#include "utils/inval.h"
#include "utils/wait_event.h"

#include "util/calls.h"
#include "util/compat.h"
#include "util/lock.h"
#include "replication/replication.h"

#define SYNC_POLL_MS 20
#define SYNC_PATIENCE_MS 30000

PG_FUNCTION_INFO_V1(schemaevo_set_table_state);
PG_FUNCTION_INFO_V1(schemaevo_settle_sync);
PG_FUNCTION_INFO_V1(schemaevo_ask_source);

/* _set_table_state(subscription, relid, state), where NULL unsubscribes. */
Datum
schemaevo_set_table_state(PG_FUNCTION_ARGS)
{
	Oid subscription = PG_GETARG_OID(0);
	Oid relid = PG_GETARG_OID(1);

	calls_require_superuser();
	if (!OidIsValid(subscription) || !OidIsValid(relid))
		elog(ERROR, "a subscription and a table are required");
	LockSharedObject(SubscriptionRelationId, subscription, 0, AccessShareLock);
	RemoveSubscriptionRel(subscription, relid);
	CommandCounterIncrement();
	if (!PG_ARGISNULL(2))
		compat_add_subscription_rel(subscription, relid, PG_GETARG_CHAR(2));
	PG_RETURN_VOID();
}

/* What the apply worker does between transactions. False if there is none. */
static bool
release_sync_worker(Oid subscription, Oid relid)
{
	XLogRecPtr applied = replorigin_session_origin != InvalidRepOriginId ?
							 replorigin_session_get_progress(false) :
							 InvalidXLogRecPtr;
	LogicalRepWorker *worker;

	LWLockAcquire(LogicalRepWorkerLock, LW_SHARED);
	worker = logicalrep_worker_find(subscription, relid, true);
	if (worker != NULL)
	{
		SpinLockAcquire(&worker->relmutex);
		if (worker->relstate == SUBREL_STATE_SYNCWAIT)
		{
			worker->relstate = SUBREL_STATE_CATCHUP;
			worker->relstate_lsn = Max(worker->relstate_lsn, applied);
		}
		SpinLockRelease(&worker->relmutex);
		logicalrep_worker_wakeup_ptr(worker);
	}
	LWLockRelease(LogicalRepWorkerLock);
	return worker != NULL;
}

static char
table_state(Oid subscription, Oid relid)
{
	XLogRecPtr lsn;

	AcceptInvalidationMessages();
	return GetSubscriptionRelState(subscription, relid, &lsn);
}

/*
 * _settle_sync(subscription, relid), before a change to a table in its first
 * sync. A copy that starts once we hold the lock sees the change on both sides.
 * One that has finished is followed by rows in the old shape, which its worker
 * must apply while the table still has that shape.
 */
Datum
schemaevo_settle_sync(PG_FUNCTION_ARGS)
{
	Oid subscription = PG_GETARG_OID(0);
	Oid relid = PG_GETARG_OID(1);

	calls_require_superuser();
	lock_relation(relid, ShareLock);
	if (table_state(subscription, relid) != SUBREL_STATE_FINISHEDCOPY)
		PG_RETURN_VOID();
	lock_release(relid, ShareLock);

	for (int waited = 0;
		 table_state(subscription, relid) == SUBREL_STATE_FINISHEDCOPY &&
		 release_sync_worker(subscription, relid);
		 waited += SYNC_POLL_MS)
	{
		if (waited > SYNC_PATIENCE_MS)
			ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
					errmsg("the table's first sync has yet to catch up"));
		(void) WaitLatch(NULL, WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, SYNC_POLL_MS,
						 PG_WAIT_EXTENSION);
		CHECK_FOR_INTERRUPTS();
	}
	PG_RETURN_VOID();
}

static Datum
fetch_column(WalReceiverConn *connection, const char *sql)
{
	Oid type = TEXTOID;
	WalRcvExecResult *result = walrcv_exec(connection, sql, 1, &type);
	ArrayBuildState *rows =
		initArrayResult(TEXTOID, CurrentMemoryContext, false);
	TupleTableSlot *slot;

	if (result->status != WALRCV_OK_TUPLES)
		ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
				errmsg("could not query the source: %s", result->err));
	slot = MakeSingleTupleTableSlot(result->tupledesc, &TTSOpsMinimalTuple);
	while (tuplestore_gettupleslot(result->tuplestore, true, false, slot))
	{
		bool isnull;
		Datum value = slot_getattr(slot, 1, &isnull);

		accumArrayResult(rows, value, isnull, TEXTOID, CurrentMemoryContext);
	}
	ExecDropSingleTupleTableSlot(slot);
	walrcv_clear_result(result);
	return makeArrayResult(rows, CurrentMemoryContext);
}

/* _ask_source(conninfo, needs_password, sql), for a query of one column. */
Datum
schemaevo_ask_source(PG_FUNCTION_ARGS)
{
	WalReceiverConn *connection;
	char *error;
	Datum rows;

	calls_require_superuser();
	load_file("libpqwalreceiver", false);
	connection = compat_walrcv_connect(TEXT_ARGUMENT(0), PG_GETARG_BOOL(1),
									   "schemaevo", &error);
	if (connection == NULL)
		ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
				errmsg("could not connect to the source: %s", error));
	PG_TRY();
	{
		rows = fetch_column(connection, TEXT_ARGUMENT(2));
	}
	PG_FINALLY();
	{
		walrcv_disconnect(connection);
	}
	PG_END_TRY();
	return rows;
}
