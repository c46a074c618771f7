/*
 * frame.h
 *	  What the gate carries from the start of a statement to its end.
 */
#ifndef SCHEMAEVO_FRAME_H
#define SCHEMAEVO_FRAME_H

#include "change/capture.h"

typedef struct Frame
{
	MemoryContext context;
	Capture *capture;
	char *text;
	List *permitted; /* addresses of the tables and columns that may go */
	List *copies; /* of altered values, to finish once they are altered */
	List *mappings; /* columns to fill once they have been added */
	List *deferred; /* subcommands that have to wait for that */
	char *view_recipe; /* re-creates the views that a widening took down */
} Frame;

/* That of the innermost running statement that has one, or NULL. */
extern Frame *gate_frame(void);

/* Keep what the statement would lose, and edit it to match. */
extern void act_before(Frame *frame);
extern void act_after(Frame *frame);

/* The part of that which applies in the "observe" mode too. */
extern void act_around_kept(Frame *frame);

/* Carrying a dropped column's values into an added one. */
extern void mapping_prepare(Frame *frame);
extern bool mapping_reads(const Frame *frame, const Change *drop);
extern void mapping_finish(Frame *frame);

#endif /* SCHEMAEVO_FRAME_H */
