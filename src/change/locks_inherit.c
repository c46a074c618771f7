/*
 * locks_inherit.c
 *	  The locks on parents, children and partitions.
 */
#include "postgres.h"

#include "catalog/index.h"
#include "catalog/partition.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_index.h"
#include "catalog/pg_type.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "util/catalog_scan.h"
#include "change/locks_internal.h"

static List *
parents_of(Oid relid)
{
	List *rows = catalog_scan(InheritsRelationId, InheritsRelidSeqnoIndexId,
							  Anum_pg_inherits_inhrelid, relid);
	List *parents = NIL;
	ListCell *cell;

	foreach(cell, rows)
		parents = lappend_oid(
			parents, ((Form_pg_inherits) lfirst_form(cell))->inhparent);
	return parents;
}

/* The parent of a partition, or InvalidOid for any other relation. */
Oid
locks_partition_parent(Oid relid)
{
	List *parents = get_rel_relispartition(relid) ? parents_of(relid) : NIL;

	return parents != NIL ? linitial_oid(parents) : InvalidOid;
}

/* The pg_class rows of the tables that are OF a composite type. */
List *
locks_typed_tables(Form_pg_class composite)
{
	List *rows = cascade_dependents(TypeRelationId, composite->reltype, 0);
	List *tables = NIL;
	ListCell *cell;

	foreach(cell, rows)
	{
		Form_pg_depend row = lfirst(cell);
		Form_pg_class table =
			row->classid == RelationRelationId ? locks_class(row->objid) : NULL;

		if (table != NULL && table->reloftype == composite->reltype)
			tables = lappend(tables, table);
	}
	return tables;
}

/* List a lock on a table and on its partitions, but not on plain children. */
void
locks_add_partitioned(LockSet *set, Oid relid, LOCKMODE mode)
{
	if (get_rel_relkind(relid) == RELKIND_PARTITIONED_TABLE)
		lockset_add_tree(set, relid, mode);
	else
		lockset_add(set, relid, mode);
}

/*
 * List the locks of a subcommand that goes down one level at a time. It locks
 * the children of each table that it changes, even under ONLY, to see which of
 * them to change too. Returns the OIDs of the tables that it changes.
 */
List *
locks_descend(Alteration *alter, InheritanceTest applies, const char *name)
{
	List *changed = list_make1_oid(alter->rel->oid);

	for (int i = 0; i < list_length(changed); i++)
	{
		List *children = lockset_children(list_nth_oid(changed, i));
		ListCell *cell;

		lockset_add_all(alter->set, children, alter->mode);
		foreach(cell, children)
			if (alter->recurse && applies(lfirst_oid(cell), name))
				changed = list_append_unique_oid(changed, lfirst_oid(cell));
	}
	return changed;
}

/*
 * List the lock on what a statement names as a relative of the user's table.
 * The server takes it first, and needs no right on a true relative. Returns
 * "is_related", since the statement fails otherwise.
 */
static bool
add_relative(LockSet *set, Form_pg_class rel, bool is_related, LOCKMODE mode)
{
	if (is_related)
		lockset_add(set, rel->oid, mode);
	else
		(void) locks_add_as_owner(set, rel, mode);
	return is_related;
}

static bool
is_child(Oid relid, Oid parent)
{
	return list_member_oid(parents_of(relid), parent);
}

/* INHERIT, which looks through the table's descendants for a cycle. */
void
locks_inherit(Alteration *alter, AlterTableCmd *cmd)
{
	if (locks_add_as_owner(alter->set, locks_find(castNode(RangeVar, cmd->def)),
						   ShareUpdateExclusiveLock))
		lockset_add_tree(alter->set, alter->rel->oid, AccessShareLock);
}

/* NO INHERIT. */
void
locks_disinherit(Alteration *alter, AlterTableCmd *cmd)
{
	Form_pg_class parent = locks_find(castNode(RangeVar, cmd->def));

	if (parent != NULL)
		(void) add_relative(alter->set, parent,
							is_child(alter->rel->oid, parent->oid),
							AccessShareLock);
}

static bool
lacks_own_check(Oid relid, const char *name)
{
	List *rows = locks_constraints(relid);
	ListCell *cell;

	foreach(cell, rows)
	{
		Form_pg_constraint constraint = lfirst_form(cell);

		if (constraint->contype == CONSTRAINT_CHECK && constraint->conislocal &&
			constraint->convalidated)
			return false;
	}
	return true;
}

/*
 * The default partition is searched for rows that belong in a new one. Its own
 * partitions are too, unless its constraints rule such rows out. Any CHECK that
 * it does not share with the parent is taken to do that.
 */
static void
search_default_partition(LockSet *set, Oid parent)
{
	Alteration search = {
		.set = set,
		.rel = locks_class(get_default_partition_oid(parent)),
		.mode = AccessExclusiveLock,
		.recurse = true,
	};

	if (search.rel == NULL)
		return;
	lockset_add(set, search.rel->oid, search.mode);
	if (lacks_own_check(search.rel->oid, NULL))
		(void) locks_descend(&search, lacks_own_check, NULL);
}

/* List the locks for CREATE TABLE ... PARTITION OF, besides the parent's. */
void
locks_new_partition(LockSet *set, Form_pg_class parent)
{
	if (parent->relkind != RELKIND_PARTITIONED_TABLE)
		return;
	search_default_partition(set, parent->oid);
	locks_clone_keys(set, parent->oid, NIL);
}

/* A partition's bounds include those of its ancestors, which are read. */
static void
add_ancestors(LockSet *set, Oid relid)
{
	while (OidIsValid(relid = locks_partition_parent(relid)))
		lockset_add(set, relid, AccessShareLock);
}

static bool
is_valid_index(Oid index)
{
	HeapTuple tuple = SearchSysCache1(INDEXRELID, ObjectIdGetDatum(index));
	bool is_valid;

	if (!HeapTupleIsValid(tuple))
		return false;
	is_valid = ((Form_pg_index) GETSTRUCT(tuple))->indisvalid;
	ReleaseSysCache(tuple);
	return is_valid;
}

/* Whether a partitioned index lacks a valid index on just one partition. */
static bool
lacks_one_index(Oid index)
{
	int lacking = list_length(lockset_children(IndexGetRelation(index, true)));
	List *children = lockset_children(index);
	ListCell *cell;

	foreach(cell, children)
		if (is_valid_index(lfirst_oid(cell)))
			lacking--;
	return lacking == 1;
}

/*
 * An index that this makes valid has its own parent checked in turn. Some
 * releases let go of those locks afterwards, but all queue for them.
 */
static void
attach_index(LockSet *set, Oid parent, Form_pg_class index)
{
	Oid parents_table = IndexGetRelation(parent, true);
	Oid table = IndexGetRelation(index->oid, true);

	lockset_add(set, parents_table, AccessShareLock);
	if (!locks_is_index(index))
		return;
	lockset_add(set, table, AccessShareLock);
	if (!add_relative(set, index, is_child(table, parents_table),
					  AccessExclusiveLock) ||
		index->relispartition || !is_valid_index(index->oid))
		return;

	while (lacks_one_index(parent) &&
		   OidIsValid(parent = locks_partition_parent(parent)))
	{
		lockset_add(set, parent, AccessExclusiveLock);
		lockset_add(set, IndexGetRelation(parent, true), AccessExclusiveLock);
	}
}

/* ATTACH PARTITION, of a table or of an index. */
void
locks_attach(Alteration *alter, AlterTableCmd *cmd)
{
	LockSet *set = alter->set;
	Oid parent = alter->rel->oid;
	Form_pg_class partition =
		locks_find(castNode(PartitionCmd, cmd->def)->name);
	List *attached;

	if (partition == NULL)
		return;
	if (alter->rel->relkind == RELKIND_PARTITIONED_INDEX)
		attach_index(set, parent, partition);
	if (alter->rel->relkind != RELKIND_PARTITIONED_TABLE)
		return;

	lockset_add(set, get_default_partition_oid(parent), AccessExclusiveLock);
	if (!locks_add_as_owner(set, partition, AccessExclusiveLock) ||
		partition->relispartition)
		return;
	attached = lockset_tree(partition->oid);
	lockset_add_all(set, attached, AccessExclusiveLock);
	locks_clone_keys(set, parent, attached);
	add_ancestors(set, parent);
	search_default_partition(set, parent);
}

/* DETACH PARTITION, and the FINALIZE of a concurrent one that was cut short. */
void
locks_detach(Alteration *alter, AlterTableCmd *cmd)
{
	LockSet *set = alter->set;
	Oid parent = alter->rel->oid;
	Form_pg_class partition =
		locks_find(castNode(PartitionCmd, cmd->def)->name);

	if (partition == NULL)
		return;
	if (cmd->subtype == AT_DetachPartition)
	{
		if (alter->rel->relkind != RELKIND_PARTITIONED_TABLE)
			return;
		lockset_add(set, get_default_partition_oid(parent),
					AccessExclusiveLock);
	}
	if (!add_relative(set, partition, is_child(partition->oid, parent),
					  AccessExclusiveLock))
		return;
	locks_add_partitioned(set, partition->oid, AccessExclusiveLock);
	if (locks_detach_keys(set, partition->oid))
		add_ancestors(set, parent);
}

/* This is left to the server, unless it is a way to lock a stranger's table. */
void
locks_detach_concurrently(Alteration *alter, AlterTableCmd *cmd)
{
	Form_pg_class partition =
		locks_find(castNode(PartitionCmd, cmd->def)->name);

	if (partition != NULL && !locks_owns(partition) &&
		!is_child(partition->oid, alter->rel->oid))
		(void) locks_add_as_owner(alter->set, partition, alter->mode);
}
