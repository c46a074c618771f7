/*
 * form.c
 *	  The forms in which the vault holds a type's values.
 *
 * A value is kept as text, which outlives its type and survives a dump. Where
 * that would not read back as the same value, its binary form is kept too.
 *
 * All of this must run under the settings of scan_enter_text_settings().
 * Writing runs no user's code. Reading may, for the checks of domains.
 */
#include "postgres.h"

#include "access/transam.h"
#include "libpq/pqformat.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/guc.h"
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
	bool is_local; /* its binary form is good in one database only */
} InexactType;

static const InexactType inexact_types[] = {
	{"NaN", FLOAT4OID}, /* there is more than one */
	{"NaN", FLOAT8OID},
	{"-2562047788:00:54.775808", INTERVALOID}, /* the input refuses it */
	{"", TSQUERYOID, true}, /* a | (b | c) loses its brackets */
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
		case XMLOID: /* its output leaves out the declaration */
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

/* Add a type, and all that are inside it, to a list of OIDs. */
static List *
with_inner_types(List *types, Oid type)
{
	check_stack_depth();
	type = getBaseType(type);
	if (list_member_oid(types, type))
		return types;
	types = lappend_oid(types, type);
	if (type_is_array(type))
		return with_inner_types(types, get_element_type(type));
	if (type_is_multirange(type))
		return with_inner_types(types, get_multirange_range(type));
	if (type_is_range(type))
		return with_inner_types(types, get_range_subtype(type));
	if (get_typtype(type) == TYPTYPE_COMPOSITE)
	{
		TupleDesc desc = lookup_rowtype_tupdesc_copy(type, -1);

		for (int i = 0; i < desc->natts; i++)
			if (!TupleDescAttr(desc, i)->attisdropped)
				types =
					with_inner_types(types, TupleDescAttr(desc, i)->atttypid);
	}
	return types;
}

static bool
has_binary_form(Oid type)
{
	Datum key = ObjectIdGetDatum(type);

	return OidIsValid(GetSysCacheOid1(TYPEOID, Anum_pg_type_typsend, key)) &&
		   OidIsValid(GetSysCacheOid1(TYPEOID, Anum_pg_type_typreceive, key));
}

static void
find_inexact_types(ValueForm *form)
{
	List *types = with_inner_types(NIL, form->type);
	ListCell *cell;

	foreach(cell, types)
		if (!has_binary_form(lfirst_oid(cell)))
			return;
	for (size_t i = 0; i < lengthof(inexact_types); i++)
		if (list_member_oid(types, inexact_types[i].type))
		{
			form->inexact = lappend(
				form->inexact, unconstify(InexactType *, &inexact_types[i]));
			form->is_local |= inexact_types[i].is_local;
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
	Oid input;

	form->typmod = typmod;
	form->type = getBaseTypeAndTypmod(type, &form->typmod);
	form->written_as = better_written_as(form->type);
	form->is_number = form->type == INT2OID || form->type == INT4OID ||
					  form->type == INT8OID || form->type == NUMERICOID;
	find_inexact_types(form);
	find_output(form->type, &form->output);
	find_output(form->written_as, &form->exact_output);
	getTypeInputInfo(form->type, &input, &form->io_parameter);
	fmgr_info(input, &form->input);
	return form;
}

/* A value's usual text, which is for comparing and not for reading back. */
Field
form_text(ValueForm *form, Datum value, bool isnull)
{
	return field_of(isnull ? NULL : OutputFunctionCall(&form->output, value));
}

/* A value as one of another type, which better_written_as() pairs with its own.
 */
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

/*
 * Text inside a binary form is in the client's encoding, so make that the
 * database's. Returns the level for AtEOXact_GUC().
 */
static int
fix_client_encoding(void)
{
	int level = NewGUCNestLevel();

	if (pg_get_client_encoding() != GetDatabaseEncoding())
		(void) set_config_option("client_encoding", GetDatabaseEncodingName(),
								 PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE,
								 true, 0, false);
	return level;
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

/*
 * A binary form is the OID of its type, or 0 for a user's, and then what the
 * type's send function gives. A tsquery's receive function would put its words
 * in another order, so that has its stored bytes instead.
 */
static Oid
tag_of(const ValueForm *form)
{
	return form->type < FirstGenbkiObjectId ? form->type : InvalidOid;
}

static bool
keeps_stored_bytes(const ValueForm *form)
{
	return form->type == TSQUERYOID || form->type == TSQUERYARRAYOID;
}

static Field
write_binary(const ValueForm *form, Datum value)
{
	int level = fix_client_encoding();
	StringInfoData buffer;
	Oid send;
	bool is_varlena;
	bytea *bytes;

	getTypeBinaryOutputInfo(form->type, &send, &is_varlena);
	bytes = keeps_stored_bytes(form) ? DatumGetByteaP(value) :
									   OidSendFunctionCall(send, value);
	AtEOXact_GUC(true, level);
	initStringInfo(&buffer);
	pq_sendint32(&buffer, tag_of(form));
	pq_sendbytes(&buffer, VARDATA(bytes), (int) VARSIZE(bytes) - VARHDRSZ);
	return (Field){buffer.data, buffer.len};
}

/* Returns false if it is another type's. */
static bool
read_binary(const ValueForm *form, Field binary, Datum *value)
{
	StringInfoData buffer;
	Oid receive;
	Oid parameter;
	int level;

	initStringInfo(&buffer);
	appendBinaryStringInfo(&buffer, binary.data, binary.length);
	if (pq_getmsgint(&buffer, sizeof(Oid)) != tag_of(form))
		return false;

	getTypeBinaryInputInfo(keeps_stored_bytes(form) ? BYTEAOID : form->type,
						   &receive, &parameter);
	level = fix_client_encoding();
	*value = OidReceiveFunctionCall(receive, &buffer, parameter, form->typmod);
	AtEOXact_GUC(true, level);
	return true;
}

/* The text of a value for form_read(), and its binary form if it needs one. */
void
form_write(ValueForm *form, Datum value, bool isnull, Field *text,
		   Field *binary)
{
	*text = *binary = field_of(NULL);
	if (isnull)
		return;
	*text = field_of(OutputFunctionCall(&form->exact_output,
										form->written_as == form->type ?
											value :
											relabel(value, form->written_as)));
	if (is_inexact(form, text->data))
		*binary = write_binary(form, value);
}

/*
 * The value that form_write() gave these for, which was not NULL. The caller
 * leaves out a binary form from another database, if "is_local".
 */
Datum
form_read(ValueForm *form, Field text, Field binary)
{
	char *string = unconstify(char *, text.data);
	Datum value;

	Assert(string != NULL);
	if (binary.data != NULL && form->inexact != NIL &&
		read_binary(form, binary, &value))
		return value;

	/* Version 0.1.0 kept the name of a function without its arguments. */
	if (form->is_local && form->written_as != form->type &&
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
