/*
 * locks_query.c
 *	  The locks on the relations of a query that a statement stores or runs.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_rewrite.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "rewrite/rewriteSupport.h"
#include "utils/builtins.h"
#include "utils/syscache.h"

#include "change/locks_internal.h"

typedef struct RawWalk
{
	LockSet *set;
	List *hidden; /* as for locks_is_hidden() */
} RawWalk;

typedef struct ViewWalk
{
	LockSet *set;
	List *views; /* the OIDs of those found so far */
} ViewWalk;

/*
 * Whether a name means something other than an existing relation. "hidden" has
 * String nodes for what comes before the search path: WITH queries, or the
 * relations of a new schema.
 */
bool
locks_is_hidden(const RangeVar *name, List *hidden)
{
	return name->schemaname == NULL &&
		   list_member(hidden, makeString(name->relname));
}

static void
add_named(LockSet *set, const RangeVar *name, LOCKMODE mode)
{
	Form_pg_class rel = locks_find(name);

	if (rel != NULL)
		lockset_add(set, rel->oid, mode);
}

static bool walk_raw(Node *node, RawWalk *walk);

static List *
hide(List *hidden, const CommonTableExpr *query)
{
	return lappend(list_copy(hidden), makeString(query->ctename));
}

/* "target" is the table that the query writes to. It and "with" may be NULL. */
static bool
walk_query(Node *query, const WithClause *with, const RangeVar *target,
		   const RawWalk *outer)
{
	RawWalk walk = *outer;
	List *queries = with != NULL ? with->ctes : NIL;
	ListCell *cell;

	if (target != NULL)
		add_named(walk.set, target, RowExclusiveLock);
	if (with != NULL && with->recursive)
		foreach(cell, queries)
			walk.hidden = hide(walk.hidden, lfirst(cell));
	foreach(cell, queries)
	{
		(void) walk_raw(lfirst_node(CommonTableExpr, cell)->ctequery, &walk);
		walk.hidden = hide(walk.hidden, lfirst(cell));
	}
	return raw_expression_tree_walker(query, walk_raw, &walk);
}

static bool
walk_raw(Node *node, RawWalk *walk)
{
	/* walk_query() sees to WITH. The others have no relations to read. */
	if (node == NULL || IsA(node, WithClause) || IsA(node, LockingClause) ||
		IsA(node, IntoClause) || IsA(node, NotifyStmt))
		return false;

	if (IsA(node, RangeVar))
	{
		if (!locks_is_hidden((RangeVar *) node, walk->hidden))
			add_named(walk->set, (RangeVar *) node, AccessShareLock);
		return false;
	}
	if (IsA(node, SelectStmt))
		return walk_query(node, ((SelectStmt *) node)->withClause, NULL, walk);
	if (IsA(node, InsertStmt))
		return walk_query(node, ((InsertStmt *) node)->withClause,
						  ((InsertStmt *) node)->relation, walk);
	if (IsA(node, UpdateStmt))
		return walk_query(node, ((UpdateStmt *) node)->withClause,
						  ((UpdateStmt *) node)->relation, walk);
	if (IsA(node, DeleteStmt))
		return walk_query(node, ((DeleteStmt *) node)->withClause,
						  ((DeleteStmt *) node)->relation, walk);
	return raw_expression_tree_walker(node, walk_raw, walk);
}

/*
 * List the locks for analyzing a raw query or expression, or a list of them.
 * That does not look into views or children. FOR UPDATE is listed as a read.
 */
void
locks_add_query(LockSet *set, Node *raw, List *hidden)
{
	RawWalk walk = {set, hidden};

	(void) walk_raw(raw, &walk);
}

static bool
walk_analyzed(Node *node, ViewWalk *walk)
{
	RangeTblEntry *entry;

	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, walk_analyzed, walk,
								 QTW_EXAMINE_RTES_BEFORE);
	if (!IsA(node, RangeTblEntry))
		return expression_tree_walker(node, walk_analyzed, walk);

	entry = (RangeTblEntry *) node;
	if (entry->rtekind != RTE_RELATION)
		return false;
	if (entry->relkind == RELKIND_VIEW)
		walk->views = list_append_unique_oid(walk->views, entry->relid);

	/* The planner opens every plain child, but may prune any partition. */
	if (entry->inh && entry->relkind == RELKIND_RELATION)
		lockset_add_tree(walk->set, entry->relid, entry->rellockmode);
	else
		lockset_add(walk->set, entry->relid, entry->rellockmode);
	return false;
}

/* The query of a view or materialized view, in a list; NULL if it is gone. */
Node *
locks_view_query(Oid view)
{
	HeapTuple rule = SearchSysCache2(RULERELNAME, ObjectIdGetDatum(view),
									 CStringGetDatum(ViewSelectRuleName));
	bool isnull;
	Node *actions;

	if (!HeapTupleIsValid(rule))
		return NULL;
	actions = stringToNode(TextDatumGetCString(SysCacheGetAttr(
		RULERELNAME, rule, Anum_pg_rewrite_ev_action, &isnull)));
	ReleaseSysCache(rule);
	return actions;
}

/* List the locks for running an analyzed query, through the views it uses. */
void
locks_add_execution(LockSet *set, Node *query)
{
	ViewWalk walk = {set, NIL};

	(void) walk_analyzed(query, &walk);
	for (int i = 0; i < list_length(walk.views); i++)
		(void) walk_analyzed(locks_view_query(list_nth_oid(walk.views, i)),
							 &walk);
}
