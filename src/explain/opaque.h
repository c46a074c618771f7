/*
 * opaque.h
 *	  Bounds what the code that a script runs, and we cannot, may change.
 */
#ifndef SCHEMAEVO_OPAQUE_H
#define SCHEMAEVO_OPAQUE_H

#include "nodes/parsenodes.h"

extern void opaque_note_altered(Node *function);
extern void opaque_redefine(const char *function);
extern void opaque_run_calls(Node *query);
extern List *opaque_functions_named(const char *name);
extern bool opaque_is_volatile(Node *raw);
extern bool opaque_is_built_in(const char *function);

#endif /* SCHEMAEVO_OPAQUE_H */
