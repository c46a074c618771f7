/*
 * encoding.c
 *	  Turns a file's bytes into text, and back again without loss.
 *
 * Inside a program all text is UTF-8 without a byte order mark. Line endings
 * are never converted.
 */
#include "postgres_fe.h"

#include "mb/pg_wchar.h"

#include "shared/encoding.h"

#define UTF8_BOM "\xEF\xBB\xBF"

/* The length of the UTF-8 character here, or 0 if there is none. */
static int
character_length(const char *bytes, int available)
{
	const unsigned char *start = (const unsigned char *) bytes;
	int length = pg_utf_mblen(start);

	return *start != 0 && length <= available &&
				   pg_utf8_islegal(start, length) ?
			   length :
			   0;
}

static bool
is_utf8(const char *bytes, int length)
{
	for (int at = 0, step; at < length; at += step)
		if ((step = character_length(bytes + at, length - at)) == 0)
			return false;
	return true;
}

static void
append_utf8(StringInfo text, pg_wchar code)
{
	unsigned char bytes[4];

	unicode_to_utf8(code, bytes);
	appendBinaryStringInfo(text, (char *) bytes, pg_utf_mblen(bytes));
}

static pg_wchar
utf16_unit(const char *bytes, TextEncoding encoding)
{
	int high = encoding == TEXT_UTF16_LE ? 1 : 0;

	return (uint8) bytes[high] << 8 | (uint8) bytes[1 - high];
}

static char *
decode_utf16(const char *bytes, int length, TextEncoding encoding)
{
	StringInfo text = pool_buffer();

	if (length % 2 != 0)
		return NULL;
	for (int at = 2; at < length; at += 2)
	{
		pg_wchar code = utf16_unit(bytes + at, encoding);

		if (code == 0 || is_utf16_surrogate_second(code))
			return NULL;
		if (is_utf16_surrogate_first(code))
		{
			at += 2;
			if (at == length ||
				!is_utf16_surrogate_second(utf16_unit(bytes + at, encoding)))
				return NULL;
			code = surrogate_pair_to_codepoint(
				code, utf16_unit(bytes + at, encoding));
		}
		append_utf8(text, code);
	}
	return text->data;
}

/*
 * Returns a file's bytes as UTF-8, and sets *encoding to what they were in.
 * NULL if they are not text.
 */
char *
encoding_decode(const char *bytes, int length, TextEncoding *encoding)
{
	StringInfo text;

	Assert(length >= 0);

	if (length >= 2 && (memcmp(bytes, "\xFF\xFE", 2) == 0 ||
						memcmp(bytes, "\xFE\xFF", 2) == 0))
	{
		*encoding = bytes[0] == '\xFF' ? TEXT_UTF16_LE : TEXT_UTF16_BE;
		return decode_utf16(bytes, length, *encoding);
	}
	if (memchr(bytes, 0, length) != NULL)
		return NULL;
	if (is_utf8(bytes, length))
	{
		int skip = length >= 3 && memcmp(bytes, UTF8_BOM, 3) == 0 ? 3 : 0;

		*encoding = skip ? TEXT_UTF8_BOM : TEXT_UTF8;
		return pool_copy(bytes + skip, length - skip);
	}

	*encoding = TEXT_8BIT;
	text = pool_buffer();
	for (int at = 0; at < length; at++)
		append_utf8(text, (uint8) bytes[at]);
	return text->data;
}

static void
append_utf16_unit(StringInfo bytes, pg_wchar unit, TextEncoding encoding)
{
	appendStringInfoChar(bytes, encoding == TEXT_UTF16_LE ? unit : unit >> 8);
	appendStringInfoChar(bytes, encoding == TEXT_UTF16_LE ? unit >> 8 : unit);
}

/*
 * The reverse of encoding_decode(). For TEXT_8BIT, all that was added to the
 * text since decoding must be ASCII.
 */
StringInfo
encoding_encode(const char *text, TextEncoding encoding)
{
	StringInfo bytes = pool_buffer();
	const unsigned char *at = (const unsigned char *) text;

	if (encoding == TEXT_UTF8 || encoding == TEXT_UTF8_BOM)
	{
		appendStringInfoString(bytes, encoding == TEXT_UTF8 ? "" : UTF8_BOM);
		appendStringInfoString(bytes, text);
		return bytes;
	}
	if (encoding != TEXT_8BIT)
		append_utf16_unit(bytes, 0xFEFF, encoding);
	for (; *at != 0; at += pg_utf_mblen(at))
	{
		pg_wchar code = utf8_to_unicode(at);

		Assert(encoding != TEXT_8BIT || code <= 0xFF);
		if (encoding == TEXT_8BIT)
			appendStringInfoChar(bytes, code);
		else if (code <= 0xFFFF)
			append_utf16_unit(bytes, code, encoding);
		else
		{
			append_utf16_unit(bytes, 0xD7C0 + (code >> 10), encoding);
			append_utf16_unit(bytes, 0xDC00 + (code & 0x3FF), encoding);
		}
	}
	return bytes;
}

static char *
escape_invalid(const char *bytes, int length, const char *backslash)
{
	StringInfo text = pool_buffer();

	Assert(length >= 0);

	for (int at = 0; at < length;)
	{
		int step = character_length(bytes + at, length - at);

		if (step > 0)
			appendBinaryStringInfo(text, bytes + at, step);
		else
			appendStringInfo(text, "%sx%02x", backslash, (uint8) bytes[at]);
		at += Max(step, 1);
	}
	return text->data;
}

/*
 * Any bytes as valid UTF-8 for a report, with \xNN for each byte that is not.
 */
char *
encoding_printable(const char *bytes, int length)
{
	return escape_invalid(bytes, length, "\\");
}

/* Likewise for JSON, whose strings may have any bytes. */
char *
encoding_mend_json(const char *json)
{
	return escape_invalid(json, strlen(json), "\\\\");
}

/* Appends the text as a JSON string, made printable, or NULL as JSON's null. */
void
encoding_append_json(StringInfo json, const char *text)
{
	if (text == NULL)
	{
		appendStringInfoString(json, "null");
		return;
	}
	appendStringInfoChar(json, '"');
	for (const char *at = encoding_printable(text, strlen(text)); *at; at++)
	{
		if (*at == '"' || *at == '\\')
			appendStringInfo(json, "\\%c", *at);
		else if (*at == '\n')
			appendStringInfoString(json, "\\n");
		else if ((uint8) *at < ' ')
			appendStringInfo(json, "\\u%04x", *at);
		else
			appendStringInfoChar(json, *at);
	}
	appendStringInfoChar(json, '"');
}
