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
 * pack.c has the format of a chunk.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/heapam.h"
#include "access/table.h"
#include "access/toast_internals.h"
#include "access/xact.h"
#include "common/pg_lzcompress.h"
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
#include "kept/pack.h"

/* A chunk ends with the value that takes it past this many bytes. */
#define CHUNK_BYTES (128 * 1024)

#define MIN_PERCENT_SAVED 3

/* The text of a larger value does not go into a chunk. */
#define LARGE_VALUE_BYTES ((Size) 16 * 1024 * 1024)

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

struct ChunkWriter
{
	int64 kept_id;
	ReturnSetInfo *result; /* where the rows go, if not to the vault */
	MemoryContext context; /* reset for each chunk */
	Chunk *chunk; /* NULL until it has a value */
	int count;
	int nfields;
	int64 last_ordinal;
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
	Chunk *chunk; /* of that row, or else */
	KeptValue *single; /* its one value, until that is read */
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

/*
 * A server without lz4 tries pglz, and throws its work away unless that saves a
 * quarter. A chunk is read so seldom that less is worth having.
 */
static Datum
compress_chunk(bytea *packed)
{
#ifndef USE_LZ4
	PGLZ_Strategy strategy = *PGLZ_strategy_default;
	int32 size = (int32) (VARSIZE(packed) - VARHDRSZ);
	char *compressed = palloc(VARHDRSZ_COMPRESSED + PGLZ_MAX_OUTPUT(size));
	int32 length;

	strategy.min_comp_rate = MIN_PERCENT_SAVED;
	length = pglz_compress(VARDATA(packed), size,
						   compressed + VARHDRSZ_COMPRESSED, &strategy);
	if (length >= 0)
	{
		SET_VARSIZE_COMPRESSED(compressed, VARHDRSZ_COMPRESSED + length);
		TOAST_COMPRESS_SET_SIZE_AND_COMPRESS_METHOD(compressed, size,
													TOAST_PGLZ_COMPRESSION_ID);
		return PointerGetDatum(compressed);
	}
#endif
	return PointerGetDatum(packed);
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

	if (writer->chunk == NULL)
		return;
	old = MemoryContextSwitchTo(writer->context);
	values[VALUE_KEPT_ID] = Int64GetDatum(writer->kept_id);
	values[VALUE_ORDINAL] = Int64GetDatum(writer->last_ordinal);
	values[VALUE_ROW_KEY] = PointerGetDatum(construct_empty_array(TEXTOID));
	values[VALUE_COUNT] = Int32GetDatum(writer->count);
	values[VALUE_CHUNK] = compress_chunk(pack_end(writer->chunk));
	if (large != NULL)
	{
		values[VALUE_ROW_KEY] = chunk_row_key(large);
		values[VALUE_OLD] =
			field_to_datum(large->fields[FIELD_OLD], &nulls[VALUE_OLD]);
		values[VALUE_NEW] =
			field_to_datum(large->fields[FIELD_NEW], &nulls[VALUE_NEW]);
		nulls[VALUE_COUNT] = true;
	}

	if (writer->result != NULL)
		tuplestore_putvalues(writer->result->setResult, writer->result->setDesc,
							 values, nulls);
	else
	{
		store_check_version();
		store_insert_undecoded("_kept_value", "_kept_value_pkey", VALUE_NATTS,
							   values, nulls);
	}

	MemoryContextSwitchTo(old);
	MemoryContextReset(writer->context);
	writer->chunk = NULL;
	writer->count = 0;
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

/* The same, but the rows that the vault would get are a function's result. */
ChunkWriter *
chunk_begin_return(int64 kept_id, ReturnSetInfo *result)
{
	ChunkWriter *writer = chunk_begin_write(kept_id);

	if (result->setDesc->natts != VALUE_NATTS)
		store_mismatch("_kept_value");
	writer->result = result;
	return writer;
}

static void
put_value(ChunkWriter *writer, const KeptValue *value)
{
	if (writer->chunk == NULL)
	{
		MemoryContext old = MemoryContextSwitchTo(writer->context);

		writer->chunk = pack_begin(value->nfields);
		writer->nfields = value->nfields;
		MemoryContextSwitchTo(old);
	}
	pack_value(writer->chunk, value);
	writer->count++;
	writer->last_ordinal = value->ordinal;
}

/* Add a value, whose ordinal is greater than the last one's. */
void
chunk_write(ChunkWriter *writer, const KeptValue *value)
{
	Size bytes = 0;

	Assert(value->ordinal > writer->last_ordinal);
	for (int i = 0; i < value->nfields; i++)
		bytes += value->fields[i].length + 1;
	if (writer->bytes >= CHUNK_BYTES || bytes > LARGE_VALUE_BYTES ||
		writer->nfields != value->nfields)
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

/* chunk_write() as a ValueTaker. */
void
chunk_take(const KeptValue *value, void *writer)
{
	chunk_write(writer, value);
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

/* The value of a row with no count. "rest" is from its chunk, or NULL. */
static KeptValue *
read_single_value(const KeptValue *rest, const Datum *values, const bool *nulls)
{
	KeptValue *value = palloc(sizeof(KeptValue));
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
	if (rest != NULL)
		value->fields[FIELD_BINARY] = rest->fields[FIELD_BINARY];
	value->fields[FIELD_NEW] =
		field_from_datum(values[VALUE_NEW], nulls[VALUE_NEW]);
	for (int i = 0; i < key_length; i++)
		value->fields[FIELD_KEY + i] = field_from_datum(key[i], key_nulls[i]);
	return value;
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
	reader->chunk = nulls[VALUE_CHUNK] ?
						NULL :
						unpack_begin(DatumGetByteaPP(values[VALUE_CHUNK]));
	reader->single = NULL;
	if (nulls[VALUE_COUNT])
		reader->single = read_single_value(
			reader->chunk ? unpack_value(reader->chunk) : NULL, values, nulls);
	MemoryContextSwitchTo(old);
	return true;
}

/* The next value of the present row, or NULL. */
static KeptValue *
next_value(ChunkReader *reader)
{
	KeptValue *single = reader->single;

	reader->single = NULL;
	if (single != NULL || reader->chunk == NULL)
		return single;
	return unpack_value(reader->chunk);
}

/*
 * Start reading those of an entry's values whose ordinals are past "after". It
 * gives only those that are in the vault; see deferred.h for the rest.
 */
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
