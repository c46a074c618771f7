/*
 * position_stored.c
 *	  Checks the inserts of a new rule, or of a function's BEGIN ATOMIC body.
 *
 * The server analyzes these once, calls no hook, and stores the result with
 * every column named. So the raw statement is analyzed once more here.
 */
#include "postgres.h"

#include "executor/functions.h"
#include "nodes/nodeFuncs.h"
#include "parser/analyze.h"
#include "parser/parse_type.h"
#include "parser/parse_utilcmd.h"

#include "util/statement.h"
#include "kept/insert.h"

static bool
may_insert(Node *raw, void *context)
{
	if (raw == NULL || IsA(raw, ReturnStmt) || IsA(raw, NotifyStmt))
		return false;
	return IsA(raw, InsertStmt) || IsA(raw, MergeStmt) ||
		   raw_expression_tree_walker(raw, may_insert, context);
}

/* After CREATE RULE, once the server has locked the table and found no fault.
 */
void
position_check_rule(Node *statement)
{
	RuleStmt *stmt = castNode(RuleStmt, statement);
	List *actions;
	Node *condition;
	ListCell *action;
	ListCell *raw;

	if (!may_insert((Node *) stmt->actions, NULL))
		return;
	transformRuleStmt(copyObject(stmt), statement_locate(statement).string,
					  &actions, &condition);
	forboth(action, actions, raw, stmt->actions)
		position_check(lfirst(action), NULL, lfirst(raw));
}

static SQLFunctionParseInfoPtr
parameters_of(const CreateFunctionStmt *stmt)
{
	SQLFunctionParseInfoPtr info = palloc0(sizeof(SQLFunctionParseInfo));
	ListCell *cell;

	info->fname = strVal(llast(stmt->funcname));
	info->argtypes = palloc(list_length(stmt->parameters) * sizeof(Oid));
	info->argnames = palloc(list_length(stmt->parameters) * sizeof(char *));
	foreach(cell, stmt->parameters)
	{
		FunctionParameter *parameter = lfirst(cell);

		if (parameter->mode == FUNC_PARAM_OUT ||
			parameter->mode == FUNC_PARAM_TABLE)
			continue;
		info->argtypes[info->nargs] = typenameTypeId(NULL, parameter->argType);
		info->argnames[info->nargs++] = parameter->name;
	}
	return info;
}

/* After CREATE FUNCTION or CREATE PROCEDURE. */
void
position_check_function(Node *statement)
{
	CreateFunctionStmt *stmt = castNode(CreateFunctionStmt, statement);
	List *body;
	ListCell *cell;

	if (stmt->sql_body == NULL || !IsA(stmt->sql_body, List))
		return;
	body = linitial(castNode(List, stmt->sql_body));
	foreach(cell, body)
		if (may_insert(lfirst(cell), NULL))
		{
			ParseState *pstate = make_parsestate(NULL);

			pstate->p_sourcetext = statement_locate(statement).string;
			sql_fn_parser_setup(pstate, parameters_of(stmt));
			position_check(transformStmt(pstate, copyObject(lfirst(cell))),
						   NULL, lfirst(cell));
			free_parsestate(pstate);
		}
}
