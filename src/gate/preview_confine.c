/*
 * preview_confine.c
 *	  Runs a proposal's code in another role's session, and leaves no trace.
 *
 * It runs as its author, in a read-only subtransaction that is rolled back.
 * That takes care of writes, settings and locks on tables. The few functions
 * whose effect on a session outlasts a rollback are refused.
 *
 * Any message may hold a value that the caller may not read, so the client is
 * sent none. client_min_messages would not do: it lets INFO through, and a
 * function can set it.
 */
#include "postgres.h"

#include "access/transam.h"
#include "access/xact.h"
#include "tcop/tcopprot.h"
#include "utils/lsyscache.h"

#include "util/role.h"
#include "gate/preview.h"

typedef struct Confined
{
	const Preview *preview;
	Attempt work;
	void *argument;
} Confined;

/* How the names of the refused functions begin. */
static const char *const refused_functions[] = {
	"pg_advisory_", "pg_try_advisory_",		   "pg_notify",
	"setseed",		"pg_logical_emit_message",
};

static bool is_confined = false;

/* Raises an error if confined code is about to call what it may not. */
void
preview_check_call(Oid function)
{
	char *name;

	if (!is_confined)
		return;

	/* PostgreSQL 15 lets a function RESET transaction_read_only. */
	if (!XactReadOnly)
		ereport(ERROR, errcode(ERRCODE_READ_ONLY_SQL_TRANSACTION),
				errmsg("cannot leave read-only mode in a preview"));
	if (function >= FirstGenbkiObjectId)
		return;
	name = get_func_name(function);
	for (size_t i = 0; i < lengthof(refused_functions); i++)
		if (strncmp(name, refused_functions[i], strlen(refused_functions[i])) ==
			0)
			ereport(ERROR, errcode(ERRCODE_READ_ONLY_SQL_TRANSACTION),
					errmsg("cannot execute %s() in a preview", name));
	pfree(name);
}

/*
 * Whether the statement itself would meet an error for the same row. The others
 * come of the confinement, or of the state of the server. A function may raise
 * a code of its own, so it is those that are listed.
 */
bool
preview_blames_row(const ErrorData *error)
{
	int category = ERRCODE_TO_CATEGORY(error->sqlerrcode);

	return !attempt_was_interrupted(error) &&
		   category != ERRCODE_INVALID_TRANSACTION_STATE &&
		   category != ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE &&
		   category != ERRCODE_SYNTAX_ERROR_OR_ACCESS_RULE_VIOLATION &&
		   category != ERRCODE_INVALID_SCHEMA_NAME &&
		   category != ERRCODE_INSUFFICIENT_RESOURCES &&
		   category != ERRCODE_CONNECTION_EXCEPTION &&
		   category != ERRCODE_SYSTEM_ERROR &&
		   category != ERRCODE_INTERNAL_ERROR;
}

/* End confined work, for a reason that has no value in it. Does not return. */
void
preview_give_up(Finding *finding, const char *format, ...)
{
	MemoryContext old = MemoryContextSwitchTo(finding->context);
	StringInfoData reason;
	int needed = 0;

	initStringInfo(&reason);
	do
	{
		va_list args;

		enlargeStringInfo(&reason, needed);
		va_start(args, format);
		needed = appendStringInfoVA(&reason, format, args);
		va_end(args);
	} while (needed > 0);
	finding->obstacle = reason.data;
	MemoryContextSwitchTo(old);
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg_internal("%s", reason.data));
}

static void
run_as_author(void *argument)
{
	Confined *confined = argument;

	XactReadOnly = true; /* until the subtransaction ends */
	role_enter(confined->preview->author, confined->preview->settings);
	confined->work(confined->argument);
	role_leave();
}

/* Its context may quote a value, and a function may have made up all of it. */
static void
raise_bare(const ErrorData *error)
{
	bool is_servers = error->context == NULL ||
					  (error->funcname != NULL &&
					   strcmp(error->funcname, "ProcessInterrupts") == 0);

	ereport(ERROR, errcode(error->sqlerrcode),
			is_servers ? errmsg_internal("%s", error->message) :
						 errmsg("a function of the proposal was interrupted"));
}

/*
 * Do the work as this file describes. Returns its error or NULL, but raises an
 * interruption. The error has a context only if a user's function was running.
 */
ErrorData *
preview_confine(const Preview *preview, Attempt work, void *argument)
{
	Confined confined = {preview, work, argument};
	MemoryContext context = CurrentMemoryContext;
	CommandDest destination = whereToSendOutput;
	bool was_confined = is_confined;
	ErrorData *volatile error = NULL;
	volatile bool was_raised = false;

	PG_TRY();
	{
		whereToSendOutput = DestNone;
		error_context_stack = NULL;
		is_confined = true;
		error = attempt_and_undo(run_as_author, &confined);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
		was_raised = true;
	}
	PG_END_TRY();
	whereToSendOutput = destination;
	is_confined = was_confined;

	if (error != NULL && (was_raised || attempt_was_interrupted(error)))
		raise_bare(error);
	return error;
}
