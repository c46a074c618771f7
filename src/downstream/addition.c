/*
 * addition.c
 *	  Finds the text that a new column breaks, or gives another meaning.
 *
 * Under another name, the column shows which names it has captured. Taken out
 * altogether, it shows which statements counted on the old number of columns.
 */
#include "postgres.h"

#include "fmgr.h"
#include "utils/builtins.h"

#include "util/calls.h"
#include "downstream/draft.h"
#include "downstream/subject.h"

PG_FUNCTION_INFO_V1(schemaevo_broken_by_addition);

static bool
works(const Fragment *fragment)
{
	return fragment->query != NULL && !fragment->miscounts;
}

static bool
all_work(const Reading *reading)
{
	ListCell *cell;

	foreach(cell, reading->fragments)
	{
		Fragment *fragment = lfirst(cell);

		if (fragment->raw != NULL && !works(fragment))
			return false;
	}
	return true;
}

static const char *
find_break(const Reading *without, const Reading *with)
{
	ListCell *before;
	ListCell *after;

	forboth(before, without->fragments, after, with->fragments)
	{
		Fragment *fragment = lfirst(after);

		if (!works(lfirst(before)) || works(fragment))
			continue;
		if (fragment->query != NULL)
			return "its query no longer has the columns that it must return";
		return psprintf("it no longer resolves: %s",
						subject_explain_fragment(with, fragment));
	}
	return NULL;
}

static const char *
find_capture(const Reading *renamed, const Reading *with)
{
	ListCell *before;
	ListCell *after;

	forboth(before, renamed->fragments, after, with->fragments)
	{
		Query *was = ((Fragment *) lfirst(before))->query;
		Query *is = ((Fragment *) lfirst(after))->query;

		if (was != NULL && is != NULL && !draft_same_meaning(was, is))
			return "a name in it has come to mean the new column";
	}
	return NULL;
}

/*
 * _broken_by_addition(text, context, subject, renamed, hidden): what the
 * subject's column does to the text, or NULL. The last two are the renames that
 * give it another name, and that take it out.
 */
Datum
schemaevo_broken_by_addition(PG_FUNCTION_ARGS)
{
	Source *source = reading_source(text_to_cstring(PG_GETARG_TEXT_PP(0)),
									PG_GETARG_JSONB_P(1));
	Subject *subject = subject_from_json(PG_GETARG_JSONB_P(2));
	const char *problem = NULL;
	Reading *with;

	calls_require_superuser();
	source->tables = subject->tables;
	with = reading_make(source, NULL);
	if (with->tokens == NULL)
		PG_RETURN_NULL();

	if (!all_work(with))
		problem = find_break(reading_make(source, PG_GETARG_JSONB_P(4)), with);
	if (problem == NULL && tokens_mention(with->tokens, 0, with->tokens->count,
										  lappend(subject->columns, "natural")))
		problem =
			find_capture(reading_make(source, PG_GETARG_JSONB_P(3)), with);
	if (problem == NULL)
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(cstring_to_text(problem));
}
