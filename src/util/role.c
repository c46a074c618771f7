/*
 * role.c
 *	  Switches of role and settings, undone on the way out or by an abort.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_authid.h"
#include "miscadmin.h"
#include "parser/parser.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/jsonb.h"
#include "utils/memutils.h"

#include "util/compat.h"
#include "util/json.h"
#include "util/role.h"
#include "util/statement.h"
#include "util/xact.h"

typedef struct RoleSwitch
{
	Oid saved_user;
	int saved_context;
	int guc_level;
	bool internal;
	bool elevated;
	Oid caller;
	const Node *ungated;
} RoleSwitch;

/* Values are kept as text, so their formats must not follow the session's. */
static const char *const internal_settings[][2] = {
	{"search_path", "pg_catalog, pg_temp"},
	{"DateStyle", "ISO"},
	{"IntervalStyle", "postgres"},
	{"extra_float_digits", "3"},
	{"bytea_output", "hex"},
	{"standard_conforming_strings", "on"},
	{"array_nulls", "on"},
	{"quote_all_identifiers", "off"},
	{"transform_null_equals", "off"},
	{"xmloption", "content"},
	{"jit", "off"},
};

static const char *const author_settings[] = {
	"TimeZone",
	"DateStyle",
	"IntervalStyle",
	"extra_float_digits",
	"bytea_output",
	"lc_monetary",
	"lc_numeric",
	"lc_time",
	"standard_conforming_strings",
	"transform_null_equals",
	"array_nulls",
};

static XactStack switches;

static void
set_local(const char *name, const char *value)
{
	(void) set_config_option(name, value, PGC_USERSET, PGC_S_SESSION,
							 GUC_ACTION_SAVE, true, 0, false);
}

static void
switch_to(Oid role, bool internal)
{
	RoleSwitch *entry =
		MemoryContextAllocZero(CurTransactionContext, sizeof(RoleSwitch));

	entry->internal = internal;
	entry->caller = role_caller();
	GetUserIdAndSecContext(&entry->saved_user, &entry->saved_context);
	entry->guc_level = NewGUCNestLevel();
	xact_push(&switches, entry);

	SetUserIdAndSecContext(role,
						   entry->saved_context | SECURITY_LOCAL_USERID_CHANGE |
							   (internal ? 0 : SECURITY_RESTRICTED_OPERATION));
}

static void
apply_internal_settings(void)
{
	for (size_t i = 0; i < lengthof(internal_settings); i++)
		set_local(internal_settings[i][0], internal_settings[i][1]);
}

/*
 * Become a superuser, with search_path = pg_catalog and canonical output
 * formats. DDL is not gated. Never evaluate a user's expression here, and
 * never plan a query over a user's table: planning folds index expressions.
 */
void
role_enter_internal(void)
{
	switch_to(BOOTSTRAP_SUPERUSERID, true);
	apply_internal_settings();
}

static void
apply_stored_setting(Jsonb *settings, const char *name)
{
	char *value = json_get(settings, name);

	if (value != NULL)
		set_local(name, value);
}

/*
 * Become the role in a security-restricted operation and a settings level of
 * its own. "settings" is what role_settings() returned to the author of stored
 * SQL; NULL gives the internal settings. DDL is gated as the role's own.
 */
void
role_enter(Oid role, const char *settings)
{
	Assert(OidIsValid(role));
	switch_to(role, false);
	apply_internal_settings();
	if (settings != NULL)
	{
		Jsonb *stored = json_parse(settings);

		apply_stored_setting(stored, "search_path");
		for (size_t i = 0; i < lengthof(author_settings); i++)
			apply_stored_setting(stored, author_settings[i]);
	}
}

/*
 * Until the latest switch is undone, let owners see all their tables' rows. The
 * server validates a foreign key with a query, and FORCE ROW LEVEL SECURITY
 * would hide rows from that. An owner may turn FORCE off, so it gains nothing.
 */
void
role_lift_forced_security(void)
{
	Oid user;
	int context;

	Assert(xact_top(&switches) != NULL);
	GetUserIdAndSecContext(&user, &context);
	SetUserIdAndSecContext(user, context | SECURITY_NOFORCE_RLS);
}

/* Undo the latest switch, and any setting that was changed under it. */
void
role_leave(void)
{
	RoleSwitch *entry = xact_pop(&switches);

	Assert(entry != NULL);
	AtEOXact_GUC(false, entry->guc_level);
	SetUserIdAndSecContext(entry->saved_user, entry->saved_context);
	pfree(entry);
}

/*
 * Whether the rights of role_enter_internal() are in force. The server
 * switches to a table's owner to build its indexes. That owner's code is not
 * ours, hence the test of the current user.
 */
bool
role_is_internal(void)
{
	RoleSwitch *current = xact_top(&switches);

	return current != NULL && current->internal &&
		   GetUserId() == BOOTSTRAP_SUPERUSERID;
}

/* The current user, or when internal, the one that we are working for. */
Oid
role_caller(void)
{
	RoleSwitch *current = xact_top(&switches);

	return role_is_internal() ? current->caller : GetUserId();
}

/* The name of that role. */
char *
role_caller_name(void)
{
	return GetUserNameFromId(role_caller(), false);
}

/* The present settings that decide what SQL means, as a JSON object. */
char *
role_settings(void)
{
	StringInfoData json;

	initStringInfo(&json);
	appendStringInfoChar(&json, '{');
	json_add(&json, "search_path", namespace_search_path);
	for (size_t i = 0; i < lengthof(author_settings); i++)
		json_add(&json, author_settings[i],
				 GetConfigOption(author_settings[i], false, false));
	appendStringInfoChar(&json, '}');
	return json.data;
}

static void
apply_ddl_settings(const char *search_path)
{
	set_local("client_min_messages", "warning");

	/* A function's body was written for its callers' search path. */
	set_local("check_function_bodies", "off");
	if (search_path != NULL)
		set_local("search_path", search_path);
}

/*
 * Run one statement of the extension's own making, with the role's rights and
 * no more. The gate lets that statement by, but not DDL in any function that
 * it calls. The search path may be NULL. To act for an object's owner, use
 * owner_run().
 */
void
role_run_ungated(Oid role, const char *sql, const char *search_path)
{
	List *parsed;
	RoleSwitch *current;

	role_enter(role, NULL);
	apply_ddl_settings(search_path);
	parsed = raw_parser(sql, RAW_PARSE_DEFAULT);
	if (list_length(parsed) != 1)
		elog(ERROR, "expected a single statement: %s", sql);
	current = xact_top(&switches);
	current->ungated = linitial_node(RawStmt, parsed)->stmt;
	if (IsA(current->ungated, AlterTableStmt))
		role_lift_forced_security();

	SPI_connect();
	if (SPI_execute(sql, false, 0) < 0)
		elog(ERROR, "could not run: %s", sql);
	SPI_finish();
	role_leave();
}

/* Code that runs while a view is being made could make a table of its name. */
static bool
is_same_statement(const Node *raw, const Node *statement)
{
	const CreateTableAsStmt *ours = (const CreateTableAsStmt *) raw;
	const CreateTableAsStmt *running = (const CreateTableAsStmt *) statement;

	return nodeTag(raw) == nodeTag(statement) &&
		   statement_is_source_of(raw, statement) &&
		   (!IsA(raw, CreateTableAsStmt) ||
			(ours->objtype == running->objtype &&
			 ours->into->skipData == running->into->skipData));
}

/*
 * Whether the gate should let a statement by as the extension's own. With
 * NULL, whether any such work is running.
 */
bool
role_is_ungated(const Node *statement)
{
	RoleSwitch *current = xact_top(&switches);

	if (role_is_internal() || role_is_elevated())
		return true;
	return current != NULL && current->ungated != NULL &&
		   (statement == NULL ||
			is_same_statement(current->ungated, statement));
}

/*
 * Become a superuser for DDL that the gate lets by, with the settings of
 * role_run_ungated(). The caller must keep users' code from running for as long
 * as role_is_elevated(); see rebuild/owner.c.
 */
void
role_enter_elevated(const char *search_path)
{
	RoleSwitch *entry;

	role_enter(BOOTSTRAP_SUPERUSERID, NULL);
	apply_ddl_settings(search_path);
	entry = xact_top(&switches);
	entry->elevated = true;

	/*
	 * role_is_elevated() takes this flag as the sign of a switch by the server.
	 */
	SetUserIdAndSecContext(
		BOOTSTRAP_SUPERUSERID,
		(entry->saved_context | SECURITY_LOCAL_USERID_CHANGE) &
			~SECURITY_RESTRICTED_OPERATION);
}

/*
 * Whether the rights of role_enter_elevated() are in force. They are not while
 * the server has switched to a table's owner, as it does to build an index, nor
 * in what that owner's functions call.
 */
bool
role_is_elevated(void)
{
	RoleSwitch *current = xact_top(&switches);

	return current != NULL && current->elevated &&
		   GetUserId() == BOOTSTRAP_SUPERUSERID &&
		   !InSecurityRestrictedOperation();
}
