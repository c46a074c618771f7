/*
 * layout.c
 *	  Describes where the attributes of the composites in a type are.
 *
 * A composite's text has no names in it, so kept text can be read back only
 * while the attributes are in the same places.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "lib/stringinfo.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/hsearch.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "util/calls.h"

PG_FUNCTION_INFO_V1(schemaevo_layout_of);

/* A composite can be inside another many times, and is described once. */
typedef struct Layout
{
	Oid type; /* the hash key */
	const char *description;
} Layout;

static const char *layout_of(HTAB *known, Oid type);

static const char *
describe_composite(HTAB *known, Oid type)
{
	TupleDesc desc = lookup_rowtype_tupdesc_copy(type, -1);
	StringInfoData out;

	initStringInfo(&out);
	appendStringInfoChar(&out, '(');
	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(desc, i);

		if (!attribute->attisdropped)
			appendStringInfo(&out, "%s%s%s", out.len > 1 ? ", " : "",
							 quote_identifier(NameStr(attribute->attname)),
							 layout_of(known, attribute->atttypid));
	}
	appendStringInfoChar(&out, ')');
	return out.data;
}

/* Empty for a type with no composite inside. */
static const char *
layout_of(HTAB *known, Oid type)
{
	Layout *layout;
	bool found;

	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	type = getBaseType(type);
	if (type_is_array(type))
		return layout_of(known, get_element_type(type));
	if (type_is_multirange(type))
		return layout_of(known, get_multirange_range(type));
	if (type_is_range(type))
		return layout_of(known, get_range_subtype(type));
	if (get_typtype(type) != TYPTYPE_COMPOSITE)
		return "";

	layout = hash_search(known, &type, HASH_ENTER, &found);
	if (!found)
		layout->description = describe_composite(known, type);
	return layout->description;
}

/* _layout_of(type) */
Datum
schemaevo_layout_of(PG_FUNCTION_ARGS)
{
	HASHCTL control = {.keysize = sizeof(Oid),
					   .entrysize = sizeof(Layout),
					   .hcxt = CurrentMemoryContext};
	HTAB *known;
	const char *description;

	calls_require_superuser();
	known = hash_create("schemaevo layouts", 16, &control,
						HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	description = layout_of(known, PG_GETARG_OID(0));
	hash_destroy(known);
	if (description[0] == '\0')
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(cstring_to_text(description));
}
