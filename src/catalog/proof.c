/*
 * proof.c
 *	  What a table's constraints prove about its rows.
 *
 * The server skips a scan when valid constraints imply what it would check.
 * This puts the same question to the same prover, but with expressions that are
 * read through the overlay, so that a script's own constraints count.
 *
 * Simplifying an expression calls its functions, and nobody's code may run
 * here. So a clause that uses anything but the server's own is left out, and
 * what only that clause proves is taken to need the scan.
 */
#include "postgres.h"

#include "access/transam.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_collate.h"
#include "parser/parse_expr.h"
#include "utils/lsyscache.h"

#include "util/attempt.h"
#include "util/compat.h"
#include "util/inert.h"
#include "catalog/overlay.h"
#include "catalog/proof.h"

/*
 * Runs work that resolves or simplifies a user's expression. Returns false if
 * the expression is at fault, which is for the server to report.
 */
bool
proof_attempt(void (*work)(void *), void *argument)
{
	ErrorData *error = attempt_and_undo(work, argument);
	int category;

	if (error == NULL)
		return true;
	category = ERRCODE_TO_CATEGORY(error->sqlerrcode);
	if (category != ERRCODE_DATA_EXCEPTION &&
		category != ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION &&
		category != ERRCODE_PROGRAM_LIMIT_EXCEEDED &&
		category != ERRCODE_SYNTAX_ERROR_OR_ACCESS_RULE_VIOLATION &&
		category != ERRCODE_FEATURE_NOT_SUPPORTED &&
		error->sqlerrcode != ERRCODE_UNDEFINED_SCHEMA &&
		error->sqlerrcode != ERRCODE_UNSAFE_NEW_ENUM_VALUE_USAGE)
		ReThrowError(error);
	return false;
}

static Node *
var_of(const Column *column)
{
	return (Node *) makeVar(1, column->attnum, column->type.oid,
							column->type.typmod, column->collation, 0);
}

static Column *
referenced_column(const Table *table, const ColumnRef *reference)
{
	Node *name = llast(reference->fields);

	return IsA(name, String) ? table_column(table, strVal(name)) : NULL;
}

/*
 * Whether reading a literal of this type could run a user's function, or the
 * server does not know the type yet.
 */
bool
proof_is_users_type(TypeRef type)
{
	Oid base = type_base(type).oid;

	return real_catalog.type_shape(type.oid).kind == '\0' ||
		   (base >= FirstGenbkiObjectId &&
			real_catalog.type_shape(base).kind != TYPTYPE_ENUM);
}

/*
 * Whether a raw expression only asks if a column is null, which works for any
 * type. IS NULL asks that of a row's fields, and the parser can't tell that a
 * script's own type is a row.
 */
static bool
is_null_test(const Node *raw, const Table *table)
{
	const A_Expr *distinct = (const A_Expr *) raw;
	Column *column;

	if (IsA(raw, A_Expr))
		return distinct->kind == AEXPR_DISTINCT &&
			   IsA(distinct->lexpr, ColumnRef) &&
			   IsA(distinct->rexpr, A_Const) &&
			   ((const A_Const *) distinct->rexpr)->isnull;
	if (!IsA(raw, NullTest) || !IsA(((const NullTest *) raw)->arg, ColumnRef))
		return false;
	column =
		referenced_column(table, (ColumnRef *) ((const NullTest *) raw)->arg);
	return column != NULL &&
		   current_catalog->type_shape(type_base(column->type).oid).kind !=
			   TYPTYPE_COMPOSITE;
}

/* Whether a raw expression has more than calls over columns and literals. */
static bool
is_unsafe_to_resolve(Node *raw, void *table)
{
	if (raw == NULL || IsA(raw, A_Const) || IsA(raw, TypeName) ||
		is_null_test(raw, table))
		return false;
	if (IsA(raw, ColumnRef))
	{
		Column *column = referenced_column(table, (ColumnRef *) raw);

		return column == NULL || proof_is_users_type(column->type) ||
			   (OidIsValid(column->collation) &&
				get_collation_name(column->collation) == NULL);
	}
	if (IsA(raw, TypeCast))
	{
		TypeName *name = ((TypeCast *) raw)->typeName;
		TypeRef type = {LookupTypeNameOid(NULL, name, true), -1, NULL};

		if (!OidIsValid(type.oid) || type_base(type).oid != type.oid ||
			proof_is_users_type(type))
			return true;
	}
	else if (!IsA(raw, A_Expr) && !IsA(raw, BoolExpr) && !IsA(raw, NullTest) &&
			 !IsA(raw, A_ArrayExpr) && !IsA(raw, FuncCall) && !IsA(raw, List))
		return true;
	return raw_expression_tree_walker(raw, is_unsafe_to_resolve, table);
}

static Node *
resolve_column(ParseState *pstate, ColumnRef *reference)
{
	Column *column = referenced_column(pstate->p_ref_hook_state, reference);

	return column ? var_of(column) : NULL;
}

typedef struct Resolution
{
	const Table *table;
	Node *raw;
	Node *result;
} Resolution;

static void
resolve(void *argument)
{
	Resolution *resolution = argument;
	Table *table = unconstify(Table *, resolution->table);
	ParseState *pstate = make_parsestate(NULL);
	Node *result;

	if (is_unsafe_to_resolve(resolution->raw, table))
		return;
	pstate->p_pre_columnref_hook = resolve_column;
	pstate->p_ref_hook_state = table;
	result = transformExpr(pstate, copyObject(resolution->raw),
						   EXPR_KIND_CHECK_CONSTRAINT);
	assign_expr_collations(pstate, result);
	resolution->result = result;
}

/* A user's operator can make a literal a domain's, whose checks would run. */
static void
resolve_inertly(void *resolution)
{
	inert_run(resolve, resolution);
}

/*
 * Resolves a raw expression over a table's columns. Returns NULL if it is
 * wrong, or has more than operators and functions over columns and literals.
 */
Node *
proof_resolve(const Table *table, Node *raw)
{
	Resolution resolution = {table, raw, NULL};

	(void) proof_attempt(resolve_inertly, &resolution);
	return resolution.result;
}

/* Those of a raw check's ANDed clauses that can be resolved. */
List *
proof_resolve_check(const Table *table, Node *raw)
{
	List *clauses = NIL;
	Node *clause;
	ListCell *cell;

	check_stack_depth();
	if (is_andclause(raw))
	{
		foreach(cell, ((BoolExpr *) raw)->args)
			clauses =
				list_concat(clauses, proof_resolve_check(table, lfirst(cell)));
		return clauses;
	}
	clause = proof_resolve(table, raw);
	return clause && exprType(clause) == BOOLOID ? list_make1(clause) : NIL;
}

typedef struct Translation
{
	const Table *from;
	const Table *to;
} Translation;

static Node *
translate(Node *node, void *context)
{
	Translation *tables = context;
	Column *column;

	if (node == NULL || !IsA(node, Var))
		return expression_tree_mutator(node, translate, context);
	column = current_catalog->column_at(tables->from, ((Var *) node)->varattno);
	if (column != NULL)
		column = table_column(tables->to, column->name);
	return column ? var_of(column) : copyObject(node);
}

/* A resolved expression over the columns of the same names in another table. */
Node *
proof_translate(Node *expression, const Table *from, const Table *to)
{
	Translation tables = {from, to};

	return translate(expression, &tables);
}

/* IS NULL or IS NOT NULL of a value as a whole, even if it is a row. */
Node *
proof_null_test(Node *expression, NullTestType type)
{
	NullTest *test = makeNode(NullTest);

	test->arg = (Expr *) expression;
	test->nulltesttype = type;
	test->location = -1;
	return (Node *) test;
}

static bool
is_users_function(Oid function, void *context)
{
	return function >= FirstGenbkiObjectId;
}

static bool
runs_users_code(Node *node, void *context)
{
	if (node == NULL)
		return false;
	return IsA(node, CoerceToDomain) || IsA(node, CoerceViaIO) ||
		   check_functions_in_node(node, is_users_function, context) ||
		   expression_tree_walker(node, runs_users_code, context);
}

typedef struct Proof
{
	Node *condition;
	List *premises;
	bool holds;
} Proof;

static void
prove(void *argument)
{
	Proof *proof = argument;
	List *premises = NIL;
	ListCell *cell;

	foreach(cell, proof->premises)
		if (!runs_users_code(lfirst(cell), NULL))
			premises = list_concat(
				premises,
				make_ands_implicit(canonicalize_qual(
					(Expr *) eval_const_expressions(NULL, lfirst(cell)),
					true)));

	/* As a check passes on NULL, this is the weak kind of implication. */
	proof->holds = predicate_implied_by(
		list_make1(eval_const_expressions(NULL, proof->condition)), premises,
		true);
}

/*
 * Simplifying can bring in a user's function that the clause does not name. The
 * server's quote_literal() is inlined as a cast to text, which may be a user's.
 */
static void
prove_inertly(void *proof)
{
	inert_run_folding(prove, proof);
}

/* Whether a check goes with a cascade, by itself or with a parent's. */
static bool
is_dropped(const Table *table, const TableConstraint *check,
		   const Cascade *dropped)
{
	List *parents = check->is_local ? NIL : table_parents(table);
	ListCell *cell;

	if (cascade_reaches(dropped, ConstraintRelationId, check->oid, 0))
		return true;
	foreach(cell, parents)
	{
		TableConstraint *source = table_constraint(lfirst(cell), check->name);

		if (source != NULL && is_dropped(lfirst(cell), source, dropped))
			return true;
	}
	return false;
}

static List *
valid_checks(const Table *table, const Cascade *dropped)
{
	List *constraints = current_catalog->constraints(table);
	List *clauses = NIL;
	ListCell *cell;

	foreach(cell, constraints)
	{
		TableConstraint *check = lfirst(cell);

		if (check->type == CONSTRAINT_CHECK && check->is_validated &&
			(dropped == NULL || !is_dropped(table, check, dropped)))
			clauses = list_concat(clauses,
								  current_catalog->check_clauses(check->oid));
	}

	/* A script may have given the columns other types since. */
	return (List *) proof_translate((Node *) clauses, table, table);
}

static bool
follows_from(Node *condition, List *premises)
{
	Proof proof = {condition, premises, false};

	if (IsA(condition, Const))
		return DatumGetBool(((Const *) condition)->constvalue);
	if (premises != NIL && !runs_users_code(condition, NULL))
		(void) proof_attempt(prove_inertly, &proof);
	return proof.holds;
}

/* Whether a table's constraints imply a condition over its columns. */
bool
proof_holds(const Table *table, Node *condition)
{
	List *premises = valid_checks(table, NULL);
	List *columns = table_columns(table);
	ListCell *cell;

	foreach(cell, columns)
		if (table_proves_not_null(table, lfirst(cell)))
			premises = lappend(
				premises, proof_null_test(var_of(lfirst(cell)), IS_NOT_NULL));
	return follows_from(condition, premises);
}

/*
 * Whether a table's valid checks prove that a column has no NULL. Those that go
 * with "dropped", which may be NULL, do not count.
 */
bool
proof_not_null(const Table *table, const char *name, const Cascade *dropped)
{
	Column *column = table_column(table, name);

	return column != NULL &&
		   follows_from(proof_null_test(var_of(column), IS_NOT_NULL),
						valid_checks(table, dropped));
}
