/*
 * backstop.c
 *	  Fails any statement that loses a governed value unforeseen.
 *
 * It goes by what the server really drops and rewrites, not by the parse tree,
 * and lets pass only what the gate has kept or the policy allows.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/dependency.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_class.h"
#include "catalog/pg_event_trigger.h"
#include "catalog/pg_namespace.h"
#include "commands/event_trigger.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "util/compat.h"
#include "util/role.h"
#include "util/store.h"
#include "gate/backstop.h"
#include "gate/frame.h"
#include "record/record.h"
#include "util/settings.h"

PG_FUNCTION_INFO_V1(schemaevo_sql_drop);
PG_FUNCTION_INFO_V1(schemaevo_table_rewrite);

static object_access_hook_type next_hook = NULL;
static bool has_seen_a_drop = false;

/* The library stays loaded after DROP EXTENSION, and may be preloaded. */
static bool
is_installed(void)
{
	HeapTuple tuple = SearchSysCache1(EVENTTRIGGERNAME,
									  CStringGetDatum("schemaevo_sql_drop"));
	bool enabled;

	if (!HeapTupleIsValid(tuple))
		return false;
	enabled = ((Form_pg_event_trigger) GETSTRUCT(tuple))->evtenabled !=
			  TRIGGER_DISABLED;
	ReleaseSysCache(tuple);
	return enabled && IsUnderPostmaster && !IsBinaryUpgrade &&
		   compat_event_triggers_enabled();
}

static bool
is_armed(void)
{
	Frame *frame = gate_frame();

	/* A statement that is bound to fail should do so in the server's words. */
	return schemaevo_mode == MODE_ENFORCE && !role_is_ungated(NULL) &&
		   (frame == NULL || frame->capture->failure == NULL);
}

static void
report_loss(const char *what)
{
	ereport(
		ERROR, errcode(ERRCODE_SCHEMAEVO_DENIED),
		errmsg("statement would lose values of %s that schemaevo has not kept",
			   what),
		errdetail(
			"The gate did not foresee this loss, or its event trigger is disabled."),
		errhint("Drop or alter that object in a statement of its own."));
}

static bool
is_permitted(Oid relid, int attnum)
{
	Frame *frame = gate_frame();
	ListCell *cell;

	foreach(cell, frame ? frame->permitted : NIL)
	{
		ObjectAddress *address = lfirst(cell);

		if (address->objectId == relid &&
			(address->objectSubId == attnum || address->objectSubId == 0))
			return true;
	}
	return false;
}

static void
check_stored_attribute(const Table *table)
{
	Frame *frame = gate_frame();
	List *uses = table_columns_storing(table->rowtype);
	ListCell *cell;

	foreach(cell, uses)
	{
		TableColumn *use = lfirst(cell);

		if (use->table->governed && use->column->inherited_count == 0 &&
			!is_permitted(use->table->relid, use->column->attnum) &&
			(frame == NULL ||
			 capture_find(frame->capture, OP_DROP_ATTRIBUTE, use->table,
						  use->column->name) == NULL))
			report_loss(psprintf("column \"%s\" of table \"%s\"",
								 use->column->name, use->table->qualified));
	}
}

static void
check_drop(const Table *table, int attnum)
{
	if (attnum > 0)
		check_stored_attribute(table);
	if (!table->governed || is_permitted(table->relid, attnum))
		return;
	if (attnum > 0)
		report_loss(
			psprintf("column \"%s\" of table \"%s\"",
					 get_attname(table->relid, (AttrNumber) attnum, false),
					 table->qualified));
	if (!table_is_new(table))
		report_loss(psprintf("table \"%s\"", table->qualified));
}

static void
on_relation(ObjectAccessType access, Oid relid, int attnum)
{
	char relkind = get_rel_relkind(relid);
	bool is_table =
		relkind == RELKIND_RELATION || relkind == RELKIND_PARTITIONED_TABLE;

	if (!(is_table || (access == OAT_DROP && attnum > 0)) ||
		get_rel_persistence(relid) == RELPERSISTENCE_TEMP || !is_installed())
		return;
	if (access == OAT_DROP && is_armed())
		check_drop(table_get(relid), attnum);
	if (is_table)
		record_note_relation(relid, attnum, access == OAT_DROP);
}

/* The drops that the server marks as internal are of its own scratch tables. */
static void
on_object_access(ObjectAccessType access, Oid classid, Oid oid, int subid,
				 void *arg)
{
	if (next_hook != NULL)
		next_hook(access, classid, oid, subid, arg);

	if (access == OAT_DROP)
	{
		has_seen_a_drop = true;
		if (classid == RelationRelationId &&
			(((ObjectAccessDrop *) arg)->dropflags &
			 PERFORM_DELETION_INTERNAL) == 0)
			on_relation(access, oid, subid);
	}
	else if (access == OAT_POST_ALTER &&
			 !((ObjectAccessPostAlter *) arg)->is_internal)
	{
		if (classid == RelationRelationId)
			on_relation(access, oid, subid);
		else if (classid == NamespaceRelationId && is_installed())
			record_note_schema(oid);
	}
}

void
backstop_init(void)
{
	next_hook = object_access_hook;
	object_access_hook = on_object_access;
}

/*
 * If the start trigger did not fire, it may be this one that has loaded the
 * library, too late for the hook. Then any table or column counts as a loss.
 */
Datum
schemaevo_sql_drop(PG_FUNCTION_ARGS)
{
	char *lost;

	if (!CALLED_AS_EVENT_TRIGGER(fcinfo))
		elog(ERROR, "not called as an event trigger");
	if (has_seen_a_drop || !is_armed())
		PG_RETURN_VOID();

	lost = store_value(
		"SELECT object_type || ' ' || object_identity FROM pg_event_trigger_dropped_objects()"
		" WHERE object_type IN ('table', 'table column', 'composite type column')"
		" AND NOT is_temporary",
		0);
	if (lost != NULL)
		report_loss(lost);
	PG_RETURN_VOID();
}

Datum
schemaevo_table_rewrite(PG_FUNCTION_ARGS)
{
	Frame *frame = gate_frame();
	Table *table;

	if (!CALLED_AS_EVENT_TRIGGER(fcinfo))
		elog(ERROR, "not called as an event trigger");
	if (!is_armed() || (DatumGetInt32(OidFunctionCall0(
							F_PG_EVENT_TRIGGER_TABLE_REWRITE_REASON)) &
						AT_REWRITE_COLUMN_REWRITE) == 0)
		PG_RETURN_VOID();

	table = table_get(DatumGetObjectId(
		OidFunctionCall0(F_PG_EVENT_TRIGGER_TABLE_REWRITE_OID)));
	if (table->governed &&
		(frame == NULL ||
		 !list_member_oid(frame->capture->retyped, table->relid)))
		report_loss(psprintf("table \"%s\"", table->qualified));
	PG_RETURN_VOID();
}
