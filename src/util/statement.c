/*
 * statement.c
 *	  Where the statement that an event trigger fires for came from.
 *
 * The text is for people to read and for apply() to run. No verdict uses it.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "miscadmin.h"
#include "parser/parser.h"
#include "parser/scansup.h"
#include "tcop/pquery.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/rls.h"

#include "util/compat.h"
#include "util/statement.h"

static IntoClause *
into_clause(const Node *raw)
{
	const SelectStmt *select = (const SelectStmt *) raw;

	if (IsA(raw, CreateTableAsStmt))
		return ((const CreateTableAsStmt *) raw)->into;
	if (!IsA(raw, SelectStmt))
		return NULL;
	while (select->op != SETOP_NONE)
		select = select->larg;
	return select->intoClause;
}

/*
 * Whether a running statement came from this raw parse tree. CREATE TABLE AS
 * has been analyzed by the time that we see it, so only its target is compared.
 */
bool
statement_is_source_of(const Node *raw, const Node *statement)
{
	if (IsA(statement, CreateTableAsStmt))
		return into_clause(raw) != NULL &&
			   equal(into_clause(raw)->rel, into_clause(statement)->rel);
	return equal(raw, statement);
}

/*
 * Event triggers are not given the query string, and a ProcessUtility hook
 * would miss the statement that loads the library. But whoever runs a nested
 * statement adds its string to any error that has a cursor position. So raise
 * one and catch it. No resource is held in between, hence no subtransaction.
 */
static char *
nested_string(void)
{
	MemoryContext context = CurrentMemoryContext;
	char *string = NULL;

	PG_TRY();
	{
		ereport(ERROR, errmsg_internal("locating a statement"), errposition(1));
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(context);
		string = CopyErrorData()->internalquery;
		FlushErrorState();
	}
	PG_END_TRY();
	return string;
}

static bool
has_several_statements(const char *string)
{
	const char *semicolon = strchr(string, ';');

	return semicolon != NULL &&
		   semicolon[strspn(semicolon, "; \t\r\n")] != '\0';
}

/*
 * Find the text of a running statement. Call it before editing the parse tree.
 */
StatementSource
statement_locate(const Node *statement)
{
	StatementSource source = {.string = debug_query_string};
	char *nested;
	List *parsed;
	ListCell *cell;

	if (ActivePortal != NULL && list_length(ActivePortal->stmts) == 1)
	{
		PlannedStmt *top = linitial_node(PlannedStmt, ActivePortal->stmts);

		source.string = ActivePortal->sourceText;
		source.location = Max(top->stmt_location, 0);
		source.length = top->stmt_len;
		source.is_top_level = equal(top->utilityStmt, statement);
	}
	if (source.string == NULL)
		source.string = "";
	if (source.is_top_level || (nested = nested_string()) == NULL)
		return source;

	source = (StatementSource){.string = nested};
	parsed = has_several_statements(nested) ?
				 raw_parser(nested, RAW_PARSE_DEFAULT) :
				 NIL;
	foreach(cell, parsed)
	{
		RawStmt *raw = lfirst(cell);

		if (statement_is_source_of(raw->stmt, statement))
		{
			source.location = raw->stmt_location;
			source.length = raw->stmt_len;
			break;
		}
	}
	return source;
}

/*
 * One statement of a string, without the blanks and semicolons around it. A
 * length of 0 means the rest of the string.
 */
char *
statement_text(const char *string, int location, int length)
{
	const char *start = string + location;
	const char *end = start + (length > 0 ? (size_t) length : strlen(start));

	while (start < end && scanner_isspace(*start))
		start++;
	while (end > start && (scanner_isspace(end[-1]) || end[-1] == ';'))
		end--;
	return pnstrdup(start, end - start);
}

/* The same, for the location of a Query or a plan, which may be unknown. */
char *
statement_text_of_query(const char *string, int location, int length)
{
	return location < 0 ? statement_text(string, 0, 0) :
						  statement_text(string, location, length);
}

/* The query inside a raw PREPARE, EXPLAIN or the like; or else the statement.
 */
Node *
statement_inner_query(Node *raw)
{
	Node *inner = NULL;

	if (IsA(raw, PrepareStmt))
		inner = ((PrepareStmt *) raw)->query;
	else if (IsA(raw, ExplainStmt))
		inner = ((ExplainStmt *) raw)->query;
	else if (IsA(raw, CopyStmt))
		inner = ((CopyStmt *) raw)->query;
	else if (IsA(raw, CreateTableAsStmt))
		inner = ((CreateTableAsStmt *) raw)->query;
	return inner ? statement_inner_query(inner) : raw;
}

/*
 * Parse a located statement again. Returns its raw tree, or NULL if there is
 * none.
 */
Node *
statement_reparse(const StatementSource *source)
{
	List *parsed = raw_parser(source->string, RAW_PARSE_DEFAULT);
	ListCell *cell;

	foreach(cell, parsed)
		if (lfirst_node(RawStmt, cell)->stmt_location >= source->location)
			return lfirst_node(RawStmt, cell)->stmt;
	return NULL;
}

/* Whether the settings are those that every dump begins with. */
bool
statement_has_dump_settings(void)
{
	return !check_function_bodies && !row_security &&
		   namespace_search_path[0] == '\0';
}

/*
 * Whether a dump is being restored, going by its settings. They count only in
 * the session of a superuser, who could as well turn the gate off, and not in
 * another role's stored SQL that it runs.
 */
bool
statement_is_from_restore(void)
{
	return statement_has_dump_settings() && !InSecurityRestrictedOperation() &&
		   superuser_arg(GetAuthenticatedUserId());
}
