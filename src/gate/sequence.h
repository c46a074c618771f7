/*
 * sequence.h
 *	  Widens the sequences that feed a widened column.
 */
#ifndef SCHEMAEVO_SEQUENCE_H
#define SCHEMAEVO_SEQUENCE_H

#include "util/lockset.h"
#include "change/change.h"

extern List *sequence_foretell(const Change *change, Oid role);
extern void sequence_list_locks(LockSet *set, List *changes);
extern void sequence_widen(Change *change);

#endif /* SCHEMAEVO_SEQUENCE_H */
