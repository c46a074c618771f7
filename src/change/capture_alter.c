/*
 * capture_alter.c
 *	  The subcommands of ALTER TABLE, and of ALTER TYPE on a composite.
 *
 * The server runs a statement's drops first, whatever the order they are
 * written in, and so does this.
 */
#include "postgres.h"

#include "catalog/heap.h"
#include "catalog/namespace.h"
#include "catalog/pg_attrdef.h"
#include "catalog/pg_class.h"
#include "catalog/pg_constraint.h"
#include "commands/tablecmds.h"
#include "nodes/nodeFuncs.h"

#include "util/compat.h"
#include "util/names.h"
#include "catalog/overlay.h"
#include "change/capture.h"

/*
 * Whether a statement also alters the descendants of its tables. ALTER TYPE has
 * no ONLY, and reaches the children of the type's typed tables.
 */
bool
capture_recurses(const AlterTableStmt *stmt)
{
	return stmt->relation->inh || stmt->objtype == OBJECT_TYPE;
}

/* Whether it has a subcommand of a kind, for a name unless that is NULL. */
bool
capture_has_subcommand(const AlterTableStmt *stmt, AlterTableType subtype,
					   const char *name)
{
	ListCell *cell;

	foreach(cell, stmt->cmds)
	{
		const AlterTableCmd *cmd = lfirst(cell);

		if (cmd->subtype == subtype &&
			(name == NULL || strcmp(cmd->name, name) == 0))
			return true;
	}
	return false;
}

/* Of a column that is being dropped from one of a child's parents. */
static bool
goes_with_parent(const Table *child, const Column *column, List **spared)
{
	int parents_gone = 1;
	ListCell *cell;

	foreach(cell, *spared)
		if (lfirst_oid(cell) == child->relid)
			parents_gone++;
	if (!column->is_local && parents_gone == column->inherited_count)
		return true;
	*spared = lappend_oid(*spared, child->relid);
	return false;
}

/* The addresses of a column in a table, and in the children that lose it. */
static List *
column_addresses(Table *table, const char *name, bool recurse)
{
	List *tables = list_make1(table);
	List *addresses = NIL;
	List *spared = NIL;
	ListCell *cell;

	foreach(cell, tables)
	{
		Table *parent = lfirst(cell);
		List *children = recurse ? table_children(parent) : NIL;
		ListCell *next;

		addresses = lappend(
			addresses, cascade_address(RelationRelationId, parent->relid,
									   table_column(parent, name)->attnum));
		foreach(next, children)
		{
			Column *column = table_column(lfirst(next), name);

			if (column && goes_with_parent(lfirst(next), column, &spared))
				tables = lappend(tables, lfirst(next));
		}
	}
	return addresses;
}

static void
drop_column(Capture *capture, List *reached, AlterTableCmd *cmd, bool recurse)
{
	Table *table = linitial(reached);
	Column *column = table_column(table, cmd->name);
	List *roots;

	if (column == NULL ? cmd->missing_ok : column->retired)
		return;
	column = capture_column(capture, table, cmd->name);
	if (column == NULL)
		return;
	if (column->inherited_count > 0)
		capture_fail(capture, ERRCODE_INVALID_TABLE_DEFINITION,
					 "cannot drop inherited column \"%s\"", cmd->name);
	if (!recurse && table->relkind == RELKIND_PARTITIONED_TABLE &&
		table_children(table) != NIL)
		capture_fail(
			capture, ERRCODE_INVALID_TABLE_DEFINITION,
			"cannot drop column from only the partitioned table when partitions exist");
	if (table->is_typed && table == capture->table)
		capture_fail(capture, ERRCODE_WRONG_OBJECT_TYPE,
					 "cannot drop column from typed table");

	roots = column_addresses(table, cmd->name, recurse);
	capture_drop_roots(capture, roots, cmd->behavior);
}

static void
drop_constraint(Capture *capture, List *reached, AlterTableCmd *cmd)
{
	Table *table = linitial(reached);
	TableConstraint *constraint = table_constraint(table, cmd->name);

	if (constraint == NULL)
	{
		if (!cmd->missing_ok)
			capture_fail(capture, ERRCODE_UNDEFINED_OBJECT,
						 "constraint \"%s\" of relation \"%s\" does not exist",
						 cmd->name, table->name);
		return;
	}
	if (constraint->inherited_count > 0)
		capture_fail(
			capture, ERRCODE_INVALID_TABLE_DEFINITION,
			"cannot drop inherited constraint \"%s\" of relation \"%s\"",
			cmd->name, table->name);

	capture_drop_roots(
		capture,
		list_make1(cascade_address(ConstraintRelationId, constraint->oid, 0)),
		cmd->behavior);
	if (constraint->type == CONSTRAINT_PRIMARY)
		capture_drop_key(capture, table);
	else
		capture_add(capture, CLASS_RELAX_CONSTRAINT, OP_DROP_CONSTRAINT,
					reached, NULL)
			->object = names_quote(cmd->name);
}

/* A generated column that has lost its expression depends on nothing. */
static void
skip_expression(Capture *capture, List *reached, const char *name)
{
	ListCell *cell;

	if (capture->cascade == NULL)
		capture->cascade = cascade_create();
	foreach(cell, reached)
	{
		Table *table = lfirst(cell);
		Column *column = table_column(table, name);

		if (column != NULL && column->generated)
			cascade_skip(
				capture->cascade, AttrDefaultRelationId,
				current_catalog->column_default(table, column->attnum));
	}
}

static void
capture_drops(Capture *capture, List *reached, AlterTableStmt *stmt)
{
	ListCell *cell;

	foreach(cell, stmt->cmds)
	{
		AlterTableCmd *cmd = lfirst(cell);

		if (cmd->subtype == AT_DropColumn)
			drop_column(capture, reached, cmd, capture_recurses(stmt));
		else if (cmd->subtype == AT_DropConstraint)
			drop_constraint(capture, reached, cmd);
		else if (cmd->subtype == AT_DropExpression)
			skip_expression(capture, reached, cmd->name);
	}
}

static bool
adds_column(const Capture *capture, const char *name)
{
	ListCell *cell;

	foreach(cell, castNode(AlterTableStmt, capture->statement)->cmds)
	{
		AlterTableCmd *cmd = lfirst(cell);

		if (cmd->subtype == AT_AddColumn &&
			strcmp(castNode(ColumnDef, cmd->def)->colname, name) == 0)
			return true;
	}
	return false;
}

/* For a subcommand that may name a column that the same statement adds. */
static Column *
altered_column(Capture *capture, const Table *table, const char *name)
{
	Column *column = table_column(table, name);
	bool gone = column == NULL || column->retired ||
				capture_find(capture, OP_DROP_COLUMN, table, name) != NULL;

	if (gone && adds_column(capture, name))
		return palloc0(sizeof(Column));
	if (gone && column != NULL && !column->retired)
	{
		capture_fail(capture, ERRCODE_UNDEFINED_COLUMN,
					 "column \"%s\" of relation \"%s\" does not exist", name,
					 table->name);
		return NULL;
	}
	return capture_column(capture, table, name);
}

static bool
has_what_is_dropped(const Column *column, AlterTableType subtype)
{
	if (subtype == AT_DropNotNull)
		return column->not_null;
	if (subtype == AT_DropIdentity)
		return column->identity != '\0';
	if (subtype == AT_DropExpression)
		return column->generated != '\0';
	Assert(subtype == AT_ColumnDefault);
	return column->has_default;
}

/* DROP NOT NULL, DROP DEFAULT and their like, if there is anything to drop. */
static void
relax_column(Capture *capture, List *reached, AlterTableCmd *cmd)
{
	Column *column = table_column(linitial(reached), cmd->name);

	if (column == NULL)
		(void) altered_column(capture, linitial(reached), cmd->name);
	else if (has_what_is_dropped(column, cmd->subtype))
		capture_add(capture, CLASS_RELAX_CONSTRAINT,
					cmd->subtype == AT_DropNotNull ? OP_DROP_NOT_NULL :
													 OP_DROP_DEFAULT,
					reached, cmd->name)
			->cmd = cmd;
}

/* Whether a column is known to be NOT NULL in each of these tables. */
static bool
is_not_null_throughout(List *tables, const char *name)
{
	ListCell *cell;

	foreach(cell, tables)
	{
		Column *column = table_column(lfirst(cell), name);

		if (column == NULL || !table_proves_not_null(lfirst(cell), column))
			return false;
	}
	return true;
}

/* SET NOT NULL, SET DEFAULT, and a new or changed identity. */
static void
set_on_column(Capture *capture, List *reached, AlterTableCmd *cmd)
{
	Column *column = altered_column(capture, linitial(reached), cmd->name);

	if (column == NULL)
		return;
	if (cmd->subtype != AT_SetNotNull)
		capture_add(capture, CLASS_RELAX_CONSTRAINT, OP_SET_DEFAULT, reached,
					cmd->name)
			->cmd = cmd;
	else if (!column->not_null || !is_not_null_throughout(reached, cmd->name))
		capture_add(capture, CLASS_TIGHTEN_CONSTRAINT, OP_SET_NOT_NULL, reached,
					cmd->name)
			->cmd = cmd;
}

/*
 * Validating a not-null constraint is PostgreSQL 18's other spelling of SET NOT
 * NULL. Any other constraint was judged when it was added.
 */
static void
validate_constraint(Capture *capture, List *reached, AlterTableCmd *cmd)
{
	Table *table = linitial(reached);
	TableConstraint *constraint = table_constraint(table, cmd->name);
	List *columns;

	if (constraint == NULL || constraint->is_validated ||
		!compat_is_not_null(constraint->type))
		return;
	columns = table_column_names(table, constraint->attnums);
	if (columns != NIL)
		capture_add(capture, CLASS_TIGHTEN_CONSTRAINT, OP_SET_NOT_NULL,
					constraint->no_inherit ? list_make1(table) : reached,
					linitial(columns))
			->cmd = cmd;
}

/*
 * All that can be altered in a not-null constraint of PostgreSQL 18's is
 * whether children inherit it. To pass it on is SET NOT NULL for them.
 */
static void
alter_constraint(Capture *capture, List *reached, AlterTableCmd *cmd)
{
	Table *table = linitial(reached);
	const char *name = compat_altered_constraint(cmd);
	TableConstraint *constraint = table_constraint(table, name);
	ChangeClass cls = CLASS_RELAX_CONSTRAINT;

	if (constraint != NULL && compat_is_not_null(constraint->type) &&
		constraint->no_inherit && table_children(table) != NIL)
	{
		cls = CLASS_TIGHTEN_CONSTRAINT;
		reached = table_tree(table);
	}
	capture_add(capture, cls, OP_ALTER_CONSTRAINT, reached, NULL)->object =
		names_quote(name);
}

static void
add_key(Capture *capture, List *reached, Constraint *constraint,
		const char *column)
{
	Table *table = linitial(reached);
	Change *change = capture_find(capture, OP_DROP_KEY, table, NULL);
	List *key = column ? list_make1(pstrdup(column)) : NIL;
	ListCell *cell;

	foreach(cell, constraint->keys)
		if (altered_column(capture, table, strVal(lfirst(cell))) != NULL)
			key = lappend(key, strVal(lfirst(cell)));
	if (constraint->indexname != NULL)
		key = table_index_columns(table, constraint->indexname);

	if (change != NULL)
		change->operation = OP_REPLACE_KEY;
	else
		change = capture_add(capture, CLASS_TIGHTEN_CONSTRAINT, OP_ADD_KEY,
							 reached, NULL);
	change->new_key = key;
}

/* A bare name in a check is a column's, a system column's or the table's. */
static bool
find_checked_columns(Node *node, void *context)
{
	Capture *capture = context;

	if (node == NULL || IsA(node, SubLink) || IsA(node, TypeName))
		return false;
	if (IsA(node, ColumnRef) && list_length(((ColumnRef *) node)->fields) == 1)
	{
		const char *name = strVal(linitial(((ColumnRef *) node)->fields));

		if (strcmp(name, capture->table->name) != 0 &&
			SystemAttributeByName(name) == NULL)
			(void) altered_column(capture, capture->table, name);
	}
	return raw_expression_tree_walker(node, find_checked_columns, context);
}

static void
find_constrained_columns(Capture *capture, const Constraint *constraint)
{
	List *names = list_concat_copy(constraint->keys, constraint->including);
	ListCell *cell;

	foreach(cell, list_concat(names, constraint->fk_attrs))
		(void) altered_column(capture, capture->table, strVal(lfirst(cell)));
	(void) find_checked_columns(constraint->raw_expr, capture);
}

/*
 * Captures a new constraint on the first Table of "reached". "column" is the
 * column being added, for a constraint written inside it, and otherwise NULL.
 */
void
capture_add_constraint(Capture *capture, List *reached, Constraint *constraint,
					   const char *column)
{
	const char *kind = constraint->contype == CONSTR_CHECK	   ? "CHECK" :
					   constraint->contype == CONSTR_UNIQUE	   ? "UNIQUE" :
					   constraint->contype == CONSTR_FOREIGN   ? "FOREIGN KEY" :
					   constraint->contype == CONSTR_EXCLUSION ? "EXCLUDE" :
																 "NOT NULL";

	find_constrained_columns(capture, constraint);

	/* Of plain inheritance, only what the children share. */
	if (constraint->contype != CONSTR_CHECK &&
		constraint->contype != CONSTR_NOTNULL &&
		((Table *) linitial(reached))->relkind != RELKIND_PARTITIONED_TABLE)
		reached = list_make1(linitial(reached));

	if (constraint->contype == CONSTR_PRIMARY)
	{
		add_key(capture, reached, constraint, column);
		return;
	}
	if (constraint->pktable != NULL && table_find(constraint->pktable) == NULL)
		capture_fail(capture, ERRCODE_UNDEFINED_TABLE,
					 "relation \"%s\" does not exist",
					 constraint->pktable->relname);
	capture_add(capture, CLASS_TIGHTEN_CONSTRAINT, OP_ADD_CONSTRAINT, reached,
				column)
		->object =
		constraint->conname ? names_quote(constraint->conname) : pstrdup(kind);
}

static bool
may_add_index(const Capture *capture)
{
	ListCell *cell;

	foreach(cell, castNode(AlterTableStmt, capture->statement)->cmds)
		if (lfirst_node(AlterTableCmd, cell)->subtype == AT_AddConstraint ||
			lfirst_node(AlterTableCmd, cell)->subtype == AT_AddColumn)
			return true;
	return false;
}

static void
set_replica_identity(Capture *capture, Table *table, ReplicaIdentityStmt *stmt)
{
	char *identity = table_identity_sql(stmt->identity_type, stmt->name);
	Change *change;

	if (stmt->name != NULL && !may_add_index(capture) &&
		table_index_columns(table, stmt->name) == NIL)
		capture_fail(capture, ERRCODE_UNDEFINED_OBJECT,
					 "index \"%s\" for table \"%s\" does not exist", stmt->name,
					 table->name);
	if (strcmp(identity, table_replica_identity(table)) == 0)
		return;
	change = capture_find(capture, OP_REPLICA_IDENTITY, table, NULL);
	if (change == NULL)
		change = capture_add(capture, CLASS_CHANGE_KEY, OP_REPLICA_IDENTITY,
							 list_make1(table), NULL);
	change->object = identity;
	change->old_key = table_key(table, NULL);
}

/* It never recurses, and a partitioned table has no rows of its own. */
static void
set_unlogged(Capture *capture, Table *table, AlterTableCmd *cmd)
{
	Change *change;

	if (table->is_unlogged || table->relkind != RELKIND_RELATION)
		return;
	change = capture_add(capture, CLASS_SET_UNLOGGED, OP_SET_UNLOGGED,
						 list_make1(table), NULL);
	change->cmd = cmd;
	change->rewrites = true;
}

/*
 * Whether an ALTER TABLE subcommand is known to touch no value, name, key or
 * constraint of a column, and so is never a change.
 */
bool
capture_ignores_subcommand(AlterTableType subtype)
{
	static const AlterTableType harmless[] = {
		AT_AddInherit,
		AT_AddOf,
		AT_AlterColumnGenericOptions,
		AT_AttachPartition,
		AT_ClusterOn,
		AT_DetachPartition,
		AT_DetachPartitionFinalize,
		AT_DisableRowSecurity,
		AT_DisableRule,
		AT_DisableTrig,
		AT_DisableTrigAll,
		AT_DisableTrigUser,
		AT_DropCluster,
		AT_DropInherit,
		AT_DropOf,
		AT_DropOids,
		AT_EnableAlwaysRule,
		AT_EnableAlwaysTrig,
		AT_EnableReplicaRule,
		AT_EnableReplicaTrig,
		AT_EnableRowSecurity,
		AT_EnableRule,
		AT_EnableTrig,
		AT_EnableTrigAll,
		AT_EnableTrigUser,
		AT_ForceRowSecurity,
		AT_GenericOptions,
		AT_NoForceRowSecurity,
		AT_ReplaceRelOptions,
		AT_ResetOptions,
		AT_ResetRelOptions,
		AT_SetAccessMethod,
		AT_SetCompression,
		AT_SetOptions,
		AT_SetRelOptions,
		AT_SetStatistics,
		AT_SetStorage,
		AT_SetTableSpace,
	};

	for (size_t i = 0; i < lengthof(harmless); i++)
		if (harmless[i] == subtype)
			return true;
	return false;
}

static void
capture_subcommand(Capture *capture, List *reached, AlterTableCmd *cmd)
{
	switch (cmd->subtype)
	{
		case AT_DropColumn:
		case AT_DropConstraint:
			break; /* capture_drops() has seen to these */
		case AT_AddColumn:
			capture_add_column(capture, reached, cmd);
			break;
		case AT_AlterColumnType:
			capture_retype(capture, reached, cmd);
			break;
		case AT_ColumnDefault:
			if (cmd->def == NULL)
				relax_column(capture, reached, cmd);
			else
				set_on_column(capture, reached, cmd);
			break;
		case AT_SetNotNull:
		case AT_AddIdentity:
		case AT_SetIdentity:
			set_on_column(capture, reached, cmd);
			break;
		case AT_DropNotNull:
		case AT_DropIdentity:
		case AT_DropExpression:
			relax_column(capture, reached, cmd);
			break;
		case AT_AddConstraint:
			capture_add_constraint(capture, reached,
								   castNode(Constraint, cmd->def), NULL);
			break;
		case AT_ValidateConstraint:
			validate_constraint(capture, reached, cmd);
			break;
		case AT_AlterConstraint:
			alter_constraint(capture, reached, cmd);
			break;
		case AT_ChangeOwner:
			capture_table_owner(capture, linitial(reached), cmd->newowner);
			break;
		case AT_SetLogged:
			capture_set_logged(capture, linitial(reached));
			break;
		case AT_SetUnLogged:
			set_unlogged(capture, linitial(reached), cmd);
			break;
		case AT_ReplicaIdentity:
			set_replica_identity(capture, linitial(reached),
								 castNode(ReplicaIdentityStmt, cmd->def));
			break;
		default:
			if (compat_is_set_expression(cmd->subtype))
				capture_retype(capture, reached, cmd);
			else if (!capture_ignores_subcommand(cmd->subtype))
				capture_add(capture, CLASS_UNKNOWN, OP_UNKNOWN, reached, NULL)
					->object = psprintf("subcommand %d", (int) cmd->subtype);
	}
}

/* The tables whose columns are a composite type's attributes. */
static List *
typed_tables(Capture *capture, Table *composite, AlterTableStmt *stmt)
{
	List *tables = table_typed_by(composite);
	ListCell *cell;

	foreach(cell, stmt->cmds)
	{
		AlterTableCmd *cmd = lfirst(cell);

		if (tables != NIL && cmd->behavior != DROP_CASCADE)
			capture_fail(
				capture, ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST,
				"cannot alter type \"%s\" because it is the type of a typed table",
				composite->name);
	}
	return tables;
}

/*
 * Captures an AlterTableStmt. A subcommand that is not known is CLASS_UNKNOWN.
 */
void
capture_alter_table(Capture *capture, Node *statement)
{
	AlterTableStmt *stmt = castNode(AlterTableStmt, statement);
	Table *table = capture_table(capture, stmt->relation, stmt->missing_ok);
	List *targets;
	List *trees = NIL;
	ListCell *cell;

	if (table == NULL)
		return;
	capture->lockmode = AlterTableGetLockLevel(stmt->cmds);
	targets = list_make1(table);
	if (table->relkind == RELKIND_COMPOSITE_TYPE &&
		stmt->objtype == OBJECT_TYPE)
		targets = list_concat(targets, typed_tables(capture, table, stmt));
	else if (!table_is_table(table) && table->relkind != RELKIND_FOREIGN_TABLE)
		return;
	else if (table_is_table(table) && stmt->objtype != OBJECT_TABLE)
		capture_fail(capture, ERRCODE_WRONG_OBJECT_TYPE, "\"%s\" is a table",
					 table->name);

	foreach(cell, targets)
	{
		List *reached = capture_recurses(stmt) ? table_tree(lfirst(cell)) :
												 list_make1(lfirst(cell));

		trees = lappend(trees, reached);
		capture_drops(capture, reached, stmt);
	}
	if (capture->cascade != NULL)
		capture_losses(capture);

	foreach(cell, trees)
	{
		List *reached = lfirst(cell);
		Table *target = linitial(reached);
		ListCell *next;

		if (!table_any_governed(reached) &&
			target->relkind != RELKIND_COMPOSITE_TYPE)
			continue;
		foreach(next, stmt->cmds)
			if (capture->failure == NULL)
				capture_subcommand(capture, reached, lfirst(next));
		capture_replacements(capture, target);
	}
}
