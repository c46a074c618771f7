/*
 * simulate_drop.c
 *	  Takes out of the sketch what a statement drops.
 *
 * Data that the gate would retire or archive counts as dropped, since to later
 * statements it is.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_attrdef.h"
#include "catalog/pg_depend.h"
#include "utils/syscache.h"

#include "util/compat.h"
#include "explain/simulate.h"
#include "explain/uncertain.h"

/* A foreign key to a partitioned table goes with any one of its partitions. */
static void
remove_keys_to_ancestors(const Table *table)
{
	while (table->is_partition && table_parents(table) != NIL)
	{
		List *keys;
		ListCell *cell;

		table = linitial(table_parents(table));
		keys = table_referencing(table, 0);
		foreach(cell, keys)
			simulate_drop_object(ConstraintRelationId, lfirst_oid(cell), 0);
	}
}

static void
remove_relation(Oid relid)
{
	Table *table = table_get(relid);

	if (table != NULL)
	{
		uncertain_note_change(table->name);
		if (table_is_table(table))
			remove_keys_to_ancestors(table);
	}
	sketch_remove(RelationRelationId, relid);
}

static void
remove_column(Oid relid, int attnum)
{
	SketchTable *table = sketch_edit_relid(relid);
	SketchColumn *column = table ? sketch_column_at(table, attnum) : NULL;

	if (column != NULL)
		column_remove(table, column);
}

static void
remove_default(Oid oid)
{
	List *rows = cascade_dependencies(AttrDefaultRelationId, oid);
	ListCell *cell;

	foreach(cell, rows)
	{
		Form_pg_depend row = lfirst(cell);
		SketchTable *table = row->deptype == DEPENDENCY_AUTO ?
								 sketch_edit_relid(row->refobjid) :
								 NULL;
		SketchColumn *column =
			table ? sketch_column_at(table, row->refobjsubid) : NULL;

		if (column != NULL)
			column_set_default(table, column, NULL, '\0');
	}
	sketch_remove(AttrDefaultRelationId, oid);
}

static Oid
real_owner_of(Oid constraint, AttrNumber field)
{
	return GetSysCacheOid1(CONSTROID, field, ObjectIdGetDatum(constraint));
}

static void
remove_constraint(Oid oid)
{
	SketchObject *object = sketch_object(ConstraintRelationId, oid, true);
	SketchTable *table = sketch_edit_relid(
		object->table ? object->table->table.relid :
						real_owner_of(oid, Anum_pg_constraint_conrelid));
	SketchType *domain =
		sketch_edit_type(real_owner_of(oid, Anum_pg_constraint_contypid));
	ListCell *cell;

	sketch_remove(ConstraintRelationId, oid);
	if (domain != NULL)
		domain->lost_constraint = uncertain_line();
	if (table == NULL)
		return;

	foreach(cell, table->constraints)
	{
		TableConstraint *constraint = lfirst(cell);

		if (constraint->oid != oid)
			continue;
		table->constraints = foreach_delete_current(table->constraints, cell);
		if (compat_is_not_null(constraint->type) && constraint->attnums != NIL)
		{
			SketchColumn *column =
				sketch_column_at(table, linitial_int(constraint->attnums));

			if (column != NULL)
				column->column.not_null = false;
		}
	}
}

static void
remove_object(const ObjectAddress *address)
{
	if (address->classId == RelationRelationId && address->objectSubId != 0)
		remove_column(address->objectId, address->objectSubId);
	else if (address->classId == RelationRelationId)
		remove_relation(address->objectId);
	else if (address->classId == AttrDefaultRelationId)
		remove_default(address->objectId);
	else if (address->classId == ConstraintRelationId)
		remove_constraint(address->objectId);
	else
		sketch_remove(address->classId, address->objectId);
}

/*
 * Removes the objects of a cascade. Under RESTRICT, one that would have been in
 * the way stays: the statement can only succeed if it no longer depends on
 * them.
 */
void
simulate_cascade(const Cascade *cascade, DropBehavior behavior)
{
	/* Backwards, so that no table is copied just to lose its parts. */
	for (int i = list_length(cascade->objects) - 1; i >= 0; i--)
	{
		DoomedObject *object = list_nth(cascade->objects, i);

		if (object->automatic || behavior == DROP_CASCADE)
			remove_object(&object->address);
	}
}

/* Removes one object, and all that depends on it. */
void
simulate_drop_object(Oid classid, Oid oid, int subid)
{
	simulate_cascade(
		cascade_from(list_make1(cascade_address(classid, oid, subid))),
		DROP_CASCADE);
}

/* The sketch does not know which functions a default or a constraint calls. */
static void
allow_for_lost_expressions(const DropStmt *stmt)
{
	ListCell *cell;

	if (stmt->behavior != DROP_CASCADE ||
		(stmt->removeType != OBJECT_FUNCTION &&
		 stmt->removeType != OBJECT_ROUTINE &&
		 stmt->removeType != OBJECT_OPERATOR &&
		 stmt->removeType != OBJECT_SEQUENCE &&
		 stmt->removeType != OBJECT_EXTENSION &&
		 stmt->removeType != OBJECT_SCHEMA))
		return;
	foreach(cell, sketch->tables)
		if (((SketchTable *) lfirst(cell))->calls_functions)
			uncertain_add_name(((SketchTable *) lfirst(cell))->table.name);
}

/* Capture looks for no sequence, since it can take no table along. */
static List *
find_roots(const DropStmt *stmt)
{
	List *roots = NIL;
	ListCell *cell;

	foreach(cell, sketch->capture->roots)
		if (lfirst(cell) != NULL)
			roots = lappend(roots, lfirst(cell));
	if (roots != NIL || stmt->removeType != OBJECT_SEQUENCE)
		return roots;

	foreach(cell, stmt->objects)
	{
		Table *sequence = table_find(makeRangeVarFromNameList(lfirst(cell)));

		if (sequence != NULL)
			roots = lappend(
				roots, cascade_address(RelationRelationId, sequence->relid, 0));
	}
	return roots;
}

/* Simulates a DropStmt. */
void
simulate_drop(Node *statement)
{
	DropStmt *stmt = castNode(DropStmt, statement);
	const Cascade *cascade = sketch->capture->cascade;
	ListCell *cell;

	if (stmt->removeType == OBJECT_PUBLICATION)
		foreach(cell, stmt->objects)
			simulate_move_publication(strVal(lfirst(cell)), NULL);
	if (stmt->removeType == OBJECT_TRIGGER)
	{
		List *names = linitial(stmt->objects);
		List *table = list_truncate(list_copy(names), list_length(names) - 1);

		simulate_trigger_change(
			sketch_find_table(makeRangeVarFromNameList(table)),
			strVal(llast(names)));
	}
	allow_for_lost_expressions(stmt);
	simulate_cascade(cascade ? cascade : cascade_from(find_roots(stmt)),
					 stmt->behavior);
}

/* Simulates a DropOwnedStmt. */
void
simulate_drop_owned(Node *statement)
{
	if (sketch->capture->cascade != NULL)
		simulate_cascade(sketch->capture->cascade,
						 castNode(DropOwnedStmt, statement)->behavior);
}
