/*
 * preempted.c
 *	  What the running statement did before its first event trigger.
 *
 * Another extension's utility hook runs before any event trigger, and so
 * perhaps before this library is loaded. But the catalog rows that it replaced
 * or deleted can't be pruned while the transaction runs, and they bear the
 * number of the command that did it. The statement's snapshot has the number at
 * which the statement began, and that tells them from an earlier statement's.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/pg_am.h"
#include "catalog/pg_class.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_namespace.h"
#include "catalog/storage.h"
#include "miscadmin.h"
#include "storage/smgr.h"
#include "tcop/pquery.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "util/catalog_scan.h"
#include "util/compat.h"
#include "util/names.h"
#include "catalog/hosted.h"
#include "catalog/preempted.h"

/* The command at which the statement began. */
static CommandId start = InvalidCommandId;

/* The last statement of the client's that has itself reached the gate. */
static struct
{
	TimestampTz received;
	int location;
} last_seen;

/*
 * A hook may do its part, and then issue the client's statement anew in place
 * of passing it on. That one began with the client's.
 */
static Snapshot
first_snapshot(const Node *statement)
{
	const PlannedStmt *top;

	if (ActivePortal == NULL || ActivePortal->portalSnapshot == NULL ||
		list_length(ActivePortal->stmts) != 1)
		return GetActiveSnapshot();
	top = linitial_node(PlannedStmt, ActivePortal->stmts);
	if (ActivePortal->portalSnapshot == GetActiveSnapshot())
	{
		last_seen.received = GetCurrentStatementStartTimestamp();
		last_seen.location = top->stmt_location;
	}
	else if (top->utilityStmt != NULL &&
			 nodeTag(top->utilityStmt) == nodeTag(statement) &&
			 (last_seen.received != GetCurrentStatementStartTimestamp() ||
			  last_seen.location != top->stmt_location))
		return ActivePortal->portalSnapshot;
	return GetActiveSnapshot();
}

/*
 * Turn to the statement that an event trigger fires for. Returns quickly
 * whether it has written anything yet; only then may the other functions be
 * called.
 */
bool
preempted_begin(const Node *statement)
{
	if (!ActiveSnapshotSet())
		return false;
	start = first_snapshot(statement)->curcid;
	if (!TransactionIdIsValid(GetTopTransactionIdIfAny()))
		return false;
	CommandCounterIncrement();
	return GetCurrentCommandId(false) > start;
}

static bool
is_written_here(HeapTupleHeader header)
{
	return TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetXmin(header));
}

static bool
is_deleted_here(HeapTupleHeader header)
{
	return (header->t_infomask & HEAP_XMAX_INVALID) == 0 &&
		   !HEAP_XMAX_IS_LOCKED_ONLY(header->t_infomask) &&
		   TransactionIdIsCurrentTransactionId(
			   HeapTupleHeaderGetUpdateXid(header));
}

/* Whether a row was there as the statement began, and is not now. */
static bool
is_deleted_by_statement(HeapTupleHeader header)
{
	return is_deleted_here(header) && HeapTupleHeaderGetCmax(header) >= start &&
		   !(is_written_here(header) &&
			 HeapTupleHeaderGetCmin(header) >= start);
}

/* Whether a row was there as the transaction began, and is not now. */
static bool
is_deleted_by_transaction(HeapTupleHeader header)
{
	return is_deleted_here(header) && !is_written_here(header);
}

/*
 * Copies of a catalog's rows, live or dead, that pass a test. With an index,
 * only of those that have an OID in one column.
 */
static List *
former_rows(Oid catalog_id, Oid index, AttrNumber column, Oid oid,
			bool (*test)(HeapTupleHeader header))
{
	Relation catalog = table_open(catalog_id, AccessShareLock);
	bool is_keyed = OidIsValid(index);
	List *rows = NIL;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&key, column, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(oid));
	scan = systable_beginscan(catalog, index, is_keyed, SnapshotAny,
							  is_keyed ? 1 : 0, &key);
	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
		if (test(tuple->t_data))
			rows = lappend(rows, heap_copytuple(tuple));
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return rows;
}

/* The OIDs of the relations and schemas that have left their extensions. */
static List *
former_members(void)
{
	List *rows = former_rows(DependRelationId, InvalidOid, 0, InvalidOid,
							 is_deleted_by_statement);
	List *members = NIL;
	ListCell *cell;

	foreach(cell, rows)
	{
		Form_pg_depend row = lfirst_form(cell);

		if (row->deptype == DEPENDENCY_EXTENSION &&
			(row->classid == RelationRelationId ||
			 row->classid == NamespaceRelationId))
			members = lappend_oid(members, row->objid);
	}
	return members;
}

static char *
former_schema_name(Oid namespace)
{
	char *name = get_namespace_name(namespace);
	List *rows;

	if (name != NULL)
		return name;
	rows =
		former_rows(NamespaceRelationId, NamespaceOidIndexId,
					Anum_pg_namespace_oid, namespace, is_deleted_by_statement);
	if (rows == NIL)
		elog(ERROR, "could not find dropped schema %u", namespace);
	return NameStr(((Form_pg_namespace) lfirst_form(list_head(rows)))->nspname);
}

/*
 * Fill in what a table was, and whose. One that the transaction made itself
 * counts as not governed.
 */
static void
identify(PreemptedTable *entry, Form_pg_class form, List *members)
{
	Table *table = palloc0(sizeof(Table));

	table->relid = form->oid;
	table->relkind = form->relkind;
	table->namespace = form->relnamespace;
	table->schema = former_schema_name(form->relnamespace);
	table->name = NameStr(form->relname);
	table->qualified = names_qualify(table->schema, table->name);
	table->is_partition = form->relispartition;
	table->host = hosted_by(form->relnamespace);

	entry->table = table;
	entry->was_extensions =
		(OidIsValid(table->host) || list_member_oid(members, table->relid) ||
		 list_member_oid(members, table->namespace)) &&
		!joined_extension_hook(table);
	if (!entry->was_extensions)
		table->host = InvalidOid;
	table->governed =
		!entry->was_extensions &&
		former_rows(RelationRelationId, ClassOidIndexId, Anum_pg_class_oid,
					table->relid, is_deleted_by_transaction) != NIL;
}

/* A dropped or replaced file stays until the commit. */
static bool
was_empty(Form_pg_class form)
{
	SMgrRelation file;

	if (form->relam != HEAP_TABLE_AM_OID || !OidIsValid(form->relfilenode))
		return false;
	file =
		compat_open_file(OidIsValid(form->reltablespace) ? form->reltablespace :
														   MyDatabaseTableSpace,
						 form->relfilenode);
	return smgrexists(file, MAIN_FORKNUM) &&
		   smgrnblocks(file, MAIN_FORKNUM) == 0;
}

static List *
former_parents(Oid relid)
{
	List *rows =
		former_rows(InheritsRelationId, InheritsRelidSeqnoIndexId,
					Anum_pg_inherits_inhrelid, relid, is_deleted_by_statement);
	List *parents = NIL;
	ListCell *cell;

	foreach(cell, rows)
		parents = lappend_oid(
			parents, ((Form_pg_inherits) lfirst_form(cell))->inhparent);
	return parents;
}

/* The OIDs of the tables that have left a parent. */
static List *
former_children(void)
{
	List *rows = former_rows(InheritsRelationId, InvalidOid, 0, InvalidOid,
							 is_deleted_by_statement);
	List *children = NIL;
	ListCell *cell;

	foreach(cell, rows)
		children = list_append_unique_oid(
			children, ((Form_pg_inherits) lfirst_form(cell))->inhrelid);
	return children;
}

/*
 * Whether the statement may have dropped a table or given it a new file. The
 * old file would be listed for removal at the commit, but the server shows
 * only the present subtransaction's part of that list.
 */
static bool
may_have_given_up_files(void)
{
	void *files;

	return ActivePortal == NULL ||
		   ActivePortal->createLevel != GetCurrentTransactionNestLevel() ||
		   smgrGetPendingDeletes(true, (void *) &files) > 0;
}

/*
 * The PreemptedTables of the running statement, among the lasting tables that
 * store rows. This reads all of pg_inherits, and may read all of pg_class.
 */
List *
preempted_tables(void)
{
	List *rows = NIL;
	List *children = former_children();
	List *members;
	List *found = NIL;
	ListCell *cell;

	if (may_have_given_up_files())
		rows = former_rows(RelationRelationId, InvalidOid, 0, InvalidOid,
						   is_deleted_by_statement);
	members = rows != NIL ? former_members() : NIL;

	/* A child can leave its parent with no change to its own row. */
	foreach(cell, children)
	{
		HeapTuple live =
			SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(lfirst_oid(cell)));

		if (HeapTupleIsValid(live))
			rows = lappend(rows, live);
	}
	foreach(cell, rows)
	{
		Form_pg_class form = lfirst_form(cell);
		PreemptedTable *entry;
		Oid file;

		CHECK_FOR_INTERRUPTS();
		if (form->relkind != RELKIND_RELATION ||
			form->relpersistence == RELPERSISTENCE_TEMP)
			continue;
		entry = palloc0(sizeof(PreemptedTable));
		file = GetSysCacheOid1(RELOID, Anum_pg_class_relfilenode,
							   ObjectIdGetDatum(form->oid));
		entry->parents = former_parents(form->oid);
		entry->is_gone = get_rel_relkind(form->oid) == '\0';
		entry->has_new_file = !entry->is_gone && file != form->relfilenode;
		if (!entry->is_gone && !entry->has_new_file && entry->parents == NIL)
			continue;
		entry->was_empty = was_empty(form);
		identify(entry, form, members);
		found = lappend(found, entry);
	}
	return found;
}

/* The PreemptedColumns of the running statement, in a table that is left. */
List *
preempted_columns(const Table *table)
{
	List *rows = former_rows(AttributeRelationId, AttributeRelidNumIndexId,
							 Anum_pg_attribute_attrelid, table->relid,
							 is_deleted_by_statement);
	List *found = NIL;
	ListCell *cell;

	foreach(cell, rows)
	{
		Form_pg_attribute form = lfirst_form(cell);
		TableColumn *now = table_column_at(table->relid, form->attnum);
		PreemptedColumn *entry;

		if (form->attisdropped ||
			(now != NULL && now->column->type.oid == form->atttypid &&
			 now->column->type.typmod == form->atttypmod))
			continue;
		entry = palloc(sizeof(PreemptedColumn));
		*entry = (PreemptedColumn){NameStr(form->attname), form->attnum,
								   now == NULL};
		found = lappend(found, entry);
	}
	return found;
}
