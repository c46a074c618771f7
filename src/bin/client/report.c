/*
 * report.c
 *	  What check has found, and the formats that it is printed in.
 */
#include "postgres_fe.h"

#include "shared/cli.h"
#include "shared/db.h"
#include "shared/encoding.h"
#include "commands.h"
#include "report.h"

typedef struct Failure
{
	Place place;
	const char *message;
	const char *hint;
} Failure;

struct ReportFormat
{
	const char *name;
	void (*print)(void);
};

static Vector files;
static Vector findings;
static Vector failures;

static bool
is(const char *value, const char *wanted)
{
	return value != NULL && strcmp(value, wanted) == 0;
}

static bool
is_truncate(const Finding *finding)
{
	return is(finding->change_class, "truncate");
}

/* Whether a finding needs no decision. A TRUNCATE runs, but no row is kept. */
bool
report_is_safe(const Finding *finding)
{
	const char *action = finding->action;

	if (is(action, "confirm") || is(action, "block"))
		return finding->is_approved;
	return !is_truncate(finding) && !finding->needs_one_string &&
		   (is(action, "allow") || is(action, "retire") ||
			is(action, "archive"));
}

static const char *
verdict_of(const Finding *finding)
{
	if (is_truncate(finding))
		return "truncate";
	if (finding->needs_one_string)
		return "one_string";
	return finding->is_approved && report_is_safe(finding) ? "approved" :
															 finding->action;
}

static bool
is_same_line(const Finding *a, const Finding *b)
{
	return a->place.file == b->place.file && a->place.line == b->place.line;
}

static int
count_unsafe(void)
{
	int count = 0;

	for (int i = 0; i < findings.length; i++)
		count += !report_is_safe(findings.items[i]);
	return count;
}

static int
exit_status(void)
{
	return failures.length > 0 ? EXIT_ERROR :
		   count_unsafe() > 0  ? EXIT_NEEDS_DECISION :
								 EXIT_SUCCESS;
}

/* Names can hold line ends, and sequences that a terminal would obey. */
static const char *
one_line(const char *text, int length)
{
	StringInfo line = pool_buffer();

	for (const char *at = encoding_printable(text, length); *at != '\0'; at++)
		if (((uint8) *at < ' ' && *at != '\t') || *at == '\x7f')
			appendStringInfo(line, "\\x%02x", *at);
		else
			appendStringInfoChar(line, *at);
	return line->data;
}

static const char *
shown(const char *text)
{
	return one_line(text, strlen(text));
}

static void
append_lines(StringInfo out, const char *indent, const char *text)
{
	while (*text != '\0')
	{
		int length = strcspn(text, "\r\n");

		appendStringInfo(out, "\n%s%s", indent, one_line(text, length));
		text += length;
		text += strspn(text, "\r\n");
	}
}

/* Each row of a statement has its safer steps. Only the last shows them. */
static bool
shows_safer(int index)
{
	const Finding *finding = findings.items[index];
	const Finding *next =
		index + 1 < findings.length ? findings.items[index + 1] : NULL;

	return finding->safer != NULL &&
		   !(next != NULL && is_same_line(finding, next) &&
			 is(next->safer, finding->safer));
}

/* The note, and then an indented line for each further fact. */
static const char *
describe(int index)
{
	const Finding *finding = findings.items[index];
	StringInfo out = pool_buffer();

	appendStringInfoString(out, shown(finding->note));
	if (finding->lock_mode != NULL && finding->table_name != NULL)
	{
		appendStringInfo(out, "\n    lock: %s on %s", finding->lock_mode,
						 shown(finding->table_name));
		if (finding->table_size != NULL)
			appendStringInfo(out, " (%s)", finding->table_size);
		if (db_is_true(finding->rewrites))
			appendStringInfoString(out, ", while it is rewritten");
		else if (db_is_true(finding->scans))
			appendStringInfoString(out, ", while it is scanned");
	}
	if (finding->proposal_id != NULL)
		appendStringInfo(out, "\n    proposal: %s", finding->proposal_id);
	if (shows_safer(index))
	{
		appendStringInfoString(out, "\n    safer, outside a transaction:");
		append_lines(out, "        ", finding->safer);
	}
	return out->data;
}

static const char *
describe_place(Place place)
{
	if (place.file == NULL)
		return cli_program();
	return place.line == 0 ?
			   shown(place.file) :
			   pool_printf("%s:%d", shown(place.file), place.line);
}

static void
print_summary(void)
{
	int unsafe = count_unsafe();

	if (failures.length > 0)
		return;
	printf("%d %s: ", files.length, files.length == 1 ? "file" : "files");
	if (unsafe == 0)
		printf("safe\n");
	else
		printf("%d %s a decision\n", unsafe,
			   unsafe == 1 ? "finding needs" : "findings need");
}

static void
print_text(void)
{
	for (int i = 0; i < findings.length; i++)
	{
		const Finding *finding = findings.items[i];

		printf("%s: %s: %s\n", describe_place(finding->place),
			   verdict_of(finding), describe(i));
	}
	print_summary();
}

/* For a workflow command, in which these and any line end are special. */
static const char *
github_escape(const char *text, const char *special)
{
	StringInfo escaped = pool_buffer();

	for (; *text != '\0'; text++)
		if (strchr("%\r\n", *text) != NULL || strchr(special, *text) != NULL)
			appendStringInfo(escaped, "%%%02X", *text);
		else
			appendStringInfoChar(escaped, *text);
	return escaped->data;
}

static void
print_annotation(const char *level, Place place, const char *title,
				 const char *message)
{
	const char *file = place.file;

	printf("::%s ", level);
	if (file != NULL)
	{
		/* GitHub compares it with the repository's own paths. */
		while (strncmp(file, "./", 2) == 0)
			file += 2;
		printf("file=%s,", github_escape(file, ":,"));
	}
	if (place.line != 0)
		printf("line=%d,", place.line);
	printf("title=%s::%s\n",
		   github_escape(pool_printf("schemaevo: %s", title), ":,"),
		   github_escape(message, ""));
}

static void
print_github(void)
{
	for (int i = 0; i < findings.length; i++)
	{
		const Finding *finding = findings.items[i];
		const char *level = !report_is_safe(finding) ? "error" :
							finding->safer != NULL	 ? "warning" :
													   "notice";

		print_annotation(level, finding->place, verdict_of(finding),
						 describe(i));
	}
	for (int i = 0; i < failures.length; i++)
	{
		const Failure *failure = failures.items[i];

		print_annotation("error", failure->place, "error",
						 failure->hint ? pool_printf("%s\n%s", failure->message,
													 failure->hint) :
										 failure->message);
	}
	print_summary();
}

static void
append_string(StringInfo json, const char *key, const char *value)
{
	appendStringInfo(json, ", \"%s\": ", key);
	encoding_append_json(json, value);
}

static void
append_literal(StringInfo json, const char *key, const char *value)
{
	appendStringInfo(json, ", \"%s\": %s", key, value ? value : "null");
}

static const char *
boolean_literal(const char *value)
{
	return value == NULL ? NULL : db_is_true(value) ? "true" : "false";
}

/* Leaves the object open for more members. */
static void
append_place(StringInfo json, int index, Place place)
{
	appendStringInfo(json, "%s\n  {\"file\": ", index > 0 ? "," : "");
	encoding_append_json(json, place.file);
	append_literal(json, "line",
				   place.line ? pool_printf("%d", place.line) : NULL);
}

static void
append_finding(StringInfo json, int index)
{
	const Finding *finding = findings.items[index];

	append_place(json, index, finding->place);
	append_string(json, "verdict", verdict_of(finding));
	append_literal(json, "safe", report_is_safe(finding) ? "true" : "false");
	append_string(json, "action", finding->action);
	append_string(json, "change_class", finding->change_class);
	append_string(json, "table_name", finding->table_name);
	append_string(json, "column_name", finding->column_name);
	append_string(json, "note", finding->note);
	append_string(json, "lock_mode", finding->lock_mode);
	append_literal(json, "scans", boolean_literal(finding->scans));
	append_literal(json, "rewrites", boolean_literal(finding->rewrites));
	append_literal(json, "table_bytes", finding->table_bytes);
	append_string(json, "safer", finding->safer);
	append_literal(json, "proposal_id", finding->proposal_id);
	appendStringInfoChar(json, '}');
}

static void
print_json(void)
{
	static const char *const results[] = {
		[EXIT_SUCCESS] = "safe",
		[EXIT_NEEDS_DECISION] = "needs_decision",
		[EXIT_ERROR] = "error",
	};
	StringInfo json = pool_buffer();

	appendStringInfo(json, "{\"result\": \"%s\",\n \"files\": [",
					 results[exit_status()]);
	for (int i = 0; i < files.length; i++)
	{
		appendStringInfoString(json, i > 0 ? ", " : "");
		encoding_append_json(json, files.items[i]);
	}
	appendStringInfoString(json, "],\n \"findings\": [");
	for (int i = 0; i < findings.length; i++)
		append_finding(json, i);
	appendStringInfoString(json, "],\n \"errors\": [");
	for (int i = 0; i < failures.length; i++)
	{
		const Failure *failure = failures.items[i];

		append_place(json, i, failure->place);
		append_string(json, "message", failure->message);
		append_string(json, "hint", failure->hint);
		appendStringInfoChar(json, '}');
	}
	printf("%s]}\n", json->data);
}

/* The format that --format means by this name, or NULL. */
const ReportFormat *
report_format_named(const char *name)
{
	static const ReportFormat formats[] = {
		{"text", print_text},
		{"json", print_json},
		{"github", print_github},
	};

	for (int i = 0; i < lengthof(formats); i++)
		if (strcmp(formats[i].name, name) == 0)
			return &formats[i];
	return NULL;
}

/* Notes the next file that is checked. */
void
report_file(const char *file)
{
	vector_append(&files, file);
}

/* Notes a finding, which is copied. Its strings are not. */
void
report_finding(const Finding *finding)
{
	Finding *copy = pool_new(Finding);

	Assert(finding->action != NULL && finding->note != NULL);

	*copy = *finding;
	vector_append(&findings, copy);
}

/*
 * Notes an error, and prints it at once on standard error, whatever the format.
 * The hint can be NULL.
 */
void
report_error(Place place, const char *message, const char *hint)
{
	Failure *failure = pool_new(Failure);
	StringInfo lines = pool_buffer();

	*failure = (Failure){place, message, hint};
	vector_append(&failures, failure);

	append_lines(lines, "", message);
	fprintf(stderr, "%s: error: %s\n", describe_place(place),
			lines->data + (lines->len > 0));
	if (hint != NULL)
		fprintf(stderr, "%s: hint: %s\n", describe_place(place), shown(hint));
}

/* Whether report_error() has been called. */
bool
report_has_errors(void)
{
	return failures.length > 0;
}

/* Prints all that has been noted, and returns the exit status for it. */
int
report_print(const ReportFormat *format)
{
	format->print();
	return exit_status();
}
