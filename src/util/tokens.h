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
	TOKEN_PARAMETER, /* such as $1 */
	TOKEN_OTHER, /* a symbol, an operator or a number */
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

typedef struct TokenStream TokenStream;

extern TokenStream *token_stream_begin(const char *text);
extern bool token_stream_next(TokenStream *stream, Token *token);
extern bool token_is(const Token *token, const char *words);

extern Tokens *tokens_scan(const char *text);
extern bool tokens_is(const Tokens *tokens, int index, const char *words);
extern bool tokens_is_name(const Tokens *tokens, int index, const char *name);
extern int tokens_find(const Tokens *tokens, int from, int limit,
					   const char *words);
extern int tokens_at(const Tokens *tokens, int offset);
extern char *tokens_text(const Tokens *tokens, int first, int limit);
extern bool tokens_mention(const Tokens *tokens, int first, int limit,
						   List *words);
extern bool text_has_word(const char *text, const char *word);

#endif /* SCHEMAEVO_TOKENS_H */
