/*
 * functions_digest.c
 *	  A hash of the users' functions that an expression may run.
 *
 * An approval of USING f(x) is for what f did when it was proposed. The digest
 * changes with f, and with whatever f calls. It must not change when a retried
 * migration creates f anew, and explain must be able to work it out before f
 * exists. So it goes by names and texts, and takes in every function that a
 * name may stand for.
 */
#include "postgres.h"

#include <ctype.h>

#include "access/transam.h"
#include "catalog/pg_cast.h"
#include "catalog/pg_operator.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "parser/scansup.h"
#include "utils/lsyscache.h"

#include "util/catalog_scan.h"
#include "util/compat.h"
#include "util/names.h"
#include "catalog/expression.h"
#include "catalog/functions.h"
#include "catalog/overlay.h"

typedef struct Search
{
	const Table *table;
	List *types; /* the OIDs of those that the expression itself has */

	/* These are of C strings. */
	List *followed; /* names whose functions, in any schema, have been added */
	List *found; /* the definitions */
	List *texts; /* operators' names, and bodies that may have some */
} Search;

static void add_named(Search *search, const char *name);

static bool
is_name_byte(char c)
{
	return IS_HIGHBIT_SET(c) || isalnum((unsigned char) c) || c == '_' ||
		   c == '$';
}

/*
 * A body may be in any language, and may build its queries in strings. So every
 * word counts, and all that is between two double quotes.
 */
static void
follow_calls(Search *search, const char *body)
{
	for (const char *at = body; *at != '\0'; at++)
	{
		int length = 0;

		if (*at == '"')
			length = (int) strcspn(at + 1, "\"");
		else if (at == body || !is_name_byte(at[-1]))
			while (is_name_byte(at[length]))
				length++;
		if (length > 0 && length < NAMEDATALEN)
			add_named(search, *at == '"' ? pnstrdup(at + 1, length) :
										   downcase_identifier(at, length,
															   false, false));
	}
}

static void
add_function(Search *search, const FunctionDef *def)
{
	char *definition =
		psprintf("%s\n%s\n%s", def->identity, def->traits, def->body);

	if (names_contain(search->found, definition))
		return;
	search->found = lappend(search->found, definition);
	search->texts = lappend(search->texts, def->body);
	follow_calls(search, def->body);
}

/* A function can set its own search path, so the schema is left open. */
static void
add_named(Search *search, const char *name)
{
	ListCell *cell;

	check_stack_depth();
	if (name == NULL || names_contain(search->followed, name))
		return;
	search->followed = lappend(search->followed, pstrdup(name));
	foreach(cell, current_catalog->functions_named(name))
		add_function(search, lfirst(cell));
}

/* A name in the expression itself, as a list of String nodes. */
static void
add_called(Search *search, List *name)
{
	int parts = list_length(name);
	List *schemas = parts > 1 ? list_make1_oid(current_catalog->find_schema(
									strVal(list_nth(name, parts - 2)))) :
								current_catalog->search_path();
	ListCell *cell;

	foreach(cell, current_catalog->functions_named(strVal(llast(name))))
		if (list_member_oid(schemas, ((FunctionDef *) lfirst(cell))->namespace))
			add_function(search, lfirst(cell));
}

/* The field x.f is the call f(x), if x has no such field. */
static void
add_fields(Search *search, List *fields)
{
	ListCell *cell;

	foreach(cell, fields)
		if (IsA(lfirst(cell), String))
			add_called(search, list_make1(lfirst(cell)));
}

static void
add_type(Search *search, Oid type)
{
	search->types = lappend_oid(search->types, type_innermost(type));
}

static void
add_reference(Search *search, List *fields)
{
	Column *column = IsA(llast(fields), String) ?
						 table_column(search->table, strVal(llast(fields))) :
						 NULL;

	if (column != NULL)
		add_type(search, column->type.oid);
	add_fields(search, list_copy_tail(fields, 1));
}

static bool
find_calls(Node *node, void *context)
{
	Search *search = context;

	if (node == NULL)
		return false;
	if (IsA(node, FuncCall))
		add_called(search, ((FuncCall *) node)->funcname);
	else if (IsA(node, A_Expr))
		search->texts =
			lappend(search->texts, strVal(llast(((A_Expr *) node)->name)));
	else if (IsA(node, A_Indirection))
		add_fields(search, ((A_Indirection *) node)->indirection);
	else if (IsA(node, TypeCast))
		add_type(search, type_find(((TypeCast *) node)->typeName).oid);
	else if (IsA(node, ColumnRef))
		add_reference(search, ((ColumnRef *) node)->fields);
	return raw_expression_tree_walker(node, find_calls, context);
}

static void
add_behind(Search *search, const char *use, Oid function)
{
	char *binding =
		psprintf("%s %s", use,
				 names_qualify(get_namespace_name(get_func_namespace(function)),
							   get_func_name(function)));

	if (!names_contain(search->found, binding))
		search->found = lappend(search->found, binding);
	add_named(search, get_func_name(function));
}

/* Any expression may have a value of one of the server's types on its way. */
static bool
may_have_type(const Search *search, const Conversion *conversion, Oid type)
{
	return list_member_oid(search->types, type_innermost(type)) ||
		   (!conversion->is_plain && type < FirstNormalObjectId);
}

/* A cast need not be written, and a function's body may have any. */
static void
add_casts(Search *search, const Conversion *conversion)
{
	bool has_functions = search->found != NIL;
	ListCell *cell;

	foreach(cell, catalog_scan_all(CastRelationId))
	{
		Form_pg_cast cast = lfirst_form(cell);

		/* The server makes one with each range type, to its multirange. */
		if (functions_is_users(cast->castfunc) &&
			!type_is_multirange(cast->casttarget) &&
			(has_functions ||
			 (may_have_type(search, conversion, cast->castsource) &&
			  may_have_type(search, conversion, cast->casttarget))))
			add_behind(search, "cast", cast->castfunc);
	}
}

static void
add_operators(Search *search)
{
	List *operators = NIL;
	ListCell *cell;
	ListCell *next;

	foreach(cell, search->texts ? catalog_scan_all(OperatorRelationId) : NIL)
		if (functions_is_users(((Form_pg_operator) lfirst_form(cell))->oprcode))
			operators = lappend(operators, lfirst_form(cell));

	/* The list grows as it is walked. */
	foreach(cell, search->texts)
	{
		const char *text = lfirst(cell);

		foreach(next, operators)
		{
			Form_pg_operator op = lfirst(next);

			if (strstr(text, NameStr(op->oprname)) != NULL)
				add_behind(search, NameStr(op->oprname), op->oprcode);
		}
	}
}

static int
compare_strings(const ListCell *a, const ListCell *b)
{
	return strcmp(lfirst(a), lfirst(b));
}

/* A hash of the definitions, or an empty string if there are none. */
static char *
digest_functions(const Conversion *conversion, const Table *table)
{
	Search search = {.table = table};
	StringInfoData all;
	ListCell *cell;

	add_type(&search, conversion->from.oid);
	add_type(&search, conversion->to.oid);
	(void) find_calls(conversion->raw, &search);
	add_operators(&search);
	add_casts(&search, conversion);
	if (search.found == NIL)
		return "";

	list_sort(search.found, compare_strings);
	initStringInfo(&all);
	foreach(cell, search.found)
		appendStringInfo(&all, "%zu %s", strlen(lfirst(cell)),
						 (char *) lfirst(cell));
	return expression_hash(all.data);
}

/*
 * What an approval recognizes a conversion's expression by, with the users'
 * functions that it may run: by name, in other functions, or behind an operator
 * or a cast. NULL for a plain cast that runs none.
 */
char *
functions_digest(const Conversion *conversion, const Table *table)
{
	char *functions = digest_functions(conversion, table);

	if (conversion->is_plain)
		return functions[0] != '\0' ? functions : NULL;
	return psprintf("%s%s", expression_digest(conversion->raw), functions);
}
