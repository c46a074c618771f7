/*
 * capture_drop.c
 *	  Finds the objects that DROP and DROP OWNED name.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_extension.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_shdepend.h"
#include "catalog/pg_type.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "utils/fmgroids.h"

#include "util/compat.h"
#include "util/store.h"
#include "catalog/overlay.h"
#include "change/capture.h"

/*
 * Adds ObjectAddresses that are dropped together to the capture's cascade. The
 * capture fails if the server would refuse to drop them with that behavior.
 */
void
capture_drop_roots(Capture *capture, List *roots, DropBehavior behavior)
{
	int first;
	ListCell *cell;

	if (capture->cascade == NULL)
		capture->cascade = cascade_create();
	first = list_length(capture->cascade->objects);
	cascade_add(capture->cascade, roots);

	if (capture->cascade->impossible)
		capture_fail(capture, ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST,
					 "cannot drop an object that is part of another");
	if (behavior != DROP_RESTRICT)
		return;
	for_each_from(cell, capture->cascade->objects, first)
	{
		DoomedObject *object = lfirst(cell);
		ObjectAddress *address = &object->address;

		if (!cascade_is_obstacle(capture->cascade, object))
			continue;
		if (capture->failure == NULL)
			capture_fail(capture, ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST,
						 "cannot drop without CASCADE, because of %s",
						 current_catalog->describe(address));
		capture->blockers = lappend(capture->blockers, address);
	}
}

static bool
is_relation_type(ObjectType type)
{
	return type == OBJECT_TABLE || type == OBJECT_INDEX ||
		   type == OBJECT_VIEW || type == OBJECT_MATVIEW ||
		   type == OBJECT_SEQUENCE || type == OBJECT_FOREIGN_TABLE;
}

/* Whether no table or column can go with one of these, short of CASCADE. */
static bool
drops_alone(ObjectType type)
{
	return type == OBJECT_FUNCTION || type == OBJECT_PROCEDURE ||
		   type == OBJECT_ROUTINE || type == OBJECT_AGGREGATE ||
		   type == OBJECT_POLICY || type == OBJECT_RULE ||
		   type == OBJECT_TRIGGER || type == OBJECT_SEQUENCE ||
		   type == OBJECT_STATISTIC_EXT || type == OBJECT_PUBLICATION;
}

/* The same of one relation, which is quicker to ask than to walk its parts. */
static bool
relation_drops_alone(const Table *table)
{
	List *users;
	Form_pg_depend array;

	if (table->is_temporary)
		return true;
	if (table->relkind == RELKIND_INDEX)
		return !OidIsValid(current_catalog->table_identified_by(table->relid));
	if (table->relkind != RELKIND_VIEW)
		return false;

	/* Kept rows may be of a view's type, on which its array type depends. */
	users = cascade_dependents(TypeRelationId, table->rowtype, 0);
	if (list_length(users) != 1)
		return false;
	array = linitial(users);
	return cascade_dependents(array->classid, array->objid, 0) == NIL;
}

static ObjectAddress *
find_relation(Capture *capture, DropStmt *stmt, List *names, bool *alone)
{
	RangeVar *name = makeRangeVarFromNameList(names);
	Table *table = table_find(name);

	if (table == NULL)
	{
		if (!stmt->missing_ok)
			capture_fail(capture, ERRCODE_UNDEFINED_TABLE,
						 "relation \"%s\" does not exist", name->relname);
		return NULL;
	}
	if (table->relkind == RELKIND_COMPOSITE_TYPE ||
		get_relkind_objtype(table->relkind) != stmt->removeType)
		capture_fail(capture, ERRCODE_WRONG_OBJECT_TYPE,
					 "\"%s\" is another kind of relation", name->relname);
	if (!current_catalog->owns_schema(table->namespace, capture->role))
		(void) capture_owns(capture, table);
	*alone = *alone && relation_drops_alone(table);
	return cascade_address(RelationRelationId, table->relid, 0);
}

static ObjectAddress *
find_object(Capture *capture, DropStmt *stmt, Node *name)
{
	ObjectAddress address = current_catalog->find_to_drop(
		stmt->removeType, name, stmt->missing_ok, capture->role);

	if (!OidIsValid(address.objectId))
		return NULL;
	return cascade_address(address.classId, address.objectId, 0);
}

static void
capture_roots(Capture *capture, List *roots, DropBehavior behavior)
{
	if (capture->failure != NULL || roots == NIL)
		return;
	capture_drop_roots(capture, roots, behavior);
	capture->drops_extension =
		cascade_reaches(capture->cascade, ExtensionRelationId,
						get_extension_oid(SCHEMAEVO_NAME, true), 0);
	capture_losses(capture);
}

/*
 * Captures a DropStmt. It builds no cascade where, without CASCADE, the objects
 * can take no table or column along.
 */
void
capture_drop(Capture *capture, Node *statement)
{
	DropStmt *stmt = castNode(DropStmt, statement);
	bool alone =
		stmt->behavior == DROP_RESTRICT && is_relation_type(stmt->removeType);
	List *roots = NIL;
	ListCell *cell;

	if (stmt->behavior == DROP_RESTRICT && drops_alone(stmt->removeType))
		return;

	foreach(cell, stmt->objects)
	{
		ObjectAddress *root =
			is_relation_type(stmt->removeType) ?
				find_relation(capture, stmt, lfirst(cell), &alone) :
				find_object(capture, stmt, lfirst(cell));

		capture->roots = lappend(capture->roots, root);
		if (root != NULL)
			roots = lappend(roots, root);
	}
	if (!alone)
		capture_roots(capture, roots, stmt->behavior);
}

static List *
add_owned_objects(List *roots, Oid role)
{
	Relation catalog = table_open(SharedDependRelationId, AccessShareLock);
	ScanKeyData keys[2];
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&keys[0], Anum_pg_shdepend_refclassid, BTEqualStrategyNumber,
				F_OIDEQ, ObjectIdGetDatum(AuthIdRelationId));
	ScanKeyInit(&keys[1], Anum_pg_shdepend_refobjid, BTEqualStrategyNumber,
				F_OIDEQ, ObjectIdGetDatum(role));
	scan = systable_beginscan(catalog, SharedDependReferenceIndexId, true, NULL,
							  2, keys);
	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		Form_pg_shdepend row = (Form_pg_shdepend) GETSTRUCT(tuple);

		if (row->dbid == MyDatabaseId &&
			row->deptype == SHARED_DEPENDENCY_OWNER)
			roots = lappend(roots, cascade_address(row->classid, row->objid,
												   row->objsubid));
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return roots;
}

/* Captures a DropOwnedStmt, as a drop of all that its roles own here. */
void
capture_drop_owned(Capture *capture, Node *statement)
{
	DropOwnedStmt *stmt = castNode(DropOwnedStmt, statement);
	ListCell *cell;

	foreach(cell, stmt->roles)
	{
		Oid role = get_rolespec_oid(lfirst(cell), false);

		if (!has_privs_of_role(capture->role, role))
			capture_fail(capture, ERRCODE_INSUFFICIENT_PRIVILEGE,
						 "permission denied to drop objects");
		capture->roots = add_owned_objects(capture->roots, role);
	}
	capture_roots(capture, capture->roots, stmt->behavior);
}
