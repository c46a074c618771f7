/*
 * expression.c
 *	  Expressions and column definitions as they are written in SQL.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/namespace.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parser.h"
#include "utils/builtins.h"
#include "utils/catcache.h"
#include "utils/fmgrprotos.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"
#include "utils/syscache.h"

#include "util/compat.h"
#include "catalog/expression.h"
#include "catalog/overlay.h"

/* The type of a new column, and whether it was written as a serial. */
TypeRef
definition_type(const ColumnDef *def, bool *is_serial)
{
	static const struct
	{
		const char *name;
		Oid type;
	} serials[] = {
		{"smallserial", INT2OID}, {"serial2", INT2OID},	  {"serial", INT4OID},
		{"serial4", INT4OID},	  {"bigserial", INT8OID}, {"serial8", INT8OID},
	};
	const TypeName *name = def->typeName;

	*is_serial = true;
	if (list_length(name->names) == 1 && !name->pct_type)
		for (size_t i = 0; i < lengthof(serials); i++)
			if (strcmp(strVal(linitial(name->names)), serials[i].name) == 0)
				return type_get(serials[i].type, -1);
	*is_serial = false;
	return type_find(name);
}

/* The collation that a column of a type gets from its definition. */
Oid
definition_collation(const ColumnDef *def, Oid type)
{
	if (def->collClause != NULL)
		return current_catalog->find_collation(def->collClause->collname);
	return current_catalog->type_shape(type).collation;
}

/* Whether a raw expression is NULL, with or without casts. */
bool
expression_is_null(Node *raw)
{
	Assert(raw != NULL);
	while (IsA(raw, TypeCast))
		raw = ((TypeCast *) raw)->arg;
	return IsA(raw, A_Const) && ((A_Const *) raw)->isnull;
}

static bool
calls_volatile_name(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, FuncCall))
	{
		CatCList *list = SearchSysCacheList1(
			PROCNAMEARGSNSP,
			CStringGetDatum(strVal(llast(((FuncCall *) node)->funcname))));
		bool is_volatile = list->n_members == 0;

		for (int i = 0; i < list->n_members; i++)
			is_volatile |= ((Form_pg_proc) GETSTRUCT(&list->members[i]->tuple))
							   ->provolatile == PROVOLATILE_VOLATILE;
		ReleaseSysCacheList(list);
		if (is_volatile)
			return true;
	}
	return raw_expression_tree_walker(node, calls_volatile_name, context);
}

/*
 * Whether a raw expression calls a function by a name that some volatile
 * function has, or that no function has.
 */
bool
expression_names_volatile(Node *raw)
{
	return calls_volatile_name(raw, NULL);
}

/* The raw tree of SQL that is one expression. Anything else is an error. */
Node *
expression_parse(const char *sql)
{
	List *parsed = raw_parser(sql, RAW_PARSE_PLPGSQL_EXPR);
	SelectStmt *select =
		castNode(SelectStmt, linitial_node(RawStmt, parsed)->stmt);
	SelectStmt bare = {.type = T_SelectStmt, .targetList = select->targetList};

	/* The grammar also takes a list, and the clauses of a SELECT. */
	if (list_length(select->targetList) != 1 || !equal(select, &bare))
		ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR),
				errmsg("\"%s\" is not a single expression", sql));
	return linitial_node(ResTarget, select->targetList)->val;
}

/* Whether the server is going to check the values that are stored. */
bool
domain_is_validated_by(const AlterDomainStmt *stmt)
{
	if (stmt->subtype == 'C')
		return !castNode(Constraint, stmt->def)->skip_validation;
	return stmt->subtype == 'O' || stmt->subtype == 'V';
}

static bool
function_exists(Oid namespace, const char *name)
{
	CatCList *list =
		SearchSysCacheList1(PROCNAMEARGSNSP, CStringGetDatum(name));
	bool exists = false;

	for (int i = 0; i < list->n_members; i++)
		exists |= ((Form_pg_proc) GETSTRUCT(&list->members[i]->tuple))
					  ->pronamespace == namespace;
	ReleaseSysCacheList(list);
	return exists;
}

static List *
qualify_function(List *name)
{
	List *path;
	ListCell *cell;
	char *fallback = NULL;

	if (list_length(name) != 1)
		return name;
	path = fetch_search_path(true);
	foreach(cell, path)
	{
		Oid namespace = lfirst_oid(cell);
		char *schema = get_namespace_name(namespace);
		List *qualified = list_make2(makeString(schema), linitial(name));

		if (schema == NULL || isTempNamespace(namespace))
			continue;
		if (function_exists(namespace, strVal(linitial(name))))
			return qualified;
		/* Where a script that has yet to create it will put it. */
		if (fallback == NULL && namespace != PG_CATALOG_NAMESPACE)
			fallback = schema;
	}
	return fallback ? list_make2(makeString(fallback), linitial(name)) : name;
}

/* Give each name in a raw expression one spelling. */
static bool
normalize(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, TypeCast))
	{
		TypeCast *cast = (TypeCast *) node;

		cast->typeName = makeTypeName(type_find(cast->typeName).name);
	}
	else if (IsA(node, FuncCall))
		((FuncCall *) node)->funcname =
			qualify_function(((FuncCall *) node)->funcname);
	else if (IsA(node, ColumnRef))
		((ColumnRef *) node)->fields =
			list_make1(llast(((ColumnRef *) node)->fields));
	else if (IsA(node, IndexElem) &&
			 ((IndexElem *) node)->ordering == SORTBY_ASC)
		((IndexElem *) node)->ordering = SORTBY_DEFAULT;
	return raw_expression_tree_walker(node, normalize, context);
}

/*
 * Blank the positions in a node's text form. A space inside a user's string
 * has a backslash before it, so no string can pass for one of these fields.
 */
static char *
without_locations(const char *text)
{
	static const char *const fields[] = {":location ", ":list_start ",
										 ":list_end ", ":rexpr_list_start ",
										 ":rexpr_list_end "};
	StringInfoData result;

	initStringInfo(&result);
	while (*text != '\0')
	{
		for (size_t i = 0; i < lengthof(fields); i++)
			if (strncmp(text, fields[i], strlen(fields[i])) == 0)
			{
				text += strlen(fields[i]);
				text += strspn(text, "-0123456789");
			}
		appendStringInfoChar(&result, *text++);
	}
	return result.data;
}

/* The SHA-256 of a text, in hexadecimal. */
char *
expression_hash(const char *string)
{
	Datum hash = DirectFunctionCall1(sha256_bytea, CStringGetTextDatum(string));

	return TextDatumGetCString(
		DirectFunctionCall2(binary_encode, hash, CStringGetTextDatum("hex")));
}

/*
 * The hash by which an approval recognizes an expression, or a List of them. It
 * is made from the raw tree, so that it is the same before a script has created
 * its table and types as when the script runs.
 */
char *
expression_digest(Node *expression)
{
	Node *raw = copyObject(expression);

	Assert(raw != NULL);
	(void) normalize(raw, NULL);
	return expression_hash(without_locations(nodeToString(raw)));
}

/*
 * Returns a resolved expression over a relation as SQL that this session reads
 * back exactly. The session's own formats might round a float, or give a time
 * the abbreviation of another zone.
 */
char *
expression_deparse(Node *expression, const char *alias, Oid relid)
{
	int level = NewGUCNestLevel();
	char *sql;

	(void) set_config_option("DateStyle", "ISO", PGC_USERSET, PGC_S_SESSION,
							 GUC_ACTION_SAVE, true, 0, false);
	(void) set_config_option("extra_float_digits", "3", PGC_USERSET,
							 PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
	sql = deparse_expression(expression, deparse_context_for(alias, relid),
							 false, false);
	AtEOXact_GUC(false, level);
	return sql;
}
