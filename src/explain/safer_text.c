/*
 * safer_text.c
 *	  Finds the parts of a statement among its tokens, and copies their text.
 */
#include "postgres.h"

#include "explain/safer_plan.h"

/*
 * The text of the tokens from "first" up to but excluding "limit". Whatever
 * lies between two of them, comments included, becomes one space.
 */
char *
plan_text(const SaferPlan *plan, int first, int limit)
{
	const Token *items = plan->tokens->items;
	StringInfoData text;

	Assert(first >= 0 && limit <= plan->tokens->count);
	initStringInfo(&text);
	for (int i = first; i < limit; i++)
	{
		if (i > first && items[i].start > items[i - 1].end)
			appendStringInfoChar(&text, ' ');
		appendBinaryStringInfo(&text, plan->tokens->text + items[i].start,
							   items[i].end - items[i].start);
	}
	return text.data;
}

/* The token at a location of the parse tree. */
int
plan_token_at(const SaferPlan *plan, int location)
{
	Assert(location >= 0);
	return tokens_at(plan->tokens, location);
}

/* The token after a name, which may be qualified. */
int
plan_skip_name(const SaferPlan *plan, int first)
{
	const Tokens *tokens = plan->tokens;
	int next = first;

	do
	{
		next++;
		if (tokens_is(tokens, next, "uescape") &&
			tokens->items[next + 1].kind == TOKEN_STRING)
			next += 2;
	} while (tokens_is(tokens, next++, "."));
	return next - 1;
}

/* The token after a table that may be written as ONLY (name) or as name *. */
int
plan_skip_table(const SaferPlan *plan, const RangeVar *table)
{
	int next = plan_skip_name(plan, plan_token_at(plan, table->location));

	return tokens_is(plan->tokens, next, ") *") ? next + 1 : next;
}

/* The token after the bracket that closes the one at "first". */
int
plan_skip_brackets(const SaferPlan *plan, int first)
{
	Assert(tokens_is(plan->tokens, first, "("));
	return tokens_find(plan->tokens, first + 1, plan->tokens->count, ")") + 1;
}

/* A list of C strings as one. */
char *
plan_join(List *strings, const char *separator)
{
	StringInfoData joined;
	ListCell *cell;

	initStringInfo(&joined);
	foreach(cell, strings)
		appendStringInfo(&joined, "%s%s",
						 foreach_current_index(cell) > 0 ? separator : "",
						 (char *) lfirst(cell));
	return joined.data;
}
