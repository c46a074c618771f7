/*
 * sections.c
 *	  Divides a file as its tool would, for explain().
 *
 * explain() takes a script as one query string and one transaction. A COMMIT
 * ends both, and a BEGIN only the string. Like the tools, this goes by lines,
 * and knows nothing of SQL's quotes.
 */
#include "postgres_fe.h"

#include "shared/text.h"
#include "report.h"
#include "sections.h"
#include "source.h"
#include "statements.h"

/* drizzle's, which can also follow a statement on its line. */
#define BREAKPOINT "--> statement-breakpoint"

/* The lines since the last marker. */
typedef struct Section
{
	Place start;
	StringInfo sql;
	Transaction transaction;
	bool is_one_string;
	bool in_block; /* it starts inside a transaction that is sure to be open */
} Section;

static void
begin_migration(Section *section, Transaction transaction)
{
	section->transaction = transaction;
	section->in_block = transaction == TRANSACTION_PER_FILE ||
						transaction == TRANSACTION_SHARED;
}

/* Returns whether it had any statement. */
static bool
end_section(StringInfo out, Section *section)
{
	Statements statements =
		statements_scan(section->sql->data, section->in_block);
	bool autocommits =
		section->transaction == TRANSACTION_NONE && !section->is_one_string;

	/* The server opens a transaction for a string of several statements. */
	int misplaced = section->is_one_string && statements.count > 1 ?
						statements.lone_line :
						statements.misplaced_line;

	if (misplaced != 0)
		report_error(
			(Place){section->start.file, section->start.line + misplaced - 1},
			"this statement cannot run inside a transaction block",
			"Give it a migration of its own, which runs without a transaction.");
	appendStringInfoString(out, autocommits ? statements.autocommitted :
											  section->sql->data);
	resetStringInfo(section->sql);
	section->in_block = statements.ends_in_block;
	return statements.count > 0;
}

/* Never with nothing, which could join a CR and an LF into one line end. */
static void
replace_line(StringInfo out, const char *line, const char *sql)
{
	appendStringInfo(out, " %s%s", sql, line + strcspn(line, "\r\n"));
}

static void
copy_line(Section *section, const char *line)
{
	const char *breakpoint = strstr(line, BREAKPOINT);

	if (breakpoint == NULL)
		appendStringInfoString(section->sql, line);
	else
		appendStringInfo(section->sql, "%.*s;%s%s", (int) (breakpoint - line),
						 line, section->in_block ? "BEGIN;" : "", breakpoint);
}

/* Ends a section at an up marker or at one of a block, and begins the next. */
static void
divide(StringInfo out, Section *section, const Tool *tool, const char *line)
{
	bool is_migration =
		tool->has_sections && tool_marks(tool->name, MARKER_UP, line);
	bool had_statements = end_section(out, section);
	bool commits = is_migration || (section->transaction == TRANSACTION_NONE &&
									!section->in_block);

	replace_line(out, line,
				 !had_statements ? "" :
				 commits		 ? ";COMMIT;" :
								   ";BEGIN;");
	section->is_one_string = tool->sends_one_string ||
							 tool_marks(tool->name, MARKER_BLOCK_BEGIN, line);
	if (is_migration)
		begin_migration(section,
						tool_marks(tool->name, MARKER_NO_TRANSACTION, line) ?
							TRANSACTION_NONE :
							tool->transaction);
}

/*
 * What the tool would run of a file's text. Reports an error for a statement
 * that the tool's transaction would make fail, and if it is in doubt where the
 * down section begins.
 */
Deployed
sections_to_deploy(const char *path, const char *text, const Tool *tool)
{
	StringInfo out = pool_buffer();
	bool *is_one_string =
		pool_alloc(text_line_at(text, strlen(text)) * sizeof(bool));
	Section section = {
		{path, 1}, pool_buffer(), .is_one_string = tool->sends_one_string};
	bool has_been_down = false;
	bool is_down = false;
	const char *line;

	begin_migration(&section, tool->transaction);
	for (int number = 1; (line = source_next_line(&text)) != NULL; number++)
	{
		bool is_up = tool_marks(tool->name, MARKER_UP, line);

		if (tool_marks(tool->name, MARKER_DOWN, line))
		{
			if (has_been_down && !tool->has_sections)
				report_error((Place){path, number},
							 "this is a second down marker",
							 "Reword the one that is only a comment.");
			is_down = has_been_down = true;
		}
		is_down &= !is_up;
		if (is_down)
			replace_line(section.sql, line, "");
		else if (is_up || tool_marks(tool->name, MARKER_BLOCK_BEGIN, line) ||
				 tool_marks(tool->name, MARKER_BLOCK_END, line))
		{
			divide(out, &section, tool, line);
			section.start.line = number + 1;
		}
		else
			copy_line(&section, line);
		is_one_string[number - 1] = section.is_one_string;
	}
	(void) end_section(out, &section);
	return (Deployed){out->data, is_one_string};
}
