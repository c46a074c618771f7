/*
 * overlay.c
 *	  Answers the callbacks of catalog/overlay.h from the sketch.
 *
 * What the script has not changed is read from the real catalog. Each answer
 * also tells uncertain.c what it rests on. None runs a user's code.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/index.h"
#include "catalog/pg_cast.h"
#include "catalog/pg_collation.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "util/compat.h"
#include "util/names.h"
#include "util/store.h"
#include "explain/opaque.h"
#include "explain/sketch.h"
#include "explain/uncertain.h"

static bool
is_invented_type(Oid oid)
{
	return sketch_type(oid) != NULL && sketch_type(oid)->is_invented;
}

/* Returns a type's present name and sets *namespace, or returns NULL. */
static char *
locate_type(Oid oid, Oid *namespace)
{
	SketchType *type = sketch_type(oid);
	HeapTuple tuple;

	if (type != NULL)
	{
		*namespace = type->namespace;
		return type->name;
	}
	tuple = SearchSysCacheCopy1(TYPEOID, ObjectIdGetDatum(oid));
	if (!HeapTupleIsValid(tuple))
		return NULL;
	*namespace = ((Form_pg_type) GETSTRUCT(tuple))->typnamespace;
	return NameStr(((Form_pg_type) GETSTRUCT(tuple))->typname);
}

static TypeShape
shape_of(Oid oid)
{
	return sketch_type(oid) ? sketch_type(oid)->shape :
							  real_catalog.type_shape(oid);
}

/* Whether a type is temporary, or is an array or a domain over one that is. */
bool
sketch_is_temporary_type(Oid oid)
{
	while (oid >= FirstNormalObjectId)
	{
		TypeShape shape = shape_of(oid);
		Oid namespace;

		if (locate_type(oid, &namespace) != NULL &&
			namespace == sketch->temp_namespace)
			return true;
		oid = OidIsValid(shape.element) ? shape.element : shape.base;
	}
	return false;
}

static Oid
overlay_find_schema(const char *name)
{
	uncertain_check_name(name);
	return sketch_find_schema(name);
}

static Oid
overlay_find_type_in(Oid namespace, const char *name)
{
	uncertain_check_name(name);
	return sketch_find_type_in(namespace, name);
}

static List *
overlay_relations_named(const char *name)
{
	List *relids = real_catalog.relations_named(name);
	ListCell *cell;

	uncertain_check_name(name);
	foreach(cell, relids)
		if (sketch_table(lfirst_oid(cell)) != NULL)
			relids = foreach_delete_current(relids, cell);
	foreach(cell, sketch->tables)
	{
		Table *table = &((SketchTable *) lfirst(cell))->table;

		if (strcmp(table->name, name) == 0)
			relids = lappend_oid(relids, table->relid);
	}
	return relids;
}

/*
 * A type that is missing after other statements is taken to be one that they
 * made unseen. That is to be expected after CREATE EXTENSION, and otherwise
 * makes its users uncertain.
 */
static Oid
assume_type(List *names)
{
	MemoryContext old = MemoryContextSwitchTo(sketch->context);
	SketchType *type = sketch_add_type_named(names, TYPTYPE_BASE);

	type->assumed = sketch->made_unseen_types;
	if (type->assumed == 0)
	{
		uncertain_add_name(type->name);
		uncertain_check_name(type->name);
	}
	MemoryContextSwitchTo(old);
	return type->oid;
}

static Oid
overlay_find_type(const TypeName *name, int32 *typmod)
{
	TypeName *resolved;
	Oid oid;

	if (name->names == NIL || name->pct_type)
		return real_catalog.find_type(name, typmod);
	oid = sketch_find_type(name->names);
	if (!OidIsValid(oid) && sketch->has_history)
		oid = assume_type(name->names);

	/* The gate will refuse to let a governed column have it. */
	if (sketch_is_temporary_type(oid))
		uncertain_doubt_verdict(uncertain_line());

	*typmod = -1;
	if (is_invented_type(oid))
		return name->arrayBounds ? sketch_type(oid)->array : oid;
	if (name->arrayBounds != NIL)
		oid = get_array_type(oid);
	if (!OidIsValid(oid))
		return real_catalog.find_type(name, typmod); /* for its error */

	/* The server works out the modifier. */
	resolved = makeTypeNameFromOid(oid, name->typemod);
	resolved->typmods = name->typmods;
	return real_catalog.find_type(resolved, typmod);
}

static Oid
overlay_find_collation(List *name)
{
	Oid oid = get_collation_oid(name, sketch->has_history);

	if (OidIsValid(oid) && !sketch_is_gone(CollationRelationId, oid))
		return oid;
	return sketch_invent_collation(strVal(llast(name)));
}

/*
 * After other statements, what seems to be missing may have been made unseen.
 */
static ObjectAddress
overlay_find_to_drop(ObjectType type, Node *name, bool missing_ok, Oid role)
{
	ObjectAddress address;

	if (!sketch->has_history)
		return real_catalog.find_to_drop(type, name, missing_ok, role);

	if (type == OBJECT_TYPE || type == OBJECT_DOMAIN)
	{
		Oid oid = sketch_find_type(castNode(TypeName, name)->names);

		if (!OidIsValid(oid) || is_invented_type(oid))
			return *cascade_address(TypeRelationId, oid, 0);
		name = (Node *) makeTypeNameFromOid(oid, -1);
	}
	else if (type == OBJECT_SCHEMA)
	{
		Oid oid = overlay_find_schema(strVal(name));

		if (!sketch_is_real_schema(oid))
			return *cascade_address(NamespaceRelationId, oid, 0);
		name = (Node *) makeString(get_namespace_name(oid));
	}

	/* Objects of other kinds are known only by the catalog's names. */
	address = real_catalog.find_to_drop(type, name, true, role);
	if (!OidIsValid(address.objectId))
		uncertain_rely_on(sketch->renamed_signature);
	else if (sketch_is_gone(address.classId, address.objectId))
		address.objectId = InvalidOid;
	return address;
}

static bool
overlay_owns_schema(Oid namespace, Oid role)
{
	return !sketch_is_real_schema(namespace) ||
		   real_catalog.owns_schema(namespace, role);
}

static bool
overlay_may_create_in(Oid namespace, Oid role)
{
	return !sketch_is_real_schema(namespace) ||
		   real_catalog.may_create_in(namespace, role);
}

static bool
overlay_owns_type(Oid type, Oid role)
{
	return is_invented_type(type) || real_catalog.owns_type(type, role);
}

static List *
overlay_parents(const Table *table)
{
	SketchTable *sketched = sketch_table(table->relid);

	return sketched ? list_copy(sketched->parents) :
					  real_catalog.parents(table);
}

static List *
overlay_children(const Table *table)
{
	SketchTable *sketched = sketch_table(table->relid);

	return sketched ? list_copy(sketched->children) :
					  real_catalog.children(table);
}

static Table *
overlay_table(Oid relid)
{
	SketchTable *sketched = sketch_table(relid);
	Table *table;

	check_stack_depth();
	if (sketch_is_gone(RelationRelationId, relid))
		return NULL;
	table = sketched ?
				memcpy(palloc(sizeof(Table)), &sketched->table, sizeof(Table)) :
				real_catalog.table(relid);
	if (table == NULL)
		return NULL;
	table->schema = sketch_schema_name(table->namespace);
	if (table->schema == NULL)
		return NULL;
	table->qualified = names_qualify(table->schema, table->name);
	table->in_vault = strcmp(table->schema, SCHEMAEVO_VAULT) == 0;

	/* What was done to an ancestor was done to this table too. */
	uncertain_check_name(table->name);
	if (uncertain_any_name() && uncertain_cause() == 0)
		(void) table_parents(table);
	return table;
}

static bool
overlay_is_new(const Table *table)
{
	SketchTable *sketched = sketch_table(table->relid);

	if (sketched != NULL)
		return sketched->is_new;
	return !sketch->has_committed && real_catalog.is_new(table);
}

static char *
overlay_former_name(const Table *table)
{
	SketchTable *sketched = sketch_table(table->relid);
	Table *real;

	if (sketched != NULL && (sketched->is_renamed || sketched->is_invented))
		return sketched->former_name;
	real = real_catalog.table(table->relid);
	return real ? real_catalog.former_name(real) : NULL;
}

/* Its type may have been renamed since the column was sketched. */
static Column *
copy_column(const SketchColumn *sketched)
{
	Column *column;

	if (sketched == NULL)
		return NULL;
	column = palloc(sizeof(Column));
	*column = sketched->column;
	column->type = type_get(column->type.oid, column->type.typmod);
	return column;
}

static List *
overlay_columns(const Table *table)
{
	SketchTable *sketched = sketch_table(table->relid);
	List *columns = NIL;
	ListCell *cell;

	if (sketched == NULL)
		return real_catalog.columns(table);
	foreach(cell, sketched->columns)
		columns = lappend(columns, copy_column(lfirst(cell)));
	return columns;
}

static Column *
overlay_column_named(const Table *table, const char *name)
{
	SketchTable *sketched = sketch_table(table->relid);

	return sketched ? copy_column(sketch_column(sketched, name)) :
					  real_catalog.column_named(table, name);
}

static Column *
overlay_column_at(const Table *table, AttrNumber attnum)
{
	SketchTable *sketched = sketch_table(table->relid);

	return sketched ? copy_column(sketch_column_at(sketched, attnum)) :
					  real_catalog.column_at(table, attnum);
}

static Oid
overlay_column_default(const Table *table, AttrNumber attnum)
{
	SketchTable *sketched = sketch_table(table->relid);
	SketchColumn *column;

	if (sketched == NULL)
		return real_catalog.column_default(table, attnum);
	column = sketch_column_at(sketched, attnum);
	return column ? column->default_oid : InvalidOid;
}

static List *
overlay_constraints(const Table *table)
{
	SketchTable *sketched = sketch_table(table->relid);
	List *constraints = NIL;
	ListCell *cell;

	if (sketched == NULL)
		return real_catalog.constraints(table);
	foreach(cell, sketched->constraints)
		constraints =
			lappend(constraints, memcpy(palloc(sizeof(TableConstraint)),
										lfirst(cell), sizeof(TableConstraint)));
	return constraints;
}

static char
overlay_replica_identity(const Table *table, Oid *index)
{
	SketchTable *sketched = sketch_table(table->relid);

	if (sketched == NULL)
		return real_catalog.replica_identity(table, index);
	*index = sketched->identity_index;
	return sketched->identity;
}

static Oid
overlay_table_identified_by(Oid index)
{
	Oid relid = sketch_table(index) ? sketch_table(index)->indexed_table :
									  IndexGetRelation(index, true);
	SketchTable *sketched = sketch_table(relid);

	/* Reading the table shows whether it is uncertain. */
	if (table_get(relid) == NULL)
		return InvalidOid;
	if (sketched == NULL)
		return real_catalog.table_identified_by(index);
	return sketched->identity_index == index ? relid : InvalidOid;
}

static List *
overlay_index_columns(Oid index)
{
	return sketch_table(index) ? list_copy(sketch_table(index)->index_attnums) :
								 real_catalog.index_columns(index);
}

static IndexShape *
overlay_index_shape(Oid index)
{
	SketchTable *sketched = sketch_table(index);

	return sketched && sketched->is_invented ? sketched->index_shape :
											   real_catalog.index_shape(index);
}

static List *
overlay_check_clauses(Oid constraint)
{
	SketchObject *object =
		sketch_object(ConstraintRelationId, constraint, false);

	return object && object->check_clauses ?
			   list_copy(object->check_clauses) :
			   real_catalog.check_clauses(constraint);
}

static List *
overlay_partition_key(const Table *parent)
{
	SketchTable *sketched = sketch_table(parent->relid);

	return sketched && sketched->is_invented ?
			   list_copy(sketched->partition_key) :
			   real_catalog.partition_key(parent);
}

static PartitionBoundSpec *
overlay_partition_bound(const Table *partition)
{
	SketchTable *sketched = sketch_table(partition->relid);

	return sketched && sketched->bound ?
			   sketched->bound :
			   real_catalog.partition_bound(partition);
}

static Oid
overlay_default_partition(const Table *parent)
{
	SketchTable *sketched = sketch_table(parent->relid);
	Oid real = real_catalog.default_partition(parent);
	ListCell *cell;

	if (sketched == NULL)
		return real;
	foreach(cell, sketched->children)
	{
		Oid relid = lfirst_oid(cell);
		SketchTable *child = sketch_table(relid);

		if (!sketch_is_gone(RelationRelationId, relid) &&
			(child && child->bound ? child->bound->is_default : relid == real))
			return relid;
	}
	return InvalidOid;
}

static LOCKMODE
overlay_blocking_lock(const Table *table)
{
	SketchObject *object =
		sketch_object(RelationRelationId, table->relid, false);
	LOCKMODE mode =
		sketch->transaction == 0 ? real_catalog.blocking_lock(table) : NoLock;

	if (object != NULL && object->locked_in == sketch->transaction)
		mode = Max(mode, object->lock);
	return mode;
}

static char *
overlay_type_name(Oid type, int32 typmod)
{
	Oid element;
	Oid namespace;
	char *schema;
	char *name;
	const char *modifier = "";

	if (type < FirstNormalObjectId)
		return real_catalog.type_name(type, typmod);
	element = shape_of(type).element;
	if (OidIsValid(element))
		return psprintf("%s[]", overlay_type_name(element, typmod));
	name = locate_type(type, &namespace);
	schema = name ? sketch_schema_name(namespace) : NULL;
	if (schema == NULL)
		return real_catalog.type_name(type, typmod);

	if (typmod >= 0)
		modifier = real_catalog.type_name(type, typmod) +
				   strlen(real_catalog.type_name(type, -1));
	return psprintf("%s%s", names_qualify(schema, name), modifier);
}

static TypeShape
overlay_type_shape(Oid type)
{
	Oid namespace;
	char *name =
		type >= FirstNormalObjectId ? locate_type(type, &namespace) : NULL;

	if (name != NULL)
		uncertain_check_name(name);
	return shape_of(type);
}

static bool
overlay_domain_has_constraints(Oid domain)
{
	SketchType *type = sketch_type(domain);

	if (type == NULL)
		return real_catalog.domain_has_constraints(domain);
	uncertain_rely_on(type->lost_constraint);
	return type->has_constraints;
}

static DefaultKind
overlay_domain_default(Oid domain)
{
	SketchType *type = sketch_type(domain);
	DefaultKind kind =
		type ? type->default_kind : real_catalog.domain_default(domain);

	/* A type of which only the name is known may be a domain. */
	if (type != NULL)
		uncertain_doubt_verdict(type->assumed ? type->assumed :
												type->doubtful_default);
	if (kind != DEFAULT_NONE)
		uncertain_doubt_verdict(sketch->changed_volatility);
	return kind;
}

static bool
overlay_enum_has_label(Oid oid, const char *label)
{
	SketchType *type = sketch_type(oid);

	if (type != NULL && names_contain(type->added_labels, label))
		return true;
	if (type != NULL && names_contain(type->removed_labels, label))
		return false;
	return real_catalog.enum_has_label(oid, label);
}

static bool
overlay_is_binary_coercible(Oid from, Oid to)
{
	return !is_invented_type(from) && !is_invented_type(to) &&
		   !sketch_is_gone(CastRelationId, get_cast_oid(from, to, true)) &&
		   real_catalog.is_binary_coercible(from, to);
}

static bool
blank_literals(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, A_Const) && !((A_Const *) node)->isnull &&
		IsA(&((A_Const *) node)->val, String))
		((A_Const *) node)->isnull = true;
	return raw_expression_tree_walker(node, blank_literals, context);
}

/*
 * The server's parser knows nothing of a script's earlier statements, so only
 * the first is checked. Its strings are taken for NULL, since a literal of an
 * array or composite type would run its domains' checks.
 */
static bool
overlay_resolve_conversion(const Conversion *conversion, const Table *table,
						   AttrNumber attnum, char **sql)
{
	Conversion blanked = *conversion;
	char *blanked_sql;

	if (sketch->has_history)
		return true;
	blanked.raw = copyObject(conversion->raw);
	(void) blank_literals(blanked.raw, NULL);
	return real_catalog.resolve_conversion(&blanked, table, attnum,
										   &blanked_sql);
}

/* A table made from a query may store a type in a column that we don't know. */
static void
check_unseen_columns(Oid type)
{
	Table *relation = table_get(shape_of(type_innermost(type)).relid);
	ListCell *cell;

	if (relation != NULL && relation->relkind != RELKIND_COMPOSITE_TYPE)
		return;
	foreach(cell, sketch->tables_with_unseen_columns)
	{
		SketchTable *table = lfirst(cell);

		if (!sketch_is_gone(RelationRelationId, table->table.relid))
			uncertain_rely_on(table->unseen_columns);
	}
}

static List *
overlay_dependents(const ObjectAddress *address)
{
	if (address->classId == TypeRelationId &&
		sketch->tables_with_unseen_columns != NIL)
		check_unseen_columns(address->objectId);
	return sketch_dependents(address);
}

static char *
overlay_describe(const ObjectAddress *address)
{
	char *description;

	if (address->classId == RelationRelationId &&
		sketch_table(address->objectId) != NULL)
	{
		SketchTable *table = sketch_table(address->objectId);
		SketchColumn *column = sketch_column_at(table, address->objectSubId);

		return column ? psprintf("column %s of %s", column->column.name,
								 table->table.name) :
						psprintf("relation %s", table->table.name);
	}
	description = getObjectDescription(address, true);
	return description ? description : "an object that the script creates";
}

const CatalogOverlay sketch_overlay = {
	.find_schema = overlay_find_schema,
	.find_relation = sketch_find_table,
	.find_type_in = overlay_find_type_in,
	.find_role = sketch_find_role,
	.relations_named = overlay_relations_named,
	.search_path = sketch_search_path,
	.find_type = overlay_find_type,
	.find_collation = overlay_find_collation,
	.find_to_drop = overlay_find_to_drop,
	.owns_schema = overlay_owns_schema,
	.may_create_in = overlay_may_create_in,
	.owns_type = overlay_owns_type,
	.acl = sketch_acl,
	.committed_acl = sketch_committed_acl,
	.table = overlay_table,
	.is_new = overlay_is_new,
	.former_name = overlay_former_name,
	.parents = overlay_parents,
	.children = overlay_children,
	.columns = overlay_columns,
	.column_named = overlay_column_named,
	.column_at = overlay_column_at,
	.column_default = overlay_column_default,
	.constraints = overlay_constraints,
	.replica_identity = overlay_replica_identity,
	.table_identified_by = overlay_table_identified_by,
	.index_columns = overlay_index_columns,
	.index_shape = overlay_index_shape,
	.check_clauses = overlay_check_clauses,
	.partition_key = overlay_partition_key,
	.partition_bound = overlay_partition_bound,
	.default_partition = overlay_default_partition,
	.blocking_lock = overlay_blocking_lock,
	.retired_names = sketch_retired_names,
	.tables_with_retired = sketch_tables_with_retired,
	.is_empty_copy = sketch_is_empty_copy,
	.view_reads = sketch_view_reads,
	.publications = sketch_publications,
	.type_name = overlay_type_name,
	.type_shape = overlay_type_shape,
	.domain_has_constraints = overlay_domain_has_constraints,
	.domain_default = overlay_domain_default,
	.enum_has_label = overlay_enum_has_label,
	.is_binary_coercible = overlay_is_binary_coercible,
	.functions_named = opaque_functions_named,
	.default_is_volatile = opaque_is_volatile,
	.resolve_conversion = overlay_resolve_conversion,
	.dependents = overlay_dependents,
	.dependencies = sketch_dependencies,
	.describe = overlay_describe,
};
