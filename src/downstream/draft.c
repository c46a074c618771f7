/*
 * draft.c
 *	  Applies edits to a text, and checks that they kept its meaning.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "nodes/nodeFuncs.h"

#include "util/json.h"
#include "downstream/draft.h"

/*
 * Adds an edit of the bytes from "start" to "end" to a list that is kept in
 * order, and returns the list. Edits that touch become one.
 */
List *
draft_add(List *edits, int start, int end, const char *text)
{
	int position = list_length(edits);
	Edit *edit;

	Assert(0 <= start && start <= end);
	while (position > 0 &&
		   ((Edit *) list_nth(edits, position - 1))->start > start)
		position--;
	edit = position > 0 ? list_nth(edits, position - 1) : NULL;
	if (edit != NULL && edit->end == start)
	{
		edit->end = end;
		edit->text = psprintf("%s%s", edit->text, text);
		return edits;
	}
	edit = palloc(sizeof(Edit));
	*edit = (Edit){start, end, text};
	return list_insert_nth(edits, position, edit);
}

/* Returns the edited text. Raises an error if two edits overlap. */
char *
draft_apply(const char *original, List *edits)
{
	StringInfoData result;
	int copied = 0;
	ListCell *cell;

	initStringInfo(&result);
	foreach(cell, edits)
	{
		Edit *edit = lfirst(cell);

		if (edit->start < copied)
			elog(ERROR, "edits overlap at byte %d", edit->start);
		appendBinaryStringInfo(&result, original + copied,
							   edit->start - copied);
		appendStringInfoString(&result, edit->text);
		copied = edit->end;
	}
	appendStringInfoString(&result, original + copied);
	return result.data;
}

/* Returns the byte of the original that a byte of the edited text came from. */
int
draft_origin(List *edits, int offset)
{
	ListCell *cell;

	foreach(cell, edits)
	{
		Edit *edit = lfirst(cell);
		int length = strlen(edit->text);

		if (offset < edit->start + length)
			return Min(offset, edit->start);
		offset -= length - (edit->end - edit->start);
	}
	return offset;
}

static int
client_length(const char *text, int length)
{
	return strlen(pg_server_to_client(pnstrdup(text, length), length));
}

/*
 * Adds the "edits" member to an open object, counting bytes in the client's
 * encoding.
 */
void
draft_append_json(StringInfo json, const char *original, List *edits)
{
	int counted = 0;
	int offset = 0;
	ListCell *cell;

	json_add_key(json, "edits");
	appendStringInfoChar(json, '[');
	foreach(cell, edits)
	{
		Edit *edit = lfirst(cell);

		offset += client_length(original + counted, edit->start - counted);
		counted = edit->start;
		appendStringInfo(
			json, "%s{\"offset\": %d, \"length\": %d",
			foreach_current_index(cell) > 0 ? "," : "", offset,
			client_length(original + edit->start, edit->end - edit->start));
		json_add(json, "text", edit->text);
		appendStringInfoChar(json, '}');
	}
	appendStringInfoChar(json, ']');
}

static bool
forget_names(Node *node, void *context)
{
	if (node == NULL)
		return false;
	switch (nodeTag(node))
	{
		case T_Query:
			return query_tree_walker((Query *) node, forget_names, NULL,
									 QTW_EXAMINE_RTES_BEFORE);
		case T_RangeTblEntry:
			((RangeTblEntry *) node)->alias = NULL;
			((RangeTblEntry *) node)->eref = NULL;
			return false;
		case T_TargetEntry:
			((TargetEntry *) node)->resname = NULL;
			break;
		case T_CommonTableExpr:
			((CommonTableExpr *) node)->ctecolnames = NIL;
			break;
		case T_RowExpr:
			((RowExpr *) node)->colnames = NIL;
			break;
		default:
			/* The walker goes into it, and fails on a node that it lacks. */
			break;
	}
	return expression_tree_walker(node, forget_names, NULL);
}

/* Whether two resolved queries differ in nothing but names. */
bool
draft_same_meaning(Query *before, Query *after)
{
	Assert(before != NULL && after != NULL);
	before = copyObject(before);
	after = copyObject(after);
	forget_names((Node *) before, NULL);
	forget_names((Node *) after, NULL);
	return equal(before, after);
}
