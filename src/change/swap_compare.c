/*
 * swap_compare.c
 *	  The changes that readers of a name see when another table takes it over.
 *
 * Each has the class that ALTER TABLE would give it, and is about the old table
 * under its old name. None is carried out: they are only judged and logged.
 *
 * Builders often add a table's key after they have renamed it. So what the
 * successor merely lacks is left until the transaction ends.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "catalog/pg_constraint.h"

#include "util/names.h"
#include "catalog/overlay.h"
#include "change/swap.h"

static List *
live_columns(const Table *table)
{
	List *columns = table_columns(table);
	ListCell *cell;

	foreach(cell, columns)
		if (((Column *) lfirst(cell))->retired)
			columns = foreach_delete_current(columns, cell);
	return columns;
}

static List *
key_numbers(const Table *table)
{
	ListCell *cell;

	foreach(cell, current_catalog->constraints(table))
		if (((TableConstraint *) lfirst(cell))->type == CONSTRAINT_PRIMARY)
			return list_copy(((TableConstraint *) lfirst(cell))->attnums);
	return NIL;
}

static char
identity_of(const Table *table, List **columns)
{
	Oid index = InvalidOid;
	char kind = current_catalog->replica_identity(table, &index);

	*columns = kind == REPLICA_IDENTITY_INDEX && OidIsValid(index) ?
				   current_catalog->index_columns(index) :
				   NIL;
	return kind;
}

/* Fill in what a Departure has of its table, in the current memory context. */
void
swap_describe_table(Departure *departure, Oid relid)
{
	Table *table = table_get(relid);

	departure->table = table;
	departure->columns = live_columns(table);
	departure->key = key_numbers(table);
	departure->identity = identity_of(table, &departure->identity_columns);
}

/*
 * The first free one of some Columns that an old column may have become. Place
 * is a sign too, if "place" is not negative.
 */
static AttrNumber
guess_counterpart(const Column *old, int place, List *columns, List *taken)
{
	ListCell *cell;

	foreach(cell, columns)
	{
		Column *column = lfirst(cell);

		if ((place < 0 || place == foreach_current_index(cell)) &&
			!list_member_int(taken, column->attnum) &&
			strcmp(column->type.name, old->type.name) == 0)
			return column->attnum;
	}
	return InvalidAttrNumber;
}

/*
 * Complete a new Takeover. Columns are paired by name. Of those that are left,
 * two of one type may be one column renamed, as in a replace_column.
 */
void
swap_pair_columns(Takeover *takeover)
{
	List *old_columns = takeover->departure->columns;
	Table *successor = table_get(takeover->successor);
	List *columns = live_columns(successor);
	List *pairs = NIL;
	ListCell *cell;
	ListCell *pair;

	foreach(cell, old_columns)
	{
		Column *same = table_column(successor, ((Column *) lfirst(cell))->name);

		pairs = lappend_int(pairs, same && !same->retired ? same->attnum : 0);
	}
	for (int pass = 0; pass < 2; pass++)
		forboth(cell, old_columns, pair, pairs)
			if (lfirst_int(pair) == InvalidAttrNumber)
				lfirst_int(pair) = guess_counterpart(
					lfirst(cell),
					pass == 0 ? list_cell_number(pairs, pair) : -1, columns,
					pairs);

	takeover->counterparts = pairs;
	takeover->lacked_key = key_numbers(successor) == NIL;
}

static Change *
add_difference(List **changes, Table *table, ChangeClass cls,
			   ChangeOperation operation, const char *column)
{
	Change *change = change_make(cls, operation, table, column);

	change->is_difference = true;
	*changes = lappend(*changes, change);
	return change;
}

static void
add_addition(List **changes, Table *table, const Column *column)
{
	add_difference(changes, table,
				   column->has_default || column->identity ?
					   CLASS_ADD_COLUMN_DEFAULT :
					   CLASS_ADD_COLUMN,
				   OP_ADD_COLUMN, column->name)
		->new_type = column->type.name;
}

static void
add_drop(List **changes, Table *table, const char *column, char *type)
{
	add_difference(changes, table, CLASS_DROP_COLUMN, OP_DROP_COLUMN, column)
		->old_type = type;
}

/* The names of some of the old table's columns, by their numbers. */
static List *
old_names(const Departure *departure, List *attnums)
{
	List *names = NIL;
	ListCell *number;
	ListCell *cell;

	foreach(number, attnums)
		foreach(cell, departure->columns)
			if (((Column *) lfirst(cell))->attnum == lfirst_int(number))
				names = lappend(names, ((Column *) lfirst(cell))->name);
	return names;
}

/* Whether old columns, in their order, are now these of the successor's. */
static bool
have_become(const Takeover *takeover, List *old_attnums, List *attnums)
{
	List *counterparts = NIL;
	ListCell *number;
	ListCell *cell;
	ListCell *pair;

	foreach(number, old_attnums)
		forboth(cell, takeover->departure->columns, pair,
				takeover->counterparts)
			if (((Column *) lfirst(cell))->attnum == lfirst_int(number))
				counterparts = lappend_int(counterparts, lfirst_int(pair));
	return equal(counterparts, attnums);
}

static void
compare_types(List **changes, const Departure *departure, const Column *old,
			  const Column *column)
{
	TypeRelation relation;
	Change *change;

	/* The builder may have made the type anew as well. */
	if (strcmp(old->type.name, column->type.name) == 0)
		return;
	relation = type_compare(old->type, column->type);
	if (relation == TYPE_SAME)
		return;

	change = add_difference(changes, departure->table,
							relation == TYPE_WIDER	  ? CLASS_WIDEN_TYPE :
							relation == TYPE_NARROWER ? CLASS_NARROW_TYPE :
														CLASS_CONVERT_TYPE,
							OP_ALTER_TYPE, old->name);
	change->old_type = old->type.name;
	change->new_type = column->type.name;
	change->conversion =
		conversion_make(departure->table, old, column->type, NULL);
	if (relation == TYPE_WIDER || !list_member_int(departure->key, old->attnum))
		return;

	change = add_difference(changes, departure->table, CLASS_CHANGE_KEY,
							OP_RETYPE_KEY, old->name);
	change->old_type = old->type.name;
	change->new_type = column->type.name;
	change->old_key = change->new_key = old_names(departure, departure->key);
}

static void
compare_column(List **changes, const Departure *departure, const Column *old,
			   const Column *column)
{
	if (column == NULL)
	{
		add_drop(changes, departure->table, old->name, old->type.name);
		return;
	}
	if (strcmp(old->name, column->name) != 0)
	{
		Change *rename =
			add_difference(changes, departure->table, CLASS_RENAME_COLUMN,
						   OP_RENAME_COLUMN, old->name);

		rename->new_name = column->name;
		rename->old_type = old->type.name;
	}
	compare_types(changes, departure, old, column);
	if (column->not_null && !old->not_null)
		add_difference(changes, departure->table, CLASS_TIGHTEN_CONSTRAINT,
					   OP_SET_NOT_NULL, old->name);
}

static void
compare_keys(List **changes, const Takeover *takeover, const Table *successor)
{
	const Departure *departure = takeover->departure;
	List *key = key_numbers(successor);
	Change *change;

	if (have_become(takeover, departure->key, key))
		return;
	if (departure->key == NIL)
		change = add_difference(changes, departure->table,
								CLASS_TIGHTEN_CONSTRAINT, OP_ADD_KEY, NULL);
	else
		change = add_difference(changes, departure->table, CLASS_CHANGE_KEY,
								key ? OP_REPLACE_KEY : OP_DROP_KEY, NULL);
	change->old_key = old_names(departure, departure->key);
	change->new_key = table_column_names(successor, key);
}

/*
 * A rename here is a guess. It must not let through, with nobody asked, what
 * the policy would refuse as a drop.
 */
static void
doubt_renames(List *changes, const Policy *policy)
{
	ListCell *cell;

	foreach(cell, changes)
	{
		Change *change = lfirst(cell);
		List *drop = NIL;

		if (change->operation != OP_RENAME_COLUMN ||
			change->action != ACTION_ALLOW)
			continue;
		add_drop(&drop, change->table, change->column, change->old_type);
		policy_judge(policy, drop);
		if (((Change *) linitial(drop))->action >= ACTION_CONFIRM)
		{
			change->action = ACTION_CONFIRM;
			change->approvers = ((Change *) linitial(drop))->approvers;
		}
	}
}

/*
 * The judged Changes of a Takeover that has just been noted. The first is its
 * replace_table.
 */
List *
swap_differences(const Takeover *takeover, const Policy *policy)
{
	const Departure *departure = takeover->departure;
	Table *successor = table_get(takeover->successor);
	List *changes = NIL;
	ListCell *cell;
	ListCell *pair;

	add_difference(&changes, departure->table, CLASS_REPLACE_TABLE,
				   OP_REPLACE_TABLE, NULL);
	forboth(cell, departure->columns, pair, takeover->counterparts)
		compare_column(&changes, departure, lfirst(cell),
					   lfirst_int(pair) == InvalidAttrNumber ?
						   NULL :
						   current_catalog->column_at(
							   successor, (AttrNumber) lfirst_int(pair)));
	foreach(cell, live_columns(successor))
		if (!list_member_int(takeover->counterparts,
							 ((Column *) lfirst(cell))->attnum))
			add_addition(&changes, departure->table, lfirst(cell));
	if (!takeover->lacked_key)
		compare_keys(&changes, takeover, successor);

	policy_judge(policy, changes);
	doubt_renames(changes, policy);
	return changes;
}

/*
 * The judged Changes for what a successor still lacks as its transaction ends:
 * the key, the replica identity, NOT NULL, and being logged.
 */
List *
swap_lasting_lacks(const Takeover *takeover, const Policy *policy)
{
	const Departure *departure = takeover->departure;
	Table *successor = table_get(takeover->successor);
	List *identity_columns;
	char identity = identity_of(successor, &identity_columns);
	List *changes = NIL;
	ListCell *cell;
	ListCell *pair;

	if (takeover->lacked_key && departure->key != NIL)
		compare_keys(&changes, takeover, successor);

	if (identity != departure->identity ||
		!have_become(takeover, departure->identity_columns, identity_columns))
	{
		Change *change =
			add_difference(&changes, departure->table, CLASS_CHANGE_KEY,
						   OP_REPLICA_IDENTITY, NULL);

		change->object = table_replica_identity(successor);
		change->old_key = old_names(departure, departure->key);
	}

	forboth(cell, departure->columns, pair, takeover->counterparts)
	{
		Column *old = lfirst(cell);
		Column *column =
			old->not_null && lfirst_int(pair) != InvalidAttrNumber ?
				current_catalog->column_at(successor,
										   (AttrNumber) lfirst_int(pair)) :
				NULL;

		if (column != NULL && !column->not_null && !column->retired)
			add_difference(&changes, departure->table, CLASS_RELAX_CONSTRAINT,
						   OP_DROP_NOT_NULL, old->name);
	}

	if (successor->is_unlogged && !departure->table->is_unlogged)
		add_difference(&changes, departure->table, CLASS_SET_UNLOGGED,
					   OP_SET_UNLOGGED, NULL);

	if (changes != NIL)
		policy_judge(policy, changes);
	return changes;
}

/*
 * The judged drop and addition that a guessed rename is, once an admin has said
 * that it is no rename. They keep its approval.
 */
List *
swap_unpair(const Change *rename, const Policy *policy)
{
	Column added = {.name = rename->new_name, .type.name = rename->old_type};
	List *changes = NIL;
	ListCell *cell;

	Assert(rename->is_difference && rename->operation == OP_RENAME_COLUMN);
	add_drop(&changes, rename->table, rename->column, rename->old_type);
	add_addition(&changes, rename->table, &added);
	policy_judge(policy, changes);
	foreach(cell, changes)
		((Change *) lfirst(cell))->proposal_id = rename->proposal_id;
	return changes;
}
