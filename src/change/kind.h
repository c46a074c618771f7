/*
 * kind.h
 *	  What each module does for each kind of statement.
 *
 * The table itself is in hooks.c, since it names functions of every module.
 */
#ifndef SCHEMAEVO_KIND_H
#define SCHEMAEVO_KIND_H

#include "nodes/pg_list.h"

struct Capture;
struct LockSet;

typedef void (*StatementStep)(Node *statement);

/* The steps are in the order in which they run. Any of them may be NULL. */
typedef struct StatementKind
{
	NodeTag tag;

	/* Lists the statement's changes. Without it, the gate does not judge. */
	void (*capture)(struct Capture *capture, Node *statement);

	/* Lists its scans and rewrites. Without it, it is never a long lock. */
	void (*scans)(struct Capture *capture, Node *statement);

	/*
	 * Lists the locks that the server is going to take, and takes none. Without
	 * it, the statement waits in the server's queue.
	 */
	void (*locks)(struct LockSet *set, Node *statement);

	/*
	 * Lists the Tables whose archived columns it would lose, or whose fence it
	 * would meet, if their copies were unfinished. It runs in every mode.
	 */
	List *(*spoils_copies)(Node *statement);

	/*
	 * Gets retired columns out of the statement's way, or refuses it. If the
	 * server is going to refuse it anyway, the second runs instead.
	 */
	StatementStep kept_before;
	StatementStep kept_before_failure;

	StatementStep pipeline_before;

	/* Here the server runs the statement, and the gate logs its changes. */

	StatementStep kept_after;

	/*
	 * Whether it can have made a lasting table depend on a temporary object.
	 * "relid" is its table, if capture has found one. NULL means that it can.
	 */
	bool (*may_use_temporary)(const Node *statement, Oid relid);

	StatementStep pipeline_after;

	/* Explain runs "capture", "scans" and then these, and no other step. */

	/* Lists the locks on tables that "scans" has not. */
	void (*blocking)(struct Capture *capture, Node *statement);

	/*
	 * Changes explain's sketch of the catalog as the statement would. Without
	 * it, the statement and all that follow it are "unknown".
	 */
	StatementStep simulate;
} StatementKind;

extern void kind_register(const StatementKind *table, int count);
extern const StatementKind *kind_of(const Node *statement);

#endif /* SCHEMAEVO_KIND_H */
