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

/* How a type is built. Fields that do not apply are zero. */
typedef struct TypeShape
{
	char kind; /* as pg_type.typtype */
	Oid element; /* of an array */
	Oid base; /* of a domain */
	int32 base_typmod;
	Oid relid; /* of a composite */
	Oid collation;
} TypeShape;

typedef enum DefaultKind
{
	DEFAULT_NONE,
	DEFAULT_STABLE, /* one value serves every existing row */
	DEFAULT_VOLATILE
} DefaultKind;

extern TypeRef type_get(Oid oid, int32 typmod);
extern TypeRef type_find(const TypeName *name);
extern TypeRef type_base(TypeRef type);
extern Oid type_innermost(Oid oid);
extern bool type_has_constraints(Oid oid);
extern Oid type_default_opclass(TypeRef type, Oid method);
extern TypeRelation type_compare(TypeRef from, TypeRef to);

#endif /* SCHEMAEVO_TYPES_H */
