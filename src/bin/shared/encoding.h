/*
 * encoding.h
 *	  Turns a file's bytes into text, and back again without loss.
 */
#ifndef SHARED_ENCODING_H
#define SHARED_ENCODING_H

#include "shared/pool.h"

typedef enum TextEncoding
{
	TEXT_UTF8,
	TEXT_UTF8_BOM,
	TEXT_UTF16_LE,
	TEXT_UTF16_BE,
	TEXT_8BIT /* not UTF-8; read as Latin-1, which keeps every byte */
} TextEncoding;

extern char *encoding_decode(const char *bytes, int length,
							 TextEncoding *encoding);
extern StringInfo encoding_encode(const char *text, TextEncoding encoding);
extern char *encoding_printable(const char *bytes, int length);
extern char *encoding_mend_json(const char *json);
extern void encoding_append_json(StringInfo json, const char *text);

#endif /* SHARED_ENCODING_H */
