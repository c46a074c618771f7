/*
 * misleading.h
 *	  The cases in which a retired column would mislead.
 */
#ifndef SCHEMAEVO_MISLEADING_H
#define SCHEMAEVO_MISLEADING_H

#include "catalog/table.h"

extern char *misleading_unguardable(const Table *table);
extern bool misleading_first_sender(Table *table, List *tree,
									const char *column);
extern char *misleading_reason(List *tables, List *tree);

#endif /* SCHEMAEVO_MISLEADING_H */
