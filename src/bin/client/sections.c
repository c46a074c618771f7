/*
 * sections.c
 *	  Obeys the comments by which migration tools divide a file.
 *
 * Like those tools, this goes by lines, and knows nothing of SQL's quotes.
 */
#include "postgres_fe.h"

#include "shared/text.h"
#include "autocommit.h"
#include "sections.h"
#include "source.h"

#define BLANKS " \t"

/* drizzle's, which can also follow a statement on its line. */
#define BREAKPOINT "--> statement-breakpoint"

typedef enum Marker
{
	MARKER_NONE,
	MARKER_UP,
	MARKER_DOWN,
	MARKER_NO_TRANSACTION,
	MARKER_STATEMENT_BEGIN,
	MARKER_STATEMENT_END
} Marker;

/* Those of dbmate, goose, sql-migrate and sqlx. */
static const struct
{
	const char *words;
	Marker marker;
} markers[] = {
	{"migrate:up", MARKER_UP},
	{"migrate:down", MARKER_DOWN},
	{"+goose up", MARKER_UP},
	{"+goose down", MARKER_DOWN},
	{"+goose no transaction", MARKER_NO_TRANSACTION},
	{"+goose statementbegin", MARKER_STATEMENT_BEGIN},
	{"+goose statementend", MARKER_STATEMENT_END},
	{"+migrate up", MARKER_UP},
	{"+migrate down", MARKER_DOWN},
	{"+migrate statementbegin", MARKER_STATEMENT_BEGIN},
	{"+migrate statementend", MARKER_STATEMENT_END},
	{"no-transaction", MARKER_NO_TRANSACTION},
};

/* In any case, and with any blanks between the words. */
static bool
starts_with_words(const char *text, const char *words)
{
	for (; *words != '\0'; words++)
	{
		if (*words == ' ' && strspn(text, BLANKS) > 0)
			text += strspn(text, BLANKS);
		else if (pg_ascii_tolower(*text++) != (uint8) *words)
			return false;
	}
	return strchr(BLANKS "\r\n", *text) != NULL;
}

static Marker
marker_on(const char *line)
{
	line += strspn(line, BLANKS);
	if (strncmp(line, "--", 2) != 0)
		return MARKER_NONE;
	line += 2 + strspn(line + 2, BLANKS);
	for (int i = 0; i < lengthof(markers); i++)
		if (starts_with_words(line, markers[i].words))
			return markers[i].marker;
	return MARKER_NONE;
}

static bool
has_marker(const char *text, Marker wanted)
{
	size_t mark = pool_mark();
	const char *line;
	bool found = false;

	while (!found && (line = source_next_line(&text)) != NULL)
		found = marker_on(line) == wanted;
	pool_release(mark);
	return found;
}

static void
end_section(StringInfo out, StringInfo section, bool autocommits)
{
	if (autocommits)
		autocommit_append(out, section->data);
	else
		appendStringInfoString(out, section->data);
	resetStringInfo(section);
}

/* Never with nothing, which could join a CR and an LF into one line end. */
static void
replace_line(StringInfo section, const char *line, const char *sql)
{
	appendStringInfo(section, " %s%s", sql, line + strcspn(line, "\r\n"));
}

static void
copy_line(StringInfo section, const char *line)
{
	const char *breakpoint = strstr(line, BREAKPOINT);

	if (breakpoint == NULL)
		appendStringInfoString(section, line);
	else
		appendStringInfo(section, "%.*s;%s", (int) (breakpoint - line), line,
						 breakpoint);
}

/*
 * The SQL that a deploy would run of a file's text, with every line where it
 * was, and a COMMIT wherever a transaction ends before the file does.
 * "autocommits" says that the tool opens no transaction, whatever the text
 * says.
 */
const char *
sections_to_deploy(const char *text, bool autocommits)
{
	StringInfo out = pool_buffer();
	StringInfo section = pool_buffer();
	bool file_autocommits =
		autocommits || has_marker(text, MARKER_NO_TRANSACTION);
	bool has_been_up = false;
	bool has_up = has_marker(text, MARKER_UP);
	bool is_down = false;
	const char *line;

	autocommits = file_autocommits;
	while ((line = source_next_line(&text)) != NULL)
	{
		Marker marker = marker_on(line);

		is_down =
			marker == MARKER_DOWN ? has_up : is_down && marker != MARKER_UP;
		if (marker == MARKER_UP)
		{
			end_section(out, section, autocommits);
			replace_line(out, line, has_been_up ? ";COMMIT;" : "");
			has_been_up = true;
			autocommits = file_autocommits ||
						  text_has_word(line, "transaction:false") ||
						  text_has_word(line, "notransaction");
		}
		else if (is_down)
			replace_line(section, line, "");
		/* What lies between these two is sent as one query string. */
		else if (marker == MARKER_STATEMENT_BEGIN && autocommits)
			replace_line(section, line, "BEGIN;");
		else if (marker == MARKER_STATEMENT_END)
			replace_line(section, line, autocommits ? ";COMMIT;" : ";");
		else
			copy_line(section, line);
	}
	end_section(out, section, autocommits);
	return out->data;
}
