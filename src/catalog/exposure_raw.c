/*
 * exposure_raw.c
 *	  What a view may show, going by a query that has not been resolved.
 *
 * Resolving it would take locks, and can't be done under an overlay. So a name
 * is taken for a column of every source in whose scope it could be looked up.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_coerce.h"
#include "parser/parse_target.h"
#include "utils/lsyscache.h"

#include "util/names.h"
#include "catalog/exposure.h"

/* A table or view in a FROM clause. */
typedef struct FromItem
{
	Table *table;
	List *aliases; /* its own, and those of the joins around it */
	bool is_renamed; /* an alias gives its columns other names */
} FromItem;

/* One SELECT of the query. */
typedef struct Level
{
	const struct Level *outer;
	const SelectStmt *select;
	List *items; /* FromItems */
	List **reads; /* NamedColumns, of the whole query */
} Level;

static bool collect_reads(Node *node, void *context);

static FromItem
under_alias(FromItem item, const Alias *alias, char *otherwise)
{
	char *name = alias ? alias->aliasname : otherwise;

	if (name != NULL)
		item.aliases = lappend(list_copy(item.aliases), name);
	item.is_renamed |= alias != NULL && alias->colnames != NIL;
	return item;
}

/* The FromItems in an entry of a FROM clause, given its joins' aliases. */
static List *
from_items(Node *node, FromItem around)
{
	FromItem *item;

	check_stack_depth();
	if (IsA(node, JoinExpr))
	{
		JoinExpr *join = (JoinExpr *) node;

		around = under_alias(around, join->alias, NULL);
		return list_concat(from_items(join->larg, around),
						   from_items(join->rarg, around));
	}
	if (IsA(node, RangeTableSample))
		return from_items(((RangeTableSample *) node)->relation, around);
	if (!IsA(node, RangeVar))
		return NIL;

	item = palloc(sizeof(FromItem));
	*item = under_alias(around, ((RangeVar *) node)->alias,
						((RangeVar *) node)->relname);
	item->table = table_find((RangeVar *) node);
	return item->table != NULL ? list_make1(item) : NIL;
}

static bool
names_with_query(const Level *level, const char *name)
{
	ListCell *cell;

	for (; level->select != NULL; level = level->outer)
		foreach(cell, level->select->withClause ?
						  level->select->withClause->ctes :
						  NIL)
			if (strcmp(lfirst_node(CommonTableExpr, cell)->ctename, name) == 0)
				return true;
	return false;
}

/* Whether an unqualified name is sure to be found without looking outward. */
static bool
is_local(const Level *level, const char *name)
{
	FromItem *item;

	if (level->items == NIL || list_length(level->select->fromClause) != 1 ||
		!IsA(linitial(level->select->fromClause), RangeVar))
		return false;
	item = linitial(level->items);
	return !item->is_renamed && !names_with_query(level, item->table->name) &&
		   table_column(item->table, name) != NULL;
}

/* The server reads "t.f" as "f(t)" if the table has no such column. */
static bool
may_be_call(const Table *table, const char *name)
{
	Oid record = RECORDOID;
	Oid row = get_rel_type_id(table->relid); /* none if yet to be made */
	FuncCandidateList candidate;

	if (table_column(table, name) != NULL)
		return false;
	candidate = FuncnameGetCandidates(list_make1(makeString(pstrdup(name))), 1,
									  NIL, true, true, false, true);
	for (; candidate != NULL; candidate = candidate->next)
		if (can_coerce_type(1, &record, candidate->args, COERCION_IMPLICIT) ||
			(OidIsValid(row) &&
			 can_coerce_type(1, &row, candidate->args, COERCION_IMPLICIT)))
			return true;
	return false;
}

/* The star of a list of targets leaves out a table's retired columns. */
static void
read_item(const Level *level, const FromItem *item, const char *qualifier,
		  const char *name, bool is_target)
{
	bool is_whole = name == NULL || item->is_renamed;

	if (name != NULL && qualifier == NULL &&
		names_contain(item->aliases, name) &&
		table_column(item->table, name) == NULL)
		is_whole = true;
	else if (qualifier != NULL && !names_contain(item->aliases, qualifier))
		return;
	else if (qualifier != NULL && !is_whole)
		is_whole = may_be_call(item->table, name);
	if (name != NULL || !is_target || item->table->relkind == RELKIND_VIEW)
		*level->reads =
			lappend(*level->reads, exposure_column(item->table->relid,
												   is_whole ? NULL : name));
}

static void
read_reference(const Level *level, const ColumnRef *reference, bool is_target)
{
	int count = list_length(reference->fields);
	Node *last = llast(reference->fields);
	char *name = IsA(last, A_Star) ? NULL : strVal(last);
	char *qualifier =
		count > 1 ? strVal(list_nth(reference->fields, count - 2)) : NULL;
	bool stays = qualifier == NULL && (name == NULL || is_local(level, name));
	ListCell *cell;

	for (; level != NULL; level = stays ? NULL : level->outer)
		foreach(cell, level->items)
			read_item(level, lfirst(cell), qualifier, name, is_target);
}

/* A join gives out merged columns as its own, and NATURAL may merge any. */
static void
read_merged(const Level *level, JoinExpr *join)
{
	List *items = from_items((Node *) join, (FromItem){0});
	ListCell *cell;
	ListCell *name;

	foreach(cell, items)
	{
		FromItem *item = lfirst(cell);

		item->aliases = NIL; /* a name in USING is never a whole row */
		if (join->isNatural)
			read_item(level, item, NULL, NULL, false);
		foreach(name, join->usingClause)
			read_item(level, item, NULL, strVal(lfirst(name)), false);
	}
}

static void
read_select(const Level *outer, SelectStmt *select)
{
	Level level = {outer, select, NIL, outer->reads};
	ListCell *cell;

	foreach(cell, select->fromClause)
		level.items =
			list_concat(level.items, from_items(lfirst(cell), (FromItem){0}));
	(void) raw_expression_tree_walker((Node *) select, collect_reads, &level);
}

static bool
is_reference(Node *node)
{
	return node != NULL && IsA(node, ColumnRef);
}

/* Whether a node is an item of a SELECT's ORDER BY that names an output. */
static bool
sorts_by_output(const SelectStmt *select, Node *node)
{
	ColumnRef *key;
	ListCell *cell;

	if (!list_member_ptr(select->sortClause, node) ||
		!is_reference(castNode(SortBy, node)->node))
		return false;
	key = (ColumnRef *) castNode(SortBy, node)->node;
	if (list_length(key->fields) != 1)
		return false;
	foreach(cell, select->targetList)
	{
		ResTarget *target = lfirst(cell);

		if (strcmp(target->name ? target->name : FigureColname(target->val),
				   strVal(linitial(key->fields))) == 0)
			return true;
	}
	return false;
}

static bool
collect_reads(Node *node, void *context)
{
	const SelectStmt *select = ((Level *) context)->select;

	if (node == NULL || (select != NULL && sorts_by_output(select, node)))
		return false;
	if (IsA(node, JoinExpr) && (((JoinExpr *) node)->isNatural ||
								((JoinExpr *) node)->usingClause != NIL))
		read_merged(context, (JoinExpr *) node);
	if (IsA(node, SelectStmt))
		read_select(context, (SelectStmt *) node);
	else if (select != NULL && IsA(node, ResTarget) &&
			 is_reference(((ResTarget *) node)->val))
		read_reference(context, (ColumnRef *) ((ResTarget *) node)->val,
					   list_member_ptr(select->targetList, node));
	else if (is_reference(node))
		read_reference(context, (ColumnRef *) node, false);
	else
		return raw_expression_tree_walker(node, collect_reads, context);
	return false;
}

/* Like the overlay's view_reads(), for a view that is yet to be made. */
List *
exposure_read_definition(const ViewStmt *stmt)
{
	List *reads = NIL;
	Level top = {.reads = &reads};

	if (!exposure_is_for_invoker(stmt->options))
		(void) collect_reads(stmt->query, &top);
	return reads;
}
