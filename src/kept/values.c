/*
 * values.c
 *	  Copies to the vault a column's values, or those that a conversion alters.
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
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "compat.h"
#include "core/json.h"
#include "core/names.h"
#include "core/store.h"
#include "gate/conversion.h"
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

typedef struct Copy
{
	int64 kept_id;
	const char *column;
	List *key; /* column names */
	bool is_keyed;
	const Conversion *conversion; /* NULL to keep every value */
	bool is_compared; /* the conversion could be tried in every table */
	int64 rows;
	int64 bytes;
} Copy;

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
is_unaltered(const Conversion *conversion, Datum old_value, Datum new_value,
			 const char *old_text, const char *new_text)
{
	Oid from = getBaseType(conversion->from.oid);
	Oid to = getBaseType(conversion->to.oid);

	if (old_text == NULL || new_text == NULL)
		return old_text == new_text;

	/* 0.1 is written alike in both, and is not the same number. */
	if (from == FLOAT8OID && to == FLOAT4OID)
		return float8_eq(DatumGetFloat8(old_value), DatumGetFloat4(new_value));
	if (strcmp(old_text, new_text) == 0)
		return true;
	return is_number(from) && is_number(to) &&
		   DatumGetBool(DirectFunctionCall2(numeric_eq, read_number(old_text),
											read_number(new_text)));
}

static void
keep_row(Copy *copy, TupleTableSlot *slot, const AttrNumber *key,
		 AttrNumber attnum, const NullableDatum *converted)
{
	Datum values[VALUE_NATTS] = {0};
	bool nulls[VALUE_NATTS] = {0};
	Datum old_value = slot_getattr(slot, attnum, &nulls[VALUE_OLD]);
	char *old_text = scan_text(
		TupleDescAttr(slot->tts_tupleDescriptor, attnum - 1)->atttypid,
		old_value, nulls[VALUE_OLD]);
	char *new_text = NULL;

	if (converted != NULL)
	{
		new_text = scan_text(copy->conversion->to.oid, converted->value,
							 converted->isnull);
		if (is_unaltered(copy->conversion, old_value, converted->value,
						 old_text, new_text))
			return;
	}
	else if (old_text == NULL)
		return;

	values[VALUE_KEPT_ID] = Int64GetDatum(copy->kept_id);
	values[VALUE_ORDINAL] = Int64GetDatum(++copy->rows);
	values[VALUE_ROW_KEY] = scan_text_array(slot, list_length(copy->key), key);
	nulls[VALUE_NEW] = new_text == NULL;
	if (old_text != NULL)
		values[VALUE_OLD] = CStringGetTextDatum(old_text);
	if (new_text != NULL)
		values[VALUE_NEW] = CStringGetTextDatum(new_text);
	for (int i = VALUE_ROW_KEY; i < VALUE_NATTS; i++)
		if (!nulls[i])
			copy->bytes += VARSIZE(DatumGetPointer(values[i]));
	store_insert("_kept_value", VALUE_NATTS, values, nulls);
}

/* NULL where trying it ahead of the server would not give the same values. */
static ExprState *
prepare_conversion(Copy *copy, Relation rel, AttrNumber attnum, EState *estate)
{
	Node *expression;

	if (copy->conversion == NULL)
		return NULL;
	expression = conversion_expression(copy->conversion, rel, attnum);
	if (expression == NULL || contain_volatile_functions(expression) ||
		(!copy->conversion->is_plain && compat_has_virtual_columns(rel)))
	{
		copy->is_compared = false;
		return NULL;
	}
	return ExecPrepareExpr((Expr *) expression, estate);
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
copy_from(Copy *copy, Oid relid)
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
choose_key(Copy *copy, List *tables)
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
copy_values(Copy *copy, List *tables)
{
	char *key = choose_key(copy, tables);
	ListCell *cell;

	copy->is_compared = copy->conversion != NULL;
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
describe_values(const Copy *copy, const char *key)
{
	store_query(
		"SELECT schemaevo._describe_values($1::bigint, $2::jsonb, $3::boolean, $4::bigint)",
		4, store_id_text(copy->kept_id), key,
		copy->is_compared ? "true" : "false",
		psprintf(INT64_FORMAT, copy->bytes));
}

void
values_keep_column(int64 kept_id, List *tables, const char *column)
{
	Copy copy = {.kept_id = kept_id, .column = column};
	char *key = copy_values(&copy, tables);

	describe_values(&copy, key);
}

/* A conversion that alters nothing leaves no entry. */
void
values_keep_altered(Change *change)
{
	Copy copy = {.kept_id = store_next_id(),
				 .column = change->column,
				 .conversion = change->conversion};
	Column *column = table_column(change->table, change->column);
	char *key;

	if (compat_is_virtual(column->generated))
		return;
	key = copy_values(&copy, change->reached);
	if (copy.rows == 0)
		return;

	change->kept_id = copy.kept_id;
	store_query(
		"INSERT INTO schemaevo._kept (id, kind, change_id, table_id, table_name,"
		" column_name, live_column, owner_name, old_type, new_type, old_collation)"
		" VALUES ($1::bigint, 'values', $2::bigint, $3::bigint, $4, $5, $5, $6, $7, $8,"
		" nullif($9::oid, 0)::regcollation)",
		9, store_id_text(copy.kept_id), store_id_text(change->id),
		store_id_text(change->table_id), change->table->qualified,
		change->column, GetUserNameFromId(change->table->owner, false),
		change->old_type,
		change->new_type ? change->new_type : change->old_type,
		store_oid_text(column->collation));
	describe_values(&copy, key);
}
