/*
 * write.c
 *	  Writes restored values to a column, by an UPDATE or by a rewrite.
 *
 * An UPDATE reaches subscribers, and works under views. A rewrite can change
 * the column's type in the same step, so that no row ever needs a value in
 * between. Both take each row's value from restored_value(), in scan order.
 */
#include "postgres.h"

#include "executor/tuptable.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "util/compat.h"
#include "util/names.h"
#include "util/store.h"
#include "util/xact.h"
#include "rebuild/owner.h"
#include "kept/kept.h"
#include "kept/scan.h"
#include "kept/write.h"

PG_FUNCTION_INFO_V1(schemaevo_restored_value);

/* An UPDATE takes at most this many rows. */
#define BATCH_ROWS 50000

/* The columns of NewValues.rows. */
enum
{
	NEW_RELID,
	NEW_TID,
	NEW_VALUE,
	NEW_NATTS
};

/* A statement of a restore's that is taking values. */
typedef struct Writing
{
	NewValues *values;
	Oid role; /* the one that runs it */
	Restoring restoring;
} Writing;

static XactStack writings;

/* Start collecting values for a column. A domain is taken as its base type. */
NewValues *
write_begin(Table *table, char *column, Oid type)
{
	NewValues *values = palloc(sizeof(NewValues));
	TupleDesc desc = CreateTemplateTupleDesc(NEW_NATTS);

	*values = (NewValues){table, column, getBaseType(type)};
	TupleDescInitEntry(desc, NEW_RELID + 1, "relid", OIDOID, -1, 0);
	TupleDescInitEntry(desc, NEW_TID + 1, "tid", TIDOID, -1, 0);
	TupleDescInitEntry(desc, NEW_VALUE + 1, "value", values->type, -1, 0);
	values->rows = tuplestore_begin_heap(false, false, work_mem);
	values->slot = MakeSingleTupleTableSlot(desc, &TTSOpsMinimalTuple);
	return values;
}

/* Add the value of a row that a scan finds after the last one. */
void
write_add(NewValues *values, Oid relid, const ItemPointerData *tid,
		  NullableDatum value)
{
	TupleDesc desc = values->slot->tts_tupleDescriptor;

	/* It may point into a TOAST table that is about to be replaced. */
	if (!value.isnull && TupleDescAttr(desc, NEW_VALUE)->attlen == -1)
		value.value = PointerGetDatum(PG_DETOAST_DATUM_PACKED(value.value));
	tuplestore_putvalues(
		values->rows, desc,
		(Datum[]){ObjectIdGetDatum(relid), PointerGetDatum(tid), value.value},
		(bool[]){false, false, value.isnull});
}

/* Free the values. */
void
write_end(NewValues *values)
{
	ExecDropSingleTupleTableSlot(values->slot);
	tuplestore_end(values->rows);
}

/* Put the next row in the slot, and return its table, or else InvalidOid. */
static Oid
next_row(NewValues *values, ItemPointer tid)
{
	TupleTableSlot *slot = values->slot;
	MemoryContext old = MemoryContextSwitchTo(slot->tts_mcxt);
	bool found = tuplestore_gettupleslot(values->rows, true, false, slot);

	MemoryContextSwitchTo(old);
	if (!found)
		return InvalidOid;
	slot_getallattrs(slot);
	*tid = *(ItemPointer) DatumGetPointer(slot->tts_values[NEW_TID]);
	return DatumGetObjectId(slot->tts_values[NEW_RELID]);
}

static void
report_disorder(const NewValues *values)
{
	ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("the rows of table \"%s\" did not keep their order",
				   values->table->qualified));
}

static void
begin_writing(NewValues *values, const Table *table, Restoring restoring)
{
	Writing *writing =
		MemoryContextAlloc(CurTransactionContext, sizeof(Writing));

	*writing = (Writing){values, table->owner, restoring};
	xact_push(&writings, writing);
}

static char *
value_sql(const NewValues *values)
{
	return psprintf("schemaevo.restored_value(NULL::%s, tableoid, ctid)",
					type_get(values->type, -1).name);
}

/* The subquery keeps the planner from looking at each address. */
static void
update_rows(NewValues *values, Oid relid, Datum *tids, int count)
{
	char *sql = psprintf(
		"UPDATE ONLY %s SET %s = %s WHERE ctid = ANY ((SELECT $1)::tid[])",
		names_of_relation(relid), names_quote(values->column),
		value_sql(values));
	ArrayType *array = construct_array(
		tids, count, TIDOID, sizeof(ItemPointerData), false, TYPALIGN_SHORT);

	begin_writing(values, table_get(relid), NOT_RESTORING);
	if (owner_update_quietly(sql, SCAN_TEXT_SETTINGS, array) != (uint64) count)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("could not update every row of table \"%s\"",
				   names_of_relation(relid)),
			errdetail(
				"A trigger, a rule or an old snapshot keeps some from its owner."));
	pfree(xact_pop(&writings));
}

/* A second read pointer runs ahead, and collects the addresses of a batch. */
static void
update_in_batches(NewValues *values)
{
	MemoryContext context = AllocSetContextCreate(
		CurrentMemoryContext, "schemaevo batch", ALLOCSET_DEFAULT_SIZES);
	MemoryContext old = MemoryContextSwitchTo(context);
	int ahead = tuplestore_alloc_read_pointer(values->rows, 0);
	int64 left = tuplestore_tuple_count(values->rows);
	ItemPointerData tid = {0};
	Oid next = InvalidOid;

	while (left > 0)
	{
		ItemPointer tids = palloc(sizeof(ItemPointerData) * BATCH_ROWS);
		Datum *pointers = palloc(sizeof(Datum) * BATCH_ROWS);
		Oid relid;
		int count = 0;

		tuplestore_select_read_pointer(values->rows, ahead);
		if (!OidIsValid(next))
			next = next_row(values, &tid);
		for (relid = next; next == relid && count < BATCH_ROWS; count++)
		{
			tids[count] = tid;
			pointers[count] = PointerGetDatum(&tids[count]);
			next = next_row(values, &tid);
		}
		tuplestore_select_read_pointer(values->rows, 0);
		update_rows(values, relid, pointers, count);
		left -= count;
		MemoryContextReset(context);
	}
	MemoryContextSwitchTo(old);
	MemoryContextDelete(context);
}

/*
 * Update the rows that have values, as their table's owner. Ordinary triggers
 * stay quiet, but every constraint is checked.
 */
void
write_by_update(NewValues *values)
{
	char *root = store_oid_text(values->table->relid);
	char *before =
		store_value("SELECT schemaevo._constraints_before_update($1::oid, $2)",
					2, root, values->column);

	update_in_batches(values);
	store_query(
		"SELECT schemaevo._check_constraints_after_update($1::oid, $2, $3::jsonb)",
		3, root, values->column, before);
}

static void
add_differences(NewValues *values, Oid relid, NewValues *differences)
{
	MemoryContext row_context = AllocSetContextCreate(
		CurrentMemoryContext, "schemaevo row", ALLOCSET_DEFAULT_SIZES);
	TupleTableSlot *slot = values->slot;
	Form_pg_attribute type =
		TupleDescAttr(slot->tts_tupleDescriptor, NEW_VALUE);
	RowScan *scan = scan_begin(relid);
	AttrNumber attnum = get_attnum(relid, values->column);

	/* Another access method need not keep the order in a rewrite. */
	if (scan->rel->rd_tableam != GetHeapamTableAmRoutine())
		report_disorder(values);
	while (scan_next(scan))
	{
		bool isnull;
		Datum present = slot_getattr(scan->slot, attnum, &isnull);
		ItemPointerData old_tid;
		NullableDatum wanted;
		MemoryContext old;

		if (next_row(values, &old_tid) != relid)
			report_disorder(values);
		wanted = (NullableDatum){slot->tts_values[NEW_VALUE],
								 slot->tts_isnull[NEW_VALUE]};
		old = MemoryContextSwitchTo(row_context);
		if (isnull != wanted.isnull ||
			(!isnull && !datum_image_eq(present, wanted.value, type->attbyval,
										type->attlen)))
			write_add(differences, relid, &scan->slot->tts_tid, wanted);
		MemoryContextSwitchTo(old);
		MemoryContextReset(row_context);
	}
	scan_end(scan);
	MemoryContextDelete(row_context);
}

/*
 * Given a value for every row of these tables, update the rows that have
 * another. The tables may have been rewritten since.
 */
void
write_differences(NewValues *values, List *relids)
{
	NewValues *differences =
		write_begin(values->table, values->column, values->type);
	ListCell *cell;

	foreach(cell, relids)
		add_differences(values, lfirst_oid(cell), differences);
	write_by_update(differences);
	write_end(differences);
}

static void
run_alter(NewValues *values, const char *alter, const char *using,
		  bool loses_nothing)
{
	scan_keep_rewrites_in_order();
	begin_writing(values, values->table,
				  loses_nothing ? RESTORING_WITHOUT_LOSS : RESTORING_WITH_LOSS);
	restore_run_approved(values->table->owner,
						 psprintf("%s USING %s", alter, using));
	pfree(xact_pop(&writings));
}

/*
 * Given a value for every row, write them all with "alter", an ALTER TABLE that
 * ends in the column's type. The gate keeps the present values, unless
 * "loses_nothing".
 */
void
write_by_rewrite(NewValues *values, const char *alter, bool loses_nothing)
{
	ItemPointerData tid;

	run_alter(values, alter, value_sql(values), loses_nothing);
	if (OidIsValid(next_row(values, &tid)))
		report_disorder(values);
}

/*
 * Given a value for every row, write them to a column of our own, unseen by the
 * gate and by subscribers.
 */
void
write_unseen(NewValues *values)
{
	scan_keep_rewrites_in_order();
	begin_writing(values, values->table, NOT_RESTORING);
	kept_run(values->table, "ALTER TABLE %s ALTER %s TYPE %s USING %s",
			 values->table->qualified, names_quote(values->column),
			 table_column(values->table, values->column)->type.name,
			 value_sql(values));
	pfree(xact_pop(&writings));
}

/* Run such an ALTER TABLE with a cast, ahead of write_differences(). */
void
write_cast(NewValues *values, const char *alter, const char *cast)
{
	run_alter(values, alter, cast, true);
}

/* Whether it is a restore that is converting this column, and how. */
Restoring
write_restoring(Oid relid, const char *column)
{
	Writing *writing = xact_top(&writings);

	if (writing == NULL || writing->values->table->relid != relid ||
		strcmp(writing->values->column, column) != 0)
		return NOT_RESTORING;
	return writing->restoring;
}

/* restored_value(type anyelement, relid oid, tid tid) */
Datum
schemaevo_restored_value(PG_FUNCTION_ARGS)
{
	Writing *writing = xact_top(&writings);
	NewValues *values = writing ? writing->values : NULL;
	ItemPointerData tid;
	Oid relid;

	if (values == NULL || PG_ARGISNULL(1) || PG_ARGISNULL(2) ||
		GetUserId() != writing->role ||
		get_fn_expr_argtype(fcinfo->flinfo, 0) != values->type)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("only schemaevo.restore() can use this function"));

	relid = next_row(values, &tid);
	if (!OidIsValid(relid) || relid != PG_GETARG_OID(1) ||
		!ItemPointerEquals(&tid, (ItemPointer) PG_GETARG_POINTER(2)))
		report_disorder(values);
	fcinfo->isnull = values->slot->tts_isnull[NEW_VALUE];
	return values->slot->tts_values[NEW_VALUE];
}
