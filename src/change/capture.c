/*
 * capture.c
 *	  Runs the capture for a statement, and holds what all captures share.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_class.h"
#include "storage/sinval.h"

#include "util/attempt.h"
#include "util/compat.h"
#include "util/lock.h"
#include "util/statement.h"
#include "catalog/retired.h"
#include "change/capture.h"
#include "change/kind.h"

/* Whether a statement of this kind can make changes that the gate judges. */
bool
capture_applies(const Node *statement)
{
	const StatementKind *kind = kind_of(statement);

	return kind->capture != NULL || kind->scans != NULL;
}

/*
 * A dump adds constraints and sets replica identities apart from the tables
 * they belong to. That is no change, and the log is still being loaded.
 */
static List *
without_restore_steps(List *changes)
{
	ListCell *cell;

	foreach(cell, changes)
	{
		Change *change = lfirst(cell);

		if (change->cls == CLASS_TIGHTEN_CONSTRAINT ||
			change->cls == CLASS_RELAX_CONSTRAINT ||
			change->operation == OP_REPLICA_IDENTITY)
			changes = foreach_delete_current(changes, cell);
	}
	return changes;
}

/*
 * Lists the changes that a statement would make if "role" ran it, without
 * making any. "earlier" is what its transaction has added and dropped so far.
 *
 * If the server is going to refuse the statement, the result has a failure and
 * no changes; or the server's own error is raised, as for an unknown type. The
 * result points into the statement.
 */
Capture *
capture_statement(Node *statement, Oid role, const Earlier *earlier)
{
	Capture *capture = palloc0(sizeof(Capture));

	Assert(statement != NULL && OidIsValid(role));
	capture->statement = statement;
	capture->role = role;
	capture->earlier = earlier;
	capture->lockmode = AccessExclusiveLock;

	if (kind_of(statement)->capture != NULL)
		kind_of(statement)->capture(capture, statement);

	if (capture->table != NULL && capture->table->governed)
		lock_release(capture->table->relid, AccessShareLock);
	if (capture->failure != NULL)
		capture->changes = NIL;
	else if (capture->changes != NIL && statement_is_from_restore())
		capture->changes = without_restore_steps(capture->changes);
	return capture;
}

typedef struct CaptureCall
{
	Node *statement;
	Oid role;
	const Earlier *earlier;
	Capture *result;
} CaptureCall;

static void
call_capture(void *argument)
{
	CaptureCall *call = argument;

	call->result =
		capture_statement(call->statement, call->role, call->earlier);
}

/*
 * Like capture_statement(), but an error on the way becomes the capture's
 * failure. A cancellation, timeout or deadlock is still raised.
 */
Capture *
capture_catching(Node *statement, Oid role, const Earlier *earlier)
{
	CaptureCall call = {statement, role, earlier, NULL};
	Capture *capture;
	ErrorData *error;

	if (kind_of(statement)->capture == NULL)
		return capture_statement(statement, role, earlier);

	error = attempt_and_keep(call_capture, &call);
	if (error == NULL)
		return call.result;
	if (attempt_was_interrupted(error))
		ReThrowError(error);
	capture = palloc0(sizeof(Capture));
	capture->statement = statement;
	capture->failure_code = error->sqlerrcode;
	capture->failure = error->message;
	return capture;
}

/*
 * Notes that the server will refuse the statement; the first reason stays. The
 * gate then lets it go on to the server's own error, and raises this one only
 * if none comes.
 */
void
capture_fail(Capture *capture, int code, const char *format, ...)
{
	char message[1024];
	va_list args;

	if (capture->failure != NULL)
		return;
	va_start(args, format);
	vsnprintf(message, sizeof(message), format, args);
	va_end(args);
	capture->failure_code = code;
	capture->failure = pstrdup(message);
}

/* Whether the statement's role owns a table. If not, the capture fails. */
bool
capture_owns(Capture *capture, const Table *table)
{
	if (has_privs_of_role(capture->role, table->owner))
		return true;
	capture_fail(capture, ERRCODE_INSUFFICIENT_PRIVILEGE,
				 "must be owner of table %s", table->name);
	return false;
}

/*
 * Finds the table that a statement alters, and makes it the capture's table.
 * Returns NULL if it is missing or another role's. A governed table is locked
 * in ACCESS SHARE mode for the rest of the capture.
 */
Table *
capture_table(Capture *capture, RangeVar *name, bool missing_ok)
{
	for (;;)
	{
		uint64 invalidations = SharedInvalidMessageCounter;
		Table *table = table_find(name);

		if (table == NULL && !missing_ok)
			capture_fail(capture, ERRCODE_UNDEFINED_TABLE,
						 "relation \"%s\" does not exist", name->relname);
		if (table == NULL || !capture_owns(capture, table))
			return NULL;

		if (table->governed)
		{
			lock_relation(table->relid, AccessShareLock);
			if (invalidations != SharedInvalidMessageCounter)
			{
				Table *now = table_find(name);

				if (now == NULL || now->relid != table->relid ||
					!now->governed || now->owner != table->owner)
				{
					lock_release(table->relid, AccessShareLock);
					continue;
				}
				table = now;
			}
		}
		capture->table = table;
		capture->table_name = name;
		return table;
	}
}

/*
 * A user column that must exist and not be retired. Otherwise the capture fails
 * and the result is NULL, or for a retired one an error is raised.
 */
Column *
capture_column(Capture *capture, const Table *table, const char *name)
{
	Column *column = table_column(table, name);

	/* The server would find this one, so the error has to be ours. */
	if (column != NULL && column->retired)
		retired_column_error(table, name);
	if (column == NULL)
		capture_fail(capture, ERRCODE_UNDEFINED_COLUMN,
					 "column \"%s\" of relation \"%s\" does not exist", name,
					 table->name);
	else if (column->attnum <= 0)
	{
		capture_fail(capture, ERRCODE_FEATURE_NOT_SUPPORTED,
					 "cannot alter system column \"%s\"", name);
		return NULL;
	}
	return column;
}

/*
 * Returns a new change to the first Table of "reached", for the caller to fill
 * in. It joins the capture only if one of those tables is governed.
 */
Change *
capture_add(Capture *capture, ChangeClass cls, ChangeOperation operation,
			List *reached, const char *column)
{
	Change *change;

	Assert(reached != NIL);
	change = change_make(cls, operation, linitial(reached), column);
	change->reached = reached;
	if (table_any_governed(reached))
		capture->changes = lappend(capture->changes, change);
	return change;
}

/*
 * The capture's first change with an operation on a table's column, or NULL. If
 * "column" is NULL, any change with that operation on the table will do.
 */
Change *
capture_find(const Capture *capture, ChangeOperation operation,
			 const Table *table, const char *column)
{
	ListCell *cell;

	foreach(cell, capture->changes)
	{
		Change *change = lfirst(cell);

		if (change->operation == operation &&
			change->table->relid == table->relid &&
			(column == NULL || strcmp(change->column, column) == 0))
			return change;
	}
	return NULL;
}

/*
 * Adds a change for each live column that stores a type, at the top of its
 * inheritance tree. Columns that the statement drops are left out.
 */
void
capture_stored_uses(Capture *capture, Oid type, ChangeClass cls,
					ChangeOperation operation, const char *object,
					const char *new_name)
{
	List *uses = table_columns_storing(type);
	ListCell *cell;

	foreach(cell, uses)
	{
		TableColumn *use = lfirst(cell);
		Change *change;

		if (use->column->retired || use->table->in_vault)
		{
			if (operation == OP_DROP_ATTRIBUTE)
				capture->kept_in_way = lappend(capture->kept_in_way, use);
			continue;
		}
		if (use->column->inherited_count > 0 ||
			(capture->cascade != NULL &&
			 cascade_reaches(capture->cascade, RelationRelationId,
							 use->table->relid, use->column->attnum)))
			continue;

		change = capture_add(capture, cls, operation, table_tree(use->table),
							 use->column->name);
		change->old_type = use->column->type.name;
		change->object = pstrdup(object);
		change->new_name = new_name ? pstrdup(new_name) : NULL;
		change->cascaded = true;
	}
}
