/*
 * statements.c
 *	  The statements that a dump has only because of the extension.
 *
 * An application's role loads its dump of the schema into a database that has
 * the extension already, as Rails and dbmate do. The extension's schema and its
 * comment are there by then, and that role can create nothing in the vault.
 *
 * Anyone can use a dump's settings, so none of this gives a role any access.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_extension.h"
#include "commands/comment.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"

#include "util/compat.h"
#include "util/json.h"
#include "util/names.h"
#include "util/statement.h"
#include "util/store.h"
#include "dump/dump.h"

static bool
is_in_schema(const RangeVar *name, const char *schema)
{
	return name->schemaname != NULL && strcmp(name->schemaname, schema) == 0;
}

/* The last two find the roles of the rows in a dump of 0.1.0. */
static bool
has_load_trigger(const char *table)
{
	return strcmp(table, DUMP_TABLE) == 0 || strcmp(table, "_proposal") == 0 ||
		   strcmp(table, "_window") == 0;
}

/* pg_restore --disable-triggers would stop the trigger that loads the rows. */
static void
keep_load_trigger(AlterTableStmt *stmt)
{
	ListCell *cell;

	if (!is_in_schema(stmt->relation, SCHEMAEVO_NAME) ||
		!has_load_trigger(stmt->relation->relname))
		return;
	foreach(cell, stmt->cmds)
	{
		AlterTableType subtype = lfirst_node(AlterTableCmd, cell)->subtype;

		if (subtype == AT_DisableTrigAll || subtype == AT_EnableTrigAll)
			stmt->cmds = foreach_delete_current(stmt->cmds, cell);
	}
}

static void
accept_own_schema(CreateSchemaStmt *stmt)
{
	if (stmt->schemaname != NULL && stmt->schemaElts == NIL &&
		strcmp(stmt->schemaname, SCHEMAEVO_NAME) == 0 &&
		statement_has_dump_settings())
		stmt->if_not_exists = true;
}

/*
 * Edit a statement that is about to run. This is for those that may be the
 * first of their connection, which dump_takes_statement() does not see.
 */
void
dump_before_statement(Node *statement)
{
	if (IsA(statement, AlterTableStmt))
		keep_load_trigger((AlterTableStmt *) statement);
	else if (IsA(statement, CreateSchemaStmt))
		accept_own_schema((CreateSchemaStmt *) statement);
}

static bool
repeats_own_comment(const CommentStmt *stmt)
{
	char *comment;

	if (stmt->objtype != OBJECT_EXTENSION || stmt->comment == NULL ||
		strcmp(strVal(stmt->object), SCHEMAEVO_NAME) != 0)
		return false;
	comment = GetComment(get_extension_oid(SCHEMAEVO_NAME, true),
						 ExtensionRelationId, 0);
	return comment != NULL && strcmp(comment, stmt->comment) == 0;
}

/* The table that a name begins with, if that is qualified. */
static RangeVar *
table_in(Node *name)
{
	List *parts = castNode(List, name);

	if (list_length(parts) < 2)
		return NULL;
	return makeRangeVar(strVal(linitial(parts)), strVal(lsecond(parts)), -1);
}

/* The table, if this is a statement that a dump has for an archived one. */
static RangeVar *
table_defined_by(Node *statement)
{
	if (IsA(statement, CreateStmt))
		return ((CreateStmt *) statement)->relation;
	if (IsA(statement, AlterTableStmt))
		return ((AlterTableStmt *) statement)->relation;
	if (IsA(statement, CreateTrigStmt))
		return ((CreateTrigStmt *) statement)->relation;
	if (IsA(statement, CommentStmt))
	{
		CommentStmt *stmt = (CommentStmt *) statement;

		if (stmt->objtype == OBJECT_TABLE || stmt->objtype == OBJECT_COLUMN)
			return table_in(stmt->object);
	}
	else if (IsA(statement, GrantStmt))
	{
		GrantStmt *stmt = (GrantStmt *) statement;

		if (list_length(stmt->objects) == 1 &&
			IsA(linitial(stmt->objects), RangeVar))
			return linitial(stmt->objects);
	}
	return NULL;
}

/*
 * Without its rows and its entry, an archived table is of no use. A dump that
 * has those still fails, when it comes to load them.
 */
static bool
leaves_out_table(Node *statement)
{
	RangeVar *table = table_defined_by(statement);

	if (table == NULL || !is_in_schema(table, SCHEMAEVO_VAULT) ||
		OidIsValid(get_relname_relid(
			table->relname, get_namespace_oid(SCHEMAEVO_VAULT, false))))
		return false;
	if (IsA(statement, CreateStmt))
		ereport(
			NOTICE,
			errmsg("only a superuser can load archived table \"%s\", skipping",
				   table->relname));
	return true;
}

/* A retired column of a live table may be of this type. */
static bool
loads_enum(const CreateEnumStmt *stmt)
{
	RangeVar *type = table_in((Node *) stmt->typeName);
	StringInfoData json;

	if (list_length(stmt->typeName) != 2 ||
		!is_in_schema(type, SCHEMAEVO_VAULT) ||
		compat_database_aclcheck(MyDatabaseId, GetUserId(), ACL_CREATE) !=
			ACLCHECK_OK)
		return false;
	initStringInfo(&json);
	appendStringInfoChar(&json, '{');
	json_add_list(&json, "labels", names_from_nodes(stmt->vals));
	appendStringInfoChar(&json, '}');
	store_query("SELECT schemaevo._load_vault_enum($1, $2::jsonb -> 'labels')",
				2, type->relname, json.data);
	return true;
}

/*
 * Deal with a statement of a dump that the server would refuse an ordinary
 * role. Returns true if nothing is left for the server to do.
 */
bool
dump_takes_statement(Node *statement)
{
	if (!statement_has_dump_settings() || !IsTransactionState() ||
		XactReadOnly || superuser() || !store_is_current())
		return false;
	if (IsA(statement, CreateEnumStmt))
		return loads_enum((CreateEnumStmt *) statement);
	return (IsA(statement, CommentStmt) &&
			repeats_own_comment((CommentStmt *) statement)) ||
		   leaves_out_table(statement);
}
