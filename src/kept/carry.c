/*
 * carry.c
 *	  Gives CREATE TABLE AS an empty column for each retired one of its stars.
 *
 * star.c has taken them out of the query, so that DISTINCT, UNION and ORDER BY
 * give what they would after a real drop. Here a NULL takes the place of each
 * in the result. The same is done for a star that star.c can't reach, such as
 * RETURNING * or (f()).*.
 */
#include "postgres.h"

#include "commands/prepare.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_relation.h"
#include "tcop/pquery.h"
#include "utils/lsyscache.h"

#include "util/names.h"
#include "util/settings.h"
#include "change/scans.h"
#include "kept/create_table.h"
#include "kept/provenance.h"

/* Whether the statement that loaded the library can no longer be unchecked. */
static bool has_caught_up = false;

/* The retired column that a star has made this output of, if any. */
static const Source *
stowaway_in(Query *query, const TargetEntry *target)
{
	Provenance provenance;

	if (target->resjunk)
		return NULL;
	provenance =
		provenance_of(list_make1(query), query->targetList, target->resno - 1);
	return provenance_stowaway(&provenance);
}

static const Source *
first_stowaway(Query *query)
{
	const Source *found = NULL;
	ListCell *cell;

	foreach(cell, query->targetList)
		if (found == NULL)
			found = stowaway_in(query, lfirst(cell));
	return found;
}

/* For a query that can't be edited, and would give the values a new life. */
static void
refuse_stowaway(Query *query)
{
	const Source *source = first_stowaway(query);

	if (source != NULL)
		ereport(
			ERROR, errcode(ERRCODE_SCHEMAEVO_RETIRED),
			errmsg(
				"\"*\" would copy retired column \"%s\" of table \"%s\" into the new table; name the columns",
				get_attname(source->relid, source->attnum, false),
				names_of_relation(source->relid)));
}

static void
check_prepared(const ExecuteStmt *execute)
{
	CachedPlanSource *plan =
		FetchPreparedStatement(execute->name, true)->plansource;
	ListCell *cell;

	/* This analyzes it again if its tables have changed. */
	(void) CachedPlanGetTargetList(plan, NULL);
	foreach(cell, plan->query_list)
		if (lfirst_node(Query, cell)->commandType == CMD_SELECT)
			refuse_stowaway(copyObject(lfirst(cell)));
}

/* The CREATE TABLE AS that a statement runs under EXPLAIN ANALYZE, or NULL. */
static CreateTableAsStmt *
explained_creation(Node *statement)
{
	ExplainStmt *stmt = (ExplainStmt *) statement;
	Node *explained;

	if (statement == NULL || !IsA(statement, ExplainStmt))
		return NULL;
	explained = castNode(Query, stmt->query)->utilityStmt;
	if (explained == NULL || !IsA(explained, CreateTableAsStmt) ||
		!scans_has_option(stmt->options, "analyze"))
		return NULL;
	return (CreateTableAsStmt *) explained;
}

static void
check_creation(const CreateTableAsStmt *stmt)
{
	Query *query = castNode(Query, stmt->query);

	if (query->commandType == CMD_UTILITY)
		check_prepared(castNode(ExecuteStmt, query->utilityStmt));
	else
		refuse_stowaway(copyObject(query));
}

/*
 * EXPLAIN ANALYZE runs a CREATE TABLE AS without firing any event trigger, so
 * nothing would retire the copy's column. Call it for any utility statement.
 */
void
carry_check_explained(Node *statement)
{
	CreateTableAsStmt *stmt =
		schemaevo_mode == MODE_OFF ? NULL : explained_creation(statement);

	has_caught_up = true;
	if (stmt != NULL && !create_name_is_taken(stmt->into->rel))
		check_creation(stmt);
}

/*
 * The same as the executor starts, for a statement that loads the library. One
 * inside a function is out of sight by now, and so is refused. This can't wait
 * for the executor to finish, when a cursor's "dest" may have been freed.
 */
void
carry_check_started(const QueryDesc *query)
{
	CreateTableAsStmt *stmt = NULL;

	if (query->dest->mydest != DestIntoRel || schemaevo_mode == MODE_OFF)
		return;
	if (ActivePortal != NULL && list_length(ActivePortal->stmts) == 1)
		stmt = explained_creation(
			linitial_node(PlannedStmt, ActivePortal->stmts)->utilityStmt);
	if (stmt != NULL)
		check_creation(stmt);
	else if ((query->instrument_options &
			  (INSTRUMENT_TIMER | INSTRUMENT_ROWS)) &&
			 !has_caught_up)
		ereport(
			ERROR, errcode(ERRCODE_SCHEMAEVO_RETIRED),
			errmsg(
				"could not check EXPLAIN ANALYZE for retired columns on a new connection; run it again"),
			errhint("Add schemaevo to session_preload_libraries."));
}

/* The outputs of a UNION are fixed, so it becomes a subquery. */
static Query *
select_from(Query *inner)
{
	ParseState *pstate = make_parsestate(NULL);
	ParseNamespaceItem *item = addRangeTableEntryForSubquery(
		pstate, inner, makeAlias("copied", NIL), false, true);
	Query *outer = makeNode(Query);

	addNSItemToQuery(pstate, item, true, false, true);
	outer->commandType = CMD_SELECT;
	outer->querySource = QSRC_ORIGINAL;
	outer->canSetTag = true;
	outer->targetList = expandNSItemAttrs(pstate, item, 0, false, -1);
	outer->rtable = pstate->p_rtable;
	outer->jointree = makeFromExpr(pstate->p_joinlist, NULL);
	return outer;
}

/* The outputs that a query would have after a real drop. */
static List *
live_outputs(Query *query)
{
	List *outputs = NIL;
	ListCell *cell;

	foreach(cell, query->targetList)
		if (!lfirst_node(TargetEntry, cell)->resjunk &&
			stowaway_in(query, lfirst(cell)) == NULL)
			outputs = lappend(outputs, lfirst(cell));
	return outputs;
}

static bool
has_output_named(List *outputs, const char *name)
{
	ListCell *cell;

	foreach(cell, outputs)
		if (strcmp(lfirst_node(TargetEntry, cell)->resname, name) == 0)
			return true;
	return false;
}

/*
 * Put a NULL among the outputs wherever the query as written has a retired
 * column, unless its name is taken. Returns the names.
 */
static List *
insert_nulls(List **outputs, Query *written, Table *copy)
{
	List *names = NIL;
	int place = 0;
	ListCell *cell;

	foreach(cell, written->targetList)
	{
		TargetEntry *target = lfirst(cell);
		Node *value = (Node *) target->expr;
		const Source *source = stowaway_in(written, target);

		if (source == NULL)
			place++;
		else if (!has_output_named(*outputs, target->resname))
		{
			Const *null = makeNullConst(exprType(value), exprTypmod(value),
										exprCollation(value));

			create_check_copy(
				list_make1(copy), table_get(source->relid),
				get_attname(source->relid, source->attnum, false));
			*outputs = list_insert_nth(
				*outputs, place++,
				makeTargetEntry((Expr *) null, 0, target->resname, false));
			names = lappend(names, target->resname);
		}
	}
	return names;
}

/* What is no longer an output stays as junk if a clause sorts or groups by it.
 */
static void
set_outputs(Query *query, List *outputs)
{
	ListCell *cell;

	foreach(cell, query->targetList)
	{
		TargetEntry *target = lfirst(cell);

		if (!list_member_ptr(outputs, target) &&
			(target->resjunk || target->ressortgroupref != 0))
		{
			target->resjunk = true;
			outputs = lappend(outputs, target);
		}
	}
	foreach(cell, outputs)
		lfirst_node(TargetEntry, cell)->resno =
			(AttrNumber) (foreach_current_index(cell) + 1);
	query->targetList = outputs;
}

/*
 * Edit the query of a CREATE TABLE AS, given the query as it was before star.c
 * saw it. Returns the names of the columns that are to be retired. There are
 * none if the statement names the table's columns, as it counts the live ones.
 */
List *
carry_retired_columns(CreateTableAsStmt *stmt, Query *written)
{
	Query *query = castNode(Query, stmt->query);
	List *names = NIL;
	List *outputs;

	if (query->commandType == CMD_UTILITY)
	{
		check_prepared(castNode(ExecuteStmt, query->utilityStmt));
		return NIL;
	}
	if (first_stowaway(written) == NULL)
		return NIL;
	if (query->setOperations != NULL && query->hasModifyingCTE)
	{
		refuse_stowaway(query);
		return NIL;
	}

	query = query->setOperations ? select_from(query) : query;
	outputs = live_outputs(query);
	if (stmt->into->colNames == NIL &&
		list_length(outputs) == list_length(live_outputs(written)))
		names = insert_nulls(&outputs, written,
							 create_planned_table(stmt->into->rel));
	set_outputs(query, outputs);
	stmt->query = (Node *) query;
	return names;
}
