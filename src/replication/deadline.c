/*
 * deadline.c
 *	  Limits the time of a query that has to ask a source.
 *
 * A replication connection heeds no connect_timeout, and statement_timeout
 * cannot be set for a part of a statement.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/timeout.h"

#include "util/calls.h"
#include "util/store.h"
#include "replication/replication.h"

PG_FUNCTION_INFO_V1(schemaevo_query_within);

static volatile sig_atomic_t has_cancelled = false;

/* A cancel that is on its way already is the user's, and must stay one. */
static void
cancel_query(void)
{
	has_cancelled = !QueryCancelPending;
	QueryCancelPending = true;
	InterruptPending = true;
}

static TimeoutId
deadline_timer(void)
{
	static TimeoutId id = MAX_TIMEOUTS;

	if (id == MAX_TIMEOUTS)
		id = RegisterTimeout(USER_TIMEOUT, cancel_query);
	return id;
}

/* Stop the timer and take back its cancel. Returns whether it had made one. */
static bool
end_deadline(void)
{
	disable_timeout(deadline_timer(), false);
	if (has_cancelled)
		QueryCancelPending = false;
	return has_cancelled;
}

/*
 * _query_within(milliseconds, query, argument) returns the query's one value,
 * or raises sqlclient_unable_to_establish_sqlconnection once the time is up.
 */
Datum
schemaevo_query_within(PG_FUNCTION_ARGS)
{
	MemoryContext context = CurrentMemoryContext;
	int milliseconds = PG_GETARG_INT32(0);
	char *value;

	calls_require_superuser();
	has_cancelled = false;
	PG_TRY();
	{
		enable_timeout_after(deadline_timer(), milliseconds);
		value = store_value(TEXT_ARGUMENT(1), 1, TEXT_ARGUMENT(2));
	}
	PG_CATCH();
	{
		if (!end_deadline() || geterrcode() != ERRCODE_QUERY_CANCELED)
			PG_RE_THROW();
		MemoryContextSwitchTo(context);
		FlushErrorState();
		ereport(ERROR,
				errcode(ERRCODE_SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION),
				errmsg("no answer came within %d ms", milliseconds));
	}
	PG_END_TRY();
	end_deadline();

	if (value == NULL)
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(cstring_to_text(value));
}
