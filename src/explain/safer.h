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

extern SaferHistory *safer_begin(void);
extern char *safer_steps(SaferHistory *history,
						 const ScriptStatement *statement,
						 Prediction prediction);

#endif /* SCHEMAEVO_SAFER_H */
