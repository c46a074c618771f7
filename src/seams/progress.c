/*
 * progress.c
 *	  Stores how far a backfill has got, picks it up again, and reports it.
 */
#include "postgres.h"

#include "utils/acl.h"
#include "utils/json.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "util/store.h"
#include "miscadmin.h"
#include "seams/backfill.h"

/* A notice comes at each tenth of the way, and at least this often. */
#define REPORT_INTERVAL_MS 10000

static char *
copy_string(const char *string)
{
	return string ? pstrdup(string) : NULL;
}

static List *
copy_strings(List *strings)
{
	List *copy = NIL;
	ListCell *cell;

	foreach(cell, strings)
		copy = lappend(copy, pstrdup(lfirst(cell)));
	return copy;
}

/* The new position may share its strings with the old. */
static void
keep_position(Backfill *backfill, const Position *position)
{
	MemoryContext context =
		AllocSetContextCreate(GetMemoryChunkContext(backfill),
							  "backfill position", ALLOCSET_SMALL_SIZES);
	MemoryContext outer = MemoryContextSwitchTo(context);
	Position copy = *position;

	copy.leaf = copy_string(position->leaf);
	copy.walk = copy_string(position->walk);
	copy.reached = copy_strings(position->reached);
	copy.goal = copy_strings(position->goal);
	MemoryContextSwitchTo(outer);

	if (backfill->position_context != NULL)
		MemoryContextDelete(backfill->position_context);
	backfill->position_context = context;
	backfill->position = copy;
}

static char *
strings_to_json(List *strings)
{
	StringInfoData json;
	ListCell *cell;

	initStringInfo(&json);
	foreach(cell, strings)
	{
		if (json.len > 0)
			appendStringInfoChar(&json, ',');
		escape_json(&json, lfirst(cell));
	}
	return psprintf("[%s]", json.data);
}

static List *
strings_from_json(const char *json)
{
	List *strings = NIL;
	ListCell *cell;

	foreach(cell,
			store_query("SELECT jsonb_array_elements_text($1::jsonb)", 1, json))
		strings = lappend(strings, ((char **) lfirst(cell))[0]);
	return strings;
}

static bool
same_text(const char *a, const char *b)
{
	return a == NULL || b == NULL ? a == b : strcmp(a, b) == 0;
}

/*
 * Stored SQL runs as its author. A caller with fewer rights could still sway
 * it, with a temporary view named like one of its tables.
 */
static Oid
stored_author(const Backfill *backfill, const char *name)
{
	Oid author = get_role_oid(name, true);

	if (!OidIsValid(author) || !has_privs_of_role(GetUserId(), author))
		ereport(
			ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg(
				"cannot resume the backfill of seam %lld as its author, \"%s\"",
				(long long) backfill->seam_id, name),
			OidIsValid(author) ?
				errdetail("You do not have the privileges of that role.") :
				errdetail("That role no longer exists."),
			errhint(
				"To go on with your own rights, pass the expression and predicate that schemaevo.seams shows."));
	return author;
}

/* The columns of the query in progress_resume(). */
enum
{
	STORED_EXPRESSION,
	STORED_PREDICATE,
	STORED_AUTHOR,
	STORED_SETTINGS,
	STORED_PASS,
	STORED_LEAF,
	STORED_WALK,
	STORED_REACHED,
	STORED_GOAL,
	STORED_ROWS_SEEN,
	STORED_ROWS_TOTAL,
	STORED_BINDINGS
};

/*
 * Loads the stored position, if this call continues an earlier one. A call with
 * neither expression nor predicate takes up an unfinished backfill, and so does
 * one with the same of both. Any other starts from the beginning.
 */
void
progress_resume(Backfill *backfill)
{
	List *rows = store_query(
		"SELECT expression, predicate, author, settings, pass, leaf, walk,"
		"       reached, goal, rows_seen, rows_total, coalesce(bindings, '{}')"
		" FROM schemaevo._backfill WHERE seam_id = $1::bigint",
		1, store_id_text(backfill->seam_id));
	Position position;
	char **row;

	if (rows == NIL)
		return;
	row = linitial(rows);
	if (!same_text(row[STORED_EXPRESSION], backfill->expression) ||
		!same_text(row[STORED_PREDICATE], backfill->predicate))
	{
		if (backfill->expression != NULL || backfill->predicate != NULL)
			return;
		backfill->expression = row[STORED_EXPRESSION];
		backfill->predicate = row[STORED_PREDICATE];
		backfill->author = stored_author(backfill, row[STORED_AUTHOR]);
		backfill->settings = row[STORED_SETTINGS];
	}

	position.pass = (int) store_text_id(row[STORED_PASS]);
	position.leaf = row[STORED_LEAF];
	position.walk = row[STORED_WALK];
	position.reached = strings_from_json(row[STORED_REACHED]);
	position.goal = strings_from_json(row[STORED_GOAL]);
	position.rows_seen = store_text_id(row[STORED_ROWS_SEEN]);
	keep_position(backfill, &position);
	backfill->bindings = row[STORED_BINDINGS];
	backfill->seen_at_start = position.rows_seen;
	backfill->rows_total = store_text_id(row[STORED_ROWS_TOTAL]);
}

/* The total is an estimate, and 100 is for when it is really over. */
static int
percent_done(const Backfill *backfill, int64 rows_seen)
{
	return (int) Min(99, 100 * rows_seen / Max(backfill->rows_total, 1));
}

/* At this call's pace so far. */
static int64
seconds_left(const Backfill *backfill, int64 rows_seen)
{
	double elapsed =
		(double) (GetCurrentTimestamp() - backfill->started_at) / USECS_PER_SEC;
	double seconds = elapsed * Max(0, backfill->rows_total - rows_seen) /
					 Max(1, rows_seen - backfill->seen_at_start);

	return (int64) Min(seconds + 0.5, PG_INT32_MAX);
}

/*
 * Stores the batch's position, or raises an error if the seam has ended. Call
 * it in the batch's transaction. Updating the seam also settles a race with
 * waive_seam(): the batch commits only if the seam is still open.
 */
void
progress_save(const Batch *batch)
{
	const Backfill *backfill = batch->backfill;
	const Position *position = &batch->position;
	List *saved = store_query(
		"WITH seam AS ("
		"    UPDATE schemaevo._seam SET rows_filled = rows_filled + $3::bigint"
		"    WHERE table_id = $1::bigint AND id = $2::bigint AND status = 'open'"
		"      AND opened_at = $16::timestamptz"
		"    RETURNING id)"
		" INSERT INTO schemaevo._backfill"
		" SELECT id, $4, $5, $6, $7::jsonb, $8::integer, $9, $10, $11::jsonb,"
		"        $12::jsonb, $13::bigint, $14::bigint, make_interval(secs => $15::integer)"
		" FROM seam"
		" ON CONFLICT (seam_id) DO UPDATE"
		" SET (expression, predicate, author, settings, pass, leaf, walk, reached,"
		"      goal, rows_seen, rows_total, time_left)"
		"   = ($4, $5, $6, excluded.settings, excluded.pass, $9, $10,"
		"      excluded.reached, excluded.goal, excluded.rows_seen,"
		"      excluded.rows_total, excluded.time_left)"
		" RETURNING seam_id",
		16, store_id_text(backfill->table_id), store_id_text(backfill->seam_id),
		psprintf(INT64_FORMAT, batch->rows_written - batch->rows_left_null),
		backfill->expression, backfill->predicate,
		GetUserNameFromId(backfill->author, false), backfill->settings,
		psprintf("%d", position->pass), position->leaf, position->walk,
		strings_to_json(position->reached), strings_to_json(position->goal),
		psprintf(INT64_FORMAT, position->rows_seen),
		psprintf(INT64_FORMAT, backfill->rows_total),
		psprintf(INT64_FORMAT, seconds_left(backfill, position->rows_seen)),
		backfill->opened_at);

	if (saved == NIL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("seam %lld was ended or reopened during the backfill",
					   (long long) backfill->seam_id));
	if (!backfill->bindings_saved)
		bindings_save(backfill);
}

static char *
format_seconds(int64 seconds)
{
	if (seconds < 2 * SECS_PER_MINUTE)
		return psprintf("%d s", (int) seconds);
	if (seconds < 2 * SECS_PER_HOUR)
		return psprintf("%d min", (int) (seconds / SECS_PER_MINUTE));
	return psprintf("%d h", (int) (seconds / SECS_PER_HOUR));
}

static void
report(Backfill *backfill)
{
	int64 seen = backfill->position.rows_seen;
	int percent = percent_done(backfill, seen);
	TimestampTz now = GetCurrentTimestamp();

	if (backfill->reported_at != 0 &&
		percent / 10 == backfill->reported_percent / 10 &&
		!TimestampDifferenceExceeds(backfill->reported_at, now,
									REPORT_INTERVAL_MS))
		return;
	backfill->reported_at = now;
	backfill->reported_percent = percent;
	ereport(
		NOTICE,
		errmsg_plural("seam %lld: %lld row filled, %d%% done, about %s left",
					  "seam %lld: %lld rows filled, %d%% done, about %s left",
					  backfill->rows_filled, (long long) backfill->seam_id,
					  (long long) backfill->rows_filled, percent,
					  format_seconds(seconds_left(backfill, seen))),
		errhidecontext(true));
}

/*
 * Takes over a batch's position and counts, and reports them. Call it once the
 * batch has committed.
 */
void
progress_advance(Backfill *backfill, const Batch *batch)
{
	keep_position(backfill, &batch->position);
	backfill->bindings_saved = true;
	backfill->rows_filled += batch->rows_written - batch->rows_left_null;
	backfill->rows_left_null += batch->rows_left_null;
	backfill->values_unused += batch->values_unused;
	backfill->walked_pages |= batch->walks_pages;
	backfill->left_unwanted = batch->leaves_unwanted;
	if (!batch->finished && backfill->position.rows_seen > 0)
		report(backfill);
}

/* Deletes the stored position, so that the next call starts afresh. */
void
progress_forget(const Backfill *backfill)
{
	store_query("DELETE FROM schemaevo._backfill WHERE seam_id = $1::bigint", 1,
				store_id_text(backfill->seam_id));
}
