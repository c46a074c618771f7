/*
 * policy.h
 *	  What the rules say of a change.
 */
#ifndef SCHEMAEVO_POLICY_H
#define SCHEMAEVO_POLICY_H

#include "change/change.h"

/* Sets each change's action: the strictest over the tables that it reaches. */
extern void policy_judge(List *changes);

#endif /* SCHEMAEVO_POLICY_H */
