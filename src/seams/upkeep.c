/*
 * upkeep.c
 *	  Opens seams for the changes that leave a gap, and keeps them true as
 *	  later changes rename, retype or drop what they refer to.
 *
 * A plain ADD COLUMN runs no query here.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "utils/rel.h"

#include "util/compat.h"
#include "util/settings.h"
#include "util/store.h"
#include "catalog/table.h"
#include "record/record.h"
#include "seams/mark.h"
#include "seams/survey.h"
#include "seams/upkeep.h"

static Seam *
make_seam(const Change *change, int64 table_id, const char *cause)
{
	Seam *seam = palloc0(sizeof(Seam));

	seam->table_id = table_id;
	seam->change_id = change->id;
	seam->cause = cause;
	return seam;
}

static void
set_holds(Seam *seam, const char *stand_in)
{
	seam->holds = stand_in ? HOLDS_STAND_IN : HOLDS_NULL;
	seam->stand_in = stand_in;
}

/* The columns of the query in inherit_gap(). */
enum
{
	GAP_STAND_IN,
	GAP_KEY_COLUMN,
	GAP_KEY_BOUND,
	GAP_KEY_DESCENDS,
	GAP_OLD_ROWS,
	GAP_IS_UNKNOWN
};

/*
 * A mapping copies the old column's gap along with its values. That column is
 * dropped by this statement, or was retired earlier in the transaction.
 */
static void
inherit_gap(Seam *seam, const Change *add, bool not_null)
{
	List *rows = store_query(
		"SELECT s.stand_in, s.key_column, s.key_bound, s.key_descends,"
		"       s.old_rows, s.holds = 'unknown'"
		" FROM schemaevo._seam AS s"
		" WHERE s.table_id = $1::bigint AND s.column_name = $2"
		"   AND s.status = 'open' AND s.cause = 'add_column'"
		"   AND (s.hidden_by IS NULL OR s.hidden_by IN ("
		"       SELECT kept_id FROM schemaevo._seam_source"
		"       WHERE table_id = s.table_id"
		"         AND transaction_id = pg_current_xact_id()"
		"         AND transaction_start = transaction_timestamp()))"
		" ORDER BY s.id DESC LIMIT 1",
		2, store_id_text(seam->table_id), add->mapped_from);
	Change copy = *add;
	char **row;

	seam->holds = HOLDS_OWN;
	seam->reason = psprintf("copied from column \"%s\"", add->mapped_from);
	if (rows == NIL)
		return;

	row = linitial(rows);
	seam->reason = psprintf("%s, gap included", seam->reason);
	set_holds(seam, row[GAP_STAND_IN]);

	/* The copying wrote the old rows and the later ones alike. */
	seam->mark = MARK_UNUSABLE;
	seam->key_column = row[GAP_KEY_COLUMN];
	seam->key_bound = store_text_id(row[GAP_KEY_BOUND]);
	seam->key_descends =
		row[GAP_KEY_DESCENDS] != NULL && row[GAP_KEY_DESCENDS][0] == 't';
	seam->old_rows = store_text_id(row[GAP_OLD_ROWS]);

	/* Where a NULL could not be copied, the row got the new default. */
	copy.old_type = copy.new_type;
	copy.using_sql = NULL;
	if (row[GAP_IS_UNKNOWN][0] == 't' ||
		(not_null && seam->holds == HOLDS_NULL))
		seam->holds = HOLDS_UNKNOWN;
	else
		seams_convert(seam, &copy);
}

/*
 * "sibling" is the seam of another column that this statement added to the
 * table, if there is one, and has found its rows and its key already.
 */
static Seam *
seam_for_column(const Change *add, int64 table_id, const Seam *sibling)
{
	Seam *seam = make_seam(add, table_id, "add_column");
	Relation root = table_open(add->table->relid, NoLock);
	List *leaves = survey_leaves(add->table->relid, AccessShareLock);

	seam->column = add->column;
	seam->type = add->new_type;
	seam->old_rows = sibling ? sibling->old_rows : survey_rows(leaves);
	if (add->mapped_from != NULL)
		inherit_gap(seam, add, table_column(add->table, add->column)->not_null);
	else
	{
		seam->mark = mark_take(add->table->relid, add->column);
		survey_column(seam, root, leaves, add->cls == CLASS_ADD_COLUMN_DEFAULT);
		if (seam->holds == HOLDS_OWN)
			seam->reason = "computed for every row when it was added";
		else if (sibling == NULL)
			survey_key(seam, root, leaves);
		else
		{
			seam->key_column = sibling->key_column;
			seam->key_bound = sibling->key_bound;
			seam->key_descends = sibling->key_descends;
		}
	}
	table_close(root, NoLock);
	return seam;
}

/* However many statements a transaction takes to change a key, one will do. */
static void
open_for_key(const Change *change, int64 table_id)
{
	Seam *seam = make_seam(change, table_id, "change_key");

	if (store_query("SELECT id FROM schemaevo._seam"
					" WHERE table_id = $1::bigint AND column_name IS NULL"
					"   AND status = 'open'"
					"   AND transaction_id = pg_current_xact_id()"
					"   AND transaction_start = transaction_timestamp()",
					1, store_id_text(table_id)) != NIL)
		return;
	seam->holds = HOLDS_ANY;
	seam->old_rows =
		survey_rows(survey_leaves(change->table->relid, AccessShareLock));
	seam_insert(seam);
}

/*
 * A conversion opens none: its new values are what was asked for, and filling
 * from the kept ones would undo it.
 */
static void
open_for_narrowing(const Change *change, int64 table_id)
{
	Seam *seam = make_seam(change, table_id, "narrow_type");

	seam->column = change->column;
	seam->type = change->new_type;
	seam->holds = HOLDS_KEPT;
	seam->values_id = change->kept_id;
	seam->mark = mark_take(change->table->relid, change->column);
	seam->old_rows = store_text_id(store_value(
		"SELECT altered_count FROM schemaevo._kept_entries WHERE id = $1::bigint",
		1, store_id_text(change->kept_id)));
	if (seam->old_rows > 0)
		seam_insert(seam);
}

/* The seams that knew their rows by this column fall back on the values. */
static void
forget_key(int64 table_id, const char *column)
{
	store_query("UPDATE schemaevo._seam"
				" SET key_column = NULL, key_bound = NULL, key_descends = NULL"
				" WHERE table_id = $1::bigint AND key_column = $2",
				2, store_id_text(table_id), column);
}

static void
after_drop(const Change *change, int64 table_id)
{
	forget_key(table_id, change->column);
	store_query("WITH hidden AS ("
				"    UPDATE schemaevo._seam SET hidden_by = $3::bigint"
				"    WHERE table_id = $1::bigint AND column_name = $2"
				"      AND hidden_by IS NULL AND $3 IS NOT NULL),"
				" gone AS ("
				"    DELETE FROM schemaevo._seam"
				"    WHERE table_id = $1::bigint AND column_name = $2"
				"      AND hidden_by IS NULL AND $3 IS NULL),"
				" dropped_again AS ("
				"    UPDATE schemaevo._seam_source"
				"    SET restored_as = NULL, kept_id = $3::bigint"
				"    WHERE table_id = $1::bigint AND restored_as = $2)"
				" INSERT INTO schemaevo._seam_source"
				"     (table_id, change_id, column_name, column_type, kept_id)"
				" VALUES ($1::bigint, $4::bigint, $2, $5, $3::bigint)",
				5, store_id_text(table_id), change->column,
				store_id_text(change->kept_id), store_id_text(change->id),
				change->old_type);
}

/* A column that a mapping has used up is no source for any other. */
static void
forget_source(const Change *add, int64 table_id)
{
	store_query("DELETE FROM schemaevo._seam_source"
				" WHERE table_id = $1::bigint AND column_name = $2"
				"   AND transaction_id = pg_current_xact_id()"
				"   AND transaction_start = transaction_timestamp()",
				2, store_id_text(table_id), add->mapped_from);
}

/* A retired column's seams are hidden, and get its name when it is restored. */
static void
column_renamed(int64 table_id, const char *old_name, const char *new_name,
			   bool by_user)
{
	if (!by_user)
		return;
	store_query(
		"WITH source AS ("
		"    UPDATE schemaevo._seam_source SET restored_as = $3"
		"    WHERE table_id = $1::bigint AND restored_as = $2)"
		" UPDATE schemaevo._seam"
		" SET column_name = CASE WHEN column_name = $2 AND hidden_by IS NULL"
		"                        THEN $3 ELSE column_name END,"
		"     key_column = CASE WHEN key_column = $2 THEN $3 ELSE key_column END"
		" WHERE table_id = $1::bigint AND $2 IN (column_name, key_column)",
		3, store_id_text(table_id), old_name, new_name);
}

/* The columns of the query in after_retype(). */
enum
{
	RETYPED_ID,
	RETYPED_STAND_IN,
	RETYPED_HOLDS_KEPT,
	RETYPED_MARK
};

/*
 * A narrowing's seam takes copied rows for its own. So once a rewrite has
 * copied them all, a new mark loses nothing, and tells the rows added later.
 */
static void
renew_mark(int64 seam_id, const char *mark, const Change *change)
{
	Seam seam = {.relid = change->table->relid,
				 .cause = "narrow_type",
				 .column = change->column,
				 .mark = mark};
	Relation root = table_open(seam.relid, NoLock);

	if (root->rd_rel->relkind == RELKIND_RELATION &&
		!root->rd_rel->relhassubclass && compat_file_is_new(root) &&
		!mark_is_of_file(mark_read(&seam), root))
		mark_replace(seam_id, mark_take(seam.relid, seam.column));
	table_close(root, NoLock);
}

static void
after_retype(const Change *change, int64 table_id)
{
	List *rows = store_query(
		"SELECT id, stand_in, holds = 'kept', mark"
		" FROM schemaevo._seam LEFT JOIN schemaevo._seam_mark ON seam_id = id"
		" WHERE table_id = $1::bigint AND column_name = $2"
		"   AND status = 'open' AND hidden_by IS NULL"
		"   AND holds IN ('null', 'stand_in', 'kept')",
		2, store_id_text(table_id), change->column);
	ListCell *cell;

	foreach(cell, rows)
	{
		char **row = lfirst(cell);
		Seam seam = {0};

		if (row[RETYPED_HOLDS_KEPT][0] == 't')
		{
			seam.holds = change->using_sql ? HOLDS_UNKNOWN : HOLDS_KEPT;
			renew_mark(store_text_id(row[RETYPED_ID]), row[RETYPED_MARK],
					   change);
		}
		else
		{
			set_holds(&seam, row[RETYPED_STAND_IN]);
			seams_convert(&seam, change);
		}
		store_query("UPDATE schemaevo._seam SET holds = $3, stand_in = $4"
					" WHERE table_id = $1::bigint AND id = $2::bigint",
					4, store_id_text(table_id), row[RETYPED_ID],
					seam_holds_name(seam.holds), seam.stand_in);
	}

	if (change->cls == CLASS_CONVERT_TYPE)
		forget_key(table_id, change->column);
	else if (change->cls == CLASS_NARROW_TYPE && change->kept_id != 0)
		open_for_narrowing(change, table_id);
}

static void
label_renamed(Oid type, const char *old_name, const char *new_name)
{
	List *uses = table_columns_storing(type);
	ListCell *cell;

	foreach(cell, uses)
	{
		TableColumn *use = lfirst(cell);
		int64 table_id = record_find_table(use->table->qualified);

		if (table_id != 0)
			store_query("UPDATE schemaevo._seam SET stand_in = $4"
						" WHERE table_id = $1::bigint AND column_name = $2"
						"   AND stand_in = $3",
						4, store_id_text(table_id), use->column->name, old_name,
						new_name);
	}
}

static void
after_change(const Change *change, int64 table_id)
{
	if (change->operation == OP_DROP_COLUMN)
		after_drop(change, table_id);
	else if (change->operation == OP_ALTER_TYPE)
		after_retype(change, table_id);
	if (change->cls == CLASS_CHANGE_KEY)
		open_for_key(change, table_id);
}

/*
 * A drop's mapping has filled a column that an earlier statement added. Deletes
 * that column's seam, and returns the addition as if it had been mapped then.
 */
static Change *
add_again(const Change *drop)
{
	Change *add = change_make(CLASS_ADD_COLUMN, OP_ADD_COLUMN, drop->table,
							  drop->mapped_to);
	char *change_id =
		store_value("DELETE FROM schemaevo._seam"
					" WHERE table_id = $1::bigint AND column_name = $2"
					"   AND cause = 'add_column' AND hidden_by IS NULL"
					" RETURNING change_id",
					2, store_id_text(drop->table_id), drop->mapped_to);

	add->id = change_id ? store_text_id(change_id) : drop->id;
	add->table_id = drop->table_id;
	add->reached = drop->reached;
	add->new_type = table_column(drop->table, drop->mapped_to)->type.name;
	add->mapped_from = drop->column;
	return add;
}

/*
 * A statement can drop a column and add another of its name. So the new seams
 * are worked out while the old are still there, and stored once those are gone.
 */
static void
changes_logged(List *changes)
{
	List *adds = NIL;
	List *seams = NIL;
	const Seam *sibling = NULL;
	ListCell *cell;
	ListCell *seam_cell;

	foreach(cell, changes)
	{
		Change *change = lfirst(cell);
		int64 table_id = change->table_id;
		Seam *seam;

		if (change->mapped_to != NULL)
			change = add_again(change);
		if (change->operation != OP_ADD_COLUMN)
			continue;
		if (sibling != NULL && sibling->table_id != table_id)
			sibling = NULL;
		seam = seam_for_column(change, table_id, sibling);
		if (change->mapped_from == NULL && seam->holds != HOLDS_OWN)
			sibling = seam;
		adds = lappend(adds, change);
		seams = lappend(seams, seam);
	}

	foreach(cell, changes)
		after_change(lfirst(cell), ((Change *) lfirst(cell))->table_id);

	forboth(cell, adds, seam_cell, seams)
	{
		Change *add = lfirst(cell);
		Seam *seam = lfirst(seam_cell);

		if (add->mapped_from != NULL)
			forget_source(add, seam->table_id);
		seam_insert(seam);
	}
	CommandCounterIncrement();
}

/*
 * In the other modes the drop is a Change, which says whether the column was
 * kept. Left behind, its seams would pass to the next column of its name.
 */
static void
column_dropped(int64 table_id, const char *name)
{
	if (schemaevo_mode != MODE_OFF)
		return;
	forget_key(table_id, name);
	store_query("WITH source AS ("
				"    UPDATE schemaevo._seam_source SET restored_as = NULL"
				"    WHERE table_id = $1::bigint AND restored_as = $2)"
				" DELETE FROM schemaevo._seam"
				" WHERE table_id = $1::bigint AND column_name = $2"
				"   AND hidden_by IS NULL",
				2, store_id_text(table_id), name);
}

static void
table_dropped(int64 table_id)
{
	store_query("SELECT schemaevo._seams_table_dropped($1::bigint)", 1,
				store_id_text(table_id));
}

static void
table_renumbered(int64 old_id, int64 new_id, int64 since)
{
	store_query(
		"SELECT schemaevo._seams_table_renumbered($1::bigint, $2::bigint)", 2,
		store_id_text(old_id), store_id_text(new_id));
}

static void
entry_restored(int64 table_id, int64 kept_id, const char *column)
{
	ListCell *cell;

	store_query(
		"SELECT schemaevo._seams_entry_restored($1::bigint, $2::bigint, $3)", 3,
		store_id_text(table_id), store_id_text(kept_id), column);

	/* To a narrowing's seam, a restore's updates are as a rewrite's copies. */
	foreach(cell, store_query("SELECT id FROM schemaevo._seam"
							  " WHERE table_id = $1::bigint AND status = 'open'"
							  "   AND holds = 'kept'",
							  1, store_id_text(table_id)))
	{
		int64 id = store_text_id(((char **) lfirst(cell))[0]);

		mark_note_writer(id, GetCurrentTransactionId(), false);
		mark_note_subtransactions(id);
	}
}

const Listener seams_listener = {
	.changes_logged = changes_logged,
	.column_renamed = column_renamed,
	.column_dropped = column_dropped,
	.table_dropped = table_dropped,
	.table_renumbered = table_renumbered,
	.label_renamed = label_renamed,
	.entry_restored = entry_restored,
};
