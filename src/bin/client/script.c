/*
 * script.c
 *	  Joins files into one script, and finds its lines in them again.
 *
 * Only within one call of explain() does a statement see what the earlier ones
 * have made.
 */
#include "postgres_fe.h"

#include "shared/db.h"
#include "shared/text.h"
#include "script.h"

/*
 * Ends a comment, the rows of a COPY and a statement, whichever of them a file
 * leaves open. After rows, only the last line is left, and else it is all one
 * comment.
 */
#define END_OF_FILE " \n/*\n\\.\n--*/\n;\n"

/* A file's lines in the script. */
typedef struct Part
{
	const char *path;
	int first;
	int last;
	const bool *is_one_string;
} Part;

static void
append(Script *script, const char *sql)
{
	appendStringInfoString(script->text, sql);
	script->line_ends += text_line_at(sql, strlen(sql)) - 1;
}

/*
 * Appends a file's SQL. If a file follows, this one must be ended, and must
 * have been parsed by itself, or an open quote would run on into that.
 */
void
script_add_file(Script *script, const char *path, Deployed deployed)
{
	Part *part = pool_new(Part);
	const char *sql = deployed.sql;
	int length = strlen(sql);

	while (length > 0 && strchr("\r\n", sql[length - 1]) != NULL)
		length--;
	part->path = path;
	part->is_one_string = deployed.is_one_string;
	part->first = script->line_ends + 1;
	append(script, pool_copy(sql, length));
	part->last = script->line_ends + 1;
	vector_append(&script->parts, part);
}

/* Ends the last file, and appends SQL that prepares for the next. */
void
script_end_file(Script *script, const char *sql)
{
	append(script, END_OF_FILE);
	append(script, sql);
}

/* The last that starts on or before a line. */
static const Part *
part_at(const Script *script, int line)
{
	int index = script->parts.length - 1;

	Assert(index >= 0);

	while (index > 0 && ((Part *) script->parts.items[index])->first > line)
		index--;
	return script->parts.items[index];
}

/* Whether a line of the script comes from a file, and not from between two. */
bool
script_is_in_file(const Script *script, int line)
{
	return line <= part_at(script, line)->last;
}

/* Whether a statement on this line is sent together with those after it. */
bool
script_is_one_string(const Script *script, int line)
{
	return part_at(script, line)
		->is_one_string[script_place(script, line).line - 1];
}

/*
 * Where a line of the script is. One after a file counts as that file's last.
 */
Place
script_place(const Script *script, int line)
{
	const Part *part = part_at(script, line);

	return (Place){part->path, Min(line, part->last) - part->first + 1};
}

/*
 * Whether the text starts with the two phrases, and a line's number between
 * them. If so, sets *line, and returns what follows. Otherwise returns NULL.
 *
 * An error has no field for a line, so the extension's own wording has to
 * serve. That is never translated.
 */
static const char *
read_line(const char *text, const char *before, const char *after, int *line)
{
	const char *digits = text + strlen(before);
	char *end;
	long number;

	if (strncmp(text, before, strlen(before)) != 0)
		return NULL;
	number = strtol(digits, &end, 10);
	if (number < 1 || number > PG_INT32_MAX ||
		strncmp(end, after, strlen(after)) != 0)
		return NULL;
	*line = (int) number;
	return end + strlen(after);
}

/* The note of a row at "place", with any line that it names put in its file. */
const char *
script_place_note(const Script *script, const char *note, Place place)
{
	static const char phrase[] = "it depends on what ";
	const char *at = strstr(note, phrase);
	const char *rest;
	int line;
	Place cause;

	if (at == NULL)
		return note;
	at += strlen(phrase);
	if ((rest = read_line(at, "line ", " does", &line)) == NULL)
		return note;
	cause = script_place(script, line);
	return pool_printf(
		"%.*s%s%d does%s", (int) (at - note), note,
		cause.file == place.file ? "line " : pool_printf("%s:", cause.file),
		cause.line, rest);
}

/* The line that explain() was judging when it failed, or 0. */
static int
line_in_context(void)
{
	int line = 0;

	for (const char *at = db_error_context(); at != NULL; at = strchr(at, '\n'))
	{
		at += *at == '\n';
		(void) read_line(at, "line ", " of the script", &line);
	}
	return line;
}

/* Whether the last failure of explain() came after it had parsed its script. */
bool
script_error_is_in_statement(void)
{
	return line_in_context() != 0;
}

/* Returns a parser's message without its line, which goes in *line. */
static const char *
take_line(const char *message, int *line)
{
	const char *rest = read_line(message, "line ", " of the script", line);

	if (rest != NULL)
		return pool_printf("this%s", rest);
	for (int at = (int) strlen(message) - 1; at >= 0; at--)
		if (read_line(message + at, ", on line ", " of the script", line))
		{
			/* After an open quote, it cites all the rest of the file. */
			int shown = Min(at, (int) strcspn(message, "\r\n"));

			return pool_printf("%.*s%s", shown, message,
							   shown < at ? "...\"" : "");
		}
	return message;
}

/* Text that is pasted from a web page or a chat often has one of these. */
static const char *
hint_at_invisible(const char *message)
{
	static const struct
	{
		const char *bytes;
		const char *name;
	} invisible[] = {
		{"\xC2\xA0", "a no-break space (U+00A0)"},
		{"\xE2\x80\x8B", "a zero-width space (U+200B)"},
		{"\xEF\xBB\xBF", "a byte order mark (U+FEFF)"},
	};

	for (int i = 0; i < lengthof(invisible); i++)
		if (strstr(message, invisible[i].bytes) != NULL)
			return pool_printf(
				"That text has %s, which SQL takes for a letter.",
				invisible[i].name);
	return NULL;
}

/*
 * Reports the last failure, of explain() on this script, at its place. A hint
 * that is not NULL replaces the server's.
 */
void
script_report_error(const Script *script, const char *hint)
{
	int line = line_in_context();
	const char *message = line != 0 ? db_error() : take_line(db_error(), &line);
	Place place = {0};

	if (hint == NULL)
		hint = db_error_hint();
	if (line != 0)
		place = script_place(script, line);
	else if (script->parts.length == 1)
		place.file = script_place(script, 1).file;
	report_error(place, message, hint ? hint : hint_at_invisible(message));
}
