/*
 * gate.h
 *	  The gate's work at the start and at the end of a statement.
 */
#ifndef SCHEMAEVO_GATE_H
#define SCHEMAEVO_GATE_H

#include "nodes/nodes.h"

extern bool gate_is_exempt(const Node *statement);
extern bool gate_begin_statement(Node *statement);
extern void gate_end_statement(Node *statement);
extern Oid gate_table_of(const Node *statement);

#endif /* SCHEMAEVO_GATE_H */
