/*
 * lock_wait.h
 *	  Waiting for locks outside the queue, for as long as the settings allow.
 */
#ifndef SCHEMAEVO_LOCK_WAIT_H
#define SCHEMAEVO_LOCK_WAIT_H

#include "util/lock.h"

/* What a statement, or a call that is tried again, has spent on its locks. */
typedef struct WaitTimes
{
	int64 waited; /* microseconds */
	int64 blocking; /* the part of that in which somebody waited for it */
} WaitTimes;

typedef struct LockRequest
{
	LockLister list;
	void *argument;
	WaitTimes *times;
	int timeout; /* the lock_timeout for all of times->waited */
	bool tries_once;
} LockRequest;

extern bool lock_is_still_wanted(const LockRequest *request, List *taken);
extern bool lock_wait(const LockRequest *request, LockSet *set);

#endif /* SCHEMAEVO_LOCK_WAIT_H */
