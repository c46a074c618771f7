/*
 * options.c
 *	  The command line: the only place that commands come from.
 */
#include "postgres_fe.h"

#include <limits.h>

#include "common/logging.h"
#include "fe_utils/option_utils.h"
#include "getopt_long.h"

#include "options.h"

Options options = {
	.time_limit = 600,
	.poll_interval = 60,
	.max_patch_size = 65536,
};

static const char *progname;

enum
{
	OPTION_ONCE = 1,
	OPTION_TEST_COMMAND,
	OPTION_PR_COMMAND,
	OPTION_PATCH_COMMAND,
	OPTION_TIMEOUT,
	OPTION_POLL_INTERVAL,
	OPTION_MAX_PATCH_SIZE
};

static const struct option long_options[] = {
	{"dbname", required_argument, NULL, 'd'},
	{"host", required_argument, NULL, 'h'},
	{"port", required_argument, NULL, 'p'},
	{"username", required_argument, NULL, 'U'},
	{"no-password", no_argument, NULL, 'w'},
	{"password", no_argument, NULL, 'W'},
	{"dry-run", no_argument, NULL, 'n'},
	{"verbose", no_argument, NULL, 'v'},
	{"once", no_argument, NULL, OPTION_ONCE},
	{"test-command", required_argument, NULL, OPTION_TEST_COMMAND},
	{"pr-command", required_argument, NULL, OPTION_PR_COMMAND},
	{"patch-command", required_argument, NULL, OPTION_PATCH_COMMAND},
	{"timeout", required_argument, NULL, OPTION_TIMEOUT},
	{"poll-interval", required_argument, NULL, OPTION_POLL_INTERVAL},
	{"max-patch-size", required_argument, NULL, OPTION_MAX_PATCH_SIZE},
	{NULL, 0, NULL, 0},
};

static void
print_help(void)
{
	printf(
		"%s turns schema changes into tested pull requests.\n"
		"\n"
		"Usage:\n"
		"  %s [OPTION]... --test-command=CMD --pr-command=CMD\n"
		"\n"
		"Commands, each run by the shell in a checkout:\n"
		"      --test-command=CMD      test a patch; if it fails, nothing is pushed\n"
		"      --pr-command=CMD        open a pull request, given SCHEMAEVO_TITLE,\n"
		"                              SCHEMAEVO_BRANCH and SCHEMAEVO_BODY\n"
		"      --patch-command=CMD     patch what no rule can, given JSON on its input\n"
		"\n"
		"Options:\n"
		"      --once                  do the work that is waiting, then exit\n"
		"  -n, --dry-run               patch, test and print; push and record nothing\n"
		"      --timeout=SECS          time limit for each step (default: %d)\n"
		"      --poll-interval=SECS    how often to look for changes and merges\n"
		"                              without being notified (default: %d)\n"
		"      --max-patch-size=BYTES  largest diff to accept from the patch command\n"
		"                              (default: %d)\n"
		"  -v, --verbose               also report each file and each git command\n"
		"  -V, --version               output version information, then exit\n"
		"  -?, --help                  show this help, then exit\n"
		"\n"
		"Connection options:\n"
		"  -d, --dbname=CONNINFO       database name or connection string\n"
		"  -h, --host=HOSTNAME         database server host or socket directory\n"
		"  -p, --port=PORT             database server port\n"
		"  -U, --username=USERNAME     user name to connect as\n"
		"  -w, --no-password           never prompt for password\n"
		"  -W, --password              force password prompt\n",
		progname, progname, options.time_limit, options.poll_interval,
		options.max_patch_size);
}

static void
exit_with_hint(void)
{
	pg_log_error_hint("Try \"%s --help\" for more information.", progname);
	exit(EXIT_FAILURE);
}

static int
positive_argument(const char *name, int maximum)
{
	int value;

	if (!option_parse_int(optarg, name, 1, maximum, &value))
		exit(EXIT_FAILURE);
	return value;
}

/* An unset shell variable must not become a test that always passes. */
static const char *
command_argument(const char *name)
{
	if (optarg[strspn(optarg, " \t\r\n")] == '\0')
		pg_fatal("%s must not be empty", name);
	return optarg;
}

static bool
set_option(int option)
{
	switch (option)
	{
		case 'd':
			options.dbname = optarg;
			break;
		case 'h':
			options.host = optarg;
			break;
		case 'p':
			options.port = optarg;
			break;
		case 'U':
			options.username = optarg;
			break;
		case 'w':
			options.prompt = PROMPT_NEVER;
			break;
		case 'W':
			options.prompt = PROMPT_ALWAYS;
			break;
		case 'n':
			options.dry_run = true;
			break;
		case 'v':
			pg_logging_increase_verbosity();
			break;
		case OPTION_ONCE:
			options.once = true;
			break;
		case OPTION_TEST_COMMAND:
			options.test_command = command_argument("--test-command");
			break;
		case OPTION_PR_COMMAND:
			options.pr_command = command_argument("--pr-command");
			break;
		case OPTION_PATCH_COMMAND:
			options.patch_command = command_argument("--patch-command");
			break;
		case OPTION_TIMEOUT:
			options.time_limit = positive_argument("--timeout", INT_MAX / 1000);
			break;
		case OPTION_POLL_INTERVAL:
			options.poll_interval =
				positive_argument("--poll-interval", INT_MAX / 1000);
			break;
		case OPTION_MAX_PATCH_SIZE:
			options.max_patch_size =
				positive_argument("--max-patch-size", INT_MAX);
			break;
		default:
			return false;
	}
	return true;
}

/*
 * Sets "options" from the command line. Exits after --help or --version, and on
 * a bad or missing option.
 */
void
options_parse(int argc, char **argv)
{
	int option;

	progname = get_progname(argv[0]);
	if (argc > 1 &&
		(strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-?") == 0))
	{
		print_help();
		exit(EXIT_SUCCESS);
	}
	if (argc > 1 &&
		(strcmp(argv[1], "--version") == 0 || strcmp(argv[1], "-V") == 0))
	{
		puts("schemaevo-agent " SCHEMAEVO_VERSION " (PostgreSQL " PG_VERSION
			 ")");
		exit(EXIT_SUCCESS);
	}

	while ((option = getopt_long(argc, argv, "d:h:p:U:wWnv", long_options,
								 NULL)) != -1)
		if (!set_option(option))
			exit_with_hint();

	if (optind < argc)
	{
		pg_log_error("too many command-line arguments (first is \"%s\")",
					 argv[optind]);
		exit_with_hint();
	}
	if (options.dry_run)
		options.once = true;
	else if (options.test_command == NULL || options.pr_command == NULL)
	{
		pg_log_error("option %s is required",
					 options.test_command ? "--pr-command" : "--test-command");
		exit_with_hint();
	}
}
