/*
 * ahead.h
 *	  Looking through a query string for the statements that will be refused.
 */
#ifndef SCHEMAEVO_AHEAD_H
#define SCHEMAEVO_AHEAD_H

#include "nodes/pg_list.h"

/*
 * Appends to *refusals a Refusal for each statement of a query string that the
 * gate is going to refuse, from the running one at offset "location" on. They
 * are in the order of their "judged_at", in the current memory context. It may
 * raise an error part of the way, and its subtransaction is rolled back.
 */
typedef void (*Forecaster)(const char *string, int location, List **refusals);

extern void ahead_register_forecaster(Forecaster forecaster);

extern bool ahead_is_due(const Node *statement);
extern bool ahead_look(void);
extern bool ahead_expects_refusal(void);
extern List *ahead_remaining(void);

#endif /* SCHEMAEVO_AHEAD_H */
