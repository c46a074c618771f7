/*
 * exposure_raw.c
 *	  What a view may show, going by a query that has not been resolved.
 *
 * Resolving it would take locks, and can't be done under an overlay. So a name
 * is taken for a column of every source that it could belong to.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "nodes/nodeFuncs.h"

#include "util/names.h"
#include "catalog/exposure.h"

/* What a raw query mentions. */
typedef struct Mentions
{
	List *relations; /* RangeVars */
	List *aliases; /* the names that those go by */
	List *references; /* ColumnRefs, other than the stars in lists of targets */
	bool has_star; /* in a list of targets */
} Mentions;

static bool
is_star(Node *node)
{
	return node != NULL && IsA(node, ColumnRef) &&
		   IsA(llast(((ColumnRef *) node)->fields), A_Star);
}

static char *
alias_of(const RangeVar *name)
{
	return name->alias ? name->alias->aliasname : name->relname;
}

static bool
collect_mentions(Node *node, void *context)
{
	Mentions *mentions = context;

	if (node == NULL)
		return false;
	if (IsA(node, ResTarget) && is_star(((ResTarget *) node)->val))
	{
		mentions->has_star = true;
		return false;
	}
	if (IsA(node, RangeVar))
	{
		mentions->relations = lappend(mentions->relations, node);
		mentions->aliases =
			lappend(mentions->aliases, alias_of((RangeVar *) node));
	}
	else if (IsA(node, ColumnRef))
		mentions->references = lappend(mentions->references, node);
	return raw_expression_tree_walker(node, collect_mentions, context);
}

/* A star leaves out a table's retired columns, but nothing of a view. */
static List *
reads_of(const Mentions *mentions, const RangeVar *name)
{
	const char *alias = alias_of(name);
	Table *source = table_find(name);
	List *reads = NIL;
	ListCell *cell;

	if (source == NULL)
		return NIL;
	if (mentions->has_star && source->relkind == RELKIND_VIEW)
		return list_make1(exposure_column(source->relid, NULL));
	foreach(cell, mentions->references)
	{
		List *fields = lfirst_node(ColumnRef, cell)->fields;
		int count = list_length(fields);
		char *qualifier =
			count > 1 ? strVal(list_nth(fields, count - 2)) : NULL;
		char *last = is_star(lfirst(cell)) ? NULL : strVal(llast(fields));
		bool is_own = qualifier != NULL && strcmp(qualifier, alias) == 0;

		if (last == NULL ?
				is_own :
				strcmp(last, alias) == 0 && table_column(source, alias) == NULL)
			return list_make1(exposure_column(source->relid, NULL));
		if (last != NULL && (is_own || qualifier == NULL ||
							 !names_contain(mentions->aliases, qualifier)))
			reads = lappend(reads, exposure_column(source->relid, last));
	}
	return reads;
}

/* Like the overlay's view_reads(), for a view that is yet to be made. */
List *
exposure_read_definition(const ViewStmt *stmt)
{
	Mentions mentions = {0};
	List *reads = NIL;
	ListCell *cell;

	if (!exposure_is_for_invoker(stmt->options))
		(void) collect_mentions(stmt->query, &mentions);
	foreach(cell, mentions.relations)
		reads = list_concat(reads, reads_of(&mentions, lfirst(cell)));
	return reads;
}
