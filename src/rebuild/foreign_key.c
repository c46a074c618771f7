/*
 * foreign_key.c
 *	  Checks a table's rows against a foreign key, with its owner's rights.
 *
 * The server checks a new foreign key with a query, and the planner calls
 * the operators in an index's predicate without telling any hook. So a
 * statement that owner.c runs as a superuser must leave the check to this
 * file. VALIDATE CONSTRAINT would not do: the owner may be unable to name
 * the table, and before PostgreSQL 18 a partitioned table's foreign key
 * cannot be NOT VALID.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/tableam.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_inherits.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "utils/fmgrprotos.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "util/compat.h"
#include "util/lock.h"
#include "util/role.h"
#include "catalog/cascade.h"
#include "rebuild/foreign_key.h"

/* The fixed-size columns of a constraint's row. */
FormData_pg_constraint
foreign_key_row(Oid constraint)
{
	HeapTuple tuple = SearchSysCache1(CONSTROID, ObjectIdGetDatum(constraint));
	FormData_pg_constraint row;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for constraint %u", constraint);
	row = *(Form_pg_constraint) GETSTRUCT(tuple);
	ReleaseSysCache(tuple);
	return row;
}

/*
 * The tables that hold the rows at one end of a foreign key: the table itself,
 * or its partitions. All are locked in the given mode.
 */
List *
foreign_key_tables(Oid relid, LOCKMODE mode)
{
	List *tables;
	ListCell *cell;

	if (get_rel_relkind(relid) != RELKIND_PARTITIONED_TABLE)
	{
		if (mode != NoLock)
			lock_relation(relid, mode);
		return list_make1_oid(relid);
	}
	if (mode != NoLock)
		lock_tree(relid, mode);
	tables = find_all_inheritors(relid, NoLock, NULL);
	foreach(cell, tables)
		if (get_rel_relkind(lfirst_oid(cell)) != RELKIND_RELATION)
			tables = foreach_delete_current(tables, cell);
	return tables;
}

/* The constraint that stands for a foreign key in its table or a partition. */
static Oid
constraint_in(Relation rel, const FormData_pg_constraint *key)
{
	List *candidates = copyObject(RelationGetFKeyList(rel));
	ListCell *cell;

	foreach(cell, candidates)
	{
		ForeignKeyCacheInfo *candidate = lfirst(cell);
		Oid ancestor = candidate->conoid;

		while (OidIsValid(ancestor) && ancestor != key->oid)
			ancestor = foreign_key_row(ancestor).conparentid;
		if (OidIsValid(ancestor) && candidate->confrelid == key->confrelid)
			return candidate->conoid;
	}
	elog(ERROR, "foreign key %u not found in relation %u", key->oid,
		 RelationGetRelid(rel));
}

static bool
can_name(Relation rel)
{
	return compat_namespace_aclcheck(RelationGetNamespace(rel), GetUserId(),
									 ACL_USAGE) == ACLCHECK_OK;
}

/* Check each row as if it had just been inserted, which takes no privilege. */
static void
check_as_inserted(Relation rel, Trigger *trigger)
{
	MemoryContext row_context = AllocSetContextCreate(
		CurrentMemoryContext, "schemaevo foreign key", ALLOCSET_SMALL_SIZES);
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	TableScanDesc scan = table_beginscan(rel, snapshot, 0, NULL);
	TriggerData event = {.type = T_TriggerData,
						 .tg_event = TRIGGER_EVENT_INSERT | TRIGGER_EVENT_ROW,
						 .tg_relation = rel,
						 .tg_trigger = trigger,
						 .tg_trigslot = table_slot_create(rel, NULL)};
	LOCAL_FCINFO(call, 0);

	InitFunctionCallInfoData(*call, NULL, 0, InvalidOid, (Node *) &event, NULL);
	while (
		table_scan_getnextslot(scan, ForwardScanDirection, event.tg_trigslot))
	{
		MemoryContext outer = MemoryContextSwitchTo(row_context);

		CHECK_FOR_INTERRUPTS();
		(void) RI_FKey_check_ins(call);
		MemoryContextSwitchTo(outer);
		MemoryContextReset(row_context);
	}
	ExecDropSingleTupleTableSlot(event.tg_trigslot);
	table_endscan(scan);
	UnregisterSnapshot(snapshot);
	MemoryContextDelete(row_context);
}

static void
check_table(Relation rel, Relation target, const FormData_pg_constraint *key)
{
	Trigger trigger = {.tgname = pstrdup(NameStr(key->conname)),
					   .tgconstrrelid = key->confrelid,
					   .tgconstraint = constraint_in(rel, key)};

	/* One query is much faster, if the owner may run it. It knows no PERIOD. */
	if (compat_has_period(key) || !can_name(rel) || !can_name(target) ||
		!RI_Initial_Check(&trigger, rel, target))
		check_as_inserted(rel, &trigger);
}

/*
 * Fail if a row of a table or its partitions breaks the named foreign key. This
 * transaction must have just added that, and so locked all its tables.
 */
void
foreign_key_check_rows(Oid relid, const char *name, Oid owner)
{
	FormData_pg_constraint key =
		foreign_key_row(get_relation_constraint_oid(relid, name, false));
	List *tables = foreign_key_tables(relid, NoLock);
	Relation target;
	ListCell *cell;

	Assert(key.contype == CONSTRAINT_FOREIGN);
	role_enter(owner, NULL);
	role_lift_forced_security();
	target = table_open(key.confrelid, RowShareLock);
	foreach(cell, tables)
	{
		Relation rel = table_open(lfirst_oid(cell), AccessShareLock);

		check_table(rel, target, &key);
		table_close(rel, NoLock);
	}
	table_close(target, NoLock);
	role_leave();
}

/* Whether a column is at either end of a foreign key, here or in a child. */
bool
foreign_key_uses_column(Oid relid, const char *column)
{
	List *tables = find_all_inheritors(relid, NoLock, NULL);
	ListCell *table;
	ListCell *cell;

	foreach(table, tables)
	{
		List *rows = cascade_dependents(RelationRelationId, lfirst_oid(table),
										get_attnum(lfirst_oid(table), column));

		foreach(cell, rows)
		{
			Form_pg_depend row = lfirst(cell);

			if (row->classid == ConstraintRelationId &&
				foreign_key_row(row->objid).contype == CONSTRAINT_FOREIGN)
				return true;
		}
	}
	return false;
}
