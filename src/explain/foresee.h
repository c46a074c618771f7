/*
 * foresee.h
 *	  Tells the gate what it will refuse in the rest of a query string.
 */
#ifndef SCHEMAEVO_FORESEE_H
#define SCHEMAEVO_FORESEE_H

#include "nodes/pg_list.h"

extern void foresee_refusals(const char *string, int location, List **refusals);

#endif /* SCHEMAEVO_FORESEE_H */
