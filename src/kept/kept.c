/*
 * kept.c
 *	  The entries of schemaevo._kept, and what all kinds of keeping share.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_inherits.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "util/calls.h"
#include "util/compat.h"
#include "util/lock.h"
#include "util/store.h"
#include "record/record.h"
#include "rebuild/definitions.h"
#include "rebuild/owner.h"
#include "kept/deferred.h"
#include "kept/kept.h"

PG_FUNCTION_INFO_V1(schemaevo_adopt);

/* Run one DDL statement on a table, for its owner; see owner_run(). */
void
kept_run(const Table *table, const char *format, ...)
{
	StringInfoData sql;
	int needed;

	initStringInfo(&sql);
	do
	{
		va_list args;

		va_start(args, format);
		needed = appendStringInfoVA(&sql, format, args);
		va_end(args);
		enlargeStringInfo(&sql, needed);
	} while (needed > 0);

	owner_run(table->owner, sql.data, NULL);
}

/*
 * The table in an internal SQL function's first argument. The caller must be a
 * superuser.
 */
Table *
kept_table_argument(FunctionCallInfo fcinfo)
{
	Table *table;

	calls_require_superuser();
	table = table_get(PG_GETARG_OID(0));
	if (table == NULL)
		elog(ERROR, "cache lookup failed for relation %u", PG_GETARG_OID(0));
	return table;
}

/*
 * A name with an infix and an id after it, cut short enough to be an
 * identifier.
 */
char *
kept_name_with_id(const char *name, const char *infix, int64 id)
{
	char *suffix = psprintf("%s" INT64_FORMAT, infix, id);
	int length = pg_mbcliplen(name, (int) strlen(name),
							  NAMEDATALEN - 1 - (int) strlen(suffix));

	return psprintf("%s%s", pnstrdup(name, length), suffix);
}

/* Whether an object is a table or type in the vault. */
bool
kept_in_vault(const ObjectAddress *address)
{
	return (address->classId == RelationRelationId ||
			address->classId == TypeRelationId) &&
		   get_object_namespace(address) ==
			   get_namespace_oid(SCHEMAEVO_VAULT, true);
}

/* The recipe for all that dropping the roots would take, as JSON. */
static char *
write_recipe(List *roots)
{
	Cascade *cascade;
	char *objects;

	do
		cascade = cascade_from(roots);
	while (definitions_lock(cascade));
	objects = order_objects(cascade);
	return store_value("SELECT schemaevo._recipe_of_drop($1::jsonb, $2::jsonb)",
					   2, objects,
					   definitions_read("schemaevo._steps_of_drop", objects));
}

/* A NULL recipe is one with no steps. */
static int64
insert_entry(const Table *table, int64 table_id, int64 change_id,
			 const char *column, const char *type, bool retired,
			 const char *recipe)
{
	int64 id = store_next_id();

	store_query(
		"INSERT INTO schemaevo._kept (id, kind, change_id, table_id, table_name,"
		" column_name, owner_name, retired_as, old_type, recipe, owner_id)"
		" VALUES ($1::bigint, $2, $3::bigint, $4::bigint, $5, $6, $7, $8, $9,"
		" coalesce($10::jsonb, schemaevo._recipe_of(NULL)), $11::oid)",
		11, store_id_text(id), column ? "column" : "table",
		store_id_text(change_id), store_id_text(table_id), table->qualified,
		column, GetUserNameFromId(table->owner, false), retired ? column : NULL,
		type, recipe, store_oid_text(table->owner));
	return id;
}

/*
 * Make the entry for a drop that is to be retired or archived, and set its
 * kept_id. Call it before anything is dropped. An archived column's values are
 * kept now.
 */
void
kept_register(Change *drop)
{
	List *roots = NIL;
	ListCell *cell;

	Assert(drop->outcome == OUTCOME_RETIRED ||
		   drop->outcome == OUTCOME_ARCHIVED);
	foreach(cell, drop->reached)
	{
		Oid relid = ((Table *) lfirst(cell))->relid;

		/* No fence may get into the recipe, or the vault. */
		if (drop->column == NULL)
		{
			deferred_finish_table(relid);
			deferred_remove_fence(relid);
		}
		roots = lappend(
			roots, cascade_address(
					   RelationRelationId, relid,
					   drop->column ? get_attnum(relid, drop->column) : 0));
	}
	drop->kept_id = insert_entry(
		drop->table, drop->table_id, drop->id, drop->column, drop->old_type,
		drop->outcome == OUTCOME_RETIRED, write_recipe(roots));
	if (drop->known_as != NULL)
		store_query("SELECT schemaevo._keep_under_name($1::bigint, $2)", 2,
					store_id_text(drop->table_id), drop->known_as);
	if (drop->column != NULL)
		store_query("SELECT schemaevo._claim_column($1::bigint, $2::oid, $3)",
					3, store_id_text(drop->kept_id),
					store_oid_text(drop->table->relid), drop->column);
	if (drop->column != NULL && drop->outcome == OUTCOME_ARCHIVED)
		values_keep_column(drop->kept_id, drop->reached, drop->column);
}

/*
 * The entry of a retired column, made now if it has none: its table has left
 * the parent that had the entry, or came from a dump without rows.
 */
int64
kept_adopt(Table *table, const Column *column)
{
	int64 table_id = record_table_id(table);
	int64 id = store_text_id(store_value(
		"SELECT id FROM schemaevo._kept WHERE table_id = $1::bigint AND retired_as = $2",
		2, store_id_text(table_id), column->name));

	return id != 0 ? id :
					 insert_entry(table, table_id, 0, column->name,
								  column->type.name, true, NULL);
}

/* _adopt(relid, column_name) */
Datum
schemaevo_adopt(PG_FUNCTION_ARGS)
{
	char *name = text_to_cstring(PG_GETARG_TEXT_PP(1));
	Table *table;
	Column *column;

	calls_require_superuser();
	lock_relation(PG_GETARG_OID(0), ShareRowExclusiveLock);
	table = table_get(PG_GETARG_OID(0));
	column = table ? table_column(table, name) : NULL;
	if (column == NULL || !column->retired)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("column \"%s\" is no longer retired", name));
	PG_RETURN_INT64(kept_adopt(table, column));
}
