/*
 * sketch_depend.c
 *	  pg_depend as a script's earlier statements would have left it.
 *
 * The first change to what an object depends on copies all its rows from the
 * catalog, whose own rows for that object no longer count from then on.
 *
 * Rows are kept up for tables, columns, defaults, constraints, indexes and
 * types. Those of views, triggers, policies and functions stay as the catalog
 * has them, so one that the script has replaced may seem to be in a later
 * statement's way; predict.c deals with that.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_class.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_namespace.h"

#include "explain/sketch.h"

static void
add_row(SketchObject *dependent, Form_pg_depend row)
{
	SketchObject *referenced =
		sketch_object(row->refclassid, row->refobjid, true);

	dependent->dependencies = lappend(dependent->dependencies, row);
	referenced->dependents = lappend(referenced->dependents, row);
}

static SketchObject *
edit_dependencies(Oid classid, Oid oid)
{
	SketchObject *object = sketch_object(classid, oid, true);

	Assert(CurrentMemoryContext == sketch->context);
	if (!object->has_dependencies)
	{
		List *rows = real_catalog.dependencies(&object->address);
		ListCell *cell;

		object->has_dependencies = true;
		foreach(cell, rows)
			add_row(object, lfirst(cell));
	}
	return object;
}

/* The rows that refer to an object, as CatalogOverlay describes. */
List *
sketch_dependents(const ObjectAddress *address)
{
	SketchObject *object =
		sketch_object(address->classId, address->objectId, false);
	List *rows = real_catalog.dependents(address);
	ListCell *cell;

	foreach(cell, rows)
	{
		Form_pg_depend row = lfirst(cell);
		SketchObject *dependent =
			sketch_object(row->classid, row->objid, false);

		if (dependent != NULL && dependent->has_dependencies)
			rows = foreach_delete_current(rows, cell);
	}
	foreach(cell, object ? object->dependents : NIL)
	{
		Form_pg_depend row = lfirst(cell);

		if (address->objectSubId == 0 ||
			address->objectSubId == row->refobjsubid)
			rows = lappend(rows, row);
	}
	return rows;
}

/* The rows by which an object refers to others, as CatalogOverlay describes. */
List *
sketch_dependencies(const ObjectAddress *address)
{
	SketchObject *object =
		sketch_object(address->classId, address->objectId, false);
	List *rows = NIL;
	ListCell *cell;

	if (object == NULL || !object->has_dependencies)
		return real_catalog.dependencies(address);
	foreach(cell, object->dependencies)
	{
		Form_pg_depend row = lfirst(cell);

		if (address->objectSubId == 0 || address->objectSubId == row->objsubid)
			rows = lappend(rows, row);
	}
	return rows;
}

/* Adds a row. Like the server, it records none on what can never be dropped. */
void
sketch_depend(const ObjectAddress *dependent, const ObjectAddress *referenced,
			  DependencyType type)
{
	Form_pg_depend row;

	if (referenced->objectId < FirstUnpinnedObjectId &&
		referenced->objectId != PG_PUBLIC_NAMESPACE)
		return;
	row = palloc(sizeof(FormData_pg_depend));
	*row = (FormData_pg_depend){.classid = dependent->classId,
								.objid = dependent->objectId,
								.objsubid = dependent->objectSubId,
								.refclassid = referenced->classId,
								.refobjid = referenced->objectId,
								.refobjsubid = referenced->objectSubId,
								.deptype = (char) type};
	add_row(edit_dependencies(row->classid, row->objid), row);
}

/*
 * Makes an object depend on some columns, or if there are none, on their table.
 */
void
sketch_depend_on_columns(const ObjectAddress *dependent, Oid relid,
						 List *attnums, DependencyType type)
{
	ListCell *cell;

	if (attnums == NIL)
		sketch_depend(dependent, cascade_address(RelationRelationId, relid, 0),
					  type);
	foreach(cell, attnums)
		sketch_depend(
			dependent,
			cascade_address(RelationRelationId, relid, lfirst_int(cell)), type);
}

/*
 * Removes those of an object's rows that match the other arguments. ANY_SUBID,
 * InvalidOid and a type of 0 match all. Returns whether there were any.
 */
bool
sketch_forget(Oid classid, Oid oid, int subid, Oid refclassid, Oid refoid,
			  char type)
{
	SketchObject *object = edit_dependencies(classid, oid);
	bool found = false;
	ListCell *cell;

	foreach(cell, object->dependencies)
	{
		Form_pg_depend row = lfirst(cell);
		SketchObject *referenced;

		if ((subid != ANY_SUBID && subid != row->objsubid) ||
			(OidIsValid(refclassid) && refclassid != row->refclassid) ||
			(OidIsValid(refoid) && refoid != row->refobjid) ||
			(type != 0 && type != row->deptype))
			continue;
		referenced = sketch_object(row->refclassid, row->refobjid, false);
		referenced->dependents = list_delete_ptr(referenced->dependents, row);
		object->dependencies =
			foreach_delete_current(object->dependencies, cell);
		found = true;
	}
	return found;
}

/* Makes an object go with one schema, and no longer with another. */
void
sketch_set_schema_of(Oid classid, Oid oid, Oid namespace)
{
	(void) sketch_forget(classid, oid, 0, NamespaceRelationId, InvalidOid, 0);
	sketch_depend(cascade_address(classid, oid, 0),
				  cascade_address(NamespaceRelationId, namespace, 0),
				  DEPENDENCY_NORMAL);
}

/* Marks one object as dropped. What depends on it is the caller's concern. */
void
sketch_remove(Oid classid, Oid oid)
{
	(void) sketch_forget(classid, oid, ANY_SUBID, InvalidOid, InvalidOid, 0);
	sketch_object(classid, oid, true)->is_gone = true;
}
