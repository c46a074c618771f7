/*
 * author.h
 *	  Whether an extension's own code, or a user's, has issued a statement.
 */
#ifndef SCHEMAEVO_AUTHOR_H
#define SCHEMAEVO_AUTHOR_H

#include "nodes/nodes.h"

extern bool author_is_extension(const Node *statement, Oid extension);

#endif /* SCHEMAEVO_AUTHOR_H */
