/*
 * locking.h
 *	  Takes all of a statement's locks before it starts.
 */
#ifndef SCHEMAEVO_LOCKING_H
#define SCHEMAEVO_LOCKING_H

#include "change/capture.h"

extern bool locking_take(Node *statement, const Capture *capture);

#endif /* SCHEMAEVO_LOCKING_H */
