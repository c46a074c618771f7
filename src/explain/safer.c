/*
 * safer.c
 *	  Steps that give a statement's result, and block the application less.
 *
 * This file decides whether a statement gets steps, and writes them out. The
 * other safer*.c files plan them. All read the catalog as the script's earlier
 * statements would leave it, and abandon the plan at the first doubt.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/pg_trigger.h"
#include "parser/parser.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/guc.h"

#include "util/compat.h"
#include "catalog/proof.h"
#include "explain/safer_plan.h"
#include "explain/settings.h"
#include "explain/uncertain.h"

/* Returns a statement's steps, or NIL if there is nothing to gain. */
typedef List *(*Planner)(SaferPlan *plan, Node *statement);

/* The arguments of plan_read_relation(). */
typedef struct RelationRead
{
	Oid relid;
	void (*read)(Relation, void *);
	void *argument;
} RelationRead;

/* The settings that a script can change, and that give its text a meaning. */
static const char *const carried[] = {"search_path", "timezone"};

/*
 * Starts a script, before any of its settings apply. The current memory context
 * must outlast the script.
 */
SaferHistory *
safer_begin(void)
{
	SaferHistory *history = palloc0(sizeof(SaferHistory));

	for (size_t i = 0; i < lengthof(carried); i++)
		history->settings =
			lappend(history->settings,
					pstrdup(GetConfigOption(carried[i], false, false)));
	return history;
}

/* Notes that a step makes a change which the gate will judge. */
void
plan_add_change(SaferPlan *plan, ChangeClass cls, List *reached)
{
	Change *change = change_make(cls, OP_UNKNOWN, linitial(reached), NULL);

	change->reached = reached;
	plan->changes = lappend(plan->changes, change);
}

/* Whether any of some Tables has rows that other sessions could be using. */
bool
plan_has_old_rows(List *tables)
{
	ListCell *cell;

	foreach(cell, tables)
	{
		const Table *table = lfirst(cell);

		if ((table->relkind == RELKIND_RELATION ||
			 table->relkind == RELKIND_MATVIEW) &&
			!table->is_temporary && !table_is_new(table))
			return true;
	}
	return false;
}

/* Whether a statement reads old rows of a table, or given NULL, of any. */
bool
plan_scans(const Capture *capture, const Table *table)
{
	ListCell *cell;

	foreach(cell, capture->footprint.accesses)
	{
		const TableAccess *access = lfirst(cell);

		if ((table == NULL || access->table->relid == table->relid) &&
			plan_has_old_rows(access->scanned))
			return true;
	}
	return false;
}

/*
 * Abandons the plan unless whoever may alter a parent may also name one of its
 * partitions in a step. The statement itself reaches it with no such right.
 */
void
plan_require_rights(SaferPlan *plan, const Table *parent,
					const Table *partition)
{
	Oid role = has_privs_of_role(sketch->role, parent->owner) ? sketch->role :
																parent->owner;

	if (partition->relkind == RELKIND_FOREIGN_TABLE ||
		!has_privs_of_role(role, partition->owner) ||
		(partition->namespace != parent->namespace &&
		 !current_catalog->owns_schema(partition->namespace, role) &&
		 !sketch_may_use_schema(partition->namespace, role)))
		plan->abandoned = true;
}

/* Its subtransaction gives the lock back. */
static void
read_relation(void *argument)
{
	const RelationRead *request = argument;
	Relation rel = NULL;

	if (ConditionalLockRelationOid(request->relid, AccessShareLock))
		rel = try_relation_open(request->relid, NoLock);
	if (rel == NULL)
		return;
	request->read(rel, request->argument);
	relation_close(rel, NoLock);
}

/*
 * Calls a function with a table's real relation, unless the table is busy or
 * only sketched. An error that proof_attempt() accepts just ends the call.
 */
void
plan_read_relation(const Table *table, void (*read)(Relation, void *),
				   void *argument)
{
	RelationRead request = {table->relid, read, argument};

	(void) proof_attempt(read_relation, &request);
}

/* The change of a class that the statement itself makes, or NULL. */
static const Change *
own_change(const SaferPlan *plan, ChangeClass cls)
{
	ListCell *cell;

	foreach(cell, plan->capture->changes)
		if (((Change *) lfirst(cell))->cls == cls)
			return lfirst(cell);
	return NULL;
}

/* Whether the gate would be no stricter with a step than with the statement. */
static bool
passes_gate(const SaferPlan *plan)
{
	ListCell *cell;

	if (plan->changes != NIL)
		policy_judge(sketch->policy, plan->changes);
	foreach(cell, plan->changes)
	{
		const Change *change = lfirst(cell);
		const Change *own = own_change(plan, change->cls);

		if (change->action > (own ? own->action : ACTION_ALLOW))
			return false;
	}
	return true;
}

static void
append_setting(StringInfo script, const char *name, const char *value)
{
	appendStringInfo(script, "SELECT pg_catalog.set_config(%s, %s, false);\n",
					 quote_literal_cstr(name), quote_literal_cstr(value));
}

/*
 * The steps run under the settings that the script has given the statement, and
 * leave those that its next commit would.
 */
static char *
write_script(const SaferHistory *history, List *steps)
{
	StringInfoData script;
	StringInfoData ending;

	initStringInfo(&script);
	initStringInfo(&ending);
	for (size_t i = 0; i < lengthof(carried); i++)
	{
		char *value = pstrdup(GetConfigOption(carried[i], false, false));
		const char *lasting = settings_after_commit(carried[i]);
		bool is_local = strcmp(value, lasting) != 0;

		if (is_local || strcmp(value, list_nth(history->settings, i)) != 0)
			append_setting(&script, carried[i], value);
		if (is_local)
			append_setting(&ending, carried[i], lasting);
	}
	appendStringInfo(&script, "%s;\n%s", plan_join(steps, ";\n"), ending.data);
	return pnstrdup(script.data, script.len - 1);
}

static Planner
planner_for(const Node *statement)
{
	if (IsA(statement, AlterTableStmt))
		return plan_alter_table;
	if (IsA(statement, IndexStmt))
		return plan_create_index;
	if (IsA(statement, ReindexStmt))
		return plan_reindex;
	if (IsA(statement, DropStmt) &&
		((const DropStmt *) statement)->removeType == OBJECT_INDEX)
		return plan_drop_index;
	return NULL;
}

/*
 * The table on which a statement may change what an UPDATE does, or who may run
 * one; or NULL.
 */
static const RangeVar *
changes_updates_of(const Node *statement)
{
	const CreateTrigStmt *trigger = (const CreateTrigStmt *) statement;
	const RuleStmt *rule = (const RuleStmt *) statement;
	const AlterTableStmt *alter = (const AlterTableStmt *) statement;

	if (IsA(statement, CreateTrigStmt) && TRIGGER_FOR_UPDATE(trigger->events))
		return trigger->relation;
	if (IsA(statement, RuleStmt) && rule->event == CMD_UPDATE)
		return rule->relation;
	if (IsA(statement, AlterTableStmt) &&
		(capture_has_subcommand(alter, AT_ForceRowSecurity, NULL) ||
		 capture_has_subcommand(alter, AT_ChangeOwner, NULL)))
		return alter->relation;
	return NULL;
}

/* The sketch does not follow privileges, or what a function does. */
static bool
may_take_rights(const Node *statement)
{
	if (IsA(statement, GrantStmt))
		return !((const GrantStmt *) statement)->is_grant;

	/* ALTER TABLE takes a sequence too, and a table takes its own along. */
	if (IsA(statement, AlterTableStmt))
		return capture_has_subcommand((const AlterTableStmt *) statement,
									  AT_ChangeOwner, NULL);
	return IsA(statement, GrantRoleStmt) || IsA(statement, AlterRoleStmt) ||
		   IsA(statement, AlterOwnerStmt) ||
		   IsA(statement, AlterFunctionStmt) ||
		   IsA(statement, CreateFunctionStmt);
}

static void
note_history(SaferHistory *history, const Node *statement, List *names)
{
	const RangeVar *changed = changes_updates_of(statement);
	MemoryContext old = MemoryContextSwitchTo(sketch->context);
	ListCell *cell;

	if (changed != NULL)
		history->unfillable =
			lappend_oid(history->unfillable, sketch_find_table(changed));
	history->changed_publications |= IsA(statement, CreatePublicationStmt) ||
									 IsA(statement, AlterPublicationStmt);
	history->changed_default_privileges |=
		IsA(statement, AlterDefaultPrivilegesStmt);
	history->may_have_lost_rights |= may_take_rights(statement);

	/* The first name is that of the index itself, which the sketch has. */
	for_each_from(cell, IsA(statement, IndexStmt) ? names : NIL, 1)
	{
		PlannedName *copy = palloc(sizeof(PlannedName));

		*copy = *(PlannedName *) lfirst(cell);
		copy->name = pstrdup(copy->name);
		history->index_names = lappend(history->index_names, copy);
	}
	MemoryContextSwitchTo(old);
}

/*
 * A script for psql that gives a statement's result and blocks less, or NULL.
 * Call it for each statement in turn, before that is simulated.
 */
char *
safer_steps(SaferHistory *history, const ScriptStatement *statement,
			Prediction prediction)
{
	Planner planner = planner_for(statement->tree);
	SaferPlan plan = {.history = history, .capture = prediction.capture};
	List *steps = NIL;

	if (planner != NULL && prediction.capture->failure == NULL &&
		!prediction.capture->footprint.is_refused &&
		prediction.uncertain_since == 0 &&
		prediction.footprint_uncertain_since == 0)
	{
		/* Parsed alone, the tree has its locations in the statement's text. */
		List *parsed = raw_parser(statement->text, RAW_PARSE_DEFAULT);

		plan.tokens = tokens_scan(statement->text);
		steps = planner(&plan, linitial_node(RawStmt, parsed)->stmt);
	}
	note_history(history, statement->tree, plan.names);

	if (steps == NIL || plan.abandoned || uncertain_cause() != 0 ||
		!passes_gate(&plan))
		return NULL;
	return write_script(history, steps);
}
