/*
 * backstop.c
 *	  Fails any statement that loses a governed value unforeseen.
 *
 * It goes by what the server really drops and rewrites, not by the parse tree,
 * and lets pass only what the gate has kept or the policy allows.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "commands/event_trigger.h"
#include "fmgr.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "util/role.h"
#include "util/settings.h"
#include "util/store.h"
#include "gate/backstop.h"
#include "gate/frame.h"

/* The object access hook has seen a drop in this connection. */
static bool hook_works = false;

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

/* Called by the object access hook for each drop, of whatever object. */
void
backstop_note_hook_works(void)
{
	hook_works = true;
}

/* Raise an error if the server may not drop this relation, or this column. */
void
backstop_check_drop(Oid relid, int attnum)
{
	char relkind = get_rel_relkind(relid);

	if ((attnum > 0 || relkind == RELKIND_RELATION ||
		 relkind == RELKIND_PARTITIONED_TABLE) &&
		get_rel_persistence(relid) != RELPERSISTENCE_TEMP && is_armed())
		check_drop(table_get(relid), attnum);
}

/*
 * For the sql_drop event trigger. If the start trigger did not fire, it may be
 * this one that has loaded the library, too late for the hook. Then any table
 * or column that was dropped counts as a loss.
 */
void
backstop_check_dropped_objects(void)
{
	char *lost;

	if (hook_works || !is_armed())
		return;

	lost = store_value(
		"SELECT object_type || ' ' || object_identity FROM pg_event_trigger_dropped_objects()"
		" WHERE object_type IN ('table', 'table column', 'composite type column')"
		" AND NOT is_temporary",
		0);
	if (lost != NULL)
		report_loss(lost);
}

/*
 * For the table_rewrite event trigger: raise an error if a governed table's
 * values are being converted, and the gate has not judged that.
 */
void
backstop_check_rewrite(void)
{
	Frame *frame = gate_frame();
	Table *table;

	if (!is_armed() || (DatumGetInt32(OidFunctionCall0(
							F_PG_EVENT_TRIGGER_TABLE_REWRITE_REASON)) &
						AT_REWRITE_COLUMN_REWRITE) == 0)
		return;

	table = table_get(DatumGetObjectId(
		OidFunctionCall0(F_PG_EVENT_TRIGGER_TABLE_REWRITE_OID)));
	if (table->governed &&
		(frame == NULL ||
		 !list_member_oid(frame->capture->retyped, table->relid)))
		report_loss(psprintf("table \"%s\"", table->qualified));
}
