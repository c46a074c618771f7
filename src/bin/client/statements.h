/*
 * statements.h
 *	  Follows the transactions of a script from statement to statement.
 */
#ifndef CLIENT_STATEMENTS_H
#define CLIENT_STATEMENTS_H

#include "shared/pool.h"

/* Lines count from 1, and 0 means that there is none. */
typedef struct Statements
{
	int count;
	bool ends_in_block;
	int lone_line; /* of the first that no transaction block may contain */
	int misplaced_line; /* of the first such that a block does contain */
	const char *autocommitted; /* with a COMMIT after each outside a block */
} Statements;

extern Statements statements_scan(const char *sql, bool in_block);

#endif /* CLIENT_STATEMENTS_H */
