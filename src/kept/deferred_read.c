/*
 * deferred_read.c
 *	  Gives readers and dumps the values that are not in the vault yet.
 *
 * Nothing is written, so this works on a standby too.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/array.h"
#include "utils/snapmgr.h"

#include "util/calls.h"
#include "util/compat.h"
#include "util/lock.h"
#include "util/lock_try.h"
#include "util/names.h"
#include "kept/deferred_internal.h"

PG_FUNCTION_INFO_V1(schemaevo_uncopied_values);

#define DUMP_LOCK_TRIES 500
#define DUMP_LOCK_PAUSE_MS 10

/*
 * The snapshot with which to read an entry's values, not yet registered. It is
 * the active one, unless that saw the copy unfinished: the table may have been
 * rewritten since, and what this transaction has copied follows later batches.
 */
Snapshot
deferred_snapshot(int64 kept_id)
{
	List *copies = deferred_of_entry(kept_id, GetActiveSnapshot());
	ListCell *cell;

	foreach(cell, copies)
		lock_relation(((DeferredCopy *) lfirst(cell))->relid, AccessShareLock);
	return copies == NIL ? GetActiveSnapshot() : GetLatestSnapshot();
}

/* For a copy whose table is locked. */
static void
read_rest(DeferredCopy *copy, Snapshot snapshot, ValueTaker take,
		  void *argument)
{
	if (deferred_has_file(copy))
		deferred_read_rows(copy, snapshot, READ_TO_SHOW, take, argument);

	/* If it is still not done, its values are lost, and it will say so. */
	else if (deferred_refresh(copy) == NULL)
		ereport(
			ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
			errmsg(
				"could not read the values of kept entry %lld, because their table has been rewritten since the transaction began",
				(long long) copy->kept_id),
			errhint("They are all in the vault by now. Try again."));
}

/* Pass on the values that the vault lacks, in deferred_snapshot()'s snapshot.
 */
void
deferred_read_rest(int64 kept_id, Snapshot snapshot, ValueTaker take,
				   void *argument)
{
	List *copies = deferred_of_entry(kept_id, snapshot);
	ListCell *cell;

	foreach(cell, copies)
		read_rest(lfirst(cell), snapshot, take, argument);
}

/*
 * A parallel dump's leader has the lock, and waits for this worker. To queue
 * behind someone who waits for the leader would be a deadlock that nobody sees.
 */
static void
lock_for_dump(Oid relid)
{
	LOCKTAG tag;

	SET_LOCKTAG_RELATION(tag, MyDatabaseId, relid);
	for (int tries = 0; tries < DUMP_LOCK_TRIES; tries++)
	{
		int holders;

		if (ConditionalLockRelationOid(relid, AccessShareLock))
			return;

		/* If the lock that is in the way has been granted, no leader has one.
		 */
		(void) GetLockConflicts(&tag, AccessShareLock, &holders);
		if (holders > 0)
		{
			lock_relation(relid, AccessShareLock);
			return;
		}
		lock_try_pause(DUMP_LOCK_PAUSE_MS);
	}
	ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
			errmsg("could not obtain lock on relation \"%s\"",
				   names_of_relation(relid)),
			errdetail("It still has the values of a dropped column."),
			errhint(DEFERRED_HINT));
}

static bool
is_among(int64 kept_id, ArrayType *entries)
{
	ArrayIterator iterator = array_create_iterator(entries, 0, NULL);
	bool found = false;
	Datum entry;
	bool isnull;

	while (!found && array_iterate(iterator, &entry, &isnull))
		found = !isnull && DatumGetInt64(entry) == kept_id;
	array_free_iterator(iterator);
	return found;
}

/*
 * _uncopied_values(entries): the rows that schemaevo._kept_value would gain if
 * those entries' copies were finished now. A dump adds them to that table's.
 */
Datum
schemaevo_uncopied_values(PG_FUNCTION_ARGS)
{
	ArrayType *entries = PG_GETARG_ARRAYTYPE_P(0);
	Snapshot snapshot;
	List *copies;
	ListCell *cell;

	calls_require_superuser();
	InitMaterializedSRF(fcinfo, 0);
	snapshot = RegisterSnapshot(GetActiveSnapshot());
	copies = deferred_unfinished(deferred_list(snapshot));
	foreach(cell, copies)
	{
		DeferredCopy *copy = lfirst(cell);
		ChunkWriter *writer;

		if (!is_among(copy->kept_id, entries))
			continue;
		writer = chunk_begin_return(copy->kept_id,
									(ReturnSetInfo *) fcinfo->resultinfo);
		lock_for_dump(copy->relid);
		read_rest(copy, snapshot, chunk_take, writer);
		chunk_end_write(writer);
	}
	UnregisterSnapshot(snapshot);
	return (Datum) 0;
}
