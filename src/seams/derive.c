/*
 * derive.c
 *	  Takes a backfill through kept values: a narrowing's, or an archived
 *	  column's.
 *
 * The author has no rights on the kept values, so each batch of them is read
 * first, and handed to the UPDATE as JSON.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/table.h"
#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "util/json.h"
#include "util/names.h"
#include "util/store.h"
#include "kept/deferred.h"
#include "seams/backfill.h"
#include "seams/survey.h"

/* The rows of that JSON: a key, the old value, and what it became. */
#define KEPT_ROWS \
	"pg_catalog.json_to_recordset(CAST($1 AS pg_catalog.json))" \
	" AS kept (k pg_catalog.text[], o pg_catalog.text, n pg_catalog.text)"

typedef struct Kept
{
	bool is_keyed;
	List *key_names; /* quoted */
	List *key_values; /* over KEPT_ROWS */
	const char *old_value; /* over KEPT_ROWS */
	const char *narrowed; /* likewise, in the column's type; or NULL */
} Kept;

/* Returns how many kept values the seam's source has. */
int64
derive_count(const Seam *seam)
{
	deferred_finish_entry(seam->source_kept_id);
	return store_text_id(store_value(
		"SELECT value_count FROM schemaevo._count_values($1::bigint)", 1,
		store_id_text(seam->source_kept_id)));
}

/* Returns the KeptAges of those of the seam's leaves that have any. */
List *
derive_find_ages(const Seam *seam)
{
	char *stored = store_value(
		"SELECT origin FROM schemaevo._kept_entries WHERE id = $1::bigint", 1,
		store_id_text(seam->source_kept_id));
	Jsonb *origin = stored ? json_parse(stored) : NULL;
	List *found = NIL;
	ListCell *cell;

	foreach(cell, survey_leaves(seam->relid, AccessShareLock))
	{
		Relation leaf = table_open(lfirst_oid(cell), NoLock);
		KeptAges *ages = palloc(sizeof(KeptAges));

		ages->file = leaf->rd_rel->relfilenode;
		ages->ages = origin_row_ages(origin, leaf);
		if (ages->ages != NULL)
			found = lappend(found, ages);
		table_close(leaf, NoLock);
	}
	return found;
}

static void
check_can_differ(const Batch *batch, const char *narrowed_type)
{
	if (batch->backfill->expression == NULL &&
		strcmp(batch->type, narrowed_type) == 0)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg(
				"column \"%s\" is still of type %s, which cannot hold the kept values",
				batch->seam->column, batch->type),
			errhint(
				"Widen the column first, or give an expression over old_value."));
}

/* What the nth column of a kept key has become in the table. */
static const char *
key_value(const Batch *batch, const Kept *kept, int n, const char *name,
		  const char *old_type)
{
	const Seam *seam = batch->seam;
	AttrNumber attnum =
		name ? get_attnum(seam->relid, name) : InvalidAttrNumber;
	Oid type;
	int32 typmod;
	Oid collation;

	if (attnum == InvalidAttrNumber)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg(
				"the kept values of seam %lld are matched to rows by a column that is gone",
				(long long) seam->id),
			errhint("Read them with schemaevo.kept_rows(%lld).",
					(long long) seam->source_kept_id));

	/* In an inheritance tree, the name of the row's table. */
	if (attnum == TableOidAttributeNumber)
		return psprintf("CAST(pg_catalog.to_regclass(k[%d]) AS pg_catalog.oid)",
						n);
	if (kept->narrowed != NULL && strcmp(name, seam->column) == 0)
		return kept->narrowed;

	get_atttypetypmodcoll(seam->relid, attnum, &type, &typmod, &collation);
	return psprintf("CAST(CAST(k[%d] AS %s) AS %s)", n, old_type,
					fill_type_name(type, typmod));
}

/* The columns of the query in read_key(). */
enum
{
	KEY_NAME,
	KEY_TYPE
};

static void
read_key(const Batch *batch, Kept *kept)
{
	List *rows = store_query(
		"SELECT c.name, c.type"
		" FROM schemaevo._kept_entries, unnest(key_columns, key_types) AS c (name, type)"
		" WHERE id = $1::bigint",
		1, store_id_text(batch->seam->source_kept_id));
	ListCell *cell;

	foreach(cell, rows)
	{
		char **row = lfirst(cell);
		const char *value =
			key_value(batch, kept, foreach_current_index(cell) + 1,
					  row[KEY_NAME], row[KEY_TYPE]);

		kept->key_values = lappend(kept->key_values, pstrdup(value));
		kept->key_names = lappend(kept->key_names, names_quote(row[KEY_NAME]));
	}
}

/* The columns of the query in check_keys_stand(). */
enum
{
	CONVERTED_COLUMN,
	CONVERTED_KEPT_ID
};

/* The casts of key_value() repeat a narrowing, but no other conversion. */
static void
check_keys_stand(const Seam *seam)
{
	List *rows = store_query(
		"SELECT other.live_column, other.id"
		" FROM schemaevo._key_conversions($1::bigint) AS other"
		" WHERE NOT EXISTS ("
		"     SELECT FROM schemaevo._change"
		"     WHERE id = other.change_id AND change_class = 'narrow_type')"
		" ORDER BY other.id DESC LIMIT 1",
		1, store_id_text(seam->source_kept_id));
	char **row = rows != NIL ? linitial(rows) : NULL;

	if (row != NULL)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg(
				"the kept values of seam %lld are matched to rows by column \"%s\", which has been converted",
				(long long) seam->id, row[CONVERTED_COLUMN]),
			errhint(
				"Restore its values first, with schemaevo.restore(%s), or read them with schemaevo.kept_rows(%lld).",
				row[CONVERTED_KEPT_ID], (long long) seam->source_kept_id));
}

/* The columns of the query in read_kept(). */
enum
{
	ENTRY_IS_KEYED,
	ENTRY_OLD_TYPE,
	ENTRY_NEW_TYPE
};

static Kept *
read_kept(const Batch *batch)
{
	char *id = store_id_text(batch->seam->source_kept_id);
	Kept *kept = palloc0(sizeof(Kept));
	List *rows = store_query(
		"SELECT is_keyed, old_type, new_type FROM schemaevo._kept_entries"
		" WHERE id = $1::bigint FOR KEY SHARE",
		1, id);
	char **row;

	/* Without the lock, a purge could pass for the end of the values. */
	if (rows == NIL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the source of seam %lld has been purged",
					   (long long) batch->seam->id));
	check_keys_stand(batch->seam);
	row = linitial(rows);
	kept->is_keyed = row[ENTRY_IS_KEYED][0] == 't';
	kept->old_value = batch->backfill->expression ?
						  psprintf("CAST(o AS %s)", row[ENTRY_OLD_TYPE]) :
						  "o";

	if (batch->seam->holds == HOLDS_KEPT)
	{
		check_can_differ(batch, row[ENTRY_NEW_TYPE]);
		kept->narrowed = psprintf(
			"CAST(COALESCE(CAST(n AS %s), CAST(CAST(o AS %s) AS %s)) AS %s)",
			row[ENTRY_NEW_TYPE], row[ENTRY_OLD_TYPE], row[ENTRY_NEW_TYPE],
			batch->type);
	}
	read_key(batch, kept);
	return kept;
}

static void
join_by_key(const Batch *batch, const Kept *kept, Rows *rows)
{
	char *columns = "";
	char *test = "true";

	for (int n = 0; n < list_length(kept->key_names); n++)
	{
		columns = psprintf("%s, %s AS schemaevo_key%d", columns,
						   (char *) list_nth(kept->key_values, n), n);
		test = psprintf("%s AND %s.%s = schemaevo_key%d", test, batch->alias,
						(char *) list_nth(kept->key_names, n), n);
	}
	if (kept->narrowed != NULL)
	{
		columns =
			psprintf("%s, %s AS schemaevo_narrowed", columns, kept->narrowed);
		test =
			psprintf("%s AND %s", test,
					 fill_same(psprintf("%s.%s", batch->alias, batch->column),
							   "schemaevo_narrowed"));
	}
	rows->from =
		psprintf("(SELECT %s AS old_value%s FROM " KEPT_ROWS ") AS schemaevo",
				 kept->old_value, columns);
	rows->where = test;
}

/* Returns SQL for the list's values as one text, which every type has. */
static char *
image_of(List *values)
{
	char *list = "''";
	ListCell *cell;

	foreach(cell, values)
		list = psprintf("%s, %s", list, (char *) lfirst(cell));
	return psprintf("CAST(ROW(%s) AS pg_catalog.text) COLLATE pg_catalog.\"C\"",
					list);
}

/*
 * Without a key, a row is known by all its values, as text since not every type
 * has equality. Rows that are alike in all of them are paired off by number.
 *
 * This is a query for "columns" of the kept "values" and their rows, which it
 * looks for "among" those of the table.
 */
static char *
match_rows(const Batch *batch, const Kept *kept, const char *columns,
		   const char *values, const char *among)
{
	List *live = list_copy(kept->key_names);
	List *saved = list_copy(kept->key_values);

	if (kept->narrowed != NULL)
	{
		live = lappend(live, pstrdup(batch->column));
		saved = lappend(saved, pstrdup(kept->narrowed));
	}
	return psprintf(
		"WITH schemaevo_saved AS MATERIALIZED (SELECT %s AS image, %s FROM %s),"
		" schemaevo_live AS ("
		"    SELECT tableoid AS schemaevo_leaf, ctid AS schemaevo_address,"
		"           %s AS image"
		"    FROM %s AS %s WHERE %s AND %s AND %s)"
		" SELECT *"
		" FROM (SELECT *, pg_catalog.row_number() OVER (PARTITION BY image) AS n"
		"       FROM schemaevo_live"
		"       WHERE image IN (SELECT image FROM schemaevo_saved)) AS l"
		" JOIN (SELECT *, pg_catalog.row_number() OVER (PARTITION BY image) AS n"
		"       FROM schemaevo_saved) AS s USING (image, n)",
		image_of(saved), columns, values, image_of(live),
		batch->seam->table_name, batch->alias, batch->unfilled, batch->fillable,
		among);
}

static char *
match_batch(const Batch *batch, const Kept *kept, const char *among)
{
	return psprintf("(SELECT schemaevo_leaf, schemaevo_address, old_value"
					" FROM (%s) AS matched) AS schemaevo",
					match_rows(batch, kept,
							   psprintf("%s AS old_value", kept->old_value),
							   KEPT_ROWS, among));
}

/* A test for just the rows of these values, or "true" if any has moved. */
static const char *
locate_rows(const Batch *batch, const Kept *kept, const char *values,
			int64 after, int64 last)
{
	Pairs *pairs = batch->backfill->pairs;
	Oid type = TEXTOID;
	Datum argument = CStringGetTextDatum(values);
	char *among;
	int64 count;

	pairs_find(
		pairs, batch->seam, after,
		psprintf("SELECT ordinal, schemaevo_leaf, schemaevo_address"
				 " FROM (%s) AS matched ORDER BY ordinal",
				 match_rows(batch, kept, "ordinal", PAIRS_VALUES, "true")));
	among = pairs_test(pairs, batch->alias, after, last, &count);

	fill_set("enable_seqscan", "off");
	if (SPI_execute_with_args(
			psprintf("SELECT FROM %s", match_batch(batch, kept, among)), 1,
			&type, &argument, NULL, false, 0) < 0)
		elog(ERROR, "could not check the addresses of kept values");
	return (int64) SPI_processed >= count ? among : "true";
}

static void
join_by_row(const Batch *batch, const Kept *kept, Rows *rows, int64 after,
			int64 last)
{
	const char *among = "true";

	/* The planner cannot know how many values there are, and guesses few. */
	fill_set("enable_nestloop", "off");
	if (last <= after)
		among = "false";
	else if (batch->backfill->rows_total > batch->size)
		among = locate_rows(batch, kept, rows->argument, after, last);

	rows->from = match_batch(batch, kept, among);
	rows->where = psprintf(
		"%s AND %s.tableoid = schemaevo_leaf AND %s.ctid = schemaevo_address",
		among, batch->alias, batch->alias);
}

/*
 * Whether an unfilled row, with a verdict from VERDICT_DOUBTFUL to "last", has
 * a kept value. With "or_lost", also whether one could be the row of a value
 * that no row has the key of: that row was either deleted, or given another
 * key.
 */
static bool
has_rows_left(const Batch *batch, const Kept *kept, Verdict last, bool or_lost)
{
	const char *table = batch->seam->table_name;
	char *key = image_of(kept->key_names);
	List *saved = kept->narrowed ? list_make1(pstrdup(kept->narrowed)) : NIL;
	List *live = kept->narrowed ? list_make1(pstrdup(batch->column)) : NIL;
	bool found;

	fill_enter(batch, true);
	fill_set("enable_nestloop", "off");
	pairs_query_values(
		batch->seam,
		psprintf(
			"WITH schemaevo_saved (key, held) AS MATERIALIZED ("
			"    SELECT %s, %s FROM " PAIRS_VALUES "),"
			" schemaevo_unfilled (key, held) AS MATERIALIZED ("
			"    SELECT %s, %s FROM %s AS %s WHERE %s AND %s),"
			" schemaevo_lost AS ("
			"    SELECT key FROM schemaevo_saved EXCEPT ALL SELECT %s FROM %s)"
			" SELECT EXISTS (SELECT FROM schemaevo_saved"
			"                JOIN schemaevo_unfilled USING (key, held))"
			"     OR %s AND EXISTS ("
			"         SELECT held FROM schemaevo_saved JOIN schemaevo_lost USING (key)"
			"         INTERSECT SELECT held FROM schemaevo_unfilled)",
			image_of(kept->key_values), image_of(saved), key, image_of(live),
			table, batch->alias, batch->unfilled,
			verdict_test(batch, VERDICT_DOUBTFUL, last), key, table,
			or_lost ? "true" : "false"));
	found = fill_result(1);
	fill_leave();
	return found;
}

/* Whether a kept value belongs to a row that is in doubt. */
bool
derive_has_doubt(const Batch *batch)
{
	return has_rows_left(batch, read_kept(batch), VERDICT_DOUBTFUL, false);
}

/* Returns a FROM item, after a comma, that lets the caller's SQL be parsed. */
char *
derive_stub(const Batch *batch)
{
	return psprintf(
		", (SELECT %s AS old_value FROM CAST(NULL AS pg_catalog.text) AS o)"
		" AS schemaevo",
		read_kept(batch)->old_value);
}

/* The columns that read_values() returns. */
enum
{
	VALUES_JSON,
	VALUES_LAST_ORDINAL,
	VALUES_COUNT
};

/*
 * The values with ordinals in (after, upto] as JSON, the last of their
 * ordinals, and their number. Large values make for a shorter batch.
 */
static char **
read_values(const Batch *batch, int64 after, int64 upto)
{
	return linitial(store_query(
		"SELECT coalesce(json_agg(json_build_object("
		"           'k', row_key, 'o', old_value, 'n', new_value)), '[]'),"
		"       coalesce(max(ordinal), $3::bigint), count(*)"
		" FROM (SELECT *, sum(octet_length(old_value)) OVER ("
		"           ORDER BY ordinal"
		"           ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS bytes"
		"       FROM schemaevo._source_values($1::bigint, $2::bigint, $3::bigint))"
		"      AS sized"
		" WHERE coalesce(bytes, 0) < 16 * 1024 * 1024",
		3, store_id_text(batch->seam->source_kept_id),
		psprintf(INT64_FORMAT, after), psprintf(INT64_FORMAT, upto)));
}

/* "reached" is the last ordinal used, and "goal" the last that there is. */
static void
start_or_resume(Position *position, int64 kept_id)
{
	char *walk = psprintf("kept " INT64_FORMAT, kept_id);

	if (position->walk == NULL || strcmp(position->walk, walk) != 0)
	{
		position->reached = list_make1("0");
		position->goal = NIL;
	}
	deferred_finish_entry(kept_id);
	if (position->goal == NIL)
		position->goal = list_make1(store_value(
			"SELECT last_ordinal FROM schemaevo._count_values($1::bigint)", 1,
			store_id_text(kept_id)));
	position->leaf = "";
	position->walk = walk;
}

/*
 * Fills the rows of the next batch of kept values, and advances the batch's
 * position.
 */
void
derive_step(Batch *batch)
{
	Position *position = &batch->position;
	Kept *kept = read_kept(batch);
	Rows rows = {0};
	char **values;
	int64 after;
	int64 last;
	int64 count;

	Assert(fill_derives(batch->backfill, batch->seam));
	start_or_resume(position, batch->seam->source_kept_id);
	after = store_text_id(linitial(position->reached));
	values = read_values(batch, after, after + batch->size);
	last = store_text_id(values[VALUES_LAST_ORDINAL]);
	count = store_text_id(values[VALUES_COUNT]);
	rows.argument = values[VALUES_JSON];

	fill_enter(batch, true);
	if (kept->is_keyed)
		join_by_key(batch, kept, &rows);
	else
		join_by_row(batch, kept, &rows, after, count > 0 ? last : after);
	rows.where = psprintf("%s AND %s AND %s AND %s", rows.where,
						  batch->unfilled, batch->fillable, batch->wanted);
	write_rows(batch, &rows);
	fill_leave();

	batch->finished = after >= store_text_id(linitial(position->goal));
	position->reached = list_make1(values[VALUES_LAST_ORDINAL]);
	if (count == 0)
		position->reached = list_make1(store_value(
			"SELECT coalesce(schemaevo._next_ordinal($1::bigint, $2::bigint) - 1, $2::bigint)",
			2, store_id_text(batch->seam->source_kept_id),
			values[VALUES_LAST_ORDINAL]));
	position->rows_seen += count;
	batch->values_unused = Max(0, count - batch->rows_written);

	/* No batch can tell whether the predicate is why a value went unused. */
	if (batch->finished && batch->seam->rows_filled < position->rows_seen &&
		has_rows_left(batch, kept, VERDICT_OLD, true))
	{
		batch->leaves_unwanted = batch->backfill->predicate != NULL;
		batch->leaves_doubt = batch->backfill->predicate == NULL;
	}
}
