/*
 * opaque.c
 *	  Bounds what the code that a script runs, and we cannot, may change.
 *
 * A DO block or a volatile function can run DDL, under conditions that only
 * running it would show. But code in SQL or PL/pgSQL that builds no commands
 * can change only what it names, so its words are read to find those names.
 * Any other code may change anything.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/index.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_trigger.h"
#include "commands/defrem.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/catcache.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "util/attempt.h"
#include "util/catalog_scan.h"
#include "util/compat.h"
#include "util/names.h"
#include "util/store.h"
#include "util/tokens.h"
#include "catalog/functions.h"
#include "explain/opaque.h"
#include "explain/settings.h"
#include "explain/simulate.h"
#include "explain/uncertain.h"

/* A function or procedure. Those of one name are not told apart. */
typedef struct Routine
{
	const char *name;
	bool is_volatile; /* or may be */
	bool is_vague; /* nothing but its name is known */
	bool is_built_in;
	bool is_harmless; /* in C, and known to run no SQL */
	const char *body; /* NULL unless it is text in SQL or PL/pgSQL */

	/* Of one that the script creates. */
	const CreateFunctionStmt *statement;
	Oid namespace;
} Routine;

static void run_routines(const char *name, List **seen);

static bool
is_readable_language(const char *language)
{
	return strcmp(language, "plpgsql") == 0 || strcmp(language, "sql") == 0;
}

static char *
text_attribute(HeapTuple function, AttrNumber attnum)
{
	bool isnull;
	Datum value = SysCacheGetAttr(PROCOID, function, attnum, &isnull);

	return isnull ? "" : TextDatumGetCString(value);
}

static Routine *
routine_from(HeapTuple tuple)
{
	Form_pg_proc form = (Form_pg_proc) GETSTRUCT(tuple);
	Routine *routine = palloc0(sizeof(Routine));
	char *source;

	routine->is_volatile = form->provolatile == PROVOLATILE_VOLATILE;
	routine->is_built_in = form->pronamespace == PG_CATALOG_NAMESPACE;
	if (routine->is_built_in || !routine->is_volatile)
		return routine;

	/* Migrations use these two for random keys. */
	source = text_attribute(tuple, Anum_pg_proc_probin);
	routine->is_harmless = strcmp(source, "$libdir/pgcrypto") == 0 ||
						   strcmp(source, "$libdir/uuid-ossp") == 0;

	source = text_attribute(tuple, Anum_pg_proc_prosrc);
	if (is_readable_language(get_language_name(form->prolang, false)) &&
		source[0] != '\0')
		routine->body = source;
	return routine;
}

/* The Routines of a name, in any schema: the catalog's, then the script's. */
static List *
routines_named(const char *name)
{
	CatCList *list =
		SearchSysCacheList1(PROCNAMEARGSNSP, CStringGetDatum(name));
	List *routines = NIL;
	ListCell *cell;

	for (int i = 0; i < list->n_members; i++)
		routines = lappend(routines, routine_from(&list->members[i]->tuple));
	ReleaseSysCacheList(list);

	foreach(cell, sketch->functions)
		if (strcmp(((Routine *) lfirst(cell))->name, name) == 0)
			routines = lappend(routines, lfirst(cell));
	return routines;
}

/* Only a volatile function can run DDL, and the server's own don't. */
static bool
may_run_ddl(const Routine *routine)
{
	return routine->is_volatile && !routine->is_built_in;
}

static bool
starts_statement(const Tokens *code, int i)
{
	return i == 0 || tokens_is(code, i - 1, "; begin then else loop");
}

/* Whether the word at "i" has effects that no names would bound. */
static bool
is_unbounded(const Tokens *code, int i)
{
	if (tokens_is(code, i, "execute"))
		return !tokens_is(code, i + 1, "function procedure") ||
			   !tokens_is(code, i - 1, "row statement )");
	if (tokens_is(code, i, "cascade"))
		return !tokens_is(code, i - 1, "delete update");
	if (tokens_is(code, i, "set"))
		return starts_statement(code, i) &&
			   !tokens_is(code, i + 1, "constraints");
	if (tokens_is(code, i, "call commit discard do import reset rollback"))
		return starts_statement(code, i);
	if (tokens_is(code, i, "create alter drop replace"))
		return tokens_is(
			code, i + 1,
			"cast collation event extension function owned procedure routine schema");
	return tokens_is_name(code, i, "set_config");
}

static bool
string_has_truncate(const char *sql)
{
	for (const char *at = sql; at != NULL; at = strchr(at, ';'))
	{
		at += strspn(at, "; \t\r\n");
		if (pg_strncasecmp(at, "truncate", strlen("truncate")) == 0)
			return true;
	}
	return false;
}

/* As a statement, or in a string for EXECUTE. The word is a privilege's too. */
static bool
has_truncate(const Tokens *code)
{
	bool executes = false;
	bool is_in_string = false;

	for (int i = 0; i < code->count; i++)
	{
		if (tokens_is(code, i, "truncate") && starts_statement(code, i))
			return true;
		executes |= tokens_is(code, i, "execute") && is_unbounded(code, i);
		is_in_string |= code->items[i].kind == TOKEN_STRING &&
						string_has_truncate(code->items[i].value);
	}
	return executes && is_in_string;
}

/* An index can be its table's key or replica identity. */
static void
add_name(const char *name)
{
	List *path = sketch_search_path();
	ListCell *cell;

	uncertain_add_name(name);
	foreach(cell, path)
	{
		Oid relid = sketch_find_table_in(lfirst_oid(cell), name);
		Table *table =
			table_get(sketch_table(relid) ? sketch_table(relid)->indexed_table :
											IndexGetRelation(relid, true));

		if (table != NULL)
			uncertain_add_name(table->name);
	}
}

typedef struct CodeScan
{
	const char *body;
	Tokens *tokens;
} CodeScan;

static void
scan_code(void *argument)
{
	CodeScan *scan = argument;

	scan->tokens = tokens_scan(scan->body);
}

/* "seen" has the names of the functions that have been read already. */
static void
run_code(const char *body, List **seen)
{
	CodeScan scan = {body, NULL};
	const Tokens *code;
	bool has_ddl = false;

	check_stack_depth();
	if (body == NULL || attempt_and_undo(scan_code, &scan) != NULL)
	{
		uncertain_add_everything();
		return;
	}

	code = scan.tokens;
	sketch->runs_truncate |= has_truncate(code);
	for (int i = 0; i < code->count; i++)
	{
		has_ddl |=
			tokens_is(code, i, "create alter drop") ||
			(tokens_is(code, i, "into") &&
			 tokens_is(code, i + 1, "local table temp temporary unlogged"));
		if (tokens_is(code, i, "update"))
			earlier_note_unseen_update(sketch->earlier);
		if (is_unbounded(code, i))
			uncertain_add_everything();
		else if (tokens_is_name(code, i, NULL) && tokens_is(code, i + 1, "("))
			run_routines(code->items[i].value, seen);
	}
	if (!has_ddl)
		return;

	uncertain_add_dependencies();
	for (int i = 0; i < code->count; i++)
		if (tokens_is_name(code, i, NULL) && !tokens_is(code, i + 1, "."))
			add_name(code->items[i].value);
}

static void
run_routines(const char *name, List **seen)
{
	List *routines;
	ListCell *cell;

	if (names_contain(*seen, name))
		return;
	*seen = lappend(*seen, unconstify(char *, name));
	routines = routines_named(name);
	foreach(cell, routines)
	{
		Routine *routine = lfirst(cell);

		if (may_run_ddl(routine) && !routine->is_harmless)
			run_code(routine->body, seen);
	}
}

/* A routine that is missing is one that the script has made unseen. */
static void
run_call(const FuncCall *call)
{
	char *name = strVal(llast(call->funcname));
	List *routines = routines_named(name);
	bool is_opaque = routines == NIL;
	List *seen = NIL;
	ListCell *cell;

	foreach(cell, routines)
		is_opaque |= may_run_ddl(lfirst(cell));
	if (!is_opaque)
		return;
	simulate_report_unknown(psprintf(
		"function %s() may run DDL, which is judged as it runs", name));
	if (routines == NIL)
		uncertain_add_everything();
	run_routines(name, &seen);
}

/* The table that a node of a raw query writes to, or NULL. */
static RangeVar *
target_of(Node *node)
{
	if (IsA(node, InsertStmt))
		return ((InsertStmt *) node)->relation;
	if (IsA(node, UpdateStmt))
		return ((UpdateStmt *) node)->relation;
	if (IsA(node, DeleteStmt))
		return ((DeleteStmt *) node)->relation;
	return IsA(node, MergeStmt) ? ((MergeStmt *) node)->relation : NULL;
}

/* The names of the functions of a table's triggers, other than our own. */
static List *
trigger_functions_of(const Table *table)
{
	List *names = NIL;
	ListCell *cell;

	foreach(cell, catalog_scan(TriggerRelationId, TriggerRelidNameIndexId,
							   Anum_pg_trigger_tgrelid, table->relid))
	{
		Oid function = ((Form_pg_trigger) lfirst_form(cell))->tgfoid;
		char *name = get_func_name(function);

		if (name != NULL && get_func_namespace(function) != store_namespace())
			names = lappend(names, name);
	}
	return names;
}

/*
 * explain() takes it that triggers run no DDL, but a live script must not fail
 * on that account. What one may do stays uncertain, so each is read once.
 */
static void
run_triggers(const RangeVar *target)
{
	Table *table = table_get(sketch_find_table(target));
	List *names = sketch->trigger_functions;
	List *seen = NIL;
	ListCell *cell;
	ListCell *row;

	sketch->trigger_functions = NIL;
	if (table != NULL && !list_member_oid(sketch->written, table->relid))
	{
		sketch->written = lappend_oid(sketch->written, table->relid);
		foreach(cell, table_tree(table))
			foreach(row, trigger_functions_of(lfirst(cell)))
				names = lappend(names, lfirst(row));
	}
	foreach(cell, names)
		run_routines(lfirst(cell), &seen);
}

static bool
find_calls(Node *node, void *query)
{
	if (node == NULL)
		return false;
	if (IsA(node, FuncCall))
	{
		settings_apply_call((FuncCall *) node, query);
		run_call((FuncCall *) node);
	}
	else
		simulate_assignments(node);
	if (sketch->is_live && target_of(node) != NULL)
		run_triggers(target_of(node));
	return raw_expression_tree_walker(node, find_calls, query);
}

/*
 * Allows for what the functions in a raw SELECT, INSERT or the like may do, and
 * for the columns that it sets.
 */
void
opaque_run_calls(Node *query)
{
	(void) find_calls(query, query);
}

/* The text of a DO block or a function, or NULL if it can't be read. */
static char *
body_in(List *options, const char *language)
{
	Node *body = NULL;
	ListCell *cell;

	foreach(cell, options)
	{
		DefElem *option = lfirst(cell);

		if (strcmp(option->defname, "language") == 0)
			language = strVal(option->arg);
		else if (strcmp(option->defname, "as") == 0)
			body = IsA(option->arg, List) ? linitial((List *) option->arg) :
											option->arg;
	}
	return body && is_readable_language(language) ? strVal(body) : NULL;
}

/* Simulates a DoStmt, as far as that is possible. */
void
simulate_do(Node *statement)
{
	List *seen = NIL;

	simulate_report_unknown(
		"a DO block is judged statement by statement as it runs");
	run_code(body_in(castNode(DoStmt, statement)->args, "plpgsql"), &seen);
}

/* Simulates a CallStmt, as far as that is possible. */
void
simulate_call(Node *statement)
{
	simulate_report_unknown(
		"a procedure is judged statement by statement as it runs");
	opaque_run_calls((Node *) castNode(CallStmt, statement)->funccall);
}

/* "volatile", "stable" or "immutable", or NULL if the options don't say. */
static const char *
declared_volatility(List *options)
{
	ListCell *cell;

	foreach(cell, options)
		if (strcmp(lfirst_node(DefElem, cell)->defname, "volatility") == 0)
			return defGetString(lfirst(cell));
	return NULL;
}

/* It may take the place of one that a domain's default calls. */
static Routine *
add_routine(const char *name, const char *volatility, const char *body)
{
	List *namesakes = routines_named(name);
	Routine *routine = palloc0(sizeof(Routine));
	ListCell *cell;

	routine->name = name;
	routine->is_volatile =
		volatility == NULL || strcmp(volatility, "volatile") == 0;
	routine->body = body;
	foreach(cell, namesakes)
	{
		Routine *other = lfirst(cell);

		if (other->is_vague || other->is_volatile != routine->is_volatile)
			sketch_note_line(&sketch->changed_volatility);
	}
	sketch->functions = lappend(sketch->functions, routine);
	return routine;
}

/* Notes that a statement alters, renames or moves an ObjectWithArgs. */
void
opaque_note_altered(Node *function)
{
	sketch->altered_functions =
		lappend(sketch->altered_functions,
				strVal(llast(castNode(ObjectWithArgs, function)->objname)));
}

/* Notes that a name now stands for a function that may do anything. */
void
opaque_redefine(const char *function)
{
	add_routine(function, NULL, NULL)->is_vague = true;
	sketch->altered_functions =
		lappend(sketch->altered_functions, pstrdup(function));
}

/* Simulates a CreateFunctionStmt, for the sake of later calls. */
void
simulate_create_function(Node *statement)
{
	CreateFunctionStmt *stmt = castNode(CreateFunctionStmt, statement);
	Routine *routine = add_routine(strVal(llast(stmt->funcname)),
								   declared_volatility(stmt->options),
								   body_in(stmt->options, "sql"));
	int names = list_length(stmt->funcname);

	routine->statement = stmt;
	routine->namespace =
		names > 1 ?
			sketch_find_schema(strVal(list_nth(stmt->funcname, names - 2))) :
			(sketch_search_path() != NIL ? linitial_oid(sketch_search_path()) :
										   InvalidOid);
}

/*
 * The overlay's functions_named(). If the script has changed one in a way that
 * is not followed, the approval that the statement will need is not known.
 */
List *
opaque_functions_named(const char *name)
{
	List *functions = functions_in_catalog(name);
	bool is_unsure = names_contain(sketch->altered_functions, name);
	ListCell *cell;

	foreach(cell, functions)
		if (sketch_is_gone(ProcedureRelationId,
						   ((FunctionDef *) lfirst(cell))->oid))
			functions = foreach_delete_current(functions, cell);
	foreach(cell, sketch->functions)
	{
		const Routine *routine = lfirst(cell);

		if (routine->statement != NULL && OidIsValid(routine->namespace) &&
			strcmp(routine->name, name) == 0)
			functions = functions_after_create(
				functions, routine->statement, routine->namespace,
				sketch_schema_name(routine->namespace));
	}
	foreach(cell, functions)
		is_unsure |= ((FunctionDef *) lfirst(cell))->is_partial;
	if (is_unsure)
		uncertain_doubt_verdict(uncertain_line());
	return functions;
}

/* Simulates an AlterFunctionStmt, which can change a function's volatility. */
void
simulate_alter_function(Node *statement)
{
	AlterFunctionStmt *stmt = castNode(AlterFunctionStmt, statement);
	const char *volatility = declared_volatility(stmt->actions);

	opaque_note_altered((Node *) stmt->func);
	if (volatility != NULL)
		(void) add_routine(strVal(llast(stmt->func->objname)), volatility,
						   NULL);
}

/* Looks for a call that is surely volatile. Sets *maybe if one may be. */
static bool
find_volatile_call(Node *node, void *maybe)
{
	if (node == NULL)
		return false;
	if (IsA(node, FuncCall))
	{
		List *routines =
			routines_named(strVal(llast(((FuncCall *) node)->funcname)));
		bool any = routines == NIL;
		bool all = routines != NIL;
		ListCell *cell;

		foreach(cell, routines)
		{
			Routine *routine = lfirst(cell);

			any |= routine->is_volatile;
			all &= routine->is_volatile && !routine->is_vague;
		}
		if (all)
			return true;
		*(bool *) maybe |= any;
	}
	return raw_expression_tree_walker(node, find_volatile_call, maybe);
}

/*
 * Whether a raw expression may be volatile, going by the names that it calls.
 * If those don't settle it, the statement's verdict is put in doubt.
 */
bool
opaque_is_volatile(Node *raw)
{
	bool maybe = false;

	if (find_volatile_call(raw, &maybe))
		return true;
	if (maybe)
		uncertain_doubt_verdict(uncertain_line());
	return maybe;
}

/* Whether a name stands only for functions of the server's own. */
bool
opaque_is_built_in(const char *function)
{
	List *routines = routines_named(function);
	ListCell *cell;

	foreach(cell, routines)
		if (!((Routine *) lfirst(cell))->is_built_in)
			return false;
	return routines != NIL;
}
