/*
 * act.c
 *	  Carries out the verdict on a statement that is going to run.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/pg_class.h"
#include "catalog/pg_constraint.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"

#include "util/compat.h"
#include "util/store.h"
#include "catalog/conversion.h"
#include "rebuild/views.h"
#include "kept/kept.h"
#include "gate/approval.h"
#include "gate/frame.h"
#include "gate/sequence.h"
#include "gate/share.h"

/* Tell the backstop that what a change drops may really go. */
static void
permit(Frame *frame, const Change *change)
{
	ListCell *cell;

	foreach(cell, change->reached)
	{
		Table *table = lfirst(cell);

		frame->permitted = lappend(
			frame->permitted,
			cascade_address(
				RelationRelationId, table->relid,
				change->column ? get_attnum(table->relid, change->column) : 0));
	}
}

static ChangeOutcome
outcome_of_drop(const Frame *frame, const Change *change)
{
	if (change->operation == OP_DROP_TABLE)
		return change->action == ACTION_ALLOW ? OUTCOME_APPLIED :
												OUTCOME_ARCHIVED;

	/* A virtual column has no values of its own. */
	if (compat_is_virtual(
			table_column(change->table, change->column)->generated))
		return OUTCOME_APPLIED;
	if (mapping_reads(frame, change))
		return OUTCOME_RETIRED;
	if (change->action != ACTION_ALLOW && !change_archives_column(change))
		return OUTCOME_RETIRED;
	if (change->can_retire && approval_awaits_column(change, GetUserId()))
		return OUTCOME_RETIRED;
	return change->action == ACTION_ALLOW ? OUTCOME_APPLIED : OUTCOME_ARCHIVED;
}

static bool
alters_values(const Change *change)
{
	return (change->cls == CLASS_NARROW_TYPE ||
			change->cls == CLASS_CONVERT_TYPE) &&
		   change->action != ACTION_ALLOW;
}

/*
 * Of two subcommands that convert one column, each reads the old row and only
 * the last one's result is stored.
 */
static bool
is_overridden(List *changes, const Change *change)
{
	const Change *last = change;
	ListCell *cell;

	foreach(cell, changes)
	{
		Change *other = lfirst(cell);

		if (other->operation == OP_ALTER_TYPE &&
			other->table->relid == change->table->relid &&
			strcmp(other->column, change->column) == 0)
			last = other;
	}
	return change->operation == OP_ALTER_TYPE && last != change;
}

/* A statement that drops two attributes of a column's type alters it once. */
static void
keep_altered(Frame *frame, Change *change)
{
	ValueCopy *copy;
	ListCell *cell;

	foreach(cell, frame->capture->changes)
	{
		Change *earlier = lfirst(cell);

		if (change->operation == OP_DROP_ATTRIBUTE &&
			earlier->operation == OP_DROP_ATTRIBUTE && earlier->kept_id != 0 &&
			earlier->table->relid == change->table->relid &&
			strcmp(earlier->column, change->column) == 0)
			return;
	}
	copy = values_keep_altered(change);
	if (copy != NULL)
		frame->copies = lappend(frame->copies, copy);
}

/*
 * The server would do this ahead of the drops that follow it, and we are about
 * to do those ahead of the server.
 */
static void
drop_expressions_early(const Capture *capture)
{
	ListCell *cell;

	foreach(cell, capture->changes)
	{
		Change *change = lfirst(cell);

		if (change->cmd != NULL && change->cmd->subtype == AT_DropExpression)
		{
			retire_drop_generation(change->reached, change->column);
			change->cmd->missing_ok = true;
		}
	}
}

/*
 * A rewrite hides which rows are newer than the values in the vault. Finding
 * them first would hold the lock for longer, so only small tables get that.
 */
static void
note_reused_keys(const Frame *frame)
{
	List *relids = NIL;
	ListCell *cell;

	foreach(cell, frame->capture->changes)
	{
		Change *change = lfirst(cell);

		if (change->rewrites || frame->mappings != NIL)
			relids = list_append_unique_oid(relids, change->table->relid);
	}
	foreach(cell, relids)
		store_query(
			"SELECT schemaevo._note_reused_keys($1::oid, most_bytes => 8 * 1024 * 1024)",
			1, store_oid_text(lfirst_oid(cell)));
}

/*
 * Keep whatever the statement would lose, and set the outcome of each drop.
 * Columns are retired and tables archived here, before the server runs what is
 * left. For the "enforce" mode only, with the locks held.
 */
void
act_before(Frame *frame)
{
	Capture *capture = frame->capture;
	List *retiring = NIL;
	List *archiving = NIL;
	ListCell *cell;

	Assert(capture->failure == NULL);
	if (!IsA(capture->statement, GrantStmt))
		share_archive(capture);
	mapping_prepare(frame);
	note_reused_keys(frame);

	/* All that reads comes first, while every key and definition stands. */
	foreach(cell, capture->changes)
	{
		Change *change = lfirst(cell);

		if (alters_values(change) && !is_overridden(capture->changes, change))
			keep_altered(frame, change);
		if (!change_is_drop(change))
			continue;

		change->outcome = outcome_of_drop(frame, change);
		if (change->outcome != OUTCOME_APPLIED)
			kept_register(change);
		if (change->outcome == OUTCOME_RETIRED)
			retiring = lappend(retiring, change);
		else if (change->outcome == OUTCOME_ARCHIVED && change->column == NULL)
			archiving = lappend(archiving, change);
		else
			permit(frame, change);
	}

	if (retiring != NIL)
	{
		drop_expressions_early(capture);
		retire_columns(retiring);
	}
	mapping_free_names(frame);
	if (archiving != NIL)
		archive_tables(archiving);
	if (capture->views != NIL)
		frame->view_recipe = clear_views(capture->views);
}

/* Whether it is still there for the statement to drop. */
static bool
still_stands(const ObjectAddress *address)
{
	return getObjectDescription(address, true) != NULL &&
		   !kept_in_vault(address);
}

static List *
standing_roots(const Capture *capture)
{
	List *roots = NIL;
	ListCell *cell;

	foreach(cell, capture->roots)
		if (lfirst(cell) != NULL && still_stands(lfirst(cell)))
			roots = lappend(roots, lfirst(cell));
	return roots;
}

static void
prune_drop(const Capture *capture, DropStmt *stmt)
{
	for (int i = list_length(capture->roots) - 1; i >= 0; i--)
	{
		ObjectAddress *root = list_nth(capture->roots, i);

		if (root != NULL && !still_stands(root))
			stmt->objects = list_delete_nth_cell(stmt->objects, i);
	}
}

/*
 * Remove the drops of what went with a retired column. That of the column
 * itself goes the way of any drop of a retired column.
 */
static void
prune_alter(const Capture *capture, AlterTableStmt *stmt)
{
	ListCell *cell;

	foreach(cell, stmt->cmds)
	{
		AlterTableCmd *cmd = lfirst(cell);

		if ((cmd->subtype == AT_DropConstraint && !cmd->missing_ok &&
			 table_constraint(capture->table, cmd->name) == NULL) ||
			(cmd->subtype == AT_DropColumn && !cmd->missing_ok &&
			 table_column(capture->table, cmd->name) == NULL))
			stmt->cmds = foreach_delete_current(stmt->cmds, cell);
	}
}

/*
 * Clear kept data out of the way of what the statement drops, and take out of
 * the parse tree the drops that have nothing left to do. For the "observe" mode
 * too.
 */
void
act_around_kept(Frame *frame)
{
	Capture *capture = frame->capture;

	clear_columns(capture->kept_in_way);
	if (capture->cascade == NULL)
		return;

	if (IsA(capture->statement, AlterTableStmt))
	{
		clear_columns(capture->cascade->kept);
		prune_alter(capture, (AlterTableStmt *) capture->statement);
		return;
	}
	clear_way_for_drop(standing_roots(capture));
	if (IsA(capture->statement, DropStmt))
		prune_drop(capture, (DropStmt *) capture->statement);
}

/* Finish what act_before() began, now that the server has run the statement. */
void
act_after(Frame *frame)
{
	ListCell *cell;

	/* A GRANT may name the column. Nobody can use it before the commit. */
	if (IsA(frame->capture->statement, GrantStmt))
		share_archive(frame->capture);

	foreach(cell, frame->copies)
		values_finish(lfirst(cell));
	mapping_finish(frame);
	if (frame->view_recipe != NULL)
	{
		RebuildFailure *failure = views_put_back(frame->view_recipe);

		if (failure != NULL)
			ereport(ERROR, errcode(failure->sqlerrcode),
					errmsg("cannot rebuild %s over the widened column: %s",
						   failure->what, failure->why));
	}

	foreach(cell, frame->capture->changes)
		sequence_widen(lfirst(cell));
}
