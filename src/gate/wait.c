/*
 * wait.c
 *	  Has a held statement wait for its decision, for schemaevo.approval_wait.
 *
 * The wait polls. A session inside a statement gets no notifications, and there
 * is no shared memory to be woken through without preloading. All that a waiter
 * holds is a lock on each proposal's number, which conflicts with nothing, and
 * shows in pg_locks who is waiting.
 *
 * The wait decides nothing. It ends when the gate's verdict may have changed.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "replication/logicalworker.h"
#include "storage/latch.h"
#include "storage/lmgr.h"
#include "tcop/pquery.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "util/attempt.h"
#include "util/lock_try.h"
#include "util/names.h"
#include "util/settings.h"
#include "util/statement.h"
#include "util/store.h"
#include "change/policy.h"
#include "gate/approval.h"
#include "gate/hold.h"
#include "gate/wait.h"

/* From libpq/libpq.h, which would need the headers of GSSAPI and OpenSSL. */
extern bool pq_check_connection(void);

#define POLL_MS 100

/* With many proposals, pause for this many times as long as a look takes. */
#define PAUSE_FACTOR 10

struct ApprovalWait
{
	const Node *statement;
	MemoryContext context;
	TimestampTz deadline; /* 0 until the first wait */
	uint64 policy_version; /* from before the latest verdict */

	/* The proposals and windows that have woken it, as ids in C strings. */
	List *seen;
};

typedef struct NewsQuery
{
	List *ids; /* of proposals, as C strings */
	List *rows;
} NewsQuery;

/* The columns of its rows. */
enum
{
	NEWS_ID,
	NEWS_STATE,
	NEWS_DECIDED_BY,
	NEWS_REASON
};

/*
 * When the client's message began that has already waited in vain for a likely
 * refusal. It does not wait a second time when it gets to that statement.
 */
static TimestampTz waited_out_in = 0;

/*
 * Whether a held statement is to wait if it can. One that is run for somebody
 * else, as by apply() or a subscription, never is.
 */
bool
wait_is_wanted(void)
{
	return schemaevo_approval_wait > 0 && schemaevo_mode == MODE_ENFORCE &&
		   !InSecurityRestrictedOperation() && !IsLogicalWorker();
}

/* Call it before a statement is first judged. */
ApprovalWait *
wait_prepare(const Node *statement)
{
	ApprovalWait *wait = palloc0(sizeof(ApprovalWait));

	wait->statement = statement;
	wait->context = CurrentMemoryContext;
	wait->policy_version = policy_version();
	return wait;
}

static char *
did_not_wait(const char *why)
{
	return psprintf("schemaevo.approval_wait does not apply, because %s", why);
}

/* The ending of the error for a statement that is refused late, or NULL. */
char *
wait_why_not_after_running(void)
{
	const char *obstacle;

	if (!wait_is_wanted())
		return NULL;
	obstacle = wait_obstacle();
	return did_not_wait(obstacle ? obstacle : "the statement has already run");
}

static void
set_waiting(List *refusals, bool is_waiting)
{
	Oid proposals = store_relid("_proposal");
	ListCell *cell;

	foreach(cell, refusals)
	{
		int64 id = ((Refusal *) lfirst(cell))->proposal_id;

		(is_waiting ? LockDatabaseObject : UnlockDatabaseObject)(
			proposals, (Oid) id, (uint16) (id >> 32), AccessShareLock);
	}
}

/*
 * A snapshot would hold back VACUUM, and stall CREATE INDEX CONCURRENTLY on any
 * table. A client's own statement has not used its portal's yet. Returns
 * whether that has been let go.
 */
static bool
give_up_snapshot(const Node *statement)
{
	if (IsolationUsesXactSnapshot() || !ActiveSnapshotSet() ||
		!statement_locate(statement).is_top_level ||
		ActivePortal->portalSnapshot != GetActiveSnapshot())
		return false;
	PopActiveSnapshot();
	ActivePortal->portalSnapshot = NULL;
	return true;
}

/* The server would notice only once it had run the statement, and committed. */
static void
check_client(void)
{
	if (whereToSendOutput == DestRemote && WaitEventSetCanReportClosed() &&
		!pq_check_connection())
	{
		ClientConnectionLost = true;
		InterruptPending = true;
	}
	CHECK_FOR_INTERRUPTS();
}

/* So that no lock on the extension's own tables lasts through the wait. */
static void
run_and_let_go(Attempt work, void *argument)
{
	ErrorData *error = attempt_and_undo(work, argument);

	if (error != NULL)
		ReThrowError(error);
}

static void
announce(void *refusals)
{
	hold_report(NOTICE, refusals, NULL);
}

static void
query_news(void *argument)
{
	NewsQuery *query = argument;

	PushActiveSnapshot(GetTransactionSnapshot());
	query->rows = store_query(
		"SELECT id, coalesce(state, 'gone'), decided_by, reason"
		" FROM unnest($1::bigint[]) AS id"
		" LEFT JOIN (SELECT * FROM schemaevo._proposal_now WHERE id = ANY ($1::bigint[])) AS p USING (id)"
		" WHERE state IS DISTINCT FROM 'pending'"
		" UNION ALL SELECT id, 'window', NULL, NULL FROM schemaevo._open_windows WHERE role_id IN"
		" (SELECT proposed_by_id FROM schemaevo._proposal WHERE id = ANY ($1::bigint[]))",
		1, approval_id_array(query->ids));
	PopActiveSnapshot();
}

/* The proposals that are no longer pending, and the windows of their roles. */
static List *
look(List *refusals)
{
	NewsQuery query = {0};
	ListCell *cell;

	foreach(cell, refusals)
		query.ids = lappend(
			query.ids, store_id_text(((Refusal *) lfirst(cell))->proposal_id));
	AcceptInvalidationMessages();
	run_and_let_go(query_news, &query);
	return query.rows;
}

static void
report_rejection(const Refusal *refusal, char **news)
{
	const char *reason = news[NEWS_REASON];

	ereport(ERROR, errcode(ERRCODE_SCHEMAEVO_HELD),
			errmsg("%s was rejected by \"%s\" (proposal %s)%s%s",
				   refusal->summary, news[NEWS_DECIDED_BY], news[NEWS_ID],
				   reason ? ": " : "", reason ? reason : ""),
			errhint("If it is run again, it files a new proposal."));
}

/*
 * Take in a row of look()'s. Returns whether to judge afresh without waiting
 * for the rest.
 */
static bool
take_news(ApprovalWait *wait, List *refusals, List **waiting, char **news)
{
	int64 id = store_text_id(news[NEWS_ID]);
	bool is_new = !names_contain(wait->seen, news[NEWS_ID]);
	MemoryContext old = MemoryContextSwitchTo(wait->context);
	Refusal *refusal = NULL;
	ListCell *cell;

	if (is_new)
		wait->seen = lappend(wait->seen, pstrdup(news[NEWS_ID]));
	MemoryContextSwitchTo(old);
	foreach(cell, refusals)
		if (((Refusal *) lfirst(cell))->proposal_id == id)
			refusal = lfirst(cell);
	if (refusal == NULL)
		return is_new; /* a window */

	/* An approval can be withdrawn while others are awaited. */
	if (!refusal->is_doubtful && strcmp(news[NEWS_STATE], "rejected") == 0)
		report_rejection(refusal, news);
	if (!list_member_ptr(*waiting, refusal))
		return false;

	set_waiting(list_make1(refusal), false);
	*waiting = list_delete_ptr(*waiting, refusal);
	if (refusal->is_doubtful)
		return false;

	/* The gate has seen this decision, and still refuses. */
	if (!is_new)
		hold_report(ERROR, list_make1(refusal), NULL);
	return strcmp(news[NEWS_STATE], "approved") != 0;
}

/* A proposal that may not be needed is no reason to fail. */
static void
time_out(List *waiting)
{
	ListCell *cell;

	foreach(cell, waiting)
		if (!((Refusal *) lfirst(cell))->is_doubtful)
			hold_report(
				ERROR, waiting,
				psprintf(
					"no decision came within the %s of schemaevo.approval_wait",
					GetConfigOptionByName("schemaevo.approval_wait", NULL,
										  false)));
}

/* Returns the Refusals that are still undecided. */
static List *
poll_decisions(ApprovalWait *wait, List *refusals)
{
	List *waiting = list_copy(refusals);
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "schemaevo wait", ALLOCSET_DEFAULT_SIZES);
	MemoryContext old = MemoryContextSwitchTo(scratch);

	for (;;)
	{
		TimestampTz start = GetCurrentTimestamp();
		bool has_news = false;
		TimestampTz now;
		long pause;
		ListCell *cell;

		foreach(cell, look(refusals))
			has_news |= take_news(wait, refusals, &waiting, lfirst(cell));
		check_client();
		now = GetCurrentTimestamp();
		if (has_news || waiting == NIL || now >= wait->deadline ||
			wait->policy_version != policy_version())
			break;

		MemoryContextReset(scratch);
		pause = Max(POLL_MS,
					PAUSE_FACTOR * TimestampDifferenceMilliseconds(start, now));
		InvalidateCatalogSnapshot();
		lock_try_pause((int) Min(
			pause, TimestampDifferenceMilliseconds(now, wait->deadline)));
	}
	MemoryContextSwitchTo(old);
	MemoryContextDelete(scratch);
	return waiting;
}

/*
 * Wait for the proposals of what hold_file() returned. Returns when the
 * statement is to be judged afresh. Raises SE001 if it must not wait, if a
 * proposal is rejected, or when the time is up.
 */
void
wait_for_decisions(ApprovalWait *wait, List *refusals)
{
	const char *obstacle;
	bool lacks_snapshot;
	List *undecided;

	if (((Refusal *) linitial(refusals))->proposal_id == 0)
		hold_report(ERROR, refusals, NULL);
	if ((obstacle = wait_obstacle()) != NULL)
		hold_report(ERROR, refusals, did_not_wait(obstacle));
	if (wait->deadline == 0)
		wait->deadline = TimestampTzPlusMilliseconds(
			GetCurrentTimestamp(),
			waited_out_in == GetCurrentStatementStartTimestamp() ?
				0 :
				schemaevo_approval_wait);

	set_waiting(refusals, true);
	run_and_let_go(announce, refusals);
	lacks_snapshot = give_up_snapshot(wait->statement);
	undecided = poll_decisions(wait, refusals);
	if (lacks_snapshot)
		EnsurePortalSnapshotExists();
	set_waiting(undecided, false);

	if (GetCurrentTimestamp() >= wait->deadline)
	{
		time_out(undecided);
		if (undecided != NIL)
			waited_out_in = GetCurrentStatementStartTimestamp();
	}
	AcceptInvalidationMessages();
	wait->policy_version = policy_version();
}
