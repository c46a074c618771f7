/*
 * temporary.c
 *	  Keeps governed values from coming to depend on a temporary object.
 *
 * When a session ends, the server drops its temporary objects with CASCADE. No
 * event trigger fires then, and nothing can refuse it, so the time to object is
 * when the dependency is made.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_namespace.h"
#include "utils/rel.h"

#include "catalog/cascade.h"
#include "catalog/table.h"
#include "gate/temporary.h"
#include "util/settings.h"

/* Whether a lasting relation has anything in it that is not built in. */
static bool
builds_on_others(Oid relid)
{
	Relation rel = RelationIdGetRelation(relid);
	bool is_temporary;
	bool has_generated;
	List *rows;
	ListCell *cell;

	if (!RelationIsValid(rel))
		return false;
	is_temporary = rel->rd_rel->relpersistence == RELPERSISTENCE_TEMP;
	has_generated =
		rel->rd_att->constr && rel->rd_att->constr->has_generated_stored;
	RelationClose(rel);
	if (is_temporary || has_generated)
		return !is_temporary;

	rows = cascade_dependencies(RelationRelationId, relid);
	foreach(cell, rows)
		if (((Form_pg_depend) lfirst(cell))->refclassid != NamespaceRelationId)
			return true;
	return false;
}

/* The walk takes time for each temporary table, so most DDL is spared it. */
static bool
may_tie_values(const Node *statement, Oid relid)
{
	switch (nodeTag(statement))
	{
		case T_CommentStmt:
		case T_CreateTrigStmt:
		case T_DropStmt:
		case T_GrantStmt:
		case T_IndexStmt:
		case T_RenameStmt:
			return false;
		case T_ViewStmt:
			return ((const ViewStmt *) statement)->replace;
		case T_CreateFunctionStmt:
			return ((const CreateFunctionStmt *) statement)->replace;
		case T_AlterTableStmt:
			return !OidIsValid(relid) || builds_on_others(relid);
		case T_CreateStmt:
			return ((const CreateStmt *) statement)->relation->relpersistence !=
				   RELPERSISTENCE_TEMP;
		case T_CreateTableAsStmt:
			return ((const CreateTableAsStmt *) statement)
					   ->into->rel->relpersistence != RELPERSISTENCE_TEMP;
		default:
			return true;
	}
}

static void
refuse(const ObjectAddress *address)
{
	ereport(
		ERROR, errcode(ERRCODE_SCHEMAEVO_DENIED),
		errmsg("%s would depend on a temporary object",
			   getObjectDescription(address, false)),
		errdetail(
			"It would be dropped when the session ends, and its values could not be kept."),
		errhint(
			"Create the type, collation or function in an ordinary schema."));
}

void
temporary_check(const Node *statement, Oid relid)
{
	Oid namespace;
	Oid toast_namespace;
	Cascade *cascade;
	ListCell *cell;

	GetTempNamespaceState(&namespace, &toast_namespace);
	if (!OidIsValid(namespace) || !may_tie_values(statement, relid))
		return;

	cascade = cascade_from(
		list_make1(cascade_address(NamespaceRelationId, namespace, 0)));
	foreach(cell, cascade->objects)
	{
		ObjectAddress *address = &((DoomedObject *) lfirst(cell))->address;
		Table *table = address->classId == RelationRelationId ?
						   table_get(address->objectId) :
						   NULL;

		if (table != NULL && table->governed)
			refuse(address);
	}
	foreach(cell, cascade->kept)
	{
		TableColumn *kept = lfirst(cell);

		if (kept->table->governed)
			refuse(cascade_address(RelationRelationId, kept->table->relid,
								   kept->column->attnum));
	}
}
