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
#include "nodes/nodeFuncs.h"
#include "parser/parse_collate.h"
#include "parser/parse_expr.h"
#include "parser/parse_relation.h"
#include "parser/parser.h"
#include "rewrite/rewriteHandler.h"
#include "utils/acl.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/ruleutils.h"

#include "util/calls.h"
#include "util/role.h"
#include "catalog/types.h"
#include "replication/replication.h"
#include "replication/vet.h"

PG_FUNCTION_INFO_V1(schemaevo_vet_type);
PG_FUNCTION_INFO_V1(schemaevo_type_holds);
PG_FUNCTION_INFO_V1(schemaevo_vet_expression);
PG_FUNCTION_INFO_V1(schemaevo_defaults_to_nextval);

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

/* Whether the name is in a list that ends with NULL. */
bool
vet_is_listed(const char *const *list, const char *name)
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
		   !vet_is_listed(by_settings, get_func_name(function)) &&
		   !(*(bool *) is_default &&
			 vet_is_listed(for_defaults, get_func_name(function)));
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

/*
 * Parses an expression over the columns of "rel", which may be NULL. Returns
 * NULL if the text is a list, and raises the parser's errors. Reading a literal
 * can run a domain's checks, so the caller must have become an ordinary role.
 */
Node *
vet_parse_expression(const char *sql, Relation rel)
{
	List *parsed = raw_parser(sql, RAW_PARSE_PLPGSQL_EXPR);
	SelectStmt *select =
		castNode(SelectStmt, linitial_node(RawStmt, parsed)->stmt);
	ParseState *state = make_parsestate(NULL);
	Node *expression;

	if (list_length(select->targetList) != 1)
		return NULL;

	/* The parser expects a bare star to have been expanded. */
	expression = linitial_node(ResTarget, select->targetList)->val;
	if (IsA(expression, ColumnRef) &&
		IsA(linitial(((ColumnRef *) expression)->fields), A_Star))
		return NULL;
	if (rel != NULL)
		addNSItemToQuery(state,
						 addRangeTableEntryForRelation(
							 state, rel, AccessShareLock, NULL, false, true),
						 false, true, true);
	expression =
		transformExpr(state, expression, EXPR_KIND_ALTER_COL_TRANSFORM);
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
	expression = vet_parse_expression(TEXT_ARGUMENT(2), rel);
	if (expression != NULL && !is_unsafe(expression, &is_default))
		sql = deparse_expression(expression, context, false, false);
	role_leave();

	if (rel != NULL)
		table_close(rel, AccessShareLock);
	if (sql == NULL)
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(cstring_to_text(sql));
}

/*
 * _defaults_to_nextval(relid, column) returns whether the column's default is a
 * call of nextval() and nothing more.
 */
Datum
schemaevo_defaults_to_nextval(PG_FUNCTION_ARGS)
{
	Relation rel;
	AttrNumber attnum;
	Node *value = NULL;

	calls_require_superuser();
	rel = table_open(PG_GETARG_OID(0), AccessShareLock);
	attnum = get_attnum(RelationGetRelid(rel), TEXT_ARGUMENT(1));
	if (attnum > 0)
		value = strip_implicit_coercions(build_column_default(rel, attnum));
	table_close(rel, NoLock);
	PG_RETURN_BOOL(value != NULL && IsA(value, FuncExpr) &&
				   ((FuncExpr *) value)->funcid == F_NEXTVAL);
}

static TypeRef
parse_type(const char *name)
{
	calls_require_superuser();
	return type_find(
		linitial_node(TypeName, raw_parser(name, RAW_PARSE_TYPE_NAME)));
}

/*
 * _vet_type(name) returns the type's name written afresh, or raises an error.
 */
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
