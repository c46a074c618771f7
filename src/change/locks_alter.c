/*
 * locks_alter.c
 *	  The locks of ALTER TABLE, and of the statements that share its syntax.
 *
 * The server chooses one mode for the whole statement. It takes that on the
 * relation, and on each child that any subcommand recurses to.
 */
#include "postgres.h"

#include "catalog/dependency.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_trigger.h"
#include "commands/tablecmds.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "util/catalog_scan.h"
#include "util/compat.h"
#include "catalog/retired.h"
#include "change/locks_internal.h"

typedef void (*SubcommandStep)(Alteration *alter, AlterTableCmd *cmd);

static void
recurse_simply(Alteration *alter, AlterTableCmd *cmd)
{
	if (alter->recurse)
		lockset_add_tree(alter->set, alter->rel->oid, alter->mode);
}

/* A retired column gives way to a new one of its name. */
static bool
lacks_column(Oid relid, const char *name)
{
	AttrNumber attnum = get_attnum(relid, name);

	return attnum == InvalidAttrNumber || guard_is_retired(relid, attnum);
}

static bool
still_has_column(const Alteration *alter, const char *name)
{
	Oid relid = alter->rel->oid;

	return !lacks_column(relid, name) &&
		   (alter->dropped == NULL ||
			!cascade_reaches(alter->dropped, RelationRelationId, relid,
							 get_attnum(relid, name)));
}

static void
add_column(Alteration *alter, AlterTableCmd *cmd)
{
	ColumnDef *column = castNode(ColumnDef, cmd->def);
	ListCell *cell;

	if (cmd->missing_ok && still_has_column(alter, column->colname))
		return;
	if (alter->rel->relhassubclass)
		(void) locks_descend(alter, lacks_column, column->colname);
	foreach(cell, column->constraints)
		locks_new_constraint(alter, lfirst(cell));
}

static bool
only_inherits_column(Oid relid, const char *name)
{
	HeapTuple tuple = SearchSysCacheAttName(relid, name);
	Form_pg_attribute column;
	bool result;

	if (!HeapTupleIsValid(tuple))
		return false;
	column = (Form_pg_attribute) GETSTRUCT(tuple);
	result = column->attinhcount == 1 && !column->attislocal;
	ReleaseSysCache(tuple);
	return result;
}

/* The ObjectAddresses of the column of one name in each of some tables. */
static List *
columns_named(List *relids, const char *name)
{
	List *columns = NIL;
	ListCell *cell;

	foreach(cell, relids)
	{
		AttrNumber attnum = get_attnum(lfirst_oid(cell), name);

		if (attnum > 0)
			columns =
				lappend(columns, cascade_address(RelationRelationId,
												 lfirst_oid(cell), attnum));
	}
	return columns;
}

static void
drop_column(Alteration *alter, AlterTableCmd *cmd)
{
	List *tables;

	if (get_attnum(alter->rel->oid, cmd->name) <= 0)
		return;
	tables = locks_descend(alter, only_inherits_column, cmd->name);
	locks_add_drop(alter->set, &alter->dropped,
				   columns_named(tables, cmd->name), cmd->behavior);
}

/* What depends on a column, as pg_depend rows. */
static List *
column_dependents(Oid relid, const char *name)
{
	AttrNumber attnum = get_attnum(relid, name);

	return attnum > 0 ? cascade_dependents(RelationRelationId, relid, attnum) :
						NIL;
}

static void
add_identity_sequence(Alteration *alter, const char *column, LOCKMODE mode)
{
	List *rows = column_dependents(alter->rel->oid, column);
	ListCell *cell;

	foreach(cell, rows)
	{
		Form_pg_depend row = lfirst(cell);

		if (row->classid == RelationRelationId &&
			row->deptype == DEPENDENCY_INTERNAL &&
			get_rel_relkind(row->objid) == RELKIND_SEQUENCE)
			lockset_add(alter->set, row->objid, mode);
	}
}

/*
 * A new type or generation expression has the column's constraints dropped and
 * made again, foreign keys from other tables among them.
 */
static void
rebuild_column(Alteration *alter, AlterTableCmd *cmd)
{
	List *tables = alter->recurse ? lockset_tree(alter->rel->oid) :
									list_make1_oid(alter->rel->oid);
	ListCell *table;

	lockset_add_all(alter->set, tables, alter->mode);
	if (cmd->subtype == AT_AlterColumnType)
		add_identity_sequence(alter, cmd->name, ShareRowExclusiveLock);

	foreach(table, tables)
	{
		List *rows = column_dependents(lfirst_oid(table), cmd->name);
		ListCell *cell;

		foreach(cell, rows)
		{
			Form_pg_depend row = lfirst(cell);

			if (row->classid == ConstraintRelationId)
				locks_drop_key(alter->set, row->objid);
		}
	}
}

static void
alter_identity(Alteration *alter, AlterTableCmd *cmd)
{
	if (cmd->subtype == AT_SetIdentity)
		add_identity_sequence(alter, cmd->name, ShareRowExclusiveLock);
	else if (cmd->subtype == AT_DropIdentity)
		add_identity_sequence(alter, cmd->name, AccessExclusiveLock);
	if (COMPAT_PARTITIONS_SHARE_IDENTITY && alter->recurse)
		locks_add_partitioned(alter->set, alter->rel->oid, alter->mode);
}

/* Partitions have copies of the row triggers only. */
static void
switch_triggers(Alteration *alter, AlterTableCmd *cmd)
{
	bool skips_internal =
		cmd->subtype == AT_EnableTrigUser || cmd->subtype == AT_DisableTrigUser;
	List *triggers;
	ListCell *cell;

	if (!alter->recurse || alter->rel->relkind != RELKIND_PARTITIONED_TABLE)
		return;
	triggers = catalog_scan(TriggerRelationId, TriggerRelidNameIndexId,
							Anum_pg_trigger_tgrelid, alter->rel->oid);
	foreach(cell, triggers)
	{
		Form_pg_trigger trigger = lfirst_form(cell);

		if (TRIGGER_FOR_ROW(trigger->tgtype) &&
			!(skips_internal && trigger->tgisinternal) &&
			(cmd->name == NULL ||
			 strcmp(cmd->name, NameStr(trigger->tgname)) == 0))
		{
			recurse_simply(alter, cmd);
			return;
		}
	}
}

static void
change_owner(Alteration *alter, AlterTableCmd *cmd)
{
	Oid owner = locks_find_role(cmd->newowner);

	if (OidIsValid(owner) && owner != alter->rel->relowner)
		lockset_add_all(alter->set, getOwnedSequences(alter->rel->oid),
						alter->mode);
}

static void
change_persistence(Alteration *alter, AlterTableCmd *cmd)
{
	char from = cmd->subtype == AT_SetLogged ? RELPERSISTENCE_UNLOGGED :
											   RELPERSISTENCE_PERMANENT;

	if (alter->rel->relpersistence == from)
		lockset_add_all(alter->set, getOwnedSequences(alter->rel->oid),
						AccessExclusiveLock);
}

static void
cluster_on(Alteration *alter, AlterTableCmd *cmd)
{
	(void) locks_add_index(alter->set, alter->rel, cmd->name, alter->mode);
}

static void
set_replica_identity(Alteration *alter, AlterTableCmd *cmd)
{
	const char *index = castNode(ReplicaIdentityStmt, cmd->def)->name;

	if (index != NULL)
		(void) locks_add_index(alter->set, alter->rel, index, ShareLock);
}

static void
add_of(Alteration *alter, AlterTableCmd *cmd)
{
	Oid type = locks_find_type(castNode(TypeName, cmd->def)->names);

	lockset_add(alter->set, locks_composite(type), AccessShareLock);
}

/* The subcommands that can lock more than the relation that is named. */
static const SubcommandStep subcommand_steps[] = {
	[AT_AddColumn] = add_column,
	[AT_DropColumn] = drop_column,
	[AT_AlterColumnType] = rebuild_column,
	[AT_ColumnDefault] = recurse_simply,
	[AT_DropExpression] = recurse_simply,
	[AT_SetStatistics] = recurse_simply,
	[AT_SetStorage] = recurse_simply,
	[AT_SetNotNull] = locks_set_not_null,
	[AT_DropNotNull] = locks_drop_not_null,
	[AT_AddIdentity] = alter_identity,
	[AT_SetIdentity] = alter_identity,
	[AT_DropIdentity] = alter_identity,
	[AT_AddConstraint] = locks_add_constraint,
	[AT_AlterConstraint] = locks_alter_constraint,
	[AT_ValidateConstraint] = locks_validate_constraint,
	[AT_DropConstraint] = locks_drop_constraint,
	[AT_EnableTrig] = switch_triggers,
	[AT_EnableAlwaysTrig] = switch_triggers,
	[AT_EnableReplicaTrig] = switch_triggers,
	[AT_EnableTrigAll] = switch_triggers,
	[AT_EnableTrigUser] = switch_triggers,
	[AT_DisableTrig] = switch_triggers,
	[AT_DisableTrigAll] = switch_triggers,
	[AT_DisableTrigUser] = switch_triggers,
	[AT_ChangeOwner] = change_owner,
	[AT_SetLogged] = change_persistence,
	[AT_SetUnLogged] = change_persistence,
	[AT_ClusterOn] = cluster_on,
	[AT_ReplicaIdentity] = set_replica_identity,
	[AT_AddOf] = add_of,
	[AT_AddInherit] = locks_inherit,
	[AT_DropInherit] = locks_disinherit,
	[AT_AttachPartition] = locks_attach,
	[AT_DetachPartition] = locks_detach,
	[AT_DetachPartitionFinalize] = locks_detach,
};

static void
run_subcommand(Alteration *alter, AlterTableCmd *cmd)
{
	if (compat_is_set_expression(cmd->subtype))
		rebuild_column(alter, cmd);
	else if (cmd->subtype < lengthof(subcommand_steps) &&
			 subcommand_steps[cmd->subtype] != NULL)
		subcommand_steps[cmd->subtype](alter, cmd);
}

/* ALTER TYPE ... CASCADE does the same to each table of that type. */
static void
run_on_typed_tables(const Alteration *of_type, AlterTableCmd *cmd)
{
	List *tables = locks_typed_tables(of_type->rel);
	ListCell *cell;

	foreach(cell, tables)
	{
		Alteration alter = *of_type;

		alter.rel = lfirst(cell);
		alter.recurse = true;
		lockset_add(alter.set, alter.rel->oid, alter.mode);
		run_subcommand(&alter, cmd);
	}
}

/* The server runs all the drops first, in whatever order they are written. */
static void
run_pass(Alteration *alter, List *cmds, bool drops)
{
	ListCell *cell;

	foreach(cell, cmds)
	{
		AlterTableCmd *cmd = lfirst(cell);

		if (drops != (cmd->subtype == AT_DropColumn ||
					  cmd->subtype == AT_DropConstraint))
			continue;
		if (alter->rel->relkind == RELKIND_COMPOSITE_TYPE &&
			cmd->behavior == DROP_CASCADE)
			run_on_typed_tables(alter, cmd);
		run_subcommand(alter, cmd);
	}
}

/* DETACH is never given together with another subcommand. */
static bool
is_concurrent(List *cmds)
{
	const AlterTableCmd *cmd = cmds != NIL ? linitial(cmds) : NULL;

	return cmd != NULL && cmd->subtype == AT_DetachPartition &&
		   castNode(PartitionCmd, cmd->def)->concurrent;
}

/* Lists the locks of an AlterTableStmt. */
void
locks_alter_table(LockSet *set, Node *statement)
{
	AlterTableStmt *stmt = castNode(AlterTableStmt, statement);
	Alteration alter = {
		.set = set,
		.rel = locks_find_to_alter(stmt->relation, stmt->objtype),
		.recurse = stmt->relation->inh,
	};

	if (alter.rel == NULL)
		return;
	alter.mode = AlterTableGetLockLevel(stmt->cmds);
	if (is_concurrent(stmt->cmds))
	{
		locks_detach_concurrently(&alter, linitial(stmt->cmds));
		return;
	}
	lockset_add(set, alter.rel->oid, alter.mode);
	run_pass(&alter, stmt->cmds, true);
	run_pass(&alter, stmt->cmds, false);
}
