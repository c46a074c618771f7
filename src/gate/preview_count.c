/*
 * preview_count.c
 *	  Tries one held change on each row of a tree, and counts what comes of it.
 *
 * Rows are taken in batches. A batch is evaluated in a subtransaction, and an
 * error costs only a new one for the rest of it. None of them writes, so none
 * gets a transaction id. The results are then compared with the old values
 * under the vault's settings, though still as the author.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "access/xlog.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parser.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "util/compat.h"
#include "util/lock.h"
#include "util/names.h"
#include "util/role.h"
#include "change/capture.h"
#include "kept/hidden.h"
#include "kept/scan.h"
#include "kept/way_back.h"
#include "gate/preview.h"

#define BATCH_ROWS 2048
#define BATCH_BYTES ((Size) 4 * 1024 * 1024)

typedef struct ReadyStep
{
	const RowStep *step;
	ExprState *state;
	bool by_value; /* of its result's type */
	int16 length;
} ReadyStep;

typedef struct TriedRow
{
	HeapTuple tuple;
	NullableDatum *results; /* one for each step */
	bool *exists;
	const char *refusal; /* NULL if it passes */
} TriedRow;

/* The count of one table. */
typedef struct Count
{
	const RowPlan *plan;
	int nsteps;
	ReadyStep *steps;
	ExprContext *context; /* its scan tuple is the row at hand */
	TupleTableSlot *scan_slot;
	Duplicates *duplicates;
	AttrNumber attnum; /* these three unless it is of a key */
	ValueForm *old_form;
	ValueForm *new_form;

	MemoryContext tuple_memory; /* of the batch */
	MemoryContext result_memory; /* of its rows that wait to be tallied */
	TriedRow *rows;
	int nrows;
	int next_row; /* where to go on after an error */
	int next_step;
} Count;

static bool
is_full(MemoryContext memory)
{
	return MemoryContextMemAllocated(memory, false) >= BATCH_BYTES;
}

/* Returns false if there are no more rows. */
static bool
read_batch(Count *count, TableScanDesc scan)
{
	MemoryContextReset(count->tuple_memory);
	count->nrows = count->next_row = 0;
	while (count->nrows < BATCH_ROWS && !is_full(count->tuple_memory))
	{
		TriedRow *row = &count->rows[count->nrows];
		MemoryContext old;

		CHECK_FOR_INTERRUPTS();
		if (!table_scan_getnextslot(scan, ForwardScanDirection,
									count->scan_slot))
			return false;
		old = MemoryContextSwitchTo(count->tuple_memory);
		row->tuple = ExecCopySlotHeapTuple(count->scan_slot);
		MemoryContextSwitchTo(old);
		row->tuple->t_self = count->scan_slot->tts_tid;
		row->refusal = NULL;
		memset(row->exists, false, sizeof(bool) * count->nsteps);
		count->nrows++;
	}
	return true;
}

static TupleTableSlot *
take_up(Count *count, const TriedRow *row)
{
	TupleTableSlot *slot =
		ExecStoreHeapTuple(row->tuple, count->context->ecxt_scantuple, false);

	slot->tts_tableOid = count->plan->table->relid;
	return slot;
}

static void
set_param(Count *count, int number, NullableDatum value)
{
	ParamExternData *param =
		&count->context->ecxt_param_list_info->params[number - 1];

	param->value = value.value;
	param->isnull = value.isnull;
}

static void
run_step(Count *count, TriedRow *row, const ReadyStep *ready)
{
	const RowStep *step = ready->step;
	NullableDatum *result = &row->results[step->index];
	int input = -1;

	while ((input = bms_next_member(step->inputs, input)) >= 0)
	{
		if (!row->exists[input])
			return;
		set_param(count, STEP_PARAM(input), row->results[input]);
	}
	result->value = ExecEvalExprSwitchContext(ready->state, count->context,
											  &result->isnull);
	if (!result->isnull)
		result->value =
			datumCopy(result->value, ready->by_value, ready->length);

	if (step->kind == STEP_CHECK && !result->isnull &&
		!DatumGetBool(result->value))
		row->refusal = step->violation;
	row->exists[step->index] = step->kind != STEP_FILTER ||
							   (!result->isnull && DatumGetBool(result->value));
}

static bool
can_go_on(const Count *count)
{
	return count->next_row < count->nrows &&
		   (count->next_step > 0 || !is_full(count->result_memory));
}

static void
run_remaining_steps(void *argument)
{
	Count *count = argument;
	Finding *finding = count->plan->finding;

	Assert(CurrentMemoryContext == count->result_memory);
	for (; can_go_on(count); count->next_row++, count->next_step = 0)
	{
		TriedRow *row = &count->rows[count->next_row];

		CHECK_FOR_INTERRUPTS();
		if (count->next_step == 0)
			finding->rows++;
		ResetExprContext(count->context);
		(void) take_up(count, row);
		set_param(count, ROW_NUMBER_PARAM,
				  (NullableDatum){Int64GetDatum(finding->rows), false});
		while (count->next_step < count->nsteps && row->refusal == NULL)
			run_step(count, row, &count->steps[count->next_step++]);
	}
}

/* Evaluate rows until the batch ends, or their results take too much room. */
static void
try_rows(Count *count)
{
	ErrorData *error;

	while ((error = attempt_and_undo(run_remaining_steps, count)) != NULL)
	{
		if (!preview_blames_row(error))
			ReThrowError(error);
		if (count->steps[count->next_step - 1].step->kind != STEP_OTHER_VALUE)
			count->rows[count->next_row].refusal = pstrdup(error->message);
		FreeErrorData(error);
	}
}

/* Whether the vault would keep the old value, and count it as altered. */
static bool
is_altered(const Count *count, TupleTableSlot *slot, NullableDatum result)
{
	Field old[FIELD_KEY];
	Field text;
	Field binary;
	bool isnull;
	Datum value = slot_getattr(slot, count->attnum, &isnull);

	if (isnull || result.isnull)
		return isnull != result.isnull;
	form_write(count->old_form, value, false, &old[FIELD_OLD],
			   &old[FIELD_BINARY]);
	form_write(count->new_form, result.value, false, &text, &binary);
	if (count->old_form->is_number && count->new_form->is_number)
		return !form_same(form_trim_number(old[FIELD_OLD]),
						  form_trim_number(text));
	return !way_back_is_certain(count->old_form, old, count->new_form, text,
								binary, false);
}

static void
tally_row(Count *count, TriedRow *row)
{
	const RowPlan *plan = count->plan;
	TupleTableSlot *slot = take_up(count, row);
	bool altered = false;

	if (row->refusal != NULL)
	{
		plan->finding->refused++;
		example_add_refused(plan, slot, row->refusal);
		return;
	}
	if (plan->result != NULL)
	{
		NullableDatum result = row->results[plan->result->index];

		altered =
			row->exists[plan->result->index] && is_altered(count, slot, result);
		if (altered)
		{
			plan->finding->altered++;
			example_add_altered(plan, slot, result);
		}
	}
	duplicates_add(count->duplicates, &row->tuple->t_self, altered,
				   row->results, row->exists);
}

static void
count_batch(Count *count)
{
	while (count->next_row < count->nrows)
	{
		int first = count->next_row;
		MemoryContext old = MemoryContextSwitchTo(count->result_memory);

		try_rows(count);
		role_enter(GetUserId(), SCAN_TEXT_SETTINGS);
		MemoryContextSwitchTo(count->context->ecxt_per_tuple_memory);
		for (int i = first; i < count->next_row; i++)
		{
			CHECK_FOR_INTERRUPTS();
			ResetExprContext(count->context);
			tally_row(count, &count->rows[i]);
		}
		MemoryContextSwitchTo(count->result_memory);
		role_leave();
		MemoryContextSwitchTo(old);
		MemoryContextReset(count->result_memory);
	}
}

static void
report_duplicate(ItemPointer tid, const char *violation, void *argument)
{
	Count *count = argument;

	if (!table_tuple_fetch_row_version(count->plan->rel, tid,
									   GetActiveSnapshot(), count->scan_slot))
		elog(ERROR, "could not read a row again");
	example_add_refused(count->plan, count->scan_slot, violation);
}

static void
prepare_steps(Count *count, EState *estate)
{
	ParamListInfo params = makeParamList(STEP_PARAM(count->nsteps - 1));

	params->params[ROW_NUMBER_PARAM - 1] = (ParamExternData){.ptype = INT8OID};
	count->steps = palloc(sizeof(ReadyStep) * count->nsteps);
	for (int i = 0; i < count->nsteps; i++)
	{
		ReadyStep *ready = &count->steps[i];
		RowStep *step = list_nth(count->plan->steps, i);
		Oid type = exprType(step->expression);

		ready->step = step;
		ready->state = ExecPrepareExpr((Expr *) step->expression, estate);
		get_typlenbyval(type, &ready->length, &ready->by_value);
		params->params[STEP_PARAM(i) - 1] = (ParamExternData){.ptype = type};
	}
	count->context = GetPerTupleExprContext(estate);
	count->context->ecxt_param_list_info = params;
	count->context->ecxt_scantuple = ExecInitExtraTupleSlot(
		estate, RelationGetDescr(count->plan->rel), &TTSOpsHeapTuple);
}

static Count *
begin_count(const RowPlan *plan, EState *estate)
{
	Count *count = palloc0(sizeof(Count));

	count->plan = plan;
	count->nsteps = list_length(plan->steps);
	prepare_steps(count, estate);
	count->scan_slot = table_slot_create(plan->rel, &estate->es_tupleTable);
	count->duplicates = duplicates_begin(plan);
	if (plan->result != NULL)
	{
		Column *column = table_column(plan->table, plan->finding->column);

		count->attnum = column->attnum;
		count->old_form = form_of(column->type.oid, column->type.typmod);
		count->new_form = form_of(exprType(plan->result->expression),
								  exprTypmod(plan->result->expression));
	}

	count->tuple_memory = AllocSetContextCreate(
		CurrentMemoryContext, "schemaevo batch", ALLOCSET_DEFAULT_SIZES);
	count->result_memory = AllocSetContextCreate(
		CurrentMemoryContext, "schemaevo results", ALLOCSET_DEFAULT_SIZES);
	count->rows = palloc(sizeof(TriedRow) * BATCH_ROWS);
	for (int i = 0; i < BATCH_ROWS; i++)
	{
		count->rows[i].results = palloc0(sizeof(NullableDatum) * count->nsteps);
		count->rows[i].exists = palloc(sizeof(bool) * count->nsteps);
	}
	return count;
}

static void
count_rows(const RowPlan *plan)
{
	EState *estate = CreateExecutorState();
	Count *count = begin_count(plan, estate);
	TableScanDesc scan = table_beginscan_strat(plan->rel, GetActiveSnapshot(),
											   0, NULL, true, false);
	bool more = true;

	while (more)
	{
		more = read_batch(count, scan);
		count_batch(count);
	}
	role_enter(GetUserId(), SCAN_TEXT_SETTINGS);
	duplicates_end(count->duplicates, report_duplicate, count);
	role_leave();

	table_endscan(scan);
	ExecResetTupleTable(estate->es_tupleTable, false);
	FreeExecutorState(estate);
}

/* A row has no value in such a column. */
static void
check_no_virtual_columns(const RowPlan *plan)
{
	Bitmapset *read = NULL;
	ListCell *cell;

	foreach(cell, plan->steps)
		pull_varattnos(((RowStep *) lfirst(cell))->expression, 1, &read);
	foreach(cell, table_columns(plan->table))
	{
		Column *column = lfirst(cell);

		if (compat_is_virtual(column->generated) &&
			((plan->result != NULL &&
			  strcmp(column->name, plan->finding->column) == 0) ||
			 bms_is_member(column->attnum - FirstLowInvalidHeapAttributeNumber,
						   read) ||
			 bms_is_member(-FirstLowInvalidHeapAttributeNumber, read)))
			preview_give_up(plan->finding, "column \"%s\" is virtual",
							column->name);
	}
}

/*
 * Whoever files a proposal for another role chooses its types. Their casts and
 * checks must not be that filer's code, and even a count tells of the values.
 */
static void
check_needs_no_rights(const RowPlan *plan)
{
	if (plan->finding->withheld != NULL || example_may_show_more(plan))
		preview_give_up(
			plan->finding,
			"another role may have proposed it, and it would take the rights of role \"%s\" to try",
			GetUserNameFromId(GetUserId(), false));
}

/* A table without rows is planned too, since that may find an obstacle. */
static void
count_table(Finding *finding, AlterTableStmt *stmt, Table *root, Table *table)
{
	MemoryContext context = AllocSetContextCreate(
		CurrentMemoryContext, "schemaevo table", ALLOCSET_DEFAULT_SIZES);
	MemoryContext old = MemoryContextSwitchTo(context);
	RowPlan plan = {finding, stmt, root, table,
					table_open(table->relid, NoLock)};

	if (table->is_unlogged && RecoveryInProgress())
		preview_give_up(finding,
						"table \"%s\" is unlogged, and this is a standby",
						table->qualified);
	preview_plan_values(&plan);
	preview_plan_rules(&plan);
	check_no_virtual_columns(&plan);
	example_check_rights(&plan);
	if (finding->preview->is_from_another_role)
		check_needs_no_rights(&plan);
	if (table_stores_rows(table))
		count_rows(&plan);
	table_close(plan.rel, NoLock);
	MemoryContextSwitchTo(old);
	MemoryContextDelete(context);
}

static AlterTableStmt *
parse_statement(Finding *finding)
{
	List *parsed = raw_parser(finding->preview->statement, RAW_PARSE_DEFAULT);
	Node *statement =
		list_length(parsed) == 1 ? linitial_node(RawStmt, parsed)->stmt : NULL;

	if (statement == NULL || !IsA(statement, AlterTableStmt))
		preview_give_up(finding, "the statement is not an ALTER TABLE");
	return (AlterTableStmt *) statement;
}

/* An approval goes by the table's qualified name, and so does this. */
static Table *
lock_table(Finding *finding)
{
	Oid relid = InvalidOid;
	Oid named;

	while ((named = names_find_relation(finding->table_name)) != relid)
	{
		relid = named;
		if (OidIsValid(relid))
			lock_tree(relid, AccessShareLock);
	}
	if (!OidIsValid(relid) || !table_is_table(table_get(relid)))
		preview_give_up(finding, "the table does not exist yet");
	return table_get(relid);
}

/* Fill in a Finding. This is work for preview_confine(). */
void
preview_count(void *argument)
{
	Finding *finding = argument;
	AlterTableStmt *stmt = parse_statement(finding);
	Table *root = lock_table(finding);
	List *tree = capture_recurses(stmt) ? table_tree(root) : list_make1(root);
	ListCell *cell;

	foreach(cell, tree)
		if (!compat_class_ownercheck(((Table *) lfirst(cell))->relid,
									 GetUserId()))
			preview_give_up(finding, "role \"%s\" does not own table \"%s\"",
							GetUserNameFromId(GetUserId(), false),
							((Table *) lfirst(cell))->qualified);
	if (hidden_rows_exist(root))
		preview_give_up(
			finding,
			"an extension stores some of the table's rows in a form of its own");

	/* An older one would miss the rows of a table that was rewritten since. */
	PushActiveSnapshot(GetLatestSnapshot());
	foreach(cell, tree)
	{
		Table *table = lfirst(cell);

		if (table_is_table(table) && !table->is_temporary)
			count_table(finding, stmt, root,
						table->relid == root->relid ? root : table);
	}
	PopActiveSnapshot();
}
