/*
 * blocking.c
 *	  The locks that a statement of a script takes on tables.
 *
 * change/scans.h has listed those under which the statement reads a table. This
 * adds the rest, and the rewrites of commands that the gate never sees. Unlike
 * the lists that a statement waits by, it reads the sketch, and leaves out
 * sequences and the locks that only other DDL would wait for.
 */
#include "postgres.h"

#include "catalog/pg_attrdef.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_policy.h"
#include "catalog/pg_rewrite.h"
#include "catalog/pg_trigger.h"
#include "commands/policy.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "rewrite/rewriteSupport.h"
#include "utils/lsyscache.h"

#include "util/compat.h"
#include "util/names.h"
#include "change/kind.h"
#include "change/scans.h"
#include "explain/blocking.h"
#include "explain/sketch.h"

static TableAccess *
lock(Capture *capture, Table *table, LOCKMODE mode)
{
	return footprint_lock(&capture->footprint, table, mode);
}

static TableAccess *
lock_named(Capture *capture, const RangeVar *name, LOCKMODE mode)
{
	return lock(capture, name ? table_find(name) : NULL, mode);
}

static void
lock_default_partition(Capture *capture, const Table *parent)
{
	(void) lock(capture, table_get(current_catalog->default_partition(parent)),
				AccessExclusiveLock);
}

/* The tables that a table's foreign keys refer to. */
static void
lock_referenced(Capture *capture, const Table *table, LOCKMODE mode)
{
	List *constraints = current_catalog->constraints(table);
	ListCell *cell;

	foreach(cell, constraints)
		(void) lock(capture, table_referenced_by(lfirst(cell)), mode);
}

/* The tables whose foreign keys refer to a table, or to what it is part of. */
static void
lock_referencing(Capture *capture, const Table *table, LOCKMODE mode)
{
	List *keys = table_referencing(table, 0);
	ListCell *cell;

	check_stack_depth();
	foreach(cell, keys)
		(void) lock(capture,
					table_of_part(ConstraintRelationId, lfirst_oid(cell)),
					mode);
	if (table->is_partition && table_parents(table) != NIL)
		lock_referencing(capture, linitial(table_parents(table)), mode);
}

/* A new partition gets triggers for its parent's keys, in both directions. */
static void
lock_for_new_partition(Capture *capture, const Table *parent)
{
	lock_referenced(capture, parent, ShareRowExclusiveLock);
	lock_referencing(capture, parent, ShareRowExclusiveLock);
}

/* Given a Constraint, or a ColumnDef that may have some. */
static void
lock_for_new_keys(Capture *capture, Node *element)
{
	ListCell *cell;

	if (IsA(element, Constraint))
		(void) lock_named(capture, ((Constraint *) element)->pktable,
						  ShareRowExclusiveLock);
	else if (IsA(element, ColumnDef))
		foreach(cell, ((ColumnDef *) element)->constraints)
			lock_for_new_keys(capture, lfirst(cell));
}

static void
lock_for_detach(Capture *capture, const Table *parent, const PartitionCmd *cmd)
{
	(void) lock_named(capture, cmd->name, AccessExclusiveLock);
	lock_default_partition(capture, parent);
	lock_referenced(capture, parent, ShareRowExclusiveLock);
}

/* A foreign key has triggers at its other end only while it is enforced. */
static void
lock_for_enforcement(Capture *capture, const AlterTableCmd *cmd)
{
	TableConstraint *key =
		table_constraint(capture->table, compat_altered_constraint(cmd));

	if (key != NULL && compat_names_enforcement(cmd))
		(void) lock(capture, table_referenced_by(key),
					compat_starts_enforcing(cmd) ? ShareRowExclusiveLock :
												   AccessExclusiveLock);
}

static bool
is_skipped_addition(const Table *table, const AlterTableCmd *cmd)
{
	Column *column =
		table_column(table, castNode(ColumnDef, cmd->def)->colname);

	return cmd->missing_ok && column != NULL && !column->retired;
}

/* Every query on a table locks all of its indexes, and so waits for these. */
static void
alter_index(Capture *capture, List *cmds)
{
	Table *index = capture->table;
	TableAccess *access = lock(capture, index, capture->lockmode);
	Table copy = *index;
	ListCell *cell;

	foreach(cell, cmds)
		if (lfirst_node(AlterTableCmd, cell)->subtype == AT_SetTableSpace &&
			scans_set_storage(&copy, lfirst(cell)))
			footprint_rewrite(access, list_make1(index),
							  "a rewrite for SET TABLESPACE");
}

/* The step for an AlterTableStmt. A table that it names is listed already. */
void
blocking_alter_table(Capture *capture, Node *statement)
{
	Table *table = capture->table;
	ListCell *cell;

	if (table == NULL)
		return;
	if (table->relkind == RELKIND_VIEW)
		(void) lock(capture, table, capture->lockmode);
	else if (table->relkind == RELKIND_INDEX && capture->lockmode >= ShareLock)
		alter_index(capture, castNode(AlterTableStmt, statement)->cmds);
	if (!table_is_table(table))
		return;
	foreach(cell, castNode(AlterTableStmt, statement)->cmds)
	{
		AlterTableCmd *cmd = lfirst(cell);

		if (cmd->subtype == AT_AddConstraint ||
			(cmd->subtype == AT_AddColumn && !is_skipped_addition(table, cmd)))
			lock_for_new_keys(capture, cmd->def);
		else if (cmd->subtype == AT_AlterConstraint)
			lock_for_enforcement(capture, cmd);
		else if (cmd->subtype == AT_AttachPartition)
			lock_for_new_partition(capture, table);
		else if (cmd->subtype == AT_DetachPartition ||
				 cmd->subtype == AT_DetachPartitionFinalize)
			lock_for_detach(capture, table, castNode(PartitionCmd, cmd->def));
	}
}

/* The step for CREATE TABLE and CREATE FOREIGN TABLE. */
void
blocking_create_table(Capture *capture, Node *statement)
{
	CreateStmt *stmt = (CreateStmt *) statement;
	Table *parent =
		stmt->partbound ? table_find(linitial(stmt->inhRelations)) : NULL;
	ListCell *cell;

	if (stmt->if_not_exists && scans_name_is_taken(stmt->relation))
		return;
	if (parent != NULL)
	{
		(void) lock(capture, parent, AccessExclusiveLock);
		lock_for_new_partition(capture, parent);
	}
	foreach(cell, stmt->tableElts)
		lock_for_new_keys(capture, lfirst(cell));
}

/* The step for a ViewStmt. */
void
blocking_create_view(Capture *capture, Node *statement)
{
	ViewStmt *stmt = castNode(ViewStmt, statement);

	if (stmt->replace && stmt->view->relpersistence != RELPERSISTENCE_TEMP &&
		scans_name_is_taken(stmt->view))
		(void) lock_named(capture, stmt->view, AccessExclusiveLock);
}

static void
lock_for_dropped_relation(Capture *capture, Table *table, bool is_whole,
						  LOCKMODE mode)
{
	IndexShape *index = current_catalog->index_shape(table->relid);

	(void) lock(capture, index ? table_get(index->table) : table, mode);
	if (index == NULL && is_whole && table->is_partition &&
		table_parents(table) != NIL)
	{
		(void) lock(capture, linitial(table_parents(table)), mode);
		lock_default_partition(capture, linitial(table_parents(table)));
		lock_referencing(capture, linitial(table_parents(table)), mode);
	}
}

static void
lock_for_dropped(Capture *capture, const ObjectAddress *address, LOCKMODE mode)
{
	Oid classid = address->classId;
	Table *table = NULL;

	if (classid == RelationRelationId)
	{
		table = table_get(address->objectId);
		if (table != NULL)
			lock_for_dropped_relation(capture, table, address->objectSubId == 0,
									  mode);
	}
	else if (classid == ConstraintRelationId)
	{
		TableConstraint *constraint =
			table_constraint_at(address->objectId, &table);

		(void) lock(capture, table, mode);

		/* A partition's copy of a key has no triggers at the other end. */
		if (constraint != NULL && constraint->inherited_count == 0)
			(void) lock(capture, table_referenced_by(constraint), mode);
	}
	else if (classid == TriggerRelationId || classid == PolicyRelationId ||
			 classid == RewriteRelationId || classid == AttrDefaultRelationId)
		(void) lock(capture, table_of_part(classid, address->objectId), mode);
}

static void
lock_for_cascade(Capture *capture, const Cascade *cascade, LOCKMODE mode)
{
	ListCell *cell;

	foreach(cell, cascade->objects)
		lock_for_dropped(capture, &((DoomedObject *) lfirst(cell))->address,
						 mode);
	foreach(cell, cascade->kept)
		(void) lock(capture, ((TableColumn *) lfirst(cell))->table, mode);
}

static void
note_part(const char *name)
{
	MemoryContext old = MemoryContextSwitchTo(sketch->context);

	sketch->part_names = lappend(sketch->part_names, pstrdup(name));
	MemoryContextSwitchTo(old);
}

/* The sketch has only the names of the ones that the script has made. */
static bool
may_have_part(const Table *table, ObjectType type, const char *name)
{
	if (names_contain(sketch->part_names, name))
		return true;
	if (type == OBJECT_TRIGGER)
		return OidIsValid(get_trigger_oid(table->relid, name, true));
	if (type == OBJECT_POLICY)
		return OidIsValid(get_relation_policy_oid(table->relid, name, true));
	return OidIsValid(get_rewrite_oid(table->relid, name, true));
}

static bool
is_part(ObjectType type)
{
	return type == OBJECT_TRIGGER || type == OBJECT_POLICY ||
		   type == OBJECT_RULE;
}

/* The step for a DropStmt. Capture skips a cascade that can lose no value. */
void
blocking_drop(Capture *capture, Node *statement)
{
	DropStmt *stmt = castNode(DropStmt, statement);
	ListCell *cell;

	if (is_part(stmt->removeType))
	{
		List *names = linitial(stmt->objects);
		Table *table = table_find(makeRangeVarFromNameList(
			list_truncate(list_copy(names), list_length(names) - 1)));

		if (table != NULL &&
			(!stmt->missing_ok ||
			 may_have_part(table, stmt->removeType, strVal(llast(names)))))
			(void) lock(capture, table, AccessExclusiveLock);
	}
	else if (capture->cascade == NULL)
		foreach(cell, capture->roots)
			if (lfirst(cell) != NULL)
				lock_for_dropped(capture, lfirst(cell),
								 stmt->concurrent ? ShareUpdateExclusiveLock :
													AccessExclusiveLock);
}

/* The step for a RenameStmt. */
void
blocking_rename(Capture *capture, Node *statement)
{
	RenameStmt *stmt = castNode(RenameStmt, statement);

	if (is_part(stmt->renameType))
		note_part(stmt->newname);
	if (stmt->renameType != OBJECT_INDEX)
		(void) lock_named(capture, stmt->relation, AccessExclusiveLock);
}

/* The step for an AlterObjectSchemaStmt. */
void
blocking_set_schema(Capture *capture, Node *statement)
{
	(void) lock_named(capture,
					  castNode(AlterObjectSchemaStmt, statement)->relation,
					  AccessExclusiveLock);
}

static void
define_part(Capture *capture, const RangeVar *table, const char *name,
			LOCKMODE mode)
{
	note_part(name);
	(void) lock_named(capture, table, mode);
}

/* The step for a statement that makes or alters a trigger, policy or rule. */
void
blocking_define_part(Capture *capture, Node *statement)
{
	if (IsA(statement, CreateTrigStmt))
		define_part(capture, ((CreateTrigStmt *) statement)->relation,
					((CreateTrigStmt *) statement)->trigname,
					ShareRowExclusiveLock);
	else if (IsA(statement, CreatePolicyStmt))
		define_part(capture, ((CreatePolicyStmt *) statement)->table,
					((CreatePolicyStmt *) statement)->policy_name,
					AccessExclusiveLock);
	else if (IsA(statement, AlterPolicyStmt))
		define_part(capture, ((AlterPolicyStmt *) statement)->table,
					((AlterPolicyStmt *) statement)->policy_name,
					AccessExclusiveLock);
	else
		define_part(capture, castNode(RuleStmt, statement)->relation,
					castNode(RuleStmt, statement)->rulename,
					AccessExclusiveLock);
}

/* The step for a TruncateStmt. */
void
blocking_truncate(Capture *capture, Node *statement)
{
	TruncateStmt *stmt = castNode(TruncateStmt, statement);
	ListCell *cell;

	foreach(cell, stmt->relations)
		(void) lock_named(capture, lfirst(cell), AccessExclusiveLock);
	if (stmt->behavior != DROP_CASCADE)
		return;

	/* The list grows as it is walked. */
	foreach(cell, capture->footprint.accesses)
		lock_referencing(capture, ((TableAccess *) lfirst(cell))->table,
						 AccessExclusiveLock);
}

/* The step for a LockStmt. */
void
blocking_lock_table(Capture *capture, Node *statement)
{
	LockStmt *stmt = castNode(LockStmt, statement);
	ListCell *cell;

	foreach(cell, stmt->relations)
		(void) lock_named(capture, lfirst(cell), stmt->mode);
}

static void
rewrite(Capture *capture, Table *table, const char *cause)
{
	if (table == NULL)
		return;
	footprint_rewrite(lock(capture, table, AccessExclusiveLock),
					  table_with_partitions(table), cause);
}

static bool
is_clustered(const Table *table)
{
	List *indexes = index_list(table);
	ListCell *cell;

	foreach(cell, indexes)
		if (real_catalog.index_columns(lfirst_oid(cell)) != NIL &&
			get_index_isclustered(lfirst_oid(cell)))
			return true;
	return false;
}

/* The tables that CLUSTER or VACUUM goes through if it names none. */
static List *
maintained_tables(const Capture *capture)
{
	List *tables = scans_all_tables();
	ListCell *cell;

	if (has_privs_of_role(capture->role, ROLE_PG_DATABASE_OWNER))
		return tables;
	foreach(cell, tables)
	{
		Table *table = lfirst(cell);

		if (!has_privs_of_role(capture->role, table->owner) &&
			!compat_may_maintain(table->relid, capture->role))
			tables = foreach_delete_current(tables, cell);
	}
	return tables;
}

/* The step for a ClusterStmt. */
void
blocking_cluster(Capture *capture, Node *statement)
{
	ClusterStmt *stmt = castNode(ClusterStmt, statement);
	List *tables = stmt->relation ? list_make1(table_find(stmt->relation)) :
									maintained_tables(capture);
	ListCell *cell;

	foreach(cell, tables)
		if (stmt->relation != NULL || is_clustered(lfirst(cell)))
			rewrite(capture, lfirst(cell), "a rewrite for CLUSTER");
}

/* The step for a VacuumStmt. */
void
blocking_vacuum(Capture *capture, Node *statement)
{
	VacuumStmt *stmt = castNode(VacuumStmt, statement);
	List *tables = NIL;
	ListCell *cell;

	if (!scans_has_option(stmt->options, "full"))
		return;
	if (stmt->rels == NIL)
		tables = maintained_tables(capture);
	foreach(cell, stmt->rels)
		tables = lappend(
			tables, table_find(lfirst_node(VacuumRelation, cell)->relation));
	foreach(cell, tables)
		rewrite(capture, lfirst(cell), "a rewrite for VACUUM FULL");
}

/* The step for a RefreshMatViewStmt. */
void
blocking_refresh(Capture *capture, Node *statement)
{
	RefreshMatViewStmt *stmt = castNode(RefreshMatViewStmt, statement);
	Table *view = table_find(stmt->relation);

	if (view == NULL)
		return;
	if (stmt->concurrent)
		footprint_scan(lock(capture, view, ExclusiveLock), list_make1(view),
					   "a comparison for REFRESH");
	else if (stmt->skipData)
		(void) lock(capture, view, AccessExclusiveLock);
	else
		rewrite(capture, view, "a rewrite for REFRESH");
}

/* Adds to a capture's footprint every lock that long_lock_judge() has not. */
void
blocking_complete(Capture *capture)
{
	const StatementKind *kind = kind_of(capture->statement);
	ListCell *cell;

	if (capture->failure != NULL)
		return;
	foreach(cell, capture->changes)
	{
		Change *change = lfirst(cell);

		if (change->cls != CLASS_LONG_LOCK && capture->lockmode != NoLock &&
			blocking_access_to(&capture->footprint, change->table) == NULL)
			(void) lock(capture, change->table, capture->lockmode);
	}
	if (kind->blocking != NULL)
		kind->blocking(capture, capture->statement);
	if (capture->cascade != NULL)
		lock_for_cascade(capture, capture->cascade, AccessExclusiveLock);
}

/* The access to a table, or else to its nearest ancestor that has one. */
TableAccess *
blocking_access_to(const Footprint *footprint, const Table *table)
{
	TableAccess *access = footprint_find(footprint, table);
	List *parents = access ? NIL : table_parents(table);
	ListCell *cell;

	check_stack_depth();
	foreach(cell, parents)
		if (access == NULL)
			access = blocking_access_to(footprint, lfirst(cell));
	return access;
}

/*
 * Whether an access is worth a row even without a change: other sessions can
 * see its relation, and no other row says as much. An ancestor's row may, and
 * the row of a change stands for the views that go with it.
 */
bool
blocking_concerns_others(const Capture *capture, const TableAccess *access)
{
	const Footprint *footprint = &capture->footprint;
	const Table *table = access->table;
	SketchTable *sketched = sketch_table(table->relid);
	List *parents = access->scanned ? NIL : table_parents(table);
	ListCell *cell;

	if (access->mode < ShareUpdateExclusiveLock || table->is_temporary ||
		table->in_vault ||
		(sketched != NULL && sketched->is_invented && sketched->is_new))
		return false;
	foreach(cell, parents)
	{
		TableAccess *above = blocking_access_to(footprint, lfirst(cell));

		if (above != NULL && above->mode >= access->mode)
			return false;
	}
	if (table->relkind == RELKIND_VIEW)
		return capture->changes == NIL;
	return table_is_table(table) || table->relkind == RELKIND_MATVIEW ||
		   table->relkind == RELKIND_FOREIGN_TABLE ||
		   table->relkind == RELKIND_INDEX;
}

/* Notes in the sketch the locks that the script holds from here on. */
void
blocking_remember(const Capture *capture)
{
	ListCell *cell;

	foreach(cell, capture->footprint.accesses)
	{
		TableAccess *access = lfirst(cell);
		List *tables =
			access->mode >= ShareLock ? table_tree(access->table) : NIL;
		ListCell *next;

		foreach(next, tables)
		{
			SketchObject *object = sketch_object(
				RelationRelationId, ((Table *) lfirst(next))->relid, true);

			if (object->locked_in != sketch->transaction)
				object->lock = NoLock;
			object->lock = Max(object->lock, access->mode);
			object->locked_in = sketch->transaction;
		}
	}
}
