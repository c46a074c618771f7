/*
 * named.c
 *	  Finds the tables and columns that definitions name, also through views.
 *
 * Many paths can lead to one view, so each view's answer is worked out once.
 */
#include "postgres.h"

#include "catalog/dependency.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_rewrite.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/lsyscache.h"

#include "util/calls.h"
#include "util/compat.h"
#include "catalog/cascade.h"

PG_FUNCTION_INFO_V1(schemaevo_tables_named_by);

/* A table, a table's column, or a whole view. */
typedef struct Named
{
	ObjectAddress address; /* the hash key */
	Bitmapset *tables; /* what it stands for, as places in Search.tables */
} Named;

typedef struct Search
{
	HTAB *known; /* of Named */
	List *tables; /* the Nameds that are tables or their columns */
} Search;

static Bitmapset *named_by(Search *search, Oid classid, Oid oid);

/* A table or column stands for itself, and a view for all that it names. */
static Bitmapset *
tables_behind(Search *search, Oid relid, int attnum)
{
	char relkind = get_rel_relkind(relid);
	bool is_view = relkind == RELKIND_VIEW || relkind == RELKIND_MATVIEW;
	ObjectAddress address = {RelationRelationId, relid, is_view ? 0 : attnum};
	bool found;
	Named *named = hash_search(search->known, &address, HASH_ENTER, &found);

	if (found)
		return named->tables;

	/* This is also the answer for a view that is met inside itself. */
	named->tables = NULL;
	if (is_view)
		named->tables = named_by(search, RelationRelationId, relid);
	else if (relkind == RELKIND_RELATION ||
			 relkind == RELKIND_PARTITIONED_TABLE)
	{
		named->tables = bms_make_singleton(list_length(search->tables));
		search->tables = lappend(search->tables, named);
	}
	return named->tables;
}

/*
 * A view's query is in its rule, and a constraint's expressions in its index.
 */
static bool
holds_definition(const FormData_pg_depend *row)
{
	return row->deptype == DEPENDENCY_INTERNAL &&
		   (row->classid == RewriteRelationId ||
			(row->classid == RelationRelationId &&
			 row->refclassid == ConstraintRelationId));
}

static Bitmapset *
named_by(Search *search, Oid classid, Oid oid)
{
	List *rows = cascade_dependencies(classid, oid);
	Bitmapset *tables = NULL;
	ListCell *cell;

	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	foreach(cell, rows)
	{
		Form_pg_depend row = lfirst(cell);

		if (row->objsubid == 0 && row->refclassid == RelationRelationId)
			tables = bms_add_members(
				tables, tables_behind(search, row->refobjid, row->refobjsubid));
	}

	rows = cascade_dependents(classid, oid, 0);
	foreach(cell, rows)
	{
		Form_pg_depend row = lfirst(cell);

		if (holds_definition(row))
			tables =
				bms_join(tables, named_by(search, row->classid, row->objid));
	}
	return tables;
}

static Datum *
oid_array_argument(FunctionCallInfo fcinfo, int number, int *count)
{
	Datum *elements;

	deconstruct_array(PG_GETARG_ARRAYTYPE_P(number), OIDOID, sizeof(Oid), true,
					  TYPALIGN_INT, &elements, NULL, count);
	return elements;
}

static void
return_tables(ReturnSetInfo *result, const Search *search, int place,
			  const Bitmapset *tables)
{
	if (search->tables == NIL)
		return;
	for (int member = bms_next_member(tables, -1); member >= 0;
		 member = bms_next_member(tables, member))
	{
		Named *named = list_nth(search->tables, member);
		Datum values[] = {Int32GetDatum(place),
						  ObjectIdGetDatum(named->address.objectId),
						  Int32GetDatum(named->address.objectSubId)};
		bool nulls[lengthof(values)] = {0};

		tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
	}
}

/* _tables_named_by(classids, objids): rows of (place, relid, attnum). */
Datum
schemaevo_tables_named_by(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	HASHCTL control = {.keysize = sizeof(ObjectAddress),
					   .entrysize = sizeof(Named),
					   .hcxt = CurrentMemoryContext};
	Search search = {0};
	int class_count;
	int count;
	Datum *classids = oid_array_argument(fcinfo, 0, &class_count);
	Datum *objids = oid_array_argument(fcinfo, 1, &count);

	calls_require_superuser();
	if (class_count != count)
		elog(ERROR, "expected a class for each object");
	InitMaterializedSRF(fcinfo, 0);
	search.known = hash_create("schemaevo named tables", 16, &control,
							   HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);

	for (int i = 0; i < count; i++)
	{
		Oid oid = DatumGetObjectId(objids[i]);
		Bitmapset *tables =
			OidIsValid(oid) ?
				named_by(&search, DatumGetObjectId(classids[i]), oid) :
				NULL;

		return_tables(result, &search, i + 1, tables);
	}
	hash_destroy(search.known);
	return (Datum) 0;
}
