/*
 * mask.c
 *	  SQL text without its literals and comments, for viewers.
 */
#include "postgres.h"

#include "fmgr.h"
#include "lib/stringinfo.h"
#include "utils/builtins.h"

#include "util/attempt.h"
#include "util/tokens.h"

PG_FUNCTION_INFO_V1(schemaevo_masked);

typedef struct Masking
{
	const char *text;
	Tokens *tokens;
} Masking;

static void
scan_text(void *argument)
{
	Masking *masking = argument;

	masking->tokens = tokens_scan(masking->text);
}

/* Of the other tokens, only numbers and bit strings have a digit or a quote. */
static bool
is_literal(const Token *token)
{
	return token->kind == TOKEN_STRING ||
		   (token->kind == TOKEN_OTHER &&
			strpbrk(token->value, "0123456789'") != NULL);
}

/*
 * Where such a string ends depends on standard_conforming_strings, and the
 * reader's need not be the author's. What seems to follow may be part of it.
 */
static bool
has_unsure_end(const Tokens *tokens, int index)
{
	char *source = tokens_text(tokens, index, index + 1);

	return source[0] == '\'' && strstr(source, "\\'") != NULL;
}

/* masked(sql text) returns text */
Datum
schemaevo_masked(PG_FUNCTION_ARGS)
{
	Masking masking = {text_to_cstring(PG_GETARG_TEXT_PP(0)), NULL};
	StringInfoData result;
	int done = 0;

	if (attempt_and_undo(scan_text, &masking) != NULL)
		PG_RETURN_TEXT_P(cstring_to_text("?"));

	initStringInfo(&result);
	for (int i = 0; i < masking.tokens->count; i++)
	{
		const Token *token = &masking.tokens->items[i];
		int gap = token->start - done;

		if ((int) strspn(masking.text + done, " \t\r\n") >= gap)
			appendBinaryStringInfo(&result, masking.text + done, gap);
		else if (i > 0)
			appendStringInfoChar(&result, ' ');

		if (is_literal(token))
			appendStringInfoChar(&result, '?');
		else
			appendBinaryStringInfo(&result, masking.text + token->start,
								   token->end - token->start);
		if (has_unsure_end(masking.tokens, i))
			break;
		done = token->end;
	}
	PG_RETURN_TEXT_P(cstring_to_text(result.data));
}
