/*
 * load.c
 *	  Sends each row that a dump loads to the stored table that it came from.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "commands/trigger.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "util/calls.h"
#include "util/role.h"
#include "util/store.h"
#include "dump/dump.h"

PG_FUNCTION_INFO_V1(schemaevo_load_row);

/*
 * The plan for the last row. A dump has each table's rows together, but with
 * --inserts each is a statement of its own, so this outlives the statement.
 */
static struct
{
	char *stored;
	int field_count;
	SPIPlanPtr plan;
} latest;

static SPIPlanPtr
plan_for(const char *stored, int field_count)
{
	Oid type = TEXTARRAYOID;
	SPIPlanPtr plan;
	char *name;

	if (latest.plan != NULL && latest.field_count == field_count &&
		strcmp(latest.stored, stored) == 0)
		return latest.plan;

	plan = SPI_prepare_cursor(
		store_value("SELECT schemaevo._load_statement($1, $2::int)", 2, stored,
					psprintf("%d", field_count)),
		1, &type, CURSOR_OPT_GENERIC_PLAN);
	name = MemoryContextStrdup(TopMemoryContext, stored);
	if (plan == NULL || SPI_keepplan(plan) != 0)
		elog(ERROR, "could not prepare to load \"%s\"", stored);
	if (latest.plan != NULL)
	{
		SPI_freeplan(latest.plan);
		pfree(latest.stored);
	}
	latest.stored = name;
	latest.field_count = field_count;
	latest.plan = plan;
	return plan;
}

/* _load_row(): the trigger on schemaevo._dump. It stores nothing there. */
Datum
schemaevo_load_row(PG_FUNCTION_ARGS)
{
	TriggerData *trigger = (TriggerData *) fcinfo->context;
	Datum stored;
	Datum fields;
	bool lacks_name;
	bool lacks_fields;
	ArrayType *array;

	calls_require_superuser();
	if (!CALLED_AS_TRIGGER(fcinfo) ||
		!TRIGGER_FIRED_FOR_ROW(trigger->tg_event) ||
		RelationGetRelid(trigger->tg_relation) != store_relid(DUMP_TABLE))
		elog(ERROR, "not called as the trigger on schemaevo." DUMP_TABLE);

	stored = slot_getattr(trigger->tg_trigslot, Anum_dump_stored, &lacks_name);
	fields =
		slot_getattr(trigger->tg_trigslot, Anum_dump_fields, &lacks_fields);
	if (lacks_name || lacks_fields)
		ereport(ERROR, errcode(ERRCODE_NOT_NULL_VIOLATION),
				errmsg("a dumped row must have a table's name and its fields"));
	array = DatumGetArrayTypeP(fields);
	fields = PointerGetDatum(array);

	role_enter_internal();
	SPI_connect();
	if (SPI_execute_plan(
			plan_for(TextDatumGetCString(stored),
					 ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array))),
			&fields, NULL, false, 0) < 0)
		elog(ERROR, "could not load a dumped row");
	SPI_finish();
	role_leave();
	return PointerGetDatum(NULL);
}
