/*
 * attempt.h
 *	  Work done in a subtransaction, whose error the caller gets as a value.
 */
#ifndef SCHEMAEVO_ATTEMPT_H
#define SCHEMAEVO_ATTEMPT_H

typedef void (*Attempt)(void *argument);

/*
 * Both return the error that the work raised, or NULL; a cancellation is raised
 * again. The work allocates in the caller's memory context. The first rolls it
 * back only if it fails, and the second always.
 */
extern ErrorData *attempt_and_keep(Attempt work, void *argument);
extern ErrorData *attempt_and_undo(Attempt work, void *argument);

#endif /* SCHEMAEVO_ATTEMPT_H */
