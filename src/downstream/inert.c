/*
 * inert.c
 *	  Refuses to evaluate function calls while other people's SQL is parsed.
 */
#include "postgres.h"

#include "fmgr.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "util/calls.h"
#include "rebuild/owner.h"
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
run_as_owner(void *argument)
{
	FunctionCallInfo fcinfo = argument;

	owner_run(get_role_oid(NameStr(*PG_GETARG_NAME(0)), false),
			  text_to_cstring(PG_GETARG_TEXT_PP(1)),
			  text_to_cstring(PG_GETARG_TEXT_PP(2)));
}

/*
 * _run_inert(role_name, statement, search_path) is _run_as_owner() within
 * inert_run().
 */
Datum
schemaevo_run_inert(PG_FUNCTION_ARGS)
{
	calls_require_superuser();
	inert_run(run_as_owner, fcinfo);
	PG_RETURN_VOID();
}
