/*
 * chunk.c
 *	  Writes and reads an entry's values in the vault.
 *
 * A row of schemaevo._kept_value holds a chunk of values, which the server
 * compresses, under the last of their ordinals. It is inserted so that logical
 * decoding skips it, and is never updated.
 *
 * A row with no count holds one value's text in columns of its own, which is
 * how version 0.1.0 wrote them. A large value is still written so, with the
 * rest of it in the chunk: a dump doubles a bytea, and fails on a row of 1 GB.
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

#include "access/genam.h"
#include "access/heapam.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/index.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "util/compat.h"
#include "util/store.h"
#include "kept/chunk.h"

#define CHUNK_FORMAT 1

/* A chunk ends with the value that takes it past this many bytes. */
#define CHUNK_BYTES (128 * 1024)

/* The text of a larger value does not go into a chunk. */
#define LARGE_VALUE_BYTES ((Size) 16 * 1024 * 1024)

#define MAX_NUMBER_BYTES 10

/* The difference of two such integers still fits in a head. */
#define MAX_INTEGER_DIGITS 18

/* The columns of schemaevo._kept_value. The first two are its key. */
enum
{
	VALUE_KEPT_ID,
	VALUE_ORDINAL,
	VALUE_ROW_KEY,
	VALUE_OLD,
	VALUE_NEW,
	VALUE_COUNT,
	VALUE_CHUNK,
	VALUE_NATTS
};

typedef enum HeadKind
{
	HEAD_NULL,
	HEAD_BYTES, /* the number is the length of the body */
	HEAD_INTEGER /* the text is an integer: this much more than the last */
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

/* A chunk that is being written or read. */
typedef struct Chunk
{
	int count; /* of the values written, or of those left to read */
	int nfields;
	int64 last_ordinal;
	int64 last_row_number;
	StringInfoData numbers;
	Sections *sections;
} Chunk;

struct ChunkWriter
{
	int64 kept_id;
	MemoryContext context; /* reset for each chunk */
	Chunk chunk;
	Size bytes;
};

struct ChunkReader
{
	Relation rel;
	Relation index;
	Snapshot snapshot;
	SysScanDesc scan;
	HeapTuple row;
	int64 rows_passed; /* unread, on the way to that one */
	int64 after;
	MemoryContext context; /* reset for each row */
	Chunk chunk;
	bool is_packed;
	int encoding;
	StringInfoData *buffers; /* for each field of the value */
	KeptValue value;
};

/* A field as a text or a bytea. */
Datum
field_to_datum(Field field, bool *isnull)
{
	*isnull = field.data == NULL;
	if (*isnull)
		return (Datum) 0;
	return PointerGetDatum(cstring_to_text_with_len(field.data, field.length));
}

/* A copy of a text or a bytea as a field. */
Field
field_from_datum(Datum datum, bool isnull)
{
	text *bytes;

	if (isnull)
		return field_of(NULL);
	bytes = DatumGetTextPP(datum);
	return (Field){text_to_cstring(bytes), (int) VARSIZE_ANY_EXHDR(bytes)};
}

/* A value's row key as a text[]. */
Datum
chunk_row_key(const KeptValue *value)
{
	int count = value->nfields - FIELD_KEY;
	Datum *key = palloc(sizeof(Datum) * count);
	bool *nulls = palloc(sizeof(bool) * count);

	for (int i = 0; i < count; i++)
		key[i] = field_to_datum(value->fields[FIELD_KEY + i], &nulls[i]);
	return PointerGetDatum(construct_md_array(
		key, nulls, 1, &count, (int[]){1}, TEXTOID, -1, false, TYPALIGN_INT));
}

static Relation
open_values(LOCKMODE mode)
{
	Relation rel;

	store_check_version();
	rel = table_open(store_relid("_kept_value"), mode);
	if (RelationGetNumberOfAttributes(rel) != VALUE_NATTS)
		store_mismatch("_kept_value");
	return rel;
}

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
	else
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

static bytea *
pack_chunk(Chunk *chunk)
{
	StringInfoData out;

	initStringInfo(&out);
	appendStringInfoSpaces(&out, VARHDRSZ);
	put_number(&out, CHUNK_FORMAT);
	put_number(&out, GetDatabaseEncoding());
	put_number(&out, chunk->count);
	put_number(&out, chunk->nfields);
	put_section(&out, &chunk->numbers);
	for (int i = 0; i < chunk->nfields; i++)
	{
		put_section(&out, &chunk->sections[i].heads);
		put_section(&out, &chunk->sections[i].bodies);
	}
	SET_VARSIZE(out.data, out.len);
	return (bytea *) out.data;
}

/*
 * Insert the chunk, if it has any values, and start afresh. "large" is NULL, or
 * has the text of its only value.
 */
static void
flush_chunk(ChunkWriter *writer, const KeptValue *large)
{
	Datum values[VALUE_NATTS] = {0};
	bool nulls[VALUE_NATTS] = {[VALUE_OLD] = true, [VALUE_NEW] = true};
	MemoryContext old;
	Relation rel;
	Relation index;
	HeapTuple tuple;

	if (writer->chunk.count == 0)
		return;
	old = MemoryContextSwitchTo(writer->context);
	values[VALUE_KEPT_ID] = Int64GetDatum(writer->kept_id);
	values[VALUE_ORDINAL] = Int64GetDatum(writer->chunk.last_ordinal);
	values[VALUE_ROW_KEY] = PointerGetDatum(construct_empty_array(TEXTOID));
	values[VALUE_COUNT] = Int32GetDatum(writer->chunk.count);
	values[VALUE_CHUNK] = PointerGetDatum(pack_chunk(&writer->chunk));
	if (large != NULL)
	{
		values[VALUE_ROW_KEY] = chunk_row_key(large);
		values[VALUE_OLD] =
			field_to_datum(large->fields[FIELD_OLD], &nulls[VALUE_OLD]);
		values[VALUE_NEW] =
			field_to_datum(large->fields[FIELD_NEW], &nulls[VALUE_NEW]);
		nulls[VALUE_COUNT] = true;
	}

	rel = open_values(RowExclusiveLock);
	index = index_open(store_relid("_kept_value_pkey"), RowExclusiveLock);
	tuple = heap_form_tuple(RelationGetDescr(rel), values, nulls);
	heap_insert(rel, tuple, GetCurrentCommandId(true), HEAP_INSERT_NO_LOGICAL,
				NULL);
	index_insert(index, values, nulls, &tuple->t_self, rel, UNIQUE_CHECK_YES,
				 false, BuildIndexInfo(index));
	index_close(index, NoLock);
	table_close(rel, NoLock);

	MemoryContextSwitchTo(old);
	MemoryContextReset(writer->context);
	writer->chunk = (Chunk){0};
	writer->bytes = 0;
}

/* Start adding values to an entry. */
ChunkWriter *
chunk_begin_write(int64 kept_id)
{
	ChunkWriter *writer = palloc0(sizeof(ChunkWriter));

	writer->kept_id = kept_id;
	writer->context = AllocSetContextCreate(
		CurrentMemoryContext, "schemaevo chunk", ALLOCSET_DEFAULT_SIZES);
	return writer;
}

static void
start_chunk(ChunkWriter *writer, int nfields)
{
	MemoryContext old = MemoryContextSwitchTo(writer->context);
	Chunk *chunk = &writer->chunk;

	chunk->nfields = nfields;
	chunk->sections = palloc0(sizeof(Sections) * nfields);
	initStringInfo(&chunk->numbers);
	for (int i = 0; i < nfields; i++)
	{
		initStringInfo(&chunk->sections[i].heads);
		initStringInfo(&chunk->sections[i].bodies);
	}
	MemoryContextSwitchTo(old);
}

static void
put_value(ChunkWriter *writer, const KeptValue *value)
{
	Chunk *chunk = &writer->chunk;

	if (chunk->count++ == 0)
		start_chunk(writer, value->nfields);

	put_number(&chunk->numbers,
			   fold_sign(value->ordinal - chunk->last_ordinal));
	put_number(&chunk->numbers,
			   fold_sign(value->row_number - chunk->last_row_number));
	chunk->last_ordinal = value->ordinal;
	chunk->last_row_number = value->row_number;
	for (int i = 0; i < value->nfields; i++)
		put_field(&chunk->sections[i], value->fields[i]);
}

/* Add a value, whose ordinal is greater than the last one's. */
void
chunk_write(ChunkWriter *writer, const KeptValue *value)
{
	Size bytes = 0;

	Assert(value->ordinal > writer->chunk.last_ordinal &&
		   value->nfields >= FIELD_KEY);
	for (int i = 0; i < value->nfields; i++)
		bytes += value->fields[i].length + 1;
	if (writer->bytes >= CHUNK_BYTES || bytes > LARGE_VALUE_BYTES ||
		writer->chunk.nfields != value->nfields)
		flush_chunk(writer, NULL);

	if (bytes > LARGE_VALUE_BYTES)
	{
		Field rest[FIELD_KEY] = {[FIELD_BINARY] = value->fields[FIELD_BINARY]};

		put_value(writer, &(KeptValue){value->ordinal, value->row_number,
									   FIELD_KEY, rest});
		flush_chunk(writer, value);
		return;
	}
	put_value(writer, value);
	writer->bytes += bytes;
}

/* Store what is left, and make all of it visible. */
void
chunk_end_write(ChunkWriter *writer)
{
	flush_chunk(writer, NULL);
	MemoryContextDelete(writer->context);
	pfree(writer);
	CommandCounterIncrement();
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

static void
unpack_chunk(ChunkReader *reader, const bytea *packed)
{
	StringInfoData in = {.data = VARDATA_ANY(packed),
						 .len = (int) VARSIZE_ANY_EXHDR(packed)};
	Chunk *chunk = &reader->chunk;
	uint64 format = get_number(&in);

	if (format != CHUNK_FORMAT)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("these kept values have unknown format " UINT64_FORMAT,
				   format),
			errhint(
				"If a later version of schemaevo kept them, update to that version."));
	reader->encoding = (int) get_number(&in);
	chunk->count = get_count(&in);
	chunk->nfields = get_count(&in);
	if (!PG_VALID_BE_ENCODING(reader->encoding) || chunk->nfields < FIELD_KEY)
		report_corruption();

	chunk->numbers = get_section(&in);
	chunk->sections = palloc0(sizeof(Sections) * chunk->nfields);
	reader->buffers = palloc(sizeof(StringInfoData) * chunk->nfields);
	for (int i = 0; i < chunk->nfields; i++)
	{
		chunk->sections[i].heads = get_section(&in);
		chunk->sections[i].bodies = get_section(&in);
		initStringInfo(&reader->buffers[i]);
	}
	reader->value.nfields = chunk->nfields;
	reader->value.fields = palloc(sizeof(Field) * chunk->nfields);
}

static KeptValue *next_value(ChunkReader *reader);

static void
read_single_value(ChunkReader *reader, const Datum *values, const bool *nulls)
{
	KeptValue *value = &reader->value;
	KeptValue *rest = next_value(reader);
	Field binary = rest ? rest->fields[FIELD_BINARY] : field_of(NULL);
	Datum *key;
	bool *key_nulls;
	int key_length;

	deconstruct_array(DatumGetArrayTypeP(values[VALUE_ROW_KEY]), TEXTOID, -1,
					  false, TYPALIGN_INT, &key, &key_nulls, &key_length);
	value->ordinal = DatumGetInt64(values[VALUE_ORDINAL]);
	value->row_number = rest ? rest->row_number : ROW_NUMBER_UNKNOWN;
	value->nfields = FIELD_KEY + key_length;
	value->fields = palloc0(sizeof(Field) * value->nfields);
	value->fields[FIELD_OLD] =
		field_from_datum(values[VALUE_OLD], nulls[VALUE_OLD]);
	value->fields[FIELD_BINARY] = binary;
	value->fields[FIELD_NEW] =
		field_from_datum(values[VALUE_NEW], nulls[VALUE_NEW]);
	for (int i = 0; i < key_length; i++)
		value->fields[FIELD_KEY + i] = field_from_datum(key[i], key_nulls[i]);
	reader->chunk.count = 1;
	reader->is_packed = false;
}

/* Move to the next row that has an ordinal of at least "least", if any. */
static bool
next_row(ChunkReader *reader, int64 least)
{
	Datum values[VALUE_NATTS];
	bool nulls[VALUE_NATTS];
	MemoryContext old;

	reader->rows_passed = -1;
	do
	{
		CHECK_FOR_INTERRUPTS();
		reader->rows_passed++;
		reader->row =
			systable_getnext_ordered(reader->scan, ForwardScanDirection);
		if (reader->row == NULL)
			return false;
		heap_deform_tuple(reader->row, RelationGetDescr(reader->rel), values,
						  nulls);
	} while (DatumGetInt64(values[VALUE_ORDINAL]) < least);

	MemoryContextReset(reader->context);
	old = MemoryContextSwitchTo(reader->context);
	reader->chunk = (Chunk){0};
	reader->is_packed = !nulls[VALUE_CHUNK];
	if (reader->is_packed)
		unpack_chunk(reader, DatumGetByteaPP(values[VALUE_CHUNK]));
	if (nulls[VALUE_COUNT] || nulls[VALUE_CHUNK])
		read_single_value(reader, values, nulls);
	MemoryContextSwitchTo(old);
	return true;
}

static Field
get_field(Sections *in, StringInfo buffer)
{
	uint64 head = get_number(&in->heads);
	uint64 number = head >> HEAD_KIND_BITS;

	resetStringInfo(buffer);
	switch (head & HEAD_KIND_MASK)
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
		default:
			report_corruption();
	}
	return (Field){buffer->data, buffer->len};
}

/*
 * A dump does not convert a chunk to its new database's encoding. Text inside a
 * binary form can't be converted, so that form is left out.
 */
static void
convert_encoding(ChunkReader *reader)
{
	MemoryContext old = MemoryContextSwitchTo(reader->context);

	for (int i = 0; i < reader->value.nfields; i++)
	{
		Field *field = &reader->value.fields[i];

		if (i == FIELD_BINARY)
			*field = field_of(NULL);
		else if (field->data != NULL)
			*field = field_of(
				pg_any_to_server(field->data, field->length, reader->encoding));
	}
	MemoryContextSwitchTo(old);
}

/* The next value of the present row, or NULL. */
static KeptValue *
next_value(ChunkReader *reader)
{
	Chunk *chunk = &reader->chunk;
	KeptValue *value = &reader->value;

	if (chunk->count == 0)
		return NULL;
	chunk->count--;
	if (!reader->is_packed)
		return value;

	value->ordinal = chunk->last_ordinal =
		add_folded(chunk->last_ordinal, get_number(&chunk->numbers));
	value->row_number = chunk->last_row_number =
		add_folded(chunk->last_row_number, get_number(&chunk->numbers));
	for (int i = 0; i < chunk->nfields; i++)
		value->fields[i] = get_field(&chunk->sections[i], &reader->buffers[i]);
	if (reader->encoding != GetDatabaseEncoding())
		convert_encoding(reader);
	return value;
}

/* Start reading those of an entry's values whose ordinals are past "after". */
ChunkReader *
chunk_begin_read(int64 kept_id, int64 after, Snapshot snapshot)
{
	ChunkReader *reader = palloc0(sizeof(ChunkReader));
	ScanKeyData keys[2];

	ScanKeyInit(&keys[0], VALUE_KEPT_ID + 1, BTEqualStrategyNumber, F_INT8EQ,
				Int64GetDatum(kept_id));
	ScanKeyInit(&keys[1], VALUE_ORDINAL + 1, BTGreaterStrategyNumber, F_INT8GT,
				Int64GetDatum(after));
	reader->snapshot = RegisterSnapshot(snapshot);
	reader->rel = open_values(AccessShareLock);
	reader->index =
		index_open(store_relid("_kept_value_pkey"), AccessShareLock);
	reader->scan = systable_beginscan_ordered(
		reader->rel, reader->index, reader->snapshot, lengthof(keys), keys);
	reader->after = after;
	reader->context = AllocSetContextCreate(
		CurrentMemoryContext, "schemaevo chunk", ALLOCSET_DEFAULT_SIZES);
	return reader;
}

/* The next value, good until the next call. NULL is the last result. */
KeptValue *
chunk_read(ChunkReader *reader)
{
	for (;;)
	{
		KeptValue *value = next_value(reader);

		if (value != NULL && value->ordinal > reader->after)
			return value;
		if (value == NULL && !next_row(reader, 0))
			return NULL;
	}
}

/* Stop reading. */
void
chunk_end_read(ChunkReader *reader)
{
	systable_endscan_ordered(reader->scan);
	index_close(reader->index, NoLock);
	table_close(reader->rel, NoLock);
	UnregisterSnapshot(reader->snapshot);
	MemoryContextDelete(reader->context);
	pfree(reader);
}

/*
 * Pass some of an entry's values through an editor, in the order of their
 * ordinals. Only the chunks that have one are written again. An ordinal that
 * the entry lacks is passed too, as a value with no fields, and its result is
 * ignored. Returns the number of values that were found.
 */
int64
chunk_edit(int64 kept_id, NextEdit next, ValueEditor editor, void *argument)
{
	ChunkWriter *writer;
	ChunkReader *reader;
	int64 found = 0;

	if (next(argument) == 0)
		return 0;

	/* Others wait for this, and fail if their snapshot is older. */
	store_query(
		"UPDATE schemaevo._kept SET value_bytes = NULL WHERE id = $1::bigint",
		1, store_id_text(kept_id));
	table_close(open_values(RowExclusiveLock), NoLock);
	writer = chunk_begin_write(kept_id);
	reader = chunk_begin_read(kept_id, next(argument) - 1, GetLatestSnapshot());
	while (next(argument) != 0 && next_row(reader, next(argument)))
	{
		KeptValue *value;

		/* A chunk may not span the rows that are left as they are. */
		if (reader->rows_passed > 0)
			flush_chunk(writer, NULL);
		simple_heap_delete(reader->rel, &reader->row->t_self);
		while ((value = next_value(reader)) != NULL)
		{
			bool is_edited;

			while (next(argument) != 0 && next(argument) < value->ordinal)
				(void) editor(&(KeptValue){0}, argument);
			is_edited = next(argument) == value->ordinal;
			found += is_edited;
			if (!is_edited || editor(value, argument))
				chunk_write(writer, value);
		}
	}
	chunk_end_read(reader);
	chunk_end_write(writer);
	return found;
}

/* Delete all of an entry's values. */
void
chunk_delete_all(int64 kept_id)
{
	store_query("DELETE FROM schemaevo._kept_value WHERE kept_id = $1::bigint",
				1, store_id_text(kept_id));
}
