/*
 * elements.c
 *	  Knows the statements inside a running CREATE SCHEMA.
 *
 * No event trigger fires for them, so the ProcessUtility hook asks here, and
 * then treats them as if they stood alone.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "util/xact.h"
#include "kept/kept.h"

/* Lists of a statement and its elements. Only their addresses are looked at. */
static XactStack running;

/* Whether a statement is an element of the innermost running CREATE SCHEMA. */
bool
elements_contain(const Node *statement)
{
	return list_member_ptr(xact_top(&running), statement);
}

/* Remember the elements of a CREATE SCHEMA that is about to run. */
void
elements_begin(Node *statement)
{
	CreateSchemaStmt *stmt = castNode(CreateSchemaStmt, statement);
	MemoryContext old;

	if (stmt->schemaElts == NIL)
		return;

	old = MemoryContextSwitchTo(CurTransactionContext);
	xact_push(&running, lcons(stmt, list_copy(stmt->schemaElts)));
	MemoryContextSwitchTo(old);
}

/* Forget them, once it has run. */
void
elements_end(Node *statement)
{
	if (list_member_ptr(xact_top(&running), statement))
		(void) xact_pop(&running);
}
