/*
 * elements.c
 *	  Treats the statements inside CREATE SCHEMA as if they stood alone.
 *
 * No event trigger fires for them. But the one for CREATE SCHEMA has loaded the
 * library by then, in time for a ProcessUtility hook.
 */
#include "postgres.h"

#include "access/xact.h"
#include "tcop/utility.h"
#include "utils/memutils.h"

#include "util/xact.h"
#include "kept/kept.h"

static ProcessUtility_hook_type next_hook = NULL;
static bool is_hooked = false;

/* Lists of a statement and its elements. Only their addresses are looked at. */
static XactStack running;

static void
on_utility(PlannedStmt *plan, const char *string, bool read_only_tree,
		   ProcessUtilityContext context, ParamListInfo params,
		   QueryEnvironment *environment, DestReceiver *dest,
		   QueryCompletion *completion)
{
	Node *statement = plan->utilityStmt;
	bool is_element = context == PROCESS_UTILITY_SUBCOMMAND &&
					  list_member_ptr(xact_top(&running), statement);

	if (is_element)
		kept_before_statement(statement);
	(next_hook ? next_hook : standard_ProcessUtility)(
		plan, string, read_only_tree, context, params, environment, dest,
		completion);
	if (is_element)
	{
		CommandCounterIncrement();
		kept_after_statement(statement);
	}
}

void
elements_begin(CreateSchemaStmt *stmt)
{
	MemoryContext old;

	if (stmt->schemaElts == NIL)
		return;

	/* Other libraries may chain to the hook, so once set it has to stay. */
	if (!is_hooked)
	{
		next_hook = ProcessUtility_hook;
		ProcessUtility_hook = on_utility;
		is_hooked = true;
	}
	old = MemoryContextSwitchTo(CurTransactionContext);
	xact_push(&running, lcons(stmt, list_copy(stmt->schemaElts)));
	MemoryContextSwitchTo(old);
}

void
elements_end(CreateSchemaStmt *stmt)
{
	if (list_member_ptr(xact_top(&running), stmt))
		(void) xact_pop(&running);
}
