/*
 * takeover.h
 *	  The gate's part in a swap: deferring, judging and recording it.
 */
#ifndef SCHEMAEVO_TAKEOVER_H
#define SCHEMAEVO_TAKEOVER_H

#include "change/swap_key.h"

extern void takeover_defer_renames(Capture *capture);
extern void takeover_before(const Capture *capture, const char *text);
extern void takeover_after(List *changes, const char *text);
extern void takeover_after_create(const Node *statement);

extern bool takeover_give_up_keys(const Capture *capture);
extern KeyMove takeover_excuse_key(Capture *capture);
extern void takeover_note_key(const Capture *capture, KeyMove move);
extern void takeover_before_commit(void);

#endif /* SCHEMAEVO_TAKEOVER_H */
