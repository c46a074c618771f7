/*
 * values.c
 *	  Copies to the vault a column's values, or those that a conversion alters.
 *
 * To learn which those are, the conversion is tried ahead of the server. Where
 * that would not give the server's values, the old ones are set aside and
 * compared afterwards. A rewrite keeps the order of the rows, which pairs them
 * even if it converts their key.
 *
 * A value is left out only if way_back.c is certain to get it from what it
 * becomes.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/transam.h"
#include "access/xact.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/tuplestore.h"

#include "util/compat.h"
#include "util/json.h"
#include "util/names.h"
#include "util/role.h"
#include "util/settings.h"
#include "util/store.h"
#include "catalog/conversion.h"
#include "catalog/copying.h"
#include "kept/deferred.h"
#include "kept/form.h"
#include "kept/hidden.h"
#include "kept/kept.h"
#include "kept/origin.h"
#include "kept/scan.h"
#include "kept/way_back.h"
#include "kept/write.h"

/*
 * A conversion runs as the user, and text is made under our own settings. Rows
 * are taken in batches so as not to switch between the two for each.
 */
#define BATCH_ROWS 2048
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
	ValueForm *old_form;
	ChunkWriter *writer;
	KeptValue value; /* of the row at hand */
	MemoryContext row_context;
	RowFilter filter; /* NULL for all rows */
	void *filter_argument;

	/* The rest is for a change of the values. */
	Change *change;
	const Conversion *conversion; /* NULL if it drops an attribute */
	ValueForm *new_form;
	char *repeatable_sql; /* NULL if a restore could not repeat it */
	bool is_fixed_cast; /* the server's own, and no setting affects it */
	bool keeps_all; /* even those that could be left out */
	bool has_needed; /* one that could not */
	int64 altered; /* of those, the ones that are not the same number */
	List *tables_set_aside; /* OIDs, in the order of the rows below */
	Tuplestorestate *set_aside; /* the fields of each row's value */
	TupleTableSlot *set_aside_slot;
};

/* Where a row's fields are, in one table. */
typedef struct Source
{
	AttrNumber attnum;
	ScanColumn *key;
} Source;

static bool
can_leave_out(const ValueCopy *copy, Field text, Field binary,
			  bool is_same_number)
{
	const Field *old = copy->value.fields;

	if (old[FIELD_OLD].data == NULL || text.data == NULL)
		return old[FIELD_OLD].data == text.data;
	return copy->conversion != NULL &&
		   way_back_is_certain(copy->old_form, old, copy->new_form, text,
							   binary, is_same_number);
}

static void
read_old_value(ValueCopy *copy, const Source *source, TupleTableSlot *slot)
{
	Field *fields = copy->value.fields;
	bool isnull;
	Datum value = slot_getattr(slot, source->attnum, &isnull);

	/* A string that is only to be stored needs no copy. */
	if (!isnull && copy->change == NULL && copy->old_form->type == TEXTOID)
	{
		text *string = DatumGetTextPP(value);

		fields[FIELD_OLD] =
			(Field){VARDATA_ANY(string), (int) VARSIZE_ANY_EXHDR(string)};
	}
	else
		form_write(copy->old_form, value, isnull, &fields[FIELD_OLD],
				   &fields[FIELD_BINARY]);
}

static void
read_key(ValueCopy *copy, const Source *source, TupleTableSlot *slot)
{
	for (int i = FIELD_KEY; i < copy->value.nfields; i++)
		copy->value.fields[i] = scan_field(&source->key[i - FIELD_KEY], slot);
}

/* Note what the old value becomes, and return whether it has to be kept. */
static bool
read_new_value(ValueCopy *copy, NullableDatum converted)
{
	ValueForm *form = copy->new_form;
	Field text;
	Field binary;
	bool is_same_number;

	form_write(form, converted.value, converted.isnull, &text, &binary);
	copy->value.fields[FIELD_NEW] =
		form->written_as == form->type ?
			text :
			form_text(form, converted.value, converted.isnull);
	is_same_number = copy->old_form->is_number && form->is_number &&
					 form_same(form_trim_number(copy->value.fields[FIELD_OLD]),
							   form_trim_number(text));
	if (can_leave_out(copy, text, binary, is_same_number))
		return copy->keeps_all && !converted.isnull;
	copy->has_needed = true;
	if (!is_same_number)
		copy->altered++;
	return true;
}

static void
store_value_row(ValueCopy *copy)
{
	copy->value.ordinal++;
	chunk_write(copy->writer, &copy->value);
}

static void
set_row_aside(ValueCopy *copy)
{
	Datum *values = palloc(sizeof(Datum) * copy->value.nfields);
	bool *nulls = palloc(sizeof(bool) * copy->value.nfields);

	for (int i = 0; i < copy->value.nfields; i++)
		values[i] = field_to_datum(copy->value.fields[i], &nulls[i]);
	tuplestore_putvalues(copy->set_aside,
						 copy->set_aside_slot->tts_tupleDescriptor, values,
						 nulls);
}

/* "converted" is NULL unless the conversion has been tried. */
static void
keep_row(ValueCopy *copy, const Source *source, TupleTableSlot *slot,
		 const NullableDatum *converted)
{
	MemoryContext old = MemoryContextSwitchTo(copy->row_context);

	copy->value.row_number++;
	read_old_value(copy, source, slot);
	if (copy->set_aside != NULL)
	{
		read_key(copy, source, slot);
		set_row_aside(copy);
	}
	else if (converted ? read_new_value(copy, *converted) :
						 copy->value.fields[FIELD_OLD].data != NULL)
	{
		read_key(copy, source, slot);
		store_value_row(copy);
	}
	MemoryContextSwitchTo(old);
	MemoryContextReset(copy->row_context);
}

/* Returns false once the scan has ended. */
static bool
read_batch(ValueCopy *copy, RowScan *scan, ExprState *conversion,
		   ExprContext *context, PendingRow *batch, int *count)
{
	MemoryContext old = MemoryContextSwitchTo(context->ecxt_per_tuple_memory);
	bool more = true;
	int16 length;
	bool by_value;

	get_typlenbyval(copy->conversion->to.oid, &length, &by_value);
	for (*count = 0;
		 *count < BATCH_ROWS &&
		 MemoryContextMemAllocated(CurrentMemoryContext, false) < BATCH_BYTES;
		 ++*count)
	{
		NullableDatum *converted = &batch[*count].converted;

		MemoryContextSwitchTo(old);
		more = scan_next(scan);
		MemoryContextSwitchTo(context->ecxt_per_tuple_memory);
		if (!more)
			break;
		batch[*count].tuple = ExecCopySlotHeapTuple(scan->slot);
		converted->value =
			ExecEvalExpr(conversion, context, &converted->isnull);
		if (!converted->isnull)
			converted->value = datumCopy(converted->value, by_value, length);
	}
	MemoryContextSwitchTo(old);
	return more;
}

/* For a conversion that can run under our settings, and so needs no batches. */
static void
copy_cast(ValueCopy *copy, const Source *source, RowScan *scan, ExprState *cast,
		  ExprContext *context)
{
	scan_enter_text_settings();
	while (scan_next(scan))
	{
		NullableDatum converted;

		converted.value =
			ExecEvalExprSwitchContext(cast, context, &converted.isnull);
		keep_row(copy, source, scan->slot, &converted);
		ResetExprContext(context);
	}
	scan_leave_text_settings();
}

static void
copy_in_batches(ValueCopy *copy, const Source *source, RowScan *scan,
				ExprState *conversion, ExprContext *context)
{
	TupleTableSlot *slot =
		MakeSingleTupleTableSlot(RelationGetDescr(scan->rel), &TTSOpsHeapTuple);
	PendingRow *batch = palloc(sizeof(PendingRow) * BATCH_ROWS);
	bool more = true;

	while (more)
	{
		int count;

		more = read_batch(copy, scan, conversion, context, batch, &count);
		scan_enter_text_settings();
		for (int i = 0; i < count; i++)
		{
			ExecStoreHeapTuple(batch[i].tuple, slot, false);
			keep_row(copy, source, slot, &batch[i].converted);
		}
		scan_leave_text_settings();
		ExecClearTuple(slot);
		ResetExprContext(context);
	}
	ExecDropSingleTupleTableSlot(slot);
}

static void
copy_converted(ValueCopy *copy, const Source *source, RowScan *scan)
{
	EState *estate = CreateExecutorState();
	ExprContext *context = GetPerTupleExprContext(estate);
	ExprState *conversion =
		ExecPrepareExpr((Expr *) conversion_expression(
							copy->conversion, scan->rel, source->attnum),
						estate);

	context->ecxt_scantuple = scan->slot;
	if (copy->is_fixed_cast)
		copy_cast(copy, source, scan, conversion, context);
	else
		copy_in_batches(copy, source, scan, conversion, context);
	FreeExecutorState(estate);
}

static void
copy_from(ValueCopy *copy, Oid relid)
{
	MemoryContext context = AllocSetContextCreate(
		CurrentMemoryContext, "schemaevo table", ALLOCSET_DEFAULT_SIZES);
	MemoryContext old = MemoryContextSwitchTo(context);
	RowScan *scan = scan_begin(relid);
	Source source = {get_attnum(relid, copy->column),
					 scan_columns(scan->rel, copy->key)};

	if (copy->change != NULL && copy->set_aside == NULL)
		copy_converted(copy, &source, scan);
	else
	{
		scan_enter_text_settings();
		while (scan_next(scan))
			if (copy->filter == NULL ||
				copy->filter(scan->slot, copy->filter_argument))
				keep_row(copy, &source, scan->slot, NULL);
			else
				copy->value.row_number++;
		scan_leave_text_settings();
	}
	scan_end(scan);
	MemoryContextSwitchTo(old);
	MemoryContextDelete(context);
}

/* Fills in the key, and returns the JSON that the entry stores of it. */
static char *
choose_key(ValueCopy *copy, List *tables)
{
	Table *table = linitial(tables);
	List *types = NIL;
	bool is_keyed;
	StringInfoData json;
	ListCell *cell;

	copy->key =
		copying_key(tables, copy->column, copy->conversion != NULL, &is_keyed);
	foreach(cell, copy->key)
	{
		Column *column = table_column(table, lfirst(cell));

		types = lappend(types, column->attnum > 0 ? column->type.name : "text");
	}
	initStringInfo(&json);
	appendStringInfoChar(&json, '{');
	json_add_list(&json, "names", copy->key);
	json_add_list(&json, "types", types);
	json_add_bool(&json, "is_keyed", is_keyed);
	appendStringInfoChar(&json, '}');
	return json.data;
}

/* Returns what choose_key() does. */
static char *
begin_copy(ValueCopy *copy, List *tables)
{
	TypeRef type = table_column(linitial(tables), copy->column)->type;
	char *key = choose_key(copy, tables);

	copy->old_form = form_of(type.oid, type.typmod);
	copy->writer = chunk_begin_write(copy->kept_id);
	copy->value.nfields = FIELD_KEY + list_length(copy->key);
	copy->value.fields = palloc0(sizeof(Field) * copy->value.nfields);
	copy->row_context = AllocSetContextCreate(
		CurrentMemoryContext, "schemaevo row", ALLOCSET_DEFAULT_SIZES);
	return key;
}

/* Returns the OIDs of the tables that it has read. */
static List *
copy_values(ValueCopy *copy, List *tables)
{
	List *relids = NIL;
	ListCell *cell;

	foreach(cell, tables)
	{
		Table *table = lfirst(cell);

		if (table_stores_rows(table) && !table->is_temporary)
		{
			copy_from(copy, table->relid);
			relids = lappend_oid(relids, table->relid);
		}
	}
	return relids;
}

static void
end_copy(ValueCopy *copy)
{
	chunk_end_write(copy->writer);
	MemoryContextDelete(copy->row_context);
}

static void
describe_values(const ValueCopy *copy, const char *key, List *tables)
{
	store_query(
		"SELECT schemaevo._describe_values($1::bigint, $2, $3::jsonb, $4::jsonb)",
		4, store_id_text(copy->kept_id), copy->column, key,
		origin_describe(tables));
}

typedef struct QueriedCopy
{
	ValueCopy *copy;
	Source source; /* in the root */
	Oid relid; /* of the table that the last row was from */
} QueriedCopy;

static void
keep_queried_row(TupleTableSlot *row, Oid relid, void *argument)
{
	QueriedCopy *queried = argument;

	for (int i = 0; i < list_length(queried->copy->key); i++)
		if (queried->source.key[i].table != NULL && relid != queried->relid)
			queried->source.key[i].table = names_of_relation(relid);
	queried->relid = relid;
	keep_row(queried->copy, &queried->source, row, NULL);
}

/* values_keep_column(), for a tree with rows that only a query finds. */
static void
keep_by_query(int64 kept_id, List *tables, const char *column)
{
	Table *root = linitial(tables);
	ValueCopy copy = {.kept_id = kept_id, .column = column};
	char *key = begin_copy(&copy, tables);
	Relation rel = relation_open(root->relid, NoLock);
	QueriedCopy queried = {
		&copy,
		{get_attnum(root->relid, column), scan_columns(rel, copy.key)},
		root->relid};

	relation_close(rel, NoLock);
	hidden_rows_read_all(root, keep_queried_row, &queried);
	end_copy(&copy);
	describe_values(&copy, key, tables);
}

/*
 * Keep all the values of a column that is about to be dropped, under an entry.
 * The Tables are a tree, with its root first. Those of a large one are copied
 * to the vault later, where that is safe.
 */
void
values_keep_column(int64 kept_id, List *tables, const char *column)
{
	if (hidden_rows_exist(linitial(tables)))
		keep_by_query(kept_id, tables, column);
	else if (deferred_is_wanted(tables, column))
	{
		ValueCopy copy = {.kept_id = kept_id, .column = column};
		char *key = choose_key(&copy, tables);

		deferred_begin(kept_id, tables, column, copy.key);
		describe_values(&copy, key, tables);
	}
	else
		values_keep_rows(kept_id, tables, column, NULL, NULL);
}

/* Copy now those of the rows that pass a filter, which sees each in order. */
void
values_keep_rows(int64 kept_id, List *tables, const char *column,
				 RowFilter filter, void *argument)
{
	ValueCopy copy = {.kept_id = kept_id,
					  .column = column,
					  .filter = filter,
					  .filter_argument = argument};
	char *key = begin_copy(&copy, tables);

	(void) copy_values(&copy, tables);
	end_copy(&copy);
	describe_values(&copy, key, tables);
}

static bool
is_users_function(Oid function, void *context)
{
	return function >= FirstUnpinnedObjectId;
}

/*
 * Whether an expression depends on more than one column's value and the
 * settings, or on a function that could be dropped or replaced.
 */
static bool
needs_more_than_column(Node *node, void *attnum)
{
	if (node == NULL)
		return false;
	if (IsA(node, Var))
		return ((Var *) node)->varattno != *(AttrNumber *) attnum;
	return check_functions_in_node(node, is_users_function, NULL) ||
		   expression_tree_walker(node, needs_more_than_column, attnum);
}

static void
start_setting_aside(ValueCopy *copy)
{
	TupleDesc desc = CreateTemplateTupleDesc(copy->value.nfields);

	for (int i = 1; i <= desc->natts; i++)
		TupleDescInitEntry(desc, (AttrNumber) i, NULL, BYTEAOID, -1, 0);
	copy->set_aside = tuplestore_begin_heap(false, false, work_mem);
	copy->set_aside_slot = MakeSingleTupleTableSlot(desc, &TTSOpsMinimalTuple);
	scan_keep_rewrites_in_order();
}

/*
 * Decide how to learn the new values, and which to keep.
 *
 * A restore tells a row that was left out from one that has been written since
 * by repeating the conversion. If it could not, and will have to convert both
 * kinds, none is left out.
 */
static void
plan_conversion(ValueCopy *copy, const Column *column)
{
	const Conversion *conversion = copy->conversion;
	Relation rel = relation_open(copy->change->table->relid, NoLock);
	AttrNumber attnum = column->attnum;
	Node *expression = conversion_expression(conversion, rel, attnum);
	TypeRelation relation = type_compare(conversion->from, conversion->to);

	if (expression == NULL || contain_volatile_functions(expression) ||
		(!conversion->is_plain && compat_has_virtual_columns(rel)))
		start_setting_aside(copy);
	if (expression != NULL && !contain_volatile_functions(expression) &&
		!needs_more_than_column(expression, &attnum))
	{
		/* A restore casts to the new type itself, whatever its name by then. */
		while (IsA(expression, CoerceToDomain))
			expression = (Node *) ((CoerceToDomain *) expression)->arg;
		scan_enter_text_settings();
		copy->repeatable_sql =
			conversion_deparse(expression, copy->change->table);
		scan_leave_text_settings();
	}
	else
		copy->keeps_all = relation != TYPE_SAME && relation != TYPE_WIDER;
	copy->is_fixed_cast = copy->repeatable_sql != NULL &&
						  conversion->is_plain &&
						  conversion->from.oid < FirstGenbkiObjectId &&
						  conversion->to.oid < FirstGenbkiObjectId &&
						  !contain_mutable_functions(expression);
	copy->new_form = form_of(conversion->to.oid, conversion->to.typmod);
	relation_close(rel, NoLock);
}

/* The JSON for _kept.conversion. */
static char *
describe_conversion(const ValueCopy *copy)
{
	StringInfoData json;

	initStringInfo(&json);
	appendStringInfoChar(&json, '{');
	json_add(&json, "sql", copy->repeatable_sql);
	json_add_bool(&json, "is_plain",
				  copy->conversion != NULL && copy->conversion->is_plain);
	json_add_bool(&json, "is_restore",
				  write_restoring(copy->change->table->relid, copy->column) !=
					  NOT_RESTORING);
	json_add_key(&json, "settings");
	appendStringInfo(&json, "%s}", role_settings());
	return json.data;
}

static void
insert_entry(const ValueCopy *copy, const Column *column)
{
	const Change *change = copy->change;

	store_query(
		"INSERT INTO schemaevo._kept (id, kind, change_id, table_id, table_name,"
		" column_name, live_column, owner_name, old_type, new_type, old_collation,"
		" is_reshaped, conversion, owner_id)"
		" VALUES ($1::bigint, 'values', $2::bigint, $3::bigint, $4, $5, $5, $6, $7, $8,"
		" nullif($9::oid, 0)::regcollation, $10::boolean, $11::jsonb, $12::oid)",
		12, store_id_text(copy->kept_id), store_id_text(change->id),
		store_id_text(change->table_id), change->table->qualified,
		change->column, GetUserNameFromId(change->table->owner, false),
		change->old_type,
		change->new_type ? change->new_type : change->old_type,
		store_oid_text(column->collation), copy->conversion ? "false" : "true",
		describe_conversion(copy), store_oid_text(change->table->owner));
}

static void
store_altered_count(const ValueCopy *copy)
{
	store_query(
		"UPDATE schemaevo._kept SET altered_count = $2::bigint WHERE id = $1::bigint",
		2, store_id_text(copy->kept_id), psprintf(INT64_FORMAT, copy->altered));
}

/* Returns whether any value had to be kept. If none had, none stays kept. */
static bool
end_conversion(ValueCopy *copy)
{
	end_copy(copy);
	if (!copy->has_needed && copy->value.ordinal > 0)
		chunk_delete_all(copy->kept_id);
	return copy->has_needed;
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

	if (compat_is_virtual(column->generated) ||
		write_restoring(change->table->relid, change->column) ==
			RESTORING_WITHOUT_LOSS)
		return NULL;
	hidden_rows_forbid(change->table, "keep the altered values of");
	copy = palloc0(sizeof(ValueCopy));
	copy->kept_id = store_next_id();
	copy->column = change->column;
	copy->change = change;
	copy->conversion = change->conversion;
	key = begin_copy(copy, change->reached);
	if (copy->conversion != NULL)
		plan_conversion(copy, column);
	else
		start_setting_aside(copy);

	copy->tables_set_aside = copy_values(copy, change->reached);
	if (copy->set_aside == NULL && !end_conversion(copy))
		return NULL;
	change->kept_id = copy->kept_id;
	insert_entry(copy, column);
	describe_values(copy, key, change->reached);
	store_altered_count(copy);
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
	RowScan *scan = scan_begin(relid);
	AttrNumber attnum = get_attnum(relid, copy->column);
	TupleTableSlot *before = copy->set_aside_slot;

	/* Another access method need not keep the order. */
	if (copy->conversion != NULL &&
		scan->rel->rd_tableam != GetHeapamTableAmRoutine())
		cannot_pair(copy);
	while (scan_next(scan))
	{
		NullableDatum converted;
		MemoryContext old;

		if (!tuplestore_gettupleslot(copy->set_aside, true, false, before))
			cannot_pair(copy);
		slot_getallattrs(before);
		old = MemoryContextSwitchTo(copy->row_context);
		for (int i = 0; i < copy->value.nfields; i++)
			copy->value.fields[i] =
				field_from_datum(before->tts_values[i], before->tts_isnull[i]);
		converted.value = slot_getattr(scan->slot, attnum, &converted.isnull);
		copy->value.row_number++;
		if (read_new_value(copy, converted))
			store_value_row(copy);
		MemoryContextSwitchTo(old);
		MemoryContextReset(copy->row_context);
	}
	scan_end(scan);
}

/*
 * Keep the values that the statement has altered, now that it has run. If
 * there are none, the entry is deleted.
 */
void
values_finish(ValueCopy *copy)
{
	ListCell *cell;

	Assert(copy->set_aside != NULL);
	if (copy->conversion == NULL)
		copy->new_form = form_of(copy->old_form->type, copy->old_form->typmod);
	copy->value.row_number = 0;
	scan_enter_text_settings();
	foreach(cell, copy->tables_set_aside)
		compare_with_set_aside(copy, lfirst_oid(cell));
	scan_leave_text_settings();
	if (tuplestore_advance(copy->set_aside, true))
		cannot_pair(copy);
	ExecDropSingleTupleTableSlot(copy->set_aside_slot);
	tuplestore_end(copy->set_aside);

	if (end_conversion(copy))
		store_altered_count(copy);
	else
	{
		store_query("DELETE FROM schemaevo._kept WHERE id = $1::bigint", 1,
					store_id_text(copy->kept_id));
		copy->change->kept_id = 0;
	}
}
