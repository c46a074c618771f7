/*
 * safer_text.c
 *	  Finds the parts of a statement among its tokens, and copies their text.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "explain/safer_plan.h"

/*
 * Whether a token is a string that psql might end elsewhere than the server
 * did. psql reads a line at a time, so it takes the continuation of an E'...'
 * for a plain string. And the meaning of a backslash in a plain one depends on
 * standard_conforming_strings. Neither matters to $$...$$ or U&'...'.
 */
static bool
needs_requoting(const Tokens *tokens, int index)
{
	const Token *token = &tokens->items[index];
	const char *source = tokens->text + token->start;

	return token->kind == TOKEN_STRING && strchr("'eE", source[0]) != NULL &&
		   memchr(source, '\\', token->end - token->start) != NULL;
}

/* A token as it must be written for psql. */
static char *
token_text(const Tokens *tokens, int index)
{
	const Token *token = &tokens->items[index];

	if (needs_requoting(tokens, index))
		return quote_literal_cstr(token->value);

	/* The N of N'...' is this keyword only while it touches the quote. */
	if (token_is(token, "nchar") && needs_requoting(tokens, index + 1))
		return pstrdup(token->value);
	return pnstrdup(tokens->text + token->start, token->end - token->start);
}

/*
 * Whether a token must be kept apart from the one before it. psql would take
 * the end of a slice, as in a[1:n], for a variable.
 */
static bool
needs_space(const Tokens *tokens, int index)
{
	const Token *before = &tokens->items[index - 1];

	return tokens->items[index].start > before->end || token_is(before, ":") ||
		   (before->kind == TOKEN_WORD && needs_requoting(tokens, index));
}

/*
 * The text of the tokens from "first" up to but excluding "limit", which psql
 * will pass on unchanged. Whatever lies between two of them, comments included,
 * becomes one space.
 */
char *
plan_text(const SaferPlan *plan, int first, int limit)
{
	StringInfoData text;

	Assert(first >= 0 && limit <= plan->tokens->count);
	initStringInfo(&text);
	for (int i = first; i < limit; i++)
	{
		if (i > first && needs_space(plan->tokens, i))
			appendStringInfoChar(&text, ' ');
		appendStringInfoString(&text, token_text(plan->tokens, i));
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
