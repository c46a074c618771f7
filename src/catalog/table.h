/*
 * table.h
 *	  What capture knows of a table, read from the catalog without locks.
 */
#ifndef SCHEMAEVO_TABLE_H
#define SCHEMAEVO_TABLE_H

#include "access/attnum.h"
#include "nodes/parsenodes.h"

#include "catalog/types.h"

typedef struct Table
{
	Oid relid;
	Oid namespace;
	char *schema;
	char *name;
	char *qualified; /* quoted as in SQL: public.item */
	Oid owner;
	Oid rowtype;
	char relkind;
	bool governed;
	bool is_temporary;
	bool in_vault;
	bool is_partition;
	bool is_typed;
	bool has_children; /* may be true after the last child has gone */
	bool has_triggers; /* likewise */
} Table;

typedef struct Column
{
	char *name;
	AttrNumber attnum;
	TypeRef type;
	Oid collation;
	bool not_null;
	bool has_default;
	char generated;
	char identity;
	int inherited_count;
	bool is_local;
	bool retired;
} Column;

typedef struct TableConstraint
{
	Oid oid;
	char type; /* as pg_constraint.contype */
	bool inherited;
} TableConstraint;

/* A column by its table, where a list spans tables. */
typedef struct TableColumn
{
	Table *table;
	Column *column;
} TableColumn;

/*
 * Says whether a table that belongs to an extension was added to it by hand,
 * and so is still governed. The catalog does not tell the two apart.
 */
typedef bool (*JoinedExtensionHook)(const Table *table);

extern JoinedExtensionHook joined_extension_hook;

/* These return NULL for what does not exist. */
extern Table *table_get(Oid relid);
extern Table *table_find(const RangeVar *name);
extern Column *table_column(const Table *table, const char *name);

extern TableConstraint *table_constraint(const Table *table, const char *name);
extern TableColumn *table_column_at(Oid relid, AttrNumber attnum);

/* Retired ones included. */
extern List *table_columns(const Table *table);

extern bool table_is_table(const Table *table);
extern bool table_stores_rows(const Table *table);
extern bool table_is_new(const Table *table);

/* The table, then all its partitions or inheritance children. */
extern List *table_tree(Table *table);
extern List *table_parents(const Table *table);
extern List *table_children(const Table *table);
extern List *table_list_in_schema(const char *schema);
extern bool table_any_governed(List *tables);

/* The typed tables of a composite type. */
extern List *table_typed_by(const Table *composite);

/* The TableColumns that store a type, at any depth inside their own. */
extern List *table_columns_storing(Oid type);
extern List *table_kept_columns_storing(Oid type);

extern Oid table_view_of_rule(Oid rule);

/* As in ALTER TABLE: DEFAULT, FULL, NOTHING or USING INDEX name. */
extern char *table_replica_identity(const Table *table);
extern char *table_identity_sql(char kind, const char *index);

/* Column names. The index is looked for in the table's schema. */
extern List *table_index_columns(const Table *table, const char *index);
extern List *table_constraint_columns(Oid constraint);
extern Oid table_of_constraint(Oid constraint);

/* The names of the primary key's columns, and of its constraint. */
extern List *table_key(const Table *table, char **constraint);

#endif /* SCHEMAEVO_TABLE_H */
