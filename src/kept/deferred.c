/*
 * deferred.c
 *	  Copies an archived column's values after it has been dropped.
 *
 * DROP COLUMN leaves the values in the rows. So for a large table the gate only
 * notes how to read them (deferred_layout.c), and puts up a fence against what
 * would lose them (deferred_fence.c). A worker then copies the rows as they
 * were at the drop (deferred_rows.c), a batch of blocks in each transaction.
 * The result is that of a copy under the lock. Whoever needs it sooner, or is
 * about to do what the fence stops, finishes the copy in its own transaction.
 *
 * An entry has one copy for each table of its tree. To advance one takes ACCESS
 * SHARE on that table, and a lock on the entry, which gives out the ordinals.
 */
#include "postgres.h"

#include "access/table.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "util/calls.h"
#include "util/lock.h"
#include "util/settings.h"
#include "util/store.h"
#include "catalog/copying.h"
#include "catalog/size.h"
#include "catalog/table.h"
#include "kept/deferred_internal.h"

PG_FUNCTION_INFO_V1(schemaevo_finish_copy);
PG_FUNCTION_INFO_V1(schemaevo_discard_values);

/* Those of the Tables whose rows are kept. */
static List *
tables_with_rows(List *tables)
{
	List *found = NIL;
	ListCell *cell;

	foreach(cell, tables)
	{
		Table *table = lfirst(cell);

		if (table_stores_rows(table) && !table->is_temporary)
			found = lappend(found, table);
	}
	return found;
}

/* pg_repack is then filling a new file, which lacks the column's values. */
static bool
is_being_repacked(const Table *table)
{
	Relation rel = table_open(table->relid, NoLock);
	bool found = false;

	for (int i = 0; rel->trigdesc && i < rel->trigdesc->numtriggers; i++)
		found |= strcmp(get_func_name(rel->trigdesc->triggers[i].tgfoid),
						REPACK_FUNCTION) == 0;
	table_close(rel, NoLock);
	return found;
}

/*
 * Whether to put off the copy of a column that is about to be dropped. The
 * Tables are its locked tree, with the root first.
 */
bool
deferred_is_wanted(List *tables, const char *column)
{
	List *stored = tables_with_rows(tables);
	ListCell *cell;

	if (size_of_tables(stored) <= (int64) schemaevo_small_table * 1024)
		return false;
	foreach(cell, stored)
		if (is_being_repacked(lfirst(cell)))
			return false;
	return copying_can_wait(tables, column);
}

static BlockNumber
count_blocks(const Table *table)
{
	Relation rel = table_open(table->relid, NoLock);
	BlockNumber blocks = RelationGetNumberOfBlocks(rel);

	table_close(rel, NoLock);
	return blocks;
}

/* Arrange for that copy, under an entry. "key" has copying_key()'s names. */
void
deferred_begin(int64 kept_id, List *tables, const char *column, List *key)
{
	List *stored = tables_with_rows(tables);
	int64 entry_blocks = 0;
	ListCell *cell;

	foreach(cell, stored)
		entry_blocks += count_blocks(lfirst(cell));
	foreach(cell, stored)
	{
		Table *table = lfirst(cell);
		DeferredCopy copy = {.kept_id = kept_id,
							 .relid = table->relid,
							 .end_block = count_blocks(table)};
		List *uses = NIL;
		Relation rel;

		if (copy.end_block == 0)
			continue;
		rel = table_open(table->relid, NoLock);
		copy.id = store_next_id();
		copy.file = rel->rd_rel->relfilenode;
		copy.layout =
			row_layout_serialize(row_layout_of(rel, column, key, &uses));
		uses = list_concat(uses, fence_put_up(rel, &copy));
		uses = lappend_oid(uses, table->relid);
		uses = lappend_oid(uses, rel->rd_rel->reltoastrelid);
		deferred_insert(&copy, entry_blocks, uses);
		table_close(rel, NoLock);
	}
	deferred_launch_at_commit();
}

static LOCKTAG
entry_lock(const DeferredCopy *copy)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, store_relid("_deferred_copy"),
					   (uint32) copy->kept_id, (uint16) (copy->kept_id >> 32));
	return tag;
}

static bool
try_lock_entry(const LOCKTAG *tag)
{
	return LockAcquire(tag, ExclusiveLock, false, true) !=
		   LOCKACQUIRE_NOT_AVAIL;
}

/*
 * Take both of a copy's locks. The holder of either may go on to want the
 * other, or a stronger one on the table, so neither is held during a wait.
 */
static void
lock_copy(const DeferredCopy *copy)
{
	LOCKTAG tag = entry_lock(copy);

	for (;;)
	{
		lock_relation(copy->relid, AccessShareLock);
		if (try_lock_entry(&tag))
			return;
		lock_release(copy->relid, AccessShareLock);

		(void) LockAcquire(&tag, ExclusiveLock, false, false);
		if (ConditionalLockRelationOid(copy->relid, AccessShareLock))
			return;
		LockRelease(&tag, ExclusiveLock, false);
	}
}

static void
end_copy(DeferredCopy *copy)
{
	copy->is_done = true;
	deferred_advance(copy);
	deferred_delete_rows(copy);
	fence_open(copy);
}

static void
copy_rows(DeferredCopy *copy, bool one_batch)
{
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	Reading reading = {.take = chunk_take,
					   .argument = chunk_begin_write(copy->kept_id),
					   .ordinal = chunk_last_ordinal(copy->kept_id, snapshot),
					   .row_number =
						   deferred_rows_read(copy->kept_id, snapshot)};

	deferred_read_rows(copy, snapshot, one_batch, &reading);
	chunk_end_write(reading.argument);
	UnregisterSnapshot(snapshot);
}

/* For a copy that is locked, and was read after that. */
static void
advance(DeferredCopy *copy, bool one_batch)
{
	if (!deferred_has_file(copy))
	{
		ereport(
			WARNING, errcode(ERRCODE_DATA_CORRUPTED),
			errmsg("kept entry %lld lacks values that had not been copied yet",
				   (long long) copy->kept_id),
			errdetail(
				"Their table was dropped or given a new file while schemaevo's event triggers were not firing."));
		end_copy(copy);
		return;
	}

	/* Rows that this transaction has just changed may not be saved yet. */
	if (AfterTriggerPendingOnRel(copy->relid))
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_IN_USE),
			errmsg(
				"cannot finish copying a dropped column of table \"%s\" because it has pending trigger events",
				get_rel_name(copy->relid)),
			errhint(DEFERRED_HINT));

	copy_rows(copy, one_batch);
	if (copy->next_block == copy->end_block)
		end_copy(copy);
	else
		deferred_advance(copy);
}

/* Copy one batch, unless that would have to wait for a lock. */
StepResult
deferred_copy_batch(const DeferredCopy *listed)
{
	LOCKTAG tag = entry_lock(listed);
	DeferredCopy *copy;

	if (!ConditionalLockRelationOid(listed->relid, AccessShareLock) ||
		!try_lock_entry(&tag))
		return STEP_BLOCKED;
	copy = deferred_get(listed->id);
	if (copy != NULL && !copy->is_done)
		advance(copy, true);
	return copy == NULL || copy->is_done ? STEP_ENDED : STEP_ADVANCED;
}

/* Lock a copy, and return its latest state unless it is done by then. */
static DeferredCopy *
take_over(const DeferredCopy *listed)
{
	DeferredCopy *copy;

	lock_copy(listed);
	copy = deferred_get(listed->id);
	if (copy == NULL || copy->is_done)
		return NULL;
	deferred_launch_at_commit(); /* to remove the fence */
	return copy;
}

/* Finish a copy in this transaction. */
void
deferred_finish(const DeferredCopy *listed)
{
	DeferredCopy *copy = take_over(listed);

	if (copy != NULL)
		advance(copy, false);
}

/* Finish all of an entry's. Only the latest snapshot is sure to see that. */
void
deferred_finish_entry(int64 kept_id)
{
	List *copies = deferred_unfinished();
	ListCell *cell;

	foreach(cell, copies)
		if (((DeferredCopy *) lfirst(cell))->kept_id == kept_id)
			deferred_finish(lfirst(cell));
}

/* Finish all the copies from some Tables. */
void
deferred_finish_tables(List *tables)
{
	List *copies = deferred_unfinished();
	ListCell *copy;
	ListCell *table;

	foreach(copy, copies)
		foreach(table, tables)
			if (((DeferredCopy *) lfirst(copy))->relid ==
				((Table *) lfirst(table))->relid)
				deferred_finish(lfirst(copy));
}

/* _finish_copy(entry) */
Datum
schemaevo_finish_copy(PG_FUNCTION_ARGS)
{
	calls_require_superuser();
	deferred_finish_entry(PG_GETARG_INT64(0));
	PG_RETURN_VOID();
}

/* _discard_values(entry) */
Datum
schemaevo_discard_values(PG_FUNCTION_ARGS)
{
	List *copies;
	ListCell *cell;

	calls_require_superuser();
	copies = deferred_unfinished();
	foreach(cell, copies)
	{
		DeferredCopy *copy = lfirst(cell);

		if (copy->kept_id == PG_GETARG_INT64(0) &&
			(copy = take_over(copy)) != NULL)
			end_copy(copy);
	}
	chunk_delete_all(PG_GETARG_INT64(0));
	PG_RETURN_VOID();
}
