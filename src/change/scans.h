/*
 * scans.h
 *	  Finding the scans, rewrites and index builds of a statement.
 *
 * These add to a capture's footprint, once its changes are judged. They read
 * the catalog through the overlay, and neither lock nor measure a table.
 */
#ifndef SCHEMAEVO_SCANS_H
#define SCHEMAEVO_SCANS_H

#include "catalog/indexes.h"
#include "change/capture.h"
#include "change/policy.h"

/* long_lock.c */
extern void long_lock_judge(Capture *capture, const Policy *policy);

/* The steps that the table of statement kinds names. */
extern void scans_alter_table(Capture *capture, Node *statement);
extern void scans_create_table(Capture *capture, Node *statement);
extern void scans_create_index(Capture *capture, Node *statement);
extern void scans_reindex(Capture *capture, Node *statement);
extern void scans_alter_domain(Capture *capture, Node *statement);
extern void scans_move_all(Capture *capture, Node *statement);

/* The rest is for the files that hold those steps, and for explain. */
extern void scans_require_owner(Capture *capture, const Table *table);
extern bool scans_name_is_taken(const RangeVar *name);
extern bool scans_has_option(List *options, const char *name);
extern List *scans_all_tables(void);
extern bool scans_set_storage(Table *table, const AlterTableCmd *cmd);
extern void scans_index_build(TableAccess *access, Table *table,
							  const IndexShape *shape, bool of_constraint,
							  const char *cause);
extern void scans_foreign_key(Footprint *footprint, TableAccess *access,
							  List *columns, Table *referenced,
							  const char *cause);
extern void scans_retype(Capture *capture, List *reached, List *cmds);
extern void scans_attach(Capture *capture, Table *parent,
						 const PartitionCmd *cmd);
extern void scans_detach(Capture *capture, Table *parent,
						 const PartitionCmd *cmd);
extern void scans_retired_columns(Capture *capture, Table *table,
								  const Table *keeping);
extern void scans_freed_name(Capture *capture, Table *table, const char *name);
extern void scans_names_wanted_by(Capture *capture, Table *table,
								  const Table *other);
extern void scans_keeping(Capture *capture);

#endif /* SCHEMAEVO_SCANS_H */
