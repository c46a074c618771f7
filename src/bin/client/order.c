/*
 * order.c
 *	  The order in which migrations run, as their names give it.
 */
#include "postgres_fe.h"

#include <fnmatch.h>

#include "shared/text.h"
#include "order.h"

#define DIGITS "0123456789"

/* Sorts before anything that a longer version could go on with. */
#define END_OF_VERSION "\x01"

/*
 * The version in a Flyway name of this kind, with dots between its parts, or
 * NULL. "V1_2__add.sql" is of kind 'V', and has version "1.2".
 */
const char *
order_flyway_version(const char *name, char kind)
{
	StringInfo version = pool_buffer();
	const char *at = name + 1;

	if (name[0] != kind)
		return NULL;
	for (int digits; (digits = strspn(at, DIGITS)) > 0; at++)
	{
		appendBinaryStringInfo(version, at, digits);
		at += digits;
		if (strncmp(at, "__", 2) == 0 || pg_strcasecmp(at, ".sql") == 0)
			return version->data;
		if (*at != '.' && *at != '_')
			break;
		appendStringInfoChar(version, '.');
	}
	return NULL;
}

/* Diesel has written its timestamps both with dashes and without. */
static const char *
without_date_dashes(const char *name)
{
	if (fnmatch("[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]-[0-9]*", name, 0) !=
		0)
		return name;
	return pool_printf("%.4s%.2s%.2s%s", name, name + strlen("YYYY-"),
					   name + strlen("YYYY-MM-"), name + strlen("YYYY-MM-DD-"));
}

/*
 * What order_compare() sorts a migration by, given its path.
 * Flyway's versions count across subfolders, and its repeatable files run last.
 */
const char *
order_key(const char *path)
{
	const char *name = text_base_name(path);
	const char *version = order_flyway_version(name, 'V');

	if (version != NULL)
		return pool_printf("a%s" END_OF_VERSION "%s", version, name);
	if (strncmp(name, "R__", 3) == 0)
		return pool_printf("c%s", name);
	return pool_printf("b%.*s%s", (int) (name - path), path,
					   without_date_dashes(name));
}

/* Like strcmp(), but a run of digits counts as a number: 9 is before 10. */
int
order_compare(const char *left, const char *right)
{
	while (*left != '\0' || *right != '\0')
	{
		int length = 1;
		int difference;

		if (strspn(left, DIGITS) > 0 && strspn(right, DIGITS) > 0)
		{
			left += strspn(left, "0");
			right += strspn(right, "0");
			length = strspn(left, DIGITS);
			if ((difference = length - (int) strspn(right, DIGITS)) != 0)
				return difference;
		}
		if ((difference = memcmp(left, right, length)) != 0)
			return difference;
		left += length;
		right += length;
	}
	return 0;
}

/* Whether a migration's name has this version, as its tool would record it. */
bool
order_has_version(const char *name, const char *version)
{
	const char *own = order_flyway_version(name, 'V');

	if (own == NULL)
	{
		name = without_date_dashes(name);
		own = pool_copy(name, strspn(name, DIGITS));
	}
	return own[0] != '\0' && order_compare(own, version) == 0;
}
