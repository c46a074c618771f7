/*
 * size.h
 *	  How much disk space tables take, read without locks.
 */
#ifndef SCHEMAEVO_SIZE_H
#define SCHEMAEVO_SIZE_H

#include "nodes/pg_list.h"

extern int64 size_of_tables(List *tables);
extern void size_note_emptied(Oid relid);
extern int64 size_before_emptying(List *tables);
extern bool size_is_zero(List *tables);
extern char *size_pretty(int64 bytes);

#endif /* SCHEMAEVO_SIZE_H */
