/*
 * inert.c
 *	  Refuses to evaluate function calls while other people's SQL is parsed.
 */
#include "postgres.h"

#include "utils/lsyscache.h"

#include "util/inert.h"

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
