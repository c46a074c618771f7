/*
 * seam.c
 *	  Opening, closing and waiving a seam on request.
 *
 * A column of NULL means the seam of the whole table, as a key change opens it.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "fmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "util/calls.h"
#include "util/names.h"
#include "util/store.h"
#include "seams/mark.h"
#include "seams/survey.h"

PG_FUNCTION_INFO_V1(schemaevo_open_seam);
PG_FUNCTION_INFO_V1(schemaevo_close_seam);
PG_FUNCTION_INFO_V1(schemaevo_end_seam);
PG_FUNCTION_INFO_V1(schemaevo_waive_seam);

/* The column's latest seam gives way to the one described, but for its id. */
static int64
reopen(const Seam *seam)
{
	char *id = store_value(
		"UPDATE schemaevo._seam"
		" SET status = 'open', cause = $3, reason = $4, old_rows = $5::bigint,"
		"     holds = $6, stand_in = $7, key_column = $8,"
		"     key_bound = $9::bigint, key_descends = $10::boolean,"
		"     rows_filled = 0, closed_at = NULL, closed_by = NULL,"
		"     opened_at = clock_timestamp()"
		" WHERE table_id = $1::bigint AND id = ("
		"     SELECT max(id) FROM schemaevo._seam"
		"     WHERE table_id = $1::bigint AND column_name IS NOT DISTINCT FROM $2"
		"       AND hidden_by IS NULL AND values_id IS NULL)"
		" RETURNING id",
		10, store_id_text(seam->table_id), seam->column, seam->cause,
		seam->reason, psprintf(INT64_FORMAT, seam->old_rows),
		seam_holds_name(seam->holds), seam->stand_in, seam->key_column,
		psprintf(INT64_FORMAT, seam->key_bound),
		seam->key_descends ? "true" : "false");

	store_query("DELETE FROM schemaevo._backfill WHERE seam_id = $1::bigint", 1,
				id);
	mark_forget(store_text_id(id));
	if (id != NULL && seam->mark != NULL)
		mark_replace(store_text_id(id), seam->mark);
	return store_text_id(id);
}

/*
 * Open a seam over the table's present rows, or reopen the column's latest, and
 * return its id. The gate does this by itself for each column that it sees
 * added.
 *
 * With "may_differ" the rows can hold anything, and a backfill overwrites them
 * all. Without it, they hold what ADD COLUMN has just left in them.
 */
static int64
seam_open(Oid relid, const char *column, bool may_differ, const char *reason)
{
	Relation root = table_open(relid, AccessShareLock);
	List *leaves = survey_leaves(relid, AccessShareLock);
	Seam seam = {.column = column, .reason = reason, .holds = HOLDS_ANY};

	if (column != NULL && get_attnum(relid, column) <= 0)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("column \"%s\" of relation \"%s\" does not exist",
					   column, RelationGetRelationName(root)));

	seam.table_id = store_text_id(store_value("SELECT schemaevo._table_id($1)",
											  1, names_of_relation(relid)));
	seam.cause = may_differ		? "replication" :
				 column == NULL ? "change_key" :
								  "add_column";
	seam.old_rows = survey_rows(leaves);
	if (column != NULL)
	{
		if (!may_differ)
			survey_column(&seam, root, leaves, true);
		if (seam.holds == HOLDS_OWN)
			seam.holds = HOLDS_ANY;
		survey_key(&seam, root, leaves);
		seam.mark = mark_take(relid, column);
	}
	table_close(root, NoLock);

	seam.id = reopen(&seam);
	if (seam.id == 0)
		seam_insert(&seam);
	if (column != NULL)
		mark_note_subtransactions(seam.id);
	CommandCounterIncrement();
	return seam.id;
}

/* The columns of the query in seam_close(). */
enum
{
	OPEN_TABLE_ID,
	OPEN_SEAM_ID
};

/*
 * Close or waive the column's open seams, and return how many there were. One
 * opened with "may_differ" stays open, since only a backfill here settles it.
 */
static int
seam_close(Oid relid, const char *column, bool waived, const char *reason)
{
	List *rows = store_query(
		"SELECT s.table_id, s.id FROM schemaevo._seam AS s"
		" JOIN schemaevo._table AS t ON t.id = s.table_id"
		" WHERE t.name = $1 AND s.column_name IS NOT DISTINCT FROM $2"
		"   AND s.status = 'open' AND s.hidden_by IS NULL"
		"   AND s.cause <> 'replication'"
		" ORDER BY s.id",
		2, names_of_relation(relid), column);
	int closed = 0;
	ListCell *cell;

	foreach(cell, rows)
	{
		char **row = lfirst(cell);

		if (seam_end(store_text_id(row[OPEN_TABLE_ID]),
					 store_text_id(row[OPEN_SEAM_ID]), waived, reason))
			closed++;
	}
	return closed;
}

static char *
text_argument(FunctionCallInfo fcinfo, int n)
{
	return PG_ARGISNULL(n) ? NULL : text_to_cstring(PG_GETARG_TEXT_PP(n));
}

/* Calls seam_open(): _open_seam(relid, column_name, may_differ, reason) */
Datum
schemaevo_open_seam(PG_FUNCTION_ARGS)
{
	calls_require_superuser();
	if (PG_ARGISNULL(0) || PG_ARGISNULL(2))
		PG_RETURN_NULL();
	PG_RETURN_INT64(seam_open(PG_GETARG_OID(0), text_argument(fcinfo, 1),
							  PG_GETARG_BOOL(2), text_argument(fcinfo, 3)));
}

/* Calls seam_close(): _close_seam(relid, column_name, waived, reason) */
Datum
schemaevo_close_seam(PG_FUNCTION_ARGS)
{
	calls_require_superuser();
	if (PG_ARGISNULL(0) || PG_ARGISNULL(2))
		PG_RETURN_NULL();
	PG_RETURN_INT32(seam_close(PG_GETARG_OID(0), text_argument(fcinfo, 1),
							   PG_GETARG_BOOL(2), text_argument(fcinfo, 3)));
}

/* Closes a seam with seam_end(): _end_seam(table_id, seam_id, reason) */
Datum
schemaevo_end_seam(PG_FUNCTION_ARGS)
{
	calls_require_superuser();
	seam_end(PG_GETARG_INT64(0), PG_GETARG_INT64(1), false,
			 text_argument(fcinfo, 2));
	PG_RETURN_VOID();
}

/*
 * Waives an open seam and logs that, for an admin: waive_seam(seam_id, reason)
 */
Datum
schemaevo_waive_seam(PG_FUNCTION_ARGS)
{
	char *id =
		PG_ARGISNULL(0) ? NULL : psprintf(INT64_FORMAT, PG_GETARG_INT64(0));
	char *reason = text_argument(fcinfo, 1);
	Seam *seam;

	calls_require_any_admin("waive_seam");
	store_query("SELECT schemaevo._require('seam_id', $1),"
				"       schemaevo._require('reason', $2)",
				2, id, reason);
	store_query("SELECT schemaevo._require_seam_right($1::bigint, false)", 1,
				id);

	/* If someone else ends it first, the next reading says so. */
	do
		seam = seam_read_open(0, PG_GETARG_INT64(0));
	while (!seam_end(seam->table_id, seam->id, true, reason));

	store_query("SELECT schemaevo._log($1::bigint, $2, $3, 'waive_seam',"
				"    format('SELECT schemaevo.waive_seam(%s, %L)', $4, $5),"
				"    jsonb_build_object('seam_id', $4::bigint, 'reason', $5))",
				5, store_id_text(seam->table_id), seam->table_name,
				seam->column, id, reason);
	PG_RETURN_TEXT_P(cstring_to_text(
		psprintf("Seam %s is waived: its rows stay as they are.", id)));
}
