/*
 * footprint.c
 *	  Which tables a statement locks, and which it reads in full meanwhile.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "lib/stringinfo.h"

#include "util/names.h"
#include "change/footprint.h"

/* The access that is listed under this very table, or NULL. */
TableAccess *
footprint_find(const Footprint *footprint, const Table *table)
{
	ListCell *cell;

	foreach(cell, footprint->accesses)
		if (((TableAccess *) lfirst(cell))->table->relid == table->relid)
			return lfirst(cell);
	return NULL;
}

/*
 * Notes a lock, and returns the table's access. A NULL table, for one that was
 * not found, gives NULL.
 */
TableAccess *
footprint_lock(Footprint *footprint, Table *table, LOCKMODE mode)
{
	TableAccess *access;

	Assert(mode != NoLock);
	if (table == NULL)
		return NULL;
	access = footprint_find(footprint, table);
	if (access == NULL)
	{
		access = palloc0(sizeof(TableAccess));
		access->table = table;
		footprint->accesses = lappend(footprint->accesses, access);
	}
	access->mode = Max(access->mode, mode);
	return access;
}

static bool
is_scanned(const TableAccess *access, const Table *table)
{
	ListCell *cell;

	foreach(cell, access->scanned)
		if (((Table *) lfirst(cell))->relid == table->relid)
			return true;
	return false;
}

/* Returns whether any of the tables has rows to read. */
static bool
add_scans(TableAccess *access, List *tables, const char *cause)
{
	bool any = false;
	ListCell *cell;

	foreach(cell, tables)
	{
		Table *table = lfirst(cell);

		if (!RELKIND_HAS_STORAGE(table->relkind))
			continue;
		any = true;
		if (!is_scanned(access, table))
			access->scanned = lappend(access->scanned, table);
	}
	if (any && !names_contain(access->causes, cause))
		access->causes = lappend(access->causes, pstrdup(cause));
	return any;
}

/*
 * Notes that every row of some Tables is read. Approvals recognize a long lock
 * by its causes, so "cause" must not depend on how the statement is worded.
 */
void
footprint_scan(TableAccess *access, List *tables, const char *cause)
{
	(void) add_scans(access, tables, cause);
}

/* The same for Tables that are written anew. */
void
footprint_rewrite(TableAccess *access, List *tables, const char *cause)
{
	access->rewrites |= add_scans(access, tables, cause);
}

/*
 * Notes a raw tree, or NULL, from the definition of a new constraint or index.
 * It tells apart those whose causes read the same.
 */
void
footprint_distinguish(TableAccess *access, Node *raw)
{
	if (raw != NULL && !list_member_ptr(access->definitions, raw))
		access->definitions = lappend(access->definitions, raw);
}

static int
compare_causes(const ListCell *a, const ListCell *b)
{
	return strcmp(lfirst(a), lfirst(b));
}

/* The causes of an access's scans as one phrase, in a fixed order. */
char *
footprint_causes(const TableAccess *access)
{
	List *causes = list_copy(access->causes);
	StringInfoData text;
	ListCell *cell;

	list_sort(causes, compare_causes);
	initStringInfo(&text);
	foreach(cell, causes)
		appendStringInfo(&text, "%s%s", text.len > 0 ? " and " : "",
						 (char *) lfirst(cell));
	return text.data;
}
