/*
 * kept.h
 *	  Keeping data that DDL would lose, and keeping it out of later DDL's way.
 *
 * Callers hold ACCESS EXCLUSIVE locks on the tables of the changes they pass.
 */
#ifndef SCHEMAEVO_KEPT_H
#define SCHEMAEVO_KEPT_H

#include "executor/tuptable.h"
#include "fmgr.h"

#include "catalog/cascade.h"
#include "catalog/table.h"
#include "change/change.h"
#include "record/listener.h"

/* upkeep.c */
extern const Listener kept_listener;

/* kept.c */
extern void kept_register(Change *drop);
extern int64 kept_adopt(Table *table, const Column *column);
extern bool kept_in_vault(const ObjectAddress *address);
extern char *kept_name_with_id(const char *name, const char *infix, int64 id);
extern Table *kept_table_argument(FunctionCallInfo fcinfo);
extern void kept_run(const Table *table, const char *format, ...)
	pg_attribute_printf(2, 3);

/* retire.c */
extern void retire_columns(List *changes);
extern void retire_drop_generation(List *tables, const char *name);
extern void retire_loosen_type(const Table *table, const Column *column);
extern void retire_evict(Table *table, const char *name);
extern void retire_free_name(Table *table, const char *name);
extern void retire_set_aside(Table *table, const char *name);
extern void retire_remove(Table *table, const char *name);

/* restore.c */

/*
 * Runs a statement as a role, under the gate, as if an admin had approved it.
 */
typedef void (*ApprovedRunner)(const char *role, const char *sql);
extern void restore_register_runner(ApprovedRunner runner);
extern void restore_run_approved(Oid role, const char *sql);

/* fields.c */
extern char *fields_comparable_text(const char *value, Oid type);

/* revoke.c */
extern void revoke_in_recipes(Node *statement);

/* archive.c */
extern void archive_tables(List *changes);

/* values.c */
typedef struct ValueCopy ValueCopy;
typedef bool (*RowFilter)(TupleTableSlot *row, void *argument);

extern void values_keep_column(int64 kept_id, List *tables, const char *column);
extern void values_keep_rows(int64 kept_id, List *tables, const char *column,
							 RowFilter filter, void *argument);
extern ValueCopy *values_keep_altered(Change *change);
extern void values_finish(ValueCopy *copy);

/* clear.c */
extern char *clear_views(List *views);
extern void clear_dependents(List *roots);
extern void clear_columns(List *table_columns);
extern void clear_way_for_drop(List *roots);

/* mention.c */
extern void mention_check_subcommand(Table *table, const AlterTableCmd *cmd);
extern void mention_check_index(Table *table, const IndexStmt *stmt);
extern void mention_check_statistics(Table *table, const CreateStatsStmt *stmt);
extern void mention_check_policy(Table *table, Node *qual, Node *with_check);
extern void mention_check_trigger(Table *table, const CreateTrigStmt *stmt);

/* statements.c */
extern void kept_before_alter_table(Node *statement);
extern void kept_before_failing_alter_table(Node *statement);
extern void kept_after_alter_table(Node *statement);
extern void kept_before_rename(Node *statement);
extern void kept_before_drop(Node *statement);
extern void kept_before_create_index(Node *statement);
extern void kept_before_create_statistics(Node *statement);
extern void kept_before_create_policy(Node *statement);
extern void kept_before_alter_policy(Node *statement);
extern void kept_before_alter_domain(Node *statement);
extern void kept_before_create_trigger(Node *statement);
extern void kept_before_depends(Node *statement);

/* elements.c */
extern bool elements_contain(const Node *statement);
extern void elements_begin(Node *statement);
extern void elements_end(Node *statement);

/* inheritance.c */
extern void inheritance_before_joining(Table *parent, Table *child,
									   bool as_partition);
extern void inheritance_after_leaving(const Table *parent, Table *child);

/* create_table.c */
extern void inheritance_before_create(Node *statement);
extern void inheritance_after_create(Node *statement);

/* star.c */
extern void star_hide_in_view(Node *statement);
extern void star_hide_in_create_as(Node *statement);

#endif /* SCHEMAEVO_KEPT_H */
