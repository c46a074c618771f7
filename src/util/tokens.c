/*
 * tokens.c
 *	  Divides SQL text with the server's scanner, and searches the result.
 *
 * No other file calls the scanner.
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
	CODE_USCONST,
	CODE_BCONST,
	CODE_XCONST,
	CODE_OPERATOR,
	CODE_ICONST,
	CODE_PARAM
};

struct TokenStream
{
	core_yyscan_t scanner;
	core_yy_extra_type extra;
};

PG_FUNCTION_INFO_V1(schemaevo_has_word);
PG_FUNCTION_INFO_V1(schemaevo_words);

static bool
is_word_byte(char c)
{
	return IS_HIGHBIT_SET(c) || isalnum((unsigned char) c) || c == '_';
}

/* Sets the kind and the value of a token whose text is "source". */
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
		token->kind = code == CODE_PARAM ? TOKEN_PARAMETER : TOKEN_OTHER;
		token->value = pstrdup(source);
	}
}

/*
 * Starts to read tokens one at a time, for text that is SQL only up to some
 * point. The stream holds nothing but memory of the current context.
 */
TokenStream *
token_stream_begin(const char *text)
{
	TokenStream *stream = palloc(sizeof(TokenStream));

	Assert(text != NULL);
	stream->scanner =
		scanner_init(text, &stream->extra, &ScanKeywords, ScanKeywordTokens);
	stream->extra.escape_string_warning = false;
	return stream;
}

/*
 * Reads the next token. At the end of the text it gives a TOKEN_END, and
 * returns false. Raises an error for text such as an unterminated string.
 */
bool
token_stream_next(TokenStream *stream, Token *token)
{
	core_YYSTYPE value;
	YYLTYPE location;
	int code = core_yylex(&value, &location, stream->scanner);
	const char *source;

	if (code == 0)
	{
		int length = stream->extra.scanbuflen;

		*token = (Token){TOKEN_END, length, length, ""};
		return false;
	}

	/* The scanner puts a zero byte after the current token. */
	source = stream->extra.scanbuf + location;
	token->start = location;
	token->end = location + strlen(source);
	classify(token, code, &value, source);
	return true;
}

/*
 * Divides the whole of a text, which must outlive the result. Raises an error
 * for text such as an unterminated string.
 */
Tokens *
tokens_scan(const char *text)
{
	Tokens *tokens = palloc0(sizeof(Tokens));
	TokenStream *stream = token_stream_begin(text);
	int room = 64;

	tokens->text = text;
	tokens->items = palloc(room * sizeof(Token));
	while (token_stream_next(stream, &tokens->items[tokens->count]))
		if (++tokens->count == room)
		{
			room *= 2;
			tokens->items = repalloc(tokens->items, room * sizeof(Token));
		}
	scanner_finish(stream->scanner);
	pfree(stream);
	return tokens;
}

/*
 * Whether the token is one of "words": keywords in lower case or symbols,
 * separated by spaces. A string or a quoted name is none of them.
 */
bool
token_is(const Token *token, const char *words)
{
	size_t length;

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

/* token_is() by index. An index that is out of range matches nothing. */
bool
tokens_is(const Tokens *tokens, int index, const char *words)
{
	return index >= 0 && index < tokens->count &&
		   token_is(&tokens->items[index], words);
}

/*
 * Whether the token is this name, quoted or not. A NULL name matches any, and
 * an index that is out of range matches none.
 */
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

/*
 * Returns the index of the first of "words" that is outside brackets, or of an
 * unmatched closing bracket, or else "limit".
 */
int
tokens_find(const Tokens *tokens, int from, int limit, const char *words)
{
	int depth = 0;

	Assert(from >= 0);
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

/* Returns the index of the first token that ends after this byte. */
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

/* Copies the text of the tokens from "first" up to but excluding "limit". */
char *
tokens_text(const Tokens *tokens, int first, int limit)
{
	int start;

	if (first >= limit)
		return pstrdup("");
	start = tokens->items[first].start;
	return pnstrdup(tokens->text + start, tokens->items[limit - 1].end - start);
}

/* Whether the word is in the text, in any case, and not inside a longer one. */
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

/* Whether a name or a string among these tokens has any of the words. */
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

/* _has_word(text, word) is text_has_word(). */
Datum
schemaevo_has_word(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(text_has_word(text_to_cstring(PG_GETARG_TEXT_PP(0)),
								 text_to_cstring(PG_GETARG_TEXT_PP(1))));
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
