/*
 * simulate_table.c
 *	  Creates and alters tables and composite types in the sketch.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "util/compat.h"
#include "catalog/bounds.h"
#include "change/scans.h"
#include "explain/opaque.h"
#include "explain/simulate.h"
#include "explain/uncertain.h"

static ObjectAddress *
address_of(const Table *table)
{
	return cascade_address(RelationRelationId, table->relid, 0);
}

static void
mark_unseen_columns(SketchTable *table, int line)
{
	if (line == 0 || table->unseen_columns != 0 ||
		!table_is_table(&table->table))
		return;
	table->unseen_columns = line;
	if (table->table.governed)
		sketch->tables_with_unseen_columns =
			lappend(sketch->tables_with_unseen_columns, table);
}

/* The live Columns of a relation, which "table" is about to take over. */
static List *
columns_for(SketchTable *table, const Table *source)
{
	SketchTable *sketched = sketch_table(source->relid);

	/* The script may have given a view other columns. */
	if (source->relkind == RELKIND_VIEW || source->relkind == RELKIND_MATVIEW)
	{
		mark_unseen_columns(table, uncertain_line());
		return NIL;
	}
	mark_unseen_columns(table, sketched ? sketched->unseen_columns : 0);
	return column_list_live(source);
}

static bool
is_in_tree(const Table *table, Table *root)
{
	List *tree = table_tree(root);
	ListCell *cell;

	foreach(cell, tree)
		if (((Table *) lfirst(cell))->relid == table->relid)
			return true;
	return false;
}

/* "bound" is NULL for plain inheritance. */
static void
join_parent(SketchTable *child, const Table *parent, PartitionBoundSpec *bound)
{
	bool as_partition = bound != NULL;
	SketchTable *edited = sketch_edit_table(parent);
	List *columns = columns_for(child, parent);
	ListCell *cell;

	/* The server will refuse these, and no walk over a cycle would end. */
	if (is_in_tree(parent, &child->table) ||
		(child->parents != NIL &&
		 (as_partition || child->table.is_partition)) ||
		list_member_oid(child->parents, parent->relid))
	{
		simulate_report_unknown(
			psprintf("it may fail: \"%s\" cannot become a child of \"%s\"",
					 child->table.name, parent->name));
		uncertain_rely_on(uncertain_line());
		return;
	}

	simulate_check_copy(&child->table, parent);
	edited->table.has_children = true;
	edited->children = lappend_oid(edited->children, child->table.relid);
	child->parents = lappend_oid(child->parents, parent->relid);
	child->table.is_partition = as_partition;
	child->bound = bound;
	sketch_depend(address_of(&child->table), address_of(parent),
				  as_partition ? DEPENDENCY_AUTO : DEPENDENCY_NORMAL);

	foreach(cell, columns)
		if (!column_inherit(child, lfirst(cell)))
			columns = foreach_delete_current(columns, cell);
	foreach(cell, columns)
		column_copy_default(child, parent, lfirst(cell));
	foreach(cell, edited->constraints)
		constraint_inherit(child, parent, lfirst(cell));
}

static void
leave_parent(SketchTable *child, const Table *parent)
{
	SketchTable *edited = sketch_edit_table(parent);
	ListCell *cell;

	edited->children = list_delete_oid(edited->children, child->table.relid);
	child->parents = list_delete_oid(child->parents, parent->relid);
	child->table.is_partition = false;
	(void) sketch_forget(RelationRelationId, child->table.relid, 0,
						 RelationRelationId, parent->relid, 0);

	foreach(cell, child->columns)
	{
		Column *column = &((SketchColumn *) lfirst(cell))->column;

		if (column->inherited_count > 0 && table_column(parent, column->name))
			column->is_local |= --column->inherited_count == 0;
	}
	constraint_disinherit(child, parent);
}

static bool
like_copies(const TableLikeClause *like, char constraint_type)
{
	if (constraint_type == CONSTRAINT_CHECK)
		return (like->options & CREATE_TABLE_LIKE_CONSTRAINTS) != 0;
	if (constraint_type == CONSTRAINT_PRIMARY ||
		constraint_type == CONSTRAINT_UNIQUE ||
		constraint_type == CONSTRAINT_EXCLUSION)
		return (like->options & CREATE_TABLE_LIKE_INDEXES) != 0;
	return compat_is_not_null(constraint_type);
}

static void
copy_like(SketchTable *table, const TableLikeClause *like)
{
	Table *source = table_find(like->relation);
	List *columns;
	List *constraints;
	ListCell *cell;

	if (source == NULL)
	{
		uncertain_add_name(table->table.name);
		return;
	}
	simulate_copy_retired(&table->table, source);
	columns = columns_for(table, source);
	foreach(cell, columns)
	{
		Column *model = lfirst(cell);
		SketchColumn *column = sketch_column(table, model->name);

		column = column ? column : column_add(table, model);
		column->column.is_local = true;
		column->column.not_null |= model->not_null;
		if (model->identity && (like->options & CREATE_TABLE_LIKE_IDENTITY))
			column_set_identity(table, column, model->identity);
	}
	foreach(cell, columns)
		if (like->options & (((Column *) lfirst(cell))->generated ?
								 CREATE_TABLE_LIKE_GENERATED :
								 CREATE_TABLE_LIKE_DEFAULTS))
			column_copy_default(table, source, lfirst(cell));

	constraints = current_catalog->constraints(source);
	foreach(cell, constraints)
		if (like_copies(like, ((TableConstraint *) lfirst(cell))->type))
			(void) constraint_copy(table, source, lfirst(cell));
}

/* Makes a table typed, or with a NULL name, no longer so. */
static Table *
set_row_type(SketchTable *table, const TypeName *name)
{
	Oid type = name ? type_find(name).oid : InvalidOid;

	table->table.is_typed = name != NULL;
	(void) sketch_forget(RelationRelationId, table->table.relid, 0,
						 TypeRelationId, InvalidOid, DEPENDENCY_NORMAL);
	sketch_depend(address_of(&table->table),
				  cascade_address(TypeRelationId, type, 0), DEPENDENCY_NORMAL);
	return table_get(current_catalog->type_shape(type).relid);
}

/* A column of the partition key cannot go without its table. */
static void
tie_partition_key(const SketchTable *table, const PartitionSpec *spec)
{
	ListCell *cell;

	foreach(cell, spec->partParams)
	{
		PartitionElem *element = lfirst_node(PartitionElem, cell);
		List *names = element->name ? list_make1(element->name) :
									  column_names_in(element->expr);
		ListCell *next;

		foreach(next, names)
			if (sketch_column(table, lfirst(next)) != NULL)
				sketch_depend(
					cascade_address(
						RelationRelationId, table->table.relid,
						sketch_column(table, lfirst(next))->column.attnum),
					address_of(&table->table), DEPENDENCY_INTERNAL);
	}
}

/* All columns come first, since a clause of one may name a later one. */
static void
add_elements(SketchTable *table, List *elements)
{
	List *constraints = NIL;
	ListCell *cell;

	foreach(cell, elements)
		if (IsA(lfirst(cell), TableLikeClause))
			copy_like(table, lfirst(cell));
		else if (IsA(lfirst(cell), ColumnDef) &&
				 ((ColumnDef *) lfirst(cell))->typeName != NULL)
			(void) column_define(table, lfirst(cell));
	foreach(cell, elements)
		if (IsA(lfirst(cell), ColumnDef))
			constraints = list_concat(
				constraints, column_apply_clauses(table, lfirst(cell)));
		else if (IsA(lfirst(cell), Constraint))
			constraints = lappend(constraints, lfirst(cell));
	constraint_add_all(table, constraints, false);
}

static void
qualify(RangeVar *name)
{
	Table *table = table_find(name);

	if (table != NULL)
		name->schemaname = table->schema;
}

/* A new table may hide the one that it copies: CREATE TEMP TABLE t (LIKE t). */
static CreateStmt *
with_sources_qualified(Node *statement)
{
	CreateStmt *stmt = (CreateStmt *) copyObject(statement);
	ListCell *cell;

	foreach(cell, stmt->inhRelations)
		qualify(lfirst(cell));
	foreach(cell, stmt->tableElts)
		if (IsA(lfirst(cell), TableLikeClause))
			qualify(lfirst_node(TableLikeClause, cell)->relation);
	return stmt;
}

/* Simulates a CreateStmt or a CreateForeignTableStmt. */
void
simulate_create_table(Node *statement)
{
	CreateStmt *stmt = with_sources_qualified(statement);
	char relkind = IsA(statement, CreateForeignTableStmt) ?
					   RELKIND_FOREIGN_TABLE :
				   stmt->partspec ? RELKIND_PARTITIONED_TABLE :
									RELKIND_RELATION;
	SketchTable *table =
		simulate_new_relation(stmt->relation, relkind, stmt->if_not_exists);
	ListCell *cell;

	if (table == NULL)
		return;
	table->drops_on_commit = stmt->oncommit == ONCOMMIT_DROP;
	if (stmt->ofTypename != NULL)
	{
		Table *composite = set_row_type(table, stmt->ofTypename);
		List *columns = composite ? columns_for(table, composite) : NIL;

		foreach(cell, columns)
			(void) column_add(table, lfirst(cell));
	}
	foreach(cell, stmt->inhRelations)
	{
		Table *parent = table_find(lfirst(cell));

		if (parent != NULL)
			join_parent(table, parent, stmt->partbound);
		else
			uncertain_add_name(table->table.name);
	}
	add_elements(table, stmt->tableElts);
	if (stmt->partspec != NULL)
	{
		tie_partition_key(table, stmt->partspec);
		table->partition_key =
			bounds_resolve_key(&table->table, stmt->partspec);
	}
}

/* Simulates a CompositeTypeStmt. */
void
simulate_create_composite(Node *statement)
{
	CompositeTypeStmt *stmt = castNode(CompositeTypeStmt, statement);

	add_elements(
		simulate_new_relation(stmt->typevar, RELKIND_COMPOSITE_TYPE, false),
		stmt->coldeflist);
}

/* The one relation that a query selects from, if it is as simple as that. */
static Table *
only_source(const CreateTableAsStmt *stmt)
{
	SelectStmt *select = (SelectStmt *) stmt->query;
	RangeVar *source;

	if (!IsA(select, SelectStmt) || stmt->into->colNames != NIL ||
		select->withClause != NULL || list_length(select->fromClause) != 1 ||
		!IsA(linitial(select->fromClause), RangeVar))
		return NULL;
	source = linitial(select->fromClause);
	if (source->alias != NULL && source->alias->colnames != NIL)
		return NULL;
	return table_find(source);
}

/* Returns whether the target is one of these columns, or a star. */
static bool
add_selected(SketchTable *table, const ResTarget *target, const Table *source,
			 List *columns)
{
	Node *field = IsA(target->val, ColumnRef) ?
					  llast(((ColumnRef *) target->val)->fields) :
					  NULL;
	bool found = false;
	ListCell *cell;

	if (field != NULL && IsA(field, A_Star))
		simulate_copy_retired(&table->table, source);
	foreach(cell, columns)
	{
		Column model = *(Column *) lfirst(cell);

		if (field == NULL ||
			(IsA(field, String) && strcmp(strVal(field), model.name) != 0))
			continue;
		if (target->name != NULL && IsA(field, String))
			model.name = target->name;
		(void) column_add(table, &model);
		found = true;
	}
	return found;
}

/*
 * Simulates a CreateTableAsStmt. Only the columns that are taken straight from
 * one table can be known.
 */
void
simulate_create_as(Node *statement)
{
	CreateTableAsStmt *stmt = castNode(CreateTableAsStmt, statement);
	Table *source = only_source(stmt);
	SketchTable *table = simulate_new_relation(
		stmt->into->rel,
		stmt->objtype == OBJECT_MATVIEW ? RELKIND_MATVIEW : RELKIND_RELATION,
		stmt->if_not_exists);
	List *columns;
	ListCell *cell;

	if (IsA(stmt->query, ExecuteStmt))
		simulate_execute(stmt->query);
	else
		opaque_run_calls(stmt->query);
	if (table == NULL)
		return;
	if (stmt->objtype == OBJECT_MATVIEW)
	{
		simulate_view_query(table, stmt->query);
		return;
	}

	table->drops_on_commit = stmt->into->onCommit == ONCOMMIT_DROP;
	if (source == NULL)
	{
		mark_unseen_columns(table, uncertain_line());
		return;
	}
	columns = columns_for(table, source);
	foreach(cell, castNode(SelectStmt, stmt->query)->targetList)
		if (!add_selected(table, lfirst(cell), source, columns))
			mark_unseen_columns(table, uncertain_line());
}

static void
pass_column_down(const SketchTable *parent, const char *name)
{
	List *children = table_children(&parent->table);
	ListCell *cell;

	check_stack_depth();
	foreach(cell, children)
		if (column_inherit(sketch_edit_table(lfirst(cell)),
						   &sketch_column(parent, name)->column))
			pass_column_down(sketch_edit_table(lfirst(cell)), name);
}

static void
add_column(SketchTable *table, ColumnDef *def)
{
	SketchColumn *column = sketch_column(table, def->colname);
	List *tree = table_tree(&table->table);
	ListCell *cell;

	/* IF NOT EXISTS */
	if (column != NULL && !column->column.retired)
		return;
	column = column_define(table, def);
	pass_column_down(table, def->colname);

	/* A serial column has its not-null constraint already. */
	foreach(cell, table->constraints)
		if (list_member_int(((TableConstraint *) lfirst(cell))->attnums,
							column->column.attnum))
			constraint_pass_down(table, lfirst(cell));
	constraint_add_all(table, column_apply_clauses(table, def), true);

	for_each_from(cell, tree, 1)
	{
		SketchColumn *copy =
			sketch_column(sketch_edit_table(lfirst(cell)), def->colname);

		if (copy != NULL && !copy->column.is_local)
			column_copy_default(sketch_edit_table(lfirst(cell)), &table->table,
								&column->column);
	}
}

/* A child that keeps a column which its parent loses has one parent fewer for
 * it. */
static void
release_column(const Table *parent, const char *name, bool recurse)
{
	List *children = table_children(parent);
	ListCell *cell;

	check_stack_depth();
	foreach(cell, children)
	{
		Table *child = lfirst(cell);
		SketchColumn *column = sketch_column(sketch_edit_table(child), name);

		if (column == NULL || column->column.inherited_count == 0)
			continue;
		column->column.inherited_count--;
		column->column.is_local |= !recurse;
		if (column->column.inherited_count == 0 && !column->column.is_local)
			release_column(child, name, true);
	}
}

/*
 * These look at what is about to be dropped, so they come before the cascade.
 */
static void
prepare_drops(SketchTable *table, const AlterTableStmt *stmt)
{
	ListCell *cell;

	foreach(cell, stmt->cmds)
	{
		AlterTableCmd *cmd = lfirst(cell);

		if (cmd->subtype == AT_DropColumn && sketch_column(table, cmd->name))
			release_column(&table->table, cmd->name, capture_recurses(stmt));
		else if (cmd->subtype == AT_DropConstraint &&
				 sketch_constraint(table, cmd->name))
			constraint_release_children(table,
										sketch_constraint(table, cmd->name),
										capture_recurses(stmt));
	}
}

/* Returns false for a subcommand that is not of this kind. */
static bool
alter_column_in(SketchTable *table, AlterTableCmd *cmd, bool is_named_table)
{
	SketchColumn *column = cmd->name ? sketch_column(table, cmd->name) : NULL;

	if (cmd->subtype == AT_AlterColumnType)
	{
		if (column != NULL)
			column_set_type(table, column, castNode(ColumnDef, cmd->def));
	}
	else if (cmd->subtype == AT_ColumnDefault ||
			 compat_is_set_expression(cmd->subtype))
	{
		if (column != NULL)
			column_set_default(table, column, cmd->def,
							   column->column.generated);
	}
	else if (cmd->subtype == AT_DropExpression)
	{
		if (column != NULL && column->column.generated)
			column_set_default(table, column, NULL, '\0');
	}
	else if (cmd->subtype == AT_AddIdentity || cmd->subtype == AT_DropIdentity)
	{
		if (column != NULL && is_named_table)
			column_set_identity(table, column,
								cmd->def ? ATTRIBUTE_IDENTITY_ALWAYS : '\0');
	}
	else
		return false;
	return true;
}

static bool
alter_column(SketchTable *table, AlterTableCmd *cmd, bool recurse)
{
	List *tree;
	ListCell *cell;

	if (!alter_column_in(table, cmd, true))
		return false;
	tree = recurse ? table_tree(&table->table) : NIL;
	for_each_from(cell, tree, 1)
		(void) alter_column_in(sketch_edit_table(lfirst(cell)), cmd, false);
	return true;
}

static void
change_parent(SketchTable *table, const AlterTableCmd *cmd)
{
	bool of_partition = IsA(cmd->def, PartitionCmd);
	Table *other = table_find(of_partition ? ((PartitionCmd *) cmd->def)->name :
											 (RangeVar *) cmd->def);

	if (other == NULL)
		uncertain_add_name(table->table.name);
	else if (cmd->subtype == AT_AttachPartition)
		join_parent(sketch_edit_table(other), &table->table,
					((PartitionCmd *) cmd->def)->bound);
	else if (cmd->subtype == AT_AddInherit)
		join_parent(table, other, NULL);
	else if (of_partition)
		leave_parent(sketch_edit_table(other), &table->table);
	else
		leave_parent(table, other);
}

static void
set_replica_identity(SketchTable *table, const ReplicaIdentityStmt *stmt)
{
	table->identity = stmt->identity_type;
	table->identity_index =
		stmt->name ? sketch_find_table_in(table->table.namespace, stmt->name) :
					 InvalidOid;
}

static void
alter(SketchTable *table, AlterTableCmd *cmd, bool recurse)
{
	switch (cmd->subtype)
	{
		case AT_AddColumn:
			add_column(table, castNode(ColumnDef, cmd->def));
			break;
		case AT_SetNotNull:
			constraint_set_not_null(table, cmd->name, NULL, recurse);
			break;
		case AT_DropNotNull:
			constraint_drop_not_null(table, cmd->name, recurse);
			break;
		case AT_AddConstraint:
			constraint_add_all(table, list_make1(cmd->def), recurse);
			break;
		case AT_ValidateConstraint:
			if (sketch_constraint(table, cmd->name) != NULL)
				constraint_validate(table, sketch_constraint(table, cmd->name));
			break;
		case AT_AlterConstraint:
			/* It can change whether children have a not-null constraint. */
			if (table->table.has_children && compat_is_not_null(NOT_NULL_TYPE))
				uncertain_add_name(table->table.name);
			break;
		case AT_ReplicaIdentity:
			set_replica_identity(table,
								 castNode(ReplicaIdentityStmt, cmd->def));
			break;
		case AT_AttachPartition:
		case AT_DetachPartition:
		case AT_DetachPartitionFinalize:
		case AT_AddInherit:
		case AT_DropInherit:
			change_parent(table, cmd);
			break;
		case AT_AddOf:
		case AT_DropOf:
			(void) set_row_type(table, (TypeName *) cmd->def);
			break;
		case AT_SetLogged:
		case AT_SetUnLogged:
		case AT_SetTableSpace:
		case AT_SetAccessMethod:
			(void) scans_set_storage(&table->table, cmd);
			break;
		case AT_ChangeOwner:
			simulate_new_owner(RelationRelationId, table->table.relid,
							   cmd->newowner);
			break;
		case AT_DisableTrig:
		case AT_EnableTrig:
		case AT_EnableReplicaTrig:
			simulate_trigger_change(table->table.relid, cmd->name);
			break;
		case AT_DropColumn:
		case AT_DropConstraint:
		case AT_SetIdentity:
			/* The drops are in the cascade, and an identity stays one. */
			break;
		default:
			if (!alter_column(table, cmd, recurse) &&
				!capture_ignores_subcommand(cmd->subtype))
				uncertain_add_everything();
	}
}

/* The server runs subcommands by their kind, and not as they are written. */
typedef enum AlterPass
{
	PASS_DROP,
	PASS_COLUMNS,
	PASS_REST,
	NUM_PASSES
} AlterPass;

static AlterPass
pass_of(const AlterTableCmd *cmd)
{
	if (cmd->subtype == AT_DropNotNull || cmd->subtype == AT_DropIdentity ||
		cmd->subtype == AT_DropExpression ||
		(cmd->subtype == AT_ColumnDefault && cmd->def == NULL))
		return PASS_DROP;
	if (cmd->subtype == AT_AddColumn || cmd->subtype == AT_AlterColumnType)
		return PASS_COLUMNS;
	return PASS_REST;
}

/* A dump ties a partition's key to its parent's by attaching their indexes. */
static void
attach_index(const Table *index, const AlterTableCmd *cmd)
{
	SketchTable *parent;
	SketchTable *child;
	TableConstraint *key = index_constraint(index->relid, &parent);
	Oid attached = sketch_find_table(castNode(PartitionCmd, cmd->def)->name);

	if (key != NULL && index_constraint(attached, &child) != NULL)
		constraint_inherit(child, &parent->table, key);
}

/* Simulates an AlterTableStmt, which is also what alters a composite type. */
void
simulate_alter_table(Node *statement)
{
	AlterTableStmt *stmt = castNode(AlterTableStmt, statement);
	Table *found = table_find(stmt->relation);
	List *targets = list_make1(found);
	ListCell *cell;

	if (found == NULL)
		return;
	if (found->relkind == RELKIND_COMPOSITE_TYPE)
		targets = list_concat(targets, table_typed_by(found));
	else if (!table_is_table(found) && found->relkind != RELKIND_FOREIGN_TABLE)
	{
		/* Nothing else on a view, a sequence or an index bears on a verdict. */
		if (linitial_node(AlterTableCmd, stmt->cmds)->subtype ==
			AT_AttachPartition)
			attach_index(found, linitial(stmt->cmds));
		return;
	}

	foreach(cell, targets)
		prepare_drops(sketch_edit_table(lfirst(cell)), stmt);
	if (sketch->capture->cascade != NULL)
		simulate_cascade(sketch->capture->cascade, DROP_CASCADE);

	foreach(cell, targets)
	{
		SketchTable *table = sketch_edit_table(lfirst(cell));

		for (AlterPass pass = 0; pass < NUM_PASSES; pass++)
		{
			ListCell *next;

			foreach(next, stmt->cmds)
				if (pass_of(lfirst(next)) == pass)
					alter(table, lfirst(next), capture_recurses(stmt));
		}
	}
}
