/*
 * proof.h
 *	  What a table's constraints prove about its rows.
 */
#ifndef SCHEMAEVO_PROOF_H
#define SCHEMAEVO_PROOF_H

#include "catalog/cascade.h"
#include "catalog/table.h"

extern bool proof_is_users_type(TypeRef type);
extern Node *proof_resolve(const Table *table, Node *raw);
extern List *proof_resolve_check(const Table *table, Node *raw);
extern Node *proof_translate(Node *expression, const Table *from,
							 const Table *to);
extern Node *proof_null_test(Node *expression, NullTestType type);
extern bool proof_holds(const Table *table, Node *condition);
extern bool proof_not_null(const Table *table, const char *name,
						   const Cascade *dropped);
extern bool proof_attempt(void (*work)(void *), void *argument);

#endif /* SCHEMAEVO_PROOF_H */
