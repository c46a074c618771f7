/*
 * stored.c
 *	  Writes, reads and ends the rows of schemaevo._seam.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"
#include "utils/xid8.h"

#include "util/names.h"
#include "util/role.h"
#include "util/store.h"
#include "record/listener.h"
#include "seams/mark.h"

/* The columns of schemaevo._seam. */
enum
{
	SEAM_TABLE_ID,
	SEAM_ID,
	SEAM_CHANGE_ID,
	SEAM_OPENED_AT,
	SEAM_TRANSACTION_ID,
	SEAM_TRANSACTION_START,
	SEAM_OLD_ROWS,
	SEAM_ROWS_FILLED,
	SEAM_CAUSE,
	SEAM_COLUMN_NAME,
	SEAM_OPENED_AS,
	SEAM_OPENED_TYPE,
	SEAM_STATUS,
	SEAM_HOLDS,
	SEAM_STAND_IN,
	SEAM_KEY_COLUMN,
	SEAM_KEY_BOUND,
	SEAM_KEY_DESCENDS,
	SEAM_VALUES_ID,
	SEAM_HIDDEN_BY,
	SEAM_CLOSED_AT,
	SEAM_CLOSED_BY,
	SEAM_REASON,
	SEAM_NATTS
};

typedef struct SeamRow
{
	Datum values[SEAM_NATTS];
	bool nulls[SEAM_NATTS];
} SeamRow;

static const char *const holds_names[] = {
	[HOLDS_NULL] = "null", [HOLDS_STAND_IN] = "stand_in",
	[HOLDS_OWN] = "own",   [HOLDS_KEPT] = "kept",
	[HOLDS_ANY] = "any",   [HOLDS_UNKNOWN] = "unknown",
};

static const char *const source_names[] = {
	[SOURCE_NONE] = "none",		  [SOURCE_COLUMN] = "column",
	[SOURCE_VALUES] = "values",	  [SOURCE_PURGED] = "purged",
	[SOURCE_DROPPED] = "dropped",
};

/* Returns the word that schemaevo._seam.holds has for this. */
const char *
seam_holds_name(SeamHolds holds)
{
	return holds_names[holds];
}

static void
set(SeamRow *row, int column, Datum value)
{
	row->values[column] = value;
	row->nulls[column] = false;
}

static void
set_text(SeamRow *row, int column, const char *value)
{
	if (value != NULL)
		set(row, column, CStringGetTextDatum(value));
}

static void
set_id(SeamRow *row, int column, int64 id)
{
	if (id != 0)
		set(row, column, Int64GetDatum(id));
}

/*
 * Stores a new seam, and sets its id. One whose rows hold their own values is
 * stored as closed.
 */
void
seam_insert(Seam *seam)
{
	Datum now = TimestampTzGetDatum(GetCurrentTimestamp());
	SeamRow row = {0};

	Assert(seam->table_id != 0 && seam->cause != NULL);
	Assert(seam->holds != HOLDS_STAND_IN || seam->stand_in != NULL);
	memset(row.nulls, true, sizeof(row.nulls));
	seam->id = store_next_id();
	set_id(&row, SEAM_TABLE_ID, seam->table_id);
	set_id(&row, SEAM_ID, seam->id);
	set_id(&row, SEAM_CHANGE_ID, seam->change_id);
	set(&row, SEAM_OPENED_AT, now);
	set(&row, SEAM_TRANSACTION_ID,
		FullTransactionIdGetDatum(GetTopFullTransactionId()));
	set(&row, SEAM_TRANSACTION_START,
		TimestampTzGetDatum(GetCurrentTransactionStartTimestamp()));
	set(&row, SEAM_OLD_ROWS, Int64GetDatum(seam->old_rows));
	set(&row, SEAM_ROWS_FILLED, Int64GetDatum(0));
	set_text(&row, SEAM_CAUSE, seam->cause);
	set_text(&row, SEAM_COLUMN_NAME, seam->column);
	set_text(&row, SEAM_OPENED_AS, seam->column);
	set_text(&row, SEAM_OPENED_TYPE, seam->type);
	set_text(&row, SEAM_STATUS, seam->holds == HOLDS_OWN ? "closed" : "open");
	set_text(&row, SEAM_HOLDS, holds_names[seam->holds]);
	set_text(&row, SEAM_STAND_IN, seam->stand_in);
	if (seam->key_column != NULL)
	{
		set_text(&row, SEAM_KEY_COLUMN, seam->key_column);
		set(&row, SEAM_KEY_BOUND, Int64GetDatum(seam->key_bound));
		set(&row, SEAM_KEY_DESCENDS, BoolGetDatum(seam->key_descends));
	}
	set_id(&row, SEAM_VALUES_ID, seam->values_id);
	if (seam->holds == HOLDS_OWN)
	{
		set(&row, SEAM_CLOSED_AT, now);
		set_text(&row, SEAM_CLOSED_BY, role_caller_name());
	}
	set_text(&row, SEAM_REASON, seam->reason);
	store_insert("_seam", SEAM_NATTS, row.values, row.nulls);
	if (seam->mark != NULL)
		mark_insert(seam->id, seam->mark);
}

static int
find_name(const char *const *names, int count, const char *name)
{
	for (int i = 0; i < count; i++)
		if (strcmp(names[i], name) == 0)
			return i;
	elog(ERROR, "unrecognized value in schemaevo._seam: \"%s\"", name);
	pg_unreachable();
}

static void
check_open(const Seam *seam, const char *status, const char *hidden_by)
{
	if (strcmp(status, "open") != 0)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("seam %lld is already %s", (long long) seam->id, status));
	if (hidden_by != NULL)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("column \"%s\" of seam %lld has been dropped", seam->column,
				   (long long) seam->id),
			errhint(
				"Unless it was purged, schemaevo.restore(%s) brings it back with its seam.",
				hidden_by));
	if (!OidIsValid(seam->relid) ||
		strncmp(seam->table_name, SCHEMAEVO_VAULT ".",
				strlen(SCHEMAEVO_VAULT ".")) == 0)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the table of seam %lld has been dropped",
					   (long long) seam->id));
}

/* The columns of the query in read_open(). */
enum
{
	READ_STATUS,
	READ_HIDDEN_BY,
	READ_TABLE_ID,
	READ_TABLE_NAME,
	READ_CAUSE,
	READ_COLUMN_NAME,
	READ_OLD_ROWS,
	READ_ROWS_FILLED,
	READ_HOLDS,
	READ_STAND_IN,
	READ_KEY_COLUMN,
	READ_KEY_BOUND,
	READ_KEY_DESCENDS,
	READ_VALUES_ID,
	READ_SOURCE_KIND,
	READ_SOURCE_KEPT_ID,
	READ_SOURCE_NAME,
	READ_SOURCE_COLUMN,
	READ_OPENED_AT,
	READ_MARK,
	READ_SOURCE_CHANGE_ID
};

static Seam *
read_open(const char *view, int64 table_id, int64 id)
{
	List *rows = store_query(
		psprintf(
			"SELECT status, hidden_by, table_id, table_name, cause, column_name,"
			"       old_rows, rows_filled, holds, stand_in, key_column, key_bound,"
			"       key_descends, values_id, coalesce(source_kind, 'none'),"
			"       source_kept_id, source_name, source_column, opened_at,"
			"       mark, source_change_id"
			" FROM %s LEFT JOIN schemaevo._seam_mark ON seam_id = id"
			" WHERE id = $2::bigint AND ($1 IS NULL OR table_id = $1::bigint)",
			view),
		2, store_id_text(table_id), store_id_text(id));
	Seam *seam = palloc0(sizeof(Seam));
	char **row;

	if (rows == NIL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("seam %lld does not exist", (long long) id),
				errhint("The view schemaevo.seams lists them."));

	row = linitial(rows);
	seam->id = id;
	seam->table_id = store_text_id(row[READ_TABLE_ID]);
	seam->table_name = row[READ_TABLE_NAME];
	seam->cause = row[READ_CAUSE];
	seam->column = row[READ_COLUMN_NAME];
	seam->old_rows = store_text_id(row[READ_OLD_ROWS]);
	seam->rows_filled = store_text_id(row[READ_ROWS_FILLED]);
	seam->holds =
		find_name(holds_names, lengthof(holds_names), row[READ_HOLDS]);
	seam->stand_in = row[READ_STAND_IN];
	seam->key_column = row[READ_KEY_COLUMN];
	seam->key_bound = store_text_id(row[READ_KEY_BOUND]);
	seam->key_descends =
		row[READ_KEY_DESCENDS] != NULL && row[READ_KEY_DESCENDS][0] == 't';
	seam->values_id = store_text_id(row[READ_VALUES_ID]);
	seam->source =
		find_name(source_names, lengthof(source_names), row[READ_SOURCE_KIND]);
	seam->source_kept_id = store_text_id(row[READ_SOURCE_KEPT_ID]);
	seam->source_name = row[READ_SOURCE_NAME];
	seam->source_column = row[READ_SOURCE_COLUMN];
	seam->opened_at = row[READ_OPENED_AT];
	seam->mark = row[READ_MARK];
	seam->source_change_id = store_text_id(row[READ_SOURCE_CHANGE_ID]);
	seam->relid = names_find_relation(seam->table_name);
	check_open(seam, row[READ_STATUS], row[READ_HIDDEN_BY]);
	return seam;
}

/*
 * Reads a seam. Raises an error unless it is open, and its table and column are
 * live. "table_id" may be 0, at the cost of a scan.
 */
Seam *
seam_read_open(int64 table_id, int64 id)
{
	return read_open("schemaevo._seam_detail", table_id, id);
}

/* A cheaper seam_read_open(), which leaves the source as SOURCE_NONE. */
Seam *
seam_read_without_source(int64 table_id, int64 id)
{
	return read_open(
		"(SELECT s.*, t.name AS table_name, NULL AS source_kind,"
		"        NULL AS source_kept_id, NULL AS source_name, NULL AS source_column,"
		"        NULL AS source_change_id"
		" FROM schemaevo._seam AS s"
		" JOIN schemaevo._table AS t ON t.id = s.table_id) AS seam",
		table_id, id);
}

/* The columns of the query in seam_read_marks(). */
enum
{
	MARKED_ID,
	MARKED_CAUSE,
	MARKED_COLUMN_NAME,
	MARKED_HOLDS,
	MARKED_STAND_IN,
	MARKED_KEY_COLUMN,
	MARKED_VALUES_ID,
	MARKED_MARK
};

/*
 * Returns the open seams on a table's columns, with just what it takes to read
 * their marks and know what their rows hold.
 */
List *
seam_read_marks(int64 table_id, Oid relid)
{
	List *rows = store_query(
		"SELECT id, cause, column_name, holds, stand_in, key_column, values_id, mark"
		" FROM schemaevo._seam LEFT JOIN schemaevo._seam_mark ON seam_id = id"
		" WHERE table_id = $1::bigint AND status = 'open' AND hidden_by IS NULL"
		"   AND column_name IS NOT NULL",
		1, store_id_text(table_id));
	List *seams = NIL;
	ListCell *cell;

	foreach(cell, rows)
	{
		char **row = lfirst(cell);
		Seam *seam = palloc0(sizeof(Seam));

		seam->table_id = table_id;
		seam->relid = relid;
		seam->id = store_text_id(row[MARKED_ID]);
		seam->cause = row[MARKED_CAUSE];
		seam->column = row[MARKED_COLUMN_NAME];
		seam->holds =
			find_name(holds_names, lengthof(holds_names), row[MARKED_HOLDS]);
		seam->stand_in = row[MARKED_STAND_IN];
		seam->key_column = row[MARKED_KEY_COLUMN];
		seam->values_id = store_text_id(row[MARKED_VALUES_ID]);
		seam->mark = row[MARKED_MARK];
		seams = lappend(seams, seam);
	}
	return seams;
}

/* The columns of the query in seam_end(). */
enum
{
	ENDED_TABLE_NAME,
	ENDED_COLUMN_NAME,
	ENDED_CAUSE
};

/*
 * Closes or waives a seam, and tells the listeners. Returns false if it is no
 * longer open.
 */
bool
seam_end(int64 table_id, int64 id, bool waived, const char *reason)
{
	List *rows = store_query(
		"UPDATE schemaevo._seam AS s"
		" SET status = $3, reason = $4, closed_at = clock_timestamp(),"
		"     closed_by = schemaevo._caller()"
		" FROM schemaevo._table AS t"
		" WHERE s.table_id = $1::bigint AND s.id = $2::bigint"
		"   AND s.status = 'open' AND t.id = s.table_id"
		" RETURNING t.name, s.column_name, s.cause",
		4, store_id_text(table_id), store_id_text(id),
		waived ? "waived" : "closed", reason);
	SeamEnd end = {.waived = waived};
	char **row;

	if (rows == NIL)
		return false;
	store_query("DELETE FROM schemaevo._backfill WHERE seam_id = $1::bigint", 1,
				store_id_text(id));
	mark_forget(id);

	row = linitial(rows);
	end.relid = names_find_relation(row[ENDED_TABLE_NAME]);
	end.column = row[ENDED_COLUMN_NAME];
	end.cause = row[ENDED_CAUSE];
	listeners_tell(seam_ended, &end);
	return true;
}
