/*
 * store.h
 *	  Access from C to the extension's own tables.
 */
#ifndef SCHEMAEVO_STORE_H
#define SCHEMAEVO_STORE_H

#include "nodes/pg_list.h"

#define SCHEMAEVO_NAME "schemaevo" /* the extension and its schema */
#define SCHEMAEVO_VAULT "schemaevo_vault"

extern void store_init(void);
extern Oid store_namespace(void);
extern Oid store_relid(const char *name);
extern uint64 store_version(const char *name);
extern bool store_is_being_installed(void);
extern bool store_is_current(void);
extern void store_check_version(void);
extern void store_mismatch(const char *name);
extern int64 store_next_id(void);
extern void store_insert(const char *table, int natts, Datum *values,
						 bool *nulls);
extern void store_insert_undecoded(const char *table, const char *key,
								   int natts, Datum *values, bool *nulls);
extern List *store_query(const char *sql, int nargs, ...);
extern char *store_value(const char *sql, int nargs, ...);
extern bool store_has_rows(const char *table);
extern char *store_id_text(int64 id);
extern char *store_oid_text(Oid oid);
extern int64 store_text_id(const char *text);

#endif /* SCHEMAEVO_STORE_H */
