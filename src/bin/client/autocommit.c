/*
 * autocommit.c
 *	  Spells out the commits of a script that runs without a transaction.
 *
 * explain() takes a script as one transaction, up to each COMMIT in it. psql's
 * own scanner says where the statements end.
 */
#include "postgres_fe.h"

#include "common/logging.h"
#include "fe_utils/psqlscan.h"
#include "mb/pg_wchar.h"

#include "shared/text.h"
#include "autocommit.h"
#include "source.h"

typedef struct Scan
{
	PsqlScanState scanner;
	PQExpBuffer text; /* all that has been read, with its commits */
	size_t statement; /* where the present one starts in that */
	bool in_block; /* after the script's own BEGIN */
	bool in_rows; /* after a COPY FROM STDIN */
} Scan;

static const char *
first_word(const char *at)
{
	int comments = 0;

	while (*at != '\0' && (comments > 0 || !text_is_word_byte(*at)))
	{
		int step = strncmp(at, "/*", 2) == 0 ? 1 :
				   strncmp(at, "*/", 2) == 0 ? -1 :
											   0;

		comments += step;
		if (comments == 0 && strncmp(at, "--", 2) == 0)
			at += strcspn(at, "\r\n");
		else
			at += step != 0 ? 2 : 1;
	}
	return at;
}

static bool
starts_with(const char *statement, const char *keyword)
{
	size_t length = strlen(keyword);

	return pg_strncasecmp(statement, keyword, length) == 0 &&
		   !text_is_word_byte(statement[length]);
}

static void
end_statement(Scan *scan)
{
	const char *statement = first_word(scan->text->data + scan->statement);

	scan->in_rows |=
		starts_with(statement, "copy") && text_has_word(statement, "stdin");
	if (starts_with(statement, "begin") || starts_with(statement, "start"))
		scan->in_block = true;
	else if (starts_with(statement, "commit") || starts_with(statement, "end"))
		scan->in_block = text_has_word(statement, "chain") &&
						 !text_has_word(statement, "no");
	else if (!scan->in_block)
		appendPQExpBufferStr(scan->text, "COMMIT;");
	scan->statement = scan->text->len;
}

static void
scan_line(Scan *scan, const char *line, int length)
{
	const char *rest = line;
	PsqlScanResult result;

	psql_scan_setup(scan->scanner, line, length, PG_UTF8, true);
	do
	{
		size_t before = scan->text->len;
		promptStatus_t prompt;

		result = psql_scan(scan->scanner, scan->text, &prompt);
		if (PQExpBufferBroken(scan->text))
			break;
		rest += scan->text->len - before;
		if (result == PSCAN_SEMICOLON)
			end_statement(scan);
	} while (result == PSCAN_SEMICOLON);
	psql_scan_finish(scan->scanner);

	/* The server judges psql's commands. None is part of a statement. */
	if (result == PSCAN_BACKSLASH)
	{
		bool is_between =
			*first_word(scan->text->data + scan->statement) == '\0';

		appendBinaryPQExpBuffer(scan->text, rest, line + length - rest);
		if (is_between)
			scan->statement = scan->text->len;
	}
}

/*
 * Appends the script with a COMMIT after each statement that is outside BEGIN
 * and COMMIT. Everything stays on its line.
 */
void
autocommit_append(StringInfo out, const char *sql)
{
	static const PsqlScanCallbacks no_variables = {0};
	Scan scan = {psql_scan_create(&no_variables), createPQExpBuffer()};
	const char *line;

	/* The scanner drops comments and blanks while its buffer is empty. */
	appendPQExpBufferChar(scan.text, ' ');
	while ((line = source_next_line(&sql)) != NULL)
	{
		int length = strcspn(line, "\r\n");

		if (scan.in_rows)
		{
			appendBinaryPQExpBuffer(scan.text, line, length);
			scan.statement = scan.text->len;
			scan.in_rows = length != 2 || strncmp(line, "\\.", 2) != 0;
		}
		else
			scan_line(&scan, line, length);
		appendPQExpBufferStr(scan.text, line + length);
		if (PQExpBufferBroken(scan.text))
			pg_fatal("out of memory");
	}
	appendStringInfoString(out, scan.text->data);
	destroyPQExpBuffer(scan.text);
	psql_scan_destroy(scan.scanner);
}
