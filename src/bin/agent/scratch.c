/*
 * scratch.c
 *	  The agent's private folder, which goes when it exits.
 */
#include "postgres_fe.h"

#include <sys/stat.h>
#include <unistd.h>

#include "common/logging.h"

#include "options.h"
#include "path.h"
#include "process.h"
#include "scratch.h"

static char *scratch = NULL;

/* Commands may leave folders that even their owner can't write to. */
void
scratch_remove(const char *path)
{
	Process *process =
		process_shell("rm -rf -- \"$0\" || "
					  "{ chmod -R u+rwx -- \"$0\"; rm -rf -- \"$0\"; }",
					  NULL);

	if (access(path, F_OK) != 0)
		return;
	vector_append(&process->arguments, path);
	process->time_limit = options.time_limit;
	process->uninterruptible = true;
	if (!process_run(process))
		pg_log_warning("could not remove directory \"%s\"", path);
}

static void
remove_scratch(void)
{
	scratch_remove(scratch);
}

void
scratch_init(void)
{
	const char *parent = getenv("TMPDIR");

	parent = parent && parent[0] ? parent : "/tmp";
	scratch = make_absolute_path(pool_printf("%s/schemaevo-XXXXXX", parent));
	if (scratch == NULL || mkdtemp(scratch) == NULL)
		pg_fatal("could not create a directory in \"%s\": %m", parent);
	atexit(remove_scratch);
}

/* For what serves more than one job. */
char *
scratch_lasting_path(const char *name)
{
	return pool_printf("%s/%s", scratch, name);
}

/* In a folder that lasts until scratch_clear_job(). */
char *
scratch_path(const char *name)
{
	if (mkdir(pool_printf("%s/job", scratch), S_IRWXU) != 0 && errno != EEXIST)
		pg_fatal("could not create a directory in \"%s\": %m", scratch);
	return pool_printf("%s/job/%s", scratch, name);
}

const char *
scratch_name(void)
{
	return path_base_name(scratch);
}

/*
 * scratch_path() of the agent with that scratch_name(). NULL unless its
 * folder is beside this one's, and of the same account.
 */
char *
scratch_path_of_other(const char *other, const char *name)
{
	const char *folder;
	struct stat found;

	if (other == NULL || other[0] == '.' || strchr(other, '/') != NULL)
		return NULL;
	folder = pool_printf("%s/../%s", scratch, other);
	if (lstat(folder, &found) != 0 || !S_ISDIR(found.st_mode) ||
		found.st_uid != geteuid())
		return NULL;
	return pool_printf("%s/job/%s", folder, name);
}

void
scratch_clear_job(void)
{
	scratch_remove(pool_printf("%s/job", scratch));
}
