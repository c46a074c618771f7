/*
 * functions.c
 *	  The definitions of users' functions, as texts that can be compared.
 *
 * They come out the same from the catalog as from the statement that is going
 * to create the function. Where a statement has more to it than is read here,
 * such as an argument's default, they differ, which is the safe way to be
 * wrong.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/transam.h"
#include "catalog/dependency.h"
#include "catalog/pg_aggregate.h"
#include "catalog/pg_proc.h"
#include "executor/functions.h"
#include "parser/analyze.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/catcache.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"
#include "utils/syscache.h"

#include "util/attempt.h"
#include "util/compat.h"
#include "util/names.h"
#include "util/role.h"
#include "catalog/functions.h"
#include "catalog/overlay.h"

typedef struct Traits
{
	char *language;
	Oid result;
	bool is_strict;
	bool is_definer;
	List *argument_names;
	List *settings; /* as name=value */
} Traits;

/* The body of a function that a script creates, in the SQL standard's form. */
typedef struct RawBody
{
	Node *tree;
	SQLFunctionParseInfo arguments;
	char *sql;
} RawBody;

/* Whether a function is neither the server's nor an extension's. */
bool
functions_is_users(Oid function)
{
	return function >= FirstNormalObjectId &&
		   !OidIsValid(getExtensionOfObject(ProcedureRelationId, function));
}

static char *
identify(const char *schema, const char *name, List *types)
{
	StringInfoData identity;
	ListCell *cell;

	initStringInfo(&identity);
	appendStringInfoString(&identity, names_qualify(schema, name));
	foreach(cell, types)
		appendStringInfo(&identity, " %s", type_get(lfirst_oid(cell), -1).name);
	return identity.data;
}

static char *
describe_traits(const Traits *traits)
{
	return psprintf(
		"%s %s %d %d (%s) (%s)", traits->language,
		OidIsValid(traits->result) ? type_get(traits->result, -1).name : "",
		traits->is_strict, traits->is_definer,
		names_join(traits->argument_names), names_join(traits->settings));
}

/* A body in the SQL standard's form: a Query, or a List of a List of them. */
static char *
deparse_body(Node *body)
{
	List *queries =
		IsA(body, List) ? linitial((List *) body) : list_make1(body);
	StringInfoData sql;
	ListCell *cell;

	initStringInfo(&sql);
	role_enter_internal(); /* for qualified names and exact constants */
	foreach(cell, queries)
		appendStringInfo(&sql, "%s;", pg_get_querydef(lfirst(cell), false));
	role_leave();
	return sql.data;
}

/* NULL for a null. */
static char *
text_attribute(HeapTuple tuple, AttrNumber attnum)
{
	bool isnull;
	Datum value = SysCacheGetAttr(PROCOID, tuple, attnum, &isnull);

	return isnull ? NULL : TextDatumGetCString(value);
}

/* Without the empty ones. */
static List *
texts_attribute(HeapTuple tuple, AttrNumber attnum)
{
	bool isnull;
	Datum array = SysCacheGetAttr(PROCOID, tuple, attnum, &isnull);
	List *texts = NIL;
	Datum *elements;
	int count = 0;

	if (!isnull)
		deconstruct_array(DatumGetArrayTypeP(array), TEXTOID, -1, false,
						  TYPALIGN_INT, &elements, NULL, &count);
	for (int i = 0; i < count; i++)
		if (TextDatumGetCString(elements[i])[0] != '\0')
			texts = lappend(texts, TextDatumGetCString(elements[i]));
	return texts;
}

/* Its steps stand for its body. */
static char *
read_aggregate(Oid function)
{
	HeapTuple tuple = SearchSysCacheCopy1(AGGFNOID, ObjectIdGetDatum(function));
	Form_pg_aggregate form;
	List *names = NIL;
	ListCell *cell;
	Datum initial;
	bool isnull;

	if (!HeapTupleIsValid(tuple))
		return "";
	form = (Form_pg_aggregate) GETSTRUCT(tuple);
	foreach(cell, list_make5_oid(form->aggtransfn, form->aggfinalfn,
								 form->aggmtransfn, form->aggminvtransfn,
								 form->aggmfinalfn))
		if (OidIsValid(lfirst_oid(cell)))
			names = lappend(names, get_func_name(lfirst_oid(cell)));
	initial =
		SysCacheGetAttr(AGGFNOID, tuple, Anum_pg_aggregate_agginitval, &isnull);
	return psprintf("%s %s", names_join(names),
					isnull ? "" : TextDatumGetCString(initial));
}

static char *
read_body(HeapTuple tuple)
{
	char *parsed = text_attribute(tuple, Anum_pg_proc_prosqlbody);
	char *definition;

	if (((Form_pg_proc) GETSTRUCT(tuple))->prokind == PROKIND_AGGREGATE)
		return read_aggregate(((Form_pg_proc) GETSTRUCT(tuple))->oid);
	if (text_attribute(tuple, Anum_pg_proc_proargdefaults) == NULL &&
		text_attribute(tuple, Anum_pg_proc_probin) == NULL)
		return parsed ? deparse_body(stringToNode(parsed)) :
						text_attribute(tuple, Anum_pg_proc_prosrc);

	role_enter_internal();
	definition = TextDatumGetCString(DirectFunctionCall1(
		pg_get_functiondef,
		ObjectIdGetDatum(((Form_pg_proc) GETSTRUCT(tuple))->oid)));
	role_leave();
	return definition;
}

static FunctionDef *
read_function(HeapTuple tuple)
{
	Form_pg_proc form = (Form_pg_proc) GETSTRUCT(tuple);
	FunctionDef *def = palloc0(sizeof(FunctionDef));
	Traits traits = {
		.language = get_language_name(form->prolang, false),
		.result = form->prorettype,
		.is_strict = form->proisstrict,
		.is_definer = form->prosecdef,
		.argument_names = texts_attribute(tuple, Anum_pg_proc_proargnames),
		.settings = texts_attribute(tuple, Anum_pg_proc_proconfig),
	};
	List *types = NIL;

	for (int i = 0; i < form->pronargs; i++)
		types = lappend_oid(types, form->proargtypes.values[i]);
	def->oid = form->oid;
	def->namespace = form->pronamespace;
	def->identity = identify(get_namespace_name(form->pronamespace),
							 NameStr(form->proname), types);
	def->traits = describe_traits(&traits);
	def->body = read_body(tuple);
	return def;
}

/* The catalog's functions_named(). */
List *
functions_in_catalog(const char *name)
{
	CatCList *list =
		SearchSysCacheList1(PROCNAMEARGSNSP, CStringGetDatum(name));
	List *functions = NIL;

	for (int i = 0; i < list->n_members; i++)
	{
		HeapTuple tuple = &list->members[i]->tuple;

		if (functions_is_users(((Form_pg_proc) GETSTRUCT(tuple))->oid))
			functions = lappend(functions, read_function(tuple));
	}
	ReleaseSysCacheList(list);
	return functions;
}

static Query *
analyze_in_body(RawBody *body, Node *statement)
{
	ParseState *pstate = make_parsestate(NULL);

	pstate->p_sourcetext = "";
	sql_fn_parser_setup(pstate, &body->arguments);
	return transformStmt(pstate, copyObject(statement));
}

/* This fails if the body names what only the script creates. */
static void
analyze_body(void *argument)
{
	RawBody *body = argument;
	List *queries = NIL;
	ListCell *cell;

	foreach(cell, IsA(body->tree, List) ? linitial((List *) body->tree) :
										  list_make1(body->tree))
		queries = lappend(queries, analyze_in_body(body, lfirst(cell)));
	body->sql = deparse_body((Node *) list_make1(queries));
}

static void
read_option(DefElem *option, Traits *traits, FunctionDef *def)
{
	if (strcmp(option->defname, "language") == 0)
		traits->language = strVal(option->arg);
	else if (strcmp(option->defname, "strict") == 0)
		traits->is_strict = boolVal(option->arg);
	else if (strcmp(option->defname, "security") == 0)
		traits->is_definer = boolVal(option->arg);
	else if (strcmp(option->defname, "as") == 0)
		def->body = strVal(llast((List *) option->arg));
	else if (strcmp(option->defname, "set") == 0)
	{
		VariableSetStmt *set = castNode(VariableSetStmt, option->arg);
		char *value = ExtractSetVariableArgs(set);

		if (value != NULL)
			traits->settings =
				lappend(traits->settings, psprintf("%s=%s", set->name, value));
	}
}

/*
 * A list of the FunctionDefs of one name, as it would be once a statement had
 * created or replaced one in a schema. The list may be changed in place.
 */
List *
functions_after_create(List *functions, const CreateFunctionStmt *stmt,
					   Oid namespace, const char *schema)
{
	FunctionDef *def = palloc0(sizeof(FunctionDef));
	Traits traits = {.language = "sql"};
	int most = list_length(stmt->parameters);
	RawBody body = {
		.tree = stmt->sql_body,
		.arguments = {.fname = strVal(llast(stmt->funcname)),
					  .argtypes = palloc(most * sizeof(Oid)),
					  .argnames = palloc(most * sizeof(char *))},
	};
	List *types = NIL;
	ListCell *cell;

	foreach(cell, stmt->parameters)
	{
		FunctionParameter *parameter = lfirst(cell);

		def->is_partial |= parameter->defexpr != NULL;
		if (parameter->name != NULL)
			traits.argument_names =
				lappend(traits.argument_names, parameter->name);
		if (parameter->mode == FUNC_PARAM_OUT ||
			parameter->mode == FUNC_PARAM_TABLE)
			continue;
		types = lappend_oid(types, type_find(parameter->argType).oid);
		body.arguments.argtypes[body.arguments.nargs] = llast_oid(types);
		body.arguments.argnames[body.arguments.nargs++] = parameter->name;
	}
	if (stmt->returnType != NULL)
		traits.result = type_find(stmt->returnType).oid;

	def->body = "";
	foreach(cell, stmt->options)
		read_option(lfirst(cell), &traits, def);
	if (body.tree != NULL && attempt_and_undo(analyze_body, &body) == NULL)
		def->body = body.sql;
	def->is_partial |= def->body[0] == '\0' || stmt->returnType == NULL;
	def->namespace = namespace;
	def->identity = identify(schema, body.arguments.fname, types);
	def->traits = describe_traits(&traits);

	foreach(cell, functions)
		if (strcmp(((FunctionDef *) lfirst(cell))->identity, def->identity) ==
			0)
			functions = foreach_delete_current(functions, cell);
	return lappend(functions, def);
}
