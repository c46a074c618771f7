/*
 * chunk.h
 *	  Writes and reads an entry's values in the vault.
 */
#ifndef SCHEMAEVO_CHUNK_H
#define SCHEMAEVO_CHUNK_H

#include "nodes/execnodes.h"
#include "utils/snapshot.h"

/* "data" is NULL for SQL's NULL. A reader ends it with a zero byte. */
typedef struct Field
{
	const char *data;
	int length;
} Field;

/* The fields of a KeptValue. All but FIELD_BINARY are text. */
enum
{
	FIELD_OLD,
	FIELD_BINARY, /* of the old value, if its text is not enough; see form.c */
	FIELD_NEW, /* what a conversion made of it */
	FIELD_KEY /* and one more for each further column of the row's key */
};

/* Values of KeptValue.row_number that are not one. */
#define ROW_NUMBER_UNKNOWN 0
#define ROW_NUMBER_REPLACED (-1) /* another row has been seen with its key */

typedef struct KeptValue
{
	int64 ordinal; /* identifies it within its entry, for good */
	int64 row_number; /* of its row in a scan of the table, from 1 */
	int nfields;
	Field *fields;
} KeptValue;

typedef struct ChunkWriter ChunkWriter;
typedef struct ChunkReader ChunkReader;

/* Takes a value, which is good until it returns. */
typedef void (*ValueTaker)(const KeptValue *value, void *argument);

/* Changes a value in place. Returns false to delete it. */
typedef bool (*ValueEditor)(KeptValue *value, void *argument);

/* The least ordinal that the editor has yet to get, or 0 if there is none. */
typedef int64 (*NextEdit)(void *argument);

static inline Field
field_of(const char *text)
{
	return (Field){text, text ? (int) strlen(text) : 0};
}

extern Datum field_to_datum(Field field, bool *isnull);
extern Field field_from_datum(Datum datum, bool isnull);
extern Datum chunk_row_key(const KeptValue *value);

extern ChunkWriter *chunk_begin_write(int64 kept_id);
extern ChunkWriter *chunk_begin_return(int64 kept_id, ReturnSetInfo *result);
extern void chunk_write(ChunkWriter *writer, const KeptValue *value);
extern void chunk_take(const KeptValue *value, void *writer);
extern void chunk_end_write(ChunkWriter *writer);

extern ChunkReader *chunk_begin_read(int64 kept_id, int64 after,
									 Snapshot snapshot);
extern KeptValue *chunk_read(ChunkReader *reader);
extern void chunk_end_read(ChunkReader *reader);

extern int64 chunk_edit(int64 kept_id, NextEdit next, ValueEditor editor,
						void *argument);
extern void chunk_delete_all(int64 kept_id);

#endif /* SCHEMAEVO_CHUNK_H */
