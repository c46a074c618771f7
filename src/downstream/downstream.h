/*
 * downstream.h
 *	  What hooks.c connects this module to.
 */
#ifndef SCHEMAEVO_DOWNSTREAM_H
#define SCHEMAEVO_DOWNSTREAM_H

#include "change/change.h"

/* affected.c */
extern int64 downstream_count_affected(const Change *change);

/* check.c */
extern void check_vet_command(Node *command);

#endif /* SCHEMAEVO_DOWNSTREAM_H */
