/*
 * catch_up.c
 *	  Runs the transactions of catch_up(), for one subscription or for all.
 *
 * A round reads the source, and then takes each step that is due in a
 * transaction of its own. One step can make way for another, so rounds go on
 * until one achieves nothing. sql/functions/replication/catch_up.sql has the
 * work itself.
 *
 * SPI must be connected, and not atomic.
 */
#include "postgres.h"

#include "access/xact.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "storage/lock.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "util/attempt.h"
#include "util/calls.h"
#include "util/store.h"
#include "replication/replication.h"

/* A source that never stops changing does not keep a call going for ever. */
#define MAX_ROUNDS 50

PG_FUNCTION_INFO_V1(schemaevo_catch_up);

/* A query of a subscription's OID and one more parameter. */
typedef struct Request
{
	const char *sql;
	const char *subscription;
	const char *parameter;
	List *rows;
} Request;

static void
run_request(void *argument)
{
	Request *request = argument;

	PushActiveSnapshot(GetLatestSnapshot());
	request->rows =
		store_query(request->sql, 2, request->subscription, request->parameter);
	PopActiveSnapshot();
}

static void
commit(void)
{
	MemoryContext context = CurrentMemoryContext;

	SPI_commit();
	XactIsoLevel = XACT_READ_COMMITTED;
	MemoryContextSwitchTo(context);
}

/* Run a request and commit. Returns its error, or NULL. */
static ErrorData *
transact(Request *request)
{
	ErrorData *error;

	CHECK_FOR_INTERRUPTS();
	request->rows = NIL;
	error = attempt_and_keep(run_request, request);
	commit();
	return error;
}

static const char *
first_column(const ListCell *row)
{
	return ((char **) lfirst(row))[0];
}

/* One round. "is_resuming" says that the one before took a step. */
static ErrorData *
run_round(const char *subscription, bool *is_resuming)
{
	Request plan = {"SELECT schemaevo._plan_steps($1::oid, $2::boolean)",
					subscription, *is_resuming ? "true" : "false"};
	Request due = {"SELECT schemaevo._due_steps($1::oid, $2::boolean)",
				   subscription, plan.parameter};
	ErrorData *error = transact(&plan);
	ListCell *cell;

	*is_resuming = false;
	if (error == NULL)
		error = transact(&due);
	foreach(cell, due.rows)
	{
		Request step = {"SELECT WHERE schemaevo._take_step($1::oid, $2)",
						subscription, first_column(cell)};

		error = transact(&step);
		if (error != NULL)
			break;
		*is_resuming |= step.rows != NIL;
	}
	return error;
}

/*
 * Catch one subscription up. Returns the error that stopped it, which status()
 * then shows, or NULL.
 *
 * Calls take turns, or one could undo the other's work from an older reading of
 * the source. The lock outlasts the commits, and an abort releases it.
 */
static ErrorData *
catch_up(const char *subscription)
{
	Request note = {"SELECT schemaevo._note_catch_up($1::oid, $2)",
					subscription, NULL};
	bool is_resuming = false;
	ErrorData *error = NULL;
	LOCKTAG turn;

	SET_LOCKTAG_OBJECT(turn, MyDatabaseId, store_relid("_plain_source"),
					   atooid(subscription), 0);
	commit();
	(void) LockAcquire(&turn, ExclusiveLock, true, false);
	for (int round = 0; round < MAX_ROUNDS; round++)
	{
		error = run_round(subscription, &is_resuming);
		if (error != NULL || !is_resuming)
			break;
	}
	if (error != NULL)
	{
		note.parameter = error->message;
		(void) transact(&note);
	}
	LockRelease(&turn, ExclusiveLock, true);
	return error;
}

/* For maintain(): catch up with each followed source that sends no messages. */
void
catch_up_all(void)
{
	List *rows =
		store_query("SELECT oid, name FROM schemaevo._local_subscription"
					" WHERE plain_id IS NOT NULL ORDER BY name",
					0);
	ListCell *cell;

	foreach(cell, rows)
	{
		char **row = lfirst(cell);
		ErrorData *error = catch_up(row[0]);

		if (error != NULL)
			ereport(WARNING, errcode(error->sqlerrcode),
					errmsg("could not catch up with subscription \"%s\": %s",
						   row[1], error->message),
					errhint("CALL schemaevo.maintain() tries again."));
	}
}

/* CALL catch_up(subscription) */
Datum
schemaevo_catch_up(PG_FUNCTION_ARGS)
{
	const char *subscription;
	const char *waits;
	ErrorData *error;

	calls_require_admin("catch_up");
	calls_require_own_transactions(fcinfo, "catch_up");
	store_check_version();

	/* What is allocated from here on outlives the commits. */
	SPI_connect_ext(SPI_OPT_NONATOMIC);
	subscription = store_value("SELECT schemaevo._begin_catch_up($1)", 1,
							   PG_ARGISNULL(0) ? NULL : TEXT_ARGUMENT(0));
	if (subscription != NULL)
	{
		error = catch_up(subscription);
		if (error != NULL)
			ReThrowError(error);
		waits = store_value("SELECT schemaevo._end_catch_up($1::oid)", 1,
							subscription);
		if (waits != NULL)
			ereport(NOTICE, errmsg_internal("%s", waits));
	}
	SPI_finish();
	PG_RETURN_VOID();
}
