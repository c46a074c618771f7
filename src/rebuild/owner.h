/*
 * owner.h
 *	  Runs the extension's own statements on behalf of an object's owner.
 */
#ifndef SCHEMAEVO_OWNER_H
#define SCHEMAEVO_OWNER_H

#include "nodes/parsenodes.h"
#include "utils/array.h"

#include "util/attempt.h"

extern void owner_run(Oid owner, const char *sql, const char *search_path);
extern void owner_call(Oid owner, Attempt work, void *argument);

/* owner_update.c */
extern uint64 owner_update_quietly(const char *sql, const char *settings,
								   ArrayType *tids);

/* For the hooks. */
extern void owner_check_call(Oid function);
extern bool owner_watches_function(Oid function);
extern void owner_check_query(const Query *query);
extern void owner_note_creation(Oid classid, Oid oid);

#endif /* SCHEMAEVO_OWNER_H */
