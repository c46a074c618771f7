/*
 * entry.c
 *	  Adds items to a statement's entry, and reads the catalog for them.
 */
#include "postgres.h"

#include "catalog/pg_collation.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"

#include "util/attempt.h"
#include "util/json.h"
#include "util/store.h"
#include "catalog/cascade.h"
#include "undo/entry.h"

typedef struct Reading
{
	const char *query;
	const char *first;
	const char *second;
	char *result;
} Reading;

/*
 * Start an item about a relation, or about none, and return the JSON object
 * that its members are added to.
 */
StringInfo
entry_begin_item(Entry *entry, const char *kind, Oid relid)
{
	appendStringInfoString(&entry->items, entry->items.len > 0 ? ",{" : "{");
	json_add(&entry->items, "kind", kind);
	json_add_id(&entry->items, "on", relid);
	return &entry->items;
}

/* End the item that was begun. */
void
entry_end_item(Entry *entry)
{
	appendStringInfoChar(&entry->items, '}');
}

/* Give that item a member that is JSON already, unless it is NULL. */
void
entry_add_json(Entry *entry, const char *key, const char *json)
{
	if (json == NULL)
		return;
	json_add_key(&entry->items, key);
	appendStringInfoString(&entry->items, json);
}

/* Add a whole item for a statement that reverses something. */
void
entry_add_sql(Entry *entry, Oid relid, const char *sql)
{
	json_add(entry_begin_item(entry, "altered", relid), "sql", sql);
	entry_end_item(entry);
}

/* Add items that a query has made, with commas between. NULL is none. */
void
entry_add_items(Entry *entry, const char *items)
{
	if (items != NULL && items[0] != '\0')
		appendStringInfo(&entry->items, "%s%s", entry->items.len > 0 ? "," : "",
						 items);
}

static void
run_reading(void *argument)
{
	Reading *reading = argument;

	(void) set_config_option("lock_timeout", "1", PGC_USERSET, PGC_S_SESSION,
							 GUC_ACTION_LOCAL, true, 0, false);

	/* These look up a few catalog rows, which costs less than planning. */
	(void) set_config_option("plan_cache_mode", "force_generic_plan",
							 PGC_USERSET, PGC_S_SESSION, GUC_ACTION_LOCAL, true,
							 0, false);
	reading->result =
		store_value(reading->query, 2, reading->first, reading->second);
}

/*
 * The value of a query that reads definitions, or NULL if it fails. The script
 * then says what it lacks: the journal is no reason to fail a user's statement.
 *
 * To print a view, the server locks its tables, which DROP VIEW does not. So
 * this waits for no lock, and keeps none.
 */
char *
entry_read(const char *query, const char *first, const char *second)
{
	Reading reading = {query, first, second, NULL};
	ErrorData *error = attempt_and_undo(run_reading, &reading);

	if (error == NULL)
		return reading.result;
	elog(DEBUG1, "could not read a definition for the journal: %s",
		 error->message);
	return NULL;
}

/* A column's type as SQL, with a collation if it has one of its own. */
char *
entry_column_type(const Column *column)
{
	if (!OidIsValid(column->collation) ||
		column->collation == get_typcollation(column->type.oid))
		return column->type.name;
	return psprintf(
		"%s COLLATE %s", column->type.name,
		getObjectIdentity(
			cascade_address(CollationRelationId, column->collation, 0), false));
}
