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

/* A refused statement, in a form that needs neither its capture nor a lock. */
typedef struct Refusal
{
	char *request; /* from hold_request() */
	char *statement;
	char *role;
	char *summary;
	char *detail;
	bool is_denied;
	bool is_alone;
	bool needs_transaction; /* on its own it would make another change */
	bool may_begin_swap;

	/* For one that is only foreseen; see ahead.c. */
	int line; /* in its query string, or 0 if the gate itself has refused it */
	bool is_doubtful;
	bool is_likely; /* at worst, code that was not followed may alter its table
					 */
	int judged_at; /* the offset in the string at which the gate will see it */
	int transaction_at; /* where its transaction begins; 0 for this one */
	char *spent; /* an array of the approvals that earlier transactions use */

	/* From filing it. */
	int64 proposal_id; /* 0 if it is denied, or has not been stored */
	char *failure; /* why it has not */
} Refusal;

/* Counts the objects that depend on what a change would alter. */
typedef int64 (*AffectedCounter)(const Change *change);

extern void hold_register_counter(AffectedCounter counter);

extern char *hold_request(const Capture *capture, const char *statement,
						  const char *origin);
extern Refusal *hold_describe(const Capture *capture, const char *statement,
							  const char *origin);
extern List *hold_file(Refusal *own, List *later);
extern void hold_report(int elevel, List *refusals, const char *ending);
extern void hold_refuse(List *refusals);

/* worker.c */
extern char *worker_file(List *refusals);

#endif /* SCHEMAEVO_HOLD_H */
