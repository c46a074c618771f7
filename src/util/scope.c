/*
 * scope.c
 *	  The patterns that say which tables a rule or an admin is for.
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
#include "util/scope.h"

PG_FUNCTION_INFO_V1(schemaevo_canonical_scope);
PG_FUNCTION_INFO_V1(schemaevo_scope_is_exact);
PG_FUNCTION_INFO_V1(schemaevo_scope_rank);
PG_FUNCTION_INFO_V1(schemaevo_scopes_overlap);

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

/* Parses a scope as set_policy() takes it. Returns NULL if it is malformed. */
Scope *
scope_try_parse(const char *text)
{
	const char *next = strcmp(text, "*") == 0 ? "*.*" : text;
	Scope *scope = scope_allocate(strlen(next));

	if (parse_name(scope, &next) && *next++ == '.')
	{
		append(scope, SCOPE_DOT);
		if (parse_name(scope, &next) && *next == '\0')
			return scope;
	}
	return NULL;
}

/* The same, but raises an error for a malformed one. */
Scope *
scope_parse(const char *text)
{
	Scope *scope = scope_try_parse(text);

	if (scope != NULL)
		return scope;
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
 * no star can swallow it and still match. Given another pattern in place of the
 * table, it says whether the first matches all that the second does.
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

/*
 * Compares two names of patterns from one end, up to the first star in either.
 */
static bool
ends_agree(const uint16 *a, const uint16 *b, int count, int step)
{
	for (; count > 0 && *a != SCOPE_STAR && *b != SCOPE_STAR;
		 count--, a += step, b += step)
		if (*a != *b)
			return false;
	return true;
}

/* If each has a star, a name can have whatever both need between its ends. */
static bool
names_may_overlap(const uint16 *a, int a_length, const uint16 *b, int b_length)
{
	int shorter = Min(a_length, b_length);

	return ends_agree(a, b, shorter, 1) &&
		   ends_agree(a + a_length - 1, b + b_length - 1, shorter, -1);
}

static int
dot_of(const Scope *scope)
{
	int dot = 0;

	while (scope->elements[dot] != SCOPE_DOT)
		dot++;
	return dot;
}

/*
 * _scopes_overlap(a text, b text) returns boolean: whether some table may match
 * both. Where one has no star in its schema or in its table, it may err
 * towards true.
 */
Datum
schemaevo_scopes_overlap(PG_FUNCTION_ARGS)
{
	Scope *a = scope_parse(text_to_cstring(PG_GETARG_TEXT_PP(0)));
	Scope *b = scope_parse(text_to_cstring(PG_GETARG_TEXT_PP(1)));
	int i = dot_of(a);
	int j = dot_of(b);

	PG_RETURN_BOOL(names_may_overlap(a->elements, i, b->elements, j) &&
				   names_may_overlap(a->elements + i + 1, a->length - i - 1,
									 b->elements + j + 1, b->length - j - 1));
}
