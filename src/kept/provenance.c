/*
 * provenance.c
 *	  Follows an output of an analyzed query back to its tables' columns.
 *
 * The parser leaves no star in a Query. But each expression that it makes of
 * one has the star's place in the text, so neighbours with one location, or
 * with none, were not written by name.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "nodes/pathnodes.h"
#include "parser/parsetree.h"
#include "utils/lsyscache.h"

#include "util/compat.h"
#include "util/names.h"
#include "catalog/retired.h"
#include "kept/provenance.h"

/* A query, and those that it is nested in. */
typedef struct Level
{
	Query *query;
	const struct Level *outer;
} Level;

static void trace_item(Provenance *found, const Level *level, List *items,
					   int index, List *names);

/* An item is a TargetEntry or a bare expression. */
static Node *
expression_at(List *items, int index)
{
	Node *item = list_nth(items, index);

	if (item != NULL && IsA(item, TargetEntry))
		item = (Node *) ((TargetEntry *) item)->expr;
	item = strip_implicit_coercions(item);
	while (item != NULL && IsA(item, PlaceHolderVar))
		item = (Node *) ((PlaceHolderVar *) item)->phexpr;
	return item;
}

static bool
is_written_by_name(List *items, int index)
{
	int location = exprLocation(expression_at(items, index));

	return location >= 0 &&
		   (index == 0 ||
			exprLocation(expression_at(items, index - 1)) != location) &&
		   (index == list_length(items) - 1 ||
			exprLocation(expression_at(items, index + 1)) != location);
}

static const Level *
level_above(const Level *level, Index count)
{
	while (count-- > 0)
		level = level->outer;
	return level;
}

static List *
with_name(List *names, char *name)
{
	return lappend(list_copy(names), name);
}

static void
add_source(Provenance *found, Source source)
{
	Source *copy;

	if (!OidIsValid(source.relid) || source.attnum <= 0)
	{
		found->has_others = true;
		return;
	}
	copy = palloc(sizeof(Source));
	*copy = source;
	copy->is_retired =
		bms_is_member(source.attnum, guard_retired_attnums(source.relid));
	found->sources = lappend(found->sources, copy);
}

static void trace_output(Provenance *found, const Level *outer, Query *query,
						 int index, List *names);

static void
trace_branches(Provenance *found, const Level *level, Node *branch, int index,
			   List *names)
{
	check_stack_depth();
	if (IsA(branch, SetOperationStmt))
	{
		SetOperationStmt *operation = (SetOperationStmt *) branch;

		found->is_compared |= operation->op != SETOP_UNION || !operation->all;
		trace_branches(found, level, operation->larg, index, names);
		if (operation->op == SETOP_UNION)
			trace_branches(found, level, operation->rarg, index, names);
		return;
	}
	trace_output(
		found, level,
		rt_fetch(castNode(RangeTblRef, branch)->rtindex, level->query->rtable)
			->subquery,
		index, names);
}

static void
trace_output(Provenance *found, const Level *outer, Query *query, int index,
			 List *names)
{
	Level level = {query, outer};

	found->is_compared |= query->distinctClause != NIL && !query->hasDistinctOn;
	if (query->setOperations != NULL)
		trace_branches(found, &level, query->setOperations, index, names);
	else
		trace_item(found, &level,
				   query->commandType == CMD_SELECT ? query->targetList :
													  query->returningList,
				   index, names);
}

static void
trace_cte(Provenance *found, const Level *level, const RangeTblEntry *entry,
		  int index, List *names)
{
	ListCell *cell;

	level = level_above(level, entry->ctelevelsup);
	foreach(cell, level->query->cteList)
	{
		CommonTableExpr *cte = lfirst(cell);

		/* SEARCH and CYCLE add columns after the query's own. */
		if (strcmp(cte->ctename, entry->ctename) == 0 &&
			index < list_length(cte->ctecolnames) && !entry->self_reference)
		{
			trace_output(found, level, castNode(Query, cte->ctequery), index,
						 names);
			return;
		}
	}
	found->has_others = true;
}

static void
trace_var(Provenance *found, const Level *level, const Var *var, bool by_name,
		  List *names)
{
	const Level *home = level_above(level, var->varlevelsup);
	RangeTblEntry *entry = rt_fetch(var->varno, home->query->rtable);
	Source source = {.kind = SOURCE_STORED, .attnum = var->varattno};
	int index = var->varattno - 1;
	ListCell *cell;

	if (index < 0)
	{
		found->has_others = true;
		return;
	}
	if (compat_group_expressions(entry) != NIL)
	{
		trace_item(found, home, compat_group_expressions(entry), index, names);
		return;
	}

	/* Nobody wrote the references by which an INSERT reads its own query. */
	if (by_name && index < list_length(entry->eref->colnames) &&
		(home->query->commandType != CMD_INSERT ||
		 entry->rtekind == RTE_RELATION))
		names =
			with_name(names, strVal(list_nth(entry->eref->colnames, index)));
	source.names = names;

	if (entry->rtekind == RTE_SUBQUERY)
		trace_output(found, home, entry->subquery, index, names);
	else if (entry->rtekind == RTE_CTE)
		trace_cte(found, home, entry, index, names);
	else if (entry->rtekind == RTE_VALUES)
		foreach(cell, entry->values_lists)
			trace_item(found, home, lfirst(cell), index, names);
	else if (entry->rtekind == RTE_JOIN)
		trace_item(found, home, entry->joinaliasvars, index, names);
	else
	{
		/* A trigger's transition table has the OID of the table too. */
		source.relid = entry->relid;
		if (entry->rtekind == RTE_FUNCTION)
		{
			source.kind = SOURCE_COMPUTED;
			source.relid = provenance_function_table(entry, &source.attnum);
		}
		add_source(found, source);
	}
}

static void
trace_field(Provenance *found, const FieldSelect *field, bool by_name,
			List *names)
{
	Node *row = (Node *) field->arg;
	Source source = {.kind = SOURCE_COMPUTED,
					 .relid = get_typ_typrelid(getBaseType(exprType(row))),
					 .attnum = field->fieldnum,
					 .names = names,
					 .location = exprLocation(row)};

	if (IsA(row, Param) && ((Param *) row)->paramkind == PARAM_EXTERN)
		source.kind = SOURCE_VARIABLE;
	if (by_name && OidIsValid(source.relid))
		source.names =
			with_name(names, get_attname(source.relid, source.attnum, false));
	add_source(found, source);
}

static void
trace_item(Provenance *found, const Level *level, List *items, int index,
		   List *names)
{
	Node *node = expression_at(items, index);

	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	if (node == NULL || IsA(node, SetToDefault) ||
		(IsA(node, Const) && ((Const *) node)->constisnull))
		found->has_nulls = true;
	else if (IsA(node, Var))
		trace_var(found, level, (Var *) node, is_written_by_name(items, index),
				  names);
	else if (IsA(node, FieldSelect))
		trace_field(found, (FieldSelect *) node,
					is_written_by_name(items, index), names);
	else
		found->has_others = true;
}

/*
 * Where an entry of a target list comes from. The list belongs to the first of
 * the Queries, each of which is nested in the next.
 */
Provenance
provenance_of(List *queries, List *targets, int index)
{
	int depth = list_length(queries);
	Level *levels = palloc(depth * sizeof(Level));
	Provenance found = {0};

	for (int i = 0; i < depth; i++)
		levels[i] = (Level){list_nth(queries, i),
							i + 1 < depth ? &levels[i + 1] : NULL};
	if (levels->query->setOperations != NULL)
		trace_branches(&found, levels, levels->query->setOperations, index,
					   NIL);
	else
		trace_item(&found, levels, targets, index, NIL);
	pfree(levels);
	return found;
}

/* Whether it is a retired column that the query never calls by its name. */
bool
provenance_is_unasked(const Source *source)
{
	return source->is_retired &&
		   !names_contain(source->names,
						  get_attname(source->relid, source->attnum, false));
}

/*
 * If an output is there only because a star has picked up retired columns,
 * returns the first of those. After a real drop there would be no such output.
 */
const Source *
provenance_stowaway(const Provenance *provenance)
{
	ListCell *cell;

	if (provenance->sources == NIL || provenance->has_nulls ||
		provenance->has_others)
		return NULL;
	foreach(cell, provenance->sources)
		if (!provenance_is_unasked(lfirst(cell)))
			return NULL;
	return linitial(provenance->sources);
}

/*
 * The table whose row type a column of a function in FROM belongs to, or
 * InvalidOid. The column's number is turned into that table's.
 */
Oid
provenance_function_table(const RangeTblEntry *entry, AttrNumber *attnum)
{
	ListCell *cell;

	foreach(cell, entry->functions)
	{
		RangeTblFunction *function = lfirst(cell);

		if (*attnum <= function->funccolcount)
			return get_typ_typrelid(getBaseType(exprType(function->funcexpr)));
		*attnum = (AttrNumber) (*attnum - function->funccolcount);
	}
	return InvalidOid;
}
