/*
 * types.h
 *	  The type lattice: whether a change of type keeps every value.
 */
#ifndef SCHEMAEVO_TYPES_H
#define SCHEMAEVO_TYPES_H

#include "nodes/parsenodes.h"

typedef struct TypeRef
{
	Oid oid;
	int32 typmod;
	char *name; /* means the same under any search path */
} TypeRef;

typedef enum TypeRelation
{
	TYPE_SAME,
	TYPE_WIDER,
	TYPE_NARROWER,
	TYPE_OTHER_FAMILY
} TypeRelation;

extern TypeRef type_get(Oid oid, int32 typmod);

/* Raises the server's own error for a type that does not exist. */
extern TypeRef type_find(const TypeName *name);

extern TypeRelation type_compare(TypeRef from, TypeRef to);

/* Whether it is a domain with a constraint, at any level. Runs no code. */
extern bool type_has_constraints(Oid oid);

/* The type that a domain is declared over, at the bottom; or itself. */
extern TypeRef type_base(TypeRef type);

/* Whether a script that is being explained has made it up. */
extern bool type_is_invented(Oid oid);

/* What a type comes to under its domains and arrays. */
extern Oid type_innermost(Oid oid);

#endif /* SCHEMAEVO_TYPES_H */
