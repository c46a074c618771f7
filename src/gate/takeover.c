/*
 * takeover.c
 *	  The gate's part in a swap: deferring, judging and recording it.
 *
 * change/swap.c finds swaps. The two tables are compared once the second has
 * the name, and a refusal then fails the statement that gave it. What was
 * deferred, and what the successor could still be given, is checked just before
 * the transaction commits or is prepared.
 *
 * A primary key that is dropped to be added again is a swap of sorts, which
 * change/swap_key.c follows. If it does not come back, its drop is judged late.
 */
#include "postgres.h"

#include "access/xact.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "util/names.h"
#include "util/role.h"
#include "util/settings.h"
#include "util/statement.h"
#include "util/store.h"
#include "util/xact.h"
#include "change/swap.h"
#include "record/record.h"
#include "record/renames.h"
#include "kept/retention.h"
#include "gate/approval.h"
#include "gate/hold.h"
#include "gate/message.h"
#include "gate/sequence.h"
#include "gate/takeover.h"
#include "gate/trial.h"

/* What a refusal or the log needs of a statement that has long ended. */
typedef struct SwapStatement
{
	Oid role;
	char *text;
	char *message_id; /* that it applied, or NULL */

	/* What a rename took along, as JSON; see _return_rules(). */
	char *rules;
	char *retention;
	char *moved_to;
} SwapStatement;

static void on_transaction_event(XactEvent event, void *argument);

static char *
lasting_copy(const char *string)
{
	return string ? MemoryContextStrdup(CurTransactionContext, string) : NULL;
}

static SwapStatement *
remember_statement(const char *text)
{
	static bool registered = false;
	SwapStatement *statement =
		MemoryContextAllocZero(CurTransactionContext, sizeof(SwapStatement));

	if (!registered)
	{
		RegisterXactCallback(on_transaction_event, NULL);
		registered = true;
	}
	statement->role = GetUserId();
	statement->text = lasting_copy(text);
	statement->message_id = lasting_copy(message_id_of(text));
	return statement;
}

/*
 * Let those of a statement's refused renames run that may begin a swap. Call it
 * after approval_find().
 */
void
takeover_defer_renames(Capture *capture)
{
	List *ahead = NIL;
	bool has_looked = false;
	ListCell *cell;

	foreach(cell, capture->changes)
	{
		Change *change = lfirst(cell);
		bool defers;
		ListCell *next;

		if (!swap_can_defer(change))
			continue;
		defers = message_vouches_for_swap() ||
				 swap_may_have_begun(earlier_in_transaction(), change);
		if (!defers && !has_looked)
		{
			ahead = swap_statements_ahead(capture->statement);
			has_looked = true;
		}
		foreach(next, ahead)
			defers = defers || swap_is_finished_by(change, lfirst(next));
		if (defers)
			swap_defer(change);
	}
}

/* A rename that runs as one takes its rules along, and may yet be a swap's. */
static void
remember_rules(SwapStatement *statement, const Change *rename)
{
	bool is_whole = rename->operation != OP_RENAME_SCHEMA;
	char **row = linitial(store_query(
		"SELECT schemaevo._rules_of($1, $2::boolean), schemaevo._retention_rules_of($1, $2::boolean)",
		2,
		is_whole ? rename->table->qualified :
				   psprintf("%s.", names_quote(rename->table->schema)),
		is_whole ? "true" : "false"));

	statement->rules = lasting_copy(row[0]);
	statement->retention = lasting_copy(row[1]);
	statement->moved_to =
		is_whole ? lasting_copy(change_new_table_name(rename)) : NULL;
}

/*
 * Note the names that a statement is about to free. Its changes have their ids,
 * and nothing has been archived yet.
 */
void
takeover_before(const Capture *capture, const char *text)
{
	List *departures =
		swap_note_departures(earlier_in_transaction(), capture->changes);
	const Change *first = linitial(capture->changes);
	SwapStatement *statement;
	ListCell *cell;

	if (swap_any_unseen(capture->changes))
		renames_leave_rules(first->operation == OP_RENAME_SCHEMA ?
								first->table->namespace :
								first->table->relid);
	if (departures == NIL)
		return;

	statement = remember_statement(text);
	if (swap_may_move_rules(first))
		remember_rules(statement, first);
	foreach(cell, departures)
	{
		Departure *departure = lfirst(cell);

		departure->cause.statement = statement;
		if (IsolationUsesXactSnapshot())
			store_query(
				"SELECT schemaevo._require_id_in_snapshot($1::bigint, $2)", 2,
				store_id_text(departure->change->table_id),
				departure->table->qualified);
	}
}

static Refusal *
describe_refusal(List *changes, const SwapStatement *statement)
{
	Capture capture = {.role = statement->role,
					   .changes = changes,
					   .message_id = statement->message_id};

	return hold_describe(&capture, statement->text, ORIGIN_TRANSACTION);
}

/* Where an approval has said that a guessed rename is none, take it at that. */
static List *
as_approved(List *changes)
{
	List *result = NIL;
	ListCell *cell;

	foreach(cell, changes)
	{
		Change *change = lfirst(cell);

		if (change->operation == OP_RENAME_COLUMN &&
			approval_denies_pairs(change))
			result = list_concat(result, swap_unpair(change, NULL));
		else
			result = lappend(result, change);
	}
	return result;
}

static void
refuse(List *changes, const SwapStatement *statement)
{
	Refusal *refusal = describe_refusal(changes, statement);

	if (!trial_admit(refusal, approval_refused(changes)))
		hold_refuse(list_make1(refusal));
}

/* Refuse a swap's differences, or return them with their approvals spent. */
static List *
decide(List *differences, const SwapStatement *statement)
{
	List *changes;
	ListCell *cell;

	if (schemaevo_mode != MODE_ENFORCE)
	{
		foreach(cell, differences)
			((Change *) lfirst(cell))->outcome = OUTCOME_OBSERVED;
		return differences;
	}

	do
	{
		foreach(cell, differences)
			((Change *) lfirst(cell))->proposal_id = 0;
		approval_find(differences, statement->role, approval_conversions_made(),
					  NIL);
		changes = as_approved(differences);
		if (approval_refused(changes) != NIL)
			refuse(changes, statement);
	} while (!approval_spend(changes, statement->role));
	return changes;
}

/* Give a name back the rules that a statement took along with its table. */
static void
return_rules(const SwapStatement *first)
{
	if (first->rules != NULL)
		store_query("SELECT schemaevo._return_rules($1::jsonb, $2)", 2,
					first->rules, first->moved_to);
	if (first->retention != NULL)
		store_query("SELECT schemaevo._return_retention($1::jsonb, $2)", 2,
					first->retention, first->moved_to);
}

/* Give the name's id, and so its history, to the table that now has it. */
static void
hand_over(const Takeover *takeover)
{
	const Departure *departure = takeover->departure;
	const char *name = departure->table->qualified;
	char *backup_id = store_value(
		"SELECT schemaevo._hand_over($1, $2::bigint, $3::bigint, $4::boolean, $5::boolean)",
		5, name, store_id_text(departure->change->table_id),
		store_id_text(departure->change->id),
		takeover->may_be_backup ? "true" : "false",
		table_is_new(table_get(takeover->successor)) ? "true" : "false");

	/* It may have been dropped already, under the name that it got. */
	if (backup_id != NULL && takeover->may_be_backup)
		retention_remove_surplus(store_text_id(
			store_value("SELECT schemaevo._keep_under_name($1::bigint, $2)", 2,
						backup_id, name)));
}

static void
record(List *changes, const SwapStatement *statement)
{
	role_enter(statement->role, NULL);
	record_prepare(changes);
	record_changes(changes, statement->text);
	role_leave();
}

static void
complete(Change *difference, const Takeover *takeover)
{
	const Change *first = takeover->departure->change;

	/* The first rename's row has left the log, but not its approval. */
	if (difference->cls == CLASS_REPLACE_TABLE && change_renames_table(first) &&
		!change_needs_approval(difference))
	{
		difference->proposal_id = first->proposal_id;
		difference->window_id = first->window_id;
	}

	/* A large table's key is widened by a swap, and keeps its old sequence. */
	if (difference->operation == OP_ALTER_TYPE &&
		schemaevo_mode == MODE_ENFORCE)
	{
		difference->reached = table_tree(table_get(takeover->successor));
		sequence_widen(difference);
	}
}

static void
settle(List *takeovers, SwapStatement *statement)
{
	List *changes = NIL;
	ListCell *cell;

	foreach(cell, takeovers)
	{
		Takeover *takeover = lfirst(cell);

		takeover->cause.statement = statement;
		return_rules(takeover->departure->cause.statement);
		store_query("SELECT schemaevo._forget_former_name($1)", 1,
					takeover->departure->table->qualified);
		changes = list_concat(changes, swap_differences(takeover, NULL));
	}
	changes = decide(changes, statement);

	foreach(cell, takeovers)
	{
		const Takeover *takeover = lfirst(cell);
		ListCell *next;

		hand_over(takeover);
		foreach(next, changes)
			if (((Change *) lfirst(next))->table == takeover->departure->table)
				complete(lfirst(next), takeover);
	}
	record(changes, statement);
}

/*
 * Judge and record the takeovers among the Changes of a statement that has run
 * and been logged.
 */
void
takeover_after(List *changes, const char *text)
{
	bool leaves_rules = swap_any_unseen(changes);
	List *takeovers;
	ListCell *cell;

	if (leaves_rules)
		renames_stop_leaving_rules();
	foreach(cell, leaves_rules ? changes : NIL)
	{
		Change *change = lfirst(cell);

		if (change->deferred_action != ACTION_ALLOW)
			store_query("SELECT schemaevo._set_aside($1::bigint, $2)", 2,
						store_id_text(change->table_id),
						change->table->qualified);

		/* A schema's other tables have been renamed as ever. */
		else if (!change->is_unseen)
			store_query("SELECT schemaevo._move_rules($1, $2, true)", 2,
						change->table->qualified,
						change_new_table_name(change));
	}

	takeovers = swap_note_arrivals(earlier_in_transaction(), changes, NULL);
	if (takeovers != NIL)
		settle(takeovers, remember_statement(text));
}

/* The same for any statement that has run, in case it has made a table. */
void
takeover_after_create(const Node *statement)
{
	Table *table = swap_table_made_by(statement);
	StatementSource source;
	List *takeovers;

	if (table == NULL)
		return;
	swap_note_built(earlier_in_transaction(), table, statement);
	takeovers = swap_note_arrivals(earlier_in_transaction(), NIL, table);
	if (takeovers == NIL)
		return;
	source = statement_locate(statement);
	settle(takeovers, remember_statement(statement_text(
						  source.string, source.location, source.length)));
}

/*
 * Refuse, or else log, the drops of some AbsentKeys that are changes after all.
 */
static void
give_up_keys(List *keys)
{
	ListCell *cell;

	foreach(cell, keys)
	{
		AbsentKey *key = lfirst(cell);
		Change *drop = swap_key_give_up(earlier_in_transaction(), key);

		if (drop != NULL)
			record(decide(list_make1(drop), key->cause.statement),
				   key->cause.statement);
	}
}

/*
 * Settle the dropped keys that can't come back the same after a statement,
 * which has not run yet. Returns whether there were any.
 */
bool
takeover_give_up_keys(const Capture *capture)
{
	List *keys = swap_key_spoiled_by(earlier_in_transaction(), capture);

	give_up_keys(keys);
	return keys != NIL;
}

/*
 * Take out of a statement's changes the drop of a key that its query string
 * adds again, or that addition. Call it after approval_find(), and pass the
 * result to takeover_note_key() if the statement is going to run.
 */
KeyMove
takeover_excuse_key(Capture *capture)
{
	return swap_key_take_move(earlier_in_transaction(), capture,
							  swap_key_may_leave(capture) ?
								  swap_statements_ahead(capture->statement) :
								  NIL);
}

/* Remember what takeover_excuse_key() took out, if anything. */
void
takeover_note_key(const Capture *capture, KeyMove move)
{
	AbsentKey *key = swap_key_note_move(earlier_in_transaction(), move);
	StatementSource source;

	if (key == NULL)
		return;
	source = statement_locate(capture->statement);
	key->cause.statement = remember_statement(
		statement_text(source.string, source.location, source.length));
}

/* Each statement gets a proposal. A schema's rename has several Departures. */
static void
refuse_plain_renames(List *departures)
{
	List *refusals = NIL;
	List *renames = NIL;
	ListCell *cell;

	foreach(cell, departures)
	{
		Departure *departure = lfirst(cell);
		ListCell *next = lnext(departures, cell);
		Refusal *refusal;

		renames = lappend(renames, swap_as_rename(departure));
		if (next != NULL && ((Departure *) lfirst(next))->cause.statement ==
								departure->cause.statement)
			continue;
		refusal = describe_refusal(renames, departure->cause.statement);
		if (!trial_admit(refusal, NIL))
			refusals = lappend(refusals, refusal);
		renames = NIL;
	}
	if (refusals != NIL)
		hold_refuse(refusals);
}

static void
check_before_commit(void)
{
	Earlier *earlier = earlier_in_transaction();
	List *unfinished = swap_unfinished(earlier);
	ListCell *cell;

	give_up_keys(swap_key_missing(earlier));
	if (unfinished != NIL && schemaevo_mode == MODE_ENFORCE)
		refuse_plain_renames(unfinished);
	foreach(cell, swap_note_last_arrivals(earlier))
		settle(list_make1(lfirst(cell)),
			   ((Takeover *) lfirst(cell))->departure->cause.statement);

	foreach(cell, swap_standing(earlier))
	{
		Takeover *takeover = lfirst(cell);
		List *lacks = swap_lasting_lacks(takeover, NULL);

		if (lacks != NIL)
			record(decide(lacks, takeover->cause.statement),
				   takeover->cause.statement);
	}
}

/* Judge what has been deferred, once no more of the user's DDL can run. */
void
takeover_before_commit(void)
{
	Earlier *earlier = earlier_in_transaction();

	if ((earlier_items(earlier, EARLIER_RENAMED) == NIL &&
		 earlier_items(earlier, EARLIER_TAKEOVERS) == NIL &&
		 earlier_items(earlier, EARLIER_KEYS_DROPPED) == NIL) ||
		schemaevo_mode == MODE_OFF ||
		!OidIsValid(get_extension_oid(SCHEMAEVO_NAME, true)))
		return;

	xact_check_at_end(check_before_commit);
}

/* Deferred triggers have fired by now. */
static void
on_transaction_event(XactEvent event, void *argument)
{
	if (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE)
		takeover_before_commit();
}
