/*
 * cli.c
 *	  The options that every program has, and the reading of a command line.
 */
#include "postgres_fe.h"

#include <limits.h>

#include "common/logging.h"
#include "fe_utils/option_utils.h"

#include "shared/cli.h"

ConnectionOptions connection_options = {.time_limit = 600};

static const char *progname;

/* Prepares for messages. Call it first of all. */
void
cli_init(const char *argv0)
{
	pg_logging_init(argv0);
	progname = get_progname(argv0);
}

/* The name by which the program was called. */
const char *
cli_program(void)
{
	return progname;
}

/*
 * Exits after answering --help or --version, if that is the first argument.
 * "print_help" ends amid its list of options, and the common ones follow.
 */
void
cli_answer_questions(int argc, char **argv, const char *name,
					 void (*print_help)(void))
{
	if (argc < 2)
		return;
	if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-?") == 0)
	{
		print_help();
		printf(
			"  -V, --version               output version information, then exit\n"
			"  -?, --help                  show this help, then exit\n"
			"\n"
			"Connection options:\n"
			"  -d, --dbname=CONNINFO       database name or connection string\n"
			"  -h, --host=HOSTNAME         database server host or socket directory\n"
			"  -p, --port=PORT             database server port\n"
			"  -U, --username=USERNAME     user name to connect as\n"
			"  -w, --no-password           never prompt for password\n"
			"  -W, --password              force password prompt\n");
		exit(EXIT_SUCCESS);
	}
	if (strcmp(argv[1], "--version") == 0 || strcmp(argv[1], "-V") == 0)
	{
		printf("%s %s (PostgreSQL %s)\n", name, SCHEMAEVO_VERSION, PG_VERSION);
		exit(EXIT_SUCCESS);
	}
}

static bool
set_common_option(int option)
{
	switch (option)
	{
		case 'd':
			connection_options.dbname = optarg;
			break;
		case 'h':
			connection_options.host = optarg;
			break;
		case 'p':
			connection_options.port = optarg;
			break;
		case 'U':
			connection_options.username = optarg;
			break;
		case 'w':
			connection_options.prompt = PROMPT_NEVER;
			break;
		case 'W':
			connection_options.prompt = PROMPT_ALWAYS;
			break;
		case 'v':
			pg_logging_increase_verbosity();
			break;
		case CLI_OPTION_TIMEOUT:
			connection_options.time_limit = cli_seconds_argument("--timeout");
			break;
		default:
			return false;
	}
	return true;
}

/*
 * Reads the options, and leaves optind at the first other argument. Those that
 * are not common go to "set_option", which returns whether it knows them. Exits
 * on a bad one.
 */
void
cli_parse(int argc, char **argv, const char *short_options,
		  const struct option *long_options, bool (*set_option)(int option))
{
	int option;

	while ((option = getopt_long(argc, argv, short_options, long_options,
								 NULL)) != -1)
		if (!set_common_option(option) && !set_option(option))
			cli_exit_with_hint();
}

/* Exits if cli_parse() has left any arguments. */
void
cli_refuse_arguments(int argc, char **argv)
{
	if (optind < argc)
	{
		pg_log_error("too many command-line arguments (first is \"%s\")",
					 argv[optind]);
		cli_exit_with_hint();
	}
}

/* Exits after a mistake on the command line has been reported. */
void
cli_exit_with_hint(void)
{
	pg_log_error_hint("Try \"%s --help\" for more information.", progname);
	exit(EXIT_FAILURE);
}

/* The present option's argument as a number from 1 up. Exits if it is none. */
int
cli_positive_argument(const char *name, int maximum)
{
	int value;

	if (!option_parse_int(optarg, name, 1, maximum, &value))
		exit(EXIT_FAILURE);
	return value;
}

/* Likewise, for seconds that must also fit an int as milliseconds. */
int
cli_seconds_argument(const char *name)
{
	return cli_positive_argument(name, INT_MAX / 1000);
}

/*
 * The present option's argument. Exits if it is blank: an unset shell variable
 * must not become a command that always succeeds.
 */
const char *
cli_text_argument(const char *name)
{
	if (optarg[strspn(optarg, " \t\r\n")] == '\0')
		pg_fatal("%s must not be empty", name);
	return optarg;
}
