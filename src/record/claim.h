/*
 * claim.h
 *	  Keeps a user's table governed in another extension's schema.
 */
#ifndef SCHEMAEVO_CLAIM_H
#define SCHEMAEVO_CLAIM_H

#include "change/capture.h"

extern void claim_before(const Node *statement);
extern bool claim_before_loss(const Capture *capture);
extern void claim_after(const Node *statement);

#endif /* SCHEMAEVO_CLAIM_H */
