/*
 * sketch.c
 *	  The catalog as a script's earlier statements would have left it.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/namespace.h"
#include "catalog/pg_constraint.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/hsearch.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"
#include "utils/varlena.h"

#include "util/compat.h"
#include "util/names.h"
#include "explain/sketch.h"

#define TEMP_SCHEMA "pg_temp"

typedef enum NameKind
{
	NAME_OF_TABLE,
	NAME_OF_TYPE,
	NAME_OF_SCHEMA
} NameKind;

typedef struct NameKey
{
	NameKind kind;
	NameData schema;
	NameData name;
} NameKey;

/* An invalid OID hides what the catalog has under that name. */
typedef struct NameEntry
{
	NameKey key;
	Oid oid;
} NameEntry;

typedef struct OidEntry
{
	Oid oid;
	SketchTable *table;
	SketchType *type;
} OidEntry;

typedef struct Sketch
{
	MemoryContext context;
	Oid role;
	HTAB *names;
	HTAB *oids;
	List *tables;
	Oid last_oid;
	bool has_history;
} Sketch;

static Sketch *sketch = NULL;

static HTAB *
create_hash(Size key_size, Size entry_size)
{
	HASHCTL control = {.keysize = key_size,
					   .entrysize = entry_size,
					   .hcxt = CurrentMemoryContext};

	return hash_create("schemaevo sketch", 64, &control,
					   HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
}

void
sketch_open(Oid role)
{
	sketch = palloc0(sizeof(Sketch));
	sketch->context = CurrentMemoryContext;
	sketch->role = role;
	sketch->names = create_hash(sizeof(NameKey), sizeof(NameEntry));
	sketch->oids = create_hash(sizeof(Oid), sizeof(OidEntry));
	sketch->last_oid = OID_MAX;
}

void
sketch_close(void)
{
	sketch = NULL;
}

bool
sketch_is_open(void)
{
	return sketch != NULL;
}

MemoryContext
sketch_context(void)
{
	return sketch->context;
}

bool
sketch_has_history(void)
{
	return sketch != NULL && sketch->has_history;
}

void
sketch_begin_history(void)
{
	sketch->has_history = true;
}

Oid
sketch_new_oid(void)
{
	Datum oid;

	do
		oid = ObjectIdGetDatum(--sketch->last_oid);
	while (SearchSysCacheExists1(RELOID, oid) ||
		   SearchSysCacheExists1(TYPEOID, oid) ||
		   SearchSysCacheExists1(CONSTROID, oid));
	return sketch->last_oid;
}

static OidEntry *
oid_entry(Oid oid, HASHACTION action)
{
	bool found;
	OidEntry *entry =
		sketch ? hash_search(sketch->oids, &oid, action, &found) : NULL;

	if (entry != NULL && !found)
		*entry = (OidEntry){.oid = oid};
	return entry;
}

SketchTable *
sketch_table(Oid relid)
{
	OidEntry *entry = oid_entry(relid, HASH_FIND);

	return entry ? entry->table : NULL;
}

SketchType *
sketch_type(Oid oid)
{
	OidEntry *entry = oid_entry(oid, HASH_FIND);

	return entry ? entry->type : NULL;
}

List *
sketch_tables(void)
{
	return sketch ? sketch->tables : NIL;
}

static NameEntry *
name_entry(NameKind kind, const char *schema, const char *name,
		   HASHACTION action)
{
	NameKey key = {.kind = kind};

	namestrcpy(&key.schema, schema);
	namestrcpy(&key.name, name);
	return hash_search(sketch->names, &key, action, NULL);
}

void
sketch_set_schema(const char *name, bool exists)
{
	name_entry(NAME_OF_SCHEMA, name, "", HASH_ENTER)->oid =
		exists ? sketch_new_oid() : InvalidOid;
}

bool
sketch_has_schema(const char *name)
{
	NameEntry *entry =
		sketch ? name_entry(NAME_OF_SCHEMA, name, "", HASH_FIND) : NULL;

	return OidIsValid(entry ? entry->oid : get_namespace_oid(name, true));
}

/* The schemas of the search path, as the script's role would have them. */
static List *
path_schemas(void)
{
	List *names;
	List *schemas = NIL;
	ListCell *cell;

	if (!SplitIdentifierString(pstrdup(namespace_search_path), ',', &names))
		return NIL;
	foreach(cell, names)
	{
		char *name = strcmp(lfirst(cell), "$user") == 0 ?
						 GetUserNameFromId(sketch->role, false) :
						 lfirst(cell);
		Oid namespace = get_namespace_oid(name, true);

		if (sketch_has_schema(name) &&
			(!OidIsValid(namespace) ||
			 compat_namespace_aclcheck(namespace, sketch->role, ACL_USAGE) ==
				 ACLCHECK_OK))
			schemas = lappend(schemas, name);
	}
	return schemas;
}

char *
sketch_creation_schema(const char *given)
{
	List *path = given ? NIL : path_schemas();

	if (given == NULL && path == NIL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_SCHEMA),
				errmsg("no schema has been selected to create in"));
	return pstrdup(given ? given : linitial(path));
}

static Oid
find_in(NameKind kind, const char *schema, const char *name)
{
	NameEntry *entry = name_entry(kind, schema, name, HASH_FIND);
	Oid namespace;

	if (entry != NULL)
		return entry->oid;
	if (name_entry(NAME_OF_SCHEMA, schema, "", HASH_FIND) != NULL)
		return InvalidOid;

	namespace = LookupNamespaceNoError(schema);
	if (kind == NAME_OF_TABLE)
		return get_relname_relid(name, namespace);
	return GetSysCacheOid2(TYPENAMENSP, Anum_pg_type_oid, CStringGetDatum(name),
						   ObjectIdGetDatum(namespace));
}

static Oid
find(NameKind kind, const char *schema, const char *name)
{
	List *schemas;
	ListCell *cell;

	if (schema != NULL)
		return find_in(kind, schema, name);

	schemas =
		list_concat(list_make2(TEMP_SCHEMA, "pg_catalog"), path_schemas());
	foreach(cell, schemas)
	{
		Oid oid = find_in(kind, lfirst(cell), name);

		if (OidIsValid(oid))
			return oid;
	}
	return InvalidOid;
}

Oid
sketch_find_table(const RangeVar *name)
{
	return find(NAME_OF_TABLE, name->schemaname, name->relname);
}

Oid
sketch_find_type(List *names)
{
	char *schema;
	char *name;

	DeconstructQualifiedName(names, &schema, &name);
	return find(NAME_OF_TYPE, schema, name);
}

Column *
sketch_column(const SketchTable *table, const char *name)
{
	ListCell *cell;

	foreach(cell, table->columns)
		if (strcmp(((Column *) lfirst(cell))->name, name) == 0)
			return lfirst(cell);
	return NULL;
}

SketchConstraint *
sketch_constraint(const SketchTable *table, const char *name)
{
	ListCell *cell;

	foreach(cell, table->constraints)
		if (strcmp(((SketchConstraint *) lfirst(cell))->name, name) == 0)
			return lfirst(cell);
	return NULL;
}

SketchConstraint *
sketch_key(const SketchTable *table)
{
	ListCell *cell;

	foreach(cell, table->constraints)
		if (((SketchConstraint *) lfirst(cell))->constraint.type ==
			CONSTRAINT_PRIMARY)
			return lfirst(cell);
	return NULL;
}

static List *
load_constraints(const Table *table)
{
	Relation catalog = table_open(ConstraintRelationId, AccessShareLock);
	List *constraints = NIL;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&key, Anum_pg_constraint_conrelid, BTEqualStrategyNumber,
				F_OIDEQ, ObjectIdGetDatum(table->relid));
	scan = systable_beginscan(catalog, ConstraintRelidTypidNameIndexId, true,
							  NULL, 1, &key);
	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		Form_pg_constraint form = (Form_pg_constraint) GETSTRUCT(tuple);
		SketchConstraint *loaded = palloc(sizeof(SketchConstraint));

		loaded->name = pstrdup(NameStr(form->conname));
		loaded->constraint =
			(TableConstraint){form->oid, form->contype, form->coninhcount > 0};
		loaded->columns = table_constraint_columns(form->oid);
		constraints = lappend(constraints, loaded);
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return constraints;
}

static SketchTable *
enter_table(SketchTable *table)
{
	oid_entry(table->table.relid, HASH_ENTER)->table = table;
	sketch->tables = lappend(sketch->tables, table);
	return table;
}

SketchTable *
sketch_touch_table(Oid relid)
{
	SketchTable *table = sketch_table(relid);
	Table *original;
	List *parents;
	ListCell *cell;

	if (table != NULL || (original = table_get(relid)) == NULL)
		return table;
	table = palloc0(sizeof(SketchTable));
	table->table = *original;
	table->original = original;
	table->is_new = table_is_new(original);
	table->columns = table_columns(original);
	table->constraints = load_constraints(original);
	table->replica_identity = table_replica_identity(original);
	parents = table_parents(original);
	foreach(cell, parents)
		table->parents =
			lappend_oid(table->parents, ((Table *) lfirst(cell))->relid);
	return enter_table(table);
}

void
sketch_name_table(SketchTable *table, const char *schema, const char *name)
{
	Table *t = &table->table;

	if (t->name != NULL)
		name_entry(NAME_OF_TABLE, t->is_temporary ? TEMP_SCHEMA : t->schema,
				   t->name, HASH_ENTER)
			->oid = InvalidOid;
	table->is_gone = name == NULL;
	if (table->is_gone)
		return;
	t->schema = pstrdup(schema);
	t->name = pstrdup(name);
	t->qualified = names_qualify(schema, name);
	name_entry(NAME_OF_TABLE, t->is_temporary ? TEMP_SCHEMA : schema, name,
			   HASH_ENTER)
		->oid = t->relid;
}

SketchTable *
sketch_add_table(const RangeVar *name, char relkind)
{
	SketchTable *table = palloc0(sizeof(SketchTable));
	Table *t = &table->table;
	char *schema = name->relpersistence == RELPERSISTENCE_TEMP ?
					   TEMP_SCHEMA :
					   sketch_creation_schema(name->schemaname);

	t->relid = sketch_new_oid();
	t->namespace = PG_CATALOG_NAMESPACE; /* any that exists will do */
	t->owner = sketch->role;
	t->relkind = relkind;
	t->is_temporary = strcmp(schema, TEMP_SCHEMA) == 0;
	t->governed = table_is_table(t) && !t->is_temporary;
	table->is_new = true;
	table->replica_identity = "DEFAULT";
	sketch_name_table(table, schema, name->relname);
	return enter_table(table);
}

static SketchType *
enter_type(Oid oid)
{
	SketchType *type = palloc0(sizeof(SketchType));

	type->oid = oid;
	oid_entry(oid, HASH_ENTER)->type = type;
	return type;
}

SketchType *
sketch_touch_type(Oid oid)
{
	SketchType *type = sketch_type(oid);
	HeapTuple tuple;

	if (type != NULL)
		return type;
	tuple = SearchSysCache1(TYPEOID, ObjectIdGetDatum(oid));
	if (!HeapTupleIsValid(tuple))
		return NULL;
	type = enter_type(oid);
	type->name = pstrdup(NameStr(((Form_pg_type) GETSTRUCT(tuple))->typname));
	type->schema =
		get_namespace_name(((Form_pg_type) GETSTRUCT(tuple))->typnamespace);
	ReleaseSysCache(tuple);
	return type;
}

void
sketch_name_type(SketchType *type, const char *schema, const char *name)
{
	if (type->name != NULL)
		name_entry(NAME_OF_TYPE, type->schema, type->name, HASH_ENTER)->oid =
			InvalidOid;
	if (name == NULL)
		return;
	type->schema = pstrdup(schema);
	type->name = pstrdup(name);
	name_entry(NAME_OF_TYPE, schema, name, HASH_ENTER)->oid = type->oid;
}

SketchType *
sketch_add_type(List *names)
{
	MemoryContext old = MemoryContextSwitchTo(sketch->context);
	SketchType *type = enter_type(sketch_new_oid());
	SketchType *array = enter_type(sketch_new_oid());
	char *schema;
	char *name;

	DeconstructQualifiedName(names, &schema, &name);
	sketch_name_type(type, sketch_creation_schema(schema), name);
	type->is_invented = array->is_invented = true;
	type->array = array->oid;
	array->element = type->oid;
	MemoryContextSwitchTo(old);
	return type;
}
