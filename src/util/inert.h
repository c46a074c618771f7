/*
 * inert.h
 *	  Work on other people's SQL during which none of their code can run.
 */
#ifndef SCHEMAEVO_INERT_H
#define SCHEMAEVO_INERT_H

extern void inert_check_call(Oid function);
extern void inert_run(void (*work)(void *argument), void *argument);
extern void inert_run_folding(void (*work)(void *argument), void *argument);

#endif /* SCHEMAEVO_INERT_H */
