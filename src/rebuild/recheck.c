/*
 * recheck.c
 *	  Checks the constraints that an UPDATE without triggers has skipped.
 *
 * Foreign keys and deferrable unique and exclusion constraints are enforced by
 * triggers, so session_replication_role = replica turns them off. All other
 * constraints still hold.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/sysattr.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_inherits.h"
#include "optimizer/optimizer.h"
#include "rewrite/rewriteHandler.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "util/calls.h"
#include "util/compat.h"
#include "util/json.h"
#include "util/lock.h"
#include "util/role.h"
#include "catalog/cascade.h"
#include "rebuild/foreign_key.h"

PG_FUNCTION_INFO_V1(schemaevo_constraints_before_update);
PG_FUNCTION_INFO_V1(schemaevo_check_constraints_after_update);

/* The constraints that an update of one column could break unnoticed. */
typedef struct Skipped
{
	List *foreign_keys; /* as declared, not their copies for partitions */
	List *referenced; /* those of them whose referenced key may change */
	List *indexes; /* of the deferrable constraints */
} Skipped;

/* The numbers of a column and of the stored generated columns that read it. */
static List *
changed_columns(Relation rel, const char *column)
{
	AttrNumber attnum = get_attnum(RelationGetRelid(rel), column);
	List *changed = list_make1_int(attnum);

	if (attnum <= 0)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("column \"%s\" of relation \"%s\" does not exist",
					   column, RelationGetRelationName(rel)));
	for (int i = 0; i < RelationGetNumberOfAttributes(rel); i++)
	{
		Bitmapset *inputs = NULL;

		if (TupleDescAttr(rel->rd_att, i)->attgenerated !=
			ATTRIBUTE_GENERATED_STORED)
			continue;
		pull_varattnos(build_column_default(rel, i + 1), 1, &inputs);
		if (bms_is_member(attnum - FirstLowInvalidHeapAttributeNumber, inputs))
			changed = lappend_int(changed, i + 1);
	}
	return changed;
}

static void
add_foreign_keys(Skipped *skipped, Oid relid, AttrNumber attnum)
{
	List *rows = cascade_dependents(RelationRelationId, relid, attnum);
	ListCell *cell;

	foreach(cell, rows)
	{
		Form_pg_depend row = lfirst(cell);
		FormData_pg_constraint key;
		bool is_referenced;

		if (row->classid != ConstraintRelationId)
			continue;
		key = foreign_key_row(row->objid);
		if (key.contype != CONSTRAINT_FOREIGN || !compat_is_enforced(&key))
			continue;

		/* The referenced end is the one with a normal dependency. */
		is_referenced = row->deptype == DEPENDENCY_NORMAL;
		while (OidIsValid(key.conparentid))
			key = foreign_key_row(key.conparentid);
		skipped->foreign_keys =
			list_append_unique_oid(skipped->foreign_keys, key.oid);
		if (is_referenced)
			skipped->referenced =
				list_append_unique_oid(skipped->referenced, key.oid);
	}
}

static void
add_deferrable_indexes(Skipped *skipped, Relation rel, List *changed)
{
	List *indexes = RelationGetIndexList(rel);
	ListCell *cell;

	foreach(cell, indexes)
	{
		Relation index = index_open(lfirst_oid(cell), AccessShareLock);

		/* An expression or a predicate is taken to read any column. */
		bool reads =
			!heap_attisnull(index->rd_indextuple, Anum_pg_index_indexprs,
							NULL) ||
			!heap_attisnull(index->rd_indextuple, Anum_pg_index_indpred, NULL);

		for (int i = 0; i < index->rd_index->indnkeyatts; i++)
			reads |=
				list_member_int(changed, index->rd_index->indkey.values[i]);
		if (reads && !index->rd_index->indimmediate)
			skipped->indexes = lappend_oid(skipped->indexes, lfirst_oid(cell));
		index_close(index, NoLock);
	}
}

/* Find them in a table's tree, and keep writers from all their tables. */
static Skipped
lock_skipped(Oid relid, const char *column)
{
	Skipped skipped = {0};
	ListCell *cell;

	lock_tree(relid, ShareRowExclusiveLock);
	foreach(cell, find_all_inheritors(relid, NoLock, NULL))
	{
		Relation rel = table_open(lfirst_oid(cell), NoLock);
		List *changed =
			RELATION_IS_OTHER_TEMP(rel) ? NIL : changed_columns(rel, column);
		ListCell *attnum;

		foreach(attnum, changed)
			add_foreign_keys(&skipped, lfirst_oid(cell), lfirst_int(attnum));
		if (changed != NIL && rel->rd_rel->relkind == RELKIND_RELATION)
			add_deferrable_indexes(&skipped, rel, changed);
		table_close(rel, NoLock);
	}
	foreach(cell, skipped.foreign_keys)
	{
		FormData_pg_constraint key = foreign_key_row(lfirst_oid(cell));

		(void) foreign_key_tables(key.conrelid, ShareRowExclusiveLock);
		(void) foreign_key_tables(key.confrelid, ShareRowExclusiveLock);
	}
	return skipped;
}

/*
 * _constraints_before_update(relid, column_name). The rows as they are now stay
 * visible to this command's id, so nothing else needs to be noted.
 */
Datum
schemaevo_constraints_before_update(PG_FUNCTION_ARGS)
{
	calls_require_superuser();
	(void) lock_skipped(PG_GETARG_OID(0),
						text_to_cstring(PG_GETARG_TEXT_PP(1)));
	CommandCounterIncrement();
	PG_RETURN_JSONB_P(json_parse(
		psprintf("{\"command\": \"%u\"}", GetCurrentCommandId(false))));
}

/* _check_constraints_after_update(relid, column_name, before). */
Datum
schemaevo_check_constraints_after_update(PG_FUNCTION_ARGS)
{
	char *command = json_get(PG_GETARG_JSONB_P(2), "command");
	Skipped skipped;
	ListCell *cell;

	calls_require_superuser();
	if (command == NULL)
		elog(ERROR, "expected the result of _constraints_before_update()");
	CommandCounterIncrement();
	skipped =
		lock_skipped(PG_GETARG_OID(0), text_to_cstring(PG_GETARG_TEXT_PP(1)));
	foreach(cell, skipped.foreign_keys)
		references_check(lfirst_oid(cell), strtoul(command, NULL, 10),
						 list_member_oid(skipped.referenced, lfirst_oid(cell)));

	/* The server builds an index as its table's owner, and checks every row. */
	role_enter_internal();
	SPI_connect();
	foreach(cell, skipped.indexes)
	{
		char *sql = psprintf(
			"REINDEX INDEX %s",
			quote_qualified_identifier(
				get_namespace_name(get_rel_namespace(lfirst_oid(cell))),
				get_rel_name(lfirst_oid(cell))));

		if (SPI_execute(sql, false, 0) != SPI_OK_UTILITY)
			elog(ERROR, "could not run: %s", sql);
	}
	SPI_finish();
	role_leave();
	PG_RETURN_VOID();
}
