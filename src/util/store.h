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

/* The name must be a constant, here and for store_version(). */
extern Oid store_relid(const char *name);

/*
 * Never 0, and another number once a table with the _edited() trigger has been
 * edited. A cache takes it before reading, and holds while it stays the same.
 */
extern uint64 store_version(const char *name);

extern bool store_is_being_installed(void);
extern void store_check_version(void);
extern void store_mismatch(const char *name);

extern int64 store_next_id(void);

/*
 * Insert a row without the executor, for the path that every statement takes.
 * No default, constraint or trigger applies, and the table may have only plain
 * indexes. "natts" guards against a library and SQL objects that don't match.
 */
extern void store_insert(const char *table, int natts, Datum *values,
						 bool *nulls);

/*
 * Run a query as role_enter_internal() describes, seeing all that has
 * committed whatever the isolation level. Each argument is a C string or NULL,
 * and arrives as text. Each row comes back as an array of C strings.
 */
extern List *store_query(const char *sql, int nargs, ...);

/* The same, for the first column of the first row, or NULL. */
extern char *store_value(const char *sql, int nargs, ...);

/* Conversions for those arguments and results. An id of 0 is NULL. */
extern char *store_id_text(int64 id);
extern char *store_oid_text(Oid oid);
extern int64 store_text_id(const char *text);

#endif /* SCHEMAEVO_STORE_H */
