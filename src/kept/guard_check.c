/*
 * guard_check.c
 *	  What the guard's triggers run for each row.
 *
 * To its triggers, a row that moves between partitions is a delete followed by
 * an insert. It passes if it arrives with the value that it left with.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/partition.h"
#include "commands/trigger.h"
#include "executor/tuptable.h"
#include "replication/logicalworker.h"
#include "storage/proc.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "util/compat.h"
#include "util/names.h"
#include "util/settings.h"
#include "util/statement.h"
#include "util/xact.h"
#include "kept/guard.h"
#include "kept/insert.h"

typedef struct Departure
{
	Oid partition;
	NameData column;
	Oid type;
	Datum value;
} Departure;

typedef struct Storage
{
	int16 length;
	bool by_value;
} Storage;

PG_FUNCTION_INFO_V1(schemaevo_guard);
PG_FUNCTION_INFO_V1(schemaevo_guard_differs);
PG_FUNCTION_INFO_V1(schemaevo_guard_arrives);
PG_FUNCTION_INFO_V1(schemaevo_guard_departs);

/* The values of the row that is between its two events. */
static XactStack departures;

/*
 * The deletes of this transaction whose triggers have yet to fire. While there
 * are any, an insert of NULL may be a move that wipes a value, and is looked
 * at too. Too high a count costs only time.
 */
static int64 queued_deletes = 0;
static LocalTransactionId queued_in = InvalidLocalTransactionId;

/*
 * guard_departs(value): whether the trigger must note a row that leaves a
 * partition.
 */
Datum
schemaevo_guard_departs(PG_FUNCTION_ARGS)
{
	if (PG_ARGISNULL(0))
		PG_RETURN_BOOL(false);
	if (queued_in != compat_local_transaction_id())
		queued_deletes = 0;
	queued_in = compat_local_transaction_id();
	queued_deletes++;
	PG_RETURN_BOOL(true);
}

/*
 * guard_arrives(value): whether the trigger must check a new row. It need not
 * if the value has come from another retired column; see move.c.
 */
Datum
schemaevo_guard_arrives(PG_FUNCTION_ARGS)
{
	if (PG_ARGISNULL(0))
		PG_RETURN_BOOL(queued_deletes > 0 &&
					   queued_in == compat_local_transaction_id());
	PG_RETURN_BOOL(!move_claim(get_fn_expr_argtype(fcinfo->flinfo, 0),
							   PG_GETARG_DATUM(0)));
}

/*
 * guard_differs(old, new). It compares the stored bytes, since a type may have
 * no equality, or a loose one.
 */
Datum
schemaevo_guard_differs(PG_FUNCTION_ARGS)
{
	Storage *storage = fcinfo->flinfo->fn_extra;

	if (PG_ARGISNULL(0) || PG_ARGISNULL(1))
		PG_RETURN_BOOL(PG_ARGISNULL(0) != PG_ARGISNULL(1));
	if (storage == NULL)
	{
		storage = MemoryContextAlloc(fcinfo->flinfo->fn_mcxt, sizeof(Storage));
		get_typlenbyval(get_fn_expr_argtype(fcinfo->flinfo, 0),
						&storage->length, &storage->by_value);
		fcinfo->flinfo->fn_extra = storage;
	}

	/* An untouched value need not be fetched from its TOAST table. */
	PG_RETURN_BOOL(!datumIsEqual(PG_GETARG_DATUM(0), PG_GETARG_DATUM(1),
								 storage->by_value, storage->length) &&
				   !datum_image_eq(PG_GETARG_DATUM(0), PG_GETARG_DATUM(1),
								   storage->by_value, storage->length));
}

static void
note_departure(Form_pg_attribute column, Datum value)
{
	MemoryContext old = MemoryContextSwitchTo(CurTransactionContext);
	Departure *departure = palloc(sizeof(Departure));

	departure->partition = column->attrelid;
	departure->column = column->attname;
	departure->type = column->atttypid;
	departure->value = datumCopy(value, column->attbyval, column->attlen);
	MemoryContextSwitchTo(old);
	xact_push(&departures, departure);
}

static Oid
root_of(Oid relid)
{
	return llast_oid(lcons_oid(relid, get_partition_ancestors(relid)));
}

/* Takes the column's departure, if there is one, and holds the row to it. */
static bool
arrives_intact(Form_pg_attribute column, Datum value, bool isnull)
{
	ListCell *cell;

	foreach(cell, departures.items)
	{
		Departure *departure = lfirst(cell);
		bool intact;

		if (departure->type != column->atttypid ||
			strcmp(NameStr(departure->column), NameStr(column->attname)) != 0)
			continue;
		intact = !isnull && datum_image_eq(departure->value, value,
										   column->attbyval, column->attlen);

		/* A trigger may write another table's row between the two events. */
		if (!intact &&
			root_of(departure->partition) != root_of(column->attrelid))
			continue;
		lfirst(cell) = xact_top(&departures);
		(void) xact_pop(&departures);
		if (!column->attbyval)
			pfree(DatumGetPointer(departure->value));
		pfree(departure);
		return intact;
	}
	return isnull;
}

/*
 * guard(): the trigger. It refuses any row that gives the column another
 * value.
 */
Datum
schemaevo_guard(PG_FUNCTION_ARGS)
{
	TriggerData *data = (TriggerData *) fcinfo->context;
	AttrNumber attnum = InvalidAttrNumber;
	Form_pg_attribute column;
	Datum value;
	bool isnull;

	if (CALLED_AS_TRIGGER(fcinfo) && TRIGGER_FIRED_AFTER(data->tg_event) &&
		TRIGGER_FIRED_FOR_ROW(data->tg_event))
		attnum = guard_column_of(data->tg_trigger->tgqual);
	if (attnum <= 0)
		ereport(
			ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
			errmsg(
				"schemaevo.guard() is only for the triggers on a retired column"));

	if (TRIGGER_FIRED_BY_DELETE(data->tg_event) && queued_deletes > 0)
		queued_deletes--;

	/* What a publisher sends was judged there. */
	if (schemaevo_mode == MODE_OFF || IsLogicalWorker())
		return PointerGetDatum(NULL);

	/*
	 * A parallel pg_restore may create a partitioned table's triggers before it
	 * has loaded the partitions.
	 */
	if (TRIGGER_FIRED_BY_INSERT(data->tg_event) && statement_is_from_restore())
		return PointerGetDatum(NULL);

	column = TupleDescAttr(RelationGetDescr(data->tg_relation), attnum - 1);
	value = slot_getattr(data->tg_trigslot, attnum, &isnull);
	if (TRIGGER_FIRED_BY_DELETE(data->tg_event))
	{
		if (!isnull &&
			HeapTupleHeaderIndicatesMovedPartitions(data->tg_trigtuple->t_data))
			note_departure(column, value);
	}
	else if (TRIGGER_FIRED_BY_UPDATE(data->tg_event) ||
			 !arrives_intact(column, value, isnull))
		ereport(
			ERROR, errcode(ERRCODE_SCHEMAEVO_RETIRED),
			errmsg(
				"column \"%s\" of table \"%s\" is retired and takes no more writes",
				NameStr(column->attname),
				names_of_relation(RelationGetRelid(data->tg_relation))),
			errdetail("It was dropped, and its values are kept."),
			errhint(
				"Leave the column out of the statement. To load a dump of data alone, set schemaevo.mode = off."),
			errtablecol(data->tg_relation, attnum));
	return PointerGetDatum(NULL);
}
