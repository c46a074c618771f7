/*
 * revoke.c
 *	  Applies REVOKE and DROP OWNED to the grants that recipes remember.
 *
 * This is done before the server runs the statement. If the server refuses it,
 * the edit is rolled back too. And if one of the entries is being restored, the
 * edit waits for that, and the server then finds the grants in its catalog.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "parser/parse_func.h"

#include "util/compat.h"
#include "util/json.h"
#include "util/store.h"
#include "kept/kept.h"

/* Appends what _revoke_in_recipe() calls "privileges". */
static void
add_privileges(StringInfo json, List *privileges)
{
	ListCell *cell;

	json_add_key(json, "privileges");
	appendStringInfoString(json, privileges == NIL ? "[{}" : "[");
	foreach(cell, privileges)
	{
		AccessPriv *privilege = lfirst(cell);
		List *columns = NIL;
		ListCell *column;

		foreach(column, privilege->cols)
			columns = lappend(columns, strVal(lfirst(column)));
		appendStringInfoString(json, foreach_current_index(cell) ? ",{" : "{");
		json_add(json, "name", privilege->priv_name);
		json_add_list(json, "columns", columns);
		appendStringInfoChar(json, '}');
	}
	appendStringInfoChar(json, ']');
}

static List *
role_names(List *roles)
{
	List *names = NIL;
	ListCell *cell;

	foreach(cell, roles)
	{
		RoleSpec *role = lfirst(cell);

		if (role->roletype == ROLESPEC_PUBLIC)
			names = lappend(names, "public");
		else
			names = lappend(names, role->roletype == ROLESPEC_CSTRING ?
									   role->rolename :
									   get_rolespec_name(role));
	}
	return names;
}

/* The word for an object type in a grant step, or NULL if no step has it. */
static const char *
type_in_steps(ObjectType type)
{
	if (type == OBJECT_TABLE)
		return "TABLE";
	if (type == OBJECT_SEQUENCE)
		return "SEQUENCE";
	if (type == OBJECT_FUNCTION || type == OBJECT_PROCEDURE ||
		type == OBJECT_ROUTINE)
		return "ROUTINE";
	if (type == OBJECT_TYPE || type == OBJECT_DOMAIN)
		return "TYPE";
	return NULL;
}

/* InvalidOid for a missing object, which the server is going to report. */
static Oid
find_object(ObjectType type, Node *name)
{
	if (IsA(name, RangeVar))
		return RangeVarGetRelid((RangeVar *) name, NoLock, true);
	if (IsA(name, ObjectWithArgs))
		return LookupFuncWithArgs(type, (ObjectWithArgs *) name, true);
	return LookupTypeNameOid(
		NULL, makeTypeNameFromNameList(castNode(List, name)), true);
}

static void
add_objects(StringInfo json, const GrantStmt *stmt)
{
	bool in_schemas = stmt->targtype == ACL_TARGET_ALL_IN_SCHEMA;
	List *objects = NIL;
	ListCell *cell;

	foreach(cell, stmt->objects)
		objects =
			lappend(objects, in_schemas ? strVal(lfirst(cell)) :
										  store_oid_text(find_object(
											  stmt->objtype, lfirst(cell))));
	json_add_list(json, in_schemas ? "schemas" : "oids", objects);
}

/* Returns false for a statement that revokes nothing that could be kept. */
static bool
describe_revocation(StringInfo json, Node *statement)
{
	GrantStmt *stmt;

	if (IsA(statement, DropOwnedStmt))
	{
		json_add_list(json, "grantees",
					  role_names(((DropOwnedStmt *) statement)->roles));
		add_privileges(json, NIL);
		return true;
	}
	if (!IsA(statement, GrantStmt))
		return false;
	stmt = (GrantStmt *) statement;
	if (stmt->is_grant || type_in_steps(stmt->objtype) == NULL)
		return false;

	json_add_list(json, "grantees", role_names(stmt->grantees));
	add_privileges(json, stmt->privileges);
	json_add(json, "object_type", type_in_steps(stmt->objtype));
	add_objects(json, stmt);
	if (stmt->objtype == OBJECT_FUNCTION)
		json_add(json, "spares", "PROCEDURE");
	else if (stmt->objtype == OBJECT_PROCEDURE)
		json_add(json, "spares", "FUNCTION");
	json_add(json, "revoker", GetUserNameFromId(GetUserId(), false));
	json_add_bool(json, "only_option", stmt->grant_option);
	return true;
}

/*
 * If a user's statement that is about to run revokes privileges, take those out
 * of all recipes. Between installing a package and updating the extension this
 * does nothing, so that access can always be revoked.
 */
void
revoke_in_recipes(Node *statement)
{
	StringInfoData json;

	if (!IsA(statement, GrantStmt) && !IsA(statement, DropOwnedStmt))
		return;
	initStringInfo(&json);
	appendStringInfoChar(&json, '{');
	if (!describe_revocation(&json, statement) || !store_is_current() ||
		!store_has_rows("_kept"))
		return;
	appendStringInfoChar(&json, '}');
	store_query(
		"UPDATE schemaevo._kept AS k"
		" SET recipe = schemaevo._revoke_in_recipe(k, $1::jsonb)"
		" WHERE CASE WHEN schemaevo._may_revoke_in(recipe,"
		" (SELECT schemaevo._revocation_targets($1::jsonb)))"
		" THEN schemaevo._revoke_in_recipe(k, $1::jsonb) IS NOT NULL END",
		1, json.data);
}
