/*
 * misleading.c
 *	  The cases in which a retired column would mislead, and so is archived.
 *
 * A reason is a clause that can follow "because", and NULL stands for none.
 */
#include "postgres.h"

#include "catalog/pg_am.h"
#include "catalog/pg_class.h"
#include "commands/defrem.h"
#include "replication/logicalworker.h"
#include "utils/fmgroids.h"
#include "utils/syscache.h"

#include "catalog/publication.h"
#include "change/misleading.h"
#include "change/tools.h"

/* Why no column of a table can be retired, whatever the policy says. */
char *
misleading_unguardable(const Table *table)
{
	const char *kind = table->is_typed	   ? "typed" :
					   table->is_temporary ? "temporary" :
											 NULL;

	return kind ? psprintf("the guard can't be put on %s table \"%s\"", kind,
						   table->qualified) :
				  NULL;
}

static bool
is_heap(Oid access_method)
{
	return !OidIsValid(access_method) || access_method == HEAP_TABLE_AM_OID ||
		   GetSysCacheOid1(AMOID, Anum_pg_am_amhandler,
						   ObjectIdGetDatum(access_method)) ==
			   F_HEAP_TABLEAM_HANDLER;
}

/*
 * A foreign table's rows are written on another server, whose own table is
 * about to lose the column. Not every access method supports row triggers.
 */
static char *
doubt_of_guard(List *tree)
{
	ListCell *cell;

	foreach(cell, tree)
	{
		Table *table = lfirst(cell);

		if (table->relkind == RELKIND_FOREIGN_TABLE)
			return psprintf(
				"the guard can't be put on the rows of foreign table \"%s\"",
				table->qualified);
		if (table_stores_rows(table) && !is_heap(table->access_method))
			return psprintf(
				"the guard can't be put on table \"%s\", whose access method is \"%s\"",
				table->qualified, get_am_name(table->access_method));
	}
	return NULL;
}

static char *
managing_tool(List *tables)
{
	List *owners = NIL;
	ListCell *cell;

	foreach(cell, tables)
		owners =
			list_append_unique_oid(owners, ((Table *) lfirst(cell))->owner);
	foreach(cell, owners)
	{
		Table *own_table;
		const char *tool = tools_find(lfirst_oid(cell), &own_table);

		if (tool != NULL)
			return psprintf("%s manages the table (its owner also owns \"%s\")",
							tool, own_table->qualified);
	}
	return NULL;
}

/* Why a retired column of these Tables would stop a subscriber; NULL is any. */
static char *
plain_publication(List *tables, const char *column)
{
	List *publications = publication_list();
	ListCell *cell;

	foreach(cell, publications)
	{
		PublicationDef *publication = lfirst(cell);
		ListCell *next;

		foreach(next, publication->is_pipeline ? NIL : tables)
			if (publication_carries(publication, lfirst(next), column))
				return psprintf(
					"the subscribers of publication \"%s\" expect the column to go",
					publication->name);
	}
	return NULL;
}

/* The source may go on sending the column, and the apply worker needs it. */
static bool
is_replication_target(List *tree)
{
	ListCell *cell;

	foreach(cell, tree)
		if (publication_is_received(lfirst(cell)))
			return true;
	return IsLogicalWorker();
}

/*
 * Whether a table that gets a retired column from a tree of Tables would be the
 * first to send it to a subscriber. It need not exist yet.
 */
bool
misleading_first_sender(Table *table, List *tree, const char *column)
{
	return plain_publication(list_make1(table), column) != NULL &&
		   plain_publication(tree, column) == NULL &&
		   !is_replication_target(tree);
}

/*
 * Why a column that leaves a tree of Tables should not stay in sight. "tables"
 * are those among them for which no rule says that it should.
 */
char *
misleading_reason(List *tables, List *tree)
{
	char *reason;

	if (tables == NIL)
		return NULL;
	reason = managing_tool(tables);
	if (reason == NULL)
		reason = plain_publication(tables, NULL);
	if (reason == NULL)
		reason = doubt_of_guard(tree);
	return reason != NULL && !is_replication_target(tree) ? reason : NULL;
}
