/*
 * types.c
 *	  The type lattice: whether a change of type keeps every value.
 *
 * Widening is a closed list, which docs/policy.md prints. A pair that is not
 * proved exact here is a narrowing.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/transam.h"
#include "catalog/pg_type.h"
#include "parser/parse_type.h"
#include "utils/builtins.h"
#include "utils/datetime.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"

#include "util/compat.h"
#include "util/names.h"
#include "explain/sketch.h"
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

bool
type_is_invented(Oid oid)
{
	return sketch_type(oid) != NULL && sketch_type(oid)->is_invented;
}

static Oid
element_of(Oid oid)
{
	return type_is_invented(oid) ? sketch_type(oid)->element :
								   get_element_type(oid);
}

static char *
sketched_name(Oid oid)
{
	Oid element = element_of(oid);
	SketchType *type = sketch_type(OidIsValid(element) ? element : oid);

	if (type == NULL)
		return NULL;
	return psprintf("%s%s", names_qualify(type->schema, type->name),
					OidIsValid(element) ? "[]" : "");
}

TypeRef
type_get(Oid oid, int32 typmod)
{
	TypeRef type = {.oid = oid, .typmod = typmod};
	bits16 flags = FORMAT_TYPE_TYPEMOD_GIVEN | FORMAT_TYPE_ALLOW_INVALID;
	bool quote_all = quote_all_identifiers;

	if (sketch_is_open() && (type.name = sketched_name(oid)) != NULL)
		return type;
	if (oid >= FirstGenbkiObjectId)
		flags |= FORMAT_TYPE_FORCE_QUALIFY;

	/* Approvals compare these names as text. */
	quote_all_identifiers = false;
	PG_TRY();
	{
		type.name = format_type_extended(oid, typmod, flags);
	}
	PG_FINALLY();
	{
		quote_all_identifiers = quote_all;
	}
	PG_END_TRY();
	return type;
}

/*
 * A type that is missing after other statements is taken to be one that they
 * made in some way we can't see, as CREATE EXTENSION does.
 */
static Oid
find_sketched(const TypeName *name)
{
	Oid oid;

	if (!sketch_is_open() || name->names == NIL || name->pct_type)
		return InvalidOid;
	oid = sketch_find_type(name->names);
	if (!OidIsValid(oid) && sketch_has_history())
		oid = sketch_add_type(name->names)->oid;
	if (sketch_type(oid) == NULL)
		return InvalidOid;
	if (name->arrayBounds == NIL)
		return oid;
	return type_is_invented(oid) ? sketch_type(oid)->array :
								   get_array_type(oid);
}

TypeRef
type_find(const TypeName *name)
{
	Oid oid = find_sketched(name);
	int32 typmod = -1;

	if (!OidIsValid(oid))
		typenameTypeIdAndMod(NULL, name, &oid, &typmod);
	return type_get(oid, typmod);
}

/* Steps from a domain to the type that it is declared over. */
static bool
step_below_domain(TypeRef *type)
{
	HeapTuple tuple = SearchSysCache1(TYPEOID, ObjectIdGetDatum(type->oid));
	Form_pg_type form;
	bool is_domain;

	if (!HeapTupleIsValid(tuple))
	{
		is_domain = type_is_invented(type->oid) &&
					OidIsValid(sketch_type(type->oid)->base.oid);
		if (is_domain)
			*type = sketch_type(type->oid)->base;
		return is_domain;
	}
	form = (Form_pg_type) GETSTRUCT(tuple);
	is_domain = form->typtype == TYPTYPE_DOMAIN;
	if (is_domain)
	{
		type->oid = form->typbasetype;
		type->typmod = form->typtypmod;
	}
	ReleaseSysCache(tuple);
	return is_domain;
}

TypeRef
type_base(TypeRef type)
{
	while (step_below_domain(&type))
		;
	return type;
}

static bool
has_own_constraints(Oid domain)
{
	Relation catalog = table_open(ConstraintRelationId, AccessShareLock);
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;
	bool found;

	ScanKeyInit(&key, Anum_pg_constraint_contypid, BTEqualStrategyNumber,
				F_OIDEQ, ObjectIdGetDatum(domain));
	scan = systable_beginscan(catalog, ConstraintTypidIndexId, true, NULL, 1,
							  &key);
	found = HeapTupleIsValid(systable_getnext(scan));
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);

	tuple = SearchSysCache1(TYPEOID, ObjectIdGetDatum(domain));
	if (HeapTupleIsValid(tuple))
	{
		found |= ((Form_pg_type) GETSTRUCT(tuple))->typnotnull;
		ReleaseSysCache(tuple);
	}
	return found;
}

/* DomainHasConstraints() would plan them, and so call the functions in them. */
bool
type_has_constraints(Oid oid)
{
	TypeRef type = {.oid = oid};

	if (type_is_invented(oid))
		return sketch_type(oid)->has_constraints;
	for (; step_below_domain(&type); oid = type.oid)
		if (has_own_constraints(oid))
			return true;
	return false;
}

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

/* _holds_all_of(wide text, narrow text) */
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
