/*
 * views.h
 *	  Rebuilds the views over a column that is being widened.
 */
#ifndef SCHEMAEVO_VIEWS_H
#define SCHEMAEVO_VIEWS_H

#include "nodes/pg_list.h"

/* Drop views and all that is built on them. Returns what puts them back. */
extern char *views_take_down(List *views);
extern void views_put_back(const char *recipe);

#endif /* SCHEMAEVO_VIEWS_H */
