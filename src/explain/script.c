/*
 * script.c
 *	  Reads a migration script as people and editors save it.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "parser/parser.h"
#include "parser/scansup.h"
#include "utils/builtins.h"

#include "util/compat.h"
#include "util/statement.h"
#include "explain/blank.h"
#include "explain/script.h"

#define MAX_SCRIPT_MEGABYTES 16

/* Lines may end in LF, CRLF or CR. */
static int
count_line_ends(const char *from, const char *to)
{
	int count = 0;

	for (; from < to; from++)
		count += *from == '\n' || (*from == '\r' && from[1] != '\n');
	return count;
}

static void
report_syntax_error(const char *script, const ErrorData *error,
					const char *psql_command)
{
	const char *place = script;
	const char *hint = error->hint;
	int line;

	for (int i = 1; i < error->cursorpos && *place != '\0'; i++)
		place += pg_mblen(place);
	line = 1 + count_line_ends(script, place);

	if (place == psql_command)
		ereport(
			ERROR, errcode(ERRCODE_SYNTAX_ERROR),
			errmsg("line %d of the script is a psql backslash command: %s",
				   line, pnstrdup(place, strcspn(place, " \t\r\n"))),
			errhint("Pass only the SQL that psql would send to the server."));
	if (*place == ':')
		hint = "If that is a psql variable, put its value in its place.";
	ereport(ERROR, errcode(error->sqlerrcode),
			errmsg("%s, on line %d of the script", error->message, line),
			hint ? errhint("%s", hint) : 0);
}

/* Returns the error, if there is one. The raw parser holds no resources. */
static ErrorData *
try_parse(const char *script, List **parsed)
{
	MemoryContext context = CurrentMemoryContext;
	ErrorContextCallback *callbacks = error_context_stack;
	ErrorData *volatile error = NULL;

	/* A caller's callback would take the position for one in its own text. */
	error_context_stack = NULL;
	PG_TRY();
	{
		*parsed = raw_parser(script, RAW_PARSE_DEFAULT);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
	}
	PG_END_TRY();
	error_context_stack = callbacks;

	if (error != NULL && error->cursorpos == 0)
		ReThrowError(error);
	return error;
}

/* Most scripts are plain SQL, and are scanned only once. */
static List *
parse_file(char *script)
{
	List *parsed = NIL;

	if (try_parse(script, &parsed) != NULL)
	{
		const char *psql_command = blank_non_sql(script);
		ErrorData *error = try_parse(script, &parsed);

		if (error != NULL)
			report_syntax_error(script, error, psql_command);
	}
	return parsed;
}

static const char *
skip_comments(const char *next)
{
	int depth = 0;

	while (*next != '\0')
	{
		if (strncmp(next, "/*", 2) == 0 ||
			(depth > 0 && strncmp(next, "*/", 2) == 0))
		{
			depth += *next == '/' ? 1 : -1;
			next += 2;
		}
		else if (depth == 0 && strncmp(next, "--", 2) == 0)
			next += strcspn(next, "\r\n");
		else if (depth > 0 || scanner_isspace(*next))
			next++;
		else
			break;
	}
	return next;
}

/*
 * Divides a script into ScriptStatements. Raises an error, which names the
 * line, for bad syntax or for a psql command that is not known to be harmless.
 */
List *
script_parse(const text *script)
{
	List *statements = NIL;
	List *parsed;
	char *source;
	const char *counted;
	int line = 1;
	ListCell *cell;

	if (VARSIZE_ANY_EXHDR(script) > (Size) MAX_SCRIPT_MEGABYTES * 1024 * 1024)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("script is larger than the limit of %d MB",
					   MAX_SCRIPT_MEGABYTES),
				errhint("Leave out the statements that only load rows."));
	source = text_to_cstring(script);
	parsed = parse_file(source);
	counted = source;
	foreach(cell, parsed)
	{
		RawStmt *raw = lfirst(cell);
		ScriptStatement *statement = palloc(sizeof(ScriptStatement));
		const char *start = skip_comments(source + raw->stmt_location);
		int skipped = (int) (start - source) - raw->stmt_location;

		line += count_line_ends(counted, start);
		counted = start;
		statement->tree = raw->stmt;
		statement->line = line;
		statement->location = raw->stmt_location;
		statement->text = statement_text(
			start, 0, raw->stmt_len > 0 ? raw->stmt_len - skipped : 0);
		statements = lappend(statements, statement);
	}
	return statements;
}
