/*
 * edit_verify.c
 *	  Gives up on an edit that would change more than was meant.
 */
#include "postgres.h"

#include "parser/parsetree.h"

#include "downstream/draft.h"
#include "downstream/edit.h"

static void
note_unresolved(Editor *editor, const Fragment *fragment)
{
	if (editor->problem == NULL)
		editor->unresolved = reading_name_at_error(editor->before, fragment);
	edit_give_up(editor,
				 psprintf("it could not be resolved: %s",
						  subject_explain_fragment(editor->before, fragment)));
}

/* Whether a fragment's rows go on to something else in the text. */
static bool
feeds_the_rest(const Editor *editor, const Fragment *fragment)
{
	if (OidIsValid(editor->before->source->function))
		return !fragment->returns_rows;
	return fragment->creates != NULL &&
		   tokens_mention(editor->tokens, fragment->limit,
						  editor->tokens->count,
						  list_make1(pstrdup(fragment->creates)));
}

/* An edit in a select list must not reach what goes on to use that output. */
static void
verify_only_returned(Editor *editor, const Fragment *fragment,
					 const Usage *usage)
{
	ListCell *cell;

	if (feeds_the_rest(editor, fragment))
		edit_give_up(editor, EDIT_DOES_MORE);
	if (fragment->query == NULL)
		return;
	if (usage->filters)
		edit_give_up(editor, EDIT_DOES_MORE);
	foreach(cell, usage_outputs(fragment->query))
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
inserts_at_its_place(const Editor *editor, const Fragment *fragment,
					 const Usage *usage)
{
	const Query *query = fragment->query;
	Traced *target;

	if (!fragment->inserts_by_position)
		return false;
	if (usage->writes || query->commandType != CMD_INSERT)
		return usage->writes;
	target = hash_search(editor->subject->traced,
						 &rt_fetch(query->resultRelation, query->rtable)->relid,
						 HASH_FIND, NULL);
	return target != NULL && bms_is_empty(target->columns);
}

static void
verify_outputs(Editor *editor, const Fragment *before, const Fragment *after,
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
	if (before->output_names != NAMES_FOR_CLIENT)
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

/*
 * Compares a fragment with its edited form, and calls edit_give_up() if more
 * has changed than was meant, or if it needed an edit that could not be found.
 */
void
edit_verify(Editor *editor, const Fragment *before, const Fragment *after)
{
	Usage *usage = NULL;

	if (before->query != NULL)
		usage = usage_of(before->query, editor->subject->traced, before->stars);
	if (editor->rule == RULE_DROP_COLUMN && edit_has_marks(editor, before))
		verify_only_returned(editor, before, usage);
	if (before->query == NULL)
	{
		/* If only the new names resolve, it already matches the change. */
		if (after->query == NULL &&
			(subject_suspects_fragment(editor->subject, editor->before,
									   before) ||
			 (editor->rule == RULE_DROP_COLUMN && before->inserts_by_position &&
			  tokens_mention(editor->tokens, before->first, before->limit,
							 editor->subject->tables))))
			note_unresolved(editor, before);
	}
	else if (after->query == NULL)
		edit_give_up(editor,
					 psprintf("no edit of the name makes it resolve: %s",
							  subject_explain_fragment(editor->after, after)));
	else if (editor->rule != RULE_DROP_COLUMN &&
			 !draft_same_meaning(before->query, after->query))
		edit_give_up(editor, "with the new name it would mean something else");
	else
		verify_outputs(editor, before, after, usage);
}
