/*
 * keep_all.h
 *	  Lets a transaction give up the policy's leave to destroy values.
 */
#ifndef SCHEMAEVO_KEEP_ALL_H
#define SCHEMAEVO_KEEP_ALL_H

#include "change/change.h"

extern void keep_all_begin(void);
extern bool keep_all_retires(const Change *drop);
extern void keep_all_apply(Change *change);

#endif /* SCHEMAEVO_KEEP_ALL_H */
