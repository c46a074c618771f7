/*
 * pool.h
 *	  Memory that lasts for one job, so that a long-lived agent does not grow.
 */
#ifndef AGENT_POOL_H
#define AGENT_POOL_H

#include "lib/stringinfo.h"

/* A growing array of pointers. All zeroes is an empty one. */
typedef struct Vector
{
	void **items;
	int length;
	int capacity;
} Vector;

#define pool_new(type) ((type *) pool_alloc(sizeof(type)))

extern void *pool_alloc(size_t size);
extern char *pool_copy(const char *bytes, size_t length);
extern char *pool_printf(const char *format, ...) pg_attribute_printf(1, 2);
extern StringInfo pool_buffer(void);

extern size_t pool_mark(void);
extern void pool_release(size_t mark);

extern void vector_append(Vector *vector, const void *item);

#endif /* AGENT_POOL_H */
