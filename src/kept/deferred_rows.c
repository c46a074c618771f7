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

#include "util/compat.h"
#include "util/store.h"
#include "kept/deferred_internal.h"
#include "kept/scan.h"

PG_FUNCTION_INFO_V1(schemaevo_copy_guard);

#define ROW_TABLE "_deferred_row"
#define ROW_INDEX "_deferred_row_pkey"

/* A batch ends with the block that takes it to either limit. */
#define BATCH_BLOCKS 512
#define BATCH_BYTES ((int64) 4 * 1024 * 1024)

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

/* What the trigger keeps for the length of a statement. */
typedef struct Watch
{
	DeferredCopy *copy;
	RowLayout *layout; /* NULL if the copy is done */
} Watch;

typedef struct RowReader
{
	DeferredCopy *copy;
	RowLayout *layout;
	Reading *reading;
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

/* The copy may go on meanwhile. Then more is saved than had to be. */
static Watch *
find_watch(FmgrInfo *function, const Trigger *trigger)
{
	if (function->fn_extra == NULL)
	{
		MemoryContext old = MemoryContextSwitchTo(function->fn_mcxt);
		Watch *watch = palloc0(sizeof(Watch));

		watch->copy = deferred_get(store_text_id(trigger->tgargs[0]));
		if (watch->copy != NULL && !watch->copy->is_done)
			watch->layout = row_layout_restore(watch->copy->layout);
		function->fn_extra = watch;
		MemoryContextSwitchTo(old);
	}
	return function->fn_extra;
}

/* copy_guard(): the function of a fence's triggers. */
Datum
schemaevo_copy_guard(PG_FUNCTION_ARGS)
{
	TriggerData *data = (TriggerData *) fcinfo->context;
	Watch *watch;

	if (!CALLED_AS_TRIGGER(fcinfo) || !data->tg_trigger->tgisinternal)
		ereport(
			ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
			errmsg("function copy_guard is only for schemaevo's own triggers"));
	watch = find_watch(fcinfo->flinfo, data->tg_trigger);
	if (watch->layout == NULL || !deferred_has_file(watch->copy))
		return PointerGetDatum(NULL);

	if (TRIGGER_FIRED_BY_TRUNCATE(data->tg_event))
		deferred_finish(watch->copy);
	else
		note_version(watch, data->tg_trigslot,
					 !TRIGGER_FIRED_BY_INSERT(data->tg_event));
	if (TRIGGER_FIRED_BY_UPDATE(data->tg_event))
		note_version(watch, data->tg_newslot, false);
	return PointerGetDatum(NULL);
}

/* Whether a copy's table, which is locked, still has the file that it had. */
bool
deferred_has_file(const DeferredCopy *copy)
{
	return GetSysCacheOid1(RELOID, Anum_pg_class_relfilenode,
						   ObjectIdGetDatum(copy->relid)) == copy->file;
}

/* Pass on a row of the table, or with NULL what was saved of one. */
static void
pass_row(RowReader *reader, HeapTuple tuple, Datum saved)
{
	Reading *reading = reader->reading;
	MemoryContext old = MemoryContextSwitchTo(reader->row_context);

	reader->copy->rows_read++;
	reading->row_number++;
	if (tuple == NULL)
		row_layout_load_saved(reader->layout, DatumGetByteaPP(saved));
	if (tuple == NULL || row_layout_load(reader->layout, tuple))
	{
		KeptValue *value = row_layout_write(reader->layout);

		value->ordinal = ++reading->ordinal;
		value->row_number = reading->row_number;
		for (int i = 0; i < value->nfields; i++)
			reader->bytes += value->fields[i].length;
		reading->take(value, reading->argument);
	}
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
deferred_read_rows(DeferredCopy *copy, Snapshot snapshot, bool one_batch,
				   Reading *reading)
{
	MemoryContext context = AllocSetContextCreate(
		CurrentMemoryContext, "schemaevo table", ALLOCSET_DEFAULT_SIZES);
	MemoryContext old = MemoryContextSwitchTo(context);
	Relation notes = table_open(store_relid(ROW_TABLE), AccessShareLock);
	Relation index = index_open(store_relid(ROW_INDEX), AccessShareLock);
	Version start = start_of(copy->next_block);
	BlockNumber end = copy->end_block;
	ScanKeyData keys[2];
	RowReader reader = {.copy = copy,
						.layout = row_layout_restore(copy->layout),
						.reading = reading,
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
