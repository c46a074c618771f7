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
} Prediction;

extern Prediction predict(Node *statement);

#endif /* SCHEMAEVO_PREDICT_H */
