/*
 * inputs.c
 *	  Finds what a conversion depends on, besides the values of its row.
 *
 * A target repeats its source's conversion. The results are the same only if
 * these inputs are the same on both sides.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_type.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/acl.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "util/calls.h"
#include "util/role.h"
#include "replication/replication.h"
#include "replication/vet.h"

/* The columns that _conversion_inputs() returns. */
enum
{
	INPUTS_READS_LC_SETTINGS,
	INPUTS_READS_LOCALE,
	INPUTS_READS_SERVER,
	INPUTS_PARSES_TIME,
	INPUTS_COLUMNS,
	INPUTS_CONSTANTS,
	INPUTS_NATTS
};

typedef struct Inputs
{
	Oid relid;
	bool reads_lc_settings; /* lc_monetary, lc_numeric or lc_time */
	bool reads_locale; /* the database's, for the case or order of text */
	bool reads_server; /* an OID, or the time zone's offset of the day */
	bool parses_time; /* from text, which may be such as "now" */
	ArrayBuildState *columns; /* the names of those that it reads */
	ArrayBuildState *constants; /* as text */
} Inputs;

PG_FUNCTION_INFO_V1(schemaevo_conversion_inputs);
PG_FUNCTION_INFO_V1(schemaevo_types_in);

/* Vetting has let only built-in functions by, so a name identifies one. */
static const char *const formatting_functions[] = {
	"to_char", "to_date", "to_number", "to_timestamp", NULL,
};

/* These ask the collation which characters are letters, or of which case. */
static const char *const case_functions[] = {
	"casefold",		  "initcap",
	"lower",		  "upper",
	"regexp_count",	  "regexp_instr",
	"regexp_like",	  "regexp_match",
	"regexp_replace", "regexp_split_to_array",
	"regexp_substr",  NULL,
};

static const char *const case_operators[] = {
	"~", "!~", "~*", "!~*", "~~*", "!~~*", NULL,
};

static const char *const ordering_operators[] = {"<", "<=", ">", ">=", NULL};

/* Add to a list the type, and each type that it is made of. */
static List *
add_type(List *types, Oid type)
{
	check_stack_depth();
	type = getBaseType(type);
	if (list_member_oid(types, type))
		return types;
	types = lappend_oid(types, type);
	if (type_is_array(type))
		return add_type(types, get_element_type(type));
	if (type_is_multirange(type))
		return add_type(types, get_multirange_range(type));
	if (type_is_range(type))
		return add_type(types, get_range_subtype(type));
	if (get_typtype(type) == TYPTYPE_COMPOSITE)
	{
		TupleDesc parts = lookup_rowtype_tupdesc_copy(type, -1);

		for (int i = 0; i < parts->natts; i++)
			if (!TupleDescAttr(parts, i)->attisdropped)
				types = add_type(types, TupleDescAttr(parts, i)->atttypid);
	}
	return types;
}

/* Whether the test is true of the type, or of any type that it is made of. */
static bool
type_contains(Oid type, bool (*test)(Oid type))
{
	ListCell *cell;

	foreach(cell, add_type(NIL, type))
		if (test(lfirst_oid(cell)))
			return true;
	return false;
}

static bool
is_money(Oid type)
{
	return type == MONEYOID;
}

static bool
is_timetz(Oid type)
{
	return type == TIMETZOID;
}

static bool
is_date_or_time(Oid type)
{
	return type == DATEOID || type == TIMEOID || type == TIMETZOID ||
		   type == TIMESTAMPOID || type == TIMESTAMPTZOID;
}

static bool
is_text_search_alias(Oid type)
{
	return type == REGCONFIGOID || type == REGDICTIONARYOID;
}

static bool
is_oid_alias(Oid type)
{
	return type == REGCLASSOID || type == REGCOLLATIONOID ||
		   type == REGNAMESPACEOID || type == REGOPEROID ||
		   type == REGOPERATOROID || type == REGPROCOID ||
		   type == REGPROCEDUREOID || type == REGROLEOID ||
		   type == REGTYPEOID || is_text_search_alias(type);
}

/* The strings in a jsonb value sort by the database's collation. */
static bool
sorts_as_text(Oid type)
{
	return type_is_collatable(type) || type == JSONBOID || type == RECORDOID;
}

static bool
is_bytewise(Oid collation)
{
	return collation == C_COLLATION_OID;
}

static bool
cases_by_locale(Oid collation)
{
	return OidIsValid(collation) && !is_bytewise(collation);
}

static bool
sorts_by_locale(List *arguments, Oid collation)
{
	return !is_bytewise(collation) &&
		   type_contains(exprType(linitial(arguments)), sorts_as_text);
}

static bool
operator_reads_locale(Oid opno, List *arguments, Oid collation)
{
	const char *name = get_opname(opno);

	if (vet_is_listed(case_operators, name))
		return cases_by_locale(collation);
	return vet_is_listed(ordering_operators, name) &&
		   sorts_by_locale(arguments, collation);
}

static bool
is_cast_function(const FuncExpr *call)
{
	return call->funcformat == COERCE_EXPLICIT_CAST ||
		   call->funcformat == COERCE_IMPLICIT_CAST;
}

/* The type that a value had before any casts. */
static Oid
type_before_casts(Node *node)
{
	for (;;)
	{
		if (IsA(node, CoerceViaIO))
			node = (Node *) ((CoerceViaIO *) node)->arg;
		else if (IsA(node, RelabelType))
			node = (Node *) ((RelabelType *) node)->arg;
		else if (IsA(node, FuncExpr) && is_cast_function((FuncExpr *) node))
			node = linitial(((FuncExpr *) node)->args);
		else
			return exprType(node);
	}
}

/* A time that had no offset gets the one that its zone has today. */
static bool
gives_time_an_offset(Node *cast)
{
	return type_contains(exprType(cast), is_timetz) &&
		   !type_contains(type_before_casts(cast), is_timetz);
}

static void
add_text(ArrayBuildState *array, const char *value)
{
	accumArrayResult(array, CStringGetTextDatum(value), false, TEXTOID,
					 array->mcontext);
}

static void
note_constant(Inputs *inputs, const Const *constant)
{
	Oid output;
	bool is_varlena;

	if (constant->constisnull)
		return;
	getTypeOutputInfo(constant->consttype, &output, &is_varlena);
	add_text(inputs->constants,
			 OidOutputFunctionCall(output, constant->constvalue));
}

/* Returns the arguments that have yet to be examined. */
static List *
note_call(Inputs *inputs, FuncExpr *call)
{
	const char *name = get_func_name(call->funcid);

	if (is_cast_function(call))
	{
		inputs->reads_server |= gives_time_an_offset((Node *) call);
		return call->args;
	}
	inputs->reads_lc_settings |= vet_is_listed(formatting_functions, name);
	inputs->reads_locale |= vet_is_listed(case_functions, name) &&
							cases_by_locale(call->inputcollid);

	/* Text search is told by name what to use, and the OID goes no further. */
	if (list_length(call->args) > 1 && IsA(linitial(call->args), Const) &&
		is_text_search_alias(exprType(linitial(call->args))))
		return list_copy_tail(call->args, 1);
	return call->args;
}

/* Of the nodes that vetting lets by, only these two have none. */
static bool
has_type(const Node *node)
{
	return !IsA(node, List) && !IsA(node, CaseWhen);
}

static bool
find_inputs(Node *node, Inputs *inputs)
{
	if (node == NULL)
		return false;

	if (has_type(node))
	{
		inputs->reads_lc_settings |= type_contains(exprType(node), is_money);
		inputs->reads_server |= type_contains(exprType(node), is_oid_alias);
	}

	if (IsA(node, FuncExpr))
		return find_inputs((Node *) note_call(inputs, (FuncExpr *) node),
						   inputs);
	if (IsA(node, Var))
		add_text(inputs->columns,
				 get_attname(inputs->relid, ((Var *) node)->varattno, false));
	else if (IsA(node, Const))
		note_constant(inputs, (Const *) node);
	else if (IsA(node, CoerceViaIO))
	{
		inputs->parses_time |= type_contains(exprType(node), is_date_or_time);
		inputs->reads_server |= gives_time_an_offset(node);
	}
	else if (IsA(node, OpExpr))
	{
		OpExpr *op = (OpExpr *) node;

		inputs->reads_locale |=
			operator_reads_locale(op->opno, op->args, op->inputcollid);
	}
	else if (IsA(node, ScalarArrayOpExpr))
	{
		ScalarArrayOpExpr *op = (ScalarArrayOpExpr *) node;

		inputs->reads_locale |=
			operator_reads_locale(op->opno, op->args, op->inputcollid);
	}
	else if (IsA(node, MinMaxExpr))
	{
		MinMaxExpr *choice = (MinMaxExpr *) node;

		inputs->reads_locale |=
			sorts_by_locale(choice->args, choice->inputcollid);
	}
	return expression_tree_walker(node, find_inputs, inputs);
}

/*
 * _conversion_inputs(role_name, relid, expression) returns one row, with the
 * members of Inputs. The expression must have passed _vet_expression(), or be
 * a cast of one of the table's columns.
 */
Datum
schemaevo_conversion_inputs(PG_FUNCTION_ARGS)
{
	Inputs inputs = {
		.relid = PG_GETARG_OID(1),
		.columns = initArrayResult(TEXTOID, CurrentMemoryContext, false),
		.constants = initArrayResult(TEXTOID, CurrentMemoryContext, false)};
	Datum values[INPUTS_NATTS];
	bool nulls[INPUTS_NATTS] = {0};
	TupleDesc desc;
	Relation rel;

	calls_require_superuser();
	if (get_call_result_type(fcinfo, NULL, &desc) != TYPEFUNC_COMPOSITE ||
		desc->natts != INPUTS_NATTS)
		elog(ERROR, "the function's declaration does not match this library");

	rel = table_open(inputs.relid, AccessShareLock);
	role_enter(get_role_oid(NameStr(*PG_GETARG_NAME(0)), false), NULL);
	find_inputs(vet_parse_expression(TEXT_ARGUMENT(2), rel), &inputs);
	role_leave();
	table_close(rel, NoLock);

	values[INPUTS_READS_LC_SETTINGS] = BoolGetDatum(inputs.reads_lc_settings);
	values[INPUTS_READS_LOCALE] = BoolGetDatum(inputs.reads_locale);
	values[INPUTS_READS_SERVER] = BoolGetDatum(inputs.reads_server);
	values[INPUTS_PARSES_TIME] = BoolGetDatum(inputs.parses_time);
	values[INPUTS_COLUMNS] =
		makeArrayResult(inputs.columns, CurrentMemoryContext);
	values[INPUTS_CONSTANTS] =
		makeArrayResult(inputs.constants, CurrentMemoryContext);
	return HeapTupleGetDatum(
		heap_form_tuple(BlessTupleDesc(desc), values, nulls));
}

static bool
find_types(Node *node, List **types)
{
	if (node == NULL)
		return false;
	if (has_type(node))
		*types = add_type(*types, exprType(node));
	return expression_tree_walker(node, find_types, types);
}

/*
 * _types_in(role_name, relid, expression) returns the types of the parts of
 * such an expression, and those that they are made of. A domain counts as its
 * base.
 */
Datum
schemaevo_types_in(PG_FUNCTION_ARGS)
{
	ArrayBuildState *result =
		initArrayResult(OIDOID, CurrentMemoryContext, false);
	List *types = NIL;
	ListCell *cell;
	Relation rel;

	calls_require_superuser();
	rel = table_open(PG_GETARG_OID(1), AccessShareLock);
	role_enter(get_role_oid(NameStr(*PG_GETARG_NAME(0)), false), NULL);
	find_types(vet_parse_expression(TEXT_ARGUMENT(2), rel), &types);
	role_leave();
	table_close(rel, NoLock);

	foreach(cell, types)
		accumArrayResult(result, ObjectIdGetDatum(lfirst_oid(cell)), false,
						 OIDOID, CurrentMemoryContext);
	return makeArrayResult(result, CurrentMemoryContext);
}
