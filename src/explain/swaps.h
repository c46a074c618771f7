/*
 * swaps.h
 *	  Follows a script's swaps in the sketch.
 */
#ifndef SCHEMAEVO_SWAPS_H
#define SCHEMAEVO_SWAPS_H

#include "change/swap_key.h"

/* Changes that are judged only after their statement, or at the commit. */
typedef struct LateVerdict
{
	List *changes;
	int script_index; /* of the statement that they come from, from 1 */
	int uncertain_since; /* a line that leaves a table's columns unknown, or 0
						  */
} LateVerdict;

extern bool swaps_ends_transaction(const TransactionStmt *stmt);
extern bool swaps_defer(const Capture *capture, List *script, int next);
extern List *swaps_give_up_keys(Capture *capture);
extern KeyMove swaps_move_key(Capture *capture, List *script, int next);
extern const char *swaps_simulate(Node *statement, int script_index,
								  const Capture *capture, LateVerdict *verdict);
extern List *swaps_at_commit(void);

#endif /* SCHEMAEVO_SWAPS_H */
