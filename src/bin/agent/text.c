/*
 * text.c
 *	  Files' bytes as text, and back again without loss.
 *
 * Inside the agent all text is UTF-8 without a byte order mark. Line endings
 * are never converted.
 */
#include "postgres_fe.h"

#include "mb/pg_wchar.h"

#include "text.h"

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

/* NULL for what is not text. */
char *
text_decode(const char *bytes, int length, TextEncoding *encoding)
{
	StringInfo text;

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

/* For TEXT_8BIT, all that was added since decoding must be ASCII. */
StringInfo
text_encode(const char *text, TextEncoding encoding)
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

/* Valid UTF-8 for a report, with \xNN for each byte that is not. */
char *
text_printable(const char *bytes, int length)
{
	StringInfo text = pool_buffer();

	for (int at = 0; at < length;)
	{
		int step = character_length(bytes + at, length - at);

		if (step > 0)
			appendBinaryStringInfo(text, bytes + at, step);
		else
			appendStringInfo(text, "\\x%02x", (uint8) bytes[at]);
		at += Max(step, 1);
	}
	return text->data;
}

void
text_append_json(StringInfo json, const char *text)
{
	if (text == NULL)
	{
		appendStringInfoString(json, "null");
		return;
	}
	appendStringInfoChar(json, '"');
	for (const char *at = text_printable(text, strlen(text)); *at; at++)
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

Edit *
text_edit(int start, int end, const char *replacement)
{
	Edit *edit = pool_new(Edit);

	*edit = (Edit){start, end, replacement};
	return edit;
}

static int
compare_edits(const void *left, const void *right)
{
	const Edit *a = *(Edit *const *) left;
	const Edit *b = *(Edit *const *) right;

	return a->start != b->start ? a->start - b->start : a->end - b->end;
}

/* NULL if two of the edits overlap. */
char *
text_apply(const char *text, Vector *edits)
{
	StringInfo result = pool_buffer();
	int done = 0;

	if (edits->length > 1)
		qsort(edits->items, edits->length, sizeof(void *), compare_edits);
	for (int i = 0; i < edits->length; i++)
	{
		const Edit *edit = edits->items[i];

		if (edit->start < done)
			return NULL;
		appendBinaryStringInfo(result, text + done, edit->start - done);
		appendStringInfoString(result, edit->replacement);
		done = edit->end;
	}
	appendStringInfoString(result, text + done);
	return result->data;
}

bool
text_is_word_byte(char c)
{
	return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') ||
		   (c >= '0' && c <= '9') || c == '_' || IS_HIGHBIT_SET(c);
}

/* The end of the name if the text starts with it, in any case or quoting. */
static const char *
skip_name(const char *text, const char *name)
{
	for (; *name != '\0'; name++, text++)
	{
		if (pg_ascii_tolower(*text) != pg_ascii_tolower(*name))
			return NULL;
		if (*name == '"' && text[1] == '"' && name[1] != '"')
			text++;
	}
	return text;
}

/* The first place where the word stands other than as part of a longer one. */
const char *
text_find_word(const char *text, const char *word)
{
	for (const char *at = text; *at != '\0'; at++)
	{
		const char *end = skip_name(at, word);

		if (end != NULL && !text_is_word_byte(*end) &&
			(at == text || !text_is_word_byte(at[-1]) ||
			 /* after \n or \t in a program's string */
			 (at > text + 1 && at[-2] == '\\')))
			return at;
	}
	return NULL;
}

bool
text_has_word(const char *text, const char *word)
{
	return text_find_word(text, word) != NULL;
}

bool
text_has_suffix(const char *text, const char *suffix)
{
	size_t length = strlen(text);

	return length >= strlen(suffix) &&
		   pg_strcasecmp(text + length - strlen(suffix), suffix) == 0;
}

int
text_line_at(const char *text, int offset)
{
	int line = 1;

	for (int at = 0; at < offset; at++)
		if (text[at] == '\n' || (text[at] == '\r' && text[at + 1] != '\n'))
			line++;
	return line;
}
