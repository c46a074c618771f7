/*
 * lock.h
 *	  Taking relation locks without making others queue for long.
 */
#ifndef SCHEMAEVO_LOCK_H
#define SCHEMAEVO_LOCK_H

#include "util/attempt.h"
#include "util/lockset.h"

/* Adds the wanted locks to an empty set. It is called again after each wait. */
typedef void (*LockLister)(LockSet *set, void *argument);

extern void lock_begin_statement(void);
extern bool lock_all(LockLister list, void *argument, List **held);
extern void lock_relation(Oid relid, LOCKMODE mode);
extern void lock_release(Oid relid, LOCKMODE mode);
extern void lock_tree(Oid relid, LOCKMODE mode);
extern void lock_retrying(Attempt work, void *argument);
extern int64 lock_time_waited(void);

#endif /* SCHEMAEVO_LOCK_H */
