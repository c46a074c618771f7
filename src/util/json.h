/*
 * json.h
 *	  Small helpers for the JSON that the record stores.
 */
#ifndef SCHEMAEVO_JSON_H
#define SCHEMAEVO_JSON_H

#include "lib/stringinfo.h"
#include "nodes/pg_list.h"
#include "utils/jsonb.h"

extern void json_add_key(StringInfo json, const char *key);
extern void json_add(StringInfo json, const char *key, const char *value);
extern void json_add_list(StringInfo json, const char *key, List *strings);
extern void json_add_id(StringInfo json, const char *key, int64 id);
extern void json_add_bool(StringInfo json, const char *key, bool value);
extern Jsonb *json_parse(const char *text);
extern char *json_get(Jsonb *object, const char *key);
extern Jsonb *json_get_object(Jsonb *object, const char *key);
extern bool json_is_true(Jsonb *object, const char *key);

#endif /* SCHEMAEVO_JSON_H */
