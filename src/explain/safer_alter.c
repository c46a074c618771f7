/*
 * safer_alter.c
 *	  Divides an ALTER TABLE into steps.
 *
 * The subcommands stay in one statement, so that a constraint which replaces
 * another does so at one commit. Each is rewritten to leave its long work to
 * steps before or after that statement. Only when the steps before it need the
 * new columns or types do those get a statement of their own.
 */
#include "postgres.h"

#include "commands/tablecmds.h"

#include "util/compat.h"
#include "util/names.h"
#include "change/scans.h"
#include "explain/safer_plan.h"
#include "explain/simulate.h"

/* A step that alters the plan's table, given the text of its subcommands. */
char *
alter_step(const AlterPlan *alter, const char *format, ...)
{
	StringInfoData step;
	int needed;

	initStringInfo(&step);
	appendStringInfo(&step, "%s ", alter->prefix);
	do
	{
		va_list arguments;

		va_start(arguments, format);
		needed = appendStringInfoVA(&step, format, arguments);
		va_end(arguments);
		enlargeStringInfo(&step, needed);
	} while (needed != 0);
	return step.data;
}

/*
 * Whether a subcommand is quick as it is, and has the same effect wherever the
 * steps put it. Those that the other files rewrite are not asked about.
 */
static bool
is_quick(AlterTableType subtype)
{
	static const AlterTableType quick[] = {
		AT_AddIdentity,		   AT_ClusterOn,		 AT_ColumnDefault,
		AT_DisableRowSecurity, AT_DropCluster,		 AT_DropColumn,
		AT_DropConstraint,	   AT_DropExpression,	 AT_DropIdentity,
		AT_DropNotNull,		   AT_EnableRowSecurity, AT_ReplicaIdentity,
		AT_ResetOptions,	   AT_ResetRelOptions,	 AT_SetCompression,
		AT_SetIdentity,		   AT_SetOptions,		 AT_SetRelOptions,
		AT_SetStatistics,	   AT_SetStorage,
	};

	for (size_t i = 0; i < lengthof(quick); i++)
		if (quick[i] == subtype)
			return true;
	return false;
}

/* Whether the server runs a subcommand before it adds any column. */
static bool
is_drop(const AlterTableCmd *cmd)
{
	return cmd->subtype == AT_DropColumn || cmd->subtype == AT_DropConstraint ||
		   cmd->subtype == AT_DropExpression ||
		   cmd->subtype == AT_DropIdentity || cmd->subtype == AT_DropNotNull ||
		   (cmd->subtype == AT_ColumnDefault && cmd->def == NULL);
}

/* Whether the drops must run with the column subcommands, and not later. */
static bool
drops_come_first(const AlterPlan *alter)
{
	return capture_has_subcommand(alter->stmt, AT_AlterColumnType, NULL) ||
		   (capture_has_subcommand(alter->stmt, AT_AddColumn, NULL) &&
			capture_has_subcommand(alter->stmt, AT_DropColumn, NULL));
}

/* A new column's default comes with it, or new rows would go without. */
static bool
is_column_command(const AlterPlan *alter, const AlterTableCmd *cmd)
{
	if (is_drop(cmd))
		return drops_come_first(alter);
	return cmd->subtype == AT_AlterColumnType ||
		   (cmd->subtype == AT_ColumnDefault &&
			(drops_come_first(alter) || alter_adds_column(alter, cmd->name)));
}

/* A validation needs no more than SHARE UPDATE EXCLUSIVE, if it is alone. */
static void
validate(AlterPlan *alter, const AlterTableCmd *cmd, char *text)
{
	TableConstraint *constraint = table_constraint(alter->table, cmd->name);

	if (AlterTableGetLockLevel(alter->stmt->cmds) <= ShareUpdateExclusiveLock ||
		(constraint != NULL && constraint->is_validated &&
		 !plan_drops_constraint(alter->plan, alter->table, constraint)))
		alter->commands = lappend(alter->commands, text);
	else
	{
		alter->is_better = true;
		alter->completion =
			lappend(alter->completion, alter_step(alter, "%s", text));
	}
}

/* Plans any subcommand but one that adds a column or a constraint. */
static void
plan_subcommand(AlterPlan *alter, const AlterTableCmd *cmd, char *text)
{
	if (cmd->subtype == AT_ValidateConstraint)
	{
		validate(alter, cmd, text);
		return;
	}
	if (cmd->subtype == AT_SetNotNull)
		alter_prove_not_null(alter, cmd->name);
	else if (cmd->subtype != AT_AlterColumnType && !is_quick(cmd->subtype))
		alter->plan->abandoned = true;

	if (is_column_command(alter, cmd))
		alter->column_commands = lappend(alter->column_commands, text);
	else
		alter->commands = lappend(alter->commands, text);
}

/* The server makes not-null constraints, then indexes, and then the rest. */
static int
pass_of(const Clause *clause)
{
	ConstrType type = clause->constraint->contype;

	if (type == CONSTR_NOTNULL)
		return 0;
	if (type == CONSTR_CHECK || type == CONSTR_FOREIGN)
		return 3;
	return clause->constraint->indexname != NULL ? 1 : 2;
}

#define NUM_CLAUSE_PASSES 4

static void
plan_subcommands(AlterPlan *alter)
{
	SaferPlan *plan = alter->plan;
	int first = plan_skip_table(plan, alter->stmt->relation);
	List *of_columns = NIL;
	List *of_table = NIL;
	List *clauses;
	ListCell *cell;

	foreach(cell, alter->stmt->cmds)
	{
		AlterTableCmd *cmd = lfirst(cell);
		int limit = tokens_find(plan->tokens, first, plan->tokens->count, ",");

		Assert(first < limit);
		if (cmd->subtype == AT_AddColumn)
			of_columns = list_concat(
				of_columns,
				alter_add_column(alter, castNode(ColumnDef, cmd->def), first,
								 limit));
		else if (cmd->subtype == AT_AddConstraint)
			of_table = lappend(
				of_table,
				clause_make(plan, castNode(Constraint, cmd->def), NULL, limit));
		else
			plan_subcommand(alter, cmd, plan_text(plan, first, limit));
		first = limit + 1;
	}

	clauses = list_concat(of_columns, of_table);
	for (int pass = 0; pass < NUM_CLAUSE_PASSES; pass++)
		foreach(cell, clauses)
			if (pass_of(lfirst(cell)) == pass)
				alter_add_constraint(alter, lfirst(cell));
}

static List *
append_commands(List *steps, const AlterPlan *alter, List *commands)
{
	if (commands == NIL)
		return steps;
	return lappend(steps, alter_step(alter, "%s", plan_join(commands, ", ")));
}

static List *
assemble(AlterPlan *alter)
{
	List *between = list_concat(alter->backfills, alter->preparation);
	List *steps;
	ListCell *cell;

	if (!alter->is_better)
		return NIL;
	if (between == NIL)
		steps = append_commands(
			NIL, alter, list_concat(alter->column_commands, alter->commands));
	else
	{
		/* A new key must replace the old at one commit, as one lineage. */
		foreach(cell, alter->plan->capture->changes)
			if (((Change *) lfirst(cell))->cls == CLASS_CHANGE_KEY &&
				drops_come_first(alter))
				return NIL;
		steps =
			append_commands(alter->sequences, alter, alter->column_commands);
		steps = list_concat(steps, between);
		steps = append_commands(steps, alter, alter->commands);
	}
	steps = append_commands(steps, alter, alter->check_drops);
	return list_concat(steps, alter->completion);
}

/*
 * Whether the statement reads rows for a reason that no steps can take over: to
 * change a type, or to keep what it drops.
 */
static bool
must_scan(const AlterPlan *alter)
{
	Capture part = *alter->plan->capture;
	List *retypes = NIL;
	ListCell *cell;

	foreach(cell, part.changes)
		if (((Change *) lfirst(cell))->cls == CLASS_REPLACE_COLUMN)
			return true;
	foreach(cell, alter->stmt->cmds)
		if (lfirst_node(AlterTableCmd, cell)->subtype == AT_AlterColumnType)
			retypes = lappend(retypes, lfirst(cell));

	part.footprint = (Footprint){0};
	if (retypes != NIL)
		scans_retype(&part, alter->reached, retypes);
	scans_keeping(&part);
	return plan_scans(&part, NULL);
}

/* Plans an AlterTableStmt. */
List *
plan_alter_table(SaferPlan *plan, Node *statement)
{
	AlterTableStmt *stmt = castNode(AlterTableStmt, statement);
	AlterTableCmd *first = linitial(stmt->cmds);
	AlterPlan alter = {.plan = plan, .stmt = stmt};

	if (stmt->objtype != OBJECT_TABLE)
		return NIL;
	alter.table = table_find(stmt->relation);
	if (alter.table == NULL || !alter.table->governed ||
		!plan_scans(plan->capture, NULL))
		return NIL;
	if (first->subtype == AT_AttachPartition)
		return plan_attach_partition(plan, alter.table,
									 castNode(PartitionCmd, first->def));

	alter.reached =
		stmt->relation->inh ? table_tree(alter.table) : list_make1(alter.table);
	if (!plan_has_old_rows(alter.reached) || must_scan(&alter))
		return NIL;
	alter.prefix =
		psprintf("ALTER TABLE %s%s%s", stmt->missing_ok ? "IF EXISTS " : "",
				 stmt->relation->inh ? "" : "ONLY ", alter.table->qualified);
	plan_subcommands(&alter);
	return assemble(&alter);
}
