/*
 * locking.c
 *	  Takes all of a statement's locks before it starts.
 *
 * The server then finds each one held, and never has to join a queue.
 */
#include "postgres.h"

#include "util/lock.h"
#include "util/settings.h"
#include "change/kind.h"
#include "rebuild/views.h"
#include "gate/locking.h"

typedef struct Subject
{
	Node *statement;
	const Capture *capture;
} Subject;

static void
list_kept_columns(LockSet *set, List *table_columns)
{
	ListCell *cell;

	foreach(cell, table_columns)
		lockset_add(set, ((TableColumn *) lfirst(cell))->table->relid,
					AccessExclusiveLock);
}

/* The tables whose changes were judged must stay as they are. */
static void
list_judged(LockSet *set, const Capture *capture)
{
	ListCell *cell;

	foreach(cell, capture->changes)
	{
		Change *change = lfirst(cell);

		/* A long lock has a mode of its own, and nothing is done about it. */
		if (change->cls != CLASS_LONG_LOCK)
			lockset_add(set, change->table->relid, capture->lockmode);
	}
}

static void
list_locks(LockSet *set, void *argument)
{
	const Subject *subject = argument;
	const Capture *capture = subject->capture;
	const StatementKind *kind = kind_of(subject->statement);
	bool acts = capture != NULL && capture->failure == NULL;

	/* A query locks a view before its tables. */
	if (acts && capture->views != NIL && schemaevo_mode == MODE_ENFORCE)
		views_list_locks(set, capture->views);
	if (kind->locks != NULL)
		kind->locks(set, subject->statement);
	if (!acts)
		return;

	if (capture->lockmode != NoLock)
		list_judged(set, capture);
	list_kept_columns(set, capture->kept_in_way);
	if (capture->cascade != NULL)
		list_kept_columns(set, capture->cascade->kept);
}

/*
 * Take the locks that the server needs for a statement, and those that the gate
 * needs to act on its capture, which may be NULL. Returns whether any is new.
 */
bool
locking_take(Node *statement, const Capture *capture)
{
	Subject subject = {statement, capture};

	return lock_all(list_locks, &subject);
}
