/*
 * star.c
 *	  Keeps "*" from picking up retired columns in a new view or table.
 *
 * A marker is put before each star in a copy of the raw query, and the server
 * analyzes that. At each marker a parser hook sees the very tables that the
 * star is about to expand, and tells the parser to skip their retired columns.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/analyze.h"
#include "parser/parse_relation.h"
#include "parser/parsetree.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "util/statement.h"
#include "kept/guard.h"
#include "kept/kept.h"
#include "kept/provenance.h"

typedef struct Star
{
	SelectStmt *select;
	ResTarget *target;
	List *fields; /* ending in the A_Star */
	ColumnRef *marker;
	List *columns; /* ResTargets for what it should expand to */
	bool hides_any;
} Star;

typedef struct Hiding
{
	List *stars;
	List *params; /* of a query that has been analyzed once already */
} Hiding;

static bool
has_retired_column(Oid relid)
{
	return guard_retired_attnums(relid) != NULL;
}

/* The table whose rows a function in FROM returns, if any. */
static Oid
table_returned(const RangeTblFunction *function)
{
	return get_typ_typrelid(getBaseType(exprType(function->funcexpr)));
}

static bool
is_retired_in(const RangeTblEntry *source, AttrNumber attnum)
{
	Oid relid = source->rtekind == RTE_RELATION ?
					source->relid :
					provenance_function_table(source, &attnum);

	return attnum > 0 && bms_is_member(attnum, guard_retired_attnums(relid));
}

/* What a function returns is not known before it is looked up. */
static bool
may_name_guarded_table(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, RangeFunction))
		return true;
	if (IsA(node, RangeVar))
		return has_retired_column(
			RangeVarGetRelid((RangeVar *) node, NoLock, true));
	return raw_expression_tree_walker(node, may_name_guarded_table, context);
}

static bool
reads_guarded_table(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, RangeTblEntry))
		return ((RangeTblEntry *) node)->rtekind == RTE_RELATION &&
			   has_retired_column(((RangeTblEntry *) node)->relid);
	if (IsA(node, RangeTblFunction) &&
		has_retired_column(table_returned((RangeTblFunction *) node)))
		return true;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, reads_guarded_table, context,
								 QTW_EXAMINE_RTES_BEFORE);
	return expression_tree_walker(node, reads_guarded_table, context);
}

static bool
collect_params(Node *node, void *context)
{
	Hiding *hiding = context;

	if (node == NULL)
		return false;
	if (IsA(node, Param) && ((Param *) node)->paramkind == PARAM_EXTERN)
		hiding->params = lappend(hiding->params, node);
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, collect_params, context, 0);
	return expression_tree_walker(node, collect_params, context);
}

/* Of "*", "t.*" or "(t).*", and NIL for any other expression. */
static List *
star_fields(Node *value)
{
	List *fields = NIL;

	if (IsA(value, ColumnRef))
		fields = ((ColumnRef *) value)->fields;
	else if (IsA(value, A_Indirection))
	{
		A_Indirection *selection = (A_Indirection *) value;

		if (IsA(selection->arg, ColumnRef) &&
			list_length(selection->indirection) == 1 &&
			list_length(((ColumnRef *) selection->arg)->fields) == 1)
			fields = list_concat_copy(((ColumnRef *) selection->arg)->fields,
									  selection->indirection);
	}
	return fields != NIL && IsA(llast(fields), A_Star) ? fields : NIL;
}

static bool
collect_stars(Node *node, void *context)
{
	List **stars = context;
	List *targets;
	ListCell *cell;

	if (node == NULL)
		return false;
	targets = IsA(node, SelectStmt) ? ((SelectStmt *) node)->targetList : NIL;
	foreach(cell, targets)
	{
		ResTarget *target = lfirst(cell);
		List *fields = star_fields(target->val);
		Star *star;

		if (fields == NIL)
			continue;
		star = palloc0(sizeof(Star));
		star->select = (SelectStmt *) node;
		star->target = target;
		star->fields = fields;
		*stars = lappend(*stars, star);
	}
	return raw_expression_tree_walker(node, collect_stars, context);
}

static ResTarget *
make_target(List *fields, int location)
{
	ResTarget *target = makeNode(ResTarget);
	ColumnRef *reference = makeNode(ColumnRef);

	reference->fields = fields;
	reference->location = target->location = location;
	target->val = (Node *) reference;
	return target;
}

static void
replace_star(const Star *star, List *targets)
{
	List *result = NIL;
	ListCell *cell;

	foreach(cell, star->select->targetList)
		result = lfirst(cell) == star->target ? list_concat(result, targets) :
												lappend(result, lfirst(cell));
	star->select->targetList = result;
}

/* "pstate" is that of the query level that the item belongs to. */
static void
hide_in_item(Star *star, ParseState *pstate, ParseNamespaceItem *item)
{
	ListCell *cell;

	foreach(cell, item->p_names->colnames)
	{
		ParseNamespaceColumn *column =
			&item->p_nscolumns[foreach_current_index(cell)];
		RangeTblEntry *origin;
		RangeTblEntry *named;
		List *fields = list_make1(lfirst(cell));

		if (strVal(lfirst(cell))[0] == '\0')
			continue;
		origin = rt_fetch(column->p_varno, pstate->p_rtable);
		if (is_retired_in(origin, column->p_varattno))
			star->hides_any = column->p_dontexpand = true;
		if (column->p_dontexpand)
			continue;

		/* A join or subquery without an alias has no name to qualify with. */
		named = rt_fetch(column->p_varnosyn, pstate->p_rtable);
		if (named->alias != NULL ||
			(named->rtekind != RTE_JOIN && named->rtekind != RTE_SUBQUERY))
			fields = lcons(makeString(named->eref->aliasname), fields);
		star->columns =
			lappend(star->columns, make_target(fields, star->target->location));
	}
}

static void
hide_in_star(Star *star, ParseState *pstate)
{
	List *fields = star->fields;
	int count = list_length(fields);
	ParseNamespaceItem *item;
	int levels_up;
	ListCell *cell;

	if (count == 1)
	{
		foreach(cell, pstate->p_namespace)
			if (((ParseNamespaceItem *) lfirst(cell))->p_cols_visible)
				hide_in_item(star, pstate, lfirst(cell));
		return;
	}

	/* In parentheses, a name means a column before it means a table. */
	if (IsA(star->target->val, A_Indirection) &&
		colNameToVar(pstate, strVal(linitial(fields)), false,
					 star->target->location) != NULL)
		return;

	item = refnameNamespaceItem(
		pstate, count > 2 ? strVal(list_nth(fields, count - 3)) : NULL,
		strVal(list_nth(fields, count - 2)), star->target->location,
		&levels_up);
	if (item == NULL)
		return;
	while (levels_up-- > 0)
		pstate = pstate->parentParseState;
	hide_in_item(star, pstate, item);
}

/* A PL/pgSQL variable resolves as it did the first time, at the same place. */
static Node *
param_at(const Hiding *hiding, int location)
{
	ListCell *cell;

	foreach(cell, hiding->params)
		if (lfirst_node(Param, cell)->location == location)
			return copyObject(lfirst(cell));
	return NULL;
}

static Node *
on_param_reference(ParseState *pstate, ParamRef *reference)
{
	return param_at(pstate->p_ref_hook_state, reference->location);
}

static Node *
on_column_reference(ParseState *pstate, ColumnRef *reference)
{
	Hiding *hiding = pstate->p_ref_hook_state;
	ListCell *cell;

	foreach(cell, hiding->stars)
		if (((Star *) lfirst(cell))->marker == reference)
		{
			RowExpr *nothing = makeNode(RowExpr);

			hide_in_star(lfirst(cell), pstate);
			nothing->row_typeid = RECORDOID;
			return (Node *) nothing;
		}
	return param_at(hiding, reference->location);
}

/* Analyzes a raw statement, whose query is edited on the way. */
static Query *
analyze_hiding(Hiding *hiding, Node *raw, Node *query, const char *source)
{
	ParseState *pstate = make_parsestate(NULL);
	RawStmt *wrapper = makeNode(RawStmt);
	ListCell *cell;

	(void) collect_stars(query, &hiding->stars);
	if (hiding->stars == NIL)
		return NULL;
	foreach(cell, hiding->stars)
	{
		Star *star = lfirst(cell);
		ResTarget *marker =
			make_target(list_make2(makeString("marker"), makeNode(A_Star)), -1);

		star->marker = (ColumnRef *) marker->val;
		replace_star(star, list_make2(marker, star->target));
	}

	pstate->p_sourcetext = source;
	pstate->p_pre_columnref_hook = on_column_reference;
	pstate->p_paramref_hook = on_param_reference;
	pstate->p_ref_hook_state = hiding;
	wrapper->stmt = raw;
	return transformTopLevelStmt(pstate, wrapper);
}

/*
 * Leave retired columns out of the stars of a CREATE VIEW. The server analyzes
 * the query itself, so they are spelt out in the statement.
 */
void
star_hide_in_view(Node *statement)
{
	ViewStmt *stmt = castNode(ViewStmt, statement);
	Hiding hiding = {0};
	List *originals = NIL;
	Node *copy;
	MemoryContext old;
	ListCell *original;
	ListCell *analyzed;

	(void) collect_stars(stmt->query, &originals);
	if (originals == NIL || !may_name_guarded_table(stmt->query, NULL))
		return;
	copy = copyObject(stmt->query);
	(void) analyze_hiding(&hiding, copy, copy,
						  statement_locate((Node *) stmt).string);

	old = MemoryContextSwitchTo(GetMemoryChunkContext(stmt));
	forboth(original, originals, analyzed, hiding.stars)
	{
		Star *star = lfirst(analyzed);

		if (star->hides_any)
			replace_star(lfirst(original), copyObject(star->columns));
	}
	MemoryContextSwitchTo(old);
}

/*
 * The same for CREATE TABLE AS and CREATE MATERIALIZED VIEW. These come
 * analyzed, so they are parsed and analyzed again.
 */
void
star_hide_in_create_as(Node *statement)
{
	CreateTableAsStmt *stmt = castNode(CreateTableAsStmt, statement);
	Query *query = castNode(Query, stmt->query);
	Hiding hiding = {0};
	StatementSource source;
	CreateTableAsStmt *again;
	MemoryContext old;
	Node *raw;

	if (query->commandType != CMD_SELECT ||
		!reads_guarded_table((Node *) query, NULL))
		return;
	source = statement_locate((Node *) stmt);
	raw = statement_reparse(&source);
	if (raw == NULL || !statement_is_source_of(raw, (Node *) stmt))
		return;

	(void) collect_params((Node *) query, &hiding);
	query = analyze_hiding(
		&hiding, raw,
		IsA(raw, SelectStmt) ? raw : ((CreateTableAsStmt *) raw)->query,
		source.string);
	if (query == NULL)
		return;

	again = castNode(CreateTableAsStmt, query->utilityStmt);
	old = MemoryContextSwitchTo(GetMemoryChunkContext(stmt));
	stmt->query = copyObject(again->query);
	stmt->into = copyObject(again->into);
	MemoryContextSwitchTo(old);
}
