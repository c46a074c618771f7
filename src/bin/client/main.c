/*
 * main.c
 *	  schemaevo: picks the command.
 */
#include "postgres_fe.h"

#include <unistd.h>

#include "common/logging.h"

#include "shared/cli.h"
#include "shared/db.h"
#include "commands.h"

typedef struct Command
{
	const char *name;
	int (*run)(int argc, char **argv);
	void (*print_help)(void);
} Command;

static const Command commands[] = {
	{"check", check_main, check_print_help},
	{"watch", watch_main, watch_print_help},
};

static bool has_returned = false;

static void
print_help(void)
{
	const char *program = cli_program();

	printf("%s checks migrations, and reports schema changes.\n"
		   "\n"
		   "Usage:\n"
		   "  %s check [OPTION]... FILE|FOLDER...\n"
		   "  %s watch [OPTION]...\n"
		   "\n"
		   "\"%s COMMAND --help\" lists the options of a command.\n"
		   "\n"
		   "Options:\n",
		   program, program, program, program);
}

/*
 * PostgreSQL's libraries exit with status 1 on any failure, which here would
 * mean that a migration needs a decision.
 */
static void
exit_as_error(void)
{
	if (has_returned)
		return;
	fflush(NULL);
	_exit(EXIT_ERROR);
}

static const Command *
find_command(const char *name)
{
	for (int i = 0; i < lengthof(commands); i++)
		if (strcmp(commands[i].name, name) == 0)
			return &commands[i];
	return NULL;
}

/* Runs a command. docs/client.md lists the exit statuses. */
int
main(int argc, char **argv)
{
	const Command *command = argc > 1 ? find_command(argv[1]) : NULL;
	int status;

	cli_init(argv[0]);
	if (command != NULL)
	{
		/* getopt_long() takes the name for its messages from the first. */
		argv[1] = argv[0];
		argv++;
		argc--;
	}
	cli_answer_questions(argc, argv, "schemaevo",
						 command ? command->print_help : print_help);
	if (atexit(exit_as_error) != 0)
		return EXIT_ERROR;
	if (command == NULL)
	{
		if (argc > 1)
			pg_log_error("\"%s\" is not a command", argv[1]);
		else
			pg_log_error("no command given");
		cli_exit_with_hint();
	}

	status = command->run(argc, argv);
	db_close();
	if (fflush(stdout) != 0 || ferror(stdout))
		pg_fatal("could not write to standard output: %m");
	has_returned = true;
	return status;
}
