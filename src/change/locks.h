/*
 * locks.h
 *	  The relation locks that the server takes for each kind of statement.
 *
 * These are the "locks" steps of kind.h. Each reads the server's catalog for
 * the current user, and lists the locks that the server would keep until the
 * transaction ends. It locks no user's relation, runs no user's code, changes
 * nothing, and does not mind if an object is dropped while it reads.
 *
 * A step never lists a lock that the server would not take, so it leaves out
 * what the catalog can't tell: the partitions that a query's plan reads, and
 * whatever the user's functions touch. Nor does it list a TOAST table, or an
 * index whose table is locked at least as strongly.
 *
 * Where the server checks a right and then locks, a role that lacks the right
 * gets no lock listed. Where it locks first, the lock comes with a denial.
 */
#ifndef SCHEMAEVO_LOCKS_H
#define SCHEMAEVO_LOCKS_H

#include "util/lockset.h"

/* locks_alter.c */
extern void locks_alter_table(LockSet *set, Node *statement);

/* locks_create.c */
extern void locks_create_table(LockSet *set, Node *statement);
extern void locks_create_as(LockSet *set, Node *statement);
extern void locks_create_view(LockSet *set, Node *statement);
extern void locks_create_schema(LockSet *set, Node *statement);
extern void locks_create_index(LockSet *set, Node *statement);
extern void locks_create_trigger(LockSet *set, Node *statement);
extern void locks_create_rule(LockSet *set, Node *statement);
extern void locks_create_policy(LockSet *set, Node *statement);
extern void locks_alter_policy(LockSet *set, Node *statement);
extern void locks_create_statistics(LockSet *set, Node *statement);
extern void locks_create_sequence(LockSet *set, Node *statement);
extern void locks_alter_sequence(LockSet *set, Node *statement);

/* locks_drop.c */
extern void locks_drop(LockSet *set, Node *statement);
extern void locks_drop_owned(LockSet *set, Node *statement);

/* locks_maintain.c */
extern void locks_truncate(LockSet *set, Node *statement);
extern void locks_reindex(LockSet *set, Node *statement);
extern void locks_cluster(LockSet *set, Node *statement);
extern void locks_refresh(LockSet *set, Node *statement);
extern void locks_move_all(LockSet *set, Node *statement);

/* locks_object.c */
extern void locks_rename(LockSet *set, Node *statement);
extern void locks_set_schema(LockSet *set, Node *statement);
extern void locks_alter_owner(LockSet *set, Node *statement);
extern void locks_reassign_owned(LockSet *set, Node *statement);
extern void locks_comment(LockSet *set, Node *statement);
extern void locks_security_label(LockSet *set, Node *statement);
extern void locks_extension_member(LockSet *set, Node *statement);
extern void locks_depends(LockSet *set, Node *statement);
extern void locks_alter_domain(LockSet *set, Node *statement);

/* locks_publication.c */
extern void locks_create_publication(LockSet *set, Node *statement);
extern void locks_alter_publication(LockSet *set, Node *statement);

#endif /* SCHEMAEVO_LOCKS_H */
