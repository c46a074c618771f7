/*
 * calls.h
 *	  Checks for C functions that SQL can call.
 */
#ifndef SCHEMAEVO_CALLS_H
#define SCHEMAEVO_CALLS_H

#include "fmgr.h"

extern void calls_require_admin(const char *function);
extern void calls_require_any_admin(const char *function);
extern void calls_require_superuser(void);
extern void calls_require_own_transactions(FunctionCallInfo fcinfo,
										   const char *procedure);

#endif /* SCHEMAEVO_CALLS_H */
