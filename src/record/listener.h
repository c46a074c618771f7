/*
 * listener.h
 *	  How a module hears of what has happened in another.
 *
 * A module that wants to know exports one Listener, and hooks.c lists them all.
 * Each callback runs in the transaction that caused it, with its locks held.
 */
#ifndef SCHEMAEVO_LISTENER_H
#define SCHEMAEVO_LISTENER_H

#include "nodes/pg_list.h"

/* What happens to kept things without being a Change. */
typedef enum KeptEvent
{
	KEPT_REMOVED, /* a retired column has left its table */
	KEPT_COLUMN_RESTORED, /* it is live again as new_name, and not yet filled */
	KEPT_TABLE_RESTORED
} KeptEvent;

typedef struct SeamEnd
{
	Oid relid;
	const char *column; /* its present name */
	const char *cause; /* as in the view schemaevo.seams */
	bool waived; /* and not closed */
} SeamEnd;

/* Any callback may be NULL. A "table_id" is an id in schemaevo._table. */
typedef struct Listener
{
	/*
	 * A statement has run, and its Changes have been logged: each has its ids
	 * and its outcome. Called as the user who ran it, after the callbacks for
	 * its renames. Not called in the "off" mode. The unseen renames of a swap
	 * are among them, though the log does not have those.
	 */
	void (*changes_logged)(List *changes);

	/*
	 * The next ten come from what the server really did (see renames.c), so
	 * they are called in every mode and however the statement was spelt.
	 * "by_user" is false for the extension's own renames of retired columns.
	 */
	void (*column_renamed)(int64 table_id, const char *old_name,
						   const char *new_name, bool by_user);
	void (*column_dropped)(int64 table_id, const char *name);
	void (*table_dropped)(int64 table_id);
	void (*schema_renamed)(const char *old_name, const char *new_name);

	/* The policy's rules have followed one of those; see _move_rules(). */
	void (*rules_moved)(const char *old_prefix, const char *new_prefix,
						bool whole);

	/* For tables with or without an id, and not for moves to the vault. */
	void (*user_renamed_table)(const char *old_name, const char *new_name);
	void (*user_renamed_column)(const char *table, const char *old_name,
								const char *new_name);
	void (*label_renamed)(Oid type, const char *old_name, const char *new_name);
	void (*publication_renamed)(const char *old_name, const char *new_name);
	void (*subscription_renamed)(const char *old_name, const char *new_name);

	/*
	 * In a swap an id stays with the name, so a table gets another. Whatever is
	 * of its rows and columns has to follow. Nothing made before id "since"
	 * names this table by the old id.
	 */
	void (*table_renumbered)(int64 old_id, int64 new_id, int64 since);

	void (*kept_moved)(KeptEvent event, Oid relid, const char *column,
					   const char *new_name);

	/* restore() has finished with an entry. "column" is NULL for a table. */
	void (*entry_restored)(int64 table_id, int64 kept_id, const char *column);

	/*
	 * An open seam has been closed or waived. A backfill has written all its
	 * rows by then. Not called for a seam that is closed from the start, or
	 * that goes with its column.
	 */
	void (*seam_ended)(const SeamEnd *end);
} Listener;

extern void listeners_register(const Listener *const *list);
extern const Listener *const *listeners_all(void);

/* Call one callback of each listener that has it, in the order of the list. */
#define listeners_tell(callback, ...) \
	do \
	{ \
		for (const Listener *const *next_ = listeners_all(); *next_ != NULL; \
			 next_++) \
			if ((*next_)->callback != NULL) \
				(*next_)->callback(__VA_ARGS__); \
	} while (0)

#endif /* SCHEMAEVO_LISTENER_H */
