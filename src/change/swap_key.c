/*
 * swap_key.c
 *	  Follows a primary key that is dropped, and added again just as it was.
 *
 * Within one statement that is simply no change. If a later statement of the
 * query string seems to add the key, the drop is set aside as an AbsentKey, and
 * the addition that matches it is no change either.
 *
 * That is only a guess. The drop is a change after all, to be judged and logged
 * late, once a statement does something that needs the key or alters what it
 * means, or if the commit comes first.
 *
 * As in swap.c, nothing is overwritten, and explain() runs the same code.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_depend.h"
#include "nodes/makefuncs.h"
#include "utils/lsyscache.h"

#include "util/compat.h"
#include "util/names.h"
#include "catalog/overlay.h"
#include "change/swap_key.h"

/* The shape of a table's key. It has no columns if there is none. */
static KeyShape
present_shape(const Table *table)
{
	KeyShape shape = {0};
	TableConstraint *key;
	char *name;
	ListCell *cell;

	if (table_key(table, &name) == NIL)
		return shape;
	key = table_constraint(table, name);
	shape = (KeyShape){list_copy(key->attnums), NIL, key->is_deferrable,
					   key->is_deferred, key->has_period};
	foreach(cell, cascade_dependencies(ConstraintRelationId, key->oid))
	{
		Form_pg_depend row = lfirst(cell);

		if (row->deptype == DEPENDENCY_AUTO && row->refobjsubid > 0 &&
			!list_member_int(key->attnums, row->refobjsubid))
			shape.included = lappend_int(shape.included, row->refobjsubid);
	}
	return shape;
}

/* The shape of the index that a constraint would have, or NULL if not known. */
static IndexShape *
index_of(const Table *table, const Constraint *written)
{
	Oid index;

	if (written->indexname == NULL)
		return index_shape_on(table, names_from_nodes(written->keys),
							  names_from_nodes(written->including));
	index = current_catalog->find_relation(
		makeRangeVar(table->schema, written->indexname, -1));
	return OidIsValid(index) ? current_catalog->index_shape(index) : NULL;
}

static KeyShape
written_shape(const IndexShape *index, const Constraint *written)
{
	KeyShape shape = {NIL, NIL, written->deferrable, written->initdeferred,
					  compat_without_overlaps(written)};
	ListCell *cell;

	foreach(cell, index ? index->columns : NIL)
	{
		int attnum = ((IndexColumn *) lfirst(cell))->attnum;

		if (foreach_current_index(cell) < index->key_count)
			shape.columns = lappend_int(shape.columns, attnum);
		else if (!list_member_int(shape.columns, attnum))
			shape.included = lappend_int(shape.included, attnum);
	}
	return shape;
}

static bool
is_same_shape(KeyShape a, KeyShape b)
{
	return equal(a.columns, b.columns) &&
		   list_difference_int(a.included, b.included) == NIL &&
		   list_difference_int(b.included, a.included) == NIL &&
		   a.is_deferrable == b.is_deferrable &&
		   a.is_deferred == b.is_deferred && a.has_period == b.has_period;
}

/* The clause by which a statement adds a key over existing columns, or NULL. */
static const Constraint *
added_key(const Node *statement)
{
	ListCell *cell;

	if (!IsA(statement, AlterTableStmt))
		return NULL;
	foreach(cell, ((const AlterTableStmt *) statement)->cmds)
	{
		const AlterTableCmd *cmd = lfirst(cell);

		if (cmd->subtype == AT_AddConstraint &&
			castNode(Constraint, cmd->def)->contype == CONSTR_PRIMARY)
			return (const Constraint *) cmd->def;
	}
	return NULL;
}

/* With ONLY, the partitions would stay without their keys. */
static bool
reaches_all(const Node *statement, const Change *drop)
{
	return list_length(drop->reached) == 1 ||
		   capture_recurses((const AlterTableStmt *) statement);
}

/* Whether a statement, which is about to run, adds a key of some shape. */
static bool
adds_again(const Node *statement, const Change *drop, KeyShape shape)
{
	const Constraint *written = added_key(statement);

	return written != NULL && reaches_all(statement, drop) &&
		   is_same_shape(
			   shape, written_shape(index_of(drop->table, written), written));
}

static bool
reaches(const Change *change, Oid relid)
{
	ListCell *cell;

	foreach(cell, change->reached)
		if (((Table *) lfirst(cell))->relid == relid)
			return true;
	return false;
}

/* The capture's change of some operation to the key of the table it names. */
static Change *
key_change(const Capture *capture, ChangeOperation operation)
{
	Change *change = capture->table ? capture_find(capture, operation,
												   capture->table, NULL) :
									  NULL;
	ListCell *cell;

	/* A new column of an old one's name makes another key. */
	foreach(cell, change ? change->old_key : NIL)
		if (capture_find(capture, OP_DROP_COLUMN, change->table, lfirst(cell)))
			return NULL;
	return change;
}

/* Take out of a capture the replacement of a key by the same one. */
void
swap_key_excuse(Capture *capture)
{
	Change *change = key_change(capture, OP_REPLACE_KEY);

	if (change != NULL &&
		adds_again(capture->statement, change, present_shape(change->table)))
		capture->changes = list_delete_ptr(capture->changes, change);
}

/* Whether a block has "PRIMARY KEY (columns)" in it. */
static bool
block_adds_key(const DoStmt *stmt, List *columns)
{
	Tokens *tokens = swap_block_tokens(stmt);

	for (int i = 0; i + 2 * list_length(columns) + 2 < tokens->count; i++)
	{
		bool matches = tokens_is(tokens, i, "primary") &&
					   tokens_is(tokens, i + 1, "key") &&
					   tokens_is(tokens, i + 2 * list_length(columns) + 2, ")");
		ListCell *cell;

		foreach(cell, matches ? columns : NIL)
			matches &= tokens_is_name(
				tokens, i + 3 + 2 * foreach_current_index(cell), lfirst(cell));
		if (matches)
			return true;
	}
	return false;
}

/*
 * A subscriber keeps its key throughout. So it would refuse a duplicate that
 * the source inserts while it has none, and removes again.
 */
static bool
is_published(List *tables)
{
	List *publications = publication_list();
	ListCell *cell;
	ListCell *next;

	foreach(cell, tables)
		foreach(next, publications)
			if (publication_carries(lfirst(next), lfirst(cell), NULL))
				return true;
	return false;
}

/* Whether the next key that some raw statements add seems to be the same. */
static bool
is_added_later(const Change *drop, List *ahead)
{
	bool sends_rows = is_published(drop->reached);
	ListCell *cell;

	foreach(cell, ahead)
	{
		const Node *raw = lfirst(cell);
		const Constraint *written = added_key(raw);

		/* Its index may be yet to come. */
		if (written != NULL &&
			swap_may_name(((const AlterTableStmt *) raw)->relation,
						  drop->table))
			return index_of(drop->table, written) == NULL ||
				   adds_again(raw, drop, present_shape(drop->table));
		if (sends_rows && !IsA(raw, AlterTableStmt) && !IsA(raw, IndexStmt))
			return false;
		if (IsA(raw, DoStmt) &&
			block_adds_key((const DoStmt *) raw, drop->old_key))
			return true;
	}
	return false;
}

/*
 * Whether a statement drops a key in a way that could be set aside. One that
 * has an approval is the change that was approved.
 */
bool
swap_key_may_leave(const Capture *capture)
{
	Change *drop = key_change(capture, OP_DROP_KEY);

	return drop != NULL && drop->proposal_id == 0 && !drop->table->in_vault;
}

/* The items of the lists that say what has become of a key point to it. */
static bool
is_marked(const Earlier *earlier, EarlierList list, const AbsentKey *key)
{
	List *marks = earlier_items(earlier, list);

	for (int i = list_length(marks) - 1; i >= 0; i--)
		if (*(const AbsentKey **) list_nth(marks, i) == key)
			return true;
	return false;
}

static void
mark(Earlier *earlier, EarlierList list, const AbsentKey *key)
{
	if (!is_marked(earlier, list, key))
		*(const AbsentKey **) earlier_push_item(earlier, list,
												sizeof(AbsentKey *)) = key;
}

/* The unsettled AbsentKeys of one table or, with InvalidOid, of all. */
static List *
absent_keys(const Earlier *earlier, Oid relid)
{
	List *dropped = earlier_items(earlier, EARLIER_KEYS_DROPPED);
	int count = list_length(dropped) -
				list_length(earlier_items(earlier, EARLIER_KEYS_SETTLED));
	List *keys = NIL;

	for (int i = list_length(dropped) - 1; i >= 0 && list_length(keys) < count;
		 i--)
	{
		AbsentKey *key = list_nth(dropped, i);

		if ((!OidIsValid(relid) || reaches(key->drop, relid)) &&
			!is_marked(earlier, EARLIER_KEYS_SETTLED, key))
			keys = lcons(key, keys);
	}
	return keys;
}

/* Whether an addition gives the key back, to each table that has lost it. */
static bool
is_return(const Earlier *earlier, const Capture *capture, const Change *add,
		  const AbsentKey *key)
{
	ListCell *cell;

	foreach(cell, key->drop->reached)
		if (!reaches(add, ((Table *) lfirst(cell))->relid))
			return false;
	return add->table->relid == key->drop->table->relid &&
		   !is_marked(earlier, EARLIER_KEYS_UPDATED, key) &&
		   adds_again(capture->statement, key->drop, key->shape);
}

/*
 * Take out of a judged capture the addition of a key that is absent, or the
 * drop of one that the raw statements "ahead" seem to add again. Call it once
 * no key is left that swap_key_spoiled_by() finds.
 */
KeyMove
swap_key_take_move(const Earlier *earlier, Capture *capture, List *ahead)
{
	Change *add = key_change(capture, OP_ADD_KEY);
	Change *drop = key_change(capture, OP_DROP_KEY);
	List *absent = add ? absent_keys(earlier, add->table->relid) : NIL;
	KeyMove move = {0};

	if (absent != NIL && is_return(earlier, capture, add, linitial(absent)))
	{
		move.returned = linitial(absent);
		capture->changes = list_delete_ptr(capture->changes, add);
	}
	else if (swap_key_may_leave(capture) && is_added_later(drop, ahead))
	{
		move.drop = drop;
		capture->changes = list_delete_ptr(capture->changes, drop);
	}
	return move;
}

/*
 * Note such a move, by a statement that is about to run. For a drop, returns
 * the AbsentKey, whose cause is for the caller to set. Otherwise returns NULL.
 */
AbsentKey *
swap_key_note_move(Earlier *earlier, KeyMove move)
{
	MemoryContext old;
	AbsentKey *key;
	Table *table;

	if (move.returned != NULL)
		mark(earlier, EARLIER_KEYS_SETTLED, move.returned);
	if (move.drop == NULL)
		return NULL;

	old = MemoryContextSwitchTo(earlier_context(earlier));
	table = table_get(move.drop->table->relid);
	key = earlier_push_item(earlier, EARLIER_KEYS_DROPPED, sizeof(AbsentKey));
	key->shape = present_shape(table);
	key->drop = change_make(CLASS_CHANGE_KEY, OP_DROP_KEY, table, NULL);
	key->drop->reached = table_with_partitions(table);
	key->drop->old_key = table_key(table, NULL);
	key->drop->action = key->drop->deferred_action = move.drop->action;
	key->drop->approvers = move.drop->approvers;
	MemoryContextSwitchTo(old);
	return key;
}

/* Note an UPDATE that sets a column, of a table or of those that inherit it. */
void
swap_key_note_update(Earlier *earlier, const Table *table, const char *column)
{
	ListCell *cell;

	foreach(cell, absent_keys(earlier, InvalidOid))
	{
		AbsentKey *key = lfirst(cell);
		ListCell *next;

		if (names_contain(key->drop->old_key, column))
			foreach(next, table_tree(unconstify(Table *, table)))
				if (reaches(key->drop, ((Table *) lfirst(next))->relid))
					mark(earlier, EARLIER_KEYS_UPDATED, key);
	}
}

/*
 * The same for the columns that a plan has set. Every query comes here, and
 * returns at once unless its transaction has set a drop aside.
 */
void
swap_key_note_plan(const PlannedStmt *plan)
{
	Earlier *earlier = earlier_in_transaction();
	ListCell *cell;

	if (earlier_items(earlier, EARLIER_KEYS_DROPPED) == NIL)
		return;
	foreach(cell, compat_plan_permissions(plan))
	{
		const CompatPermission *needed = lfirst(cell);
		int member = -1;

		while ((member = bms_next_member(needed->updatedCols, member)) >= 0)
			swap_key_note_update(
				earlier, table_get(needed->relid),
				get_attname(
					needed->relid,
					(AttrNumber) (member + FirstLowInvalidHeapAttributeNumber),
					false));
	}
}

/*
 * Whether a change comes to the same without a key as with it. Values are kept
 * by their rows' keys, so one that keeps any does not.
 */
static bool
needs_no_key(const Change *change, const AbsentKey *key)
{
	if (change->operation == OP_DROP_NOT_NULL ||
		change->operation == OP_SET_COLLATION ||
		change->operation == OP_RENAME_COLUMN)
		return !names_contain(key->drop->old_key, change->column);
	return change->cls == CLASS_ADD_COLUMN ||
		   change->cls == CLASS_ADD_COLUMN_DEFAULT ||
		   change->cls == CLASS_WIDEN_TYPE ||
		   change->cls == CLASS_TIGHTEN_CONSTRAINT ||
		   change->cls == CLASS_RELAX_CONSTRAINT ||
		   change->cls == CLASS_LONG_LOCK;
}

/* The AbsentKeys that can't come back as no change once a statement has run. */
List *
swap_key_spoiled_by(const Earlier *earlier, const Capture *capture)
{
	List *spoiled = NIL;
	ListCell *cell;
	ListCell *table;
	ListCell *absent;

	if (earlier_items(earlier, EARLIER_KEYS_DROPPED) == NIL)
		return NIL;
	foreach(cell, capture->changes)
	{
		const Change *change = lfirst(cell);

		foreach(table, change->reached)
			foreach(absent,
					absent_keys(earlier, ((Table *) lfirst(table))->relid))
				if (change->operation == OP_ADD_KEY ?
						!is_return(earlier, capture, change, lfirst(absent)) :
						!needs_no_key(change, lfirst(absent)))
					spoiled = list_append_unique_ptr(spoiled, lfirst(absent));
	}
	return spoiled;
}

/* The AbsentKeys that are still away as the transaction ends. */
List *
swap_key_missing(const Earlier *earlier)
{
	return absent_keys(earlier, InvalidOid);
}

/*
 * Stop waiting for a key, and return its drop as the change that it has proved
 * to be. NULL if the table has gone without being judged, as a new one can.
 */
Change *
swap_key_give_up(Earlier *earlier, AbsentKey *key)
{
	Change *drop = palloc(sizeof(Change));

	mark(earlier, EARLIER_KEYS_SETTLED, key);
	*drop = *key->drop;
	return table_get(drop->table->relid) != NULL ? drop : NULL;
}
