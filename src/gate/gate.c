/*
 * gate.c
 *	  One statement's way through the gate: capture, decide, refuse or act,
 *	  and record.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/sinval.h"
#include "utils/memutils.h"

#include "util/attempt.h"
#include "util/lock.h"
#include "util/role.h"
#include "util/settings.h"
#include "util/statement.h"
#include "util/store.h"
#include "util/xact.h"
#include "change/policy.h"
#include "change/scans.h"
#include "change/swap.h"
#include "change/swap_key.h"
#include "record/claim.h"
#include "record/record.h"
#include "record/renames.h"
#include "gate/ahead.h"
#include "gate/approval.h"
#include "gate/frame.h"
#include "gate/gate.h"
#include "gate/hold.h"
#include "gate/hosts.h"
#include "gate/locking.h"
#include "gate/message.h"
#include "gate/takeover.h"
#include "gate/trial.h"
#include "gate/wait.h"

/* What deciding on a statement starts from, and what it comes to. */
typedef struct Decision
{
	Node *statement;
	bool may_be_alone; /* its transaction is its own, and has not written */
	bool looks_ahead;
	bool may_wait_ahead; /* for a refusal that is only likely */

	Capture *capture;
	List *refusals; /* if its error is theirs */
} Decision;

static XactStack frames;

/* The table of the last statement to start. Its name is slow to find again. */
static const Node *last_statement = NULL;
static Oid last_relid = InvalidOid;

/* The frame of the innermost running statement that has one, or NULL. */
Frame *
gate_frame(void)
{
	return xact_top(&frames);
}

/* In the "observe" mode, only the server may refuse a statement. */
static Capture *
judge(Node *statement)
{
	Earlier *earlier =
		message_denies_rename() ? earlier_copy(NULL) : earlier_in_transaction();
	Capture *capture = schemaevo_mode == MODE_OBSERVE ?
						   capture_catching(statement, GetUserId(), earlier) :
						   capture_statement(statement, GetUserId(), earlier);

	capture_split_renames(capture);
	swap_key_excuse(capture);
	if (capture->changes != NIL)
		policy_judge(NULL, capture->changes);
	swap_excuse(capture->changes, earlier_in_transaction(), NULL,
				message_vouches_for_swap());
	long_lock_judge(capture, NULL);
	return capture;
}

static void
check_extension_drop(void)
{
	int64 count =
		store_text_id(store_value("SELECT count(*) FROM schemaevo.kept", 0));

	if (count > 0)
		ereport(
			ERROR, errcode(ERRCODE_SCHEMAEVO_DENIED),
			errmsg("cannot drop extension schemaevo while it keeps data"),
			errdetail("The view schemaevo.kept has " INT64_FORMAT " %s.", count,
					  count == 1 ? "entry" : "entries"),
			errhint(
				"Restore or purge them first. To restore a dump with --clean, set schemaevo.mode = off."));
}

static Refusal *
describe_refusal(const Decision *decision, const Capture *capture)
{
	StatementSource source = statement_locate(capture->statement);

	return hold_describe(
		capture, statement_text(source.string, source.location, source.length),
		source.is_top_level && decision->may_be_alone ? ORIGIN_ALONE :
														ORIGIN_TRANSACTION);
}

/*
 * Raise an error if the statement is refused or, when it is the one that looks
 * ahead, if a later one is sure to be.
 */
static void
check_refusals(Decision *decision, const Capture *capture, bool looks_ahead)
{
	bool is_doomed =
		looks_ahead && capture->failure == NULL &&
		(ahead_look() || (decision->may_wait_ahead && ahead_expects_refusal() &&
						  wait_obstacle() == NULL));
	Refusal *own = approval_refused(capture->changes) != NIL ?
					   describe_refusal(decision, capture) :
					   NULL;

	if (own != NULL && trial_admit(own, approval_refused(capture->changes)))
		return;
	if (own != NULL || is_doomed)
		decision->refusals = hold_file(own, ahead_remaining());
	if (decision->refusals != NIL)
		hold_report(ERROR, decision->refusals, NULL);
}

/* It commits on its way, and must not follow any write. */
static bool
is_concurrent_drop(const Node *statement)
{
	return IsA(statement, DropStmt) &&
		   ((const DropStmt *) statement)->concurrent;
}

/*
 * A statement that will be refused must not queue for an exclusive lock, which
 * would stall readers on every retry. So judge first, lock only for one that
 * will run, and judge again if the catalog may have changed meanwhile.
 */
static Capture *
decide(Decision *decision)
{
	Node *statement = decision->statement;
	bool enforcing = schemaevo_mode == MODE_ENFORCE;
	bool looks_ahead = decision->looks_ahead;
	List *held = NIL;

	for (;;)
	{
		uint64 invalidations = SharedInvalidMessageCounter;
		Capture *capture = judge(statement);
		bool changes = capture->changes != NIL;
		KeyMove key_move;

		if (is_concurrent_drop(statement) && !(changes && enforcing))
			return capture;
		if (is_concurrent_drop(statement))
			ereport(
				ERROR, errcode(ERRCODE_SCHEMAEVO_DENIED),
				errmsg(
					"cannot drop the replica identity index of table \"%s\" concurrently",
					((Change *) linitial(capture->changes))->table->qualified),
				errhint("Change the table's replica identity first."));

		if (claim_before_loss(capture) || takeover_give_up_keys(capture))
			continue;
		if (enforcing)
			hosts_check(capture);
		if (changes && enforcing)
		{
			approval_find(capture->changes, GetUserId(),
						  approval_conversions_made(), NIL);
			takeover_defer_renames(capture);
		}
		key_move = takeover_excuse_key(capture);
		if (enforcing)
			check_refusals(decision, capture, looks_ahead);
		looks_ahead = false;

		if (locking_take_captured(capture, &held) &&
			((changes && capture->cascade != NULL) ||
			 invalidations != SharedInvalidMessageCounter))
			continue;
		if (!changes || approval_spend(capture->changes, GetUserId()))
		{
			takeover_note_key(capture, key_move);
			trial_empty_locked(held);
			return capture;
		}
	}
}

static void
run_decision(void *argument)
{
	Decision *decision = argument;

	decision->refusals = NIL;
	decision->capture = decide(decision);
}

/*
 * The same, with a wait in place of a refusal if the session wants that. Each
 * try is a subtransaction, so a refused one leaves no lock and spends nothing.
 */
static Capture *
decide_or_wait(Node *statement, bool looks_ahead)
{
	Decision decision = {.statement = statement,
						 .may_be_alone =
							 !IsTransactionBlock() &&
							 !TransactionIdIsValid(GetTopTransactionIdIfAny()),
						 .looks_ahead = looks_ahead};
	ApprovalWait *wait;
	ErrorData *error;

	if (!wait_is_wanted())
		return decide(&decision);

	/*
	 * By its own turn, a later statement may hold locks and be unable to wait.
	 */
	decision.may_wait_ahead = true;
	wait = wait_prepare(statement);
	while ((error = attempt_and_keep(run_decision, &decision)) != NULL)
	{
		if (decision.refusals == NIL ||
			error->sqlerrcode != ERRCODE_SCHEMAEVO_HELD)
			ReThrowError(error);
		wait_for_decisions(wait, decision.refusals);
		decision.may_wait_ahead = false;
		lock_begin_statement();
	}
	return decision.capture;
}

/* So that the server acts on the table that was judged. */
static void
pin_table(Capture *capture)
{
	RangeVar *name = capture->table_name;

	if (name != NULL && name->schemaname == NULL && capture->changes != NIL)
		name->schemaname = MemoryContextStrdup(GetMemoryChunkContext(name),
											   capture->table->schema);
}

static bool
needs_frame(const Capture *capture)
{
	/* A read-only transaction may REINDEX, and can't write to the log. */
	if (is_concurrent_drop(capture->statement) || XactReadOnly)
		return false;
	if (capture->failure != NULL)
		return schemaevo_mode == MODE_ENFORCE;
	return capture->changes != NIL || capture->retyped != NIL ||
		   capture->kept_in_way != NIL ||
		   (capture->cascade != NULL && capture->cascade->kept != NIL);
}

static void
open_frame(Capture *capture)
{
	Frame *frame = palloc0(sizeof(Frame));
	ListCell *cell;

	frame->context = CurrentMemoryContext;
	frame->capture = capture;
	xact_push(&frames, frame);
	if (capture->failure != NULL)
		return;

	if (capture->changes != NIL)
	{
		StatementSource source = statement_locate(capture->statement);

		frame->text =
			statement_text(source.string, source.location, source.length);
		record_prepare(capture->changes);
		takeover_before(capture, frame->text);
	}
	if (schemaevo_mode == MODE_ENFORCE)
	{
		pin_table(capture);
		hosts_before_acting(capture);
		act_before(frame);
	}
	else
		foreach(cell, capture->changes)
			((Change *) lfirst(cell))->outcome = OUTCOME_OBSERVED;
	act_around_kept(frame);
	foreach(cell, capture->changes)
		((Change *) lfirst(cell))->lock_wait = lock_time_waited();
}

/* Returns false for a statement that is going to fail. */
static bool
gate_statement(Node *statement, bool looks_ahead)
{
	MemoryContext context = AllocSetContextCreate(
		CurTransactionContext, "schemaevo statement", ALLOCSET_DEFAULT_SIZES);
	MemoryContext old = MemoryContextSwitchTo(context);
	Capture *capture = decide_or_wait(statement, looks_ahead);
	bool viable = capture->failure == NULL;
	bool keep = needs_frame(capture);

	last_statement = statement;
	last_relid = capture->table ? capture->table->relid : InvalidOid;
	/* Even if it will fail: the server would only suggest CASCADE. */
	if (capture->drops_extension)
		check_extension_drop();
	if (keep)
		open_frame(capture);
	MemoryContextSwitchTo(old);
	if (!keep)
		MemoryContextDelete(context);

	/* No frame outlives a commit, so log such a statement as it starts. */
	else if (capture->footprint.commits)
		gate_end_statement(statement);
	return viable;
}

/* Whether the gate, and the care for retired columns, pass a statement by. */
bool
gate_is_exempt(const Node *statement)
{
	return schemaevo_mode == MODE_OFF || role_is_ungated(statement);
}

/*
 * Judge a statement that is about to run, and raise an error if it is held or
 * denied. Otherwise take its locks and keep what it would lose, which may edit
 * the parse tree. Returns false if the server itself is going to refuse it.
 */
bool
gate_begin_statement(Node *statement)
{
	bool looks_ahead = ahead_is_due(statement);

	Assert(!gate_is_exempt(statement));
	last_statement = NULL;
	if (looks_ahead || capture_applies(statement))
		return gate_statement(statement, looks_ahead);
	locking_take(statement);
	return true;
}

/* The table that capture found for a running statement, or InvalidOid. */
Oid
gate_table_of(const Node *statement)
{
	return statement == last_statement ? last_relid : InvalidOid;
}

static void
close_frame(Frame *frame)
{
	Capture *capture = frame->capture;
	MemoryContext old = MemoryContextSwitchTo(frame->context);

	/* The server was expected to refuse this, so nothing of it was judged. */
	if (capture->failure != NULL)
		ereport(ERROR, errcode(capture->failure_code),
				errmsg_internal("%s", capture->failure));

	if (schemaevo_mode == MODE_ENFORCE)
		act_after(frame);
	earlier_note_changes(earlier_in_transaction(), capture->changes);
	Assert(gate_frame() == frame);
	(void) xact_pop(&frames);
	renames_settle();
	if (capture->changes != NIL)
	{
		record_changes(capture->changes, frame->text);
		takeover_after(capture->changes, frame->text);
	}

	MemoryContextSwitchTo(old);
	MemoryContextDelete(frame->context);
}

/*
 * Finish what gate_begin_statement() began, if anything, and log the changes.
 */
void
gate_end_statement(Node *statement)
{
	Frame *frame = gate_frame();

	if (frame != NULL && frame->capture->statement == statement)
		close_frame(frame);
}
