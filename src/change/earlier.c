/*
 * earlier.c
 *	  The columns that a transaction's earlier statements have added or dropped.
 *
 * Capture pairs them with a later drop or add, as the halves of a rename.
 * Nothing here is ever overwritten: what becomes of a column is pushed as a
 * mark, so that rolling back to a savepoint only has to pop. explain() works on
 * a copy, with the same code.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/sysattr.h"
#include "catalog/pg_attribute.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "util/compat.h"
#include "util/xact.h"
#include "catalog/overlay.h"
#include "change/earlier.h"

struct Earlier
{
	XactStack adds; /* EarlierColumns */
	XactStack drops;
	XactStack marks; /* Marks */
	XactStack lists[NUM_EARLIER_LISTS];

	/* Only for a copy, whose stacks are plain lists. */
	MemoryContext context;
	int line; /* of the script's present statement */
};

typedef struct Mark
{
	const EarlierColumn *column;
	EarlierMark kind;
	int line;
	const char *source; /* a column that the UPDATE read, or NULL */
} Mark;

static Earlier in_transaction;

/* Those of the running transaction. */
Earlier *
earlier_in_transaction(void)
{
	return &in_transaction;
}

/*
 * A copy in the current memory context, which no rollback affects. If "from" is
 * NULL, it is empty.
 */
Earlier *
earlier_copy(const Earlier *from)
{
	Earlier *copy = palloc0(sizeof(Earlier));

	copy->context = CurrentMemoryContext;
	if (from != NULL)
	{
		copy->adds.items = list_copy(from->adds.items);
		copy->drops.items = list_copy(from->drops.items);
		copy->marks.items = list_copy(from->marks.items);
		for (int i = 0; i < NUM_EARLIER_LISTS; i++)
			copy->lists[i].items = list_copy(from->lists[i].items);
	}
	return copy;
}

/* Say which line of a script the next marks in a copy come from. */
void
earlier_set_line(Earlier *earlier, int line)
{
	Assert(earlier != &in_transaction);
	earlier->line = line;
}

/* The memory context for whatever an item points to. */
MemoryContext
earlier_context(const Earlier *earlier)
{
	return earlier->context ? earlier->context : CurTransactionContext;
}

/* Pushes a zeroed item, for the caller to fill in. */
static void *
push(const Earlier *earlier, XactStack *stack, Size size)
{
	MemoryContext old = MemoryContextSwitchTo(earlier_context(earlier));
	void *item = palloc0(size);

	if (earlier == &in_transaction)
		xact_push(stack, item);
	else
		stack->items = lappend(stack->items, item);
	MemoryContextSwitchTo(old);
	return item;
}

/* The same, on one of the lists about tables. */
void *
earlier_push_item(Earlier *earlier, EarlierList list, Size size)
{
	return push(earlier, &earlier->lists[list], size);
}

/* The items of such a list, oldest first. Do not change it. */
List *
earlier_items(const Earlier *earlier, EarlierList list)
{
	return earlier->lists[list].items;
}

static const Mark *
find_mark(const Earlier *earlier, const EarlierColumn *column, EarlierMark kind)
{
	ListCell *cell;

	foreach(cell, earlier->marks.items)
	{
		const Mark *mark = lfirst(cell);

		if (mark->column == column && mark->kind == kind)
			return mark;
	}
	return NULL;
}

/* Note what has become of a column. To do so again changes nothing. */
void
earlier_mark(Earlier *earlier, const EarlierColumn *column, EarlierMark mark)
{
	Assert(column != NULL);
	if (find_mark(earlier, column, mark) == NULL)
		*(Mark *) push(earlier, &earlier->marks, sizeof(Mark)) =
			(Mark){column, mark, earlier->line, NULL};
}

/* The line of a script that gave a column a mark, or 0 if none did. */
int
earlier_marked_at(const Earlier *earlier, const EarlierColumn *column,
				  EarlierMark mark)
{
	const Mark *found = find_mark(earlier, column, mark);

	return found ? found->line : 0;
}

/* An added column as it is now, or NULL if it has been dropped again. */
Column *
earlier_live_column(const EarlierColumn *added, const Table *table)
{
	Column *column = current_catalog->column_at(table, added->attnum);

	Assert(added->relid == table->relid && added->attnum > 0);
	return column != NULL && !column->retired ? column : NULL;
}

/*
 * The EarlierColumns added to a table that a mapping could fill, oldest first.
 */
List *
earlier_adds(const Earlier *earlier, const Table *table)
{
	List *adds = NIL;
	ListCell *cell;

	foreach(cell, earlier->adds.items)
	{
		EarlierColumn *added = lfirst(cell);

		if (added->relid == table->relid &&
			earlier_live_column(added, table) != NULL &&
			find_mark(earlier, added, MARK_MAPPED) == NULL)
			adds = lappend(adds, added);
	}
	return adds;
}

/* The one of those that has a name now, or NULL. */
EarlierColumn *
earlier_add_named(const Earlier *earlier, const Table *table, const char *name)
{
	ListCell *cell;

	foreach(cell, earlier_adds(earlier, table))
		if (strcmp(earlier_live_column(lfirst(cell), table)->name, name) == 0)
			return lfirst(cell);
	return NULL;
}

/*
 * The table's latest drop of a column of some name, or NULL if there is none or
 * a mapping has carried its values away.
 */
EarlierColumn *
earlier_drop_named(const Earlier *earlier, const Table *table, const char *name)
{
	for (int i = list_length(earlier->drops.items) - 1; i >= 0; i--)
	{
		EarlierColumn *dropped = list_nth(earlier->drops.items, i);

		if (dropped->relid == table->relid && strcmp(dropped->name, name) == 0)
			return find_mark(earlier, dropped, MARK_MAPPED) ? NULL : dropped;
	}
	return NULL;
}

/* All that earlier_drop_named() can return for a table, oldest first. */
List *
earlier_drops(const Earlier *earlier, const Table *table)
{
	List *drops = NIL;
	ListCell *cell;

	foreach(cell, earlier->drops.items)
	{
		EarlierColumn *dropped = lfirst(cell);

		if (dropped->relid == table->relid &&
			earlier_drop_named(earlier, table, dropped->name) == dropped)
			drops = lappend(drops, dropped);
	}
	return drops;
}

/*
 * Those of some EarlierColumns whose values the migration has not seen to
 * itself. Any that have been half of a guess come last, as less likely.
 */
List *
earlier_unpaired(const Earlier *earlier, List *columns)
{
	List *fresh = NIL;
	List *guessed = NIL;
	ListCell *cell;

	foreach(cell, columns)
	{
		EarlierColumn *column = lfirst(cell);

		if (find_mark(earlier, column, MARK_UPDATED) ||
			find_mark(earlier, column, MARK_COPIED))
			continue;
		if (find_mark(earlier, column, MARK_GUESSED))
			guessed = lappend(guessed, column);
		else
			fresh = lappend(fresh, column);
	}
	return list_concat(fresh, guessed);
}

/* Whether a column is settled by its own statement: mapped, or added again. */
static bool
is_settled(List *changes, const Change *change)
{
	ListCell *cell;

	if (change->mapped_from != NULL || change->mapped_to != NULL)
		return true;
	foreach(cell, changes)
	{
		Change *other = lfirst(cell);

		if (other == change || other->table->relid != change->table->relid)
			continue;
		if (change->operation == OP_ADD_COLUMN ?
				other->operation == OP_REPLACE_COLUMN &&
					strcmp(other->column, change->column) == 0 &&
					strcmp(other->new_name, change->column) == 0 :
				other->operation == OP_ADD_COLUMN &&
					(strcmp(other->column, change->column) == 0 ||
					 (other->mapped_from != NULL &&
					  strcmp(other->mapped_from, change->column) == 0)))
			return true;
	}
	return false;
}

static void
note_add(Earlier *earlier, const Change *add)
{
	Column *column = table_added_column(add->table, add->column);
	EarlierColumn *added;
	MemoryContext old;
	ListCell *cell;

	/* A generated column cannot be given old values. */
	if (column == NULL || column->generated)
		return;
	added = push(earlier, &earlier->adds, sizeof(EarlierColumn));
	added->relid = add->table->relid;
	added->attnum = column->attnum;
	added->had_default = add->cls == CLASS_ADD_COLUMN_DEFAULT;
	added->has_descendants = add->table->has_children ||
							 add->table->relkind == RELKIND_PARTITIONED_TABLE;
	old = MemoryContextSwitchTo(earlier_context(earlier));
	foreach(cell, add->reached)
		added->reached =
			lappend_oid(added->reached, ((Table *) lfirst(cell))->relid);
	MemoryContextSwitchTo(old);
	if (add->is_part)
		earlier_mark(earlier, added, MARK_GUESSED);
}

/* Whether an UPDATE that set an added column has read one of some name. */
static bool
has_source(const Earlier *earlier, const EarlierColumn *added, const char *name)
{
	ListCell *cell;

	foreach(cell, earlier->marks.items)
	{
		const Mark *mark = lfirst(cell);

		if (mark->column == added && mark->source != NULL &&
			strcmp(mark->source, name) == 0)
			return true;
	}
	return false;
}

/*
 * Whether a drop completes a rename that the migration has made by hand. Only
 * an UPDATE that read the column shows that: any other leaves its values free
 * for a later add.
 */
static bool
was_copied(const Earlier *earlier, const Change *drop)
{
	ListCell *cell;

	foreach(cell, earlier_adds(earlier, drop->table))
		if (has_source(earlier, lfirst(cell), drop->column) &&
			strcmp(earlier_live_column(lfirst(cell), drop->table)->type.name,
				   drop->old_type) == 0)
			return true;
	return false;
}

static void
note_drop(Earlier *earlier, const Change *drop)
{
	EarlierColumn *dropped =
		push(earlier, &earlier->drops, sizeof(EarlierColumn));

	dropped->relid = drop->table->relid;
	dropped->name = MemoryContextStrdup(earlier_context(earlier), drop->column);
	dropped->type =
		MemoryContextStrdup(earlier_context(earlier), drop->old_type);
	dropped->type_ref = drop->dropped_type;
	dropped->type_ref.name = dropped->type;
	dropped->cascaded = drop->cascaded;
	dropped->kept_id = drop->can_retire ? drop->kept_id : 0;
	dropped->action =
		change_archives_column(drop) ? ACTION_ARCHIVE : drop->action;
	if (drop->is_part)
		earlier_mark(earlier, dropped, MARK_GUESSED);
	if (was_copied(earlier, drop))
		earlier_mark(earlier, dropped, MARK_COPIED);
}

/* Note the Changes of a statement that has run, or has been simulated. */
void
earlier_note_changes(Earlier *earlier, List *changes)
{
	ListCell *cell;

	foreach(cell, changes)
	{
		Change *change = lfirst(cell);

		if (change->earlier != NULL)
			earlier_mark(earlier, change->earlier, MARK_GUESSED);
		else if (change->operation == OP_ADD_COLUMN &&
				 !is_settled(changes, change))
			note_add(earlier, change);
		else if (change->operation == OP_DROP_COLUMN &&
				 !is_settled(changes, change))
			note_drop(earlier, change);
	}
}

static void
mark_sources(Earlier *earlier, const EarlierColumn *added, List *read)
{
	ListCell *cell;

	foreach(cell, read)
		if (!has_source(earlier, added, lfirst(cell)))
			*(Mark *) push(earlier, &earlier->marks, sizeof(Mark)) = (Mark){
				added, MARK_UPDATED, earlier->line,
				MemoryContextStrdup(earlier_context(earlier), lfirst(cell))};
}

/*
 * Returns whether the column could still be one that was added to an ancestor.
 */
static bool
mark_updated(Earlier *earlier, Oid relid, AttrNumber attnum, List *read)
{
	bool may_be_inherited = false;
	ListCell *cell;

	foreach(cell, earlier->adds.items)
	{
		EarlierColumn *added = lfirst(cell);

		if (added->relid == relid && added->attnum == attnum)
		{
			earlier_mark(earlier, added, MARK_UPDATED);
			mark_sources(earlier, added, read);
		}
		else
			may_be_inherited |= added->has_descendants;
	}
	return may_be_inherited;
}

/*
 * Note an UPDATE that sets a column of a table, whether or not it finds a row.
 * It also counts for the ancestors from which the table has that column.
 * "read" has the names of the columns that its statement reads, as C strings.
 */
void
earlier_note_update(Earlier *earlier, const Table *table, const char *column,
					List *read)
{
	Column *found = table_column(table, column);
	ListCell *cell;

	check_stack_depth();
	if (found != NULL &&
		mark_updated(earlier, table->relid, found->attnum, read) &&
		found->inherited_count > 0)
		foreach(cell, table_parents(table))
			earlier_note_update(earlier, lfirst(cell), column, read);
}

/* For explain: note a statement that may have set any column. */
void
earlier_note_unseen_update(Earlier *earlier)
{
	ListCell *cell;

	Assert(earlier != &in_transaction);
	foreach(cell, earlier->adds.items)
		earlier_mark(earlier, lfirst(cell), MARK_MAYBE_UPDATED);
}

static void
note_updated_attribute(Oid relid, AttrNumber attnum, List *read)
{
	HeapTuple tuple;
	Form_pg_attribute form;

	if (!mark_updated(&in_transaction, relid, attnum, read))
		return;
	tuple =
		SearchSysCache2(ATTNUM, ObjectIdGetDatum(relid), Int16GetDatum(attnum));
	if (!HeapTupleIsValid(tuple))
		return;
	form = (Form_pg_attribute) GETSTRUCT(tuple);
	if (form->attinhcount > 0)
		earlier_note_update(&in_transaction, table_get(relid),
							NameStr(form->attname), read);
	ReleaseSysCache(tuple);
}

/* The names of the columns that a plan reads, from any table. */
static List *
columns_read(const PlannedStmt *plan)
{
	List *names = NIL;
	ListCell *cell;

	foreach(cell, compat_plan_permissions(plan))
	{
		const CompatPermission *needed = lfirst(cell);
		int member = -1;

		if ((needed->requiredPerms & ACL_SELECT) == 0)
			continue;
		while ((member = bms_next_member(needed->selectedCols, member)) >= 0)
		{
			char *name = get_attname(
				needed->relid,
				(AttrNumber) (member + FirstLowInvalidHeapAttributeNumber),
				true);

			if (name != NULL)
				names = lappend(names, name);
		}
	}
	return names;
}

/*
 * Note the columns that a plan has set. These are the ones for which it needs
 * the UPDATE privilege, so MERGE, ON CONFLICT, WITH and views are all covered.
 * Every query comes here, and returns at once unless its transaction has added
 * a column.
 */
void
earlier_note_plan(const PlannedStmt *plan)
{
	ListCell *cell;

	if (in_transaction.adds.items == NIL)
		return;
	foreach(cell, compat_plan_permissions(plan))
	{
		const CompatPermission *needed = lfirst(cell);
		int member = -1;
		List *read;

		if ((needed->requiredPerms & ACL_UPDATE) == 0)
			continue;
		read = columns_read(plan);
		while ((member = bms_next_member(needed->updatedCols, member)) >= 0)
			note_updated_attribute(
				needed->relid,
				(AttrNumber) (member + FirstLowInvalidHeapAttributeNumber),
				read);
		list_free_deep(read);
	}
}
