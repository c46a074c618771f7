/*
 * relax.c
 *	  Remembers how a source's tables and types were before a statement, so that
 *	  targets hear of whatever it relaxes.
 *
 * A statement names only some of what it affects. So a table is also noted when
 * the first of its constraints, indexes or defaults is about to be dropped, for
 * whatever reason. Nothing is stored, since two statements can work on one
 * table at once, and must not wait for each other on our account.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/index.h"
#include "catalog/namespace.h"
#include "catalog/partition.h"
#include "catalog/pg_attrdef.h"
#include "catalog/pg_class.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "parser/parse_type.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "util/role.h"
#include "util/store.h"
#include "util/xact.h"
#include "gate/frame.h"
#include "replication/replication.h"

typedef enum NoteKind
{
	NOTE_TABLE,
	NOTE_TYPE,
	NOTE_REBUILT, /* a rule that the server drops only to make it again */
	NOTE_GOING /* an index that DROP INDEX CONCURRENTLY has begun on */
} NoteKind;

static const char *const kind_names[] = {
	[NOTE_TABLE] = "table",
	[NOTE_TYPE] = "type",
	[NOTE_REBUILT] = "rebuilt",
	[NOTE_GOING] = "going",
};

typedef struct Note
{
	NoteKind kind;
	Oid oid;
	char *was; /* JSON, or NULL if no publication has it */
	const Node *awaits; /* the statement that has yet to change it, if any */
} Note;

/* The columns of schemaevo._before_relaxing(). */
enum
{
	BEFORE_OID,
	BEFORE_WAS
};

static XactStack notes;

static Note *
find_note(NoteKind kind, Oid oid)
{
	ListCell *cell;

	foreach(cell, notes.items)
	{
		Note *note = lfirst(cell);

		if (note->kind == kind && note->oid == oid)
			return note;
	}
	return NULL;
}

static Note *
add_note(NoteKind kind, Oid oid, const char *was)
{
	Note *note = MemoryContextAllocZero(CurTransactionContext, sizeof(Note));

	note->kind = kind;
	note->oid = oid;
	if (was != NULL)
		note->was = MemoryContextStrdup(CurTransactionContext, was);
	xact_push(&notes, note);
	return note;
}

/* For a statement, its table's inheritance children are noted too. */
static void
note_definition(NoteKind kind, Oid oid, const Node *statement)
{
	ListCell *cell;

	if (!OidIsValid(oid) || (statement == NULL && find_note(kind, oid) != NULL))
		return;
	foreach(cell, store_query("SELECT * FROM schemaevo._before_relaxing("
							  "$1, $2::oid, $3::boolean)",
							  3, kind_names[kind], store_oid_text(oid),
							  statement ? "true" : "false"))
	{
		char **row = lfirst(cell);
		Note *note = find_note(kind, atooid(row[BEFORE_OID]));

		if (note == NULL)
			note = add_note(kind, atooid(row[BEFORE_OID]), row[BEFORE_WAS]);
		if (note->awaits == NULL)
			note->awaits = statement;
	}
}

/*
 * DROP INDEX CONCURRENTLY lets in rows that break the index before it ends, so
 * targets are told with the first of its commits.
 */
static void
before_commit(XactEvent event, void *argument)
{
	if (event != XACT_EVENT_PRE_COMMIT || xact_top(&notes) == NULL)
		return;
	PushActiveSnapshot(GetTransactionSnapshot());
	relax_send();
	PopActiveSnapshot();
}

static void
note_concurrent_drop(Oid index)
{
	static bool is_registered = false;

	if (!is_registered)
		RegisterXactCallback(before_commit, NULL);
	is_registered = true;
	add_note(NOTE_GOING, index, NULL);
}

/* The table or the domain that a rule or a default belongs to. */
static Oid
holder_of(Oid classid, Oid oid, NoteKind *kind)
{
	char relkind = classid == RelationRelationId ? get_rel_relkind(oid) : '\0';
	Form_pg_constraint form;
	HeapTuple tuple;
	Oid holder;

	*kind = NOTE_TABLE;
	if (relkind == RELKIND_INDEX || relkind == RELKIND_PARTITIONED_INDEX)
		return IndexGetRelation(oid, false);
	if (classid == AttrDefaultRelationId)
		return GetAttrDefaultColumnAddress(oid).objectId;
	if (classid != ConstraintRelationId)
		return InvalidOid;

	tuple = SearchSysCache1(CONSTROID, ObjectIdGetDatum(oid));
	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for constraint %u", oid);
	form = (Form_pg_constraint) GETSTRUCT(tuple);
	if (OidIsValid(form->contypid))
		*kind = NOTE_TYPE;
	holder = *kind == NOTE_TYPE ? form->contypid : form->conrelid;
	ReleaseSysCache(tuple);
	return holder;
}

/* Whether a partition's rule or default goes only because its parent's does. */
static bool
goes_with_parent(Oid classid, Oid oid, Oid relid)
{
	HeapTuple tuple;
	bool is_inherited;

	if (!get_rel_relispartition(relid))
		return false;
	if (classid == RelationRelationId)
		return get_rel_relispartition(oid);
	if (classid == AttrDefaultRelationId)
		return find_note(NOTE_TABLE, get_partition_parent(relid, true)) != NULL;
	tuple = SearchSysCache1(CONSTROID, ObjectIdGetDatum(oid));
	is_inherited = ((Form_pg_constraint) GETSTRUCT(tuple))->coninhcount > 0;
	ReleaseSysCache(tuple);
	return is_inherited;
}

/* Asks nothing of the extension's own tables, which may be half dropped. */
static bool
may_be_published(Oid relid)
{
	char relkind = get_rel_relkind(relid);

	return (relkind == RELKIND_RELATION ||
			relkind == RELKIND_PARTITIONED_TABLE) &&
		   get_rel_persistence(relid) == RELPERSISTENCE_PERMANENT &&
		   get_rel_namespace(relid) != store_namespace();
}

/*
 * Called for each object that is about to be dropped, with the server's
 * PERFORM_DELETION flags. The extension's own drops count only as part of a
 * user's statement: a restore, say, puts back what it takes down.
 */
void
relax_note_drop(Oid classid, Oid oid, int flags)
{
	NoteKind kind;
	Oid holder = holder_of(classid, oid, &kind);

	if (!OidIsValid(holder) ||
		(kind == NOTE_TABLE && !may_be_published(holder)) ||
		(role_is_ungated(NULL) && gate_frame() == NULL))
		return;

	if ((flags & PERFORM_DELETION_INTERNAL) != 0)
	{
		if (notes.items != NIL)
			add_note(NOTE_REBUILT, oid, NULL);
	}
	else if (!watch_is_sending())
		return;
	else if (kind == NOTE_TABLE && goes_with_parent(classid, oid, holder))
	{
		ListCell *cell;

		foreach(cell, get_partition_ancestors(holder))
			note_definition(kind, lfirst_oid(cell), NULL);
	}
	else
	{
		note_definition(kind, holder, NULL);
		if ((flags & PERFORM_DELETION_CONCURRENTLY) != 0)
			note_concurrent_drop(oid);
	}
}

/* Such a collation makes a unique index refuse strings that differ. */
static bool
is_nondeterministic(Oid relid, const char *column)
{
	AttrNumber attnum = get_attnum(relid, column);
	Oid type;
	int32 typmod;
	Oid collation;

	if (attnum <= 0)
		return false;
	get_atttypetypmodcoll(relid, attnum, &type, &typmod, &collation);
	return OidIsValid(collation) && !get_collation_isdeterministic(collation);
}

/* Whether it can relax a table before, or without, dropping an object. */
static bool
may_relax(Oid relid, const AlterTableCmd *cmd)
{
	if (cmd->subtype == AT_AlterColumnType)
		return is_nondeterministic(relid, cmd->name);
	return cmd->subtype == AT_DropNotNull || cmd->subtype == AT_DropIdentity ||
		   cmd->subtype == AT_DropExpression ||
		   cmd->subtype == AT_DropConstraint ||
		   cmd->subtype == AT_AlterConstraint;
}

static bool
is_watched(const Node *statement)
{
	return watch_is_sending() && !role_is_ungated(statement);
}

/* Notes a stand-alone composite type. False for any other relation. */
static bool
note_composite(Oid relid, const Node *statement)
{
	if (get_rel_relkind(relid) != RELKIND_COMPOSITE_TYPE)
		return false;
	note_definition(NOTE_TYPE, get_rel_type_id(relid), statement);
	return true;
}

/* Note what an ALTER TABLE, or an ALTER TYPE of a composite, may relax. */
void
relax_before_alter_table(Node *statement)
{
	AlterTableStmt *stmt = castNode(AlterTableStmt, statement);
	Oid relid;
	ListCell *cell;

	if (!is_watched(statement))
		return;
	relid = RangeVarGetRelid(stmt->relation, NoLock, true);
	if (note_composite(relid, statement))
		return;
	foreach(cell, stmt->cmds)
		if (may_relax(relid, lfirst(cell)))
		{
			note_definition(NOTE_TABLE, relid, statement);
			return;
		}
}

/* Note a composite type whose attribute is to be renamed. */
void
relax_before_rename(Node *statement)
{
	RenameStmt *stmt = castNode(RenameStmt, statement);

	if ((stmt->renameType == OBJECT_ATTRIBUTE ||
		 stmt->renameType == OBJECT_COLUMN) &&
		is_watched(statement))
		(void) note_composite(RangeVarGetRelid(stmt->relation, NoLock, true),
							  statement);
}

/* Note a domain that is to be altered. */
void
relax_before_alter_domain(Node *statement)
{
	List *name = castNode(AlterDomainStmt, statement)->typeName;

	if (is_watched(statement))
		note_definition(
			NOTE_TYPE,
			LookupTypeNameOid(NULL, makeTypeNameFromNameList(name), true),
			statement);
}

/* The server has run a statement, so its notes are ready to be sent. */
void
relax_after_server(const Node *statement)
{
	ListCell *cell;

	foreach(cell, notes.items)
		if (((Note *) lfirst(cell))->awaits == statement)
			((Note *) lfirst(cell))->awaits = NULL;
}

/*
 * Removes the notes that are ready, and returns them as a JSON array for
 * _after_relaxing(). Returns NULL if none is of anything published.
 */
char *
relax_take_notes(void)
{
	StringInfoData json;
	bool is_published = false;
	Note *note;

	initStringInfo(&json);
	while ((note = xact_top(&notes)) != NULL && note->awaits == NULL)
	{
		appendStringInfo(&json,
						 "%c{\"kind\": \"%s\", \"oid\": %u, \"was\": %s}",
						 json.len > 0 ? ',' : '[', kind_names[note->kind],
						 note->oid, note->was ? note->was : "null");
		is_published |= note->was != NULL;
		(void) xact_pop(&notes);
	}
	appendStringInfoChar(&json, ']');
	return is_published ? json.data : NULL;
}

/*
 * Send what has been relaxed by a statement that had no Change to send. One
 * that runs as part of another's work leaves that to the other.
 */
void
relax_send(void)
{
	char *taken;

	if (xact_top(&notes) == NULL || gate_frame() != NULL)
		return;
	if ((taken = relax_take_notes()) != NULL)
		store_query("SELECT schemaevo._send_relaxed("
					"  schemaevo._after_relaxing($1::jsonb), NULL, NULL)",
					1, taken);
}
