/*
 * write.c
 *	  Writes a batch's values, with the author's and the owner's rights apart.
 *
 * An UPDATE runs the table's triggers, rules and constraints, which are its
 * owner's code, along with the expression, which is the author's. Neither may
 * get the other's rights. So where a table has such code, the author locks the
 * rows and computes their values, and the owner then stores them.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/partition.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_partitioned_table.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_trigger.h"
#include "catalog/pg_type.h"
#include "executor/tstoreReceiver.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "util/names.h"
#include "util/role.h"
#include "seams/backfill.h"

/* The computed values, as SQL names them: leaf, address, value, old_value. */
#define STAGED "schemaevo_staged"

/* A built-in that is not immutable may run SQL, as query_to_xml does. */
static bool
is_users_function(Oid function, void *context)
{
	return function >= FirstNormalObjectId ||
		   func_volatile(function) != PROVOLATILE_IMMUTABLE;
}

static bool
calls_users_code(Node *node, void *context)
{
	if (node == NULL)
		return false;
	return IsA(node, CoerceToDomain) ||
		   check_functions_in_node(node, is_users_function, NULL) ||
		   expression_tree_walker(node, calls_users_code, NULL);
}

/* Of an expression in a catalog, read as it is: the relcache would fold it. */
static bool
stored_code(int cache, Oid key, AttrNumber attnum)
{
	HeapTuple tuple = SearchSysCache1(cache, ObjectIdGetDatum(key));
	Datum tree;
	bool isnull;
	bool found;

	if (!HeapTupleIsValid(tuple))
		return false;
	tree = SysCacheGetAttr(cache, tuple, attnum, &isnull);
	found = !isnull &&
			calls_users_code(stringToNode(TextDatumGetCString(tree)), NULL);
	ReleaseSysCache(tuple);
	return found;
}

static bool
has_code_in_columns(TupleDesc desc)
{
	TupleConstr *constraints = desc->constr;

	for (int i = 0; constraints && i < constraints->num_check; i++)
		if (calls_users_code(stringToNode(constraints->check[i].ccbin), NULL))
			return true;
	for (int i = 0; constraints && i < constraints->num_defval; i++)
		if (TupleDescAttr(desc, constraints->defval[i].adnum - 1)
				->attgenerated &&
			calls_users_code(stringToNode(constraints->defval[i].adbin), NULL))
			return true;
	return false;
}

/* A foreign key's own triggers count if they go on to update another table. */
static bool
has_update_triggers(Relation rel)
{
	for (int i = 0; rel->trigdesc && i < rel->trigdesc->numtriggers; i++)
	{
		const Trigger *trigger = &rel->trigdesc->triggers[i];

		if (TRIGGER_FOR_UPDATE(trigger->tgtype) &&
			trigger->tgfoid != F_RI_FKEY_CHECK_UPD &&
			trigger->tgfoid != F_RI_FKEY_NOACTION_UPD &&
			trigger->tgfoid != F_RI_FKEY_RESTRICT_UPD)
			return true;
	}
	return false;
}

static bool
has_owners_code(Relation rel, const Batch *batch)
{
	ListCell *cell;

	if (batch->is_domain || has_update_triggers(rel) ||
		has_code_in_columns(RelationGetDescr(rel)))
		return true;
	foreach(cell, RelationGetIndexList(rel))
		if (stored_code(INDEXRELID, lfirst_oid(cell), Anum_pg_index_indexprs) ||
			stored_code(INDEXRELID, lfirst_oid(cell), Anum_pg_index_indpred))
			return true;
	if (rel->rd_rel->relispartition)
		foreach(cell, get_partition_ancestors(RelationGetRelid(rel)))
			if (stored_code(PARTRELID, lfirst_oid(cell),
							Anum_pg_partitioned_table_partexprs))
				return true;
	return false;
}

/* Staging is also how we learn that a trigger or rule has skipped a row. */
static bool
needs_staging(const Batch *batch, Oid relid)
{
	Relation rel = table_open(relid, RowExclusiveLock);
	bool needed =
		rel->rd_rules != NULL ||
		(rel->trigdesc != NULL && rel->trigdesc->trig_update_before_row) ||
		(!(has_privs_of_role(rel->rd_rel->relowner, batch->role) &&
		   has_privs_of_role(fill_owner(batch->seam->relid), batch->role)) &&
		 has_owners_code(rel, batch));

	table_close(rel, NoLock);
	return needed;
}

static void
run(const char *sql, const char *argument, DestReceiver *dest)
{
	SPIExecuteOptions options = {.dest = dest};

	if (argument != NULL)
	{
		options.params = makeParamList(1);
		options.params->params[0] =
			(ParamExternData){.value = CStringGetTextDatum(argument),
							  .pflags = PARAM_FLAG_CONST,
							  .ptype = TEXTOID};
	}
	if (SPI_execute_extended(sql, &options) < 0)
		elog(ERROR, "could not run: %s", sql);
}

static char *
target(const Batch *batch, Oid leaf)
{
	return psprintf("%s%s AS %s", OidIsValid(leaf) ? "ONLY " : "",
					OidIsValid(leaf) ? names_of_relation(leaf) :
									   batch->seam->table_name,
					batch->alias);
}

static char *
update_sql(const Batch *batch, const Rows *rows)
{
	return psprintf("UPDATE %s SET %s = %s%s%s WHERE %s",
					target(batch, rows->leaf), batch->column, batch->value,
					rows->from ? " FROM " : "", rows->from ? rows->from : "",
					rows->where);
}

static void
refuse_unfilled(const Batch *batch)
{
	ereport(
		ERROR, errcode(ERRCODE_TRIGGERED_ACTION_EXCEPTION),
		errmsg("a trigger or rule on table \"%s\" kept a row from being filled",
			   batch->seam->table_name),
		errhint(
			"Disable it for the backfill, or leave such rows out with a predicate."));
}

/* Counts the trues in two columns, without storing any row. */
typedef struct Counter
{
	DestReceiver receiver;
	int64 nulls;
	int64 undone;
} Counter;

/* The columns that run_counting_nulls() has an UPDATE return. */
enum
{
	RETURNED_IS_NULL,
	RETURNED_IS_UNDONE
};

static bool
count_row(TupleTableSlot *slot, DestReceiver *self)
{
	slot_getallattrs(slot);
	((Counter *) self)->nulls +=
		DatumGetBool(slot->tts_values[RETURNED_IS_NULL]);
	((Counter *) self)->undone +=
		DatumGetBool(slot->tts_values[RETURNED_IS_UNDONE]);
	return true;
}

/*
 * Run an UPDATE, and return how many of its rows it left NULL. "undone", if
 * given, is a test for a row in which a trigger has put the old value back.
 */
static int64
run_counting_nulls(const Batch *batch, const char *sql, const char *argument,
				   const char *undone)
{
	Counter counter = {.receiver = *None_Receiver};

	counter.receiver.receiveSlot = count_row;
	if (batch->seam->holds == HOLDS_NULL || undone != NULL)
		sql = psprintf("%s RETURNING %s.%s IS NOT DISTINCT FROM NULL, %s", sql,
					   batch->alias, batch->column, undone ? undone : "false");
	run(sql, argument, &counter.receiver);
	if (counter.undone > 0)
		refuse_unfilled(batch);
	return batch->seam->holds == HOLDS_NULL ? counter.nulls : 0;
}

static void
write_directly(Batch *batch, const Rows *rows)
{
	batch->rows_left_null += run_counting_nulls(batch, update_sql(batch, rows),
												rows->argument, NULL);
	batch->rows_written += SPI_processed;
}

/* The owner is going to write on the author's behalf. */
static void
check_may_update(const Batch *batch, const Rows *rows)
{
	Oid relid = OidIsValid(rows->leaf) ? rows->leaf : batch->seam->relid;
	Oid argument_type = TEXTOID;

	if (pg_class_aclcheck(relid, batch->role, ACL_UPDATE) != ACLCHECK_OK &&
		pg_attribute_aclcheck(relid, get_attnum(relid, batch->seam->column),
							  batch->role, ACL_UPDATE) != ACLCHECK_OK)
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_TABLE, get_rel_name(relid));

	/* An assignment refuses types that the staging cast would let by. */
	SPI_freeplan(SPI_prepare(update_sql(batch, rows), 1, &argument_type));
}

static EphemeralNamedRelation
stage(const Batch *batch, const Rows *rows)
{
	EphemeralNamedRelation staged = palloc0(sizeof(*staged));
	TupleDesc desc = CreateTemplateTupleDesc(4);
	DestReceiver *dest = CreateDestReceiver(DestTuplestore);
	char *type = fill_type_name(batch->base_type, -1);

	TupleDescInitEntry(desc, 1, "leaf", OIDOID, -1, 0);
	TupleDescInitEntry(desc, 2, "address", TIDOID, -1, 0);
	TupleDescInitEntry(desc, 3, "value", batch->base_type, -1, 0);
	TupleDescInitEntry(desc, 4, "old_value", batch->base_type, -1, 0);
	staged->md.name = STAGED;
	staged->md.tupdesc = desc;
	staged->md.enrtype = ENR_NAMED_TUPLESTORE;
	staged->reldata = tuplestore_begin_heap(false, false, work_mem);
	SetTuplestoreDestReceiverParams(dest, staged->reldata, CurrentMemoryContext,
									false, NULL, NULL);

	run(psprintf(
			"SELECT %s.tableoid, %s.ctid, CAST(%s AS %s), CAST(%s.%s AS %s)"
			" FROM %s%s%s WHERE %s FOR NO KEY UPDATE OF %s",
			batch->alias, batch->alias, batch->value, type, batch->alias,
			batch->column, type, target(batch, rows->leaf),
			rows->from ? ", " : "", rows->from ? rows->from : "", rows->where,
			batch->alias),
		rows->argument, dest);
	staged->md.enrtuples = tuplestore_tuple_count(staged->reldata);
	return staged;
}

static void
enter_as_owner(const Batch *batch, Oid owner)
{
	char *schema = get_namespace_name(get_rel_namespace(batch->seam->relid));

	role_enter(owner, batch->backfill->settings);
	fill_lift_forced_security();

	/* A lesser author must not choose what the names in a trigger mean. */
	if (!has_privs_of_role(batch->role, owner))
		fill_set("search_path", psprintf("\"$user\", %s, public, pg_temp",
										 quote_identifier(schema)));
}

/* A row that is still at its address was not updated. */
static void
check_none_skipped(const Batch *batch, const char *table, const char *join)
{
	fill_query(psprintf("SELECT FROM %s, " STAGED " WHERE %s AND %s LIMIT 1",
						table, join, fill_differs(batch, STAGED ".value")));
	if (SPI_processed > 0)
		refuse_unfilled(batch);
}

static bool
has_rules(Oid relid)
{
	Relation rel = table_open(relid, NoLock);
	bool found = rel->rd_rules != NULL;

	table_close(rel, NoLock);
	return found;
}

/*
 * A partition has its root's code as well as its own. If their owners differ,
 * the lesser writes; and the root's owner may have to go through the root.
 */
static void
store_in_leaf(Batch *batch, Oid leaf, int64 count, int64 nulls)
{
	Oid root_owner = fill_owner(batch->seam->relid);
	bool is_direct = has_privs_of_role(root_owner, fill_owner(leaf));
	char *table = target(batch, is_direct ? leaf : InvalidOid);
	char *join = psprintf("%s.ctid OPERATOR(pg_catalog.=) " STAGED ".address"
						  " AND %s.tableoid OPERATOR(pg_catalog.=) '%u'"
						  " AND " STAGED ".leaf OPERATOR(pg_catalog.=) '%u'",
						  batch->alias, batch->alias, leaf, leaf);
	char *sql =
		psprintf("UPDATE %s SET %s = " STAGED ".value FROM " STAGED " WHERE %s",
				 table, batch->column, join);

	enter_as_owner(batch, is_direct ? fill_owner(leaf) : root_owner);
	fill_set("enable_seqscan", "off");
	fill_set("enable_nestloop", "on");

	/* A trigger may change the value, but a rule may forbid RETURNING. */
	if (has_rules(is_direct ? leaf : batch->seam->relid))
		fill_query(sql);
	else
	{
		nulls = run_counting_nulls(
			batch, sql, NULL,
			psprintf("%s AND NOT (%s)", fill_differs(batch, STAGED ".value"),
					 fill_differs(batch, STAGED ".old_value")));
		nulls += count - SPI_processed;
	}
	if ((int64) SPI_processed < count)
		check_none_skipped(batch, table, join);
	role_leave();

	batch->rows_written += count;
	if (batch->seam->holds == HOLDS_NULL)
		batch->rows_left_null += nulls;
}

/* The columns of the query in write_staged(). */
enum
{
	LEAF_RELID,
	LEAF_ROWS,
	LEAF_VALUES,
	LEAF_NATTS
};

static void
write_staged(Batch *batch, const Rows *rows)
{
	EphemeralNamedRelation staged;
	SPITupleTable *leaves;
	uint64 count;

	check_may_update(batch, rows);
	staged = stage(batch, rows);
	SPI_register_relation(staged);
	fill_query("SELECT leaf, pg_catalog.count(*), pg_catalog.count(value)"
			   " FROM " STAGED " GROUP BY leaf");
	leaves = SPI_tuptable;
	count = SPI_processed;

	for (uint64 i = 0; i < count; i++)
	{
		Datum values[LEAF_NATTS];
		bool nulls[LEAF_NATTS];

		heap_deform_tuple(leaves->vals[i], leaves->tupdesc, values, nulls);
		store_in_leaf(batch, DatumGetObjectId(values[LEAF_RELID]),
					  DatumGetInt64(values[LEAF_ROWS]),
					  DatumGetInt64(values[LEAF_ROWS]) -
						  DatumGetInt64(values[LEAF_VALUES]));
	}
	SPI_unregister_relation(STAGED);
	tuplestore_end(staged->reldata);
}

/*
 * Gives the rows the batch's value, and counts them in the batch. Call it after
 * fill_enter().
 */
void
write_rows(Batch *batch, const Rows *rows)
{
	List *tables =
		OidIsValid(rows->leaf) ?
			list_make1_oid(rows->leaf) :
			find_all_inheritors(batch->seam->relid, RowExclusiveLock, NULL);
	ListCell *cell;

	Assert(GetUserId() == batch->role);

	/* At commit, a deferred trigger would run as the caller. */
	fill_query("SET CONSTRAINTS ALL IMMEDIATE");
	foreach(cell, tables)
		if (needs_staging(batch, lfirst_oid(cell)))
		{
			write_staged(batch, rows);
			return;
		}
	write_directly(batch, rows);
}
