/*
 * safer.h
 *	  Steps that give a statement's result, and block the application less.
 */
#ifndef SCHEMAEVO_SAFER_H
#define SCHEMAEVO_SAFER_H

#include "explain/predict.h"
#include "explain/script.h"

/* What a script has done that bears on the steps, and is not in the sketch. */
typedef struct SaferHistory SaferHistory;

/* Writes the statement that gives a new column's old rows its default. */
typedef char *(*BackfillWriter)(const char *table, const char *column);

extern void safer_register_backfill(BackfillWriter writer);
extern SaferHistory *safer_begin(void);
extern char *safer_steps(SaferHistory *history,
						 const ScriptStatement *statement,
						 Prediction prediction);

#endif /* SCHEMAEVO_SAFER_H */
