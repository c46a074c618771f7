/*
 * approval.h
 *	  The approvals and windows that let held changes through.
 */
#ifndef SCHEMAEVO_APPROVAL_H
#define SCHEMAEVO_APPROVAL_H

#include "change/change.h"

/* Sets proposal_id or window_id on each change that has one. Writes nothing. */
extern void approval_find(List *changes, Oid role);

/* Those that are denied or, if none is, those that still lack an approval. */
extern List *approval_refused(List *changes);

/* False if an approval has been used or withdrawn since it was found. */
extern bool approval_spend(List *changes);

/* The approved mappings, as arrays of two names: old column, new column. */
extern List *approval_mappings(List *changes);

/* Whether an approved mapping awaits the values of a column being dropped. */
extern bool approval_awaits_column(const Change *drop, Oid role);

#endif /* SCHEMAEVO_APPROVAL_H */
