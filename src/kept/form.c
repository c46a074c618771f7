/*
 * form.c
 *	  The forms in which the vault holds a type's values.
 *
 * A value is kept as text, which outlives its type and survives a dump. Where
 * that would not read back as the same value, its binary form is kept too: the
 * stored bytes, after a signature of all that their meaning depends on.
 *
 * All of this must run under the settings of scan_enter_text_settings().
 * Writing runs no user's code. Reading may, for the checks of domains.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/transam.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "util/compat.h"
#include "kept/form.h"

/* A type whose text may not read back as the same value. */
typedef struct InexactType
{
	const char *telltale; /* what the text of such a value has in it */
	Oid type;
	bool names_objects;
} InexactType;

static const InexactType inexact_types[] = {
	{"NaN", FLOAT4OID}, /* there is more than one */
	{"NaN", FLOAT8OID},
	{"-2562047788:00:54.775808", INTERVALOID}, /* the input refuses it */
	{"", TSQUERYOID}, /* a | (b | c) loses its brackets */
	{"", XMLOID}, /* its output leaves out the declaration */
	/* What these name can be renamed or dropped. */
	{"", REGCLASSOID, true},
	{"", REGCOLLATIONOID, true},
	{"", REGCONFIGOID, true},
	{"", REGDICTIONARYOID, true},
	{"", REGNAMESPACEOID, true},
	{"", REGOPEROID, true},
	{"", REGOPERATOROID, true},
	{"", REGPROCOID, true},
	{"", REGPROCEDUREOID, true},
	{"", REGROLEOID, true},
	{"", REGTYPEOID, true},
};

/* The type with the same representation whose text says more, or this one. */
static Oid
better_written_as(Oid type)
{
	switch (type)
	{
		case XMLOID:
			return TEXTOID;
		case XMLARRAYOID:
			return TEXTARRAYOID;
		case REGPROCOID: /* a name may be overloaded */
			return REGPROCEDUREOID;
		case REGPROCARRAYOID:
			return REGPROCEDUREARRAYOID;
		case REGOPEROID:
			return REGOPERATOROID;
		case REGOPERARRAYOID:
			return REGOPERATORARRAYOID;
		default:
			return type;
	}
}

static void
sign(ValueForm *form, uint32 number)
{
	appendBinaryStringInfo(&form->signature, (char *) &number, sizeof(number));
}

/* Stored bytes are not checked, so a new constraint must void them. */
static void
sign_constraints(ValueForm *form, Oid domain)
{
	Relation catalog = table_open(ConstraintRelationId, AccessShareLock);

	while (get_typtype(domain) == TYPTYPE_DOMAIN)
	{
		ScanKeyData key;
		SysScanDesc scan;
		HeapTuple tuple;

		ScanKeyInit(&key, Anum_pg_constraint_contypid, BTEqualStrategyNumber,
					F_OIDEQ, ObjectIdGetDatum(domain));
		scan = systable_beginscan(catalog, ConstraintTypidIndexId, true, NULL,
								  1, &key);
		while ((tuple = systable_getnext(scan)) != NULL)
			sign(form, ((Form_pg_constraint) GETSTRUCT(tuple))->oid);
		systable_endscan(scan);

		tuple = SearchSysCache1(TYPEOID, ObjectIdGetDatum(domain));
		sign(form, ((Form_pg_type) GETSTRUCT(tuple))->typnotnull);
		domain = ((Form_pg_type) GETSTRUCT(tuple))->typbasetype;
		ReleaseSysCache(tuple);
	}
	table_close(catalog, AccessShareLock);
	form->is_local = true;
}

static void
note_if_inexact(ValueForm *form, Oid type)
{
	/* This one's text is exact, where it can be written as text. */
	if (type == XMLOID && form->written_as != form->type)
		return;
	for (size_t i = 0; i < lengthof(inexact_types); i++)
		if (inexact_types[i].type == type)
		{
			form->inexact = lappend(
				form->inexact, unconstify(InexactType *, &inexact_types[i]));
			form->names_objects |= inexact_types[i].names_objects;
		}
}

/* Take in a type and those inside it. "seen" has the OIDs of those done. */
static void
examine_type(ValueForm *form, Oid type, int32 typmod, List **seen)
{
	Oid base = getBaseTypeAndTypmod(type, &typmod);

	check_stack_depth();
	sign(form, base);
	sign(form, (uint32) typmod);
	if (base != type)
		sign_constraints(form, type);
	if (list_member_oid(*seen, base))
		return;
	*seen = lappend_oid(*seen, base);
	note_if_inexact(form, base);
	form->is_local |= base >= FirstGenbkiObjectId || form->names_objects;

	if (type_is_array(base))
		examine_type(form, get_element_type(base), -1, seen);
	else if (type_is_multirange(base))
		examine_type(form, get_multirange_range(base), -1, seen);
	else if (type_is_range(base))
		examine_type(form, get_range_subtype(base), -1, seen);
	else if (get_typtype(base) == TYPTYPE_COMPOSITE)
	{
		TupleDesc desc = lookup_rowtype_tupdesc_copy(base, -1);

		sign(form, desc->natts);
		for (int i = 0; i < desc->natts; i++)
		{
			Form_pg_attribute attribute = TupleDescAttr(desc, i);

			if (attribute->attisdropped)
				sign(form, InvalidOid);
			else
				examine_type(form, attribute->atttypid, attribute->atttypmod,
							 seen);
		}
	}
}

static void
find_output(Oid type, FmgrInfo *output)
{
	Oid function;
	bool is_varlena;

	getTypeOutputInfo(type, &function, &is_varlena);
	fmgr_info(function, output);
}

/* How to write and read a type's values. A domain is taken as its base type. */
ValueForm *
form_of(Oid type, int32 typmod)
{
	ValueForm *form = palloc0(sizeof(ValueForm));
	List *seen = NIL;
	Oid input;

	form->typmod = typmod;
	form->type = getBaseTypeAndTypmod(type, &form->typmod);
	form->written_as = better_written_as(form->type);
	form->is_number = form->type == INT2OID || form->type == INT4OID ||
					  form->type == INT8OID || form->type == NUMERICOID;
	get_typlenbyval(form->type, &form->length, &form->by_value);
	initStringInfo(&form->signature);
	sign(form, MAXIMUM_ALIGNOF);
	examine_type(form, form->type, form->typmod, &seen);
	find_output(form->type, &form->output);
	find_output(form->written_as, &form->exact_output);
	getTypeInputInfo(form->type, &input, &form->io_parameter);
	fmgr_info(input, &form->input);
	return form;
}

/*
 * Most keys are integers, and most values strings. Their output functions would
 * be a large part of a copy's time.
 */
static Field
write_text(Oid type, FmgrInfo *output, Datum value)
{
	if (type == INT4OID || type == INT8OID)
	{
		char *digits = palloc(MAXINT8LEN + 1);

		return (Field){digits, pg_lltoa(type == INT4OID ? DatumGetInt32(value) :
														  DatumGetInt64(value),
										digits)};
	}
	if (type == TEXTOID || type == VARCHAROID)
		return field_from_datum(value, false);
	return field_of(OutputFunctionCall(output, value));
}

/* A value's usual text, which is for comparing and not for reading back. */
Field
form_text(ValueForm *form, Datum value, bool isnull)
{
	return isnull ? field_of(NULL) :
					write_text(form->type, &form->output, value);
}

/* A value as one of the type that better_written_as() pairs with its own. */
static Datum
relabel(Datum value, Oid type)
{
	ArrayType *array;

	if (!type_is_array(type))
		return value;
	array = DatumGetArrayTypePCopy(value);
	ARR_ELEMTYPE(array) = get_element_type(type);
	return PointerGetDatum(array);
}

static bool
is_inexact(const ValueForm *form, const char *text)
{
	ListCell *cell;

	foreach(cell, form->inexact)
		if (strstr(text, ((InexactType *) lfirst(cell))->telltale) != NULL)
			return true;
	return false;
}

static Field
write_binary(const ValueForm *form, Datum value)
{
	Size length;
	char *data;
	char *next;

	if (form->length == -1)
		value = PointerGetDatum(PG_DETOAST_DATUM(value));
	length = form->signature.len +
			 datumEstimateSpace(value, false, form->by_value, form->length);
	data = palloc(length);
	memcpy(data, form->signature.data, form->signature.len);
	next = data + form->signature.len;
	datumSerialize(value, false, form->by_value, form->length, &next);
	return (Field){data, (int) length};
}

/* The text of a value for form_read(), and its binary form if it needs one. */
void
form_write(ValueForm *form, Datum value, bool isnull, Field *text,
		   Field *binary)
{
	*text = *binary = field_of(NULL);
	if (isnull)
		return;
	*text = write_text(form->written_as, &form->exact_output,
					   form->written_as == form->type ?
						   value :
						   relabel(value, form->written_as));
	if (is_inexact(form, text->data))
		*binary = write_binary(form, value);
}

static Datum
read_text(ValueForm *form, Field text)
{
	char *string = unconstify(char *, text.data);

	/* Version 0.1.0 kept the name of a function without its arguments. */
	if (form->names_objects && form->written_as != form->type &&
		strchr(string, '(') != NULL)
	{
		Oid input;
		Oid parameter;

		getTypeInputInfo(form->written_as, &input, &parameter);
		return relabel(OidInputFunctionCall(input, string, parameter, -1),
					   form->type);
	}
	return InputFunctionCall(&form->input, string, form->io_parameter,
							 form->typmod);
}

/*
 * The value that form_write() gave these for, which was not NULL. The caller
 * leaves out a binary form from another database, if "is_local".
 */
Datum
form_read(ValueForm *form, Field text, Field binary)
{
	char *next;
	bool isnull;

	Assert(text.data != NULL);
	if (binary.length <= form->signature.len ||
		memcmp(binary.data, form->signature.data, form->signature.len) != 0)
		return read_text(form, text);

	next = unconstify(char *, binary.data) + form->signature.len;
	return datumRestore(&next, &isnull);
}

/* The text of an integer or a numeric, less any zeros that end its fraction. */
Field
form_trim_number(Field text)
{
	if (text.data == NULL || memchr(text.data, '.', text.length) == NULL)
		return text;
	while (text.data[text.length - 1] == '0')
		text.length--;
	if (text.data[text.length - 1] == '.')
		text.length--;
	return text;
}

/* Whether two fields have the same bytes, or are both NULL. */
bool
form_same(Field a, Field b)
{
	if (a.data == NULL || b.data == NULL)
		return a.data == b.data;
	return a.length == b.length && memcmp(a.data, b.data, a.length) == 0;
}
