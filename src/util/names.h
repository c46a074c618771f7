/*
 * names.h
 *	  Names as the record stores them: qualified, and quoted where SQL needs it.
 */
#ifndef SCHEMAEVO_NAMES_H
#define SCHEMAEVO_NAMES_H

#include "nodes/pg_list.h"

extern char *names_quote(const char *name);
extern char *names_qualify(const char *schema, const char *name);
extern char *names_of_relation(Oid relid);
extern Oid names_find_relation(const char *qualified);
extern bool names_contain(List *names, const char *name);
extern List *names_from_nodes(List *nodes);
extern char *names_join(List *names);

#endif /* SCHEMAEVO_NAMES_H */
