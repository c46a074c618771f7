/*
 * process.c
 *	  Child processes, each with a time limit.
 *
 * Each child leads a session of its own. So it has no terminal to ask for a
 * password on, and all that it started can be ended with it.
 */
#include "postgres_fe.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "common/logging.h"

#include "shared/process.h"

#define MAX_OUTPUT (256 * 1024 * 1024)
#define MAX_LOG (32 * 1024)

/* How long a child has to clean up after SIGTERM. */
#define GRACE_MS 2000

volatile sig_atomic_t stop_requested = false;

/* Signals write here, so that one that comes just before poll() is not lost. */
static int wakeup[2] = {-1, -1};

static void
handle_signal(int signal_number)
{
	int saved_errno = errno;
	ssize_t written pg_attribute_unused();

	if (signal_number != SIGCHLD)
		stop_requested = true;
	written = write(wakeup[1], "", 1);
	errno = saved_errno;
}

static void
make_pipe(int ends[2])
{
	if (pipe(ends) != 0 || fcntl(ends[0], F_SETFD, FD_CLOEXEC) != 0 ||
		fcntl(ends[1], F_SETFD, FD_CLOEXEC) != 0)
		pg_fatal("could not create pipe: %m");
}

static void
set_nonblocking(int fd)
{
	if (fcntl(fd, F_SETFL, O_NONBLOCK) != 0)
		pg_fatal("could not set pipe to nonblocking mode: %m");
}

/*
 * Installs the signal handlers, which set stop_requested and end any wait. Call
 * it once, before process_run().
 */
void
process_init(void)
{
	struct sigaction hangup;

	Assert(wakeup[0] < 0);

	make_pipe(wakeup);
	set_nonblocking(wakeup[0]);
	set_nonblocking(wakeup[1]);
	pqsignal(SIGINT, handle_signal);
	pqsignal(SIGTERM, handle_signal);
	/* Children have no terminal, so nothing else would end them. Mind nohup. */
	if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN)
		pqsignal(SIGHUP, handle_signal);
	pqsignal(SIGCHLD, handle_signal);
	pqsignal(SIGPIPE, SIG_IGN);
}

/* Milliseconds on a clock that never goes back, from an arbitrary start. */
int64
process_clock_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (int64) now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* Like poll(), but any signal ends it. The first entry is filled in here. */
static void
poll_or_wake(struct pollfd *fds, int count, int64 timeout_ms)
{
	char discard[64];

	fds[0] = (struct pollfd){.fd = wakeup[0], .events = POLLIN};
	if (poll(fds, count, Max(0, Min(timeout_ms, INT_MAX))) < 0 &&
		errno != EINTR)
		pg_fatal("%s() failed: %m", "poll");
	while (read(wakeup[0], discard, sizeof(discard)) > 0)
		continue;
}

/*
 * Waits until the socket can be read, or with "to_write" written, or any signal
 * comes, or the time is up.
 */
void
process_poll(int socket, bool to_write, int64 timeout_ms)
{
	struct pollfd fds[2] = {
		[1] = {.fd = socket, .events = POLLIN | (to_write ? POLLOUT : 0)}};

	poll_or_wake(fds, lengthof(fds), timeout_ms);
}

/*
 * Waits until the socket can be read, a stop is requested or the time is up,
 * and returns whether it can be read. With a socket of -1, this only sleeps.
 */
bool
process_wait_for(int socket, int64 timeout_ms)
{
	int64 deadline = process_clock_ms() + timeout_ms;
	struct pollfd fds[2] = {[1] = {.fd = socket, .events = POLLIN}};

	while (!stop_requested && fds[1].revents == 0 &&
		   process_clock_ms() < deadline)
		poll_or_wake(fds, lengthof(fds), deadline - process_clock_ms());
	return fds[1].revents != 0;
}

/*
 * Prepares a command for /bin/sh, to run in "directory" or, if that is NULL, in
 * the program's. The command must be a constant or come from the command line,
 * and never text from the database or a repository.
 */
Process *
process_shell(const char *command, const char *directory)
{
	Process *process = pool_new(Process);

	vector_append(&process->arguments, "/bin/sh");
	vector_append(&process->arguments, "-c");
	vector_append(&process->arguments, command);
	process->directory = directory;
	return process;
}

static void
become_child(Process *process, int in, int out, int err)
{
	char **argv = (char **) process->arguments.items;

	setsid();
	pqsignal(SIGPIPE, SIG_DFL);
	if (dup2(in, STDIN_FILENO) >= 0 && dup2(out, STDOUT_FILENO) >= 0 &&
		dup2(err, STDERR_FILENO) >= 0 &&
		(process->directory == NULL || chdir(process->directory) == 0))
	{
		for (int i = 0; i < process->environment.length; i++)
			putenv(process->environment.items[i]);
		execvp(argv[0], argv);
	}
	fprintf(stderr, "could not execute \"%s\": %s\n", argv[0], strerror(errno));
	fflush(stderr);
	_exit(127);
}

static void
close_entry(struct pollfd *entry)
{
	if (entry->fd >= 0)
		close(entry->fd);
	entry->fd = -1;
}

/* One read, so that a child that never stops writing still meets its limit. */
static bool
read_some(struct pollfd *entry, StringInfo buffer)
{
	char chunk[65536];
	ssize_t count;

	if (entry->fd < 0)
		return false;
	count = read(entry->fd, chunk, sizeof(chunk));
	if (count > 0)
		appendBinaryStringInfo(buffer, chunk, count);
	else if (count == 0 || (errno != EAGAIN && errno != EINTR))
		close_entry(entry);
	return count > 0;
}

static void
write_some(struct pollfd *entry, const Process *process, size_t *sent)
{
	ssize_t count = 0;

	if (entry->fd < 0)
		return;
	if (*sent < process->input_length)
		count = write(entry->fd, process->input + *sent,
					  process->input_length - *sent);
	if (count > 0)
		*sent += count;
	if (*sent == process->input_length ||
		(count < 0 && errno != EAGAIN && errno != EINTR))
		close_entry(entry);
}

/* The end of a log is what says why it failed. */
static void
keep_end(StringInfo log)
{
	static const char cut[] = "[...]\n";

	if (log->len <= MAX_LOG)
		return;
	memmove(log->data, log->data + log->len - MAX_LOG, MAX_LOG + 1);
	memcpy(log->data, cut, strlen(cut));
	log->len = MAX_LOG;
}

/* Leaves it unreaped, so that its id cannot go to another process group. */
static bool
has_ended(pid_t pid)
{
	siginfo_t info = {0};

	if (waitid(P_PID, pid, &info, WEXITED | WNOHANG | WNOWAIT) != 0)
		pg_fatal("could not wait for child process: %m");
	return info.si_pid != 0;
}

/* Ends the child and whatever it left running, and returns its status. */
static int
reap(pid_t pid)
{
	int64 deadline = process_clock_ms() + GRACE_MS;
	struct pollfd fds[1];
	int status;

	kill(-pid, SIGTERM);
	while (!has_ended(pid) && process_clock_ms() < deadline)
		poll_or_wake(fds, lengthof(fds), deadline - process_clock_ms());
	kill(-pid, SIGKILL);
	kill(pid, SIGKILL); /* in case it has not reached setsid() */
	while (waitpid(pid, &status, 0) < 0)
		if (errno != EINTR)
			pg_fatal("could not wait for child process: %m");
	return status;
}

/* Feeds and reads the child until it ends, or says why it has to be ended. */
static const char *
exchange_with_child(Process *process, pid_t pid, struct pollfd fds[4])
{
	int64 deadline = process_clock_ms() + (int64) process->time_limit * 1000;
	size_t sent = 0;

	for (;;)
	{
		/* Asked first: all that an ended child wrote is in the pipes. */
		bool ended = has_ended(pid);
		bool more;

		write_some(&fds[1], process, &sent);
		more = read_some(&fds[2], process->output);
		more |= read_some(&fds[3], process->errors);
		keep_end(process->errors);

		if (ended && !more)
			return NULL;
		if (process->output->len > MAX_OUTPUT)
			return "printed too much";
		if (stop_requested && !process->uninterruptible)
			return "was interrupted";
		if (process_clock_ms() >= deadline)
			return pool_printf("passed its time limit of %d s",
							   process->time_limit);
		if (!more)
			poll_or_wake(fds, 4, deadline - process_clock_ms());
	}
}

/*
 * Runs a process to its end, or its time limit, and ends all that it started.
 * Sets its results, and returns whether it exited with status 0. A Process can
 * be run only once.
 */
bool
process_run(Process *process)
{
	int in[2], out[2], err[2];
	struct pollfd fds[4];
	pid_t pid;
	int status;

	Assert(wakeup[0] >= 0);
	Assert(process->arguments.length > 0 && process->time_limit > 0);
	Assert(process->output == NULL);

	process->output = pool_buffer();
	process->errors = pool_buffer();
	vector_append(&process->arguments, NULL);
	make_pipe(in);
	make_pipe(out);
	make_pipe(err);

	fflush(NULL);
	pid = fork();
	if (pid < 0)
		pg_fatal("could not create child process: %m");
	if (pid == 0)
		become_child(process, in[0], process->is_log ? err[1] : out[1], err[1]);
	close(in[0]);
	close(out[1]);
	close(err[1]);

	fds[1] = (struct pollfd){.fd = in[1], .events = POLLOUT};
	fds[2] = (struct pollfd){.fd = out[0], .events = POLLIN};
	fds[3] = (struct pollfd){.fd = err[0], .events = POLLIN};
	for (int i = 1; i < lengthof(fds); i++)
		set_nonblocking(fds[i].fd);
	process->failure = exchange_with_child(process, pid, fds);
	for (int i = 1; i < lengthof(fds); i++)
		close_entry(&fds[i]);

	status = reap(pid);
	process->exit_status = -1;
	if (process->failure != NULL)
		return false;
	if (!WIFEXITED(status))
		process->failure =
			pool_printf("was terminated by signal %d", WTERMSIG(status));
	else if ((process->exit_status = WEXITSTATUS(status)) != 0)
		process->failure =
			pool_printf("exited with status %d", process->exit_status);
	return process->failure == NULL;
}
