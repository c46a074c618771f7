/*
 * claim.c
 *	  Keeps a user's table governed in another extension's schema.
 *
 * The tables in such a schema count as the extension's; see catalog/hosted.c.
 * One that a user moves or makes there is marked like one that was added to the
 * extension by hand. That is done in every mode, and a dump has the marks.
 *
 * We may not have seen the table made, as when it is older than this extension.
 * So one is also marked when a user's statement is about to lose its values.
 */
#include "postgres.h"

#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "commands/extension.h"
#include "utils/lsyscache.h"

#include "util/author.h"
#include "util/statement.h"
#include "util/store.h"
#include "catalog/hosted.h"
#include "record/claim.h"
#include "record/record.h"

static void
claim(const Table *table)
{
	store_query(
		"UPDATE schemaevo._table SET joined_extension = true WHERE id = $1::bigint",
		1, store_id_text(record_table_id(table)));
}

static void
claim_moved(const AlterObjectSchemaStmt *stmt)
{
	Oid target = get_namespace_oid(stmt->newschema, true);
	Table *table;

	if (stmt->relation == NULL || !OidIsValid(hosted_by(target)))
		return;
	table = table_find(stmt->relation);
	if (table != NULL && table->governed)
		claim(table);
}

static void
claim_schema(const AlterExtensionContentsStmt *stmt)
{
	Oid schema;
	ListCell *cell;

	if (stmt->action < 0 || stmt->objtype != OBJECT_SCHEMA)
		return;
	schema = get_namespace_oid(strVal(stmt->object), true);
	foreach(cell, OidIsValid(schema) ? table_list_in_schema(schema) : NIL)
		if (((Table *) lfirst(cell))->governed)
			claim(lfirst(cell));
}

/* Before a statement, mark the governed tables that it gives such a schema. */
void
claim_before(const Node *statement)
{
	if (IsA(statement, AlterObjectSchemaStmt))
		claim_moved((const AlterObjectSchemaStmt *) statement);
	else if (IsA(statement, AlterExtensionContentsStmt))
		claim_schema((const AlterExtensionContentsStmt *) statement);
}

/* pg_repack's client program makes its work tables, as if it were a user. */
static bool
has_client_program(Oid extension)
{
	return extension == get_extension_oid("pg_repack", true);
}

/* Whether a statement on a hosted table is a user's own work. */
static bool
is_by_user(const Node *statement, const Table *table)
{
	return !creating_extension && !statement_is_from_restore() &&
		   !has_client_program(table->host) &&
		   !author_is_extension(statement, table->host);
}

/* A member, a child or a table that the extension fills is no user's. */
static bool
claim_if_standalone(const Node *statement, const Table *table)
{
	if (table == NULL || !OidIsValid(table->host) ||
		OidIsValid(getExtensionOfObject(RelationRelationId, table->relid)) ||
		table_parents(table) != NIL || OidIsValid(hosted_taker(table)) ||
		!is_by_user(statement, table))
		return false;
	claim(table);
	table = table_get(table->relid);
	return table != NULL && table->governed;
}

static bool
drops_or_converts_column(const AlterTableStmt *stmt)
{
	ListCell *cell;

	foreach(cell, stmt->cmds)
	{
		AlterTableType subtype = lfirst_node(AlterTableCmd, cell)->subtype;

		if (subtype == AT_DropColumn || subtype == AT_AlterColumnType)
			return true;
	}
	return false;
}

/*
 * Mark the tables in such a schema that a captured statement could lose values
 * of, unless they show signs of being the extension's. A wrong guess keeps or
 * holds more, and loses nothing. Returns whether there were any, and it has to
 * be captured again.
 */
bool
claim_before_loss(const Capture *capture)
{
	const Node *statement = capture->statement;
	bool any = false;
	ListCell *cell;

	if (IsA(statement, AlterTableStmt))
	{
		const AlterTableStmt *stmt = (const AlterTableStmt *) statement;

		any = drops_or_converts_column(stmt) &&
			  claim_if_standalone(statement, table_find(stmt->relation));
	}
	foreach(cell, capture->cascade ? capture->cascade->objects : NIL)
	{
		const ObjectAddress *address =
			&((DoomedObject *) lfirst(cell))->address;

		if (address->classId == RelationRelationId)
			any |= claim_if_standalone(statement, table_get(address->objectId));
	}
	return any;
}

/* After a statement, mark the table that it has made there for a user. */
void
claim_after(const Node *statement)
{
	const RangeVar *name;
	Table *table;

	if (IsA(statement, CreateStmt))
		name = ((const CreateStmt *) statement)->relation;
	else if (IsA(statement, CreateTableAsStmt))
		name = ((const CreateTableAsStmt *) statement)->into->rel;
	else
		return;
	if (name->relpersistence == RELPERSISTENCE_TEMP)
		return;

	table = table_get(
		get_relname_relid(name->relname, RangeVarGetCreationNamespace(name)));
	if (table != NULL && OidIsValid(table->host) && table_is_new(table) &&
		is_by_user(statement, table))
		claim(table);
}
