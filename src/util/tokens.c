/*
 * tokens.c
 *	  Divides SQL text with the server's scanner, and searches the result.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "common/keywords.h"
#include "fmgr.h"
#include "parser/scanner.h"
#include "utils/array.h"
#include "utils/builtins.h"

#include "util/tokens.h"

/* The grammar's header is not installed, but scanner.h fixes these codes. */
enum
{
	CODE_IDENT = 258,
	CODE_UIDENT,
	CODE_FCONST,
	CODE_SCONST,
	CODE_USCONST
};

PG_FUNCTION_INFO_V1(schemaevo_words);

static bool
is_word_byte(char c)
{
	return IS_HIGHBIT_SET(c) || isalnum((unsigned char) c) || c == '_';
}

static void
classify(Token *token, int code, const core_YYSTYPE *value, const char *source)
{
	if (code == CODE_IDENT || code == CODE_UIDENT)
	{
		token->kind =
			source[0] == '"' || code == CODE_UIDENT ? TOKEN_QUOTED : TOKEN_WORD;
		token->value = value->str;
	}
	else if (code == CODE_SCONST || code == CODE_USCONST)
	{
		token->kind = TOKEN_STRING;
		token->value = value->str;
	}
	else if (isalpha((unsigned char) source[0]) && !strchr(source, '\''))
	{
		token->kind = TOKEN_WORD;
		token->value = value->keyword;
	}
	else
	{
		token->kind = TOKEN_OTHER;
		token->value = pstrdup(source);
	}
}

Tokens *
tokens_scan(const char *text)
{
	Tokens *tokens = palloc0(sizeof(Tokens));
	int room = 64;
	core_yy_extra_type extra;
	core_yyscan_t scanner =
		scanner_init(text, &extra, &ScanKeywords, ScanKeywordTokens);
	core_YYSTYPE value;
	YYLTYPE location;
	int code;

	extra.escape_string_warning = false;
	tokens->text = text;
	tokens->items = palloc(room * sizeof(Token));
	while ((code = core_yylex(&value, &location, scanner)) != 0)
	{
		/* The scanner puts a zero byte after the current token. */
		const char *source = extra.scanbuf + location;
		Token *token = &tokens->items[tokens->count++];

		token->start = location;
		token->end = location + strlen(source);
		classify(token, code, &value, source);
		if (tokens->count == room)
		{
			room *= 2;
			tokens->items = repalloc(tokens->items, room * sizeof(Token));
		}
	}
	scanner_finish(scanner);
	location = strlen(text);
	tokens->items[tokens->count] = (Token){TOKEN_END, location, location, ""};
	return tokens;
}

bool
tokens_is(const Tokens *tokens, int index, const char *words)
{
	const Token *token;
	size_t length;

	if (index < 0 || index >= tokens->count)
		return false;
	token = &tokens->items[index];
	if (token->kind != TOKEN_WORD && token->kind != TOKEN_OTHER)
		return false;
	length = strlen(token->value);
	while (*words != '\0')
	{
		size_t span = strcspn(words, " ");

		if (span == length && strncmp(words, token->value, length) == 0)
			return true;
		words += span + (words[span] == ' ');
	}
	return false;
}

/* A NULL name matches any. */
bool
tokens_is_name(const Tokens *tokens, int index, const char *name)
{
	const Token *token;

	if (index < 0 || index >= tokens->count)
		return false;
	token = &tokens->items[index];
	return (token->kind == TOKEN_WORD || token->kind == TOKEN_QUOTED) &&
		   (name == NULL || strcmp(token->value, name) == 0);
}

int
tokens_find(const Tokens *tokens, int from, int limit, const char *words)
{
	int depth = 0;

	for (int i = from; i < limit; i++)
	{
		/* After a dot or AS, a keyword is only a name. */
		bool is_name = i > from && tokens->items[i].kind == TOKEN_WORD &&
					   tokens_is(tokens, i - 1, ". as");

		if (depth == 0 && !is_name && tokens_is(tokens, i, words))
			return i;
		if (tokens_is(tokens, i, "( ["))
			depth++;
		else if (tokens_is(tokens, i, ") ]") && --depth < 0)
			return i;
	}
	return limit;
}

int
tokens_at(const Tokens *tokens, int offset)
{
	int low = 0;
	int high = tokens->count;

	while (low < high)
	{
		int middle = low + (high - low) / 2;

		if (tokens->items[middle].end > offset)
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}

char *
tokens_text(const Tokens *tokens, int first, int limit)
{
	int start;

	if (first >= limit)
		return pstrdup("");
	start = tokens->items[first].start;
	return pnstrdup(tokens->text + start, tokens->items[limit - 1].end - start);
}

bool
text_has_word(const char *text, const char *word)
{
	size_t length = strlen(word);

	for (const char *at = text; *at != '\0'; at++)
		if ((at == text || !is_word_byte(at[-1])) &&
			pg_strncasecmp(at, word, length) == 0 && !is_word_byte(at[length]))
			return true;
	return false;
}

bool
tokens_mention(const Tokens *tokens, int first, int limit, List *words)
{
	for (int i = first; i < limit; i++)
	{
		const Token *token = &tokens->items[i];
		ListCell *cell;

		foreach(cell, words)
			if (token->kind == TOKEN_STRING ?
					text_has_word(token->value, lfirst(cell)) :
					tokens_is_name(tokens, i, lfirst(cell)))
				return true;
	}
	return false;
}

/*
 * _words(text): its runs of letters and digits, in lower case. Joining on them
 * finds the few texts worth parsing, in any language, without a scan per name.
 */
Datum
schemaevo_words(PG_FUNCTION_ARGS)
{
	char *at = text_to_cstring(PG_GETARG_TEXT_PP(0));
	ArrayBuildState *words =
		initArrayResult(TEXTOID, CurrentMemoryContext, false);

	while (*at != '\0')
	{
		char *start = at;

		for (; is_word_byte(*at); at++)
			*at = pg_ascii_tolower(*at);
		if (at == start)
			at++;
		else
			accumArrayResult(
				words,
				PointerGetDatum(cstring_to_text_with_len(start, at - start)),
				false, TEXTOID, CurrentMemoryContext);
	}
	return makeArrayResult(words, CurrentMemoryContext);
}
