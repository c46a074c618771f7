/*
 * policy.c
 *	  Reads the heading of a stored CREATE POLICY statement.
 */
#include "postgres.h"

#include "fmgr.h"
#include "nodes/parsenodes.h"
#include "parser/parser.h"
#include "utils/builtins.h"

#include "util/calls.h"
#include "util/json.h"

PG_FUNCTION_INFO_V1(schemaevo_policy_in);

/* _policy_in(statement) */
Datum
schemaevo_policy_in(PG_FUNCTION_ARGS)
{
	List *parsed;
	Node *node;
	CreatePolicyStmt *stmt;
	List *roles = NIL;
	StringInfoData json;
	ListCell *cell;

	calls_require_superuser();
	parsed =
		raw_parser(text_to_cstring(PG_GETARG_TEXT_PP(0)), RAW_PARSE_DEFAULT);
	node =
		list_length(parsed) == 1 ? linitial_node(RawStmt, parsed)->stmt : NULL;
	if (node == NULL || !IsA(node, CreatePolicyStmt))
		elog(ERROR, "expected a CREATE POLICY statement");
	stmt = (CreatePolicyStmt *) node;
	foreach(cell, stmt->roles)
	{
		RoleSpec *role = lfirst(cell);

		roles =
			lappend(roles, role->roletype == ROLESPEC_PUBLIC ? "public" :
															   role->rolename);
	}

	initStringInfo(&json);
	appendStringInfoChar(&json, '{');
	json_add(&json, "name", stmt->policy_name);
	json_add(&json, "schema", stmt->table->schemaname);
	json_add(&json, "table", stmt->table->relname);
	json_add(&json, "command", stmt->cmd_name);
	json_add_bool(&json, "is_permissive", stmt->permissive);
	json_add_list(&json, "roles", roles);
	appendStringInfoChar(&json, '}');
	PG_RETURN_JSONB_P(json_parse(json.data));
}
