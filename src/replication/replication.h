/*
 * replication.h
 *	  What the files of this module share, and what hooks.c connects it to.
 *
 * docs/pipeline-messages.md describes the mechanism.
 */
#ifndef SCHEMAEVO_REPLICATION_H
#define SCHEMAEVO_REPLICATION_H

#include "fmgr.h"
#include "utils/builtins.h"

#include "record/listener.h"

#define TEXT_ARGUMENT(n) text_to_cstring(PG_GETARG_TEXT_PP(n))

/* The columns of schemaevo._outbox. */
enum
{
	OUTBOX_PUBLICATION,
	OUTBOX_ID,
	OUTBOX_MESSAGE,
	OUTBOX_NATTS
};

extern const Listener replication_listener;

/* catch_up.c: for maintain(). */
extern void catch_up_all(void);

/* watch.c: for the object access hook, and the table of statement kinds. */
extern void watch_relation_created(Oid relid);
extern void watch_relation_dropped(Oid relid);
extern void watch_before_create_as(Node *statement);
extern void watch_before_create_subscription(Node *statement);
extern void watch_before_alter_subscription(Node *statement);
extern void watch_after_create(Node *statement);
extern void watch_after_create_as(Node *statement);
extern void watch_after_alter_table(Node *statement);
extern void watch_after_alter_enum(Node *statement);
extern void watch_after_rename(Node *statement);
extern void watch_after_drop(Node *statement);
extern void watch_after_publication(Node *statement);
extern void watch_after_subscription(Node *statement);
extern bool watch_is_sending(void);

/* relax.c: for those two as well, the event triggers and send.c. */
extern void relax_note_drop(Oid classid, Oid oid, int flags);
extern void relax_before_alter_table(Node *statement);
extern void relax_before_alter_domain(Node *statement);
extern void relax_before_rename(Node *statement);
extern void relax_after_server(const Node *statement);
extern char *relax_take_notes(void);
extern void relax_send(void);

extern bool send_is_publishing(void);
extern bool send_is_pipeline(const char *publication);

#endif /* SCHEMAEVO_REPLICATION_H */
