/*
 * vet.h
 *	  Parsing of the expressions that a source sends.
 */
#ifndef SCHEMAEVO_VET_H
#define SCHEMAEVO_VET_H

#include "nodes/nodes.h"
#include "utils/relcache.h"

extern Node *vet_parse_expression(const char *sql, Relation rel);
extern bool vet_is_listed(const char *const *list, const char *name);

#endif /* SCHEMAEVO_VET_H */
