/*
 * pack.h
 *	  The format of a chunk of kept values, for chunk.c.
 */
#ifndef SCHEMAEVO_PACK_H
#define SCHEMAEVO_PACK_H

#include "kept/chunk.h"

/* A chunk that is being written or read, in the context that it began in. */
typedef struct Chunk Chunk;

extern Chunk *pack_begin(int nfields);
extern void pack_value(Chunk *chunk, const KeptValue *value);
extern bytea *pack_end(Chunk *chunk);

extern Chunk *unpack_begin(const bytea *packed);
extern KeptValue *unpack_value(Chunk *chunk);

#endif /* SCHEMAEVO_PACK_H */
