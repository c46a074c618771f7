/*
 * claim.h
 *	  Keeps a user's table governed in another extension's schema.
 */
#ifndef SCHEMAEVO_CLAIM_H
#define SCHEMAEVO_CLAIM_H

#include "nodes/nodes.h"

extern void claim_before(const Node *statement);
extern void claim_before_loss(const Node *statement);
extern void claim_after(const Node *statement);

#endif /* SCHEMAEVO_CLAIM_H */
