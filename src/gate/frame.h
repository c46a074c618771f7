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
	char *text; /* of the statement, if it has changes */
	List *permitted; /* addresses of the tables and columns that may go */
	List *copies; /* of altered values, to finish once they are altered */
	List *mappings; /* columns to fill once they have been added */
	List *deferred; /* subcommands that wait until those are filled */
	char *view_recipe; /* re-creates the views that were in a new type's way */
} Frame;

/* gate.c */
extern Frame *gate_frame(void);

/* act.c */
extern void act_before(Frame *frame);
extern void act_after(Frame *frame);
extern void act_around_kept(Frame *frame);

/* mapping.c */
extern void mapping_prepare(Frame *frame);
extern bool mapping_reads(const Frame *frame, const Change *drop);
extern void mapping_free_names(Frame *frame);
extern void mapping_finish(Frame *frame);

#endif /* SCHEMAEVO_FRAME_H */
