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

#include "util/settings.h"
#include "catalog/cascade.h"
#include "catalog/table.h"
#include "change/kind.h"
#include "gate/temporary.h"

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

/* For a kind of statement on which no stored value can come to depend. */
bool
temporary_never(const Node *statement, Oid relid)
{
	return false;
}

/* A table that uses only built-in types and functions is safe. */
bool
temporary_in_alter_table(const Node *statement, Oid relid)
{
	return !OidIsValid(relid) || builds_on_others(relid);
}

/* A table that is itself temporary may use what it likes. */
bool
temporary_in_create_table(const Node *statement, Oid relid)
{
	return ((const CreateStmt *) statement)->relation->relpersistence !=
		   RELPERSISTENCE_TEMP;
}

/* The same, for CREATE TABLE AS. */
bool
temporary_in_create_as(const Node *statement, Oid relid)
{
	return ((const CreateTableAsStmt *) statement)->into->rel->relpersistence !=
		   RELPERSISTENCE_TEMP;
}

/* A column can have the row type of a view that is being replaced. */
bool
temporary_in_view(const Node *statement, Oid relid)
{
	return ((const ViewStmt *) statement)->replace;
}

/* A generated column can call a function that is being replaced. */
bool
temporary_in_function(const Node *statement, Oid relid)
{
	return ((const CreateFunctionStmt *) statement)->replace;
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

/*
 * Raise an error if the statement that has just run made a governed table or
 * column depend on a temporary object. "relid" is its table, or InvalidOid.
 */
void
temporary_check(const Node *statement, Oid relid)
{
	const StatementKind *kind = kind_of(statement);
	Oid namespace;
	Oid toast_namespace;
	Cascade *cascade;
	ListCell *cell;

	GetTempNamespaceState(&namespace, &toast_namespace);
	if (schemaevo_mode != MODE_ENFORCE || !OidIsValid(namespace))
		return;

	/*
	 * The walk takes time for each temporary table, so most DDL is spared it.
	 */
	if (kind->may_use_temporary && !kind->may_use_temporary(statement, relid))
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
