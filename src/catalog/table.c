/*
 * table.c
 *	  What capture knows of a table, read from the catalog without locks.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/catalog.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_rewrite.h"
#include "catalog/pg_type.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "rewrite/rewriteSupport.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "util/names.h"
#include "util/store.h"
#include "explain/sketch.h"
#include "catalog/cascade.h"
#include "catalog/retired.h"
#include "catalog/table.h"

PG_FUNCTION_INFO_V1(schemaevo_is_governed);

JoinedExtensionHook joined_extension_hook = NULL;

bool
table_is_table(const Table *table)
{
	return table->relkind == RELKIND_RELATION ||
		   table->relkind == RELKIND_PARTITIONED_TABLE;
}

bool
table_stores_rows(const Table *table)
{
	return table->relkind == RELKIND_RELATION;
}

static bool
belongs_to_repack(const Table *table)
{
	Oid extension;

	if (strcmp(table->schema, "repack") != 0)
		return false;
	extension = getExtensionOfObject(NamespaceRelationId, table->namespace);
	return OidIsValid(extension) &&
		   extension == get_extension_oid("pg_repack", true);
}

/*
 * The last table found to be in no extension, since a migration's statements
 * come in runs. A stale answer only leaves a table governed.
 */
static Oid last_outside_extensions = InvalidOid;

static bool
is_governed(const Table *table)
{
	if (!table_is_table(table) || table->is_temporary ||
		table->relid < FirstNormalObjectId || belongs_to_repack(table))
		return false;
	if (creating_extension)
		last_outside_extensions = InvalidOid;
	if (table->relid == last_outside_extensions)
		return true;
	if (OidIsValid(getExtensionOfObject(RelationRelationId, table->relid)))
		return joined_extension_hook != NULL && joined_extension_hook(table);
	if (!creating_extension)
		last_outside_extensions = table->relid;
	return true;
}

Table *
table_get(Oid relid)
{
	SketchTable *sketched = sketch_table(relid);
	HeapTuple tuple;
	Form_pg_class form;
	Table *table;

	if (sketched != NULL)
		return sketched->is_gone ? NULL :
								   memcpy(palloc(sizeof(Table)),
										  &sketched->table, sizeof(Table));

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

Table *
table_find(const RangeVar *name)
{
	return table_get(sketch_is_open() ? sketch_find_table(name) :
										RangeVarGetRelid(name, NoLock, true));
}

static Column *
column_from(const Table *table, HeapTuple tuple)
{
	Form_pg_attribute form;
	Column *column;

	if (!HeapTupleIsValid(tuple))
		return NULL;
	form = (Form_pg_attribute) GETSTRUCT(tuple);
	if (form->attisdropped)
	{
		ReleaseSysCache(tuple);
		return NULL;
	}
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
	ReleaseSysCache(tuple);

	column->retired =
		table->has_triggers && guard_is_retired(table->relid, column->attnum);
	return column;
}

/* Its type may have been renamed since it was drawn. */
static Column *
copy_sketched(const Column *sketched)
{
	Column *column;

	if (sketched == NULL)
		return NULL;
	column = palloc(sizeof(Column));
	*column = *sketched;
	column->type = type_get(sketched->type.oid, sketched->type.typmod);
	return column;
}

Column *
table_column(const Table *table, const char *name)
{
	SketchTable *sketched = sketch_table(table->relid);

	if (sketched != NULL)
		return copy_sketched(sketch_column(sketched, name));
	return column_from(table, SearchSysCacheAttName(table->relid, name));
}

TableColumn *
table_column_at(Oid relid, AttrNumber attnum)
{
	TableColumn *found = palloc0(sizeof(TableColumn));
	SketchTable *sketched = sketch_table(relid);
	ListCell *cell;

	found->table = table_get(relid);
	if (found->table == NULL)
		return NULL;
	if (sketched == NULL)
		found->column =
			column_from(found->table, SearchSysCacheAttNum(relid, attnum));
	else
		foreach(cell, sketched->columns)
			if (((Column *) lfirst(cell))->attnum == attnum)
				found->column = copy_sketched(lfirst(cell));
	return found->column ? found : NULL;
}

List *
table_columns(const Table *table)
{
	SketchTable *sketched = sketch_table(table->relid);
	List *columns = NIL;
	ListCell *cell;

	if (sketched != NULL)
	{
		foreach(cell, sketched->columns)
			columns = lappend(columns, copy_sketched(lfirst(cell)));
		return columns;
	}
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

bool
table_is_new(const Table *table)
{
	SketchTable *sketched = sketch_table(table->relid);
	Relation rel;
	bool is_new;

	if (sketched != NULL)
		return sketched->is_new;
	rel = RelationIdGetRelation(table->relid);
	if (!RelationIsValid(rel))
		return false;
	is_new = rel->rd_createSubid != InvalidSubTransactionId;
	RelationClose(rel);
	return is_new;
}

static List *
tables_of(List *relids)
{
	List *tables = NIL;
	ListCell *cell;

	foreach(cell, relids)
	{
		Table *table = table_get(lfirst_oid(cell));

		if (table != NULL)
			tables = lappend(tables, table);
	}
	return tables;
}

/* Of a list of OIDs from the catalog, those that a sketch has no say on. */
static List *
unsketched(List *relids)
{
	ListCell *cell;

	foreach(cell, relids)
		if (sketch_table(lfirst_oid(cell)) != NULL)
			relids = foreach_delete_current(relids, cell);
	return relids;
}

List *
table_children(const Table *table)
{
	SketchTable *sketched = sketch_table(table->relid);
	List *relids = NIL;
	ListCell *cell;

	if (!table->has_children)
		return NIL;
	if (sketched == NULL || sketched->original != NULL)
		relids = unsketched(find_inheritance_children(table->relid, NoLock));
	foreach(cell, sketch_tables())
	{
		SketchTable *child = lfirst(cell);

		if (list_member_oid(child->parents, table->relid))
			relids = lappend_oid(relids, child->table.relid);
	}
	return tables_of(relids);
}

List *
table_list_in_schema(const char *schema)
{
	List *members = cascade_dependents(NamespaceRelationId,
									   get_namespace_oid(schema, true), 0);
	List *relids = NIL;
	ListCell *cell;

	foreach(cell, members)
		if (((Form_pg_depend) lfirst(cell))->classid == RelationRelationId)
			relids =
				lappend_oid(relids, ((Form_pg_depend) lfirst(cell))->objid);
	relids = unsketched(relids);
	foreach(cell, sketch_tables())
	{
		Table *table = &((SketchTable *) lfirst(cell))->table;

		if (strcmp(table->schema, schema) == 0)
			relids = lappend_oid(relids, table->relid);
	}
	return tables_of(relids);
}

List *
table_tree(Table *table)
{
	List *tree = list_make1(table);
	List *shared = NIL;
	ListCell *cell;

	/* The list grows as it is walked. */
	foreach(cell, tree)
	{
		ListCell *next;
		List *children = table_children(lfirst(cell));

		foreach(next, children)
		{
			Table *child = lfirst(next);

			/* Only plain inheritance can reach a table twice. */
			if (!child->is_partition)
			{
				if (list_member_oid(shared, child->relid))
					continue;
				shared = lappend_oid(shared, child->relid);
			}
			tree = lappend(tree, child);
		}
	}
	return tree;
}

List *
table_parents(const Table *table)
{
	SketchTable *sketched = sketch_table(table->relid);
	List *relids = NIL;
	Relation catalog;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	if (sketched != NULL)
		return tables_of(sketched->parents);

	catalog = table_open(InheritsRelationId, AccessShareLock);
	ScanKeyInit(&key, Anum_pg_inherits_inhrelid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(table->relid));
	scan = systable_beginscan(catalog, InheritsRelidSeqnoIndexId, true, NULL, 1,
							  &key);
	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
		relids = lappend_oid(relids,
							 ((Form_pg_inherits) GETSTRUCT(tuple))->inhparent);
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return tables_of(relids);
}

bool
table_any_governed(List *tables)
{
	ListCell *cell;

	foreach(cell, tables)
		if (((Table *) lfirst(cell))->governed)
			return true;
	return false;
}

List *
table_typed_by(const Table *composite)
{
	List *dependents =
		cascade_dependents(TypeRelationId, composite->rowtype, 0);
	List *tables = NIL;
	ListCell *cell;

	foreach(cell, dependents)
	{
		Form_pg_depend row = lfirst(cell);
		Table *table;

		if (row->classid != RelationRelationId || row->objsubid != 0)
			continue;
		table = table_get(row->objid);
		if (table != NULL && table->is_typed)
			tables = lappend(tables, table);
	}
	return tables;
}

static List *
add_columns_storing(List *found, Oid type, List **seen)
{
	List *dependents;
	ListCell *cell;

	check_stack_depth();
	if (!OidIsValid(type) || list_member_oid(*seen, type))
		return found;
	*seen = lappend_oid(*seen, type);

	dependents = cascade_dependents(TypeRelationId, type, 0);
	foreach(cell, dependents)
	{
		Form_pg_depend row = lfirst(cell);
		TableColumn *user;

		/* An array, domain or range over it. */
		if (row->classid == TypeRelationId)
			found = add_columns_storing(found, row->objid, seen);
		if (row->classid != RelationRelationId || row->objsubid <= 0)
			continue;
		user = table_column_at(row->objid, (AttrNumber) row->objsubid);
		if (user == NULL)
			continue;
		if (table_is_table(user->table))
			found = lappend(found, user);
		found = add_columns_storing(found, user->table->rowtype, seen);
	}
	return found;
}

List *
table_columns_storing(Oid type)
{
	List *seen = NIL;
	List *found = add_columns_storing(NIL, type, &seen);
	ListCell *cell;

	/* The catalog has no say on the columns of a sketched table. */
	foreach(cell, found)
		if (sketch_table(((TableColumn *) lfirst(cell))->table->relid) != NULL)
			found = foreach_delete_current(found, cell);
	foreach(cell, sketch_tables())
	{
		SketchTable *table = lfirst(cell);
		ListCell *next;

		if (table->is_gone || !table_is_table(&table->table))
			continue;
		foreach(next, table->columns)
		{
			Column *column = lfirst(next);

			if (list_member_oid(seen, column->type.oid) ||
				list_member_oid(seen, type_innermost(column->type.oid)))
				found = lappend(
					found, table_column_at(table->table.relid, column->attnum));
		}
	}
	return found;
}

/* The TableColumns of kept data that store a type, at any depth. */
List *
table_kept_columns_storing(Oid type)
{
	List *uses = table_columns_storing(type);
	ListCell *cell;

	foreach(cell, uses)
	{
		TableColumn *use = lfirst(cell);

		if (!use->column->retired && !use->table->in_vault)
			uses = foreach_delete_current(uses, cell);
	}
	return uses;
}

/* The view whose query a rule is, or InvalidOid for any other rule. */
Oid
table_view_of_rule(Oid rule)
{
	Relation catalog = table_open(RewriteRelationId, AccessShareLock);
	HeapTuple tuple =
		get_catalog_object_by_oid(catalog, Anum_pg_rewrite_oid, rule);
	Form_pg_rewrite form;

	table_close(catalog, AccessShareLock);
	if (!HeapTupleIsValid(tuple))
		return InvalidOid;
	form = (Form_pg_rewrite) GETSTRUCT(tuple);
	return strcmp(NameStr(form->rulename), ViewSelectRuleName) == 0 ?
			   form->ev_class :
			   InvalidOid;
}

Datum
schemaevo_is_governed(PG_FUNCTION_ARGS)
{
	Table *table = table_get(PG_GETARG_OID(0));

	PG_RETURN_BOOL(table != NULL && table->governed);
}
