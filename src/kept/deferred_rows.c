/*
 * deferred_rows.c
 *	  Reads a table's rows as they were when a column was dropped.
 *
 * An update leaves a dropped column NULL, and a delete takes the row. So a
 * trigger saves the old version's fields in schemaevo._deferred_row, under its
 * address, if the copy has yet to come to that. Both are one transaction's
 * doing, so any snapshot sees either the version or what was saved of it.
 *
 * A new version can have the value too: an apply worker, or a BEFORE trigger
 * that returns OLD, carries it over. That version is noted with no fields, and
 * counts as having no value.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/heapam.h"
#include "access/table.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "util/attempt.h"
#include "util/compat.h"
#include "util/names.h"
#include "util/store.h"
#include "kept/deferred_internal.h"
#include "kept/scan.h"

PG_FUNCTION_INFO_V1(schemaevo_copy_guard);

#define ROW_TABLE "_deferred_row"
#define ROW_INDEX "_deferred_row_pkey"

/* A batch ends with the block that takes it to either limit. */
#define BATCH_BLOCKS 512
#define BATCH_BYTES ((int64) 4 * 1024 * 1024)

/* The text of a smaller row is not expected to pass the server's limit. */
#define LARGE_ROW_BYTES ((Size) 16 * 1024 * 1024)

/* The columns of schemaevo._deferred_row. All but the last are its key. */
enum
{
	ROW_COPY_ID,
	ROW_ADDRESS,
	ROW_INSERTER,
	ROW_IS_SAVED,
	ROW_FIELDS,
	ROW_NATTS
};

/* One version of a row. An address is used again once its version is dead. */
typedef struct Version
{
	ItemPointerData address;
	TransactionId inserter;
} Version;

/* What the trigger keeps of each copy, for the length of a statement. */
typedef struct Watch
{
	DeferredCopy *copy;
	RowLayout *layout;
} Watch;

typedef struct RowReader
{
	DeferredCopy *copy;
	RowLayout *layout;
	ReadPurpose purpose;
	ValueTaker take;
	void *argument;
	KeptValue *value; /* of the row at hand */
	int64 bytes;
	MemoryContext row_context;
	SysScanDesc notes; /* the scan of _deferred_row */
	HeapTuple note; /* the next row of that, or NULL */
	Version carrier; /* the last that was noted with no fields */
} RowReader;

static Version
version_of(HeapTuple tuple)
{
	return (Version){tuple->t_self, HeapTupleHeaderGetRawXmin(tuple->t_data)};
}

static bool
is_same_version(Version a, Version b)
{
	return a.inserter == b.inserter &&
		   ItemPointerEquals(&a.address, &b.address);
}

static void
note_version(const Watch *watch, TupleTableSlot *slot, bool is_old)
{
	HeapTuple tuple = ExecFetchSlotHeapTuple(slot, false, NULL);
	Version version = version_of(tuple);
	BlockNumber block = ItemPointerGetBlockNumber(&version.address);
	bool nulls[ROW_NATTS] = {[ROW_FIELDS] = !is_old};
	Datum values[ROW_NATTS] = {[ROW_COPY_ID] = Int64GetDatum(watch->copy->id),
							   [ROW_ADDRESS] =
								   PointerGetDatum(&version.address),
							   [ROW_INSERTER] = Int64GetDatum(version.inserter),
							   [ROW_IS_SAVED] = BoolGetDatum(is_old)};

	if (block < watch->copy->next_block || block >= watch->copy->end_block ||
		!row_layout_load(watch->layout, tuple))
		return;
	if (is_old)
		values[ROW_FIELDS] = PointerGetDatum(row_layout_save(watch->layout));
	store_insert_undecoded(ROW_TABLE, ROW_INDEX, ROW_NATTS, values, nulls);
}

/* A copy may go on meanwhile. Then more is saved than had to be. */
static List *
find_watches(FmgrInfo *function, Oid relid)
{
	if (function->fn_extra == NULL)
	{
		MemoryContext old = MemoryContextSwitchTo(function->fn_mcxt);
		List *copies = deferred_unfinished(deferred_of_table(relid));
		List **watches = palloc0(sizeof(List *));
		ListCell *cell;

		foreach(cell, copies)
		{
			Watch *watch = palloc(sizeof(Watch));

			watch->copy = lfirst(cell);
			watch->layout = row_layout_restore(watch->copy->layout);
			if (deferred_has_file(watch->copy))
				*watches = lappend(*watches, watch);
		}
		function->fn_extra = watches;
		MemoryContextSwitchTo(old);
	}
	return *(List **) function->fn_extra;
}

/* copy_guard(): the function of a fence's triggers. */
Datum
schemaevo_copy_guard(PG_FUNCTION_ARGS)
{
	TriggerData *data = (TriggerData *) fcinfo->context;
	List *watches;
	ListCell *cell;

	if (!CALLED_AS_TRIGGER(fcinfo) || !data->tg_trigger->tgisinternal)
		ereport(
			ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
			errmsg("function copy_guard is only for schemaevo's own triggers"));
	if (TRIGGER_FIRED_BY_TRUNCATE(data->tg_event))
	{
		deferred_finish_table(RelationGetRelid(data->tg_relation));
		return PointerGetDatum(NULL);
	}

	watches = find_watches(fcinfo->flinfo, RelationGetRelid(data->tg_relation));
	foreach(cell, watches)
	{
		note_version(lfirst(cell), data->tg_trigslot,
					 !TRIGGER_FIRED_BY_INSERT(data->tg_event));
		if (TRIGGER_FIRED_BY_UPDATE(data->tg_event))
			note_version(lfirst(cell), data->tg_newslot, false);
	}
	return PointerGetDatum(NULL);
}

/* Whether a copy's table, which is locked, still has the file that it had. */
bool
deferred_has_file(const DeferredCopy *copy)
{
	return GetSysCacheOid1(RELOID, Anum_pg_class_relfilenode,
						   ObjectIdGetDatum(copy->relid)) == copy->file;
}

static void
write_value(void *argument)
{
	RowReader *reader = argument;

	reader->value = row_layout_write(reader->layout);
}

/*
 * Set the reader's value from the loaded row, or return false to leave it out.
 * A drop that copies on the spot fails if a value's text would pass 1 GB. Here
 * it is too late for that, and a dump that stock would have made must not fail.
 */
static bool
write_large_value(RowReader *reader)
{
	ErrorData *error = attempt_and_keep(write_value, reader);
	long long kept_id = reader->copy->kept_id;

	if (error == NULL)
		return true;

	/* The allocator's limit has no code of its own. */
	if (error->sqlerrcode != ERRCODE_PROGRAM_LIMIT_EXCEEDED &&
		error->sqlerrcode != ERRCODE_INTERNAL_ERROR)
		ReThrowError(error);
	ereport(
		reader->purpose == READ_TO_SHOW ? WARNING : ERROR,
		errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
		errmsg(
			"a value of kept entry %lld, from table \"%s\", is too large to be copied: %s",
			kept_id, names_of_relation(reader->copy->relid), error->message),
		errhint(
			"Save the other values with schemaevo.kept_rows(%lld), and then purge the entry.",
			kept_id));
	return false;
}

static void
pass_value(RowReader *reader)
{
	if (row_layout_raw_size(reader->layout) <= LARGE_ROW_BYTES)
		write_value(reader);
	else if (!write_large_value(reader))
		return;

	/* Right for a table that stands alone. Elsewhere match.c finds it wrong. */
	reader->value->row_number = reader->copy->rows_read;
	reader->value->ordinal = ++reader->copy->last_ordinal;
	for (int i = 0; i < reader->value->nfields; i++)
		reader->bytes += reader->value->fields[i].length;
	reader->take(reader->value, reader->argument);
}

/* Pass on a row of the table, or with NULL what was saved of one. */
static void
pass_row(RowReader *reader, HeapTuple tuple, Datum saved)
{
	MemoryContext old = MemoryContextSwitchTo(reader->row_context);

	reader->copy->rows_read++;
	if (tuple == NULL)
		row_layout_load_saved(reader->layout, DatumGetByteaPP(saved));
	if (tuple == NULL || row_layout_load(reader->layout, tuple))
		pass_value(reader);
	MemoryContextSwitchTo(old);
	MemoryContextReset(reader->row_context);
}

/*
 * Pass on the saved rows up to and including an address. Returns whether the
 * version that is given with it only carries its value.
 */
static bool
pass_saved_rows(RowReader *reader, Version limit)
{
	bool is_carrier = false;

	while (reader->note != NULL)
	{
		Datum values[ROW_NATTS];
		bool nulls[ROW_NATTS];
		Version noted;

		CHECK_FOR_INTERRUPTS();
		heap_deform_tuple(reader->note,
						  RelationGetDescr(reader->notes->heap_rel), values,
						  nulls);
		noted = (Version){*(ItemPointer) DatumGetPointer(values[ROW_ADDRESS]),
						  (TransactionId) DatumGetInt64(values[ROW_INSERTER])};
		if (ItemPointerCompare(&noted.address, &limit.address) > 0)
			break;

		/* The key puts a carrier's note before what was saved of it. */
		if (nulls[ROW_FIELDS])
		{
			reader->carrier = noted;
			is_carrier |= is_same_version(noted, limit);
		}
		else if (!is_same_version(noted, reader->carrier))
			pass_row(reader, NULL, values[ROW_FIELDS]);
		reader->note =
			systable_getnext_ordered(reader->notes, ForwardScanDirection);
	}
	return is_carrier;
}

/* Less than any row's address in the block, and more than any before it. */
static Version
start_of(BlockNumber block)
{
	Version start = {.inserter = InvalidTransactionId};

	ItemPointerSetBlockNumber(&start.address, block);
	return start;
}

/* Returns the block before which it stopped: "end", unless it was limited. */
static BlockNumber
pass_rows(RowReader *reader, Snapshot snapshot, BlockNumber end, int64 limit)
{
	Relation rel = table_open(reader->copy->relid, NoLock);
	TableScanDesc scan =
		table_beginscan_strat(rel, snapshot, 0, NULL, true, false);
	BlockNumber block = reader->copy->next_block;

	/* VACUUM cuts off blocks whose rows have all gone. */
	BlockNumber stored = Min(end, ((HeapScanDesc) scan)->rs_nblocks);
	HeapTuple tuple = NULL;

	if (block < stored)
	{
		heap_setscanlimits(scan, block, stored - block);
		tuple = heap_getnext(scan, ForwardScanDirection);
	}
	for (; tuple != NULL; tuple = heap_getnext(scan, ForwardScanDirection))
	{
		CHECK_FOR_INTERRUPTS();
		if (ItemPointerGetBlockNumber(&tuple->t_self) > block &&
			reader->bytes >= limit)
		{
			end = block + 1;
			break;
		}
		block = ItemPointerGetBlockNumber(&tuple->t_self);
		if (!pass_saved_rows(reader, version_of(tuple)))
			pass_row(reader, tuple, (Datum) 0);
	}
	table_endscan(scan);
	table_close(rel, NoLock);
	(void) pass_saved_rows(reader, start_of(end));
	return end;
}

/*
 * Pass on the values that a copy has yet to read, or one batch of them, in the
 * order of their addresses. "copy" is as the registered snapshot sees it, and
 * is advanced in memory. Its table is locked, and has its file.
 */
void
deferred_read_rows(DeferredCopy *copy, Snapshot snapshot, ReadPurpose purpose,
				   ValueTaker take, void *argument)
{
	MemoryContext context = AllocSetContextCreate(
		CurrentMemoryContext, "schemaevo table", ALLOCSET_DEFAULT_SIZES);
	MemoryContext old = MemoryContextSwitchTo(context);
	Relation notes = table_open(store_relid(ROW_TABLE), AccessShareLock);
	Relation index = index_open(store_relid(ROW_INDEX), AccessShareLock);
	Version start = start_of(copy->next_block);
	BlockNumber end = copy->end_block;
	bool one_batch = purpose == READ_ONE_BATCH;
	ScanKeyData keys[2];
	RowReader reader = {.copy = copy,
						.layout = row_layout_restore(copy->layout),
						.purpose = purpose,
						.take = take,
						.argument = argument,
						.row_context = AllocSetContextCreate(
							context, "schemaevo row", ALLOCSET_DEFAULT_SIZES)};

	if (RelationGetNumberOfAttributes(notes) != ROW_NATTS)
		store_mismatch(ROW_TABLE);
	if (one_batch && end - copy->next_block > BATCH_BLOCKS)
		end = copy->next_block + BATCH_BLOCKS;
	ScanKeyInit(&keys[0], ROW_COPY_ID + 1, BTEqualStrategyNumber, F_INT8EQ,
				Int64GetDatum(copy->id));
	ScanKeyInit(&keys[1], ROW_ADDRESS + 1, BTGreaterStrategyNumber, F_TIDGT,
				PointerGetDatum(&start.address));

	PushActiveSnapshot(snapshot);
	scan_enter_text_settings();
	reader.notes = systable_beginscan_ordered(notes, index, snapshot,
											  lengthof(keys), keys);
	reader.note = systable_getnext_ordered(reader.notes, ForwardScanDirection);
	copy->next_block = pass_rows(&reader, snapshot, end,
								 one_batch ? BATCH_BYTES : PG_INT64_MAX);
	systable_endscan_ordered(reader.notes);
	scan_leave_text_settings();
	PopActiveSnapshot();

	index_close(index, NoLock);
	table_close(notes, NoLock);
	MemoryContextSwitchTo(old);
	MemoryContextDelete(context);
}

/* Delete what has been saved for a copy that is done. */
void
deferred_delete_rows(const DeferredCopy *copy)
{
	store_query(
		"DELETE FROM schemaevo._deferred_row WHERE copy_id = $1::bigint", 1,
		store_id_text(copy->id));
}
