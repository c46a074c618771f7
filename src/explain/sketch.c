/*
 * sketch.c
 *	  The sketch's schemas, relations and types, and the names that find them.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/index.h"
#include "catalog/namespace.h"
#include "commands/defrem.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/varlena.h"

#include "util/compat.h"
#include "gate/approval.h"
#include "explain/sketch.h"
#include "explain/uncertain.h"

#define TEMP_SCHEMA "pg_temp"

typedef enum NameKind
{
	NAME_OF_SCHEMA,
	NAME_OF_TABLE,
	NAME_OF_TYPE,
	NAME_OF_CONSTRAINT, /* has an entry if a sketched table has ever used it */
	NAME_OF_COLLATION
} NameKind;

typedef struct NameKey
{
	NameKind kind;
	Oid namespace;
	NameData name;
} NameKey;

/* An invalid OID hides what the catalog has under that name. */
typedef struct NameEntry
{
	NameKey key;
	Oid oid;
} NameEntry;

Sketch *sketch = NULL;

static HTAB *
create_hash(Size key_size, Size entry_size)
{
	HASHCTL control = {.keysize = key_size,
					   .entrysize = entry_size,
					   .hcxt = CurrentMemoryContext};

	return hash_create("schemaevo sketch", 64, &control,
					   HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
}

static NameEntry *
name_entry(NameKind kind, Oid namespace, const char *name, HASHACTION action)
{
	NameKey key = {.kind = kind, .namespace = namespace};

	namestrcpy(&key.name, name);
	return hash_search(sketch->names, &key, action, NULL);
}

static void
set_name(NameKind kind, Oid namespace, const char *name, Oid oid)
{
	name_entry(kind, namespace, name, HASH_ENTER)->oid = oid;
}

/*
 * Starts an empty sketch in the current memory context, and lays it over the
 * catalog. The caller must see to it that sketch_close() runs, on errors too.
 */
void
sketch_open(Oid role)
{
	Sketch *opened = palloc0(sizeof(Sketch));

	Assert(sketch == NULL && current_catalog == &real_catalog);
	opened->context = CurrentMemoryContext;
	opened->role = role;
	opened->names = create_hash(sizeof(NameKey), sizeof(NameEntry));
	opened->objects = create_hash(sizeof(ObjectAddress), sizeof(SketchObject));
	opened->last_oid = OID_MAX;
	opened->earlier = earlier_copy(earlier_in_transaction());
	opened->conversions = list_copy(approval_conversions_made());
	opened->temp_namespace = LookupNamespaceNoError(TEMP_SCHEMA);
	uncertain_begin_script();

	sketch = opened;
	current_catalog = &sketch_overlay;
	if (!OidIsValid(sketch->temp_namespace))
	{
		sketch->temp_namespace = sketch_new_oid();
		sketch_name_schema(sketch->temp_namespace, TEMP_SCHEMA);
	}
}

/* Goes back to the real catalog. The sketch's memory goes with its context. */
void
sketch_close(void)
{
	sketch = NULL;
	current_catalog = &real_catalog;
}

/* An OID for an invented object. */
Oid
sketch_new_oid(void)
{
	Datum oid;

	do
		oid = ObjectIdGetDatum(--sketch->last_oid);
	while (SearchSysCacheExists1(RELOID, oid) ||
		   SearchSysCacheExists1(TYPEOID, oid) ||
		   SearchSysCacheExists1(CONSTROID, oid) ||
		   SearchSysCacheExists1(NAMESPACEOID, oid));
	return sketch->last_oid;
}

/* Stores the current statement's line in *first, unless one is there. */
void
sketch_note_line(int *first)
{
	if (*first == 0)
		*first = uncertain_line();
}

/* An object's entry. If it has none, one is made or the result is NULL. */
SketchObject *
sketch_object(Oid classid, Oid oid, bool create)
{
	ObjectAddress address = {classid, oid, 0};
	bool found;
	SketchObject *object = hash_search(sketch->objects, &address,
									   create ? HASH_ENTER : HASH_FIND, &found);

	if (create && !found)
		*object = (SketchObject){.address = address};
	return object;
}

/* Whether the script has dropped an object. */
bool
sketch_is_gone(Oid classid, Oid oid)
{
	SketchObject *object = sketch_object(classid, oid, false);

	return object != NULL && object->is_gone;
}

static Oid
unless_gone(Oid classid, Oid oid)
{
	return sketch_is_gone(classid, oid) ? InvalidOid : oid;
}

/* Whether the server has a schema, as opposed to the script's making it. */
bool
sketch_is_real_schema(Oid namespace)
{
	return SearchSysCacheExists1(NAMESPACEOID, ObjectIdGetDatum(namespace));
}

/* The schema that now has a name, or InvalidOid. */
Oid
sketch_find_schema(const char *name)
{
	NameEntry *entry = name_entry(NAME_OF_SCHEMA, InvalidOid, name, HASH_FIND);

	if (strcmp(name, TEMP_SCHEMA) == 0)
		return sketch->temp_namespace;
	return unless_gone(NamespaceRelationId,
					   entry ? entry->oid : get_namespace_oid(name, true));
}

/* The name that a schema now has, or NULL if another session has dropped it. */
char *
sketch_schema_name(Oid namespace)
{
	SketchObject *object = sketch_object(NamespaceRelationId, namespace, false);

	if (object != NULL && object->schema_name != NULL)
		return object->schema_name;
	return get_namespace_name(namespace);
}

/* Renames a schema, or given a new OID, creates it. */
void
sketch_name_schema(Oid namespace, const char *name)
{
	char *old_name = sketch_schema_name(namespace);

	if (old_name != NULL)
		set_name(NAME_OF_SCHEMA, InvalidOid, old_name, InvalidOid);
	set_name(NAME_OF_SCHEMA, InvalidOid, name, namespace);
	sketch_object(NamespaceRelationId, namespace, true)->schema_name =
		pstrdup(name);
}

/*
 * The OIDs of the schemas in search_path that exist, and that a role may use.
 * A role that does not exist yet has the rights of PUBLIC.
 */
List *
sketch_search_path_of(const char *role_name)
{
	Oid role = get_role_oid(role_name, true);
	List *names;
	List *path = NIL;
	ListCell *cell;

	if (!SplitIdentifierString(pstrdup(namespace_search_path), ',', &names))
		return NIL;
	foreach(cell, names)
	{
		Oid namespace = sketch_find_schema(
			strcmp(lfirst(cell), "$user") == 0 ? role_name : lfirst(cell));

		if (OidIsValid(namespace) && (!sketch_is_real_schema(namespace) ||
									  sketch_may_use_schema(namespace, role)))
			path = lappend_oid(path, namespace);
	}
	return path;
}

/* The same, for the role that runs the script. */
List *
sketch_search_path(void)
{
	return sketch_search_path_of(GetUserNameFromId(sketch->role, false));
}

/*
 * Where a new object goes: into the schema given, or if that is NULL, the first
 * of the search path. A schema that is missing is taken to be one that the
 * script has made unseen.
 */
Oid
sketch_creation_schema(const char *given)
{
	List *path = given ? NIL : sketch_search_path();
	Oid namespace;

	if (given == NULL && path == NIL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_SCHEMA),
				errmsg("no schema has been selected to create in"));
	namespace = given ? sketch_find_schema(given) : linitial_oid(path);
	if (!OidIsValid(namespace))
	{
		namespace = sketch_new_oid();
		sketch_name_schema(namespace, given);
	}
	return namespace;
}

/* The relation that now has a name in a schema, or InvalidOid. */
Oid
sketch_find_table_in(Oid namespace, const char *name)
{
	NameEntry *entry = name_entry(NAME_OF_TABLE, namespace, name, HASH_FIND);

	return unless_gone(RelationRelationId,
					   entry ? entry->oid : get_relname_relid(name, namespace));
}

/* The type that now has a name in a schema, or InvalidOid. */
Oid
sketch_find_type_in(Oid namespace, const char *name)
{
	NameEntry *entry = name_entry(NAME_OF_TYPE, namespace, name, HASH_FIND);

	return unless_gone(TypeRelationId,
					   entry ? entry->oid :
							   real_catalog.find_type_in(namespace, name));
}

static Oid
search(Oid (*find_in)(Oid, const char *), const char *schema, const char *name)
{
	List *path;
	Oid oid = InvalidOid;
	ListCell *cell;

	if (schema != NULL)
		path = list_make1_oid(sketch_find_schema(schema));
	else
	{
		/* These two come first, unless the path gives them a place. */
		path = sketch_search_path();
		if (!list_member_oid(path, PG_CATALOG_NAMESPACE))
			path = lcons_oid(PG_CATALOG_NAMESPACE, path);
		if (!list_member_oid(path, sketch->temp_namespace))
			path = lcons_oid(sketch->temp_namespace, path);
	}
	foreach(cell, path)
		if (OidIsValid(oid = find_in(lfirst_oid(cell), name)))
			break;

	/* No script changes the server's own tables and types. */
	if (!OidIsValid(oid) || oid >= FirstNormalObjectId)
		uncertain_check_name(name);
	return oid;
}

/* The relation that a name stands for, or InvalidOid. */
Oid
sketch_find_table(const RangeVar *name)
{
	return search(sketch_find_table_in, name->schemaname, name->relname);
}

/* The type that a possibly qualified name stands for, or InvalidOid. */
Oid
sketch_find_type(List *names)
{
	char *schema;
	char *name;

	DeconstructQualifiedName(names, &schema, &name);
	return search(sketch_find_type_in, schema, name);
}

/* A relation's sketch, for reading. NULL if the script has not changed it. */
SketchTable *
sketch_table(Oid relid)
{
	SketchObject *object = sketch_object(RelationRelationId, relid, false);

	return object ? object->table : NULL;
}

static SketchTable *
enter_table(SketchTable *table)
{
	sketch_object(RelationRelationId, table->table.relid, true)->table = table;
	sketch->tables = lappend(sketch->tables, table);

	/* Columns are numbered beyond any that the catalog could have. */
	table->last_attnum = MaxHeapAttributeNumber;
	return table;
}

static SketchTable *
copy_from_catalog(const Table *real)
{
	SketchTable *table = palloc0(sizeof(SketchTable));
	List *columns = real_catalog.columns(real);
	ListCell *cell;

	table->table = *real;
	table->is_new = sketch_overlay.is_new(real);
	table->parents = real_catalog.parents(real);
	table->children = real_catalog.children(real);
	table->constraints = real_catalog.constraints(real);
	if (table_is_table(real))
		table->identity =
			real_catalog.replica_identity(real, &table->identity_index);
	table->indexed_table = IndexGetRelation(real->relid, true);
	table->index_attnums = real_catalog.index_columns(real->relid);

	foreach(cell, columns)
	{
		SketchColumn *column = palloc0(sizeof(SketchColumn));

		column->column = *(Column *) lfirst(cell);
		if (column->column.has_default)
			column->default_oid =
				real_catalog.column_default(real, column->column.attnum);
		table->columns = lappend(table->columns, column);
	}
	foreach(cell, table->constraints)
		sketch_name_constraint(table, lfirst(cell),
							   ((TableConstraint *) lfirst(cell))->name);
	return enter_table(table);
}

/* A relation's sketch, for changing. */
SketchTable *
sketch_edit_table(const Table *table)
{
	SketchTable *sketched = sketch_table(table->relid);

	Assert(CurrentMemoryContext == sketch->context);
	uncertain_note_change(table->name);
	return sketched ? sketched : copy_from_catalog(table);
}

/* The same by its OID. NULL if there is no such relation. */
SketchTable *
sketch_edit_relid(Oid relid)
{
	Table *table = table_get(relid);

	return table ? sketch_edit_table(table) : NULL;
}

/* Gives a relation a schema and a name. Its row type is left as it is. */
void
sketch_name_table(SketchTable *table, Oid namespace, const char *name)
{
	Table *t = &table->table;

	if (t->name != NULL)
		set_name(NAME_OF_TABLE, t->namespace, t->name, InvalidOid);
	if (namespace != t->namespace && t->relkind != RELKIND_INDEX &&
		t->relkind != RELKIND_PARTITIONED_INDEX &&
		t->relkind != RELKIND_COMPOSITE_TYPE)
		sketch_set_schema_of(RelationRelationId, t->relid, namespace);
	t->namespace = namespace;
	t->name = pstrdup(name);
	set_name(NAME_OF_TABLE, namespace, name, t->relid);
	uncertain_note_change(t->name);
}

/* Invents a relation without columns, and its row type if its kind has one. */
SketchTable *
sketch_add_table(Oid namespace, const char *name, char relkind)
{
	SketchTable *table = palloc0(sizeof(SketchTable));
	Table *t = &table->table;

	Assert(CurrentMemoryContext == sketch->context);
	t->relid = sketch_new_oid();
	t->owner = sketch->role;
	t->relkind = relkind;
	t->is_temporary = namespace == sketch->temp_namespace;
	t->governed = table_is_table(t) && !t->is_temporary;
	table->is_invented = table->is_new = true;
	table->identity = REPLICA_IDENTITY_DEFAULT;
	sketch_name_table(enter_table(table), namespace, name);

	if (relkind != RELKIND_INDEX && relkind != RELKIND_SEQUENCE)
	{
		SketchType *type = sketch_add_type(namespace, name, TYPTYPE_COMPOSITE);
		ObjectAddress relation = {RelationRelationId, t->relid, 0};
		ObjectAddress rowtype = {TypeRelationId, type->oid, 0};

		t->rowtype = type->oid;
		type->shape.relid = t->relid;
		if (relkind == RELKIND_COMPOSITE_TYPE)
			sketch_depend(&relation, &rowtype, DEPENDENCY_INTERNAL);
		else
			sketch_depend(&rowtype, &relation, DEPENDENCY_INTERNAL);
	}
	return table;
}

/* A sketched table's column by its name, retired or not; or NULL. */
SketchColumn *
sketch_column(const SketchTable *table, const char *name)
{
	ListCell *cell;

	foreach(cell, table->columns)
		if (strcmp(((SketchColumn *) lfirst(cell))->column.name, name) == 0)
			return lfirst(cell);
	return NULL;
}

/* The same by its number. */
SketchColumn *
sketch_column_at(const SketchTable *table, int attnum)
{
	ListCell *cell;

	foreach(cell, table->columns)
		if (((SketchColumn *) lfirst(cell))->column.attnum == attnum)
			return lfirst(cell);
	return NULL;
}

/* A sketched table's constraint by its name, or NULL. */
TableConstraint *
sketch_constraint(const SketchTable *table, const char *name)
{
	ListCell *cell;

	foreach(cell, table->constraints)
		if (strcmp(((TableConstraint *) lfirst(cell))->name, name) == 0)
			return lfirst(cell);
	return NULL;
}

/*
 * Names one of a table's constraints, or enters it in the table's new schema.
 */
void
sketch_name_constraint(SketchTable *table, TableConstraint *constraint,
					   const char *name)
{
	constraint->name = pstrdup(name);
	sketch_object(ConstraintRelationId, constraint->oid, true)->table = table;
	set_name(NAME_OF_CONSTRAINT, table->table.namespace, name, InvalidOid);
}

/* The OIDs of the constraints anywhere in a schema that now have a name. */
List *
sketch_constraints_named(Oid namespace, const char *name)
{
	List *tables = name_entry(NAME_OF_CONSTRAINT, namespace, name, HASH_FIND) ?
					   sketch->tables :
					   NIL;
	List *found = NIL;
	Relation catalog;
	ScanKeyData keys[2];
	SysScanDesc scan;
	HeapTuple tuple;
	ListCell *cell;

	foreach(cell, tables)
	{
		SketchTable *table = lfirst(cell);
		TableConstraint *constraint = sketch_constraint(table, name);

		if (constraint != NULL && table->table.namespace == namespace &&
			!sketch_is_gone(RelationRelationId, table->table.relid))
			found = lappend_oid(found, constraint->oid);
	}

	catalog = table_open(ConstraintRelationId, AccessShareLock);
	ScanKeyInit(&keys[0], Anum_pg_constraint_conname, BTEqualStrategyNumber,
				F_NAMEEQ, CStringGetDatum(name));
	ScanKeyInit(&keys[1], Anum_pg_constraint_connamespace,
				BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(namespace));
	scan = systable_beginscan(catalog, ConstraintNameNspIndexId, true, NULL, 2,
							  keys);
	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		Form_pg_constraint form = (Form_pg_constraint) GETSTRUCT(tuple);

		if (sketch_table(form->conrelid) == NULL &&
			!sketch_is_gone(ConstraintRelationId, form->oid))
			found = lappend_oid(found, form->oid);
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return found;
}

/*
 * The name that the server would choose from those of a table and some columns,
 * for a constraint or, with "of_relation", for an index or a sequence.
 */
char *
sketch_choose_name(const SketchTable *table, List *columns, const char *label,
				   bool of_relation)
{
	Oid namespace = table->table.namespace;
	char *middle = NULL;
	char *name;
	ListCell *cell;

	foreach(cell, columns)
		middle = middle ? psprintf("%s_%s", middle, (char *) lfirst(cell)) :
						  lfirst(cell);
	name = makeObjectName(table->table.name, middle, label);
	for (int pass = 1;
		 sketch_constraints_named(namespace, name) != NIL ||
		 (of_relation && OidIsValid(sketch_find_table_in(namespace, name)));
		 pass++)
		name = makeObjectName(table->table.name, middle,
							  psprintf("%s%d", label, pass));
	return name;
}

/* A type's sketch, for reading. NULL if the script has not changed it. */
SketchType *
sketch_type(Oid oid)
{
	SketchObject *object = sketch_object(TypeRelationId, oid, false);

	return object ? object->type : NULL;
}

static SketchType *
enter_type(Oid oid)
{
	SketchType *type = palloc0(sizeof(SketchType));

	Assert(CurrentMemoryContext == sketch->context);
	type->oid = oid;
	sketch_object(TypeRelationId, oid, true)->type = type;
	return type;
}

/* A type's sketch, for changing. NULL if there is no such type. */
SketchType *
sketch_edit_type(Oid oid)
{
	SketchType *type = sketch_type(oid);

	if (type == NULL)
	{
		HeapTuple tuple = SearchSysCacheCopy1(TYPEOID, ObjectIdGetDatum(oid));
		Form_pg_type form;

		if (!HeapTupleIsValid(tuple))
			return NULL;
		form = (Form_pg_type) GETSTRUCT(tuple);
		type = enter_type(oid);
		type->namespace = form->typnamespace;
		type->name = NameStr(form->typname);
		type->array = form->typarray;
		type->shape = real_catalog.type_shape(oid);
		type->has_constraints = real_catalog.domain_has_constraints(oid);
		type->default_kind = real_catalog.domain_default(oid);
	}
	uncertain_note_change(type->name);
	return type;
}

/* Gives a type a schema and a name. A composite's relation is left as it is. */
void
sketch_name_type(SketchType *type, Oid namespace, const char *name)
{
	if (type->name != NULL)
		set_name(NAME_OF_TYPE, type->namespace, type->name, InvalidOid);
	if (namespace != type->namespace)
		sketch_set_schema_of(TypeRelationId, type->oid, namespace);
	type->namespace = namespace;
	type->name = pstrdup(name);
	set_name(NAME_OF_TYPE, namespace, name, type->oid);
	uncertain_note_change(type->name);
}

/* Invents a type of a pg_type.typtype, and its array type. */
SketchType *
sketch_add_type(Oid namespace, const char *name, char kind)
{
	SketchType *type = enter_type(sketch_new_oid());
	SketchType *array = enter_type(sketch_new_oid());

	type->is_invented = array->is_invented = true;
	type->shape.kind = kind;
	type->array = array->oid;
	array->shape.kind = TYPTYPE_BASE;
	array->shape.element = type->oid;
	sketch_name_type(type, namespace, name);
	sketch_depend(cascade_address(TypeRelationId, array->oid, 0),
				  cascade_address(TypeRelationId, type->oid, 0),
				  DEPENDENCY_INTERNAL);
	return type;
}

/* The same, under a possibly qualified name. */
SketchType *
sketch_add_type_named(List *names, char kind)
{
	char *schema;
	char *name;

	DeconstructQualifiedName(names, &schema, &name);
	return sketch_add_type(sketch_creation_schema(schema), name, kind);
}

/* An OID for a collation that the catalog lacks, the same for the same name. */
Oid
sketch_invent_collation(const char *name)
{
	if (name_entry(NAME_OF_COLLATION, InvalidOid, name, HASH_FIND) == NULL)
		set_name(NAME_OF_COLLATION, InvalidOid, name, sketch_new_oid());
	return name_entry(NAME_OF_COLLATION, InvalidOid, name, HASH_FIND)->oid;
}

/* Adds a copy of a string to a list that outlasts the statement. */
void
sketch_remember(List **list, const char *text)
{
	MemoryContext old = MemoryContextSwitchTo(sketch->context);

	*list = lappend(*list, pstrdup(text));
	MemoryContextSwitchTo(old);
}
