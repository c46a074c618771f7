/*
 * locks_maintain.c
 *	  The locks for emptying, rebuilding or moving a relation's files.
 */
#include "postgres.h"

#include "catalog/catalog.h"
#include "catalog/heap.h"
#include "catalog/index.h"
#include "catalog/pg_index.h"
#include "catalog/pg_tablespace.h"
#include "commands/defrem.h"
#include "commands/tablespace.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"

#include "util/catalog_scan.h"
#include "util/compat.h"
#include "change/locks_internal.h"

/* CASCADE locks each table that refers to these, and then checks the right. */
static bool
add_referencing(LockSet *set, List **tables)
{
	List *found;

	while ((found = heap_truncate_find_FKs(*tables)) != NIL)
	{
		ListCell *cell;

		foreach(cell, found)
			if (!locks_add_with_right(set, locks_class(lfirst_oid(cell)),
									  AccessExclusiveLock, ACL_TRUNCATE))
				return false;
		*tables = list_concat(*tables, found);
	}
	return true;
}

/* Lists the locks of a TruncateStmt. */
void
locks_truncate(LockSet *set, Node *statement)
{
	TruncateStmt *stmt = castNode(TruncateStmt, statement);
	List *tables = NIL;
	ListCell *cell;

	foreach(cell, stmt->relations)
	{
		RangeVar *name = lfirst(cell);
		Form_pg_class rel = locks_find(name);
		List *named;

		if (rel == NULL || locks_is_off_limits(rel) ||
			!locks_has_right(rel, ACL_TRUNCATE) ||
			(rel->relkind != RELKIND_RELATION &&
			 rel->relkind != RELKIND_PARTITIONED_TABLE &&
			 rel->relkind != RELKIND_FOREIGN_TABLE))
			return;
		named = name->inh ? lockset_tree(rel->oid) : list_make1_oid(rel->oid);
		lockset_add_all(set, named, AccessExclusiveLock);
		tables = list_concat(tables, named);
	}
	if (stmt->behavior == DROP_CASCADE && !add_referencing(set, &tables))
		return;
	if (!stmt->restart_seqs)
		return;

	foreach(cell, tables)
	{
		List *sequences = getOwnedSequences(lfirst_oid(cell));
		ListCell *sequence;

		foreach(sequence, sequences)
			if (!locks_add_as_owner(set, locks_class(lfirst_oid(sequence)),
									AccessExclusiveLock))
				return;
	}
}

/* Whether the user may rebuild a relation, which may be NULL. */
static bool
may_maintain(Form_pg_class rel)
{
	if (rel == NULL ||
		(rel->relkind != RELKIND_RELATION && rel->relkind != RELKIND_MATVIEW &&
		 rel->relkind != RELKIND_TOASTVALUE &&
		 rel->relkind != RELKIND_PARTITIONED_TABLE))
		return false;
	return COMPAT_ACL_MAINTAIN != ACL_NO_RIGHTS ?
			   locks_has_right(rel, COMPAT_ACL_MAINTAIN) :
			   locks_owns(rel);
}

static bool
is_concurrent(const ReindexStmt *stmt)
{
	bool concurrent = false;
	ListCell *cell;

	foreach(cell, stmt->params)
		if (strcmp(lfirst_node(DefElem, cell)->defname, "concurrently") == 0)
			concurrent = defGetBoolean(lfirst(cell));
	return concurrent;
}

static void
reindex_table(LockSet *set, Form_pg_class table)
{
	List *indexes;
	ListCell *cell;

	locks_add_partitioned(set, table->oid, ShareLock);
	if (table->relkind == RELKIND_PARTITIONED_TABLE)
		return;
	indexes = catalog_scan(IndexRelationId, IndexIndrelidIndexId,
						   Anum_pg_index_indrelid, table->oid);
	foreach(cell, indexes)
	{
		Form_pg_index index = lfirst_form(cell);

		if (index->indislive)
			lockset_add(set, index->indexrelid, AccessExclusiveLock);
	}
}

/*
 * Lists the locks of a ReindexStmt for one table or index. If that is
 * partitioned, these are the locks of the first of several transactions.
 */
void
locks_reindex(LockSet *set, Node *statement)
{
	ReindexStmt *stmt = castNode(ReindexStmt, statement);
	Form_pg_class rel;
	Form_pg_class table;

	if (stmt->relation == NULL || is_concurrent(stmt) ||
		(rel = locks_find(stmt->relation)) == NULL)
		return;
	if (stmt->kind == REINDEX_OBJECT_TABLE)
	{
		if (may_maintain(rel))
			reindex_table(set, rel);
		return;
	}

	table = locks_class(IndexGetRelation(rel->oid, true));
	if (!may_maintain(table))
		return;
	lockset_add(set, table->oid, ShareLock);
	lockset_add(set, rel->oid, AccessExclusiveLock);
	lockset_add_tree(set, rel->oid, ShareLock);
}

/* Lists the locks of a ClusterStmt, with the same reservations. */
void
locks_cluster(LockSet *set, Node *statement)
{
	ClusterStmt *stmt = castNode(ClusterStmt, statement);
	Form_pg_class rel = stmt->relation ? locks_find(stmt->relation) : NULL;

	if (!may_maintain(rel))
		return;
	lockset_add(set, rel->oid, AccessExclusiveLock);
	if (stmt->indexname != NULL)
		(void) locks_add_index(set, rel, stmt->indexname,
							   rel->relkind == RELKIND_PARTITIONED_TABLE ?
								   AccessShareLock :
								   AccessExclusiveLock);
}

/* Lists the locks of a RefreshMatViewStmt. */
void
locks_refresh(LockSet *set, Node *statement)
{
	RefreshMatViewStmt *stmt = castNode(RefreshMatViewStmt, statement);
	Form_pg_class rel = stmt->concurrent ? NULL : locks_find(stmt->relation);

	if (!may_maintain(rel))
		return;
	lockset_add(set, rel->oid, AccessExclusiveLock);
	if (rel->relkind == RELKIND_MATVIEW && !stmt->skipData)
		locks_add_execution(set, locks_view_query(rel->oid));
}

/* The OID by which pg_class knows a tablespace: none for the default. */
static Oid
stored_tablespace(Oid tablespace)
{
	return tablespace == MyDatabaseTableSpace ? InvalidOid : tablespace;
}

/* Lists the locks of an AlterTableMoveAllStmt. NOWAIT needs none listed. */
void
locks_move_all(LockSet *set, Node *statement)
{
	AlterTableMoveAllStmt *stmt = castNode(AlterTableMoveAllStmt, statement);
	Oid from = get_tablespace_oid(stmt->orig_tablespacename, true);
	Oid to = get_tablespace_oid(stmt->new_tablespacename, true);
	List *owners = NIL;
	List *rows;
	ListCell *cell;

	if (stmt->nowait || !OidIsValid(from) || !OidIsValid(to) || from == to ||
		from == GLOBALTABLESPACE_OID || to == GLOBALTABLESPACE_OID)
		return;
	foreach(cell, stmt->roles)
		owners = lappend_oid(owners, locks_find_role(lfirst(cell)));

	rows = catalog_scan(RelationRelationId, InvalidOid,
						Anum_pg_class_reltablespace, stored_tablespace(from));
	foreach(cell, rows)
	{
		Form_pg_class rel = lfirst_form(cell);

		if (IsCatalogNamespace(rel->relnamespace) ||
			IsToastNamespace(rel->relnamespace) ||
			rel->relpersistence == RELPERSISTENCE_TEMP ||
			rel->relkind == RELKIND_COMPOSITE_TYPE ||
			get_relkind_objtype(rel->relkind) != stmt->objtype ||
			(owners != NIL && !list_member_oid(owners, rel->relowner)))
			continue;
		if (!locks_owns(rel))
			return;
		lockset_add(set, rel->oid, AccessExclusiveLock);
	}
}
