/*
 * deferred_statements.c
 *	  Finishes a copy before a statement would lose its values, or meet its
 *	  fence.
 *
 * The statement first waits for the worker, with none of its locks, so that the
 * table can be used meanwhile. What is left it copies itself, once its locks
 * have shown that it has the right. Whatever these steps miss is seen to when
 * the table is truncated, rewritten or dropped, or else is stopped by the
 * fence.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/pg_authid.h"
#include "commands/tablespace.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "util/compat.h"
#include "util/lock_try.h"
#include "util/role.h"
#include "util/store.h"
#include "catalog/table.h"
#include "change/scans.h"
#include "kept/deferred_internal.h"

/* The worker may be waiting for somebody who is waiting for us. */
#define WORKER_PATIENCE_MS 2000
#define WORKER_POLL_MS 20

/* The Tables that have a fence. */
static List *
all_fenced(void)
{
	List *copies = deferred_list(NULL);
	List *tables = NIL;
	ListCell *cell;

	foreach(cell, copies)
	{
		Table *table = table_get(((DeferredCopy *) lfirst(cell))->relid);

		if (table != NULL &&
			(tables == NIL || ((Table *) llast(tables))->relid != table->relid))
			tables = lappend(tables, table);
	}
	return tables;
}

/* A statement that names no table is for all of them. */
static List *
tables_named(const RangeVar *name, bool with_children)
{
	Table *table;

	if (name == NULL)
		return all_fenced();
	if ((table = table_find(name)) == NULL)
		return NIL;
	return with_children ? table_tree(table) : table_with_partitions(table);
}

/* One that rewrites the table fires table_rewrite, and is seen to then. */
static bool
spoils_copy(const AlterTableCmd *cmd, Oid relid)
{
	if (cmd->subtype == AT_EnableTrig || cmd->subtype == AT_DisableTrig ||
		cmd->subtype == AT_EnableReplicaTrig)
		return fence_has_trigger(relid, cmd->name);
	return cmd->subtype == AT_SetTableSpace ||
		   cmd->subtype == AT_EnableTrigAll ||
		   cmd->subtype == AT_DisableTrigAll;
}

/* The step for an AlterTableStmt. */
List *
spoiled_by_alter_table(Node *statement)
{
	AlterTableStmt *stmt = castNode(AlterTableStmt, statement);
	Table *table = table_find(stmt->relation);
	ListCell *cell;

	foreach(cell, stmt->cmds)
		if (table != NULL && spoils_copy(lfirst(cell), table->relid))
			return table_with_partitions(table);
	return NIL;
}

/* The step for an AlterTableMoveAllStmt. */
List *
spoiled_by_move_all(Node *statement)
{
	AlterTableMoveAllStmt *stmt = castNode(AlterTableMoveAllStmt, statement);
	Oid from = get_tablespace_oid(stmt->orig_tablespacename, true);
	List *tables = stmt->objtype == OBJECT_TABLE ? all_fenced() : NIL;
	ListCell *cell;

	foreach(cell, tables)
	{
		Oid tablespace = ((Table *) lfirst(cell))->tablespace;

		if (from !=
			(OidIsValid(tablespace) ? tablespace : MyDatabaseTableSpace))
			tables = foreach_delete_current(tables, cell);
	}
	return tables;
}

/* The step for a DropStmt. */
List *
spoiled_by_drop(Node *statement)
{
	DropStmt *stmt = castNode(DropStmt, statement);
	List *tables = NIL;
	ListCell *cell;

	if (stmt->removeType == OBJECT_TABLE)
		foreach(cell, stmt->objects)
			tables = list_concat(
				tables, tables_named(makeRangeVarFromNameList(lfirst(cell)),
									 stmt->behavior == DROP_CASCADE));
	return tables;
}

/*
 * The step for a CreateTrigStmt. pg_repack swaps a table's file by itself, but
 * starts with a trigger. It has an exclusive lock by then, so it is refused.
 */
List *
spoiled_by_create_trigger(Node *statement)
{
	CreateTrigStmt *stmt = castNode(CreateTrigStmt, statement);
	Table *table;

	if (strcmp(strVal(llast(stmt->funcname)), REPACK_FUNCTION) == 0 &&
		(table = table_find(stmt->relation)) != NULL &&
		deferred_unfinished(deferred_of_table(table->relid)) != NIL)
		fence_refuse(table->relid, "repack");
	return NIL;
}

/* The step for a TruncateStmt. */
List *
spoiled_by_truncate(Node *statement)
{
	List *tables = NIL;
	ListCell *cell;

	foreach(cell, castNode(TruncateStmt, statement)->relations)
		tables =
			list_concat(tables, tables_named(lfirst(cell),
											 lfirst_node(RangeVar, cell)->inh));
	return tables;
}

/* The step for a ClusterStmt. */
List *
spoiled_by_cluster(Node *statement)
{
	return tables_named(castNode(ClusterStmt, statement)->relation, false);
}

/* A rebuild would make it valid, even once the fence is open. */
static void
check_not_fence(const RangeVar *name)
{
	Table *index = fence_is_named(name) ? table_find(name) : NULL;
	List *copies = index ? deferred_list(NULL) : NIL;
	ListCell *cell;

	foreach(cell, copies)
	{
		DeferredCopy *copy = lfirst(cell);

		if (copy->index == index->relid)
			fence_refuse(copy->relid, "rebuild this index of");
	}
}

/* The step for a ReindexStmt. A concurrent one skips an invalid index. */
List *
spoiled_by_reindex(Node *statement)
{
	ReindexStmt *stmt = castNode(ReindexStmt, statement);
	List *tables;
	ListCell *cell;

	if (stmt->kind == REINDEX_OBJECT_INDEX)
		check_not_fence(stmt->relation);
	if (stmt->kind == REINDEX_OBJECT_INDEX ||
		stmt->kind == REINDEX_OBJECT_SYSTEM ||
		scans_has_option(stmt->params, "concurrently"))
		return NIL;

	tables = tables_named(stmt->relation, false);
	foreach(cell, tables)
		if (stmt->kind == REINDEX_OBJECT_SCHEMA &&
			strcmp(((Table *) lfirst(cell))->schema, stmt->name) != 0)
			tables = foreach_delete_current(tables, cell);
	return tables;
}

/* The step for a VacuumStmt, which from version 18 on reaches children. */
List *
spoiled_by_vacuum(Node *statement)
{
	VacuumStmt *stmt = castNode(VacuumStmt, statement);
	List *tables = NIL;
	ListCell *cell;

	if (!scans_has_option(stmt->options, "full"))
		return NIL;
	foreach(cell, stmt->rels)
		tables = list_concat(
			tables,
			tables_named(lfirst_node(VacuumRelation, cell)->relation, true));
	return stmt->rels == NIL ? all_fenced() : tables;
}

/* Of those Tables that the worker can read, how many blocks it has yet to. */
static int64
blocks_left(List *tables)
{
	MemoryContext context = AllocSetContextCreate(
		CurrentMemoryContext, "schemaevo poll", ALLOCSET_DEFAULT_SIZES);
	MemoryContext old = MemoryContextSwitchTo(context);
	int64 blocks = 0;
	ListCell *table;

	foreach(table, tables)
	{
		Oid relid = ((Table *) lfirst(table))->relid;
		List *copies =
			CheckRelationOidLockedByMe(relid, AccessExclusiveLock, false) ?
				NIL :
				deferred_unfinished(deferred_of_table(relid));
		ListCell *cell;

		foreach(cell, copies)
			blocks += ((DeferredCopy *) lfirst(cell))->end_block -
					  ((DeferredCopy *) lfirst(cell))->next_block;
	}
	MemoryContextSwitchTo(old);
	MemoryContextDelete(context);
	return blocks;
}

/* Wait for the worker to finish some Tables, for as long as it gets on. */
void
deferred_before_locks(List *tables)
{
	int64 left = tables ? blocks_left(tables) : 0;
	int patience = LockTimeout > 0 ? Min(LockTimeout, WORKER_PATIENCE_MS) :
									 WORKER_PATIENCE_MS;
	TimestampTz last_advance;

	if (left == 0 || !deferred_ensure_worker())
		return;
	last_advance = GetCurrentTimestamp();
	while (left > 0 && !TimestampDifferenceExceeds(
						   last_advance, GetCurrentTimestamp(), patience))
	{
		int64 before = left;

		lock_try_pause(WORKER_POLL_MS);
		left = blocks_left(tables);
		if (left < before)
			last_advance = GetCurrentTimestamp();
	}
}

static bool
may_maintain(const Table *table)
{
	return has_privs_of_role(GetUserId(), table->owner) ||
		   has_privs_of_role(GetUserId(), ROLE_PG_DATABASE_OWNER) ||
		   compat_may_maintain(table->relid, GetUserId());
}

/*
 * Finish those Tables' copies. A statement such as VACUUM takes its locks
 * later, so this is for whoever may run that too. Removing the triggers matters
 * to an owner who enables or disables all of a table's, since only a superuser
 * could do ours.
 */
void
deferred_after_locks(List *tables)
{
	ListCell *cell;

	foreach(cell, tables)
	{
		Oid relid = ((Table *) lfirst(cell))->relid;

		if (CheckRelationOidLockedByMe(relid, ShareLock, true) ||
			may_maintain(lfirst(cell)))
		{
			deferred_finish_table(relid);
			deferred_remove_fence(relid);
		}
	}
}

/* For any object that is about to be dropped, by whatever statement. */
void
deferred_before_object_drop(Oid oid, const ObjectAccessDrop *drop)
{
	List *relids = deferred_tables_using(oid);
	ListCell *cell;

	foreach(cell, relids)
	{
		/* That must be the first write of its transaction. */
		if (drop->dropflags & PERFORM_DELETION_CONCURRENTLY)
			fence_refuse(lfirst_oid(cell), "drop this index of");
		deferred_finish_table(lfirst_oid(cell));
	}
}

/*
 * For the end of a user's DDL: see to what is left of the copies. The extension
 * itself may run thousands of statements for one of those.
 */
void
deferred_after_statement(void)
{
	List *copies;
	ListCell *cell;

	if (XactReadOnly || !deferred_any() || role_is_ungated(NULL) ||
		!store_is_current())
		return;
	copies = deferred_list(NULL);
	foreach(cell, copies)
		if (((DeferredCopy *) lfirst(cell))->is_done)
			deferred_remove_fence(((DeferredCopy *) lfirst(cell))->relid);
	deferred_resume();
}
