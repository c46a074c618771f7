/*
 * foreign_key.h
 *	  Checks a table's rows against a foreign key, with its owner's rights.
 */
#ifndef SCHEMAEVO_FOREIGN_KEY_H
#define SCHEMAEVO_FOREIGN_KEY_H

extern void foreign_key_check_rows(Oid relid, const char *name, Oid owner);
extern bool foreign_key_uses_column(Oid relid, const char *column);

#endif /* SCHEMAEVO_FOREIGN_KEY_H */
