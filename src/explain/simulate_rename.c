/*
 * simulate_rename.c
 *	  Gives objects in the sketch another name or schema.
 */
#include "postgres.h"

#include "catalog/pg_depend.h"

#include "util/compat.h"
#include "util/names.h"
#include "explain/opaque.h"
#include "explain/simulate.h"
#include "explain/uncertain.h"

/* These go wherever their table does. */
static void
move_parts(SketchTable *table, Oid namespace)
{
	List *relids = index_list(&table->table);
	List *rows = cascade_dependents(RelationRelationId, table->table.relid, 0);
	ListCell *cell;

	foreach(cell, rows)
	{
		Form_pg_depend row = lfirst(cell);
		Table *part =
			row->classid == RelationRelationId ? table_get(row->objid) : NULL;

		if (part != NULL && part->relkind == RELKIND_SEQUENCE)
			relids = lappend_oid(relids, part->relid);
	}
	foreach(cell, relids)
	{
		SketchTable *part = sketch_edit_relid(lfirst_oid(cell));

		if (part != NULL)
			sketch_name_table(part, namespace, part->table.name);
	}
	foreach(cell, table->constraints)
		sketch_name_constraint(table, lfirst(cell),
							   ((TableConstraint *) lfirst(cell))->name);
}

/* Here and below, a NULL schema or name stays as it is. */
static void
move_relation(Oid relid, const char *schema, const char *name)
{
	Table *before = table_get(relid);
	SketchTable *table;
	SketchType *rowtype;
	SketchTable *indexed;
	TableConstraint *constraint;
	Oid namespace;

	if (before == NULL)
	{
		/* It may have been made unseen. */
		if (name != NULL)
			uncertain_note_change(name);
		return;
	}
	namespace = schema ? sketch_creation_schema(schema) : before->namespace;
	name = name ? name : before->name;

	table = sketch_edit_table(before);
	sketch_name_table(table, namespace, name);
	if ((rowtype = sketch_edit_type(before->rowtype)) != NULL)
		sketch_name_type(rowtype, namespace, name);
	if (namespace != before->namespace)
		move_parts(table, namespace);
	if ((constraint = index_constraint(relid, &indexed)) != NULL)
		sketch_name_constraint(indexed, constraint, name);
	if (table_is_table(before) && !before->is_temporary)
		sketch->policy = policy_after_rename(
			sketch->policy, before->qualified,
			names_qualify(schema ? schema : before->schema, name), true);
}

static void
move_type(List *names, const char *schema, const char *name)
{
	SketchType *type = sketch_edit_type(sketch_find_type(names));

	sketch_note_line(&sketch->renamed_signature);
	if (type == NULL)
		uncertain_add_name(name ? name : strVal(llast(names)));
	else if (OidIsValid(type->shape.relid))
		move_relation(type->shape.relid, schema, name);
	else
		sketch_name_type(
			type, schema ? sketch_creation_schema(schema) : type->namespace,
			name ? name : type->name);
}

static void
rename_schema(const char *from, const char *to)
{
	sketch_note_line(&sketch->renamed_signature);
	sketch_name_schema(sketch_creation_schema(from), to);
	sketch->policy =
		policy_after_rename(sketch->policy, psprintf("%s.", names_quote(from)),
							psprintf("%s.", names_quote(to)), false);
}

static void
rename_column(Table *root, const char *from, const char *to)
{
	List *tables = table_tree(root);
	ListCell *cell;

	if (root->relkind == RELKIND_COMPOSITE_TYPE)
	{
		List *typed = table_typed_by(root);

		foreach(cell, typed)
			tables = list_concat(tables, table_tree(lfirst(cell)));
	}
	foreach(cell, tables)
	{
		SketchTable *table = sketch_edit_table(lfirst(cell));
		SketchColumn *column = sketch_column(table, from);

		if (column == NULL)
			continue;
		column_free_name(table, to);
		column->column.name = pstrdup(to);
	}
}

static void
rename_in_table(RenameStmt *stmt)
{
	Table *found = table_find(stmt->relation);
	SketchTable *table;
	TableConstraint *constraint;

	if (found == NULL)
		return;
	if (stmt->renameType != OBJECT_TABCONSTRAINT)
	{
		rename_column(found, stmt->subname, stmt->newname);
		return;
	}
	table = sketch_edit_table(found);
	constraint = sketch_constraint(table, stmt->subname);
	if (constraint != NULL)
		constraint_rename(table, constraint, stmt->newname);
	else
		uncertain_add_name(found->name);
}

/* Simulates a RenameStmt. */
void
simulate_rename(Node *statement)
{
	RenameStmt *stmt = castNode(RenameStmt, statement);

	switch (stmt->renameType)
	{
		case OBJECT_COLUMN:
		case OBJECT_ATTRIBUTE:
		case OBJECT_TABCONSTRAINT:
			rename_in_table(stmt);
			break;
		case OBJECT_TABLE:
		case OBJECT_INDEX:
		case OBJECT_VIEW:
		case OBJECT_MATVIEW:
		case OBJECT_SEQUENCE:
		case OBJECT_FOREIGN_TABLE:
			move_relation(sketch_find_table(stmt->relation), NULL,
						  stmt->newname);
			break;
		case OBJECT_TYPE:
		case OBJECT_DOMAIN:
			move_type(castNode(List, stmt->object), NULL, stmt->newname);
			break;
		case OBJECT_SCHEMA:
			rename_schema(stmt->subname, stmt->newname);
			break;
		case OBJECT_FUNCTION:
		case OBJECT_PROCEDURE:
		case OBJECT_ROUTINE:
		case OBJECT_AGGREGATE:
			sketch_note_line(&sketch->renamed_signature);
			opaque_note_altered(stmt->object);
			opaque_redefine(stmt->newname);
			break;
		case OBJECT_PUBLICATION:
			simulate_move_publication(strVal(stmt->object), stmt->newname);
			break;
		case OBJECT_DOMCONSTRAINT:
		case OBJECT_POLICY:
		case OBJECT_RULE:
		case OBJECT_STATISTIC_EXT:
		case OBJECT_SUBSCRIPTION:
		case OBJECT_TRIGGER:
			break; /* no verdict depends on their names */
		default:
			simulate_not_modelled(statement);
	}
}

/* Simulates an AlterObjectSchemaStmt. */
void
simulate_set_schema(Node *statement)
{
	AlterObjectSchemaStmt *stmt = castNode(AlterObjectSchemaStmt, statement);

	if (stmt->relation != NULL)
		move_relation(sketch_find_table(stmt->relation), stmt->newschema, NULL);
	else if (stmt->objectType == OBJECT_TYPE ||
			 stmt->objectType == OBJECT_DOMAIN)
		move_type(castNode(List, stmt->object), stmt->newschema, NULL);
	else if (stmt->objectType == OBJECT_FUNCTION ||
			 stmt->objectType == OBJECT_PROCEDURE ||
			 stmt->objectType == OBJECT_ROUTINE ||
			 stmt->objectType == OBJECT_AGGREGATE)
	{
		opaque_note_altered(stmt->object);
		uncertain_add_dependencies();
	}
	else
		simulate_not_modelled(statement);
}
