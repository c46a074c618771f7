/*
 * rehearse.h
 *	  Work done in a subtransaction that is always rolled back.
 */
#ifndef SCHEMAEVO_REHEARSE_H
#define SCHEMAEVO_REHEARSE_H

#include "utils/jsonb.h"

#include "util/attempt.h"

/*
 * As attempt_and_undo(), so the locks that the work takes don't stay.
 *
 * For the duration, this session alone sees the catalog with other names.
 * "renames" is NULL, or an array of objects, whose members are strings:
 *
 *		{"relation": oid, "column": present name, "as": name}
 *		{"relation": oid, "column": present name}, to leave it out
 *		{"relation": oid, "schema": name, "as": name}
 *		{"schema": present name, "as": name}
 */
extern ErrorData *rehearse(Jsonb *renames, Attempt work, void *argument);

/* The same, but raises the error. */
extern void rehearse_or_raise(Jsonb *renames, Attempt work, void *argument);

#endif /* SCHEMAEVO_REHEARSE_H */
