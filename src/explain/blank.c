/*
 * blank.c
 *	  Blanks out the parts of a script's file that the server never parses.
 *
 * Only the server's scanner knows a psql command from a backslash inside a
 * string. What follows one is not SQL, so the scan starts anew after each.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "util/tokens.h"
#include "explain/blank.h"

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"
#define LINE_ENDS "\r\n"

static char *
blank(char *from, char *to)
{
	for (; from < to; from++)
		if (strchr(LINE_ENDS, *from) == NULL)
			*from = ' ';
	return to;
}

/* Those that send nothing to the server, and don't choose what is sent. */
static bool
is_harmless_command(const char *command)
{
	static const char *const harmless[] = {
		"echo", "qecho", "warn", "set", "unset",	"timing",
		"pset", "x",	 "t",	 "a",	"restrict", "unrestrict",
	};
	size_t length = strcspn(command, " \t\\" LINE_ENDS);

	for (size_t i = 0; i < lengthof(harmless); i++)
		if (strlen(harmless[i]) == length &&
			strncmp(command, harmless[i], length) == 0)
			return true;
	return false;
}

/* A command ends with its line, at the next command, or after "\\". */
static char *
end_of_command(char *command)
{
	char *end = command + strcspn(command, LINE_ENDS);
	char quote = '\0';

	for (char *next = command; next < end; next++)
	{
		if (quote == '\0' && *next == '\\')
			return next[1] == '\\' ? next + 2 : next;
		if (quote == '\0' && strchr("'\"`", *next) != NULL)
			quote = *next;
		else if (quote == '\'' && *next == '\\')
			next++;
		else if (*next == quote)
			quote = '\0';
	}
	return end;
}

/* From the line after the COPY to a line of just "\.", if there is one. */
static void
blank_rows(char *after_copy)
{
	char *rows = after_copy + strcspn(after_copy, LINE_ENDS);

	for (char *end = rows; (end = strstr(end, "\\.")) != NULL; end++)
		if (strchr(LINE_ENDS, end[-1]) != NULL &&
			strcspn(end, LINE_ENDS) == strlen("\\."))
		{
			(void) blank(rows, end + strlen("\\."));
			return;
		}
}

/* Returns where to go on from, or NULL at the end or an *obstacle. */
static char *
blank_next(char *script, const char **obstacle)
{
	TokenStream *stream = token_stream_begin(script);
	Token token;
	int count = 0; /* of the statement's tokens */
	bool is_copy = false;
	bool after_from = false;
	bool has_rows = false;

	while (token_stream_next(stream, &token))
	{
		char *place = script + token.start;

		if (token_is(&token, "\\"))
		{
			if (is_harmless_command(place + 1))
				return blank(place, end_of_command(place + 1));
			*obstacle = place;
			return NULL;
		}
		if (token_is(&token, ";") && has_rows)
		{
			blank_rows(place + 1);
			return place + 1;
		}
		if (count == 0)
		{
			if (strncmp(place, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
				return blank(place, place + strlen(BYTE_ORDER_MARK));
			is_copy = token_is(&token, "copy");
		}
		has_rows |= is_copy && after_from && token_is(&token, "stdin");
		after_from = token_is(&token, "from");
		count = token_is(&token, ";") ? 0 : count + 1;
	}
	return NULL;
}

const char *
blank_non_sql(char *script)
{
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "schemaevo scanner", ALLOCSET_DEFAULT_SIZES);
	MemoryContext old = MemoryContextSwitchTo(scratch);
	const char *obstacle = NULL;

	/* The scanner holds no resources, so its errors need no subtransaction. */
	PG_TRY();
	{
		for (char *next = script; next != NULL;
			 next = blank_next(next, &obstacle))
		{
			CHECK_FOR_INTERRUPTS();
			MemoryContextReset(scratch);
		}
	}
	PG_CATCH();
	{
		if (geterrcode() != ERRCODE_SYNTAX_ERROR &&
			ERRCODE_TO_CATEGORY(geterrcode()) != ERRCODE_DATA_EXCEPTION)
			PG_RE_THROW();
		FlushErrorState();
		obstacle = NULL;
	}
	PG_END_TRY();
	MemoryContextSwitchTo(old);
	MemoryContextDelete(scratch);
	return obstacle;
}
