/*
 * wait.h
 *	  A held statement's wait for its decision.
 */
#ifndef SCHEMAEVO_WAIT_H
#define SCHEMAEVO_WAIT_H

#include "nodes/pg_list.h"

typedef struct ApprovalWait ApprovalWait;

/* wait.c */
extern bool wait_is_wanted(void);
extern ApprovalWait *wait_prepare(const Node *statement);
extern void wait_for_decisions(ApprovalWait *wait, List *refusals);
extern char *wait_why_not_after_running(void);

/* wait_obstacle.c */
extern char *wait_obstacle(void);

#endif /* SCHEMAEVO_WAIT_H */
