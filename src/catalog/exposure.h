/*
 * exposure.h
 *	  Through which tables and views a retired column can be read.
 */
#ifndef SCHEMAEVO_EXPOSURE_H
#define SCHEMAEVO_EXPOSURE_H

#include "catalog/table.h"

/* A column by its name, since an overlay may have no Column for it. */
typedef struct NamedColumn
{
	Oid relid;
	char *name; /* NULL stands for whole rows */
} NamedColumn;

/* Says whether a retired column is only a copy of one, and has no values. */
typedef bool (*EmptyCopyHook)(Oid relid, const char *column);

extern EmptyCopyHook empty_copy_hook;

extern NamedColumn *exposure_column(Oid relid, const char *name);
extern bool exposure_contains(List *columns, const NamedColumn *wanted);
extern List *exposure_read_retired(const Table *table);
extern List *exposure_read_tables(void);
extern bool exposure_read_empty(const Table *table, const char *column);
extern List *exposure_read_view(const Table *view, const char *column);
extern List *exposure_read_definition(const ViewStmt *stmt);
extern bool exposure_is_for_invoker(List *options);

extern List *exposure_through(const Table *relation, const char *column);
extern List *exposure_through_definition(const ViewStmt *stmt, Oid owner);
extern List *exposure_with_views(List *relids);
extern List *exposure_for(Oid role, const Table *relation);
extern List *exposure_in_schema(Oid namespace);
extern bool exposure_reaches(Oid role, const Table *table, const char *column);
extern Table *exposure_origin(Table *table, const char *column);

#endif /* SCHEMAEVO_EXPOSURE_H */
