/*
 * policy.h
 *	  What the rules say of a change.
 */
#ifndef SCHEMAEVO_POLICY_H
#define SCHEMAEVO_POLICY_H

#include "change/change.h"

typedef struct Policy Policy;

extern void policy_judge(const Policy *policy, List *changes);
extern const Policy *policy_after_rename(const Policy *policy,
										 const char *old_prefix,
										 const char *new_prefix, bool whole);

#endif /* SCHEMAEVO_POLICY_H */
