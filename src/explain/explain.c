/*
 * explain.c
 *	  explain() and propose(): the gate's verdicts on a script that is not run.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/lock.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "util/compat.h"
#include "util/names.h"
#include "util/rights.h"
#include "util/store.h"
#include "catalog/size.h"
#include "change/swap.h"
#include "gate/approval.h"
#include "gate/hold.h"
#include "gate/sequence.h"
#include "explain/blocking.h"
#include "explain/predict.h"
#include "explain/safer.h"
#include "explain/script.h"
#include "explain/settings.h"
#include "explain/simulate.h"
#include "explain/swaps.h"
#include "explain/uncertain.h"

/* The columns of propose(). explain() has all but the proposal. */
enum
{
	ROW_TABLE,
	ROW_COLUMN,
	ROW_CLASS,
	ROW_ACTION,
	ROW_REWRITES,
	ROW_PROPOSAL,
	ROW_LINE,
	ROW_NOTE,
	ROW_LOCK_MODE,
	ROW_SCANS,
	ROW_TABLE_BYTES,
	ROW_SAFER,
	ROW_NATTS
};

/* The columns of schemaevo._file_for_script(). */
enum
{
	FILED_PROPOSAL,
	FILED_IS_NEW
};

/* What a TRUNCATE shows as. No rule can name it, and the gate never sees it. */
#define TRUNCATE_CLASS "truncate"

typedef struct Reading
{
	ReturnSetInfo *result;
	Oid role;
	bool is_survey; /* see the Sketch */
	const char *origin; /* of the proposals to file, or NULL for none */
	List *script; /* its ScriptStatements */
	int next; /* the index of the one after this */
	const ScriptStatement *statement;
	bool truncates; /* the rows that are being put are of that */
	bool needs_one_string; /* to look ahead to the end of a swap */
	bool drops_key_for_now; /* which it must find added again in the string */
	Prediction prediction;
	SaferHistory *history;
	const char *safer; /* steps with its result that block less, or NULL */

	/* For propose(), of the script's present transaction. All are C strings. */
	List *used; /* the ids of the proposals that it relies on */
	List *own; /* those of them that this call has made */
	List *spent; /* those that its earlier transactions rely on */
} Reading;

PG_FUNCTION_INFO_V1(schemaevo_explain);
PG_FUNCTION_INFO_V1(schemaevo_propose);

static NullableDatum
text_or_null(const char *value)
{
	return (NullableDatum){value ? CStringGetTextDatum(value) : (Datum) 0,
						   value == NULL};
}

static NullableDatum
bool_or_null(bool value, bool is_known)
{
	return (NullableDatum){BoolGetDatum(value), !is_known};
}

/*
 * A row has a change, or an access, or both. Unless "is_sure", its class and
 * action are "unknown", and it may have neither.
 */
static void
put_row(const Reading *reading, const Change *change, const TableAccess *access,
		bool is_sure, const char *note)
{
	const char *unknown = change_class_name(CLASS_UNKNOWN);
	Table *table = change ? change->table : access ? access->table : NULL;
	const char *cls = change ? change_class_name(change->cls) : NULL;
	ChangeAction action = change ? change->action : ACTION_ALLOW;
	NullableDatum row[ROW_NATTS] = {
		[ROW_TABLE] = text_or_null(change ? change_known_name(change) :
								   table  ? table->qualified :
											NULL),
		[ROW_COLUMN] = text_or_null(change ? change->column : NULL),
		[ROW_CLASS] =
			text_or_null(reading->truncates && !change ? TRUNCATE_CLASS :
						 is_sure					   ? cls :
														 unknown),
		[ROW_ACTION] =
			text_or_null(is_sure ? change_action_name(action) : unknown),
		[ROW_REWRITES] = bool_or_null(
			change ? change->rewrites : access && access->rewrites, is_sure),
		[ROW_PROPOSAL] = {Int64GetDatum(change ? change->proposal_id : 0),
						  change == NULL || change->proposal_id == 0},
		[ROW_LINE] = {Int32GetDatum(reading->statement->line), false},
		[ROW_NOTE] = text_or_null(note),
		[ROW_LOCK_MODE] = text_or_null(
			access ? GetLockmodeName(DEFAULT_LOCKMETHOD, access->mode) : NULL),
		[ROW_SCANS] = bool_or_null(access && access->scanned != NIL, is_sure),
		[ROW_TABLE_BYTES] = {Int64GetDatum(
								 table ? size_of_tables(table_tree(table)) : 0),
							 table == NULL},
		[ROW_SAFER] = text_or_null(reading->safer),
	};
	Datum values[ROW_NATTS];
	bool nulls[ROW_NATTS];
	int count = 0;

	for (int i = 0; i < ROW_NATTS; i++)
		if (i != ROW_PROPOSAL || reading->origin != NULL)
		{
			values[count] = row[i].value;
			nulls[count++] = row[i].isnull;
		}
	tuplestore_putvalues(reading->result->setResult, reading->result->setDesc,
						 values, nulls);
}

/* A window may have closed by the time of the deploy, so it doesn't count. */
static void
file_proposal(Reading *reading, const Capture *capture)
{
	List *refused;
	char **filed;
	ListCell *cell;

	approval_find(capture->changes, reading->role, sketch->conversions,
				  reading->spent);
	foreach(cell, capture->changes)
		((Change *) lfirst(cell))->window_id = 0;
	refused = approval_refused(capture->changes);
	if (refused == NIL || change_strictest(refused)->action == ACTION_DENY)
		return;

	filed = linitial(store_query(
		"SELECT proposal, is_new FROM schemaevo._file_for_script($1::jsonb, $2::bigint[], $3::bigint[])",
		3, hold_request(capture, reading->statement->text, reading->origin),
		approval_id_array(reading->own), approval_id_array(reading->spent)));
	if (filed[FILED_IS_NEW][0] == 't')
		sketch_remember(&reading->own, filed[FILED_PROPOSAL]);
	foreach(cell, refused)
		((Change *) lfirst(cell))->proposal_id =
			store_text_id(filed[FILED_PROPOSAL]);
}

/* Does the bookkeeping that the gate would, were the proposals all approved. */
static void
use_proposals(Reading *reading, const Capture *capture)
{
	ListCell *cell;

	foreach(cell, approval_conversions_in(capture->changes, reading->role))
		sketch_remember(&sketch->conversions, lfirst(cell));
	foreach(cell, capture->changes)
	{
		char *id = store_id_text(((Change *) lfirst(cell))->proposal_id);

		if (id != NULL && !names_contain(reading->used, id))
			sketch_remember(&reading->used, id);
	}
}

static bool
is_commit(const Node *tree)
{
	return IsA(tree, TransactionStmt) &&
		   ((const TransactionStmt *) tree)->kind == TRANS_STMT_COMMIT;
}

/* The approvals that a transaction has used serve no later one. */
static void
spend_proposals(Reading *reading)
{
	ListCell *cell;

	foreach(cell, reading->used)
		sketch_remember(&reading->spent, lfirst(cell));
	reading->own = reading->used = NIL;
}

/*
 * After other statements, a failure may be the sketch's and not the script's:
 * a DO block can have made the table that seems to be missing.
 */
static void
report_failure(const Reading *reading, const Capture *capture)
{
	if (!sketch->has_history ||
		capture->failure_code == ERRCODE_INSUFFICIENT_PRIVILEGE)
		ereport(ERROR, errcode(capture->failure_code),
				errmsg_internal("%s", capture->failure));
	put_row(reading, NULL, NULL, false,
			psprintf("it may fail: %s", capture->failure));
}

static char *
describe_uncertainty(const Reading *reading, int line)
{
	if (line == reading->statement->line)
		return "it depends on something that explain cannot see";
	return psprintf("it depends on what line %d does", line);
}

/* A verdict that rests on an uncertain line is only the probable one. */
static void
put_verdict(const Reading *reading, const Change *change,
			const TableAccess *access, int uncertain_since, const char *note)
{
	if (uncertain_since != 0)
		note = psprintf(
			"%s; probably %s: %s",
			describe_uncertainty(reading, uncertain_since),
			change_action_name(change ? change->action : ACTION_ALLOW), note);
	put_row(reading, change, access, uncertain_since == 0, note);
}

/* Doubt about a lock that the policy allows anyway leaves the action known. */
static void
put_lock(const Reading *reading, const Change *change,
		 const TableAccess *access, const char *note)
{
	int since = reading->prediction.uncertain_since;
	int doubt = reading->prediction.footprint_uncertain_since;

	if (since == 0 && doubt != 0)
	{
		if (change != NULL && change->action != ACTION_ALLOW)
			since = doubt;
		else
			note = psprintf("%s; probably: %s",
							describe_uncertainty(reading, doubt), note);
	}
	put_verdict(reading, change, access, since, note);
}

static char *
describe_access(const TableAccess *access)
{
	char relkind = access->table->relkind;
	const char *noun = relkind == RELKIND_VIEW	? "view" :
					   relkind == RELKIND_INDEX ? "index" :
												  "table";
	char *lock =
		psprintf("lock on %s \"%s\", which blocks %s", noun,
				 access->table->qualified, change_blocked_by(access->mode));

	return access->scanned == NIL ?
			   lock :
			   psprintf("%s during %s", lock, footprint_causes(access));
}

static char *
describe_change(const Change *change, Oid role)
{
	char *what = change_describe(change);
	List *sequences = sequence_foretell(change, role);
	ListCell *cell;

	foreach(cell, sequences)
		what = psprintf(
			"%s, %s sequence \"%s\"", what,
			foreach_current_index(cell) == 0 ? "which locks and widens" : "and",
			(char *) lfirst(cell));
	if (change->cls == CLASS_SHARE_RETIRED && change->action != ACTION_DENY)
		return psprintf("%s, which archives the column", what);
	return change->archive_reason ? psprintf("%s, archived because %s", what,
											 change->archive_reason) :
									what;
}

/* Returns the accesses whose locks and rewrites these rows have shown. */
static List *
report_changes(const Reading *reading, bool long_locks)
{
	const Capture *capture = reading->prediction.capture;
	List *shown = NIL;
	ListCell *cell;

	foreach(cell, capture->changes)
	{
		Change *change = lfirst(cell);
		TableAccess *access;

		/* A replacement stands for its parts, unless there is more to say. */
		if ((change->is_part && change->action < ACTION_CONFIRM &&
			 change->archive_reason == NULL) ||
			change->is_unseen || long_locks != (change->cls == CLASS_LONG_LOCK))
			continue;
		access = blocking_access_to(&capture->footprint, change->table);
		if (long_locks)
			put_lock(reading, change, access, change_describe(change));
		else
			put_verdict(reading, change, access,
						reading->prediction.uncertain_since,
						describe_change(change, reading->role));
		if (access != NULL && access->table->relid == change->table->relid &&
			(change->rewrites || !access->rewrites))
			shown = lappend(shown, access);
	}
	return shown;
}

/*
 * Every table that it empties has a row. One that seems to be missing may have
 * been made by code that we cannot follow.
 */
static void
report_truncate(void *argument)
{
	const Reading *reading = argument;
	const Capture *capture = reading->prediction.capture;
	ListCell *cell;

	foreach(cell, castNode(TruncateStmt, capture->statement)->relations)
		if (table_find(lfirst(cell)) == NULL)
			put_row(
				reading, NULL, NULL, false,
				psprintf("truncation of table \"%s\", which seems not to exist",
						 lfirst_node(RangeVar, cell)->relname));
	foreach(cell, capture->footprint.accesses)
	{
		TableAccess *access = lfirst(cell);

		put_lock(
			reading, NULL, access,
			psprintf(
				"truncation of table \"%s\": the gate cannot hold it, and no row is kept",
				access->table->qualified));
	}
	blocking_remember(capture);
}

static void
report_statement(void *argument)
{
	const Reading *reading = argument;
	const Capture *capture = reading->prediction.capture;
	int since = reading->prediction.uncertain_since;
	List *shown = report_changes(reading, false);
	bool has_row =
		capture->changes != NIL && !swap_any_unseen(capture->changes);
	ListCell *cell;

	shown = list_concat(shown, report_changes(reading, true));
	foreach(cell, capture->footprint.accesses)
	{
		TableAccess *access = lfirst(cell);

		if (list_member_ptr(shown, access) ||
			!blocking_concerns_others(capture, access))
			continue;
		put_lock(reading, NULL, access, describe_access(access));
		has_row = true;
	}
	if (reading->needs_one_string)
		put_row(
			reading, NULL, NULL, true,
			"it begins a swap, and is held as a rename unless the whole swap is sent in one query string");
	if (reading->drops_key_for_now)
		put_row(
			reading, NULL, NULL, true,
			"it drops a key that is added again, and is held as a change of key unless both are sent in one query string");
	if (!has_row && since != 0)
		put_row(reading, NULL, NULL, false,
				describe_uncertainty(reading, since));
	blocking_remember(capture);
}

/* Reports, and proposes, what the gate judges of a swap. */
static void
report_late(Reading *reading, LateVerdict verdict)
{
	Capture capture = {.role = reading->role, .changes = verdict.changes};
	ListCell *cell;

	if (verdict.changes == NIL)
		return;
	reading->safer = NULL;
	if (reading->origin != NULL)
	{
		file_proposal(reading, &capture);
		use_proposals(reading, &capture);
	}
	foreach(cell, verdict.changes)
	{
		Change *change = lfirst(cell);

		put_verdict(
			reading, change, NULL,
			change->cls == CLASS_REPLACE_TABLE ? 0 : verdict.uncertain_since,
			change_describe(change));
	}
	if (verdict.uncertain_since != 0 &&
		((Change *) linitial(verdict.changes))->is_difference)
		put_row(
			reading, NULL, NULL, false,
			psprintf("the two tables can't be compared: %s",
					 describe_uncertainty(reading, verdict.uncertain_since)));
}

/* Each LateVerdict is reported as of the statement that it comes from. */
static void
report_earlier(Reading *reading, List *verdicts)
{
	const ScriptStatement *present = reading->statement;
	ListCell *cell;

	foreach(cell, verdicts)
	{
		LateVerdict *verdict = lfirst(cell);

		reading->statement =
			list_nth(reading->script, verdict->script_index - 1);
		report_late(reading, *verdict);
	}
	reading->statement = present;
}

static void
report_commit(void *argument)
{
	MemoryContext old = MemoryContextSwitchTo(sketch->context);
	List *verdicts = swaps_at_commit();

	MemoryContextSwitchTo(old);
	report_earlier(argument, verdicts);
}

/*
 * Safer steps would part a key's addition from its drop, and make it a change.
 */
static void
follow_keys(Reading *reading, Capture *capture)
{
	const char *safer = reading->safer;
	KeyMove move;

	report_earlier(reading, swaps_give_up_keys(capture));
	move = swaps_move_key(capture, reading->script, reading->next);
	reading->drops_key_for_now = move.drop != NULL;
	reading->safer = move.drop || move.returned ? NULL : safer;
}

/*
 * An uncertain statement gets the proposal that it will probably need. If it
 * then makes another change, the approval does not match, and the gate holds
 * it.
 */
static void
read_statement(Reading *reading)
{
	Node *tree = reading->statement->tree;
	Prediction prediction;
	LateVerdict verdict;
	const char *unknown;
	MemoryContext old;

	uncertain_begin_statement(reading->statement->line);
	if (is_commit(tree))
	{
		(void) uncertain_apart(report_commit, reading);
		spend_proposals(reading);
	}
	reading->truncates = IsA(tree, TruncateStmt);
	prediction = predict(tree);
	reading->needs_one_string =
		swaps_defer(prediction.capture, reading->script, reading->next);
	reading->safer =
		safer_steps(reading->history, reading->statement, prediction);
	follow_keys(reading, prediction.capture);
	if (prediction.capture->failure != NULL)
		report_failure(reading, prediction.capture);
	else
	{
		if (reading->origin != NULL)
		{
			file_proposal(reading, prediction.capture);
			use_proposals(reading, prediction.capture);
		}
		reading->prediction = prediction;
		(void) uncertain_apart(
			reading->truncates ? report_truncate : report_statement, reading);
	}

	old = MemoryContextSwitchTo(sketch->context);
	unknown = swaps_simulate(tree, reading->next, prediction.capture, &verdict);
	MemoryContextSwitchTo(old);
	report_late(reading, verdict);
	if (reading->next == list_length(reading->script))
		report_commit(reading);
	uncertain_end_statement();
	if (unknown != NULL)
		put_row(reading, NULL, NULL, false, unknown);
	reading->truncates = sketch->runs_truncate;
	if (reading->truncates)
		put_row(
			reading, NULL, NULL, false,
			"the code that it runs has a TRUNCATE: the gate cannot hold that, and no row is kept");
	reading->truncates = false;
}

static void
name_the_line(void *argument)
{
	errcontext("line %d of the script",
			   ((Reading *) argument)->statement->line);
}

static void
read_script(Reading *reading, List *statements)
{
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "schemaevo statement", ALLOCSET_DEFAULT_SIZES);
	MemoryContext old = CurrentMemoryContext;
	ErrorContextCallback callback = {error_context_stack, name_the_line,
									 reading};
	ListCell *cell;

	reading->script = statements;
	reading->history = safer_begin();
	settings_begin();
	PG_TRY();
	{
		sketch_open(reading->role);
		sketch->is_survey = reading->is_survey;
		MemoryContextSwitchTo(scratch);
		foreach(cell, statements)
		{
			CHECK_FOR_INTERRUPTS();
			reading->statement = lfirst(cell);
			reading->next = foreach_current_index(cell) + 1;
			error_context_stack = &callback;
			read_statement(reading);
			MemoryContextReset(scratch);
		}
	}
	PG_FINALLY();
	{
		sketch_close();
	}
	PG_END_TRY();
	MemoryContextSwitchTo(old);
	settings_end();
}

static List *
begin(FunctionCallInfo fcinfo, Reading *reading)
{
	if (PG_ARGISNULL(0))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("argument \"script\" must not be null"));
	InitMaterializedSRF(fcinfo, 0);
	reading->result = (ReturnSetInfo *) fcinfo->resultinfo;
	return script_parse(PG_GETARG_TEXT_PP(0));
}

/* The role that a call names. A viewer may name any, as may an admin. */
static Oid
role_argument(FunctionCallInfo fcinfo, const char *verb)
{
	Oid role = get_role_oid(text_to_cstring(PG_GETARG_TEXT_PP(1)), false);

	if (!compat_can_set_role(GetUserId(), role) && !rights_may_ask(GetUserId()))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied to %s for role \"%s\"", verb,
					   GetUserNameFromId(role, false)));
	return role;
}

/* explain(script text [, role_name text]) returns a set of rows */
Datum
schemaevo_explain(PG_FUNCTION_ARGS)
{
	bool names_role = PG_NARGS() > 1 && !PG_ARGISNULL(1);
	Reading reading = {
		.role = names_role ? role_argument(fcinfo, "explain") : GetUserId(),
		.is_survey = !names_role && rights_may_ask(GetUserId()),
	};

	read_script(&reading, begin(fcinfo, &reading));
	return (Datum) 0;
}

/* propose(script text, role_name text) returns a set of rows */
Datum
schemaevo_propose(PG_FUNCTION_ARGS)
{
	Reading reading = {0};
	List *statements = begin(fcinfo, &reading);
	bool is_author;

	if (PG_ARGISNULL(1))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("argument \"role_name\" must not be null"));
	reading.role = role_argument(fcinfo, "propose");
	reading.is_survey =
		reading.role == GetUserId() && rights_is_admin(reading.role);
	is_author = compat_can_set_role(GetUserId(), reading.role);

	/* apply() must not run one role's text with another's rights. */
	reading.origin = is_author && list_length(statements) == 1 ? ORIGIN_ALONE :
																 ORIGIN_SCRIPT;
	read_script(&reading, statements);
	return (Datum) 0;
}
