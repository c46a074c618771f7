/*
 * keep_rows.c
 *	  Puts a copy of a table's rows in the vault, before the table is emptied.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "executor/tuptable.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "change/change.h"
#include "record/record.h"
#include "kept/kept.h"
#include "replication/replication.h"

PG_FUNCTION_INFO_V1(schemaevo_keep_rows);

/*
 * This runs none of the owner's code, and row security hides nothing from it.
 * Logical decoding skips the rows, since no subscriber has a table for them.
 */
static void
copy_rows(Relation from, Relation to)
{
	TupleDesc columns = RelationGetDescr(to);
	AttrNumber *origins = palloc(sizeof(AttrNumber) * columns->natts);
	TupleTableSlot *row = table_slot_create(from, NULL);
	TupleTableSlot *copy = table_slot_create(to, NULL);
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	TableScanDesc scan = table_beginscan(from, snapshot, 0, NULL);

	for (int i = 0; i < columns->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(columns, i);

		origins[i] =
			get_attnum(RelationGetRelid(from), NameStr(column->attname));
		if (get_atttype(RelationGetRelid(from), origins[i]) != column->atttypid)
			elog(ERROR, "table \"%s\" has no column like \"%s\"",
				 RelationGetRelationName(from), NameStr(column->attname));
	}

	while (table_scan_getnextslot(scan, ForwardScanDirection, row))
	{
		CHECK_FOR_INTERRUPTS();
		ExecClearTuple(copy);
		for (int i = 0; i < columns->natts; i++)
			copy->tts_values[i] =
				slot_getattr(row, origins[i], &copy->tts_isnull[i]);
		table_tuple_insert(to, ExecStoreVirtualTuple(copy),
						   GetCurrentCommandId(true), TABLE_INSERT_NO_LOGICAL,
						   NULL);
	}

	table_endscan(scan);
	UnregisterSnapshot(snapshot);
	ExecDropSingleTupleTableSlot(copy);
	ExecDropSingleTupleTableSlot(row);
}

/*
 * _keep_rows(copy, relid, statement) fills a new, bare table from the columns
 * of those names in a locked table or its partitions. It then archives the
 * copy, whatever the policy says of drops, and returns its kept id.
 */
Datum
schemaevo_keep_rows(PG_FUNCTION_ARGS)
{
	Change *drop = change_make(CLASS_DROP_TABLE, OP_DROP_TABLE,
							   kept_table_argument(fcinfo), NULL);
	List *changes = list_make1(drop);
	Relation copy = table_open(PG_GETARG_OID(0), AccessExclusiveLock);
	ListCell *cell;

	foreach(cell, table_with_partitions(table_get(PG_GETARG_OID(1))))
	{
		Table *table = lfirst(cell);
		Relation rel;

		if (!table_stores_rows(table))
			continue;
		rel = table_open(table->relid, AccessShareLock);
		copy_rows(rel, copy);
		table_close(rel, NoLock);
	}
	table_close(copy, NoLock);
	CommandCounterIncrement();

	drop->action = ACTION_ARCHIVE;
	drop->outcome = OUTCOME_ARCHIVED;
	record_prepare(changes);
	kept_register(drop);
	archive_tables(changes);
	record_changes(changes, TEXT_ARGUMENT(2));
	PG_RETURN_INT64(drop->kept_id);
}
