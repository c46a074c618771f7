/*
 * hold.h
 *	  Refusing a statement, and filing the proposal that outlives it.
 */
#ifndef SCHEMAEVO_HOLD_H
#define SCHEMAEVO_HOLD_H

#include "change/capture.h"

/* How a statement came; only one that stood alone can be run by apply(). */
#define ORIGIN_ALONE "alone"
#define ORIGIN_TRANSACTION "transaction"
#define ORIGIN_SCRIPT "script"

/* Counts the objects that depend on what a change would alter. */
typedef int64 (*AffectedCounter)(const Change *change);

extern void hold_register_counter(AffectedCounter counter);

extern char *hold_request(const Capture *capture, const char *statement,
						  const char *origin);
extern void hold_refuse(const Capture *capture, const char *statement,
						const char *origin);

/* worker.c */
extern char *worker_file(const char *request, int64 *proposal_id);

#endif /* SCHEMAEVO_HOLD_H */
