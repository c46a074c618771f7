/*
 * safer_constraint.c
 *	  Steps that add a constraint, and check its rows under a weaker lock.
 */
#include "postgres.h"

#include "util/compat.h"
#include "util/names.h"
#include "catalog/expression.h"
#include "catalog/proof.h"
#include "explain/safer_plan.h"
#include "explain/simulate.h"

/* The Clause of a constraint whose text ends before the token "limit". */
Clause *
clause_make(const SaferPlan *plan, Constraint *constraint, const char *column,
			int limit)
{
	Clause *clause = palloc(sizeof(Clause));
	int first = plan_token_at(plan, constraint->location);

	if (constraint->conname != NULL)
		first = plan_skip_name(plan, first + 1);
	*clause = (Clause){constraint, column, first, limit, false};
	return clause;
}

/* The names of a clause's columns, given those that it lists. */
static List *
columns_of(const Clause *clause, List *listed)
{
	List *names = clause->column ? list_make1(pstrdup(clause->column)) : NIL;
	ListCell *cell;

	foreach(cell, listed)
		names = lappend(names, strVal(lfirst(cell)));
	return names;
}

static char *
name_constraint(AlterPlan *alter, const Clause *clause, List *parts,
				const char *label, bool has_index)
{
	const char *given = clause->constraint->conname;

	return given ? plan_use_name(alter->plan, alter->table, given, has_index,
								 true) :
				   plan_choose_name(alter->plan, alter->table, parts, label,
									has_index, true);
}

static void
add_command(AlterPlan *alter, const char *name, const char *body)
{
	alter->commands =
		lappend(alter->commands,
				psprintf("ADD CONSTRAINT %s %s", names_quote(name), body));
}

static void
add_and_validate(AlterPlan *alter, const char *name, const char *body)
{
	add_command(alter, name, psprintf("%s NOT VALID", body));
	alter->completion =
		lappend(alter->completion,
				alter_step(alter, "VALIDATE CONSTRAINT %s", names_quote(name)));
}

/* The definition of a column that the statement adds, or NULL. */
static const ColumnDef *
new_column(const AlterPlan *alter, const char *name)
{
	const Change *change =
		capture_find(alter->plan->capture, OP_ADD_COLUMN, alter->table, name);

	return change ? castNode(ColumnDef, change->cmd->def) : NULL;
}

/* Whether a new column is NOT NULL from the start, with no step after it. */
static bool
is_added_not_null(const AlterPlan *alter, const ColumnDef *def)
{
	ListCell *cell;

	if (capture_find(alter->plan->capture, OP_ADD_COLUMN, alter->table,
					 def->colname)
			->rewrites)
		return false;
	foreach(cell, def->constraints)
		if (lfirst_node(Constraint, cell)->contype == CONSTR_NOTNULL)
			return true;
	return false;
}

/* A table's not-null constraint on a column if that is NOT VALID, or NULL. */
static TableConstraint *
unvalidated_not_null(const Table *table, const Column *column)
{
	List *constraints = current_catalog->constraints(table);
	ListCell *cell;

	foreach(cell, constraints)
	{
		TableConstraint *constraint = lfirst(cell);

		if (!constraint->is_validated &&
			list_member_int(constraint->attnums, column->attnum) &&
			compat_is_not_null(constraint->type))
			return constraint;
	}
	return NULL;
}

/* Whether the server would have to read rows to make a column NOT NULL. */
static bool
may_hold_nulls(AlterPlan *alter, const char *name)
{
	const ColumnDef *def = new_column(alter, name);
	bool may = false;
	ListCell *cell;

	if (def != NULL)
		return !is_added_not_null(alter, def);

	/* What proves it now may be dropped by the same statement. */
	if (capture_has_subcommand(alter->stmt, AT_DropNotNull, name))
		return true;
	foreach(cell, alter->reached)
	{
		Table *table = lfirst(cell);
		Column *column = table_column(table, name);

		if (column == NULL || unvalidated_not_null(table, column) != NULL)
			alter->plan->abandoned = true;
		else
			may |= table->relkind == RELKIND_RELATION && !column->not_null &&
				   !proof_not_null(table, name, alter->plan->capture->cascade);
	}
	return may;
}

/* For a row, IS NOT NULL would ask that of every field. */
static const char *
null_test(const AlterPlan *alter, const char *name)
{
	const ColumnDef *def = new_column(alter, name);
	bool is_serial;
	TypeRef type = def ? definition_type(def, &is_serial) :
						 table_column(alter->table, name)->type;

	return current_catalog->type_shape(type_base(type).oid).kind ==
				   TYPTYPE_COMPOSITE ?
			   "IS DISTINCT FROM NULL" :
			   "IS NOT NULL";
}

static void
prove_not_null(AlterPlan *alter, const char *column, bool no_inherit)
{
	SaferPlan *plan = alter->plan;
	char *name;

	if (names_contain(alter->checked, column) ||
		!may_hold_nulls(alter, column) || plan->abandoned)
		return;
	alter->is_better = true;
	alter->checked = lappend(alter->checked, pstrdup(column));
	name = names_quote(plan_choose_interim_name(
		plan, alter->table, list_make1(pstrdup(column)), "not_null_check"));
	no_inherit |= !alter->stmt->relation->inh;

	alter->preparation =
		lappend(alter->preparation,
				alter_step(alter, "ADD CONSTRAINT %s CHECK (%s %s)%s NOT VALID",
						   name, names_quote(column), null_test(alter, column),
						   no_inherit ? " NO INHERIT" : ""));
	alter->preparation = lappend(
		alter->preparation, alter_step(alter, "VALIDATE CONSTRAINT %s", name));
	alter->check_drops =
		lappend(alter->check_drops, psprintf("DROP CONSTRAINT %s", name));
	plan_add_change(plan, CLASS_TIGHTEN_CONSTRAINT, alter->reached);
	plan_add_change(plan, CLASS_RELAX_CONSTRAINT, alter->reached);
}

/*
 * Adds the steps after which SET NOT NULL reads no rows: a validated check, or
 * the validation of the not-null constraint that the column already has.
 */
void
alter_prove_not_null(AlterPlan *alter, const char *column)
{
	Column *old = table_column(alter->table, column);
	TableConstraint *constraint =
		old ? unvalidated_not_null(alter->table, old) : NULL;

	if (constraint == NULL)
		prove_not_null(alter, column, false);
	else if (alter->plan->capture->cascade != NULL ||
			 capture_has_subcommand(alter->stmt, AT_DropNotNull, column))
		alter->plan->abandoned = true;
	else
	{
		alter->is_better = true;
		alter->preparation = lappend(alter->preparation,
									 alter_step(alter, "VALIDATE CONSTRAINT %s",
												names_quote(constraint->name)));
	}
}

/* Before PostgreSQL 18, it is written in a column and its name is ignored. */
static void
add_not_null(AlterPlan *alter, const Clause *clause)
{
	const Constraint *constraint = clause->constraint;
	char *column = linitial(columns_of(clause, constraint->keys));
	char *command;

	if (!constraint->skip_validation)
		prove_not_null(alter, column, constraint->is_no_inherit);
	if (clause->column == NULL)
		command =
			psprintf("ADD %s",
					 plan_text(alter->plan,
							   plan_token_at(alter->plan, constraint->location),
							   clause->limit));
	else if (compat_is_not_null(NOT_NULL_TYPE) &&
			 (constraint->conname != NULL || constraint->is_no_inherit))
		command = psprintf(
			"ADD %sNOT NULL %s%s",
			constraint->conname ?
				psprintf("CONSTRAINT %s ", names_quote(constraint->conname)) :
				"",
			names_quote(column),
			constraint->is_no_inherit ? " NO INHERIT" : "");
	else
		command = psprintf("ALTER COLUMN %s SET NOT NULL", names_quote(column));
	alter->commands = lappend(alter->commands, command);
}

static void
add_check(AlterPlan *alter, const Clause *clause)
{
	const Constraint *constraint = clause->constraint;
	List *columns = column_names_in(constraint->raw_expr);
	char *body = plan_text(alter->plan, clause->first, clause->limit);
	char *name;
	ListCell *cell;

	/* It is named after its column, if it reads just one. */
	foreach(cell, constraint->conname ? NIL : columns)
		if (table_column(alter->table, lfirst(cell)) == NULL &&
			new_column(alter, lfirst(cell)) == NULL)
			alter->plan->abandoned = true;
	name = name_constraint(alter, clause,
						   list_length(columns) == 1 ? columns : NIL, "check",
						   false);
	if (constraint->skip_validation)
		add_command(alter, name, body);
	else
		add_and_validate(alter, name, body);
	alter->is_better |= !constraint->skip_validation;
}

/* Whether a table has a foreign key that a parent's might take over. */
bool
plan_has_free_foreign_key(const Table *table, List *columns)
{
	List *constraints = current_catalog->constraints(table);
	ListCell *cell;

	foreach(cell, constraints)
	{
		TableConstraint *key = lfirst(cell);

		if (key->type == CONSTRAINT_FOREIGN && key->inherited_count == 0 &&
			strcmp(names_join(table_column_names(table, key->attnums)),
				   names_join(columns)) == 0)
			return true;
	}
	return false;
}

/*
 * Where a partitioned table cannot have a NOT VALID foreign key, each leaf gets
 * a validated one, which the table's then takes over.
 */
static void
add_foreign_key_by_leaf(AlterPlan *alter, const char *name, const char *body,
						List *columns)
{
	char *quoted = names_quote(name);
	ListCell *cell;

	for_each_from(cell, alter->reached, 1)
	{
		Table *partition = lfirst(cell);

		plan_require_rights(alter->plan, alter->table, partition);
		alter->plan->abandoned |= table_constraint(partition, name) != NULL ||
								  plan_has_free_foreign_key(partition, columns);
		if (partition->relkind != RELKIND_RELATION)
			continue;
		plan_add_change(alter->plan, CLASS_TIGHTEN_CONSTRAINT,
						list_make1(partition));
		alter->preparation =
			lappend(alter->preparation,
					psprintf("ALTER TABLE %s ADD CONSTRAINT %s %s NOT VALID",
							 partition->qualified, quoted, body));
		alter->preparation =
			lappend(alter->preparation,
					psprintf("ALTER TABLE %s VALIDATE CONSTRAINT %s",
							 partition->qualified, quoted));
	}
	add_command(alter, name, body);
}

static void
add_foreign_key(AlterPlan *alter, const Clause *clause)
{
	SaferPlan *plan = alter->plan;
	const Constraint *constraint = clause->constraint;
	List *columns = columns_of(clause, constraint->fk_attrs);
	Table *target = table_find(constraint->pktable);
	int at = plan_token_at(plan, constraint->pktable->location);
	char *rest = plan_text(plan, plan_skip_name(plan, at), clause->limit);
	char *name = name_constraint(alter, clause, columns, "fkey", false);
	char *body;

	/* Older servers leave a key's parts for the partitions unvalidated. */
	if (target == NULL || (target->relkind == RELKIND_PARTITIONED_TABLE &&
						   !COMPAT_PARTITIONED_NOT_VALID))
	{
		plan->abandoned = true;
		return;
	}
	plan->abandoned |=
		alter->has_late_key && target->relid == alter->table->relid;
	body = psprintf("%s%s %s%s%s",
					clause->column ?
						psprintf("FOREIGN KEY (%s) ", names_join(columns)) :
						"",
					plan_text(plan, clause->first, at), target->qualified,
					*rest != '\0' ? " " : "", rest);

	if (constraint->skip_validation)
		add_command(alter, name, body);
	else if (alter->table->relkind == RELKIND_PARTITIONED_TABLE &&
			 !COMPAT_PARTITIONED_NOT_VALID)
		add_foreign_key_by_leaf(alter, name, body, columns);
	else
		add_and_validate(alter, name, body);

	/* The server knows that a column of NULLs refers to nothing. */
	alter->is_better |= !constraint->skip_validation && !clause->is_all_null;
}

/* The text of an option that has a list in brackets, if it is at *next. */
static char *
read_option(const SaferPlan *plan, int *next, const char *word)
{
	int first = *next;

	if (!tokens_is(plan->tokens, first, word))
		return "";
	*next = plan_skip_brackets(plan, first + 1);
	return psprintf(" %s", plan_text(plan, first, *next));
}

/* The index that the server would build for a unique or primary key. */
static IndexRecipe
read_key(SaferPlan *plan, const Clause *clause)
{
	const Constraint *constraint = clause->constraint;
	bool is_primary = constraint->contype == CONSTR_PRIMARY;
	const char *nulls =
		constraint->nulls_not_distinct ? " NULLS NOT DISTINCT" : "";
	IndexRecipe recipe = {.is_unique = true,
						  .keys = columns_of(clause, constraint->keys),
						  .label = is_primary ? "pkey" : "key",
						  .kind = is_primary ? "PRIMARY KEY" : "UNIQUE"};
	char *keys = names_join(recipe.keys);
	int next = clause->first;
	char *include;
	char *with;
	char *space = "";
	ListCell *cell;

	next += is_primary ? 2 : 1;
	if (tokens_is(plan->tokens, next, "nulls"))
		next += constraint->nulls_not_distinct ? 3 : 2;
	if (clause->column == NULL)
		next = plan_skip_brackets(plan, next);
	include = read_option(plan, &next, "include");
	with = read_option(plan, &next, "with");
	if (constraint->indexspace != NULL)
	{
		space = psprintf(" TABLESPACE %s", names_quote(constraint->indexspace));
		next = plan_skip_name(plan, next + 3);
	}

	recipe.deferral =
		next < clause->limit ?
			psprintf(" %s", plan_text(plan, next, clause->limit)) :
			"";
	recipe.definition =
		psprintf("(%s)%s%s%s%s", keys, include, nulls, with, space);
	recipe.clause =
		psprintf("%s%s (%s)%s%s%s%s%s", recipe.kind, nulls, keys, include, with,
				 *space != '\0' ? " USING INDEX" : "", space, recipe.deferral);

	recipe.name_parts = is_primary ? NIL : list_copy(recipe.keys);
	foreach(cell, is_primary ? NIL : constraint->including)
		recipe.name_parts = lappend(recipe.name_parts, strVal(lfirst(cell)));
	recipe.name_parts = plan_distinct_names(recipe.name_parts);
	return recipe;
}

/* A primary key makes its columns NOT NULL. */
static void
prepare_primary_key(AlterPlan *alter, List *columns)
{
	ListCell *cell;

	foreach(cell, columns)
	{
		/* With not-null constraints, ONLY asks that of the children too. */
		if (compat_is_not_null(NOT_NULL_TYPE) && !alter->stmt->relation->inh &&
			table_children(alter->table) != NIL &&
			may_hold_nulls(alter, lfirst(cell)))
			alter->plan->abandoned = true;
		prove_not_null(alter, lfirst(cell), false);
	}
}

/*
 * A partitioned table cannot take a key from an index, so it gets an empty one
 * that its partitions' keys are attached to. No other subcommand can use that.
 */
static void
add_partitioned_key(AlterPlan *alter, const IndexRecipe *recipe,
					const char *name, bool is_primary)
{
	ListCell *cell;

	foreach(cell, alter->plan->capture->changes)
		if (((Change *) lfirst(cell))->cls == CLASS_CHANGE_KEY)
			alter->plan->abandoned = true;
	alter->has_late_key = true;
	foreach(cell, is_primary ? recipe->keys : NIL)
	{
		Column *column = table_column(alter->table, lfirst(cell));

		if (column == NULL || !column->not_null ||
			names_contain(alter->checked, lfirst(cell)))
			alter->commands = lappend(alter->commands,
									  psprintf("ALTER COLUMN %s SET NOT NULL",
											   names_quote(lfirst(cell))));
	}
	alter->completion =
		list_concat(alter->completion,
					plan_index_tree(alter->plan, recipe, alter->table, name));
}

/*
 * Where NOT NULL is a constraint, a primary key from an index makes it a
 * table's own. Returns whether the statement would leave an inherited one as it
 * is.
 */
static bool
would_localize_not_null(const Table *table, List *columns)
{
	List *constraints = current_catalog->constraints(table);
	ListCell *cell;

	if (table->relkind == RELKIND_PARTITIONED_TABLE)
		return compat_is_not_null(NOT_NULL_TYPE);
	foreach(cell, constraints)
	{
		TableConstraint *constraint = lfirst(cell);
		List *names = table_column_names(table, constraint->attnums);

		if (!constraint->is_local && names != NIL &&
			names_contain(columns, linitial(names)) &&
			compat_is_not_null(constraint->type))
			return true;
	}
	return false;
}

static void
add_key(AlterPlan *alter, const Clause *clause)
{
	SaferPlan *plan = alter->plan;
	bool is_primary = clause->constraint->contype == CONSTR_PRIMARY;
	IndexRecipe recipe = read_key(plan, clause);
	char *name =
		name_constraint(alter, clause, recipe.name_parts, recipe.label, true);
	char *index = name;

	alter->is_better = true;
	if (is_primary)
	{
		/* The server would refuse a second one. */
		plan->abandoned |=
			table_key(alter->table, NULL) != NIL &&
			capture_find(plan->capture, OP_ADD_KEY, alter->table, NULL) != NULL;
		plan->abandoned |= would_localize_not_null(alter->table, recipe.keys);
		prepare_primary_key(alter, recipe.keys);
	}
	if (alter->table->relkind == RELKIND_PARTITIONED_TABLE)
	{
		add_partitioned_key(alter, &recipe, name, is_primary);
		return;
	}

	/* The key that it replaces has the name until then. */
	if (!plan_index_name_is_free(alter->table, name))
		index = plan_choose_interim_name(plan, alter->table, recipe.name_parts,
										 psprintf("new_%s", recipe.label));
	alter->preparation = lappend(
		alter->preparation, plan_build_index(&recipe, alter->table, index));
	alter->commands =
		lappend(alter->commands, plan_adopt_index(&recipe, name, index));
}

static void
add_key_from_index(AlterPlan *alter, const Clause *clause)
{
	const Constraint *constraint = clause->constraint;
	const char *name =
		constraint->conname ? constraint->conname : constraint->indexname;

	if (constraint->contype == CONSTR_PRIMARY)
		prepare_primary_key(
			alter, table_index_columns(alter->table, constraint->indexname));
	add_command(alter,
				plan_use_name(alter->plan, alter->table, name, false, true),
				plan_text(alter->plan, clause->first, clause->limit));
}

/*
 * Plans the addition of a constraint. Call it in the order in which the server
 * would add them, since that decides their names.
 */
void
alter_add_constraint(AlterPlan *alter, const Clause *clause)
{
	const Constraint *constraint = clause->constraint;
	bool is_key = constraint->contype == CONSTR_PRIMARY ||
				  constraint->contype == CONSTR_UNIQUE;

	if (constraint->contype == CONSTR_NOTNULL)
		add_not_null(alter, clause);
	else if (constraint->contype == CONSTR_CHECK)
		add_check(alter, clause);
	else if (constraint->contype == CONSTR_FOREIGN)
		add_foreign_key(alter, clause);
	else if (is_key && constraint->indexname != NULL)
		add_key_from_index(alter, clause);
	else if (is_key && !compat_without_overlaps(constraint))
		add_key(alter, clause);
	else
		alter->plan->abandoned =
			true; /* only the statement can build its index */
}
