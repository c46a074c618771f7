/*
 * lockset.c
 *	  A list of the relation locks that a statement is going to take.
 *
 * Making the list locks nothing, so any relation in it may be gone already.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "miscadmin.h"
#include "utils/fmgroids.h"
#include "utils/syscache.h"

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
 * The same for a table and all its partitions or children.
 * find_all_inheritors() would raise an error if one of them were dropped
 * meanwhile.
 */
void
lockset_add_tree(LockSet *set, Oid relid, LOCKMODE mode)
{
	HeapTuple row = SearchSysCache1(RELOID, ObjectIdGetDatum(relid));
	bool has_children;
	Relation inherits;
	ScanKeyData key;
	SysScanDesc scan;

	if (!HeapTupleIsValid(row))
		return;
	has_children = ((Form_pg_class) GETSTRUCT(row))->relhassubclass;
	ReleaseSysCache(row);

	lockset_add(set, relid, mode);
	if (!has_children)
		return;

	check_stack_depth();
	inherits = table_open(InheritsRelationId, AccessShareLock);
	ScanKeyInit(&key, Anum_pg_inherits_inhparent, BTEqualStrategyNumber,
				F_OIDEQ, ObjectIdGetDatum(relid));
	scan = systable_beginscan(inherits, InheritsParentIndexId, true, NULL, 1,
							  &key);
	while (HeapTupleIsValid(row = systable_getnext(scan)))
	{
		Form_pg_inherits child = (Form_pg_inherits) GETSTRUCT(row);

		if (!child->inhdetachpending)
			lockset_add_tree(set, child->inhrelid, mode);
	}
	systable_endscan(scan);
	table_close(inherits, AccessShareLock);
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
