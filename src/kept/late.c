/*
 * late.c
 *	  Catches up with statements that were under way as the library loaded.
 *
 * A loader (see loader.c) brings the library in while a statement is planned
 * or run, which is too late for the hooks that would have judged it. Cached
 * plans are simply thrown away. What is left can only run in the transaction
 * that loaded the library, and until that ends, an insert that is not known to
 * have been checked is analyzed again from its text.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "executor/functions.h"
#include "funcapi.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/analyze.h"
#include "parser/parser.h"
#include "storage/proc.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/plancache.h"
#include "utils/syscache.h"

#include "util/catalog_scan.h"
#include "util/compat.h"
#include "util/settings.h"
#include "util/statement.h"
#include "catalog/retired.h"
#include "kept/insert.h"

static LocalTransactionId loaded_in = InvalidLocalTransactionId;

/* Whether any statement has met a retired column, perhaps inside a function. */
static bool has_met_loader = false;

/* Hashes of the texts of checked statements. To forget them costs only time. */
static HTAB *checked = NULL;

#define MAX_CHECKED 50000

/* Call it when the library is loaded. */
void
late_begin(void)
{
	if (!IsTransactionState())
		return;
	loaded_in = compat_local_transaction_id();
	ResetPlanCache();
}

/* Note that a loader has been called. */
void
late_note_loader(void)
{
	has_met_loader = true;
}

static bool
is_catching_up(void)
{
	if (loaded_in != compat_local_transaction_id())
		loaded_in = InvalidLocalTransactionId;
	return loaded_in != InvalidLocalTransactionId && schemaevo_mode != MODE_OFF;
}

static uint64
hash_of(const char *statement)
{
	return hash_bytes_extended((const unsigned char *) statement,
							   (int) strlen(statement), 0);
}

static void
remember(const char *statement)
{
	HASHCTL options = {.keysize = sizeof(uint64),
					   .entrysize = sizeof(uint64),
					   .hcxt = TopTransactionContext};
	uint64 hash = hash_of(statement);

	if (checked != NULL && hash_get_num_entries(checked) >= MAX_CHECKED)
	{
		hash_destroy(checked);
		checked = NULL;
	}
	if (checked == NULL)
		checked = hash_create("schemaevo checked inserts", 64, &options,
							  HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	(void) hash_search(checked, &hash, HASH_ENTER, NULL);
}

static bool
is_checked(const char *statement)
{
	uint64 hash = hash_of(statement);

	return checked != NULL &&
		   hash_search(checked, &hash, HASH_FIND, NULL) != NULL;
}

/* Note a query that has passed position_check() in the ordinary way. */
void
late_note_checked(const Query *query, const char *text)
{
	if (is_catching_up() && text != NULL && insert_is_possible(query))
		remember(statement_text_of_query(text, query->stmt_location,
										 query->stmt_len));
}

/*
 * The parameters of the SQL function with this body, or NULL. Its executor
 * passes their values on, but not their names.
 */
static SQLFunctionParseInfoPtr
function_with_body(const char *body, ParamListInfo params)
{
	List *functions = catalog_scan(ProcedureRelationId, InvalidOid,
								   Anum_pg_proc_prolang, SQLlanguageId);
	ListCell *cell;

	foreach(cell, functions)
	{
		Form_pg_proc form = lfirst_form(cell);
		SQLFunctionParseInfoPtr info;
		Datum source;
		Datum names;
		Datum modes;
		bool isnull;

		source = SysCacheGetAttr(PROCOID, lfirst(cell), Anum_pg_proc_prosrc,
								 &isnull);
		if (form->pronargs != params->numParams ||
			strcmp(TextDatumGetCString(source), body) != 0)
			continue;

		info = palloc0(sizeof(SQLFunctionParseInfo));
		info->fname = NameStr(form->proname);
		info->nargs = params->numParams;
		info->argtypes = palloc(info->nargs * sizeof(Oid));
		for (int i = 0; i < info->nargs; i++)
			info->argtypes[i] = params->params[i].ptype;

		/* A NULL comes as the zero Datum, which is what the callee expects. */
		names = SysCacheGetAttr(PROCOID, lfirst(cell), Anum_pg_proc_proargnames,
								&isnull);
		modes = SysCacheGetAttr(PROCOID, lfirst(cell), Anum_pg_proc_proargmodes,
								&isnull);
		if (get_func_input_arg_names(names, modes, &info->argnames) >=
			info->nargs)
			return info;
	}
	return NULL;
}

static Node *
unknown_value(void)
{
	return (Node *) makeNullConst(UNKNOWNOID, -1, InvalidOid);
}

/* A cursor keeps the values of PL/pgSQL's variables, but not their names. */
static Node *
resolve_lost_name(ParseState *pstate, ColumnRef *reference, Node *column)
{
	return column != NULL || IsA(llast(reference->fields), A_Star) ?
			   NULL :
			   unknown_value();
}

/* EXPLAIN (GENERIC_PLAN) has parameters without values. */
static Node *
resolve_lost_number(ParseState *pstate, ParamRef *reference)
{
	return unknown_value();
}

static void
set_up_parameters(ParseState *pstate, const char *text, ParamListInfo params)
{
	SQLFunctionParseInfoPtr function = NULL;

	pstate->p_post_columnref_hook = resolve_lost_name;
	pstate->p_paramref_hook = resolve_lost_number;
	if (params == NULL)
		return;
	if (params->paramFetch == NULL)
		function = function_with_body(text, params);
	if (function != NULL)
		sql_fn_parser_setup(pstate, function);
	else if (params->parserSetup != NULL)
		params->parserSetup(pstate, params->parserSetupArg);
}

static bool
may_meet_retired_column(const PlannedStmt *plan)
{
	ListCell *cell;

	if (has_met_loader)
		return true;
	foreach(cell, plan->relationOids)
		if (guard_retired_attnums(lfirst_oid(cell)) != NULL)
			return true;
	return false;
}

/* Whether a raw tree has a star, a list of aliases, or an insert by position.
 */
static bool
goes_by_position(Node *raw, void *top)
{
	if (raw == NULL)
		return false;
	if (IsA(raw, A_Star))
		return true;
	if (IsA(raw, ColumnRef))
		return IsA(llast(((ColumnRef *) raw)->fields), A_Star);
	if (IsA(raw, Alias))
		return ((Alias *) raw)->colnames != NIL;
	if (IsA(raw, MergeWhenClause) && ((MergeWhenClause *) raw)->values != NIL &&
		((MergeWhenClause *) raw)->targetList == NIL)
		return true;
	if (IsA(raw, InsertStmt))
	{
		InsertStmt *insert = (InsertStmt *) raw;

		if (insert->cols == NIL && insert->selectStmt != NULL)
			return true;

		/* The outermost RETURNING feeds no insert. */
		if (raw == top)
			return goes_by_position(insert->selectStmt, top) ||
				   goes_by_position((Node *) insert->withClause, top);
	}
	return raw_expression_tree_walker(raw, goes_by_position, top);
}

/*
 * A second analysis lacks some of the first one's context, and may fail where
 * that did not. So it is spared to any statement that can't be at fault.
 */
static bool
needs_analysis(Node *raw)
{
	return (IsA(raw, InsertStmt) || IsA(raw, MergeStmt) ||
			IsA(raw, SelectStmt) || IsA(raw, UpdateStmt) ||
			IsA(raw, DeleteStmt)) &&
		   goes_by_position(raw, raw);
}

/* Remove the clauses that place no inserted value. Most variables are there. */
static bool
remove_conditions(Node *raw, void *context)
{
	if (raw == NULL)
		return false;
	if (IsA(raw, SelectStmt))
	{
		SelectStmt *select = (SelectStmt *) raw;

		select->whereClause = select->havingClause = NULL;
		select->limitCount = select->limitOffset = NULL;
	}
	else if (IsA(raw, JoinExpr))
		((JoinExpr *) raw)->quals = NULL;
	else if (IsA(raw, InsertStmt))
		((InsertStmt *) raw)->onConflictClause = NULL;
	else if (IsA(raw, UpdateStmt))
		((UpdateStmt *) raw)->whereClause = NULL;
	else if (IsA(raw, DeleteStmt))
		((DeleteStmt *) raw)->whereClause = NULL;
	return raw_expression_tree_walker(raw, remove_conditions, context);
}

/* The first analysis has passed, so the statement is not to blame for this. */
static Query *
analyze_again(ParseState *pstate, RawStmt *wrapper)
{
	RawStmt *copy = copyObject(wrapper);
	Query *volatile query = NULL;

	(void) remove_conditions(copy->stmt, NULL);
	PG_TRY();
	{
		query = transformTopLevelStmt(pstate, copy);
	}
	PG_CATCH();
	{
		if (ERRCODE_TO_CATEGORY(geterrcode()) !=
			ERRCODE_SYNTAX_ERROR_OR_ACCESS_RULE_VIOLATION)
			PG_RE_THROW();
		FlushErrorState();
		ereport(
			ERROR, errcode(ERRCODE_SCHEMAEVO_RETIRED),
			errmsg(
				"could not check an insert for retired columns on a new connection; run it again, or name the columns"),
			errhint("Add schemaevo to session_preload_libraries."));
	}
	PG_END_TRY();
	return query;
}

/* Do what position_check() would have done for a plan that is being run. */
void
late_check(const QueryDesc *query)
{
	const PlannedStmt *plan = query->plannedstmt;
	const char *text = query->sourceText;
	ParseState *pstate;
	char *statement;
	List *parsed;
	RawStmt *wrapper;

	if (!is_catching_up() || text == NULL ||
		!(plan->commandType == CMD_INSERT || plan->commandType == CMD_MERGE ||
		  plan->hasModifyingCTE) ||
		!may_meet_retired_column(plan))
		return;
	statement =
		statement_text_of_query(text, plan->stmt_location, plan->stmt_len);
	if (is_checked(statement))
		return;

	/* A BEGIN ATOMIC body has no text, and was checked when it was made. */
	parsed = raw_parser(statement, RAW_PARSE_DEFAULT);
	if (list_length(parsed) != 1)
		return;
	wrapper = linitial(parsed);
	wrapper->stmt = statement_inner_query(wrapper->stmt);
	if (!needs_analysis(wrapper->stmt))
	{
		remember(statement);
		return;
	}

	pstate = make_parsestate(NULL);
	pstate->p_sourcetext = statement;
	pstate->p_queryEnv = query->queryEnv;
	set_up_parameters(pstate, text, query->params);
	position_check(analyze_again(pstate, wrapper), NULL, wrapper->stmt);
	free_parsestate(pstate);
	remember(statement);
}

/*
 * Do what the planner hook would have done for a query that is being planned.
 * A move reads a guarded table, whose loader runs before the planner is through
 * with the target list of the insert.
 */
void
late_mark_moves(const PlannerInfo *root)
{
	List *queries = NIL;

	if (!has_met_loader || !is_catching_up())
		return;
	for (; root != NULL; root = root->parent_root)
		queries = lappend(queries, root->parse);
	for (; queries != NIL; queries = list_copy_tail(queries, 1))
		if (insert_is_possible(linitial(queries)))
			move_mark(queries, NULL);
}
