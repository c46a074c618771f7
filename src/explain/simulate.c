/*
 * simulate.c
 *	  Runs a statement's simulation, and holds those that fit no other file.
 *
 * The table of statement kinds lists what can be simulated, or is known to
 * change nothing that a verdict depends on. Every other statement is reported
 * as unknown, and leaves everything after it uncertain.
 */
#include "postgres.h"

#include "commands/defrem.h"
#include "commands/extension.h"
#include "nodes/nodeFuncs.h"
#include "tcop/utility.h"

#include "util/compat.h"
#include "catalog/retired.h"
#include "change/kind.h"
#include "change/swap_key.h"
#include "explain/opaque.h"
#include "explain/settings.h"
#include "explain/simulate.h"
#include "explain/uncertain.h"

static void
run_simulation(Node *statement)
{
	StatementStep simulate = kind_of(statement)->simulate;

	(simulate ? simulate : simulate_not_modelled)(statement);
}

/*
 * Changes the sketch as a statement would, given its capture. The statement
 * must outlast the sketch. Returns why it may make changes that its capture
 * does not show, or NULL.
 */
const char *
simulate_statement(Node *statement, const Capture *capture)
{
	Assert(CurrentMemoryContext == sketch->context);
	sketch->capture = capture;
	sketch->unknown = NULL;
	sketch->runs_truncate = false;
	earlier_set_line(sketch->earlier, uncertain_line());
	run_simulation(statement);
	simulate_retiring(capture->changes);
	earlier_note_changes(sketch->earlier, capture->changes);
	settings_check_roles();
	sketch->capture = NULL;
	sketch->has_history |=
		!IsA(statement, VariableSetStmt) && !IsA(statement, TransactionStmt);
	return sketch->unknown;
}

/*
 * Gives the current statement a row of class "unknown"; the first reason stays.
 */
void
simulate_report_unknown(const char *reason)
{
	if (sketch->unknown == NULL)
		sketch->unknown = reason;
}

static void
may_do_anything(const char *reason)
{
	simulate_report_unknown(reason);
	uncertain_add_everything();
}

/* For a statement, or a form of one, whose effects are not known. */
void
simulate_not_modelled(Node *statement)
{
	may_do_anything(psprintf("explain does not model this %s",
							 GetCommandTagName(CreateCommandTag(statement))));
}

/* For a statement that drops, replaces, enables or disables a trigger. */
void
simulate_trigger_change(Oid relid, const char *trigger)
{
	List *guards = guard_list(relid);
	ListCell *cell;

	foreach(cell, guards)
		if (strcmp(((Guard *) lfirst(cell))->name, trigger) == 0)
			simulate_report_unknown(
				psprintf("it may fail: trigger \"%s\" guards a retired column",
						 trigger));
}

/* Simulates a CreateTrigStmt. */
void
simulate_create_trigger(Node *statement)
{
	CreateTrigStmt *stmt = castNode(CreateTrigStmt, statement);

	sketch->trigger_functions =
		lappend(sketch->trigger_functions, strVal(llast(stmt->funcname)));
	if (stmt->replace)
		simulate_trigger_change(sketch_find_table(stmt->relation),
								stmt->trigname);
}

/* For a statement that changes nothing that a verdict depends on. */
void
simulate_nothing(Node *statement)
{
}

static bool
collect_column_names(Node *node, void *names)
{
	if (node == NULL)
		return false;
	if (IsA(node, ColumnRef) &&
		IsA(llast(((ColumnRef *) node)->fields), String))
		*(List **) names = lappend(*(List **) names,
								   strVal(llast(((ColumnRef *) node)->fields)));
	return raw_expression_tree_walker(node, collect_column_names, names);
}

static void
note_assignments(Node *query, const RangeVar *relation, List *targets)
{
	Table *table = targets ? table_get(sketch_find_table(relation)) : NULL;
	List *read = NIL;
	ListCell *cell;

	if (table == NULL)
		return;
	(void) collect_column_names(query, &read);

	/* The sketch does not know what a view's columns stand for. */
	if (table->relkind == RELKIND_VIEW)
		earlier_note_unseen_update(sketch->earlier);
	else
		foreach(cell, targets)
		{
			const char *column = lfirst_node(ResTarget, cell)->name;

			earlier_note_update(sketch->earlier, table, column, read);
			swap_key_note_update(sketch->earlier, table, column);
		}
}

/*
 * If a node of a raw query is an UPDATE, a MERGE or an INSERT with ON CONFLICT,
 * notes the columns that it sets.
 */
void
simulate_assignments(Node *node)
{
	ListCell *cell;

	if (IsA(node, UpdateStmt))
		note_assignments(node, ((UpdateStmt *) node)->relation,
						 ((UpdateStmt *) node)->targetList);
	else if (IsA(node, InsertStmt) && ((InsertStmt *) node)->onConflictClause)
		note_assignments(node, ((InsertStmt *) node)->relation,
						 ((InsertStmt *) node)->onConflictClause->targetList);
	else if (IsA(node, MergeStmt))
		foreach(cell, ((MergeStmt *) node)->mergeWhenClauses)
		{
			MergeWhenClause *clause = lfirst_node(MergeWhenClause, cell);

			if (clause->commandType == CMD_UPDATE)
				note_assignments(node, ((MergeStmt *) node)->relation,
								 clause->targetList);
		}
}

/* Simulates SELECT, INSERT, UPDATE, DELETE or MERGE. */
void
simulate_query(Node *statement)
{
	SelectStmt *first =
		IsA(statement, SelectStmt) ? (SelectStmt *) statement : NULL;

	while (first != NULL && first->larg != NULL)
		first = first->larg;
	if (first != NULL && first->intoClause != NULL)
	{
		CreateTableAsStmt *create = makeNode(CreateTableAsStmt);

		create->into = first->intoClause;
		create->query = statement;
		create->objtype = OBJECT_TABLE;
		simulate_create_as((Node *) create);
	}
	else
		opaque_run_calls(statement);
}

/* Simulates a CopyStmt, which may have a query. */
void
simulate_copy(Node *statement)
{
	opaque_run_calls(castNode(CopyStmt, statement)->query);
}

/* Simulates a DeclareCursorStmt, as if its rows were all fetched at once. */
void
simulate_cursor(Node *statement)
{
	opaque_run_calls(castNode(DeclareCursorStmt, statement)->query);
}

/* Simulates an ExplainStmt, which with ANALYZE runs its statement. */
void
simulate_explain(Node *statement)
{
	ExplainStmt *stmt = castNode(ExplainStmt, statement);
	bool runs = false;
	ListCell *cell;

	foreach(cell, stmt->options)
		if (strcmp(lfirst_node(DefElem, cell)->defname, "analyze") == 0)
			runs = defGetBoolean(lfirst(cell));
	if (runs)
		run_simulation(stmt->query);
}

/* An ExecuteStmt cannot be simulated. */
void
simulate_execute(Node *statement)
{
	may_do_anything("a prepared statement may call a function that runs DDL");
}

/* What the gate remembers of a transaction, as it was at a SAVEPOINT. */
typedef struct Savepoint
{
	const char *name;
	Earlier *earlier;
	int conversions;
} Savepoint;

static void
set_savepoint(const char *name)
{
	Savepoint *savepoint = palloc(sizeof(Savepoint));

	*savepoint = (Savepoint){name, earlier_copy(sketch->earlier),
							 list_length(sketch->conversions)};
	sketch->savepoints = lappend(sketch->savepoints, savepoint);
}

/* Ends a savepoint and all later ones. NULL if the script has not set it. */
static Savepoint *
release_savepoint(const char *name)
{
	for (int i = list_length(sketch->savepoints) - 1; i >= 0; i--)
	{
		Savepoint *savepoint = list_nth(sketch->savepoints, i);

		if (strcmp(savepoint->name, name) == 0)
		{
			sketch->savepoints = list_truncate(sketch->savepoints, i);
			return savepoint;
		}
	}
	return NULL;
}

static void
roll_back_to(const char *name)
{
	Savepoint *savepoint = release_savepoint(name);

	if (savepoint == NULL)
		return;
	sketch->earlier = savepoint->earlier;
	sketch->conversions =
		list_truncate(sketch->conversions, savepoint->conversions);
	set_savepoint(name);
}

static void
forget_transaction(void)
{
	sketch->earlier = earlier_copy(NULL);
	sketch->conversions = sketch->savepoints = NIL;
	sketch->transaction++;
}

static void
commit(void)
{
	ListCell *cell;

	foreach(cell, sketch->tables)
	{
		SketchTable *table = lfirst(cell);

		if (table->is_new && table->drops_on_commit)
			simulate_drop_object(RelationRelationId, table->table.relid, 0);
		table->is_new = false;
	}
	forget_transaction();
	sketch->has_committed = true;
	settings_commit();
}

/*
 * Simulates a TransactionStmt. The sketch's catalog cannot go back to an
 * earlier state. What the gate remembers can, so that propose() asks for what
 * is needed.
 */
void
simulate_transaction(Node *statement)
{
	TransactionStmt *stmt = castNode(TransactionStmt, statement);

	switch (stmt->kind)
	{
		case TRANS_STMT_BEGIN:
		case TRANS_STMT_START:
			break;
		case TRANS_STMT_SAVEPOINT:
			set_savepoint(stmt->savepoint_name);
			break;
		case TRANS_STMT_RELEASE:
			(void) release_savepoint(stmt->savepoint_name);
			break;
		case TRANS_STMT_COMMIT:
			commit();
			break;
		case TRANS_STMT_ROLLBACK:
		case TRANS_STMT_ROLLBACK_TO:
			if (stmt->kind == TRANS_STMT_ROLLBACK)
				forget_transaction();
			else
				roll_back_to(stmt->savepoint_name);
			may_do_anything("explain does not model what a rollback undoes");
			break;
		default:
			simulate_not_modelled(statement);
	}
}

/* Simulates a CreateSchemaStmt, unless it has statements inside it. */
void
simulate_create_schema(Node *statement)
{
	CreateSchemaStmt *stmt = castNode(CreateSchemaStmt, statement);

	/*
	 * It is named after CURRENT_USER or the like, who need not be the caller.
	 */
	if (stmt->schemaname == NULL &&
		stmt->authrole->roletype != ROLESPEC_CSTRING)
	{
		simulate_not_modelled(statement);
		return;
	}
	(void) sketch_creation_schema(stmt->schemaname ? stmt->schemaname :
													 stmt->authrole->rolename);
	if (stmt->schemaElts != NIL)
		may_do_anything(
			"explain does not model the statements inside CREATE SCHEMA");
}

/*
 * Invents a relation for a CREATE statement. With IF NOT EXISTS, returns NULL
 * if there is one. Otherwise one that has the name must have been dropped
 * unseen, as a view can be.
 */
SketchTable *
simulate_new_relation(const RangeVar *name, char relkind, bool if_not_exists)
{
	Oid namespace = name->relpersistence == RELPERSISTENCE_TEMP ?
						sketch->temp_namespace :
						sketch_creation_schema(name->schemaname);
	Table *existing = table_get(sketch_find_table_in(namespace, name->relname));
	SketchTable *added;

	if (if_not_exists)
	{
		uncertain_check_name(name->relname);
		if (existing != NULL && existing->relkind != relkind &&
			!table_is_table(existing))
			uncertain_add_name(name->relname);
		if (existing != NULL)
			return NULL;
	}
	added = sketch_add_table(namespace, name->relname, relkind);
	added->table.is_unlogged = name->relpersistence == RELPERSISTENCE_UNLOGGED;
	return added;
}

static bool
depend_on_sources(Node *node, void *view)
{
	if (node == NULL)
		return false;
	if (IsA(node, RangeVar))
		sketch_depend(view,
					  cascade_address(RelationRelationId,
									  sketch_find_table((RangeVar *) node), 0),
					  DEPENDENCY_NORMAL);
	return raw_expression_tree_walker(node, depend_on_sources, view);
}

/*
 * Makes an invented view go with the relations in its raw query, which frees
 * its name. Which of their columns it reads is not known.
 */
void
simulate_view_query(const SketchTable *view, Node *query)
{
	(void) depend_on_sources(
		query, cascade_address(RelationRelationId, view->table.relid, 0));
}

/*
 * Simulates a ViewStmt. One that replaces a view changes only what that shows.
 */
void
simulate_create_view(Node *statement)
{
	ViewStmt *stmt = castNode(ViewStmt, statement);
	SketchTable *view =
		simulate_new_relation(stmt->view, RELKIND_VIEW, stmt->replace);

	if (view != NULL)
		simulate_view_query(view, stmt->query);
	simulate_view_reads(
		view ? view->table.relid : sketch_find_table(stmt->view), stmt);
}

/* OWNED BY makes a sequence go with a column, or with NONE stop doing so. */
static void
set_sequence_owner(Oid sequence, List *options)
{
	List *names = NIL;
	Table *table;
	Column *column;
	ListCell *cell;

	foreach(cell, options)
		if (strcmp(lfirst_node(DefElem, cell)->defname, "owned_by") == 0)
			names = defGetQualifiedName(lfirst(cell));
	if (names == NIL || !OidIsValid(sequence))
		return;
	(void) sketch_forget(RelationRelationId, sequence, 0, RelationRelationId,
						 InvalidOid, DEPENDENCY_AUTO);
	if (list_length(names) == 1)
		return;

	table = table_find(makeRangeVarFromNameList(
		list_truncate(list_copy(names), list_length(names) - 1)));
	column = table ? table_column(table, strVal(llast(names))) : NULL;
	if (column == NULL)
		uncertain_add_dependencies();
	else
		sketch_depend(
			cascade_address(RelationRelationId, sequence, 0),
			cascade_address(RelationRelationId, table->relid, column->attnum),
			DEPENDENCY_AUTO);
}

/* Simulates a CreateSeqStmt. */
void
simulate_create_sequence(Node *statement)
{
	CreateSeqStmt *stmt = castNode(CreateSeqStmt, statement);
	SketchTable *sequence = simulate_new_relation(
		stmt->sequence, RELKIND_SEQUENCE, stmt->if_not_exists);

	if (sequence != NULL)
		set_sequence_owner(sequence->table.relid, stmt->options);
}

/* Simulates an AlterSeqStmt. */
void
simulate_alter_sequence(Node *statement)
{
	AlterSeqStmt *stmt = castNode(AlterSeqStmt, statement);

	set_sequence_owner(sketch_find_table(stmt->sequence), stmt->options);
}

/* Simulates a CreateExtensionStmt. Its tables are not governed, but its types
 * count. */
void
simulate_create_extension(Node *statement)
{
	sketch_note_line(&sketch->made_unseen_types);
}

/* An AlterExtensionStmt cannot be simulated. */
void
simulate_update_extension(Node *statement)
{
	may_do_anything("an extension's update script is judged as it runs");
}

/* Simulates an AlterExtensionContentsStmt, if it adds a table to an extension
 * that is in the catalog. */
void
simulate_extension_member(Node *statement)
{
	AlterExtensionContentsStmt *stmt =
		castNode(AlterExtensionContentsStmt, statement);
	const Table *table = sketch->capture->table;
	Oid extension = get_extension_oid(stmt->extname, true);

	if (table == NULL || !OidIsValid(extension))
		simulate_not_modelled(statement);
	else
		sketch_depend(cascade_address(RelationRelationId, table->relid, 0),
					  cascade_address(ExtensionRelationId, extension, 0),
					  DEPENDENCY_EXTENSION);
}
