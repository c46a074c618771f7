/*
 * order.c
 *	  Sorts the objects of a cascade into an order in which they can be created.
 *
 * The order in which a cascade finds them will not do. A view is found through
 * its rule, and it is the rule that depends on other views. So here an object
 * needs all that its parts need, and is listed once those have been.
 */
#include "postgres.h"

#include "catalog/dependency.h"
#include "catalog/pg_class.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_proc.h"
#include "lib/stringinfo.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"

#include "util/json.h"
#include "rebuild/definitions.h"

typedef struct Visit
{
	ObjectAddress address; /* the hash key */
	bool is_late; /* is a view or function, or needs one from the cascade */
} Visit;

typedef struct Sort
{
	const Cascade *cascade;
	HTAB *visits;
	StringInfoData json;
} Sort;

static bool visit(Sort *sort, const DoomedObject *object);

/* Visit what an object and its parts depend on. Returns whether any is late. */
static bool
visit_dependencies(Sort *sort, const ObjectAddress *address, bool is_part)
{
	List *rows = cascade_dependencies(address->classId, address->objectId);
	bool any_late = false;
	ListCell *cell;

	check_stack_depth();
	foreach(cell, rows)
	{
		Form_pg_depend row = lfirst(cell);
		DoomedObject *needed = cascade_find(sort->cascade, row->refclassid,
											row->refobjid, row->refobjsubid);

		if (needed != NULL &&
			!(is_part && row->deptype == DEPENDENCY_INTERNAL) &&
			(address->objectSubId == 0 ||
			 address->objectSubId == row->objsubid))
			any_late |= visit(sort, needed);
	}

	rows = cascade_dependents(address->classId, address->objectId,
							  address->objectSubId);
	foreach(cell, rows)
	{
		Form_pg_depend row = lfirst(cell);
		ObjectAddress part = {row->classid, row->objid, 0};

		/*
		 * The columns of a partition key are recorded as parts of their table.
		 */
		if (row->deptype == DEPENDENCY_INTERNAL && row->objsubid == 0)
			any_late |= visit_dependencies(sort, &part, true);
	}
	return any_late;
}

static void
append_object(StringInfo json, const DoomedObject *object, bool is_late)
{
	appendStringInfo(json, "%s{\"classid\":%u,\"objid\":%u,\"objsubid\":%d",
					 json->len > 1 ? "," : "", object->address.classId,
					 object->address.objectId, object->address.objectSubId);
	json_add_bool(json, "is_root", object->is_root);
	json_add_bool(json, "is_late", is_late);
	appendStringInfoChar(json, '}');
}

/* List an object after all that it needs, once. Returns whether it is late. */
static bool
visit(Sort *sort, const DoomedObject *object)
{
	const ObjectAddress *address = &object->address;
	bool found;
	Visit *entry = hash_search(sort->visits, address, HASH_ENTER, &found);
	char relkind;

	if (found)
		return entry->is_late;
	CHECK_FOR_INTERRUPTS();

	relkind = address->classId == RelationRelationId ?
				  get_rel_relkind(address->objectId) :
				  '\0';
	entry->is_late = address->classId == ProcedureRelationId ||
					 relkind == RELKIND_VIEW || relkind == RELKIND_MATVIEW;

	/* Tables and their columns are in place before any other object is made. */
	if (visit_dependencies(sort, address, false) &&
		relkind != RELKIND_RELATION && relkind != RELKIND_PARTITIONED_TABLE)
		entry->is_late = true;
	append_object(&sort->json, object, entry->is_late);
	return entry->is_late;
}

/*
 * A cascade's objects as a JSON array, each after those that it depends on;
 * schemaevo._listed_objects() reads it. A column is left out if all its
 * relation is there. Objects that depend on each other are in no particular
 * order.
 */
char *
order_objects(const Cascade *cascade)
{
	HASHCTL control = {.keysize = sizeof(ObjectAddress),
					   .entrysize = sizeof(Visit),
					   .hcxt = CurrentMemoryContext};
	Sort sort = {.cascade = cascade};

	sort.visits = hash_create("schemaevo order", 16, &control,
							  HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	initStringInfo(&sort.json);
	appendStringInfoChar(&sort.json, '[');
	for (int i = list_length(cascade->objects) - 1; i >= 0; i--)
	{
		DoomedObject *object = list_nth(cascade->objects, i);

		(void) visit(&sort, cascade_find(cascade, object->address.classId,
										 object->address.objectId,
										 object->address.objectSubId));
	}
	appendStringInfoChar(&sort.json, ']');
	hash_destroy(sort.visits);
	return sort.json.data;
}
