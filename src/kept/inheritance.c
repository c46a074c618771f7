/*
 * inheritance.c
 *	  Retired columns of a table that gains or loses a child.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "catalog/pg_depend.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "util/compat.h"
#include "util/lock.h"
#include "util/names.h"
#include "util/store.h"
#include "catalog/exposure.h"
#include "record/record.h"
#include "kept/create_table.h"
#include "kept/guard.h"
#include "kept/insert.h"
#include "kept/kept.h"

static bool
same_definition(const Column *a, const Column *b)
{
	return a->type.oid == b->type.oid && a->type.typmod == b->type.typmod &&
		   a->collation == b->collation;
}

/* From now on the parent's entry covers the child's values. */
static void
merge_with_parent(Table *child, const Column *column)
{
	guard_remove(child, column->name);
	store_query(
		"DELETE FROM schemaevo._kept WHERE table_id = $1::bigint AND retired_as = $2",
		2, store_id_text(record_find_table(child->qualified)), column->name);
}

/*
 * Whether a child's retired values may be seen through a parent. They may if
 * it was there before, if they were moved in to be attached, or if the parent
 * has no other readers.
 */
static bool
may_show_in_parent(Table *parent, const Column *parents, const Table *child,
				   const Column *column)
{
	return store_value(
			   "SELECT id FROM schemaevo._kept WHERE table_id = $1::bigint"
			   " AND retired_as = $2 AND change_id IS NOT NULL AND $4 NOT IN"
			   " (SELECT table_name FROM schemaevo._tables_above($3, id))",
			   4, store_id_text(record_find_table(child->qualified)),
			   column->name, child->qualified,
			   exposure_origin(parent, column->name)->qualified) == NULL ||
		   move_may_carry(child->relid, column->attnum, parent->relid,
						  parents->attnum);
}

static void
settle_childs_columns(Table *parent, Table *child, bool as_partition)
{
	List *columns = guard_retired_columns(child);
	ListCell *cell;

	foreach(cell, columns)
	{
		Column *column = lfirst(cell);
		Column *parents = table_column(parent, column->name);

		if (parents != NULL && parents->retired &&
			same_definition(parents, column) && column->inherited_count == 0 &&
			may_show_in_parent(parent, parents, child, column))
			merge_with_parent(child, column);
		else if (as_partition || parents != NULL)
			retire_evict(child, column->name);
	}
}

static void
add_missing_column(Table *child, const Column *column)
{
	char *collation =
		OidIsValid(column->collation) ?
			store_value("SELECT ' COLLATE ' || $1::oid::regcollation", 1,
						store_oid_text(column->collation)) :
			"";

	kept_run(child, "ALTER TABLE %s ADD COLUMN %s %s%s", child->qualified,
			 names_quote(column->name), column->type.name, collation);
}

/* False for one that has gone with another. */
static bool
is_foreign_key(Oid constraint)
{
	HeapTuple tuple = SearchSysCache1(CONSTROID, ObjectIdGetDatum(constraint));
	bool result;

	if (!HeapTupleIsValid(tuple))
		return false;
	result =
		((Form_pg_constraint) GETSTRUCT(tuple))->contype == CONSTRAINT_FOREIGN;
	ReleaseSysCache(tuple);
	return result;
}

/* Through a retired column, one would delete or block live rows. */
static void
drop_foreign_keys(Table *child, const char *name)
{
	List *tree = table_tree(child);
	ListCell *cell;

	foreach(cell, tree)
	{
		Table *member = lfirst(cell);
		List *rows = cascade_dependents(RelationRelationId, member->relid,
										get_attnum(member->relid, name));
		ListCell *next;

		foreach(next, rows)
		{
			Form_pg_depend row = lfirst(next);

			if (row->classid == ConstraintRelationId &&
				row->deptype == DEPENDENCY_AUTO && is_foreign_key(row->objid))
				kept_run(member, "ALTER TABLE %s DROP CONSTRAINT %s",
						 member->qualified,
						 names_quote(get_constraint_name(row->objid)));
		}
	}
}

/* Whether the name means another column in the child or in one below it. */
static bool
has_own_use_for(Table *child, const char *name)
{
	Column *own = table_column(child, name);
	List *tree;
	ListCell *cell;

	if (own != NULL)
		return !own->retired;
	tree = table_tree(child);
	foreach(cell, tree)
		if (table_column(lfirst(cell), name) != NULL)
			return true;
	return false;
}

/*
 * Before ATTACH PARTITION or INHERIT, make the two tables' columns fit each
 * other as they would have after real drops.
 */
void
inheritance_before_joining(Table *parent, Table *child, bool as_partition)
{
	List *columns = guard_retired_columns(parent);
	ListCell *cell;

	if (child->is_partition || child->is_typed ||
		!(table_is_table(child) || child->relkind == RELKIND_FOREIGN_TABLE) ||
		(columns == NIL && guard_retired_columns(child) == NIL))
		return;

	/*
	 * The server will refuse a partition that is part of an inheritance tree.
	 */
	if (as_partition && child->relkind != RELKIND_PARTITIONED_TABLE &&
		(table_children(child) != NIL || table_parents(child) != NIL))
		return;
	lock_tree(child->relid, AccessExclusiveLock);

	/* A live column of an inheritance child stays live. */
	foreach(cell, columns)
	{
		const char *name = ((Column *) lfirst(cell))->name;

		if (!as_partition && has_own_use_for(child, name))
			retire_evict(parent, name);
	}
	settle_childs_columns(parent, child, as_partition);

	columns = guard_retired_columns(parent);
	foreach(cell, columns)
	{
		Column *column = lfirst(cell);
		Column *own = table_column(child, column->name);

		create_check_copy(table_tree(child), parent, column->name);
		if (own == NULL)
			add_missing_column(child, column);
		else
			drop_foreign_keys(child, column->name);
		if (own != NULL && (own->not_null || own->has_default))
			kept_run(
				child,
				"ALTER TABLE %s ALTER %s DROP NOT NULL, ALTER %s DROP DEFAULT",
				child->qualified, names_quote(own->name),
				names_quote(own->name));
		if (!as_partition)
			guard_install(child, column->name);
	}
}

/*
 * After DETACH PARTITION or NO INHERIT, give the child guards and entries of
 * its own for the parent's retired columns. Either table may be NULL.
 */
void
inheritance_after_leaving(const Table *parent, Table *child)
{
	List *columns = parent && child ? guard_retired_columns(parent) : NIL;
	ListCell *cell;

	if (parent != NULL && child != NULL && !child->is_temporary)
		store_query(
			"SELECT schemaevo._note_former_parent($1::bigint, $2::bigint)", 2,
			store_id_text(record_table_id(child)),
			store_id_text(record_table_id(parent)));
	foreach(cell, columns)
	{
		Column *column = lfirst(cell);

		guard_install(child, column->name);
		if (!child->is_temporary)
			store_query(
				"SELECT schemaevo._inherit_entry($1::bigint, $2::oid, $3::oid, $4)",
				4, store_id_text(kept_adopt(child, column)),
				store_oid_text(parent->relid), store_oid_text(child->relid),
				column->name);
	}
}
