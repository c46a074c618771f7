/*
 * row_list.c
 *	  Lists of rows, and keeping the values that a restore replaces in them.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "util/store.h"
#include "record/record.h"
#include "kept/kept.h"
#include "kept/row_list.h"

/* An empty list. */
RowList
row_list_make(void)
{
	TupleDesc desc = CreateTemplateTupleDesc(2);

	TupleDescInitEntry(desc, 1, NULL, OIDOID, -1, 0);
	TupleDescInitEntry(desc, 2, NULL, TIDOID, -1, 0);
	return (RowList){tuplestore_begin_heap(false, false, work_mem),
					 MakeSingleTupleTableSlot(desc, &TTSOpsMinimalTuple)};
}

/* Add a row that a scan finds after the last one. */
void
row_list_append(RowList *list, TupleTableSlot *row)
{
	Datum values[] = {ObjectIdGetDatum(row->tts_tableOid),
					  PointerGetDatum(&row->tts_tid)};
	bool nulls[lengthof(values)] = {0};

	tuplestore_putvalues(list->rows, list->next->tts_tupleDescriptor, values,
						 nulls);
}

/* Move to the first row, or the next. Returns false if there is none. */
bool
row_list_advance(RowList *list)
{
	if (!tuplestore_gettupleslot(list->rows, true, false, list->next))
		return false;
	slot_getallattrs(list->next);
	return true;
}

/* Whether there is a next row, and it is in this table. */
bool
row_list_next_is_in(const RowList *list, Oid relid)
{
	return !TTS_EMPTY(list->next) &&
		   DatumGetObjectId(list->next->tts_values[0]) == relid;
}

/* A RowFilter that passes the rows of a RowList. */
bool
row_list_take(TupleTableSlot *row, void *argument)
{
	RowList *list = argument;

	if (!row_list_next_is_in(list, row->tts_tableOid) ||
		!ItemPointerEquals(
			(ItemPointer) DatumGetPointer(list->next->tts_values[1]),
			&row->tts_tid))
		return false;
	(void) row_list_advance(list);
	return true;
}

/* Free a list that has been read to its end. */
void
row_list_free(RowList *list)
{
	Assert(TTS_EMPTY(list->next));
	ExecDropSingleTupleTableSlot(list->next);
	tuplestore_end(list->rows);
}

/*
 * Copy a column's values in the listed rows of a tree to the vault, before a
 * restore replaces them. The list is at its first row. The new entry is like
 * what remains of a column whose values found no rows.
 */
void
row_list_keep_values(RowList *rows, List *tree, const char *name, int64 kept_id)
{
	Table *root = linitial(tree);

	store_query(
		"INSERT INTO schemaevo._kept (id, kind, table_id, table_name, column_name,"
		" live_column, owner_name, old_type, new_type, was_restored, owner_id)"
		" VALUES ($1::bigint, 'values', $2::bigint, $3, $4, $4, $5, $6, $6, true, $7::oid)",
		7, store_id_text(kept_id), store_id_text(record_table_id(root)),
		root->qualified, name, GetUserNameFromId(root->owner, false),
		table_column(root, name)->type.name, store_oid_text(root->owner));
	values_keep_rows(kept_id, tree, name, row_list_take, rows);
}
