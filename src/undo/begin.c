/*
 * begin.c
 *	  begin_undo(), with which an undo script starts its transaction.
 *
 * The script could not close its own window: a swap is judged as the
 * transaction commits, after its last statement.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "util/settings.h"
#include "util/store.h"
#include "util/xact.h"
#include "change/keep_all.h"
#include "undo/entry.h"

PG_FUNCTION_INFO_V1(schemaevo_begin_undo);

/* The names of the roles whose windows end with this transaction. */
static XactStack windows;

/* begin_undo(reason) */
Datum
schemaevo_begin_undo(PG_FUNCTION_ARGS)
{
	char *role;

	if (schemaevo_mode != MODE_ENFORCE)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot undo unless schemaevo.mode is \"enforce\""),
				errdetail("In this mode nothing would be kept."));
	role = store_value("SELECT schemaevo._open_window_for_undo($1)", 1,
					   PG_ARGISNULL(0) ? NULL :
										 text_to_cstring(PG_GETARG_TEXT_PP(0)));
	if (role != NULL)
		xact_push(&windows, MemoryContextStrdup(CurTransactionContext, role));
	keep_all_begin();
	PG_RETURN_VOID();
}

/* Whether begin_undo() has opened a window that is still to be closed. */
bool
begin_has_window(void)
{
	return xact_top(&windows) != NULL;
}

/* Close those. Call it last before the commit. */
void
begin_close_windows(void)
{
	while (begin_has_window())
		store_query("SELECT schemaevo._close_window($1, 'the undo has ended')",
					1, xact_pop(&windows));
}
