/*
 * share.c
 *	  Archives the retired columns that a statement would show to a new reader.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_rewrite.h"

#include "catalog/exposure.h"
#include "catalog/publication.h"
#include "kept/kept.h"
#include "gate/share.h"

/* Sharing is no reason to drop a view that somebody has built on the column. */
static void
check_no_view(const Change *share, const Table *table)
{
	List *rows = cascade_dependents(RelationRelationId, table->relid,
									table_column(table, share->column)->attnum);
	ListCell *cell;

	foreach(cell, rows)
	{
		Form_pg_depend row = lfirst(cell);
		Table *view = row->classid == RewriteRelationId ?
						  table_get(table_view_of_rule(row->objid)) :
						  NULL;

		if (view != NULL)
			ereport(
				ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
				errmsg(
					"cannot archive retired column \"%s\" of table \"%s\" because view \"%s\" names it",
					share->column, table->qualified, view->qualified),
				errdetail("The statement would show the column to %s.",
						  share->object),
				errhint(
					"Drop the view, or have an admin restore the column if it is to be shared."));
	}
}

/* An empty list would stand for all columns, so the last one stays, to fail. */
static void
unlist_column(Node *statement, const Change *share)
{
	ListCell *cell;

	foreach(cell, publication_joining(statement))
	{
		PublicationTable *listed =
			((PublicationObjSpec *) lfirst(cell))->pubtable;

		if (listed != NULL && list_length(listed->columns) > 1 &&
			exposure_origin(table_find(listed->relation), share->column)
					->relid == share->table->relid)
			listed->columns =
				list_delete(listed->columns, makeString(share->column));
	}
}

/* Archive the column of each share_retired among a capture's changes. */
void
share_archive(const Capture *capture)
{
	ListCell *cell;

	foreach(cell, capture->changes)
	{
		Change *share = lfirst(cell);
		ListCell *next;

		if (share->cls != CLASS_SHARE_RETIRED)
			continue;
		foreach(next, share->reached)
			check_no_view(share, lfirst(next));
		unlist_column(capture->statement, share);
		share->kept_id =
			kept_adopt(share->table, table_column(share->table, share->column));
		share->outcome = OUTCOME_ARCHIVED;
		retire_evict(share->table, share->column);
	}
}
