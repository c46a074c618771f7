/*
 * predict.c
 *	  The gate's verdict on one statement of a script, from the sketch.
 *
 * The verdict is that of the gate's own capture and policy. What is here allows
 * for the things that the sketch does not hold.
 */
#include "postgres.h"

#include "catalog/pg_attrdef.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_rewrite.h"
#include "miscadmin.h"

#include "util/compat.h"
#include "change/scans.h"
#include "change/swap.h"
#include "gate/hosts.h"
#include "explain/blocking.h"
#include "explain/predict.h"
#include "explain/simulate.h"
#include "explain/uncertain.h"

/* Whether nothing that a table needs can depend on an object of this type. */
static bool
is_leaf(ObjectType type)
{
	return type == OBJECT_TRIGGER || type == OBJECT_POLICY ||
		   type == OBJECT_RULE;
}

static bool
is_relation(ObjectType type)
{
	return type == OBJECT_TABLE || type == OBJECT_INDEX ||
		   type == OBJECT_VIEW || type == OBJECT_MATVIEW ||
		   type == OBJECT_FOREIGN_TABLE;
}

/* Whether a statement is no change, whatever state the database is in. */
static bool
is_never_a_change(const Node *statement)
{
	const DropStmt *drop = (const DropStmt *) statement;
	ListCell *cell;

	if (IsA(statement, DropStmt))
		return is_leaf(drop->removeType) ||
			   (drop->behavior == DROP_RESTRICT &&
				drop->removeType != OBJECT_TABLE &&
				drop->removeType != OBJECT_INDEX &&
				drop->removeType != OBJECT_EXTENSION);
	if (!IsA(statement, AlterTableStmt))
		return false;
	foreach(cell, ((const AlterTableStmt *) statement)->cmds)
		if (!capture_ignores_subcommand(
				lfirst_node(AlterTableCmd, cell)->subtype))
			return false;
	return true;
}

/* Whether a statement acts on tables that it finds by their dependencies. */
static bool
reaches_unnamed(const Node *statement)
{
	ListCell *cell;

	if (IsA(statement, DropStmt))
		return ((const DropStmt *) statement)->behavior == DROP_CASCADE &&
			   !is_leaf(((const DropStmt *) statement)->removeType);
	if (IsA(statement, RenameStmt))
		return ((const RenameStmt *) statement)->renameType == OBJECT_SCHEMA;
	if (IsA(statement, AlterEnumStmt))
		return ((const AlterEnumStmt *) statement)->oldVal != NULL;
	if (IsA(statement, AlterTableStmt))
		foreach(cell, ((const AlterTableStmt *) statement)->cmds)
			if (lfirst_node(AlterTableCmd, cell)->subtype == AT_DropColumn &&
				((const AlterTableStmt *) statement)->objtype == OBJECT_TYPE)
				return true;
	return IsA(statement, DropOwnedStmt);
}

/* The line that gave a column a type of which only the name is known, or 0. */
static int
assumed_since(const SketchTable *table, Oid type)
{
	SketchType *sketched = sketch_type(type_innermost(type));

	if (type == UNKNOWNOID && table != NULL)
		return table->unseen_columns;
	return sketched ? sketched->assumed : 0;
}

/* A constraint can only be added if the columns that it names are there. */
static void
assume_constrained_columns(SketchTable *table, Constraint *constraint)
{
	MemoryContext old = MemoryContextSwitchTo(sketch->context);
	List *names = column_names_in(constraint->raw_expr);
	List *keys = list_concat_copy(constraint->keys, constraint->including);
	ListCell *cell;

	foreach(cell, list_concat(keys, constraint->fk_attrs))
		names = lappend(names, strVal(lfirst(cell)));
	foreach(cell, names)
		if (sketch_column(table, lfirst(cell)) == NULL)
			column_add_unseen(table, lfirst(cell));
	MemoryContextSwitchTo(old);
}

/* Allows for columns and types of which little or nothing is known. */
static void
prepare_subcommand(const Table *table, AlterTableCmd *cmd)
{
	SketchTable *sketched = sketch_table(table->relid);
	int unseen_columns = sketched ? sketched->unseen_columns : 0;
	Column *column = cmd->name ? table_column(table, cmd->name) : NULL;

	if (cmd->subtype == AT_AddConstraint && unseen_columns != 0)
		assume_constrained_columns(sketched, castNode(Constraint, cmd->def));
	if (cmd->missing_ok &&
		(cmd->subtype == AT_AddColumn || cmd->subtype == AT_DropColumn))
		uncertain_rely_on(unseen_columns);

	/*
	 * Which columns a new view reads is not known, so nor is what goes with it.
	 */
	if (cmd->behavior == DROP_CASCADE && sketch->stored_view != 0)
	{
		uncertain_rely_on(sketch->stored_view);
		uncertain_add_everything();
	}
	if (column == NULL)
		return;

	if (cmd->subtype == AT_DropColumn && column->type.oid == UNKNOWNOID)
		uncertain_rely_on(unseen_columns);
	if (cmd->subtype == AT_AlterColumnType)
	{
		uncertain_rely_on(assumed_since(sketched, column->type.oid));
		if (sketch->made_unseen_types != 0)
			uncertain_rely_on(assumed_since(
				NULL, type_find(castNode(ColumnDef, cmd->def)->typeName).oid));
	}
}

/* A copy of a statement that follows others, fit to be captured. */
static Node *
prepare(Node *statement)
{
	Node *copy = copyObject(statement);

	if (reaches_unnamed(copy))
		uncertain_check_dependencies();

	if (IsA(copy, AlterTableStmt))
	{
		AlterTableStmt *stmt = (AlterTableStmt *) copy;
		Table *table = table_find(stmt->relation);
		ListCell *cell;

		foreach(cell, table ? stmt->cmds : NIL)
			prepare_subcommand(table, lfirst(cell));
	}
	else if (IsA(copy, DropStmt))
	{
		DropStmt *stmt = (DropStmt *) copy;

		/* The sketch lacks some indexes, such as those of new partitions. */
		stmt->missing_ok |= stmt->removeType != OBJECT_TABLE;
		if (reaches_unnamed(copy) && !is_relation(stmt->removeType))
			uncertain_rely_on(sketch->tied_column);
	}
	else if (IsA(copy, RenameStmt))
		((RenameStmt *) copy)->missing_ok |=
			((RenameStmt *) copy)->renameType == OBJECT_INDEX;
	else if (IsA(copy, DropOwnedStmt))
		uncertain_rely_on(uncertain_line()); /* owners are not simulated */
	return copy;
}

static bool
forget_needs_of(Oid classid, Oid oid, int subid)
{
	return sketch_forget(classid, oid, subid, InvalidOid, InvalidOid,
						 DEPENDENCY_NORMAL);
}

/*
 * Takes it that an earlier statement has dropped or replaced an object that is
 * in the way, if the sketch would not show that. Returns whether it did.
 */
static bool
assume_out_of_way(const ObjectAddress *blocker, bool whatever_it_is)
{
	Oid classid = blocker->classId;
	Table *relation =
		classid == RelationRelationId ? table_get(blocker->objectId) : NULL;

	/* A view in the catalog depends on things through its rule. */
	if (relation != NULL && (relation->relkind == RELKIND_VIEW ||
							 relation->relkind == RELKIND_MATVIEW))
	{
		List *rows = cascade_dependents(classid, relation->relid, 0);
		bool found =
			sketch_forget(classid, relation->relid, 0, RelationRelationId,
						  InvalidOid, DEPENDENCY_NORMAL);
		ListCell *cell;

		foreach(cell, rows)
		{
			Form_pg_depend row = lfirst(cell);

			if (row->classid == RewriteRelationId &&
				row->deptype == DEPENDENCY_INTERNAL)
				found |= forget_needs_of(row->classid, row->objid, 0);
		}
		return found;
	}

	if (!whatever_it_is &&
		(classid == RelationRelationId || classid == TypeRelationId ||
		 classid == ConstraintRelationId || classid == AttrDefaultRelationId))
		return false;
	return forget_needs_of(classid, blocker->objectId, blocker->objectSubId);
}

static Capture *
capture_after_others(Node *statement, Oid role)
{
	for (;;)
	{
		Capture *capture = capture_catching(statement, role, sketch->earlier);
		bool trusting = uncertain_cause() != 0 || is_never_a_change(statement);
		MemoryContext old = MemoryContextSwitchTo(sketch->context);
		bool retry = false;
		ListCell *cell;

		foreach(cell, capture->blockers)
			retry |= assume_out_of_way(lfirst(cell), trusting);
		MemoryContextSwitchTo(old);
		if (!retry)
			return capture;
		CHECK_FOR_INTERRUPTS();
	}
}

/*
 * The gate passes over an earlier column that a mapping has used or an UPDATE
 * has set. We cannot know what will be approved, nor follow all code.
 */
static void
check_replacements(const Capture *capture)
{
	ListCell *cell;

	foreach(cell, capture->changes)
	{
		const EarlierColumn *half = ((Change *) lfirst(cell))->earlier;

		if (half == NULL)
			continue;
		uncertain_doubt_verdict(
			earlier_marked_at(sketch->earlier, half, MARK_GUESSED));
		uncertain_doubt_verdict(
			earlier_marked_at(sketch->earlier, half, MARK_MAYBE_UPDATED));
	}
}

static void
find_footprint(void *capture)
{
	long_lock_judge(capture, sketch->policy);
	blocking_complete(capture);
}

/* The line that puts the statement's changes in doubt, or 0. */
static int
find_uncertainty(Node *statement, const Capture *capture)
{
	if (is_never_a_change(statement))
		return 0;

	/* If it gets through after all, we don't know what it will have done. */
	if (capture->failure != NULL)
		uncertain_rely_on(uncertain_line());
	if (uncertain_cause() != 0 && reaches_unnamed(statement))
		uncertain_add_everything();
	if (uncertain_cause() == 0 && capture->changes != NIL)
		return uncertain_doubt();
	return uncertain_cause();
}

/*
 * What the gate would make of a statement, if the script's role ran it on the
 * database that the sketch shows. For a script's first statement, the server's
 * errors are raised; later ones become the capture's failure.
 */
Prediction
predict(Node *statement)
{
	/* For ownership checks only. */
	Oid owner = sketch->is_survey ? BOOTSTRAP_SUPERUSERID : sketch->role;
	Prediction prediction;
	Capture *capture;

	if (sketch->has_history)
		capture = capture_after_others(prepare(statement), owner);
	else
		capture =
			capture_statement(copyObject(statement), owner, sketch->earlier);
	capture_split_renames(capture);
	if (capture->changes != NIL)
		policy_judge(sketch->policy, capture->changes);
	swap_excuse(capture->changes, sketch->earlier, sketch->policy, false);
	hosts_foresee(capture, sketch->policy);
	check_replacements(capture);

	prediction.capture = capture;
	prediction.uncertain_since = find_uncertainty(statement, capture);
	prediction.footprint_uncertain_since =
		uncertain_apart(find_footprint, capture);
	capture->role = sketch->role;
	return prediction;
}
