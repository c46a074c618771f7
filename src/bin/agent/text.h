/*
 * text.h
 *	  Files' bytes as text, and back again without loss.
 */
#ifndef AGENT_TEXT_H
#define AGENT_TEXT_H

#include "pool.h"

typedef enum TextEncoding
{
	TEXT_UTF8,
	TEXT_UTF8_BOM,
	TEXT_UTF16_LE,
	TEXT_UTF16_BE,
	TEXT_8BIT /* not UTF-8; read as Latin-1, which keeps every byte */
} TextEncoding;

/* Replaces the bytes of a text from "start" up to "end". */
typedef struct Edit
{
	int start;
	int end;
	const char *replacement;
} Edit;

extern char *text_decode(const char *bytes, int length, TextEncoding *encoding);
extern StringInfo text_encode(const char *text, TextEncoding encoding);
extern char *text_printable(const char *bytes, int length);
extern void text_append_json(StringInfo json, const char *text);

extern Edit *text_edit(int start, int end, const char *replacement);
extern char *text_apply(const char *text, Vector *edits);

extern bool text_is_word_byte(char c);
extern const char *text_find_word(const char *text, const char *word);
extern bool text_has_word(const char *text, const char *word);
extern bool text_has_suffix(const char *text, const char *suffix);
extern int text_line_at(const char *text, int offset);

#endif /* AGENT_TEXT_H */
