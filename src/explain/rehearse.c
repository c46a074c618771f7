/*
 * rehearse.c
 *	  Draws into the sketch what a statement would create, rename or drop.
 */
#include "postgres.h"

#include "catalog/index.h"
#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "utils/lsyscache.h"

#include "util/compat.h"
#include "explain/rehearse.h"
#include "catalog/conversion.h"

static void
create_domain(CreateDomainStmt *stmt)
{
	TypeRef base = type_find(stmt->typeName);
	SketchType *type = sketch_add_type(stmt->domainname);
	ListCell *cell;

	type->base = base;
	type->has_constraints = type_has_constraints(base.oid);
	foreach(cell, stmt->constraints)
	{
		ConstrType kind = lfirst_node(Constraint, cell)->contype;

		type->has_default |= kind == CONSTR_DEFAULT;
		type->has_constraints |= kind == CONSTR_CHECK || kind == CONSTR_NOTNULL;
	}
}

static void
create_composite(CompositeTypeStmt *stmt)
{
	CreateStmt *as_table = makeNode(CreateStmt);
	List *names = list_make1(makeString(stmt->typevar->relname));
	Oid type;

	if (stmt->typevar->schemaname != NULL)
		names = lcons(makeString(stmt->typevar->schemaname), names);
	type = sketch_add_type(names)->oid;

	as_table->relation = stmt->typevar;
	as_table->tableElts = stmt->coldeflist;
	rehearse_create_table(as_table, RELKIND_COMPOSITE_TYPE);
	sketch_touch_table(sketch_find_table(stmt->typevar))->table.rowtype = type;
}

/* A NULL schema or name stays as it is. */
static void
move_type(List *names, const char *schema, const char *name)
{
	SketchType *type = sketch_touch_type(sketch_find_type(names));

	if (type != NULL)
		sketch_name_type(type, schema ? schema : type->schema,
						 name ? name : type->name);
}

static void
move_table(SketchTable *table, const char *schema, const char *name)
{
	if (table != NULL)
		sketch_name_table(table, schema ? schema : table->table.schema,
						  name ? name : table->table.name);
}

static void
rename_constraint(SketchTable *table, const char *from, const char *to)
{
	SketchConstraint *constraint =
		table ? sketch_constraint(table, from) : NULL;

	if (constraint != NULL)
		constraint->name = pstrdup(to);
}

/* An index gives its name to its constraint. */
static void
rename_relation(RenameStmt *stmt)
{
	Oid relid = sketch_find_table(stmt->relation);
	Table *table = table_get(relid);
	ListCell *cell;

	move_table(sketch_touch_table(relid), NULL, stmt->newname);
	if (table != NULL && table_is_table(table))
		return;
	(void) sketch_touch_table(IndexGetRelation(relid, true));
	foreach(cell, sketch_tables())
		rename_constraint(lfirst(cell), stmt->relation->relname, stmt->newname);
}

static void
rename_schema(const char *from, const char *to)
{
	List *tables = table_list_in_schema(from);
	Oid namespace = get_namespace_oid(from, true);
	List *members = cascade_dependents(NamespaceRelationId, namespace, 0);
	ListCell *cell;

	foreach(cell, tables)
		move_table(sketch_touch_table(((Table *) lfirst(cell))->relid), to,
				   NULL);
	foreach(cell, members)
	{
		Form_pg_depend row = lfirst(cell);
		SketchType *type = row->classid == TypeRelationId ?
							   sketch_touch_type(row->objid) :
							   NULL;

		if (type != NULL && strcmp(type->schema, from) == 0)
			sketch_name_type(type, to, type->name);
	}
	sketch_set_schema(from, false);
	sketch_set_schema(to, true);
}

static void
rename_object(RenameStmt *stmt)
{
	Table *table;

	switch (stmt->renameType)
	{
		case OBJECT_COLUMN:
		case OBJECT_ATTRIBUTE:
			table = table_find(stmt->relation);
			if (table != NULL)
				rehearse_rename_column(table, stmt->subname, stmt->newname);
			break;
		case OBJECT_TABCONSTRAINT:
			rename_constraint(
				sketch_touch_table(sketch_find_table(stmt->relation)),
				stmt->subname, stmt->newname);
			break;
		case OBJECT_TABLE:
		case OBJECT_INDEX:
		case OBJECT_VIEW:
		case OBJECT_MATVIEW:
		case OBJECT_SEQUENCE:
		case OBJECT_FOREIGN_TABLE:
			rename_relation(stmt);
			break;
		case OBJECT_TYPE:
		case OBJECT_DOMAIN:
			move_type(castNode(List, stmt->object), NULL, stmt->newname);
			break;
		case OBJECT_SCHEMA:
			rename_schema(stmt->subname, stmt->newname);
			break;
		default:
			break;
	}
}

static void
set_schema(AlterObjectSchemaStmt *stmt)
{
	if (stmt->relation != NULL)
		move_table(sketch_touch_table(sketch_find_table(stmt->relation)),
				   stmt->newschema, NULL);
	else if (stmt->objectType == OBJECT_TYPE ||
			 stmt->objectType == OBJECT_DOMAIN)
		move_type(castNode(List, stmt->object), stmt->newschema, NULL);
}

static void
drop_tree(Table *table)
{
	List *tree = table ? table_tree(table) : NIL;
	ListCell *cell;

	foreach(cell, tree)
		sketch_name_table(sketch_touch_table(((Table *) lfirst(cell))->relid),
						  NULL, NULL);
}

/* What the script itself made is in no cascade, so it goes by its name. */
static void
drop_named(DropStmt *stmt)
{
	ListCell *cell;

	foreach(cell, stmt->objects)
	{
		Node *name = lfirst(cell);
		SketchType *type;
		List *tables;
		ListCell *next;

		switch (stmt->removeType)
		{
			case OBJECT_TABLE:
			case OBJECT_INDEX:
			case OBJECT_VIEW:
			case OBJECT_MATVIEW:
			case OBJECT_SEQUENCE:
			case OBJECT_FOREIGN_TABLE:
				drop_tree(table_find(makeRangeVarFromNameList((List *) name)));
				break;
			case OBJECT_TYPE:
			case OBJECT_DOMAIN:
				type = sketch_touch_type(
					sketch_find_type(castNode(TypeName, name)->names));
				if (type != NULL)
					sketch_name_type(type, NULL, NULL);
				break;
			case OBJECT_SCHEMA:
				tables = table_list_in_schema(strVal(name));
				foreach(next, tables)
					drop_tree(lfirst(next));
				sketch_set_schema(strVal(name), false);
				break;
			default:
				break;
		}
	}
}

static void
drop_captured(const Capture *capture)
{
	ListCell *cell;

	foreach(cell, capture->changes)
	{
		Change *change = lfirst(cell);

		if (change->operation == OP_DROP_COLUMN)
			rehearse_drop_column(change->reached, change->column);
		else if (change->operation == OP_DROP_TABLE)
			drop_tree(table_get(change->table->relid));
	}
}

/* The constraints of other tables that a cascade takes. */
static void
drop_cascaded_constraints(const Cascade *cascade)
{
	ListCell *cell;

	foreach(cell, cascade->objects)
	{
		ObjectAddress *address = &((DoomedObject *) lfirst(cell))->address;
		SketchTable *table;
		ListCell *next;

		if (address->classId != ConstraintRelationId ||
			(table = sketch_touch_table(
				 table_of_constraint(address->objectId))) == NULL)
			continue;
		foreach(next, table->constraints)
			if (((SketchConstraint *) lfirst(next))->constraint.oid ==
				address->objectId)
				table->constraints =
					foreach_delete_current(table->constraints, next);
	}
}

static void
end_transaction(void)
{
	ListCell *cell;

	foreach(cell, sketch_tables())
	{
		SketchTable *table = lfirst(cell);

		table->is_new = false;
		table->dropped = NIL;
	}
}

static void
select_into(SelectStmt *select)
{
	CreateTableAsStmt *create = makeNode(CreateTableAsStmt);

	create->into = select->intoClause;
	create->query = (Node *) select;
	create->objtype = OBJECT_TABLE;
	rehearse_create_as(create);
}

static void
create_schema(CreateSchemaStmt *stmt)
{
	char *name =
		stmt->schemaname ? stmt->schemaname : get_rolespec_name(stmt->authrole);

	if (!sketch_has_schema(name))
		sketch_set_schema(name, true);
}

static void
create_other_relation(const RangeVar *name, char relkind)
{
	if (table_find(name) == NULL)
		(void) sketch_add_table(name, relkind);
}

void
rehearse_statement(Node *statement, const Capture *capture)
{
	drop_captured(capture);
	if (capture->cascade != NULL)
		drop_cascaded_constraints(capture->cascade);

	switch (nodeTag(statement))
	{
		case T_CreateStmt:
			rehearse_create_table((CreateStmt *) statement,
								  ((CreateStmt *) statement)->partspec ?
									  RELKIND_PARTITIONED_TABLE :
									  RELKIND_RELATION);
			break;
		case T_CreateForeignTableStmt:
			rehearse_create_table((CreateStmt *) statement,
								  RELKIND_FOREIGN_TABLE);
			break;
		case T_CreateTableAsStmt:
			rehearse_create_as((CreateTableAsStmt *) statement);
			break;
		case T_IndexStmt:
			rehearse_create_index((IndexStmt *) statement);
			break;
		case T_ViewStmt:
			create_other_relation(((ViewStmt *) statement)->view, RELKIND_VIEW);
			break;
		case T_CreateSeqStmt:
			create_other_relation(((CreateSeqStmt *) statement)->sequence,
								  RELKIND_SEQUENCE);
			break;
		case T_CreateSchemaStmt:
			create_schema((CreateSchemaStmt *) statement);
			break;
		case T_CreateEnumStmt:
			(void) sketch_add_type(((CreateEnumStmt *) statement)->typeName);
			break;
		case T_CreateRangeStmt:
			(void) sketch_add_type(((CreateRangeStmt *) statement)->typeName);
			break;
		case T_CreateDomainStmt:
			create_domain((CreateDomainStmt *) statement);
			break;
		case T_CompositeTypeStmt:
			create_composite((CompositeTypeStmt *) statement);
			break;
		case T_AlterTableStmt:
			rehearse_alter_table((AlterTableStmt *) statement);
			break;
		case T_RenameStmt:
			rename_object((RenameStmt *) statement);
			break;
		case T_AlterObjectSchemaStmt:
			set_schema((AlterObjectSchemaStmt *) statement);
			break;
		case T_DropStmt:
			drop_named((DropStmt *) statement);
			break;
		case T_SelectStmt:
			if (((SelectStmt *) statement)->intoClause != NULL)
				select_into((SelectStmt *) statement);
			break;
		case T_VariableSetStmt:
			return;
		case T_TransactionStmt:
			if (((TransactionStmt *) statement)->kind == TRANS_STMT_COMMIT)
				end_transaction();
			return;
		default:
			break;
	}
	sketch_begin_history();
}
