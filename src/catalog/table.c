/*
 * table.c
 *	  Tables, their columns and their inheritance, read without locks.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_class.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_rewrite.h"
#include "catalog/pg_type.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "rewrite/rewriteSupport.h"
#include "utils/builtins.h"
#include "utils/varlena.h"

#include "catalog/cascade.h"
#include "catalog/overlay.h"
#include "catalog/table.h"

PG_FUNCTION_INFO_V1(schemaevo_is_governed);

/* Whether a relation is a plain or a partitioned table. */
bool
table_is_table(const Table *table)
{
	return table->relkind == RELKIND_RELATION ||
		   table->relkind == RELKIND_PARTITIONED_TABLE;
}

/* Whether a relation is a table with rows of its own. */
bool
table_stores_rows(const Table *table)
{
	return table->relkind == RELKIND_RELATION;
}

/* The relation with an OID, whatever its kind, or NULL. */
Table *
table_get(Oid relid)
{
	return current_catalog->table(relid);
}

/* The relation that a name stands for under the search path, or NULL. */
Table *
table_find(const RangeVar *name)
{
	return table_get(current_catalog->find_relation(name));
}

/* The column with a name, or NULL. It may be retired, or a system column. */
Column *
table_column(const Table *table, const char *name)
{
	Assert(table != NULL && name != NULL);
	return current_catalog->column_named(table, name);
}

/* A column and its table by their numbers, or NULL. */
TableColumn *
table_column_at(Oid relid, AttrNumber attnum)
{
	TableColumn *found = palloc0(sizeof(TableColumn));

	found->table = table_get(relid);
	if (found->table != NULL)
		found->column = current_catalog->column_at(found->table, attnum);
	return found->column ? found : NULL;
}

/* The Columns of a table in their order, retired ones included. */
List *
table_columns(const Table *table)
{
	Assert(table != NULL);
	return current_catalog->columns(table);
}

/* Whether this transaction created the table. */
bool
table_is_new(const Table *table)
{
	Assert(table != NULL);
	return current_catalog->is_new(table);
}

/*
 * The qualified name that a table had until a swap moved it aside, or NULL. It
 * has that until it is renamed in its own right.
 */
char *
table_former_name(const Table *table)
{
	return table->in_vault ? NULL : current_catalog->former_name(table);
}

/*
 * Whether it has a former name, and is named after that. A long one is cut
 * short to make room for a suffix, so a name of full length need only begin so.
 */
bool
table_is_backup(const Table *table)
{
	char *former = table_former_name(table);
	char *name;

	if (former == NULL)
		return false;
	name = strVal(llast(textToQualifiedNameList(cstring_to_text(former))));
	return strstr(table->name, name) != NULL ||
		   (strlen(table->name) == NAMEDATALEN - 1 &&
			strncmp(table->name, name, NAMEDATALEN * 3 / 4) == 0);
}

/* Those that still exist. */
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

/* The Tables that are a table's partitions, or inherit directly from it. */
List *
table_children(const Table *table)
{
	return table->has_children ? tables_of(current_catalog->children(table)) :
								 NIL;
}

/* The Tables that a table is a partition of, or inherits directly from. */
List *
table_parents(const Table *table)
{
	return tables_of(current_catalog->parents(table));
}

/* The table that this one is a partition of, or NULL. */
Table *
table_partition_parent(const Table *table)
{
	List *parents = table->is_partition ? table_parents(table) : NIL;

	return parents != NIL ? linitial(parents) : NULL;
}

/* The relations of a schema, as Tables. Indexes are not among them. */
List *
table_list_in_schema(Oid namespace)
{
	List *members = cascade_dependents(NamespaceRelationId, namespace, 0);
	List *relids = NIL;
	ListCell *cell;

	foreach(cell, members)
	{
		Form_pg_depend row = lfirst(cell);

		if (row->classid == RelationRelationId)
			relids = lappend_oid(relids, row->objid);
	}
	return tables_of(relids);
}

/* The table, and then each of its descendants once, level by level. */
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

/* The same, but without the children of plain inheritance. */
List *
table_with_partitions(Table *table)
{
	return table->relkind == RELKIND_PARTITIONED_TABLE ? table_tree(table) :
														 list_make1(table);
}

/* Whether the policy applies to any of a list of Tables. */
bool
table_any_governed(List *tables)
{
	ListCell *cell;

	foreach(cell, tables)
		if (((Table *) lfirst(cell))->governed)
			return true;
	return false;
}

/* The Tables that were made OF a composite type. */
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

/*
 * The TableColumns of tables that store values of a type, as their own type or
 * anywhere inside it: in an array, a domain, a range or a composite.
 */
List *
table_columns_storing(Oid type)
{
	List *seen = NIL;

	return add_columns_storing(NIL, type, &seen);
}

/* Of those, the ones that are retired or in the vault. */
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

/* _is_governed(relid oid) returns boolean */
Datum
schemaevo_is_governed(PG_FUNCTION_ARGS)
{
	Table *table = table_get(PG_GETARG_OID(0));

	PG_RETURN_BOOL(table != NULL && table->governed);
}
