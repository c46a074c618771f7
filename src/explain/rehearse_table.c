/*
 * rehearse_table.c
 *	  Draws into the sketch a table's columns, constraints and parents.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "catalog/pg_constraint.h"
#include "commands/defrem.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "util/compat.h"
#include "util/names.h"
#include "explain/rehearse.h"
#include "catalog/conversion.h"

static SketchTable *
touch(const Table *table)
{
	return sketch_touch_table(table->relid);
}

/* Numbered beyond any column that the catalog could have. */
static Column *
put_column(SketchTable *table, const Column *model)
{
	Column *column = palloc(sizeof(Column));
	ListCell *cell;

	*column = *model;
	column->name = pstrdup(model->name);
	column->attnum = MaxHeapAttributeNumber + 1;
	table->columns =
		list_delete_ptr(table->columns, sketch_column(table, column->name));
	foreach(cell, table->columns)
		column->attnum = (AttrNumber) Max(
			column->attnum, ((Column *) lfirst(cell))->attnum + 1);
	table->columns = lappend(table->columns, column);
	return column;
}

static void
inherit_column(SketchTable *child, const Column *parents)
{
	Column *column = sketch_column(child, parents->name);

	if (column == NULL || column->retired)
	{
		column = put_column(child, parents);
		column->inherited_count = 0;
		column->is_local = false;
	}
	column->inherited_count++;
	column->is_local &= !child->table.is_partition;
}

static bool
collect_column_names(Node *node, void *context)
{
	List **names = context;

	if (node == NULL)
		return false;
	if (IsA(node, ColumnRef) &&
		IsA(llast(((ColumnRef *) node)->fields), String))
	{
		char *name = strVal(llast(((ColumnRef *) node)->fields));

		if (!names_contain(*names, name))
			*names = lappend(*names, pstrdup(name));
	}
	return raw_expression_tree_walker(node, collect_column_names, context);
}

static List *
constraint_columns(const SketchTable *table, Constraint *constraint,
				   const char *column)
{
	List *written = constraint->contype == CONSTR_FOREIGN ?
						constraint->fk_attrs :
						constraint->keys;
	List *names = NIL;
	ListCell *cell;

	if (constraint->indexname != NULL)
		return table_index_columns(&table->table, constraint->indexname);
	if (constraint->contype == CONSTR_CHECK)
		(void) collect_column_names(constraint->raw_expr, &names);
	else if (column != NULL)
		names = list_make1(pstrdup(column));
	foreach(cell, written)
		names = lappend(names, pstrdup(strVal(lfirst(cell))));
	return names;
}

/* The name that the server would choose, short of a clash in the schema. */
static char *
choose_name(const SketchTable *table, char type, List *columns)
{
	const char *label = type == CONSTRAINT_PRIMARY ? "pkey" :
						type == CONSTRAINT_UNIQUE  ? "key" :
						type == CONSTRAINT_FOREIGN ? "fkey" :
						type == CONSTRAINT_CHECK   ? "check" :
													 "excl";
	char *middle = NULL;
	char *name;
	ListCell *cell;

	if (type != CONSTRAINT_PRIMARY &&
		(type != CONSTRAINT_CHECK || list_length(columns) == 1))
		foreach(cell, columns)
			middle = middle ? psprintf("%s_%s", middle, (char *) lfirst(cell)) :
							  lfirst(cell);

	name = makeObjectName(table->table.name, middle, label);
	for (int pass = 1; sketch_constraint(table, name) != NULL; pass++)
		name = makeObjectName(table->table.name, middle,
							  psprintf("%s%d", label, pass));
	return name;
}

static void
put_constraint(SketchTable *table, const char *name, char type, List *columns)
{
	SketchConstraint *added = palloc0(sizeof(SketchConstraint));
	ListCell *cell;

	added->name = name ? pstrdup(name) : choose_name(table, type, columns);
	added->constraint.oid = sketch_new_oid();
	added->constraint.type = type;
	added->columns = list_copy(columns);
	table->constraints = lappend(table->constraints, added);

	foreach(cell, columns)
		if (type == CONSTRAINT_PRIMARY && sketch_column(table, lfirst(cell)))
			sketch_column(table, lfirst(cell))->not_null = true;
}

static void
add_constraint(SketchTable *table, Constraint *constraint, const char *column)
{
	char type;

	switch (constraint->contype)
	{
		case CONSTR_PRIMARY:
			type = CONSTRAINT_PRIMARY;
			break;
		case CONSTR_UNIQUE:
			type = CONSTRAINT_UNIQUE;
			break;
		case CONSTR_FOREIGN:
			type = CONSTRAINT_FOREIGN;
			break;
		case CONSTR_CHECK:
			type = CONSTRAINT_CHECK;
			break;
		case CONSTR_EXCLUSION:
			type = CONSTRAINT_EXCLUSION;
			break;
		default:
			return;
	}
	put_constraint(table,
				   constraint->conname ? constraint->conname :
										 constraint->indexname,
				   type, constraint_columns(table, constraint, column));
}

static Column *
add_column(SketchTable *table, ColumnDef *def)
{
	Column model = {.name = def->colname, .is_local = true};
	Column *column;
	bool is_serial;
	ListCell *cell;

	model.type = conversion_column_type(def, &is_serial);
	model.collation = conversion_collation(def, model.type.oid);
	model.not_null = model.has_default = is_serial;
	column = put_column(table, &model);

	foreach(cell, def->constraints)
	{
		Constraint *constraint = lfirst(cell);

		column->not_null |= constraint->contype == CONSTR_NOTNULL ||
							constraint->contype == CONSTR_IDENTITY;
		column->has_default |= constraint->contype == CONSTR_GENERATED ||
							   (constraint->contype == CONSTR_DEFAULT &&
								!conversion_is_null(constraint->raw_expr));
		if (constraint->contype == CONSTR_IDENTITY)
			column->identity = constraint->generated_when;
		else if (constraint->contype == CONSTR_GENERATED)
			column->generated = ATTRIBUTE_GENERATED_STORED;
		add_constraint(table, constraint, def->colname);
	}
	return column;
}

static List *
live_columns(const Table *table)
{
	List *columns = table_columns(table);
	ListCell *cell;

	foreach(cell, columns)
		if (((Column *) lfirst(cell))->retired)
			columns = foreach_delete_current(columns, cell);
	return columns;
}

static void
join_parent(SketchTable *child, Table *parent, bool as_partition)
{
	List *columns = live_columns(parent);
	List *key = table_key(parent, NULL);
	ListCell *cell;

	touch(parent)->table.has_children = true;
	child->parents = lappend_oid(child->parents, parent->relid);
	child->table.is_partition = as_partition;
	foreach(cell, columns)
		inherit_column(child, lfirst(cell));
	if (as_partition && key != NIL && sketch_key(child) == NULL)
		put_constraint(child, NULL, CONSTRAINT_PRIMARY, key);
}

static void
leave_parent(SketchTable *child, const Table *parent)
{
	ListCell *cell;

	child->parents = list_delete_oid(child->parents, parent->relid);
	child->table.is_partition = false;
	foreach(cell, child->columns)
	{
		Column *column = lfirst(cell);

		if (column->inherited_count > 0 && table_column(parent, column->name))
			column->is_local |= --column->inherited_count == 0;
	}
	foreach(cell, child->constraints)
		((SketchConstraint *) lfirst(cell))->constraint.inherited &=
			child->parents != NIL;
}

static void
copy_like(SketchTable *table, TableLikeClause *like)
{
	Table *source = table_find(like->relation);
	List *columns = source ? live_columns(source) : NIL;
	ListCell *cell;

	foreach(cell, columns)
	{
		Column *column = put_column(table, lfirst(cell));

		column->inherited_count = 0;
		column->is_local = true;
		column->has_default &=
			(like->options & CREATE_TABLE_LIKE_DEFAULTS) != 0;
	}
	if (source != NULL && (like->options & CREATE_TABLE_LIKE_INDEXES) != 0 &&
		table_key(source, NULL) != NIL)
		put_constraint(table, NULL, CONSTRAINT_PRIMARY,
					   table_key(source, NULL));
}

static bool
exists_already(const RangeVar *name)
{
	return name->relpersistence != RELPERSISTENCE_TEMP &&
		   table_find(makeRangeVar(sketch_creation_schema(name->schemaname),
								   name->relname, -1)) != NULL;
}

void
rehearse_create_table(CreateStmt *stmt, char relkind)
{
	SketchTable *table;
	ListCell *cell;

	if (exists_already(stmt->relation))
		return;
	table = sketch_add_table(stmt->relation, relkind);

	foreach(cell, stmt->tableElts)
		if (IsA(lfirst(cell), TableLikeClause))
			copy_like(table, lfirst(cell));
		else if (IsA(lfirst(cell), ColumnDef) &&
				 ((ColumnDef *) lfirst(cell))->typeName != NULL)
			(void) add_column(table, lfirst(cell));
	foreach(cell, stmt->inhRelations)
		if (table_find(lfirst(cell)) != NULL)
			join_parent(table, table_find(lfirst(cell)),
						stmt->partbound != NULL);
	foreach(cell, stmt->tableElts)
		if (IsA(lfirst(cell), Constraint))
			add_constraint(table, lfirst(cell), NULL);
}

/* Only the columns that are taken straight from one table can be known. */
void
rehearse_create_as(CreateTableAsStmt *stmt)
{
	SelectStmt *select = (SelectStmt *) stmt->query;
	SketchTable *table;
	Table *source;
	List *columns;
	ListCell *cell;

	if (exists_already(stmt->into->rel))
		return;
	table = sketch_add_table(stmt->into->rel, stmt->objtype == OBJECT_MATVIEW ?
												  RELKIND_MATVIEW :
												  RELKIND_RELATION);
	if (!IsA(select, SelectStmt) || stmt->into->colNames != NIL ||
		list_length(select->fromClause) != 1 ||
		!IsA(linitial(select->fromClause), RangeVar) ||
		select->withClause != NULL ||
		(source = table_find(linitial(select->fromClause))) == NULL)
		return;

	columns = live_columns(source);
	foreach(cell, select->targetList)
	{
		ResTarget *target = lfirst(cell);
		Node *field = IsA(target->val, ColumnRef) ?
						  llast(((ColumnRef *) target->val)->fields) :
						  NULL;
		ListCell *next;

		foreach(next, columns)
		{
			Column *from = lfirst(next);
			Column model = {.name = target->name ? target->name : from->name,
							.type = from->type,
							.collation = from->collation,
							.is_local = true};

			if (field != NULL &&
				(IsA(field, A_Star) || strcmp(strVal(field), from->name) == 0))
				(void) put_column(table, &model);
		}
	}
}

/* It may become a primary key. Its columns are kept as a key of its own. */
void
rehearse_create_index(IndexStmt *stmt)
{
	Table *table = table_find(stmt->relation);
	List *columns = NIL;
	RangeVar *name;
	ListCell *cell;

	if (table == NULL || stmt->idxname == NULL)
		return;
	name = makeRangeVar(table->schema, stmt->idxname, -1);
	if (exists_already(name))
		return;
	foreach(cell, stmt->indexParams)
		if (lfirst_node(IndexElem, cell)->name != NULL)
			columns =
				lappend(columns, pstrdup(lfirst_node(IndexElem, cell)->name));
	put_constraint(sketch_add_table(name, RELKIND_INDEX), stmt->idxname,
				   CONSTRAINT_PRIMARY, columns);
}

void
rehearse_drop_column(List *tables, const char *name)
{
	ListCell *cell;

	foreach(cell, tables)
	{
		SketchTable *table = touch(lfirst(cell));
		Column *column = sketch_column(table, name);
		DroppedColumn *dropped = palloc0(sizeof(DroppedColumn));
		ListCell *next;

		if (column == NULL || column->retired)
			continue;
		dropped->relid = table->table.relid;
		namestrcpy(&dropped->name, name);
		dropped->type = type_get(column->type.oid, column->type.typmod).name;
		table->dropped = lappend(table->dropped, dropped);
		table->columns = list_delete_ptr(table->columns, column);
		foreach(next, table->constraints)
			if (names_contain(((SketchConstraint *) lfirst(next))->columns,
							  name))
				table->constraints =
					foreach_delete_current(table->constraints, next);
	}
}

void
rehearse_rename_column(Table *root, const char *from, const char *to)
{
	List *tree = table_tree(root);
	ListCell *cell;

	foreach(cell, tree)
	{
		SketchTable *table = touch(lfirst(cell));
		Column *column = sketch_column(table, from);
		ListCell *next;

		if (column == NULL)
			continue;
		table->columns =
			list_delete_ptr(table->columns, sketch_column(table, to));
		column->name = pstrdup(to);
		foreach(next, table->constraints)
		{
			ListCell *name;

			foreach(name, ((SketchConstraint *) lfirst(next))->columns)
				if (strcmp(lfirst(name), from) == 0)
					lfirst(name) = column->name;
		}
	}
}

static void
alter_column(SketchTable *table, Column *column, AlterTableCmd *cmd)
{
	switch (cmd->subtype)
	{
		case AT_AlterColumnType:
			column->type = type_find(castNode(ColumnDef, cmd->def)->typeName);
			column->collation =
				conversion_collation((ColumnDef *) cmd->def, column->type.oid);
			table->retyped = lappend_int(table->retyped, column->attnum);
			break;
		case AT_SetNotNull:
		case AT_DropNotNull:
			column->not_null = cmd->subtype == AT_SetNotNull;
			break;
		case AT_ColumnDefault:
			column->has_default = cmd->def && !conversion_is_null(cmd->def);
			break;
		case AT_AddIdentity:
		case AT_DropIdentity:
			column->identity = cmd->subtype == AT_AddIdentity ?
								   ATTRIBUTE_IDENTITY_ALWAYS :
								   '\0';
			break;
		case AT_DropExpression:
			column->generated = '\0';
			column->has_default = false;
			break;
		default:
			break;
	}
}

static void
add_column_to_tree(List *tree, ColumnDef *def)
{
	SketchTable *table = touch(linitial(tree));
	Column *column = sketch_column(table, def->colname);
	ListCell *cell;

	if (column != NULL && !column->retired)
		return;
	column = add_column(table, def);
	for_each_from(cell, tree, 1)
		inherit_column(touch(lfirst(cell)), column);

	/* A later ADD of the same name no longer follows a drop. */
	foreach(cell, table->dropped)
		if (strcmp(NameStr(((DroppedColumn *) lfirst(cell))->name),
				   def->colname) == 0)
			table->dropped = foreach_delete_current(table->dropped, cell);
}

static void
change_family(SketchTable *table, AlterTableCmd *cmd)
{
	bool of_partition = IsA(cmd->def, PartitionCmd);
	Table *other = table_find(of_partition ? ((PartitionCmd *) cmd->def)->name :
											 (RangeVar *) cmd->def);

	if (other == NULL || !table_is_table(&table->table))
		return;
	if (cmd->subtype == AT_AttachPartition)
		join_parent(touch(other), &table->table, true);
	else if (cmd->subtype == AT_AddInherit)
		join_parent(table, other, false);
	else if (of_partition)
		leave_parent(touch(other), &table->table);
	else
		leave_parent(table, other);
}

static void
alter(List *tree, AlterTableCmd *cmd)
{
	SketchTable *table = touch(linitial(tree));
	ListCell *cell;

	switch (cmd->subtype)
	{
		case AT_AddColumn:
			add_column_to_tree(tree, castNode(ColumnDef, cmd->def));
			break;
		case AT_AddConstraint:
			add_constraint(table, castNode(Constraint, cmd->def), NULL);
			break;
		case AT_ReplicaIdentity:
			table->replica_identity = table_identity_sql(
				((ReplicaIdentityStmt *) cmd->def)->identity_type,
				((ReplicaIdentityStmt *) cmd->def)->name);
			break;
		case AT_AttachPartition:
		case AT_DetachPartition:
		case AT_AddInherit:
		case AT_DropInherit:
			change_family(table, cmd);
			break;
		default:
			foreach(cell, tree)
			{
				SketchTable *member = touch(lfirst(cell));
				Column *column =
					cmd->name ? sketch_column(member, cmd->name) : NULL;

				if (column != NULL)
					alter_column(member, column, cmd);
			}
	}
}

/* The columns that it drops from governed tables have gone already. */
void
rehearse_alter_table(AlterTableStmt *stmt)
{
	Table *found = table_find(stmt->relation);
	SketchTable *table;
	List *tree;
	ListCell *cell;

	if (found == NULL)
		return;
	table = touch(found);
	tree = stmt->relation->inh ? table_tree(found) : list_make1(found);

	foreach(cell, stmt->cmds)
	{
		AlterTableCmd *cmd = lfirst(cell);

		if (cmd->subtype == AT_DropColumn)
			rehearse_drop_column(list_make1(found), cmd->name);
		else if (cmd->subtype == AT_DropConstraint)
			table->constraints = list_delete_ptr(
				table->constraints, sketch_constraint(table, cmd->name));
	}
	foreach(cell, stmt->cmds)
		alter(tree, lfirst(cell));
}
