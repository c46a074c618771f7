/*
 * json.c
 *	  Small helpers for the JSON that the record stores.
 */
#include "postgres.h"

#include "utils/fmgrprotos.h"
#include "utils/json.h"

#include "util/json.h"

/* Start a member of the open object at the end of "json". */
void
json_add_key(StringInfo json, const char *key)
{
	Assert(json->len > 0);
	if (json->data[json->len - 1] != '{')
		appendStringInfoChar(json, ',');
	escape_json(json, key);
	appendStringInfoChar(json, ':');
}

/* Add a string member to that object, unless the value is NULL. */
void
json_add(StringInfo json, const char *key, const char *value)
{
	if (value == NULL)
		return;
	json_add_key(json, key);
	escape_json(json, value);
}

/* Add an array of C strings, unless the list is empty. */
void
json_add_list(StringInfo json, const char *key, List *strings)
{
	ListCell *cell;

	if (strings == NIL)
		return;
	json_add_key(json, key);
	foreach(cell, strings)
	{
		appendStringInfoChar(json, foreach_current_index(cell) ? ',' : '[');
		escape_json(json, lfirst(cell));
	}
	appendStringInfoChar(json, ']');
}

/* Add a number, unless it is 0. */
void
json_add_id(StringInfo json, const char *key, int64 id)
{
	if (id == 0)
		return;
	json_add_key(json, key);
	appendStringInfo(json, INT64_FORMAT, id);
}

/* Add a boolean. */
void
json_add_bool(StringInfo json, const char *key, bool value)
{
	json_add_key(json, key);
	appendStringInfoString(json, value ? "true" : "false");
}

/* Parse JSON text. Raises an error if it is not valid. */
Jsonb *
json_parse(const char *text)
{
	return DatumGetJsonbP(DirectFunctionCall1(jsonb_in, CStringGetDatum(text)));
}

static bool
find_member(Jsonb *object, const char *key, enum jbvType type,
			JsonbValue *value)
{
	return JB_ROOT_IS_OBJECT(object) &&
		   getKeyJsonValueFromContainer(&object->root, key, (int) strlen(key),
										value) != NULL &&
		   value->type == type;
}

/* A string member of an object, or NULL if it has no such string. */
char *
json_get(Jsonb *object, const char *key)
{
	JsonbValue value;

	if (!find_member(object, key, jbvString, &value))
		return NULL;
	return pnstrdup(value.val.string.val, value.val.string.len);
}

/* The same for a member that is an object or an array. */
Jsonb *
json_get_object(Jsonb *object, const char *key)
{
	JsonbValue value;

	return find_member(object, key, jbvBinary, &value) ?
			   JsonbValueToJsonb(&value) :
			   NULL;
}

/* Whether an object has a member that is true. */
bool
json_is_true(Jsonb *object, const char *key)
{
	JsonbValue value;

	return find_member(object, key, jbvBool, &value) && value.val.boolean;
}
