/*
 * policy.h
 *	  What the rules say of a change.
 */
#ifndef SCHEMAEVO_POLICY_H
#define SCHEMAEVO_POLICY_H

#include "catalog/table.h"
#include "change/change.h"

typedef struct Policy Policy;

extern void policy_judge(const Policy *policy, List *changes);
extern bool policy_omits_retired(const Policy *policy, const Table *copy);
extern const Policy *policy_after_rename(const Policy *policy,
										 const char *old_prefix,
										 const char *new_prefix, bool whole);

#endif /* SCHEMAEVO_POLICY_H */
