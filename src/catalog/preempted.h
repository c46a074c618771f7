/*
 * preempted.h
 *	  What the running statement did before its first event trigger.
 */
#ifndef SCHEMAEVO_PREEMPTED_H
#define SCHEMAEVO_PREEMPTED_H

#include "catalog/table.h"

/* A table that was dropped, emptied, rewritten or taken from its parent. */
typedef struct PreemptedTable
{
	Table *table; /* as it was, with only its names, "governed" and "host" */
	List *parents; /* the OIDs of those that it has lost */
	bool was_extensions; /* as a member, or by its schema */
	bool is_gone;
	bool has_new_file;
	bool was_empty; /* for certain */
} PreemptedTable;

/* A column that was dropped, or given another type. */
typedef struct PreemptedColumn
{
	char *name;
	AttrNumber attnum;
	bool is_gone;
} PreemptedColumn;

extern bool preempted_begin(const Node *statement);
extern List *preempted_tables(void);
extern List *preempted_columns(const Table *table);

#endif /* SCHEMAEVO_PREEMPTED_H */
