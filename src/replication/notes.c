/*
 * notes.c
 *	  Keeps what is known of a subscription's failures, in files.
 *
 * A failure ends in an error, which would take a table's row with it, and the
 * caller of status() may be unable to write one. So each note is a file, in the
 * folder for what may be lost.
 */
#include "postgres.h"

#include <fcntl.h>
#include <unistd.h>

#include "access/xlog.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "replication/worker_internal.h"
#include "storage/fd.h"
#include "utils/timestamp.h"

#include "util/calls.h"
#include "util/json.h"
#include "replication/notes.h"
#include "replication/replication.h"

PG_FUNCTION_INFO_V1(schemaevo_note_path);
PG_FUNCTION_INFO_V1(schemaevo_write_note);

static char *
note_path(Oid subscription, const char *kind)
{
	return psprintf("%s/schemaevo_%u.%s", PG_STAT_TMP_DIR, subscription, kind);
}

/*
 * Replace a file in one step, or with NULL remove it. Returns false, with errno
 * set, on failure. It reports nothing, so it can run while an error is
 * reported.
 */
static bool
replace_file(const char *path, const char *content)
{
	char *draft;
	int file;
	bool written;

	if (content == NULL)
		return unlink(path) == 0 || errno == ENOENT;

	draft = psprintf("%s.%d", path, MyProcPid);
	file = BasicOpenFile(draft, O_WRONLY | O_CREAT | O_TRUNC | PG_BINARY);
	if (file < 0)
		return false;
	errno = ENOSPC; /* which a short write does not set */
	written =
		write(file, content, strlen(content)) == (ssize_t) strlen(content);
	return close(file) == 0 && written && rename(draft, path) == 0;
}

/* _note_path(subscription, kind) returns a path within the data directory. */
Datum
schemaevo_note_path(PG_FUNCTION_ARGS)
{
	PG_RETURN_TEXT_P(
		cstring_to_text(note_path(PG_GETARG_OID(0), TEXT_ARGUMENT(1))));
}

/* _write_note(subscription, kind, note), where NULL removes the note. */
Datum
schemaevo_write_note(PG_FUNCTION_ARGS)
{
	char *path;

	calls_require_superuser();
	if (PG_ARGISNULL(0) || PG_ARGISNULL(1))
		elog(ERROR, "a subscription and a kind of note are required");
	path = note_path(PG_GETARG_OID(0), TEXT_ARGUMENT(1));
	if (!replace_file(path, PG_ARGISNULL(2) ? NULL : TEXT_ARGUMENT(2)))
		ereport(WARNING, errcode_for_file_access(),
				errmsg("could not write file \"%s\": %m", path));
	PG_RETURN_VOID();
}

/*
 * For emit_log_hook: note the error that ends a subscription's worker. Only a
 * worker that has had cause to load the library gets here. The error's detail
 * is left out, since that is where the server puts the row.
 */
void
notes_record_error(const ErrorData *error)
{
	StringInfoData json;

	if (error->elevel != ERROR || MyLogicalRepWorker == NULL ||
		in_error_recursion_trouble())
		return;

	initStringInfo(&json);
	appendStringInfoChar(&json, '{');
	json_add(&json, "at", timestamptz_to_str(GetCurrentTimestamp()));
	json_add(&json, "local_lsn",
			 psprintf("%X/%X", LSN_FORMAT_ARGS(GetXLogInsertRecPtr())));
	json_add(&json, "code", unpack_sql_state(error->sqlerrcode));
	json_add(&json, "message", error->message);
	json_add(&json, "schema", error->schema_name);
	json_add(&json, "table", error->table_name);
	json_add(&json, "column", error->column_name);
	json_add(&json, "constraint", error->constraint_name);
	appendStringInfoChar(&json, '}');
	(void) replace_file(note_path(MyLogicalRepWorker->subid,
								  OidIsValid(MyLogicalRepWorker->relid) ?
									  "sync_error" :
									  "apply_error"),
						json.data);
}
