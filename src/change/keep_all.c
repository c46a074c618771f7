/*
 * keep_all.c
 *	  Lets a transaction give up the policy's leave to destroy values.
 *
 * An undo script asks for this. A rule that allows a job's drops was not
 * written for the drops and narrowings by which a deploy is reversed.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "util/rights.h"
#include "util/xact.h"
#include "catalog/table.h"
#include "change/keep_all.h"

/* Has an item from the call on. */
static XactStack calls;

/*
 * Whether dropped columns are to stay in their tables where they can. In the
 * vault they would find their rows by values that the script has yet to
 * restore, so it archives them last. Only an admin may overrule the policy so.
 */
bool
keep_all_retires(const Change *drop)
{
	return xact_top(&calls) != NULL &&
		   rights_cover(GetUserId(), drop->table->qualified);
}

/* Make a judged change keep its values, if the transaction has asked to. */
void
keep_all_apply(Change *change)
{
	if (change->operation == OP_DROP_COLUMN &&
		change->action == ACTION_ARCHIVE && keep_all_retires(change))
		change->action = ACTION_RETIRE;
	if (xact_top(&calls) == NULL || change->action != ACTION_ALLOW ||
		!table_any_governed(change->reached))
		return;
	if (change->operation == OP_DROP_COLUMN)
		change->action = ACTION_RETIRE;
	else if (change->operation == OP_DROP_TABLE)
		change->action = ACTION_ARCHIVE;
	else if (change->cls == CLASS_NARROW_TYPE ||
			 change->cls == CLASS_CONVERT_TYPE)
		change->action = ACTION_CONFIRM;
}

/* Ask for that, until the transaction ends or rolls back to before this. */
void
keep_all_begin(void)
{
	xact_push(&calls, &calls);
}
