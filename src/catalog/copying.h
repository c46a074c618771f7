/*
 * copying.h
 *	  What a copy of a column's values reads, and whether it can wait.
 */
#ifndef SCHEMAEVO_COPYING_H
#define SCHEMAEVO_COPYING_H

#include "nodes/pg_list.h"

extern List *copying_key(List *tables, const char *column, bool is_converted,
						 bool *is_keyed);
extern List *copying_types_in(Oid type);
extern bool copying_can_wait(List *tables, const char *column);

#endif /* SCHEMAEVO_COPYING_H */
