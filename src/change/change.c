/*
 * change.c
 *	  A change's names, and its text for people, approvals and the log.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/lock.h"
#include "utils/builtins.h"

#include "util/json.h"
#include "util/names.h"
#include "catalog/size.h"
#include "catalog/table.h"
#include "change/change.h"

static const char *const class_names[] = {
	[CLASS_ADD_COLUMN] = "add_column",
	[CLASS_ADD_COLUMN_DEFAULT] = "add_column_default",
	[CLASS_WIDEN_TYPE] = "widen_type",
	[CLASS_RENAME_COLUMN] = "rename_column",
	[CLASS_REPLACE_COLUMN] = "replace_column",
	[CLASS_RENAME_TABLE] = "rename_table",
	[CLASS_RENAME_VALUE] = "rename_value",
	[CLASS_DROP_COLUMN] = "drop_column",
	[CLASS_DROP_TABLE] = "drop_table",
	[CLASS_DROP_PARTITION] = "drop_partition",
	[CLASS_NARROW_TYPE] = "narrow_type",
	[CLASS_CONVERT_TYPE] = "convert_type",
	[CLASS_CHANGE_KEY] = "change_key",
	[CLASS_TIGHTEN_CONSTRAINT] = "tighten_constraint",
	[CLASS_RELAX_CONSTRAINT] = "relax_constraint",
	[CLASS_LONG_LOCK] = "long_lock",
	[CLASS_SHARE_RETIRED] = "share_retired",
	[CLASS_REPLACE_TABLE] = "replace_table",
	[CLASS_SET_UNLOGGED] = "set_unlogged",
	[CLASS_UNKNOWN] = "unknown",
};

static const char *const action_names[] = {
	[ACTION_ALLOW] = "allow",	  [ACTION_RETIRE] = "retire",
	[ACTION_ARCHIVE] = "archive", [ACTION_CONFIRM] = "confirm",
	[ACTION_BLOCK] = "block",	  [ACTION_DENY] = "deny",
};

static const char *const outcome_names[] = {
	[OUTCOME_APPLIED] = "applied",	 [OUTCOME_RETIRED] = "retired",
	[OUTCOME_ARCHIVED] = "archived", [OUTCOME_HELD] = "held",
	[OUTCOME_DENIED] = "denied",	 [OUTCOME_OBSERVED] = "observed",
};

static const char *const operation_names[] = {
	[OP_ADD_COLUMN] = "add_column",
	[OP_DROP_COLUMN] = "drop_column",
	[OP_REPLACE_COLUMN] = "replace_column",
	[OP_RENAME_COLUMN] = "rename_column",
	[OP_ALTER_TYPE] = "alter_type",
	[OP_SET_EXPRESSION] = "set_expression",
	[OP_DROP_ATTRIBUTE] = "drop_attribute",
	[OP_RENAME_VALUE] = "rename_value",
	[OP_RENAME_TABLE] = "rename_table",
	[OP_SET_SCHEMA] = "set_schema",
	[OP_RENAME_SCHEMA] = "rename_schema",
	[OP_JOIN_EXTENSION] = "join_extension",
	[OP_DROP_TABLE] = "drop_table",
	[OP_DROP_KEY] = "drop_key",
	[OP_REPLACE_KEY] = "replace_key",
	[OP_RETYPE_KEY] = "retype_key",
	[OP_REPLICA_IDENTITY] = "replica_identity",
	[OP_ADD_KEY] = "add_key",
	[OP_ADD_CONSTRAINT] = "add_constraint",
	[OP_ALTER_CONSTRAINT] = "alter_constraint",
	[OP_DROP_CONSTRAINT] = "drop_constraint",
	[OP_SET_NOT_NULL] = "set_not_null",
	[OP_DROP_NOT_NULL] = "drop_not_null",
	[OP_SET_DEFAULT] = "set_default",
	[OP_DROP_DEFAULT] = "drop_default",
	[OP_SET_COLLATION] = "set_collation",
	[OP_LONG_LOCK] = "long_lock",
	[OP_SHARE_RETIRED] = "share_retired",
	[OP_REPLACE_TABLE] = "replace_table",
	[OP_SET_UNLOGGED] = "set_unlogged",
	[OP_UNKNOWN] = "unknown",
};

/* A change that reaches only its own table so far. "column" may be NULL. */
Change *
change_make(ChangeClass cls, ChangeOperation operation, Table *table,
			const char *column)
{
	Change *change = palloc0(sizeof(Change));

	Assert(table != NULL);
	change->cls = cls;
	change->operation = operation;
	change->table = table;
	change->reached = list_make1(table);
	change->column = column ? pstrdup(column) : NULL;
	return change;
}

/* The name by which the policy and the log know a class. */
const char *
change_class_name(ChangeClass cls)
{
	Assert((size_t) cls < lengthof(class_names));
	return class_names[cls];
}

/* The name by which the policy and the log know an action. */
const char *
change_action_name(ChangeAction action)
{
	Assert((size_t) action < lengthof(action_names));
	return action_names[action];
}

/* The name by which the log knows an outcome. */
const char *
change_outcome_name(ChangeOutcome outcome)
{
	Assert((size_t) outcome < lengthof(outcome_names));
	return outcome_names[outcome];
}

/* The name by which the log and approvals know an operation. */
const char *
change_operation_name(ChangeOperation operation)
{
	Assert((size_t) operation < lengthof(operation_names));
	return operation_names[operation];
}

/* Whether it drops a column or a table. */
bool
change_is_drop(const Change *change)
{
	return change->operation == OP_DROP_COLUMN ||
		   change->operation == OP_DROP_TABLE;
}

/* Whether it gives a table another name, or another schema. */
bool
change_renames_table(const Change *change)
{
	return change->operation == OP_RENAME_TABLE ||
		   change->operation == OP_SET_SCHEMA ||
		   change->operation == OP_RENAME_SCHEMA;
}

/* The qualified name that such a change gives its table. */
char *
change_new_table_name(const Change *rename)
{
	Assert(change_renames_table(rename));
	return names_qualify(
		rename->new_schema ? rename->new_schema : rename->table->schema,
		rename->new_name ? rename->new_name : rename->table->name);
}

/* The qualified name under which its table is logged and kept. */
const char *
change_known_name(const Change *change)
{
	return change->known_as ? change->known_as : change->table->qualified;
}

/* Whether it alters its table as applications are meant to see that. */
bool
change_is_of_schema(const Change *change)
{
	return change->cls != CLASS_LONG_LOCK &&
		   change->cls != CLASS_SHARE_RETIRED && !change->is_difference;
}

/* Whether a judged drop of a column ends with its values in the vault. */
bool
change_archives_column(const Change *drop)
{
	Assert(drop->operation == OP_DROP_COLUMN);
	return drop->action == ACTION_ARCHIVE || drop->archive_reason != NULL;
}

/* Whether a judged change is held unless it has been approved. */
bool
change_needs_approval(const Change *change)
{
	return change->action == ACTION_CONFIRM || change->action == ACTION_BLOCK;
}

/*
 * The first of the judged changes that have the strictest action, or NULL. Any
 * other change says more about its statement than a long lock does.
 */
Change *
change_strictest(List *changes)
{
	Change *strictest = NULL;
	ListCell *cell;

	foreach(cell, changes)
	{
		Change *change = lfirst(cell);

		if (strictest == NULL || change->action > strictest->action ||
			(change->action == strictest->action &&
			 strictest->cls == CLASS_LONG_LOCK &&
			 change->cls != CLASS_LONG_LOCK))
			strictest = change;
	}
	return strictest;
}

/* A clause on a drop that has "fills_vault", with the call that lifts that. */
char *
change_describe_filling(const Change *drop)
{
	Assert(drop->fills_vault);
	return psprintf(
		"kept copies are filling the vault; bound them with schemaevo.set_retention(%s, copies => 3)",
		quote_literal_cstr(change_known_name(drop)));
}

static char *
describe_table_drop(const Change *drop)
{
	char *what =
		psprintf("drop of %s \"%s\"",
				 drop->cls == CLASS_DROP_PARTITION ? "partition" : "table",
				 drop->table->qualified);

	return drop->fills_vault ?
			   psprintf("%s (%s)", what, change_describe_filling(drop)) :
			   what;
}

static char *
describe_retype(const Change *change)
{
	const char *noun = change->cls == CLASS_WIDEN_TYPE	? "widening" :
					   change->cls == CLASS_NARROW_TYPE ? "narrowing" :
														  "conversion";

	return psprintf("%s of column \"%s\" from %s to %s", noun, change->column,
					change->old_type, change->new_type);
}

/* All but the table, for a change to something on it. */
static char *
describe_part(const Change *change)
{
	const char *column = change->column;

	switch (change->operation)
	{
		case OP_ADD_COLUMN:
			return psprintf("addition of column \"%s\"", column);
		case OP_DROP_COLUMN:
			return psprintf("drop of column \"%s\"", column);
		case OP_REPLACE_COLUMN:
			return psprintf("replacement of column \"%s\" (%s) by \"%s\" (%s)",
							column, change->old_type, change->new_name,
							change->new_type);
		case OP_RENAME_COLUMN:
			return psprintf("rename of column \"%s\" to \"%s\"", column,
							change->new_name);
		case OP_ALTER_TYPE:
			return describe_retype(change);
		case OP_SET_EXPRESSION:
			return psprintf("new expression for column \"%s\"", column);
		case OP_DROP_ATTRIBUTE:
			return psprintf("drop of attribute %s from column \"%s\"",
							change->object, column);
		case OP_RENAME_VALUE:
			return psprintf("rename of value \"%s\" to \"%s\" in column \"%s\"",
							change->object, change->new_name, column);
		case OP_DROP_KEY:
			return psprintf("drop of primary key (%s)",
							names_join(change->old_key));
		case OP_REPLACE_KEY:
			return psprintf("change of primary key from (%s) to (%s)",
							names_join(change->old_key),
							names_join(change->new_key));
		case OP_RETYPE_KEY:
			return psprintf("change of key column \"%s\" from %s to %s", column,
							change->old_type, change->new_type);
		case OP_REPLICA_IDENTITY:
			return psprintf("change of replica identity to %s", change->object);
		case OP_ADD_KEY:
			return psprintf("addition of primary key (%s)",
							names_join(change->new_key));
		case OP_ADD_CONSTRAINT:
			return psprintf("addition of constraint %s", change->object);
		case OP_ALTER_CONSTRAINT:
			return psprintf("change of constraint %s", change->object);
		case OP_DROP_CONSTRAINT:
			return psprintf("drop of constraint %s", change->object);
		case OP_SET_NOT_NULL:
			return psprintf("addition of NOT NULL to column \"%s\"", column);
		case OP_DROP_NOT_NULL:
			return psprintf("drop of NOT NULL from column \"%s\"", column);
		case OP_SET_DEFAULT:
			return psprintf("new default for column \"%s\"", column);
		case OP_DROP_DEFAULT:
			return psprintf("drop of the default of column \"%s\"", column);
		case OP_SET_COLLATION:
			return psprintf("new collation for column \"%s\"", column);
		default:
			return pstrdup("a change that schemaevo cannot classify");
	}
}

/* In words, what has to wait for a lock on a table. */
const char *
change_blocked_by(LOCKMODE mode)
{
	if (mode == AccessExclusiveLock)
		return "reads and writes";
	return mode >= ShareLock ? "writes" : "neither reads nor writes";
}

/* A noun phrase, such as: drop of column "qty" on table "public.item" */
char *
change_describe(const Change *change)
{
	const char *table = change->table->qualified;

	switch (change->operation)
	{
		case OP_RENAME_TABLE:
			return psprintf("rename of table \"%s\" to \"%s\"", table,
							change->new_name);
		case OP_SET_SCHEMA:
		case OP_RENAME_SCHEMA:
			return psprintf("move of table \"%s\" to schema \"%s\"", table,
							change->new_schema);
		case OP_JOIN_EXTENSION:
			return psprintf("addition of table \"%s\" to extension \"%s\"",
							table, change->object);
		case OP_LONG_LOCK:
			return psprintf(
				"long lock on table \"%s\" (%s; blocks %s during %s)", table,
				size_pretty(change->table_bytes),
				change_blocked_by(change->lock_mode), change->object);
		case OP_SHARE_RETIRED:
			return psprintf(
				"sharing of retired column \"%s\" on table \"%s\" with %s",
				change->column, table, change->object);
		case OP_REPLACE_TABLE:
			return psprintf("replacement of table \"%s\"", table);
		case OP_SET_UNLOGGED:
			return psprintf(
				"%s of table \"%s\" %s (a crash would empty it)",
				change->is_difference ? "replacement" : "change", table,
				change->is_difference ? "by an unlogged one" : "to unlogged");
		case OP_DROP_TABLE:
			return describe_table_drop(change);
		default:
			return psprintf(change->is_difference ?
								"%s in the replacement of table \"%s\"" :
								"%s on table \"%s\"",
							describe_part(change), table);
	}
}

static void
add_particulars(StringInfo json, const Change *change)
{
	json_add(json, "operation", change_operation_name(change->operation));
	json_add(json, "new_name", change->new_name);
	json_add(json, "new_schema", change->new_schema);
	json_add(json, "old_type", change->old_type);
	json_add(json, "new_type", change->new_type);
	json_add(json, "object", change->object);
	json_add_list(json, "old_key", change->old_key);
	json_add_list(json, "new_key", change->new_key);
}

/*
 * The JSON text by which an approval recognizes a change. It is the same
 * however the statement is worded, and whatever the objects' OIDs.
 */
char *
change_signature(const Change *change)
{
	StringInfoData json;

	initStringInfo(&json);
	appendStringInfoChar(&json, '{');
	json_add(&json, "table", change->table->qualified);
	json_add(&json, "column", change->column);
	add_particulars(&json, change);
	json_add(&json, "using", change->using_digest);

	/* An approval of a guess must not serve for ALTER TABLE, or the reverse. */
	if (change->is_difference)
		json_add_bool(&json, "by_swap", true);
	appendStringInfoChar(&json, '}');
	return json.data;
}

/* Appends the JSON object that the log keeps as a change's "detail". */
void
change_append_detail(StringInfo json, const Change *change)
{
	appendStringInfoChar(json, '{');
	add_particulars(json, change);
	json_add(json, "using", change->using_sql);
	json_add(json, "archive_reason", change->archive_reason);
	json_add(json, "mapped_from", change->mapped_from);
	json_add(json, "mapped_to", change->mapped_to);
	json_add_list(json, "widened_sequences", change->widened_sequences);
	json_add_list(json, "narrow_sequences", change->narrow_sequences);
	json_add_id(json, "kept_id", change->kept_id);
	json_add_id(json, "window_id", change->window_id);
	json_add_id(json, "lock_wait_us", change->lock_wait);
	if (change->cascaded)
		json_add_bool(json, "cascaded", true);
	if (change->fills_vault)
		json_add_bool(json, "fills_vault", true);
	if (change->is_part)
		json_add_bool(json, "part_of_replacement", true);
	if (change->is_difference && change->cls != CLASS_REPLACE_TABLE)
		json_add_bool(json, "by_swap", true);
	if (change->known_as != NULL)
		json_add_bool(json, "replaced", true);
	if (change->is_unseen)
		json_add_bool(json, "unseen", true);
	if (change->rewrites)
		json_add_bool(json, "rewrites", true);
	if (change->cls == CLASS_LONG_LOCK)
	{
		json_add(json, "lock_mode",
				 GetLockmodeName(DEFAULT_LOCKMETHOD, change->lock_mode));
		json_add_id(json, "table_bytes", change->table_bytes);
		json_add(json, "summary", change_describe(change));
		json_add(json, "digest", change->using_digest);
		json_add(json, "owner", GetUserNameFromId(change->table->owner, true));
	}
	appendStringInfoChar(json, '}');
}
