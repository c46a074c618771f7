/*
 * approval.h
 *	  The approvals and windows that let held changes through.
 */
#ifndef SCHEMAEVO_APPROVAL_H
#define SCHEMAEVO_APPROVAL_H

#include "change/change.h"

extern List *approval_conversions_made(void);
extern List *approval_conversions_in(List *changes, Oid role);
extern void approval_find(List *changes, Oid role, List *conversions,
						  List *spent);
extern char *approval_id_array(List *ids);
extern List *approval_refused(List *changes);
extern bool approval_spend(List *changes, Oid role);
extern List *approval_mappings(List *changes);
extern bool approval_denies_pairs(const Change *change);
extern bool approval_awaits_column(const Change *drop, Oid role);
extern void approval_run_for_restore(const char *role, const char *sql);

#endif /* SCHEMAEVO_APPROVAL_H */
