/*
 * upkeep.c
 *	  Keeps entries true as what they name is renamed or dropped.
 */
#include "postgres.h"

#include "fmgr.h"
#include "utils/builtins.h"

#include "util/calls.h"
#include "util/store.h"
#include "kept/kept.h"

PG_FUNCTION_INFO_V1(schemaevo_tell_entry_restored);

static void
column_renamed(int64 table_id, const char *old_name, const char *new_name,
			   bool by_user)
{
	store_query("SELECT schemaevo._kept_column_renamed($1::bigint, $2, $3)", 3,
				store_id_text(table_id), old_name, new_name);
}

static void
column_dropped(int64 table_id, const char *name)
{
	store_query("SELECT schemaevo._kept_column_renamed($1::bigint, $2, NULL)",
				2, store_id_text(table_id), name);
}

static void
table_dropped(int64 table_id)
{
	store_query("SELECT schemaevo._kept_table_dropped($1::bigint)", 1,
				store_id_text(table_id));
}

static void
schema_renamed(const char *old_name, const char *new_name)
{
	store_query("SELECT schemaevo._kept_schema_renamed($1, $2)", 2, old_name,
				new_name);
	store_query(
		"SELECT schemaevo._rename_table_in_keys(quote_ident($1), quote_ident($2), true)",
		2, old_name, new_name);
	store_query(
		"SELECT schemaevo._move_retention(quote_ident($1) || '.', quote_ident($2) || '.', whole => false)",
		2, old_name, new_name);
}

static void
user_renamed_table(const char *old_name, const char *new_name)
{
	store_query("SELECT schemaevo._rename_table_in_keys($1, $2, false)", 2,
				old_name, new_name);
	store_query("SELECT schemaevo._move_retention($1, $2, whole => true)", 2,
				old_name, new_name);
}

static void
label_renamed(Oid type, const char *old_name, const char *new_name)
{
	store_query("SELECT schemaevo._rename_kept_label($1::oid, $2, $3)", 3,
				store_oid_text(type), old_name, new_name);
}

const Listener kept_listener = {
	.column_renamed = column_renamed,
	.column_dropped = column_dropped,
	.table_dropped = table_dropped,
	.schema_renamed = schema_renamed,
	.user_renamed_table = user_renamed_table,
	.label_renamed = label_renamed,
};

/* _tell_entry_restored(table_id, kept_id, column_name) */
Datum
schemaevo_tell_entry_restored(PG_FUNCTION_ARGS)
{
	calls_require_superuser();
	if (!PG_ARGISNULL(0) && !PG_ARGISNULL(1))
		listeners_tell(entry_restored, PG_GETARG_INT64(0), PG_GETARG_INT64(1),
					   PG_ARGISNULL(2) ? NULL :
										 text_to_cstring(PG_GETARG_TEXT_PP(2)));
	PG_RETURN_VOID();
}
