/*
 * rehearse.h
 *	  Draws into the sketch what a statement would do.
 */
#ifndef SCHEMAEVO_REHEARSE_H
#define SCHEMAEVO_REHEARSE_H

#include "explain/sketch.h"
#include "change/capture.h"

/* Call it in the sketch's memory context, with the statement's capture. */
extern void rehearse_statement(Node *statement, const Capture *capture);

/* rehearse_table.c */
extern void rehearse_create_table(CreateStmt *stmt, char relkind);
extern void rehearse_create_as(CreateTableAsStmt *stmt);
extern void rehearse_create_index(IndexStmt *stmt);
extern void rehearse_alter_table(AlterTableStmt *stmt);
extern void rehearse_rename_column(Table *root, const char *from,
								   const char *to);
extern void rehearse_drop_column(List *tables, const char *name);

#endif /* SCHEMAEVO_REHEARSE_H */
