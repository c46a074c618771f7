/*
 * foresee.c
 *	  Tells the gate what it will refuse in the rest of a query string.
 *
 * This reads statements as explain() does, but they are about to run, and a
 * refusal that is called sure will fail them. So it judges for the session
 * as it is, counts windows, defers all that the gate would, and doubts more
 * readily.
 *
 * Statements often share a line, so uncertainty is traced to their numbers.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "util/names.h"
#include "util/store.h"
#include "change/kind.h"
#include "change/swap.h"
#include "gate/approval.h"
#include "gate/hold.h"
#include "explain/blocking.h"
#include "explain/foresee.h"
#include "explain/predict.h"
#include "explain/script.h"
#include "explain/settings.h"
#include "explain/simulate.h"
#include "explain/swaps.h"
#include "explain/uncertain.h"

/* Stands for the proposal that a refused change is going to get. */
#define PROPOSAL_TO_COME (-1)

typedef struct Foresight
{
	List *script; /* the ScriptStatements of the whole string */
	int first; /* the index of the running one */
	List *roles; /* the OID of the role that runs each, from that one on */
	List **refusals;
	MemoryContext context; /* of those */

	int transaction_at; /* as in a Refusal */
	bool in_block; /* so the end of the string is no commit */
	bool may_have_locals; /* a commit may undo a SET LOCAL that we missed */
	bool may_have_shrunk; /* tables may be smaller than they are now */
	bool is_doubtful; /* all that comes from here on */

	/* The ids, as C strings, of the approvals that transactions rely on. */
	List *used; /* the present one */
	List *spent; /* earlier ones */
} Foresight;

static const ScriptStatement *
statement_at(const Foresight *sight, int index)
{
	return list_nth(sight->script, index);
}

static Oid
role_at(const Foresight *sight, int index)
{
	return list_nth_oid(sight->roles, index - sight->first);
}

static void
add_refusal(Foresight *sight, const Capture *capture, int index, int judged_at,
			bool is_doubtful)
{
	const ScriptStatement *statement = statement_at(sight, index);
	MemoryContext old = MemoryContextSwitchTo(sight->context);

	/* What its own earlier transactions change must not make it stale. */
	Refusal *refusal = hold_describe(
		capture, statement->text,
		sight->transaction_at == 0 ? ORIGIN_TRANSACTION : ORIGIN_SCRIPT);

	refusal->line = statement->line;
	refusal->is_doubtful = is_doubtful || sight->is_doubtful;
	refusal->is_likely =
		!sight->is_doubtful && judged_at == statement->location;
	refusal->judged_at = judged_at;
	refusal->transaction_at = sight->transaction_at;
	refusal->spent = approval_id_array(sight->spent);
	if (!(refusal->is_denied && refusal->is_doubtful))
		*sight->refusals = lappend(*sight->refusals, refusal);
	MemoryContextSwitchTo(old);
}

/* Does the gate's bookkeeping, as if all that is refused had been approved. */
static void
use_approvals(Foresight *sight, const Capture *capture)
{
	ListCell *cell;

	foreach(cell, capture->changes)
	{
		char *id = store_id_text(((Change *) lfirst(cell))->proposal_id);

		if (id != NULL && !names_contain(sight->used, id))
			sketch_remember(&sight->used, id);
	}
	foreach(cell, approval_refused(capture->changes))
		((Change *) lfirst(cell))->proposal_id = PROPOSAL_TO_COME;
	foreach(cell, approval_conversions_in(capture->changes, capture->role))
		sketch_remember(&sketch->conversions, lfirst(cell));
}

/* For LateVerdicts, which the gate will come to at an offset in the string. */
static void
judge_late(Foresight *sight, List *verdicts, int judged_at)
{
	ListCell *cell;

	foreach(cell, verdicts)
	{
		const LateVerdict *verdict = lfirst(cell);
		int index = verdict->script_index - 1;
		Capture capture = {.role = role_at(sight, index),
						   .changes = verdict->changes};

		approval_find(capture.changes, capture.role, sketch->conversions,
					  sight->spent);
		if (approval_refused(capture.changes) != NIL)
			add_refusal(sight, &capture, index, judged_at,
						verdict->uncertain_since != 0);
		use_approvals(sight, &capture);
	}
}

static void
judge_commit(Foresight *sight, int judged_at)
{
	MemoryContext old = MemoryContextSwitchTo(sketch->context);
	List *verdicts = swaps_at_commit();

	MemoryContextSwitchTo(old);
	judge_late(sight, verdicts, judged_at);
}

/* Whether a transaction block is open after a statement. */
static bool
is_in_block_after(const TransactionStmt *stmt, bool was_in_block)
{
	if (stmt->kind == TRANS_STMT_BEGIN || stmt->kind == TRANS_STMT_START)
		return true;
	return swaps_ends_transaction(stmt) ? stmt->chain : was_in_block;
}

static void
follow_transaction(Foresight *sight, const ScriptStatement *statement)
{
	const TransactionStmt *stmt = castNode(TransactionStmt, statement->tree);
	ListCell *cell;

	sight->in_block = is_in_block_after(stmt, sight->in_block);
	if (!swaps_ends_transaction(stmt))
		return;
	if (stmt->kind != TRANS_STMT_ROLLBACK)
	{
		judge_commit(sight, statement->location);
		foreach(cell, sight->used)
			sketch_remember(&sight->spent, lfirst(cell));
	}
	sight->used = NIL;
	sight->transaction_at = statement->location + 1;
	sight->is_doubtful |= sight->may_have_locals;
}

/* A long lock goes by the sizes that tables have now. */
static bool
is_in_doubt(const Foresight *sight, Prediction prediction, List *refused)
{
	ListCell *cell;

	if (prediction.uncertain_since != 0)
		return true;
	foreach(cell, refused)
		if (((Change *) lfirst(cell))->cls != CLASS_LONG_LOCK)
			return false;
	return prediction.footprint_uncertain_since != 0 || sight->may_have_shrunk;
}

static bool
may_shrink_tables(const Capture *capture)
{
	ListCell *cell;

	foreach(cell, capture->footprint.accesses)
		if (((TableAccess *) lfirst(cell))->rewrites)
			return true;
	return IsA(capture->statement, TruncateStmt) ||
		   IsA(capture->statement, ClusterStmt);
}

static void
judge(Foresight *sight, int index, Prediction prediction)
{
	int location = statement_at(sight, index)->location;
	Capture *capture = prediction.capture;
	List *refused;

	judge_late(sight, swaps_give_up_keys(capture), location);
	approval_find(capture->changes, capture->role, sketch->conversions,
				  sight->spent);
	(void) swaps_defer(capture, sight->script, index + 1);
	(void) swaps_move_key(capture, sight->script, index + 1);

	/* The running statement has the gate's own verdict. */
	refused = approval_refused(capture->changes);
	if (refused != NIL && index > sight->first)
		add_refusal(sight, capture, index, location,
					is_in_doubt(sight, prediction, refused));
	use_approvals(sight, capture);
	blocking_remember(capture);
}

static void
read_statement(Foresight *sight, int index)
{
	const ScriptStatement *statement = statement_at(sight, index);
	Prediction prediction;
	LateVerdict verdict;
	const char *unknown;
	MemoryContext old;

	uncertain_begin_statement(index + 1);
	if (IsA(statement->tree, TransactionStmt))
		follow_transaction(sight, statement);
	old = MemoryContextSwitchTo(sketch->context);
	sight->roles = lappend_oid(sight->roles, sketch->role);
	MemoryContextSwitchTo(old);

	prediction = predict(statement->tree);
	if (prediction.capture->failure == NULL)
		judge(sight, index, prediction);

	/* If the server has an error for the string, that should come first. */
	else if (prediction.uncertain_since == 0 ||
			 prediction.uncertain_since == index + 1)
		sight->is_doubtful = true;
	if (prediction.capture->drops_extension)
		sight->is_doubtful = true;

	MemoryContextSwitchTo(sketch->context);
	unknown = swaps_simulate(statement->tree, index + 1, prediction.capture,
							 &verdict);
	MemoryContextSwitchTo(old);
	judge_late(sight, list_make1(&verdict), statement->location + 1);
	sight->may_have_shrunk |=
		unknown != NULL || may_shrink_tables(prediction.capture);
	uncertain_end_statement();
}

/* Whether the commit has anything to check. */
static bool
has_unfinished_business(void)
{
	return earlier_items(sketch->earlier, EARLIER_RENAMED) != NIL ||
		   earlier_items(sketch->earlier, EARLIER_TAKEOVERS) != NIL ||
		   earlier_items(sketch->earlier, EARLIER_KEYS_DROPPED) != NIL;
}

/* What comes after index "last" can matter only to a commit. */
static void
read_statements(Foresight *sight, int last)
{
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "schemaevo statement", ALLOCSET_DEFAULT_SIZES);

	MemoryContextSwitchTo(scratch);
	for (int i = sight->first; i < list_length(sight->script); i++)
	{
		CHECK_FOR_INTERRUPTS();
		if (i > last && !has_unfinished_business())
			return;
		read_statement(sight, i);
		MemoryContextReset(scratch);
	}

	/* The next string of a transaction may finish what this one has begun. */
	sight->is_doubtful |= sight->in_block;
	judge_commit(sight, PG_INT32_MAX);
}

/* Finds the running statement, and learns what it can from those before it. */
static void
skip_to(Foresight *sight, int location)
{
	ListCell *cell;

	/* A transaction that this message began has the message's time. */
	sight->in_block = sight->may_have_locals =
		GetCurrentTransactionStartTimestamp() !=
		GetCurrentStatementStartTimestamp();
	foreach(cell, sight->script)
	{
		const ScriptStatement *statement = lfirst(cell);
		const Node *tree = statement->tree;

		if (statement->location >= location)
			break;
		sight->first++;
		if (IsA(tree, TransactionStmt))
			sight->in_block = is_in_block_after((const TransactionStmt *) tree,
												sight->in_block);
		else if (!IsA(tree, VariableSetStmt) ||
				 (((const VariableSetStmt *) tree)->is_local &&
				  settings_matter(((const VariableSetStmt *) tree)->name)))
			sight->may_have_locals = true;
	}
}

/* The index of the last statement that the gate could refuse, or -1. */
static int
last_judged(List *script)
{
	for (int i = list_length(script) - 1; i >= 0; i--)
	{
		const Node *tree = ((ScriptStatement *) list_nth(script, i))->tree;

		if (capture_applies(tree) || IsA(tree, CreateTableAsStmt))
			return i;
	}
	return -1;
}

/* The gate's Forecaster; see gate/ahead.h. */
void
foresee_refusals(const char *string, int location, List **refusals)
{
	Foresight sight = {.refusals = refusals, .context = CurrentMemoryContext};
	int last;

	/* The rollback of the subtransaction frees all else. */
	MemoryContextSwitchTo(CurTransactionContext);
	sight.script = script_parse(cstring_to_text(string));
	skip_to(&sight, location);
	last = last_judged(sight.script);
	if (last > sight.first)
	{
		settings_begin();
		PG_TRY();
		{
			sketch_open(GetUserId());
			sketch->is_live = true;
			read_statements(&sight, last);
		}
		PG_FINALLY();
		{
			sketch_close();
		}
		PG_END_TRY();
		settings_end();
	}
	MemoryContextSwitchTo(sight.context);
}
