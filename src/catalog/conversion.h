/*
 * conversion.h
 *	  The expression that a change of type computes for each row.
 */
#ifndef SCHEMAEVO_CONVERSION_H
#define SCHEMAEVO_CONVERSION_H

#include "utils/relcache.h"

#include "catalog/table.h"

typedef struct Conversion
{
	const char *table; /* the name that the expression knows the table by */
	const char *column;
	TypeRef from;
	TypeRef to;
	Node *raw; /* USING or the new generation expression, or NULL */
	bool is_plain; /* no more than the column, or its cast to the new type */
} Conversion;

extern Conversion *conversion_make(const Table *table, const Column *column,
								   TypeRef to, Node *raw);
extern Node *conversion_expression(const Conversion *conversion, Relation rel,
								   AttrNumber attnum);
extern bool conversion_rewrites(const Conversion *conversion);
extern char *conversion_deparse(Node *expression, const Table *table);

#endif /* SCHEMAEVO_CONVERSION_H */
