/*
 * definitions.h
 *	  Reads the definitions of the objects in a cascade, and drops the objects.
 */
#ifndef SCHEMAEVO_DEFINITIONS_H
#define SCHEMAEVO_DEFINITIONS_H

#include "catalog/cascade.h"

/* order.c */
extern char *order_objects(const Cascade *cascade);

/* definitions.c */
extern char *definitions_read(const char *reader, const char *objects);
extern void definitions_drop(const Cascade *cascade, bool with_roots);

#endif /* SCHEMAEVO_DEFINITIONS_H */
