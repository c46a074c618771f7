/*
 * syntax.c
 *	  What the scanner or the grammar alone can tell about SQL text.
 */
#include "postgres.h"

#include "fmgr.h"
#include "lib/stringinfo.h"
#include "nodes/nodeFuncs.h"
#include "parser/parser.h"
#include "utils/builtins.h"
#include "utils/varlena.h"

#include "util/tokens.h"

PG_FUNCTION_INFO_V1(schemaevo_first_word);
PG_FUNCTION_INFO_V1(schemaevo_selects_from);
PG_FUNCTION_INFO_V1(schemaevo_path_for);

/*
 * _first_word(sql) returns the keyword that a statement starts with, after any
 * comments and in lower case, or '' if it starts with something else.
 */
Datum
schemaevo_first_word(PG_FUNCTION_ARGS)
{
	TokenStream *stream =
		token_stream_begin(text_to_cstring(PG_GETARG_TEXT_PP(0)));
	Token token;

	(void) token_stream_next(stream, &token);
	PG_RETURN_TEXT_P(
		cstring_to_text(token.kind == TOKEN_WORD ? token.value : ""));
}

static bool
has_unqualified_relation(Node *node, void *name)
{
	if (node == NULL)
		return false;
	if (IsA(node, RangeVar))
		return ((RangeVar *) node)->schemaname == NULL &&
			   strcmp(((RangeVar *) node)->relname, name) == 0;
	return raw_expression_tree_walker(node, has_unqualified_relation, name);
}

/*
 * _selects_from(sql, name) returns whether the text is a single SELECT that
 * reads a relation by that name, without a schema. Raises any syntax error.
 */
Datum
schemaevo_selects_from(PG_FUNCTION_ARGS)
{
	List *parsed =
		raw_parser(text_to_cstring(PG_GETARG_TEXT_PP(0)), RAW_PARSE_DEFAULT);
	Node *statement;

	if (list_length(parsed) != 1)
		PG_RETURN_BOOL(false);
	statement = linitial_node(RawStmt, parsed)->stmt;
	PG_RETURN_BOOL(IsA(statement, SelectStmt) &&
				   has_unqualified_relation(
					   statement, text_to_cstring(PG_GETARG_TEXT_PP(1))));
}

/*
 * _path_for(search_path, role_name) returns the path with the role's name in
 * place of "$user", and with pg_temp at its end. A null path is an empty one.
 */
Datum
schemaevo_path_for(PG_FUNCTION_ARGS)
{
	const char *path =
		PG_ARGISNULL(0) ? "" : text_to_cstring(PG_GETARG_TEXT_PP(0));
	const char *role =
		PG_ARGISNULL(1) ? NULL : text_to_cstring(PG_GETARG_TEXT_PP(1));
	StringInfoData result;
	List *schemas;
	ListCell *cell;

	if (!SplitIdentifierString(pstrdup(path), ',', &schemas))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("invalid search path \"%s\"", path),
				errdetail("List syntax is invalid."));
	initStringInfo(&result);
	foreach(cell, schemas)
	{
		const char *schema =
			strcmp(lfirst(cell), "$user") == 0 ? role : lfirst(cell);

		if (schema != NULL)
			appendStringInfo(&result, "%s, ", quote_identifier(schema));
	}
	appendStringInfoString(&result, "pg_temp");
	PG_RETURN_TEXT_P(cstring_to_text(result.data));
}
