/*
 * lock_try.h
 *	  The ways in which to try once for some locks.
 */
#ifndef SCHEMAEVO_LOCK_TRY_H
#define SCHEMAEVO_LOCK_TRY_H

#include "utils/resowner.h"

#include "util/blockers.h"

typedef enum TryResult
{
	TRY_TAKEN,
	TRY_TIMED_OUT,
	TRY_CROSSED /* a holder of one lock was waiting for another of them */
} TryResult;

extern bool lock_is_any_held(List *locks);
extern bool lock_try_at_once(List *locks);
extern void lock_try_staying(const RelationLock *lock);
extern TryResult lock_try_in_queue(List *locks, RelationLock *first, int ms,
								   bool checks_deadlock);
extern void lock_try_outlasting(const Blocker *holder, int ms);
extern void lock_try_pause(int ms);
extern void lock_give_back(List *locks);
extern void lock_give_back_from(List *locks, ResourceOwner holder);

#endif /* SCHEMAEVO_LOCK_TRY_H */
