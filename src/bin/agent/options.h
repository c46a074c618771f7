/*
 * options.h
 *	  The command line: the only place that commands come from.
 */
#ifndef AGENT_OPTIONS_H
#define AGENT_OPTIONS_H

/* Beside 0 and 1, as psql has them. */
#define EXIT_BAD_CONNECTION 2
#define EXIT_PATCH_FAILED 3

typedef enum PasswordPrompt
{
	PROMPT_IF_NEEDED,
	PROMPT_NEVER,
	PROMPT_ALWAYS
} PasswordPrompt;

typedef struct Options
{
	const char *dbname;
	const char *host;
	const char *port;
	const char *username;
	PasswordPrompt prompt;

	const char *test_command;
	const char *pr_command;
	const char *patch_command;

	bool once;
	bool dry_run;
	int time_limit; /* seconds, for each step */
	int poll_interval; /* seconds */
	int max_patch_size; /* bytes */
} Options;

extern Options options;

extern void options_parse(int argc, char **argv);

#endif /* AGENT_OPTIONS_H */
