/*
 * owner.h
 *	  Runs the extension's own statements on behalf of an object's owner.
 */
#ifndef SCHEMAEVO_OWNER_H
#define SCHEMAEVO_OWNER_H

#include "util/attempt.h"

extern void owner_run(Oid owner, const char *sql, const char *search_path);
extern void owner_call(Oid owner, Attempt work, void *argument);

/* For the object access hook. */
extern void owner_check_call(Oid function);
extern void owner_note_creation(Oid classid, Oid oid);

#endif /* SCHEMAEVO_OWNER_H */
