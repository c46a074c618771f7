/*
 * sqitch.c
 *	  Reads the plan of a sqitch project.
 *
 * The plan has the order of its changes. Their scripts are run by psql, so only
 * a script's own BEGIN makes a transaction.
 */
#include "postgres_fe.h"

#include "shared/text.h"
#include "layout.h"
#include "source.h"
#include "sqitch.h"

#define BLANKS " \t\r\n"

static const char *
plan_in(const char *folder)
{
	const char *plan = pool_printf("%s/sqitch.plan", folder);

	return source_exists(plan) ? plan : NULL;
}

/* The names of the changes and of the tags, which start with "@", in order. */
static Vector
read_plan(const char *plan)
{
	const char *text = source_read(plan);
	Vector entries = {0};
	char *line;

	while (text != NULL && (line = source_next_line(&text)) != NULL)
	{
		line += strspn(line, BLANKS "+");
		line[strcspn(line, BLANKS)] = '\0';
		if (line[0] != '\0' && strchr("%#-", line[0]) == NULL)
			vector_append(&entries, line);
	}
	return entries;
}

/*
 * A change that is reworked later keeps its script under the name of a tag that
 * lies in between.
 */
static const char *
script_name(const Vector *entries, int index, const char *scripts)
{
	const char *change = entries->items[index];
	const char *tagged = NULL;

	for (int i = index + 1; i < entries->length; i++)
	{
		const char *entry = entries->items[i];

		if (strcmp(entry, change) == 0)
			return tagged ? tagged : change;
		if (entry[0] == '@' && tagged == NULL &&
			source_exists(pool_printf("%s/%s%s.sql", scripts, change, entry)))
			tagged = pool_printf("%s%s", change, entry);
	}
	return change;
}

/* The absolute path of the folder beside a plan that a path is or lies in. */
static const char *
scripts_around(const char *path)
{
	char *absolute = make_absolute_path(path);
	const char *scripts = NULL;
	char *slash;

	while (absolute != NULL && scripts == NULL &&
		   (slash = strrchr(absolute, '/')) != NULL)
	{
		*slash = '\0';
		if (plan_in(absolute) != NULL)
			scripts = pool_printf("%s/%s", absolute, slash + 1);
	}
	free(absolute);
	return scripts;
}

/*
 * The name of the folder beside a plan that a path is or lies in, such as
 * "deploy" or "revert". NULL if there is none.
 */
const char *
sqitch_script_kind(const char *path)
{
	const char *scripts = scripts_around(path);

	return scripts ? text_base_name(scripts) : NULL;
}

/* What sorts a deploy script as in its plan. One that is not there is last. */
const char *
sqitch_key(const char *path)
{
	char *absolute = make_absolute_path(path);
	const char *key = "unplanned";
	Vector planned = {0};

	(void) sqitch_add_planned(&planned, scripts_around(path));
	for (int i = 0; absolute != NULL && i < planned.length; i++)
	{
		const Migration *migration = planned.items[i];

		if (strcmp(migration->path, absolute) == 0)
			key = migration->key;
	}
	free(absolute);
	return key;
}

/*
 * If the folder is a sqitch project or its "deploy" folder, appends the planned
 * Migrations and returns true.
 */
bool
sqitch_add_planned(Vector *migrations, const char *folder)
{
	const char *plan = plan_in(folder);
	const char *scripts = pool_printf("%s/deploy", folder);
	const char *kind = sqitch_script_kind(folder);
	Vector entries;

	if (plan == NULL && kind != NULL && strcmp(kind, "deploy") == 0)
	{
		plan = plan_in(pool_printf("%s/..", folder));
		scripts = folder;
	}
	if (plan == NULL)
		return false;

	entries = read_plan(plan);
	for (int i = 0; i < entries.length; i++)
		if (*(const char *) entries.items[i] != '@')
		{
			Migration *migration = pool_new(Migration);

			migration->name = script_name(&entries, i, scripts);
			migration->path =
				pool_printf("%s/%s.sql", scripts, migration->name);
			migration->key = pool_printf("%d", i);
			migration->tool = TOOL_SQITCH;
			vector_append(migrations, migration);
		}
	return true;
}
