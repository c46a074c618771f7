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

#include "util/compat.h"
#include "util/lock.h"
#include "util/role.h"
#include "kept/kept.h"
#include "kept/row_list.h"
#include "kept/scan.h"

PG_FUNCTION_INFO_V1(schemaevo_update_stale_rows);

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
			row_list_append(stale, scan->slot);
			if (!stored.isnull)
				row_list_append(with_value, scan->slot);
		}
		MemoryContextSwitchTo(outer);
		ResetExprContext(context);
	}
	role_leave();
	FreeExecutorState(estate);
	scan_end(scan);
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
	while (row_list_next_is_in(stale, table->relid) && scan_next(scan))
	{
		if (!row_list_take(scan->slot, stale))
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
	RowList stale = row_list_make();
	RowList with_value = row_list_make();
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
	if (row_list_advance(&with_value))
		row_list_keep_values(&with_value, tree, name, PG_GETARG_INT64(2));
	(void) row_list_advance(&stale);
	foreach(cell, tree)
		if (row_list_next_is_in(&stale, ((Table *) lfirst(cell))->relid))
			update_rows(lfirst(cell), &stale);
	row_list_free(&with_value);
	row_list_free(&stale);
	PG_RETURN_VOID();
}
