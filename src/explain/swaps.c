/*
 * swaps.c
 *	  Follows a script's swaps in the sketch, as gate/takeover.c does for real.
 */
#include "postgres.h"

#include "util/names.h"
#include "change/swap_key.h"
#include "explain/script.h"
#include "explain/simulate.h"
#include "explain/swaps.h"
#include "explain/uncertain.h"

/* For the work that is done under uncertain_apart(). */
typedef struct Step
{
	Node *statement;
	List *changes;
	LateVerdict *verdict;
} Step;

/* Whether it is a commit, a rollback or PREPARE TRANSACTION. */
bool
swaps_ends_transaction(const TransactionStmt *stmt)
{
	return stmt->kind == TRANS_STMT_COMMIT ||
		   stmt->kind == TRANS_STMT_ROLLBACK ||
		   stmt->kind == TRANS_STMT_PREPARE;
}

/* The gate looks no further than a savepoint, but then need not look at all. */
static bool
is_finished_later(const Change *rename, bool has_begun, List *script, int next)
{
	ListCell *cell;

	for_each_from(cell, script, next)
	{
		Node *tree = ((ScriptStatement *) lfirst(cell))->tree;

		if (IsA(tree, TransactionStmt) &&
			(!has_begun || swaps_ends_transaction((TransactionStmt *) tree)))
			return false;
		if ((has_begun || sketch->is_live || !IsA(tree, DoStmt)) &&
			swap_is_finished_by(rename, tree))
			return true;
	}
	return false;
}

/*
 * Defer those of a statement's renames whose swaps the ScriptStatements from
 * index "next" on finish. The gate would fail any other at the commit, so that
 * is as good as held, unless the script is live, and more may follow it.
 * Returns whether this counts on the script's being sent as one query string.
 */
bool
swaps_defer(const Capture *capture, List *script, int next)
{
	bool needs_one_string = false;
	ListCell *cell;

	foreach(cell, capture->changes)
	{
		Change *change = lfirst(cell);
		bool has_begun;

		/* The gate takes an allowed one out of the log again. */
		if (change_renames_table(change) && change->action == ACTION_ALLOW &&
			!table_is_new(change->table) && swap_is_replaceable(change) &&
			is_finished_later(change, true, script, next))
		{
			change->is_withdrawn = !change->is_unseen &&
								   (change->operation == OP_RENAME_SCHEMA ||
									table_former_name(change->table) != NULL);
			change->is_unseen = true;
		}
		if (!swap_can_defer(change))
			continue;
		has_begun = swap_may_have_begun(sketch->earlier, change);
		if ((has_begun && sketch->is_live) ||
			is_finished_later(change, has_begun, script, next))
		{
			swap_defer(change);
			needs_one_string |= !has_begun;
		}
	}
	return needs_one_string;
}

static void
set_former_name(Oid relid, const char *name)
{
	SketchTable *table = sketch_edit_relid(relid);

	if (table == NULL)
		return;
	table->is_renamed = true;
	table->former_name = name ? pstrdup(name) : NULL;
}

static void
note_departures(void *argument)
{
	Step *step = argument;
	ListCell *cell;

	foreach(cell, swap_note_departures(sketch->earlier, step->changes))
		((Departure *) lfirst(cell))->cause =
			(SwapCause){.script_index = step->verdict->script_index,
						.policy = sketch->policy};
	foreach(cell, step->changes)
	{
		Change *change = lfirst(cell);
		const char *former;

		if (!change_renames_table(change) ||
			(change->operation == OP_RENAME_SCHEMA && !change->is_unseen))
			continue;
		former = change->deferred_action != ACTION_ALLOW ?
					 change->table->qualified :
					 table_former_name(change->table);
		if (swap_runs_as_rename(change) ||
			(former != NULL &&
			 strcmp(former, change_new_table_name(change)) == 0))
			former = NULL;
		set_former_name(change->table->relid, former);
	}
}

static int
columns_unknown_since(const Takeover *takeover)
{
	SketchTable *old = sketch_table(takeover->departure->table->relid);
	SketchTable *successor = sketch_table(takeover->successor);

	return Max(old ? old->unseen_columns : 0,
			   successor ? successor->unseen_columns : 0);
}

/* Give a name back the rules that a rename took along with its table. */
static void
return_rules(const Departure *departure)
{
	const Change *first = departure->change;

	if (!swap_may_move_rules(first))
		return;
	if (first->operation == OP_RENAME_SCHEMA)
		sketch->policy = policy_with_returned(
			sketch->policy, departure->cause.policy,
			psprintf("%s.", names_quote(first->table->schema)));
	else
		sketch->policy =
			policy_after_rename(sketch->policy, change_new_table_name(first),
								first->table->qualified, true);
}

static void
take_over(List *takeovers, LateVerdict *verdict)
{
	ListCell *cell;

	foreach(cell, takeovers)
	{
		Takeover *takeover = lfirst(cell);
		const Change *first = takeover->departure->change;
		const char *name = first->table->qualified;
		int since = columns_unknown_since(takeover);
		List *differences;

		takeover->cause.script_index = verdict->script_index;
		return_rules(takeover->departure);
		if (takeover->may_be_backup)
			set_former_name(first->table->relid, name);
		set_former_name(takeover->successor, NULL);

		differences = swap_differences(takeover, sketch->policy);
		verdict->changes = list_concat(
			verdict->changes,
			since != 0 ? list_truncate(differences, 1) : differences);
		verdict->uncertain_since = Max(verdict->uncertain_since, since);
	}
}

static void
note_arrivals(void *argument)
{
	Step *step = argument;
	Table *made = swap_table_made_by(step->statement);

	if (made != NULL)
		swap_note_built(sketch->earlier, made, step->statement);
	take_over(swap_note_arrivals(sketch->earlier, step->changes, made),
			  step->verdict);
}

/* Doubt about some other table is nothing to a statement that swaps none. */
static void
run_apart(void (*work)(void *), Step *step)
{
	int since = uncertain_apart(work, step);

	if (step->verdict->changes != NIL && step->verdict->uncertain_since == 0)
		step->verdict->uncertain_since = since;
}

/*
 * An unseen rename leaves its rules, and a schema's other tables then take only
 * their own. "before" is the policy from before these Changes were simulated.
 */
static void
leave_rules(const Policy *before, List *changes)
{
	bool any_left = false;
	ListCell *cell;

	foreach(cell, changes)
	{
		Change *change = lfirst(cell);

		if (change->is_unseen && !change->is_withdrawn)
			any_left = true;
		else if (change_renames_table(change))
			before = policy_after_rename(before, change->table->qualified,
										 change_new_table_name(change), true);
	}
	if (any_left)
		sketch->policy = before;
}

/*
 * simulate_statement(), with the same result. *verdict gets the differences of
 * any takeovers that the statement makes.
 */
const char *
swaps_simulate(Node *statement, int script_index, const Capture *capture,
			   LateVerdict *verdict)
{
	Step step = {statement, capture->changes, verdict};
	const Policy *before = sketch->policy;
	const char *unknown;

	*verdict = (LateVerdict){.script_index = script_index};
	run_apart(note_departures, &step);
	unknown = simulate_statement(statement, capture);
	if (swap_any_unseen(capture->changes))
		leave_rules(before, capture->changes);
	run_apart(note_arrivals, &step);
	return unknown;
}

/* The verdict for a statement, added to a list if it is not yet there. */
static LateVerdict *
verdict_for(List **verdicts, SwapCause cause)
{
	LateVerdict *verdict = *verdicts ? llast(*verdicts) : NULL;

	if (verdict == NULL || verdict->script_index != cause.script_index)
	{
		verdict = palloc0(sizeof(LateVerdict));
		verdict->script_index = cause.script_index;
		*verdicts = lappend(*verdicts, verdict);
	}
	return verdict;
}

static void
give_up_keys(List *keys, List **verdicts)
{
	ListCell *cell;

	foreach(cell, keys)
	{
		AbsentKey *key = lfirst(cell);
		Change *drop = swap_key_give_up(sketch->earlier, key);
		LateVerdict *verdict;

		if (drop == NULL || key->cause.script_index == 0)
			continue;
		verdict = verdict_for(verdicts, key->cause);
		verdict->changes = lappend(verdict->changes, drop);
		verdict->uncertain_since = uncertain_cause();
	}
}

/*
 * The LateVerdicts on the dropped keys that a statement keeps from coming back
 * the same. They come before its own verdict.
 */
List *
swaps_give_up_keys(Capture *capture)
{
	List *verdicts = NIL;

	swap_key_excuse(capture);
	give_up_keys(swap_key_spoiled_by(sketch->earlier, capture), &verdicts);
	return verdicts;
}

/*
 * Then take out of its changes the drop of a key that the ScriptStatements from
 * index "next" on add again, or that addition.
 */
KeyMove
swaps_move_key(Capture *capture, List *script, int next)
{
	List *ahead = NIL;
	AbsentKey *key;
	KeyMove move;
	ListCell *cell;

	if (swap_key_may_leave(capture))
		for_each_from(cell, script, next)
		{
			Node *tree = ((ScriptStatement *) lfirst(cell))->tree;

			if (IsA(tree, TransactionStmt))
				break;
			ahead = lappend(ahead, tree);
		}
	move = swap_key_take_move(sketch->earlier, capture, ahead);
	key = swap_key_note_move(sketch->earlier, move);
	if (key != NULL)
		key->cause.script_index = next;
	return move;
}

static void
check_commit(void *verdicts)
{
	LateVerdict *verdict;
	ListCell *cell;

	give_up_keys(swap_key_missing(sketch->earlier), verdicts);
	foreach(cell, swap_unfinished(sketch->earlier))
	{
		verdict = verdict_for(verdicts, ((Departure *) lfirst(cell))->cause);
		verdict->changes =
			lappend(verdict->changes, swap_as_rename(lfirst(cell)));
	}
	foreach(cell, swap_note_last_arrivals(sketch->earlier))
		take_over(list_make1(lfirst(cell)),
				  verdict_for(verdicts,
							  ((Takeover *) lfirst(cell))->departure->cause));
	foreach(cell, swap_standing(sketch->earlier))
	{
		Takeover *takeover = lfirst(cell);

		if (columns_unknown_since(takeover) != 0)
			continue;
		verdict = verdict_for(verdicts, takeover->cause);
		verdict->changes = list_concat(
			verdict->changes, swap_lasting_lacks(takeover, sketch->policy));
	}
}

/*
 * What the gate would find of the script's statements as their transaction
 * commits, as LateVerdicts. Call it in the sketch's memory context.
 */
List *
swaps_at_commit(void)
{
	List *verdicts = NIL;
	int since = uncertain_apart(check_commit, &verdicts);
	ListCell *cell;

	foreach(cell, verdicts)
	{
		LateVerdict *verdict = lfirst(cell);

		if (verdict->script_index == 0)
			verdicts = foreach_delete_current(verdicts, cell);
		else if (verdict->uncertain_since == 0)
			verdict->uncertain_since = since;
	}
	return verdicts;
}
