/*
 * replication.h
 *	  What the files of this part share. docs/pipelines.md has the mechanism.
 */
#ifndef SCHEMAEVO_REPLICATION_H
#define SCHEMAEVO_REPLICATION_H

#include "fmgr.h"
#include "utils/builtins.h"

#define TEXT_ARGUMENT(n) text_to_cstring(PG_GETARG_TEXT_PP(n))

/* The columns of schemaevo._outbox. */
enum
{
	OUTBOX_PUBLICATION,
	OUTBOX_ID,
	OUTBOX_MESSAGE,
	OUTBOX_NATTS
};

extern void send_init(void);
extern void watch_init(void);

/* Whether publish() is in force in this database. Cached. */
extern bool send_is_publishing(void);

#endif /* SCHEMAEVO_REPLICATION_H */
