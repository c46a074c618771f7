/*
 * swap.h
 *	  Tables that take over other tables' names within one transaction.
 */
#ifndef SCHEMAEVO_SWAP_H
#define SCHEMAEVO_SWAP_H

#include "util/tokens.h"
#include "change/capture.h"
#include "change/policy.h"

/* The statement that did something. Whoever notes that sets one of these. */
typedef struct SwapCause
{
	struct SwapStatement *statement; /* the gate's */
	int script_index; /* explain's, from 1 */
	const Policy *policy; /* explain's too, as it was before the statement */
} SwapCause;

/* A table has left its name, by a rename or a drop. */
typedef struct Departure
{
	/* The table as it was then. Retired columns are left out. */
	Table *table;
	List *columns;
	List *key; /* column numbers, here and below */
	char identity; /* as pg_class.relreplident */
	List *identity_columns;
	List *partitions; /* Tables, of all levels */

	Change *change; /* of which only the names and the verdict are set */
	int position; /* among the transaction's departures */
	SwapCause cause;
} Departure;

/* Another table has taken that name. */
typedef struct Takeover
{
	const Departure *departure;
	Oid successor;
	bool may_be_backup; /* the old table has not itself taken over a name */

	/* For each of the departure's columns, the successor's number, or 0. */
	List *counterparts;
	bool lacked_key;

	SwapCause cause;
} Takeover;

/* swap.c */
extern void swap_note_built(Earlier *earlier, const Table *table,
							const Node *statement);
extern Table *swap_table_made_by(const Node *statement);
extern void swap_excuse(List *changes, const Earlier *earlier,
						const Policy *policy, bool is_vouched);
extern bool swap_may_have_begun(const Earlier *earlier, const Change *rename);
extern bool swap_can_defer(const Change *change);
extern void swap_defer(Change *rename);
extern bool swap_any_unseen(List *changes);
extern bool swap_runs_as_rename(const Change *change);
extern bool swap_may_move_rules(const Change *change);
extern bool swap_is_replaceable(const Change *change);
extern List *swap_note_departures(Earlier *earlier, List *changes);
extern List *swap_note_arrivals(Earlier *earlier, List *changes,
								const Table *made);
extern List *swap_note_last_arrivals(Earlier *earlier);
extern List *swap_unfinished(const Earlier *earlier);
extern Change *swap_as_rename(const Departure *departure);
extern List *swap_standing(const Earlier *earlier);

/* swap_compare.c */
extern void swap_describe_table(Departure *departure, Oid relid);
extern void swap_pair_columns(Takeover *takeover);
extern List *swap_differences(const Takeover *takeover, const Policy *policy);
extern List *swap_lasting_lacks(const Takeover *takeover, const Policy *policy);
extern List *swap_unpair(const Change *rename, const Policy *policy);

/* swap_ahead.c */
extern bool swap_may_name(const RangeVar *name, const Table *table);
extern Tokens *swap_block_tokens(const DoStmt *stmt);
extern bool swap_is_finished_by(const Change *rename, const Node *raw);
extern List *swap_statements_ahead(const Node *statement);

#endif /* SCHEMAEVO_SWAP_H */
