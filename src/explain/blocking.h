/*
 * blocking.h
 *	  The locks that a statement of a script takes on tables.
 */
#ifndef SCHEMAEVO_BLOCKING_H
#define SCHEMAEVO_BLOCKING_H

#include "change/capture.h"

extern void blocking_complete(Capture *capture);
extern TableAccess *blocking_access_to(const Footprint *footprint,
									   const Table *table);
extern bool blocking_concerns_others(const Capture *capture,
									 const TableAccess *access);
extern void blocking_remember(const Capture *capture);

/* The steps that the table of statement kinds names. */
extern void blocking_alter_table(Capture *capture, Node *statement);
extern void blocking_create_table(Capture *capture, Node *statement);
extern void blocking_create_view(Capture *capture, Node *statement);
extern void blocking_drop(Capture *capture, Node *statement);
extern void blocking_rename(Capture *capture, Node *statement);
extern void blocking_set_schema(Capture *capture, Node *statement);
extern void blocking_define_part(Capture *capture, Node *statement);
extern void blocking_truncate(Capture *capture, Node *statement);
extern void blocking_lock_table(Capture *capture, Node *statement);
extern void blocking_cluster(Capture *capture, Node *statement);
extern void blocking_vacuum(Capture *capture, Node *statement);
extern void blocking_refresh(Capture *capture, Node *statement);

#endif /* SCHEMAEVO_BLOCKING_H */
