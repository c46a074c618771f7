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
#include "commands/extension.h"
#include "replication/logicalworker.h"
#include "utils/fmgroids.h"
#include "utils/syscache.h"

#include "catalog/hosted.h"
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
 * about to lose the column. Not every access method supports row triggers, and
 * an extension that manages a table makes new children that we never hear of.
 */
static char *
doubt_of_guard(List *tree)
{
	Oid manager = hosted_manager_of_any(tree);
	ListCell *cell;

	if (OidIsValid(manager))
		return psprintf(
			"the guard can't be put on the rows that extension \"%s\" stores",
			get_extension_name(manager));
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

/* The first of these Tables whose column, or any with NULL, is sent. */
static Table *
first_sender(const PublicationDef *publication, List *tables,
			 const char *column)
{
	ListCell *cell;

	foreach(cell, publication->is_pipeline ? NIL : tables)
		if (publication_carries(publication, lfirst(cell), column))
			return lfirst(cell);
	return NULL;
}

static char *
plain_publication(List *tables)
{
	List *publications = publication_list();
	ListCell *cell;

	foreach(cell, publications)
		if (first_sender(lfirst(cell), tables, NULL) != NULL)
			return psprintf(
				"the subscribers of publication \"%s\" expect the column to go",
				((PublicationDef *) lfirst(cell))->name);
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
 * Of some Tables that are to get a retired column from "source", one that would
 * be the first to send it to some publication's subscribers, or NULL.
 */
Table *
misleading_new_sender(List *tables, Table *source, const char *column)
{
	List *publications = publication_list();
	List *tree = NIL;
	ListCell *cell;

	foreach(cell, publications)
	{
		Table *sender = first_sender(lfirst(cell), tables, column);

		if (sender == NULL)
			continue;
		if (tree == NIL)
			tree = table_tree(source);
		if (first_sender(lfirst(cell), tree, column) == NULL)
			return is_replication_target(tree) ? NULL : sender;
	}
	return NULL;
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
		reason = plain_publication(tables);
	if (reason == NULL)
		reason = doubt_of_guard(tree);
	return reason != NULL && !is_replication_target(tree) ? reason : NULL;
}
