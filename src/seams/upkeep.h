/*
 * upkeep.h
 *	  Opens seams for the changes that leave a gap, and keeps them true.
 */
#ifndef SCHEMAEVO_SEAMS_UPKEEP_H
#define SCHEMAEVO_SEAMS_UPKEEP_H

#include "change/change.h"
#include "record/listener.h"
#include "kept/merge.h"
#include "seams/stored.h"

extern const Listener seams_listener;
extern const AdditionMethods seams_additions;
extern void seams_convert(Seam *seam, const Change *change);
extern void seams_before_rewrite(const Node *statement, Oid relid);
extern void seams_after_rewrites(const Node *statement);

#endif /* SCHEMAEVO_SEAMS_UPKEEP_H */
