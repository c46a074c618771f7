/*
 * pool.c
 *	  Memory that lasts for one job, so that a long-lived agent does not grow.
 */
#include "postgres_fe.h"

#include "pool.h"

typedef struct Block
{
	struct Block *previous;
	bool is_buffer; /* a StringInfo, whose data has to be freed as well */
	void *memory;
} Block;

static Block *newest = NULL;
static size_t num_blocks = 0;

/* Zeroed. */
void *
pool_alloc(size_t size)
{
	Block *block = pg_malloc0(sizeof(Block));

	block->memory = pg_malloc0(size);
	block->previous = newest;
	newest = block;
	num_blocks++;
	return block->memory;
}

/* The copy is terminated. */
char *
pool_copy(const char *bytes, size_t length)
{
	return memcpy(pool_alloc(length + 1), bytes, length);
}

char *
pool_printf(const char *format, ...)
{
	int saved_errno = errno;
	va_list args;
	size_t size;
	char *text;

	va_start(args, format);
	size = vsnprintf(NULL, 0, format, args) + 1;
	va_end(args);
	text = pool_alloc(size);

	errno = saved_errno; /* for %m */
	va_start(args, format);
	vsnprintf(text, size, format, args);
	va_end(args);
	return text;
}

StringInfo
pool_buffer(void)
{
	StringInfo buffer = pool_new(StringInfoData);

	newest->is_buffer = true;
	initStringInfo(buffer);
	return buffer;
}

size_t
pool_mark(void)
{
	return num_blocks;
}

void
pool_release(size_t mark)
{
	for (; num_blocks > mark; num_blocks--)
	{
		Block *block = newest;

		newest = block->previous;
		if (block->is_buffer)
			pg_free(((StringInfo) block->memory)->data);
		pg_free(block->memory);
		pg_free(block);
	}
}

void
vector_append(Vector *vector, const void *item)
{
	if (vector->length == vector->capacity)
	{
		void **old = vector->items;

		vector->capacity = Max(8, vector->capacity * 2);
		vector->items = pool_alloc(vector->capacity * sizeof(void *));
		if (old != NULL)
			memcpy(vector->items, old, vector->length * sizeof(void *));
	}
	vector->items[vector->length++] = unconstify(void *, item);
}
