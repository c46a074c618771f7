/*
 * archive.c
 *	  Moves a dropped table to the vault, without copying its rows.
 *
 * The vault holds only bare tables: columns and rows. So nothing there runs a
 * former owner's code, or ties a live object down. A partitioned table has no
 * rows of its own; it is really dropped, and its partitions go one by one.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_subscription_rel.h"
#include "catalog/pg_trigger.h"
#include "commands/extension.h"
#include "commands/tablecmds.h"
#include "utils/rel.h"

#include "util/compat.h"
#include "util/names.h"
#include "util/store.h"
#include "record/record.h"
#include "record/renames.h"
#include "kept/hidden.h"
#include "kept/kept.h"

/* Make a partition's constraint or trigger one that can be dropped alone. */
static void
disown(Oid classid, Oid oid)
{
	(void) deleteDependencyRecordsForClass(classid, oid, classid,
										   DEPENDENCY_PARTITION_PRI);
	(void) deleteDependencyRecordsForClass(classid, oid, RelationRelationId,
										   DEPENDENCY_PARTITION_SEC);
}

/*
 * DETACH would make these the partition's own, with triggers on the referenced
 * tables. To drop those would lock tables that DROP TABLE leaves alone.
 */
static void
drop_inherited_foreign_keys(Oid relid)
{
	Relation rel = relation_open(relid, NoLock);
	List *keys = copyObject(RelationGetFKeyList(rel));
	ObjectAddresses *doomed = new_object_addresses();
	ListCell *cell;

	foreach(cell, keys)
	{
		Oid key = lfirst_node(ForeignKeyCacheInfo, cell)->conoid;

		disown(ConstraintRelationId, key);
		for (int i = 0; rel->trigdesc && i < rel->trigdesc->numtriggers; i++)
			if (rel->trigdesc->triggers[i].tgconstraint == key)
				disown(TriggerRelationId, rel->trigdesc->triggers[i].tgoid);
		add_exact_object_address(cascade_address(ConstraintRelationId, key, 0),
								 doomed);
	}
	relation_close(rel, NoLock);
	CommandCounterIncrement();
	performMultipleDeletions(doomed, DROP_CASCADE, PERFORM_DELETION_QUIETLY);
	CommandCounterIncrement();
}

static void
cut_from_parents(Table *table)
{
	List *parents = table_parents(table);
	Oid extension = getExtensionOfObject(RelationRelationId, table->relid);
	ListCell *cell;

	if (table->is_partition)
		drop_inherited_foreign_keys(table->relid);
	foreach(cell, parents)
	{
		Table *parent = lfirst(cell);

		if (table->is_partition)
			kept_run(parent, "ALTER TABLE %s DETACH PARTITION %s%s",
					 parent->qualified, table->qualified,
					 PartitionHasPendingDetach(table->relid) ? " FINALIZE" :
															   "");
		else
			kept_run(table, "ALTER TABLE %s NO INHERIT %s", table->qualified,
					 parent->qualified);
	}
	table->is_partition = false;
	if (table->is_typed)
		kept_run(table, "ALTER TABLE %s NOT OF", table->qualified);
	if (OidIsValid(extension))
		kept_run(table, "ALTER EXTENSION %s DROP TABLE %s",
				 names_quote(get_extension_name(extension)), table->qualified);
}

/* These are parts of their columns, and not dependents that can be dropped. */
static void
drop_generators(Table *table)
{
	List *columns = table_columns(table);
	ListCell *cell;

	foreach(cell, columns)
	{
		Column *column = lfirst(cell);

		if (compat_is_virtual(column->generated))
			kept_run(table, "ALTER TABLE %s DROP COLUMN %s CASCADE",
					 table->qualified, names_quote(column->name));
		else if (column->generated)
			retire_drop_generation(list_make1(table), column->name);
		else if (column->identity)
			kept_run(table, "ALTER TABLE %s ALTER %s DROP IDENTITY",
					 table->qualified, names_quote(column->name));
	}
}

static void
move_to_vault(Table *table, int64 kept_id, const char *vault_name)
{
	List *columns = table_columns(table);
	ListCell *cell;

	foreach(cell, columns)
		retire_loosen_type(table, lfirst(cell));
	RemoveSubscriptionRel(InvalidOid, table->relid);
	store_query("SELECT schemaevo._move_table($1::bigint, $2::oid, $3)", 3,
				store_id_text(kept_id), store_oid_text(table->relid),
				vault_name);
}

static void
archive_tree(const Change *change)
{
	char *root_name =
		kept_name_with_id(change->table->name, "_", change->kept_id);
	ListCell *cell;

	Assert(change->kept_id != 0 && change->column == NULL);

	/* Its history goes on under the name in the vault, table there or not. */
	store_query("SELECT schemaevo._record_archiving($1::bigint, $2)", 2,
				store_id_text(change->kept_id),
				names_qualify(SCHEMAEVO_VAULT, root_name));

	foreach(cell, change->reached)
	{
		Table *table = lfirst(cell);

		if (table_stores_rows(table))
			move_to_vault(
				table, change->kept_id,
				table == change->table ?
					root_name :
					kept_name_with_id(table->name, "_", store_next_id()));
		else
			store_query("SELECT schemaevo._drop_rowless_table($1::oid)", 1,
						store_oid_text(table->relid));
	}
}

/*
 * Move the tables that some Changes drop to the vault, and drop all that
 * depends on them. Each Change has its entry from kept_register().
 */
void
archive_tables(List *changes)
{
	List *tables = NIL;
	List *roots = NIL;
	ListCell *cell;

	foreach(cell, changes)
	{
		Change *change = lfirst(cell);

		hidden_rows_forbid(change->table, "archive");
		tables = list_concat(tables, change->reached);
	}
	foreach(cell, tables)
	{
		Oid relid = ((Table *) lfirst(cell))->relid;
		Relation rel = relation_open(relid, NoLock);

		CheckTableNotInUse(rel, "DROP TABLE");
		relation_close(rel, NoLock);
		roots = lappend(roots, cascade_address(RelationRelationId, relid, 0));
	}

	/*
	 * Foreign keys have to go before a partition can be detached, and what it
	 * shares with its parent can only go after.
	 */
	clear_dependents(roots);
	foreach(cell, tables)
		cut_from_parents(lfirst(cell));
	foreach(cell, tables)
		if (table_stores_rows(lfirst(cell)))
			drop_generators(lfirst(cell));
	clear_dependents(roots);

	foreach(cell, changes)
		archive_tree(lfirst(cell));
	renames_settle();
}
