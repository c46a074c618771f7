/*
 * message.c
 *	  Statements that are run to apply a message from another database.
 *
 * If the gate holds such a statement, its proposal gets the message's id, by
 * which the next attempt finds it, and the mapping that the sender used.
 */
#include "postgres.h"

#include "fmgr.h"
#include "utils/builtins.h"

#include "util/calls.h"
#include "util/json.h"
#include "util/store.h"
#include "gate/message.h"

/* The arguments of _run_for_message(). */
enum
{
	ARG_ROLE_NAME,
	ARG_STATEMENT,
	ARG_SETTINGS,
	ARG_MESSAGE_ID,
	ARG_MAPPING,
	ARG_IS_REPLACEMENT
};

typedef struct Message
{
	const char *id;
	const char *statement;
	const char *mapping; /* JSON, or NULL to let the gate guess */
	bool is_replacement;
} Message;

PG_FUNCTION_INFO_V1(schemaevo_run_for_message);

/* The message that is being applied, or NULL. */
static const Message *current_message = NULL;

/*
 * The id of the message whose statement this is, or NULL. One that a trigger
 * runs meanwhile is no message's.
 */
const char *
message_id_of(const char *statement)
{
	Assert(statement != NULL);
	if (current_message == NULL ||
		strcmp(current_message->statement, statement) != 0)
		return NULL;
	return current_message->id;
}

/*
 * Adds "message_id" and "mapping" to the open object at the end of "json", if
 * the statement is a message's.
 */
void
message_add_to_request(StringInfo json, const char *statement)
{
	if (message_id_of(statement) == NULL)
		return;
	json_add(json, "message_id", current_message->id);
	if (current_message->mapping != NULL)
	{
		json_add_key(json, "mapping");
		appendStringInfoString(json, current_message->mapping);
	}
}

/*
 * Whether a message is being applied in which the sender saw no replacement.
 * Only the sender can tell: an UPDATE arrives as changed rows, or not at all.
 */
bool
message_denies_rename(void)
{
	return current_message != NULL && !current_message->is_replacement;
}

/*
 * Whether a message is being applied whose rename the sender found to be part
 * of a swap. It can't look ahead for that itself.
 */
bool
message_vouches_for_swap(void)
{
	return current_message != NULL && current_message->is_replacement;
}

static char *
json_argument(FunctionCallInfo fcinfo, int n)
{
	if (PG_ARGISNULL(n))
		return NULL;
	return JsonbToCString(NULL, &PG_GETARG_JSONB_P(n)->root, 0);
}

/*
 * _run_for_message(role_name, statement, settings, message_id, mapping,
 * is_replacement) runs one statement as _run_as() does. The settings and the
 * mapping may be NULL.
 */
Datum
schemaevo_run_for_message(PG_FUNCTION_ARGS)
{
	const Message *outer = current_message;
	Message message;

	calls_require_superuser();
	if (PG_ARGISNULL(ARG_ROLE_NAME) || PG_ARGISNULL(ARG_STATEMENT) ||
		PG_ARGISNULL(ARG_MESSAGE_ID))
		elog(ERROR, "a role, a statement and a message are required");
	message.id = DatumGetCString(
		DirectFunctionCall1(uuid_out, PG_GETARG_DATUM(ARG_MESSAGE_ID)));
	message.statement = text_to_cstring(PG_GETARG_TEXT_PP(ARG_STATEMENT));
	message.mapping = json_argument(fcinfo, ARG_MAPPING);
	message.is_replacement =
		!PG_ARGISNULL(ARG_IS_REPLACEMENT) && PG_GETARG_BOOL(ARG_IS_REPLACEMENT);

	current_message = &message;
	PG_TRY();
	{
		store_query("SELECT schemaevo._run_as($1::name, $2, $3::jsonb)", 3,
					NameStr(*PG_GETARG_NAME(ARG_ROLE_NAME)), message.statement,
					json_argument(fcinfo, ARG_SETTINGS));
	}
	PG_FINALLY();
	{
		current_message = outer;
	}
	PG_END_TRY();
	PG_RETURN_VOID();
}
