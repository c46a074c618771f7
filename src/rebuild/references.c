/*
 * references.c
 *	  Compares what a foreign key's rows refer to, before and after an update.
 *
 * The transaction holds locks that keep other writers out, so two snapshots
 * that differ only in their command ids show the two states. Rows are found
 * through the referenced index, without the planner: neither row security nor
 * anybody's index expressions come into it.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "access/tableam.h"
#include "catalog/partition.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "parser/parse_coerce.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "util/compat.h"
#include "util/role.h"
#include "catalog/table.h"
#include "rebuild/foreign_key.h"

typedef enum Moment
{
	BEFORE_UPDATE,
	AFTER_UPDATE
} Moment;

/* The referenced table, or one of its partitions. */
typedef struct Target
{
	Relation rel;
	Relation index;
	IndexScanDesc scans[2]; /* by Moment */
	TableScanDesc versions; /* for finding a row's latest version */
	TupleTableSlot *slot;
} Target;

/* What a row refers to. */
typedef struct Referent
{
	bool is_missing; /* the row breaks the constraint */
	Target *target; /* NULL if it refers to no row */
	ItemPointerData tid;
} Referent;

/* The arrays are in the order of the referenced index's columns. */
typedef struct Check
{
	FormData_pg_constraint key;
	int nkeys;
	char *columns[INDEX_MAX_KEYS]; /* the referencing ones */
	Oid types[INDEX_MAX_KEYS]; /* that their operators take */
	ScanKeyData scan_keys[INDEX_MAX_KEYS];
	ExprState *values[INDEX_MAX_KEYS]; /* for the table being read */
	Snapshot snapshots[2]; /* by Moment */
	List *targets;
	int last_target; /* where the last row was found */
	EState *estate;
} Check;

static void
read_key(Check *check)
{
	HeapTuple tuple =
		SearchSysCache1(CONSTROID, ObjectIdGetDatum(check->key.oid));
	Relation index = index_open(check->key.conindid, AccessShareLock);
	AttrNumber referencing[INDEX_MAX_KEYS];
	AttrNumber referenced[INDEX_MAX_KEYS];
	Oid operators[INDEX_MAX_KEYS];

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for constraint %u", check->key.oid);
	DeconstructFkConstraintRow(tuple, &check->nkeys, referencing, referenced,
							   operators, NULL, NULL, NULL, NULL);
	ReleaseSysCache(tuple);

	for (int i = 0; i < check->nkeys; i++)
	{
		int place = 0;
		Oid left_type;

		while (index->rd_index->indkey.values[place] != referenced[i])
			place++;
		Assert(place < check->nkeys);
		check->columns[place] =
			get_attname(check->key.conrelid, referencing[i], false);
		op_input_types(operators[i], &left_type, &check->types[place]);
		ScanKeyEntryInitialize(&check->scan_keys[place], 0, place + 1,
							   BTEqualStrategyNumber, check->types[place],
							   index->rd_indcollation[place],
							   get_opcode(operators[i]), (Datum) 0);
	}
	index_close(index, NoLock);
}

/* The index that stands for the referenced one in a table or a partition. */
static Oid
index_in(Relation rel, Oid referenced)
{
	List *indexes = RelationGetIndexList(rel);
	ListCell *cell;

	foreach(cell, indexes)
		if (lfirst_oid(cell) == referenced ||
			list_member_oid(get_partition_ancestors(lfirst_oid(cell)),
							referenced))
			return lfirst_oid(cell);
	elog(ERROR, "index %u has no partition in relation %u", referenced,
		 RelationGetRelid(rel));
}

static Target *
open_target(Check *check, Oid relid)
{
	Target *target = palloc(sizeof(Target));

	target->rel = table_open(relid, NoLock);
	target->index =
		index_open(index_in(target->rel, check->key.conindid), AccessShareLock);
	for (Moment moment = BEFORE_UPDATE; moment <= AFTER_UPDATE; moment++)
		target->scans[moment] = compat_index_beginscan(
			target->rel, target->index, check->snapshots[moment], check->nkeys);
	target->versions =
		table_beginscan_tid(target->rel, check->snapshots[AFTER_UPDATE]);
	target->slot = table_slot_create(target->rel, NULL);
	return target;
}

static void
close_target(Target *target)
{
	ExecDropSingleTupleTableSlot(target->slot);
	table_endscan(target->versions);
	index_endscan(target->scans[BEFORE_UPDATE]);
	index_endscan(target->scans[AFTER_UPDATE]);
	index_close(target->index, NoLock);
	table_close(target->rel, NoLock);
}

/* Prepare to compute a referencing table's keys, as the operators take them. */
static void
prepare_values(Check *check, Relation rel)
{
	for (int i = 0; i < check->nkeys; i++)
	{
		Form_pg_attribute column = TupleDescAttr(
			rel->rd_att,
			get_attnum(RelationGetRelid(rel), check->columns[i]) - 1);
		Node *value =
			(Node *) makeVar(1, column->attnum, column->atttypid,
							 column->atttypmod, column->attcollation, 0);

		if (!IsBinaryCoercible(column->atttypid, check->types[i]))
			value = coerce_to_target_type(
				NULL, value, column->atttypid, check->types[i], -1,
				COERCION_EXPLICIT, COERCE_IMPLICIT_CAST, -1);
		if (value == NULL)
			elog(ERROR, "no cast from type %u to type %u", column->atttypid,
				 check->types[i]);
		check->values[i] = ExecPrepareExpr((Expr *) value, check->estate);
	}
}

static Referent
find_referent(Check *check, TupleTableSlot *row, Moment moment)
{
	ExprContext *context = GetPerTupleExprContext(check->estate);
	int count = list_length(check->targets);
	int nulls = 0;

	CHECK_FOR_INTERRUPTS();
	ResetExprContext(context);
	context->ecxt_scantuple = row;
	for (int i = 0; i < check->nkeys; i++)
	{
		bool isnull;

		check->scan_keys[i].sk_argument =
			ExecEvalExprSwitchContext(check->values[i], context, &isnull);
		nulls += isnull;
	}
	if (nulls > 0)
		return (Referent){.is_missing =
							  nulls < check->nkeys &&
							  check->key.confmatchtype == FKCONSTR_MATCH_FULL};

	for (int i = 0; i < count; i++)
	{
		int place = (check->last_target + i) % count;
		Target *target = list_nth(check->targets, place);

		index_rescan(target->scans[moment], check->scan_keys, check->nkeys,
					 NULL, 0);
		if (index_getnext_slot(target->scans[moment], ForwardScanDirection,
							   target->slot))
		{
			check->last_target = place;
			return (Referent){.target = target, .tid = target->slot->tts_tid};
		}
	}
	return (Referent){.is_missing = true};
}

/* The number of a table's rows that break the constraint now. */
static int64
count_violations(Check *check, Relation rel)
{
	TableScanDesc scan =
		table_beginscan(rel, check->snapshots[AFTER_UPDATE], 0, NULL);
	TupleTableSlot *row = table_slot_create(rel, NULL);
	int64 count = 0;

	while (table_scan_getnextslot(scan, ForwardScanDirection, row))
		count += find_referent(check, row, AFTER_UPDATE).is_missing;
	ExecDropSingleTupleTableSlot(row);
	table_endscan(scan);
	return count;
}

/* Whether a row referred to one row, and now refers to another. */
static bool
is_redirected(Referent before, Referent after)
{
	if (before.target == NULL || after.target == NULL)
		return false;
	if (before.target != after.target)
		return true;
	table_tuple_get_latest_tid(before.target->versions, &before.tid);
	return !ItemPointerEquals(&before.tid, &after.tid);
}

/*
 * Compare each of a table's rows with its present version. Returns how many
 * break the constraint in both. A row that has left the table counts for
 * nothing.
 */
static int64
compare_rows(Check *check, Relation rel, bool *any_redirected)
{
	Snapshot after_update = check->snapshots[AFTER_UPDATE];
	TableScanDesc scan =
		table_beginscan(rel, check->snapshots[BEFORE_UPDATE], 0, NULL);
	TableScanDesc versions = table_beginscan_tid(rel, after_update);
	TupleTableSlot *old_row = table_slot_create(rel, NULL);
	TupleTableSlot *new_row = table_slot_create(rel, NULL);
	int64 count = 0;

	while (table_scan_getnextslot(scan, ForwardScanDirection, old_row))
	{
		ItemPointerData tid = old_row->tts_tid;
		Referent before = find_referent(check, old_row, BEFORE_UPDATE);
		Referent after;

		table_tuple_get_latest_tid(versions, &tid);
		if (!table_tuple_fetch_row_version(rel, &tid, after_update, new_row))
			continue;
		after = find_referent(check, new_row, AFTER_UPDATE);
		count += before.is_missing && after.is_missing;
		*any_redirected |= is_redirected(before, after);
	}
	ExecDropSingleTupleTableSlot(new_row);
	ExecDropSingleTupleTableSlot(old_row);
	table_endscan(versions);
	table_endscan(scan);
	return count;
}

static void
check_table(Check *check, Relation rel, bool keys_changed)
{
	const char *name = NameStr(check->key.conname);
	bool any_redirected = false;
	int64 violations;

	prepare_values(check, rel);
	violations = count_violations(check, rel);
	if (check->key.convalidated ? violations == 0 && keys_changed :
								  violations > 0 || keys_changed)
		violations -= compare_rows(check, rel, &any_redirected);

	if (violations > 0)
		ereport(
			ERROR, errcode(ERRCODE_FOREIGN_KEY_VIOLATION),
			errmsg(
				"rows of table \"%s\" would violate foreign key constraint \"%s\"",
				RelationGetRelationName(rel), name),
			errtableconstraint(rel, name));
	if (keys_changed && any_redirected)
		ereport(
			ERROR, errcode(ERRCODE_FOREIGN_KEY_VIOLATION),
			errmsg(
				"rows of table \"%s\" would refer to other rows through foreign key constraint \"%s\"",
				RelationGetRelationName(rel), name),
			errtableconstraint(rel, name));
}

/*
 * Fail if updates since the command "since" have broken a foreign key. If that
 * is NOT VALID, rows that already broke it may go on doing so. "keys_changed"
 * says that the referenced keys were updated, and then no row may have come to
 * refer to another row either.
 *
 * The tables at both ends must have been locked against writers since that
 * command, and not rewritten.
 */
void
references_check(Oid constraint, CommandId since, bool keys_changed)
{
	Check check = {.key = foreign_key_row(constraint)};
	List *tables = foreign_key_tables(check.key.confrelid, NoLock);
	ListCell *cell;

	Assert(check.key.contype == CONSTRAINT_FOREIGN);

	/* A key with a PERIOD is matched by several rows together. */
	if (compat_has_period(&check.key))
	{
		foreign_key_check_rows(check.key.conrelid, NameStr(check.key.conname),
							   table_get(check.key.conrelid)->owner);
		return;
	}

	/* The server's own check runs a cast as this role too. */
	role_enter(table_get(check.key.confrelid)->owner, NULL);
	check.snapshots[AFTER_UPDATE] = RegisterSnapshot(GetLatestSnapshot());
	check.snapshots[BEFORE_UPDATE] = RegisterSnapshot(GetLatestSnapshot());
	check.snapshots[BEFORE_UPDATE]->curcid = since;
	check.estate = CreateExecutorState();
	read_key(&check);
	foreach(cell, tables)
		check.targets =
			lappend(check.targets, open_target(&check, lfirst_oid(cell)));

	tables = foreign_key_tables(check.key.conrelid, NoLock);
	foreach(cell, tables)
	{
		Relation rel = table_open(lfirst_oid(cell), NoLock);

		check_table(&check, rel, keys_changed);
		table_close(rel, NoLock);
	}

	foreach(cell, check.targets)
		close_target(lfirst(cell));
	FreeExecutorState(check.estate);
	UnregisterSnapshot(check.snapshots[BEFORE_UPDATE]);
	UnregisterSnapshot(check.snapshots[AFTER_UPDATE]);
	role_leave();
}
