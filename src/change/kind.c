/*
 * kind.c
 *	  Looks a statement up in the table of statement kinds.
 */
#include "postgres.h"

#include "change/kind.h"

static const StatementKind *kinds = NULL;
static int num_kinds = 0;

/* Set the table, once, when the library is loaded. It is not copied. */
void
kind_register(const StatementKind *table, int count)
{
	Assert(kinds == NULL);
	kinds = table;
	num_kinds = count;
}

/* The statement's entry. A kind that is not listed gets one with no steps. */
const StatementKind *
kind_of(const Node *statement)
{
	static const StatementKind unlisted = {T_Invalid};

	Assert(kinds != NULL);
	for (int i = 0; i < num_kinds; i++)
		if (kinds[i].tag == nodeTag(statement))
			return &kinds[i];
	return &unlisted;
}
