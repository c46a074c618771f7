/*
 * script.h
 *	  Reads a migration script as people and editors save it.
 */
#ifndef SCHEMAEVO_SCRIPT_H
#define SCHEMAEVO_SCRIPT_H

#include "nodes/pg_list.h"

typedef struct ScriptStatement
{
	Node *tree;
	char *text;
	int line;
	int location; /* as the parser gives it */
} ScriptStatement;

extern List *script_parse(const text *script);

#endif /* SCHEMAEVO_SCRIPT_H */
