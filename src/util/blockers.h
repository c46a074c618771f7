/*
 * blockers.h
 *	  Who keeps this backend from some locks, and who waits for it.
 */
#ifndef SCHEMAEVO_BLOCKERS_H
#define SCHEMAEVO_BLOCKERS_H

#include "datatype/timestamp.h"
#include "storage/lock.h"

#include "util/lockset.h"

/*
 * A backend that waits outside the queue posts a notice. That is a lock which
 * conflicts with nothing, on an imaginary column of the relation: this number
 * plus the mode. _lock_waiters() reads it too.
 */
#define NOTICE_SUBID 24000

/* A transaction that holds a conflicting lock, or is in the queue for one. */
typedef struct Blocker
{
	VirtualTransactionId vxid;
	int pid; /* of its parallel leader, if any; 0 once it is prepared */
	RelationLock wanted; /* one of our locks that it is in the way of */
	bool is_waiting; /* for any lock */
	bool waits_for_us;
} Blocker;

/* The lock table at one moment. */
typedef struct Blockers
{
	List *holders; /* Blockers, one for each transaction */
	List *queued; /* the same, without those that wait for us */

	/* Since when somebody has waited for a lock that we hold, or 0. */
	TimestampTz waited_for_since;
} Blockers;

extern Blockers blockers_find(List *locks);
extern Blocker *blockers_member(List *blockers, VirtualTransactionId vxid);
extern Blocker *blockers_oldest(List *blockers, int64 *age_ms);
extern bool blockers_is_autovacuum(const Blocker *blocker);
extern char *blockers_describe(const Blocker *blocker, char **query);

#endif /* SCHEMAEVO_BLOCKERS_H */
