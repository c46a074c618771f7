/*
 * record.h
 *	  The log of changes, and those who listen to it.
 */
#ifndef SCHEMAEVO_RECORD_H
#define SCHEMAEVO_RECORD_H

#include "change/change.h"

/*
 * Called at the end of each statement that ran and made changes, in its
 * transaction, with its locks held and as the user who ran it. The changes
 * have been logged: each has its id and outcome, and record_table_id() of its
 * table is "table_ids" at the same position. Not called in the "off" mode.
 */
typedef void (*RecordListener)(List *changes, const int64 *table_ids);

extern void record_listen(RecordListener listener);

/* Give changes their ids while their tables still stand; then log them. */
extern void record_prepare(List *changes);
extern void record_changes(List *changes, const char *statement);
extern void record_notify(const char *kind, int64 id);

/* The id in schemaevo._table, which stays with a table across renames. */
extern int64 record_table_id(const struct Table *table, bool create);
extern bool record_table_joined_extension(const struct Table *table);

/*
 * Keeping what is stored by name attached to its object: note an object just
 * before it is altered or dropped, and catch up once the statement has run.
 */
extern void record_note_relation(Oid relid, int attnum, bool dropped);
extern void record_note_schema(Oid namespace);
extern void record_follow(void);

#endif /* SCHEMAEVO_RECORD_H */
