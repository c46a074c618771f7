/*
 * event_triggers.h
 *	  Tells an error in a user's event trigger from one in its statement.
 */
#ifndef SCHEMAEVO_EVENT_TRIGGERS_H
#define SCHEMAEVO_EVENT_TRIGGERS_H

#include "fmgr.h"

/* For the hooks. */
extern bool event_triggers_watch_function(Oid function);
extern void event_triggers_note_call(FmgrHookEventType event, Oid function);

#endif /* SCHEMAEVO_EVENT_TRIGGERS_H */
