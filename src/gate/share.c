/*
 * share.c
 *	  Archives the retired columns that a statement would show to a new reader.
 */
#include "postgres.h"

#include "catalog/exposure.h"
#include "catalog/publication.h"
#include "kept/kept.h"
#include "gate/share.h"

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

		if (share->cls != CLASS_SHARE_RETIRED)
			continue;
		unlist_column(capture->statement, share);
		share->kept_id =
			kept_adopt(share->table, table_column(share->table, share->column));
		share->outcome = OUTCOME_ARCHIVED;
		retire_evict(share->table, share->column);
	}
}
