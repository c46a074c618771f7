/*
 * capture_rename.c
 *	  Whatever gives a table, a column or a stored value another name.
 *
 * ALTER VIEW, ALTER TYPE and ALTER INDEX can all rename a table or its
 * columns, so it is the object that counts here, not the command.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "catalog/pg_extension.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"

#include "util/compat.h"
#include "catalog/overlay.h"
#include "change/capture.h"

static void
rename_column_in(Capture *capture, Table *table, RenameStmt *stmt)
{
	List *reached = table_tree(table);
	Column *column;
	Change *change;
	ListCell *cell;

	if (!table_any_governed(reached))
		return;
	column = capture_column(capture, table, stmt->subname);
	if (column == NULL)
		return;
	if (column->inherited_count > 0 ||
		(!stmt->relation->inh && list_length(reached) > 1 &&
		 table == capture->table))
		capture_fail(capture, ERRCODE_INVALID_TABLE_DEFINITION,
					 "cannot rename inherited column \"%s\"", stmt->subname);

	foreach(cell, reached)
	{
		Table *member = lfirst(cell);
		Column *taken = table_column(member, stmt->newname);

		(void) capture_owns(capture, member);
		if (taken != NULL && !taken->retired)
			capture_fail(capture, ERRCODE_DUPLICATE_COLUMN,
						 "column \"%s\" of relation \"%s\" already exists",
						 stmt->newname, member->name);
	}

	change = capture_add(capture, CLASS_RENAME_COLUMN, OP_RENAME_COLUMN,
						 reached, stmt->subname);
	change->new_name = pstrdup(stmt->newname);
	change->old_type = column->type.name;
}

static void
rename_column(Capture *capture, RenameStmt *stmt)
{
	Table *table = capture_table(capture, stmt->relation, stmt->missing_ok);
	List *typed;
	ListCell *cell;

	if (table == NULL)
		return;
	if (table->is_typed)
		capture_fail(capture, ERRCODE_WRONG_OBJECT_TYPE,
					 "cannot rename column of typed table");
	if (table->relkind != RELKIND_COMPOSITE_TYPE)
	{
		rename_column_in(capture, table, stmt);
		return;
	}

	typed = table_typed_by(table);
	if (typed != NIL && stmt->behavior != DROP_CASCADE)
		capture_fail(
			capture, ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST,
			"cannot alter type \"%s\" because it is the type of a typed table",
			table->name);
	foreach(cell, typed)
		rename_column_in(capture, lfirst(cell), stmt);
}

/* An array type that the server named itself moves aside. */
static bool
type_is_in_the_way(Oid namespace, const char *name)
{
	Oid type = current_catalog->find_type_in(namespace, name);

	return OidIsValid(type) &&
		   !OidIsValid(current_catalog->type_shape(type).element);
}

/* What the server asks of a table's new place. */
static void
check_destination(Capture *capture, const char *schema, const char *name)
{
	Oid namespace = current_catalog->find_schema(schema);

	if (!OidIsValid(namespace))
		capture_fail(capture, ERRCODE_UNDEFINED_SCHEMA,
					 "schema \"%s\" does not exist", schema);
	else if (!current_catalog->may_create_in(namespace, capture->role))
		capture_fail(capture, ERRCODE_INSUFFICIENT_PRIVILEGE,
					 "permission denied for schema %s", schema);
	else if (table_find(makeRangeVar(pstrdup(schema), pstrdup(name), -1)))
		capture_fail(capture, ERRCODE_DUPLICATE_TABLE,
					 "relation \"%s\" already exists", name);
	else if (type_is_in_the_way(namespace, name))
		capture_fail(capture, ERRCODE_DUPLICATE_OBJECT,
					 "type \"%s\" already exists", name);
}

static void
rename_table(Capture *capture, RenameStmt *stmt)
{
	Table *table = capture_table(capture, stmt->relation, stmt->missing_ok);

	if (table == NULL || !table->governed)
		return;
	check_destination(capture, table->schema, stmt->newname);
	capture_add(capture, CLASS_RENAME_TABLE, OP_RENAME_TABLE, list_make1(table),
				NULL)
		->new_name = pstrdup(stmt->newname);
}

static void
rename_schema(Capture *capture, RenameStmt *stmt)
{
	Oid namespace = current_catalog->find_schema(stmt->subname);
	List *members;
	ListCell *cell;

	if (!OidIsValid(namespace))
	{
		capture_fail(capture, ERRCODE_UNDEFINED_SCHEMA,
					 "schema \"%s\" does not exist", stmt->subname);
		return;
	}
	if (OidIsValid(current_catalog->find_schema(stmt->newname)))
		capture_fail(capture, ERRCODE_DUPLICATE_SCHEMA,
					 "schema \"%s\" already exists", stmt->newname);
	if (!current_catalog->owns_schema(namespace, capture->role) ||
		compat_database_aclcheck(MyDatabaseId, capture->role, ACL_CREATE) !=
			ACLCHECK_OK)
		capture_fail(capture, ERRCODE_INSUFFICIENT_PRIVILEGE,
					 "permission denied to rename schema %s", stmt->subname);

	capture->lockmode = NoLock;
	members = table_list_in_schema(namespace);
	foreach(cell, members)
	{
		Change *change =
			capture_add(capture, CLASS_RENAME_TABLE, OP_RENAME_SCHEMA,
						list_make1(lfirst(cell)), NULL);

		change->new_schema = pstrdup(stmt->newname);
		change->cascaded = true;
	}
}

/*
 * Captures a RenameStmt. Only a new name for a column, a table or a schema can
 * be a change.
 */
void
capture_rename(Capture *capture, Node *statement)
{
	RenameStmt *stmt = castNode(RenameStmt, statement);

	if (stmt->renameType == OBJECT_COLUMN ||
		stmt->renameType == OBJECT_ATTRIBUTE)
		rename_column(capture, stmt);
	else if (stmt->renameType == OBJECT_TABLE ||
			 stmt->renameType == OBJECT_INDEX)
		rename_table(capture, stmt);
	else if (stmt->renameType == OBJECT_SCHEMA)
		rename_schema(capture, stmt);
}

/* Captures an AlterObjectSchemaStmt. Only the move of a table is a change. */
void
capture_set_schema(Capture *capture, Node *statement)
{
	AlterObjectSchemaStmt *stmt = castNode(AlterObjectSchemaStmt, statement);
	Table *table;

	if (stmt->objectType == OBJECT_VIEW)
		table = table_find(stmt->relation);
	else if (stmt->objectType == OBJECT_TABLE)
		table = capture_table(capture, stmt->relation, stmt->missing_ok);
	else
		return;
	if (table == NULL || strcmp(table->schema, stmt->newschema) == 0)
		return;
	capture_move(capture, table, stmt->newschema);
	if (!table->governed)
		return;
	check_destination(capture, stmt->newschema, table->name);
	capture_add(capture, CLASS_RENAME_TABLE, OP_SET_SCHEMA, list_make1(table),
				NULL)
		->new_schema = pstrdup(stmt->newschema);
}

/*
 * Captures an AlterExtensionContentsStmt that adds a table. pg_dump leaves out
 * an extension's tables, so the data is as good as moved.
 */
void
capture_join_extension(Capture *capture, Node *statement)
{
	AlterExtensionContentsStmt *stmt =
		castNode(AlterExtensionContentsStmt, statement);
	Oid extension;
	Table *table;

	if (stmt->action < 0 || stmt->objtype != OBJECT_TABLE)
		return;
	extension = get_extension_oid(stmt->extname, false);
	if (!compat_extension_ownercheck(extension, capture->role))
		capture_fail(capture, ERRCODE_INSUFFICIENT_PRIVILEGE,
					 "must be owner of extension %s", stmt->extname);
	if (creating_extension && extension == CurrentExtensionObject)
		return;

	table = capture_table(
		capture, makeRangeVarFromNameList(castNode(List, stmt->object)), false);
	if (table == NULL)
		return;
	capture->lockmode = ShareUpdateExclusiveLock;
	capture_add(capture, CLASS_RENAME_TABLE, OP_JOIN_EXTENSION,
				list_make1(table), NULL)
		->object = pstrdup(stmt->extname);
}

/*
 * Captures an AlterEnumStmt. Renaming a label changes each column that stores
 * the type; adding one changes nothing.
 */
void
capture_alter_enum(Capture *capture, Node *statement)
{
	AlterEnumStmt *stmt = castNode(AlterEnumStmt, statement);
	TypeRef type;

	if (stmt->oldVal == NULL)
		return;
	type = type_find(makeTypeNameFromNameList(stmt->typeName));
	if (!current_catalog->owns_type(type.oid, capture->role))
		capture_fail(capture, ERRCODE_INSUFFICIENT_PRIVILEGE,
					 "must be owner of type %s", type.name);
	else if (!current_catalog->enum_has_label(type.oid, stmt->oldVal))
		capture_fail(capture, ERRCODE_INVALID_PARAMETER_VALUE,
					 "\"%s\" is not an existing enum label", stmt->oldVal);
	else if (current_catalog->enum_has_label(type.oid, stmt->newVal))
		capture_fail(capture, ERRCODE_DUPLICATE_OBJECT,
					 "enum label \"%s\" already exists", stmt->newVal);

	capture->lockmode = NoLock;
	capture_stored_uses(capture, type.oid, CLASS_RENAME_VALUE, OP_RENAME_VALUE,
						stmt->oldVal, stmt->newVal);
}
