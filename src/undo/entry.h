/*
 * entry.h
 *	  One statement's entry in the journal, while the statement runs.
 *
 * sql/functions/undo/statements.sql describes the items that it ends up with.
 */
#ifndef SCHEMAEVO_ENTRY_H
#define SCHEMAEVO_ENTRY_H

#include "catalog/objectaddress.h"
#include "lib/stringinfo.h"

#include "catalog/table.h"

typedef enum EntryPhase
{
	PHASE_KEEPING, /* the gate keeps what the statement would lose */
	PHASE_SERVER,
	PHASE_FINISHING /* the gate fills mappings, and puts views back */
} EntryPhase;

typedef struct Entry
{
	MemoryContext context;
	Node *statement;
	Oid role; /* that runs it */
	EntryPhase phase;
	bool has_changes; /* for the log */
	bool is_watched; /* what it creates and drops is noted */
	bool is_understood; /* the items will reverse all of it */
	bool leaves_objects; /* that the script will drop or replace */
	StringInfoData items; /* the elements of a JSON array */

	/* For objects.c. */
	List *created; /* ObjectAddresses, oldest first */
	List *definitions; /* read before their objects were dropped */
	List *rebuilt; /* identities of what the server drops to make again */
	char *kept_objects; /* those in recipes, as " classid/objid " each */
	bool detaches; /* so it drops only what the partition was lent */
	bool puts_views_back;
	bool has_mappings;

	/* For statements.c. */
	Oid relid; /* of the relation that it names */
	ObjectAddress altered; /* what it renames or moves, if no relation */
	Oid old_namespace;
	char *facts_wanted; /* the argument of _read_facts() */
	char *facts; /* as they were before it */
	char *view_steps; /* of the view that it replaces */
	int view_columns; /* how many that had */
	char *recipes; /* of the columns that a mapping may use up */
} Entry;

/* entry.c */
extern StringInfo entry_begin_item(Entry *entry, const char *kind, Oid relid);
extern void entry_end_item(Entry *entry);
extern void entry_add_json(Entry *entry, const char *key, const char *json);
extern void entry_add_sql(Entry *entry, Oid relid, const char *sql);
extern void entry_add_items(Entry *entry, const char *items);
extern char *entry_column_type(const Column *column);
extern char *entry_read(const char *query, const char *first,
						const char *second);

/* begin.c */
extern bool begin_has_window(void);
extern void begin_close_windows(void);

/* objects.c */
extern void objects_note_created(Entry *entry, const ObjectAddress *address);
extern void objects_note_dropped(Entry *entry, const ObjectAddress *address,
								 int flags);
extern void objects_note_cleared(Entry *entry, const ObjectAddress *address);
extern void objects_note_replaced(Entry *entry, Oid classid, Oid oid);
extern void objects_finish(Entry *entry);

/* statements.c */
extern void statements_before(Entry *entry);
extern void statements_note_altered(Entry *entry, const ObjectAddress *address);
extern void statements_note_own(Entry *entry, const Node *own);
extern void statements_after(Entry *entry);

#endif /* SCHEMAEVO_ENTRY_H */
