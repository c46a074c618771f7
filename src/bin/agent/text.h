/*
 * text.h
 *	  Finds words in a text, and applies edits to it.
 */
#ifndef AGENT_TEXT_H
#define AGENT_TEXT_H

#include "pool.h"

/* Replaces the bytes of a text from "start" up to "end". */
typedef struct Edit
{
	int start;
	int end;
	const char *replacement;
} Edit;

extern Edit *text_edit(int start, int end, const char *replacement);
extern char *text_apply(const char *text, Vector *edits);

extern bool text_is_word_byte(char c);
extern const char *text_find_word(const char *text, const char *word);
extern bool text_has_word(const char *text, const char *word);
extern bool text_has_suffix(const char *text, const char *suffix);
extern int text_line_at(const char *text, int offset);

#endif /* AGENT_TEXT_H */
