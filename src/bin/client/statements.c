/*
 * statements.c
 *	  Follows the transactions of a script from statement to statement.
 *
 * psql's own scanner says where the statements end.
 */
#include "postgres_fe.h"

#include <fnmatch.h>

#include "common/logging.h"
#include "fe_utils/psqlscan.h"
#include "mb/pg_wchar.h"

#include "shared/text.h"
#include "source.h"
#include "statements.h"

/* Enough to tell what kind of statement it is. */
#define LEADING_WORDS 12

typedef struct Scan
{
	PsqlScanState scanner;
	PQExpBuffer text; /* all that has been read, with its commits */
	size_t statement; /* where the present one starts in that */
	Statements found; /* so far */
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

/* Whether the server refuses it in a transaction block, with SQLSTATE 25001. */
static bool
must_run_alone(const char *statement)
{
	static const char *const patterns[] = {
		"create index concurrently *",
		"create unique index concurrently *",
		"drop index concurrently *",
		"reindex * concurrently *",
		"alter table * detach partition * concurrently ",
		"vacuum *",
	};
	size_t mark = pool_mark();
	StringInfo words = pool_buffer();
	bool found = false;

	for (int i = 0; i < LEADING_WORDS && *statement != '\0'; i++)
	{
		while (text_is_word_byte(*statement))
			appendStringInfoChar(words, pg_ascii_tolower(*statement++));
		appendStringInfoChar(words, ' ');
		statement = first_word(statement);
	}
	for (int i = 0; i < lengthof(patterns); i++)
		found |= fnmatch(patterns[i], words->data, 0) == 0;
	pool_release(mark);
	return found;
}

static void
note_statement(Scan *scan, const char *statement)
{
	Statements *found = &scan->found;
	int line;

	found->count += *statement != '\0';
	if (!must_run_alone(statement))
		return;
	line = text_line_at(scan->text->data, statement - scan->text->data);
	if (found->lone_line == 0)
		found->lone_line = line;
	if (found->misplaced_line == 0 && found->ends_in_block)
		found->misplaced_line = line;
}

static void
end_statement(Scan *scan)
{
	const char *statement = first_word(scan->text->data + scan->statement);
	bool *in_block = &scan->found.ends_in_block;

	note_statement(scan, statement);
	scan->in_rows |=
		starts_with(statement, "copy") && text_has_word(statement, "stdin");
	if (starts_with(statement, "begin") || starts_with(statement, "start"))
		*in_block = true;
	else if (starts_with(statement, "commit") || starts_with(statement, "end"))
		*in_block = text_has_word(statement, "chain") &&
					!text_has_word(statement, "no");
	else if (!*in_block)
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
 * Reads a script that starts inside a transaction block, or outside. In the
 * copy with commits, everything stays on its line.
 */
Statements
statements_scan(const char *sql, bool in_block)
{
	static const PsqlScanCallbacks no_variables = {0};
	Scan scan = {psql_scan_create(&no_variables), createPQExpBuffer(),
				 .found.ends_in_block = in_block};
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
	note_statement(&scan, first_word(scan.text->data + scan.statement));
	scan.found.autocommitted = pool_printf("%s", scan.text->data);
	destroyPQExpBuffer(scan.text);
	psql_scan_destroy(scan.scanner);
	return scan.found;
}
