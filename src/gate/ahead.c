/*
 * ahead.c
 *	  Has a query string's first DDL look for statements that will be refused.
 *
 * If one is sure to be, the string would fail there anyway. So it fails before
 * it has locked anything, with a proposal for each. A forecast that is in doubt
 * fails nothing: it is kept, and proposed only along with a refusal that is
 * sure.
 *
 * A forecast lets nothing through. Each statement is still judged in its turn.
 */
#include "postgres.h"

#include "storage/proc.h"
#include "tcop/pquery.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/timeout.h"
#include "utils/timestamp.h"

#include "util/attempt.h"
#include "util/settings.h"
#include "util/statement.h"
#include "gate/ahead.h"
#include "gate/hold.h"

/* A table that is locked now may be free by its statement's turn. */
#define LOOK_LOCK_TIMEOUT_MS 1000

/* It lasts as long as the client's message does. */
typedef struct Outlook
{
	const char *string;
	MemoryContext context; /* of the Refusals */
	List *refusals;
	MemoryContextCallback forget;
} Outlook;

static Forecaster forecast = NULL;
static Outlook *outlook = NULL;

/* Say who foresees refusals, once, when the library is loaded. */
void
ahead_register_forecaster(Forecaster forecaster)
{
	Assert(forecast == NULL);
	forecast = forecaster;
}

/* The statement of the client's own string that is running, or NULL. */
static const PlannedStmt *
running_statement(void)
{
	if (MessageContext == NULL || ActivePortal == NULL ||
		ActivePortal->sourceText != debug_query_string ||
		list_length(ActivePortal->stmts) != 1)
		return NULL;
	return linitial_node(PlannedStmt, ActivePortal->stmts);
}

/*
 * Whether a statement is the first DDL of a query string that has more to come.
 * DDL inside a function or a DO block is not, since that could catch the error.
 * Nor is a dump's, some of whose statements are skipped when their turn comes.
 */
bool
ahead_is_due(const Node *statement)
{
	const PlannedStmt *top = running_statement();
	const char *rest;

	if (outlook != NULL || schemaevo_mode != MODE_ENFORCE || top == NULL ||
		top->stmt_len <= 0 || statement_has_dump_settings())
		return false;
	rest = debug_query_string + Max(top->stmt_location, 0) + top->stmt_len;
	return rest[strspn(rest, "; \t\r\n")] != '\0' &&
		   equal(top->utilityStmt, statement);
}

static void
forget_outlook(void *argument)
{
	outlook = NULL;
}

static void
set_for_now(const char *name, const char *value)
{
	(void) set_config_option(name, value, PGC_USERSET, PGC_S_SESSION,
							 GUC_ACTION_LOCAL, true, 0, false);
}

static void
run_forecast(void *argument)
{
	/* Each statement gives its own notices when it runs. */
	set_for_now("client_min_messages", "error");
	if (LockTimeout == 0 || LockTimeout > LOOK_LOCK_TIMEOUT_MS)
		set_for_now("lock_timeout", CppAsString2(LOOK_LOCK_TIMEOUT_MS));
	forecast(outlook->string, Max(running_statement()->stmt_location, 0),
			 &outlook->refusals);
}

/*
 * The server times each statement of a string apart, so the first must not pay
 * for the look at all the others. Returns the milliseconds that it has left, or
 * 0.
 */
static int
pause_statement_timeout(void)
{
	long left;

	if (!get_timeout_active(STATEMENT_TIMEOUT))
		return 0;
	left = TimestampDifferenceMilliseconds(
		GetCurrentTimestamp(), get_timeout_finish_time(STATEMENT_TIMEOUT));
	disable_timeout(STATEMENT_TIMEOUT, true);
	return (int) Max(left, 1);
}

/*
 * Look ahead, or do so again, for a statement of which ahead_is_due() was true.
 * Returns whether the string is sure to be refused after that has been let run.
 */
bool
ahead_look(void)
{
	MemoryContext old;
	ErrorData *error;
	int time_left;
	ListCell *cell;

	if (outlook == NULL)
	{
		Outlook *made = MemoryContextAllocZero(MessageContext, sizeof(Outlook));

		made->string = debug_query_string;
		made->context = AllocSetContextCreate(
			MessageContext, "schemaevo outlook", ALLOCSET_DEFAULT_SIZES);
		made->forget.func = forget_outlook;
		MemoryContextRegisterResetCallback(MessageContext, &made->forget);
		outlook = made;
	}
	outlook->refusals = NIL;
	MemoryContextReset(outlook->context);

	old = MemoryContextSwitchTo(outlook->context);
	time_left = pause_statement_timeout();
	error = attempt_and_undo(run_forecast, NULL);
	if (time_left > 0)
		enable_timeout_after(STATEMENT_TIMEOUT, time_left);
	MemoryContextSwitchTo(old);
	if (error != NULL)
		elog(DEBUG1, "schemaevo stopped looking ahead: %s", error->message);

	foreach(cell, ahead_remaining())
		if (!((Refusal *) lfirst(cell))->is_doubtful)
			return true;
	return false;
}

/* Whether the last look has found a refusal that is likely, if not sure. */
bool
ahead_expects_refusal(void)
{
	ListCell *cell;

	foreach(cell, ahead_remaining())
		if (((Refusal *) lfirst(cell))->is_likely)
			return true;
	return false;
}

/* The Refusals that are foreseen beyond the start of the running statement. */
List *
ahead_remaining(void)
{
	const PlannedStmt *top = running_statement();
	List *remaining = NIL;
	ListCell *cell;

	if (outlook == NULL || top == NULL || outlook->string != debug_query_string)
		return NIL;
	foreach(cell, outlook->refusals)
	{
		Refusal *refusal = lfirst(cell);

		if (refusal->judged_at <= Max(top->stmt_location, 0))
			continue;
		if (refusal->transaction_at <= top->stmt_location)
			refusal->transaction_at = 0;
		remaining = lappend(remaining, refusal);
	}
	return remaining;
}
