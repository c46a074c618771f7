/*
 * functions.h
 *	  The users' functions that an expression may run, and their definitions.
 */
#ifndef SCHEMAEVO_FUNCTIONS_H
#define SCHEMAEVO_FUNCTIONS_H

#include "nodes/parsenodes.h"

#include "catalog/conversion.h"

/* Its texts are the same from the catalog as from CREATE FUNCTION. */
typedef struct FunctionDef
{
	Oid oid; /* InvalidOid for one that a script creates */
	Oid namespace;
	char *identity; /* the qualified name, and the types of the arguments */
	char *traits; /* all else that bears on its results */
	char *body;
	bool is_partial; /* from a statement that has more to it than these */
} FunctionDef;

extern bool functions_is_users(Oid function);
extern List *functions_in_catalog(const char *name);
extern List *functions_after_create(List *functions,
									const CreateFunctionStmt *stmt,
									Oid namespace, const char *schema);

/* functions_digest.c */
extern char *functions_digest(const Conversion *conversion, const Table *table);

#endif /* SCHEMAEVO_FUNCTIONS_H */
