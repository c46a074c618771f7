/*
 * preview_row.c
 *	  The values that a row would have after a proposal's ALTER TABLE.
 *
 * A column that the statement adds or converts becomes a step of the plan when
 * it is first needed. Any other is read from today's row.
 *
 * The statement is not captured again, since capture gives up on much that a
 * migration's earlier statements would have cleared away, such as a view.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_coerce.h"
#include "parser/parse_collate.h"
#include "parser/parse_expr.h"
#include "parser/parse_relation.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "util/compat.h"
#include "catalog/conversion.h"
#include "catalog/expression.h"
#include "catalog/functions.h"
#include "gate/preview.h"

static const char *
subject_of(const AlterTableCmd *cmd)
{
	return cmd->subtype == AT_AddColumn ?
			   castNode(ColumnDef, cmd->def)->colname :
			   cmd->name;
}

/* The last subcommand of a kind for a column or a constraint, or NULL. */
AlterTableCmd *
preview_subcommand(const RowPlan *plan, AlterTableType subtype,
				   const char *name)
{
	AlterTableCmd *found = NULL;
	ListCell *cell;

	foreach(cell, plan->stmt->cmds)
	{
		AlterTableCmd *cmd = lfirst(cell);

		if (cmd->subtype == subtype && strcmp(subject_of(cmd), name) == 0)
			found = cmd;
	}
	return found;
}

static Node *
new_generation_expression(const RowPlan *plan, const char *name)
{
	Node *raw = NULL;
	ListCell *cell;

	foreach(cell, plan->stmt->cmds)
	{
		AlterTableCmd *cmd = lfirst(cell);

		if (cmd->name != NULL && strcmp(cmd->name, name) == 0 &&
			compat_is_set_expression(cmd->subtype))
			raw = cmd->def;
	}
	return raw;
}

/* Whether the statement, or an earlier one that a mapping reads, drops it. */
bool
preview_drops_column(const RowPlan *plan, const char *name)
{
	ListCell *cell;

	foreach(cell, plan->finding->preview->mapping)
		if (strcmp(((char **) lfirst(cell))[0], name) == 0)
			return true;
	return preview_subcommand(plan, AT_DropColumn, name) != NULL;
}

static Column *
live_column(const Table *table, const char *name)
{
	Column *column = table_column(table, name);

	return column != NULL && !column->retired ? column : NULL;
}

static Column *
todays_column(const RowPlan *plan, const char *name)
{
	Column *column = live_column(plan->table, name);

	if (column == NULL)
		preview_give_up(plan->finding, "column \"%s\" does not exist yet",
						name);
	return column;
}

static Node *
todays_value(const Column *column)
{
	return (Node *) makeVar(1, column->attnum, column->type.oid,
							column->type.typmod, column->collation, 0);
}

static Node *
make_param(int number, Oid type, int32 typmod, Oid collation)
{
	Param *param = makeNode(Param);

	param->paramkind = PARAM_EXTERN;
	param->paramid = number;
	param->paramtype = type;
	param->paramtypmod = typmod;
	param->paramcollid = collation;
	param->location = -1;
	return (Node *) param;
}

static bool
find_inputs(Node *node, void *context)
{
	RowStep *step = context;

	if (node == NULL)
		return false;
	if (IsA(node, Param) && ((Param *) node)->paramid != ROW_NUMBER_PARAM)
		step->inputs = bms_add_member(step->inputs, ((Param *) node)->paramid -
														STEP_PARAM(0));
	return expression_tree_walker(node, find_inputs, context);
}

/* Append a step for a resolved expression. */
RowStep *
preview_add_step(RowPlan *plan, StepKind kind, Node *expression)
{
	RowStep *step = palloc0(sizeof(RowStep));

	assign_expr_collations(NULL, expression);
	step->index = list_length(plan->steps);
	step->kind = kind;
	step->expression = expression;
	(void) find_inputs(expression, step);
	plan->steps = lappend(plan->steps, step);
	return step;
}

/*
 * Call this before resolving an expression of the statement's, which can be
 * enough to run code. As for apply(), one role's text must not run with
 * another's rights.
 */
void
preview_note_own_text(RowPlan *plan)
{
	if (plan->finding->preview->is_from_another_role)
		preview_give_up(
			plan->finding,
			"another role may have written its expression, which would run as role \"%s\"",
			GetUserNameFromId(GetUserId(), false));
	plan->has_own_text = true;
}

static void
no_cast(const RowPlan *plan, TypeRef to)
{
	preview_give_up(plan->finding, "there is no cast to type %s", to.name);
}

static Node *
coerce(const RowPlan *plan, Node *value, TypeRef to, CoercionContext context)
{
	Node *result =
		coerce_to_target_type(NULL, value, exprType(value), to.oid, to.typmod,
							  context, COERCE_IMPLICIT_CAST, -1);

	if (result == NULL)
		no_cast(plan, to);
	return result;
}

static Constraint *
find_constraint(const ColumnDef *def, ConstrType type)
{
	ListCell *cell;

	foreach(cell, def->constraints)
		if (lfirst_node(Constraint, cell)->contype == type)
			return lfirst(cell);
	return NULL;
}

/* What ADD COLUMN gives the rows that are there. NULL if it has no default. */
static Node *
initial_value(RowPlan *plan, const ColumnDef *def, TypeRef type, bool is_serial)
{
	Constraint *identity = find_constraint(def, CONSTR_IDENTITY);
	Constraint *generated = find_constraint(def, CONSTR_GENERATED);
	Constraint *written =
		generated ? generated : find_constraint(def, CONSTR_DEFAULT);
	Node *value = get_typdefault(type.oid);

	if (identity != NULL && identity->options != NIL)
		preview_give_up(plan->finding,
						"column \"%s\" would be filled from a sequence",
						def->colname);
	if (is_serial || identity != NULL)
		value = make_param(ROW_NUMBER_PARAM, INT8OID, -1, InvalidOid);
	else if (written != NULL)
	{
		preview_note_own_text(plan);
		value = preview_resolve(plan, written->raw_expr,
								generated ? EXPR_KIND_GENERATED_COLUMN :
											EXPR_KIND_COLUMN_DEFAULT);
	}
	return value ? coerce(plan, value, type, COERCION_ASSIGNMENT) : NULL;
}

/* The old column as mapping.c carries it over. */
static Node *
mapped_value(RowPlan *plan, const Column *from, TypeRef to,
			 Node *instead_of_null)
{
	TypeRef base = type_get(getBaseType(to.oid), -1);
	Node *value = todays_value(from);

	if (!can_coerce_type(1, &from->type.oid, &to.oid, COERCION_EXPLICIT))
		value = coerce(plan, value, type_get(TEXTOID, -1), COERCION_EXPLICIT);
	value = coerce(plan, value, base, COERCION_EXPLICIT);
	if (instead_of_null != NULL)
	{
		CoalesceExpr *coalesce = makeNode(CoalesceExpr);

		coalesce->coalescetype = base.oid;
		coalesce->args = list_make2(
			value, coerce(plan, instead_of_null, base, COERCION_EXPLICIT));
		coalesce->location = -1;
		value = (Node *) coalesce;
	}
	return coerce(plan, value, to, COERCION_ASSIGNMENT);
}

static Node *
added_value(RowPlan *plan, const ColumnDef *def)
{
	bool is_serial;
	TypeRef type = definition_type(def, &is_serial);
	Node *initial = initial_value(plan, def, type, is_serial);
	bool not_null = is_serial || find_constraint(def, CONSTR_IDENTITY) ||
					find_constraint(def, CONSTR_NOTNULL);
	ListCell *cell;

	if (live_column(plan->table, def->colname) != NULL &&
		live_column(plan->root, def->colname) == NULL)
		preview_give_up(plan->finding,
						"table \"%s\" has a column \"%s\" of its own",
						plan->table->qualified, def->colname);
	foreach(cell, plan->finding->preview->mapping)
	{
		char **pair = lfirst(cell);

		if (strcmp(pair[1], def->colname) == 0)
			return mapped_value(plan, todays_column(plan, pair[0]), type,
								not_null ? initial : NULL);
	}
	if (initial != NULL)
		return initial;
	return coerce(plan, (Node *) makeNullConst(UNKNOWNOID, -1, InvalidOid),
				  type, COERCION_ASSIGNMENT);
}

/* "def" is that of ALTER COLUMN TYPE, or NULL for SET EXPRESSION alone. */
static Node *
converted_value(RowPlan *plan, const Column *column, const ColumnDef *def)
{
	Node *generation = new_generation_expression(plan, column->name);
	bool is_serial;
	TypeRef type = def ? definition_type(def, &is_serial) : column->type;
	Conversion *conversion;
	Node *value;

	if (generation != NULL)
	{
		preview_note_own_text(plan);
		return coerce(
			plan, preview_resolve(plan, generation, EXPR_KIND_GENERATED_COLUMN),
			type, COERCION_ASSIGNMENT);
	}
	Assert(def != NULL);
	conversion = conversion_make(plan->root, column, type, def->raw_default);
	if (!conversion->is_plain)
		preview_note_own_text(plan);
	value = conversion_expression(conversion, plan->rel, column->attnum);
	if (value == NULL)
		no_cast(plan, type);
	return value;
}

/* The definition by which the statement adds a column, or NULL. */
static ColumnDef *
addition_of(const RowPlan *plan, const char *name)
{
	AlterTableCmd *cmd = preview_subcommand(plan, AT_AddColumn, name);

	if (cmd == NULL || (cmd->missing_ok && live_column(plan->root, name) &&
						!preview_drops_column(plan, name)))
		return NULL;
	return castNode(ColumnDef, cmd->def);
}

/* The definition by which it gives a column its type, or NULL. */
static ColumnDef *
definition_of(const RowPlan *plan, const char *name)
{
	AlterTableCmd *cmd = preview_subcommand(plan, AT_AlterColumnType, name);
	ColumnDef *added = addition_of(plan, name);

	return added || cmd == NULL ? added : castNode(ColumnDef, cmd->def);
}

static bool
gets_new_values(const RowPlan *plan, const char *name)
{
	return definition_of(plan, name) != NULL ||
		   new_generation_expression(plan, name) != NULL;
}

static RowStep *
step_of_column(RowPlan *plan, const char *name)
{
	const char *target = plan->finding->target;
	ColumnDef *added = addition_of(plan, name);
	RowStep *step;
	ListCell *cell;

	check_stack_depth();
	foreach(cell, plan->steps)
	{
		step = lfirst(cell);
		if (step->column != NULL && strcmp(step->column, name) == 0)
			return step;
	}
	step = preview_add_step(
		plan,
		target == NULL || strcmp(name, target) == 0 ? STEP_VALUE :
													  STEP_OTHER_VALUE,
		added ? added_value(plan, added) :
				converted_value(plan, todays_column(plan, name),
								definition_of(plan, name)));
	step->column = pstrdup(name);
	return step;
}

/* An expression for a column's value once the statement has run. */
Node *
preview_column(RowPlan *plan, const char *name)
{
	ColumnDef *def = definition_of(plan, name);
	RowStep *step;
	Oid type;

	if (!gets_new_values(plan, name))
		return todays_value(todays_column(plan, name));
	step = step_of_column(plan, name);
	type = exprType(step->expression);
	return make_param(STEP_PARAM(step->index), type,
					  exprTypmod(step->expression),
					  def ? definition_collation(def, type) :
							todays_column(plan, name)->collation);
}

static Node *
resolve_new_value(ParseState *pstate, ColumnRef *reference)
{
	RowPlan *plan = pstate->p_ref_hook_state;
	Node *last = llast(reference->fields);

	if (!IsA(last, String) || !gets_new_values(plan, strVal(last)))
		return NULL;
	return preview_column(plan, strVal(last));
}

/* Resolve a raw expression over the row as the statement would leave it. */
Node *
preview_resolve(RowPlan *plan, Node *raw, ParseExprKind kind)
{
	ParseState *pstate = make_parsestate(NULL);

	addNSItemToQuery(pstate,
					 addRangeTableEntryForRelation(
						 pstate, plan->rel, AccessShareLock,
						 makeAlias(plan->root->name, NIL), false, true),
					 false, true, true);
	pstate->p_pre_columnref_hook = resolve_new_value;
	pstate->p_ref_hook_state = plan;
	return transformExpr(pstate, copyObject(raw), kind);
}

/*
 * A name can mean another type today than it did in the migration. In a swap of
 * enums, the new one has the name that the column's present type has.
 */
static void
check_type(const RowPlan *plan, const char *name, TypeRef today,
		   const char *proposed)
{
	if (proposed != NULL && strcmp(today.name, proposed) != 0)
		preview_give_up(
			plan->finding,
			"for column \"%s\" the proposal has type %s, where today there is %s",
			name, proposed, today.name);
}

/* An approval is for the functions as they were, so today's would mislead. */
static void
check_functions(const RowPlan *plan, const Column *column, const ColumnDef *def)
{
	Node *generation = new_generation_expression(plan, column->name);
	bool is_serial;
	Conversion *conversion =
		generation ?
			conversion_make(plan->root, column, column->type, generation) :
			conversion_make(plan->root, column,
							definition_type(def, &is_serial), def->raw_default);
	char *digest;

	conversion->is_plain &= generation == NULL;
	digest = functions_digest(conversion, plan->root);
	if (digest == NULL || strcmp(digest, plan->finding->digest) != 0)
		preview_give_up(
			plan->finding,
			"a function that it runs is not today as it was when it was proposed");
}

/* Begin a plan with the step for the new value of the finding's column. */
void
preview_plan_values(RowPlan *plan)
{
	Finding *finding = plan->finding;
	Column *column;
	ColumnDef *def;
	bool is_serial;

	if (finding->kind == FINDING_KEY)
		return;
	column = todays_column(plan, finding->column);
	check_type(plan, column->name, column->type, finding->old_type);
	if (finding->kind == FINDING_MAPPING ?
			addition_of(plan, finding->target) == NULL :
			!gets_new_values(plan, finding->target))
		preview_give_up(finding,
						"column \"%s\" is made by an earlier statement",
						finding->target);

	def = definition_of(plan, finding->target);
	if (def != NULL && new_generation_expression(plan, finding->target) == NULL)
		check_type(plan, finding->target, definition_type(def, &is_serial),
				   finding->new_type);
	plan->result = step_of_column(plan, finding->target);
	if (finding->digest != NULL &&
		(def == NULL ||
		 new_generation_expression(plan, finding->target) == NULL))
		check_functions(plan, column, def);
}
