/*
 * swap_ahead.c
 *	  Looks through the rest of a query string for the end of a swap.
 *
 * Names can't be resolved before their statements' turn, so this goes mostly by
 * how they are spelt. A wrong answer only moves a refusal to the commit, or
 * back.
 */
#include "postgres.h"

#include "commands/defrem.h"
#include "nodes/makefuncs.h"
#include "parser/parser.h"
#include "tcop/pquery.h"
#include "tcop/tcopprot.h"
#include "utils/memutils.h"

#include "util/statement.h"
#include "util/tokens.h"
#include "change/swap.h"

static const char *parsed_string = NULL;
static List *parsed_statements = NIL;

static bool
may_be_in(const RangeVar *name, const char *schema)
{
	return name->schemaname == NULL || strcmp(name->schemaname, schema) == 0;
}

/* Whether a name in a statement that has not run yet could be a table's. */
bool
swap_may_name(const RangeVar *name, const Table *table)
{
	return strcmp(name->relname, table->name) == 0 &&
		   may_be_in(name, table->schema);
}

static bool
rename_gives_name(const RenameStmt *stmt, const Table *table)
{
	if (stmt->renameType == OBJECT_SCHEMA)
		return strcmp(stmt->newname, table->schema) == 0 &&
			   table_find(makeRangeVar(stmt->subname, table->name, -1)) != NULL;
	return stmt->renameType == OBJECT_TABLE &&
		   strcmp(stmt->newname, table->name) == 0 &&
		   may_be_in(stmt->relation, table->schema);
}

/* The tokens of a DO block, which has none unless it is in PL/pgSQL. */
Tokens *
swap_block_tokens(const DoStmt *stmt)
{
	const char *body = "";
	ListCell *cell;

	foreach(cell, stmt->args)
	{
		DefElem *option = lfirst_node(DefElem, cell);

		if (strcmp(option->defname, "as") == 0)
			body = defGetString(option);
		else if (strcmp(defGetString(option), "plpgsql") != 0)
			return tokens_scan("");
	}
	return tokens_scan(body);
}

/* Whether a block has "RENAME TO name" in it. */
static bool
block_gives_name(const DoStmt *stmt, const char *name)
{
	Tokens *tokens = swap_block_tokens(stmt);

	for (int i = 0; i + 2 < tokens->count; i++)
		if (tokens_is(tokens, i, "rename") && tokens_is(tokens, i + 1, "to") &&
			tokens_is_name(tokens, i + 2, name))
			return true;
	return false;
}

/* Whether a raw statement seems to fill the name that a rename frees. */
bool
swap_is_finished_by(const Change *rename, const Node *raw)
{
	const Table *table = rename->table;

	if (IsA(raw, RenameStmt))
		return rename_gives_name((const RenameStmt *) raw, table);
	if (IsA(raw, AlterObjectSchemaStmt))
	{
		const AlterObjectSchemaStmt *stmt = (const AlterObjectSchemaStmt *) raw;

		return stmt->objectType == OBJECT_TABLE &&
			   strcmp(stmt->relation->relname, table->name) == 0 &&
			   strcmp(stmt->newschema, table->schema) == 0;
	}
	if (IsA(raw, DoStmt))
		return block_gives_name((const DoStmt *) raw,
								rename->operation == OP_RENAME_SCHEMA ?
									table->schema :
									table->name);

	/* A script that makes two tables of one name is rebuilding neither. */
	if (table_is_new(table))
		return false;
	if (IsA(raw, CreateStmt))
		return swap_may_name(((const CreateStmt *) raw)->relation, table);
	return IsA(raw, CreateTableAsStmt) &&
		   ((const CreateTableAsStmt *) raw)->objtype == OBJECT_TABLE &&
		   swap_may_name(((const CreateTableAsStmt *) raw)->into->rel, table);
}

static void
forget_parsed(void *argument)
{
	parsed_string = NULL;
}

/*
 * Thousands of statements may look ahead in a client's one string. Its trees
 * last as long as it does.
 */
static List *
parse_once(const char *string)
{
	MemoryContextCallback *callback;
	MemoryContext old;

	if (string != debug_query_string || MessageContext == NULL)
		return raw_parser(string, RAW_PARSE_DEFAULT);
	if (string == parsed_string)
		return parsed_statements;

	old = MemoryContextSwitchTo(MessageContext);
	parsed_statements = raw_parser(string, RAW_PARSE_DEFAULT);
	callback = palloc0(sizeof(MemoryContextCallback));
	callback->func = forget_parsed;
	MemoryContextRegisterResetCallback(MessageContext, callback);
	parsed_string = string;
	MemoryContextSwitchTo(old);
	return parsed_statements;
}

static List *
statements_from(const char *string, int location)
{
	List *statements = NIL;
	ListCell *cell;

	foreach(cell, parse_once(string))
	{
		RawStmt *raw = lfirst_node(RawStmt, cell);

		if (raw->stmt_location < location)
			continue;
		if (IsA(raw->stmt, TransactionStmt))
			break;
		statements = lappend(statements, raw->stmt);
	}
	return statements;
}

/*
 * The raw statements that follow a running one in its query string, up to any
 * transaction control. If it is inside a DO block, that block is among them.
 */
List *
swap_statements_ahead(const Node *statement)
{
	StatementSource source = statement_locate(statement);
	List *ahead = NIL;

	if (source.length > 0)
		ahead = statements_from(source.string, source.location + source.length);
	if (!source.is_top_level && ActivePortal != NULL &&
		list_length(ActivePortal->stmts) == 1)
	{
		Node *top =
			linitial_node(PlannedStmt, ActivePortal->stmts)->utilityStmt;

		if (top != NULL && IsA(top, DoStmt))
			ahead = lappend(ahead, top);
	}
	return ahead;
}
