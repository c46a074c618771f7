/*
 * table.h
 *	  Tables, their columns and their constraints, read without locks.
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
	Oid tablespace; /* InvalidOid for the database's */
	Oid access_method;
	bool is_unlogged;
	bool governed; /* the policy applies to it */
	Oid host; /* the extension that made it at run time; see hosted.c */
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
	bool not_null; /* perhaps by a constraint that is NOT VALID */
	bool has_default;
	char generated;
	char identity;
	int inherited_count;
	bool is_local;
	bool retired; /* dropped, but still in its table under a guard */
} Column;

typedef struct TableConstraint
{
	Oid oid;
	char *name;
	char type; /* as pg_constraint.contype */
	List *attnums;
	int inherited_count;
	bool is_local;
	bool no_inherit;
	bool is_validated;
	bool is_deferrable;
	bool is_deferred; /* initially */
	bool has_period; /* WITHOUT OVERLAPS */
} TableConstraint;

/* A column by its table, where a list spans tables. */
typedef struct TableColumn
{
	Table *table;
	Column *column;
} TableColumn;

/*
 * Says whether a table that belongs to an extension, or is in its schema, was
 * put there by a user, and so is still governed. The catalog does not tell.
 */
typedef bool (*JoinedExtensionHook)(const Table *table);

extern JoinedExtensionHook joined_extension_hook;

/* Answers table_former_name(), which the catalog does not know either. */
typedef char *(*FormerNameHook)(const Table *table);

extern FormerNameHook former_name_hook;

/* table.c */
extern Table *table_get(Oid relid);
extern Table *table_find(const RangeVar *name);
extern bool table_is_table(const Table *table);
extern bool table_stores_rows(const Table *table);
extern bool table_is_new(const Table *table);
extern char *table_former_name(const Table *table);
extern bool table_is_backup(const Table *table);
extern bool table_any_governed(List *tables);

extern Column *table_column(const Table *table, const char *name);
extern TableColumn *table_column_at(Oid relid, AttrNumber attnum);
extern List *table_columns(const Table *table);
extern List *table_columns_storing(Oid type);
extern List *table_kept_columns_storing(Oid type);

extern List *table_tree(Table *table);
extern List *table_with_partitions(Table *table);
extern List *table_parents(const Table *table);
extern Table *table_partition_parent(const Table *table);
extern List *table_children(const Table *table);
extern List *table_list_in_schema(Oid namespace);
extern List *table_typed_by(const Table *composite);
extern Oid table_view_of_rule(Oid rule);

/* real.c */
extern Column *table_added_column(const Table *table, const char *name);

/* constraints.c */
extern TableConstraint *table_constraint(const Table *table, const char *name);
extern List *table_column_names(const Table *table, List *attnums);
extern List *table_key(const Table *table, char **constraint);
extern List *table_referenced_columns(const Table *table,
									  const Constraint *key);
extern bool table_proves_not_null(const Table *table, const Column *column);
extern Table *table_referenced_by(const TableConstraint *key);
extern Table *table_of_part(Oid classid, Oid oid);
extern TableConstraint *table_constraint_at(Oid oid, Table **table);
extern List *table_referencing(const Table *table, AttrNumber attnum);
extern List *table_index_columns(const Table *table, const char *index);
extern char *table_replica_identity(const Table *table);
extern char *table_identity_sql(char kind, const char *index);

#endif /* SCHEMAEVO_TABLE_H */
