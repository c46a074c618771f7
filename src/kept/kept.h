/*
 * kept.h
 *	  Keeping data that DDL would lose, and keeping it out of later DDL's way.
 *
 * Callers hold ACCESS EXCLUSIVE locks on the tables of the changes they pass.
 */
#ifndef SCHEMAEVO_KEPT_H
#define SCHEMAEVO_KEPT_H

#include "fmgr.h"

#include "change/change.h"
#include "catalog/cascade.h"
#include "catalog/table.h"

/* What happens to kept things without being a Change. */
typedef enum KeptEvent
{
	KEPT_STEPPED_ASIDE, /* a retired column is now called new_name */
	KEPT_REMOVED, /* a retired column has left its table */
	KEPT_COLUMN_RESTORED, /* it is live again as new_name, and not yet filled */
	KEPT_TABLE_RESTORED
} KeptEvent;

typedef void (*KeptListener)(KeptEvent event, Oid relid, const char *column,
							 const char *new_name);

/* kept.c */
extern void kept_listen(KeptListener listener);
extern void kept_announce(KeptEvent event, Oid relid, const char *column,
						  const char *new_name);
extern void kept_register(Change *drop);
extern int64 kept_adopt(Table *table, const Column *column);
extern char *kept_recipe(const Cascade *cascade, bool standalone);
extern bool kept_in_vault(const ObjectAddress *address);
extern char *kept_name_with_id(const char *name, const char *infix, int64 id);
extern Table *kept_table_argument(FunctionCallInfo fcinfo);
extern void kept_lock_tree(Table *table);
extern void kept_run(const Table *table, const char *format, ...)
	pg_attribute_printf(2, 3);

/* retire.c */
extern void retire_columns(List *changes);
extern void retire_drop_generation(List *tables, const char *name);
extern void retire_loosen_type(const Table *table, const Column *column);
extern void retire_step_aside(Table *table, const char *name);
extern void retire_evict(Table *table, const char *name);
extern void retire_remove(Table *table, const char *name);

/* archive.c */
extern void archive_tables(List *changes);

/* values.c */
extern void values_keep_column(int64 kept_id, List *tables, const char *column);

/* What the first returns, unless NULL, is for the second once it has run. */
typedef struct ValueCopy ValueCopy;
extern ValueCopy *values_keep_altered(Change *change);
extern void values_finish(ValueCopy *copy);

/* clear.c */
extern void clear_objects(const Cascade *cascade, bool with_roots);
extern void clear_dependents(List *roots);
extern void clear_columns(List *table_columns);
extern void clear_way_for_drop(List *roots);

/* mention.c */
extern void mention_check_subcommand(Table *table, const AlterTableCmd *cmd);
extern void mention_check_index(Table *table, const IndexStmt *stmt);
extern void mention_check_statistics(Table *table, const CreateStatsStmt *stmt);
extern void mention_check_policy(Table *table, Node *qual, Node *with_check);
extern void mention_check_trigger(Table *table, const CreateTrigStmt *stmt);

/* aside.c, elements.c, family.c and star.c */
extern void kept_before_statement(Node *statement);
extern void kept_before_failure(Node *statement);
extern void kept_after_statement(Node *statement);
extern void elements_begin(CreateSchemaStmt *stmt);
extern void elements_end(CreateSchemaStmt *stmt);
extern void family_before_joining(Table *parent, Table *child,
								  bool as_partition);
extern void family_after_leaving(const Table *parent, Table *child);
extern void family_before_create(CreateStmt *stmt);
extern void family_after_create(CreateStmt *stmt);
extern void star_hide_in_view(ViewStmt *stmt);
extern void star_hide_in_create_as(CreateTableAsStmt *stmt);

#endif /* SCHEMAEVO_KEPT_H */
