/*
 * tokens.h
 *	  SQL text as the server's scanner divides it.
 */
#ifndef SCHEMAEVO_TOKENS_H
#define SCHEMAEVO_TOKENS_H

#include "nodes/pg_list.h"

typedef enum TokenKind
{
	TOKEN_WORD, /* a keyword or a bare identifier */
	TOKEN_QUOTED, /* an identifier in double quotes */
	TOKEN_STRING,
	TOKEN_OTHER,
	TOKEN_END
} TokenKind;

typedef struct Token
{
	TokenKind kind;
	int start; /* in bytes */
	int end;
	const char *value; /* folded and unquoted */
} Token;

typedef struct Tokens
{
	const char *text;
	int count;
	Token *items; /* followed by one TOKEN_END */
} Tokens;

/* Raises an error for text such as an unterminated string. */
extern Tokens *tokens_scan(const char *text);

/*
 * "words" is keywords or symbols, separated by spaces. An index may be out of
 * range, and then matches nothing.
 */
extern bool tokens_is(const Tokens *tokens, int index, const char *words);
extern bool tokens_is_name(const Tokens *tokens, int index, const char *name);

/* The first of "words" outside brackets, an unmatched bracket, or "limit". */
extern int tokens_find(const Tokens *tokens, int from, int limit,
					   const char *words);

/* The first token that ends after this byte. */
extern int tokens_at(const Tokens *tokens, int offset);

/* The text of the tokens from "first" up to but excluding "limit". */
extern char *tokens_text(const Tokens *tokens, int first, int limit);

/* Whether the word is in the text, in any case, and not inside a longer one. */
extern bool text_has_word(const char *text, const char *word);

/* Whether a name or a string among these tokens has any of the words. */
extern bool tokens_mention(const Tokens *tokens, int first, int limit,
						   List *words);

#endif /* SCHEMAEVO_TOKENS_H */
