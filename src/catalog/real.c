/*
 * real.c
 *	  The callbacks of overlay.h that read the server's own catalog.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/relation.h"
#include "access/table.h"
#include "access/transam.h"
#include "catalog/dependency.h"
#include "catalog/index.h"
#include "catalog/namespace.h"
#include "catalog/partition.h"
#include "catalog/pg_attrdef.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_index.h"
#include "catalog/pg_inherits.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "parser/parse_expr.h"
#include "storage/lmgr.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "util/catalog_scan.h"
#include "util/compat.h"
#include "util/names.h"
#include "util/store.h"
#include "catalog/bounds.h"
#include "catalog/exposure.h"
#include "catalog/expression.h"
#include "catalog/functions.h"
#include "catalog/hosted.h"
#include "catalog/overlay.h"
#include "catalog/privileges.h"
#include "catalog/retired.h"

JoinedExtensionHook joined_extension_hook = NULL;
FormerNameHook former_name_hook = NULL;

static Oid
real_find_schema(const char *name)
{
	return get_namespace_oid(name, true);
}

static Oid
real_find_relation(const RangeVar *name)
{
	return RangeVarGetRelid(name, NoLock, true);
}

static Oid
real_find_type_in(Oid namespace, const char *name)
{
	return GetSysCacheOid2(TYPENAMENSP, Anum_pg_type_oid, CStringGetDatum(name),
						   ObjectIdGetDatum(namespace));
}

static List *
real_relations_named(const char *name)
{
	List *rows = catalog_scan_named(RelationRelationId, ClassNameNspIndexId,
									Anum_pg_class_relname, name);
	List *relids = NIL;
	ListCell *cell;

	foreach(cell, rows)
		relids = lappend_oid(relids, ((Form_pg_class) lfirst_form(cell))->oid);
	return relids;
}

static List *
real_search_path(void)
{
	return fetch_search_path(false);
}

static Oid
real_find_type(const TypeName *name, int32 *typmod)
{
	Oid oid;

	typenameTypeIdAndMod(NULL, name, &oid, typmod);
	return oid;
}

static Oid
real_find_collation(List *name)
{
	return get_collation_oid(name, false);
}

/* The server's lookup takes a lock, which is given up again. */
static ObjectAddress
real_find_to_drop(ObjectType type, Node *name, bool missing_ok, Oid role)
{
	Relation rel = NULL;
	ObjectAddress address =
		get_object_address(type, name, &rel, AccessShareLock, missing_ok);
	Oid namespace;

	if (!OidIsValid(address.objectId))
		return address;
	namespace = get_object_namespace(&address);
	if (!OidIsValid(namespace) || !compat_namespace_ownercheck(namespace, role))
		check_object_ownership(role, type, address, name, rel);

	if (rel != NULL)
		relation_close(rel, AccessShareLock);
	UnlockDatabaseObject(address.classId, address.objectId, 0, AccessShareLock);
	return address;
}

static bool
real_owns_schema(Oid namespace, Oid role)
{
	return compat_namespace_ownercheck(namespace, role);
}

static bool
real_may_create_in(Oid namespace, Oid role)
{
	return compat_namespace_aclcheck(namespace, role, ACL_CREATE) ==
		   ACLCHECK_OK;
}

static bool
real_owns_type(Oid type, Oid role)
{
	return compat_type_ownercheck(type, role);
}

/*
 * The last table found to be in no extension, since a migration's statements
 * come in runs. A stale answer only leaves a table governed.
 */
static Oid last_outside_extensions = InvalidOid;

/* Also sets the table's host. */
static bool
is_governed(Table *table)
{
	Oid host;

	if (!table_is_table(table) || table->is_temporary ||
		table->relid < FirstNormalObjectId)
		return false;
	if (creating_extension)
		last_outside_extensions = InvalidOid;
	if (table->relid == last_outside_extensions)
		return true;
	host = hosted_by(table->namespace);
	if (OidIsValid(host) ||
		OidIsValid(getExtensionOfObject(RelationRelationId, table->relid)))
	{
		if (joined_extension_hook != NULL && joined_extension_hook(table))
			return true;
		table->host = host;
		return false;
	}
	if (!creating_extension)
		last_outside_extensions = table->relid;
	return true;
}

static Table *
real_table(Oid relid)
{
	HeapTuple tuple;
	Form_pg_class form;
	Table *table;

	tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(relid));
	if (!HeapTupleIsValid(tuple))
		return NULL;
	form = (Form_pg_class) GETSTRUCT(tuple);
	table = palloc0(sizeof(Table));
	table->relid = relid;
	table->namespace = form->relnamespace;
	table->name = pstrdup(NameStr(form->relname));
	table->owner = form->relowner;
	table->rowtype = form->reltype;
	table->relkind = form->relkind;
	table->tablespace = form->reltablespace;
	table->access_method = form->relam;
	table->is_unlogged = form->relpersistence == RELPERSISTENCE_UNLOGGED;
	table->is_temporary = form->relpersistence == RELPERSISTENCE_TEMP;
	table->is_partition = form->relispartition;
	table->is_typed = OidIsValid(form->reloftype);
	table->has_children = form->relhassubclass;
	table->has_triggers = form->relhastriggers;
	ReleaseSysCache(tuple);

	table->schema = get_namespace_name(table->namespace);
	if (table->schema == NULL)
		return NULL;
	table->qualified = names_qualify(table->schema, table->name);
	table->in_vault = strcmp(table->schema, SCHEMAEVO_VAULT) == 0;
	table->governed = is_governed(table);
	return table;
}

static bool
real_is_new(const Table *table)
{
	Relation rel = RelationIdGetRelation(table->relid);
	bool is_new;

	if (!RelationIsValid(rel))
		return false;
	is_new = rel->rd_createSubid != InvalidSubTransactionId;
	RelationClose(rel);
	return is_new;
}

static char *
real_former_name(const Table *table)
{
	return former_name_hook(table);
}

static List *
real_parents(const Table *table)
{
	List *tuples = catalog_scan(InheritsRelationId, InheritsRelidSeqnoIndexId,
								Anum_pg_inherits_inhrelid, table->relid);
	List *relids = NIL;
	ListCell *cell;

	foreach(cell, tuples)
	{
		HeapTuple tuple = lfirst(cell);

		relids = lappend_oid(relids,
							 ((Form_pg_inherits) GETSTRUCT(tuple))->inhparent);
	}
	return relids;
}

static List *
real_children(const Table *table)
{
	return find_inheritance_children(table->relid, NoLock);
}

/* Returns NULL for a dropped column. */
static Column *
make_column(const Table *table, Form_pg_attribute form)
{
	Column *column;

	if (form->attisdropped)
		return NULL;
	column = palloc0(sizeof(Column));
	column->name = pstrdup(NameStr(form->attname));
	column->attnum = form->attnum;
	column->type = type_get(form->atttypid, form->atttypmod);
	column->collation = form->attcollation;
	column->not_null = form->attnotnull;
	column->has_default = form->atthasdef;
	column->generated = form->attgenerated;
	column->identity = form->attidentity;
	column->inherited_count = form->attinhcount;
	column->is_local = form->attislocal;
	column->retired =
		table->has_triggers && guard_is_retired(table->relid, column->attnum);
	return column;
}

/* Releases the tuple, which may be invalid. */
static Column *
column_from(const Table *table, HeapTuple tuple)
{
	Column *column;

	if (!HeapTupleIsValid(tuple))
		return NULL;
	column = make_column(table, (Form_pg_attribute) GETSTRUCT(tuple));
	ReleaseSysCache(tuple);
	return column;
}

static List *
real_columns(const Table *table)
{
	List *columns = NIL;

	for (AttrNumber attnum = 1;; attnum++)
	{
		HeapTuple tuple = SearchSysCache2(
			ATTNUM, ObjectIdGetDatum(table->relid), Int16GetDatum(attnum));
		Column *column;

		if (!HeapTupleIsValid(tuple))
			return columns;
		column = column_from(table, tuple);
		if (column != NULL)
			columns = lappend(columns, column);
	}
}

static Column *
real_column_named(const Table *table, const char *name)
{
	return column_from(table, SearchSysCacheAttName(table->relid, name));
}

/*
 * A quicker table_column(), for a column that the running statement has added.
 * That is not in the catalog cache yet, but it is at the end of the table's
 * descriptor, which the server has just rebuilt.
 */
Column *
table_added_column(const Table *table, const char *name)
{
	Relation rel;
	TupleDesc desc;
	Column *column = NULL;

	if (current_catalog != &real_catalog)
		return table_column(table, name);

	rel = relation_open(table->relid, NoLock);
	desc = RelationGetDescr(rel);
	for (int i = desc->natts - 1; i >= 0 && column == NULL; i--)
		if (namestrcmp(&TupleDescAttr(desc, i)->attname, name) == 0)
			column = make_column(table, TupleDescAttr(desc, i));
	relation_close(rel, NoLock);
	return column;
}

static Column *
real_column_at(const Table *table, AttrNumber attnum)
{
	return column_from(table, SearchSysCacheAttNum(table->relid, attnum));
}

static Oid
real_column_default(const Table *table, AttrNumber attnum)
{
	return GetAttrDefaultOid(table->relid, attnum);
}

static List *
int_list(const int16 *numbers, int count)
{
	List *list = NIL;

	for (int i = 0; i < count; i++)
		list = lappend_int(list, numbers[i]);
	return list;
}

static TableConstraint *
constraint_from(HeapTuple tuple)
{
	Form_pg_constraint form = (Form_pg_constraint) GETSTRUCT(tuple);
	TableConstraint *constraint = palloc0(sizeof(TableConstraint));
	bool isnull;
	Datum attnums =
		SysCacheGetAttr(CONSTROID, tuple, Anum_pg_constraint_conkey, &isnull);

	constraint->oid = form->oid;
	constraint->name = NameStr(form->conname);
	constraint->type = form->contype;
	constraint->inherited_count = form->coninhcount;
	constraint->is_local = form->conislocal;
	constraint->no_inherit = form->connoinherit;
	constraint->is_validated = form->convalidated;
	constraint->is_deferrable = form->condeferrable;
	constraint->is_deferred = form->condeferred;
	constraint->has_period = compat_has_period(form);
	if (!isnull)
	{
		ArrayType *array = DatumGetArrayTypeP(attnums);

		constraint->attnums =
			int_list((int16 *) ARR_DATA_PTR(array),
					 ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array)));
	}
	return constraint;
}

static List *
real_constraints(const Table *table)
{
	List *constraints =
		catalog_scan(ConstraintRelationId, ConstraintRelidTypidNameIndexId,
					 Anum_pg_constraint_conrelid, table->relid);
	ListCell *cell;

	foreach(cell, constraints)
		lfirst(cell) = constraint_from(lfirst(cell));
	return constraints;
}

static char
real_replica_identity(const Table *table, Oid *index)
{
	Relation rel = RelationIdGetRelation(table->relid);
	char kind;

	*index = InvalidOid;
	if (!RelationIsValid(rel))
		return REPLICA_IDENTITY_DEFAULT;
	kind = rel->rd_rel->relreplident;
	if (kind == REPLICA_IDENTITY_INDEX)
		*index = RelationGetReplicaIndex(rel);
	RelationClose(rel);
	return kind;
}

static Oid
real_table_identified_by(Oid index)
{
	return get_index_isreplident(index) ? IndexGetRelation(index, true) :
										  InvalidOid;
}

static List *
real_index_columns(Oid index)
{
	HeapTuple tuple = SearchSysCache1(INDEXRELID, ObjectIdGetDatum(index));
	Form_pg_index form;
	List *attnums;

	if (!HeapTupleIsValid(tuple))
		return NIL;
	form = (Form_pg_index) GETSTRUCT(tuple);
	attnums = int_list(form->indkey.values, form->indnkeyatts);
	ReleaseSysCache(tuple);
	return attnums;
}

static List *
real_check_clauses(Oid constraint)
{
	HeapTuple tuple =
		SearchSysCacheCopy1(CONSTROID, ObjectIdGetDatum(constraint));
	bool isnull = true;
	Datum stored = HeapTupleIsValid(tuple) ?
					   SysCacheGetAttr(CONSTROID, tuple,
									   Anum_pg_constraint_conbin, &isnull) :
					   (Datum) 0;

	return isnull ?
			   NIL :
			   make_ands_implicit(stringToNode(TextDatumGetCString(stored)));
}

static Oid
real_default_partition(const Table *parent)
{
	return get_default_partition_oid(parent->relid);
}

static LOCKMODE
real_blocking_lock(const Table *table)
{
	LOCKTAG tag;

	SET_LOCKTAG_RELATION(tag, MyDatabaseId, table->relid);
	for (LOCKMODE mode = AccessExclusiveLock; mode >= ShareLock; mode--)
		if (compat_lock_held(&tag, mode))
			return mode;
	return NoLock;
}

static char *
real_type_name(Oid type, int32 typmod)
{
	bits16 flags = FORMAT_TYPE_TYPEMOD_GIVEN | FORMAT_TYPE_ALLOW_INVALID;
	bool quote_all = quote_all_identifiers;
	char *volatile name = NULL;

	if (type >= FirstGenbkiObjectId)
		flags |= FORMAT_TYPE_FORCE_QUALIFY;

	/* Approvals compare these names as text. */
	quote_all_identifiers = false;
	PG_TRY();
	{
		name = format_type_extended(type, typmod, flags);
	}
	PG_FINALLY();
	{
		quote_all_identifiers = quote_all;
	}
	PG_END_TRY();
	return name;
}

static TypeShape
real_type_shape(Oid type)
{
	HeapTuple tuple = SearchSysCache1(TYPEOID, ObjectIdGetDatum(type));
	TypeShape shape = {0};
	Form_pg_type form;

	if (!HeapTupleIsValid(tuple))
		return shape;
	form = (Form_pg_type) GETSTRUCT(tuple);
	shape.kind = form->typtype;
	shape.element = IsTrueArrayType(form) ? form->typelem : InvalidOid;
	shape.base = form->typbasetype;
	shape.base_typmod = form->typtypmod;
	shape.relid = form->typrelid;
	shape.collation = form->typcollation;
	ReleaseSysCache(tuple);
	return shape;
}

static bool
real_domain_has_constraints(Oid domain)
{
	HeapTuple tuple = SearchSysCache1(TYPEOID, ObjectIdGetDatum(domain));
	bool not_null;

	if (!HeapTupleIsValid(tuple))
		return false;
	not_null = ((Form_pg_type) GETSTRUCT(tuple))->typnotnull;
	ReleaseSysCache(tuple);
	return not_null ||
		   catalog_scan(ConstraintRelationId, ConstraintTypidIndexId,
						Anum_pg_constraint_contypid, domain) != NIL;
}

static DefaultKind
real_domain_default(Oid domain)
{
	Node *expression =
		get_typtype(domain) == TYPTYPE_DOMAIN ? get_typdefault(domain) : NULL;

	if (expression == NULL)
		return DEFAULT_NONE;
	return contain_volatile_functions(expression) ? DEFAULT_VOLATILE :
													DEFAULT_STABLE;
}

static bool
real_enum_has_label(Oid type, const char *label)
{
	return SearchSysCacheExists2(ENUMTYPOIDNAME, ObjectIdGetDatum(type),
								 CStringGetDatum(label));
}

static bool
real_is_binary_coercible(Oid from, Oid to)
{
	Oid function;

	return find_coercion_pathway(to, from, COERCION_EXPLICIT, &function) ==
		   COERCION_PATH_RELABELTYPE;
}

/* Most defaults can be cleared by their names, without being resolved. */
static bool
real_default_is_volatile(Node *raw)
{
	return expression_names_volatile(raw) &&
		   contain_volatile_functions(transformExpr(make_parsestate(NULL),
													copyObject(raw),
													EXPR_KIND_COLUMN_DEFAULT));
}

static bool
real_resolve_conversion(const Conversion *conversion, const Table *table,
						AttrNumber attnum, char **sql)
{
	Relation rel = conversion->is_plain ?
					   NULL :
					   relation_open(table->relid, AccessShareLock);
	Node *expression = conversion_expression(conversion, rel, attnum);

	if (rel != NULL)
	{
		relation_close(rel, AccessShareLock);
		if (expression != NULL)
			*sql = conversion_deparse(expression, table);
	}
	return expression != NULL;
}

/* "first" is the first of an index's three columns: class, object, part. */
static List *
scan_depend(Oid index, AttrNumber first, const ObjectAddress *address)
{
	Relation catalog = table_open(DependRelationId, AccessShareLock);
	List *rows = NIL;
	ScanKeyData keys[3];
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&keys[0], first, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(address->classId));
	ScanKeyInit(&keys[1], (AttrNumber) (first + 1), BTEqualStrategyNumber,
				F_OIDEQ, ObjectIdGetDatum(address->objectId));
	ScanKeyInit(&keys[2], (AttrNumber) (first + 2), BTEqualStrategyNumber,
				F_INT4EQ, Int32GetDatum(address->objectSubId));
	scan = systable_beginscan(catalog, index, true, NULL,
							  address->objectSubId == 0 ? 2 : 3, keys);
	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
		rows = lappend(rows, GETSTRUCT(heap_copytuple(tuple)));
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return rows;
}

static List *
real_dependents(const ObjectAddress *address)
{
	return scan_depend(DependReferenceIndexId, Anum_pg_depend_refclassid,
					   address);
}

static List *
real_dependencies(const ObjectAddress *address)
{
	return scan_depend(DependDependerIndexId, Anum_pg_depend_classid, address);
}

static char *
real_describe(const ObjectAddress *address)
{
	return getObjectDescription(address, false);
}

const CatalogOverlay real_catalog = {
	.find_schema = real_find_schema,
	.find_relation = real_find_relation,
	.find_type_in = real_find_type_in,
	.find_role = privileges_find_role,
	.relations_named = real_relations_named,
	.search_path = real_search_path,
	.find_type = real_find_type,
	.find_collation = real_find_collation,
	.find_to_drop = real_find_to_drop,
	.owns_schema = real_owns_schema,
	.may_create_in = real_may_create_in,
	.owns_type = real_owns_type,
	.acl = privileges_read,
	.committed_acl = privileges_read_committed,
	.table = real_table,
	.is_new = real_is_new,
	.former_name = real_former_name,
	.parents = real_parents,
	.children = real_children,
	.columns = real_columns,
	.column_named = real_column_named,
	.column_at = real_column_at,
	.column_default = real_column_default,
	.constraints = real_constraints,
	.replica_identity = real_replica_identity,
	.table_identified_by = real_table_identified_by,
	.index_columns = real_index_columns,
	.index_shape = index_read_shape,
	.check_clauses = real_check_clauses,
	.partition_key = bounds_read_key,
	.partition_bound = bounds_read,
	.default_partition = real_default_partition,
	.blocking_lock = real_blocking_lock,
	.retired_names = exposure_read_retired,
	.tables_with_retired = exposure_read_tables,
	.is_empty_copy = exposure_read_empty,
	.view_reads = exposure_read_view,
	.publications = publication_read_all,
	.type_name = real_type_name,
	.type_shape = real_type_shape,
	.domain_has_constraints = real_domain_has_constraints,
	.domain_default = real_domain_default,
	.enum_has_label = real_enum_has_label,
	.is_binary_coercible = real_is_binary_coercible,
	.functions_named = functions_in_catalog,
	.default_is_volatile = real_default_is_volatile,
	.resolve_conversion = real_resolve_conversion,
	.dependents = real_dependents,
	.dependencies = real_dependencies,
	.describe = real_describe,
};

const CatalogOverlay *current_catalog = &real_catalog;
