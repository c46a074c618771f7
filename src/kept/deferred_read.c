/*
 * deferred_read.c
 *	  Gives readers and dumps the values that are not in the vault yet.
 *
 * Nothing is written, so this works on a standby too. The ordinals follow those
 * in the vault, and may not be the ones that the values get there later.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/snapmgr.h"

#include "util/compat.h"
#include "util/lock.h"
#include "util/store.h"
#include "kept/deferred_internal.h"

PG_FUNCTION_INFO_V1(schemaevo_uncopied_values);

static List *
unfinished_copies(int64 kept_id, Snapshot snapshot)
{
	List *copies = deferred_list(snapshot);
	ListCell *cell;

	foreach(cell, copies)
	{
		DeferredCopy *copy = lfirst(cell);

		if (copy->kept_id != kept_id || copy->is_done)
			copies = foreach_delete_current(copies, cell);
	}
	return copies;
}

/*
 * The snapshot with which to read an entry's values, not yet registered. It is
 * the active one, unless that saw the copy unfinished: the table may have been
 * rewritten since, and what this transaction has copied follows later batches.
 */
Snapshot
deferred_snapshot(int64 kept_id)
{
	List *copies = unfinished_copies(kept_id, GetActiveSnapshot());
	ListCell *cell;

	foreach(cell, copies)
		lock_relation(((DeferredCopy *) lfirst(cell))->relid, AccessShareLock);
	return copies == NIL ? GetActiveSnapshot() : GetLatestSnapshot();
}

/* If the copy is still not done, its values are lost, and it will say so. */
static void
check_not_overtaken(const DeferredCopy *copy)
{
	DeferredCopy *latest = deferred_get(copy->id);

	if (latest == NULL || latest->is_done)
		ereport(
			ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
			errmsg(
				"could not read the values of kept entry %lld, because their table has been rewritten since the transaction began",
				(long long) copy->kept_id),
			errhint("They are all in the vault by now. Try again."));
}

/* Pass on those of an entry's values that the vault lacks, in a snapshot. */
void
deferred_read_rest(int64 kept_id, Snapshot snapshot, ValueTaker take,
				   void *argument)
{
	List *copies = unfinished_copies(kept_id, snapshot);
	Reading reading = {.take = take, .argument = argument};
	ListCell *cell;

	if (copies == NIL)
		return;
	reading.ordinal = chunk_last_ordinal(kept_id, snapshot);
	reading.row_number = deferred_rows_read(kept_id, snapshot);
	foreach(cell, copies)
	{
		DeferredCopy *copy = lfirst(cell);

		lock_relation(copy->relid, AccessShareLock);
		if (deferred_has_file(copy))
			deferred_read_rows(copy, snapshot, false, &reading);
		else
			check_not_overtaken(copy);
	}
}

static int
compare_entries(const ListCell *a, const ListCell *b)
{
	int64 first = ((DeferredCopy *) lfirst(a))->kept_id;
	int64 second = ((DeferredCopy *) lfirst(b))->kept_id;

	return (first > second) - (first < second);
}

/*
 * uncopied_values(): the rows that schemaevo._kept_value would gain if every
 * copy were finished now. pg_dump adds them to those of that table.
 */
Datum
schemaevo_uncopied_values(PG_FUNCTION_ARGS)
{
	AclResult access =
		pg_class_aclcheck(store_relid("_kept_value"), GetUserId(), ACL_SELECT);
	Snapshot snapshot;
	List *copies;
	int64 last_entry = 0;
	ListCell *cell;

	if (access != ACLCHECK_OK)
		aclcheck_error(access, OBJECT_TABLE, "_kept_value");
	InitMaterializedSRF(fcinfo, 0);
	snapshot = RegisterSnapshot(GetActiveSnapshot());
	copies = deferred_list(snapshot);
	list_sort(copies, compare_entries);
	foreach(cell, copies)
	{
		int64 kept_id = ((DeferredCopy *) lfirst(cell))->kept_id;
		ChunkWriter *writer;

		if (kept_id == last_entry)
			continue;
		last_entry = kept_id;
		writer =
			chunk_begin_return(kept_id, (ReturnSetInfo *) fcinfo->resultinfo);
		deferred_read_rest(kept_id, snapshot, chunk_take, writer);
		chunk_end_write(writer);
	}
	UnregisterSnapshot(snapshot);
	return (Datum) 0;
}
