/*
 * guard.h
 *	  The triggers that mark a column as retired and refuse writes to it.
 */
#ifndef SCHEMAEVO_GUARD_H
#define SCHEMAEVO_GUARD_H

#include "catalog/table.h"

typedef struct Guard
{
	Oid oid;
	char *name;
	AttrNumber attnum;
	bool is_clone; /* of a partitioned parent's */
	bool is_armed;
} Guard;

/*
 * The triggers are the truth about which columns are retired: they travel with
 * the table through renames and dumps, also those that hold no rows.
 */
extern List *guard_list(Oid relid);
extern bool guard_is_retired(Oid relid, AttrNumber attnum);
extern List *guard_retired_columns(const Table *table);

extern Oid guard_function(void);
extern AttrNumber guard_column_of(const char *when);

/* On a table and on all that inherit from it. */
extern void guard_install(Table *table, const char *column);
extern void guard_remove(Table *table, const char *column);
extern void guard_rearm(Table *table);

#endif /* SCHEMAEVO_GUARD_H */
