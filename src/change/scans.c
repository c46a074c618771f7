/*
 * scans.c
 *	  The scans and index builds of statements other than ALTER TABLE, and those
 *	  that the extension adds in order to keep data.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/transam.h"
#include "catalog/index.h"
#include "catalog/pg_authid.h"
#include "commands/defrem.h"
#include "commands/tablespace.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "utils/acl.h"

#include "util/compat.h"
#include "util/names.h"
#include "util/settings.h"
#include "catalog/expression.h"
#include "catalog/copying.h"
#include "catalog/overlay.h"
#include "catalog/proof.h"
#include "change/scans.h"

/* Notes that the server refuses the statement unless the role owns a table. */
void
scans_require_owner(Capture *capture, const Table *table)
{
	capture->footprint.is_refused |=
		!has_privs_of_role(capture->role, table->owner);
}

/* Whether a new relation's name is in use in the schema that it would go in. */
bool
scans_name_is_taken(const RangeVar *name)
{
	Table *found = table_find(name);
	List *path;

	if (found == NULL || name->schemaname != NULL)
		return found != NULL;
	path = current_catalog->search_path();
	return path == NIL || found->namespace == linitial_oid(path);
}

/* Whether an index names a column or an access method that does not exist. */
static bool
names_missing_object(const Table *table, const IndexStmt *stmt)
{
	ListCell *cell;

	foreach(cell, stmt->indexParams)
	{
		char *name = lfirst_node(IndexElem, cell)->name;

		if (name != NULL && table_column(table, name) == NULL)
			return true;
	}
	return !OidIsValid(get_am_oid(stmt->accessMethod, true));
}

static char *
describe_index(const IndexStmt *stmt)
{
	List *names = NIL;
	StringInfoData text;
	ListCell *cell;

	foreach(cell, stmt->indexParams)
	{
		char *name = lfirst_node(IndexElem, cell)->name;

		names = lappend(names, name ? name : "expression");
	}

	initStringInfo(&text);
	appendStringInfo(
		&text, "the build of %s%s%sindex ", stmt->idxname ? "" : "a new ",
		stmt->unique ? "unique " : "", stmt->whereClause ? "partial " : "");
	if (stmt->idxname != NULL)
		appendStringInfo(&text, "\"%s\" ", stmt->idxname);
	if (strcmp(stmt->accessMethod, DEFAULT_INDEX_TYPE) != 0)
		appendStringInfo(&text, "using %s ", stmt->accessMethod);
	appendStringInfo(&text, "on (%s)", names_join(names));
	return text.data;
}

/* The step for an IndexStmt. */
void
scans_create_index(Capture *capture, Node *statement)
{
	IndexStmt *stmt = castNode(IndexStmt, statement);
	Table *table = table_find(stmt->relation);
	TableAccess *access;

	if (table == NULL || table->is_temporary)
		return;
	scans_require_owner(capture, table);

	/* A script may make them in a way that the overlay does not follow. */
	if (current_catalog == &real_catalog && names_missing_object(table, stmt))
		capture->footprint.is_refused = true;
	access =
		footprint_lock(&capture->footprint, table,
					   stmt->concurrent ? ShareUpdateExclusiveLock : ShareLock);
	if ((stmt->idxname != NULL &&
		 scans_name_is_taken(makeRangeVar(table->schema, stmt->idxname, -1))) ||
		(table->relkind == RELKIND_PARTITIONED_TABLE && !stmt->relation->inh))
		return;
	scans_index_build(access, table, index_shape_of_statement(table, stmt),
					  false, describe_index(stmt));
	footprint_distinguish(access, (Node *) stmt->indexParams);
	footprint_distinguish(access, (Node *) stmt->indexIncludingParams);
	footprint_distinguish(access, stmt->whereClause);
	footprint_distinguish(access,
						  (Node *) makeBoolean(stmt->nulls_not_distinct));
}

/* The plain tables and materialized views of users in the server's catalog. */
List *
scans_all_tables(void)
{
	Relation catalog = table_open(RelationRelationId, AccessShareLock);
	SysScanDesc scan =
		systable_beginscan(catalog, InvalidOid, false, NULL, 0, NULL);
	List *tables = NIL;
	HeapTuple tuple;

	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		Form_pg_class form = (Form_pg_class) GETSTRUCT(tuple);
		Table *table;

		if (form->oid < FirstNormalObjectId ||
			(form->relkind != RELKIND_RELATION &&
			 form->relkind != RELKIND_MATVIEW))
			continue;
		table = table_get(form->oid);
		if (table != NULL && !table->is_temporary && !table->in_vault &&
			(table->governed || table->relkind == RELKIND_MATVIEW))
			tables = lappend(tables, table);
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return tables;
}

/* Whether a list of DefElems turns on a boolean option. */
bool
scans_has_option(List *options, const char *name)
{
	bool is_on = false;
	ListCell *cell;

	foreach(cell, options)
		if (strcmp(lfirst_node(DefElem, cell)->defname, name) == 0)
			is_on = defGetBoolean(lfirst(cell));
	return is_on;
}

static void
reindex_table(Capture *capture, Table *table, LOCKMODE mode, const char *cause)
{
	TableAccess *access = footprint_lock(&capture->footprint, table, mode);
	List *tables = table_with_partitions(table);
	bool has_indexes = index_list(table) != NIL;
	ListCell *cell;

	capture->footprint.commits |= table->relkind == RELKIND_PARTITIONED_TABLE;
	foreach(cell, tables)
		if (has_indexes || index_list(lfirst(cell)) != NIL)
			footprint_scan(access, list_make1(lfirst(cell)), cause);
}

static void
reindex_many(Capture *capture, const ReindexStmt *stmt, LOCKMODE mode)
{
	List *tables = scans_all_tables();
	bool is_schema = stmt->kind == REINDEX_OBJECT_SCHEMA;
	Oid namespace =
		is_schema ? current_catalog->find_schema(stmt->name) : InvalidOid;
	ListCell *cell;

	capture->footprint.commits = true;
	capture->footprint.is_refused =
		!has_privs_of_role(capture->role, ROLE_PG_DATABASE_OWNER) &&
		!compat_may_maintain_all(capture->role) &&
		!(OidIsValid(namespace) &&
		  current_catalog->owns_schema(namespace, capture->role));
	foreach(cell, tables)
		if (!is_schema || ((Table *) lfirst(cell))->namespace == namespace)
			reindex_table(capture, lfirst(cell), mode,
						  "the rebuild of its indexes");
}

/* The step for a ReindexStmt. */
void
scans_reindex(Capture *capture, Node *statement)
{
	ReindexStmt *stmt = castNode(ReindexStmt, statement);
	LOCKMODE mode = scans_has_option(stmt->params, "concurrently") ?
						ShareUpdateExclusiveLock :
						ShareLock;
	Table *table = stmt->relation ? table_find(stmt->relation) : NULL;
	const char *cause = "the rebuild of its indexes";

	capture->footprint.is_ungated = !compat_reindex_fires_triggers();
	if (stmt->kind == REINDEX_OBJECT_SCHEMA ||
		stmt->kind == REINDEX_OBJECT_DATABASE)
		reindex_many(capture, stmt, mode);
	if (table != NULL && stmt->kind == REINDEX_OBJECT_INDEX)
	{
		IndexShape *shape = current_catalog->index_shape(table->relid);

		cause = psprintf("the rebuild of index \"%s\"", table->name);
		table = shape ? table_get(shape->table) : NULL;
	}
	if (table == NULL)
		return;
	if (!compat_may_maintain(table->relid, capture->role))
		scans_require_owner(capture, table);
	reindex_table(capture, table, mode, cause);
}

/* The step for ALTER TABLE ALL IN TABLESPACE. */
void
scans_move_all(Capture *capture, Node *statement)
{
	AlterTableMoveAllStmt *stmt = castNode(AlterTableMoveAllStmt, statement);
	AlterTableCmd from = {.subtype = AT_SetTableSpace,
						  .name = stmt->orig_tablespacename};
	List *owners = NIL;
	List *tables = scans_all_tables();
	ListCell *cell;

	if (strcmp(stmt->orig_tablespacename, stmt->new_tablespacename) == 0)
		return;
	foreach(cell, stmt->roles)
		owners = lappend_oid(owners, get_rolespec_oid(lfirst(cell), true));
	foreach(cell, tables)
	{
		Table *table = lfirst(cell);
		Table copy = *table;

		if (get_relkind_objtype(table->relkind) != stmt->objtype ||
			scans_set_storage(&copy, &from) ||
			(owners != NIL && !list_member_oid(owners, table->owner)))
			continue;
		scans_require_owner(capture, table);
		footprint_rewrite(
			footprint_lock(&capture->footprint, table, AccessExclusiveLock),
			list_make1(table), "a rewrite for SET TABLESPACE");
	}
}

/*
 * Whether a column is copied under the lock when it leaves a tree. A copy that
 * could wait has to finish before its type goes.
 */
static bool
is_copied_at_once(const Capture *capture, List *tree, const char *name)
{
	Oid type = type_innermost(table_column(linitial(tree), name)->type.oid);

	return !copying_can_wait(tree, name) ||
		   (capture->cascade != NULL &&
			cascade_reaches(capture->cascade, TypeRelationId, type, 0));
}

static void
copy_kept_columns(Capture *capture, List *table_columns)
{
	ListCell *cell;

	foreach(cell, table_columns)
	{
		TableColumn *kept = lfirst(cell);
		TableAccess *access;
		List *tree;

		if (!kept->column->retired || kept->column->inherited_count > 0 ||
			kept->table->in_vault)
			continue;
		access = footprint_lock(&capture->footprint, kept->table,
								AccessExclusiveLock);
		tree = table_tree(kept->table);
		if (is_copied_at_once(capture, tree, kept->column->name))
			footprint_scan(access, tree,
						   psprintf("a copy of retired column \"%s\"",
									kept->column->name));
	}
}

/*
 * Adds the copy to the vault of a table's retired columns, other than those
 * that "keeping", which may be NULL, has retired too.
 */
void
scans_retired_columns(Capture *capture, Table *table, const Table *keeping)
{
	List *columns = table->has_triggers ? table_columns(table) : NIL;
	ListCell *cell;

	foreach(cell, columns)
	{
		TableColumn kept = {table, lfirst(cell)};
		Column *other =
			keeping ? table_column(keeping, kept.column->name) : NULL;

		if (other == NULL || !other->retired)
			copy_kept_columns(capture, list_make1(&kept));
	}
}

/* A retired column leaves the table that it comes from, with its whole tree. */
static void
copy_from_origin(Capture *capture, Table *table, const char *name)
{
	TableColumn kept = {table, table_column(table, name)};
	List *parents;
	ListCell *cell;

	if (kept.column == NULL || !kept.column->retired)
		return;
	check_stack_depth();
	copy_kept_columns(capture, list_make1(&kept));
	parents = table_parents(table);
	foreach(cell, parents)
		copy_from_origin(capture, lfirst(cell), name);
}

/* Adds the archiving of each retired column that gives up a name in a tree. */
void
scans_freed_name(Capture *capture, Table *table, const char *name)
{
	List *tree = table_tree(table);
	ListCell *cell;

	foreach(cell, tree)
	{
		Table *member = lfirst(cell);
		Column *column =
			member->has_triggers ? table_column(member, name) : NULL;

		if (column != NULL && (member == table || column->inherited_count == 0))
			copy_from_origin(capture, member, name);
	}
}

/* The same for the names that one table has live, and the other retired. */
void
scans_names_wanted_by(Capture *capture, Table *table, const Table *other)
{
	List *columns = table_columns(other);
	ListCell *cell;

	foreach(cell, columns)
		if (!((Column *) lfirst(cell))->retired)
			copy_from_origin(capture, table, ((Column *) lfirst(cell))->name);
}

typedef struct DomainLookup
{
	List *name;
	TypeRef type;
} DomainLookup;

static void
look_up_domain(void *argument)
{
	DomainLookup *lookup = argument;

	lookup->type = type_find(makeTypeNameFromNameList(lookup->name));
}

/* The step for an AlterDomainStmt. A bad name is for the server to report. */
void
scans_alter_domain(Capture *capture, Node *statement)
{
	AlterDomainStmt *stmt = castNode(AlterDomainStmt, statement);
	DomainLookup lookup = {.name = stmt->typeName};
	TypeRef domain;
	List *uses;
	ListCell *cell;

	if (!domain_is_validated_by(stmt) ||
		!proof_attempt(look_up_domain, &lookup))
		return;
	domain = lookup.type;
	capture->footprint.is_refused =
		!current_catalog->owns_type(domain.oid, capture->role);
	uses = table_columns_storing(domain.oid);
	foreach(cell, uses)
	{
		TableColumn *use = lfirst(cell);
		Table *top = use->table;
		TableAccess *access;

		if (top->in_vault)
			continue;
		if (use->column->retired)
			copy_kept_columns(capture, list_make1(use));
		while (top->is_partition && table_parents(top) != NIL)
			top = linitial(table_parents(top));
		access = footprint_lock(&capture->footprint, top, ShareLock);
		footprint_scan(access, list_make1(use->table),
					   psprintf("the validation of domain %s", domain.name));
		if (stmt->def != NULL)
			footprint_distinguish(access,
								  castNode(Constraint, stmt->def)->raw_expr);
	}
}

/* Whether the gate reads a change's column in order to keep its values. */
static bool
copies_values(const Change *change)
{
	if (change->action == ACTION_ALLOW || change->column == NULL)
		return false;
	if (change->operation == OP_DROP_COLUMN)
		return change_archives_column(change);
	return change->cls == CLASS_NARROW_TYPE ||
		   change->cls == CLASS_CONVERT_TYPE;
}

static void
keep_for_change(Capture *capture, const Change *change)
{
	TableAccess *access;

	if (change->operation == OP_REPLACE_COLUMN && change_needs_approval(change))
		footprint_rewrite(
			footprint_lock(&capture->footprint, change->table,
						   capture->lockmode),
			change->reached,
			psprintf("a rewrite for column \"%s\"", change->new_name));
	if (!copies_values(change) ||
		compat_is_virtual(
			table_column(change->table, change->column)->generated))
		return;

	/* A conversion's rewrite says enough. */
	access =
		footprint_lock(&capture->footprint, change->table, capture->lockmode);
	if (change->operation == OP_DROP_COLUMN ?
			is_copied_at_once(capture, change->reached, change->column) :
			!change->rewrites)
		footprint_scan(access, change->reached,
					   psprintf("a copy of column \"%s\"", change->column));
}

/*
 * Adds what the extension itself reads under the statement's locks. A
 * replacement that needs approval is taken to get its mapping.
 */
void
scans_keeping(Capture *capture)
{
	List *in_way = capture->cascade ? capture->cascade->kept : NIL;
	ListCell *cell;

	if (schemaevo_mode == MODE_ENFORCE)
		foreach(cell, capture->changes)
			keep_for_change(capture, lfirst(cell));
	foreach(cell, capture->changes)
	{
		Change *change = lfirst(cell);

		if (change->operation == OP_ADD_COLUMN)
			scans_freed_name(capture, change->table, change->column);
		else if (change->operation == OP_RENAME_COLUMN)
			scans_freed_name(capture, change->table, change->new_name);
	}

	/* A dropped enum moves to the vault, and its columns stay as they are. */
	copy_kept_columns(capture, capture->kept_in_way);
	foreach(cell, in_way)
	{
		TableColumn *kept = lfirst(cell);
		Oid type = type_innermost(kept->column->type.oid);

		if (current_catalog->type_shape(type).kind != TYPTYPE_ENUM &&
			!cascade_reaches(capture->cascade, RelationRelationId,
							 kept->table->relid, 0))
			copy_kept_columns(capture, list_make1(kept));
	}
}
