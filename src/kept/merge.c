/*
 * merge.c
 *	  Restores an archived column's values into the column that a rollback has
 *	  added in its place.
 *
 * A row gets its kept value only while it is blank: it has nothing but what
 * ADD COLUMN gave it. The new column keeps its type, so a value goes in only if
 * that type holds it unaltered. Every other value stays in the vault.
 *
 * A column may have been dropped and added several times. The newest value of
 * a row wins, in whatever order the entries are restored.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "executor/executor.h"
#include "funcapi.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "util/calls.h"
#include "util/role.h"
#include "util/store.h"
#include "catalog/row_header.h"
#include "rebuild/definitions.h"
#include "kept/kept.h"
#include "kept/merge.h"
#include "kept/refill.h"
#include "kept/row_list.h"
#include "kept/scan.h"
#include "kept/way_back.h"
#include "kept/write.h"

PG_FUNCTION_INFO_V1(schemaevo_was_added_again);
PG_FUNCTION_INFO_V1(schemaevo_steps_of_column);
PG_FUNCTION_INFO_V1(schemaevo_merge_rows);

/* The arguments of _merge_rows(), and its results. merge.sql has both. */
enum
{
	ARG_ENTRY,
	ARG_RELID,
	ARG_COLUMN,
	ARG_TRUSTS_KEYS,
	ARG_HOLDS_ALL,
	ARG_LATER,
	ARG_HAS_EARLIER,
	ARG_IS_FIRST_TRY
};

enum
{
	LEFT_WRITTEN,
	LEFT_IN_DOUBT,
	LEFT_SUPERSEDED,
	LEFT_UNFIT,
	LEFT_REPLACED,
	RESULT_DISPLACED_ID,
	RESULT_NATTS
};

typedef enum RowState
{
	ROW_BLANK,
	ROW_IN_DOUBT, /* it looks blank, but may have been given that value */
	ROW_WRITTEN
} RowState;

/* An entry of the column, and its place in the scan. */
typedef struct Source
{
	Reading reading; /* as the new column's type */
	bool is_sure; /* that type holds every value */
	Matches *matches;
	const Match *match; /* the next one */
	NullableDatum stand_in; /* that its own column was added with */
} Source;

/* Rows that are written in one subtransaction; see AdditionMethods. */
typedef struct Batch
{
	Addition *addition;
	Bitmapset *untouched_for;
	NewValues *values;
} Batch;

typedef struct Merge
{
	Table *table;
	Column *column;
	Addition *addition;
	NullableDatum stand_in;
	Source *own;
	List *later; /* Sources */
	bool trusts_keys;
	bool has_earlier;
	bool gives_nulls; /* to the old rows that have no kept value */
	uint64 now;
	int64 row_number;
	List *batches;
	RowList displaced; /* rows whose own values are replaced */
	MemoryContext context;
	int64 results[RESULT_NATTS];
} Merge;

typedef struct Fitting
{
	const Reading *reading;
	Field text;
	Field binary;
	NullableDatum value;
} Fitting;

static const AdditionMethods *additions = NULL;

/* Say how a restore learns of added columns. Called once, at load. */
void
merge_register(const AdditionMethods *methods)
{
	Assert(additions == NULL);
	additions = methods;
}

/* _was_added_again(relid, column_name, entry) */
Datum
schemaevo_was_added_again(PG_FUNCTION_ARGS)
{
	Table *table = kept_table_argument(fcinfo);
	char *name = text_to_cstring(PG_GETARG_TEXT_PP(1));
	Column *column = table_column(table, name);

	PG_RETURN_BOOL(column != NULL && !column->retired && !column->generated &&
				   additions->find(table, name, PG_GETARG_INT64(2)) != NULL);
}

/* _steps_of_column(relid, column_name) */
Datum
schemaevo_steps_of_column(PG_FUNCTION_ARGS)
{
	Cascade *cascade =
		cascade_of_column(table_tree(kept_table_argument(fcinfo)),
						  text_to_cstring(PG_GETARG_TEXT_PP(1)));

	return DirectFunctionCall1(
		jsonb_in, CStringGetDatum(definitions_read("schemaevo._steps_of_drop",
												   order_objects(cascade))));
}

/* Leaves the value NULL if the type would make another of it. */
static void
fit(void *argument)
{
	Fitting *fitting = argument;
	const Reading *reading = fitting->reading;
	ValueForm *form = reading->form;
	Datum value = refill_read_value(reading, fitting->text, fitting->binary);
	Field text;
	Field binary;

	if (reading->type != form->type)
		domain_check(value, false, reading->type, NULL, NULL);
	form_write(form, value, false, &text, &binary);
	if (form->names_objects || form_same(text, fitting->text) ||
		(form->is_number &&
		 form_same(form_trim_number(text), form_trim_number(fitting->text))))
		fitting->value = (NullableDatum){.value = value};
}

/* A source's next value in the column's type, or NULL if it does not fit. */
static NullableDatum
next_value(const Source *source)
{
	Fitting fitting = {&source->reading,
					   source->match->text,
					   source->match->binary,
					   {.isnull = true}};

	if (source->is_sure)
		return (NullableDatum){.value = refill_read_value(&source->reading,
														  fitting.text,
														  fitting.binary)};
	(void) way_back_attempt(fit, &fitting);
	return fitting.value;
}

static void
read_as_it_comes(void *argument)
{
	Fitting *fitting = argument;

	fitting->value =
		(NullableDatum){.value = refill_read_value(
							fitting->reading, fitting->text, fitting->binary)};
}

/* NULL for none, or for one that does not read as the column's type. */
static NullableDatum
read_stand_in(const Reading *reading, const char *text)
{
	Fitting fitting = {
		reading, field_of(text), field_of(NULL), {.isnull = true}};

	if (text != NULL)
		(void) way_back_attempt(read_as_it_comes, &fitting);
	return fitting.value;
}

static bool
is_same(const Merge *merge, NullableDatum a, NullableDatum b)
{
	const ValueForm *form = merge->own->reading.form;

	return !a.isnull && !b.isnull &&
		   datum_image_eq(a.value, b.value, form->by_value, form->length);
}

static Source *
open_source(const Merge *merge, HeapTupleHeader entry)
{
	Source *source = palloc0(sizeof(Source));
	char *stand_in;

	source->reading = refill_reading(entry, merge->column->type, false);
	source->matches = refill_match(entry, merge->table, merge->column->name,
								   merge->trusts_keys);
	source->match = match_next(source->matches);
	stand_in = additions->old_stand_in(source->reading.kept_id);
	role_enter(merge->table->owner, SCAN_TEXT_SETTINGS);
	source->stand_in = read_stand_in(&source->reading, stand_in);
	role_leave();
	return source;
}

static bool
has_value(const Merge *merge, const Source *source)
{
	return source->match != NULL &&
		   source->match->row_number == merge->row_number;
}

/* Whether the row was given a value between two drops of the column. */
static bool
is_superseded(const Merge *merge)
{
	ListCell *cell;

	foreach(cell, merge->later)
	{
		Source *later = lfirst(cell);

		if (has_value(merge, later) &&
			(later->stand_in.isnull ||
			 !is_same(merge, next_value(later), later->stand_in)))
			return true;
	}
	return false;
}

/* A NULL where ADD COLUMN gave none is the application's doing, or a restore's.
 */
static RowState
state_of(const Merge *merge, NullableDatum present, RowSince since)
{
	AddedWith with = merge->addition->with;

	if (present.isnull)
		return with == ADDED_NULL || since == SINCE_FILLED ||
					   since == SINCE_UNTOUCHED ?
				   ROW_BLANK :
				   ROW_IN_DOUBT;
	if (since == SINCE_FILLED || with == ADDED_NULL || with == ADDED_UNKNOWN)
		return ROW_WRITTEN;
	if (since == SINCE_UNTOUCHED)
		return ROW_BLANK;
	return (with == ADDED_OWN ? since == SINCE_UNKNOWN :
								is_same(merge, present, merge->stand_in)) ?
			   ROW_IN_DOUBT :
			   ROW_WRITTEN;
}

/* NULL in another access method, whose rows tell nothing. */
static HeapTupleHeader
header_of(const RowScan *scan)
{
	if (scan->rel->rd_tableam != GetHeapamTableAmRoutine())
		return NULL;
	return ExecFetchSlotHeapTuple(scan->slot, false, NULL)->t_data;
}

static Batch *
batch_for(Merge *merge, const Bitmapset *untouched_for)
{
	Batch *batch;
	ListCell *cell;

	foreach(cell, merge->batches)
		if (bms_equal(((Batch *) lfirst(cell))->untouched_for, untouched_for))
			return lfirst(cell);
	batch = palloc(sizeof(Batch));
	*batch = (Batch){merge->addition, bms_copy(untouched_for),
					 write_begin(merge->table, merge->column->name,
								 merge->column->type.oid)};
	merge->batches = lappend(merge->batches, batch);
	return batch;
}

static void
fill_row(Merge *merge, RowScan *scan, NullableDatum present,
		 NullableDatum value)
{
	HeapTupleHeader header = header_of(scan);
	Bitmapset *untouched_for =
		header ? additions->untouched_for(merge->addition, scan->rel, header) :
				 NULL;
	MemoryContext old = MemoryContextSwitchTo(merge->context);
	Batch *batch = batch_for(merge, untouched_for);

	MemoryContextSwitchTo(old);
	write_add(batch->values, RelationGetRelid(scan->rel), &scan->slot->tts_tid,
			  value);
	if (merge->addition->with == ADDED_OWN && !present.isnull &&
		!is_same(merge, present, value))
		row_list_append(&merge->displaced, scan->slot);
}

static void
leave_value(Merge *merge, int reason)
{
	merge->results[reason]++;
	match_leave(merge->own->matches);
}

static void
place_value(Merge *merge, RowScan *scan, NullableDatum present, RowState state)
{
	NullableDatum value = next_value(merge->own);
	bool is_there = is_same(merge, present, value);

	/* An earlier entry may have the value that this one only stood in for. */
	if (is_there &&
		(state != ROW_BLANK ||
		 (merge->has_earlier && is_same(merge, value, merge->own->stand_in))))
		return;
	if (state == ROW_WRITTEN)
		leave_value(merge, LEFT_WRITTEN);
	else if (is_superseded(merge))
		leave_value(merge, LEFT_SUPERSEDED);
	else if (value.isnull)
		leave_value(merge, LEFT_UNFIT);
	else if (state == ROW_IN_DOUBT && !merge->trusts_keys)
		leave_value(merge, LEFT_IN_DOUBT);
	else
		fill_row(merge, scan, present, value);
}

/* Whether a row with no kept value is certain to have had a NULL. */
static bool
was_null(const Merge *merge, const RowScan *scan, AttrNumber attnum)
{
	uint64 writer = row_header_writer(header_of(scan), merge->now);

	return merge->gives_nulls && writer != 0 &&
		   writer < merge->addition->dropped_by &&
		   !TupleDescAttr(RelationGetDescr(scan->rel), attnum - 1)
				->attnotnull &&
		   !is_superseded(merge);
}

static void
merge_row(Merge *merge, RowScan *scan, AttrNumber attnum)
{
	HeapTupleHeader header = header_of(scan);
	RowSince since = header ?
						 additions->since(merge->addition, scan->rel, header) :
						 SINCE_UPDATED;
	NullableDatum present;

	present.value = slot_getattr(scan->slot, attnum, &present.isnull);
	if (has_value(merge, merge->own))
		place_value(merge, scan, present, state_of(merge, present, since));
	else if (since == SINCE_UNTOUCHED && was_null(merge, scan, attnum))
		fill_row(merge, scan, present, (NullableDatum){.isnull = true});
}

static void
merge_table(Merge *merge, Oid relid)
{
	MemoryContext row_context = AllocSetContextCreate(
		CurrentMemoryContext, "schemaevo row", ALLOCSET_DEFAULT_SIZES);
	List *sources = lcons(merge->own, list_copy(merge->later));
	RowScan *scan = scan_begin(relid);
	AttrNumber attnum = get_attnum(relid, merge->column->name);

	while (scan_next(scan))
	{
		MemoryContext old = MemoryContextSwitchTo(row_context);
		ListCell *cell;

		merge->row_number++;
		merge_row(merge, scan, attnum);
		MemoryContextSwitchTo(old);
		MemoryContextReset(row_context);
		foreach(cell, sources)
		{
			Source *source = lfirst(cell);

			if (has_value(merge, source))
				source->match = match_next(source->matches);
		}
	}
	scan_end(scan);
	MemoryContextDelete(row_context);
}

static void
write_batch(void *argument)
{
	Batch *batch = argument;

	write_by_update(batch->values);
	additions->note_writes(batch->addition, batch->untouched_for);
}

static void
write_batches(Merge *merge)
{
	ListCell *cell;

	if (row_list_advance(&merge->displaced))
	{
		merge->results[RESULT_DISPLACED_ID] = store_next_id();
		row_list_keep_values(&merge->displaced, table_tree(merge->table),
							 merge->column->name,
							 merge->results[RESULT_DISPLACED_ID]);
	}
	row_list_free(&merge->displaced);
	foreach(cell, merge->batches)
	{
		ErrorData *error = attempt_and_keep(write_batch, lfirst(cell));

		if (error != NULL)
			ReThrowError(error);
		write_end(((Batch *) lfirst(cell))->values);
	}
}

static void
begin_merge(Merge *merge, FunctionCallInfo fcinfo)
{
	ArrayIterator later =
		array_create_iterator(PG_GETARG_ARRAYTYPE_P(ARG_LATER), 0, NULL);
	Datum entry;
	bool isnull;

	merge->context = CurrentMemoryContext;
	merge->table = table_get(PG_GETARG_OID(ARG_RELID));
	merge->column = table_column(
		merge->table, text_to_cstring(PG_GETARG_TEXT_PP(ARG_COLUMN)));
	merge->trusts_keys = PG_GETARG_BOOL(ARG_TRUSTS_KEYS);
	merge->has_earlier = PG_GETARG_BOOL(ARG_HAS_EARLIER);
	merge->own = open_source(merge, PG_GETARG_HEAPTUPLEHEADER(ARG_ENTRY));
	merge->own->is_sure = PG_GETARG_BOOL(ARG_HOLDS_ALL) &&
						  !merge->own->reading.form->names_objects;
	while (array_iterate(later, &entry, &isnull))
		merge->later = lappend(
			merge->later, open_source(merge, DatumGetHeapTupleHeader(entry)));
	merge->addition = additions->find(merge->table, merge->column->name,
									  merge->own->reading.kept_id);
	merge->gives_nulls = PG_GETARG_BOOL(ARG_IS_FIRST_TRY) &&
						 merge->addition->with == ADDED_STAND_IN &&
						 !type_has_constraints(merge->column->type.oid);
	merge->now = row_header_next_xid();
	merge->displaced = row_list_make();
}

/* _merge_rows(), as merge.sql describes it. */
Datum
schemaevo_merge_rows(PG_FUNCTION_ARGS)
{
	Merge merge = {0};
	int64 *results = merge.results;
	Datum values[RESULT_NATTS];
	List *relids;
	TupleDesc desc;
	ListCell *cell;

	calls_require_superuser();
	if (get_call_result_type(fcinfo, NULL, &desc) != TYPEFUNC_COMPOSITE)
		elog(ERROR, "return type must be a row type");
	begin_merge(&merge, fcinfo);
	relids = refill_tables(merge.table->relid);

	/* A domain's checks, and a type's input, run as the table's owner. */
	role_enter(merge.table->owner, SCAN_TEXT_SETTINGS);
	merge.stand_in =
		read_stand_in(&merge.own->reading, merge.addition->stand_in);
	foreach(cell, relids)
		merge_table(&merge, lfirst_oid(cell));
	role_leave();

	results[LEFT_REPLACED] = match_settle(merge.own->matches);
	write_batches(&merge);
	additions->finish(merge.addition, match_is_complete(merge.own->matches),
					  !merge.has_earlier && merge.later == NIL &&
						  results[LEFT_IN_DOUBT] + results[LEFT_UNFIT] +
								  results[LEFT_REPLACED] ==
							  0);
	match_end(merge.own->matches);
	foreach(cell, merge.later)
		match_end(((Source *) lfirst(cell))->matches);

	for (int i = 0; i < RESULT_NATTS; i++)
		values[i] = Int64GetDatum(results[i]);
	PG_RETURN_DATUM(HeapTupleGetDatum(heap_form_tuple(
		BlessTupleDesc(desc), values, (bool[RESULT_NATTS]){0})));
}
