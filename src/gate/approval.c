/*
 * approval.c
 *	  The approvals and windows that let held changes through.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "util/json.h"
#include "util/names.h"
#include "util/store.h"
#include "util/xact.h"
#include "catalog/table.h"
#include "gate/approval.h"

/* The columns of schemaevo._approvals(). */
enum
{
	APPROVAL_ORDINAL,
	APPROVAL_PROPOSAL_ID,
	APPROVAL_WINDOW_ID
};

static XactStack conversions_made;

/* Unlike the full search, this does not read the log, which may be locked. */
static bool
may_have_any(Oid role)
{
	return store_value(
			   "SELECT id FROM schemaevo._proposal WHERE proposed_by_id = $1::oid"
			   " AND (status = 'approved' OR (status = 'applied' AND used_at = now()))"
			   " UNION ALL SELECT id FROM schemaevo._window"
			   " WHERE role_id = $1::oid AND expires_at > clock_timestamp() LIMIT 1",
			   1, store_oid_text(role)) != NULL;
}

/*
 * An approval covers a number of occurrences of a conversion, since each one
 * computes from the last one's results. Any other change it covers throughout
 * the transaction.
 */
static bool
is_counted(const Change *change)
{
	return change->cls == CLASS_CONVERT_TYPE && change_needs_approval(change);
}

static char *
conversion_key(const Change *change, Oid role)
{
	return psprintf("%u %s", role, change_signature(change));
}

/*
 * The conversions that approvals have let through in this transaction, as
 * approval_conversions_in() gave them. Do not change the list.
 */
List *
approval_conversions_made(void)
{
	return conversions_made.items;
}

/*
 * A C string for each conversion that a statement makes under a proposal. One
 * that is written twice counts once, as both subcommands read the old row.
 */
List *
approval_conversions_in(List *changes, Oid role)
{
	List *keys = NIL;
	ListCell *cell;

	foreach(cell, changes)
	{
		Change *change = lfirst(cell);
		char *key;

		if (!is_counted(change) || change->proposal_id == 0)
			continue;
		key = conversion_key(change, role);
		if (!names_contain(keys, key))
			keys = lappend(keys, key);
	}
	return keys;
}

static int
occurrence_of(const Change *change, Oid role, List *conversions)
{
	char *key = conversion_key(change, role);
	int occurrence = 1;
	ListCell *cell;

	foreach(cell, conversions)
		if (strcmp(lfirst(cell), key) == 0)
			occurrence++;
	return occurrence;
}

/* An array literal, from a list of ids as C strings. */
char *
approval_id_array(List *ids)
{
	StringInfoData array;
	ListCell *cell;

	initStringInfo(&array);
	foreach(cell, ids)
		appendStringInfo(&array, "%s%s", array.len > 0 ? "," : "",
						 (char *) lfirst(cell));
	return psprintf("{%s}", array.data);
}

/* A JSON array of the held changes, for schemaevo._approvals(). */
static char *
describe_held(List *held)
{
	StringInfoData json;
	ListCell *cell;

	initStringInfo(&json);
	foreach(cell, held)
	{
		Change *change = lfirst(cell);

		appendStringInfoString(&json, json.len > 0 ? ",{" : "[{");
		json_add(&json, "signature", change_signature(change));
		json_add_bool(&json, "is_blocked", change->action == ACTION_BLOCK);
		json_add_id(&json, "occurrence", change->occurrence);
		json_add_id(&json, "approvers", change->approvers);
		if (change->operation == OP_REPLACE_COLUMN)
		{
			json_add_key(&json, "pair");
			appendStringInfoChar(&json, '{');
			json_add(&json, "column", change->column);
			json_add(&json, "new_name", change->new_name);
			appendStringInfoChar(&json, '}');
		}
		appendStringInfoChar(&json, '}');
	}
	appendStringInfoChar(&json, ']');
	return json.data;
}

/*
 * Set the occurrence of each held conversion, and proposal_id or window_id on
 * each held change that one of the role's approvals or windows lets through.
 * "conversions" are those that the transaction has made so far. "spent" are the
 * ids, as C strings, of proposals to pass over. Writes nothing.
 */
void
approval_find(List *changes, Oid role, List *conversions, List *spent)
{
	List *held = NIL;
	List *rows;
	ListCell *cell;

	foreach(cell, changes)
	{
		Change *change = lfirst(cell);

		if (change_needs_approval(change))
			held = lappend(held, change);
		if (is_counted(change))
			change->occurrence = occurrence_of(change, role, conversions);
	}
	if (held == NIL || !may_have_any(role))
		return;

	rows = store_query(
		"SELECT * FROM schemaevo._approvals($1::oid, $2::jsonb, $3::bigint[])",
		3, store_oid_text(role), describe_held(held), approval_id_array(spent));
	foreach(cell, rows)
	{
		char **row = lfirst(cell);
		Change *change =
			list_nth(held, (int) store_text_id(row[APPROVAL_ORDINAL]) - 1);

		change->proposal_id = store_text_id(row[APPROVAL_PROPOSAL_ID]);
		change->window_id = store_text_id(row[APPROVAL_WINDOW_ID]);
	}
}

/*
 * The changes that are denied or, if none is, those that are held and still
 * lack an approval. NIL if the statement may run.
 */
List *
approval_refused(List *changes)
{
	List *denied = NIL;
	List *held = NIL;
	ListCell *cell;

	foreach(cell, changes)
	{
		Change *change = lfirst(cell);

		if (change->action == ACTION_DENY)
			denied = lappend(denied, change);
		else if (change_needs_approval(change) && change->proposal_id == 0 &&
				 change->window_id == 0)
			held = lappend(held, change);
	}
	return denied != NIL ? denied : held;
}

/* One change for each proposal that the statement relies on. */
static List *
by_proposal(List *changes)
{
	List *distinct = NIL;
	ListCell *cell;

	foreach(cell, changes)
	{
		Change *change = lfirst(cell);
		bool seen = change->proposal_id == 0;
		ListCell *next;

		foreach(next, distinct)
			seen |=
				((Change *) lfirst(next))->proposal_id == change->proposal_id;
		if (!seen)
			distinct = lappend(distinct, change);
	}
	return distinct;
}

/*
 * Use up the approvals that approval_find() found. Returns false if one has
 * been used or withdrawn since.
 *
 * The row is updated in the statement's own transaction. So a rollback gives
 * the approval back, and a rival waits on the row to learn which it was. So
 * only one transaction ever uses an approval, and can do the counting itself.
 */
bool
approval_spend(List *changes, Oid role)
{
	List *distinct = by_proposal(changes);
	ListCell *cell;

	foreach(cell, distinct)
		if (store_value(
				"UPDATE schemaevo._proposal"
				" SET status = 'applied', used_in = pg_current_xact_id(), used_at = now(), expires_at = NULL"
				" WHERE id = $1::bigint AND (status = 'approved' OR schemaevo._in_use(used_in, used_at))"
				" RETURNING id",
				1,
				store_id_text(((Change *) lfirst(cell))->proposal_id)) == NULL)
			return false;

	foreach(cell, approval_conversions_in(changes, role))
		xact_push(&conversions_made,
				  MemoryContextStrdup(CurTransactionContext, lfirst(cell)));
	return true;
}

/*
 * The mappings of the approvals that the changes use, each as an array of two
 * names: the old column and the new.
 */
List *
approval_mappings(List *changes)
{
	List *distinct = by_proposal(changes);
	List *mappings = NIL;
	ListCell *cell;

	foreach(cell, distinct)
		mappings = list_concat(
			mappings,
			store_query(
				"SELECT m.key, m.value FROM schemaevo._proposal, jsonb_each_text(mapping) AS m"
				" WHERE id = $1::bigint",
				1, store_id_text(((Change *) lfirst(cell))->proposal_id)));
	return mappings;
}

/* Whether a change is let through by an approval with the mapping '{}'. */
bool
approval_denies_pairs(const Change *change)
{
	return change->proposal_id != 0 &&
		   store_value(
			   "SELECT id FROM schemaevo._proposal WHERE id = $1::bigint AND mapping = '{}'",
			   1, store_id_text(change->proposal_id)) != NULL;
}

/* Whether an approved mapping needs the values of a column being dropped. */
bool
approval_awaits_column(const Change *drop, Oid role)
{
	return store_value(
			   "SELECT id FROM schemaevo._proposal"
			   " WHERE proposed_by_id = $1::oid AND status = 'approved'"
			   " AND expires_at > clock_timestamp() AND table_name = $2 AND mapping ? $3",
			   3, store_oid_text(role), drop->table->qualified,
			   drop->column) != NULL;
}

/* Run a statement of restore()'s as a role, with a window open for it alone. */
void
approval_run_for_restore(const char *role, const char *sql)
{
	store_query("SELECT schemaevo._run_in_window($1, $2, 'restore')", 2, role,
				sql);
}
