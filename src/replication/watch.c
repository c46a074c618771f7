/*
 * watch.c
 *	  Watches the DDL that matters to a pipeline and that the gate passes over:
 *	  new and moved tables, labels, renamed types and constraints, and changes
 *	  to publications and subscriptions.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_class.h"
#include "commands/defrem.h"
#include "commands/event_trigger.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "parser/parse_type.h"
#include "nodes/makefuncs.h"
#include "utils/json.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "util/names.h"
#include "util/role.h"
#include "util/store.h"
#include "util/xact.h"
#include "util/statement.h"
#include "replication/replication.h"

PG_FUNCTION_INFO_V1(schemaevo_pipeline_start);
PG_FUNCTION_INFO_V1(schemaevo_pipeline_end);

static object_access_hook_type next_object_access_hook = NULL;

/* A CREATE TABLE AS has started, and has yet to make its table. */
static bool awaiting_table = false;

/* Names of the tables that this transaction made and has just dropped. */
static XactStack short_lived;

/* Its rows come before the statement ends, and the table must come first. */
static void
announce_awaited_table(Oid relid)
{
	awaiting_table = false;
	CommandCounterIncrement();
	store_query("SELECT schemaevo._reconcile(ARRAY[$1::oid], 'new')", 1,
				store_oid_text(relid));
}

static void
note_short_lived(Oid relid)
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

static void
on_object_access(ObjectAccessType access, Oid classid, Oid objectid, int subid,
				 void *arg)
{
	if (next_object_access_hook != NULL)
		next_object_access_hook(access, classid, objectid, subid, arg);

	if (classid != RelationRelationId || subid != 0)
		return;
	if (access == OAT_POST_CREATE && awaiting_table)
		announce_awaited_table(objectid);
	else if (access == OAT_DROP && (((ObjectAccessDrop *) arg)->dropflags &
									PERFORM_DELETION_INTERNAL) == 0)
		note_short_lived(objectid);
}

static void
forget_at_end(XactEvent event, void *arg)
{
	awaiting_table = false;
}

static void
forget_at_subabort(SubXactEvent event, SubTransactionId subxact,
				   SubTransactionId parent, void *arg)
{
	if (event == SUBXACT_EVENT_ABORT_SUB)
		awaiting_table = false;
}

static Node *
statement_of(FunctionCallInfo fcinfo)
{
	if (!CALLED_AS_EVENT_TRIGGER(fcinfo))
		elog(ERROR, "not called as an event trigger");
	return ((EventTriggerData *) fcinfo->context)->parsetree;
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
prepare_subscription(Node *statement)
{
	const char *sql = "SELECT schemaevo._before_refresh($1, $2, $3::jsonb)";

	if (!superuser())
		return;
	if (IsA(statement, CreateSubscriptionStmt))
	{
		CreateSubscriptionStmt *create = (CreateSubscriptionStmt *) statement;

		if (!is_turned_off(create->options, "connect"))
			store_query(sql, 3, create->subname, create->conninfo,
						names_as_json(create->publication));
	}
	else if (IsA(statement, AlterSubscriptionStmt))
	{
		AlterSubscriptionStmt *alter = (AlterSubscriptionStmt *) statement;

		if ((alter->kind == ALTER_SUBSCRIPTION_REFRESH ||
			 alter->publication != NIL) &&
			!is_turned_off(alter->options, "refresh"))
			store_query(sql, 3, alter->subname, NULL,
						names_as_json(alter->publication));
	}
}

Datum
schemaevo_pipeline_start(PG_FUNCTION_ARGS)
{
	Node *statement = statement_of(fcinfo);

	if (creating_extension || IsBinaryUpgrade)
		PG_RETURN_VOID();
	if (IsA(statement, CreateTableAsStmt))
		awaiting_table = send_is_publishing();
	else
		prepare_subscription(statement);
	PG_RETURN_VOID();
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

static void
send_subcommand(const RangeVar *table, const AlterTableCmd *cmd)
{
	RangeVar *partition;

	switch (cmd->subtype)
	{
		case AT_SetLogged:
		case AT_SetUnLogged:
			reconcile_tree(table);
			break;
		case AT_AttachPartition:
		case AT_DetachPartition:
		case AT_DetachPartitionFinalize:
			partition = castNode(PartitionCmd, cmd->def)->name;
			send_move(cmd->subtype == AT_AttachPartition ? "attach" : "detach",
					  partition, table);
			reconcile_tree(partition);
			break;
		case AT_AddInherit:
			send_move("inherit", table, castNode(RangeVar, cmd->def));
			break;
		case AT_DropInherit:
			send_move("detach", table, castNode(RangeVar, cmd->def));
			break;
		default:
			break;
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

static void
send_short_lived(void)
{
	char *name;

	while ((name = xact_pop(&short_lived)) != NULL)
		store_query("SELECT schemaevo._send_short_lived($1)"
					" WHERE to_regclass($1) IS NULL",
					1, name);
}

static void
send_new_label(const AlterEnumStmt *statement)
{
	Oid type =
		typenameTypeId(NULL, makeTypeNameFromNameList(statement->typeName));

	store_query("SELECT schemaevo._send_label($1::oid, $2)", 2,
				store_oid_text(type), statement->newVal);
}

/* The name that the object had, or NULL if it has only changed its schema. */
static const char *
former_name(const Node *statement)
{
	const RenameStmt *rename = (const RenameStmt *) statement;

	if (!IsA(statement, RenameStmt) || rename->renameType == OBJECT_SCHEMA)
		return NULL;
	if (rename->renameType == OBJECT_TYPE ||
		rename->renameType == OBJECT_DOMAIN)
		return strVal(llast(castNode(List, rename->object)));
	return rename->subname ? rename->subname : rename->relation->relname;
}

static void
finish_on_source(Node *statement)
{
	switch (nodeTag(statement))
	{
		case T_CreateStmt:
		case T_CreateSchemaStmt:
			store_query("SELECT schemaevo._reconcile(array_agg(objid), 'new')"
						" FROM pg_event_trigger_ddl_commands()"
						" WHERE object_type = 'table' HAVING count(*) > 0",
						0);
			break;
		case T_AlterTableStmt:
			send_moved_tables((AlterTableStmt *) statement);
			break;
		case T_DropStmt:
		case T_DropOwnedStmt:
			send_short_lived();
			break;
		case T_AlterEnumStmt:
			if (((AlterEnumStmt *) statement)->oldVal == NULL)
				send_new_label((AlterEnumStmt *) statement);
			break;
		case T_RenameStmt:
		case T_AlterObjectSchemaStmt:
			if (!role_is_ungated(statement))
				store_query(
					"SELECT schemaevo._send_new_name(classid, objid, $1)"
					" FROM pg_event_trigger_ddl_commands()",
					1, former_name(statement));
			break;
		default:
			break;
	}
}

Datum
schemaevo_pipeline_end(PG_FUNCTION_ARGS)
{
	Node *statement = statement_of(fcinfo);
	CommandTag tag = ((EventTriggerData *) fcinfo->context)->tag;
	RenameStmt *rename =
		IsA(statement, RenameStmt) ? (RenameStmt *) statement : NULL;
	const char *old_name = NULL;

	awaiting_table = false;
	if (creating_extension || IsBinaryUpgrade)
		PG_RETURN_VOID();
	if (rename != NULL && (rename->renameType == OBJECT_SUBSCRIPTION ||
						   rename->renameType == OBJECT_PUBLICATION))
		old_name = strVal(rename->object);

	if (tag == CMDTAG_CREATE_SUBSCRIPTION || tag == CMDTAG_ALTER_SUBSCRIPTION ||
		tag == CMDTAG_DROP_SUBSCRIPTION)
		store_query("SELECT schemaevo._after_subscription($1, $2)", 2, old_name,
					old_name ? rename->newname : NULL);
	else if (send_is_publishing() && !statement_is_from_restore())
	{
		if (tag != CMDTAG_ALTER_PUBLICATION && tag != CMDTAG_DROP_PUBLICATION)
			finish_on_source(statement);
		else if (!role_is_ungated(statement))
			store_query("SELECT schemaevo._after_publication($1, $2)", 2,
						old_name, old_name ? rename->newname : NULL);
	}

	/* Last, so that a server further on has the table before its seams. */
	if (IsA(statement, AlterTableStmt))
		finish_on_target((AlterTableStmt *) statement);
	PG_RETURN_VOID();
}

void
watch_init(void)
{
	next_object_access_hook = object_access_hook;
	object_access_hook = on_object_access;
	RegisterXactCallback(forget_at_end, NULL);
	RegisterSubXactCallback(forget_at_subabort, NULL);
}
