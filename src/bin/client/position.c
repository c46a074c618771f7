/*
 * position.c
 *	  How far watch has got in the record, and the file that keeps that.
 */
#include "postgres_fe.h"

#include <fcntl.h>
#include <sys/file.h>

#include "common/file_perm.h"
#include "common/file_utils.h"
#include "common/logging.h"

#include "shared/pool.h"
#include "position.h"

#define HEADER "schemaevo watch 1\n"
#define TRAILER "end\n"

/* Adds a range of transactions to wait for. */
void
position_add_stragglers(Position *position, Stragglers stragglers)
{
	position->stragglers = pg_realloc(
		position->stragglers, (position->count + 1) * sizeof(Stragglers));
	position->stragglers[position->count++] = stragglers;
}

/*
 * Notes that an event is delivered. Those of one poll must come in the order of
 * their ids, so that the position is true after each.
 */
void
position_advance(Position *position, Bookmark event)
{
	if (event.id > position->newest.id)
		position->newest = event;
	for (int i = 0; i < position->count; i++)
	{
		Stragglers *stragglers = &position->stragglers[i];

		if (stragglers->have_ended)
			stragglers->after_id = Max(stragglers->after_id, event.id);
	}
}

/* Call this once all the events of a poll are delivered. */
void
position_forget_ended(Position *position)
{
	int kept = 0;

	for (int i = 0; i < position->count; i++)
		if (!position->stragglers[i].have_ended)
			position->stragglers[kept++] = position->stragglers[i];
	position->count = kept;
}

/* Whether the line is the word, and then exactly "count" numbers. */
static bool
read_numbers(const char *line, const char *word, int64 *numbers, int count)
{
	if (strncmp(line, word, strlen(word)) != 0)
		return false;
	line += strlen(word);
	for (int i = 0; i < count; i++)
	{
		char *end;

		errno = 0;
		numbers[i] = strtoll(line, &end, 10);
		if (end == line || errno != 0)
			return false;
		line = end;
	}
	return strcmp(line, "\n") == 0;
}

static bool
read_position(Position *position, FILE *file)
{
	char line[128];
	int64 numbers[3];

	if (fgets(line, sizeof(line), file) == NULL || strcmp(line, HEADER) != 0)
		return false;
	while (fgets(line, sizeof(line), file) != NULL)
	{
		if (read_numbers(line, "database", numbers, 2))
			position->database = (DatabaseId){numbers[0], numbers[1]};
		else if (read_numbers(line, "newest", numbers, 2))
			position->newest = (Bookmark){numbers[0], numbers[1]};
		else if (read_numbers(line, "before_rewind", numbers, 2))
			position->before_rewind = (Bookmark){numbers[0], numbers[1]};
		else if (read_numbers(line, "stragglers", numbers, 3))
			position_add_stragglers(
				position, (Stragglers){numbers[0], numbers[1], numbers[2]});
		else
			return strcmp(line, TRAILER) == 0;
	}
	return false;
}

/*
 * Keeps other programs from a state file until this one ends, or exits. The
 * lock is on a file beside it, since each save replaces the file itself.
 */
void
position_lock(const char *path)
{
	const char *lock = pool_printf("%s.lock", path);
	int fd = open(lock, O_RDWR | O_CREAT | O_CLOEXEC, PG_FILE_MODE_GROUP);

	if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0)
		return;
	if (errno == EWOULDBLOCK)
		pg_fatal("state file \"%s\" is in use by another watch", path);
	pg_fatal("could not lock file \"%s\": %m", lock);
}

/*
 * Fills an empty position from a file, and returns false if there is none.
 * Exits if it can't be read: to start anew would skip events.
 */
bool
position_load(Position *position, const char *path)
{
	FILE *file = fopen(path, "r");

	if (file == NULL && errno == ENOENT)
		return false;
	if (file == NULL)
		pg_fatal("could not open file \"%s\": %m", path);
	if (!read_position(position, file))
		pg_fatal("\"%s\" is not a state file of schemaevo watch", path);
	fclose(file);
	return true;
}

/* Replaces the file in one step, which survives a crash. Exits on failure. */
void
position_save(const Position *position, const char *path)
{
	const char *temporary = pool_printf("%s.new", path);
	FILE *file = fopen(temporary, "w");

	if (file == NULL)
		pg_fatal("could not create file \"%s\": %m", temporary);
	fprintf(file, HEADER "database %lld %lld\n",
			(long long) position->database.cluster,
			(long long) position->database.name);
	fprintf(file, "newest %lld %lld\nbefore_rewind %lld %lld\n",
			(long long) position->newest.id, (long long) position->newest.time,
			(long long) position->before_rewind.id,
			(long long) position->before_rewind.time);
	for (int i = 0; i < position->count; i++)
		fprintf(file, "stragglers %lld %lld %lld\n",
				(long long) position->stragglers[i].first,
				(long long) position->stragglers[i].last,
				(long long) position->stragglers[i].after_id);
	fputs(TRAILER, file);
	if (ferror(file) || fclose(file) != 0)
		pg_fatal("could not write file \"%s\": %m", temporary);
	if (durable_rename(temporary, path) != 0)
		exit(EXIT_FAILURE);
}
