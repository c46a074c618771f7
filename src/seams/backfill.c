/*
 * backfill.c
 *	  The backfill procedures: their checks, and a transaction for each batch.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "tcop/utility.h"
#include "pgstat.h"
#include "rewrite/rewriteHandler.h"
#include "storage/latch.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "tcop/pquery.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/rls.h"
#include "utils/timestamp.h"

#include "util/attempt.h"
#include "util/calls.h"
#include "util/compat.h"
#include "util/names.h"
#include "util/role.h"
#include "util/store.h"
#include "catalog/expression.h"
#include "seams/backfill.h"
#include "seams/survey.h"

/*
 * How long a batch waits for a row while it holds others. This is well below
 * the usual deadlock_timeout, so that it is the batch that gives way, and not
 * the application.
 */
#define ROW_LOCK_TIMEOUT "100ms"

/* After giving way to another transaction. */
#define RETRY_PAUSE_US 100000

/* A lock is released some day, but a conflict may be the expression's own. */
#define MAX_CONFLICTS 20

#define WAIT_NOTICE_MS 10000

/* Without a key, each round misses the rows that are updated during it. */
#define MAX_DEFAULT_ROUNDS 10

PG_FUNCTION_INFO_V1(schemaevo_backfill);
PG_FUNCTION_INFO_V1(schemaevo_backfill_default);

/* The attempts that have failed since a batch last committed. */
typedef struct Setbacks
{
	int count;
	TimestampTz since;
	TimestampTz reported_at;
} Setbacks;

static void
report_invalid(const char *argument, const char *requirement)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("argument \"%s\" must %s", argument, requirement));
}

static char *
sql_argument(FunctionCallInfo fcinfo, int n, const char *name)
{
	char *sql;

	if (PG_ARGISNULL(n))
		return NULL;
	sql = text_to_cstring(PG_GETARG_TEXT_PP(n));
	fill_check_syntax(name, sql);
	return sql;
}

static int64
pause_argument(FunctionCallInfo fcinfo, int n)
{
	double seconds = -1;

	if (!PG_ARGISNULL(n))
		seconds = DatumGetFloat8(DirectFunctionCall2(
			interval_part, CStringGetTextDatum("epoch"), PG_GETARG_DATUM(n)));
	if (!(seconds >= 0 && seconds <= SECS_PER_DAY))
		report_invalid("pause", "be between zero and one day");
	return (int64) (seconds * USECS_PER_SEC);
}

/* Given the numbers of the arguments that both procedures have. */
static Backfill *
make_backfill(FunctionCallInfo fcinfo, int batch_size, int pause)
{
	Backfill *backfill = palloc0(sizeof(Backfill));

	if (PG_ARGISNULL(batch_size) || PG_GETARG_INT32(batch_size) < 1)
		report_invalid("batch_size", "be at least 1");
	backfill->batch_size = PG_GETARG_INT32(batch_size);
	backfill->pause = pause_argument(fcinfo, pause);
	backfill->author = GetUserId();
	backfill->settings = role_settings();
	backfill->pairs = pairs_create();
	return backfill;
}

/* backfill(seam_id, expression, batch_size, predicate, pause) */
static Backfill *
read_arguments(FunctionCallInfo fcinfo)
{
	Backfill *backfill;

	if (PG_ARGISNULL(0))
		report_invalid("seam_id", "not be null");
	backfill = make_backfill(fcinfo, 2, 4);
	backfill->seam_id = PG_GETARG_INT64(0);
	EnsurePortalSnapshotExists();
	store_query("SELECT schemaevo._require_seam_right($1::bigint, true)", 1,
				psprintf(INT64_FORMAT, backfill->seam_id));
	backfill->expression = sql_argument(fcinfo, 1, "expression");
	backfill->predicate = sql_argument(fcinfo, 3, "predicate");
	return backfill;
}

/* A column's default as SQL. The table must be locked. */
static char *
default_of(Relation rel, const char *column)
{
	AttrNumber attnum = get_attnum(RelationGetRelid(rel), column);
	Node *value;

	if (attnum <= 0)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("column \"%s\" of relation \"%s\" does not exist",
					   column, RelationGetRelationName(rel)));
	value = build_column_default(rel, attnum);
	if (value == NULL ||
		!TupleDescAttr(RelationGetDescr(rel), attnum - 1)->atthasdef)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("column \"%s\" of relation \"%s\" has no default",
					   column, RelationGetRelationName(rel)));
	return expression_deparse(value, RelationGetRelationName(rel),
							  RelationGetRelid(rel));
}

/* backfill_default(table_name, column_name, batch_size, pause) */
static Backfill *
read_default_arguments(FunctionCallInfo fcinfo)
{
	Backfill *backfill = make_backfill(fcinfo, 2, 3);
	Oid relid;
	char *column;
	Relation rel;

	if (PG_ARGISNULL(0))
		report_invalid("table_name", "not be null");
	if (PG_ARGISNULL(1))
		report_invalid("column_name", "not be null");
	relid = PG_GETARG_OID(0);
	column = NameStr(*PG_GETARG_NAME(1));
	if (!compat_class_ownercheck(relid, GetUserId()))
		aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_TABLE, get_rel_name(relid));

	rel = try_table_open(relid, AccessShareLock);
	if (rel == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("relation with OID %u does not exist", relid));
	EnsurePortalSnapshotExists();
	backfill->seam_id = store_text_id(store_value(
		"SELECT max(s.id) FROM schemaevo._seam AS s"
		" JOIN schemaevo._table AS t ON t.id = s.table_id"
		" WHERE t.name = $1 AND s.column_name = $2 AND s.status = 'open'"
		"   AND s.hidden_by IS NULL AND s.cause = 'add_column' AND s.holds = $3",
		3, names_of_relation(relid), column, seam_holds_name(HOLDS_NULL)));

	/* The owner can set the default, so it gets no other role's rights. */
	backfill->author = rel->rd_rel->relowner;

	/* The search path may mean something else to each role. */
	role_enter(backfill->author, backfill->settings);
	backfill->expression = default_of(rel, column);
	role_leave();
	if (backfill->seam_id == 0)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg(
				"column \"%s\" of relation \"%s\" has no rows that await its default",
				column, RelationGetRelationName(rel)),
			errdetail("It has no open seam from being added without a value."));
	table_close(rel, NoLock);

	/* An old row in which only other columns were updated must get it too. */
	backfill->predicate = "true";
	backfill->is_of_default = true;
	return backfill;
}

/*
 * A session's lock on an object lasts through commits, and goes with an error
 * or the backend. Unlike an advisory lock, no other role can take it. The view
 * schemaevo.seams looks for it.
 */
static LOCKTAG
run_lock(int64 seam_id)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, store_relid("_seam"),
					   (uint32) seam_id, (uint16) (seam_id >> 32));
	return tag;
}

static void
claim_seam(int64 seam_id)
{
	LOCKTAG tag = run_lock(seam_id);

	if (LockAcquire(&tag, ExclusiveLock, true, true) == LOCKACQUIRE_NOT_AVAIL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("seam %lld is already being filled by another session",
					   (long long) seam_id),
				errhint("The view schemaevo.seams shows its progress."));
}

static void
release_seam(int64 seam_id)
{
	LOCKTAG tag = run_lock(seam_id);

	LockRelease(&tag, ExclusiveLock, true);
}

/* Under the table's lock, the seam's names cannot change. */
static Seam *
lock_and_read(const Backfill *backfill)
{
	Seam *seam = NULL;

	LockRelationOid(backfill->relid, RowExclusiveLock);
	EnsurePortalSnapshotExists();
	if (backfill->expression != NULL)
		seam = seam_read_without_source(backfill->table_id, backfill->seam_id);
	if (seam == NULL || seam->holds == HOLDS_KEPT)
		seam = seam_read_open(backfill->table_id, backfill->seam_id);
	if (seam->relid != backfill->relid)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("table \"%s\" was replaced during the backfill",
					   seam->table_name));
	return seam;
}

/* The seam would close over any rows that the backfill could not reach. */
static void
check_reach(const Batch *batch)
{
	Oid author = batch->backfill->author;
	ListCell *cell;

	foreach(cell,
			find_all_inheritors(batch->seam->relid, AccessShareLock, NULL))
	{
		Oid relid = lfirst_oid(cell);

		if (get_rel_relkind(relid) == RELKIND_FOREIGN_TABLE)
			ereport(
				ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot backfill foreign table \"%s\"",
					   names_of_relation(relid)),
				errhint(
					"Fill the rows with UPDATE, then call schemaevo.waive_seam()."));
		if (check_enable_rls(relid, author, true) == RLS_ENABLED)
			ereport(
				ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg(
					"row-level security would hide rows of table \"%s\" from role \"%s\"",
					names_of_relation(relid), GetUserNameFromId(author, false)),
				errhint(
					"Call backfill as a role that bypasses the table's policies."));
	}
}

/* To fill a column from the vault is to read what is kept there. */
static void
check_source(const Seam *seam)
{
	if (store_value("SELECT 1 WHERE schemaevo._may_use_values($1::bigint)", 1,
					store_id_text(seam->source_kept_id)) == NULL)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for the kept values of seam %lld",
					   (long long) seam->id),
				errdetail("They were kept while the table had another owner."),
				errhint("An admin can run this backfill."));
}

static int64
rows_to_walk(const Backfill *backfill, const Seam *seam)
{
	if (fill_derives(backfill, seam))
		return derive_count(seam);
	if (seam->key_column != NULL && !seam->key_descends)
		return seam->old_rows;
	return survey_rows(survey_leaves(seam->relid, AccessShareLock));
}

/* All that can be checked before a row changes. */
static void
prepare(Backfill *backfill)
{
	Seam *seam = seam_read_open(0, backfill->seam_id);
	Batch *batch;

	backfill->table_id = seam->table_id;
	backfill->relid = seam->relid;
	claim_seam(backfill->seam_id);

	seam = lock_and_read(backfill);
	backfill->opened_at = seam->opened_at;
	progress_resume(backfill);
	if (fill_derives(backfill, seam))
		check_source(seam);
	batch = fill_prepare(backfill, seam, backfill->batch_size);
	check_reach(batch);
	if (!fill_derives(backfill, seam))
		walk_check(batch);
	bindings_begin(backfill, batch);
	doubt_check(backfill, batch);

	backfill->rows_filled = seam->rows_filled;
	if (backfill->rows_total == 0)
		backfill->rows_total = rows_to_walk(backfill, seam);
	backfill->started_at = GetCurrentTimestamp();
}

/* Of a finished batch. */
static bool
closes_seam(const Batch *batch)
{
	return !batch->leaves_unwanted && !batch->leaves_doubt;
}

static void
log_backfill(const Batch *batch, int64 rows_filled)
{
	const Backfill *backfill = batch->backfill;

	store_query(
		"SELECT schemaevo._log($1::bigint, $2, $3, 'backfill',"
		"    coalesce($9, concat('CALL schemaevo.backfill(', $4,"
		"        ', ' || quote_literal($5),"
		"        ', predicate => ' || quote_literal($6), ')')),"
		"    jsonb_strip_nulls(jsonb_build_object('seam_id', $4::bigint,"
		"        'rows_filled', $7::bigint, 'closed', $8::boolean)))",
		9, store_id_text(backfill->table_id), batch->seam->table_name,
		batch->seam->column, store_id_text(backfill->seam_id),
		backfill->expression, backfill->predicate,
		psprintf(INT64_FORMAT, rows_filled),
		closes_seam(batch) ? "true" : "false",
		backfill->is_of_default ? backfill_default_call(batch->seam->table_name,
														batch->seam->column) :
								  NULL);
}

/* In the last batch's transaction. */
static void
finish(Batch *batch)
{
	const Backfill *backfill = batch->backfill;

	log_backfill(batch, backfill->rows_filled + batch->rows_written -
							batch->rows_left_null);
	if (batch->leaves_doubt && !backfill->is_of_default)
		doubt_warn(batch);

	/*
	 * Rows that are left in doubt may be ones that the application has set back
	 * to NULL. Without a predicate, the same call must not go over them again.
	 */
	if (closes_seam(batch))
		seam_end(backfill->table_id, backfill->seam_id, false, "backfilled");
	else if (backfill->predicate != NULL)
		progress_forget(backfill);
}

static void
step(void *argument)
{
	Batch *batch = argument;
	int settings_level = NewGUCNestLevel();

	fill_set("lock_timeout", ROW_LOCK_TIMEOUT);
	bindings_check(batch);
	if (fill_derives(batch->backfill, batch->seam))
		derive_step(batch);
	else
		walk_step(batch);
	bindings_check(batch);
	if (batch->rows_written > 0)
		verdict_note_writes(batch->judge);
	progress_save(batch);
	AtEOXact_GUC(false, settings_level);
}

static bool
should_retry(const ErrorData *error, Setbacks *setbacks, TimestampTz began)
{
	if (setbacks->count++ == 0)
		setbacks->since = setbacks->reported_at = began;

	/* The caller's own lock_timeout bounds all the short waits together. */
	if (error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE)
		return LockTimeout == 0 ||
			   !TimestampDifferenceExceeds(setbacks->since,
										   GetCurrentTimestamp(), LockTimeout);
	return (error->sqlerrcode == ERRCODE_T_R_DEADLOCK_DETECTED ||
			error->sqlerrcode == ERRCODE_T_R_SERIALIZATION_FAILURE) &&
		   setbacks->count < MAX_CONFLICTS;
}

/* False if the batch gave way to another transaction, and has done nothing. */
static bool
try_step(Batch *batch, Setbacks *setbacks)
{
	TimestampTz began = GetCurrentTimestamp();
	ErrorData *error = attempt_and_keep(step, batch);

	verdict_abort();
	if (error == NULL)
		setbacks->count = 0;
	else if (!should_retry(error, setbacks, began))
		ReThrowError(error);
	return error == NULL;
}

static void
report_waiting(const Backfill *backfill, Setbacks *setbacks)
{
	TimestampTz now = GetCurrentTimestamp();

	if (!TimestampDifferenceExceeds(setbacks->reported_at, now, WAIT_NOTICE_MS))
		return;
	setbacks->reported_at = now;
	ereport(
		NOTICE,
		errmsg("seam %lld: waiting for a lock that another transaction holds",
			   (long long) backfill->seam_id));
}

/* Between transactions, so with no snapshot and no lock on the table. */
static void
rest(int64 microseconds)
{
	TimestampTz until = GetCurrentTimestamp() + microseconds;
	long left;

	while ((left = TimestampDifferenceMilliseconds(GetCurrentTimestamp(),
												   until)) > 0)
	{
		(void) WaitLatch(MyLatch,
						 WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, left,
						 PG_WAIT_EXTENSION);
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
	}
}

/*
 * Returns whether the seam closed. A batch that meets a lock is tried again
 * smaller, so that little is held, or thrown away, while the lock lasts.
 */
static bool
run_batches(Backfill *backfill)
{
	MemoryContext outer = CurrentMemoryContext;
	MemoryContext context =
		AllocSetContextCreate(outer, "backfill batch", ALLOCSET_DEFAULT_SIZES);
	Setbacks setbacks = {0};
	int size = backfill->batch_size;

	for (;;)
	{
		Batch *batch;
		bool succeeded;

		CHECK_FOR_INTERRUPTS();
		MemoryContextReset(context);
		MemoryContextSwitchTo(context);

		/* At any other level, a concurrent update would fail the batch. */
		XactIsoLevel = XACT_READ_COMMITTED;
		batch = fill_prepare(backfill, lock_and_read(backfill), size);
		succeeded = try_step(batch, &setbacks);
		if (succeeded && batch->finished)
			finish(batch);
		MemoryContextSwitchTo(outer);
		SPI_commit();

		if (!succeeded)
		{
			size = Max(1, size / 4);
			report_waiting(backfill, &setbacks);
			rest(RETRY_PAUSE_US);
			continue;
		}
		MemoryContextSwitchTo(context);
		progress_advance(backfill, batch);
		MemoryContextSwitchTo(outer);
		if (batch->finished)
			return closes_seam(batch);
		size = (int) Min(backfill->batch_size, 2 * (int64) size);
		if (batch->rows_written > 0)
			rest(backfill->pause);
	}
}

static void
explain_error(void *argument)
{
	const Backfill *backfill = argument;

	errcontext("backfill of seam %lld, with %lld rows filled and committed",
			   (long long) backfill->seam_id,
			   (long long) backfill->rows_filled);
}

static void
report_end(const Backfill *backfill, bool closed)
{
	long long id = backfill->seam_id;
	long long filled = backfill->rows_filled;
	long long left = backfill->rows_left_null;
	long long unused = backfill->values_unused;

	if (unused > 0 && backfill->predicate == NULL)
		ereport(
			NOTICE,
			errmsg_plural(
				"seam %lld: %lld kept value was not used, as its row has changed or gone",
				"seam %lld: %lld kept values were not used, as their rows have changed or gone",
				unused, id, unused));
	ereport(
		NOTICE,
		closed ?
			errmsg_plural("seam %lld is closed: %lld row filled",
						  "seam %lld is closed: %lld rows filled", filled, id,
						  filled) :
		!backfill->left_unwanted ?
			errmsg_plural("seam %lld stays open: %lld row filled",
						  "seam %lld stays open: %lld rows filled", filled, id,
						  filled) :
			errmsg_plural(
				"seam %lld stays open for the rows outside the predicate: %lld row filled",
				"seam %lld stays open for the rows outside the predicate: %lld rows filled",
				filled, id, filled),
		left > 0 ?
			errdetail_plural("For %lld row the value was NULL.",
							 "For %lld rows the value was NULL.", left, left) :
			0);
}

/* Returns whether the seam closed. SPI must be connected, and not atomic. */
static bool
run_backfill(Backfill *backfill)
{
	ErrorContextCallback callback = {error_context_stack, explain_error,
									 backfill};
	volatile bool closed = false;

	PG_TRY();
	{
		prepare(backfill);
		SPI_commit();
		error_context_stack = &callback;
		closed = run_batches(backfill);
	}
	PG_FINALLY();
	{
		verdict_abort();
		pairs_close(backfill->pairs);
	}
	PG_END_TRY();

	release_seam(backfill->seam_id);
	report_end(backfill, closed);
	return closed;
}

/*
 * CALL backfill(seam_id, expression, batch_size, predicate, pause). It commits
 * after each batch, so an error leaves the earlier batches done.
 */
Datum
schemaevo_backfill(PG_FUNCTION_ARGS)
{
	calls_require_own_transactions(fcinfo, "backfill");

	/* What is allocated from here on outlives the commits. */
	SPI_connect_ext(SPI_OPT_NONATOMIC);
	(void) run_backfill(read_arguments(fcinfo));
	SPI_finish();
	PG_RETURN_VOID();
}

/*
 * CALL backfill_default(table_name, column_name, batch_size, pause): a backfill
 * of a new column with its own default, for the table's owner. It either closes
 * the seam or raises an error, so that a script does not go on over a gap.
 */
Datum
schemaevo_backfill_default(PG_FUNCTION_ARGS)
{
	calls_require_own_transactions(fcinfo, "backfill_default");
	SPI_connect_ext(SPI_OPT_NONATOMIC);
	for (int round = 1;; round++)
	{
		Backfill *backfill = read_default_arguments(fcinfo);

		if (run_backfill(backfill))
			break;

		/*
		 * A walk by key has met every row, unless its key changed. So a NULL
		 * that is left is most likely the application's, and another round
		 * would overwrite it.
		 */
		if (!backfill->walked_pages || round == MAX_DEFAULT_ROUNDS)
			ereport(
				ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg(
					"some rows that were written during the backfill are still null"),
				errdetail(
					"Another session has either written those nulls, or moved the rows before they were filled."),
				errhint(
					"To keep the nulls, go on with the next step. To fill them, call schemaevo.backfill_default() again."));
	}
	SPI_finish();
	PG_RETURN_VOID();
}

/* The SQL that calls backfill_default(), given a qualified table name. */
char *
backfill_default_call(const char *table, const char *column)
{
	return psprintf("CALL schemaevo.backfill_default(%s, %s)",
					quote_literal_cstr(table), quote_literal_cstr(column));
}
