/*
 * swap.c
 *	  Follows the names that tables leave and take within one transaction.
 *
 * A swap is several statements, and its readers see one change: another table
 * under the name that they know. So each table that leaves a name is noted as a
 * Departure, and one that arrives at that name makes it a Takeover. The renames
 * on the way are "unseen": they run, and are no changes.
 *
 * The first rename of a swap can't be told from any other. If it would be
 * refused and a swap seems to have begun, its refusal is deferred. That is only
 * ever a guess, so swap_unfinished() asks the catalog before the commit.
 *
 * Nothing is overwritten here, so that a rollback to a savepoint only has to
 * pop. explain() runs the same code over its sketch.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "nodes/makefuncs.h"

#include "util/names.h"
#include "change/swap.h"

/* The names under which dbt makes a table, and a longer copy of a column. */
#define DBT_TABLE_SUFFIX "__dbt_tmp"
#define DBT_COLUMN_SUFFIX "__dbt_alter"

/* A table that the transaction has made. */
typedef struct Built
{
	Oid relid;

	/*
	 * It was made to hold a query's result. Tests try rules on tables that they
	 * have just made, so the others stay governed in full.
	 */
	bool is_result;
} Built;

static bool
has_suffix(const char *name, const char *suffix)
{
	size_t length = strlen(name);

	return length > strlen(suffix) &&
		   strcmp(name + length - strlen(suffix), suffix) == 0;
}

/* Whether a name is another with more after it, as item_old is of item. */
static bool
extends(const char *name, const char *stem)
{
	return strncmp(name, stem, strlen(stem)) == 0 && name[strlen(stem)] == '_';
}

/*
 * The governed table that a CREATE TABLE has just made, with or without AS.
 * NULL for any other statement, and for a partition.
 */
Table *
swap_table_made_by(const Node *statement)
{
	const CreateTableAsStmt *create_as = (const CreateTableAsStmt *) statement;
	Table *table = NULL;

	if (IsA(statement, CreateStmt))
		table = table_find(((const CreateStmt *) statement)->relation);
	else if (IsA(statement, CreateTableAsStmt))
		table = table_find(create_as->into->rel);
	else if (IsA(statement, SelectStmt) &&
			 ((const SelectStmt *) statement)->intoClause != NULL)
		table = table_find(((const SelectStmt *) statement)->intoClause->rel);

	if (table == NULL || !table->governed || table->is_partition ||
		!table_is_new(table))
		return NULL;
	return table;
}

/*
 * Note the table that swap_table_made_by() gave for a statement. For a model
 * with a contract, dbt spells CREATE TABLE AS in two statements.
 */
void
swap_note_built(Earlier *earlier, const Table *table, const Node *statement)
{
	Built *built = earlier_push_item(earlier, EARLIER_BUILT, sizeof(Built));

	built->relid = table->relid;
	built->is_result = !IsA(statement, CreateStmt) ||
					   has_suffix(table->name, DBT_TABLE_SUFFIX);
}

static bool
is_result(const Earlier *earlier, const Table *table)
{
	ListCell *cell;

	foreach(cell, earlier_items(earlier, EARLIER_BUILT))
		if (((Built *) lfirst(cell))->relid == table->relid)
			return ((Built *) lfirst(cell))->is_result;
	return false;
}

/* The table that has the name which another has left, or NULL. */
static Table *
holder_of(const Departure *departure)
{
	Table *table = table_find(
		makeRangeVar(departure->table->schema, departure->table->name, -1));

	return table != NULL && table->governed ? table : NULL;
}

/* Whether a table has its present name by a takeover. */
static bool
is_successor(const Earlier *earlier, const Table *table)
{
	ListCell *cell;

	foreach(cell, earlier_items(earlier, EARLIER_TAKEOVERS))
	{
		Takeover *takeover = lfirst(cell);

		if (takeover->successor == table->relid &&
			strcmp(takeover->departure->table->qualified, table->qualified) ==
				0)
			return true;
	}
	return false;
}

/* Whether nothing outside the transaction can know a table by its name. */
static bool
is_unknown_outside(const Earlier *earlier, const Table *table)
{
	return table_is_new(table) && !is_successor(earlier, table);
}

/* Whether this transaction has moved a table aside to make room for another. */
static bool
is_moved_aside(const Earlier *earlier, const Table *table)
{
	ListCell *cell;

	if (table_former_name(table) == NULL)
		return false;
	foreach(cell, earlier_items(earlier, EARLIER_RENAMED))
		if (((Departure *) lfirst(cell))->table->relid == table->relid)
			return true;
	return false;
}

static Departure *
last_departure(const Earlier *earlier, EarlierList list, const char *name)
{
	List *departures = earlier_items(earlier, list);

	for (int i = list_length(departures) - 1; i >= 0; i--)
	{
		Departure *departure = list_nth(departures, i);

		if (strcmp(departure->table->qualified, name) == 0)
			return departure;
	}
	return NULL;
}

/*
 * The departure whose name a rename takes over, or NULL. A job that drops its
 * last backup and makes the next one replaces nothing that has readers.
 */
static Departure *
departure_taken_by(const Earlier *earlier, const Change *rename)
{
	char *name = change_new_table_name(rename);
	Departure *renamed = last_departure(earlier, EARLIER_RENAMED, name);
	Departure *dropped = last_departure(earlier, EARLIER_DROPPED, name);

	if (dropped != NULL &&
		(renamed == NULL || renamed->position < dropped->position))
		return extends(dropped->table->name, rename->table->name) ? NULL :
																	dropped;
	if (renamed != NULL && renamed->table->relid == rename->table->relid)
		return NULL;
	return renamed;
}

/* Whether a partition is of the table that has taken over from a departure. */
static bool
is_part_of_successor(const Earlier *earlier, const Table *partition,
					 const Departure *departure)
{
	for (const Table *parent = table_partition_parent(partition);
		 parent != NULL; parent = table_partition_parent(parent))
		if (strcmp(parent->qualified, departure->table->qualified) == 0)
			return is_successor(earlier, parent);
	return false;
}

/*
 * The departure of a table, if a partition's rename takes a name that one of
 * its partitions had, and is part of a swap or has no readers. That is no
 * takeover, as only the parents are compared.
 */
static Departure *
departure_of_parent(const Earlier *earlier, const Change *rename)
{
	char *name = change_new_table_name(rename);
	List *departures;
	ListCell *cell;
	ListCell *part;

	if (!rename->table->is_partition)
		return NULL;
	departures = list_concat_copy(earlier_items(earlier, EARLIER_DROPPED),
								  earlier_items(earlier, EARLIER_RENAMED));
	foreach(cell, departures)
		foreach(part, ((Departure *) lfirst(cell))->partitions)
			if (strcmp(((Table *) lfirst(part))->qualified, name) == 0 &&
				(is_unknown_outside(earlier, rename->table) ||
				 is_part_of_successor(earlier, rename->table, lfirst(cell))))
				return lfirst(cell);
	return NULL;
}

static Change *
verdict_for(const Policy *policy, ChangeClass cls, List *tables)
{
	Change *change = change_make(cls, OP_UNKNOWN, linitial(tables), NULL);

	change->reached = tables;
	policy_judge(policy, list_make1(change));
	return change;
}

/*
 * Whether no reader will see a rename. A staging table's name goes out of use
 * without a word, but a table that has rules to lose is no staging table.
 */
static bool
is_unseen(const Change *rename, const Earlier *earlier, const Policy *policy,
		  bool is_vouched)
{
	const Table *table = rename->table;
	Departure *departure = departure_taken_by(earlier, rename);

	if (departure == NULL)
		departure = departure_of_parent(earlier, rename);
	if (is_unknown_outside(earlier, table) &&
		(departure != NULL || is_vouched || is_result(earlier, table)))
		return true;
	if (departure != NULL)
		return !policy_guards_more(policy, table, departure->table);
	return is_moved_aside(earlier, table);
}

/*
 * dbt gives a column another type by an add, an UPDATE, a drop and a rename.
 * That is no rename to readers, so it gets the verdict on the change of type.
 */
static void
judge_dbt_retype(Change *rename, const Earlier *earlier, const Policy *policy)
{
	EarlierColumn *dropped;
	TypeRelation relation;
	ChangeClass cls;
	Change *verdict;

	if (strcmp(rename->column,
			   psprintf("%s" DBT_COLUMN_SUFFIX, rename->new_name)) != 0 ||
		earlier_add_named(earlier, rename->table, rename->column) == NULL)
		return;
	dropped = earlier_drop_named(earlier, rename->table, rename->new_name);
	if (dropped == NULL)
		return;
	relation = type_compare(dropped->type_ref,
							table_column(rename->table, rename->column)->type);
	cls = relation == TYPE_NARROWER		? CLASS_NARROW_TYPE :
		  relation == TYPE_OTHER_FAMILY ? CLASS_CONVERT_TYPE :
										  CLASS_WIDEN_TYPE;
	verdict = verdict_for(policy, cls, rename->reached);
	rename->action = verdict->action;
	rename->approvers = verdict->approvers;
	rename->judged_as = change_class_name(cls);
}

/*
 * Mark as unseen those of a statement's judged Changes that are renames which
 * no reader will see. "is_vouched" says that the statement repeats one that
 * another database found so.
 */
void
swap_excuse(List *changes, const Earlier *earlier, const Policy *policy,
			bool is_vouched)
{
	ListCell *cell;

	foreach(cell, changes)
	{
		Change *change = lfirst(cell);

		if (change->operation == OP_RENAME_COLUMN)
			judge_dbt_retype(change, earlier, policy);
		else if (change_renames_table(change) && !change->table->in_vault &&
				 is_unseen(change, earlier, policy, is_vouched))
		{
			change->is_unseen = true;
			change->action = ACTION_ALLOW;
		}
	}
}

/*
 * Whether the transaction has built a table that may be about to take the name
 * which a rename frees. For a table that is itself new there has to be more to
 * go by, since a test that expects a refusal never commits.
 */
bool
swap_may_have_begun(const Earlier *earlier, const Change *rename)
{
	List *all = earlier_items(earlier, EARLIER_BUILT);
	bool is_new = is_unknown_outside(earlier, rename->table);

	for (int i = list_length(all) - 1; i >= 0; i--)
	{
		Built *built = list_nth(all, i);
		Table *table = table_get(built->relid);

		if (built->relid == rename->table->relid)
			break;
		if (table == NULL || is_successor(earlier, table))
			continue;
		return !is_new ||
			   (built->is_result && extends(table->name, rename->table->name));
	}
	return false;
}

/* Whether a Change is a rename that is refused, and could begin a swap. */
bool
swap_can_defer(const Change *change)
{
	return change_renames_table(change) && change->action >= ACTION_CONFIRM &&
		   change->proposal_id == 0 && change->window_id == 0 &&
		   !change->table->in_vault && table_former_name(change->table) == NULL;
}

/* Let such a rename run, and keep its verdict for swap_unfinished(). */
void
swap_defer(Change *rename)
{
	Assert(rename->action >= ACTION_CONFIRM);
	rename->deferred_action = rename->action;
	rename->action = ACTION_ALLOW;
	rename->is_unseen = true;
}

/* Whether any of some Changes is an unseen rename. */
bool
swap_any_unseen(List *changes)
{
	ListCell *cell;

	foreach(cell, changes)
		if (((Change *) lfirst(cell))->is_unseen)
			return true;
	return false;
}

/* Whether a Change of a table's name takes the table's rules along. */
bool
swap_runs_as_rename(const Change *change)
{
	return change_renames_table(change) &&
		   (!change->is_unseen || change->is_withdrawn);
}

/*
 * Whether the statement that a Change is of may take rules away from a name.
 * A schema's rename can be unseen for some of its tables, and not for others.
 */
bool
swap_may_move_rules(const Change *change)
{
	return change_renames_table(change) &&
		   (change->operation == OP_RENAME_SCHEMA ||
			swap_runs_as_rename(change));
}

/*
 * Whether another table could take over from the one that a Change renames or
 * drops. A second swap would make a replaced table forget the name whose rules
 * it is under, so it needs a rename that releases it from those anyway. Even
 * then, a backup's name has no readers.
 */
bool
swap_is_replaceable(const Change *change)
{
	return table_former_name(change->table) == NULL ||
		   (swap_runs_as_rename(change) &&
			change->operation != OP_RENAME_SCHEMA &&
			!table_is_backup(change->table));
}

/* A new table's name has no readers either. */
static bool
leaves_known_name(const Earlier *earlier, const Change *change)
{
	if (change->operation != OP_DROP_TABLE && !change_renames_table(change))
		return false;
	if (!change->table->governed || change->table->in_vault ||
		!swap_is_replaceable(change))
		return false;
	return change->deferred_action != ACTION_ALLOW ||
		   !is_unknown_outside(earlier, change->table) ||
		   swap_may_have_begun(earlier, change);
}

static Departure *
note_departure(Earlier *earlier, const Change *change)
{
	MemoryContext old = MemoryContextSwitchTo(earlier_context(earlier));
	int position = list_length(earlier_items(earlier, EARLIER_RENAMED)) +
				   list_length(earlier_items(earlier, EARLIER_DROPPED));
	Departure *departure = earlier_push_item(
		earlier, change_is_drop(change) ? EARLIER_DROPPED : EARLIER_RENAMED,
		sizeof(Departure));
	Change *copy;

	swap_describe_table(departure, change->table->relid);
	if (departure->table->relkind == RELKIND_PARTITIONED_TABLE)
		departure->partitions = list_delete_first(table_tree(departure->table));
	copy = change_make(change->cls, change->operation, departure->table, NULL);
	copy->new_name = change->new_name ? pstrdup(change->new_name) : NULL;
	copy->new_schema = change->new_schema ? pstrdup(change->new_schema) : NULL;
	copy->cascaded = change->cascaded;
	copy->is_unseen = change->is_unseen;
	copy->is_withdrawn = change->is_withdrawn;
	copy->deferred_action = change->deferred_action;
	copy->approvers = change->approvers;
	copy->id = change->id;
	copy->table_id = change->table_id;
	copy->proposal_id = change->proposal_id;
	copy->window_id = change->window_id;
	departure->change = copy;
	departure->position = position;
	MemoryContextSwitchTo(old);
	return departure;
}

/*
 * Note the tables that leave their names by the Changes of a statement that is
 * about to run, and return their Departures.
 */
List *
swap_note_departures(Earlier *earlier, List *changes)
{
	List *departures = NIL;
	ListCell *cell;

	foreach(cell, changes)
		if (leaves_known_name(earlier, lfirst(cell)))
			departures =
				lappend(departures, note_departure(earlier, lfirst(cell)));
	return departures;
}

static Takeover *
note_takeover(Earlier *earlier, const Departure *departure, Oid successor)
{
	Table *displaced = table_get(departure->table->relid);
	bool may_be_backup = displaced == NULL || !is_successor(earlier, displaced);
	MemoryContext old = MemoryContextSwitchTo(earlier_context(earlier));
	Takeover *takeover =
		earlier_push_item(earlier, EARLIER_TAKEOVERS, sizeof(Takeover));

	takeover->departure = departure;
	takeover->successor = successor;
	takeover->may_be_backup = may_be_backup;
	swap_pair_columns(takeover);
	MemoryContextSwitchTo(old);
	return takeover;
}

/*
 * Whether a table that is made under a departure's name replaces its table. It
 * does not if that table has gone on to replace another: a loader is then only
 * making its next staging table.
 */
static bool
awaits_successor(const Earlier *earlier, const Departure *departure)
{
	Table *table = table_get(departure->table->relid);

	return table == NULL || !is_successor(earlier, table);
}

/*
 * Note the takeovers that a statement has just made, and return them. It has
 * these Changes, and "made" is the table that it has created, or NULL.
 *
 * To drop a table and create another of its name is no swap, but a drop.
 */
List *
swap_note_arrivals(Earlier *earlier, List *changes, const Table *made)
{
	List *takeovers = NIL;
	Departure *departure;
	ListCell *cell;

	foreach(cell, changes)
	{
		Change *change = lfirst(cell);

		if (change_renames_table(change) &&
			(departure = departure_taken_by(earlier, change)) != NULL)
			takeovers = lappend(takeovers, note_takeover(earlier, departure,
														 change->table->relid));
	}

	if (made == NULL)
		return takeovers;
	departure = last_departure(earlier, EARLIER_RENAMED, made->qualified);
	if (departure != NULL && awaits_successor(earlier, departure))
		takeovers =
			lappend(takeovers, note_takeover(earlier, departure, made->relid));
	return takeovers;
}

/*
 * The same at the end of the transaction, for tables that have come to a name
 * in other ways, as a partition or a restored table does. Only a deferred
 * rename relies on that.
 */
List *
swap_note_last_arrivals(Earlier *earlier)
{
	List *takeovers = NIL;
	ListCell *cell;

	foreach(cell, earlier_items(earlier, EARLIER_RENAMED))
	{
		Departure *departure = lfirst(cell);
		Table *holder = departure->change->deferred_action != ACTION_ALLOW ?
							holder_of(departure) :
							NULL;

		if (holder != NULL && holder->relid != departure->table->relid &&
			!is_successor(earlier, holder))
			takeovers = lappend(
				takeovers, note_takeover(earlier, departure, holder->relid));
	}
	return takeovers;
}

/* The Departures that were deferred, and whose names no table has now. */
List *
swap_unfinished(const Earlier *earlier)
{
	List *unfinished = NIL;
	ListCell *cell;

	foreach(cell, earlier_items(earlier, EARLIER_RENAMED))
	{
		Departure *departure = lfirst(cell);

		if (departure->change->deferred_action != ACTION_ALLOW &&
			holder_of(departure) == NULL)
			unfinished = lappend(unfinished, departure);
	}
	return unfinished;
}

/* The plain rename that such a departure has proved to be, with its verdict. */
Change *
swap_as_rename(const Departure *departure)
{
	Change *rename = palloc(sizeof(Change));

	*rename = *departure->change;
	rename->action = rename->deferred_action;
	rename->is_unseen = false;
	return rename;
}

/* The Takeovers whose successors still have the names that they took. */
List *
swap_standing(const Earlier *earlier)
{
	List *standing = NIL;
	ListCell *cell;

	foreach(cell, earlier_items(earlier, EARLIER_TAKEOVERS))
	{
		Takeover *takeover = lfirst(cell);
		Table *holder = holder_of(takeover->departure);

		if (holder != NULL && holder->relid == takeover->successor)
			standing = lappend(standing, takeover);
	}
	return standing;
}
