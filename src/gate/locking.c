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
#include "gate/sequence.h"

typedef struct Subject
{
	const Capture *capture;
	bool is_listed;
	List *servers; /* the server's locks, as first listed */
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
		if (change_is_of_schema(change))
			lockset_add(set, change->table->relid, capture->lockmode);
		else if (change->cls == CLASS_SHARE_RETIRED &&
				 schemaevo_mode == MODE_ENFORCE)
			lockset_add_tree(set, change->table->relid, AccessExclusiveLock);
	}
}

static void
list_statement(LockSet *set, void *statement)
{
	const StatementKind *kind = kind_of(statement);

	if (kind->locks != NULL)
		kind->locks(set, statement);
}

/*
 * If the server's locks change during a wait, as when another table takes over
 * a name, the capture is out of date. Its tables are then not waited for.
 */
static void
list_captured(LockSet *set, void *argument)
{
	Subject *subject = argument;
	const Capture *capture = subject->capture;
	LockSet views = {0};

	list_statement(set, capture->statement);
	if (!subject->is_listed)
	{
		subject->servers = lockset_copy(set->locks);
		subject->is_listed = true;
	}
	else if (!lockset_equal(set->locks, subject->servers))
		return;

	/* A query locks a view before its tables. */
	if (capture->views != NIL && schemaevo_mode == MODE_ENFORCE)
		views_list_locks(&views, capture->views);
	set->locks = list_concat(views.locks, set->locks);

	if (capture->lockmode != NoLock)
		list_judged(set, capture);
	if (schemaevo_mode == MODE_ENFORCE)
		sequence_list_locks(set, capture->changes);
	list_kept_columns(set, capture->kept_in_way);
	if (capture->cascade != NULL)
		list_kept_columns(set, capture->cascade->kept);
}

/* Take the locks that the server needs for a statement. */
void
locking_take(Node *statement)
{
	List *held = NIL;

	(void) lock_all(list_statement, statement, &held);
}

/*
 * The same, with those that the gate needs to act on the statement's capture.
 * The result and "held" are as for lock_all().
 */
bool
locking_take_captured(const Capture *capture, List **held)
{
	Subject subject = {.capture = capture};

	if (capture->failure != NULL)
		return lock_all(list_statement, capture->statement, held);
	return lock_all(list_captured, &subject, held);
}
