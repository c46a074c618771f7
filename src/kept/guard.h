/*
 * guard.h
 *	  The triggers that mark a column as retired and refuse writes to it.
 */
#ifndef SCHEMAEVO_GUARD_H
#define SCHEMAEVO_GUARD_H

#include "catalog/retired.h"

extern void guard_install(Table *table, const char *column);
extern void guard_remove(Table *table, const char *column);
extern void guard_rearm(Table *table);

#endif /* SCHEMAEVO_GUARD_H */
