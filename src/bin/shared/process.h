/*
 * process.h
 *	  Child processes, each with a time limit.
 */
#ifndef SHARED_PROCESS_H
#define SHARED_PROCESS_H

#include <signal.h>

#include "shared/pool.h"

typedef struct Process
{
	/* Set by the caller. */
	const char *name; /* for messages */
	Vector arguments; /* the program first */
	Vector environment; /* additions, as NAME=value */
	const char *directory;
	const char *input;
	size_t input_length;
	int time_limit; /* seconds */
	bool is_log; /* gather both streams in "errors", and keep only the end */
	bool uninterruptible; /* a request to stop waits for it */

	/* Set by process_run(). */
	StringInfo output;
	StringInfo errors;
	const char *failure; /* such as "exited with status 2"; NULL on success */
	int exit_status; /* -1 unless it exited by itself */
} Process;

/* Set by SIGINT, SIGTERM and SIGHUP. */
extern volatile sig_atomic_t stop_requested;

extern void process_init(void);
extern Process *process_shell(const char *command, const char *directory);
extern bool process_run(Process *process);

extern int64 process_clock_ms(void);
extern void process_poll(int socket, bool to_write, int64 timeout_ms);
extern bool process_wait_for(int socket, int64 timeout_ms);

#endif /* SHARED_PROCESS_H */
