/*
 * earlier.h
 *	  What a transaction's earlier statements have done to columns and names.
 */
#ifndef SCHEMAEVO_EARLIER_H
#define SCHEMAEVO_EARLIER_H

#include "nodes/plannodes.h"

#include "catalog/table.h"
#include "change/change.h"

typedef struct Earlier Earlier;

typedef struct EarlierColumn
{
	Oid relid;

	/* An added column. It may since have been renamed, retyped or dropped. */
	AttrNumber attnum;
	bool had_default; /* when it was added */
	bool has_descendants; /* its table had, or is partitioned */
	List *reached; /* the OIDs of the tables that it was added to */

	/* A dropped column. */
	char *name;
	char *type;
	TypeRef type_ref; /* the same, as far as it is still there */
	bool cascaded;
	int64 kept_id; /* 0 unless it was kept, from its whole tree */
	ChangeAction action;
} EarlierColumn;

/* What can become of such a column afterwards. */
typedef enum EarlierMark
{
	MARK_GUESSED, /* it has been one half of a replace_column */
	MARK_MAPPED, /* a mapping has filled it, or carried its values away */
	MARK_UPDATED, /* an UPDATE has set the added column */
	MARK_MAYBE_UPDATED, /* for explain: code that it cannot follow may have */
	MARK_COPIED /* an UPDATE filled an added column from the dropped one */
} EarlierMark;

/* What swap.c remembers of tables, and swap_key.c of their keys. */
typedef enum EarlierList
{
	EARLIER_BUILT,
	EARLIER_RENAMED,
	EARLIER_DROPPED,
	EARLIER_KEYS_DROPPED,
	EARLIER_KEYS_UPDATED,
	EARLIER_KEYS_SETTLED,
	EARLIER_TAKEOVERS
} EarlierList;

#define NUM_EARLIER_LISTS (EARLIER_TAKEOVERS + 1)

extern Earlier *earlier_in_transaction(void);
extern Earlier *earlier_copy(const Earlier *from);
extern void earlier_set_line(Earlier *earlier, int line);
extern MemoryContext earlier_context(const Earlier *earlier);
extern void *earlier_push_item(Earlier *earlier, EarlierList list, Size size);
extern List *earlier_items(const Earlier *earlier, EarlierList list);

extern void earlier_note_changes(Earlier *earlier, List *changes);
extern void earlier_note_update(Earlier *earlier, const Table *table,
								const char *column, List *read);
extern void earlier_note_unseen_update(Earlier *earlier);
extern void earlier_note_plan(const PlannedStmt *plan);
extern void earlier_mark(Earlier *earlier, const EarlierColumn *column,
						 EarlierMark mark);

extern int earlier_marked_at(const Earlier *earlier,
							 const EarlierColumn *column, EarlierMark mark);
extern Column *earlier_live_column(const EarlierColumn *added,
								   const Table *table);
extern List *earlier_adds(const Earlier *earlier, const Table *table);
extern List *earlier_drops(const Earlier *earlier, const Table *table);
extern EarlierColumn *earlier_add_named(const Earlier *earlier,
										const Table *table, const char *name);
extern EarlierColumn *earlier_drop_named(const Earlier *earlier,
										 const Table *table, const char *name);
extern List *earlier_unpaired(const Earlier *earlier, List *columns);

#endif /* SCHEMAEVO_EARLIER_H */
