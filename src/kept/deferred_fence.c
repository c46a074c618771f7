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
 * which opens the fence. deferred_removal.c then takes it away.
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
#include "commands/defrem.h"
#include "commands/tablecmds.h"
#include "commands/trigger.h"
#include "nodes/makefuncs.h"
#include "nodes/supportnodes.h"
#include "tcop/pquery.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "util/catalog_scan.h"
#include "util/compat.h"
#include "util/names.h"
#include "util/store.h"
#include "catalog/cascade.h"
#include "catalog/retired.h"
#include "kept/deferred_internal.h"

PG_FUNCTION_INFO_V1(schemaevo_copy_fence);
PG_FUNCTION_INFO_V1(schemaevo_copy_fence_support);

#define FENCE_NAME "schemaevo_copy"
#define FENCE_FUNCTION "copy_fence"

/* pg_upgrade lists the column that it refuses, and says no more. */
#define FENCE_COLUMN "call_schemaevo_maintain_first"

#define trigger_function() guard_find_function("copy_guard", NULL, 0)
#define predicate_function() \
	guard_find_function(FENCE_FUNCTION, (Oid[]){OIDOID}, 1)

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
List *
fence_triggers(Oid relid)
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
			fence_remove(others);
		create_trigger(copy, true);
		create_trigger(copy, false);
		copy->index = create_index(rel, copy);
		CommandCounterIncrement();
	}

	parts = list_make1_oid(copy->index);
	triggers = fence_triggers(copy->relid);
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

/* Whether the index is still there. A user may have dropped it, or its table.
 */
bool
fence_has_index(const DeferredCopy *copy)
{
	return IndexGetRelation(copy->index, true) == copy->relid;
}

/* Let a table be rewritten, now that its last copy is done. */
void
fence_open(const DeferredCopy *copy)
{
	Relation catalog;
	HeapTuple tuple;

	if (!fence_has_index(copy))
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
	List *rows = fence_triggers(relid);
	ListCell *cell;

	foreach(cell, rows)
		if (namestrcmp(&((Form_pg_trigger) lfirst_form(cell))->tgname, name) ==
			0)
			return true;
	return false;
}
