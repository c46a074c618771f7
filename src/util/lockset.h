/*
 * lockset.h
 *	  A list of the relation locks that a statement is going to take.
 */
#ifndef SCHEMAEVO_LOCKSET_H
#define SCHEMAEVO_LOCKSET_H

#include "nodes/pg_list.h"
#include "storage/lockdefs.h"
#include "utils/acl.h"

typedef struct RelationLock
{
	Oid relid;
	LOCKMODE mode;
} RelationLock;

/* Zeroes are an empty set. */
typedef struct LockSet
{
	List *locks; /* RelationLocks, in the server's order; may repeat */

	/* Why the server will refuse the statement once it has those locks. */
	Oid denied_relid;
	AclResult denial;
} LockSet;

extern void lockset_add(LockSet *set, Oid relid, LOCKMODE mode);
extern void lockset_add_all(LockSet *set, const List *relids, LOCKMODE mode);
extern void lockset_add_tree(LockSet *set, Oid relid, LOCKMODE mode);
extern void lockset_deny(LockSet *set, Oid relid, AclResult denial);

extern List *lockset_children(Oid relid);
extern List *lockset_tree(Oid relid);

extern bool lockset_same(const RelationLock *a, const RelationLock *b);
extern bool lockset_contains(List *locks, const RelationLock *lock);
extern bool lockset_equal(List *a, List *b);
extern List *lockset_copy(List *locks);

#endif /* SCHEMAEVO_LOCKSET_H */
