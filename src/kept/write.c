/*
 * write.c
 *	  Writes restored values to a column, by an UPDATE or by a rewrite.
 *
 * An UPDATE reaches subscribers, and works under views. A rewrite can change
 *the column's type in the same step, so that no row ever needs a value in
 *between. It takes the values from restored_value(), in its USING clause.
 */
#include "postgres.h"

#include "executor/tuptable.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/queryenvironment.h"

#include "util/compat.h"
#include "util/names.h"
#include "util/store.h"
#include "util/xact.h"
#include "rebuild/owner.h"
#include "kept/kept.h"
#include "kept/scan.h"
#include "kept/write.h"

PG_FUNCTION_INFO_V1(schemaevo_restored_value);

/* An UPDATE takes as many rows as can be hashed in about this much memory. */
#define BATCH_BYTES ((Size) 2 * 1024 * 1024)
#define ROW_OVERHEAD 64

/* The columns of NewValues.rows. */
enum
{
	NEW_RELID,
	NEW_TID,
	NEW_VALUE,
	NEW_NATTS
};

/* An ALTER TABLE that a restore is running. */
typedef struct Rewrite
{
	NewValues *values;
	bool loses_nothing;
} Rewrite;

/* New values for one UPDATE, and the range of their rows. */
typedef struct Batch
{
	Oid relid;
	Tuplestorestate *rows;
	Size bytes;
	ItemPointerData first;
	ItemPointerData last;
} Batch;

static XactStack rewrites;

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
next_value(NewValues *values)
{
	if (!tuplestore_gettupleslot(values->rows, true, false, values->slot))
		return InvalidOid;
	slot_getallattrs(values->slot);
	return DatumGetObjectId(values->slot->tts_values[NEW_RELID]);
}

static void
add_to_batch(Batch *batch, TupleTableSlot *slot)
{
	ItemPointer tid = (ItemPointer) DatumGetPointer(slot->tts_values[NEW_TID]);

	if (batch->bytes == 0 || ItemPointerCompare(tid, &batch->first) < 0)
		batch->first = *tid;
	if (batch->bytes == 0 || ItemPointerCompare(tid, &batch->last) > 0)
		batch->last = *tid;
	batch->bytes += ExecFetchSlotMinimalTuple(slot, NULL)->t_len + ROW_OVERHEAD;
	tuplestore_puttupleslot(batch->rows, slot);
}

static char *
tid_text(const ItemPointerData *tid)
{
	return DatumGetCString(DirectFunctionCall1(tidout, PointerGetDatum(tid)));
}

/* A scan of the range is much faster than fetching each row by itself. */
static void
update_batch(const NewValues *values, const Batch *batch)
{
	Oid relid = batch->relid;
	Tuplestorestate *rows = batch->rows;
	QueryEnvironment *environment = create_queryEnv();
	EphemeralNamedRelationData restored = {
		.md = {.name = "restored",
			   .tupdesc = values->slot->tts_tupleDescriptor,
			   .enrtype = ENR_NAMED_TUPLESTORE,
			   .enrtuples = (double) tuplestore_tuple_count(rows)},
		.reldata = rows};
	uint64 updated;

	register_ENR(environment, &restored);
	updated = owner_update_quietly(
		psprintf("UPDATE ONLY %s AS t SET %s = r.value FROM restored AS r"
				 " WHERE t.ctid = r.tid AND t.ctid BETWEEN '%s' AND '%s'",
				 names_of_relation(relid), names_quote(values->column),
				 tid_text(&batch->first), tid_text(&batch->last)),
		SCAN_TEXT_SETTINGS, environment);
	if (updated != (uint64) tuplestore_tuple_count(rows))
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("could not update every row of table \"%s\"",
				   names_of_relation(relid)),
			errdetail(
				"A trigger, a rule or an old snapshot keeps some from its owner."));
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
	MemoryContext context = AllocSetContextCreate(
		CurrentMemoryContext, "schemaevo batch", ALLOCSET_DEFAULT_SIZES);
	Oid relid = next_value(values);

	while (OidIsValid(relid))
	{
		MemoryContext old = MemoryContextSwitchTo(context);
		Batch batch = {relid, tuplestore_begin_heap(false, false, work_mem)};

		MemoryContextSwitchTo(old);
		for (; relid == batch.relid && batch.bytes < BATCH_BYTES;
			 relid = next_value(values))
			add_to_batch(&batch, values->slot);

		MemoryContextSwitchTo(context);
		update_batch(values, &batch);
		tuplestore_end(batch.rows);
		MemoryContextSwitchTo(old);
		MemoryContextReset(context);
	}
	MemoryContextDelete(context);
	store_query(
		"SELECT schemaevo._check_constraints_after_update($1::oid, $2, $3::jsonb)",
		3, root, values->column, before);
}

static void
report_disorder(const NewValues *values)
{
	ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("the rows of table \"%s\" did not keep their order",
				   values->table->qualified));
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
		NullableDatum wanted;
		MemoryContext old;

		if (next_value(values) != relid)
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
	Rewrite *rewrite =
		MemoryContextAlloc(CurTransactionContext, sizeof(Rewrite));

	*rewrite = (Rewrite){values, loses_nothing};
	scan_keep_rewrites_in_order();
	xact_push(&rewrites, rewrite);
	restore_run_approved(values->table->owner,
						 psprintf("%s USING %s", alter, using));
	pfree(xact_pop(&rewrites));
}

/*
 * Given a value for every row, write them all with "alter", an ALTER TABLE that
 * ends in the column's type. The gate keeps the present values, unless
 * "loses_nothing".
 */
void
write_by_rewrite(NewValues *values, const char *alter, bool loses_nothing)
{
	run_alter(values, alter,
			  psprintf("schemaevo.restored_value(NULL::%s, tableoid, ctid)",
					   type_get(values->type, -1).name),
			  loses_nothing);
	if (OidIsValid(next_value(values)))
		report_disorder(values);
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
	Rewrite *rewrite = xact_top(&rewrites);

	if (rewrite == NULL || rewrite->values->table->relid != relid ||
		strcmp(rewrite->values->column, column) != 0)
		return NOT_RESTORING;
	return rewrite->loses_nothing ? RESTORING_WITHOUT_LOSS :
									RESTORING_WITH_LOSS;
}

/* restored_value(type anyelement, relid oid, tid tid) */
Datum
schemaevo_restored_value(PG_FUNCTION_ARGS)
{
	Rewrite *rewrite = xact_top(&rewrites);
	NewValues *values = rewrite ? rewrite->values : NULL;
	TupleTableSlot *slot;
	MemoryContext old;
	Oid relid;

	if (values == NULL || PG_ARGISNULL(1) || PG_ARGISNULL(2) ||
		GetUserId() != values->table->owner ||
		get_fn_expr_argtype(fcinfo->flinfo, 0) != values->type)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("only schemaevo.restore() can use this function"));

	/* The slot's row has to outlast the caller's context. */
	slot = values->slot;
	old = MemoryContextSwitchTo(slot->tts_mcxt);
	relid = next_value(values);
	MemoryContextSwitchTo(old);
	if (!OidIsValid(relid) || relid != PG_GETARG_OID(1) ||
		!ItemPointerEquals(
			(ItemPointer) DatumGetPointer(slot->tts_values[NEW_TID]),
			(ItemPointer) PG_GETARG_POINTER(2)))
		report_disorder(values);
	fcinfo->isnull = slot->tts_isnull[NEW_VALUE];
	return slot->tts_values[NEW_VALUE];
}
