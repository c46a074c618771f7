/*
 * scans_partition.c
 *	  The scans and index builds of a partitioned table's parts.
 *
 * A partition that already has the index or the foreign key, or whose checks
 * prove its bounds, is not read.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "util/compat.h"
#include "util/names.h"
#include "catalog/bounds.h"
#include "catalog/overlay.h"
#include "catalog/proof.h"
#include "change/scans.h"

/* Those of plain inheritance share neither indexes nor foreign keys. */
static List *
partitions_of(const Table *table)
{
	check_stack_depth();
	return table->relkind == RELKIND_PARTITIONED_TABLE ? table_children(table) :
														 NIL;
}

/* Adds the builds for a new index on a table, and on its partitions. */
void
scans_index_build(TableAccess *access, Table *table, const IndexShape *shape,
				  bool of_constraint, const char *cause)
{
	List *partitions = partitions_of(table);
	ListCell *cell;

	footprint_scan(access, list_make1(table), cause);
	foreach(cell, partitions)
		if (!index_has_counterpart(lfirst(cell), shape, of_constraint))
			scans_index_build(access, lfirst(cell), shape, of_constraint,
							  cause);
}

static bool
has_foreign_key(const Table *table, List *columns, const Table *referenced)
{
	List *constraints = current_catalog->constraints(table);
	ListCell *cell;

	foreach(cell, constraints)
	{
		TableConstraint *key = lfirst(cell);
		Table *own = table_referenced_by(key);

		if (own != NULL && referenced != NULL &&
			own->relid == referenced->relid && key->is_validated &&
			key->inherited_count == 0 &&
			strcmp(names_join(table_column_names(table, key->attnums)),
				   names_join(columns)) == 0)
			return true;
	}
	return false;
}

/* A foreign key that a partitioned table passes on to its partitions. */
typedef struct NewKey
{
	Footprint *footprint;
	TableAccess *access;
	List *columns; /* names */
	Table *referenced;
	const char *cause; /* NULL if it is not validated */
} NewKey;

/* A partition's own key loses its triggers at the other end, under a lock. */
static void
add_foreign_key(const NewKey *key, Table *table, bool inherits)
{
	List *partitions = partitions_of(table);
	ListCell *cell;

	if (inherits && has_foreign_key(table, key->columns, key->referenced))
	{
		(void) footprint_lock(key->footprint, key->referenced,
							  AccessExclusiveLock);
		return;
	}
	if (key->cause != NULL)
		footprint_scan(key->access, list_make1(table), key->cause);
	foreach(cell, partitions)
		add_foreign_key(key, lfirst(cell), true);
}

/* Adds the validation of a new foreign key on some columns, given by name. */
void
scans_foreign_key(Footprint *footprint, TableAccess *access, List *columns,
				  Table *referenced, const char *cause)
{
	NewKey key = {footprint, access, columns, referenced, cause};

	add_foreign_key(&key, access->table, false);
}

static void
check_bounds(TableAccess *access, Table *table, const Table *parent,
			 Node *condition, const char *cause)
{
	List *partitions;
	ListCell *cell;

	if (proof_holds(table, proof_translate(condition, parent, table)))
		return;
	footprint_scan(access, list_make1(table), cause);
	partitions = partitions_of(table);
	foreach(cell, partitions)
		check_bounds(access, lfirst(cell), parent, condition, cause);
}

static void
narrow_default(Capture *capture, const Table *parent,
			   const PartitionBoundSpec *bound, const char *name)
{
	Table *fallback = table_get(current_catalog->default_partition(parent));

	if (fallback != NULL)
		check_bounds(
			footprint_lock(&capture->footprint, fallback, AccessExclusiveLock),
			fallback, parent, bounds_of_default(parent, bound),
			psprintf("a check for rows of partition \"%s\"", name));
}

static void
copy_indexes(TableAccess *access, const Table *parent)
{
	List *indexes = index_list(parent);
	ListCell *cell;

	foreach(cell, indexes)
	{
		IndexShape *shape = current_catalog->index_shape(lfirst_oid(cell));
		bool of_constraint =
			OidIsValid(index_owning_constraint(lfirst_oid(cell)));

		if (shape != NULL &&
			!index_has_counterpart(access->table, shape, of_constraint))
			scans_index_build(access, access->table, shape, of_constraint,
							  "the build of its parent's indexes");
	}
}

static void
copy_foreign_keys(Footprint *footprint, TableAccess *access,
				  const Table *parent)
{
	List *constraints = current_catalog->constraints(parent);
	ListCell *cell;

	foreach(cell, constraints)
	{
		TableConstraint *model = lfirst(cell);
		NewKey key = {footprint, access,
					  table_column_names(parent, model->attnums),
					  table_referenced_by(model),
					  model->is_validated ?
						  "the validation of its parent's foreign keys" :
						  NULL};

		/* A key to a partitioned table has a part for each of its partitions.
		 */
		if (key.referenced != NULL &&
			(model->is_local || !key.referenced->is_partition))
			add_foreign_key(&key, access->table, true);
	}
}

/* Adds the work of ATTACH PARTITION. */
void
scans_attach(Capture *capture, Table *parent, const PartitionCmd *cmd)
{
	Table *table = table_find(cmd->name);
	TableAccess *access;

	if (table == NULL || cmd->bound == NULL || table->is_partition ||
		parent->relkind != RELKIND_PARTITIONED_TABLE)
	{
		capture->footprint.is_refused = true;
		return;
	}
	scans_require_owner(capture, table);
	access = footprint_lock(&capture->footprint, table, AccessExclusiveLock);
	check_bounds(access, table, parent, bounds_of_partition(parent, cmd->bound),
				 "a check of its partition bounds");
	copy_indexes(access, parent);
	copy_foreign_keys(&capture->footprint, access, parent);
	scans_retired_columns(capture, table, parent);
	narrow_default(capture, parent, cmd->bound, table->name);
}

/* Adds the search for rows that refer to a partition that is being detached. */
void
scans_detach(Capture *capture, Table *parent, const PartitionCmd *cmd)
{
	List *keys = table_referencing(parent, 0);
	ListCell *cell;

	capture->footprint.commits = cmd->concurrent;
	foreach(cell, keys)
	{
		Table *table;

		if (table_constraint_at(lfirst_oid(cell), &table) == NULL ||
			table->is_partition)
			continue;
		footprint_scan(
			footprint_lock(&capture->footprint, table, AccessExclusiveLock),
			table_with_partitions(table),
			psprintf("a check for references to a partition of \"%s\"",
					 parent->qualified));
	}
}

/* A parent's retired column gives way to a new child's column of its name. */
static void
free_inherited_names(Capture *capture, const CreateStmt *stmt)
{
	ListCell *cell;

	foreach(cell, stmt->inhRelations)
	{
		Table *parent = table_find(lfirst(cell));
		ListCell *next;

		foreach(next, parent ? stmt->tableElts : NIL)
		{
			Node *element = lfirst(next);
			Column *column =
				IsA(element, ColumnDef) ?
					table_column(parent, ((ColumnDef *) element)->colname) :
					NULL;

			if (column != NULL && column->retired)
				scans_freed_name(capture, parent, column->name);
		}
	}
}

/* The step for CREATE TABLE and CREATE FOREIGN TABLE. */
void
scans_create_table(Capture *capture, Node *statement)
{
	CreateStmt *stmt = (CreateStmt *) statement;
	Table *parent =
		stmt->partbound ? table_find(linitial(stmt->inhRelations)) : NULL;

	if (stmt->inhRelations == NIL || scans_name_is_taken(stmt->relation))
		return;
	if (parent == NULL)
	{
		free_inherited_names(capture, stmt);
		return;
	}
	scans_require_owner(capture, parent);
	narrow_default(capture, parent, stmt->partbound, stmt->relation->relname);
}
