/*
 * xact.h
 *	  A stack that an abort unwinds, and that ends with the transaction.
 *
 * No event trigger fires for a statement that fails, so this is where state
 * that spans a statement lives. Items belong in CurTransactionContext.
 */
#ifndef SCHEMAEVO_XACT_H
#define SCHEMAEVO_XACT_H

#include "nodes/pg_list.h"

/* Declare it static; zeroes are its initial state. */
typedef struct XactStack
{
	List *items; /* oldest first */
	List *subxacts;
	bool registered;
} XactStack;

extern void xact_push(XactStack *stack, void *item);
extern void *xact_top(const XactStack *stack);
extern void *xact_pop(XactStack *stack);
extern void xact_check_at_end(void (*check)(void));

#endif /* SCHEMAEVO_XACT_H */
