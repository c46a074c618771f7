/*
 * tools.h
 *	  Which migration tool manages a table.
 */
#ifndef SCHEMAEVO_TOOLS_H
#define SCHEMAEVO_TOOLS_H

#include "catalog/table.h"

extern const char *tools_find(Oid owner, Table **own_table);

#endif /* SCHEMAEVO_TOOLS_H */
