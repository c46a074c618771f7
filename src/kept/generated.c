/*
 * generated.c
 *	  Brings a restored generated column up to date.
 *
 * Nothing computed the column while it was kept, and its rows may have changed.
 * It has to be computed again there, and the values that this replaces are
 * first copied to the vault.
 */
#include "postgres.h"

#include "access/xact.h"
#include "commands/trigger.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "rewrite/rewriteHandler.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/snapmgr.h"
#include "utils/tuplestore.h"

#include "util/compat.h"
#include "util/lock.h"
#include "util/role.h"
#include "util/store.h"
#include "record/record.h"
#include "kept/kept.h"
#include "kept/scan.h"

PG_FUNCTION_INFO_V1(schemaevo_update_stale_rows);

/* Rows as (relid, tid), in the order of a scan of their tree. */
typedef struct RowList
{
	Tuplestorestate *rows;
	TupleTableSlot *next; /* empty after the last */
} RowList;

static RowList
make_row_list(void)
{
	TupleDesc desc = CreateTemplateTupleDesc(2);

	TupleDescInitEntry(desc, 1, NULL, OIDOID, -1, 0);
	TupleDescInitEntry(desc, 2, NULL, TIDOID, -1, 0);
	return (RowList){tuplestore_begin_heap(false, false, work_mem),
					 MakeSingleTupleTableSlot(desc, &TTSOpsMinimalTuple)};
}

static void
append_row(RowList *list, TupleTableSlot *row)
{
	Datum values[] = {ObjectIdGetDatum(row->tts_tableOid),
					  PointerGetDatum(&row->tts_tid)};
	bool nulls[lengthof(values)] = {0};

	tuplestore_putvalues(list->rows, list->next->tts_tupleDescriptor, values,
						 nulls);
}

/* Move to the first row, or the next. Returns false if there is none. */
static bool
advance(RowList *list)
{
	if (!tuplestore_gettupleslot(list->rows, true, false, list->next))
		return false;
	slot_getallattrs(list->next);
	return true;
}

static bool
next_is_in(const RowList *list, Oid relid)
{
	return !TTS_EMPTY(list->next) &&
		   DatumGetObjectId(list->next->tts_values[0]) == relid;
}

/* A RowFilter that passes the rows of a RowList. */
static bool
is_listed(TupleTableSlot *row, void *argument)
{
	RowList *list = argument;

	if (!next_is_in(list, row->tts_tableOid) ||
		!ItemPointerEquals(
			(ItemPointer) DatumGetPointer(list->next->tts_values[1]),
			&row->tts_tid))
		return false;
	(void) advance(list);
	return true;
}

static void
free_row_list(RowList *list)
{
	Assert(TTS_EMPTY(list->next));
	ExecDropSingleTupleTableSlot(list->next);
	tuplestore_end(list->rows);
}

/* "with_value" gets those of the stale rows in which the column is not null. */
static void
find_stale_rows(const Table *table, AttrNumber attnum, RowList *stale,
				RowList *with_value)
{
	RowScan *scan = scan_begin(table->relid);
	Form_pg_attribute column = TupleDescAttr(scan->rel->rd_att, attnum - 1);
	EState *estate = CreateExecutorState();
	ExprContext *context = GetPerTupleExprContext(estate);
	ExprState *expression;

	role_enter(table->owner, NULL);
	expression = ExecPrepareExpr(
		(Expr *) build_column_default(scan->rel, attnum), estate);
	context->ecxt_scantuple = scan->slot;
	while (scan_next(scan))
	{
		MemoryContext outer =
			MemoryContextSwitchTo(context->ecxt_per_tuple_memory);
		NullableDatum stored;
		NullableDatum computed;

		stored.value = slot_getattr(scan->slot, attnum, &stored.isnull);
		computed.value = ExecEvalExpr(expression, context, &computed.isnull);
		if (stored.isnull || computed.isnull ?
				stored.isnull != computed.isnull :
				!datum_image_eq(stored.value, computed.value, column->attbyval,
								column->attlen))
		{
			append_row(stale, scan->slot);
			if (!stored.isnull)
				append_row(with_value, scan->slot);
		}
		MemoryContextSwitchTo(outer);
		ResetExprContext(context);
	}
	role_leave();
	FreeExecutorState(estate);
	scan_end(scan);
}

/* The entry is like what remains of a column whose values found no rows. */
static void
keep_values(RowList *rows, List *tree, const char *name, int64 kept_id)
{
	Table *root = linitial(tree);

	store_query(
		"INSERT INTO schemaevo._kept (id, kind, table_id, table_name, column_name,"
		" live_column, owner_name, old_type, new_type, was_restored)"
		" VALUES ($1::bigint, 'values', $2::bigint, $3, $4, $4, $5, $6, $6, true)",
		6, store_id_text(kept_id), store_id_text(record_table_id(root)),
		root->qualified, name, GetUserNameFromId(root->owner, false),
		table_column(root, name)->type.name);
	values_keep_rows(kept_id, tree, name, is_listed, rows);
}

/*
 * Write a table's stale rows again, as a subscriber writes a row, which
 * computes their generated columns. UPDATE would do so only for a column whose
 * inputs it assigns.
 */
static void
update_rows(const Table *table, RowList *stale)
{
	RowScan *scan = scan_begin(table->relid);
	EState *estate = CreateExecutorState();
	ResultRelInfo *target = makeNode(ResultRelInfo);
	TupleTableSlot *row = ExecInitExtraTupleSlot(
		estate, RelationGetDescr(scan->rel), &TTSOpsVirtual);
	EPQState recheck;

	role_enter(table->owner, NULL);
	PushActiveSnapshot(scan->snapshot);
	estate->es_snapshot = scan->snapshot;
	estate->es_output_cid = GetCurrentCommandId(true);
	InitResultRelInfo(target, scan->rel, 0, NULL, 0);
	estate->es_opened_result_relations = list_make1(target);
	ExecOpenIndices(target, false);
	compat_eval_plan_qual_init(&recheck, estate);
	AfterTriggerBeginQuery();
	while (next_is_in(stale, table->relid) && scan_next(scan))
	{
		if (!is_listed(scan->slot, stale))
			continue;
		ExecCopySlot(row, scan->slot);
		row->tts_tableOid = table->relid;
		ExecSimpleRelationUpdate(target, estate, &recheck, scan->slot, row);

		/* A row that has been written knows its new place. */
		if (!ItemPointerIsValid(&row->tts_tid) ||
			ItemPointerEquals(&row->tts_tid, &scan->slot->tts_tid))
			ereport(
				ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg(
					"a trigger on table \"%s\" has skipped the update of a row",
					table->qualified));
		ResetPerTupleExprContext(estate);
	}
	AfterTriggerEndQuery(estate);
	EvalPlanQualEnd(&recheck);
	ExecCloseResultRelations(estate);
	ExecResetTupleTable(estate->es_tupleTable, false);
	FreeExecutorState(estate);
	PopActiveSnapshot();
	role_leave();
	scan_end(scan);
	CommandCounterIncrement();
}

/* _update_stale_rows(root, column_name, entry) */
Datum
schemaevo_update_stale_rows(PG_FUNCTION_ARGS)
{
	Table *root = kept_table_argument(fcinfo);
	char *name = text_to_cstring(PG_GETARG_TEXT_PP(1));
	RowList stale = make_row_list();
	RowList with_value = make_row_list();
	List *tree;
	ListCell *cell;

	lock_tree(root->relid, AccessExclusiveLock);
	tree = table_tree(root);
	foreach(cell, tree)
	{
		Table *table = lfirst(cell);
		Column *column = table_column(table, name);

		if (table_stores_rows(table) && !table->is_temporary &&
			column->generated == ATTRIBUTE_GENERATED_STORED)
			find_stale_rows(table, column->attnum, &stale, &with_value);
	}
	if (advance(&with_value))
		keep_values(&with_value, tree, name, PG_GETARG_INT64(2));
	(void) advance(&stale);
	foreach(cell, tree)
		if (next_is_in(&stale, ((Table *) lfirst(cell))->relid))
			update_rows(lfirst(cell), &stale);
	free_row_list(&with_value);
	free_row_list(&stale);
	PG_RETURN_VOID();
}
