/*
 * empty_copy.c
 *	  Recognizes a retired column that a table has only for its shape's sake.
 *
 * LIKE and CREATE TABLE AS make these. One has nothing to show to a new reader,
 * and move_readers.c keeps out of it any value that such a reader must not get.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"

#include "util/lock.h"
#include "util/store.h"
#include "catalog/overlay.h"
#include "record/record.h"
#include "kept/empty_copy.h"
#include "kept/scan.h"

static bool
was_dropped_here(const Table *table, const char *column)
{
	return store_value(
			   "SELECT id FROM schemaevo._kept WHERE table_id = $1::bigint"
			   " AND retired_as = $2 AND change_id IS NOT NULL",
			   2, store_id_text(record_find_table(table->qualified)),
			   column) != NULL;
}

static bool
has_value(Oid relid, AttrNumber attnum)
{
	RowScan *scan = scan_begin(relid);
	bool found = false;

	while (!found && scan_next(scan))
		found = !slot_attisnull(scan->slot, attnum);
	scan_end(scan);
	UnlockRelationOid(relid, AccessShareLock); /* the scan's */
	return found;
}

/* It keeps no lock, as the statement may go on to wait for a stronger one. */
static bool
may_have_value(Oid relid, const char *column)
{
	AttrNumber attnum;
	bool result;

	lock_relation(relid, AccessShareLock);
	attnum = get_attnum(relid, column);
	if (attnum == InvalidAttrNumber ||
		get_rel_relkind(relid) == RELKIND_PARTITIONED_TABLE)
		result = false;
	else
		result = get_rel_relkind(relid) != RELKIND_RELATION ||
				 isOtherTempNamespace(get_rel_namespace(relid)) ||
				 has_value(relid, attnum);
	lock_release(relid, AccessShareLock);
	return result;
}

/*
 * Whether a retired column was never dropped from this table, and has no value
 * in it or its descendants. Only then are the rows read, without blocking any
 * writer.
 */
bool
empty_copy_is(Oid relid, const char *column)
{
	Table *table = real_catalog.table(relid);
	ListCell *cell;

	if (table == NULL || was_dropped_here(table, column))
		return false;
	foreach(cell, lockset_tree(relid))
		if (may_have_value(lfirst_oid(cell), column))
			return false;
	return true;
}
