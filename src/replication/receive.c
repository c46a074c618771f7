/*
 * receive.c
 *	  Takes messages from a target's apply worker, and has it wait.
 *
 * To wait is to fail the transaction, which the server then tries again. That
 * is put off until its end in two cases. A trial (gate/trial.c) has the later
 * messages yet to see. And a parallel worker also gets the messages that the
 * source has undone with ROLLBACK TO SAVEPOINT, and learns of that afterwards.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "commands/trigger.h"
#include "replication/logicalworker.h"
#include "replication/origin.h"
#include "replication/worker_internal.h"
#include "utils/fmgroids.h"
#include "utils/jsonb.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "util/compat.h"
#include "util/json.h"
#include "util/store.h"
#include "util/xact.h"
#include "gate/trial.h"
#include "replication/unblock.h"
#include "replication/replication.h"

PG_FUNCTION_INFO_V1(schemaevo_pipeline_receive);

/* Where the transaction stands after a message: the result of _receive(). */
typedef struct Standing
{
	char *transaction; /* the source's */
	char *note; /* why it is going to wait, or NULL */
	bool has_failed; /* so that later messages are of no use */
} Standing;

static XactStack standings;

/* Raises an error if the transaction is to wait. */
static void
end_transaction(void)
{
	const Standing *standing = xact_top(&standings);
	char *subscription = store_oid_text(MyLogicalRepWorker->subid);

	if (standing->has_failed &&
		json_is_true(json_parse(standing->note), "may_block_itself"))
		unblock_launch();
	if (standing->note != NULL)
		store_query("SELECT schemaevo._stop_and_wait($1::oid, $2::jsonb)", 2,
					subscription, standing->note);
	else
		store_query("SELECT schemaevo._close_last_handovers($1::oid),"
					" schemaevo._settle_made_for($1::oid, $2)",
					2, subscription, standing->transaction);
}

/* The gate ends a trial, once it has judged what it had deferred. */
static void
on_transaction_event(XactEvent event, void *argument)
{
	if ((event != XACT_EVENT_PRE_COMMIT && event != XACT_EVENT_PRE_PREPARE) ||
		xact_top(&standings) == NULL || trial_is_running())
		return;
	xact_check_at_end(end_transaction);
	if (event == XACT_EVENT_PRE_PREPARE)
		unblock_launch();
}

/*
 * Deferred triggers fire once the worker has said how far the commit takes its
 * origin. One that catches an error would take it there (see
 * xact_check_at_end()), though the transaction may yet have to wait. So no
 * subtransaction gets to see that position.
 */
static void
on_subtransaction_event(SubXactEvent event, SubTransactionId subxact,
						SubTransactionId parent, void *argument)
{
	static XLogRecPtr hidden_lsn = InvalidXLogRecPtr;
	static SubTransactionId hidden_from = InvalidSubTransactionId;
	bool is_set = !XLogRecPtrIsInvalid(replorigin_session_origin_lsn);

	if (event == SUBXACT_EVENT_START_SUB && is_set)
	{
		hidden_lsn = replorigin_session_origin_lsn;
		hidden_from = subxact;
		replorigin_session_origin_lsn = InvalidXLogRecPtr;
	}
	else if ((event == SUBXACT_EVENT_COMMIT_SUB ||
			  event == SUBXACT_EVENT_ABORT_SUB) &&
			 subxact == hidden_from)
	{
		/* A parallel worker sets a later one within the source's savepoints. */
		if (!is_set)
			replorigin_session_origin_lsn = hidden_lsn;
		hidden_from = InvalidSubTransactionId;
	}
}

static char *
lasting_copy(const char *string)
{
	return string ? MemoryContextStrdup(CurTransactionContext, string) : NULL;
}

static const Standing *
remember_standing(char **row)
{
	static bool registered = false;
	Standing *standing =
		MemoryContextAlloc(CurTransactionContext, sizeof(Standing));

	if (!registered)
	{
		RegisterXactCallback(on_transaction_event, NULL);
		RegisterSubXactCallback(on_subtransaction_event, NULL);
		registered = true;
	}
	*standing = (Standing){lasting_copy(row[0]), lasting_copy(row[1]),
						   row[2][0] == 't'};
	xact_push(&standings, standing);
	return standing;
}

static void
receive(const char *publication, const char *message)
{
	const Standing *standing = xact_top(&standings);
	int leader = compat_apply_leader();
	int waited = trial_watch_waiters();
	List *rows;

	if (standing != NULL && standing->has_failed)
		return;

	/* The worker writes rows in spite of default_transaction_read_only too. */
	XactReadOnly = false;

	trial_offer(end_transaction);
	rows = store_query(
		"SELECT * FROM schemaevo._receive($1::oid, $2, $3::jsonb, $4::jsonb, $5::integer)",
		5, store_oid_text(MyLogicalRepWorker->subid), publication, message,
		standing ? standing->note : NULL, store_id_text(leader));
	trial_withdraw_offer();

	standing = remember_standing(linitial(rows));
	if (standing->has_failed && leader == 0)
		end_transaction();
	trial_watch_waiters();
	trial_forgive_waiting(waited);
}

/* Code that a table's owner gets the worker to run is not the source. */
static bool
is_nested(void)
{
	return DatumGetInt32(OidFunctionCall0(F_PG_TRIGGER_DEPTH)) > 1;
}

/*
 * The outbox's trigger, which hands a row from the apply worker to _receive().
 * It never stores the row, so that a message goes no further than its target.
 */
Datum
schemaevo_pipeline_receive(PG_FUNCTION_ARGS)
{
	TriggerData *trigger = (TriggerData *) fcinfo->context;
	Datum values[OUTBOX_NATTS];
	bool nulls[OUTBOX_NATTS];

	if (!CALLED_AS_TRIGGER(fcinfo) ||
		RelationGetRelid(trigger->tg_relation) != store_relid("_outbox") ||
		RelationGetNumberOfAttributes(trigger->tg_relation) != OUTBOX_NATTS)
		elog(ERROR, "not called as the trigger of the outbox");
	if (!IsLogicalWorker() || is_nested())
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("only a subscription can write to schemaevo._outbox"));

	/* A first sync holds nothing but old messages. */
	if (OidIsValid(MyLogicalRepWorker->relid))
		return PointerGetDatum(NULL);

	heap_deform_tuple(trigger->tg_trigtuple,
					  RelationGetDescr(trigger->tg_relation), values, nulls);
	if (!nulls[OUTBOX_PUBLICATION] && !nulls[OUTBOX_MESSAGE])
		receive(TextDatumGetCString(values[OUTBOX_PUBLICATION]),
				JsonbToCString(
					NULL, &DatumGetJsonbP(values[OUTBOX_MESSAGE])->root, 0));
	return PointerGetDatum(NULL);
}
