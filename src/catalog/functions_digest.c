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

/* All are C strings. */
typedef struct Search
{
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
 * word before a parenthesis counts, and all that is in double quotes there.
 */
static void
follow_calls(Search *search, const char *body)
{
	for (const char *open = strchr(body, '('); open != NULL;
		 open = strchr(open + 1, '('))
	{
		const char *end = open;
		const char *start;
		bool is_quoted;

		while (end > body && scanner_isspace(end[-1]))
			end--;
		is_quoted = end > body && end[-1] == '"';
		start = end -= is_quoted;
		while (start > body &&
			   (is_quoted ? start[-1] != '"' : is_name_byte(start[-1])))
			start--;
		if (start < end && end - start < NAMEDATALEN)
			add_named(search, is_quoted ? pnstrdup(start, end - start) :
										  downcase_identifier(
											  start, (int) (end - start), false,
											  false));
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
	else if (IsA(node, ColumnRef))
		add_fields(search, list_copy_tail(((ColumnRef *) node)->fields, 1));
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

/* A cast need not be written, so all of the users' own count. */
static void
add_casts(Search *search)
{
	ListCell *cell;

	foreach(cell, catalog_scan_all(CastRelationId))
	{
		Form_pg_cast cast = lfirst_form(cell);

		/* The server makes one with each range type, to its multirange. */
		if (functions_is_users(cast->castfunc) &&
			!type_is_multirange(cast->casttarget))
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
			Form_pg_operator operator= lfirst(next);

			if (strstr(text, NameStr(operator->oprname)) != NULL)
				add_behind(search,
						   NameStr(operator->oprname), operator->oprcode);
		}
	}
}

static int
compare_strings(const ListCell *a, const ListCell *b)
{
	return strcmp(lfirst(a), lfirst(b));
}

/*
 * A hash of the users' functions that a raw expression may run: by name, in
 * other functions, or behind an operator or a cast. It is empty if there are
 * none.
 */
char *
functions_digest(Node *raw)
{
	Search search = {0};
	StringInfoData all;
	ListCell *cell;

	(void) find_calls(raw, &search);
	add_casts(&search);
	add_operators(&search);
	if (search.found == NIL)
		return "";

	list_sort(search.found, compare_strings);
	initStringInfo(&all);
	foreach(cell, search.found)
		appendStringInfo(&all, "%zu %s", strlen(lfirst(cell)),
						 (char *) lfirst(cell));
	return expression_hash(all.data);
}
