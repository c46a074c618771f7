/*
 * locks_foreign_key.c
 *	  The locks on the other end of a foreign key.
 *
 * A key has triggers at both ends, and on each partition of either. To make a
 * trigger takes SHARE ROW EXCLUSIVE, and to drop one takes ACCESS EXCLUSIVE.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "util/catalog_scan.h"
#include "util/compat.h"
#include "change/locks_internal.h"

/* The numbers of the columns that a new key refers to; 0 for a missing one. */
static List *
referenced_columns(Oid relid, const Constraint *key)
{
	List *attnums = NIL;
	ListCell *cell;

	if (key->pk_attrs == NIL)
	{
		Oid constraint;
		Bitmapset *primary = get_primary_key_attnos(relid, true, &constraint);

		for (int i = -1; (i = bms_next_member(primary, i)) >= 0;)
			attnums =
				lappend_int(attnums, i + FirstLowInvalidHeapAttributeNumber);
	}
	foreach(cell, key->pk_attrs)
		attnums = lappend_int(attnums, get_attnum(relid, strVal(lfirst(cell))));
	return attnums;
}

static bool
may_reference_columns(Oid relid, const Constraint *key)
{
	List *attnums = referenced_columns(relid, key);
	ListCell *cell;

	foreach(cell, attnums)
	{
		bool is_missing = false;

		if (pg_attribute_aclcheck_ext(relid, (AttrNumber) lfirst_int(cell),
									  GetUserId(), ACL_REFERENCES,
									  &is_missing) != ACLCHECK_OK)
			return false;
	}
	return attnums != NIL;
}

/*
 * List the locks on the table that a new key refers to, which may be NULL. Its
 * owner is never denied, since the same statement may be giving it a new key.
 */
void
locks_reference(LockSet *set, Form_pg_class referenced, const Constraint *key)
{
	if (referenced == NULL)
		return;
	if (locks_owns(referenced) || may_reference_columns(referenced->oid, key) ||
		locks_add_with_right(set, referenced, ShareRowExclusiveLock,
							 ACL_REFERENCES))
		locks_add_partitioned(set, referenced->oid, ShareRowExclusiveLock);
}

/* List the locks for dropping a constraint, if it is a foreign key. */
void
locks_drop_key(LockSet *set, Oid constraint)
{
	HeapTuple tuple =
		SearchSysCacheCopy1(CONSTROID, ObjectIdGetDatum(constraint));
	Form_pg_constraint key;

	if (!HeapTupleIsValid(tuple))
		return;
	key = (Form_pg_constraint) GETSTRUCT(tuple);
	if (key->contype != CONSTRAINT_FOREIGN)
		return;

	/* Each partition at either end has a row of its own, which comes too. */
	lockset_add(set, key->conrelid, AccessExclusiveLock);
	lockset_add(set, key->confrelid,
				compat_is_enforced(key) ? AccessExclusiveLock :
										  ShareRowExclusiveLock);
}

/*
 * The foreign keys among some pg_constraint rows, less those that only repeat
 * another of them for a partition.
 */
static List *
topmost_keys(List *rows)
{
	List *oids = NIL;
	List *keys = NIL;
	ListCell *cell;

	foreach(cell, rows)
		oids = lappend_oid(oids, ((Form_pg_constraint) lfirst_form(cell))->oid);
	foreach(cell, rows)
	{
		Form_pg_constraint key = lfirst_form(cell);

		if (key->contype == CONSTRAINT_FOREIGN &&
			!list_member_oid(oids, key->conparentid))
			keys = lappend(keys, lfirst(cell));
	}
	return keys;
}

static List *
keys_referring_to(Oid relid)
{
	return catalog_scan(ConstraintRelationId, InvalidOid,
						Anum_pg_constraint_confrelid, relid);
}

/* A key's own columns by name, and those that it refers to by number. */
static List *
key_columns(HeapTuple tuple)
{
	Oid relid = ((Form_pg_constraint) GETSTRUCT(tuple))->conrelid;
	AttrNumber own[INDEX_MAX_KEYS];
	AttrNumber referenced[INDEX_MAX_KEYS];
	int count;
	List *columns = NIL;

	DeconstructFkConstraintRow(tuple, &count, own, referenced, NULL, NULL, NULL,
							   NULL, NULL);
	for (int i = 0; i < count; i++)
	{
		columns =
			lappend(columns, makeString(get_attname(relid, own[i], true)));
		columns = lappend(columns, makeInteger(referenced[i]));
	}
	return columns;
}

/* Whether a new partition has a key that can stand for one of its parent's. */
static bool
has_equal_key(Oid partition, HeapTuple parents_key)
{
	Form_pg_constraint wanted = (Form_pg_constraint) GETSTRUCT(parents_key);
	List *rows = locks_constraints(partition);
	ListCell *cell;

	foreach(cell, rows)
	{
		Form_pg_constraint key = lfirst_form(cell);

		if (key->confrelid == wanted->confrelid &&
			!OidIsValid(key->conparentid) && compat_is_enforced(key) &&
			(key->convalidated || COMPAT_ATTACH_VALIDATES_KEYS) &&
			key->condeferrable == wanted->condeferrable &&
			key->condeferred == wanted->condeferred &&
			key->confupdtype == wanted->confupdtype &&
			key->confdeltype == wanted->confdeltype &&
			key->confmatchtype == wanted->confmatchtype &&
			equal(key_columns(lfirst(cell)), key_columns(parents_key)))
			return true;
	}
	return false;
}

/*
 * List the locks for extending the keys from and to a table to a new partition.
 * "attached" has the OIDs of that and its own partitions, if it exists already.
 * An equal key of theirs loses its triggers at the other end.
 */
void
locks_clone_keys(LockSet *set, Oid parent, List *attached)
{
	List *keys = topmost_keys(locks_constraints(parent));
	ListCell *cell;

	foreach(cell, keys)
	{
		Form_pg_constraint key = lfirst_form(cell);
		LOCKMODE mode = ShareRowExclusiveLock;
		ListCell *partition;

		foreach(partition, attached)
			if (has_equal_key(lfirst_oid(partition), lfirst(cell)))
				mode = AccessExclusiveLock;
		locks_add_partitioned(set, key->confrelid, mode);
	}

	keys = topmost_keys(keys_referring_to(parent));
	foreach(cell, keys)
		lockset_add(set, ((Form_pg_constraint) lfirst_form(cell))->conrelid,
					ShareRowExclusiveLock);
}

/*
 * List the locks for a partition that leaves its parent. The keys that it had
 * from there become its own. Those that refer to the parent are checked, and
 * lose their part for it. Returns whether there is any to check.
 */
bool
locks_detach_keys(LockSet *set, Oid partition)
{
	List *keys = topmost_keys(locks_constraints(partition));
	bool is_referenced = false;
	ListCell *cell;

	foreach(cell, keys)
	{
		Form_pg_constraint key = lfirst_form(cell);

		if (OidIsValid(key->conparentid))
			locks_add_partitioned(set, key->confrelid, ShareRowExclusiveLock);
	}

	keys = topmost_keys(keys_referring_to(partition));
	foreach(cell, keys)
	{
		Form_pg_constraint key = lfirst_form(cell);

		if (!OidIsValid(key->conparentid))
			continue;
		lockset_add(set, key->conrelid, AccessExclusiveLock);
		locks_add_partitioned(set, key->conrelid, AccessShareLock);
		is_referenced = true;
	}
	return is_referenced;
}
