/*
 * temporary.h
 *	  Keeps governed values from coming to depend on a temporary object.
 */
#ifndef SCHEMAEVO_TEMPORARY_H
#define SCHEMAEVO_TEMPORARY_H

#include "nodes/nodes.h"

extern void temporary_check(const Node *statement, Oid relid);

/* For StatementKind.may_use_temporary. */
extern bool temporary_never(const Node *statement, Oid relid);
extern bool temporary_in_alter_table(const Node *statement, Oid relid);
extern bool temporary_in_create_table(const Node *statement, Oid relid);
extern bool temporary_in_create_as(const Node *statement, Oid relid);
extern bool temporary_in_view(const Node *statement, Oid relid);
extern bool temporary_in_function(const Node *statement, Oid relid);

#endif /* SCHEMAEVO_TEMPORARY_H */
