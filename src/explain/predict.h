/*
 * predict.h
 *	  The gate's verdict on one statement of a script, from the sketch.
 */
#ifndef SCHEMAEVO_PREDICT_H
#define SCHEMAEVO_PREDICT_H

#include "change/capture.h"

typedef struct Prediction
{
	Capture *capture; /* with its changes judged; it may have a failure */

	/* A line whose unseen effects could make this wrong, or 0. */
	int uncertain_since;
	int footprint_uncertain_since; /* the same, for its locks and scans */
} Prediction;

extern Prediction predict(Node *statement);

#endif /* SCHEMAEVO_PREDICT_H */
