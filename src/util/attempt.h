/*
 * attempt.h
 *	  Work done in a subtransaction, whose error the caller gets as a value.
 */
#ifndef SCHEMAEVO_ATTEMPT_H
#define SCHEMAEVO_ATTEMPT_H

typedef void (*Attempt)(void *argument);
extern ErrorData *attempt_and_keep(Attempt work, void *argument);
extern ErrorData *attempt_and_undo(Attempt work, void *argument);
extern bool attempt_was_interrupted(const ErrorData *error);

#endif /* SCHEMAEVO_ATTEMPT_H */
