/*
 * renames.c
 *	  Keeps what is stored by name attached to its object.
 *
 * The extension's tables hold names, since a dump changes every OID. When the
 * server alters or drops an object, the object access hook has its name noted
 * here. Once the statement has run, the name is read again, and the listeners
 * are told of a difference. No parse tree is involved, so this works for every
 * spelling of a rename, and in every mode.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_class.h"
#include "catalog/pg_enum.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_publication.h"
#include "catalog/pg_subscription.h"
#include "catalog/pg_type.h"
#include "fmgr.h"
#include "utils/catcache.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "util/calls.h"
#include "util/names.h"
#include "util/role.h"
#include "util/store.h"
#include "util/xact.h"
#include "record/listener.h"
#include "record/record.h"
#include "record/renames.h"

typedef struct Note Note;

/* A kind of object that is stored by its name. */
typedef struct NamedKind
{
	/* Its name as of now, or NULL if it has gone. */
	char *(*read_name)(const Note *note);
	void (*renamed)(const Note *note, const char *new_name);
	void (*dropped)(const Note *note); /* NULL if drops are not noted */
} NamedKind;

struct Note
{
	const NamedKind *kind;
	Oid oid; /* for a column, its table's */
	AttrNumber attnum;
	Oid enum_type; /* of a label */
	char *table; /* of a column */
	char *name;
	bool is_drop;
	bool by_user; /* and not a move to or from the vault */
	bool takes_rules; /* which a move of ours and a swap's do not */
};

PG_FUNCTION_INFO_V1(schemaevo_tell_table_dropped);
PG_FUNCTION_INFO_V1(schemaevo_tell_table_renumbered);

static XactStack notes;

/* The OIDs that renames_leave_rules() was given. */
static XactStack swapping;

static char *
schema_name(const Note *note)
{
	return get_namespace_name(note->oid);
}

static void
schema_renamed(const Note *note, const char *new_name)
{
	store_query("SELECT schemaevo._rename_schema($1, $2, $3::boolean)", 3,
				names_quote(note->name), names_quote(new_name),
				note->takes_rules ? "true" : "false");
	listeners_tell(schema_renamed, note->name, new_name);
	if (note->takes_rules)
		listeners_tell(rules_moved, psprintf("%s.", names_quote(note->name)),
					   psprintf("%s.", names_quote(new_name)), false);
}

static char *
table_name(const Note *note)
{
	return names_of_relation(note->oid);
}

/* A rule can name a table that has no id, so this does not ask for one. */
static void
table_renamed(const Note *note, const char *new_name)
{
	store_query("SELECT schemaevo._rename_table($1, $2, $3::boolean)", 3,
				note->name, new_name, note->takes_rules ? "true" : "false");
	if (note->by_user)
		listeners_tell(user_renamed_table, note->name, new_name);
	if (note->takes_rules)
		listeners_tell(rules_moved, note->name, new_name, true);
}

static void
table_dropped(const Note *note)
{
	if (record_find_table(note->name) != 0)
		store_query("SELECT schemaevo._forget_table($1)", 1, note->name);
}

static char *
column_name(const Note *note)
{
	return get_attname(note->oid, note->attnum, true);
}

static void
column_renamed(const Note *note, const char *new_name)
{
	int64 table_id = record_find_table(note->table);

	if (table_id != 0)
		listeners_tell(column_renamed, table_id, note->name, new_name,
					   note->by_user);
	if (note->by_user)
		listeners_tell(user_renamed_column, note->table, note->name, new_name);
}

static void
column_dropped(const Note *note)
{
	int64 table_id = record_find_table(note->table);

	if (table_id != 0)
		listeners_tell(column_dropped, table_id, note->name);
}

static char *
label_name(const Note *note)
{
	HeapTuple tuple = SearchSysCache1(ENUMOID, ObjectIdGetDatum(note->oid));
	char *label;

	if (!HeapTupleIsValid(tuple))
		return NULL;
	label = pstrdup(NameStr(((Form_pg_enum) GETSTRUCT(tuple))->enumlabel));
	ReleaseSysCache(tuple);
	return label;
}

static void
label_renamed(const Note *note, const char *new_name)
{
	listeners_tell(label_renamed, note->enum_type, note->name, new_name);
}

static char *
publication_name(const Note *note)
{
	return get_publication_name(note->oid, true);
}

static void
publication_renamed(const Note *note, const char *new_name)
{
	listeners_tell(publication_renamed, note->name, new_name);
}

static char *
subscription_name(const Note *note)
{
	return get_subscription_name(note->oid, true);
}

static void
subscription_renamed(const Note *note, const char *new_name)
{
	listeners_tell(subscription_renamed, note->name, new_name);
}

static const NamedKind schemas = {schema_name, schema_renamed, NULL};
static const NamedKind tables = {table_name, table_renamed, table_dropped};
static const NamedKind columns = {column_name, column_renamed, column_dropped};
static const NamedKind labels = {label_name, label_renamed, NULL};
static const NamedKind publications = {publication_name, publication_renamed,
									   NULL};
static const NamedKind subscriptions = {subscription_name, subscription_renamed,
										NULL};

/* Complete a note with the object's present name, and keep a copy of it. */
static void
add_note(Note note)
{
	char *name = note.kind->read_name(&note);
	char *table = note.kind == &columns ? table_name(&note) : NULL;
	MemoryContext old;

	Assert(!note.is_drop || note.kind->dropped != NULL);
	if (name == NULL)
		return;
	note.by_user = !role_is_ungated(NULL);
	note.takes_rules = (note.by_user || note.kind == &schemas) &&
					   (xact_top(&swapping) == NULL ||
						*(Oid *) xact_top(&swapping) != note.oid);

	/* Only the copies last, and not what it took to read the names. */
	old = MemoryContextSwitchTo(CurTransactionContext);
	note.name = pstrdup(name);
	note.table = table ? pstrdup(table) : NULL;
	xact_push(&notes, memcpy(palloc(sizeof(Note)), &note, sizeof(Note)));
	MemoryContextSwitchTo(old);
}

static void
note_relation(Oid relid, int attnum, bool is_drop)
{
	char relkind = get_rel_relkind(relid);

	if ((relkind == RELKIND_RELATION || relkind == RELKIND_PARTITIONED_TABLE) &&
		get_rel_persistence(relid) != RELPERSISTENCE_TEMP)
		add_note((Note){.kind = attnum > 0 ? &columns : &tables,
						.oid = relid,
						.attnum = (AttrNumber) attnum,
						.is_drop = is_drop});
}

/* The server says only that the type was altered, so note all its labels. */
static void
note_labels(Oid type)
{
	CatCList *list;

	if (!type_is_enum(type))
		return;
	list = SearchSysCacheList1(ENUMTYPOIDNAME, ObjectIdGetDatum(type));
	for (int i = 0; i < list->n_members; i++)
	{
		Form_pg_enum label = (Form_pg_enum) GETSTRUCT(&list->members[i]->tuple);

		add_note((Note){.kind = &labels, .oid = label->oid, .enum_type = type});
	}
	ReleaseSysCacheList(list);
}

/*
 * Note an object that the server has just altered. The caches must still show
 * it as it was, as they do while the post-alter hook runs.
 */
void
renames_note_alter(Oid classid, Oid oid, int attnum)
{
	if (classid == RelationRelationId)
		note_relation(oid, attnum, false);
	else if (classid == TypeRelationId)
		note_labels(oid);
	else if (classid == NamespaceRelationId)
		add_note((Note){.kind = &schemas, .oid = oid});
	else if (classid == PublicationRelationId)
		add_note((Note){.kind = &publications, .oid = oid});
	else if (classid == SubscriptionRelationId)
		add_note((Note){.kind = &subscriptions, .oid = oid});
}

/* Note a relation, or a column of one, that the server is about to drop. */
void
renames_note_drop(Oid relid, int attnum)
{
	note_relation(relid, attnum, true);
}

static void
settle(const Note *note)
{
	char *name;

	if (note->is_drop)
	{
		note->kind->dropped(note);
		return;
	}
	name = note->kind->read_name(note);
	if (name != NULL && strcmp(name, note->name) != 0)
		note->kind->renamed(note, name);
}

/*
 * Act on all that has been noted, oldest first. The start and the end of each
 * statement do this, so that no object is noted twice and its rename told
 * twice. So must code that has run DDL internally and then reads stored names.
 */
void
renames_settle(void)
{
	List *pending = NIL;
	Note *note;
	ListCell *cell;

	/* A listener may run DDL, and so come back here. */
	while ((note = xact_pop(&notes)) != NULL)
		pending = lcons(note, pending);

	foreach(cell, pending)
	{
		note = lfirst(cell);
		settle(note);
		pfree(note->name);
		if (note->table != NULL)
			pfree(note->table);
	}
	list_free_deep(pending);
}

/*
 * Until renames_stop_leaving_rules(), a rename of this table or schema leaves
 * its rules with the old name.
 */
void
renames_leave_rules(Oid oid)
{
	Oid *item = MemoryContextAlloc(CurTransactionContext, sizeof(Oid));

	*item = oid;
	xact_push(&swapping, item);
}

/* End the latest renames_leave_rules(). */
void
renames_stop_leaving_rules(void)
{
	Assert(xact_top(&swapping) != NULL);
	(void) xact_pop(&swapping);
}

/* _tell_table_renumbered(old_id, new_id, since) */
Datum
schemaevo_tell_table_renumbered(PG_FUNCTION_ARGS)
{
	calls_require_superuser();
	listeners_tell(table_renumbered, PG_GETARG_INT64(0), PG_GETARG_INT64(1),
				   PG_GETARG_INT64(2));
	PG_RETURN_VOID();
}

/* _tell_table_dropped(table_id) */
Datum
schemaevo_tell_table_dropped(PG_FUNCTION_ARGS)
{
	calls_require_superuser();
	listeners_tell(table_dropped, PG_GETARG_INT64(0));
	PG_RETURN_VOID();
}
