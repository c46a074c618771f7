/*
 * event_triggers.c
 *	  Tells an error in a user's event trigger from one in its statement.
 *
 * Nothing in an error says where it was raised. But the function manager
 * reports how each call of a watched function ends.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "util/calls.h"
#include "util/store.h"
#include "rebuild/event_triggers.h"

PG_FUNCTION_INFO_V1(schemaevo_watch_event_triggers);
PG_FUNCTION_INFO_V1(schemaevo_event_trigger_error);

/* An error may leave this set, which costs only a lookup for each function. */
static bool watching = false;

/* The reported calls that are running, counted from an event trigger's. */
static int depth = 0;

/* Of the latest error that has left an event trigger, or 0. */
static int error_code = 0;

/* Whether the function manager must report the calls of a function. */
bool
event_triggers_watch_function(Oid function)
{
	return watching && get_func_rettype(function) == EVENT_TRIGGEROID &&
		   get_func_namespace(function) !=
			   get_namespace_oid(SCHEMAEVO_NAME, true);
}

/* Hear that a call of any function starts, ends or fails. */
void
event_triggers_note_call(FmgrHookEventType event, Oid function)
{
	if (event == FHET_START)
	{
		if (depth > 0 || event_triggers_watch_function(function))
			depth++;
	}
	else if (depth > 0 && --depth == 0 && event == FHET_ABORT)
		error_code = geterrcode();
}

/* _watch_event_triggers() */
Datum
schemaevo_watch_event_triggers(PG_FUNCTION_ARGS)
{
	calls_require_superuser();
	watching = true;
	error_code = 0;
	PG_RETURN_VOID();
}

/* _event_trigger_error() */
Datum
schemaevo_event_trigger_error(PG_FUNCTION_ARGS)
{
	calls_require_superuser();
	watching = false;
	if (error_code == 0)
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(cstring_to_text(unpack_sql_state(error_code)));
}
