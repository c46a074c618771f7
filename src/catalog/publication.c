/*
 * publication.c
 *	  Publications and subscriptions, and which tables they carry.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "catalog/pg_publication.h"
#include "catalog/pg_publication_namespace.h"
#include "catalog/pg_publication_rel.h"
#include "catalog/pg_subscription_rel.h"
#include "commands/defrem.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/syscache.h"

#include "util/catalog_scan.h"
#include "catalog/overlay.h"
#include "catalog/publication.h"

PipelineHook pipeline_hook = NULL;

/* The PublicationDefs that the server's own catalog has. */
List *
publication_read_all(void)
{
	List *rows = catalog_scan_all(PublicationRelationId);
	List *publications = NIL;
	ListCell *cell;

	foreach(cell, rows)
	{
		Form_pg_publication form = lfirst_form(cell);
		PublicationDef *publication = palloc0(sizeof(PublicationDef));

		publication->name = NameStr(form->pubname);
		publication->owner = form->pubowner;
		publication->all_tables = form->puballtables;
		publication->via_root = form->pubviaroot;
		publication->is_pipeline =
			pipeline_hook != NULL && pipeline_hook(publication->name);
		publication->stored = form->oid;
		publications = lappend(publications, publication);
	}
	return publications;
}

/* All PublicationDefs. The list belongs to the caller, but they do not. */
List *
publication_list(void)
{
	return current_catalog->publications();
}

/* The one with a name among some PublicationDefs, or NULL. */
PublicationDef *
publication_named(List *publications, const char *name)
{
	ListCell *cell;

	foreach(cell, publications)
		if (strcmp(((PublicationDef *) lfirst(cell))->name, name) == 0)
			return lfirst(cell);
	return NULL;
}

static ListedTable *
stored_listing(Oid publication, Oid relid)
{
	HeapTuple tuple =
		SearchSysCacheCopy2(PUBLICATIONRELMAP, ObjectIdGetDatum(relid),
							ObjectIdGetDatum(publication));
	ListedTable *listed;
	Datum attnums;
	Datum filter;
	bool isnull;

	if (!HeapTupleIsValid(tuple))
		return NULL;
	listed = palloc0(sizeof(ListedTable));
	listed->relid = relid;
	filter = SysCacheGetAttr(PUBLICATIONRELMAP, tuple,
							 Anum_pg_publication_rel_prqual, &isnull);
	listed->filter = isnull ? NULL : stringToNode(TextDatumGetCString(filter));
	attnums = SysCacheGetAttr(PUBLICATIONRELMAP, tuple,
							  Anum_pg_publication_rel_prattrs, &isnull);
	if (!isnull)
	{
		ArrayType *array = DatumGetArrayTypeP(attnums);

		for (int i = 0; i < ARR_DIMS(array)[0]; i++)
			listed->attnums = lappend_int(listed->attnums,
										  ((int16 *) ARR_DATA_PTR(array))[i]);
	}
	return listed;
}

static ListedTable *
find_listing(const PublicationDef *publication, Oid relid)
{
	ListCell *cell;

	if (OidIsValid(publication->stored))
		return stored_listing(publication->stored, relid);
	foreach(cell, publication->tables)
		if (((ListedTable *) lfirst(cell))->relid == relid)
			return lfirst(cell);
	return NULL;
}

/* Under an overlay, a listed column may have gone and taken the listing. */
static ListedTable *
live_listing(const PublicationDef *publication, const Table *table)
{
	ListedTable *listed = find_listing(publication, table->relid);
	ListCell *cell;

	foreach(cell, listed ? listed->attnums : NIL)
		if (current_catalog->column_at(table, lfirst_int(cell)) == NULL)
			return NULL;
	return listed;
}

static bool
has_whole_schema(const PublicationDef *publication, Oid namespace)
{
	if (publication->all_tables)
		return true;
	if (!OidIsValid(publication->stored))
		return list_member_oid(publication->schemas, namespace);
	return SearchSysCacheExists2(PUBLICATIONNAMESPACEMAP,
								 ObjectIdGetDatum(namespace),
								 ObjectIdGetDatum(publication->stored));
}

/*
 * The table under whose name a publication sends a table's own rows, or NULL if
 * it does not. A partition also goes out through its ancestors, and with
 * "via_root" as the topmost published one.
 */
static const Table *
sent_as(const PublicationDef *publication, const Table *table)
{
	const Table *result = NULL;

	if (!table_is_table(table) || table->is_temporary || table->is_unlogged)
		return NULL;
	for (const Table *member = table; member != NULL;
		 member = table_partition_parent(member))
		if (has_whole_schema(publication, member->namespace) ||
			live_listing(publication, member) != NULL)
			result = publication->via_root ? member : table;
	return result;
}

/*
 * Whether a publication sends a column of a table's own rows, or with NULL, any
 * of them.
 */
bool
publication_carries(const PublicationDef *publication, const Table *table,
					const char *column)
{
	const Table *sender = sent_as(publication, table);
	ListedTable *listed;
	Column *sent;

	if (sender == NULL || column == NULL)
		return sender != NULL;
	listed = live_listing(publication, sender);
	if (listed == NULL || listed->attnums == NIL)
		return true;
	sent = table_column(sender, column);
	return sent != NULL && list_member_int(listed->attnums, sent->attnum);
}

/* What limits the rows that a publication sends of a table, or NULL. */
Node *
publication_row_filter(const PublicationDef *publication, const Table *table)
{
	const Table *sender = sent_as(publication, table);
	ListedTable *listed = sender ? live_listing(publication, sender) : NULL;

	return listed != NULL && !has_whole_schema(publication, sender->namespace) ?
			   listed->filter :
			   NULL;
}

/* A copy that has its members in its lists, and so can be edited. */
static PublicationDef *
editable_copy(const PublicationDef *original)
{
	PublicationDef *copy = palloc(sizeof(PublicationDef));
	List *relids;
	ListCell *cell;

	*copy = *original;
	copy->schemas = list_copy(original->schemas);
	copy->tables = list_copy(original->tables);
	if (!OidIsValid(original->stored))
		return copy;

	copy->stored = InvalidOid;
	copy->schemas = GetPublicationSchemas(original->stored);
	relids = GetPublicationRelations(original->stored, PUBLICATION_PART_ROOT);
	foreach(cell, relids)
	{
		ListedTable *listed =
			stored_listing(original->stored, lfirst_oid(cell));

		if (listed != NULL)
			copy->tables = lappend(copy->tables, listed);
	}
	return copy;
}

static void
edit_listing(PublicationDef *publication, const Table *table,
			 const PublicationTable *written, bool joins)
{
	ListedTable *listed = palloc0(sizeof(ListedTable));
	ListCell *cell;

	publication->tables = list_delete_ptr(
		publication->tables, find_listing(publication, table->relid));
	if (!joins)
		return;
	listed->relid = table->relid;
	listed->filter = written->whereClause;
	foreach(cell, written->columns)
	{
		Column *column = table_column(table, strVal(lfirst(cell)));

		if (column != NULL)
			listed->attnums = lappend_int(listed->attnums, column->attnum);
	}
	publication->tables = lappend(publication->tables, listed);
}

/* Its plain children come and go with it. Returns false if it is missing. */
static bool
edit_table(PublicationDef *publication, const PublicationTable *written,
		   bool joins)
{
	Table *table = table_find(written->relation);
	List *tables;
	ListCell *cell;

	if (table == NULL)
		return false;
	tables = written->relation->inh && table_stores_rows(table) ?
				 table_tree(table) :
				 list_make1(table);
	foreach(cell, tables)
		edit_listing(publication, lfirst(cell), written, joins);
	return true;
}

/* Likewise for a schema. A NULL name stands for CURRENT_SCHEMA. */
static bool
edit_schema(PublicationDef *publication, const char *name, bool joins)
{
	List *path = name ? list_make1_oid(current_catalog->find_schema(name)) :
						current_catalog->search_path();
	Oid namespace = path != NIL ? linitial_oid(path) : InvalidOid;

	publication->schemas =
		joins ? list_append_unique_oid(publication->schemas, namespace) :
				list_delete_oid(publication->schemas, namespace);
	return OidIsValid(namespace);
}

/* Applies PublicationObjSpecs. Returns false if one names nothing. */
static bool
edit_members(PublicationDef *publication, List *objects, bool joins)
{
	ListCell *cell;

	foreach(cell, objects)
	{
		PublicationObjSpec *object = lfirst(cell);

		if (object->pubobjtype == PUBLICATIONOBJ_TABLE ?
				!edit_table(publication, object->pubtable, joins) :
				!edit_schema(publication, object->name, joins))
			return false;
	}
	return true;
}

static void
edit_options(PublicationDef *publication, List *options)
{
	ListCell *cell;

	foreach(cell, options)
		if (strcmp(lfirst_node(DefElem, cell)->defname,
				   "publish_via_partition_root") == 0)
			publication->via_root = defGetBoolean(lfirst(cell));
}

static PublicationDef *
after_create(List *publications, const CreatePublicationStmt *stmt, Oid role)
{
	PublicationDef *made = palloc0(sizeof(PublicationDef));

	if (publication_named(publications, stmt->pubname) != NULL)
		return NULL;
	made->name = pstrdup(stmt->pubname);
	made->owner = role;
	made->all_tables = stmt->for_all_tables;
	edit_options(made, stmt->options);
	return edit_members(made, stmt->pubobjects, true) ? made : NULL;
}

static PublicationDef *
after_alter(List *publications, const AlterPublicationStmt *stmt)
{
	PublicationDef *altered = publication_named(publications, stmt->pubname);

	if (altered == NULL)
		return NULL;
	altered = editable_copy(altered);
	edit_options(altered, stmt->options);
	if (stmt->pubobjects != NIL && stmt->action == AP_SetObjects)
		altered->schemas = altered->tables = NIL;
	return edit_members(altered, stmt->pubobjects,
						stmt->action != AP_DropObjects) ?
			   altered :
			   NULL;
}

/*
 * The publication as a role's CREATE or ALTER PUBLICATION would leave it, given
 * all PublicationDefs. NULL if the statement will fail over a name.
 */
PublicationDef *
publication_after(List *publications, const Node *statement, Oid role)
{
	if (IsA(statement, CreatePublicationStmt))
		return after_create(publications,
							(const CreatePublicationStmt *) statement, role);
	Assert(IsA(statement, AlterPublicationStmt));
	return after_alter(publications, (const AlterPublicationStmt *) statement);
}

/* The PublicationObjSpecs that a statement of any kind would publish. */
List *
publication_joining(const Node *statement)
{
	const AlterPublicationStmt *alter =
		(const AlterPublicationStmt *) statement;

	if (IsA(statement, CreatePublicationStmt))
		return ((const CreatePublicationStmt *) statement)->pubobjects;
	if (IsA(statement, AlterPublicationStmt) && alter->action != AP_DropObjects)
		return alter->pubobjects;
	return NIL;
}

/* Whether a subscription writes to a table by that table's own name. */
bool
publication_is_received(const Table *table)
{
	return catalog_scan(SubscriptionRelRelationId,
						SubscriptionRelSrrelidSrsubidIndexId,
						Anum_pg_subscription_rel_srrelid, table->relid) != NIL;
}
