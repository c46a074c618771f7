/*
 * send.c
 *	  Hears of changes on a source, and hands them to the SQL that sends them.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/indexing.h"
#include "commands/trigger.h"
#include "utils/rel.h"

#include "util/calls.h"
#include "util/json.h"
#include "util/names.h"
#include "util/role.h"
#include "util/store.h"
#include "catalog/table.h"
#include "change/change.h"
#include "record/record.h"
#include "replication/replication.h"

PG_FUNCTION_INFO_V1(schemaevo_pipeline_post);
PG_FUNCTION_INFO_V1(schemaevo_vault_written);

/* Whether publish() is in force in this database. The answer is cached. */
bool
send_is_publishing(void)
{
	static uint64 cached_version = 0;
	static bool publishing = false;

	if (cached_version != store_version("_publication"))
	{
		uint64 version = store_version("_publication");

		publishing = store_has_rows("_publication");
		cached_version = version;
	}
	return publishing;
}

/* Whether a publication has been given to publish(). */
bool
send_is_pipeline(const char *publication)
{
	return send_is_publishing() &&
		   store_value(
			   "SELECT true FROM schemaevo._publication WHERE name = $1", 1,
			   publication) != NULL;
}

static void
append_change(StringInfo json, const Change *change)
{
	List *names = NIL;
	List *relids = NIL;
	ListCell *cell;

	foreach(cell, change->reached)
	{
		const Table *table = lfirst(cell);

		names = lappend(names, table->qualified);
		relids = lappend(relids, store_oid_text(table->relid));
	}
	appendStringInfoChar(json, '{');
	json_add(json, "table_name", change->table->qualified);
	json_add_id(json, "relid", change->table->relid);
	json_add_list(json, "names", names);
	json_add_list(json, "relids", relids);
	json_add(json, "column_name", change->column);
	json_add(json, "class", change_class_name(change->cls));
	json_add(json, "operation", change_operation_name(change->operation));
	json_add_bool(json, "keeps_values",
				  change_needs_approval(change) &&
					  change->outcome != OUTCOME_OBSERVED);
	json_add_key(json, "detail");
	change_append_detail(json, change);
	appendStringInfoChar(json, '}');
}

static void
send_changes(List *changes)
{
	StringInfoData json;
	ListCell *cell;

	if (changes == NIL || !send_is_publishing())
		return;

	initStringInfo(&json);
	foreach(cell, changes)
	{
		appendStringInfoChar(&json, json.len > 0 ? ',' : '[');
		append_change(&json, lfirst(cell));
	}
	appendStringInfoChar(&json, ']');
	store_query("SELECT schemaevo._send_changes($1::jsonb, $2::jsonb,"
				"  schemaevo._after_relaxing($3::jsonb))",
				3, json.data, role_settings(), relax_take_notes());
}

static void
send_kept_event(KeptEvent event, Oid relid, const char *column,
				const char *new_name)
{
	static const char *const operations[] = {
		[KEPT_REMOVED] = "stop_sending",
		[KEPT_COLUMN_RESTORED] = "restore_column",
		[KEPT_TABLE_RESTORED] = "restore_table",
	};

	store_query("SELECT schemaevo._after_kept_event($1, $2::oid, $3, $4)", 4,
				operations[event], store_oid_text(relid), column, new_name);
}

static void
send_seam_end(const SeamEnd *end)
{
	if (send_is_publishing())
		store_query("SELECT schemaevo._send_about($1::oid, $2,"
					"  jsonb_build_object('operation', 'close_seam',"
					"    'column', $2, 'waived', $3::boolean, 'cause', $4))",
					4, store_oid_text(end->relid), end->column,
					end->waived ? "true" : "false", end->cause);
}

/*
 * _pipeline_post(publication, message), past the outbox's own trigger and the
 * executor's demand for a replica identity.
 */
Datum
schemaevo_pipeline_post(PG_FUNCTION_ARGS)
{
	Datum values[OUTBOX_NATTS];
	bool nulls[OUTBOX_NATTS] = {0};
	Relation outbox;
	HeapTuple row;

	calls_require_superuser();
	outbox = table_open(store_relid("_outbox"), RowExclusiveLock);
	if (RelationGetNumberOfAttributes(outbox) != OUTBOX_NATTS)
		elog(ERROR, "the outbox does not match this library");

	values[OUTBOX_PUBLICATION] = PointerGetDatum(PG_GETARG_TEXT_P(0));
	values[OUTBOX_ID] = Int64GetDatum(store_next_id());
	values[OUTBOX_MESSAGE] = JsonbPGetDatum(PG_GETARG_JSONB_P(1));
	row = heap_form_tuple(RelationGetDescr(outbox), values, nulls);
	CatalogTupleInsert(outbox, row);
	CommandCounterIncrement();
	CatalogTupleDelete(outbox, &row->t_self);
	table_close(outbox, NoLock);
	PG_RETURN_VOID();
}

/*
 * The trigger that tells targets of a write to an archived table. It fires
 * before and after each statement that writes to an archived table.
 */
Datum
schemaevo_vault_written(PG_FUNCTION_ARGS)
{
	TriggerData *trigger = (TriggerData *) fcinfo->context;

	if (!CALLED_AS_TRIGGER(fcinfo))
		elog(ERROR, "not called as a trigger");
	if (send_is_publishing())
		store_query("SELECT schemaevo._send_vault_write($1::oid, $2)", 2,
					store_oid_text(RelationGetRelid(trigger->tg_relation)),
					TRIGGER_FIRED_BEFORE(trigger->tg_event) ? "begin_vault" :
															  "end_vault");
	return PointerGetDatum(NULL);
}

static void
publication_renamed(const char *old_name, const char *new_name)
{
	if (send_is_publishing())
		store_query("SELECT schemaevo._rename_publication($1, $2)", 2, old_name,
					new_name);
}

static void
subscription_renamed(const char *old_name, const char *new_name)
{
	store_query("SELECT schemaevo._rename_subscription($1, $2)", 2, old_name,
				new_name);
}

static void
schema_renamed(const char *old_name, const char *new_name)
{
	if (send_is_publishing())
		store_query("SELECT schemaevo._rename_published_schema($1, $2)", 2,
					names_quote(old_name), names_quote(new_name));
}

static void
user_renamed_table(const char *old_name, const char *new_name)
{
	if (send_is_publishing())
		store_query("SELECT schemaevo._rename_published_table($1, $2)", 2,
					old_name, new_name);
}

static void
user_renamed_column(const char *table, const char *old_name,
					const char *new_name)
{
	if (send_is_publishing() || record_find_table(table) != 0)
		store_query("SELECT schemaevo._rename_pipeline_column($1, $2, $3)", 3,
					table, old_name, new_name);
}

static void
table_renumbered(int64 old_id, int64 new_id, int64 since)
{
	store_query("SELECT schemaevo._renumber_leftovers($1::bigint, $2::bigint)",
				2, store_id_text(old_id), store_id_text(new_id));
}

const Listener replication_listener = {
	.changes_logged = send_changes,
	.schema_renamed = schema_renamed,
	.user_renamed_table = user_renamed_table,
	.user_renamed_column = user_renamed_column,
	.publication_renamed = publication_renamed,
	.subscription_renamed = subscription_renamed,
	.table_renumbered = table_renumbered,
	.kept_moved = send_kept_event,
	.seam_ended = send_seam_end,
};
