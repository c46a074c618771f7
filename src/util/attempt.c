/*
 * attempt.c
 *	  Work done in a subtransaction, whose error the caller gets as a value.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/resowner.h"

#include "util/attempt.h"

static ErrorData *
attempt(Attempt work, void *argument, bool keep)
{
	MemoryContext context = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	ErrorData *volatile error = NULL;

	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(context);
	PG_TRY();
	{
		work(argument);
		if (keep)
			ReleaseCurrentSubTransaction();
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
	}
	PG_END_TRY();
	if (error != NULL || !keep)
		RollbackAndReleaseCurrentSubTransaction();
	MemoryContextSwitchTo(context);
	CurrentResourceOwner = owner;

	if (error != NULL && error->sqlerrcode == ERRCODE_QUERY_CANCELED)
		ReThrowError(error);
	return error;
}

/*
 * Run the work in a subtransaction, which is rolled back only if it fails.
 * Returns its error, or NULL; a cancellation is raised again. The work
 * allocates in the caller's memory context.
 */
ErrorData *
attempt_and_keep(Attempt work, void *argument)
{
	return attempt(work, argument, true);
}

/* The same, but the subtransaction is always rolled back. */
ErrorData *
attempt_and_undo(Attempt work, void *argument)
{
	return attempt(work, argument, false);
}

/*
 * Whether work was cancelled, timed out, deadlocked or in the way of recovery,
 * which is no fault of its own.
 */
bool
attempt_was_interrupted(const ErrorData *error)
{
	int category = ERRCODE_TO_CATEGORY(error->sqlerrcode);

	return category == ERRCODE_OPERATOR_INTERVENTION ||
		   category == ERRCODE_TRANSACTION_ROLLBACK ||
		   error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE;
}
