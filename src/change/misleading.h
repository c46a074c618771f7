/*
 * misleading.h
 *	  The cases in which a retired column would mislead.
 */
#ifndef SCHEMAEVO_MISLEADING_H
#define SCHEMAEVO_MISLEADING_H

#include "catalog/table.h"

extern char *misleading_unguardable(const Table *table);
extern Table *misleading_new_sender(List *tables, Table *source,
									const char *column);
extern char *misleading_reason(List *tables, List *tree);

#endif /* SCHEMAEVO_MISLEADING_H */
