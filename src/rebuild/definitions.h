/*
 * definitions.h
 *	  Locks the objects in a cascade, reads their definitions, and drops them.
 */
#ifndef SCHEMAEVO_DEFINITIONS_H
#define SCHEMAEVO_DEFINITIONS_H

#include "util/lockset.h"
#include "catalog/cascade.h"

/* order.c */
extern char *order_objects(const Cascade *cascade);

/* definitions.c */
extern void definitions_list_locks(LockSet *set, void *cascade);
extern bool definitions_lock(Cascade *cascade);
extern char *definitions_read(const char *reader, const char *objects);
extern void definitions_drop(const Cascade *cascade, bool with_roots);

#endif /* SCHEMAEVO_DEFINITIONS_H */
