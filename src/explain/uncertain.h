/*
 * uncertain.h
 *	  Tracks what a script may have changed in ways that were not simulated.
 *
 * A statement such as a DO block makes some names uncertain, or all of them. A
 * later statement that reads a table or type of such a name has no sure
 * verdict, and makes uncertain whatever it changes in its turn. Each
 * uncertainty is traced to a line of the script, which the user is told.
 */
#ifndef SCHEMAEVO_UNCERTAIN_H
#define SCHEMAEVO_UNCERTAIN_H

extern void uncertain_begin_script(void);
extern void uncertain_begin_statement(int line);
extern void uncertain_end_statement(void);
extern int uncertain_line(void);

/* What the current statement may have done. */
extern void uncertain_add_name(const char *name);
extern void uncertain_add_dependencies(void);
extern void uncertain_add_everything(void);
extern void uncertain_note_change(const char *name);

/* What the current statement relies on. */
extern void uncertain_check_name(const char *name);
extern void uncertain_check_dependencies(void);
extern void uncertain_rely_on(int line);
extern int uncertain_cause(void);
extern void uncertain_doubt_verdict(int line);
extern int uncertain_doubt(void);
extern int uncertain_apart(void (*work)(void *), void *argument);
extern bool uncertain_any_name(void);

#endif /* SCHEMAEVO_UNCERTAIN_H */
