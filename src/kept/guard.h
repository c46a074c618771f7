/*
 * guard.h
 *	  The triggers that mark a column as retired and refuse writes to it.
 */
#ifndef SCHEMAEVO_GUARD_H
#define SCHEMAEVO_GUARD_H

#include "catalog/objectaccess.h"
#include "executor/execdesc.h"

#include "catalog/retired.h"

/* guard.c */
extern void guard_install(Table *table, const char *column);
extern void guard_remove(Table *table, const char *column);
extern void guard_upgrade(const Table *table);
extern void guard_enable_always(const Table *table, const char *trigger);
extern void guard_rearm(Table *table);

/* guard_idle.c */
extern void guard_spare_statement(const QueryDesc *query);

/* loader.c */
extern bool loader_watches(ObjectAccessType access, Oid classid);
extern void loader_note(ObjectAccessType access, Oid classid, Oid oid);
extern void loader_settle(void);
extern void loader_settle_table(Oid relid);
extern void loader_remove(Oid relid);

#endif /* SCHEMAEVO_GUARD_H */
