/*
 * vet.c
 *	  Checks the types and expressions that a source sends.
 *
 * The source's text never reaches a statement. It is parsed and examined, and
 * the server writes it out again.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/transam.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_collate.h"
#include "parser/parse_expr.h"
#include "parser/parse_relation.h"
#include "parser/parser.h"
#include "utils/acl.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/ruleutils.h"
#include "utils/typcache.h"

#include "util/calls.h"
#include "util/role.h"
#include "catalog/types.h"
#include "replication/replication.h"

PG_FUNCTION_INFO_V1(schemaevo_vet_type);
PG_FUNCTION_INFO_V1(schemaevo_type_holds);
PG_FUNCTION_INFO_V1(schemaevo_vet_expression);
PG_FUNCTION_INFO_V1(schemaevo_clock_inputs);

/* Not immutable, but only for the settings that a message carries. */
static const char *const by_settings[] = {
	"anytextcat",
	"textanycat",
	"concat",
	"concat_ws",
	"format",
	"array_to_string",
	"to_char",
	"to_date",
	"to_number",
	"to_timestamp",
	"to_json",
	"to_jsonb",
	"jsonb_build_array",
	"jsonb_build_object",
	"date_part",
	"date_trunc",
	"extract",
	"timezone",
	"timestamptz_pl_interval",
	"timestamptz_mi_interval",
	NULL,
};

/* Harmless in a default, though no two calls agree. */
static const char *const for_defaults[] = {
	"now",
	"clock_timestamp",
	"statement_timestamp",
	"transaction_timestamp",
	"random",
	"gen_random_uuid",
	"uuidv4",
	"uuidv7",
	NULL,
};

static bool
is_listed(const char *const *list, const char *name)
{
	for (; *list != NULL; list++)
		if (strcmp(*list, name) == 0)
			return true;
	return false;
}

static bool
is_unsafe_function(Oid function, void *is_default)
{
	if (function >= FirstGenbkiObjectId)
		return true;
	return func_volatile(function) != PROVOLATILE_IMMUTABLE &&
		   !is_listed(by_settings, get_func_name(function)) &&
		   !(*(bool *) is_default &&
			 is_listed(for_defaults, get_func_name(function)));
}

static bool
is_builtin_cast(const FuncExpr *call)
{
	return (call->funcformat == COERCE_EXPLICIT_CAST ||
			call->funcformat == COERCE_IMPLICIT_CAST) &&
		   call->funcid < FirstGenbkiObjectId;
}

static bool
is_unsafe(Node *node, void *is_default)
{
	if (node == NULL)
		return false;
	switch (nodeTag(node))
	{
		case T_Var:
			return ((Var *) node)->varattno <= 0;
		case T_SQLValueFunction:
			return !*(bool *) is_default;
		case T_FuncExpr:
			if (!is_builtin_cast((FuncExpr *) node) &&
				check_functions_in_node(node, is_unsafe_function, is_default))
				return true;
			break;
		case T_OpExpr:
		case T_DistinctExpr:
		case T_NullIfExpr:
		case T_ScalarArrayOpExpr:
			if (check_functions_in_node(node, is_unsafe_function, is_default))
				return true;
			break;
		case T_ArrayCoerceExpr:
		case T_ArrayExpr:
		case T_BooleanTest:
		case T_BoolExpr:
		case T_CaseExpr:
		case T_CaseTestExpr:
		case T_CaseWhen:
		case T_CoalesceExpr:
		case T_CoerceToDomain:
		case T_CoerceViaIO:
		case T_CollateExpr:
		case T_Const:
		case T_FieldSelect:
		case T_List:
		case T_MinMaxExpr:
		case T_NullTest:
		case T_RelabelType:
		case T_RowExpr:
		case T_SubscriptingRef:
			break;
		default:
			return true;
	}
	return expression_tree_walker(node, is_unsafe, is_default);
}

static Node *
parse_expression(const char *sql, Relation rel)
{
	List *parsed = raw_parser(sql, RAW_PARSE_PLPGSQL_EXPR);
	SelectStmt *select =
		castNode(SelectStmt, linitial_node(RawStmt, parsed)->stmt);
	ParseState *state = make_parsestate(NULL);
	Node *expression;

	if (list_length(select->targetList) != 1)
		return NULL;
	if (rel != NULL)
		addNSItemToQuery(state,
						 addRangeTableEntryForRelation(
							 state, rel, AccessShareLock, NULL, false, true),
						 false, true, true);
	expression =
		transformExpr(state, linitial_node(ResTarget, select->targetList)->val,
					  EXPR_KIND_ALTER_COL_TRANSFORM);
	assign_expr_collations(state, expression);
	free_parsestate(state);
	return expression;
}

/*
 * _vet_expression(role, relid, sql): the expression written afresh, or NULL if
 * it could do more than compute a value. A relid of 0 asks for a default.
 */
Datum
schemaevo_vet_expression(PG_FUNCTION_ARGS)
{
	Oid relid = PG_GETARG_OID(1);
	bool is_default = !OidIsValid(relid);
	Relation rel = NULL;
	List *context = NIL;
	Node *expression;
	char *sql = NULL;

	calls_require_superuser();
	if (!is_default)
	{
		rel = table_open(relid, AccessShareLock);
		context = deparse_context_for(RelationGetRelationName(rel), relid);
	}

	/* Reading a literal can run the checks of a domain. */
	role_enter(get_role_oid(NameStr(*PG_GETARG_NAME(0)), false), NULL);
	expression = parse_expression(TEXT_ARGUMENT(2), rel);
	if (expression != NULL && !is_unsafe(expression, &is_default))
		sql = deparse_expression(expression, context, false, false);
	role_leave();

	if (rel != NULL)
		table_close(rel, AccessShareLock);
	if (sql == NULL)
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(cstring_to_text(sql));
}

/* Whether the type, or a part of it, takes input such as "now" or "today". */
static bool
has_date_or_time(Oid type)
{
	type = getBaseType(type);
	if (type_is_array(type))
		return has_date_or_time(get_element_type(type));
	if (type_is_multirange(type))
		return has_date_or_time(get_multirange_range(type));
	if (type_is_range(type))
		return has_date_or_time(get_range_subtype(type));
	if (get_typtype(type) == TYPTYPE_COMPOSITE)
	{
		TupleDesc parts = lookup_rowtype_tupdesc_copy(type, -1);

		for (int i = 0; i < parts->natts; i++)
			if (!TupleDescAttr(parts, i)->attisdropped &&
				has_date_or_time(TupleDescAttr(parts, i)->atttypid))
				return true;
	}
	return type == DATEOID || type == TIMEOID || type == TIMETZOID ||
		   type == TIMESTAMPOID || type == TIMESTAMPTZOID;
}

static bool
parses_date_or_time(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, CoerceViaIO) && has_date_or_time(exprType(node)))
		return true;
	return expression_tree_walker(node, parses_date_or_time, context);
}

/*
 * _clock_inputs(role, relid, sql): the columns of a vetted expression, if it
 * reads a date or a time from text, and otherwise NULL.
 */
Datum
schemaevo_clock_inputs(PG_FUNCTION_ARGS)
{
	Oid relid = PG_GETARG_OID(1);
	ArrayBuildState *columns =
		initArrayResult(TEXTOID, CurrentMemoryContext, false);
	Relation rel;
	Node *expression;
	ListCell *cell;

	calls_require_superuser();
	rel = table_open(relid, AccessShareLock);
	role_enter(get_role_oid(NameStr(*PG_GETARG_NAME(0)), false), NULL);
	expression = parse_expression(TEXT_ARGUMENT(2), rel);
	role_leave();
	table_close(rel, NoLock);

	if (!parses_date_or_time(expression, NULL))
		PG_RETURN_NULL();
	foreach(cell, pull_var_clause(expression, 0))
	{
		char *name =
			get_attname(relid, lfirst_node(Var, cell)->varattno, false);

		accumArrayResult(columns, CStringGetTextDatum(name), false, TEXTOID,
						 CurrentMemoryContext);
	}
	return makeArrayResult(columns, CurrentMemoryContext);
}

static TypeRef
parse_type(const char *name)
{
	calls_require_superuser();
	return type_find(
		linitial_node(TypeName, raw_parser(name, RAW_PARSE_TYPE_NAME)));
}

Datum
schemaevo_vet_type(PG_FUNCTION_ARGS)
{
	TypeRef type = parse_type(TEXT_ARGUMENT(0));

	PG_RETURN_TEXT_P(
		cstring_to_text(format_type_with_typemod(type.oid, type.typmod)));
}

/* _type_holds(wide, narrow): whether the first has every value of the other. */
Datum
schemaevo_type_holds(PG_FUNCTION_ARGS)
{
	TypeRelation relation = type_compare(parse_type(TEXT_ARGUMENT(1)),
										 parse_type(TEXT_ARGUMENT(0)));

	PG_RETURN_BOOL(relation == TYPE_SAME || relation == TYPE_WIDER);
}
