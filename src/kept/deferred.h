/*
 * deferred.h
 *	  Copying an archived column's values after it has been dropped.
 *
 * deferred.c describes the whole.
 */
#ifndef SCHEMAEVO_DEFERRED_H
#define SCHEMAEVO_DEFERRED_H

#include "catalog/objectaccess.h"
#include "nodes/pg_list.h"

#include "kept/chunk.h"

/* deferred.c */
extern bool deferred_is_wanted(List *tables, const char *column);
extern void deferred_begin(int64 kept_id, List *tables, const char *column,
						   List *key);
extern void deferred_finish_entry(int64 kept_id);
extern void deferred_finish_table(Oid relid);

/* deferred_read.c */
extern Snapshot deferred_snapshot(int64 kept_id);
extern void deferred_read_rest(int64 kept_id, Snapshot snapshot,
							   ValueTaker take, void *argument);

/* deferred_fence.c */
extern bool deferred_is_cloned_fence(const Node *statement);

/* deferred_removal.c */
extern void deferred_remove_fence(Oid relid);

/* deferred_statements.c */
extern List *spoiled_by_alter_table(Node *statement);
extern List *spoiled_by_move_all(Node *statement);
extern List *spoiled_by_drop(Node *statement);
extern List *spoiled_by_create_trigger(Node *statement);
extern List *spoiled_by_truncate(Node *statement);
extern List *spoiled_by_cluster(Node *statement);
extern List *spoiled_by_reindex(Node *statement);
extern List *spoiled_by_vacuum(Node *statement);
extern void deferred_before_locks(List *tables);
extern void deferred_after_locks(List *tables);
extern void deferred_before_object_drop(Oid oid, const ObjectAccessDrop *drop);
extern void deferred_after_statement(void);

/* deferred_store.c */
extern bool deferred_any(void);

#endif /* SCHEMAEVO_DEFERRED_H */
