/*
 * trial.c
 *	  Lets a transaction that is held run on, to find its other refusals.
 *
 * An apply worker gets a transaction one message at a time, so it can't look
 * ahead as a query string does. Instead a held statement runs as if approved,
 * and its request is kept. From then on the transaction is a trial: it can
 * neither commit nor prepare, and all its requests are filed together.
 *
 * A request goes with the subtransaction in which its statement ran. So what
 * the source undoes with ROLLBACK TO SAVEPOINT is never proposed, and if no
 * request is left, nothing unapproved is either and the trial is over.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_type.h"
#include "fmgr.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "util/calls.h"
#include "util/json.h"
#include "util/settings.h"
#include "util/store.h"
#include "util/xact.h"
#include "gate/takeover.h"
#include "gate/trial.h"

/* A statement that has been let through without its approval. */
typedef struct Admitted
{
	char *request;
	int64 proposal_id; /* of the approval that only this transaction sees */
} Admitted;

PG_FUNCTION_INFO_V1(schemaevo_is_on_trial);
PG_FUNCTION_INFO_V1(schemaevo_trial_requests);
PG_FUNCTION_INFO_V1(schemaevo_keep_undone_requests);
PG_FUNCTION_INFO_V1(schemaevo_decline_trial);
PG_FUNCTION_INFO_V1(schemaevo_file_requests);

static XactStack admitted;
static TrialEnding trial_ending = NULL;
static bool is_offered = false;

/* Those since the last offer, undone or not, in TopTransactionContext. */
static List *admitted_lately = NIL;

/* Whether this transaction has run a statement that lacks its approval. */
bool
trial_is_running(void)
{
	return admitted.items != NIL;
}

static void
refuse_commit(void)
{
	takeover_before_commit();
	trial_ending();
	ereport(ERROR, errcode(ERRCODE_SCHEMAEVO_HELD),
			errmsg("cannot commit changes that have not been approved"));
}

static void
on_transaction_event(XactEvent event, void *argument)
{
	if (event != XACT_EVENT_PRE_COMMIT && event != XACT_EVENT_PRE_PREPARE)
		trial_withdraw_offer();
	else if (trial_is_running())
		xact_check_at_end(refuse_commit);
}

/*
 * Have a refusal that has no proposal yet begin a trial, until the offer is
 * withdrawn or the transaction ends.
 */
void
trial_offer(TrialEnding ending)
{
	if (trial_ending == NULL)
		RegisterXactCallback(on_transaction_event, NULL);
	trial_ending = ending;
	is_offered = true;
	admitted_lately = NIL;
}

/* A trial that has begun goes on. */
void
trial_withdraw_offer(void)
{
	is_offered = false;
	admitted_lately = NIL;
}

/* A statement is judged again once it has its locks. */
static Admitted *
find_admitted(const char *request)
{
	ListCell *cell;

	foreach(cell, admitted.items)
		if (strcmp(((Admitted *) lfirst(cell))->request, request) == 0)
			return lfirst(cell);
	return NULL;
}

static Admitted *
add_admitted(const char *request)
{
	int64 proposal_id = store_text_id(store_value(
		"SELECT schemaevo._approve_for_trial($1::jsonb)", 1, request));
	MemoryContext old = MemoryContextSwitchTo(TopTransactionContext);
	Admitted *added = palloc(sizeof(Admitted));

	*added = (Admitted){pstrdup(request), proposal_id};
	xact_push(&admitted, added);
	admitted_lately = lappend(admitted_lately, added);
	MemoryContextSwitchTo(old);
	return added;
}

/*
 * Let a refused statement run as part of a trial, and give its "refused"
 * Changes an approval. Returns false if it is to be refused in the usual way.
 */
bool
trial_admit(const Refusal *refusal, List *refused)
{
	Admitted *own;
	ListCell *cell;

	if (refusal->is_denied)
		return false;
	if (!trial_is_running() &&
		!(is_offered &&
		  store_value(
			  "SELECT true WHERE schemaevo._is_worth_a_trial($1::jsonb)", 1,
			  refusal->request) != NULL))
		return false;

	own = find_admitted(refusal->request);
	if (own == NULL)
		own = add_admitted(refusal->request);
	foreach(cell, refused)
		((Change *) lfirst(cell))->proposal_id = own->proposal_id;
	return true;
}

/* _is_on_trial() */
Datum
schemaevo_is_on_trial(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(trial_is_running());
}

/* _trial_requests() */
Datum
schemaevo_trial_requests(PG_FUNCTION_ARGS)
{
	StringInfoData json;
	ListCell *cell;

	if (!trial_is_running())
		PG_RETURN_NULL();
	initStringInfo(&json);
	foreach(cell, admitted.items)
		appendStringInfo(&json, "%c%s", json.len > 0 ? ',' : '[',
						 ((Admitted *) lfirst(cell))->request);
	appendStringInfoChar(&json, ']');
	PG_RETURN_JSONB_P(json_parse(json.data));
}

/* _keep_undone_requests() */
Datum
schemaevo_keep_undone_requests(PG_FUNCTION_ARGS)
{
	ListCell *cell;

	calls_require_superuser();
	foreach(cell, admitted_lately)
		if (find_admitted(((Admitted *) lfirst(cell))->request) == NULL)
			xact_push(&admitted, lfirst(cell));
	PG_RETURN_VOID();
}

/* _decline_trial() */
Datum
schemaevo_decline_trial(PG_FUNCTION_ARGS)
{
	calls_require_superuser();
	trial_withdraw_offer();
	PG_RETURN_VOID();
}

/* _file_requests(requests), for an array of text. */
Datum
schemaevo_file_requests(PG_FUNCTION_ARGS)
{
	ArrayIterator requests =
		array_create_iterator(PG_GETARG_ARRAYTYPE_P(0), 0, NULL);
	ArrayBuildState *ids =
		initArrayResult(INT8OID, CurrentMemoryContext, false);
	List *refusals = NIL;
	char *failure;
	Datum request;
	bool isnull;
	ListCell *cell;

	calls_require_superuser();
	while (array_iterate(requests, &request, &isnull) && !isnull)
	{
		Refusal *refusal = palloc0(sizeof(Refusal));

		refusal->request = TextDatumGetCString(request);
		refusals = lappend(refusals, refusal);
	}
	if (refusals != NIL && (failure = worker_file(refusals)) != NULL)
		ereport(ERROR, errcode(ERRCODE_SCHEMAEVO_HELD),
				errmsg("the proposals could not be stored (%s)", failure));

	foreach(cell, refusals)
		accumArrayResult(ids,
						 Int64GetDatum(((Refusal *) lfirst(cell))->proposal_id),
						 false, INT8OID, CurrentMemoryContext);
	return makeArrayResult(ids, CurrentMemoryContext);
}
