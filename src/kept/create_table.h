/*
 * create_table.h
 *	  Retired columns that a new table copies or inherits.
 */
#ifndef SCHEMAEVO_CREATE_TABLE_H
#define SCHEMAEVO_CREATE_TABLE_H

#include "executor/execdesc.h"

#include "catalog/table.h"

/* create_table.c */
extern bool create_name_is_taken(const RangeVar *name);
extern Table *create_planned_table(const RangeVar *name);
extern void create_check_copy(List *tables, Table *source, const char *column);
extern void create_as_before(Node *statement);
extern void create_as_after(Node *statement);

/* carry.c */
extern List *carry_retired_columns(CreateTableAsStmt *stmt, Query *written);
extern void carry_check_explained(Node *statement);
extern void carry_check_started(const QueryDesc *query);

/* mention.c */
extern void mention_check_create(Table *table, const CreateStmt *stmt);

#endif /* SCHEMAEVO_CREATE_TABLE_H */
