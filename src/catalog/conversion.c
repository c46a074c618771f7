/*
 * conversion.c
 *	  The expression that a change of type computes for each row.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/transam.h"
#include "catalog/namespace.h"
#include "catalog/pg_namespace.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "parser/parse_collate.h"
#include "parser/parse_expr.h"
#include "parser/parse_relation.h"
#include "utils/builtins.h"
#include "utils/catcache.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"

#include "util/compat.h"
#include "util/role.h"
#include "catalog/conversion.h"
#include "catalog/overlay.h"

static bool
is_column(const Conversion *conversion, const Node *raw)
{
	const List *fields;

	if (!IsA(raw, ColumnRef))
		return false;
	fields = ((const ColumnRef *) raw)->fields;
	return IsA(llast(fields), String) &&
		   strcmp(strVal(llast(fields)), conversion->column) == 0 &&
		   (list_length(fields) == 1 ||
			strcmp(strVal(list_nth(fields, list_length(fields) - 2)),
				   conversion->table) == 0);
}

/* A cast to a shorter length than the new type's would cut on the way. */
static bool
is_plain(const Conversion *conversion)
{
	const TypeCast *cast = (const TypeCast *) conversion->raw;
	TypeRef type;

	if (conversion->raw == NULL || is_column(conversion, conversion->raw))
		return true;
	if (!IsA(cast, TypeCast) || !is_column(conversion, cast->arg))
		return false;
	type = type_find(cast->typeName);
	return type.oid == conversion->to.oid &&
		   (type.typmod == conversion->to.typmod || type.typmod < 0);
}

/*
 * Describes a change of a column to type "to". "raw" is the USING clause or the
 * new generation expression, or NULL; it is copied.
 */
Conversion *
conversion_make(const Table *table, const Column *column, TypeRef to, Node *raw)
{
	Conversion *conversion = palloc(sizeof(Conversion));

	conversion->table = table->name;
	conversion->column = column->name;
	conversion->from = column->type;
	conversion->to = to;
	conversion->raw = copyObject(raw);
	conversion->is_plain = is_plain(conversion);
	return conversion;
}

static Node *
coerce(Node *expression, TypeRef to, CoercionContext context)
{
	if (expression == NULL)
		return NULL;
	return coerce_to_target_type(NULL, expression, exprType(expression), to.oid,
								 to.typmod, context, COERCE_IMPLICIT_CAST, -1);
}

/*
 * The resolved expression over a row of "rel", which may be NULL for a plain
 * conversion. Returns NULL if its result has no cast to the new type, and
 * raises the server's errors for bad names.
 */
Node *
conversion_expression(const Conversion *conversion, Relation rel,
					  AttrNumber attnum)
{
	ParseState *pstate = make_parsestate(NULL);
	Node *expression;

	Assert(conversion->is_plain || rel != NULL);
	if (conversion->is_plain)
	{
		expression = (Node *) makeVar(
			1, attnum, conversion->from.oid, conversion->from.typmod,
			get_typcollation(conversion->from.oid), 0);
		if (conversion->raw != NULL && IsA(conversion->raw, TypeCast))
			expression = coerce(
				expression, type_find(((TypeCast *) conversion->raw)->typeName),
				COERCION_EXPLICIT);
	}
	else
	{
		addNSItemToQuery(pstate,
						 addRangeTableEntryForRelation(
							 pstate, rel, AccessShareLock,
							 makeAlias(conversion->table, NIL), false, true),
						 false, true, true);
		expression = transformExpr(pstate, copyObject(conversion->raw),
								   EXPR_KIND_ALTER_COL_TRANSFORM);
	}

	expression = coerce(expression, conversion->to, COERCION_ASSIGNMENT);
	assign_expr_collations(pstate, expression);
	return expression;
}

static bool
changes_bytes(Node *expression)
{
	Node *step = (Node *) expression_planner((Expr *) expression);

	while (!IsA(step, Var))
	{
		if (IsA(step, RelabelType))
			step = (Node *) ((RelabelType *) step)->arg;
		else if (IsA(step, FuncExpr) &&
				 (((FuncExpr *) step)->funcid == F_TIMESTAMPTZ_TIMESTAMP ||
				  ((FuncExpr *) step)->funcid == F_TIMESTAMP_TIMESTAMPTZ) &&
				 !TimestampTimestampTzRequiresRewrite())
			step = linitial(((FuncExpr *) step)->args);
		else
			return true;
	}
	return false;
}

/*
 * Only casts between the server's own types are planned here, since planning
 * calls other people's functions.
 */
static bool
cast_rewrites(TypeRef source, TypeRef target)
{
	TypeRef from = type_base(source);
	TypeRef to = type_base(target);
	Node *expression;

	if (source.oid == target.oid && source.typmod == target.typmod)
		return false;
	if (type_has_constraints(target.oid))
		return true;

	/* A value of a domain comes with no length that the planner could trust. */
	if (from.oid != source.oid)
		from.typmod = -1;
	if (from.oid >= FirstGenbkiObjectId || to.oid >= FirstGenbkiObjectId)
		return from.oid != to.oid &&
			   !current_catalog->is_binary_coercible(from.oid, to.oid);

	expression =
		coerce((Node *) makeVar(1, 1, from.oid, from.typmod, InvalidOid, 0), to,
			   COERCION_EXPLICIT);
	return expression == NULL || changes_bytes(expression);
}

/* Whether "raw", cast to a type, is more than the column under other names. */
static bool
using_rewrites(const Conversion *conversion, const Node *raw, TypeRef target)
{
	TypeRef type;

	check_stack_depth();
	if (is_column(conversion, raw))
		return cast_rewrites(conversion->from, target);
	if (!IsA(raw, TypeCast))
		return true;
	type = type_find(((const TypeCast *) raw)->typeName);
	return cast_rewrites(type, target) ||
		   using_rewrites(conversion, ((const TypeCast *) raw)->arg, type);
}

/*
 * Whether the server rewrites the table, which it skips where the stored bytes
 * would not change.
 */
bool
conversion_rewrites(const Conversion *conversion)
{
	if (conversion->raw == NULL)
		return cast_rewrites(conversion->from, conversion->to);
	return using_rewrites(conversion, conversion->raw, conversion->to);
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

/*
 * The hash by which an approval recognizes a USING clause. It is made from the
 * raw tree, so that it is the same before a script has created its table and
 * types as when the script runs.
 */
char *
conversion_digest(const Conversion *conversion)
{
	Node *raw = copyObject(conversion->raw);
	Datum hash;

	Assert(raw != NULL);
	(void) normalize(raw, NULL);
	hash = DirectFunctionCall1(
		sha256_bytea,
		CStringGetTextDatum(without_locations(nodeToString(raw))));
	return TextDatumGetCString(
		DirectFunctionCall2(binary_encode, hash, CStringGetTextDatum("hex")));
}

/* The SQL of a resolved expression over a table, with every name qualified. */
char *
conversion_deparse(Node *expression, const Table *table)
{
	char *sql;

	role_enter_internal();
	sql = deparse_expression(expression,
							 deparse_context_for(table->name, table->relid),
							 false, false);
	role_leave();
	return sql;
}
