/*
 * way_back.c
 *	  Undoes a conversion for the rows that have no kept value.
 *
 * Such a row was either left out of the vault, because its old value has the
 * same text or is the same number, or has been written since. Each takes the
 * first of these that works for it:
 *
 * 1. Its text, read as the old type, if converting that again gives the row's
 *    value. Or else a cast to the old type, on the same condition. One of the
 *    two gives each row that was left out exactly its old value.
 * 2. The admin's expression.
 * 3. Its text or the cast unconditionally, if the conversion was itself a cast.
 *    A cast does not undo "USING price * 100".
 *
 * The expression runs as the admin, and all else as the table's owner.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/xact.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "parser/parse_collate.h"
#include "parser/parse_expr.h"
#include "parser/parse_relation.h"
#include "utils/datum.h"
#include "utils/float.h"
#include "utils/fmgrprotos.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"

#include "util/attempt.h"
#include "util/compat.h"
#include "util/json.h"
#include "util/role.h"
#include "catalog/expression.h"
#include "kept/form.h"
#include "kept/scan.h"
#include "kept/way_back.h"

/* An expression, and whose rights and settings it runs with. */
typedef struct Step
{
	ExprState *state; /* NULL if there is no such step */
	Oid input_type;
	Oid role;
	const char *settings;
	bool may_fail; /* for some rows, which then have no result */
	bool by_value; /* of its result's type */
	int16 length;
} Step;

/* One row's input to a step, or its result. */
typedef struct Cell
{
	Datum value;
	bool isnull;
	bool exists;
} Cell;

enum
{
	BY_TEXT,
	BY_CAST,
	NUM_CASTS
};

struct WayBack
{
	const Reversal *reversal;
	EState *estate;
	ExprContext *context; /* its $1 is a step's input */
	ValueForm *present_form;
	bool is_plain;
	Step widen; /* a kept value to the final type */
	Step casts[NUM_CASTS];
	Step again; /* the conversion, from the final type to the present one */
	Step expression; /* over a row of the open table */
	Step assign; /* its result to the final type */
	WayBackResult result;
};

/* A step at work on a batch of rows. */
typedef struct Run
{
	WayBack *way;
	const Step *step;
	const WayBackRow *rows;
	const Cell *inputs;
	Cell *results;
	int count;
	int next;
} Run;

static Node *
input_of(TypeRef type)
{
	Param *param = makeNode(Param);

	param->paramkind = PARAM_EXTERN;
	param->paramid = 1;
	param->paramtype = type.oid;
	param->paramtypmod = type.typmod;
	param->paramcollid = get_typcollation(type.oid);
	param->location = -1;
	return (Node *) param;
}

static Node *
coerce(Node *value, Oid type, int32 typmod, CoercionContext context)
{
	if (value == NULL)
		return NULL;
	return coerce_to_target_type(NULL, value, exprType(value), type, typmod,
								 context, COERCE_IMPLICIT_CAST, -1);
}

/* NULL if there is no cast. A value that is too long is refused, not cut. */
static Node *
cast_to(Node *value, TypeRef type)
{
	return coerce(coerce(value, getBaseType(type.oid), -1, COERCION_EXPLICIT),
				  type.oid, type.typmod, COERCION_ASSIGNMENT);
}

static Node *
read_as(Node *value, TypeRef type)
{
	CoerceViaIO *io = makeNode(CoerceViaIO);

	io->arg = (Expr *) value;
	io->resulttype = getBaseType(type.oid);
	io->coerceformat = COERCE_EXPLICIT_CAST;
	io->location = -1;
	return cast_to((Node *) io, type);
}

static bool
floats_are_equal(Field wide, Field narrow)
{
	return float8_eq(DatumGetFloat8(DirectFunctionCall1(
						 float8in, CStringGetDatum(wide.data))),
					 DatumGetFloat4(DirectFunctionCall1(
						 float4in, CStringGetDatum(narrow.data))));
}

static bool
has_fixed_scale(const ValueForm *form)
{
	return form->is_number && (form->type != NUMERICOID || form->typmod >= 0);
}

/*
 * Whether the old value can be had from the new one's forms: it is the very
 * same value, or it is the same number and each type says how to write that, or
 * it has the same text and that text is all there is to both. "old" has
 * the fields of a KeptValue.
 */
bool
way_back_is_certain(const ValueForm *from, const Field *old,
					const ValueForm *to, Field text, Field binary,
					bool is_same_number)
{
	Assert(old[FIELD_OLD].data != NULL && text.data != NULL);
	if (has_fixed_scale(from) && has_fixed_scale(to))
		return is_same_number;
	if (from->type == to->type)
		return form_same(old[FIELD_OLD], text) &&
			   form_same(old[FIELD_BINARY], binary);
	if (old[FIELD_BINARY].data != NULL || binary.data != NULL)
		return false;

	/* Trailing spaces mean nothing there, and don't come back. */
	if (to->type == BPCHAROID && text.length > 0 &&
		text.data[text.length - 1] == ' ')
		return false;

	/* 0.1 is written alike in both, and is not the same number. */
	if (from->type == FLOAT8OID && to->type == FLOAT4OID)
		return floats_are_equal(old[FIELD_OLD], text);
	return form_same(old[FIELD_OLD], text);
}

/* Gets back each value that way_back_is_certain() of, but for numbers. */
static Node *
by_text(const Reversal *reversal)
{
	Node *value = input_of(reversal->present_type);
	Node *as_converted = cast_to(value, reversal->new_type);
	Oid from;
	Oid to = getBaseType(reversal->old_type.oid);

	if (as_converted != NULL)
		value = as_converted;
	from = getBaseType(exprType(value));
	if (from == to || (from == FLOAT4OID && to == FLOAT8OID))
		return cast_to(value, reversal->old_type);

	/* Version 0.1.0 left out a value whose own spaces filled its length. */
	if (from == BPCHAROID && reversal->conversion != NULL)
		value = coerce(value, TEXTOID, -1, COERCION_IMPLICIT);
	return read_as(value, reversal->old_type);
}

/* Call it as the role, which plans the expression. */
static Step
make_step(WayBack *way, Oid input_type, Node *expression, const char *settings,
		  bool may_fail)
{
	Step step = {.input_type = input_type,
				 .role = GetUserId(),
				 .settings = settings,
				 .may_fail = may_fail};

	if (expression == NULL)
		return step;
	assign_expr_collations(NULL, expression);
	get_typlenbyval(exprType(expression), &step.length, &step.by_value);
	step.state = ExecPrepareExpr((Expr *) expression, way->estate);
	return step;
}

/* The errors by which a value, or stored SQL, turns out not to fit. */
static bool
is_misfit(const ErrorData *error)
{
	int category = ERRCODE_TO_CATEGORY(error->sqlerrcode);

	return category == ERRCODE_DATA_EXCEPTION ||
		   category == ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION ||
		   category == ERRCODE_SYNTAX_ERROR_OR_ACCESS_RULE_VIOLATION ||
		   category == ERRCODE_INVALID_SCHEMA_NAME ||
		   category == ERRCODE_FEATURE_NOT_SUPPORTED ||
		   category == ERRCODE_PLPGSQL_ERROR ||
		   error->sqlerrcode == ERRCODE_PROGRAM_LIMIT_EXCEEDED;
}

/*
 * Do work that reads values, in a subtransaction. Returns false if a value did
 * not fit, and raises any other error.
 */
bool
way_back_attempt(Attempt work, void *argument)
{
	ErrorData *error = attempt_and_keep(work, argument);

	if (error == NULL)
		return true;
	if (!is_misfit(error))
		ReThrowError(error);
	FreeErrorData(error);
	return false;
}

/* A conversion's stored SQL, on its way to being an expression. */
typedef struct StoredConversion
{
	const char *sql;
	Node *old_value;
	Node *expression;
} StoredConversion;

static Node *
resolve_as_old_value(ParseState *pstate, ColumnRef *reference)
{
	return copyObject((Node *) pstate->p_ref_hook_state);
}

static void
parse_conversion(void *argument)
{
	StoredConversion *stored = argument;
	ParseState *pstate = make_parsestate(NULL);

	pstate->p_pre_columnref_hook = resolve_as_old_value;
	pstate->p_ref_hook_state = stored->old_value;
	stored->expression = transformExpr(pstate, expression_parse(stored->sql),
									   EXPR_KIND_ALTER_COL_TRANSFORM);
}

static bool
holds_labels(Oid type)
{
	Oid element = get_base_element_type(type);

	return type_is_enum(getBaseType(OidIsValid(element) ? element : type));
}

/* NULL if it can't be repeated. */
static Node *
conversion_again(WayBack *way)
{
	const Reversal *reversal = way->reversal;
	StoredConversion stored = {
		.sql =
			reversal->conversion ? json_get(reversal->conversion, "sql") : NULL,
		.old_value =
			cast_to(input_of(reversal->final_type), reversal->old_type)};

	if (stored.old_value == NULL)
		return NULL;

	/*
	 * A type that it names may have been renamed. In a swap of enums, a label
	 * still means what it says. Of any other conversion, nothing is known.
	 */
	if (stored.sql != NULL && !way_back_attempt(parse_conversion, &stored))
		way->is_plain |= holds_labels(reversal->old_type.oid) ||
						 holds_labels(reversal->new_type.oid);
	if (stored.expression == NULL && way->is_plain)
		stored.expression = stored.old_value;
	return cast_to(coerce(stored.expression, reversal->new_type.oid,
						  reversal->new_type.typmod, COERCION_EXPLICIT),
				   reversal->present_type);
}

/* Prepare to undo a conversion. */
WayBack *
way_back_begin(const Reversal *reversal)
{
	WayBack *way = palloc0(sizeof(WayBack));
	Jsonb *conversion = reversal->conversion;
	Jsonb *stored = conversion ? json_get_object(conversion, "settings") : NULL;
	const char *settings = stored ? JsonbToCString(NULL, &stored->root, 0) :
									reversal->admin_settings;
	TypeRef old_type = type_base(reversal->old_type);
	TypeRef present_type = reversal->present_type;
	TypeRef final_type = reversal->final_type;

	way->reversal = reversal;
	way->estate = CreateExecutorState();
	way->estate->es_param_list_info = makeParamList(1);
	way->context = GetPerTupleExprContext(way->estate);
	way->present_form = form_of(reversal->present_type.oid, -1);
	way->is_plain = conversion == NULL || json_is_true(conversion, "is_plain");

	role_enter(reversal->table->owner, SCAN_TEXT_SETTINGS);
	way->widen = make_step(way, old_type.oid,
						   cast_to(input_of(old_type), type_base(final_type)),
						   NULL, false);
	if (reversal->converts_rows)
	{
		way->casts[BY_TEXT] = make_step(way, present_type.oid,
										cast_to(by_text(reversal), final_type),
										SCAN_TEXT_SETTINGS, true);
		way->casts[BY_CAST] = make_step(
			way, present_type.oid, cast_to(input_of(present_type), final_type),
			settings, true);
		way->again = make_step(way, final_type.oid, conversion_again(way),
							   settings, true);
	}
	role_leave();
	return way;
}

static Datum
evaluate(WayBack *way, const Step *step, Datum input, bool input_is_null,
		 bool *isnull)
{
	Datum result;

	ResetExprContext(way->context);
	way->context->ecxt_param_list_info->params[0] =
		(ParamExternData){input, input_is_null, 0, step->input_type};
	result = ExecEvalExprSwitchContext(step->state, way->context, isnull);
	return *isnull ? (Datum) 0 :
					 datumCopy(result, step->by_value, step->length);
}

/* A value of the old type as one of the final type. Call it as the owner. */
Datum
way_back_widen(WayBack *way, Datum old_value)
{
	bool isnull;

	if (way->widen.state == NULL)
		elog(ERROR, "type %s cannot hold the values of type %s",
			 way->reversal->final_type.name, way->reversal->old_type.name);
	return evaluate(way, &way->widen, old_value, false, &isnull);
}

/* An admin may read kept values, but no more of a live row than any role. */
static void
check_may_read(const Reversal *reversal, Relation rel, Node *expression)
{
	Oid root = reversal->table->relid;
	Bitmapset *attnums = NULL;
	int member = -1;

	pull_varattnos(expression, 1, &attnums);
	while ((member = bms_next_member(attnums, member)) >= 0)
	{
		AttrNumber attnum =
			(AttrNumber) (member + FirstLowInvalidHeapAttributeNumber);
		char *name = get_attname(RelationGetRelid(rel), attnum, true);

		if (name != NULL && strcmp(name, reversal->column) == 0)
			continue;
		if (check_enable_rls(root, InvalidOid, true) == RLS_ENABLED ||
			(pg_class_aclcheck(root, GetUserId(), ACL_SELECT) != ACLCHECK_OK &&
			 (name == NULL ||
			  pg_attribute_aclcheck(root, get_attnum(root, name), GetUserId(),
									ACL_SELECT) != ACLCHECK_OK)))
			ereport(
				ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg(
					"permission denied to read other columns of table \"%s\" in using_expression",
					reversal->table->qualified));
	}
}

/* Prepare for the rows of one table of the tree. */
void
way_back_open_table(WayBack *way, Relation rel)
{
	const Reversal *reversal = way->reversal;
	ParseState *pstate = make_parsestate(NULL);
	Node *expression;
	Node *result;
	Node *assignment;

	if (reversal->expression == NULL)
		return;
	role_enter(reversal->admin, reversal->admin_settings);
	addNSItemToQuery(pstate,
					 addRangeTableEntryForRelation(
						 pstate, rel, AccessShareLock,
						 makeAlias(reversal->table->name, NIL), false, true),
					 false, true, true);
	expression = transformExpr(pstate, expression_parse(reversal->expression),
							   EXPR_KIND_ALTER_COL_TRANSFORM);
	if (exprType(expression) == UNKNOWNOID)
		expression = coerce(expression, getBaseType(reversal->final_type.oid),
							-1, COERCION_ASSIGNMENT);
	check_may_read(reversal, rel, expression);
	result = input_of((TypeRef){exprType(expression), exprTypmod(expression)});
	way->expression =
		make_step(way, InvalidOid, expression, reversal->admin_settings, false);
	role_leave();

	assignment = coerce(result, reversal->final_type.oid,
						reversal->final_type.typmod, COERCION_ASSIGNMENT);
	if (assignment == NULL)
		ereport(
			ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
			errmsg(
				"result of using_expression cannot be cast automatically to type %s",
				reversal->final_type.name));
	role_enter(reversal->table->owner, reversal->admin_settings);
	way->assign = make_step(way, exprType(result), assignment,
							reversal->admin_settings, false);
	role_leave();
	way->context->ecxt_scantuple = ExecInitExtraTupleSlot(
		way->estate, CreateTupleDescCopyConstr(RelationGetDescr(rel)),
		&TTSOpsHeapTuple);
}

static void
run_remaining_rows(void *argument)
{
	Run *run = argument;

	for (; run->next < run->count; run->next++)
	{
		const Cell *input = &run->inputs[run->next];
		Cell *result = &run->results[run->next];

		CHECK_FOR_INTERRUPTS();
		if (!input->exists)
			continue;
		if (run->step == &run->way->expression)
			ExecStoreHeapTuple(run->rows[run->next].tuple,
							   run->way->context->ecxt_scantuple, false);
		result->value = evaluate(run->way, run->step, input->value,
								 input->isnull, &result->isnull);
		result->exists = true;
	}
}

/* The step's result for each input that exists. */
static Cell *
run_step(WayBack *way, const Step *step, const WayBackRow *rows,
		 const Cell *inputs, int count)
{
	Run run = {way, step, rows, inputs, palloc0(sizeof(Cell) * count), count};

	while (run.next < count && !inputs[run.next].exists)
		run.next++;
	if (step->state == NULL || run.next == count)
		return run.results;

	role_enter(step->role, step->settings);
	if (!step->may_fail)
		run_remaining_rows(&run);
	while (run.next < count && !way_back_attempt(run_remaining_rows, &run))
		run.next++;
	role_leave();
	return run.results;
}

static bool
is_same_value(ValueForm *form, const Cell *a, const Cell *b)
{
	Field texts[2] = {form_text(form, a->value, a->isnull),
					  form_text(form, b->value, b->isnull)};

	if (form->is_number)
		return form_same(form_trim_number(texts[0]),
						 form_trim_number(texts[1]));
	return form_same(texts[0], texts[1]);
}

/*
 * Give each pending row its candidate, if converting that again gives the row's
 * value, or if "anyway".
 */
static void
take(WayBack *way, WayBackRow *rows, Cell *pending, Cell *candidates, int count,
	 bool anyway)
{
	Cell *again;

	for (int i = 0; i < count; i++)
		candidates[i].exists &= pending[i].exists;
	again = run_step(way, &way->again, rows, candidates, count);
	for (int i = 0; i < count; i++)
	{
		bool is_exact =
			again[i].exists &&
			is_same_value(way->present_form, &again[i], &pending[i]);

		if (!candidates[i].exists || !(is_exact || anyway))
			continue;
		way->result.alters_values |= !is_exact;
		rows[i].value =
			(NullableDatum){candidates[i].value, candidates[i].isnull};
		pending[i].exists = false;
	}
}

/*
 * Convert the values of some rows of the open table to the final type. NULL
 * stays NULL. The results are in the current memory context.
 */
void
way_back_convert(WayBack *way, WayBackRow *rows, int count)
{
	Cell *pending = palloc(sizeof(Cell) * count);
	Cell *cast[NUM_CASTS];

	if (!way->reversal->converts_rows)
		return;
	for (int i = 0; i < count; i++)
		pending[i] = (Cell){rows[i].value.value, false,
							rows[i].tuple != NULL && !rows[i].value.isnull};

	for (int i = 0; i < NUM_CASTS; i++)
	{
		cast[i] = run_step(way, &way->casts[i], rows, pending, count);
		take(way, rows, pending, cast[i], count, false);
	}
	if (way->expression.state != NULL)
	{
		Cell *results = run_step(way, &way->expression, rows, pending, count);

		take(way, rows, pending,
			 run_step(way, &way->assign, rows, results, count), count, true);
	}
	for (int i = 0; i < NUM_CASTS && way->is_plain; i++)
		take(way, rows, pending, cast[i], count, true);

	for (int i = 0; i < count; i++)
		if (pending[i].exists)
		{
			rows[i].value.isnull = true;
			way->result.stranded++;
		}
}

/* Finish, and say what came of the rows. */
WayBackResult
way_back_end(WayBack *way)
{
	ExecResetTupleTable(way->estate->es_tupleTable, false);
	FreeExecutorState(way->estate);
	return way->result;
}
