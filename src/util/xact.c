/*
 * xact.c
 *	  A stack that an abort unwinds, and that ends with the transaction.
 */
#include "postgres.h"

#include "access/xact.h"
#include "replication/logicalworker.h"
#include "replication/origin.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "util/xact.h"

static void
at_transaction_end(XactEvent event, void *arg)
{
	XactStack *stack = arg;

	/* Other callbacks still read the stacks then. */
	if (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE)
		return;
	stack->items = NIL;
	stack->subxacts = NIL;
}

static void
at_subtransaction_end(SubXactEvent event, SubTransactionId subxact,
					  SubTransactionId parent, void *arg)
{
	XactStack *stack = arg;

	if (event == SUBXACT_EVENT_ABORT_SUB)
		while (stack->items != NIL && llast_oid(stack->subxacts) >= subxact)
			(void) xact_pop(stack);
}

/* Push an item. It goes if the current subtransaction aborts. */
void
xact_push(XactStack *stack, void *item)
{
	MemoryContext old = MemoryContextSwitchTo(TopTransactionContext);

	Assert(item != NULL);
	if (!stack->registered)
	{
		RegisterXactCallback(at_transaction_end, stack);
		RegisterSubXactCallback(at_subtransaction_end, stack);
		stack->registered = true;
	}
	stack->subxacts =
		lappend_oid(stack->subxacts, GetCurrentSubTransactionId());
	stack->items = lappend(stack->items, item);
	MemoryContextSwitchTo(old);
}

/* The newest item, or NULL if the stack is empty. */
void *
xact_top(const XactStack *stack)
{
	return stack->items == NIL ? NULL : llast(stack->items);
}

/* The same, and remove it. */
void *
xact_pop(XactStack *stack)
{
	void *item = xact_top(stack);

	stack->items = list_delete_last(stack->items);
	stack->subxacts = list_delete_last(stack->subxacts);
	return item;
}

/*
 * Run a check that may fail, with a snapshot, in a transaction that is about to
 * commit or prepare.
 *
 * An apply worker has by then said how far this commit takes its origin. Since
 * PostgreSQL 16 an abort, even of a subtransaction, can take it there too, and
 * the source would never send the transaction again.
 */
void
xact_check_at_end(void (*check)(void))
{
	XLogRecPtr origin_lsn = replorigin_session_origin_lsn;

	/* The end of a source's savepoint brings back the worker's default. */
	if (IsLogicalWorker())
		XactReadOnly = false;

	replorigin_session_origin_lsn = InvalidXLogRecPtr;
	PushActiveSnapshot(GetTransactionSnapshot());
	check();
	PopActiveSnapshot();
	replorigin_session_origin_lsn = origin_lsn;
}
