/*
 * lockset.c
 *	  A list of the relation locks that a statement is going to take.
 *
 * Making the list locks nothing, so any relation in it may be gone already.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "util/catalog_scan.h"
#include "util/lockset.h"

/* Add a lock. InvalidOid, for a relation that was not found, adds nothing. */
void
lockset_add(LockSet *set, Oid relid, LOCKMODE mode)
{
	RelationLock *lock;

	Assert(mode != NoLock);
	if (!OidIsValid(relid))
		return;
	lock = palloc(sizeof(RelationLock));
	lock->relid = relid;
	lock->mode = mode;
	set->locks = lappend(set->locks, lock);
}

/*
 * The OIDs of a relation's partitions or direct children, but for any that is
 * being detached. find_inheritance_children() would raise an error if the
 * relation had been dropped meanwhile.
 */
List *
lockset_children(Oid relid)
{
	HeapTuple row = SearchSysCache1(RELOID, ObjectIdGetDatum(relid));
	bool has_children;
	List *rows;
	List *children = NIL;
	ListCell *cell;

	if (!HeapTupleIsValid(row))
		return NIL;
	has_children = ((Form_pg_class) GETSTRUCT(row))->relhassubclass;
	ReleaseSysCache(row);
	if (!has_children)
		return NIL;

	rows = catalog_scan(InheritsRelationId, InheritsParentIndexId,
						Anum_pg_inherits_inhparent, relid);
	foreach(cell, rows)
	{
		Form_pg_inherits child = lfirst_form(cell);

		if (!child->inhdetachpending)
			children = lappend_oid(children, child->inhrelid);
	}
	list_free_deep(rows);
	list_sort(children, list_oid_cmp);
	return children;
}

/* The OIDs of a relation and all its descendants, each once, parents first. */
List *
lockset_tree(Oid relid)
{
	List *tree = list_make1_oid(relid);

	for (int i = 0; i < list_length(tree); i++)
	{
		List *children = lockset_children(list_nth_oid(tree, i));

		/* Only plain inheritance can reach a table by two paths. */
		if (children != NIL && get_rel_relispartition(linitial_oid(children)))
			tree = list_concat(tree, children);
		else
			tree = list_concat_unique_oid(tree, children);
	}
	return tree;
}

/* Add a lock for each of a list of OIDs. */
void
lockset_add_all(LockSet *set, const List *relids, LOCKMODE mode)
{
	ListCell *cell;

	foreach(cell, relids)
		lockset_add(set, lfirst_oid(cell), mode);
}

/* Add a lock for a relation and for each of its descendants. */
void
lockset_add_tree(LockSet *set, Oid relid, LOCKMODE mode)
{
	lockset_add_all(set, lockset_tree(relid), mode);
}

/*
 * Note that the role lacks a right on a relation that the server locks before
 * it checks that. Such a statement never waits: if any of its locks is taken,
 * it gets the permission error at once. The first denial stays.
 */
void
lockset_deny(LockSet *set, Oid relid, AclResult denial)
{
	Assert(denial != ACLCHECK_OK);
	if (OidIsValid(set->denied_relid))
		return;
	set->denied_relid = relid;
	set->denial = denial;
}

/* Whether two locks are the same. */
bool
lockset_same(const RelationLock *a, const RelationLock *b)
{
	return a->relid == b->relid && a->mode == b->mode;
}

/* Whether a list of RelationLocks has this one. */
bool
lockset_contains(List *locks, const RelationLock *lock)
{
	ListCell *cell;

	foreach(cell, locks)
		if (lockset_same(lfirst(cell), lock))
			return true;
	return false;
}

/* Whether two such lists have the same locks, in the same order. */
bool
lockset_equal(List *a, List *b)
{
	ListCell *in_a;
	ListCell *in_b;

	forboth(in_a, a, in_b, b)
		if (!lockset_same(lfirst(in_a), lfirst(in_b)))
			return false;
	return list_length(a) == list_length(b);
}

/* A deep copy of such a list. */
List *
lockset_copy(List *locks)
{
	LockSet copy = {0};
	ListCell *cell;

	foreach(cell, locks)
	{
		RelationLock *lock = lfirst(cell);

		lockset_add(&copy, lock->relid, lock->mode);
	}
	return copy.locks;
}
