/*
 * chunk_functions.c
 *	  Lets SQL read and edit the vault's values; see values.sql.
 */
#include "postgres.h"

#include "executor/spi.h"
#include "executor/tstoreReceiver.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "util/calls.h"
#include "util/compat.h"
#include "kept/deferred.h"
#include "kept/form.h"
#include "kept/scan.h"
#include "kept/way_back.h"

PG_FUNCTION_INFO_V1(schemaevo_values_of);
PG_FUNCTION_INFO_V1(schemaevo_delete_values);
PG_FUNCTION_INFO_V1(schemaevo_replace_values);
PG_FUNCTION_INFO_V1(schemaevo_mark_replaced);
PG_FUNCTION_INFO_V1(schemaevo_key_text);

/* The columns of _values_of(). */
enum
{
	COLUMN_ORDINAL,
	COLUMN_ROW_KEY,
	COLUMN_OLD,
	COLUMN_NEW,
	COLUMN_COUNT
};

static const Oid column_types[COLUMN_COUNT] = {INT8OID, TEXTARRAYOID, TEXTOID,
											   TEXTOID};

/* A call of _values_of(). */
typedef struct Wanted
{
	ReturnSetInfo *result;
	int64 after;
	int64 upto;
	MemoryContext row_context;
} Wanted;

/* The rows of a query that say what to edit. */
typedef struct Edits
{
	Tuplestorestate *rows;
	TupleTableSlot *slot; /* the next row */
	int64 next; /* its ordinal, or 0 */
	MemoryContext context; /* for the fields of one value */
} Edits;

static void
return_value(const KeptValue *value, void *argument)
{
	const Wanted *wanted = argument;
	Datum values[COLUMN_COUNT];
	bool nulls[COLUMN_COUNT] = {0};
	MemoryContext old;

	if (value->ordinal <= wanted->after || value->ordinal > wanted->upto)
		return;
	old = MemoryContextSwitchTo(wanted->row_context);
	values[COLUMN_ORDINAL] = Int64GetDatum(value->ordinal);
	values[COLUMN_ROW_KEY] = chunk_row_key(value);
	values[COLUMN_OLD] =
		field_to_datum(value->fields[FIELD_OLD], &nulls[COLUMN_OLD]);
	values[COLUMN_NEW] =
		field_to_datum(value->fields[FIELD_NEW], &nulls[COLUMN_NEW]);
	tuplestore_putvalues(wanted->result->setResult, wanted->result->setDesc,
						 values, nulls);
	MemoryContextSwitchTo(old);
	MemoryContextReset(wanted->row_context);
}

/* _values_of(entry, after, upto) */
Datum
schemaevo_values_of(PG_FUNCTION_ARGS)
{
	int64 kept_id = PG_GETARG_INT64(0);
	Wanted wanted = {(ReturnSetInfo *) fcinfo->resultinfo, PG_GETARG_INT64(1),
					 PG_GETARG_INT64(2),
					 AllocSetContextCreate(CurrentMemoryContext,
										   "schemaevo row",
										   ALLOCSET_DEFAULT_SIZES)};
	Snapshot snapshot;
	ChunkReader *reader;
	KeptValue *value;

	calls_require_superuser();
	InitMaterializedSRF(fcinfo, 0);
	snapshot = RegisterSnapshot(deferred_snapshot(kept_id));
	reader = chunk_begin_read(kept_id, wanted.after, snapshot);
	while ((value = chunk_read(reader)) != NULL &&
		   value->ordinal <= wanted.upto)
		return_value(value, &wanted);
	if (value == NULL)
		deferred_read_rest(kept_id, snapshot, return_value, &wanted);
	chunk_end_read(reader);
	UnregisterSnapshot(snapshot);
	MemoryContextDelete(wanted.row_context);
	return (Datum) 0;
}

static int64
next_edit(void *argument)
{
	return ((Edits *) argument)->next;
}

/* Move to the next row that has another ordinal. */
static void
advance(Edits *edits)
{
	int64 last = edits->next;

	while (tuplestore_gettupleslot(edits->rows, true, false, edits->slot))
	{
		slot_getallattrs(edits->slot);
		edits->next = DatumGetInt64(edits->slot->tts_values[COLUMN_ORDINAL]);
		if (edits->slot->tts_isnull[COLUMN_ORDINAL] || edits->next < last)
			elog(ERROR, "ordinals of kept values are out of order");
		if (edits->next > last)
			return;
	}
	edits->next = 0;
}

static bool
delete_value(KeptValue *value, void *argument)
{
	advance(argument);
	return false;
}

static bool
mark_replaced(KeptValue *value, void *argument)
{
	value->row_number = ROW_NUMBER_REPLACED;
	advance(argument);
	return true;
}

static Field
field_in(const Datum *values, const bool *nulls, int column)
{
	return field_from_datum(values[column], nulls[column]);
}

static void
set_fields(KeptValue *value, const Datum *values, const bool *nulls)
{
	Field old_text = field_in(values, nulls, COLUMN_OLD);
	Datum *key = NULL;
	bool *key_nulls = NULL;
	int count = -1;

	if (!nulls[COLUMN_ROW_KEY])
		deconstruct_array(DatumGetArrayTypeP(values[COLUMN_ROW_KEY]), TEXTOID,
						  -1, false, TYPALIGN_INT, &key, &key_nulls, &count);
	if (count != value->nfields - FIELD_KEY)
		elog(ERROR, "the key of a kept value cannot change its length");
	for (int i = 0; i < count; i++)
		value->fields[FIELD_KEY + i] = field_in(key, key_nulls, i);

	/* The binary form would bring back what has been replaced. */
	if (!form_same(old_text, value->fields[FIELD_OLD]))
		value->fields[FIELD_BINARY] = field_of(NULL);
	value->fields[FIELD_OLD] = old_text;
	value->fields[FIELD_NEW] = field_in(values, nulls, COLUMN_NEW);
}

static bool
replace_value(KeptValue *value, void *argument)
{
	Edits *edits = argument;
	MemoryContext old;

	MemoryContextReset(edits->context);
	old = MemoryContextSwitchTo(edits->context);
	if (value->nfields > 0)
		set_fields(value, edits->slot->tts_values, edits->slot->tts_isnull);
	MemoryContextSwitchTo(old);
	advance(edits);
	return true;
}

/* For (entry, query, argument), where the query has that many columns. */
static int64
edit_values(FunctionCallInfo fcinfo, int columns, ValueEditor editor)
{
	TupleDesc desc = CreateTemplateTupleDesc(columns);
	SPIExecuteOptions options = {.params = makeParamList(1),
								 .dest = CreateDestReceiver(DestTuplestore)};
	Edits edits = {.rows = tuplestore_begin_heap(false, false, work_mem)};
	int64 count;

	calls_require_superuser();
	if (PG_ARGISNULL(0) || PG_ARGISNULL(1))
		elog(ERROR, "an entry and a query are required");
	deferred_finish_entry(PG_GETARG_INT64(0));
	for (int i = 0; i < columns; i++)
		TupleDescInitEntry(desc, (AttrNumber) (i + 1), NULL, column_types[i],
						   -1, 0);
	options.params->params[0] = (ParamExternData){.value = PG_GETARG_DATUM(2),
												  .isnull = PG_ARGISNULL(2),
												  .ptype = JSONBOID};
	SetTuplestoreDestReceiverParams(options.dest, edits.rows,
									CurrentMemoryContext, false, desc,
									"the query does not return kept values");
	SPI_connect();
	if (SPI_execute_extended(text_to_cstring(PG_GETARG_TEXT_PP(1)), &options) <
		0)
		elog(ERROR, "could not find the kept values to edit");
	SPI_finish();

	edits.slot = MakeSingleTupleTableSlot(desc, &TTSOpsMinimalTuple);
	edits.context = AllocSetContextCreate(CurrentMemoryContext, "schemaevo row",
										  ALLOCSET_DEFAULT_SIZES);
	advance(&edits);
	count = chunk_edit(PG_GETARG_INT64(0), next_edit, editor, &edits);
	MemoryContextDelete(edits.context);
	ExecDropSingleTupleTableSlot(edits.slot);
	tuplestore_end(edits.rows);
	return count;
}

/* _delete_values(entry, query, argument) */
Datum
schemaevo_delete_values(PG_FUNCTION_ARGS)
{
	PG_RETURN_INT64(edit_values(fcinfo, 1, delete_value));
}

/* _replace_values(entry, query, argument) */
Datum
schemaevo_replace_values(PG_FUNCTION_ARGS)
{
	PG_RETURN_INT64(edit_values(fcinfo, COLUMN_COUNT, replace_value));
}

/* _mark_replaced(entry, query, argument) */
Datum
schemaevo_mark_replaced(PG_FUNCTION_ARGS)
{
	PG_RETURN_INT64(edit_values(fcinfo, 1, mark_replaced));
}

/* An old value, on its way to the text that a key would have. */
typedef struct KeyText
{
	ValueForm *form;
	Field text;
} KeyText;

static void
write_as_key(void *argument)
{
	KeyText *key = argument;

	key->text = form_text(
		key->form, form_read(key->form, key->text, field_of(NULL)), false);
}

/* _key_text(old_value, type) */
Datum
schemaevo_key_text(PG_FUNCTION_ARGS)
{
	KeyText key = {form_of(PG_GETARG_OID(1), -1),
				   field_from_datum(PG_GETARG_DATUM(0), false)};

	calls_require_superuser();

	/* Only some of the server's own types get here, so no user's code runs. */
	if (key.form->written_as != key.form->type)
	{
		scan_enter_text_settings();
		(void) way_back_attempt(write_as_key, &key);
		scan_leave_text_settings();
	}
	return field_to_datum(key.text, &fcinfo->isnull);
}
