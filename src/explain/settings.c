/*
 * settings.c
 *	  Follows a script's changes to the settings that verdicts depend on.
 */
#include "postgres.h"

#include "nodes/parsenodes.h"
#include "utils/guc.h"

#include "explain/settings.h"

static const char *const followed[] = {"search_path", "timezone"};

struct ScriptSettings
{
	MemoryContext context;
	int guc_level;
	char *after_commit[lengthof(followed)]; /* what a SET LOCAL gives way to */
};

static void
remember(ScriptSettings *settings, size_t index)
{
	settings->after_commit[index] = MemoryContextStrdup(
		settings->context, GetConfigOption(followed[index], false, false));
}

static void
assign(size_t index, const char *value)
{
	(void) set_config_option(followed[index], value, PGC_USERSET, PGC_S_SESSION,
							 GUC_ACTION_SAVE, true, 0, false);
}

/* A NULL name means all, and a NULL value the default, as in RESET ALL. */
static void
set(ScriptSettings *settings, const char *name, const char *value,
	bool is_local)
{
	for (size_t i = 0; i < lengthof(followed); i++)
		if (name == NULL || pg_strcasecmp(name, followed[i]) == 0)
		{
			assign(i, value);
			if (!is_local)
				remember(settings, i);
		}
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

/* A dump begins with one of these. */
static void
follow_set_config(ScriptSettings *settings, const FuncCall *call)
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
	if (name != NULL && value != NULL)
		set(settings, strVal(name), strVal(value),
			is_local != NULL && boolVal(is_local));
}

ScriptSettings *
settings_begin(void)
{
	ScriptSettings *settings = palloc(sizeof(ScriptSettings));

	settings->context = CurrentMemoryContext;
	settings->guc_level = NewGUCNestLevel();
	for (size_t i = 0; i < lengthof(followed); i++)
		remember(settings, i);
	return settings;
}

void
settings_follow(ScriptSettings *settings, Node *statement)
{
	if (IsA(statement, VariableSetStmt))
	{
		VariableSetStmt *stmt = (VariableSetStmt *) statement;

		if (stmt->kind != VAR_SET_CURRENT)
			set(settings, stmt->name, ExtractSetVariableArgs(stmt),
				stmt->is_local);
	}
	else if (IsA(statement, SelectStmt))
	{
		ListCell *cell;

		foreach(cell, ((SelectStmt *) statement)->targetList)
		{
			Node *target = lfirst_node(ResTarget, cell)->val;

			if (IsA(target, FuncCall))
				follow_set_config(settings, (FuncCall *) target);
		}
	}
	else if (IsA(statement, TransactionStmt) &&
			 ((TransactionStmt *) statement)->kind == TRANS_STMT_COMMIT)
	{
		for (size_t i = 0; i < lengthof(followed); i++)
			assign(i, settings->after_commit[i]);
	}
}

void
settings_end(ScriptSettings *settings)
{
	AtEOXact_GUC(false, settings->guc_level);
}
