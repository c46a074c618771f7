/*
 * row_json.c
 *	  Shows a kept row as jsonb, whatever is in it.
 *
 * A value is shown as to_jsonb() would show it. If its type's input function or
 * jsonb refuses it, it is shown as a string. If even that is too large, a short
 * note stands for it. Only the server knows all that it refuses, so each
 * shape is tried in a subtransaction.
 */
#include "postgres.h"

#include "catalog/pg_inherits.h"
#include "nodes/makefuncs.h"
#include "pgtime.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/jsonb.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "util/attempt.h"
#include "util/calls.h"
#include "util/compat.h"
#include "kept/hidden.h"
#include "kept/scan.h"

PG_FUNCTION_INFO_V1(schemaevo_json_of_value);
PG_FUNCTION_INFO_V1(schemaevo_scan_json);
PG_FUNCTION_INFO_V1(schemaevo_text_at);

/* The places of a value from the vault. Those of its row key start at 1. */
#define PLACE_OLD_VALUE 0
#define PLACE_NEW_VALUE (-1)

/* In the order in which they are tried. */
typedef enum Shape
{
	SHAPE_TYPED,
	SHAPE_STRING,
	SHAPE_NOTE
} Shape;

typedef struct Member
{
	char *name;
	int place; /* in a table, the column's number */
	ValueForm *stored; /* of that column; NULL for text from the vault */
	Oid type; /* one of the server's own, to read the text as */
	Oid ioparam;
	FmgrInfo input;
	FmgrInfo to_jsonb;

	/* These describe the present row. */
	NullableDatum value;
	Shape shape;
	Size size;
} Member;

typedef struct Row
{
	int count;
	Member *members;
	char *time_zone; /* to show times in; NULL for the present one */
	MemoryContext memory; /* of the latest attempt */
} Row;

/* An object that is to be made of some of a row's members. */
typedef struct Object
{
	const Row *row;
	Member *members;
	int count;
	Jsonb *result;
} Object;

static int
array_elements(ArrayType *array, Datum **elements, bool **nulls)
{
	int16 length;
	bool by_value;
	char align;
	int count;

	get_typlenbyvalalign(ARR_ELEMTYPE(array), &length, &by_value, &align);
	deconstruct_array(array, ARR_ELEMTYPE(array), length, by_value, align,
					  elements, nulls, &count);
	return count;
}

static void
set_member_type(Member *member, Oid type)
{
	List *arguments = list_make1(makeNullConst(type, -1, InvalidOid));
	Oid input;

	member->type = type;
	getTypeInputInfo(type, &input, &member->ioparam);
	fmgr_info(input, &member->input);
	fmgr_info(F_TO_JSONB, &member->to_jsonb);
	fmgr_info_set_expr((Node *) makeFuncExpr(F_TO_JSONB, JSONBOID, arguments,
											 InvalidOid, InvalidOid,
											 COERCE_EXPLICIT_CALL),
					   &member->to_jsonb);
}

/* The caller fills in the members' places. */
static Row *
make_row(ArrayType *names, ArrayType *types)
{
	Row *row = palloc0(sizeof(Row));
	Datum *name;
	Datum *type;

	row->count = array_elements(names, &name, NULL);
	if (array_elements(types, &type, NULL) != row->count)
		elog(ERROR, "expected one type for each name");
	row->members = palloc0(sizeof(Member) * row->count);
	row->memory = AllocSetContextCreate(CurrentMemoryContext, "schemaevo row",
										ALLOCSET_DEFAULT_SIZES);
	for (int i = 0; i < row->count; i++)
	{
		row->members[i].name = TextDatumGetCString(name[i]);
		set_member_type(&row->members[i], DatumGetObjectId(type[i]));
	}
	return row;
}

static JsonbValue
json_string(char *string)
{
	size_t length = strlen(string);

	if (length > JENTRY_OFFLENMASK)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("string is too long for jsonb"));
	return (JsonbValue){.type = jbvString,
						.val.string = {.len = (int) length, .val = string}};
}

static bool
shows_time_zone(Oid type)
{
	return type == TIMESTAMPTZOID || type == TIMESTAMPTZARRAYOID ||
		   type == TSTZRANGEOID || type == TSTZRANGEARRAYOID ||
		   type == TSTZMULTIRANGEOID || type == TSTZMULTIRANGEARRAYOID;
}

static JsonbValue
json_typed(const Row *row, Member *member, char *string)
{
	Datum value =
		InputFunctionCall(&member->input, string, member->ioparam, -1);
	bool switches = row->time_zone != NULL && shows_time_zone(member->type);
	int level = switches ? NewGUCNestLevel() : 0;
	Jsonb *json;

	if (switches)
		(void) set_config_option("TimeZone", row->time_zone, PGC_USERSET,
								 PGC_S_SESSION, GUC_ACTION_SAVE, true, 0,
								 false);
	json = DatumGetJsonbP(FunctionCall1(&member->to_jsonb, value));
	if (switches)
		AtEOXact_GUC(false, level);
	return (JsonbValue){.type = jbvBinary,
						.val.binary = {.len = (int) (VARSIZE(json) - VARHDRSZ),
									   .data = &json->root}};
}

/* The checksum lets erase() tell such values apart. */
static char *
note_for(const Member *member)
{
	int16 length;
	bool by_value;

	get_typlenbyval(member->stored ? member->stored->type : TEXTOID, &length,
					&by_value);
	return psprintf("(too large for jsonb, checksum %08x)",
					datum_image_hash(member->value.value, by_value, length));
}

static JsonbValue
json_of_member(const Row *row, Member *member)
{
	char *string;

	if (member->value.isnull)
		return (JsonbValue){.type = jbvNull};
	if (member->shape == SHAPE_NOTE)
		return json_string(note_for(member));
	string = member->stored ? OutputFunctionCall(&member->stored->output,
												 member->value.value) :
							  TextDatumGetCString(member->value.value);
	if (member->shape == SHAPE_STRING || member->type == TEXTOID)
		return json_string(string);
	return json_typed(row, member, string);
}

static void
build_object(void *argument)
{
	Object *object = argument;
	JsonbParseState *state = NULL;

	MemoryContextSwitchTo(object->row->memory);
	(void) pushJsonbValue(&state, WJB_BEGIN_OBJECT, NULL);
	for (int i = 0; i < object->count; i++)
	{
		JsonbValue name = json_string(object->members[i].name);
		JsonbValue value = json_of_member(object->row, &object->members[i]);

		(void) pushJsonbValue(&state, WJB_KEY, &name);
		(void) pushJsonbValue(&state, WJB_VALUE, &value);
	}
	object->result =
		JsonbValueToJsonb(pushJsonbValue(&state, WJB_END_OBJECT, NULL));
}

/* Whether an error is about the value, and not about the server's state. */
static bool
is_refusal(int sqlstate)
{
	int category = ERRCODE_TO_CATEGORY(sqlstate);

	/*
	 * Some input functions report bad text as a syntax error. An escape that
	 * the encoding has no conversion for is "not supported" or an undefined
	 * function. An allocation of more than 1 GB is an internal error.
	 */
	return category == ERRCODE_DATA_EXCEPTION ||
		   category == ERRCODE_PROGRAM_LIMIT_EXCEEDED ||
		   category == ERRCODE_SYNTAX_ERROR_OR_ACCESS_RULE_VIOLATION ||
		   sqlstate == ERRCODE_FEATURE_NOT_SUPPORTED ||
		   sqlstate == ERRCODE_INTERNAL_ERROR;
}

/* NULL if the server refuses it. The result lasts until the next attempt. */
static Jsonb *
try_object(const Row *row, Member *members, int count)
{
	Object object = {.row = row, .members = members, .count = count};
	ErrorData *error;

	MemoryContextReset(row->memory);
	error = attempt_and_keep(build_object, &object);
	if (error == NULL)
		return object.result;
	if (!is_refusal(error->sqlerrcode))
		ReThrowError(error);
	FreeErrorData(error);
	return NULL;
}

/* Give a member the first shape in which it fits into an object of its own. */
static void
choose_shape(const Row *row, Member *member)
{
	Jsonb *alone = NULL;

	while (member->shape != SHAPE_NOTE &&
		   (alone = try_object(row, member, 1)) == NULL)
		member->shape++;
	member->size = alone ? VARSIZE(alone) : 0;
}

static void
leave_out_largest(Row *row)
{
	Member *largest = NULL;

	for (int i = 0; i < row->count; i++)
		if (row->members[i].size > (largest ? largest->size : 0))
			largest = &row->members[i];
	if (largest == NULL)
		elog(ERROR, "could not show a kept row as jsonb");
	largest->shape = SHAPE_NOTE;
	largest->size = 0;
}

/* The result lasts until the next call for this Row. */
static Jsonb *
json_of_row(Row *row)
{
	Jsonb *result;

	for (int i = 0; i < row->count; i++)
		row->members[i].shape = SHAPE_TYPED;
	result = try_object(row, row->members, row->count);
	if (result != NULL)
		return result;

	for (int i = 0; i < row->count; i++)
		choose_shape(row, &row->members[i]);
	while ((result = try_object(row, row->members, row->count)) == NULL)
		leave_out_largest(row);
	return result;
}

/*
 * _json_of_value(names, types, places, row_key, old_value, new_value). The
 * first three must be the same for all rows of a query.
 */
Datum
schemaevo_json_of_value(PG_FUNCTION_ARGS)
{
	Row *row = fcinfo->flinfo->fn_extra;
	Datum *key;
	bool *key_nulls;
	int key_length;

	if (row == NULL)
	{
		MemoryContext old = MemoryContextSwitchTo(fcinfo->flinfo->fn_mcxt);
		Datum *places;

		calls_require_superuser();
		if (PG_ARGISNULL(0) || PG_ARGISNULL(1) || PG_ARGISNULL(2))
			elog(ERROR, "names, types and places are required");
		row = make_row(PG_GETARG_ARRAYTYPE_P(0), PG_GETARG_ARRAYTYPE_P(1));
		if (array_elements(PG_GETARG_ARRAYTYPE_P(2), &places, NULL) !=
			row->count)
			elog(ERROR, "expected one place for each name");
		for (int i = 0; i < row->count; i++)
			row->members[i].place = DatumGetInt32(places[i]);
		fcinfo->flinfo->fn_extra = row;
		MemoryContextSwitchTo(old);
	}

	if (PG_ARGISNULL(3))
		elog(ERROR, "a kept value has no row key");
	key_length = array_elements(PG_GETARG_ARRAYTYPE_P(3), &key, &key_nulls);
	for (int i = 0; i < row->count; i++)
	{
		Member *member = &row->members[i];

		if (member->place == PLACE_OLD_VALUE)
			member->value = fcinfo->args[4];
		else if (member->place == PLACE_NEW_VALUE)
			member->value = fcinfo->args[5];
		else if (member->place > 0 && member->place <= key_length)
			member->value = (NullableDatum){key[member->place - 1],
											key_nulls[member->place - 1]};
		else
			elog(ERROR, "a kept value has no place %d", member->place);
	}
	return datumCopy(JsonbPGetDatum(json_of_row(row)), false, -1);
}

static ScanColumn *
column_named(const RowScan *scan, Datum name)
{
	ScanColumn *column =
		scan_columns(scan->rel, list_make1(TextDatumGetCString(name)));

	if (column->form == NULL)
		elog(ERROR, "a system column is not kept");
	return column;
}

/* With a "required" column, only the rows that have a value in it. */
static void
return_rows(ReturnSetInfo *result, Row *row, Oid relid, const Datum *columns,
			NullableDatum required)
{
	RowScan *scan = scan_begin(relid);
	AttrNumber filter = InvalidAttrNumber;

	if (!required.isnull)
		filter = column_named(scan, required.value)->attnum;
	for (int i = 0; i < row->count; i++)
	{
		ScanColumn *column = column_named(scan, columns[i]);

		row->members[i].place = column->attnum;
		row->members[i].stored = column->form;
	}

	while (scan_next(scan))
	{
		Datum values[3] = {ObjectIdGetDatum(relid),
						   PointerGetDatum(&scan->slot->tts_tid)};
		bool nulls[3] = {0};

		if (filter != InvalidAttrNumber && slot_attisnull(scan->slot, filter))
			continue;
		for (int i = 0; i < row->count; i++)
		{
			Member *member = &row->members[i];

			member->value.value =
				slot_getattr(scan->slot, member->place, &member->value.isnull);
		}
		values[2] = JsonbPGetDatum(json_of_row(row));
		tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
	}
	scan_end(scan);
}

/* _scan_json(root, names, types, columns, required) */
Datum
schemaevo_scan_json(PG_FUNCTION_ARGS)
{
	Datum *columns;
	Table *root;
	List *tree;
	Row *row;
	ListCell *cell;

	calls_require_superuser();
	if (PG_ARGISNULL(0) || PG_ARGISNULL(1) || PG_ARGISNULL(2) ||
		PG_ARGISNULL(3))
		elog(ERROR, "a table, names, types and columns are required");
	InitMaterializedSRF(fcinfo, 0);
	row = make_row(PG_GETARG_ARRAYTYPE_P(1), PG_GETARG_ARRAYTYPE_P(2));
	if (array_elements(PG_GETARG_ARRAYTYPE_P(3), &columns, NULL) != row->count)
		elog(ERROR, "expected one column for each name");
	row->time_zone = pstrdup(pg_get_timezone_name(session_timezone));

	scan_enter_text_settings();
	tree = find_all_inheritors(PG_GETARG_OID(0), AccessShareLock, NULL);
	root = table_get(PG_GETARG_OID(0));
	if (root != NULL)
		hidden_rows_forbid(root, "read the kept values in");
	foreach(cell, tree)
		if (get_rel_relkind(lfirst_oid(cell)) == RELKIND_RELATION &&
			get_rel_persistence(lfirst_oid(cell)) != RELPERSISTENCE_TEMP)
			return_rows((ReturnSetInfo *) fcinfo->resultinfo, row,
						lfirst_oid(cell), columns, fcinfo->args[4]);
	scan_leave_text_settings();
	MemoryContextDelete(row->memory);
	return (Datum) 0;
}

/* _text_at(relid, tid, column_name) */
Datum
schemaevo_text_at(PG_FUNCTION_ARGS)
{
	NullableDatum value;
	ScanColumn *column;
	RowScan *scan;
	Field string;
	Field binary;
	Datum result;

	calls_require_superuser();
	scan = scan_begin(PG_GETARG_OID(0));
	column = column_named(scan, PG_GETARG_DATUM(2));
	if (!table_tuple_fetch_row_version(scan->rel,
									   (ItemPointer) PG_GETARG_POINTER(1),
									   scan->snapshot, scan->slot))
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("could not read a kept row due to concurrent update"));
	value.value = slot_getattr(scan->slot, column->attnum, &value.isnull);
	scan_enter_text_settings();
	form_write(column->form, value.value, value.isnull, &string, &binary);
	scan_leave_text_settings();
	result = field_to_datum(string, &fcinfo->isnull);
	scan_end(scan);
	return result;
}
