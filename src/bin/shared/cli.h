/*
 * cli.h
 *	  The options that every program has, and the reading of a command line.
 */
#ifndef SHARED_CLI_H
#define SHARED_CLI_H

#include "getopt_long.h"

typedef enum PasswordPrompt
{
	PROMPT_IF_NEEDED,
	PROMPT_NEVER,
	PROMPT_ALWAYS
} PasswordPrompt;

typedef struct ConnectionOptions
{
	const char *dbname;
	const char *host;
	const char *port;
	const char *username;
	PasswordPrompt prompt;
	int time_limit; /* seconds, for each query and each command */
} ConnectionOptions;

extern ConnectionOptions connection_options;

/* The codes of options that have no letter. */
enum
{
	CLI_OPTION_TIMEOUT = 256,
	CLI_FIRST_OWN_OPTION
};

/* A program's lists for getopt_long() start with these. */
#define CLI_SHORT_OPTIONS "d:h:p:U:wWv"
/* clang-format off */
#define CLI_LONG_OPTIONS \
	{"dbname", required_argument, NULL, 'd'}, \
	{"host", required_argument, NULL, 'h'}, \
	{"port", required_argument, NULL, 'p'}, \
	{"username", required_argument, NULL, 'U'}, \
	{"no-password", no_argument, NULL, 'w'}, \
	{"password", no_argument, NULL, 'W'}, \
	{"verbose", no_argument, NULL, 'v'}, \
	{"timeout", required_argument, NULL, CLI_OPTION_TIMEOUT}
/* clang-format on */

extern void cli_init(const char *argv0);
extern const char *cli_program(void);
extern void cli_answer_questions(int argc, char **argv, const char *name,
								 void (*print_help)(void));
extern void cli_parse(int argc, char **argv, const char *short_options,
					  const struct option *long_options,
					  bool (*set_option)(int option));
extern void cli_refuse_arguments(int argc, char **argv);
extern void cli_exit_with_hint(void) __attribute__((noreturn));

extern int cli_positive_argument(const char *name, int maximum);
extern int cli_seconds_argument(const char *name);
extern const char *cli_text_argument(const char *name);

#endif /* SHARED_CLI_H */
