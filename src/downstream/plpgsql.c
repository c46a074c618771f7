/*
 * plpgsql.c
 *	  Cuts a PL/pgSQL body into the SQL that it holds.
 *
 * PL/pgSQL's own compiler keeps no positions in the body, and can't be given a
 * body that no function has. Its statements end at fixed keywords, so little
 * grammar is needed. What isn't understood becomes a fragment that won't
 * resolve.
 */
#include "postgres.h"

#include "catalog/pg_type.h"

#include "downstream/reading.h"

static Fragment *
add_expressions(Reading *reading, int first, int limit)
{
	return reading_add_fragment(reading, first, limit, "SELECT ");
}

static Variable *
variable_at(Reading *reading, int index)
{
	if (!tokens_is_name(reading->tokens, index, NULL))
		return NULL;
	return variables_find(reading, list_length(reading->variables),
						  reading->tokens->items[index].value);
}

/* Make the fragment's rows go to the target list at these tokens. */
static void
set_target(Reading *reading, Fragment *fragment, int first, int limit)
{
	if (limit == first + 1)
		fragment->fills = variable_at(reading, first);
	else
		add_expressions(reading, first, limit);
}

/* The end of a list of variables and their fields. */
static int
skip_targets(const Tokens *tokens, int index, int limit)
{
	index++;
	while (index < limit && tokens_is(tokens, index, ". ,"))
		index += 2;
	return Min(index, limit);
}

/* EXECUTE command [INTO targets] [USING values] */
static Fragment *
cut_execute(Reading *reading, int first, int limit)
{
	Fragment *fragment = NULL;

	reading->dynamic = true;
	for (int end; first < limit; first = end)
	{
		int start = first + 1 + tokens_is(reading->tokens, first + 1, "strict");

		end = tokens_find(reading->tokens, first + 1, limit, "into using");
		fragment = add_expressions(reading, start, end);
	}
	return fragment;
}

static Fragment *
cut_query(Reading *reading, int first, int limit, OutputNames output_names)
{
	Fragment *fragment;

	if (first < limit && tokens_is(reading->tokens, first, "execute"))
		return cut_execute(reading, first, limit);
	fragment = reading_add_fragment(reading, first, limit, "");
	fragment->output_names = output_names;
	return fragment;
}

static void
cut_sql_statement(Reading *reading, int first, int limit)
{
	const Tokens *tokens = reading->tokens;
	Fragment *fragment = reading_add_fragment(reading, first, limit, "");
	int into = tokens_find(tokens, first, limit, "into");
	int targets;
	int end;

	while (into < limit && tokens_is(tokens, into - 1, "insert merge"))
		into = tokens_find(tokens, into + 1, limit, "into");
	if (tokens_is(tokens, first, "create"))
		fragment->output_names = NAMES_FOR_CLIENT;
	if (into == limit || !tokens_is(tokens, into, "into"))
		return;

	targets = into + 1 + tokens_is(tokens, into + 1, "strict");
	end = skip_targets(tokens, targets, limit);
	memset(fragment->sql + tokens->items[into].start - fragment->shift, ' ',
		   tokens->items[end - 1].end - tokens->items[into].start);
	set_target(reading, fragment, targets, end);
	if (fragment->fills != NULL && fragment->fills->type == RECORDOID)
		fragment->output_names = NAMES_AS_FIELDS;
}

/* A type becomes a query that has it, so that %TYPE counts as a reference. */
static void
declare(Reading *reading, const char *name, int first, int limit)
{
	const Tokens *tokens = reading->tokens;
	int percent = tokens_find(tokens, first, limit, "%");
	Fragment *fragment;

	if (limit == first + 1 && tokens_is(tokens, first, "record"))
	{
		variables_add(reading, name, RECORDOID);
		return;
	}
	if (percent == limit || !tokens_is(tokens, percent + 1, "type"))
		fragment =
			reading_add_fragment(reading, first, percent, "SELECT NULL::");
	else if (percent < first + 3 || variable_at(reading, first) != NULL)
		fragment = add_expressions(reading, first, percent);
	else
	{
		fragment =
			reading_add_fragment(reading, first, percent - 2, "SELECT (NULL::");
		fragment->sql = psprintf("%s).%s", fragment->sql,
								 tokens_text(tokens, percent - 1, percent));
		fragment->limit = percent;
	}
	fragment->declares = variables_add(reading, name, InvalidOid);
}

static void
declare_cursor(Reading *reading, int name, int cursor, int limit)
{
	const Tokens *tokens = reading->tokens;
	int query = tokens_find(tokens, cursor, limit, "for is");
	Fragment *fragment;

	for (int i = cursor + 2, end; i < query - 1; i = end + 1)
	{
		end = tokens_find(tokens, i, query - 1, ",");
		declare(reading, tokens->items[i].value, i + 1, end);
	}
	fragment = cut_query(reading, query + 1, limit, NAMES_FOR_CLIENT);
	fragment->fills =
		variables_add(reading, tokens->items[name].value, REFCURSOROID);
}

static void
cut_declaration(Reading *reading, int first, int limit)
{
	const Tokens *tokens = reading->tokens;
	const char *name = tokens->items[first].value;
	int cursor = tokens_find(tokens, first + 1, limit, "cursor");
	int type = first + 1 + tokens_is(tokens, first + 1, "constant");
	int value = tokens_find(tokens, type, limit, ":= = default");

	if (tokens_is(tokens, first + 1, "alias"))
	{
		Fragment *fragment = add_expressions(reading, first + 3, limit);

		fragment->declares = variables_add(reading, name, InvalidOid);
	}
	else if (cursor < value)
		declare_cursor(reading, first, cursor, limit);
	else
	{
		add_expressions(reading, value + 1, limit);
		declare(reading, name, type,
				tokens_find(tokens, type, value, "collate not"));
	}
}

/* What is between FOR and LOOP. */
static void
cut_for(Reading *reading, int first, int limit)
{
	const Tokens *tokens = reading->tokens;
	int in = tokens_find(tokens, first, limit, "in");
	int from = in + 1 + tokens_is(tokens, in + 1, "reverse");
	int dots = tokens_find(tokens, from, limit, "..");
	Variable *cursor = variable_at(reading, from);

	if (dots < limit)
	{
		int by = tokens_find(tokens, dots, limit, "by");

		add_expressions(reading, from, dots);
		add_expressions(reading, dots + 1, by);
		add_expressions(reading, by + 1, limit);
		variables_add(reading, tokens->items[first].value, INT4OID);
	}
	else if (cursor != NULL && cursor->type == REFCURSOROID)
		variables_add(reading, tokens->items[first].value, RECORDOID);
	else
		set_target(reading, cut_query(reading, from, limit, NAMES_AS_FIELDS),
				   first, in);
}

/* RAISE [level] [format [, values]] [USING option = value, ...] */
static void
cut_raise(Reading *reading, int first, int limit)
{
	const Tokens *tokens = reading->tokens;
	int options = tokens_find(tokens, first, limit, "using");

	add_expressions(reading, tokens_find(tokens, first, options, ",") + 1,
					options);
	for (int i = options + 1, end; i < limit; i = end + 1)
	{
		end = tokens_find(tokens, i, limit, ",");
		add_expressions(reading, i + 2, end);
	}
}

/* The assignment's operator, or "limit" if the statement is none. */
static int
find_assignment(const Tokens *tokens, int first, int limit)
{
	if (!tokens_is(tokens, first + 1, ":= = . ["))
		return limit;
	return tokens_find(tokens, first, limit, ":= =");
}

/* A statement that ends with a semicolon, at "limit". */
static void
cut_simple(Reading *reading, int first, int limit)
{
	const Tokens *tokens = reading->tokens;
	int assignment = find_assignment(tokens, first, limit);

	if (assignment < limit)
	{
		if (assignment > first + 1)
			add_expressions(reading, first, assignment);
		add_expressions(reading, assignment + 1, limit);
	}
	else if (tokens_is(tokens, first, "return") &&
			 tokens_is(tokens, first + 1, "query"))
		cut_query(reading, first + 2, limit, NAMES_UNUSED)->returns_rows = true;
	else if (tokens_is(tokens, first, "return perform assert"))
		add_expressions(
			reading, first + 1 + tokens_is(tokens, first + 1, "next"), limit);
	else if (tokens_is(tokens, first, "exit continue"))
		add_expressions(reading, tokens_find(tokens, first, limit, "when") + 1,
						limit);
	else if (tokens_is(tokens, first, "raise"))
		cut_raise(reading, first, limit);
	else if (tokens_is(tokens, first, "execute"))
		cut_execute(reading, first, limit);
	else if (tokens_is(tokens, first, "open"))
		cut_query(reading, tokens_find(tokens, first, limit, "for") + 1, limit,
				  NAMES_FOR_CLIENT);
	else if (!tokens_is(tokens, first, "end null"))
		cut_sql_statement(reading, first, limit);
}

static void
open_branch(Reading *reading)
{
	Branch *branch = palloc(sizeof(Branch));

	branch->outer = reading->branch;
	reading->branch = branch;
}

static void
close_branch(Reading *reading)
{
	if (reading->branch != NULL)
		reading->branch = reading->branch->outer;
}

/* Returns where the next statement starts. */
static int
cut_statement(Reading *reading, int first)
{
	const Tokens *tokens = reading->tokens;
	int limit;

	if (tokens_is(tokens, first, "end else elsif elseif when exception"))
		close_branch(reading);
	if (tokens_is(tokens, first, "else loop exception"))
		open_branch(reading);
	if (tokens_is(tokens, first, "else loop exception ;"))
		return first + 1;
	if (tokens_is(tokens, first, "case"))
	{
		limit = tokens_find(tokens, first + 1, tokens->count, "when");
		add_expressions(reading, first + 1, limit);
		open_branch(reading);
		return limit;
	}
	if (tokens_is(tokens, first, "if elsif elseif when while for foreach"))
	{
		limit = tokens_find(
			tokens, first + 1, tokens->count,
			tokens_is(tokens, first, "while for foreach") ? "loop" : "then");
		if (tokens_is(tokens, first, "for"))
			cut_for(reading, first + 1, limit);
		else if (tokens_is(tokens, first, "foreach"))
			add_expressions(
				reading, tokens_find(tokens, first, limit, "array") + 1, limit);
		else
			add_expressions(reading, first + 1, limit);
		open_branch(reading);
		return limit + 1;
	}
	limit = tokens_find(tokens, first, tokens->count, ";");
	cut_simple(reading, first, limit);
	return limit + 1;
}

/*
 * Adds the fragments and variables of a PL/pgSQL body, which has been scanned.
 */
void
plpgsql_cut(Reading *reading)
{
	const Tokens *tokens = reading->tokens;
	bool declaring = false;

	Assert(tokens != NULL && reading->fragments == NIL);
	for (int i = 0; i < tokens->count;)
	{
		if (tokens_is(tokens, i, "# <<"))
		{
			/* An option or a label. */
			if (tokens_is(tokens, i + 2, "use_column"))
				reading->precedence = PRECEDENCE_COLUMN;
			else if (tokens_is(tokens, i + 2, "use_variable"))
				reading->precedence = PRECEDENCE_VARIABLE;
			i += 3;
		}
		else if (tokens_is(tokens, i, "declare begin"))
		{
			declaring = tokens_is(tokens, i++, "declare");
			if (!declaring)
				open_branch(reading);
		}
		else if (declaring)
		{
			int limit = tokens_find(tokens, i, tokens->count, ";");

			cut_declaration(reading, i, limit);
			i = limit + 1;
		}
		else
			i = cut_statement(reading, i);
	}
}
