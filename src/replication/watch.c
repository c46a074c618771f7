/*
 * watch.c
 *	  Watches the DDL that matters to a pipeline and that the gate passes over:
 *	  new and moved tables, labels, renamed types and constraints, and changes
 *	  to publications and subscriptions.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "commands/defrem.h"
#include "miscadmin.h"
#include "parser/parse_type.h"
#include "nodes/makefuncs.h"
#include "utils/json.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "util/names.h"
#include "util/role.h"
#include "util/statement.h"
#include "util/store.h"
#include "util/xact.h"
#include "replication/replication.h"

/* Not empty while a CREATE TABLE AS has yet to make its table. */
static XactStack awaited;

/* Names of the tables that this transaction made and has just dropped. */
static XactStack short_lived;

/* Whether the running statement is one that targets are to hear of. */
bool
watch_is_sending(void)
{
	return send_is_publishing() && !statement_is_from_restore();
}

/*
 * Called for each new relation. Sends it if it is that of a CREATE TABLE AS,
 * whose rows are written before the statement ends and must come after it.
 */
void
watch_relation_created(Oid relid)
{
	if (xact_pop(&awaited) == NULL)
		return;
	CommandCounterIncrement();
	store_query("SELECT schemaevo._reconcile(ARRAY[$1::oid], 'new')", 1,
				store_oid_text(relid));
}

/* Called for each relation that is about to be dropped. */
void
watch_relation_dropped(Oid relid)
{
	Relation rel = RelationIdGetRelation(relid);

	if (!RelationIsValid(rel))
		return;
	if (rel->rd_createSubid != InvalidSubTransactionId &&
		RelationIsPermanent(rel) &&
		(rel->rd_rel->relkind == RELKIND_RELATION ||
		 rel->rd_rel->relkind == RELKIND_PARTITIONED_TABLE))
		xact_push(&short_lived, MemoryContextStrdup(CurTransactionContext,
													names_of_relation(relid)));
	RelationClose(rel);
}

static char *
names_as_json(List *names)
{
	StringInfoData json;
	ListCell *cell;

	initStringInfo(&json);
	appendStringInfoChar(&json, '[');
	foreach(cell, names)
	{
		if (json.len > 1)
			appendStringInfoChar(&json, ',');
		escape_json(&json, strVal(lfirst(cell)));
	}
	appendStringInfoChar(&json, ']');
	return json.data;
}

static bool
is_turned_off(List *options, const char *name)
{
	ListCell *cell;

	foreach(cell, options)
		if (strcmp(lfirst_node(DefElem, cell)->defname, name) == 0)
			return !defGetBoolean(lfirst(cell));
	return false;
}

/*
 * The server wants a local table for each published one, archived ones too.
 * It has not yet checked who may connect where, hence the test for superusers.
 */
static void
prepare_subscription(const char *name, const char *conninfo, List *publications)
{
	if (superuser())
		store_query("SELECT schemaevo._before_refresh($1, $2, $3::jsonb)", 3,
					name, conninfo, names_as_json(publications));
}

/* Make the tables that a new subscription will ask for. */
void
watch_before_create_subscription(Node *statement)
{
	CreateSubscriptionStmt *stmt = castNode(CreateSubscriptionStmt, statement);

	if (!is_turned_off(stmt->options, "connect"))
		prepare_subscription(stmt->subname, stmt->conninfo, stmt->publication);
}

/* The same, for a subscription that is being refreshed. */
void
watch_before_alter_subscription(Node *statement)
{
	AlterSubscriptionStmt *stmt = castNode(AlterSubscriptionStmt, statement);

	if ((stmt->kind == ALTER_SUBSCRIPTION_REFRESH ||
		 stmt->publication != NIL) &&
		!is_turned_off(stmt->options, "refresh"))
		prepare_subscription(stmt->subname, NULL, stmt->publication);
}

/* Bring the record, and the tables that subscriptions copy, up to date. */
void
watch_after_subscription(Node *statement)
{
	store_query("SELECT schemaevo._after_subscription()", 0);
}

/* Send the tables that have come into a publication, or gone out of one. */
void
watch_after_publication(Node *statement)
{
	if (watch_is_sending() && !role_is_ungated(statement))
		store_query("SELECT schemaevo._after_publication()", 0);
}

/* Have watch_relation_created() send the table that the statement makes. */
void
watch_before_create_as(Node *statement)
{
	if (castNode(CreateTableAsStmt, statement)->objtype == OBJECT_TABLE &&
		send_is_publishing())
		xact_push(&awaited, statement);
}

/* For the tables that the running statement has made, and sent. */
static void
send_copied_columns(void)
{
	store_query(
		"SELECT schemaevo._send_copied_columns(objid)"
		" FROM (SELECT DISTINCT objid FROM pg_event_trigger_ddl_commands()"
		" WHERE object_type = 'table') AS made",
		0);
}

/* With IF NOT EXISTS, it may have made none. */
void
watch_after_create_as(Node *statement)
{
	if (xact_top(&awaited) == statement)
		(void) xact_pop(&awaited);
	else if (watch_is_sending())
		send_copied_columns();
}

static char *
relid_text(const RangeVar *table)
{
	return store_oid_text(RangeVarGetRelid(table, NoLock, true));
}

static void
send_move(const char *operation, const RangeVar *child, const RangeVar *parent)
{
	store_query("SELECT schemaevo._send_move($1, $2::oid, $3::oid)", 3,
				operation, relid_text(child), relid_text(parent));
}

/* The table may have come into a publication, or gone out of one. */
static void
reconcile_tree(const RangeVar *table)
{
	store_query("SELECT schemaevo._reconcile(array_agg(t), 'attached')"
				" FROM schemaevo._with_descendants($1::oid) AS t",
				1, relid_text(table));
}

/*
 * Any other subcommand that matters to a target is a Change, and sent as one.
 */
static void
send_subcommand(const RangeVar *table, const AlterTableCmd *cmd)
{
	AlterTableType type = cmd->subtype;

	if (type == AT_SetLogged || type == AT_SetUnLogged)
		reconcile_tree(table);
	else if (type == AT_AddInherit || type == AT_DropInherit)
		send_move(type == AT_AddInherit ? "inherit" : "detach", table,
				  castNode(RangeVar, cmd->def));
	else if (type == AT_AttachPartition || type == AT_DetachPartition ||
			 type == AT_DetachPartitionFinalize)
	{
		RangeVar *partition = castNode(PartitionCmd, cmd->def)->name;

		send_move(type == AT_AttachPartition ? "attach" : "detach", partition,
				  table);
		reconcile_tree(partition);
	}
}

static void
send_moved_tables(const AlterTableStmt *statement)
{
	ListCell *cell;

	if (role_is_ungated((const Node *) statement))
		return;
	foreach(cell, statement->cmds)
		send_subcommand(statement->relation, lfirst(cell));
}

static void
leave_tree(const RangeVar *child, const RangeVar *parent)
{
	store_query("SELECT schemaevo._leave_tree($1::oid, $2::oid)", 2,
				relid_text(child), relid_text(parent));
}

static void
finish_on_target(const AlterTableStmt *statement)
{
	ListCell *cell;

	if (role_is_ungated((const Node *) statement))
		return;
	foreach(cell, statement->cmds)
	{
		AlterTableCmd *cmd = lfirst(cell);

		if (cmd->subtype == AT_DetachPartition ||
			cmd->subtype == AT_DetachPartitionFinalize)
			leave_tree(castNode(PartitionCmd, cmd->def)->name,
					   statement->relation);
		else if (cmd->subtype == AT_DropInherit)
			leave_tree(statement->relation, castNode(RangeVar, cmd->def));
	}
}

/* Send what has joined or left a tree, and on a target, part their seams. */
void
watch_after_alter_table(Node *statement)
{
	AlterTableStmt *stmt = castNode(AlterTableStmt, statement);

	if (stmt->objtype != OBJECT_TABLE)
		return;
	if (watch_is_sending())
		send_moved_tables(stmt);

	/* Last, so that a server further on has the table before its seams. */
	finish_on_target(stmt);
}

/* Send the drops of tables made in this transaction, which are no Changes. */
void
watch_after_drop(Node *statement)
{
	char *name;

	if (IsA(statement, DropStmt) &&
		((DropStmt *) statement)->removeType == OBJECT_PUBLICATION)
		watch_after_publication(statement);
	while ((name = xact_pop(&short_lived)) != NULL)
		if (watch_is_sending())
			store_query("SELECT schemaevo._send_short_lived($1)"
						" WHERE to_regclass($1) IS NULL",
						1, name);
}

/* Send a label that has been added. A renamed one is a Change. */
void
watch_after_alter_enum(Node *statement)
{
	AlterEnumStmt *stmt = castNode(AlterEnumStmt, statement);

	if (stmt->oldVal == NULL && watch_is_sending())
		store_query("SELECT schemaevo._send_label($1::oid, $2)", 2,
					store_oid_text(typenameTypeId(
						NULL, makeTypeNameFromNameList(stmt->typeName))),
					stmt->newVal);
}

/*
 * The name that a type, a constraint or a constraint's index had. NULL for any
 * other object, and for one that has only changed its schema.
 */
static const char *
former_name(const Node *statement)
{
	const RenameStmt *rename = (const RenameStmt *) statement;

	if (!IsA(statement, RenameStmt) || rename->renameType == OBJECT_SCHEMA)
		return NULL;
	if (rename->renameType == OBJECT_TYPE ||
		rename->renameType == OBJECT_DOMAIN)
		return strVal(llast(castNode(List, rename->object)));
	if (rename->subname != NULL)
		return rename->subname;
	return rename->relation ? rename->relation->relname : NULL;
}

/* Send the new name of a type or a constraint. A table's is a Change. */
void
watch_after_rename(Node *statement)
{
	if (watch_is_sending() && !role_is_ungated(statement))
		store_query("SELECT schemaevo._send_new_name(classid, objid, $1)"
					" FROM pg_event_trigger_ddl_commands()",
					1, former_name(statement));
}

/* Send the tables that CREATE TABLE or CREATE SCHEMA has made. */
void
watch_after_create(Node *statement)
{
	if (!watch_is_sending())
		return;
	store_query("SELECT schemaevo._reconcile(array_agg(objid), 'new')"
				" FROM pg_event_trigger_ddl_commands()"
				" WHERE object_type = 'table' HAVING count(*) > 0",
				0);
	send_copied_columns();
}
