/*
 * clear.c
 *	  Removes what depends on a kept thing, and frees what a kept thing uses.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/catalog.h"
#include "catalog/dependency.h"
#include "catalog/pg_class.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_type.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "util/compat.h"
#include "util/names.h"
#include "util/store.h"
#include "kept/kept.h"

/*
 * A NOT NULL constraint is also a flag on its column, and an inherited one is
 * counted by its parent's. Only ALTER TABLE removes those cleanly. A parent's
 * CHECK has to stay until its children have left, or they would go on counting.
 */
static bool
needs_alter_table(const Cascade *cascade, Oid constraint)
{
	HeapTuple tuple = SearchSysCache1(CONSTROID, ObjectIdGetDatum(constraint));
	Form_pg_constraint form;
	bool result;

	if (!HeapTupleIsValid(tuple))
		return true;
	form = (Form_pg_constraint) GETSTRUCT(tuple);
	result =
		OidIsValid(form->conrelid) &&
		(compat_is_not_null(form->contype) ||
		 ((form->coninhcount > 0 ||
		   (form->contype == CONSTRAINT_CHECK &&
			find_inheritance_children(form->conrelid, NoLock) != NIL)) &&
		  cascade_reaches(cascade, RelationRelationId, form->conrelid, 0)));
	ReleaseSysCache(tuple);
	return result;
}

/* To pg_depend a TOAST index is no part of its table, but values need it. */
static bool
is_toast(const ObjectAddress *address)
{
	return address->classId == RelationRelationId &&
		   IsToastNamespace(get_rel_namespace(address->objectId));
}

/* The backstop watches over this as over the user's own drop. */
void
clear_objects(const Cascade *cascade, bool with_roots)
{
	ObjectAddresses *doomed = new_object_addresses();
	ListCell *cell;

	foreach(cell, cascade->objects)
	{
		DoomedObject *object = lfirst(cell);
		ObjectAddress *address = &object->address;

		if (object->has_owner || (object->is_root && !with_roots) ||
			is_toast(address) ||
			(address->classId == ConstraintRelationId &&
			 needs_alter_table(cascade, address->objectId)))
			continue;
		add_exact_object_address(address, doomed);
	}
	performMultipleDeletions(doomed, DROP_CASCADE, PERFORM_DELETION_QUIETLY);
	free_object_addresses(doomed);
	CommandCounterIncrement();
}

/* Drop all that dropping the roots would, but the roots. */
void
clear_dependents(List *roots)
{
	Cascade *cascade = cascade_from(roots);

	if (cascade->kept != NIL)
	{
		clear_columns(cascade->kept);
		cascade = cascade_from(roots);
	}
	clear_objects(cascade, false);
}

/*
 * Free kept columns of their types. Values are left in their text form, by the
 * type's output function: a cast could be anyone's code.
 */
void
clear_columns(List *table_columns)
{
	ListCell *cell;

	foreach(cell, table_columns)
	{
		TableColumn *kept = lfirst(cell);
		const char *name = names_quote(kept->column->name);

		if (kept->table->in_vault)
			kept_run(
				kept->table,
				"ALTER TABLE %s ALTER %s TYPE text USING CASE WHEN %s IS DISTINCT FROM NULL THEN concat(%s) END",
				kept->table->qualified, name, name, name);
		else
			retire_evict(kept->table, kept->column->name);
	}
}

/* The doomed enum that a kept column uses, if nothing else is at stake. */
static Oid
movable_type(const Cascade *cascade, const Column *column)
{
	Oid type = column->type.oid;

	if (type_is_array(type))
		type = get_element_type(type);
	if (type_is_enum(type) &&
		cascade_reaches(cascade, TypeRelationId, type, 0) &&
		!OidIsValid(getExtensionOfObject(TypeRelationId, type)))
		return type;
	return InvalidOid;
}

/* To the user the type is dropped, and no row has to be rewritten for it. */
static void
move_type(Oid type)
{
	Cascade *cascade =
		cascade_from(list_make1(cascade_address(TypeRelationId, type, 0)));
	List *others = NIL;
	ListCell *cell;

	foreach(cell, cascade->kept)
		if (movable_type(cascade, ((TableColumn *) lfirst(cell))->column) !=
			type)
			others = lappend(others, lfirst(cell));
	clear_columns(others);
	clear_objects(cascade, false);
	store_query("SELECT schemaevo._move_type($1::oid)", 1,
				store_oid_text(type));
}

/* Let the roots be dropped without any kept data going with them. */
void
clear_way_for_drop(List *roots)
{
	Cascade *cascade = cascade_from(roots);
	List *types = NIL;
	List *others = NIL;
	ListCell *cell;

	foreach(cell, cascade->kept)
	{
		TableColumn *kept = lfirst(cell);
		Oid type = movable_type(cascade, kept->column);

		if (cascade_reaches(cascade, RelationRelationId, kept->table->relid, 0))
			continue;
		if (OidIsValid(type))
			types = list_append_unique_oid(types, type);
		else
			others = lappend(others, kept);
	}
	clear_columns(others);
	foreach(cell, types)
		move_type(lfirst_oid(cell));
}
