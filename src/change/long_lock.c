/*
 * long_lock.c
 *	  Decides, for the gate and for explain, whether a statement blocks writes
 *	  to a large table while it reads that table in full.
 */
#include "postgres.h"

#include "util/settings.h"
#include "util/statement.h"
#include "catalog/expression.h"
#include "catalog/overlay.h"
#include "catalog/size.h"
#include "change/kind.h"
#include "change/scans.h"

/*
 * A lock lasts until the commit, so an earlier statement's counts too: VALIDATE
 * blocks nobody only in a transaction of its own. The lock that a transaction
 * has on a table that it has made does not count.
 */
static LOCKMODE
lock_during_scan(const TableAccess *access)
{
	LOCKMODE mode = access->mode;
	ListCell *cell;

	foreach(cell, access->scanned)
	{
		LOCKMODE held = current_catalog->blocking_lock(lfirst(cell));

		if (held > mode && !table_is_new(lfirst(cell)))
			mode = held;
	}
	return mode;
}

/* A judged change, or NULL unless the access is a long lock. */
static Change *
long_lock_for(const TableAccess *access, const Policy *policy)
{
	LOCKMODE mode = lock_during_scan(access);
	int64 bytes;
	Change *change;

	/* An archived table has no writers to block. */
	if (mode < ShareLock || access->table->in_vault ||
		!table_any_governed(access->scanned))
		return NULL;
	bytes = size_before_emptying(access->scanned);
	if (bytes <= (int64) schemaevo_large_table * 1024)
		return NULL;

	change = change_make(CLASS_LONG_LOCK, OP_LONG_LOCK, access->table, NULL);
	change->reached = lcons(access->table, list_copy(access->scanned));
	change->object = footprint_causes(access);
	change->rewrites = access->rewrites;
	change->lock_mode = mode;
	change->table_bytes = bytes;
	policy_judge(policy, list_make1(change));
	if (change_needs_approval(change) && access->definitions != NIL)
		change->using_digest = expression_digest((Node *) access->definitions);
	return change;
}

/*
 * Lists the scans of a capture whose changes are judged, and adds a judged
 * change for each long lock. A NULL policy stands for the stored one.
 *
 * They go first, so that a statement's last row in the log is still that of a
 * change to the schema.
 */
void
long_lock_judge(Capture *capture, const Policy *policy)
{
	const StatementKind *kind = kind_of(capture->statement);
	Footprint *footprint = &capture->footprint;
	List *locks = NIL;
	ListCell *cell;

	if (capture->failure != NULL)
		return;
	if (kind->scans != NULL)
		kind->scans(capture, capture->statement);
	scans_keeping(capture);

	/* A dump builds its indexes after it has loaded the rows. */
	if (footprint->is_refused || footprint->is_ungated ||
		statement_is_from_restore())
		return;

	foreach(cell, footprint->accesses)
	{
		TableAccess *access = lfirst(cell);
		Change *change = long_lock_for(access, policy);

		if (change != NULL)
			locks = lappend(locks, change);
	}
	capture->changes = list_concat(locks, capture->changes);
}
