/*
 * receipt.c
 *	  Keeps the pull request command's outcome where the next agent finds it.
 *
 * The command can't be run twice, so it has to outlive an agent that is killed.
 * It prints to files, as a pipe with no reader would end it at its first word,
 * and a shell around it writes down its exit status.
 */
#include "postgres_fe.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "options.h"
#include "receipt.h"
#include "scratch.h"

#define MAX_READ (16 * 1024)

/* The trap leaves the command its time to clean up after SIGTERM. */
#define WRAPPER \
	"trap : TERM; (eval \"set --; $1\") >\"$2.out\" 2>\"$2.err\"; " \
	"status=$?; echo $status >\"$2.status\"; exit $status"

static char *
stem_of(const Job *job)
{
	return pool_printf("receipt-%s", job->id);
}

/* The end of one of the files. Empty if there is none. */
static StringInfo
read_part(const char *stem, const char *suffix)
{
	FILE *file = fopen(pool_printf("%s.%s", stem, suffix), "r");
	StringInfo bytes = pool_buffer();

	if (file == NULL)
		return bytes;
	enlargeStringInfo(bytes, MAX_READ);
	if (fseek(file, -MAX_READ, SEEK_END) == 0 || fseek(file, 0, SEEK_SET) == 0)
		bytes->len = (int) fread(bytes->data, 1, MAX_READ, file);
	bytes->data[bytes->len] = '\0';
	fclose(file);
	return bytes;
}

static void
read_output(const char *stem, Process *process)
{
	process->output = read_part(stem, "out");
	process->errors = read_part(stem, "err");
}

/*
 * Returns a descriptor to close once the outcome is recorded, or -1. The
 * command inherits it, so the lock lasts while either of the two is alive.
 */
int
receipt_lock(const Job *job)
{
	int lock = open(pool_printf("%s.lock", scratch_path(stem_of(job))),
					O_RDWR | O_CREAT, S_IRUSR | S_IWUSR);

	/* Where locks don't work, a running command is taken for a lost one. */
	if (lock >= 0)
		(void) flock(lock, LOCK_EX | LOCK_NB);
	return lock;
}

/* Like process_run(), for a process from process_shell(). */
void
receipt_run(const Job *job, Process *process)
{
	const char *stem = scratch_path(stem_of(job));
	const char *command = process->arguments.items[--process->arguments.length];

	vector_append(&process->arguments, WRAPPER);
	vector_append(&process->arguments, "sh");
	vector_append(&process->arguments, command);
	vector_append(&process->arguments, stem);
	process->uninterruptible = true;
	if (process_run(process) || process->errors->len == 0)
		read_output(stem, process);
}

/* A command that has passed its time limit is not waited for. */
static bool
is_running(const char *stem)
{
	int lock = open(pool_printf("%s.lock", stem), O_RDONLY);
	struct stat made;
	bool running;

	if (lock < 0)
		return false;
	running = flock(lock, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK &&
			  fstat(lock, &made) == 0 &&
			  time(NULL) - made.st_mtime <= options.time_limit;
	close(lock);
	return running;
}

/* For a job that another agent left. Fills in the process, if it has ended. */
ReceiptState
receipt_find(const Job *job, Process *process)
{
	const char *stem = scratch_path_of_other(job->scratch, stem_of(job));
	bool running = stem != NULL && is_running(stem);
	const char *status = stem ? read_part(stem, "status")->data : "";
	int length = (int) strspn(status, "0123456789");

	if (length == 0 || status[length] != '\n')
		return running ? RECEIPT_AWAITED : RECEIPT_MISSING;
	if (status[0] != '0')
		process->failure =
			pool_printf("exited with status %.*s", length, status);
	read_output(stem, process);
	return RECEIPT_FOUND;
}
