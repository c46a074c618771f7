/*
 * inert.c
 *	  Runs a consumer's statement without evaluating any function call.
 */
#include "postgres.h"

#include "fmgr.h"
#include "utils/acl.h"
#include "utils/builtins.h"

#include "util/calls.h"
#include "util/inert.h"
#include "rebuild/owner.h"

PG_FUNCTION_INFO_V1(schemaevo_run_inert);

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
