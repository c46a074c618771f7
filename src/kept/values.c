/*
 * values.c
 *	  Copies to the vault a column's values, or those that a conversion alters.
 *
 * To learn which those are, the conversion is tried ahead of the server. Where
 * that would not give the server's values, the old ones are set aside and
 * compared afterwards. A rewrite keeps the order of the rows, which pairs them
 * even if it converts their key.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/float.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/tuplestore.h"

#include "util/compat.h"
#include "util/json.h"
#include "util/names.h"
#include "util/settings.h"
#include "util/store.h"
#include "catalog/conversion.h"
#include "kept/kept.h"
#include "kept/scan.h"

/* The columns of schemaevo._kept_value. */
enum
{
	VALUE_KEPT_ID,
	VALUE_ORDINAL,
	VALUE_ROW_KEY,
	VALUE_OLD,
	VALUE_NEW,
	VALUE_NATTS
};

/*
 * A conversion runs as the user, and text is made under our own settings. Rows
 * are taken in batches so as not to switch between the two for each.
 */
#define BATCH_ROWS 256
#define BATCH_BYTES ((Size) 16 * 1024 * 1024)

typedef struct PendingRow
{
	HeapTuple tuple;
	NullableDatum converted;
} PendingRow;

struct ValueCopy
{
	int64 kept_id;
	const char *column;
	List *key; /* column names */
	bool is_keyed;
	Change *change; /* NULL to keep every value */
	const Conversion *conversion; /* NULL too if it drops an attribute */
	List *tables_set_aside; /* OIDs, in the order of the rows below */
	Tuplestorestate *set_aside; /* rows of a key and an old value */
	TupleTableSlot *set_aside_slot;
	int64 rows;
	int64 bytes;
};

static bool
is_number(Oid type)
{
	return type == INT2OID || type == INT4OID || type == INT8OID ||
		   type == NUMERICOID;
}

static Datum
read_number(const char *text)
{
	return DirectFunctionCall3(numeric_in, CStringGetDatum(text),
							   ObjectIdGetDatum(InvalidOid), Int32GetDatum(-1));
}

static bool
is_unaltered(const Conversion *conversion, const char *old_text,
			 const char *new_text)
{
	Oid from;
	Oid to;

	if (old_text == NULL || new_text == NULL)
		return old_text == new_text;
	if (conversion == NULL)
		return false;
	from = getBaseType(conversion->from.oid);
	to = getBaseType(conversion->to.oid);

	/* 0.1 is written alike in both, and is not the same number. */
	if (from == FLOAT8OID && to == FLOAT4OID)
		return float8_eq(DatumGetFloat8(DirectFunctionCall1(
							 float8in, CStringGetDatum(old_text))),
						 DatumGetFloat4(DirectFunctionCall1(
							 float4in, CStringGetDatum(new_text))));
	if (strcmp(old_text, new_text) == 0)
		return true;
	return is_number(from) && is_number(to) &&
		   DatumGetBool(DirectFunctionCall2(numeric_eq, read_number(old_text),
											read_number(new_text)));
}

static void
store_value_row(ValueCopy *copy, Datum key, const char *old_text,
				const char *new_text)
{
	Datum values[VALUE_NATTS] = {0};
	bool nulls[VALUE_NATTS] = {0};

	values[VALUE_KEPT_ID] = Int64GetDatum(copy->kept_id);
	values[VALUE_ORDINAL] = Int64GetDatum(++copy->rows);
	values[VALUE_ROW_KEY] = key;
	nulls[VALUE_OLD] = old_text == NULL;
	nulls[VALUE_NEW] = new_text == NULL;
	if (old_text != NULL)
		values[VALUE_OLD] = CStringGetTextDatum(old_text);
	if (new_text != NULL)
		values[VALUE_NEW] = CStringGetTextDatum(new_text);
	for (int i = VALUE_ROW_KEY; i < VALUE_NATTS; i++)
		if (!nulls[i])
			copy->bytes += VARSIZE_ANY(DatumGetPointer(values[i]));
	store_insert("_kept_value", VALUE_NATTS, values, nulls);
}

static void
set_row_aside(ValueCopy *copy, Datum key, const char *old_text)
{
	Datum values[2] = {key, old_text ? CStringGetTextDatum(old_text) : 0};
	bool nulls[2] = {false, old_text == NULL};

	tuplestore_putvalues(copy->set_aside,
						 copy->set_aside_slot->tts_tupleDescriptor, values,
						 nulls);
}

/* "converted" is NULL unless the conversion has been tried. */
static void
keep_row(ValueCopy *copy, TupleTableSlot *slot, const AttrNumber *key,
		 AttrNumber attnum, const NullableDatum *converted)
{
	int key_length = list_length(copy->key);
	char *old_text = scan_column_text(slot, attnum);
	char *new_text = converted ?
						 scan_text(copy->conversion->to.oid, converted->value,
								   converted->isnull) :
						 NULL;

	if (copy->change != NULL && converted == NULL)
		set_row_aside(copy, scan_text_array(slot, key_length, key), old_text);
	else if (converted ? !is_unaltered(copy->conversion, old_text, new_text) :
						 old_text != NULL)
		store_value_row(copy, scan_text_array(slot, key_length, key), old_text,
						new_text);
}

static void
start_setting_aside(ValueCopy *copy)
{
	TupleDesc desc = CreateTemplateTupleDesc(2);

	TupleDescInitEntry(desc, 1, "row_key", TEXTARRAYOID, -1, 0);
	TupleDescInitEntry(desc, 2, "old_value", TEXTOID, -1, 0);
	copy->set_aside = tuplestore_begin_heap(false, false, work_mem);
	copy->set_aside_slot = MakeSingleTupleTableSlot(desc, &TTSOpsMinimalTuple);

	/* Else the rewrite of a large table may begin in its middle. */
	(void) set_config_option("synchronize_seqscans", "off", PGC_USERSET,
							 PGC_S_SESSION, GUC_ACTION_LOCAL, true, 0, false);
}

/* NULL where trying it ahead of the server would not give the same values. */
static ExprState *
prepare_conversion(ValueCopy *copy, Relation rel, AttrNumber attnum,
				   EState *estate)
{
	Node *expression = NULL;
	MemoryContext old;

	if (copy->change == NULL)
		return NULL;
	if (copy->conversion != NULL)
		expression = conversion_expression(copy->conversion, rel, attnum);
	if (expression != NULL && !contain_volatile_functions(expression) &&
		(copy->conversion->is_plain || !compat_has_virtual_columns(rel)))
		return ExecPrepareExpr((Expr *) expression, estate);

	old = MemoryContextSwitchTo(GetMemoryChunkContext(copy));
	if (copy->set_aside == NULL)
		start_setting_aside(copy);
	copy->tables_set_aside =
		lappend_oid(copy->tables_set_aside, RelationGetRelid(rel));
	MemoryContextSwitchTo(old);
	return NULL;
}

/* Returns false once the scan has ended. */
static bool
read_batch(RowScan *scan, ExprState *conversion, ExprContext *context,
		   Oid new_type, PendingRow *batch, int *count)
{
	MemoryContext memory = context->ecxt_per_tuple_memory;

	*count = 0;
	while (*count < BATCH_ROWS &&
		   MemoryContextMemAllocated(memory, false) < BATCH_BYTES)
	{
		NullableDatum *converted = &batch[*count].converted;
		MemoryContext old;

		if (!scan_next(scan))
			return false;
		old = MemoryContextSwitchTo(memory);
		batch[(*count)++].tuple = ExecCopySlotHeapTuple(scan->slot);
		if (conversion != NULL)
		{
			converted->value =
				ExecEvalExpr(conversion, context, &converted->isnull);
			if (!converted->isnull)
				converted->value =
					datumCopy(converted->value, get_typbyval(new_type),
							  get_typlen(new_type));
		}
		MemoryContextSwitchTo(old);
	}
	return true;
}

static void
copy_from(ValueCopy *copy, Oid relid)
{
	EState *estate = CreateExecutorState();
	MemoryContext old = MemoryContextSwitchTo(estate->es_query_cxt);
	ExprContext *context = GetPerTupleExprContext(estate);
	RowScan *scan = scan_begin(relid);
	AttrNumber attnum = get_attnum(relid, copy->column);
	AttrNumber *key = scan_attnums(relid, copy->key);
	ExprState *conversion = prepare_conversion(copy, scan->rel, attnum, estate);
	Oid new_type = conversion ? copy->conversion->to.oid : InvalidOid;
	TupleTableSlot *slot =
		MakeSingleTupleTableSlot(RelationGetDescr(scan->rel), &TTSOpsHeapTuple);
	PendingRow *batch = palloc(sizeof(PendingRow) * BATCH_ROWS);
	bool more = true;

	context->ecxt_scantuple = scan->slot;
	while (more)
	{
		int count;

		more = read_batch(scan, conversion, context, new_type, batch, &count);
		MemoryContextSwitchTo(context->ecxt_per_tuple_memory);
		scan_enter_text_settings();
		for (int i = 0; i < count; i++)
		{
			ExecStoreHeapTuple(batch[i].tuple, slot, false);
			slot->tts_tableOid = relid;
			keep_row(copy, slot, key, attnum,
					 conversion ? &batch[i].converted : NULL);
		}
		scan_leave_text_settings();
		ExecClearTuple(slot);
		MemoryContextSwitchTo(estate->es_query_cxt);
		ResetExprContext(context);
	}

	ExecDropSingleTupleTableSlot(slot);
	scan_end(scan);
	MemoryContextSwitchTo(old);
	FreeExecutorState(estate);
}

/* Fills in the key, and returns the JSON that the entry stores of it. */
static char *
choose_key(ValueCopy *copy, List *tables)
{
	Table *table = linitial(tables);
	List *others = NIL;
	List *types = NIL;
	StringInfoData json;
	ListCell *cell;

	/* A key that goes with the column could not find the rows again. */
	copy->key = table_key(table, NULL);
	if (copy->conversion == NULL && names_contain(copy->key, copy->column))
		copy->key = NIL;
	copy->is_keyed = copy->key != NIL;
	if (!copy->is_keyed)
		others = table_columns(table);
	foreach(cell, others)
	{
		Column *column = lfirst(cell);

		if (!column->retired && !compat_is_virtual(column->generated) &&
			strcmp(column->name, copy->column) != 0)
			copy->key = lappend(copy->key, column->name);
	}

	/* A primary key does not reach inheritance children. */
	if (table->relkind != RELKIND_PARTITIONED_TABLE && list_length(tables) > 1)
		copy->key = lappend(copy->key, "tableoid");

	foreach(cell, copy->key)
	{
		Column *column = table_column(table, lfirst(cell));

		types = lappend(types, column->attnum > 0 ? column->type.name : "text");
	}
	initStringInfo(&json);
	appendStringInfoChar(&json, '{');
	json_add_list(&json, "names", copy->key);
	json_add_list(&json, "types", types);
	json_add_bool(&json, "is_keyed", copy->is_keyed);
	appendStringInfoChar(&json, '}');
	return json.data;
}

static char *
copy_values(ValueCopy *copy, List *tables)
{
	char *key = choose_key(copy, tables);
	ListCell *cell;

	foreach(cell, tables)
	{
		Table *table = lfirst(cell);

		if (table_stores_rows(table) && !table->is_temporary)
			copy_from(copy, table->relid);
	}
	CommandCounterIncrement();
	return key;
}

static void
describe_values(const ValueCopy *copy, const char *key)
{
	store_query(
		"SELECT schemaevo._describe_values($1::bigint, $2::jsonb, $3::bigint)",
		3, store_id_text(copy->kept_id), key,
		psprintf(INT64_FORMAT, copy->bytes));
}

/*
 * Copy all of a column's values to the vault, under an entry. The Tables are a
 * tree, with its root first.
 */
void
values_keep_column(int64 kept_id, List *tables, const char *column)
{
	ValueCopy copy = {.kept_id = kept_id, .column = column};
	char *key = copy_values(&copy, tables);

	describe_values(&copy, key);
}

/*
 * Keep the values that a Change is about to alter, and set its kept_id if
 * there may be any. If they can only be told once it has run, returns a
 * ValueCopy to pass to values_finish() then, and otherwise NULL.
 */
ValueCopy *
values_keep_altered(Change *change)
{
	Column *column = table_column(change->table, change->column);
	ValueCopy *copy;
	char *key;

	if (compat_is_virtual(column->generated))
		return NULL;
	copy = palloc0(sizeof(ValueCopy));
	copy->kept_id = store_next_id();
	copy->column = change->column;
	copy->change = change;
	copy->conversion = change->conversion;
	key = copy_values(copy, change->reached);
	if (copy->rows == 0 && copy->set_aside == NULL)
		return NULL;

	change->kept_id = copy->kept_id;
	store_query(
		"INSERT INTO schemaevo._kept (id, kind, change_id, table_id, table_name,"
		" column_name, live_column, owner_name, old_type, new_type, old_collation,"
		" is_reshaped)"
		" VALUES ($1::bigint, 'values', $2::bigint, $3::bigint, $4, $5, $5, $6, $7, $8,"
		" nullif($9::oid, 0)::regcollation, $10::boolean)",
		10, store_id_text(copy->kept_id), store_id_text(change->id),
		store_id_text(change->table_id), change->table->qualified,
		change->column, GetUserNameFromId(change->table->owner, false),
		change->old_type,
		change->new_type ? change->new_type : change->old_type,
		store_oid_text(column->collation), copy->conversion ? "false" : "true");
	describe_values(copy, key);
	return copy->set_aside ? copy : NULL;
}

static void
cannot_pair(const ValueCopy *copy)
{
	ereport(
		ERROR, errcode(ERRCODE_SCHEMAEVO_DENIED),
		errmsg(
			"cannot tell which values the conversion of column \"%s\" on table \"%s\" has altered",
			copy->column, copy->change->table->qualified),
		errhint("Use an expression that is not volatile."));
}

static void
compare_with_set_aside(ValueCopy *copy, Oid relid)
{
	MemoryContext row_context = AllocSetContextCreate(
		CurrentMemoryContext, "schemaevo row", ALLOCSET_DEFAULT_SIZES);
	RowScan *scan = scan_begin(relid);
	AttrNumber attnum = get_attnum(relid, copy->column);
	TupleTableSlot *before = copy->set_aside_slot;

	/* Another access method need not keep the order. */
	if (copy->conversion != NULL &&
		scan->rel->rd_tableam != GetHeapamTableAmRoutine())
		cannot_pair(copy);
	while (scan_next(scan))
	{
		MemoryContext old;
		char *old_text;
		char *new_text;

		if (!tuplestore_gettupleslot(copy->set_aside, true, false, before))
			cannot_pair(copy);
		slot_getallattrs(before);
		old = MemoryContextSwitchTo(row_context);
		old_text = scan_column_text(before, 2);
		new_text = scan_column_text(scan->slot, attnum);
		if (!is_unaltered(copy->conversion, old_text, new_text))
			store_value_row(copy, before->tts_values[0], old_text, new_text);
		MemoryContextSwitchTo(old);
		MemoryContextReset(row_context);
	}
	scan_end(scan);
	MemoryContextDelete(row_context);
}

/*
 * Keep the values that the statement has altered, now that it has run. If
 * there are none, the entry is deleted.
 */
void
values_finish(ValueCopy *copy)
{
	char *id = store_id_text(copy->kept_id);
	ListCell *cell;

	Assert(copy->set_aside != NULL);
	scan_enter_text_settings();
	foreach(cell, copy->tables_set_aside)
		compare_with_set_aside(copy, lfirst_oid(cell));
	scan_leave_text_settings();
	if (tuplestore_advance(copy->set_aside, true))
		cannot_pair(copy);
	ExecDropSingleTupleTableSlot(copy->set_aside_slot);
	tuplestore_end(copy->set_aside);

	if (copy->rows > 0)
		store_query(
			"UPDATE schemaevo._kept SET value_bytes = $2::bigint WHERE id = $1::bigint",
			2, id, psprintf(INT64_FORMAT, copy->bytes));
	else
	{
		store_query("DELETE FROM schemaevo._kept WHERE id = $1::bigint", 1, id);
		copy->change->kept_id = 0;
	}
}
