/*
 * objects.c
 *	  The journal's items for the objects that a statement creates and drops.
 *
 * The object access hook reports them, so this covers every spelling and every
 * cascade. What is part of another object has no item, and comes and goes with
 * that one.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/catalog.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/pg_attrdef.h"
#include "catalog/pg_class.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_trigger.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/fmgrprotos.h"
#include "utils/formatting.h"
#include "utils/lsyscache.h"
#include "utils/regproc.h"
#include "utils/syscache.h"

#include "util/json.h"
#include "util/names.h"
#include "util/role.h"
#include "util/store.h"
#include "catalog/cascade.h"
#include "undo/entry.h"

/* What pg_depend says of an object's place. */
typedef struct Place
{
	ObjectAddress owner; /* that it is an internal part of; classId 0 if none */
	Oid relid; /* that it is, or is on */
	List *holders; /* addresses of what it is dropped with */
	ObjectAddress original; /* that it is a partition's copy of, likewise */
	bool is_foreign; /* temporary, an extension's, or made by this one */
} Place;

/* A dropped object, as it was before any part of it had gone. */
typedef struct Definition
{
	ObjectAddress address;
	Oid relid;
	char *what;
	bool is_table;
	char *steps;
} Definition;

/* The types of object, in the server's words, that DROP takes as they are. */
static const char *const droppable[] = {
	"aggregate", "collation",		  "extension", "foreign table", "function",
	"index",	 "materialized view", "policy",	   "procedure",		"rule",
	"schema",	 "sequence",		  "trigger",   "type",			"view",
};

static bool
is_table(const ObjectAddress *address)
{
	char relkind = address->classId == RelationRelationId ?
					   get_rel_relkind(address->objectId) :
					   '\0';

	return relkind == RELKIND_RELATION || relkind == RELKIND_PARTITIONED_TABLE;
}

static bool
is_foreign_namespace(Oid namespace)
{
	return OidIsValid(namespace) &&
		   (IsToastNamespace(namespace) || isAnyTempNamespace(namespace) ||
			namespace == get_namespace_oid(SCHEMAEVO_NAME, true));
}

static void
note_dependency(Place *place, Form_pg_depend dependency)
{
	ObjectAddress *target = cascade_address(
		dependency->refclassid, dependency->refobjid, dependency->refobjsubid);
	bool is_copy = dependency->deptype == DEPENDENCY_PARTITION_PRI;

	if (dependency->deptype == DEPENDENCY_INTERNAL)
		place->owner = *target;
	if (dependency->deptype == DEPENDENCY_AUTO || is_copy)
		place->holders = lappend(place->holders, target);
	if (dependency->deptype == DEPENDENCY_AUTO &&
		target->classId == RelationRelationId)
		place->relid = target->objectId;
	if (is_copy)
		place->original = *target;
	place->is_foreign |= dependency->deptype == DEPENDENCY_EXTENSION ||
						 (target->classId == NamespaceRelationId &&
						  is_foreign_namespace(target->objectId)) ||
						 (target->classId == ProcedureRelationId &&
						  get_func_namespace(target->objectId) ==
							  get_namespace_oid(SCHEMAEVO_NAME, true));
}

static Place
place_of(const ObjectAddress *address)
{
	Place place = {0};
	Relation catalog = table_open(DependRelationId, AccessShareLock);
	ScanKeyData keys[3];
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&keys[0], Anum_pg_depend_classid, BTEqualStrategyNumber,
				F_OIDEQ, ObjectIdGetDatum(address->classId));
	ScanKeyInit(&keys[1], Anum_pg_depend_objid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(address->objectId));
	ScanKeyInit(&keys[2], Anum_pg_depend_objsubid, BTEqualStrategyNumber,
				F_INT4EQ, Int32GetDatum(0));
	scan = systable_beginscan(catalog, DependDependerIndexId, true, NULL,
							  lengthof(keys), keys);
	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
		note_dependency(&place, (Form_pg_depend) GETSTRUCT(tuple));
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);

	if (is_table(address) ||
		(address->classId == RelationRelationId && !OidIsValid(place.relid)))
		place.relid = address->objectId;
	if (address->classId == NamespaceRelationId)
		place.is_foreign |= is_foreign_namespace(address->objectId);
	if (OidIsValid(place.relid))
		place.is_foreign |=
			is_foreign_namespace(get_rel_namespace(place.relid));
	return place;
}

static bool
is_same(const ObjectAddress *a, const ObjectAddress *b)
{
	return a->classId == b->classId && a->objectId == b->objectId &&
		   a->objectSubId == b->objectSubId;
}

static char *
key_of(const ObjectAddress *address)
{
	return psprintf("%u/%u", address->classId, address->objectId);
}

static bool
is_among(List *addresses, const ObjectAddress *address)
{
	ListCell *cell;

	foreach(cell, addresses)
		if (is_same(lfirst(cell), address))
			return true;
	return false;
}

/* Its step runs as whoever runs the script, and gives it back to its owner. */
static void
add_replaced_function(Entry *entry, Oid function, Oid owner)
{
	StringInfo json = entry_begin_item(entry, "altered", InvalidOid);
	char *sql;

	/* That owner may lack the right to create it. */
	role_enter_internal();
	sql =
		psprintf("%s;\nALTER %s %s OWNER TO %s",
				 TextDatumGetCString(DirectFunctionCall1(
					 pg_get_functiondef, ObjectIdGetDatum(function))),
				 get_func_prokind(function) == PROKIND_PROCEDURE ? "PROCEDURE" :
																   "FUNCTION",
				 format_procedure_qualified(function),
				 names_quote(GetUserNameFromId(owner, false)));
	role_leave();

	json_add(json, "object",
			 key_of(cascade_address(ProcedureRelationId, function, 0)));
	json_add_key(json, "steps");
	appendStringInfoString(json, "[{");
	json_add(json, "step", "run_sql");
	json_add(json, "stage", "dependents");
	json_add(json, "sql", sql);
	appendStringInfoString(json, "}]");
	entry_end_item(entry);
	entry->leaves_objects = true;
}

/*
 * The server reports CREATE OR REPLACE FUNCTION as a creation, while its cache
 * still has the old one. A query here would make the new one visible.
 */
static bool
note_replaced_function(Entry *entry, Oid function)
{
	HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
	bool is_temporary;
	bool is_text;
	Oid owner;

	if (!HeapTupleIsValid(tuple))
		return false;
	is_temporary =
		isAnyTempNamespace(((Form_pg_proc) GETSTRUCT(tuple))->pronamespace);
	is_text = ((Form_pg_proc) GETSTRUCT(tuple))->prokind != PROKIND_AGGREGATE &&
			  heap_attisnull(tuple, Anum_pg_proc_prosqlbody, NULL);
	owner = ((Form_pg_proc) GETSTRUCT(tuple))->proowner;
	ReleaseSysCache(tuple);

	/* To print a parsed body would lock the tables that it reads. */
	if (!is_text)
		entry->is_understood = false;
	else if (!is_temporary)
		add_replaced_function(entry, function, owner);
	return true;
}

/*
 * Whether the statement itself made an object, or the gate did on its behalf.
 */
static bool
is_users(const Entry *entry, const ObjectAddress *address)
{
	if (entry->phase == PHASE_SERVER)
		return !role_is_ungated(NULL);
	if (entry->phase == PHASE_KEEPING)
		return false;
	if (role_is_ungated(NULL))
		return entry->puts_views_back;
	return entry->has_mappings && address->classId == ConstraintRelationId;
}

/*
 * Note an object or a column that has just been made, and is not yet visible.
 */
void
objects_note_created(Entry *entry, const ObjectAddress *address)
{
	if (address->classId == AttrDefaultRelationId ||
		!is_users(entry, address) ||
		(address->classId == ProcedureRelationId &&
		 note_replaced_function(entry, address->objectId)))
		return;
	entry->created = lappend(
		entry->created, cascade_address(address->classId, address->objectId,
										address->objectSubId));
}

static Definition *
find_definition(const Entry *entry, const ObjectAddress *address)
{
	ListCell *cell;

	foreach(cell, entry->definitions)
		if (is_same(&((Definition *) lfirst(cell))->address, address))
			return lfirst(cell);
	return NULL;
}

static Definition *
read_definition(Entry *entry, const ObjectAddress *address, Oid relid)
{
	Definition *definition = find_definition(entry, address);

	if (definition != NULL)
		return definition;
	definition = palloc0(sizeof(Definition));
	definition->address = *address;
	definition->relid = relid;
	definition->what =
		psprintf("%s %s", getObjectTypeDescription(address, true),
				 getObjectIdentity(address, true));
	definition->is_table = is_table(address);
	if (!definition->is_table)
		definition->steps =
			entry_read("SELECT schemaevo._steps_to_create($1::oid, $2::oid)",
					   store_oid_text(address->classId),
					   store_oid_text(address->objectId));
	entry->definitions = lappend(entry->definitions, definition);
	return definition;
}

static void
add_dropped(Entry *entry, const Definition *definition)
{
	Oid classid = definition->address.classId;
	StringInfo json = entry_begin_item(entry, "dropped", definition->relid);

	json_add(json, "object", key_of(&definition->address));
	json_add(json, "what", definition->what);
	json_add(json, "sort",
			 definition->is_table ? "table" :
			 classid == NamespaceRelationId || classid == TypeRelationId ||
					 classid == ProcedureRelationId ?
									"base" :
			 classid == ConstraintRelationId ? "constraint" :
											   NULL);
	entry_add_json(entry, "steps", definition->steps);
	entry_end_item(entry);
}

/*
 * Note an object as dropped that the statement is going to take over or move.
 */
void
objects_note_replaced(Entry *entry, Oid classid, Oid oid)
{
	ObjectAddress *address = cascade_address(classid, oid, 0);
	Place place;

	if (!OidIsValid(oid) || find_definition(entry, address) != NULL)
		return;
	place = place_of(address);
	if (!place.is_foreign)
		add_dropped(entry, read_definition(entry, address, place.relid));
}

/*
 * Note an object that the gate is about to drop, as it archives a table. All
 * that is in the recipe, except a child that this transaction made.
 */
void
objects_note_cleared(Entry *entry, const ObjectAddress *address)
{
	if (address->classId == RelationRelationId && address->objectSubId == 0 &&
		get_rel_relkind(address->objectId) == RELKIND_RELATION &&
		(IsA(entry->statement, DropStmt) ||
		 IsA(entry->statement, DropOwnedStmt)) &&
		table_is_new(table_get(address->objectId)))
		objects_note_replaced(entry, RelationRelationId, address->objectId);
}

static bool
is_in_recipe(const Entry *entry, const ObjectAddress *address)
{
	return entry->kept_objects != NULL &&
		   strstr(entry->kept_objects, psprintf(" %s ", key_of(address)));
}

/* The drop of a partition takes its copy of an index too, but not the index. */
static bool
may_drop_partitioned_index(const Node *statement)
{
	return IsA(statement, AlterTableStmt) ||
		   (IsA(statement, DropStmt) &&
			((const DropStmt *) statement)->removeType == OBJECT_INDEX);
}

/*
 * Note an object that is about to be dropped. The server drops an object's
 * parts before it, as a view's rule and a key's index, so the first of those is
 * the last chance to read its definition.
 */
void
objects_note_dropped(Entry *entry, const ObjectAddress *address, int flags)
{
	ObjectAddress whole = *address;
	Definition *definition;
	Place place;

	/* Among the facts of an ALTER TABLE are its columns' defaults. */
	if (address->objectSubId != 0 || entry->detaches ||
		(address->classId == AttrDefaultRelationId &&
		 IsA(entry->statement, AlterTableStmt)))
		return;
	if ((flags & PERFORM_DELETION_INTERNAL) != 0)
	{
		char *identity = IsA(entry->statement, AlterTableStmt) ?
							 getObjectIdentity(address, true) :
							 NULL;

		if (identity != NULL)
			entry->rebuilt = lappend(entry->rebuilt, identity);
		return;
	}

	for (;;)
	{
		place = place_of(&whole);
		if (OidIsValid(place.owner.classId) && place.owner.objectSubId == 0)
			whole = place.owner;
		else if (OidIsValid(place.original.classId) &&
				 may_drop_partitioned_index(entry->statement))
			whole = place.original;
		else
			break;
	}
	if (OidIsValid(place.owner.classId) || OidIsValid(place.original.classId) ||
		place.is_foreign || (is_in_recipe(entry, &whole) && !is_table(&whole)))
		return;
	definition = read_definition(entry, &whole, place.relid);
	if (is_same(&whole, address))
		add_dropped(entry, definition);
}

static char *
drop_constraint_sql(Oid oid, bool *is_inherited)
{
	HeapTuple tuple = SearchSysCache1(CONSTROID, ObjectIdGetDatum(oid));
	Form_pg_constraint form;
	char *sql;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for constraint %u", oid);
	form = (Form_pg_constraint) GETSTRUCT(tuple);
	*is_inherited = !form->conislocal && !OidIsValid(form->conparentid);
	if (OidIsValid(form->conrelid))
		sql = psprintf("ALTER TABLE %s DROP CONSTRAINT IF EXISTS %s",
					   names_of_relation(form->conrelid),
					   names_quote(NameStr(form->conname)));
	else
		sql = psprintf("ALTER DOMAIN %s DROP CONSTRAINT IF EXISTS %s",
					   format_type_be_qualified(form->contypid),
					   names_quote(NameStr(form->conname)));
	ReleaseSysCache(tuple);
	return sql;
}

/* Anything but a table may be gone already, with what it was built on. */
static char *
drop_sql(const char *type, const char *identity)
{
	if (strcmp(type, "table") == 0)
		return psprintf("DROP TABLE %s", identity);
	if (strcmp(type, "statistics object") == 0)
		return psprintf("DROP STATISTICS IF EXISTS %s", identity);
	for (size_t i = 0; i < lengthof(droppable); i++)
		if (strcmp(type, droppable[i]) == 0)
			return psprintf("DROP %s IF EXISTS %s",
							asc_toupper(type, strlen(type)), identity);
	return NULL;
}

static void
add_created(Entry *entry, const ObjectAddress *address)
{
	char *identity = getObjectIdentity(address, true);
	bool is_of_new_column = false;
	bool is_inherited = false;
	Place place;
	char *type;
	char *sql;
	StringInfo json;
	ListCell *cell;

	if (identity == NULL || names_contain(entry->rebuilt, identity))
		return;
	place = place_of(address);

	/* A partition loses its copy of a trigger when it leaves. */
	if (OidIsValid(place.owner.classId) || place.is_foreign ||
		(OidIsValid(place.original.classId) &&
		 address->classId == TriggerRelationId))
		return;
	foreach(cell, place.holders)
	{
		const ObjectAddress *holder = lfirst(cell);

		if (is_among(entry->created,
					 cascade_address(holder->classId, holder->objectId, 0)))
			return;
		is_of_new_column |= is_among(entry->created, holder);
	}

	type = getObjectTypeDescription(address, false);
	sql = address->classId == ConstraintRelationId ?
			  drop_constraint_sql(address->objectId, &is_inherited) :
			  drop_sql(type, identity);
	if (is_inherited && get_rel_relispartition(place.relid))
		return;

	json = entry_begin_item(entry, "created", place.relid);
	json_add(json, "object", key_of(address));
	json_add(json, "what", psprintf("%s %s", type, identity));
	json_add(json, "sql", sql);
	if (address->classId == RelationRelationId)
		json_add(json, "name", identity);
	if (is_inherited)
		json_add_bool(json, "is_inherited", true);
	if (is_of_new_column)
		json_add_bool(json, "is_of_new_column", true);
	entry_end_item(entry);
	entry->leaves_objects |= !is_of_new_column && !is_table(address);
}

/* Add the items for what the statement has made, and is still there. */
void
objects_finish(Entry *entry)
{
	ListCell *cell;

	foreach(cell, entry->created)
		if (((ObjectAddress *) lfirst(cell))->objectSubId == 0)
			add_created(entry, lfirst(cell));
}
