/*
 * restore.c
 *	  Lets restore(), which is in SQL, reach the modules above.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"

#include "util/calls.h"
#include "util/role.h"
#include "util/store.h"
#include "kept/kept.h"

PG_FUNCTION_INFO_V1(schemaevo_join_parent_as);
PG_FUNCTION_INFO_V1(schemaevo_announce_restored);

static ApprovedRunner approved_runner = NULL;

/* Say how a restore runs a change that needs approval. Called once, at load. */
void
restore_register_runner(ApprovedRunner runner)
{
	Assert(approved_runner == NULL);
	approved_runner = runner;
}

/* Run a statement as a role, with the approval of the admin who restores. */
void
restore_run_approved(Oid role, const char *sql)
{
	Assert(approved_runner != NULL);
	role_enter_internal();
	role_lift_forced_security();
	approved_runner(GetUserNameFromId(role, false), sql);
	role_leave();
}

/* _join_parent_as(role_name, statement) */
Datum
schemaevo_join_parent_as(PG_FUNCTION_ARGS)
{
	calls_require_superuser();
	role_enter_internal();
	role_lift_forced_security();
	store_query("SELECT schemaevo._run_as($1, $2)", 2,
				NameStr(*PG_GETARG_NAME(0)),
				text_to_cstring(PG_GETARG_TEXT_PP(1)));
	role_leave();
	PG_RETURN_VOID();
}

/* _announce_restored(relid, column_name, new_name), with NULLs for a table. */
Datum
schemaevo_announce_restored(PG_FUNCTION_ARGS)
{
	calls_require_superuser();
	if (PG_ARGISNULL(1))
		listeners_tell(kept_moved, KEPT_TABLE_RESTORED, PG_GETARG_OID(0), NULL,
					   NULL);
	else
		listeners_tell(kept_moved, KEPT_COLUMN_RESTORED, PG_GETARG_OID(0),
					   text_to_cstring(PG_GETARG_TEXT_PP(1)),
					   text_to_cstring(PG_GETARG_TEXT_PP(2)));
	PG_RETURN_VOID();
}
