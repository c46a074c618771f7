/*
 * save.c
 *	  Gives pg_dump the stored rows that its role may have.
 *
 * _dump_query() says which those are. They can be as large as all kept values
 * together, so its query runs a batch at a time. It has an executor of its own,
 * since the caller could fetch from a cursor, under settings of its choosing.
 *
 * The version of the SQL objects is not checked, so that a dump can be made
 * between installing a package and updating the extension.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "executor/tstoreReceiver.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/snapmgr.h"

#include "util/compat.h"
#include "util/role.h"

PG_FUNCTION_INFO_V1(schemaevo_dumped_rows);

/* pg_dump sets this to forbid views, where the server has it. */
#define RESTRICTED_KINDS "restrict_nonsystem_relation_kind"

/* A switch of role for each row would take longer than the query. */
#define BATCH_ROWS 8

typedef struct Saving
{
	QueryDesc *query;
	Tuplestorestate *batch;
	uint64 rows_left; /* in the batch */
	bool is_last_batch;
	TupleTableSlot *slot;
} Saving;

/* The query reads no views but the extension's own. */
static void
enter_query(void)
{
	role_enter_internal();
	if (GetConfigOption(RESTRICTED_KINDS, true, false) != NULL)
		(void) set_config_option(RESTRICTED_KINDS, "", PGC_USERSET,
								 PGC_S_SESSION, GUC_ACTION_SAVE, true, 0,
								 false);
}

static char *
query_text(void)
{
	MemoryContext context = CurrentMemoryContext;
	char *sql;

	SPI_connect();
	if (SPI_execute("SELECT schemaevo._dump_query()", true, 0) != SPI_OK_SELECT)
		elog(ERROR, "could not make the query for a dump");
	sql = MemoryContextStrdup(
		context, SPI_getvalue(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, 1));
	SPI_finish();
	return sql;
}

/* Start the query in the caller's snapshot, and in the current context. */
static Saving *
begin_saving(void)
{
	Saving *saving = palloc0(sizeof(Saving));
	DestReceiver *receiver = CreateTuplestoreDestReceiver();
	char *sql;
	List *queries;

	saving->batch = tuplestore_begin_heap(false, false, work_mem);
	SetTuplestoreDestReceiverParams(receiver, saving->batch,
									CurrentMemoryContext, false, NULL, NULL);
	enter_query();
	sql = query_text();
	queries = pg_analyze_and_rewrite_fixedparams(
		linitial_node(RawStmt, pg_parse_query(sql)), sql, NULL, 0, NULL);
	saving->query = CreateQueryDesc(
		pg_plan_query(linitial_node(Query, queries), sql, 0, NULL), sql,
		GetActiveSnapshot(), InvalidSnapshot, receiver, NULL, NULL, 0);
	ExecutorStart(saving->query, EXEC_FLAG_SKIP_TRIGGERS);
	role_leave();
	saving->slot =
		MakeSingleTupleTableSlot(saving->query->tupDesc, &TTSOpsMinimalTuple);
	return saving;
}

/* Also the callback for a caller that stops early. */
static void
end_saving(Datum argument)
{
	Saving *saving = (Saving *) DatumGetPointer(argument);

	ExecDropSingleTupleTableSlot(saving->slot);
	tuplestore_end(saving->batch);
	ExecutorFinish(saving->query);
	ExecutorEnd(saving->query);
	FreeQueryDesc(saving->query);
}

static void
run_batch(Saving *saving)
{
	tuplestore_clear(saving->batch);
	enter_query();
	PushActiveSnapshot(saving->query->snapshot);
	compat_executor_run(saving->query, BATCH_ROWS);
	PopActiveSnapshot();
	role_leave();
	saving->rows_left = saving->query->estate->es_processed;
	saving->is_last_batch = saving->rows_left < BATCH_ROWS;
}

/* Put the next row in the slot. Returns false if there is none. */
static bool
next_row(Saving *saving)
{
	MemoryContext context;

	ExecClearTuple(saving->slot);
	if (saving->rows_left == 0 && !saving->is_last_batch)
		run_batch(saving);
	if (saving->rows_left == 0)
		return false;

	/* The slot frees a row that has been read from a file, in the next call. */
	context = MemoryContextSwitchTo(saving->slot->tts_mcxt);
	(void) tuplestore_gettupleslot(saving->batch, true, false, saving->slot);
	MemoryContextSwitchTo(context);
	saving->rows_left--;
	return true;
}

/* dumped_rows() */
Datum
schemaevo_dumped_rows(PG_FUNCTION_ARGS)
{
	FuncCallContext *call;
	ExprContext *econtext;
	Saving *saving;

	if (SRF_IS_FIRSTCALL())
	{
		MemoryContext context;

		call = SRF_FIRSTCALL_INIT();
		context = MemoryContextSwitchTo(call->multi_call_memory_ctx);
		if (get_call_result_type(fcinfo, NULL, &call->tuple_desc) !=
			TYPEFUNC_COMPOSITE)
			elog(ERROR, "return type must be a row type");
		call->user_fctx = begin_saving();
		MemoryContextSwitchTo(context);
		RegisterExprContextCallback(
			((ReturnSetInfo *) fcinfo->resultinfo)->econtext, end_saving,
			PointerGetDatum(call->user_fctx));
	}

	call = SRF_PERCALL_SETUP();
	saving = call->user_fctx;
	if (next_row(saving))
	{
		slot_getallattrs(saving->slot);
		SRF_RETURN_NEXT(call, HeapTupleGetDatum(heap_form_tuple(
								  call->tuple_desc, saving->slot->tts_values,
								  saving->slot->tts_isnull)));
	}

	econtext = ((ReturnSetInfo *) fcinfo->resultinfo)->econtext;
	UnregisterExprContextCallback(econtext, end_saving,
								  PointerGetDatum(saving));
	end_saving(PointerGetDatum(saving));
	SRF_RETURN_DONE(call);
}
