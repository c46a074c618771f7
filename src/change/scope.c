/*
 * scope.c
 *	  The patterns that say which tables a rule is for.
 *
 * As in psql's patterns, letters outside double quotes fold to lower case, and
 * a star inside them is only a star.
 */
#include "postgres.h"

#include <ctype.h>

#include "fmgr.h"
#include "lib/stringinfo.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"

#include "util/names.h"
#include "change/scope.h"

PG_FUNCTION_INFO_V1(schemaevo_canonical_scope);
PG_FUNCTION_INFO_V1(schemaevo_scope_is_exact);
PG_FUNCTION_INFO_V1(schemaevo_scope_rank);

static Scope *
scope_allocate(size_t elements)
{
	return palloc0(offsetof(Scope, elements) + sizeof(uint16) * elements);
}

static void
append(Scope *scope, int element)
{
	if (element != SCOPE_STAR && scope->prefix == scope->length)
		scope->prefix++;
	scope->elements[scope->length++] = (uint16) element;
}

static void
append_character(Scope *scope, const char **text, bool fold)
{
	for (int bytes = pg_mblen(*text); bytes > 0; bytes--)
	{
		unsigned char byte = (unsigned char) *(*text)++;

		append(scope, fold ? pg_ascii_tolower(byte) : byte);
	}
	scope->literals++;
}

static bool
is_name_character(char c, bool first)
{
	return IS_HIGHBIT_SET(c) || isalpha((unsigned char) c) || c == '_' ||
		   (!first && (isdigit((unsigned char) c) || c == '$'));
}

/* Reads a name, up to whatever cannot be part of it. */
static bool
parse_name(Scope *scope, const char **text)
{
	int start = scope->length;
	int stars = 0;
	bool quoted = false;

	while (**text != '\0')
	{
		if (**text == '"' && !(quoted && (*text)[1] == '"'))
		{
			quoted = !quoted;
			(*text)++;
		}
		else if (quoted)
		{
			*text += **text == '"';
			append_character(scope, text, false);
		}
		else if (**text == '*')
		{
			if (scope->length == start ||
				scope->elements[scope->length - 1] != SCOPE_STAR)
			{
				append(scope, SCOPE_STAR);
				stars++;
			}
			(*text)++;
		}
		else if (is_name_character(**text, scope->length == start))
			append_character(scope, text, true);
		else
			break;
	}
	return !quoted && scope->length > start &&
		   scope->length - start - stars < NAMEDATALEN;
}

/*
 * Parses a scope as set_policy() takes it. Raises an error if it is malformed.
 */
Scope *
scope_parse(const char *text)
{
	const char *next = strcmp(text, "*") == 0 ? "*.*" : text;
	Scope *scope = scope_allocate(strlen(next));

	if (parse_name(scope, &next) && *next++ == '.')
	{
		append(scope, SCOPE_DOT);
		if (parse_name(scope, &next) && *next == '\0')
			return scope;
	}
	ereport(
		ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		errmsg("malformed scope \"%s\"", text),
		errhint(
			"Valid scopes are *, schema.* and schema.table. Names are quoted as in SQL, and * can stand inside one, as in app.events_p*."));
}

/* A table's unquoted names, in the form that patterns are matched against. */
Scope *
scope_of_table(const char *schema, const char *table)
{
	Scope *scope = scope_allocate(strlen(schema) + 1 + strlen(table));

	while (*schema != '\0')
		append(scope, (unsigned char) *schema++);
	append(scope, SCOPE_DOT);
	while (*table != '\0')
		append(scope, (unsigned char) *table++);
	return scope;
}

/*
 * Whether a pattern matches a scope_of_table(). Both have exactly one dot, so
 * no star can swallow it and still match.
 */
bool
scope_matches(const Scope *pattern, const Scope *table)
{
	int p = 0;
	int t = 0;
	int after_star = -1;
	int swallowed = 0;

	while (t < table->length)
	{
		if (p < pattern->length && pattern->elements[p] == SCOPE_STAR)
		{
			after_star = ++p;
			swallowed = t;
		}
		else if (p < pattern->length &&
				 pattern->elements[p] == table->elements[t])
		{
			p++;
			t++;
		}
		else if (after_star >= 0)
		{
			p = after_star;
			t = ++swallowed;
		}
		else
			return false;
	}
	return p == pattern->length ||
		   (p == pattern->length - 1 && pattern->elements[p] == SCOPE_STAR);
}

/* Whether a scope has no star, and so names one table. */
bool
scope_is_exact(const Scope *scope)
{
	return scope->prefix == scope->length;
}

/*
 * Of the scopes that match a table, the one with the highest rank applies: an
 * exact one, or else the one with the most characters that are not stars.
 */
int
scope_rank(const Scope *scope)
{
	return scope_is_exact(scope) ? PG_INT32_MAX : scope->literals;
}

/* Whether the part after the dot is a star alone. */
bool
scope_is_schema_wide(const Scope *scope)
{
	return scope->elements[scope->length - 1] == SCOPE_STAR &&
		   scope->elements[scope->length - 2] == SCOPE_DOT;
}

/* _canonical_scope(scope text) returns text */
Datum
schemaevo_canonical_scope(PG_FUNCTION_ARGS)
{
	Scope *scope = scope_parse(text_to_cstring(PG_GETARG_TEXT_PP(0)));
	StringInfoData result;
	StringInfoData run;

	if (scope->literals == 0)
		PG_RETURN_TEXT_P(cstring_to_text("*"));

	initStringInfo(&result);
	initStringInfo(&run);
	for (int i = 0; i <= scope->length; i++)
	{
		int element = i < scope->length ? scope->elements[i] : SCOPE_DOT;

		if (element < SCOPE_DOT)
		{
			appendStringInfoChar(&run, (char) element);
			continue;
		}
		if (run.len > 0)
			appendStringInfoString(&result, names_quote(run.data));
		resetStringInfo(&run);
		if (i < scope->length)
			appendStringInfoChar(&result, element == SCOPE_DOT ? '.' : '*');
	}
	PG_RETURN_TEXT_P(cstring_to_text(result.data));
}

/* scope_is_exact(scope text) returns boolean */
Datum
schemaevo_scope_is_exact(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(
		scope_is_exact(scope_parse(text_to_cstring(PG_GETARG_TEXT_PP(0)))));
}

/* _scope_rank(scope text, table_name text) returns integer */
Datum
schemaevo_scope_rank(PG_FUNCTION_ARGS)
{
	Scope *scope = scope_parse(text_to_cstring(PG_GETARG_TEXT_PP(0)));

	/* A stored name is spelt as an exact scope is. */
	if (!scope_matches(scope,
					   scope_parse(text_to_cstring(PG_GETARG_TEXT_PP(1)))))
		PG_RETURN_NULL();
	PG_RETURN_INT32(scope_rank(scope));
}
