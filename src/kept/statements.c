/*
 * statements.c
 *	  What is done about retired columns before and after each kind of
 * statement.
 *
 * They are archived when a statement wants their names, and their guards are
 * protected. The table of statement kinds in hooks.c lists these functions.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "parser/parse_func.h"
#include "storage/bufmgr.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "util/compat.h"
#include "util/rights.h"
#include "util/settings.h"
#include "util/statement.h"
#include "util/store.h"
#include "catalog/expression.h"
#include "kept/guard.h"
#include "kept/kept.h"

/* Others get the server's own refusal. */
static Table *
owned_table(const RangeVar *name)
{
	Table *table = table_find(name);

	return table && has_privs_of_role(GetUserId(), table->owner) ? table : NULL;
}

/* The same, for a table that may have a retired column in its tree. */
static Table *
guarded_table(const RangeVar *name)
{
	HeapTuple tuple = SearchSysCache1(
		RELOID, ObjectIdGetDatum(RangeVarGetRelid(name, NoLock, true)));
	bool possible;

	if (!HeapTupleIsValid(tuple))
		return NULL;
	possible = ((Form_pg_class) GETSTRUCT(tuple))->relhastriggers ||
			   ((Form_pg_class) GETSTRUCT(tuple))->relhassubclass;
	ReleaseSysCache(tuple);
	return possible ? owned_table(name) : NULL;
}

/* The same, if what is built on it has to be checked. A dump's need not be. */
static Table *
built_on(const RangeVar *name)
{
	return statement_is_from_restore() ? NULL : guarded_table(name);
}

static bool
is_retired(const Table *table, const char *name)
{
	return table->has_triggers &&
		   guard_is_retired(table->relid, get_attnum(table->relid, name));
}

static void
refuse_guard_change(const char *trigger)
{
	ereport(
		ERROR, errcode(ERRCODE_SCHEMAEVO_DENIED),
		errmsg(
			"trigger \"%s\" guards a retired column, and only schemaevo can change it",
			trigger),
		errhint(
			"It goes when an admin restores or purges the column. To restore a dump with --clean, set schemaevo.mode = off."));
}

static bool
is_guard(const Table *table, const char *trigger)
{
	List *guards = table ? guard_list(table->relid) : NIL;
	ListCell *cell;

	foreach(cell, guards)
		if (strcmp(((Guard *) lfirst(cell))->name, trigger) == 0)
			return true;
	return false;
}

static void
protect_guard(const Table *table, const char *trigger)
{
	if (is_guard(table, trigger))
		refuse_guard_change(trigger);
}

static bool
has_storage_in_use(Table *table)
{
	List *tree = table_tree(table);
	bool in_use = false;
	ListCell *cell;

	foreach(cell, tree)
		if (table_stores_rows(lfirst(cell)))
		{
			Relation rel =
				relation_open(((Table *) lfirst(cell))->relid, AccessShareLock);

			in_use |= RelationGetNumberOfBlocks(rel) > 0;
			relation_close(rel, AccessShareLock);
		}
	return in_use;
}

/*
 * A guard of one's own making would retire a column behind the policy's back.
 * On an empty table it is a schema being loaded from a dump.
 */
void
kept_before_create_trigger(Node *statement)
{
	CreateTrigStmt *stmt = castNode(CreateTrigStmt, statement);
	Table *table;

	if (stmt->replace)
		protect_guard(table_find(stmt->relation), stmt->trigname);
	if (strcmp(strVal(llast(stmt->funcname)), "guard") != 0 ||
		LookupFuncName(stmt->funcname, 0, NULL, true) != guard_function())
	{
		if ((table = built_on(stmt->relation)) != NULL)
			mention_check_trigger(table, stmt);
		return;
	}
	if (rights_is_admin(GetUserId()) || statement_is_from_restore())
		return;

	table = owned_table(stmt->relation);
	if (table == NULL || has_storage_in_use(table))
		refuse_guard_change(stmt->trigname);
}

/* Refuse to drop a guard. */
void
kept_before_drop(Node *statement)
{
	DropStmt *stmt = castNode(DropStmt, statement);
	ListCell *cell;

	if (stmt->removeType != OBJECT_TRIGGER)
		return;
	foreach(cell, stmt->objects)
	{
		List *names = lfirst(cell);
		List *table = list_truncate(list_copy(names), list_length(names) - 1);

		protect_guard(table_find(makeRangeVarFromNameList(table)),
					  strVal(llast(names)));
	}
}

static bool
joins_parent(const AlterTableCmd *cmd)
{
	return cmd->subtype == AT_AddInherit ||
		   (cmd->subtype == AT_AttachPartition &&
			castNode(PartitionCmd, cmd->def)->bound != NULL);
}

static void
before_joining(AlterTableStmt *stmt, AlterTableCmd *cmd)
{
	bool attaches = cmd->subtype == AT_AttachPartition;
	Table *parent =
		owned_table(attaches ? stmt->relation : (RangeVar *) cmd->def);
	Table *child = owned_table(
		attaches ? castNode(PartitionCmd, cmd->def)->name : stmt->relation);

	if (parent != NULL && child != NULL)
		inheritance_before_joining(parent, child, attaches);
}

/* A typed table has its type's columns and no others. */
static void
evict_all(Table *table)
{
	List *columns = guard_retired_columns(table);
	ListCell *cell;

	foreach(cell, columns)
		retire_evict(table, ((Column *) lfirst(cell))->name);
}

static void
skip_repeated_drops(const Table *table, AlterTableStmt *stmt)
{
	ListCell *cell;

	foreach(cell, stmt->cmds)
	{
		AlterTableCmd *cmd = lfirst(cell);

		if ((cmd->subtype == AT_DropColumn || cmd->subtype == AT_DropIdentity ||
			 cmd->subtype == AT_DropExpression) &&
			is_retired(table, cmd->name))
			stmt->cmds = foreach_delete_current(stmt->cmds, cell);
	}
}

/*
 * Archive retired columns that are in the subcommands' way, and refuse those
 * that would build on one or disable its guard.
 */
void
kept_before_alter_table(Node *statement)
{
	AlterTableStmt *stmt = castNode(AlterTableStmt, statement);
	Table *table;
	ListCell *cell;

	foreach(cell, stmt->cmds)
		if (joins_parent(lfirst(cell)))
			before_joining(stmt, lfirst(cell));

	table = guarded_table(stmt->relation);
	if (table == NULL)
		return;

	/* The server and kept_after_alter_table() must find this very table. */
	if (stmt->relation->schemaname == NULL)
		stmt->relation->schemaname = MemoryContextStrdup(
			GetMemoryChunkContext(stmt->relation), table->schema);

	/* This goes by names, so it comes before any is reused. */
	skip_repeated_drops(table, stmt);
	foreach(cell, stmt->cmds)
	{
		AlterTableCmd *cmd = lfirst(cell);

		if (cmd->subtype == AT_AddColumn)
			retire_free_name(table, castNode(ColumnDef, cmd->def)->colname);
		else if (cmd->subtype == AT_AddOf)
			evict_all(table);
		/* A dump has this once ENABLE TRIGGER ALL has run in the "off" mode. */
		else if (cmd->subtype == AT_EnableTrig &&
				 statement_has_dump_settings() && is_guard(table, cmd->name))
			cmd->subtype = AT_EnableAlwaysTrig;
		else if (cmd->subtype == AT_DisableTrig ||
				 cmd->subtype == AT_EnableTrig ||
				 cmd->subtype == AT_EnableReplicaTrig)
			protect_guard(table, cmd->name);
	}

	if (built_on(stmt->relation) != NULL)
		foreach(cell, stmt->cmds)
			mention_check_subcommand(table, lfirst(cell));
}

/* Refuse an index on a retired column. */
void
kept_before_create_index(Node *statement)
{
	IndexStmt *stmt = castNode(IndexStmt, statement);
	Table *table = built_on(stmt->relation);

	if (table != NULL)
		mention_check_index(table, stmt);
}

/* Refuse statistics on a retired column. */
void
kept_before_create_statistics(Node *statement)
{
	CreateStatsStmt *stmt = castNode(CreateStatsStmt, statement);
	Node *source = linitial(stmt->relations);
	Table *table = IsA(source, RangeVar) ? built_on((RangeVar *) source) : NULL;

	if (table != NULL)
		mention_check_statistics(table, stmt);
}

static void
before_policy(const RangeVar *name, Node *qual, Node *with_check)
{
	Table *table = built_on(name);

	if (table != NULL)
		mention_check_policy(table, qual, with_check);
}

/* Refuse a new policy that reads a retired column. */
void
kept_before_create_policy(Node *statement)
{
	CreatePolicyStmt *stmt = castNode(CreatePolicyStmt, statement);

	before_policy(stmt->table, stmt->qual, stmt->with_check);
}

/* The same, for a policy's new expressions. */
void
kept_before_alter_policy(Node *statement)
{
	AlterPolicyStmt *stmt = castNode(AlterPolicyStmt, statement);

	before_policy(stmt->table, stmt->qual, stmt->with_check);
}

/*
 * The server can't validate a domain inside an array or a composite, and would
 * refuse. So move kept columns of that sort to the vault first.
 */
void
kept_before_alter_domain(Node *statement)
{
	AlterDomainStmt *stmt = castNode(AlterDomainStmt, statement);
	Oid domain;

	if (!domain_is_validated_by(stmt))
		return;
	domain =
		LookupTypeNameOid(NULL, makeTypeNameFromNameList(stmt->typeName), true);
	if (OidIsValid(domain) && compat_type_ownercheck(domain, GetUserId()))
		clear_columns(table_kept_columns_storing(domain));
}

/* Archive a retired column that has the name which a column is to get. */
void
kept_before_rename(Node *statement)
{
	RenameStmt *stmt = castNode(RenameStmt, statement);
	Table *table;

	if (stmt->renameType != OBJECT_COLUMN &&
		stmt->renameType != OBJECT_ATTRIBUTE)
		return;
	table = guarded_table(stmt->relation);
	if (table != NULL)
		retire_free_name(table, stmt->newname);
}

/* Refuse to tie a guard to an extension, whose drop would take it along. */
void
kept_before_depends(Node *statement)
{
	AlterObjectDependsStmt *stmt = castNode(AlterObjectDependsStmt, statement);

	if (stmt->objectType == OBJECT_TRIGGER)
		protect_guard(table_find(stmt->relation),
					  strVal(llast(castNode(List, stmt->object))));
}

/* So that the server's error is about the real fault, and not about a guard. */
void
kept_before_failing_alter_table(Node *statement)
{
	AlterTableStmt *stmt = castNode(AlterTableStmt, statement);
	Table *table = guarded_table(stmt->relation);

	if (table != NULL)
		skip_repeated_drops(table, stmt);
}

static void
after_subcommand(AlterTableStmt *stmt, AlterTableCmd *cmd)
{
	Table *table;

	switch (cmd->subtype)
	{
		/* Test fixtures and bulk loads do this, and mean the other triggers. */
		case AT_DisableTrigAll:
		case AT_DisableTrigUser:
		case AT_EnableTrigAll:
		case AT_EnableTrigUser:
			table = table_find(stmt->relation);
			if (table != NULL)
				guard_rearm(table);
			break;
		case AT_DetachPartition:
		case AT_DetachPartitionFinalize:
			inheritance_after_leaving(
				table_find(stmt->relation),
				table_find(castNode(PartitionCmd, cmd->def)->name));
			break;
		case AT_DropInherit:
			inheritance_after_leaving(table_find((RangeVar *) cmd->def),
									  table_find(stmt->relation));
			break;
		default:
			/* No other subcommand disables a guard or takes a child away. */
			break;
	}
}

/*
 * Enable the guards again, and give a table that has left its parent guards of
 * its own. This carries no state from the start of the statement, since DETACH
 * CONCURRENTLY commits in between.
 */
void
kept_after_alter_table(Node *statement)
{
	AlterTableStmt *stmt = castNode(AlterTableStmt, statement);
	ListCell *cell;

	foreach(cell, stmt->cmds)
		after_subcommand(stmt, lfirst(cell));
}
