/*
 * mention.c
 *	  Refuses DDL that would build on a retired column.
 *
 * To a migration the column is gone, so it gets the error that stock PostgreSQL
 * gives. An index or constraint there would also tie live rows to kept values,
 * and stand in the way of a purge.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"

#include "kept/create_table.h"
#include "kept/guard.h"
#include "kept/kept.h"

static void
check_name(const Table *table, const char *name)
{
	if (name != NULL &&
		guard_is_retired(table->relid, get_attnum(table->relid, name)))
		retired_column_error(table, name);
}

static void
check_names(const Table *table, List *names)
{
	ListCell *cell;

	foreach(cell, names)
		check_name(table, strVal(lfirst(cell)));
}

/* Outside a subquery, each name is one of the table's. */
static bool
check_expression(Node *node, void *table)
{
	if (node == NULL)
		return false;
	if (IsA(node, ColumnRef) &&
		IsA(llast(((ColumnRef *) node)->fields), String))
		check_name(table, strVal(llast(((ColumnRef *) node)->fields)));
	return !IsA(node, SubLink) &&
		   raw_expression_tree_walker(node, check_expression, table);
}

static void
check_index_columns(Table *table, List *elements)
{
	ListCell *cell;

	foreach(cell, elements)
	{
		check_name(table, lfirst_node(IndexElem, cell)->name);
		(void) check_expression(lfirst_node(IndexElem, cell)->expr, table);
	}
}

static void
check_constraint(Table *table, const Constraint *constraint)
{
	ListCell *cell;

	check_names(table, constraint->keys);
	check_names(table, constraint->including);
	check_names(table, constraint->fk_attrs);
	(void) check_expression(constraint->raw_expr, table);
	(void) check_expression(constraint->where_clause, table);
	foreach(cell, constraint->exclusions)
		check_index_columns(table, list_make1(linitial(lfirst(cell))));
}

/* Refuse a new constraint or column that names a retired column. */
void
mention_check_subcommand(Table *table, const AlterTableCmd *cmd)
{
	ListCell *cell;

	if (cmd->subtype == AT_AddConstraint)
		check_constraint(table, castNode(Constraint, cmd->def));
	else if (cmd->subtype == AT_AddColumn)
		foreach(cell, castNode(ColumnDef, cmd->def)->constraints)
			check_constraint(table, lfirst_node(Constraint, cell));
}

/* Refuse a new table's constraint or partition key on a retired column. */
void
mention_check_create(Table *table, const CreateStmt *stmt)
{
	List *keys = stmt->partspec ? stmt->partspec->partParams : NIL;
	ListCell *cell;
	ListCell *next;

	foreach(cell, stmt->tableElts)
		if (IsA(lfirst(cell), Constraint))
			check_constraint(table, lfirst(cell));
		else if (IsA(lfirst(cell), ColumnDef))
			foreach(next, ((ColumnDef *) lfirst(cell))->constraints)
				check_constraint(table, lfirst_node(Constraint, next));
	foreach(cell, keys)
	{
		check_name(table, lfirst_node(PartitionElem, cell)->name);
		(void) check_expression(lfirst_node(PartitionElem, cell)->expr, table);
	}
}

/* Refuse an index that names a retired column. */
void
mention_check_index(Table *table, const IndexStmt *stmt)
{
	check_index_columns(table, stmt->indexParams);
	check_index_columns(table, stmt->indexIncludingParams);
	(void) check_expression(stmt->whereClause, table);
}

/* Refuse a statistics object that names a retired column. */
void
mention_check_statistics(Table *table, const CreateStatsStmt *stmt)
{
	ListCell *cell;

	foreach(cell, stmt->exprs)
	{
		check_name(table, lfirst_node(StatsElem, cell)->name);
		(void) check_expression(lfirst_node(StatsElem, cell)->expr, table);
	}
}

/* Refuse a trigger that names a retired column. */
void
mention_check_trigger(Table *table, const CreateTrigStmt *stmt)
{
	check_names(table, stmt->columns);
	(void) check_expression(stmt->whenClause, table);
}

/* Refuse a policy whose raw expressions, if any, name a retired column. */
void
mention_check_policy(Table *table, Node *qual, Node *with_check)
{
	(void) check_expression(qual, table);
	(void) check_expression(with_check, table);
}
