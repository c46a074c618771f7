/*
 * check.c
 *	  Runs a check as its author, and undoes whatever it did.
 *
 * pgTAP keeps its state in temporary tables, which a security-restricted
 * operation forbids. The restriction is there so that code can't leave traps
 * in the session. Here the rollback removes such tables, so it is lifted. A
 * rollback leaves prepared statements, so a check has only those that it makes,
 * and they are dropped after it.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "commands/prepare.h"
#include "executor/spi.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "parser/parser.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/array.h"
#include "utils/builtins.h"

#include "util/calls.h"
#include "util/names.h"
#include "util/role.h"
#include "downstream/downstream.h"
#include "downstream/trial.h"

typedef struct Check
{
	Oid author;
	const char *sql;
	const char *settings;
	ArrayBuildState *rows;
	List *prepared; /* names */
	bool lend_plan; /* call pgTAP's no_plan() before its statements */
	bool has_plan; /* pgTAP has started a test in this run */
} Check;

/* The temporary table that pgTAP creates when a test gives its plan. */
#define PGTAP_STATE_TABLE "__tcache__"

PG_FUNCTION_INFO_V1(schemaevo_run_check);

static Check *current_check = NULL;

static void
note_prepared(Check *check, const char *name)
{
	MemoryContext outer = MemoryContextSwitchTo(check->rows->mcontext);

	if (FetchPreparedStatement(name, false) == NULL)
		check->prepared = lappend(check->prepared, pstrdup(name));
	MemoryContextSwitchTo(outer);
}

static void
require_own(const Check *check, const char *name)
{
	if (!names_contain(check->prepared, name))
		ereport(
			ERROR, errcode(ERRCODE_UNDEFINED_PSTATEMENT),
			errmsg("statement \"%s\" was not prepared by this check", name));
}

static void
vet_command(Check *check, Node *command)
{
	if (command == NULL)
		return;
	if (IsA(command, Query))
		vet_command(check, ((Query *) command)->utilityStmt);
	else if (IsA(command, ExplainStmt))
		vet_command(check, ((ExplainStmt *) command)->query);
	else if (IsA(command, CreateTableAsStmt))
		vet_command(check, ((CreateTableAsStmt *) command)->query);
	else if (IsA(command, CreateStmt))
		check->has_plan |= strcmp(((CreateStmt *) command)->relation->relname,
								  PGTAP_STATE_TABLE) == 0;
	else if (IsA(command, PrepareStmt))
		note_prepared(check, ((PrepareStmt *) command)->name);
	else if (IsA(command, ExecuteStmt))
		require_own(check, ((ExecuteStmt *) command)->name);
	else if (IsA(command, DeallocateStmt) &&
			 ((DeallocateStmt *) command)->name != NULL)
		require_own(check, ((DeallocateStmt *) command)->name);
	else if (IsA(command, DeallocateStmt) || IsA(command, ClosePortalStmt) ||
			 IsA(command, DiscardStmt))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("cannot execute %s within a check",
					   CreateCommandName(command)));
}

/* Raise an error if a check is running, and may not run this command. */
void
check_vet_command(Node *command)
{
	if (current_check != NULL)
		vet_command(current_check, command);
}

static void
run_statement(Check *check, const RawStmt *statement)
{
	const char *start = check->sql + statement->stmt_location;

	/* A pgTAP script usually has its own BEGIN and ROLLBACK. */
	if (IsA(statement->stmt, TransactionStmt))
		return;
	if (SPI_execute(statement->stmt_len ? pnstrdup(start, statement->stmt_len) :
										  start,
					false, 0) < 0)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("a check cannot copy to or from the client"));
	if (SPI_tuptable == NULL || SPI_tuptable->tupdesc->natts == 0)
		return;
	for (uint64 i = 0; i < SPI_processed; i++)
	{
		char *value =
			SPI_getvalue(SPI_tuptable->vals[i], SPI_tuptable->tupdesc, 1);

		accumArrayResult(check->rows,
						 value ? CStringGetTextDatum(value) : (Datum) 0,
						 value == NULL, TEXTOID, check->rows->mcontext);
	}
}

static void
run_check(void *argument)
{
	Check *check = argument;
	Oid user;
	int outer_context;
	ListCell *cell;

	GetUserIdAndSecContext(&user, &outer_context);
	role_enter(check->author, check->settings);
	SetUserIdAndSecContext(check->author,
						   outer_context | SECURITY_LOCAL_USERID_CHANGE);
	SPI_connect();
	if (check->lend_plan)
		(void) SPI_execute("SELECT FROM no_plan()", false, 0);
	foreach(cell, raw_parser(check->sql, RAW_PARSE_DEFAULT))
		run_statement(check, lfirst(cell));
	SPI_finish();
	role_leave();
}

/* Runs the check from its start, and returns its error or NULL. */
static ErrorData *
try_check(Check *check)
{
	Check *outer = current_check;
	ErrorData *volatile error = NULL;

	check->rows = initArrayResult(TEXTOID, CurrentMemoryContext, false);
	check->prepared = NIL;
	current_check = check;
	PG_TRY();
	{
		error = trial_run(run_check, check);
	}
	PG_FINALLY();
	{
		ListCell *cell;

		current_check = outer;
		foreach(cell, check->prepared)
			DropPreparedStatement(lfirst(cell), false);
	}
	PG_END_TRY();
	return error;
}

/* Without a plan, pgTAP's tests raise an error or miss its temporary tables. */
static bool
may_need_plan(const Check *check, const ErrorData *error)
{
	return !check->has_plan && (error->sqlerrcode == ERRCODE_RAISE_EXCEPTION ||
								error->sqlerrcode == ERRCODE_UNDEFINED_TABLE);
}

/*
 * _run_check(author, sql, settings) returns the first column of every
 * statement, or raises the check's error. Nothing that it did stays. A check
 * may use pgTAP's tests without giving a plan.
 */
Datum
schemaevo_run_check(PG_FUNCTION_ARGS)
{
	Check *check = palloc0(sizeof(Check));
	ErrorData *error;

	calls_require_superuser();
	check->author = get_role_oid(NameStr(*PG_GETARG_NAME(0)), false);
	check->sql = text_to_cstring(PG_GETARG_TEXT_PP(1));
	check->settings = JsonbToCString(NULL, &PG_GETARG_JSONB_P(2)->root, 0);

	error = try_check(check);
	if (error != NULL && may_need_plan(check, error))
	{
		ErrorData *with_plan;

		check->lend_plan = true;
		with_plan = try_check(check);

		/* Where pgTAP is not within its reach, the first error stands. */
		if (check->has_plan)
			error = with_plan;
	}
	if (error != NULL)
		ReThrowError(error);
	return makeArrayResult(check->rows, CurrentMemoryContext);
}
