/*
 * rows.c
 *	  What a table's rows hold, read without running any of its owner's code.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "catalog/pg_inherits.h"
#include "miscadmin.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "util/calls.h"
#include "util/json.h"
#include "replication/replication.h"

PG_FUNCTION_INFO_V1(schemaevo_has_rows);
PG_FUNCTION_INFO_V1(schemaevo_added_value);

typedef struct Survey
{
	bool seen;
	bool differ;
	char *value; /* NULL for a null */
} Survey;

static void
note_value(Survey *survey, TupleTableSlot *slot, AttrNumber attnum,
		   MemoryContext scratch)
{
	MemoryContext outer = MemoryContextSwitchTo(scratch);
	bool isnull;
	Datum datum = slot_getattr(slot, attnum, &isnull);
	char *value = NULL;

	if (!isnull)
	{
		Oid output;
		bool is_varlena;

		getTypeOutputInfo(
			TupleDescAttr(slot->tts_tupleDescriptor, attnum - 1)->atttypid,
			&output, &is_varlena);
		value = OidOutputFunctionCall(output, datum);
	}
	MemoryContextSwitchTo(outer);

	if (!survey->seen)
		survey->value = value ? pstrdup(value) : NULL;
	else if (value == NULL || survey->value == NULL)
		survey->differ = value != survey->value;
	else
		survey->differ = strcmp(value, survey->value) != 0;
	survey->seen = true;
	MemoryContextReset(scratch);
}

/* A row from before the column shows that the table was not rewritten. */
static bool
predates(TupleTableSlot *slot, AttrNumber attnum)
{
	bool copied;
	HeapTuple tuple = ExecFetchSlotHeapTuple(slot, false, &copied);
	bool result = HeapTupleHeaderGetNatts(tuple->t_data) < attnum;

	if (copied)
		heap_freetuple(tuple);
	return result;
}

/* Without a column, look only for a first row. */
static void
survey_relation(Survey *survey, Relation rel, AttrNumber attnum)
{
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "schemaevo survey", ALLOCSET_SMALL_SIZES);
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	TableScanDesc scan = table_beginscan(rel, snapshot, 0, NULL);
	TupleTableSlot *slot = table_slot_create(rel, NULL);

	while (!survey->differ &&
		   table_scan_getnextslot(scan, ForwardScanDirection, slot))
	{
		CHECK_FOR_INTERRUPTS();
		if (attnum == InvalidAttrNumber)
		{
			survey->seen = true;
			break;
		}
		note_value(survey, slot, attnum, scratch);
		if (predates(slot, attnum))
			break;
	}
	ExecDropSingleTupleTableSlot(slot);
	table_endscan(scan);
	UnregisterSnapshot(snapshot);
	MemoryContextDelete(scratch);
}

static Survey
survey_tree(Oid relid, const char *column)
{
	Survey survey = {0};
	ListCell *cell;

	calls_require_superuser();
	foreach(cell, find_all_inheritors(relid, AccessShareLock, NULL))
	{
		Relation rel = table_open(lfirst_oid(cell), NoLock);

		if (rel->rd_rel->relkind == RELKIND_RELATION &&
			!RELATION_IS_OTHER_TEMP(rel))
			survey_relation(&survey, rel,
							column ? get_attnum(lfirst_oid(cell), column) :
									 InvalidAttrNumber);
		table_close(rel, NoLock);
	}
	return survey;
}

/* _has_rows(relid) returns whether the table or a descendant has a row. */
Datum
schemaevo_has_rows(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(survey_tree(PG_GETARG_OID(0), NULL).seen);
}

/*
 * _added_value(relid, column): what ADD COLUMN has just left in the old rows.
 * Asking the rows is exact whatever the default was. It reads them all only
 * after a rewrite, which has just done the same.
 */
Datum
schemaevo_added_value(PG_FUNCTION_ARGS)
{
	Survey survey = survey_tree(PG_GETARG_OID(0), TEXT_ARGUMENT(1));
	StringInfoData json;

	initStringInfo(&json);
	appendStringInfoChar(&json, '{');
	json_add(&json, "old_rows",
			 survey.differ ? "differ" : (survey.seen ? "same" : "none"));
	if (!survey.differ)
		json_add(&json, "value", survey.value);
	appendStringInfoChar(&json, '}');
	PG_RETURN_JSONB_P(json_parse(json.data));
}
