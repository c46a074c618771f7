/*
 * conversion.c
 *	  The expression that a change of type computes for each row.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/transam.h"
#include "catalog/namespace.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "parser/parse_collate.h"
#include "parser/parse_expr.h"
#include "parser/parse_relation.h"
#include "utils/builtins.h"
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
