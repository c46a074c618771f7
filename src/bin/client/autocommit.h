/*
 * autocommit.h
 *	  Spells out the commits of a script that runs without a transaction.
 */
#ifndef CLIENT_AUTOCOMMIT_H
#define CLIENT_AUTOCOMMIT_H

#include "shared/pool.h"

extern void autocommit_append(StringInfo out, const char *sql);

#endif /* CLIENT_AUTOCOMMIT_H */
