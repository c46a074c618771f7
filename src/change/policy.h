/*
 * policy.h
 *	  What the rules say of a change.
 */
#ifndef SCHEMAEVO_POLICY_H
#define SCHEMAEVO_POLICY_H

#include "catalog/table.h"
#include "change/change.h"

typedef struct Policy Policy;

/* Says whether a table that is to be archived has too many copies already. */
typedef bool (*VaultCheck)(const Change *drop);

extern void policy_register_vault_check(VaultCheck check);

extern uint64 policy_version(void);
extern void policy_judge(const Policy *policy, List *changes);
extern bool policy_guards_more(const Policy *policy, const Table *table,
							   const Table *other);
extern char *policy_refusal_of_copy(const Policy *policy, List *tables,
									Table *source, const char *column);
extern const Policy *policy_after_rename(const Policy *policy,
										 const char *old_prefix,
										 const char *new_prefix, bool whole);
extern const Policy *policy_with_returned(const Policy *policy,
										  const Policy *before,
										  const char *prefix);

#endif /* SCHEMAEVO_POLICY_H */
