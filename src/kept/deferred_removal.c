/*
 * deferred_removal.c
 *	  Removes an open fence from its table.
 *
 * A transaction that has the table to itself does that at once. Otherwise it
 * goes much as DROP INDEX CONCURRENTLY does, with no strong lock: disable the
 * triggers, outlast those who may not have seen that, and delete all.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/index.h"
#include "catalog/indexing.h"
#include "catalog/pg_trigger.h"
#include "commands/comment.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "replication/walsender.h"
#include "replication/walsender_private.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "utils/inval.h"
#include "utils/timestamp.h"

#include "util/catalog_scan.h"
#include "util/lock_try.h"
#include "kept/deferred_internal.h"

#define STANDBY_GRACE_MS 10000

/* What deleteOneObject() does besides deleting the object itself. */
static void
forget_object(Oid classid, Oid oid)
{
	(void) deleteDependencyRecordsFor(classid, oid, false);
	DeleteComments(oid, classid, 0);
}

/* Disable or delete them. The server's functions would lock out the readers. */
static void
change_triggers(Oid relid, bool deletes)
{
	Relation catalog = table_open(TriggerRelationId, RowExclusiveLock);
	List *rows = fence_triggers(relid);
	ListCell *cell;

	foreach(cell, rows)
	{
		HeapTuple tuple = lfirst(cell);
		Form_pg_trigger trigger = lfirst_form(cell);

		if (deletes)
		{
			CatalogTupleDelete(catalog, &tuple->t_self);
			forget_object(TriggerRelationId, trigger->oid);
		}
		else
		{
			trigger->tgenabled = TRIGGER_DISABLED;
			CatalogTupleUpdate(catalog, &tuple->t_self, tuple);
		}
		CacheInvalidateRelcacheByRelid(relid);
	}
	table_close(catalog, RowExclusiveLock);
	CommandCounterIncrement();
}

/*
 * Remove a table's fence, given all its DeferredCopies, which are done. No
 * other transaction may be using the fence.
 */
void
fence_remove(List *copies)
{
	DeferredCopy *first = linitial(copies);
	ListCell *cell;

	change_triggers(first->relid, true);

	/*
	 * performDeletion() would take ACCESS EXCLUSIVE on it. A standby replays
	 * that, and cancels the queries that have merely planned with the index.
	 */
	if (fence_has_index(first))
	{
		index_drop(first->index, false, true);
		forget_object(RelationRelationId, first->index);
	}

	/* A writer may have saved some after a copy was done. */
	foreach(cell, copies)
		deferred_delete_rows(lfirst(cell));
	deferred_delete(first->relid);
}

/* The table may have been dropped. */
static bool
is_in_use(Oid relid)
{
	Relation rel = RelationIdGetRelation(relid);
	bool is_open = rel != NULL && rel->rd_refcnt > 1;

	if (rel != NULL)
		RelationClose(rel);
	return is_open || AfterTriggerPendingOnRel(relid);
}

/*
 * If a table's copies are done, remove what this transaction's locks allow of
 * its fence: the triggers if nobody else can write, and all if nobody can read.
 */
void
deferred_remove_fence(Oid relid)
{
	List *copies;

	if (!CheckRelationOidLockedByMe(relid, ShareRowExclusiveLock, true))
		return;
	copies = deferred_of_table(relid);
	if (copies == NIL || deferred_unfinished(copies) != NIL || is_in_use(relid))
		return;
	if (CheckRelationOidLockedByMe(relid, AccessExclusiveLock, false))
		fence_remove(copies);
	else
		change_triggers(relid, true);
}

/*
 * How long an open fence is left standing. A transaction on a standby can't be
 * waited for, and may plan with the list of indexes that it had at its start.
 */
int
fence_grace_ms(void)
{
	for (int i = 0; i < max_wal_senders; i++)
	{
		PGPROC *sender = BackendPidGetProc(WalSndCtl->walsnds[i].pid);

		if (sender != NULL && !OidIsValid(sender->databaseId))
			return STANDBY_GRACE_MS;
	}
	return 0;
}

/* Those who lock the table from now on see the fence disabled. */
static bool
outlast_lockers(const DeferredCopy *copy, Removal *removal)
{
	if (removal->lockers == NULL)
	{
		VirtualTransactionId *lockers;
		LOCKTAG tag;
		int count;

		SET_LOCKTAG_RELATION(tag, MyDatabaseId, copy->relid);
		lockers = GetLockConflicts(&tag, AccessExclusiveLock, &count);
		removal->lockers = MemoryContextAlloc(
			removal->context, sizeof(VirtualTransactionId) * count);
		memcpy(removal->lockers, lockers, sizeof(VirtualTransactionId) * count);
		removal->nlockers = count;
	}
	while (removal->nlockers > 0 &&
		   VirtualXactLock(removal->lockers[removal->nlockers - 1], false))
		removal->nlockers--;
	return removal->nlockers == 0 &&
		   TimestampDifferenceExceeds(removal->disabled_at,
									  GetCurrentTimestamp(), fence_grace_ms());
}

/* This lock stops no reader or writer. A wait for it cancels an autovacuum. */
static bool
lock_against_ddl(Oid relid, int wait_ms)
{
	RelationLock lock = {relid, ShareUpdateExclusiveLock};
	RelationLock first = lock;

	return ConditionalLockRelationOid(relid, lock.mode) ||
		   (wait_ms > 0 && lock_try_in_queue(list_make1(&lock), &first, wait_ms,
											 true) == TRY_TAKEN);
}

/*
 * Take the next step in removing an open fence, given by its first copy. The
 * caller commits after each. It waits up to "wait_ms" for others' maintenance,
 * and returns false if it has to be tried again later.
 */
bool
fence_remove_step(const DeferredCopy *listed, Removal *removal, int wait_ms)
{
	List *copies;

	if ((removal->is_disabled && !outlast_lockers(listed, removal)) ||
		!lock_against_ddl(listed->relid, wait_ms))
		return false;

	/* Somebody else may have removed it, and even put up another. */
	copies = deferred_of_table(listed->relid);
	if (copies == NIL || ((DeferredCopy *) linitial(copies))->id != listed->id)
		return true;

	Assert(deferred_unfinished(copies) == NIL);
	if (removal->is_disabled)
		fence_remove(copies);
	else
		change_triggers(listed->relid, false);
	removal->is_disabled = true;
	removal->disabled_at = GetCurrentTimestamp();
	return true;
}
