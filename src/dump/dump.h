/*
 * dump.h
 *	  Saving the stored tables in a dump, and loading a dump.
 */
#ifndef SCHEMAEVO_DUMP_H
#define SCHEMAEVO_DUMP_H

#include "nodes/nodes.h"

/* The table that all dumped rows pass through; see sql/tables/dump.sql. */
#define DUMP_TABLE "_dump"
#define Anum_dump_stored 1
#define Anum_dump_fields 2

extern void dump_before_statement(Node *statement);
extern bool dump_takes_statement(Node *statement);

#endif /* SCHEMAEVO_DUMP_H */
