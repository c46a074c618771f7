/*
 * calls.h
 *	  Checks for C functions that SQL can call.
 */
#ifndef SCHEMAEVO_CALLS_H
#define SCHEMAEVO_CALLS_H

extern void calls_require_admin(const char *function);
extern void calls_require_superuser(void);

#endif /* SCHEMAEVO_CALLS_H */
