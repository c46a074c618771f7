/*
 * backstop.c
 *	  Fails any statement that loses a governed value unforeseen.
 *
 * It goes by what the server really drops and rewrites, not by the parse tree,
 * and lets pass only what the gate has kept or the policy allows.
 */
#include "postgres.h"

#include "catalog/objectaddress.h"
#include "catalog/pg_class.h"
#include "commands/event_trigger.h"
#include "fmgr.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "util/role.h"
#include "util/settings.h"
#include "util/store.h"
#include "util/xact.h"
#include "catalog/hosted.h"
#include "gate/backstop.h"
#include "gate/frame.h"

/* The object access hook has seen a drop in this connection. */
static bool hook_works = false;

/* The addresses of what the gate, or our own code, has dropped on purpose. */
static XactStack intended_drops;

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
			"The gate did not foresee this loss, its event trigger is disabled, or another extension has bypassed it."),
		errhint(
			"Drop or alter that object in a statement of its own. To let another extension drop it, set the policy for that drop to \"allow\"."));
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

/*
 * Whether a policy, or with NULL the stored one, lets a drop of some class on a
 * table keep nothing.
 */
bool
backstop_policy_allows(const Policy *policy, const Table *table,
					   ChangeClass cls)
{
	Change *drop = change_make(
		cls, cls == CLASS_DROP_COLUMN ? OP_DROP_COLUMN : OP_DROP_TABLE,
		unconstify(Table *, table), NULL);

	drop->reached = list_make1(drop->table);
	policy_judge(policy, list_make1(drop));
	return drop->action == ACTION_ALLOW;
}

/*
 * For a drop outside any judged statement, as by another extension's C code.
 * One that manages a table may keep its children in any schema.
 */
static bool
may_go_unjudged(const Table *table, int attnum)
{
	if (attnum > 0)
		return backstop_policy_allows(NULL, table, CLASS_DROP_COLUMN);
	return OidIsValid(hosted_manager_of_any(table_parents(table))) ||
		   backstop_policy_allows(NULL, table,
								  table->is_partition ? CLASS_DROP_PARTITION :
														CLASS_DROP_TABLE);
}

static bool
check_drop(const Table *table, int attnum)
{
	if (attnum > 0)
		check_stored_attribute(table);
	if (!table->governed || is_permitted(table->relid, attnum) ||
		(attnum == 0 && table_is_new(table)))
		return false;
	if (gate_frame() == NULL && may_go_unjudged(table, attnum))
		return true;
	if (attnum > 0)
		report_loss(
			psprintf("column \"%s\" of table \"%s\"",
					 get_attname(table->relid, (AttrNumber) attnum, false),
					 table->qualified));
	report_loss(psprintf("table \"%s\"", table->qualified));
	pg_unreachable();
}

/* Called by the object access hook for each drop, of whatever object. */
void
backstop_note_hook_works(void)
{
	hook_works = true;
}

static void
note_intended_drop(Oid relid, int attnum)
{
	ObjectAddress *address =
		MemoryContextAlloc(CurTransactionContext, sizeof(ObjectAddress));

	ObjectAddressSubSet(*address, RelationRelationId, relid, attnum);
	xact_push(&intended_drops, address);
}

/*
 * Whether it was the gate, or our own code, that let a table or a column go in
 * this transaction.
 */
bool
backstop_drop_was_intended(Oid relid, int attnum)
{
	ListCell *cell;

	foreach(cell, intended_drops.items)
	{
		ObjectAddress *address = lfirst(cell);

		if (address->objectId == relid && address->objectSubId == attnum)
			return true;
	}
	return false;
}

/*
 * Raise an error if the server may not drop this relation, or this column.
 * Returns whether it is a governed one that goes without the gate.
 */
bool
backstop_check_drop(Oid relid, int attnum)
{
	char relkind = get_rel_relkind(relid);

	if ((attnum <= 0 && relkind != RELKIND_RELATION &&
		 relkind != RELKIND_PARTITIONED_TABLE) ||
		get_rel_persistence(relid) == RELPERSISTENCE_TEMP)
		return false;
	if (role_is_ungated(NULL) || is_permitted(relid, attnum))
		note_intended_drop(relid, attnum);
	return is_armed() && check_drop(table_get(relid), attnum);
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
