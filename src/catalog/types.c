/*
 * types.c
 *	  The type lattice: whether a change of type keeps every value.
 *
 * Widening is a closed list, which docs/policy.md prints. A pair that is not
 * proved exact here is a narrowing.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "commands/defrem.h"
#include "utils/builtins.h"
#include "utils/datetime.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"

#include "util/compat.h"
#include "catalog/overlay.h"
#include "catalog/types.h"

#define UNBOUNDED PG_INT32_MAX

typedef enum TypeFamily
{
	FAMILY_OWN, /* a type that is alone in its family */
	FAMILY_NUMBER,
	FAMILY_STRING,
	FAMILY_BITS,
	FAMILY_IP_ADDRESS,
	FAMILY_MAC_ADDRESS
} TypeFamily;

PG_FUNCTION_INFO_V1(schemaevo_holds_all_of);

static Oid
element_of(Oid oid)
{
	return current_catalog->type_shape(oid).element;
}

/* A type with its name. The OID need not exist. */
TypeRef
type_get(Oid oid, int32 typmod)
{
	return (TypeRef){oid, typmod, current_catalog->type_name(oid, typmod)};
}

/*
 * The type that a name stands for. Raises the server's error if there is none.
 */
TypeRef
type_find(const TypeName *name)
{
	int32 typmod;
	Oid oid = current_catalog->find_type(name, &typmod);

	return type_get(oid, typmod);
}

/* Steps from a domain to the type that it is declared over. */
static bool
step_below_domain(TypeRef *type)
{
	TypeShape shape = current_catalog->type_shape(type->oid);

	if (shape.kind != TYPTYPE_DOMAIN)
		return false;
	type->oid = shape.base;
	type->typmod = shape.base_typmod;
	return true;
}

/*
 * The type that is under all of a domain's levels, or the type itself. The name
 * in the result is still that of the argument.
 */
TypeRef
type_base(TypeRef type)
{
	while (step_below_domain(&type))
		;
	return type;
}

/*
 * Whether a type is a domain with a constraint at any level. It runs no code,
 * where DomainHasConstraints() would plan them and call the functions in them.
 */
bool
type_has_constraints(Oid oid)
{
	TypeRef type = {.oid = oid};

	for (; step_below_domain(&type); oid = type.oid)
		if (current_catalog->domain_has_constraints(oid))
			return true;
	return false;
}

/* What a type comes to under all its domains and arrays. */
Oid
type_innermost(Oid oid)
{
	TypeRef type = {.oid = oid};

	for (;;)
	{
		Oid element = element_of(type.oid);

		if (OidIsValid(element))
			type.oid = element;
		else if (!step_below_domain(&type))
			return type.oid;
	}
}

static TypeFamily
family_of(Oid type)
{
	switch (type)
	{
		case INT2OID:
		case INT4OID:
		case INT8OID:
		case FLOAT4OID:
		case FLOAT8OID:
		case NUMERICOID:
			return FAMILY_NUMBER;
		case TEXTOID:
		case VARCHAROID:
		case BPCHAROID:
		case NAMEOID:
			return FAMILY_STRING;
		case BITOID:
		case VARBITOID:
			return FAMILY_BITS;
		case INETOID:
		case CIDROID:
			return FAMILY_IP_ADDRESS;
		case MACADDROID:
		case MACADDR8OID:
			return FAMILY_MAC_ADDRESS;
		default:
			return FAMILY_OWN;
	}
}

/* The decimal digits that an exact number has on each side of its point. */
typedef struct Digits
{
	int whole;
	int scale;
} Digits;

static Digits
digits_of(TypeRef type)
{
	int precision;
	int scale;

	if (type.oid != NUMERICOID)
		return (Digits){type.oid == INT2OID ? 5 :
						type.oid == INT4OID ? 10 :
											  19,
						0};
	if (type.typmod < VARHDRSZ)
		return (Digits){UNBOUNDED, UNBOUNDED};

	/* The scale is a signed field of 11 bits, below the precision. */
	precision = (type.typmod - VARHDRSZ) >> 16;
	scale = (type.typmod - VARHDRSZ) & 0x7ff;
	if (scale >= 0x400)
		scale -= 0x800;
	return (Digits){precision - scale, scale};
}

/*
 * No numeric fits an integer, which has no NaN, or a float, which is binary.
 * No float fits a numeric, since that cast keeps only 15 digits.
 */
static bool
number_fits(TypeRef from, TypeRef to)
{
	switch (to.oid)
	{
		case INT4OID:
		case FLOAT4OID:
			return from.oid == INT2OID;
		case INT8OID:
			return from.oid == INT2OID || from.oid == INT4OID;
		case FLOAT8OID:
			return from.oid == INT2OID || from.oid == INT4OID ||
				   from.oid == FLOAT4OID;
		case NUMERICOID:
			return from.oid != FLOAT4OID && from.oid != FLOAT8OID &&
				   digits_of(to).whole >= digits_of(from).whole &&
				   digits_of(to).scale >= digits_of(from).scale;
		default:
			return false;
	}
}

static int32
length_of(TypeRef type)
{
	if (type.oid == NAMEOID)
		return NAMEDATALEN - 1;
	if (type.typmod < 0)
		return UNBOUNDED;
	return family_of(type.oid) == FAMILY_STRING ? type.typmod - VARHDRSZ :
												  type.typmod;
}

/*
 * Trailing spaces mean nothing in character(n), and something in the others.
 * Without a length, bpchar stores them and its casts remove them. A name is
 * limited in bytes, not characters.
 */
static bool
string_fits(TypeRef from, TypeRef to)
{
	if (to.oid == NAMEOID || (to.oid == BPCHAROID && from.oid != BPCHAROID) ||
		(from.oid == BPCHAROID && from.typmod < 0))
		return false;
	return length_of(to) >= length_of(from);
}

static int
precision_of(int32 typmod)
{
	return typmod < 0 ? MAX_TIMESTAMP_PRECISION :
						Min(typmod, MAX_TIMESTAMP_PRECISION);
}

/* Only an interval's finest field limits it. Finer gives a higher number. */
static int
interval_resolution(int32 typmod)
{
	static const int fields[] = {YEAR, MONTH, DAY, HOUR, MINUTE, SECOND};
	int finest = lengthof(fields) - 1;

	if (typmod < 0)
		return finest + MAX_INTERVAL_PRECISION;
	while (finest > 0 &&
		   (INTERVAL_RANGE(typmod) & INTERVAL_MASK(fields[finest])) == 0)
		finest--;
	if (fields[finest] != SECOND)
		return finest;
	return finest + precision_of(INTERVAL_PRECISION(typmod));
}

static bool
modifier_fits(Oid type, int32 from, int32 to)
{
	switch (type)
	{
		case TIMEOID:
		case TIMETZOID:
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
			return precision_of(to) >= precision_of(from);
		case INTERVALOID:
			return interval_resolution(to) >= interval_resolution(from);
		default:
			return to < 0;
	}
}

static bool
base_fits(TypeRef from, TypeRef to)
{
	switch (family_of(from.oid))
	{
		case FAMILY_NUMBER:
			return number_fits(from, to);
		case FAMILY_STRING:
			return string_fits(from, to);
		case FAMILY_BITS:
			return to.oid == VARBITOID ? length_of(to) >= length_of(from) :
										 to.typmod < 0;
		case FAMILY_IP_ADDRESS:
			return to.oid == INETOID;
		case FAMILY_MAC_ADDRESS:
			return to.oid == MACADDR8OID;
		default:
			return modifier_fits(from.oid, from.typmod, to.typmod);
	}
}

static bool
is_declared_over(TypeRef type, Oid domain)
{
	while (step_below_domain(&type))
		if (type.oid == domain)
			return true;
	return false;
}

/*
 * How "to" stands to "from". TYPE_WIDER means that it holds every value
 * exactly, and TYPE_NARROWER that it is of the same family and may not.
 */
TypeRelation
type_compare(TypeRef from, TypeRef to)
{
	bool adds_constraints;
	bool fits;

	if (from.oid == to.oid && from.typmod == to.typmod)
		return TYPE_SAME;

	adds_constraints =
		type_has_constraints(to.oid) && !is_declared_over(from, to.oid);
	from = type_base(from);
	to = type_base(to);

	if (from.oid == to.oid && from.typmod == to.typmod)
		fits = true;
	else if (OidIsValid(element_of(from.oid)) && OidIsValid(element_of(to.oid)))
	{
		TypeRelation elements;

		from.oid = element_of(from.oid);
		to.oid = element_of(to.oid);
		elements = type_compare(from, to);
		if (elements == TYPE_OTHER_FAMILY)
			return elements;
		fits = elements != TYPE_NARROWER;
	}
	else if (from.oid == to.oid || (family_of(from.oid) != FAMILY_OWN &&
									family_of(from.oid) == family_of(to.oid)))
		fits = base_fits(from, to);
	else
		return TYPE_OTHER_FAMILY;

	return fits && !adds_constraints ? TYPE_WIDER : TYPE_NARROWER;
}

/* _holds_all_of(wide text, narrow text) returns boolean */
Datum
schemaevo_holds_all_of(PG_FUNCTION_ARGS)
{
	TypeRef types[2];
	TypeRelation relation;

	for (int i = 0; i < 2; i++)
		types[i] = type_find(
			compat_parse_type_name(text_to_cstring(PG_GETARG_TEXT_PP(i))));
	relation = type_compare(types[1], types[0]);
	PG_RETURN_BOOL(relation == TYPE_SAME || relation == TYPE_WIDER);
}

/* The operator class that an index on a type gets by default, or InvalidOid. */
Oid
type_default_opclass(TypeRef type, Oid method)
{
	Oid base = type_base(type).oid;

	return SearchSysCacheExists1(TYPEOID, ObjectIdGetDatum(base)) ?
			   GetDefaultOpClass(base, method) :
			   InvalidOid;
}
