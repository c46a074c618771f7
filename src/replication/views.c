/*
 * views.c
 *	  Lets a target's own views outlast a change that its source made without
 *	  knowing of them.
 */
#include "postgres.h"

#include "utils/array.h"

#include "util/calls.h"
#include "rebuild/views.h"
#include "kept/kept.h"
#include "replication/replication.h"

PG_FUNCTION_INFO_V1(schemaevo_take_down_views);
PG_FUNCTION_INFO_V1(schemaevo_put_back_views);

/* _take_down_views(views) returns what _put_back_views() needs. */
Datum
schemaevo_take_down_views(PG_FUNCTION_ARGS)
{
	ArrayIterator each =
		array_create_iterator(PG_GETARG_ARRAYTYPE_P(0), 0, NULL);
	List *views = NIL;
	Datum view;
	bool isnull;

	calls_require_superuser();
	while (array_iterate(each, &view, &isnull))
		if (!isnull)
			views = lappend_oid(views, DatumGetObjectId(view));
	PG_RETURN_TEXT_P(cstring_to_text(clear_views(views)));
}

/* _put_back_views(steps) makes the views again, or raises the first failure. */
Datum
schemaevo_put_back_views(PG_FUNCTION_ARGS)
{
	RebuildFailure *failure;

	calls_require_superuser();
	failure = views_put_back(TEXT_ARGUMENT(0));
	if (failure != NULL)
		ereport(ERROR, errcode(failure->sqlerrcode),
				errmsg("cannot rebuild %s: %s", failure->what, failure->why));
	PG_RETURN_VOID();
}
