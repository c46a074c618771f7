/*
 * edit_verify.c
 *	  Gives up on an edit that would change more than was meant.
 */
#include "postgres.h"

#include "parser/parsetree.h"

#include "downstream/draft.h"
#include "downstream/edit.h"

static void
note_unresolved(Editor *editor, const Piece *piece)
{
	if (editor->problem == NULL)
		editor->unresolved = reading_name_at_error(editor->before, piece);
	edit_give_up(editor,
				 psprintf("it could not be resolved: %s",
						  subject_explain_piece(editor->before, piece)));
}

/* Whether a piece's rows go on to something else in the text. */
static bool
feeds_the_rest(const Editor *editor, const Piece *piece)
{
	if (OidIsValid(editor->before->source->function))
		return !piece->returns_rows;
	return piece->creates != NULL &&
		   tokens_mention(editor->tokens, piece->limit, editor->tokens->count,
						  list_make1(pstrdup(piece->creates)));
}

/* An edit in a select list must not reach what goes on to use that output. */
static void
verify_only_returned(Editor *editor, const Piece *piece, const Usage *usage)
{
	ListCell *cell;

	if (feeds_the_rest(editor, piece))
		edit_give_up(editor, EDIT_DOES_MORE);
	if (piece->query == NULL)
		return;
	if (usage->filters)
		edit_give_up(editor, EDIT_DOES_MORE);
	foreach(cell, usage_outputs(piece->query))
	{
		TargetEntry *output = lfirst(cell);

		if (bms_is_member(output->resno, usage->outputs) &&
			!edit_is_subject_column(editor, output->resorigtbl,
									output->resorigcol))
			edit_give_up(editor, EDIT_DOES_MORE);
	}
}

/* Once the column has really gone, its place is not known. */
static bool
inserts_at_its_place(const Editor *editor, const Piece *piece,
					 const Usage *usage)
{
	const Query *query = piece->query;
	Followed *target;

	if (!piece->inserts_by_position)
		return false;
	if (usage->writes || query->commandType != CMD_INSERT)
		return usage->writes;
	target = hash_search(editor->subject->followed,
						 &rt_fetch(query->resultRelation, query->rtable)->relid,
						 HASH_FIND, NULL);
	return target != NULL && bms_is_empty(target->columns);
}

static void
verify_outputs(Editor *editor, const Piece *before, const Piece *after,
			   const Usage *usage)
{
	ListCell *old;
	ListCell *new;

	if (editor->rule != RULE_RENAME_TABLE && usage->whole_row)
		edit_give_up(editor, "it uses the whole row, whose fields will differ");
	if (editor->rule == RULE_DROP_COLUMN &&
		inserts_at_its_place(editor, before, usage))
		edit_give_up(editor,
					 "its INSERT has no column list, and positions shift");
	if (before->audience != AUDIENCE_CLIENT)
		return;
	if (editor->rule == RULE_DROP_COLUMN)
	{
		if (!bms_is_empty(usage->starred))
			edit_give_up(
				editor,
				"its SELECT * will lose the column, and positions shift");
		return;
	}
	forboth(old, usage_outputs(before->query), new, usage_outputs(after->query))
	{
		TargetEntry *was = lfirst(old);
		TargetEntry *is = lfirst(new);

		if (!was->resjunk && strcmp(was->resname, is->resname) != 0)
			edit_give_up(
				editor,
				psprintf("through SELECT *, its output \"%s\" becomes \"%s\"",
						 was->resname, is->resname));
	}
}

void
edit_verify(Editor *editor, const Piece *before, const Piece *after)
{
	Usage *usage = NULL;

	if (before->query != NULL)
		usage =
			usage_of(before->query, editor->subject->followed, before->stars);
	if (editor->rule == RULE_DROP_COLUMN && edit_has_marks(editor, before))
		verify_only_returned(editor, before, usage);
	if (before->query == NULL)
	{
		/* If only the new names resolve, it already follows the change. */
		if (after->query == NULL &&
			(subject_suspects_piece(editor->subject, editor->before, before) ||
			 (editor->rule == RULE_DROP_COLUMN && before->inserts_by_position &&
			  tokens_mention(editor->tokens, before->first, before->limit,
							 editor->subject->tables))))
			note_unresolved(editor, before);
	}
	else if (after->query == NULL)
		edit_give_up(editor,
					 psprintf("no edit of the name makes it resolve: %s",
							  subject_explain_piece(editor->after, after)));
	else if (editor->rule != RULE_DROP_COLUMN &&
			 !draft_same_meaning(before->query, after->query))
		edit_give_up(editor, "with the new name it would mean something else");
	else
		verify_outputs(editor, before, after, usage);
}
