/*
 * fields.c
 *	  Compares a composite's text from before and after its type gained
 * attributes.
 *
 * An attribute that is added comes last, and is NULL in the stored values.
 * So two texts stand for the same value if they differ only in NULL fields
 * at the end of composites, at any depth. The text is taken apart here, and
 * not by the type's input function, which would refuse too few fields and
 * would run domains' checks.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "util/compat.h"
#include "kept/kept.h"

static void append_value(StringInfo out, const char *value, Oid type);

/*
 * Split the text of a composite or a range, which quote their fields alike. It
 * starts at the opening bracket, and *end is left at the closing one, or at the
 * end of the string if there is none. A NULL field is a NULL in the list.
 */
static List *
split_fields(const char *value, bool is_range, const char **end)
{
	const char *closers = is_range ? ",)]" : ",)";
	const char *next = value;
	List *fields = NIL;

	do
	{
		const char *start = ++next;
		bool in_quotes = false;
		StringInfoData field;

		initStringInfo(&field);
		for (; *next != '\0' && (in_quotes || strchr(closers, *next) == NULL);
			 next++)
		{
			if ((*next == '\\' && next[1] != '\0') ||
				(in_quotes && *next == '"' && next[1] == '"'))
				appendStringInfoChar(&field, *++next);
			else if (*next == '"')
				in_quotes = !in_quotes;
			else
				appendStringInfoChar(&field, *next);
		}
		fields = lappend(fields, next == start ? NULL : field.data);
	} while (*next == ',');
	*end = next;
	return fields;
}

static void
append_composite(StringInfo out, const char *value, Oid type)
{
	TupleDesc desc = lookup_rowtype_tupdesc_copy(type, -1);
	const char *end;
	List *fields = split_fields(value, false, &end);
	int next = 0;
	ListCell *cell;

	while (fields != NIL && llast(fields) == NULL)
		fields = list_delete_last(fields);
	appendStringInfoChar(out, '(');
	foreach(cell, fields)
	{
		while (next < desc->natts && TupleDescAttr(desc, next)->attisdropped)
			next++;
		append_value(out, lfirst(cell),
					 next < desc->natts ? TupleDescAttr(desc, next)->atttypid :
										  TEXTOID);
		next++;
	}
	appendStringInfoString(out, end);
}

/* For one range, or for the several of a multirange. */
static void
append_ranges(StringInfo out, const char *value, Oid subtype)
{
	for (const char *next = value; *next != '\0';)
	{
		appendStringInfoChar(out, *next);
		if (*next == '[' || *next == '(')
		{
			List *bounds = split_fields(next, true, &next);
			ListCell *cell;

			foreach(cell, bounds)
				append_value(out, lfirst(cell), subtype);
		}
		else
			next++;
	}
}

static void
append_array(StringInfo out, const char *value, Oid element_type)
{
	ArrayType *array = DatumGetArrayTypeP(OidInputFunctionCall(
		F_ARRAY_IN, unconstify(char *, value), TEXTOID, -1));
	Datum *elements;
	bool *nulls;
	int count;

	deconstruct_array(array, TEXTOID, -1, false, TYPALIGN_INT, &elements,
					  &nulls, &count);
	for (int i = 0; i < ARR_NDIM(array); i++)
		appendStringInfo(out, "[%d+%d]", ARR_LBOUND(array)[i],
						 ARR_DIMS(array)[i]);
	appendStringInfoChar(out, '{');
	for (int i = 0; i < count; i++)
		append_value(out, nulls[i] ? NULL : TextDatumGetCString(elements[i]),
					 element_type);
	appendStringInfoChar(out, '}');
}

/* Arrays of other types need no look, and may have another delimiter. */
static bool
may_hold_composite(Oid type)
{
	Oid base = getBaseType(type);

	if (type_is_array(base))
		return may_hold_composite(get_element_type(base));
	return type_is_rowtype(base) || type_is_range(base) ||
		   type_is_multirange(base);
}

/* Text that does not begin as its type's does is taken as it is. */
static void
append_value(StringInfo out, const char *value, Oid type)
{
	Oid element_type;

	check_stack_depth();
	type = getBaseType(type);
	element_type = get_element_type(type);
	if (type_is_multirange(type))
		type = get_multirange_range(type);

	if (value == NULL)
		appendStringInfoChar(out, '-');
	else if (type_is_rowtype(type) && value[0] == '(')
		append_composite(out, value, type);
	else if (type_is_range(type))
		append_ranges(out, value, get_range_subtype(type));
	else if (OidIsValid(element_type) && (value[0] == '{' || value[0] == '[') &&
			 may_hold_composite(element_type))
		append_array(out, value, element_type);
	else
		appendStringInfo(out, "%zu:%s", strlen(value), value);
}

/*
 * A form of a value's text that stays the same when composites in its type gain
 * attributes. It is only good for comparing.
 */
char *
fields_comparable_text(const char *value, Oid type)
{
	StringInfoData out;

	initStringInfo(&out);
	append_value(&out, value, type);
	return out.data;
}
