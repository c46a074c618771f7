/*
 * pack.c
 *	  The format of a chunk of kept values.
 *
 * A chunk keeps like things together, so that they compress well:
 *
 *	  the format, the text encoding, the number of values, and of fields in each
 *	  a section with each value's ordinal and row number, less the last one's
 *	  for each field, a section of heads and a section of bodies
 *
 * A section is its length and its bytes. A number takes seven bits of each
 * byte, lowest first, and a signed one has its sign in the lowest bit. The two
 * lowest bits of a head are a HeadKind, and the rest is its number.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "util/compat.h"
#include "kept/pack.h"

#define CHUNK_FORMAT 1

#define MAX_NUMBER_BYTES 10

#define MIN_HEX_DIGITS 16

/* The difference of two such integers still fits in a head. */
#define MAX_INTEGER_DIGITS 18

typedef enum HeadKind
{
	HEAD_NULL,
	HEAD_BYTES, /* the number is the length of the body */
	HEAD_INTEGER, /* the text is an integer: this much more than the last */
	HEAD_HEX /* the body in hex; twice its length, plus 1 if \x comes first */
} HeadKind;

#define HEAD_KIND_BITS 2
#define HEAD_KIND_MASK ((1 << HEAD_KIND_BITS) - 1)

/* One field of all the values in a chunk. */
typedef struct Sections
{
	StringInfoData heads;
	StringInfoData bodies;
	int64 last_integer;
} Sections;

struct Chunk
{
	int count; /* of the values written, or of those left to read */
	KeptValue value; /* the last one; without its fields, if it was written */
	StringInfoData numbers;
	Sections *sections;

	/* These are for reading. */
	int encoding;
	StringInfoData *buffers; /* for each field of the value */
};

static inline void
put_number(StringInfo out, uint64 number)
{
	char *next;

	if (out->maxlen - out->len <= MAX_NUMBER_BYTES)
		enlargeStringInfo(out, MAX_NUMBER_BYTES);
	for (next = out->data + out->len; number >= 0x80; number >>= 7)
		*next++ = (char) (number | 0x80);
	*next++ = (char) number;
	out->len = (int) (next - out->data);
}

static uint64
fold_sign(int64 number)
{
	return number < 0 ? ~((uint64) number << 1) : (uint64) number << 1;
}

/* Adds a difference that fold_sign() gave. Corrupt data only wraps around. */
static int64
add_folded(int64 number, uint64 folded)
{
	return (int64) ((uint64) number +
					((folded & 1) ? ~(folded >> 1) : folded >> 1));
}

/* Whether the field is an integer, written just as pg_lltoa() would. */
static bool
is_integer(Field field, int64 *number)
{
	int first = field.length > 0 && field.data[0] == '-' ? 1 : 0;

	if (field.length == first || field.length - first > MAX_INTEGER_DIGITS ||
		(field.data[first] == '0' && field.length > 1))
		return false;
	*number = 0;
	for (int i = first; i < field.length; i++)
	{
		if (field.data[i] < '0' || field.data[i] > '9')
			return false;
		*number = *number * 10 + (field.data[i] - '0');
	}
	if (first > 0)
		*number = -*number;
	return true;
}

/*
 * Hashes, tokens and the text of a bytea are twice as long as they need be, and
 * the server's compression finds little in them. Returns false for other text.
 */
static bool
put_hex(Sections *out, Field field)
{
	/* 0x10 marks a digit. */
	static const uint8 digits[256] = {
		['0'] = 0x10, 0x11, 0x12,		  0x13, 0x14, 0x15, 0x16, 0x17,
		0x18,		  0x19, ['a'] = 0x1a, 0x1b, 0x1c, 0x1d, 0x1e, 0x1f};
	const uint8 *next = (const uint8 *) field.data;
	bool has_prefix;
	int length;
	char *body;

	if (field.length < MIN_HEX_DIGITS || field.length % 2 != 0)
		return false;
	has_prefix = next[0] == '\\' && next[1] == 'x';
	next += has_prefix ? 2 : 0;
	length = field.length / 2 - has_prefix;
	enlargeStringInfo(&out->bodies, length);
	body = out->bodies.data + out->bodies.len;
	for (int i = 0; i < length; i++, next += 2)
	{
		uint8 high = digits[next[0]];
		uint8 low = digits[next[1]];

		if ((high & low & 0x10) == 0)
			return false;
		body[i] = (char) (high << 4 | (low & 0x0f));
	}
	out->bodies.len += length;
	put_number(&out->heads,
			   ((uint64) length * 2 + has_prefix) << HEAD_KIND_BITS | HEAD_HEX);
	return true;
}

static void
put_field(Sections *out, Field field)
{
	int64 number;

	if (field.data == NULL)
		put_number(&out->heads, HEAD_NULL);
	else if (is_integer(field, &number))
	{
		put_number(&out->heads, fold_sign(number - out->last_integer)
										<< HEAD_KIND_BITS |
									HEAD_INTEGER);
		out->last_integer = number;
	}
	else if (!put_hex(out, field))
	{
		put_number(&out->heads,
				   (uint64) field.length << HEAD_KIND_BITS | HEAD_BYTES);
		appendBinaryStringInfoNT(&out->bodies, field.data, field.length);
	}
}

static void
put_section(StringInfo out, StringInfo section)
{
	put_number(out, section->len);
	appendBinaryStringInfoNT(out, section->data, section->len);
	pfree(section->data);
}

/* An empty chunk, for values with that many fields. */
Chunk *
pack_begin(int nfields)
{
	Chunk *chunk = palloc0(sizeof(Chunk));

	Assert(nfields >= FIELD_KEY);
	chunk->value.nfields = nfields;
	chunk->sections = palloc0(sizeof(Sections) * nfields);
	initStringInfo(&chunk->numbers);
	for (int i = 0; i < nfields; i++)
	{
		initStringInfo(&chunk->sections[i].heads);
		initStringInfo(&chunk->sections[i].bodies);
	}
	return chunk;
}

/* Add a value, whose ordinal is greater than the last one's. */
void
pack_value(Chunk *chunk, const KeptValue *value)
{
	KeptValue *last = &chunk->value;

	Assert(value->ordinal > last->ordinal && value->nfields == last->nfields);
	put_number(&chunk->numbers, fold_sign(value->ordinal - last->ordinal));
	put_number(&chunk->numbers,
			   fold_sign(value->row_number - last->row_number));
	last->ordinal = value->ordinal;
	last->row_number = value->row_number;
	for (int i = 0; i < value->nfields; i++)
		put_field(&chunk->sections[i], value->fields[i]);
	chunk->count++;
}

/* The chunk's bytes. It takes no more values. */
bytea *
pack_end(Chunk *chunk)
{
	StringInfoData out;

	initStringInfo(&out);
	appendStringInfoSpaces(&out, VARHDRSZ);
	put_number(&out, CHUNK_FORMAT);
	put_number(&out, GetDatabaseEncoding());
	put_number(&out, chunk->count);
	put_number(&out, chunk->value.nfields);
	put_section(&out, &chunk->numbers);
	for (int i = 0; i < chunk->value.nfields; i++)
	{
		put_section(&out, &chunk->sections[i].heads);
		put_section(&out, &chunk->sections[i].bodies);
	}
	SET_VARSIZE(out.data, out.len);
	return (bytea *) out.data;
}

static void
report_corruption(void)
{
	ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
			errmsg("a chunk of kept values is corrupt"));
}

static char *
get_bytes(StringInfo in, uint64 length)
{
	char *bytes = in->data + in->cursor;

	if (length > (uint64) (in->len - in->cursor))
		report_corruption();
	in->cursor += (int) length;
	return bytes;
}

static uint64
get_number(StringInfo in)
{
	uint64 number = 0;

	for (int shift = 0; shift < 64; shift += 7)
	{
		uint8 byte = (uint8) *get_bytes(in, 1);

		number |= (uint64) (byte & 0x7f) << shift;
		if (byte < 0x80)
			return number;
	}
	report_corruption();
	return 0;
}

/* A number of things, each of which takes at least a byte of the chunk. */
static int
get_count(StringInfo in)
{
	uint64 count = get_number(in);

	if (count > (uint64) in->len)
		report_corruption();
	return (int) count;
}

static StringInfoData
get_section(StringInfo in)
{
	int length = get_count(in);

	return (StringInfoData){.data = get_bytes(in, length), .len = length};
}

/* Start reading the bytes of a chunk, which must outlast the result. */
Chunk *
unpack_begin(const bytea *packed)
{
	StringInfoData in = {.data = VARDATA_ANY(packed),
						 .len = (int) VARSIZE_ANY_EXHDR(packed)};
	Chunk *chunk = palloc0(sizeof(Chunk));
	uint64 format = get_number(&in);

	if (format != CHUNK_FORMAT)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("these kept values have unknown format " UINT64_FORMAT,
				   format),
			errhint(
				"If a later version of schemaevo kept them, update to that version."));
	chunk->encoding = (int) get_number(&in);
	chunk->count = get_count(&in);
	chunk->value.nfields = get_count(&in);
	if (!PG_VALID_BE_ENCODING(chunk->encoding) ||
		chunk->value.nfields < FIELD_KEY)
		report_corruption();

	chunk->numbers = get_section(&in);
	chunk->sections = palloc0(sizeof(Sections) * chunk->value.nfields);
	chunk->buffers = palloc(sizeof(StringInfoData) * chunk->value.nfields);
	for (int i = 0; i < chunk->value.nfields; i++)
	{
		chunk->sections[i].heads = get_section(&in);
		chunk->sections[i].bodies = get_section(&in);
		initStringInfo(&chunk->buffers[i]);
	}
	chunk->value.fields = palloc(sizeof(Field) * chunk->value.nfields);
	return chunk;
}

static void
get_hex(StringInfo in, uint64 number, StringInfo buffer)
{
	const char *body = get_bytes(in, number / 2);

	if (number % 2 != 0)
		appendStringInfoString(buffer, "\\x");
	enlargeStringInfo(buffer, (int) number);
	buffer->len +=
		(int) hex_encode(body, number / 2, buffer->data + buffer->len);
	buffer->data[buffer->len] = '\0';
}

static Field
get_field(Sections *in, StringInfo buffer)
{
	uint64 head = get_number(&in->heads);
	uint64 number = head >> HEAD_KIND_BITS;

	resetStringInfo(buffer);
	switch ((HeadKind) (head & HEAD_KIND_MASK))
	{
		case HEAD_NULL:
			return field_of(NULL);
		case HEAD_BYTES:
			appendBinaryStringInfo(buffer, get_bytes(&in->bodies, number),
								   (int) number);
			break;
		case HEAD_INTEGER:
			in->last_integer = add_folded(in->last_integer, number);
			enlargeStringInfo(buffer, MAXINT8LEN);
			buffer->len = pg_lltoa(in->last_integer, buffer->data);
			break;
		case HEAD_HEX:
			get_hex(&in->bodies, number, buffer);
			break;
	}
	return (Field){buffer->data, buffer->len};
}

/*
 * A dump does not convert a chunk to its new database's encoding. Text inside a
 * binary form can't be converted, so that form is left out.
 */
static void
convert_encoding(Chunk *chunk)
{
	MemoryContext old = MemoryContextSwitchTo(GetMemoryChunkContext(chunk));

	for (int i = 0; i < chunk->value.nfields; i++)
	{
		Field *field = &chunk->value.fields[i];

		if (i == FIELD_BINARY)
			*field = field_of(NULL);
		else if (field->data != NULL)
			*field = field_of(
				pg_any_to_server(field->data, field->length, chunk->encoding));
	}
	MemoryContextSwitchTo(old);
}

/* The next value, good until the next call, or NULL. */
KeptValue *
unpack_value(Chunk *chunk)
{
	KeptValue *value = &chunk->value;

	if (chunk->count == 0)
		return NULL;
	chunk->count--;
	value->ordinal = add_folded(value->ordinal, get_number(&chunk->numbers));
	value->row_number =
		add_folded(value->row_number, get_number(&chunk->numbers));
	for (int i = 0; i < value->nfields; i++)
		value->fields[i] = get_field(&chunk->sections[i], &chunk->buffers[i]);
	if (chunk->encoding != GetDatabaseEncoding())
		convert_encoding(chunk);
	return value;
}
