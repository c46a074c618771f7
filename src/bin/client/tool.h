/*
 * tool.h
 *	  How each migration tool sends a file to the server.
 */
#ifndef CLIENT_TOOL_H
#define CLIENT_TOOL_H

typedef enum ToolName
{
	/* Known by a comment in the file, and tried in this order. */
	TOOL_DBMATE,
	TOOL_GOOSE,
	TOOL_SQL_MIGRATE,
	TOOL_TERN,
	TOOL_ATLAS,
	TOOL_NODE_PG_MIGRATE,
	TOOL_SQLX,

	/* Known by the names of files. */
	TOOL_DIESEL,
	TOOL_DRIZZLE,
	TOOL_FLYWAY,
	TOOL_GOLANG_MIGRATE,
	TOOL_PRISMA,
	TOOL_SQITCH,

	TOOL_UNKNOWN
} ToolName;

/* The transaction that a tool opens. */
typedef enum Transaction
{
	TRANSACTION_ASSUMED, /* probably one for each file */
	TRANSACTION_EITHER, /* that or none, by the tool's version */
	TRANSACTION_NONE,
	TRANSACTION_PER_FILE,
	TRANSACTION_SHARED /* one for all the files */
} Transaction;

/* What becomes of a SET when its file ends. */
typedef enum Settings
{
	SETTINGS_EITHER,
	SETTINGS_KEPT,
	SETTINGS_RESET
} Settings;

/* The comments that a tool obeys. A line can be more than one. */
typedef enum Marker
{
	MARKER_UP,
	MARKER_DOWN,
	MARKER_BLOCK_BEGIN, /* of statements that are sent as one query string */
	MARKER_BLOCK_END,
	MARKER_NO_TRANSACTION,
	MARKER_COUNT
} Marker;

typedef struct Tool
{
	Transaction transaction;
	Settings settings;
	ToolName name; /* set by tool_of() */
	bool sends_one_string; /* for a whole file or section */
	bool has_sections; /* each up marker begins a migration of its own */
	bool ignores_case; /* in markers */
	const char *markers[MARKER_COUNT]; /* regular expressions, or NULL */
} Tool;

extern Tool tool_of(ToolName name, const char *path, const char *text);
extern bool tool_marks(ToolName name, Marker marker, const char *line);

#endif /* CLIENT_TOOL_H */
