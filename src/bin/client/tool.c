/*
 * tool.c
 *	  How each migration tool sends a file to the server.
 *
 * A down marker must match nothing that its tool would take for a mere comment,
 * or it would hide statements that run.
 */
#include "postgres_fe.h"

#include <regex.h>

#include "common/logging.h"

#include "shared/pool.h"
#include "shared/text.h"
#include "source.h"
#include "tool.h"

#define GAP "[ \t]*"
#define DBMATE "^--" GAP "migrate:"
#define GOOSE(words) "^--" GAP "\\+goose[ \t]+" words GAP "$"
#define SQL_MIGRATE(words) ("^-- \\+migrate " GAP words "([ \t]|$)")
#define NODE(word) "^" GAP "--[- \t]*" word "[ \t]+migration"

/* clang-format off */
static const Tool tools[] = {
	[TOOL_DBMATE] = {
		TRANSACTION_PER_FILE, SETTINGS_KEPT,
		.sends_one_string = true, .has_sections = true, .markers = {
		[MARKER_UP] = DBMATE "up([ \t]|$)",
		[MARKER_DOWN] = DBMATE "down([ \t]+[^ \t]+)?" GAP "$",
		[MARKER_NO_TRANSACTION] = DBMATE "up.*[ \t]transaction:false([ \t]|$)"}},
	[TOOL_GOOSE] = {
		TRANSACTION_PER_FILE, .ignores_case = true, .markers = {
		[MARKER_UP] = GOOSE("up"),
		[MARKER_DOWN] = GOOSE("down"),
		[MARKER_BLOCK_BEGIN] = GOOSE("statementbegin"),
		[MARKER_BLOCK_END] = GOOSE("statementend"),
		[MARKER_NO_TRANSACTION] = GOOSE("no transaction")}},
	[TOOL_SQL_MIGRATE] = {
		TRANSACTION_PER_FILE, .markers = {
		[MARKER_UP] = SQL_MIGRATE("Up"),
		[MARKER_DOWN] = SQL_MIGRATE("Down"),
		[MARKER_BLOCK_BEGIN] = SQL_MIGRATE("StatementBegin"),
		[MARKER_BLOCK_END] = SQL_MIGRATE("StatementEnd"),
		[MARKER_NO_TRANSACTION] = SQL_MIGRATE("Up.*[ \t]notransaction")}},
	[TOOL_TERN] = {
		TRANSACTION_PER_FILE, SETTINGS_RESET, .markers = {
		[MARKER_DOWN] = "^[ \t]*---- create above / drop below ----",
		[MARKER_NO_TRANSACTION] = "^---- tern: disable-tx ----$"}},
	[TOOL_ATLAS] = {.markers = {
		[MARKER_NO_TRANSACTION] = "^--" GAP "atlas:txmode +none" GAP "$"}},
	[TOOL_NODE_PG_MIGRATE] = {
		TRANSACTION_SHARED, SETTINGS_KEPT,
		.sends_one_string = true, .ignores_case = true, .markers = {
		[MARKER_UP] = NODE("up"),
		[MARKER_DOWN] = NODE("down"),
		[MARKER_NO_TRANSACTION] = "^--" GAP "no" GAP "transaction" GAP "$"}},
	[TOOL_SQLX] = {
		TRANSACTION_PER_FILE, SETTINGS_KEPT,
		.sends_one_string = true, .markers = {
		[MARKER_NO_TRANSACTION] = "^-- no-transaction"}},
	[TOOL_DIESEL] = {TRANSACTION_PER_FILE, SETTINGS_KEPT, .sends_one_string = true},
	[TOOL_DRIZZLE] = {TRANSACTION_SHARED, SETTINGS_KEPT},
	/* It leaves out the transaction if a file's statements can't have one. */
	[TOOL_FLYWAY] = {TRANSACTION_ASSUMED},
	[TOOL_GOLANG_MIGRATE] = {TRANSACTION_NONE, SETTINGS_KEPT, .sends_one_string = true},
	/* One string up to version 7.3, and since then a statement at a time. */
	[TOOL_PRISMA] = {TRANSACTION_EITHER, SETTINGS_KEPT},
	[TOOL_SQITCH] = {TRANSACTION_NONE, SETTINGS_RESET},
	[TOOL_UNKNOWN] = {TRANSACTION_ASSUMED},
};
/* clang-format on */

/* Whether a line, with or without its end, is this marker to the tool. */
bool
tool_marks(ToolName name, Marker marker, const char *line)
{
	static regex_t compiled[lengthof(tools)][MARKER_COUNT];
	static bool is_compiled[lengthof(tools)][MARKER_COUNT];
	const Tool *tool = &tools[name];
	const char *pattern = tool->markers[marker];
	size_t mark = pool_mark();
	bool matches;

	if (pattern == NULL || strncmp(line + strspn(line, " \t"), "--", 2) != 0)
		return false;
	if (!is_compiled[name][marker] &&
		regcomp(&compiled[name][marker], pattern,
				REG_EXTENDED | REG_NOSUB |
					(tool->ignores_case ? REG_ICASE : 0)) != 0)
		pg_fatal("could not compile regular expression \"%s\"", pattern);
	is_compiled[name][marker] = true;
	matches = regexec(&compiled[name][marker],
					  pool_copy(line, strcspn(line, "\r\n")), 0, NULL, 0) == 0;
	pool_release(mark);
	return matches;
}

static bool
has_marker(ToolName name, Marker marker, const char *text)
{
	size_t mark = pool_mark();
	const char *line;
	bool found = false;

	while (!found && tools[name].markers[marker] != NULL &&
		   (line = source_next_line(&text)) != NULL)
		found = tool_marks(name, marker, line);
	pool_release(mark);
	return found;
}

/* A tool that has an up marker obeys no other without it. */
static bool
is_written_for(ToolName name, const char *path, const char *text)
{
	size_t digits = strspn(text_base_name(path), "0123456789");

	/* Its markers read like prose, so it takes one of its timestamps too. */
	if (name == TOOL_NODE_PG_MIGRATE && digits != 13 && digits != 17)
		return false;
	if (tools[name].markers[MARKER_UP] != NULL)
		return has_marker(name, MARKER_UP, text);
	return has_marker(name, MARKER_DOWN, text) ||
		   has_marker(name, MARKER_NO_TRANSACTION, text);
}

/*
 * How a file with this text is run. "name" is what the names of files say.
 * Only if that is TOOL_UNKNOWN can its comments tell the tool.
 */
Tool
tool_of(ToolName name, const char *path, const char *text)
{
	Tool tool;

	for (int i = 0; name == TOOL_UNKNOWN && i < TOOL_UNKNOWN; i++)
		if (is_written_for(i, path, text))
			name = i;
	tool = tools[name];
	tool.name = name;
	if (!tool.has_sections && has_marker(name, MARKER_NO_TRANSACTION, text))
		tool.transaction = TRANSACTION_NONE;
	return tool;
}
