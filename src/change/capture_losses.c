/*
 * capture_losses.c
 *	  Reads, from all that a statement drops, the changes to governed tables.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "catalog/pg_type.h"

#include "util/names.h"
#include "catalog/overlay.h"
#include "change/capture.h"
#include "change/misleading.h"

static bool
is_doomed(const Capture *capture, const Table *table, AttrNumber attnum)
{
	return cascade_reaches(capture->cascade, RelationRelationId, table->relid,
						   attnum);
}

static bool
holds_older_data(const Table *table)
{
	return table->governed && !table_is_new(table);
}

/* Whether a partition goes along with an ancestor that is itself a loss. */
static bool
is_lost_with_ancestor(const Capture *capture, const Table *table)
{
	List *parents = table->is_partition ? table_parents(table) : NIL;

	return parents != NIL && is_doomed(capture, linitial(parents), 0) &&
		   (holds_older_data(linitial(parents)) ||
			is_lost_with_ancestor(capture, linitial(parents)));
}

static void
lose_table(Capture *capture, Table *table, bool named)
{
	ChangeClass cls = CLASS_DROP_TABLE;
	List *parents = table->is_partition ? table_parents(table) : NIL;
	Change *change;

	/* The refusal to drop the extension says more than one for its vault. */
	if (!holds_older_data(table) ||
		(table->in_vault && capture->drops_extension))
		return;
	if (is_lost_with_ancestor(capture, table))
		return;
	if (parents != NIL && !is_doomed(capture, linitial(parents), 0))
		cls = CLASS_DROP_PARTITION;
	change = capture_add(capture, cls, OP_DROP_TABLE,
						 table_with_partitions(table), NULL);
	change->cascaded = !named;

	/* A table that has become a partition is known as that. */
	if (!table->is_partition)
		change->known_as = table_former_name(table);
}

static bool
loses_column(const Capture *capture, const Table *table, const char *name)
{
	Column *column = table_column(table, name);

	return column != NULL && is_doomed(capture, table, column->attnum) &&
		   !is_doomed(capture, table, 0);
}

static bool
parent_loses_column(const Capture *capture, const TableColumn *lost)
{
	List *parents =
		lost->column->inherited_count > 0 ? table_parents(lost->table) : NIL;
	ListCell *cell;

	foreach(cell, parents)
		if (loses_column(capture, lfirst(cell), lost->column->name))
			return true;
	return false;
}

/*
 * Why a column can't stay, retired, or NULL if it can. It must leave its whole
 * tree and nothing else, and its type must stay. An enum can: it moves to the
 * vault.
 */
static char *
obstacle_to_retiring(const Capture *capture, const TableColumn *lost,
					 List *tree)
{
	Oid type = type_innermost(lost->column->type.oid);
	ListCell *cell;

	if (cascade_reaches(capture->cascade, TypeRelationId, type, 0) &&
		current_catalog->type_shape(type).kind != TYPTYPE_ENUM)
		return "its type is dropped too";
	if (lost->column->inherited_count > 0)
		return "the guard can't be put on a column that a parent still has";
	if (!lost->table->governed)
		return psprintf(
			"the guard can't be put on table \"%s\", which is not governed",
			lost->table->qualified);
	foreach(cell, tree)
	{
		Table *table = lfirst(cell);
		char *reason = misleading_unguardable(table);

		if (reason != NULL)
			return reason;
		if (!loses_column(capture, table, lost->column->name) ||
			table_column(table, lost->column->name)->inherited_count > 1)
			return psprintf(
				"the guard can't be put on a column that table \"%s\" has for another reason too",
				table->qualified);
	}
	return NULL;
}

static bool
adds_column(const Capture *capture, const char *name)
{
	ListCell *cell;

	if (!IsA(capture->statement, AlterTableStmt))
		return false;
	foreach(cell, ((AlterTableStmt *) capture->statement)->cmds)
	{
		AlterTableCmd *cmd = lfirst(cell);

		if (cmd->subtype == AT_AddColumn &&
			strcmp(castNode(ColumnDef, cmd->def)->colname, name) == 0)
			return true;
	}
	return false;
}

/* Adds the drop of a table's primary key, unless the capture has it already. */
void
capture_drop_key(Capture *capture, Table *table)
{
	if (capture_find(capture, OP_DROP_KEY, table, NULL) == NULL)
		capture_add(capture, CLASS_CHANGE_KEY, OP_DROP_KEY,
					table->relkind == RELKIND_PARTITIONED_TABLE ?
						table_tree(table) :
						list_make1(table),
					NULL)
			->old_key = table_key(table, NULL);
}

static void
lose_column(Capture *capture, const TableColumn *lost, bool named)
{
	const char *name = lost->column->name;
	List *tree;
	List *reached = NIL;
	Change *change;
	ListCell *cell;

	if (parent_loses_column(capture, lost))
		return;
	tree = table_tree(lost->table);
	foreach(cell, tree)
		if (loses_column(capture, lfirst(cell), name))
			reached = lappend(reached, lfirst(cell));

	change =
		capture_add(capture, CLASS_DROP_COLUMN, OP_DROP_COLUMN, reached, name);
	change->old_type = lost->column->type.name;
	change->dropped_type = lost->column->type;
	change->cascaded = !named;
	change->archive_reason = obstacle_to_retiring(capture, lost, tree);
	change->can_retire = change->archive_reason == NULL;
	if (change->can_retire && adds_column(capture, name))
		change->archive_reason = "the statement adds another of its name";

	foreach(cell, reached)
	{
		Table *table = lfirst(cell);

		if (named)
			(void) capture_owns(capture, table);
		if (names_contain(table_key(table, NULL), name) &&
			(!table->is_partition ||
			 table_key(linitial(table_parents(table)), NULL) == NIL))
			capture_drop_key(capture, table);
	}
}

/* The values of a composite lose the attribute wherever they are stored. */
static void
lose_attribute(Capture *capture, const TableColumn *lost)
{
	capture_stored_uses(capture, lost->table->rowtype, CLASS_CONVERT_TYPE,
						OP_DROP_ATTRIBUTE,
						psprintf("%s.%s", lost->table->qualified,
								 names_quote(lost->column->name)),
						NULL);
}

static void
lose_index(Capture *capture, Oid index)
{
	Table *table = table_get(current_catalog->table_identified_by(index));
	Change *change;

	if (table == NULL || is_doomed(capture, table, 0))
		return;
	change = capture_add(capture, CLASS_CHANGE_KEY, OP_REPLICA_IDENTITY,
						 list_make1(table), NULL);
	change->object = "NOTHING";
	change->old_key = table_key(table, NULL);
	change->cascaded = true;
}

static void
lose_relation(Capture *capture, const DoomedObject *object)
{
	Table *table = table_get(object->address.objectId);

	if (table == NULL)
		return;
	if (table->relkind == RELKIND_INDEX)
		lose_index(capture, table->relid);
	else if (table_is_table(table))
		lose_table(capture, table, object->is_root);
}

/*
 * Adds a change for each table, column, key and replica identity that the
 * capture's cascade takes. Call it once, when the cascade is complete.
 */
void
capture_losses(Capture *capture)
{
	ListCell *cell;

	Assert(capture->cascade != NULL);
	foreach(cell, capture->cascade->objects)
	{
		DoomedObject *object = lfirst(cell);
		TableColumn *lost;

		if (object->address.classId != RelationRelationId)
			continue;
		if (object->address.objectSubId == 0)
		{
			lose_relation(capture, object);
			continue;
		}

		lost = table_column_at(object->address.objectId,
							   (AttrNumber) object->address.objectSubId);
		if (lost == NULL || is_doomed(capture, lost->table, 0))
			continue;
		lose_attribute(capture, lost);
		if (table_is_table(lost->table) ||
			lost->table->relkind == RELKIND_FOREIGN_TABLE)
			lose_column(capture, lost, object->is_root);
	}
}
