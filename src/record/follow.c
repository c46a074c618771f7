/*
 * follow.c
 *	  Keeps what is stored by name attached to its table or column.
 *
 * The notes come from the object access hook, not from the gate, so that every
 * spelling of a rename is followed, in every mode.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "commands/extension.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "util/names.h"
#include "util/role.h"
#include "util/store.h"
#include "util/xact.h"
#include "catalog/table.h"
#include "record/record.h"

typedef struct Note
{
	Oid oid;
	int attnum;
	bool is_schema;
	bool dropped;
	bool by_user; /* and not a move to or from the vault */
	NameData schema;
	NameData table;
	NameData column;
} Note;

static XactStack notes;

static void
copy_name(NameData *to, char *name)
{
	if (name == NULL)
		return;
	strlcpy(NameStr(*to), name, NAMEDATALEN);
	pfree(name);
}

static Note *
add_note(Oid oid, Oid namespace)
{
	Note *note = MemoryContextAllocZero(CurTransactionContext, sizeof(Note));

	note->oid = oid;
	copy_name(&note->schema, get_namespace_name(namespace));
	xact_push(&notes, note);
	return note;
}

void
record_note_relation(Oid relid, int attnum, bool dropped)
{
	Note *note = add_note(relid, get_rel_namespace(relid));

	note->attnum = attnum;
	note->dropped = dropped;
	note->by_user = !role_is_ungated(NULL);
	copy_name(&note->table, get_rel_name(relid));
	if (attnum > 0)
		copy_name(&note->column, get_attname(relid, (AttrNumber) attnum, true));
}

void
record_note_schema(Oid namespace)
{
	add_note(namespace, namespace)->is_schema = true;
}

static void
follow_schema(const Note *note)
{
	char *name = get_namespace_name(note->oid);

	if (name != NULL && strcmp(name, NameStr(note->schema)) != 0)
		store_query("SELECT schemaevo._follow_schema($1, $2)", 2,
					names_quote(NameStr(note->schema)), names_quote(name));
}

static void
follow_relation(const Note *note)
{
	Table old = {.qualified = names_qualify(NameStr(note->schema),
											NameStr(note->table))};
	char *now = NULL;

	if (!note->dropped)
	{
		now = note->attnum > 0 ?
				  get_attname(note->oid, (AttrNumber) note->attnum, true) :
				  names_of_relation(note->oid);
		if (now == NULL ||
			strcmp(now, note->attnum > 0 ? NameStr(note->column) :
										   old.qualified) == 0)
			return;
	}

	/* A rule can name a table that the record has never mentioned. */
	if (note->attnum == 0 && !note->dropped)
		store_query("SELECT schemaevo._follow_table($1, $2, $3::boolean)", 3,
					old.qualified, now, note->by_user ? "true" : "false");
	else if (record_table_id(&old, false) == 0)
		return;
	else if (note->attnum == 0)
		store_query("SELECT schemaevo._forget_table($1)", 1, old.qualified);
	else
		store_query("SELECT schemaevo._follow_column($1, $2, $3)", 3,
					old.qualified, NameStr(note->column), now);
}

void
record_follow(void)
{
	List *pending = NIL;
	Note *note;
	ListCell *cell;

	while ((note = xact_pop(&notes)) != NULL)
		pending = lcons(note, pending);

	foreach(cell, pending)
	{
		note = lfirst(cell);
		if (note->is_schema)
			follow_schema(note);
		else
			follow_relation(note);
	}
	list_free_deep(pending);
}
