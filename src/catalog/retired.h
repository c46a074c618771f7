/*
 * retired.h
 *	  Reads from a table's guard triggers which of its columns are retired.
 */
#ifndef SCHEMAEVO_RETIRED_H
#define SCHEMAEVO_RETIRED_H

#include "catalog/table.h"

typedef struct Guard
{
	Oid oid;
	char *name;
	AttrNumber attnum;
	bool is_clone; /* of a partitioned parent's */
	bool is_armed;
	bool tests_for_null; /* the form of 0.1.0 */
} Guard;

/* What a statement on a table needs to know of its guard. */
typedef struct GuardedTable
{
	Bitmapset *retired; /* the numbers of the columns; NULL if there are none */
	Oid guard; /* the function of the row triggers */
	Oid loader; /* and that of the statement trigger */
} GuardedTable;

/*
 * The triggers are the truth about which columns are retired: they travel with
 * the table through renames and dumps, also those that hold no rows.
 */
extern List *guard_list(Oid relid);
extern bool guard_is_retired(Oid relid, AttrNumber attnum);
extern GuardedTable guard_describe(Oid relid);
extern Bitmapset *guard_retired_attnums(Oid relid);
extern List *guard_retired_columns(const Table *table);

extern Oid guard_find_function(const char *name, const Oid *arguments,
							   int count);
extern Oid guard_function(void);
extern Oid guard_loader_function(void);
extern AttrNumber guard_column_of(const char *when);

extern void retired_column_error(const Table *table, const char *column);

#endif /* SCHEMAEVO_RETIRED_H */
