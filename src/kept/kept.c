/*
 * kept.c
 *	  The entries of schemaevo._kept, and what all kinds of keeping share.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/partition.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_partitioned_table.h"
#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "util/compat.h"
#include "util/calls.h"
#include "util/role.h"
#include "util/store.h"
#include "kept/kept.h"
#include "record/record.h"

PG_FUNCTION_INFO_V1(schemaevo_adopt);
PG_FUNCTION_INFO_V1(schemaevo_alter_inert);
PG_FUNCTION_INFO_V1(schemaevo_announce_restored);

/* _announce_restored(relid, column_name, new_name), with NULLs for a table. */
Datum
schemaevo_announce_restored(PG_FUNCTION_ARGS)
{
	calls_require_superuser();
	if (PG_ARGISNULL(1))
		listeners_tell(kept_moved, KEPT_TABLE_RESTORED, PG_GETARG_OID(0), NULL,
					   NULL);
	else
		listeners_tell(kept_moved, KEPT_COLUMN_RESTORED, PG_GETARG_OID(0),
					   text_to_cstring(PG_GETARG_TEXT_PP(1)),
					   text_to_cstring(PG_GETARG_TEXT_PP(2)));
	PG_RETURN_VOID();
}

static bool
has_key_expression(Oid relid)
{
	HeapTuple tuple = SearchSysCache1(PARTRELID, ObjectIdGetDatum(relid));
	bool result;

	if (!HeapTupleIsValid(tuple))
		return false;
	result = !heap_attisnull(tuple, Anum_pg_partitioned_table_partexprs, NULL);
	ReleaseSysCache(tuple);
	return result;
}

/*
 * None of our DDL evaluates an expression, but opening a partitioned table
 * folds the constants in its key, which may call its owner's functions. So it
 * runs as the owner, unless that role can't alter all the partitions.
 */
static Oid
role_for(const Table *table)
{
	List *family;
	bool owns_all = true;
	ListCell *cell;

	if (table->relkind != RELKIND_PARTITIONED_TABLE && !table->is_partition)
		return BOOTSTRAP_SUPERUSERID;
	family = find_all_inheritors(table->relid, NoLock, NULL);
	foreach(cell, family)
		owns_all &= compat_class_ownercheck(lfirst_oid(cell), table->owner);
	if (owns_all)
		return table->owner;

	/* The user's own statement opens those keys as the user in any case. */
	family = list_concat(family, get_partition_ancestors(table->relid));
	foreach(cell, family)
		if (has_key_expression(lfirst_oid(cell)))
			return role_is_internal() ? table->owner : GetUserId();
	return BOOTSTRAP_SUPERUSERID;
}

/* Run DDL on a table, whatever rights the user has on it. */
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

	role_run_ungated(role_for(table), sql.data, NULL);
	CommandCounterIncrement();
}

/* The first argument of an internal function, which is for superusers. */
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

/* _alter_inert(relid, subcommand) */
Datum
schemaevo_alter_inert(PG_FUNCTION_ARGS)
{
	Table *table = kept_table_argument(fcinfo);

	kept_run(table, "ALTER TABLE %s %s", table->qualified,
			 text_to_cstring(PG_GETARG_TEXT_PP(1)));
	PG_RETURN_VOID();
}

void
kept_lock_tree(Table *table)
{
	LockRelationOid(table->relid, AccessExclusiveLock);
	(void) find_all_inheritors(table->relid, AccessExclusiveLock, NULL);
}

char *
kept_name_with_id(const char *name, const char *infix, int64 id)
{
	char *suffix = psprintf("%s" INT64_FORMAT, infix, id);
	int length = pg_mbcliplen(name, (int) strlen(name),
							  NAMEDATALEN - 1 - (int) strlen(suffix));

	return psprintf("%s%s", pnstrdup(name, length), suffix);
}

bool
kept_in_vault(const ObjectAddress *address)
{
	return (address->classId == RelationRelationId ||
			address->classId == TypeRelationId) &&
		   get_object_namespace(address) ==
			   get_namespace_oid(SCHEMAEVO_VAULT, true);
}

/*
 * The steps that re-create all that a drop takes, as JSON. With "standalone",
 * its tables are taken to be apart from each other when the steps begin.
 */
static char *
write_recipe(const Cascade *cascade, bool standalone, bool lasting)
{
	StringInfoData objects;

	initStringInfo(&objects);
	appendStringInfoChar(&objects, '[');
	for (int i = list_length(cascade->objects) - 1; i >= 0; i--)
	{
		DoomedObject *object = list_nth(cascade->objects, i);

		appendStringInfo(
			&objects,
			"{\"classid\":%u,\"objid\":%u,\"objsubid\":%d,\"is_root\":%s}%s",
			object->address.classId, object->address.objectId,
			object->address.objectSubId, object->is_root ? "true" : "false",
			i > 0 ? "," : "");
	}
	appendStringInfoChar(&objects, ']');
	if (IsolationUsesXactSnapshot())
		store_query("SELECT schemaevo._check_snapshot($1::jsonb, $2::boolean,"
					" schemaevo._recipe_of_all($1::jsonb, $2::boolean, false))",
					2, objects.data, standalone ? "true" : "false");
	return store_value(
		"SELECT schemaevo._recipe_of_all($1::jsonb, $2::boolean, $3::boolean)",
		3, objects.data, standalone ? "true" : "false",
		lasting ? "true" : "false");
}

/* For a recipe that this same statement will follow. */
char *
kept_recipe(const Cascade *cascade, bool standalone)
{
	return write_recipe(cascade, standalone, false);
}

static int64
insert_entry(const Table *table, int64 table_id, int64 change_id,
			 const char *column, const char *type, bool retired,
			 const char *recipe)
{
	int64 id = store_next_id();

	store_query(
		"INSERT INTO schemaevo._kept (id, kind, change_id, table_id, table_name,"
		" column_name, owner_name, retired_as, old_type, recipe)"
		" VALUES ($1::bigint, $2, $3::bigint, $4::bigint, $5, $6, $7, $8, $9, $10::jsonb)",
		10, store_id_text(id), column ? "column" : "table",
		store_id_text(change_id), store_id_text(table_id), table->qualified,
		column, GetUserNameFromId(table->owner, false), retired ? column : NULL,
		type, recipe);
	return id;
}

/* Start an entry for a drop whose outcome is set, while all of it stands. */
void
kept_register(Change *drop)
{
	List *roots = NIL;
	ListCell *cell;

	foreach(cell, drop->reached)
	{
		Oid relid = ((Table *) lfirst(cell))->relid;

		roots = lappend(
			roots, cascade_address(
					   RelationRelationId, relid,
					   drop->column ? get_attnum(relid, drop->column) : 0));
	}
	drop->kept_id = insert_entry(
		drop->table, drop->table_id, drop->id, drop->column, drop->old_type,
		drop->outcome == OUTCOME_RETIRED,
		write_recipe(cascade_from(roots), drop->column == NULL, true));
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
	int64 table_id = record_table_id(table, true);
	int64 id = store_text_id(store_value(
		"SELECT id FROM schemaevo._kept WHERE table_id = $1::bigint AND retired_as = $2",
		2, store_id_text(table_id), column->name));

	return id != 0 ? id :
					 insert_entry(table, table_id, 0, column->name,
								  column->type.name, true, "[]");
}

/* _adopt(relid, column_name) */
Datum
schemaevo_adopt(PG_FUNCTION_ARGS)
{
	char *name = text_to_cstring(PG_GETARG_TEXT_PP(1));
	Table *table;
	Column *column;

	calls_require_superuser();
	LockRelationOid(PG_GETARG_OID(0), ShareRowExclusiveLock);
	table = table_get(PG_GETARG_OID(0));
	column = table ? table_column(table, name) : NULL;
	if (column == NULL || !column->retired)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("column \"%s\" is no longer retired", name));
	PG_RETURN_INT64(kept_adopt(table, column));
}
