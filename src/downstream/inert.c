/*
 * inert.c
 *	  Refuses to evaluate function calls while other people's SQL is parsed.
 */
#include "postgres.h"

#include "executor/spi.h"
#include "fmgr.h"
#include "parser/parser.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"

#include "util/calls.h"
#include "downstream/downstream.h"
#include "downstream/inert.h"

PG_FUNCTION_INFO_V1(schemaevo_run_inert);

static bool inert = false;

/* Raises an error if the server is about to call a function in inert_run(). */
void
inert_check_call(Oid function)
{
	if (inert)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("resolving it would run function \"%s\"",
					   get_func_name(function)));
}

/* Does the work, during which evaluating any function call is an error. */
void
inert_run(void (*work)(void *argument), void *argument)
{
	bool outer = inert;

	inert = true;
	PG_TRY();
	{
		work(argument);
	}
	PG_FINALLY();
	{
		inert = outer;
	}
	PG_END_TRY();
}

static void
run_statement(void *sql)
{
	if (list_length(raw_parser(sql, RAW_PARSE_DEFAULT)) != 1)
		elog(ERROR, "expected a single statement: %s", (char *) sql);
	SPI_connect();
	if (SPI_execute(sql, false, 0) != SPI_OK_UTILITY)
		elog(ERROR, "could not run: %s", (char *) sql);
	SPI_finish();
}

/* _run_inert(statement, search_path): DDL, with the caller's rights. */
Datum
schemaevo_run_inert(PG_FUNCTION_ARGS)
{
	int level;

	calls_require_superuser();
	level = NewGUCNestLevel();
	(void) set_config_option("search_path",
							 text_to_cstring(PG_GETARG_TEXT_PP(1)), PGC_USERSET,
							 PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
	inert_run(run_statement, text_to_cstring(PG_GETARG_TEXT_PP(0)));
	AtEOXact_GUC(false, level);
	PG_RETURN_VOID();
}
