/*
 * match.c
 *	  Finds the rows that an entry's values came from.
 *
 * If each value's row is still in its place in the table, one scan pairs them,
 * and tells apart even rows that are alike in all that was kept of them.
 * Otherwise both sides are sorted by key, and rows that are alike are paired in
 * order.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "miscadmin.h"
#include "utils/fmgrprotos.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/tuplesort.h"
#include "utils/tuplestore.h"
#include "utils/typcache.h"

#include "util/compat.h"
#include "kept/form.h"
#include "kept/kept.h"
#include "kept/match.h"
#include "kept/origin.h"
#include "kept/scan.h"

/* The columns of each kind of row that is sorted here, in sorting order. */
enum
{
	KEPT_HASH,
	KEPT_KEY,
	KEPT_ORDINAL,
	KEPT_TEXT,
	KEPT_BINARY,
	KEPT_NATTS
};
static const Oid kept_types[] = {INT4OID, BYTEAOID, INT8OID, BYTEAOID,
								 BYTEAOID};

enum
{
	LIVE_HASH,
	LIVE_KEY,
	LIVE_IS_NEWER,
	LIVE_ROW_NUMBER,
	LIVE_RELID,
	LIVE_TID,
	LIVE_NATTS
};
static const Oid live_types[] = {INT4OID, BYTEAOID, BOOLOID,
								 INT8OID, OIDOID,	TIDOID};

enum
{
	PAIR_ROW_NUMBER,
	PAIR_RELID,
	PAIR_TID,
	PAIR_ORDINAL,
	PAIR_TEXT,
	PAIR_BINARY,
	PAIR_NATTS
};
static const Oid pair_types[] = {INT8OID, OIDOID,	TIDOID,
								 INT8OID, BYTEAOID, BYTEAOID};

enum
{
	UNPLACED_ORDINAL,
	UNPLACED_IS_REPLACED,
	UNPLACED_NATTS
};
static const Oid unplaced_types[] = {INT8OID, BOOLOID};

/* Rows that are put in, and then read once in order. */
typedef struct Sorter
{
	Tuplesortstate *sort;
	Tuplestorestate *store; /* instead, if they come in order */
	TupleTableSlot *in;
	TupleTableSlot *out;
} Sorter;

struct Matches
{
	int64 kept_id;
	List *relids;
	List *columns; /* MatchColumns */
	Jsonb *origin; /* NULL to take any row with the right key */
	bool trusts_keys;
	Snapshot snapshot;
	MemoryContext row_context;
	Sorter *pairs;
	Sorter *unplaced;
	bool has_unplaced;
	Match match;
};

/* A scan of all the tables. */
typedef struct LiveRows
{
	Matches *matches;
	int next_table;
	MemoryContext table_context;
	RowScan *scan;
	ScanColumn *columns;
	RowAges *ages;
	int64 row_number;
} LiveRows;

/* Sorts by the first "nkeys" columns. */
static Sorter *
sorter_begin(int natts, const Oid *types, int nkeys)
{
	Sorter *sorter = palloc0(sizeof(Sorter));
	TupleDesc desc = CreateTemplateTupleDesc(natts);
	AttrNumber *attnums = palloc(sizeof(AttrNumber) * natts);
	Oid *operators = palloc(sizeof(Oid) * natts);

	for (int i = 0; i < natts; i++)
	{
		attnums[i] = (AttrNumber) (i + 1);
		operators[i] = lookup_type_cache(types[i], TYPECACHE_LT_OPR)->lt_opr;
		TupleDescInitEntry(desc, attnums[i], NULL, types[i], -1, 0);
	}
	sorter->in = MakeSingleTupleTableSlot(desc, &TTSOpsVirtual);
	sorter->out = MakeSingleTupleTableSlot(desc, &TTSOpsMinimalTuple);
	if (nkeys == 0)
		sorter->store = tuplestore_begin_heap(false, false, work_mem);
	else
		sorter->sort = tuplesort_begin_heap(
			desc, nkeys, attnums, operators, palloc0(sizeof(Oid) * nkeys),
			palloc0(sizeof(bool) * nkeys), maintenance_work_mem / 3, NULL,
			TUPLESORT_NONE);
	return sorter;
}

static void
sorter_put(Sorter *sorter, const Datum *values, const bool *nulls)
{
	TupleTableSlot *slot = ExecClearTuple(sorter->in);
	int natts = slot->tts_tupleDescriptor->natts;

	memcpy(slot->tts_values, values, sizeof(Datum) * natts);
	memcpy(slot->tts_isnull, nulls, sizeof(bool) * natts);
	ExecStoreVirtualTuple(slot);
	if (sorter->sort != NULL)
		tuplesort_puttupleslot(sorter->sort, slot);
	else
		tuplestore_puttupleslot(sorter->store, slot);
}

/* The values of the next row, or NULL. Its nulls are in the slot. */
static Datum *
sorter_next(Sorter *sorter)
{
	CHECK_FOR_INTERRUPTS();
	if (sorter->sort != NULL ?
			!tuplesort_gettupleslot(sorter->sort, true, false, sorter->out,
									NULL) :
			!tuplestore_gettupleslot(sorter->store, true, false, sorter->out))
		return NULL;
	slot_getallattrs(sorter->out);
	return sorter->out->tts_values;
}

static void
sorter_end(Sorter *sorter)
{
	ExecDropSingleTupleTableSlot(sorter->in);
	ExecDropSingleTupleTableSlot(sorter->out);
	if (sorter->sort != NULL)
		tuplesort_end(sorter->sort);
	else
		tuplestore_end(sorter->store);
}

static LiveRows
live_begin(Matches *matches)
{
	return (LiveRows){
		.matches = matches,
		.table_context = AllocSetContextCreate(
			CurrentMemoryContext, "schemaevo table", ALLOCSET_DEFAULT_SIZES)};
}

static void
open_next_table(LiveRows *live)
{
	Matches *matches = live->matches;
	List *names = NIL;
	MemoryContext old;
	ListCell *cell;

	if (live->scan != NULL)
		scan_end(live->scan);
	MemoryContextReset(live->table_context);
	old = MemoryContextSwitchTo(live->table_context);
	foreach(cell, matches->columns)
		names = lappend(names, ((MatchColumn *) lfirst(cell))->name);
	live->scan = scan_begin(list_nth_oid(matches->relids, live->next_table++));
	live->columns = scan_columns(live->scan->rel, names);
	live->ages = origin_row_ages(matches->origin, live->scan->rel);
	MemoryContextSwitchTo(old);
}

/* Returns false after the last row, and must not be called again. */
static bool
live_next(LiveRows *live)
{
	while (live->scan == NULL || !scan_next(live->scan))
	{
		if (live->next_table == list_length(live->matches->relids))
			return false;
		open_next_table(live);
	}
	live->row_number++;
	return true;
}

static void
live_end(LiveRows *live)
{
	if (live->scan != NULL)
		scan_end(live->scan);
	MemoryContextDelete(live->table_context);
}

static Field
comparable(const MatchColumn *column, Field text)
{
	if (text.data == NULL || column->comparison == COMPARE_TEXT)
		return text;
	if (column->comparison == COMPARE_NUMBER)
		return form_trim_number(text);
	return field_of(fields_comparable_text(text.data, column->type));
}

/* All that is compared of a value, or else of the live row, as one bytea. */
static bytea *
make_key(const Matches *matches, const KeptValue *value, const LiveRows *live)
{
	StringInfoData key;
	ListCell *cell;

	initStringInfo(&key);
	appendStringInfoSpaces(&key, VARHDRSZ);
	foreach(cell, matches->columns)
	{
		MatchColumn *column = lfirst(cell);
		Field text;

		if (value == NULL)
			text = scan_field(&live->columns[foreach_current_index(cell)],
							  live->scan->slot);
		else if (column->field < value->nfields)
			text = value->fields[column->field];
		else
			elog(ERROR, "a kept value lacks a column of its key");

		/* No text has a zero byte. */
		text = comparable(column, text);
		appendStringInfoCharMacro(&key, text.data != NULL ? 'v' : 'n');
		if (text.data != NULL)
			appendBinaryStringInfoNT(&key, text.data, text.length);
		appendStringInfoCharMacro(&key, '\0');
	}
	SET_VARSIZE(key.data, key.len);
	return (bytea *) key.data;
}

static Datum
hash_key(const bytea *key)
{
	return Int32GetDatum((int32) hash_bytes(
		(const unsigned char *) VARDATA(key), (int) VARSIZE(key) - VARHDRSZ));
}

static int
compare_keys(Datum a, Datum b)
{
	return DatumGetInt32(DirectFunctionCall2(byteacmp, a, b));
}

static bool
is_replaced(const Matches *matches, const KeptValue *value)
{
	return value->row_number == ROW_NUMBER_REPLACED && !matches->trusts_keys;
}

/* Pair a value with the live row, if that has its key. */
static bool
pair_in_place(Matches *matches, const KeptValue *value, const LiveRows *live)
{
	MemoryContext old = MemoryContextSwitchTo(matches->row_context);
	TupleTableSlot *row = live->scan->slot;
	bool is_match =
		compare_keys(PointerGetDatum(make_key(matches, value, NULL)),
					 PointerGetDatum(make_key(matches, NULL, live))) == 0 &&
		!origin_row_is_newer(live->ages, row);

	if (is_match)
	{
		bool nulls[PAIR_NATTS] = {0};
		Datum values[PAIR_NATTS] = {
			Int64GetDatum(live->row_number),
			ObjectIdGetDatum(row->tts_tableOid),
			PointerGetDatum(&row->tts_tid),
			Int64GetDatum(value->ordinal),
			field_to_datum(value->fields[FIELD_OLD], &nulls[PAIR_TEXT]),
			field_to_datum(value->fields[FIELD_BINARY], &nulls[PAIR_BINARY])};

		sorter_put(matches->pairs, values, nulls);
	}
	MemoryContextSwitchTo(old);
	MemoryContextReset(matches->row_context);
	return is_match;
}

/* Returns false, with no pairs, unless every value's row is where it was. */
static bool
pair_by_place(Matches *matches)
{
	ChunkReader *reader =
		chunk_begin_read(matches->kept_id, 0, matches->snapshot);
	LiveRows live = live_begin(matches);
	bool in_place = true;
	KeptValue *value;

	matches->pairs = sorter_begin(PAIR_NATTS, pair_types, 0);
	while (in_place && (value = chunk_read(reader)) != NULL)
	{
		in_place = value->row_number > live.row_number;
		while (in_place && live.row_number < value->row_number)
			in_place = live_next(&live);
		in_place = in_place && pair_in_place(matches, value, &live);
	}
	live_end(&live);
	chunk_end_read(reader);
	if (!in_place)
		sorter_end(matches->pairs);
	return in_place;
}

static void
add_unplaced(Matches *matches, Datum ordinal, bool replaced)
{
	matches->has_unplaced = true;
	sorter_put(matches->unplaced, (Datum[]){ordinal, BoolGetDatum(replaced)},
			   (bool[UNPLACED_NATTS]){0});
}

static Sorter *
sort_kept_values(Matches *matches)
{
	Sorter *sorter = sorter_begin(KEPT_NATTS, kept_types, KEPT_TEXT);
	ChunkReader *reader =
		chunk_begin_read(matches->kept_id, 0, matches->snapshot);
	KeptValue *value;

	while ((value = chunk_read(reader)) != NULL)
	{
		MemoryContext old = MemoryContextSwitchTo(matches->row_context);
		bytea *key = make_key(matches, value, NULL);
		bool nulls[KEPT_NATTS] = {0};
		Datum values[KEPT_NATTS] = {
			hash_key(key), PointerGetDatum(key), Int64GetDatum(value->ordinal),
			field_to_datum(value->fields[FIELD_OLD], &nulls[KEPT_TEXT]),
			field_to_datum(value->fields[FIELD_BINARY], &nulls[KEPT_BINARY])};

		if (is_replaced(matches, value))
			add_unplaced(matches, values[KEPT_ORDINAL], true);
		else
			sorter_put(sorter, values, nulls);
		MemoryContextSwitchTo(old);
		MemoryContextReset(matches->row_context);
	}
	chunk_end_read(reader);
	tuplesort_performsort(sorter->sort);
	return sorter;
}

static Sorter *
sort_live_rows(Matches *matches)
{
	Sorter *sorter = sorter_begin(LIVE_NATTS, live_types, LIVE_RELID);
	LiveRows live = live_begin(matches);

	while (live_next(&live))
	{
		MemoryContext old = MemoryContextSwitchTo(matches->row_context);
		TupleTableSlot *row = live.scan->slot;
		bytea *key = make_key(matches, NULL, &live);
		Datum values[LIVE_NATTS] = {
			hash_key(key),
			PointerGetDatum(key),
			BoolGetDatum(origin_row_is_newer(live.ages, row)),
			Int64GetDatum(live.row_number),
			ObjectIdGetDatum(row->tts_tableOid),
			PointerGetDatum(&row->tts_tid)};

		sorter_put(sorter, values, (bool[LIVE_NATTS]){0});
		MemoryContextSwitchTo(old);
		MemoryContextReset(matches->row_context);
	}
	live_end(&live);
	tuplesort_performsort(sorter->sort);
	return sorter;
}

/* As the sorts order them. A NULL row is the end, and comes last. */
static int
compare_sorted(const Datum *value, const Datum *row)
{
	if (row == NULL)
		return -1;
	if (DatumGetInt32(value[KEPT_HASH]) != DatumGetInt32(row[LIVE_HASH]))
		return DatumGetInt32(value[KEPT_HASH]) < DatumGetInt32(row[LIVE_HASH]) ?
				   -1 :
				   1;
	return compare_keys(value[KEPT_KEY], row[LIVE_KEY]);
}

static void
pair_by_key(Matches *matches)
{
	Sorter *kept = sort_kept_values(matches);
	Sorter *live = sort_live_rows(matches);
	Datum *row = sorter_next(live);
	Datum *value;

	matches->pairs = sorter_begin(PAIR_NATTS, pair_types, PAIR_RELID);
	while ((value = sorter_next(kept)) != NULL)
	{
		int order;

		while ((order = compare_sorted(value, row)) > 0)
			row = sorter_next(live);
		if (order < 0 || DatumGetBool(row[LIVE_IS_NEWER]))
			add_unplaced(matches, value[KEPT_ORDINAL], order == 0);
		else
		{
			bool nulls[PAIR_NATTS] = {
				[PAIR_TEXT] = kept->out->tts_isnull[KEPT_TEXT],
				[PAIR_BINARY] = kept->out->tts_isnull[KEPT_BINARY]};
			Datum values[PAIR_NATTS] = {
				row[LIVE_ROW_NUMBER], row[LIVE_RELID],	row[LIVE_TID],
				value[KEPT_ORDINAL],  value[KEPT_TEXT], value[KEPT_BINARY]};

			sorter_put(matches->pairs, values, nulls);
			row = sorter_next(live);
		}
	}
	sorter_end(kept);
	sorter_end(live);
	tuplesort_performsort(matches->pairs->sort);
}

/*
 * Pair an entry's values with the rows of some locked tables, where they agree
 * in the MatchColumns. A row that is newer than the origin, which may be NULL,
 * gets no value, unless "trusts_keys".
 */
Matches *
match_rows(int64 kept_id, List *relids, List *columns, Jsonb *origin,
		   bool trusts_keys)
{
	Matches *matches = palloc0(sizeof(Matches));

	matches->kept_id = kept_id;
	matches->relids = relids;
	matches->columns = columns;
	matches->origin = trusts_keys ? NULL : origin;
	matches->trusts_keys = trusts_keys;
	matches->snapshot = RegisterSnapshot(GetLatestSnapshot());
	matches->row_context = AllocSetContextCreate(
		CurrentMemoryContext, "schemaevo row", ALLOCSET_DEFAULT_SIZES);
	matches->unplaced = sorter_begin(UNPLACED_NATTS, unplaced_types, 1);

	scan_enter_text_settings();
	if (!pair_by_place(matches))
		pair_by_key(matches);
	scan_leave_text_settings();
	return matches;
}

/* Whether every value has a row. */
bool
match_is_complete(const Matches *matches)
{
	return !matches->has_unplaced;
}

/* The next pair in the order of the rows, good until the next call, or NULL. */
const Match *
match_next(Matches *matches)
{
	Datum *pair = sorter_next(matches->pairs);
	bool *nulls = matches->pairs->out->tts_isnull;
	MemoryContext old;

	if (pair == NULL)
		return NULL;
	MemoryContextReset(matches->row_context);
	old = MemoryContextSwitchTo(matches->row_context);
	matches->match =
		(Match){DatumGetInt64(pair[PAIR_ROW_NUMBER]),
				DatumGetObjectId(pair[PAIR_RELID]),
				*(ItemPointer) DatumGetPointer(pair[PAIR_TID]),
				DatumGetInt64(pair[PAIR_ORDINAL]),
				field_from_datum(pair[PAIR_TEXT], nulls[PAIR_TEXT]),
				field_from_datum(pair[PAIR_BINARY], nulls[PAIR_BINARY])};
	MemoryContextSwitchTo(old);
	return &matches->match;
}

/* Have the value of the latest pair stay in the vault, as if it had no row. */
void
match_leave(Matches *matches)
{
	add_unplaced(matches, Int64GetDatum(matches->match.ordinal), false);
}

/*
 * Leave in the vault only the values that found no row. Returns the number of
 * those whose key a newer row has, which they remember.
 */
int64
match_settle(Matches *matches)
{
	ChunkReader *reader =
		chunk_begin_read(matches->kept_id, 0, matches->snapshot);
	ChunkWriter *writer = chunk_begin_write(matches->kept_id);
	int64 replaced = 0;
	Datum *unplaced;

	chunk_delete_all(matches->kept_id);
	tuplesort_performsort(matches->unplaced->sort);
	while ((unplaced = sorter_next(matches->unplaced)) != NULL)
	{
		KeptValue *value;

		do
			value = chunk_read(reader);
		while (value->ordinal != DatumGetInt64(unplaced[UNPLACED_ORDINAL]));
		value->row_number = ROW_NUMBER_UNKNOWN;
		if (DatumGetBool(unplaced[UNPLACED_IS_REPLACED]))
		{
			value->row_number = ROW_NUMBER_REPLACED;
			replaced++;
		}
		chunk_write(writer, value);
	}
	chunk_end_read(reader);
	chunk_end_write(writer);
	return replaced;
}

/* Free the pairs. */
void
match_end(Matches *matches)
{
	sorter_end(matches->pairs);
	sorter_end(matches->unplaced);
	UnregisterSnapshot(matches->snapshot);
	MemoryContextDelete(matches->row_context);
}
