/*
 * deferred_fence.c
 *	  The triggers and the index that protect a table's values until they have
 *	  been copied.
 *
 * One trigger saves the rows that are written, and one finishes the copy before
 * a TRUNCATE. Both are internal, so that pg_dump leaves them out.
 *
 * VACUUM FULL and CLUSTER erase a dropped column's values, and can run before
 * this library is loaded. But they rebuild every live index, and ours refuses
 * to be built. It is neither ready nor valid, so nothing else uses or dumps it.
 * Its one column is a regproc, which pg_upgrade refuses even in its --check.
 *
 * A table has one fence. When all its copies are done the index is marked dead,
 * which opens the fence. It is then removed much as by DROP INDEX CONCURRENTLY,
 * with no strong lock.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/index.h"
#include "catalog/indexing.h"
#include "catalog/pg_am.h"
#include "catalog/pg_opclass.h"
#include "catalog/pg_trigger.h"
#include "commands/comment.h"
#include "commands/defrem.h"
#include "commands/tablecmds.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/supportnodes.h"
#include "replication/walsender.h"
#include "replication/walsender_private.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "tcop/pquery.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"

#include "util/catalog_scan.h"
#include "util/compat.h"
#include "util/lock_try.h"
#include "util/names.h"
#include "util/store.h"
#include "catalog/cascade.h"
#include "kept/deferred_internal.h"

PG_FUNCTION_INFO_V1(schemaevo_copy_fence);
PG_FUNCTION_INFO_V1(schemaevo_copy_fence_support);

#define STANDBY_GRACE_MS 10000

#define FENCE_NAME "schemaevo_copy"
#define FENCE_FUNCTION "copy_fence"

/* pg_upgrade lists the column that it refuses, and says no more. */
#define FENCE_COLUMN "call_schemaevo_maintain_first"

static void remove_fence(List *copies);

/* Takes no lock, and needs no privilege. InvalidOid if there is none. */
static Oid
find_function(const char *name, int nargs)
{
	Oid argument = OIDOID;

	return GetSysCacheOid3(
		PROCNAMEARGSNSP, Anum_pg_proc_oid, CStringGetDatum(name),
		PointerGetDatum(buildoidvector(&argument, nargs)),
		ObjectIdGetDatum(get_namespace_oid(SCHEMAEVO_NAME, true)));
}

#define trigger_function() find_function("copy_guard", 0)
#define predicate_function() find_function(FENCE_FUNCTION, 1)

/* So that a fence that is yet to be removed does not stop DROP EXTENSION. */
static void
go_with_function(const ObjectAddress *part, Oid function)
{
	CommandCounterIncrement();
	(void) deleteDependencyRecordsForClass(
		part->classId, part->objectId, ProcedureRelationId, DEPENDENCY_NORMAL);
	recordDependencyOn(part, cascade_address(ProcedureRelationId, function, 0),
					   DEPENDENCY_AUTO);
}

static void
create_trigger(const DeferredCopy *copy, bool for_rows)
{
	CreateTrigStmt stmt = {
		.type = T_CreateTrigStmt,
		.trigname = FENCE_NAME,
		.row = for_rows,
		.timing = for_rows ? TRIGGER_TYPE_AFTER : TRIGGER_TYPE_BEFORE,
		.events = for_rows ? TRIGGER_TYPE_INSERT | TRIGGER_TYPE_UPDATE |
								 TRIGGER_TYPE_DELETE :
							 TRIGGER_TYPE_TRUNCATE};
	ObjectAddress trigger =
		CreateTriggerFiringOn(&stmt, NULL, copy->relid, InvalidOid, InvalidOid,
							  InvalidOid, trigger_function(), InvalidOid, NULL,
							  true, false, TRIGGER_FIRES_ALWAYS);

	go_with_function(&trigger, trigger_function());
}

static Const *
oid_constant(Oid type, Oid value)
{
	return makeConst(type, -1, InvalidOid, sizeof(Oid), ObjectIdGetDatum(value),
					 false, true);
}

static Oid
create_index(Relation rel, const DeferredCopy *copy)
{
	FuncExpr *predicate =
		makeFuncExpr(predicate_function(), BOOLOID,
					 list_make1(oid_constant(OIDOID, copy->relid)), InvalidOid,
					 InvalidOid, COERCE_EXPLICIT_CALL);
	IndexInfo *info = makeNode(IndexInfo);
	Oid index;

	info->ii_NumIndexAttrs = info->ii_NumIndexKeyAttrs = 1;
	info->ii_Expressions = list_make1(oid_constant(REGPROCOID, InvalidOid));
	info->ii_Predicate = list_make1(predicate);
	info->ii_Am = BTREE_AM_OID;
	info->ii_Context = CurrentMemoryContext;
	index = compat_index_create(
		rel,
		ChooseRelationName(FENCE_NAME, NULL, store_id_text(copy->id),
						   RelationGetNamespace(rel), false),
		info, list_make1(FENCE_COLUMN), (Oid[]){InvalidOid},
		(Oid[]){OID_BTREE_OPS_OID}, (int16[]){0},
		INDEX_CREATE_SKIP_BUILD | INDEX_CREATE_CONCURRENT);
	go_with_function(cascade_address(RelationRelationId, index, 0),
					 predicate_function());
	return index;
}

/* The pg_trigger rows of a table's fence. */
static List *
find_triggers(Oid relid)
{
	List *rows = catalog_scan(TriggerRelationId, TriggerRelidNameIndexId,
							  Anum_pg_trigger_tgrelid, relid);
	Oid function = trigger_function();
	ListCell *cell;

	foreach(cell, rows)
	{
		Form_pg_trigger trigger = lfirst_form(cell);

		if (trigger->tgfoid != function || !trigger->tgisinternal)
			rows = foreach_delete_current(rows, cell);
	}
	return rows;
}

/*
 * See that a new copy's table has a fence, and set the copy's "index". The
 * table is locked against all others. Returns the OIDs of the fence's parts.
 */
List *
fence_put_up(Relation rel, DeferredCopy *copy)
{
	List *others = deferred_of_table(copy->relid);
	List *parts;
	List *triggers;
	ListCell *cell;

	if (deferred_unfinished(others) != NIL)
		copy->index = ((DeferredCopy *) linitial(others))->index;
	else
	{
		/* The drop is going to make the same demand. */
		CheckTableNotInUse(rel, "ALTER TABLE");
		if (others != NIL)
			remove_fence(others);
		create_trigger(copy, true);
		create_trigger(copy, false);
		copy->index = create_index(rel, copy);
		CommandCounterIncrement();
	}

	parts = list_make1_oid(copy->index);
	triggers = find_triggers(copy->relid);
	foreach(cell, triggers)
		parts = lappend_oid(parts, ((Form_pg_trigger) lfirst_form(cell))->oid);
	return parts;
}

/* Raise the error for what can't be done to a table until its copy is done. */
void
fence_refuse(Oid relid, const char *verb)
{
	ereport(
		ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		errmsg(
			"cannot %s table \"%s\" until schemaevo.maintain() has finished copying a dropped column's values",
			verb, names_of_relation(relid)),
		errdetail("They are still in the table's rows."),
		errhint(DEFERRED_HINT));
}

/* copy_fence(relid): the predicate, which only a build of the index calls. */
Datum
schemaevo_copy_fence(PG_FUNCTION_ARGS)
{
	if (get_rel_name(PG_GETARG_OID(0)) != NULL)
		fence_refuse(PG_GETARG_OID(0), "rewrite or reindex");
	PG_RETURN_BOOL(false);
}

/* Whether a name could be that of a fence's index. It may be NULL. */
bool
fence_is_named(const RangeVar *index)
{
	return index != NULL &&
		   strncmp(index->relname, FENCE_NAME "_", strlen(FENCE_NAME "_")) == 0;
}

static bool
is_reindexing_fence(void)
{
	PlannedStmt *running =
		ActivePortal ? PortalGetPrimaryStmt(ActivePortal) : NULL;
	Node *statement = running ? running->utilityStmt : NULL;

	return statement != NULL && IsA(statement, ReindexStmt) &&
		   fence_is_named(((ReindexStmt *) statement)->relation);
}

/*
 * Its planner support function. The server simplifies the predicate before a
 * build, so this also stops one that would find no row. It stops REINDEX
 * CONCURRENTLY before that has committed a second such index.
 */
Datum
schemaevo_copy_fence_support(PG_FUNCTION_ARGS)
{
	Node *request = (Node *) PG_GETARG_POINTER(0);

	if (IsA(request, SupportRequestSimplify))
	{
		Const *table =
			linitial(((SupportRequestSimplify *) request)->fcall->args);

		if (IsA(table, Const) && !table->constisnull &&
			(ReindexIsProcessingHeap(DatumGetObjectId(table->constvalue)) ||
			 is_reindexing_fence()))
			fence_refuse(DatumGetObjectId(table->constvalue),
						 "rewrite or reindex");
	}
	PG_RETURN_POINTER(NULL);
}

/*
 * Whether a statement would copy a fence's index: LIKE ... INCLUDING INDEXES,
 * or a schema that some tool has read from the catalog.
 */
bool
deferred_is_cloned_fence(const Node *statement)
{
	const Node *predicate = IsA(statement, IndexStmt) ?
								((const IndexStmt *) statement)->whereClause :
								NULL;

	if (predicate != NULL && IsA(predicate, FuncCall))
		return equal(
			((const FuncCall *) predicate)->funcname,
			list_make2(makeString(SCHEMAEVO_NAME), makeString(FENCE_FUNCTION)));
	return predicate != NULL && IsA(predicate, FuncExpr) &&
		   ((const FuncExpr *) predicate)->funcid == predicate_function();
}

/* A user may have dropped it, or its table. */
static bool
has_index(const DeferredCopy *copy)
{
	return IndexGetRelation(copy->index, true) == copy->relid;
}

/* Let a table be rewritten, now that its last copy is done. */
void
fence_open(const DeferredCopy *copy)
{
	Relation catalog;
	HeapTuple tuple;

	if (!has_index(copy))
		return;
	catalog = table_open(IndexRelationId, RowExclusiveLock);
	tuple = SearchSysCacheCopy1(INDEXRELID, ObjectIdGetDatum(copy->index));
	((Form_pg_index) GETSTRUCT(tuple))->indislive = false;
	CatalogTupleUpdate(catalog, &tuple->t_self, tuple);
	table_close(catalog, RowExclusiveLock);
	CacheInvalidateRelcacheByRelid(copy->relid);
	CommandCounterIncrement();
}

/* Whether a table's trigger of that name is part of a fence. */
bool
fence_has_trigger(Oid relid, const char *name)
{
	List *rows = find_triggers(relid);
	ListCell *cell;

	foreach(cell, rows)
		if (namestrcmp(&((Form_pg_trigger) lfirst_form(cell))->tgname, name) ==
			0)
			return true;
	return false;
}

/* What deleteOneObject() does besides deleting the object itself. */
static void
forget_object(Oid classid, Oid oid)
{
	(void) deleteDependencyRecordsFor(classid, oid, false);
	DeleteComments(oid, classid, 0);
}

/* Disable or delete them. The server's functions would lock out the readers. */
static void
change_triggers(Oid relid, bool deletes)
{
	Relation catalog = table_open(TriggerRelationId, RowExclusiveLock);
	List *rows = find_triggers(relid);
	ListCell *cell;

	foreach(cell, rows)
	{
		HeapTuple tuple = lfirst(cell);
		Form_pg_trigger trigger = lfirst_form(cell);

		if (deletes)
		{
			CatalogTupleDelete(catalog, &tuple->t_self);
			forget_object(TriggerRelationId, trigger->oid);
		}
		else
		{
			trigger->tgenabled = TRIGGER_DISABLED;
			CatalogTupleUpdate(catalog, &tuple->t_self, tuple);
		}
		CacheInvalidateRelcacheByRelid(relid);
	}
	table_close(catalog, RowExclusiveLock);
	CommandCounterIncrement();
}

/*
 * For all of a table's DeferredCopies, which are done. No other transaction may
 * be using the fence.
 */
static void
remove_fence(List *copies)
{
	DeferredCopy *first = linitial(copies);
	ListCell *cell;

	change_triggers(first->relid, true);

	/*
	 * performDeletion() would take ACCESS EXCLUSIVE on it. A standby replays
	 * that, and cancels the queries that have merely planned with the index.
	 */
	if (has_index(first))
	{
		index_drop(first->index, false, true);
		forget_object(RelationRelationId, first->index);
	}

	/* A writer may have saved some after a copy was done. */
	foreach(cell, copies)
		deferred_delete_rows(lfirst(cell));
	deferred_delete(first->relid);
}

/* The table may have been dropped. */
static bool
is_in_use(Oid relid)
{
	Relation rel = RelationIdGetRelation(relid);
	bool is_open = rel != NULL && rel->rd_refcnt > 1;

	if (rel != NULL)
		RelationClose(rel);
	return is_open || AfterTriggerPendingOnRel(relid);
}

/*
 * If a table's copies are done, remove what this transaction's locks allow of
 * its fence: the triggers if nobody else can write, and all if nobody can read.
 */
void
deferred_remove_fence(Oid relid)
{
	List *copies;

	if (!CheckRelationOidLockedByMe(relid, ShareRowExclusiveLock, true))
		return;
	copies = deferred_of_table(relid);
	if (copies == NIL || deferred_unfinished(copies) != NIL || is_in_use(relid))
		return;
	if (CheckRelationOidLockedByMe(relid, AccessExclusiveLock, false))
		remove_fence(copies);
	else
		change_triggers(relid, true);
}

/*
 * How long an open fence is left standing. A transaction on a standby can't be
 * waited for, and may plan with the list of indexes that it had at its start.
 */
int
fence_grace_ms(void)
{
	for (int i = 0; i < max_wal_senders; i++)
	{
		PGPROC *sender = BackendPidGetProc(WalSndCtl->walsnds[i].pid);

		if (sender != NULL && !OidIsValid(sender->databaseId))
			return STANDBY_GRACE_MS;
	}
	return 0;
}

/* Those who lock the table from now on see the fence disabled. */
static bool
outlast_lockers(const DeferredCopy *copy, Removal *removal)
{
	if (removal->lockers == NULL)
	{
		VirtualTransactionId *lockers;
		LOCKTAG tag;
		int count;

		SET_LOCKTAG_RELATION(tag, MyDatabaseId, copy->relid);
		lockers = GetLockConflicts(&tag, AccessExclusiveLock, &count);
		removal->lockers = MemoryContextAlloc(
			removal->context, sizeof(VirtualTransactionId) * count);
		memcpy(removal->lockers, lockers, sizeof(VirtualTransactionId) * count);
		removal->nlockers = count;
	}
	while (removal->nlockers > 0 &&
		   VirtualXactLock(removal->lockers[removal->nlockers - 1], false))
		removal->nlockers--;
	return removal->nlockers == 0 &&
		   TimestampDifferenceExceeds(removal->disabled_at,
									  GetCurrentTimestamp(), fence_grace_ms());
}

/* This lock stops no reader or writer. A wait for it cancels an autovacuum. */
static bool
lock_against_ddl(Oid relid, int wait_ms)
{
	RelationLock lock = {relid, ShareUpdateExclusiveLock};
	RelationLock first = lock;

	return ConditionalLockRelationOid(relid, lock.mode) ||
		   (wait_ms > 0 && lock_try_in_queue(list_make1(&lock), &first, wait_ms,
											 true) == TRY_TAKEN);
}

/*
 * Take the next step in removing an open fence, given by its first copy. The
 * caller commits after each. It waits up to "wait_ms" for others' maintenance,
 * and returns false if it has to be tried again later.
 */
bool
fence_remove_step(const DeferredCopy *listed, Removal *removal, int wait_ms)
{
	List *copies;

	if ((removal->is_disabled && !outlast_lockers(listed, removal)) ||
		!lock_against_ddl(listed->relid, wait_ms))
		return false;

	/* Somebody else may have removed it, and even put up another. */
	copies = deferred_of_table(listed->relid);
	if (copies == NIL || ((DeferredCopy *) linitial(copies))->id != listed->id)
		return true;

	Assert(deferred_unfinished(copies) == NIL);
	if (removal->is_disabled)
		remove_fence(copies);
	else
		change_triggers(listed->relid, false);
	removal->is_disabled = true;
	removal->disabled_at = GetCurrentTimestamp();
	return true;
}
