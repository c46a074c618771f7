/*
 * views.h
 *	  Takes down the views over a column whose type is changing, and rebuilds
 * them.
 */
#ifndef SCHEMAEVO_VIEWS_H
#define SCHEMAEVO_VIEWS_H

#include "util/lockset.h"
#include "catalog/cascade.h"

/* An object whose definition does not fit the column's new type. */
typedef struct RebuildFailure
{
	const char *what; /* such as "view public.stock" */
	const char *why; /* the server's message */
	int sqlerrcode;
} RebuildFailure;

extern void views_list_locks(LockSet *set, List *views);
extern Cascade *views_cascade(List *views);
extern char *views_take_down(const Cascade *cascade);
extern RebuildFailure *views_put_back(const char *steps);

#endif /* SCHEMAEVO_VIEWS_H */
