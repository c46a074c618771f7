/*
 * swap_key.h
 *	  Primary keys that are dropped, and added again just as they were.
 */
#ifndef SCHEMAEVO_SWAP_KEY_H
#define SCHEMAEVO_SWAP_KEY_H

#include "change/swap.h"

/* All that tells one primary key from another. Its name does not. */
typedef struct KeyShape
{
	List *columns; /* their numbers, in order */
	List *included; /* likewise, in any order */
	bool is_deferrable;
	bool is_deferred;
	bool has_period;
} KeyShape;

/* A key that has been dropped on the promise that it will come back. */
typedef struct AbsentKey
{
	Change *drop; /* judged */
	KeyShape shape;
	SwapCause cause;
} AbsentKey;

/* What a statement does that is no change. At most one of these is set. */
typedef struct KeyMove
{
	Change *drop;
	AbsentKey *returned;
} KeyMove;

extern void swap_key_excuse(Capture *capture);
extern bool swap_key_may_leave(const Capture *capture);
extern KeyMove swap_key_take_move(const Earlier *earlier, Capture *capture,
								  List *ahead);
extern AbsentKey *swap_key_note_move(Earlier *earlier, KeyMove move);
extern void swap_key_note_update(Earlier *earlier, const Table *table,
								 const char *column);
extern void swap_key_note_plan(const PlannedStmt *plan);

extern List *swap_key_spoiled_by(const Earlier *earlier,
								 const Capture *capture);
extern List *swap_key_missing(const Earlier *earlier);
extern Change *swap_key_give_up(Earlier *earlier, AbsentKey *key);

#endif /* SCHEMAEVO_SWAP_KEY_H */
