/*
 * locking.h
 *	  Takes all of a statement's locks before it starts.
 */
#ifndef SCHEMAEVO_LOCKING_H
#define SCHEMAEVO_LOCKING_H

#include "change/capture.h"

extern void locking_take(Node *statement);
extern bool locking_take_captured(const Capture *capture, List **held);

#endif /* SCHEMAEVO_LOCKING_H */
