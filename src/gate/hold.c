/*
 * hold.c
 *	  Refusing a statement, and filing the proposal that outlives it.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/lmgr.h"

#include "util/json.h"
#include "util/role.h"
#include "util/settings.h"
#include "util/statement.h"
#include "util/store.h"
#include "catalog/overlay.h"
#include "record/record.h"
#include "gate/ahead.h"
#include "gate/approval.h"
#include "gate/evidence.h"
#include "gate/hold.h"
#include "gate/message.h"
#include "gate/wait.h"

#define MAX_LISTED_CHANGES 10

static AffectedCounter count_affected = NULL;

/* Say who counts dependents for a refusal, once, when the library is loaded. */
void
hold_register_counter(AffectedCounter counter)
{
	Assert(count_affected == NULL);
	count_affected = counter;
}

/* The columns of earlier statements that a mapping may name too. */
static void
add_earlier_columns(StringInfo json, const Earlier *earlier, const Table *table)
{
	List *dropped = NIL;
	List *added = NIL;
	ListCell *cell;

	foreach(cell, earlier_drops(earlier, table))
		dropped = lappend(dropped, ((EarlierColumn *) lfirst(cell))->name);
	foreach(cell, earlier_adds(earlier, table))
		added = lappend(added, earlier_live_column(lfirst(cell), table)->name);
	json_add_list(json, "dropped_earlier", dropped);
	json_add_list(json, "added_earlier", added);
}

static void
add_change(StringInfo json, const Capture *capture, const Change *change,
		   bool refused)
{
	appendStringInfoChar(json, '{');
	json_add(json, "table_name", change_known_name(change));
	json_add_id(json, "table_id", record_find_table(change_known_name(change)));
	json_add(json, "owner", GetUserNameFromId(change->table->owner, true));
	json_add(json, "column_name", change->column);
	json_add(json, "change_class", change_class_name(change->cls));
	json_add(json, "action", change_action_name(change->action));
	if (refused)
	{
		json_add(json, "signature", change_signature(change));
		json_add_id(json, "occurrence", change->occurrence);
		json_add_id(json, "approvers", change->approvers);
	}
	if (change->operation == OP_REPLACE_COLUMN)
		add_earlier_columns(json, capture->earlier, change->table);
	json_add_key(json, "detail");
	change_append_detail(json, change);
	appendStringInfoChar(json, '}');
}

static Change *
first_filling_vault(List *changes)
{
	ListCell *cell;

	foreach(cell, changes)
		if (((Change *) lfirst(cell))->fills_vault)
			return lfirst(cell);
	return NULL;
}

/* The call that bounds a table's copies shows even beside a stricter change. */
static char *
summarize(List *refused)
{
	Change *strictest = change_strictest(refused);
	Change *filling =
		strictest->fills_vault ? NULL : first_filling_vault(refused);
	char *first = change_describe(strictest);
	int others = list_length(refused) - 1;

	if (others == 0)
		return first;
	return psprintf("%s (and %d more %s%s%s)", first, others,
					others == 1 ? "change" : "changes", filling ? "; " : "",
					filling ? change_describe_filling(filling) : "");
}

/*
 * Describe a refused statement as JSON text, for schemaevo._file(). "origin" is
 * one of the ORIGIN_* constants.
 */
char *
hold_request(const Capture *capture, const char *statement, const char *origin)
{
	List *refused = approval_refused(capture->changes);
	ListCell *next_refused = list_head(refused);
	StringInfoData json;
	ListCell *cell;

	Assert(refused != NIL);
	initStringInfo(&json);
	appendStringInfoChar(&json, '{');
	json_add(&json, "role", GetUserNameFromId(capture->role, false));
	evidence_add_to_request(&json, capture, change_strictest(refused));
	json_add(&json, "statement", statement);
	json_add(&json, "origin", origin);
	if (capture->message_id != NULL)
		json_add(&json, "message_id", capture->message_id);
	else
		message_add_to_request(&json, statement);
	json_add(&json, "summary", summarize(refused));
	json_add_id(&json, "max_pending", schemaevo_max_pending);
	json_add_key(&json, "settings");
	appendStringInfoString(&json, role_settings());
	json_add_key(&json, "strictest");
	add_change(&json, capture, change_strictest(refused), true);

	json_add_key(&json, "changes");
	foreach(cell, capture->changes)
	{
		bool is_refused =
			next_refused != NULL && lfirst(next_refused) == lfirst(cell);

		appendStringInfoChar(&json, foreach_current_index(cell) ? ',' : '[');
		add_change(&json, capture, lfirst(cell), is_refused);
		if (is_refused)
			next_refused = lnext(refused, next_refused);
	}
	appendStringInfoString(&json, "]}");
	return json.data;
}

static void
add_sentence(StringInfo text, const char *sentence)
{
	appendStringInfo(text, "%s%s", text->len > 0 ? " " : "", sentence);
}

/* A refusal can do without what the log would add, and so does not wait. */
static bool
log_is_readable(void)
{
	return ConditionalLockRelationOid(store_relid("_change"), AccessShareLock);
}

static void
add_affected(StringInfo detail, const Change *change)
{
	int64 count = count_affected(change);

	if (count > 0)
		add_sentence(detail,
					 psprintf("It affects " INT64_FORMAT
							  " dependent %s; schemaevo.impact() has the list.",
							  count, count == 1 ? "object" : "objects"));
}

static char *
explain_refusal(List *refused)
{
	Change *strictest = change_strictest(refused);
	StringInfoData detail;
	ListCell *cell;

	initStringInfo(&detail);
	if (strictest->table->in_vault)
		add_sentence(
			&detail,
			"The table is archived, and only schemaevo.restore() and schemaevo.purge() can change it.");
	else if (strictest->judged_as != NULL)
		add_sentence(
			&detail,
			psprintf("It stands for a %s, and the policy for that is \"%s\".",
					 strictest->judged_as,
					 change_action_name(strictest->action)));
	else if (strictest->fills_vault)
		add_sentence(
			&detail,
			"Its copies together are larger than schemaevo.large_table, and no retention rule covers it."
			" Once an admin has set one, the statement needs no approval. An approval keeps one more copy.");
	else
		add_sentence(&detail, psprintf("The policy for %s is \"%s\".",
									   change_class_name(strictest->cls),
									   change_action_name(strictest->action)));
	if (strictest->action == ACTION_BLOCK)
		add_sentence(&detail, "The approval needs a reason.");
	if (strictest->approvers > 0 && strictest->action != ACTION_DENY)
		add_sentence(
			&detail,
			psprintf("It has to be approved by %d %s other than yours.",
					 strictest->approvers,
					 strictest->approvers == 1 ? "login" : "logins"));
	if (strictest->cls == CLASS_DROP_PARTITION && !strictest->fills_vault &&
		strictest->action != ACTION_DENY)
		add_sentence(
			&detail,
			"If a job drops such partitions, the function status() has the rules that it needs.");
	if (strictest->operation == OP_REPLACE_COLUMN &&
		strcmp(strictest->column, strictest->new_name) == 0)
		add_sentence(
			&detail,
			"An approval carries the old values into the new column, unless it is given mapping => '{}'.");
	if (strictest->cls == CLASS_SHARE_RETIRED &&
		strictest->action != ACTION_DENY)
		add_sentence(
			&detail,
			"Once approved, the statement archives the column, so that nobody can read it in the table.");
	if (strictest->deferred_action != ACTION_ALLOW)
		add_sentence(
			&detail,
			"The rename could have begun a swap, but no table has taken over the name.");
	if (strictest->is_difference && strictest->operation == OP_RENAME_COLUMN)
		add_sentence(
			&detail,
			"The new table lacks one column, and has another of its type. If that is no rename, approve it with mapping => '{}'.");
	if (strictest->occurrence > 1)
		add_sentence(
			&detail,
			"This transaction has made the same conversion before, as often as was approved.");
	if (change_is_of_schema(strictest) && current_catalog == &real_catalog &&
		log_is_readable())
		add_affected(&detail, strictest);

	foreach(cell, refused)
		if (lfirst(cell) != strictest &&
			foreach_current_index(cell) < MAX_LISTED_CHANGES)
			appendStringInfo(&detail, "\nAlso refused: %s.",
							 change_describe(lfirst(cell)));
	return detail.data;
}

static const char *
advice(const char *usual)
{
	return statement_is_from_restore() ?
			   "To restore a dump over existing objects, set schemaevo.mode = off, for example with PGOPTIONS=\"-c schemaevo.mode=off\"." :
			   usual;
}

/* The first line has to tell of moved values and of repeats. */
static char *
with_terms(const Refusal *refusal)
{
	char *terms =
		store_value("SELECT schemaevo._describe_terms($1::jsonb, $2::bigint)",
					2, refusal->request, store_id_text(refusal->proposal_id));

	return terms ? psprintf("%s (%s)", refusal->summary, terms) :
				   refusal->summary;
}

/* On its own, the statement would not make the change that was proposed. */
static bool
depends_on_earlier(List *refused)
{
	ListCell *cell;

	foreach(cell, refused)
	{
		Change *change = lfirst(cell);

		if (change->earlier != NULL || change->occurrence > 1 ||
			change->is_difference || change->deferred_action != ACTION_ALLOW)
			return true;
	}
	return false;
}

/* Describe a statement that has refused changes. This files nothing. */
Refusal *
hold_describe(const Capture *capture, const char *statement, const char *origin)
{
	List *refused = approval_refused(capture->changes);
	const Change *first = linitial(refused);
	Refusal *refusal = palloc0(sizeof(Refusal));

	refusal->request = hold_request(capture, statement, origin);
	refusal->statement = pstrdup(statement);
	refusal->role = GetUserNameFromId(capture->role, false);
	refusal->summary = summarize(refused);
	refusal->detail = explain_refusal(refused);
	refusal->is_denied = change_strictest(refused)->action == ACTION_DENY;
	refusal->is_alone = strcmp(origin, ORIGIN_ALONE) == 0;
	refusal->needs_transaction = depends_on_earlier(refused);
	refusal->may_begin_swap = first->operation == OP_RENAME_TABLE &&
							  !first->table->is_partition &&
							  first->deferred_action == ACTION_ALLOW;
	return refusal;
}

/* A copy whose request has what only its own transaction can know. */
static Refusal *
prepare_to_file(const Refusal *refusal)
{
	bool has_written = TransactionIdIsValid(GetTopTransactionIdIfAny());
	Refusal *copy = palloc(sizeof(Refusal));

	*copy = *refusal;
	if (!copy->is_alone && (has_written || copy->line != 0))
		copy->request =
			psprintf("{\"follows_writes\":true,%s", copy->request + 1);

	/* Only a transaction that has written can have filed or decided. */
	if (has_written && copy->transaction_at == 0 && log_is_readable())
	{
		char **seen = linitial(store_query(
			"SELECT known, completed FROM schemaevo._as_seen_here($1::jsonb)",
			1, copy->request));

		copy->proposal_id = store_text_id(seen[0]);
		copy->request = seen[1];
	}
	return copy;
}

static Refusal *
file_one(const Refusal *refusal)
{
	Refusal *filed = prepare_to_file(refusal);

	filed->failure = worker_file(list_make1(filed));
	if (filed->failure != NULL)
		ereport(
			LOG,
			errmsg(
				"schemaevo could not record a refused statement of role \"%s\": %s",
				filed->role, filed->failure),
			errdetail_internal("%s: %s", filed->summary, filed->statement));
	return filed;
}

/* One Refusal for each proposal. It is doubtful only if all of them were. */
static List *
by_proposal(List *refusals)
{
	List *distinct = NIL;
	ListCell *cell;

	foreach(cell, refusals)
	{
		Refusal *refusal = lfirst(cell);
		Refusal *same = NULL;
		ListCell *next;

		foreach(next, distinct)
			if (((Refusal *) lfirst(next))->proposal_id == refusal->proposal_id)
				same = lfirst(next);
		if (same == NULL)
			distinct = lappend(distinct, refusal);
		else
			same->is_doubtful &= refusal->is_doubtful;
	}
	return distinct;
}

/*
 * Have a refused statement logged and its proposal filed, outside this
 * transaction, with the Refusals of later ones. "own" is NULL if only those are
 * refused. Returns the Refusals to report.
 *
 * A denial stands alone, since no approval would let the rest run. If the later
 * ones can't be stored, the gate is left to meet them, so the result may be
 * NIL.
 */
List *
hold_file(Refusal *own, List *later)
{
	List *all = own ? lcons(own, list_copy(later)) : later;
	List *prepared = NIL;
	ListCell *cell;

	foreach(cell, all)
		if (((Refusal *) lfirst(cell))->is_denied)
			return list_make1(file_one(lfirst(cell)));
	if (later != NIL)
	{
		foreach(cell, all)
			prepared = lappend(prepared, prepare_to_file(lfirst(cell)));
		if (worker_file(prepared) == NULL)
			return by_proposal(prepared);
	}
	return own ? list_make1(file_one(own)) : NIL;
}

/* The calls that approve a proposal whose mapping is a guess, or NULL. */
static char *
mapping_calls(const Refusal *refusal)
{
	return store_value(
		"SELECT schemaevo._mapping_hint('approve', $2::bigint,"
		" CASE WHEN $1::jsonb #>> '{strictest, action}' = 'block' THEN '...' END, guess)"
		" FROM schemaevo._guessed_mapping($1::jsonb -> 'changes') AS guess"
		" WHERE schemaevo._describe_moves(guess) IS NOT NULL AND NOT $1::jsonb ? 'mapping'",
		2, refusal->request, store_id_text(refusal->proposal_id));
}

static char *
how_to_go_on(List *refusals)
{
	const Refusal *first = linitial(refusals);
	const char *again = first->needs_transaction ? "whole transaction" :
						first->line != 0		 ? "query string" :
												   "statement";
	char *calls;

	if (list_length(refusals) > 1)
		return "Once they are all approved, run the whole of it again. The view schemaevo.pending has the call for each.";
	if ((calls = mapping_calls(first)) != NULL)
		return psprintf(
			"The approval has to name a mapping. Then run the %s again.\n%s",
			again, calls);
	if (!first->is_alone)
		return psprintf(
			"Once it is approved, run the %s again.%s", again,
			first->may_begin_swap ?
				"\nA swap needs no approval if its transaction builds the new table, drops the old one first, or sends both renames in one query string." :
				"");
	return psprintf(
		"Once it is approved, run the statement again. An admin can also run it now with schemaevo.apply(" INT64_FORMAT
		").",
		first->proposal_id);
}

static char *
name_proposals(List *refusals)
{
	StringInfoData text;
	ListCell *cell;

	initStringInfo(&text);
	appendStringInfoString(&text, with_terms(linitial(refusals)));
	foreach(cell, refusals)
	{
		int index = foreach_current_index(cell);

		appendStringInfo(&text, "%s schemaevo.approve(" INT64_FORMAT ")",
						 index == 0 ? " is waiting for" :
						 index == 1 ? ", and later statements for" :
									  ",",
						 ((Refusal *) lfirst(cell))->proposal_id);
	}
	return text.data;
}

static char *
list_refusals(List *refusals)
{
	const Refusal *first = linitial(refusals);
	StringInfoData detail;
	ListCell *cell;

	initStringInfo(&detail);
	appendStringInfoString(&detail, first->detail);
	if (first->line != 0)
		appendStringInfo(&detail, "\nIt is on line %d of the query string.",
						 first->line);
	for_each_from(cell, refusals, 1)
	{
		const Refusal *refusal = lfirst(cell);

		if (foreach_current_index(cell) > MAX_LISTED_CHANGES)
			break;
		appendStringInfo(&detail, "\nProposal " INT64_FORMAT " is %sneeded",
						 refusal->proposal_id,
						 refusal->is_doubtful ? "probably " : "");
		if (refusal->line != 0)
			appendStringInfo(&detail, " for line %d", refusal->line);
		appendStringInfo(&detail, ": %s.", with_terms(refusal));
	}
	return detail.data;
}

/*
 * Report what hold_file() returned. As an ERROR that is SE001 if it is held, or
 * SE002 if it is denied. A NOTICE is for statements that are going to wait.
 * "ending" is a clause to end the first line with, or NULL.
 */
void
hold_report(int elevel, List *refusals, const char *ending)
{
	const Refusal *first = linitial(refusals);
	char *detail = list_refusals(refusals);
	char *message;
	const char *hint;

	if (first->is_denied)
		ereport(
			ERROR, errcode(ERRCODE_SCHEMAEVO_DENIED),
			errmsg("%s is denied by the schemaevo policy", first->summary),
			errdetail_internal("%s", detail),
			errhint(
				"%s",
				advice(
					"No approval lifts this. An admin can change the rule with schemaevo.set_policy().")));
	if (first->proposal_id == 0)
	{
		message = with_terms(first);
		ereport(
			ERROR, errcode(ERRCODE_SCHEMAEVO_HELD),
			errmsg(
				"%s needs approval, but its proposal could not be stored (%s); file it with schemaevo.propose()",
				message, first->failure),
			errdetail_internal("%s", detail));
	}

	message = name_proposals(refusals);
	hint =
		elevel == ERROR ? advice(how_to_go_on(refusals)) : mapping_calls(first);
	ereport(elevel, elevel == ERROR ? errcode(ERRCODE_SCHEMAEVO_HELD) : 0,
			ending ? errmsg("%s; %s", message, ending) :
					 errmsg_internal("%s", message),
			errdetail_internal("%s", detail), hint ? errhint("%s", hint) : 0);
}

/*
 * Raise the error for the Refusals of statements that have already run, and so
 * can't wait for a decision.
 */
void
hold_refuse(List *refusals)
{
	List *filed =
		hold_file(linitial(refusals),
				  list_concat(list_copy_tail(refusals, 1), ahead_remaining()));

	hold_report(ERROR, filed, wait_why_not_after_running());
}
