/*
 * deferred_statements.c
 *	  Finishes a copy before a statement would lose its values, or meet its
 *fence.
 *
 * These steps run before the statement waits for its locks, so that the table
 * can be used during the copy. They are only called if deferred_any(). Whatever
 * they miss finishes the copy under its lock, or is stopped by the fence.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"

#include "util/store.h"
#include "catalog/table.h"
#include "change/scans.h"
#include "kept/deferred_internal.h"

static void
finish_all(void)
{
	List *copies = deferred_unfinished();
	ListCell *cell;

	foreach(cell, copies)
		deferred_finish(lfirst(cell));
}

/* A statement that names no table is for all of them. */
static void
finish_named(const RangeVar *name, bool with_children)
{
	Table *table;

	if (name == NULL)
		finish_all();
	else if ((table = table_find(name)) != NULL)
		deferred_finish_tables(with_children ? table_tree(table) :
											   table_with_partitions(table));
}

/* One that rewrites the table fires table_rewrite, and is seen to then. */
static bool
harms_copy(const AlterTableCmd *cmd, Oid relid)
{
	if (cmd->subtype == AT_EnableTrig || cmd->subtype == AT_DisableTrig ||
		cmd->subtype == AT_EnableReplicaTrig)
		return fence_has_trigger(relid, cmd->name);
	return cmd->subtype == AT_SetTableSpace ||
		   cmd->subtype == AT_EnableTrigAll ||
		   cmd->subtype == AT_DisableTrigAll;
}

/*
 * For an AlterTableStmt. The triggers are removed once it has its lock, since
 * only a superuser could enable or disable them.
 */
void
deferred_before_alter_table(Node *statement)
{
	AlterTableStmt *stmt = castNode(AlterTableStmt, statement);
	Table *table = table_find(stmt->relation);
	ListCell *cell;

	foreach(cell, stmt->cmds)
		if (table != NULL && harms_copy(lfirst(cell), table->relid))
		{
			deferred_finish_tables(table_with_partitions(table));
			deferred_remove_fences();
			return;
		}
}

/* For an AlterTableMoveAllStmt. */
void
deferred_before_move_all(Node *statement)
{
	if (castNode(AlterTableMoveAllStmt, statement)->objtype == OBJECT_TABLE)
		finish_all();
}

/* For a DropStmt. */
void
deferred_before_drop(Node *statement)
{
	DropStmt *stmt = castNode(DropStmt, statement);
	ListCell *cell;

	if (stmt->removeType == OBJECT_TABLE)
		foreach(cell, stmt->objects)
			finish_named(makeRangeVarFromNameList(lfirst(cell)), true);
}

/*
 * For a CreateTrigStmt. pg_repack swaps a table's file by itself, but starts
 * with a trigger. It has an exclusive lock by then, so a copy would block all.
 */
void
deferred_before_create_trigger(Node *statement)
{
	CreateTrigStmt *stmt = castNode(CreateTrigStmt, statement);
	Table *table;
	List *copies;
	ListCell *cell;

	if (strcmp(strVal(llast(stmt->funcname)), REPACK_FUNCTION) != 0 ||
		(table = table_find(stmt->relation)) == NULL)
		return;
	copies = deferred_unfinished();
	foreach(cell, copies)
		if (((DeferredCopy *) lfirst(cell))->relid == table->relid)
			fence_refuse(table->relid, "repack");
}

/* For a TruncateStmt. */
void
deferred_before_truncate(Node *statement)
{
	ListCell *cell;

	foreach(cell, castNode(TruncateStmt, statement)->relations)
		finish_named(lfirst(cell), lfirst_node(RangeVar, cell)->inh);
}

/* For a ClusterStmt. */
void
deferred_before_cluster(Node *statement)
{
	finish_named(castNode(ClusterStmt, statement)->relation, false);
}

/* A rebuild would make it valid, even after its copy is done. */
static void
check_not_fence(const RangeVar *name)
{
	Table *index = table_find(name);
	List *copies = index ? deferred_list(NULL) : NIL;
	ListCell *cell;

	foreach(cell, copies)
	{
		DeferredCopy *copy = lfirst(cell);

		if (copy->index == index->relid)
			fence_refuse(copy->relid, "rebuild this index of");
	}
}

/* For a ReindexStmt. A concurrent one skips an index that is not valid. */
void
deferred_before_reindex(Node *statement)
{
	ReindexStmt *stmt = castNode(ReindexStmt, statement);

	if (stmt->kind == REINDEX_OBJECT_INDEX)
		check_not_fence(stmt->relation);
	else if (stmt->kind != REINDEX_OBJECT_SYSTEM &&
			 !scans_has_option(stmt->params, "concurrently"))
		finish_named(stmt->relation, false);
}

/* For a VacuumStmt. From version 18 on it reaches inheritance children. */
void
deferred_before_vacuum(Node *statement)
{
	VacuumStmt *stmt = castNode(VacuumStmt, statement);
	ListCell *cell;

	if (!scans_has_option(stmt->options, "full"))
		return;
	if (stmt->rels == NIL)
		finish_all();
	foreach(cell, stmt->rels)
		finish_named(lfirst_node(VacuumRelation, cell)->relation, true);
}

/* For any object that is about to be dropped, by whatever statement. */
void
deferred_before_object_drop(Oid oid, const ObjectAccessDrop *drop)
{
	List *copies = deferred_using(oid);
	ListCell *cell;

	foreach(cell, copies)
	{
		DeferredCopy *copy = lfirst(cell);

		/* That must be the first write of its transaction. */
		if (drop->dropflags & PERFORM_DELETION_CONCURRENTLY)
			fence_refuse(copy->relid, "drop this index of");
		deferred_finish(copy);
	}
}

/* For the end of any DDL: see to what is left of the copies. */
void
deferred_after_statement(void)
{
	if (XactReadOnly || !deferred_any() || !store_is_current())
		return;
	deferred_remove_fences();
	deferred_resume();
}
