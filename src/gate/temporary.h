/*
 * temporary.h
 *	  Keeps governed values from coming to depend on a temporary object.
 */
#ifndef SCHEMAEVO_TEMPORARY_H
#define SCHEMAEVO_TEMPORARY_H

#include "nodes/nodes.h"

/* For a statement that has just run, with its table if that is known. */
extern void temporary_check(const Node *statement, Oid relid);

#endif /* SCHEMAEVO_TEMPORARY_H */
