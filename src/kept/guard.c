/*
 * guard.c
 *	  Installs and removes the triggers on a retired column.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "util/names.h"
#include "util/store.h"
#include "catalog/cascade.h"
#include "catalog/hosted.h"
#include "kept/guard.h"
#include "kept/kept.h"

/*
 * Make a guard or a loader fire in replica sessions too. An extension that
 * copies a table's triggers to children of its own may forbid that.
 */
void
guard_enable_always(const Table *table, const char *trigger)
{
	if (table_stores_rows(table) &&
		OidIsValid(hosted_manager_of_any(table_tree(table_get(table->relid)))))
		return;
	kept_run(table, "ALTER TABLE %s ENABLE ALWAYS TRIGGER %s", table->qualified,
			 names_quote(trigger));
}

static char *
trigger_name(int64 number, const char *event)
{
	return psprintf("schemaevo_guard_" INT64_FORMAT "_%s", number, event);
}

static void
create_trigger(const Table *table, const char *name, const char *event,
			   const char *when)
{
	kept_run(
		table,
		"CREATE OR REPLACE TRIGGER %s AFTER %s ON %s FOR EACH ROW WHEN (%s) EXECUTE FUNCTION schemaevo.guard()",
		names_quote(name), event, table->qualified, when);
	guard_enable_always(table, name);
}

static void
create_insert_trigger(const Table *table, const char *name, const char *column)
{
	create_trigger(
		table, name, "insert",
		psprintf("schemaevo.guard_arrives(NEW.%s)", names_quote(column)));
}

/* A dump without rows brings triggers, but not the ids in their names. */
static int64
unused_number(const Table *table)
{
	int64 number;

	do
		number = store_next_id();
	while (OidIsValid(
		get_trigger_oid(table->relid, trigger_name(number, "insert"), true)));
	return number;
}

/*
 * AFTER triggers see what BEFORE triggers made of the row, and their WHEN
 * clauses let an innocent row pass without any call to the trigger.
 */
static void
install_on(const Table *table, const char *name)
{
	const char *column = names_quote(name);
	int64 number = unused_number(table);

	create_trigger(
		table, trigger_name(number, "update"), "update",
		psprintf("schemaevo.guard_differs(OLD.%s, NEW.%s)", column, column));
	create_insert_trigger(table, trigger_name(number, "insert"), name);
	if (table->relkind == RELKIND_PARTITIONED_TABLE)
		create_trigger(table, trigger_name(number, "delete"), "delete",
					   psprintf("schemaevo.guard_departs(OLD.%s)", column));
}

/*
 * Bring a table's guards to today's form, if they are from a dump or a recipe
 * of 0.1.0. Its insert trigger only tested for NULL, and knew of no moves.
 */
void
guard_upgrade(const Table *table)
{
	List *guards = guard_list(table->relid);
	ListCell *cell;

	foreach(cell, guards)
	{
		Guard *guard = lfirst(cell);

		if (guard->tests_for_null)
			create_insert_trigger(
				table, guard->name,
				get_attname(table->relid, guard->attnum, false));
	}
}

/*
 * Guard a column in a table and all its descendants, where it has no guard
 * yet. The server copies a partitioned table's triggers to its partitions.
 */
void
guard_install(Table *table, const char *column)
{
	List *tree = table->relkind == RELKIND_PARTITIONED_TABLE ?
					 list_make1(table) :
					 table_tree(table);
	ListCell *cell;

	foreach(cell, tree)
	{
		Table *member = lfirst(cell);

		if (!guard_is_retired(member->relid, get_attnum(member->relid, column)))
			install_on(member, column);
	}
}

/* Remove a column's guards from a table and all its descendants. */
void
guard_remove(Table *table, const char *column)
{
	List *tree = table_tree(table);
	ListCell *cell;

	foreach(cell, tree)
	{
		Oid relid = ((Table *) lfirst(cell))->relid;
		List *guards = guard_list(relid);
		ListCell *next;

		foreach(next, guards)
		{
			Guard *guard = lfirst(next);

			if (!guard->is_clone && guard->attnum == get_attnum(relid, column))
				performDeletion(
					cascade_address(TriggerRelationId, guard->oid, 0),
					DROP_RESTRICT, 0);
		}
	}
	CommandCounterIncrement();
	foreach(cell, tree)
		loader_settle_table(((Table *) lfirst(cell))->relid);
}

/*
 * Enable again any guard in a table or its descendants that has been disabled.
 */
void
guard_rearm(Table *table)
{
	List *tree = table_tree(table);
	ListCell *cell;

	foreach(cell, tree)
	{
		List *guards = guard_list(((Table *) lfirst(cell))->relid);
		ListCell *next;

		foreach(next, guards)
			if (!((Guard *) lfirst(next))->is_armed)
				guard_enable_always(lfirst(cell),
									((Guard *) lfirst(next))->name);
	}
}
