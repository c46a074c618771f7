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
 * An entry has one copy for each table of its tree, with a range of ordinals of
 * its own. To advance one takes the table's copy lock, and a lock on the table
 * that stops no reader or writer.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "util/calls.h"
#include "util/lock.h"
#include "util/settings.h"
#include "util/store.h"
#include "catalog/copying.h"
#include "catalog/size.h"
#include "catalog/table.h"
#include "change/tools.h"
#include "kept/deferred_internal.h"

PG_FUNCTION_INFO_V1(schemaevo_finish_copy);
PG_FUNCTION_INFO_V1(schemaevo_discard_values);

/* A smaller partition takes less time to copy than to put a fence around. */
#define FENCE_WORTH_KB 64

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

static bool
is_worth_a_fence(Table *table)
{
	return deferred_unfinished(deferred_of_table(table->relid)) != NIL ||
		   size_of_tables(list_make1(table)) >
			   (int64) Min(schemaevo_small_table, FENCE_WORTH_KB) * 1024;
}

static void
copy_rows(DeferredCopy *copy, ReadPurpose purpose)
{
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	ChunkWriter *writer = chunk_begin_write(copy->kept_id);

	deferred_read_rows(copy, snapshot, purpose, chunk_take, writer);
	chunk_end_write(writer);
	UnregisterSnapshot(snapshot);
}

/* "copy" has its entry, its table, its end and its first ordinal. */
static void
begin_copy(DeferredCopy *copy, Table *table, const char *column, List *key,
		   int64 entry_blocks)
{
	Relation rel = table_open(table->relid, NoLock);
	List *uses = list_make2_oid(table->relid, rel->rd_rel->reltoastrelid);

	copy->file = rel->rd_rel->relfilenode;
	copy->layout = row_layout_serialize(row_layout_of(rel, column, key, &uses));
	if (is_worth_a_fence(table))
	{
		copy->id = store_next_id();
		uses = list_concat(uses, fence_put_up(rel, copy));
		deferred_insert(copy, entry_blocks, uses);
	}
	else
		copy_rows(copy, READ_ALL);
	table_close(rel, NoLock);
}

/* Arrange for that copy, under an entry. "key" has copying_key()'s names. */
void
deferred_begin(int64 kept_id, List *tables, const char *column, List *key)
{
	List *stored = tables_with_rows(tables);
	int64 entry_blocks = 0;
	int64 ordinal = 0;
	int64 first_id = 0;
	Table *tools_table;
	ListCell *cell;

	foreach(cell, stored)
		entry_blocks += count_blocks(lfirst(cell));
	foreach(cell, stored)
	{
		Table *table = lfirst(cell);
		DeferredCopy copy = {.kept_id = kept_id,
							 .relid = table->relid,
							 .end_block = count_blocks(table),
							 .last_ordinal = ordinal};

		if (copy.end_block > 0)
			begin_copy(&copy, table, column, key, entry_blocks);
		if (first_id == 0)
			first_id = copy.id;
		ordinal += (int64) copy.end_block * MaxHeapTuplesPerPage;
	}
	deferred_launch_at_commit();

	/* Rails, for one, writes the schema to a file next, fence and all. */
	if (first_id != 0 &&
		tools_find(((Table *) linitial(tables))->owner, &tools_table) != NULL &&
		size_of_tables(stored) <= (int64) schemaevo_large_table * 1024)
		deferred_wait_at_commit(first_id);
}

/* The lock on a table's copies, or with InvalidOid the worker's own. */
LOCKTAG
deferred_lock_tag(Oid relid)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, store_relid("_deferred_copy"), relid,
					   0);
	return tag;
}

/*
 * Lock a table's copies for the rest of a user's transaction. The lock on the
 * table keeps other such users waiting by the usual rules, so that the copy
 * lock is only waited for while the worker ends a batch.
 */
static void
lock_copies(Oid relid)
{
	LOCKTAG tag = deferred_lock_tag(relid);

	lock_relation(relid, ShareUpdateExclusiveLock);
	(void) LockAcquire(&tag, ExclusiveLock, false, false);
}

static void
end_copy(DeferredCopy *copy)
{
	copy->is_done = true;
	deferred_advance(copy);
	deferred_delete_rows(copy);
	if (deferred_unfinished(deferred_of_table(copy->relid)) == NIL)
		fence_open(copy);
}

/*
 * Rows that a running statement has changed are not saved until it ends. Events
 * that are pending outside any statement are those of deferred constraints.
 */
static void
check_not_being_written(Oid relid)
{
	Relation rel = table_open(relid, NoLock);

	if (AfterTriggerPendingOnRel(relid) &&
		(rel->rd_refcnt > 1 ||
		 DatumGetInt32(OidFunctionCall0(F_PG_TRIGGER_DEPTH)) > 0))
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_IN_USE),
			errmsg(
				"cannot finish copying a dropped column of table \"%s\" because it has pending trigger events",
				RelationGetRelationName(rel)),
			errhint(DEFERRED_HINT));
	table_close(rel, NoLock);
}

/* For a copy that is locked, and was read after that. */
static void
advance(DeferredCopy *copy, ReadPurpose purpose)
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

	check_not_being_written(copy->relid);
	copy_rows(copy, purpose);
	if (copy->next_block == copy->end_block)
		end_copy(copy);
	else
		deferred_advance(copy);
}

/* Copy one batch. Returns false if that would have to wait for a lock. */
bool
deferred_copy_batch(const DeferredCopy *listed)
{
	LOCKTAG tag = deferred_lock_tag(listed->relid);
	DeferredCopy *copy;

	if (!ConditionalLockRelationOid(listed->relid, AccessShareLock) ||
		LockAcquire(&tag, ExclusiveLock, false, true) == LOCKACQUIRE_NOT_AVAIL)
		return false;
	copy = deferred_refresh(listed);
	if (copy != NULL)
		advance(copy, READ_ONE_BATCH);
	return true;
}

/* End some unfinished DeferredCopies in this transaction. */
static void
take_over(List *copies, bool gives_up)
{
	ListCell *cell;

	foreach(cell, copies)
	{
		DeferredCopy *copy = lfirst(cell);

		lock_copies(copy->relid);
		copy = deferred_refresh(copy);
		if (copy != NULL && gives_up)
			end_copy(copy);
		else if (copy != NULL)
			advance(copy, READ_ALL);
		deferred_launch_at_commit(); /* to remove the fence */
	}
}

/* Finish an entry's copies. Only the latest snapshot is sure to see that. */
void
deferred_finish_entry(int64 kept_id)
{
	List *copies = deferred_any() ? deferred_of_entry(kept_id, NULL) : NIL;
	ListCell *cell;

	take_over(copies, false);
	foreach(cell, copies)
		deferred_remove_fence(((DeferredCopy *) lfirst(cell))->relid);
}

/* Finish all the copies from a table. */
void
deferred_finish_table(Oid relid)
{
	if (deferred_any())
		take_over(deferred_unfinished(deferred_of_table(relid)), false);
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
	calls_require_superuser();
	take_over(deferred_of_entry(PG_GETARG_INT64(0), NULL), true);
	chunk_delete_all(PG_GETARG_INT64(0));
	PG_RETURN_VOID();
}
