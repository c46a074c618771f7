/*
 * commands.h
 *	  The commands of the program schemaevo.
 */
#ifndef CLIENT_COMMANDS_H
#define CLIENT_COMMANDS_H

/* Beside 0. A script must be able to tell these two apart. */
#define EXIT_NEEDS_DECISION 1
#define EXIT_ERROR 2

/*
 * Each takes the arguments that follow its name, and returns the exit status.
 * An exit() from within one counts as EXIT_ERROR.
 */
extern int check_main(int argc, char **argv);
extern int watch_main(int argc, char **argv);

extern void check_print_help(void);
extern void watch_print_help(void);

#endif /* CLIENT_COMMANDS_H */
