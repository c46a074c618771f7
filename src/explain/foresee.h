/*
 * foresee.h
 *	  The gate's verdict on one statement of a script, from the sketch.
 */
#ifndef SCHEMAEVO_FORESEE_H
#define SCHEMAEVO_FORESEE_H

#include "change/capture.h"

/* Why what the statement does cannot be known without running it, or NULL. */
extern const char *foresee_obstacle(Node *statement);

/* The capture, with its changes judged. It may have a failure. */
extern Capture *foresee(Node *statement, Oid role);

#endif /* SCHEMAEVO_FORESEE_H */
