/*
 * calls.c
 *	  Entry points through which SQL functions change roles.
 *
 * SECURITY DEFINER would hide who the caller is: the session's role is not the
 * answer when an admin is running another role's stored SQL. So a public
 * function f is declared with one of the entry points here, which notes
 * the caller and runs _f, of the same signature, with internal rights.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "util/calls.h"
#include "util/compat.h"
#include "util/json.h"
#include "util/lock.h"
#include "util/rights.h"
#include "util/role.h"
#include "util/store.h"

PG_FUNCTION_INFO_V1(schemaevo_for_admins);
PG_FUNCTION_INFO_V1(schemaevo_locking_for_admins);
PG_FUNCTION_INFO_V1(schemaevo_for_any_admin);
PG_FUNCTION_INFO_V1(schemaevo_locking_for_any_admin);
PG_FUNCTION_INFO_V1(schemaevo_locking_internal);
PG_FUNCTION_INFO_V1(schemaevo_for_anyone);
PG_FUNCTION_INFO_V1(schemaevo_caller);
PG_FUNCTION_INFO_V1(schemaevo_caller_settings);
PG_FUNCTION_INFO_V1(schemaevo_run_as);
PG_FUNCTION_INFO_V1(schemaevo_run_ungated);

/* Of the innermost public call, from before it switched them. */
static const char *caller_settings = NULL;

static void
refuse_call(const char *function)
{
	ereport(
		ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
		errmsg("permission denied for function schemaevo.%s", function),
		rights_is_any_admin(role_caller()) ?
			errdetail("It is for admins that are not limited to a scope.") :
			errdetail(
				"It is for superusers and roles given schemaevo.grant_admin()."));
}

/*
 * Raise an error, naming a public function, unless the caller is an admin of
 * everything.
 */
void
calls_require_admin(const char *function)
{
	if (!rights_is_admin(role_caller()))
		refuse_call(function);
}

/* The same, but the admin of a scope will do. Then see _require_scope(). */
void
calls_require_any_admin(const char *function)
{
	if (!rights_is_any_admin(role_caller()))
		refuse_call(function);
}

/*
 * Raise an error unless the current user is a superuser. Each internal function
 * in C that writes or runs anything starts with this, so that a GRANT ON ALL
 * FUNCTIONS does not open it.
 */
void
calls_require_superuser(void)
{
	if (!superuser())
		ereport(
			ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg("permission denied for an internal function of schemaevo"));
}

/* Raise an error unless a procedure has been called where it can commit. */
void
calls_require_own_transactions(FunctionCallInfo fcinfo, const char *procedure)
{
	if (fcinfo->context == NULL || !IsA(fcinfo->context, CallContext) ||
		((CallContext *) fcinfo->context)->atomic || IsSubTransaction())
		ereport(
			ERROR, errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
			errmsg("schemaevo.%s cannot run inside a transaction block",
				   procedure),
			errdetail("It commits after each batch."),
			errhint(
				"Send the CALL on its own with autocommit on, and not from a function or an exception block."));
	PreventCommandIfReadOnly(procedure);
}

static FmgrInfo *
find_body(FmgrInfo *entry)
{
	if (entry->fn_extra == NULL)
	{
		char *name = psprintf("_%s", get_func_name(entry->fn_oid));
		Oid *types;
		int nargs;
		Oid result = get_func_signature(entry->fn_oid, &types, &nargs);
		Oid body = GetSysCacheOid3(
			PROCNAMEARGSNSP, Anum_pg_proc_oid, CStringGetDatum(name),
			PointerGetDatum(buildoidvector(types, nargs)),
			ObjectIdGetDatum(store_namespace()));
		FmgrInfo *info = MemoryContextAlloc(entry->fn_mcxt, sizeof(FmgrInfo));

		if (!OidIsValid(body) || get_func_rettype(body) != result)
			elog(ERROR, "function schemaevo.%s is missing", name);
		fmgr_info_cxt(body, info, entry->fn_mcxt);
		info->fn_expr = entry->fn_expr;
		entry->fn_extra = info;
	}
	return entry->fn_extra;
}

static Datum
call_body(FunctionCallInfo fcinfo)
{
	FmgrInfo *entry = fcinfo->flinfo;
	FmgrInfo *body = find_body(entry);
	const char *outer_settings = caller_settings;
	Datum result;

	if (!role_is_internal())
	{
		store_check_version();
		caller_settings = role_settings();
	}
	PG_TRY();
	{
		role_enter_internal();
		fcinfo->flinfo = body;
		result = FunctionCallInvoke(fcinfo);
		role_leave();
	}
	PG_FINALLY();
	{
		fcinfo->flinfo = entry;
		caller_settings = outer_settings;
	}
	PG_END_TRY();
	return result;
}

/* The entry point of a public function that only admins may call. */
Datum
schemaevo_for_admins(PG_FUNCTION_ARGS)
{
	calls_require_admin(get_func_name(fcinfo->flinfo->fn_oid));
	return call_body(fcinfo);
}

/* The same for one whose body holds the admin of a scope to that scope. */
Datum
schemaevo_for_any_admin(PG_FUNCTION_ARGS)
{
	calls_require_any_admin(get_func_name(fcinfo->flinfo->fn_oid));
	return call_body(fcinfo);
}

typedef struct Call
{
	FunctionCallInfo fcinfo;
	Datum result;
} Call;

static void
run_call(void *argument)
{
	Call *call = argument;

	call->result = call_body(call->fcinfo);
}

static Datum
call_body_retrying(FunctionCallInfo fcinfo)
{
	Call call = {fcinfo, (Datum) 0};

	Assert(!fcinfo->flinfo->fn_retset);
	lock_retrying(run_call, &call);
	return call.result;
}

/*
 * schemaevo_for_admins() for a function that locks users' tables, and returns
 * no set. Its body may be undone and run again; see lock_retrying().
 */
Datum
schemaevo_locking_for_admins(PG_FUNCTION_ARGS)
{
	calls_require_admin(get_func_name(fcinfo->flinfo->fn_oid));
	return call_body_retrying(fcinfo);
}

/* Likewise schemaevo_for_any_admin(). */
Datum
schemaevo_locking_for_any_admin(PG_FUNCTION_ARGS)
{
	calls_require_any_admin(get_func_name(fcinfo->flinfo->fn_oid));
	return call_body_retrying(fcinfo);
}

/* The entry point of an internal function of that kind. */
Datum
schemaevo_locking_internal(PG_FUNCTION_ARGS)
{
	calls_require_superuser();
	return call_body_retrying(fcinfo);
}

/* The entry point of a public function whose body does its own checks. */
Datum
schemaevo_for_anyone(PG_FUNCTION_ARGS)
{
	return call_body(fcinfo);
}

/* _caller(): the role that internal code is working for. */
Datum
schemaevo_caller(PG_FUNCTION_ARGS)
{
	return DirectFunctionCall1(namein, CStringGetDatum(role_caller_name()));
}

/* _caller_settings(): that role's search path, time zone and formats. */
Datum
schemaevo_caller_settings(PG_FUNCTION_ARGS)
{
	bool saved = role_is_internal() && caller_settings != NULL;

	PG_RETURN_JSONB_P(json_parse(saved ? caller_settings : role_settings()));
}

static Oid
role_argument(FunctionCallInfo fcinfo)
{
	calls_require_superuser();
	if (PG_ARGISNULL(0) || PG_ARGISNULL(1))
		elog(ERROR, "a role and a statement are required");
	return get_role_oid(NameStr(*PG_GETARG_NAME(0)), false);
}

/* _run_as(role_name, statement, settings, argument) */
Datum
schemaevo_run_as(PG_FUNCTION_ARGS)
{
	Oid role = role_argument(fcinfo);
	char *sql = text_to_cstring(PG_GETARG_TEXT_PP(1));
	char *settings = NULL;
	Oid type = JSONBOID;
	Datum argument = PG_GETARG_DATUM(3);
	ArrayBuildState *rows =
		initArrayResult(TEXTOID, CurrentMemoryContext, false);
	int status;

	if (!PG_ARGISNULL(2))
		settings = JsonbToCString(NULL, &PG_GETARG_JSONB_P(2)->root, 0);

	role_enter(role, settings);
	SPI_connect();
	status = SPI_execute_with_args(sql, PG_ARGISNULL(3) ? 0 : 1, &type,
								   &argument, NULL, false, 0);
	if (status < 0)
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg(
				"stored SQL cannot control transactions or copy to or from the client"));
	for (uint64 i = 0; SPI_tuptable != NULL && i < SPI_processed; i++)
	{
		char *value =
			SPI_getvalue(SPI_tuptable->vals[i], SPI_tuptable->tupdesc, 1);

		accumArrayResult(rows, value ? CStringGetTextDatum(value) : (Datum) 0,
						 value == NULL, TEXTOID, rows->mcontext);
	}
	SPI_finish();
	role_leave();
	return makeArrayResult(rows, CurrentMemoryContext);
}

/* _run_ungated(role_name, statement, search_path) */
Datum
schemaevo_run_ungated(PG_FUNCTION_ARGS)
{
	Oid role = role_argument(fcinfo);

	role_run_ungated(role, text_to_cstring(PG_GETARG_TEXT_PP(1)),
					 PG_ARGISNULL(2) ? NULL :
									   text_to_cstring(PG_GETARG_TEXT_PP(2)));
	PG_RETURN_VOID();
}
