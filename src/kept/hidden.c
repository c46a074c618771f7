/*
 * hidden.c
 *	  Rows that a query finds in a table, but a scan of its files does not.
 *
 * An extension that manages a table may store rows in a form of its own, as
 * TimescaleDB does when it compresses a chunk, and supply them from its planner
 * hook. scan.c would miss those, so such a table is also counted by a query.
 * Planning can run the owner's code, so the queries run as the owner.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/namespace.h"
#include "commands/extension.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/snapmgr.h"

#include "util/role.h"
#include "catalog/hosted.h"
#include "kept/hidden.h"
#include "kept/scan.h"

#define BATCH_ROWS 1000

static void
enter_owner(const Table *root)
{
	role_enter(root->owner, NULL);
	role_lift_forced_security();
}

/* It has the active snapshot. Call it within SPI. */
static Portal
open_query(const Table *root, const char *targets)
{
	Portal portal;

	enter_owner(root);
	portal = SPI_cursor_open_with_args(
		NULL, psprintf("SELECT %s FROM %s", targets, root->qualified), 0, NULL,
		NULL, NULL, true, CURSOR_OPT_NO_SCROLL);
	role_leave();
	return portal;
}

static SPITupleTable *
fetch_batch(const Table *root, Portal portal)
{
	enter_owner(root);
	SPI_cursor_fetch(portal, true, BATCH_ROWS);
	role_leave();
	return SPI_tuptable;
}

static int64
count_by_query(const Table *root)
{
	SPITupleTable *result;
	Portal portal;
	int64 count;
	bool isnull;

	SPI_connect();
	portal = open_query(root, "count(*)");
	result = fetch_batch(root, portal);
	count = DatumGetInt64(
		SPI_getbinval(result->vals[0], result->tupdesc, 1, &isnull));
	SPI_cursor_close(portal);
	SPI_finish();
	return count;
}

static int64
count_by_scan(List *tree)
{
	int64 count = 0;
	ListCell *cell;

	foreach(cell, tree)
	{
		Table *table = lfirst(cell);
		Relation rel;
		TupleTableSlot *slot;
		TableScanDesc scan;

		if (!table_stores_rows(table) || isOtherTempNamespace(table->namespace))
			continue;
		rel = table_open(table->relid, AccessShareLock);
		slot = table_slot_create(rel, NULL);
		scan = table_beginscan(rel, GetActiveSnapshot(), 0, NULL);
		for (; table_scan_getnextslot(scan, ForwardScanDirection, slot);
			 count++)
			CHECK_FOR_INTERRUPTS();
		table_endscan(scan);
		ExecDropSingleTupleTableSlot(slot);
		table_close(rel, NoLock);
	}
	return count;
}

/*
 * The extension that hides some of a locked tree's rows, or InvalidOid. Both
 * counts have one snapshot, since the lock need not stop writers.
 */
static Oid
find_hider(const Table *root)
{
	List *tree = table_tree(table_get(root->relid));
	Oid manager = hosted_manager_of_any(tree);
	bool hides;

	if (!OidIsValid(manager))
		return InvalidOid;
	PushActiveSnapshot(GetLatestSnapshot());
	hides = count_by_query(root) > count_by_scan(tree);
	PopActiveSnapshot();
	return hides ? manager : InvalidOid;
}

/* Whether a locked tree has such rows. Only a managed one is read for that. */
bool
hidden_rows_exist(const Table *root)
{
	return OidIsValid(find_hider(root));
}

/* Raise an error if it has. "purpose" is what can't be done to the table. */
void
hidden_rows_forbid(const Table *root, const char *purpose)
{
	Oid hider = find_hider(root);

	if (OidIsValid(hider))
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg(
				"cannot %s table \"%s\" while extension \"%s\" stores some of its rows in a form of its own",
				purpose, root->qualified, get_extension_name(hider)),
			errhint(
				"Have the extension store them as ordinary rows, for example by decompressing them, and try again."));
}

/* The query's row has tableoid first, and lacks the dropped columns. */
static Oid
store_row(TupleTableSlot *slot, HeapTuple tuple, TupleDesc from)
{
	TupleDesc desc = slot->tts_tupleDescriptor;
	int next = 1;
	bool isnull;

	ExecClearTuple(slot);
	for (int i = 0; i < desc->natts; i++)
	{
		slot->tts_isnull[i] = true;
		if (!TupleDescAttr(desc, i)->attisdropped)
			slot->tts_values[i] =
				SPI_getbinval(tuple, from, ++next, &slot->tts_isnull[i]);
	}
	ExecStoreVirtualTuple(slot);
	return DatumGetObjectId(SPI_getbinval(tuple, from, 1, &isnull));
}

/*
 * Pass each row of a locked tree, hidden or not, to a reader. That runs under
 * scan_enter_text_settings(), in the caller's memory context.
 */
void
hidden_rows_read_all(const Table *root, HiddenRowReader reader, void *argument)
{
	MemoryContext context = CurrentMemoryContext;
	Relation rel = table_open(root->relid, NoLock);
	TupleTableSlot *slot =
		MakeSingleTupleTableSlot(RelationGetDescr(rel), &TTSOpsVirtual);
	SPITupleTable *batch;
	Portal portal;

	SPI_connect();
	PushActiveSnapshot(GetLatestSnapshot());
	portal = open_query(root, "tableoid, *");
	PopActiveSnapshot();
	while ((batch = fetch_batch(root, portal))->numvals > 0)
	{
		MemoryContext old = MemoryContextSwitchTo(context);

		scan_enter_text_settings();
		for (uint64 i = 0; i < batch->numvals; i++)
			reader(slot, store_row(slot, batch->vals[i], batch->tupdesc),
				   argument);
		scan_leave_text_settings();
		MemoryContextSwitchTo(old);
		SPI_freetuptable(batch);
	}
	SPI_cursor_close(portal);
	SPI_finish();
	ExecDropSingleTupleTableSlot(slot);
	table_close(rel, NoLock);
}
