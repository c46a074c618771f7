/*
 * foreign_key.h
 *	  Checks a table's rows against a foreign key, with its owner's rights.
 */
#ifndef SCHEMAEVO_FOREIGN_KEY_H
#define SCHEMAEVO_FOREIGN_KEY_H

#include "catalog/pg_constraint.h"
#include "storage/lockdefs.h"

/* foreign_key.c */
extern FormData_pg_constraint foreign_key_row(Oid constraint);
extern List *foreign_key_tables(Oid relid, LOCKMODE mode);
extern void foreign_key_check_rows(Oid relid, const char *name, Oid owner);
extern bool foreign_key_uses_column(Oid relid, const char *column);

/* references.c */
extern void references_check(Oid constraint, CommandId since,
							 bool keys_changed);

#endif /* SCHEMAEVO_FOREIGN_KEY_H */
