/*
 * refill.c
 *	  Puts an entry's values back in their rows.
 *
 * match.c finds the rows, way_back.c sees to the others if the column's type is
 * to change, and write.c writes. Values are read as the table's owner.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/transam.h"
#include "catalog/pg_inherits.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "util/calls.h"
#include "util/compat.h"
#include "util/role.h"
#include "kept/form.h"
#include "kept/hidden.h"
#include "kept/kept.h"
#include "kept/match.h"
#include "kept/origin.h"
#include "kept/refill.h"
#include "kept/scan.h"
#include "kept/way_back.h"
#include "kept/write.h"

PG_FUNCTION_INFO_V1(schemaevo_refill_rows);
PG_FUNCTION_INFO_V1(schemaevo_lend_values);
PG_FUNCTION_INFO_V1(schemaevo_values_fit);

/* way_back.c switches role and settings for each batch of rows. */
#define BATCH_ROWS 2048
#define BATCH_BYTES ((Size) 16 * 1024 * 1024)

/* The arguments of _refill_rows(), and its results. refill.sql has both. */
enum
{
	ARG_ENTRY,
	ARG_RELID,
	ARG_COLUMN,
	ARG_TRUSTS_KEYS,
	ARG_OLD_TYPE,
	ARG_NEW_TYPE,
	ARG_FINAL_TYPE,
	ARG_ALTER,
	ARG_CAST,
	ARG_MAY_UPDATE,
	ARG_EXPRESSION,
	ARG_SETTINGS
};

enum
{
	RESULT_STRANDED,
	RESULT_REPLACED,
	RESULT_REWROTE,
	RESULT_NATTS
};

typedef struct Refill
{
	Reversal reversal;
	Reading reading;
	List *relids; /* of the tables with rows, in the order of ALTER TABLE */
	Matches *matches;
	const Match *match; /* the next one */
	int64 row_number; /* of the last row that was read */
	WayBack *way;
	NewValues *values;
	MemoryContext batch_context;
} Refill;

/* A column of a row of schemaevo._kept. NULL gives 0. */
static Datum
entry_column(HeapTupleHeader entry, const char *name)
{
	bool isnull;
	Datum value = GetAttributeByName(entry, name, &isnull);

	return isnull ? (Datum) 0 : value;
}

static Jsonb *
entry_json(HeapTupleHeader entry, const char *name)
{
	Datum value = entry_column(entry, name);

	return value ? DatumGetJsonbP(value) : NULL;
}

/* The elements of a text[] column as C strings, some of which may be NULL. */
static List *
entry_strings(HeapTupleHeader entry, const char *name)
{
	List *strings = NIL;
	Datum *elements;
	bool *nulls;
	int count;

	deconstruct_array(DatumGetArrayTypeP(entry_column(entry, name)), TEXTOID,
					  -1, false, TYPALIGN_INT, &elements, &nulls, &count);
	for (int i = 0; i < count; i++)
		strings = lappend(strings,
						  nulls[i] ? NULL : TextDatumGetCString(elements[i]));
	return strings;
}

static char *
text_argument(FunctionCallInfo fcinfo, int n)
{
	return PG_ARGISNULL(n) ? NULL : text_to_cstring(PG_GETARG_TEXT_PP(n));
}

/* The type that an argument names, or for NULL the other one. */
static TypeRef
type_argument(FunctionCallInfo fcinfo, int n, TypeRef otherwise)
{
	return PG_ARGISNULL(n) ?
			   otherwise :
			   type_find(compat_parse_type_name(text_argument(fcinfo, n)));
}

/* For an entry that is a row of schemaevo._kept. */
Reading
refill_reading(HeapTupleHeader entry, TypeRef type, bool is_in_doubt)
{
	ValueForm *form = form_of(type.oid, type.typmod);

	return (Reading){DatumGetInt64(entry_column(entry, "id")), type.oid, form,
					 !form->is_local ||
						 origin_is_here(entry_json(entry, "origin")),
					 is_in_doubt};
}

/* Raises an error if a value does not read as the type, or reads as another. */
Datum
refill_read_value(const Reading *reading, Field text, Field binary)
{
	Datum value = form_read(reading->form, text,
							reading->has_binary ? binary : field_of(NULL));
	Field written;

	/* What an OID names may have been renamed. */
	if (!reading->is_in_doubt || reading->form->names_objects)
		return value;
	form_write(reading->form, value, false, &written, &binary);
	if (!form_same(written, text))
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("the type now called %s would alter a kept value",
					   format_type_be(reading->type)));
	return value;
}

/* A number may be written in another way once its column has another type. */
static MatchColumn *
match_column(const Table *table, int field, char *name, const char *kept_type)
{
	MatchColumn *match = palloc(sizeof(MatchColumn));
	Column *column = table_column(table, name);

	*match = (MatchColumn){field, name, InvalidOid, COMPARE_TEXT};
	if (column == NULL || column->attnum <= 0)
		return match;
	match->type = column->type.oid;
	if (strcmp(kept_type, column->type.name) != 0 &&
		form_of(match->type, -1)->is_number)
		match->comparison = COMPARE_NUMBER;
	return match;
}

/* The key, and for a conversion what it made of the value. */
static List *
match_columns(HeapTupleHeader entry, const Table *table, char *column)
{
	Datum new_type = entry_column(entry, "new_type");
	List *names = entry_strings(entry, "key_columns");
	List *types = entry_strings(entry, "key_types");
	List *columns = NIL;
	MatchColumn *converted;

	for (int i = 0; i < list_length(names); i++)
	{
		char *name = list_nth(names, i);

		if (name != NULL && !(new_type && strcmp(name, column) == 0))
			columns = lappend(columns, match_column(table, FIELD_KEY + i, name,
													list_nth(types, i)));
	}
	if (!new_type)
		return columns;

	converted =
		match_column(table, FIELD_NEW, column, TextDatumGetCString(new_type));
	if (DatumGetBool(entry_column(entry, "is_reshaped")))
		converted->comparison = COMPARE_ATTRIBUTES;
	return lappend(columns, converted);
}

/* The OIDs of a tree's tables with rows, in the order of ALTER TABLE. */
List *
refill_tables(Oid root)
{
	List *tree = find_all_inheritors(root, NoLock, NULL);
	List *relids = NIL;
	ListCell *cell;

	foreach(cell, tree)
		if (get_rel_relkind(lfirst_oid(cell)) == RELKIND_RELATION &&
			!isOtherTempNamespace(get_rel_namespace(lfirst_oid(cell))))
			relids = lappend_oid(relids, lfirst_oid(cell));
	return relids;
}

/*
 * Pair the values of an entry, a row of schemaevo._kept, with the rows of a
 * locked tree. "column" is the one that is to get them.
 */
Matches *
refill_match(HeapTupleHeader entry, const Table *table, char *column,
			 bool trusts_keys)
{
	hidden_rows_forbid(table, "restore values to");
	return match_rows(DatumGetInt64(entry_column(entry, "id")),
					  refill_tables(table->relid),
					  match_columns(entry, table, column),
					  entry_json(entry, "origin"), trusts_keys);
}

/* The value of the next match, in the final type. */
static NullableDatum
matched_value(Refill *refill)
{
	const Match *match = refill->match;
	Datum value;

	if (match->text.data == NULL)
		return (NullableDatum){.isnull = true};
	value = refill_read_value(&refill->reading, match->text, match->binary);
	if (refill->reading.form->type != refill->values->type)
		value = way_back_widen(refill->way, value);
	return (NullableDatum){.value = value};
}

static void
add_matched_rows(Refill *refill)
{
	for (; refill->match != NULL; refill->match = match_next(refill->matches))
	{
		MemoryContext old = MemoryContextSwitchTo(refill->batch_context);

		write_add(refill->values, refill->match->relid, &refill->match->tid,
				  matched_value(refill));
		MemoryContextSwitchTo(old);
		MemoryContextReset(refill->batch_context);
	}
}

/* The scan's row, with its kept value or else with its present one. */
static WayBackRow
read_row(Refill *refill, RowScan *scan, AttrNumber attnum)
{
	MemoryContext old = MemoryContextSwitchTo(refill->batch_context);
	WayBackRow row = {.tid = scan->slot->tts_tid};

	refill->row_number++;
	if (refill->match != NULL &&
		refill->match->row_number == refill->row_number)
		row.value = matched_value(refill);
	else
	{
		row.tuple = ExecCopySlotHeapTuple(scan->slot);
		row.value.value = heap_getattr(
			row.tuple, attnum, RelationGetDescr(scan->rel), &row.value.isnull);
	}
	MemoryContextSwitchTo(old);
	if (row.tuple == NULL)
		refill->match = match_next(refill->matches);
	return row;
}

static void
add_all_rows(Refill *refill, Oid relid)
{
	RowScan *scan = scan_begin(relid);
	AttrNumber attnum = get_attnum(relid, refill->reversal.column);
	WayBackRow *rows = palloc(sizeof(WayBackRow) * BATCH_ROWS);
	bool more = true;

	way_back_open_table(refill->way, scan->rel);
	while (more)
	{
		MemoryContext old;
		int count = 0;

		while (count < BATCH_ROWS &&
			   MemoryContextMemAllocated(refill->batch_context, false) <
				   BATCH_BYTES &&
			   (more = scan_next(scan)))
			rows[count++] = read_row(refill, scan, attnum);

		old = MemoryContextSwitchTo(refill->batch_context);
		way_back_convert(refill->way, rows, count);
		for (int i = 0; i < count; i++)
			write_add(refill->values, relid, &rows[i].tid, rows[i].value);
		MemoryContextSwitchTo(old);
		MemoryContextReset(refill->batch_context);
	}
	pfree(rows);
	scan_end(scan);
}

static void
describe_reversal(FunctionCallInfo fcinfo, Reversal *reversal)
{
	reversal->table = table_get(PG_GETARG_OID(ARG_RELID));
	reversal->column = text_argument(fcinfo, ARG_COLUMN);
	reversal->present_type =
		table_column(reversal->table, reversal->column)->type;
	reversal->old_type =
		type_argument(fcinfo, ARG_OLD_TYPE, reversal->present_type);
	reversal->new_type =
		type_argument(fcinfo, ARG_NEW_TYPE, reversal->present_type);
	reversal->final_type =
		type_argument(fcinfo, ARG_FINAL_TYPE, reversal->present_type);
	reversal->conversion =
		entry_json(PG_GETARG_HEAPTUPLEHEADER(ARG_ENTRY), "conversion");
	reversal->expression = text_argument(fcinfo, ARG_EXPRESSION);
	reversal->admin = role_caller();
	reversal->admin_settings = text_argument(fcinfo, ARG_SETTINGS);
	reversal->converts_rows =
		!PG_ARGISNULL(ARG_FINAL_TYPE) || reversal->expression != NULL;
}

/* Collect the value of each matched row, or of all rows. */
static WayBackResult
collect_values(Refill *refill, bool of_all_rows)
{
	const Reversal *reversal = &refill->reversal;
	ListCell *cell;

	refill->values = write_begin(reversal->table, reversal->column,
								 reversal->final_type.oid);
	refill->batch_context = AllocSetContextCreate(
		CurrentMemoryContext, "schemaevo batch", ALLOCSET_DEFAULT_SIZES);
	refill->match = match_next(refill->matches);
	refill->way = way_back_begin(reversal);
	role_enter(reversal->table->owner, SCAN_TEXT_SETTINGS);
	if (!of_all_rows)
		add_matched_rows(refill);
	foreach(cell, of_all_rows ? refill->relids : NIL)
		add_all_rows(refill, lfirst_oid(cell));
	role_leave();
	MemoryContextDelete(refill->batch_context);
	return way_back_end(refill->way);
}

/* _refill_rows(), as refill.sql describes it. */
Datum
schemaevo_refill_rows(PG_FUNCTION_ARGS)
{
	HeapTupleHeader entry = PG_GETARG_HEAPTUPLEHEADER(ARG_ENTRY);
	bool rewrites = !PG_GETARG_BOOL(ARG_MAY_UPDATE);
	Refill refill = {0};
	Reversal *reversal = &refill.reversal;
	WayBackResult result;
	int64 replaced = 0;
	TupleDesc desc;

	calls_require_superuser();
	if (get_call_result_type(fcinfo, NULL, &desc) != TYPEFUNC_COMPOSITE)
		elog(ERROR, "return type must be a row type");
	describe_reversal(fcinfo, reversal);
	refill.reading =
		refill_reading(entry, reversal->old_type,
					   !PG_ARGISNULL(ARG_OLD_TYPE) &&
						   reversal->old_type.oid >= FirstNormalObjectId);
	refill.relids = refill_tables(reversal->table->relid);
	refill.matches = refill_match(entry, reversal->table, reversal->column,
								  PG_GETARG_BOOL(ARG_TRUSTS_KEYS));
	result = collect_values(&refill, rewrites || reversal->converts_rows);

	/* The gate keeps what an ALTER alters, and knows nothing of an UPDATE. */
	rewrites |= result.alters_values;
	if (result.stranded == 0)
	{
		replaced = match_settle(refill.matches);
		if (rewrites)
			write_by_rewrite(refill.values, text_argument(fcinfo, ARG_ALTER),
							 !result.alters_values);
		else if (!reversal->converts_rows)
			write_by_update(refill.values);
		else
		{
			if (!PG_ARGISNULL(ARG_FINAL_TYPE))
				write_cast(refill.values, text_argument(fcinfo, ARG_ALTER),
						   text_argument(fcinfo, ARG_CAST));
			write_differences(refill.values, refill.relids);
		}
	}
	write_end(refill.values);
	match_end(refill.matches);
	PG_RETURN_DATUM(HeapTupleGetDatum(heap_form_tuple(
		BlessTupleDesc(desc),
		(Datum[]){Int64GetDatum(result.stranded), Int64GetDatum(replaced),
				  BoolGetDatum(rewrites)},
		(bool[RESULT_NATTS]){0})));
}

/* _lend_values(k, relid, column_name), as refill.sql describes it. */
Datum
schemaevo_lend_values(PG_FUNCTION_ARGS)
{
	HeapTupleHeader entry = PG_GETARG_HEAPTUPLEHEADER(ARG_ENTRY);
	Refill refill = {0};
	Reversal *reversal = &refill.reversal;
	bool is_complete;

	calls_require_superuser();
	reversal->table = table_get(PG_GETARG_OID(ARG_RELID));
	reversal->column = text_argument(fcinfo, ARG_COLUMN);
	reversal->present_type = reversal->old_type = reversal->new_type =
		reversal->final_type =
			table_column(reversal->table, reversal->column)->type;
	refill.reading = refill_reading(entry, reversal->old_type, false);
	refill.relids = refill_tables(reversal->table->relid);
	refill.matches =
		refill_match(entry, reversal->table, reversal->column, false);
	is_complete = match_is_complete(refill.matches);
	if (is_complete)
	{
		(void) collect_values(&refill, true);
		write_unseen(refill.values);
		write_end(refill.values);
	}
	match_end(refill.matches);
	PG_RETURN_BOOL(is_complete);
}

static void
read_all_values(void *argument)
{
	const Reading *reading = argument;
	MemoryContext row_context = AllocSetContextCreate(
		CurrentMemoryContext, "schemaevo row", ALLOCSET_DEFAULT_SIZES);
	ChunkReader *reader =
		chunk_begin_read(reading->kept_id, 0, GetLatestSnapshot());
	KeptValue *value;

	while ((value = chunk_read(reader)) != NULL)
	{
		Field kept = value->fields[FIELD_OLD];
		MemoryContext old;
		Datum datum;

		if (kept.data == NULL)
			continue;
		old = MemoryContextSwitchTo(row_context);
		datum = refill_read_value(reading, kept, value->fields[FIELD_BINARY]);
		if (getBaseType(reading->type) != reading->type)
			domain_check(datum, false, reading->type, NULL, NULL);
		MemoryContextSwitchTo(old);
		MemoryContextReset(row_context);
	}
	chunk_end_read(reader);
	MemoryContextDelete(row_context);
}

/* _values_fit(k, type, role_name) */
Datum
schemaevo_values_fit(PG_FUNCTION_ARGS)
{
	Reading reading;
	bool fits;

	calls_require_superuser();
	reading = refill_reading(PG_GETARG_HEAPTUPLEHEADER(0),
							 type_argument(fcinfo, 1, (TypeRef){0}), true);
	role_enter(get_role_oid(NameStr(*PG_GETARG_NAME(2)), false),
			   SCAN_TEXT_SETTINGS);
	fits = way_back_attempt(read_all_values, &reading);
	role_leave();
	PG_RETURN_BOOL(fits);
}
