/*
 * empty_copy.h
 *	  Recognizes a retired column that a table has only for its shape's sake.
 */
#ifndef SCHEMAEVO_EMPTY_COPY_H
#define SCHEMAEVO_EMPTY_COPY_H

extern bool empty_copy_is(Oid relid, const char *column);

#endif /* SCHEMAEVO_EMPTY_COPY_H */
