/*
 * inert.c
 *	  Refuses to evaluate function calls while other people's SQL is parsed.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_proc.h"
#include "utils/lsyscache.h"

#include "util/inert.h"

/* Which functions may be called. Each is stricter than the one before. */
typedef enum Callable
{
	CALLABLE_ANY,
	CALLABLE_IMMUTABLE_BUILTIN,
	CALLABLE_NONE
} Callable;

static Callable callable = CALLABLE_ANY;

/* Raises an error if the server is about to call a function that it may not. */
void
inert_check_call(Oid function)
{
	if (callable == CALLABLE_ANY ||
		(callable == CALLABLE_IMMUTABLE_BUILTIN &&
		 function < FirstGenbkiObjectId &&
		 func_volatile(function) == PROVOLATILE_IMMUTABLE))
		return;
	ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("resolving it would run function \"%s\"",
				   get_func_name(function)));
}

static void
run_with(Callable limit, void (*work)(void *argument), void *argument)
{
	Callable outer = callable;

	callable = Max(outer, limit);
	PG_TRY();
	{
		work(argument);
	}
	PG_FINALLY();
	{
		callable = outer;
	}
	PG_END_TRY();
}

/* Does the work, during which evaluating any function call is an error. */
void
inert_run(void (*work)(void *argument), void *argument)
{
	run_with(CALLABLE_NONE, work, argument);
}

/* The same, but the work may fold calls of the server's immutable functions. */
void
inert_run_folding(void (*work)(void *argument), void *argument)
{
	run_with(CALLABLE_IMMUTABLE_BUILTIN, work, argument);
}
