/*
 * tools.c
 *	  Recognizes a migration tool by the table in which it keeps its own state.
 *
 * The list is the view schemaevo.migration_tools, cached until it is edited.
 */
#include "postgres.h"

#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/varlena.h"

#include "util/store.h"
#include "catalog/overlay.h"
#include "change/tools.h"

/* The columns of load_tools()'s query. */
enum
{
	TOOL_NAME,
	TOOL_TABLE,
	TOOL_COLUMNS
};

typedef struct Tool
{
	char *name;
	char *schema; /* of its table, or NULL for any */
	char *table;
	List *columns; /* names that the table must have */
} Tool;

static MemoryContext cache_context = NULL;
static uint64 cached_version = 0;
static List *cached_tools = NIL;

static List *
split_names(const char *text, char separator)
{
	List *names;

	if (!SplitIdentifierString(pstrdup(text), separator, &names))
		elog(ERROR, "malformed list of names: %s", text);
	return names;
}

static void
load_tools(void)
{
	uint64 version = store_version("_migration_tool");
	List *rows = store_query(
		"SELECT tool, table_name, array_to_string(ARRAY(SELECT quote_ident(unnest(columns))), ',')"
		" FROM schemaevo.migration_tools ORDER BY 1, 2",
		0);
	MemoryContext old;
	ListCell *cell;

	if (cache_context == NULL)
		cache_context = AllocSetContextCreate(
			TopMemoryContext, "schemaevo tools", ALLOCSET_SMALL_SIZES);
	cached_version = 0;
	cached_tools = NIL;
	MemoryContextReset(cache_context);

	old = MemoryContextSwitchTo(cache_context);
	foreach(cell, rows)
	{
		char **row = lfirst(cell);
		List *names = split_names(row[TOOL_TABLE], '.');
		Tool *tool = palloc(sizeof(Tool));

		tool->name = pstrdup(row[TOOL_NAME]);
		tool->schema = list_length(names) > 1 ? linitial(names) : NULL;
		tool->table = llast(names);
		tool->columns = split_names(row[TOOL_COLUMNS], ',');
		cached_tools = lappend(cached_tools, tool);
	}
	MemoryContextSwitchTo(old);
	cached_version = version;
}

static bool
belongs_to(const Tool *tool, const Table *table)
{
	ListCell *cell;

	if (!table_is_table(table) || table->is_temporary || table->in_vault ||
		(tool->schema != NULL && strcmp(tool->schema, table->schema) != 0))
		return false;
	foreach(cell, tool->columns)
		if (table_column(table, lfirst(cell)) == NULL)
			return false;
	return true;
}

/*
 * The name of a tool whose own table a role owns, or NULL. That table, which
 * may be in any schema, goes to *own_table.
 */
const char *
tools_find(Oid owner, Table **own_table)
{
	ListCell *cell;

	AcceptInvalidationMessages();
	if (cached_version != store_version("_migration_tool"))
		load_tools();

	foreach(cell, cached_tools)
	{
		const Tool *tool = lfirst(cell);
		List *relids = current_catalog->relations_named(tool->table);
		ListCell *next;

		foreach(next, relids)
		{
			*own_table = table_get(lfirst_oid(next));
			if (*own_table != NULL && (*own_table)->owner == owner &&
				belongs_to(tool, *own_table))
				return pstrdup(tool->name);
		}
	}
	return NULL;
}
