/*
 * doubt.c
 *	  Asks for a predicate where a backfill cannot tell which rows to fill.
 *
 * That is an error before any row changes. Rows that come into doubt later are
 * left alone, and keep the seam open.
 */
#include "postgres.h"

#include "access/table.h"
#include "executor/spi.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "seams/backfill.h"
#include "seams/mark.h"
#include "seams/survey.h"

/* Returns a CALL of the same backfill, with these arguments if not NULL. */
char *
doubt_call(const Backfill *backfill, const char *expression,
		   const char *predicate)
{
	return psprintf("CALL schemaevo.backfill(" INT64_FORMAT "%s%s%s%s);",
					backfill->seam_id, expression ? ", " : "",
					expression ? quote_literal_cstr(expression) : "",
					predicate ? ", predicate => " : "",
					predicate ? quote_literal_cstr(predicate) : "");
}

/* Returns a hint that has the call with a predicate, ready to edit. */
char *
doubt_hint(const Backfill *backfill, const Seam *seam)
{
	const char *predicate = backfill->predicate;

	if (predicate == NULL && seam->key_column != NULL)
		predicate =
			psprintf("%s %s " INT64_FORMAT, quote_identifier(seam->key_column),
					 seam->key_descends ? ">=" : "<=", seam->key_bound);
	else if (predicate == NULL && seam->holds == HOLDS_KEPT &&
			 fill_derives(backfill, seam))
		predicate = "true";
	else if (predicate == NULL)
		predicate =
			psprintf("created_at < %s", quote_literal_cstr(seam->opened_at));
	return psprintf(
		"Edit this predicate to be true of just the rows to fill: %s",
		doubt_call(backfill, backfill->expression, predicate));
}

/* If so, the table has not been copied as a whole since the seam opened. */
static bool
has_untouched_row(const Batch *batch)
{
	bool found;

	fill_enter(batch, false);
	fill_query(psprintf("SELECT FROM %s AS %s WHERE %s LIMIT 1",
						batch->seam->table_name, batch->alias,
						verdict_test(batch, VERDICT_OLD, VERDICT_OLD)));
	found = SPI_processed > 0;
	fill_leave();
	return found;
}

/* The columns of the query in weigh_key(). */
enum
{
	SEEN_DOUBT = 1,
	SEEN_NEW_WITHIN_BOUND,
	SEEN_OLD_BEYOND_BOUND
};

/*
 * Sets what the key tells, which is less where a row's header contradicts it.
 * Returns whether any row may be in doubt, whatever it holds.
 *
 * An old row beyond an inexact bound shows as such only while it is untouched.
 * A new row with a value passes for old once another seam's backfill has
 * written it, so that is no contradiction.
 */
static bool
weigh_key(Evidence *evidence, const Batch *batch)
{
	char *is_old = verdict_test(batch, VERDICT_OLD, VERDICT_OLD);
	bool is_contradicted;
	bool has_doubt;

	evidence->bound_is_exact = survey_bound_is_exact(batch->seam);
	evidence->key_tells_new =
		evidence->bound_is_exact || has_untouched_row(batch);
	evidence->key_tells_old = verdict_sequence_is_past_bound(batch->judge);

	fill_enter(batch, true);
	fill_query(
		psprintf("SELECT pg_catalog.bool_or(%s), pg_catalog.bool_or(%s AND %s),"
				 "       pg_catalog.bool_or(NOT %s AND (%s AND %s OR %s))"
				 " FROM %s AS %s WHERE NOT (%s AND %s)",
				 verdict_test(batch, VERDICT_DOUBTFUL, VERDICT_DOUBTFUL),
				 batch->bound, verdict_test(batch, VERDICT_NEW, VERDICT_NEW),
				 batch->bound, batch->unfilled, is_old,
				 verdict_test(batch, VERDICT_FILLED, VERDICT_FILLED),
				 batch->seam->table_name, batch->alias, batch->bound, is_old));
	has_doubt = fill_result(SEEN_DOUBT);
	if (fill_result(SEEN_NEW_WITHIN_BOUND))
		evidence->key_tells_old = false;
	if (fill_result(SEEN_OLD_BEYOND_BOUND))
		evidence->key_tells_new = false;
	is_contradicted = fill_result(SEEN_NEW_WITHIN_BOUND) ||
					  fill_result(SEEN_OLD_BEYOND_BOUND);
	fill_leave();
	return has_doubt || is_contradicted;
}

/* Without a key only the headers matter, and a query would read them slowly. */
static bool
has_unproved_rows(const Evidence *evidence, const Seam *seam)
{
	Mark *mark = mark_read(seam);
	bool found = false;
	ListCell *cell;

	if (OidIsValid(evidence->vacuumed_file))
		mark_trust_file(mark, evidence->vacuumed_file);
	foreach(cell, survey_leaves(seam->relid, AccessShareLock))
	{
		Relation leaf = table_open(lfirst_oid(cell), NoLock);

		found = found ||
				!mark_proves_all(mark, leaf,
								 get_attnum(lfirst_oid(cell), seam->column));
		table_close(leaf, NoLock);
	}
	return found;
}

static void
weigh_file(Evidence *evidence, const Batch *batch)
{
	Relation root = table_open(batch->seam->relid, NoLock);
	Mark *mark = mark_read(batch->seam);

	if (!mark_is_of_file(mark, root) && mark_outlived_rewrite(mark, root))
		evidence->vacuumed_file = root->rd_rel->relfilenode;
	table_close(root, NoLock);
}

/* Where filling would change nothing, it does not matter whose the row is. */
static bool
has_doubtful_rows(const Batch *batch)
{
	bool found;

	if (fill_derives(batch->backfill, batch->seam))
		return derive_has_doubt(batch);
	fill_enter(batch, true);
	fill_query(psprintf(
		"SELECT FROM %s AS %s WHERE CASE WHEN %s AND %s THEN %s END LIMIT 1",
		batch->seam->table_name, batch->alias, batch->unfilled,
		verdict_test(batch, VERDICT_DOUBTFUL, VERDICT_DOUBTFUL),
		batch->differs));
	found = SPI_processed > 0;
	fill_leave();
	return found;
}

static const char *
describe_doubt(const Seam *seam)
{
	if (seam->holds == HOLDS_NULL)
		return psprintf(
			"Some rows in which \"%s\" is NULL have been written since the seam opened, and may be new ones.",
			seam->column);
	if (seam->holds == HOLDS_STAND_IN)
		return psprintf(
			"Some rows in which \"%s\" is %s have been written since the seam opened, so the application may have chosen that value.",
			seam->column, quote_literal_cstr(seam->stand_in));
	return psprintf(
		"Some rows have been written since the seam opened, so the application may have chosen their value of \"%s\".",
		seam->column);
}

/*
 * Sets the backfill's evidence. Raises an error if it has no predicate, and
 * there are rows that it could neither fill nor leave out.
 */
void
doubt_check(Backfill *backfill, Batch *batch)
{
	Evidence *evidence = &backfill->evidence;
	const Seam *seam = batch->seam;
	bool may_have_doubt;

	weigh_file(evidence, batch);
	if (fill_derives(backfill, seam))
		evidence->kept_ages = derive_find_ages(seam);
	batch->judge = verdict_prepare(batch);
	if (seam->key_column != NULL)
		may_have_doubt = weigh_key(evidence, batch);
	else
		may_have_doubt =
			backfill->predicate == NULL && has_unproved_rows(evidence, seam);

	if (may_have_doubt && backfill->predicate == NULL &&
		has_doubtful_rows(batch))
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg(
				"seam %lld cannot tell its rows from the application's, so it needs a predicate",
				(long long) seam->id),
			errdetail_internal("%s", describe_doubt(seam)),
			errhint("%s", doubt_hint(backfill, seam)));
}

/* Warns that a finished backfill has left rows that may be the seam's. */
void
doubt_warn(const Batch *batch)
{
	const Backfill *backfill = batch->backfill;

	ereport(
		WARNING,
		errmsg("seam %lld has rows left that may be old",
			   (long long) backfill->seam_id),
		fill_derives(backfill, batch->seam) ?
			errdetail(
				"They have been written since their values were kept, or may have been given other keys.") :
			errdetail(
				"They look unfilled, but were written or moved during the backfill."),
		errhint("Accept the gap with schemaevo.waive_seam(), or call again. %s",
				doubt_hint(backfill, batch->seam)),
		errhidecontext(true));
}
