/*
 * settings.c
 *	  Applies a script's changes to the settings that verdicts depend on.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/guc.h"

#include "util/names.h"
#include "explain/settings.h"
#include "explain/simulate.h"
#include "explain/uncertain.h"

/*
 * The third and fourth are how statement_is_from_restore() recognizes a dump.
 * The role changes only for a live script.
 */
static const char *const applied[] = {
	"search_path", "timezone", "check_function_bodies", "row_security", "role"};

static int guc_level;

/* What a SET LOCAL gives way to. */
static char *after_commit[lengthof(applied)];

static void
remember(size_t index)
{
	after_commit[index] =
		pstrdup(GetConfigOption(applied[index], false, false));
}

static bool
is_role(size_t index)
{
	return strcmp(applied[index], "role") == 0;
}

static void
assign(size_t index, const char *value)
{
	if (is_role(index) && !sketch->is_live)
		return;
	(void) set_config_option(applied[index], value, PGC_USERSET, PGC_S_SESSION,
							 GUC_ACTION_SAVE, true, 0, false);
	if (is_role(index))
		sketch->role = GetUserId();
}

static bool
is_role_setting(const char *name)
{
	return pg_strcasecmp(name, "role") == 0 ||
		   pg_strcasecmp(name, "session_authorization") == 0;
}

/* Whether the gate might judge by other rules once this setting has changed. */
static bool
switches_gate(const char *name)
{
	return pg_strcasecmp(name, "schemaevo.mode") == 0 ||
		   pg_strcasecmp(name, "event_triggers") == 0;
}

/* Whether a live script may get past a refusal once this one has. */
static bool
bends_gate(const char *name)
{
	return pg_strcasecmp(name, "schemaevo.approval_wait") == 0 ||
		   pg_strcasecmp(name, "schemaevo.large_table") == 0 ||
		   pg_strcasecmp(name, "row_security") == 0; /* a dump may follow */
}

/*
 * RESET ROLE goes back to the session's user. For a script that another role
 * will run, that is taken to be the role itself.
 */
static void
set_role(const char *name)
{
	if (name == NULL || strcmp(name, "none") == 0)
	{
		if (sketch->role != GetUserId())
			return;
		name = GetUserNameFromId(GetSessionUserId(), false);
	}
	if (!names_contain(sketch->other_roles, name))
		sketch->other_roles = lappend(sketch->other_roles, pstrdup(name));
}

/* A NULL name means all, and a NULL value the default, as in RESET ALL. */
static void
set(const char *name, const char *value, bool is_local)
{
	if (name != NULL && is_role_setting(name) && !sketch->is_live)
		set_role(value);
	else if (name != NULL && pg_strcasecmp(name, "session_authorization") == 0)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot look ahead past SET SESSION AUTHORIZATION"));
	if (sketch->is_live && (name == NULL || bends_gate(name)))
		uncertain_add_everything();
	if (name != NULL && switches_gate(name))
		uncertain_add_everything();

	for (size_t i = 0; i < lengthof(applied); i++)
		if (name ? pg_strcasecmp(name, applied[i]) == 0 : !is_role(i))
		{
			assign(i, value);
			if (!is_local)
				remember(i);
		}
}

/* Whether a verdict can depend on a setting. */
bool
settings_matter(const char *name)
{
	for (size_t i = 0; i < lengthof(applied); i++)
		if (pg_strcasecmp(name, applied[i]) == 0)
			return true;
	return is_role_setting(name) || switches_gate(name);
}

static union ValUnion *
constant(Node *node, NodeTag type)
{
	A_Const *literal = (A_Const *) node;

	if (IsA(node, A_Const) && !literal->isnull &&
		nodeTag(&literal->val) == type)
		return &literal->val;
	return NULL;
}

/* Whether a query is sure to make a call: SELECT call(...), and no more. */
static bool
is_called_once(const FuncCall *call, const Node *query)
{
	const SelectStmt *select = (const SelectStmt *) query;
	ListCell *cell;

	if (!IsA(query, SelectStmt) || select->fromClause != NIL ||
		select->whereClause != NULL || select->limitCount != NULL)
		return false;
	foreach(cell, select->targetList)
		if (lfirst_node(ResTarget, cell)->val == (const Node *) call)
			return true;
	return false;
}

/*
 * Starts a script. The settings really change from here on, until
 * settings_end() or an abort. The current memory context must outlast the
 * script.
 */
void
settings_begin(void)
{
	guc_level = NewGUCNestLevel();
	for (size_t i = 0; i < lengthof(applied); i++)
		remember(i);
}

/* Simulates a VariableSetStmt. */
void
simulate_set(Node *statement)
{
	VariableSetStmt *stmt = castNode(VariableSetStmt, statement);

	if (stmt->kind != VAR_SET_CURRENT)
		set(stmt->name, ExtractSetVariableArgs(stmt), stmt->is_local);
}

/* Applies a call in a query, if it is to set_config(), as a dump's first is. */
void
settings_apply_call(const FuncCall *call, const Node *query)
{
	union ValUnion *name;
	union ValUnion *value;
	union ValUnion *is_local;

	if (list_length(call->args) != 3 ||
		strcmp(strVal(llast(call->funcname)), "set_config") != 0)
		return;
	name = constant(linitial(call->args), T_String);
	value = constant(lsecond(call->args), T_String);
	is_local = constant(lthird(call->args), T_Boolean);

	if (name && value && is_local && is_called_once(call, query))
		set(strVal(name), strVal(value), boolVal(is_local));
	else if (name == NULL || settings_matter(strVal(name)) ||
			 (sketch->is_live && bends_gate(strVal(name))))
		uncertain_add_everything();
}

/*
 * Names are looked up for one role. That serves after a SET ROLE only while the
 * search path means the same to both, which any statement may put an end to.
 */
void
settings_check_roles(void)
{
	ListCell *cell;

	foreach(cell, sketch->other_roles)
		if (!equal(sketch_search_path_of(lfirst(cell)), sketch_search_path()))
			uncertain_add_everything();
}

/* The value that one of the applied settings will have after a commit. */
const char *
settings_after_commit(const char *name)
{
	for (size_t i = 0; i < lengthof(applied); i++)
		if (strcmp(name, applied[i]) == 0)
			return after_commit[i];
	elog(ERROR, "setting \"%s\" is not applied by explain", name);
}

/* Undoes each SET LOCAL, as the end of a transaction does. */
void
settings_commit(void)
{
	for (size_t i = 0; i < lengthof(applied); i++)
		assign(i, after_commit[i]);
}

/* Puts all settings back as they were at settings_begin(). */
void
settings_end(void)
{
	AtEOXact_GUC(false, guc_level);
}
