/*
 * backstop.h
 *	  Fails any statement that loses a governed value unforeseen.
 */
#ifndef SCHEMAEVO_BACKSTOP_H
#define SCHEMAEVO_BACKSTOP_H

#include "catalog/table.h"
#include "change/policy.h"

extern bool backstop_policy_allows(const Policy *policy, const Table *table,
								   ChangeClass cls);
extern void backstop_note_hook_works(void);
extern bool backstop_check_drop(Oid relid, int attnum);
extern bool backstop_drop_was_intended(Oid relid, int attnum);
extern void backstop_check_dropped_objects(void);
extern void backstop_check_rewrite(void);

#endif /* SCHEMAEVO_BACKSTOP_H */
