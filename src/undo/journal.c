/*
 * journal.c
 *	  Notes what each statement of a transaction does, and stores the notes.
 *
 * The log has only the changes that the policy judges, and not what they
 * replaced. The journal has the rest. It is kept in memory, loses what a
 * savepoint rolls back, and is stored before the commit only if the transaction
 * has logged a change.
 *
 * The extension's own statements have no entries. What they remove is in the
 * recipes of the kept data.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_type.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "tcop/utility.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"
#include "utils/xid8.h"

#include "util/compat.h"
#include "util/json.h"
#include "util/names.h"
#include "util/role.h"
#include "util/settings.h"
#include "util/statement.h"
#include "util/store.h"
#include "util/xact.h"
#include "catalog/table.h"
#include "record/record.h"
#include "gate/frame.h"
#include "undo/entry.h"
#include "undo/undo.h"

/* The columns of schemaevo._journal. */
enum
{
	JOURNAL_ID,
	JOURNAL_TRANSACTION_ID,
	JOURNAL_STARTED_AT,
	JOURNAL_ENDED_AT,
	JOURNAL_CHANGE_IDS,
	JOURNAL_STATEMENTS,
	JOURNAL_LEFT_OBJECTS,
	JOURNAL_NATTS
};

/* The columns of schemaevo._journal_role. */
enum
{
	JOURNAL_ROLE_JOURNAL_ID,
	JOURNAL_ROLE_ROLE_ID,
	JOURNAL_ROLE_NATTS
};

/* What stays of an Entry once its statement has run. */
typedef struct Finished
{
	char *items; /* a JSON array */
	Oid role;
	bool leaves_objects;
} Finished;

/* The Entries of the running statements, and the Finished of those that ran. */
static XactStack running;
static XactStack finished;

static Entry *
entry_of(const Node *statement)
{
	Entry *entry = xact_top(&running);

	return entry != NULL && entry->statement == statement ? entry : NULL;
}

/*
 * Start a statement's entry, before the gate sees the statement. An extension's
 * script has none, since dropping the extension reverses it.
 */
void
journal_open(Node *statement)
{
	Entry *entry = xact_top(&running);
	MemoryContext context;
	MemoryContext old;

	if (role_is_ungated(statement) || creating_extension)
	{
		if (entry == NULL || entry->phase != PHASE_KEEPING)
			return;
		old = MemoryContextSwitchTo(entry->context);
		statements_note_own(entry, statement);
		MemoryContextSwitchTo(old);
		return;
	}
	context = AllocSetContextCreate(CurTransactionContext, "schemaevo journal",
									ALLOCSET_DEFAULT_SIZES);
	old = MemoryContextSwitchTo(context);
	entry = palloc0(sizeof(Entry));
	entry->context = context;
	entry->statement = statement;
	entry->role = GetUserId();
	initStringInfo(&entry->items);
	MemoryContextSwitchTo(old);
	xact_push(&running, entry);
}

/* Each child that goes on having a dropped column, followed by its parent. */
static List *
children_that_keep(const Change *drop)
{
	List *losers = NIL;
	List *names = NIL;
	ListCell *cell;
	ListCell *next;

	foreach(cell, drop->reached)
		losers = lappend_oid(losers, ((Table *) lfirst(cell))->relid);
	foreach(cell, drop->reached)
	{
		Table *parent = lfirst(cell);

		foreach(next, table_children(parent))
			if (!list_member_oid(losers, ((Table *) lfirst(next))->relid))
				names =
					lappend(lappend(names, ((Table *) lfirst(next))->qualified),
							parent->qualified);
	}
	return names;
}

/* The inheritance children that get a new column only from their parents. */
static List *
children_that_gain(const Change *add)
{
	List *names = NIL;
	ListCell *cell;

	for_each_from(cell, add->reached, 1)
	{
		Table *child = lfirst(cell);

		if (!child->is_partition && table_column(child, add->column) == NULL)
			names = lappend(names, child->qualified);
	}
	return names;
}

static void
note_change(Entry *entry, const Change *change)
{
	Oid relid = change->table->relid;
	const Column *column =
		change->column ? table_column(change->table, change->column) : NULL;
	char *steps = NULL;
	StringInfo json;

	if (change->operation == OP_DROP_COLUMN && column != NULL &&
		compat_is_virtual(column->generated))
		steps = entry_read(
			"SELECT jsonb_agg(s) FROM schemaevo._column_steps($1::oid, $2::int, false) AS s",
			store_oid_text(relid), psprintf("%d", column->attnum));

	json = entry_begin_item(entry, "change", relid);
	json_add_id(json, "id", change->id);
	json_add(json, "table", change->table->qualified);
	if (IsA(entry->statement, AlterTableStmt))
		json_add_bool(json, "is_alter", true);
	if (column != NULL)
		json_add(json, "type", entry_column_type(column));
	if (column != NULL && column->generated)
		json_add_bool(json, "is_generated", true);
	if (change->operation == OP_DROP_COLUMN)
		json_add_list(json, "children", children_that_keep(change));
	else if (change->operation == OP_ADD_COLUMN)
		json_add_list(json, "heirs", children_that_gain(change));
	entry_add_json(entry, "steps", steps);
	entry_end_item(entry);
}

/* Note what the gate has made of the statement. */
static void
note_frame(Entry *entry, const Frame *frame)
{
	List *kept = NIL;
	ListCell *cell;

	foreach(cell, frame->capture->changes)
	{
		const Change *change = lfirst(cell);

		if (!change->is_unseen)
			note_change(entry, change);
		if (change_is_drop(change) && change->kept_id != 0)
			kept = lappend(kept, store_id_text(change->kept_id));
	}
	if (kept != NIL)
		entry->kept_objects =
			store_value("SELECT schemaevo._objects_in_recipes($1::bigint[])", 1,
						psprintf("{%s}", names_join(kept)));

	if (frame->view_recipe != NULL)
	{
		entry->puts_views_back = true;
		(void) entry_begin_item(entry, "altered", InvalidOid);
		entry_add_json(entry, "steps", frame->view_recipe);
		entry_end_item(entry);
	}
	if (frame->mappings != NIL)
	{
		entry->has_mappings = true;
		entry->recipes =
			store_value("SELECT schemaevo._column_recipes($1::bigint)", 1,
						store_id_text(record_table_id(frame->capture->table)));
	}
}

/*
 * Note how things stand as the server is about to run the statement. One that
 * is its whole transaction, and makes no change, is not worth the work.
 */
void
journal_before_server(Node *statement)
{
	Entry *entry = entry_of(statement);
	const Frame *frame = gate_frame();
	MemoryContext old;

	if (entry == NULL)
		return;
	old = MemoryContextSwitchTo(entry->context);
	entry->has_changes = frame != NULL &&
						 frame->capture->statement == statement &&
						 frame->capture->changes != NIL;
	if (entry->has_changes)
		note_frame(entry, frame);
	if (entry->has_changes || (schemaevo_mode != MODE_OFF &&
							   (IsInTransactionBlock(true) ||
								!statement_locate(statement).is_top_level)))
		statements_before(entry);
	entry->phase = PHASE_SERVER;
	MemoryContextSwitchTo(old);
}

/* For the object access hook. */
void
journal_note_access(ObjectAccessType access, Oid classid, Oid oid, int subid,
					const void *argument)
{
	Entry *entry = xact_top(&running);
	ObjectAddress address = {classid, oid, subid};
	MemoryContext old;

	if (entry == NULL || creating_extension ||
		(!entry->is_watched && entry->phase != PHASE_KEEPING))
		return;
	old = MemoryContextSwitchTo(entry->context);
	if (access == OAT_DROP && entry->phase == PHASE_KEEPING)
		objects_note_cleared(entry, &address);
	else if (access == OAT_POST_CREATE)
		objects_note_created(entry, &address);
	else if (access == OAT_DROP && entry->phase == PHASE_SERVER &&
			 !role_is_ungated(NULL))
		objects_note_dropped(entry, &address,
							 ((const ObjectAccessDrop *) argument)->dropflags);
	else if (access == OAT_POST_ALTER && entry->phase == PHASE_SERVER)
		statements_note_altered(entry, &address);
	MemoryContextSwitchTo(old);
}

/* The server has run the statement, and the gate has yet to finish. */
void
journal_after_server(Node *statement)
{
	Entry *entry = entry_of(statement);

	if (entry != NULL)
		entry->phase = PHASE_FINISHING;
}

/* Whether a statement's text may have a password. */
static bool
may_have_secret(const Node *statement)
{
	return IsA(statement, CreateUserMappingStmt) ||
		   IsA(statement, AlterUserMappingStmt) ||
		   IsA(statement, CreateSubscriptionStmt) ||
		   IsA(statement, AlterSubscriptionStmt) ||
		   IsA(statement, CreateForeignServerStmt) ||
		   IsA(statement, AlterForeignServerStmt) ||
		   IsA(statement, CreateFdwStmt) || IsA(statement, AlterFdwStmt);
}

static void
note_unreversed(Entry *entry)
{
	StatementSource source = statement_locate(entry->statement);
	StringInfo json = entry_begin_item(entry, "unreversed", entry->relid);

	json_add(json, "what",
			 may_have_secret(entry->statement) ?
				 CreateCommandName(entry->statement) :
				 statement_text(source.string, source.location, source.length));
	entry_end_item(entry);
}

/* A mapping that has moved every value deletes the old column's entry. */
static void
note_used_up(Entry *entry)
{
	entry_add_items(
		entry,
		store_value("SELECT schemaevo._moved_columns($1::jsonb, $2::oid)", 2,
					entry->recipes, store_oid_text(entry->relid)));
}

/* Finish a statement's entry, once the gate is done with the statement. */
void
journal_close(Node *statement)
{
	Entry *entry = entry_of(statement);
	MemoryContext old;

	if (entry == NULL)
		return;
	(void) xact_pop(&running);
	old = MemoryContextSwitchTo(entry->context);
	if (entry->is_watched)
	{
		objects_finish(entry);
		statements_after(entry);
	}
	if (entry->recipes != NULL)
		note_used_up(entry);
	if (!entry->is_understood)
		note_unreversed(entry);

	MemoryContextSwitchTo(CurTransactionContext);
	if (entry->items.len > 0)
	{
		Finished *done = palloc(sizeof(Finished));

		done->items = psprintf("[%s]", entry->items.data);
		done->role = entry->role;
		done->leaves_objects = entry->leaves_objects;
		xact_push(&finished, done);
	}
	MemoryContextSwitchTo(old);
	MemoryContextDelete(entry->context);
}

static void
store_role(Datum journal_id, Oid role)
{
	Datum values[JOURNAL_ROLE_NATTS];
	bool nulls[JOURNAL_ROLE_NATTS] = {0};

	values[JOURNAL_ROLE_JOURNAL_ID] = journal_id;
	values[JOURNAL_ROLE_ROLE_ID] = ObjectIdGetDatum(role);
	store_insert("_journal_role", JOURNAL_ROLE_NATTS, values, nulls);
}

static void
store_journal(List *change_ids)
{
	Datum values[JOURNAL_NATTS] = {0};
	bool nulls[JOURNAL_NATTS] = {0};
	ArrayBuildState *ids = NULL;
	StringInfoData statements;
	List *roles = NIL;
	bool leaves_objects = false;
	const char *left = "[]";
	ListCell *cell;

	foreach(cell, change_ids)
		ids = accumArrayResult(ids, Int64GetDatum(*(int64 *) lfirst(cell)),
							   false, INT8OID, CurrentMemoryContext);
	initStringInfo(&statements);
	appendStringInfoChar(&statements, '[');
	foreach(cell, finished.items)
	{
		const Finished *done = lfirst(cell);

		appendStringInfo(&statements, "%s%s",
						 foreach_current_index(cell) > 0 ? "," : "",
						 done->items);
		roles = list_append_unique_oid(roles, done->role);
		leaves_objects |= done->leaves_objects;
	}
	appendStringInfoChar(&statements, ']');
	if (leaves_objects)
		left = entry_read("SELECT schemaevo._left_objects($1::jsonb)",
						  statements.data, NULL);

	values[JOURNAL_ID] = Int64GetDatum(*(int64 *) linitial(change_ids));
	values[JOURNAL_TRANSACTION_ID] =
		FullTransactionIdGetDatum(GetTopFullTransactionId());
	values[JOURNAL_STARTED_AT] =
		TimestampTzGetDatum(GetCurrentTransactionStartTimestamp());
	values[JOURNAL_ENDED_AT] = TimestampTzGetDatum(GetCurrentTimestamp());
	values[JOURNAL_CHANGE_IDS] = makeArrayResult(ids, CurrentMemoryContext);
	values[JOURNAL_STATEMENTS] = CStringGetTextDatum(statements.data);
	if (left != NULL)
		values[JOURNAL_LEFT_OBJECTS] = CStringGetTextDatum(left);
	nulls[JOURNAL_LEFT_OBJECTS] = left == NULL;
	store_insert("_journal", JOURNAL_NATTS, values, nulls);
	foreach(cell, roles)
		store_role(values[JOURNAL_ID], lfirst_oid(cell));
}

static void
finish_transaction(void)
{
	Entry *entry;

	/* A CONCURRENTLY statement commits before it has done its work. */
	while ((entry = xact_top(&running)) != NULL)
	{
		entry->is_watched = entry->is_understood = false;
		journal_close(entry->statement);
	}
	if (record_logged_ids() != NIL)
		store_journal(record_logged_ids());
	begin_close_windows();
}

/* The transaction may have gone on to drop the extension. */
static void
on_transaction_event(XactEvent event, void *argument)
{
	if ((event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE) &&
		(record_logged_ids() != NIL || begin_has_window()) &&
		store_is_current())
		xact_check_at_end(finish_transaction);
}

/*
 * Call this when the library is loaded. Callbacks run in the reverse order of
 * their registration, and others may still log changes before the commit.
 */
void
journal_init(void)
{
	RegisterXactCallback(on_transaction_event, NULL);
}
