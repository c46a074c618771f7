/*
 * capture_share.c
 *	  Statements that would show a retired column to a new reader.
 *
 * One that the server is going to refuse, or to pass over with a warning, gets
 * no change. Otherwise any role could have another's column archived.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "catalog/pg_namespace.h"
#include "miscadmin.h"

#include "util/compat.h"
#include "util/rights.h"
#include "util/statement.h"
#include "catalog/exposure.h"
#include "catalog/overlay.h"
#include "catalog/privileges.h"
#include "catalog/size.h"
#include "change/capture.h"

typedef struct Reader
{
	Oid role; /* or ACL_ID_PUBLIC */
	char *name; /* in words */
} Reader;

/*
 * A dump makes its grants and publications after its guards. Anyone can use a
 * dump's settings, so an ordinary role is believed only of a table without
 * rows.
 */
static bool
is_being_restored(List *tree)
{
	return statement_is_from_restore() ||
		   (statement_has_dump_settings() &&
			(rights_is_admin(GetUserId()) || size_is_zero(tree)));
}

/* The answer takes a scan, and each new reader asks. */
static bool
is_empty_copy(Capture *capture, const Table *table, const char *name)
{
	NamedColumn *column = exposure_column(table->relid, name);

	if (exposure_contains(capture->empty_copies, column))
		return true;
	if (!current_catalog->is_empty_copy(table, name))
		return false;
	capture->empty_copies = lappend(capture->empty_copies, column);
	return true;
}

/*
 * A column gets one change, which names the first of its new readers. An empty
 * copy shows nothing to a role, but would still stop a subscriber that lacks
 * it.
 */
static void
add_share(Capture *capture, Table *table, const char *column, char *reader,
		  bool even_if_empty)
{
	Table *origin = exposure_origin(table, column);
	List *tree;

	if (origin->in_vault ||
		capture_find(capture, OP_SHARE_RETIRED, origin, column) != NULL)
		return;
	tree = table_tree(origin);
	if (table_any_governed(tree) && !is_being_restored(tree) &&
		(even_if_empty || !is_empty_copy(capture, origin, column)))
		capture_add(capture, CLASS_SHARE_RETIRED, OP_SHARE_RETIRED, tree,
					column)
			->object = reader;
}

/* For those of some NamedColumns that a reader can't read as it is. */
static void
show_to(Capture *capture, const Reader *reader, List *columns)
{
	ListCell *cell;

	foreach(cell, columns)
	{
		NamedColumn *column = lfirst(cell);
		Table *table = table_get(column->relid);

		if (table != NULL &&
			!exposure_reaches(reader->role, table, column->name))
			add_share(capture, table, column->name, reader->name, false);
	}
}

static Reader *
make_reader(Oid role, const char *name)
{
	Reader *reader = palloc(sizeof(Reader));

	reader->role = role;
	reader->name = role == ACL_ID_PUBLIC ?
					   pstrdup("PUBLIC") :
					   psprintf("role \"%s\"",
								name ? name : GetUserNameFromId(role, false));
	return reader;
}

/* The Readers for some RoleSpecs, or NIL if one names no role. */
static List *
find_readers(List *specs)
{
	List *readers = NIL;
	ListCell *cell;

	foreach(cell, specs)
	{
		RoleSpec *spec = lfirst_node(RoleSpec, cell);
		Oid role = current_catalog->find_role(spec);

		if (!OidIsValid(role) && spec->roletype != ROLESPEC_PUBLIC)
			return NIL;
		readers = lappend(readers, make_reader(role, spec->rolename));
	}
	return readers;
}

/*
 * For some relations that come to be in a schema that a grantee may use. Its
 * members may have privileges of their own, which only lacked the schema. With
 * "destination", those must be able to use that schema themselves.
 */
static void
open_relations(Capture *capture, const Reader *grantee, List *relations,
			   Oid destination)
{
	List *roles = relations != NIL ? privileges_heirs(grantee->role) : NIL;
	ListCell *cell;

	foreach(cell, roles)
	{
		Oid role = lfirst_oid(cell);
		ListCell *next;

		if (privileges_on_schema(
				role, ((Table *) linitial(relations))->namespace, ACL_USAGE) ||
			(OidIsValid(destination) &&
			 !privileges_on_schema(role, destination, ACL_USAGE)))
			continue;
		foreach(next, relations)
			show_to(capture,
					role == grantee->role ? grantee : make_reader(role, NULL),
					exposure_for(role, lfirst(next)));
	}
}

static void
grant_usage(Capture *capture, const GrantStmt *stmt, Oid namespace)
{
	ListCell *cell;

	if (!privileges_on_schema(capture->role, namespace,
							  ACL_GRANT_OPTION_FOR(ACL_USAGE)))
		return;
	foreach(cell, find_readers(stmt->grantees))
		if (!privileges_on_schema(((Reader *) lfirst(cell))->role, namespace,
								  ACL_USAGE))
			open_relations(capture, lfirst(cell), exposure_in_schema(namespace),
						   InvalidOid);
}

/*
 * It counts even if the grantee can't use the schema yet, since that can come
 * with a membership, unseen. A trigger is given every column of a row.
 */
static void
grant_privilege(Capture *capture, const GrantStmt *stmt, const Table *relation,
				const Privilege *privilege)
{
	List *shown = exposure_through(relation, privilege->column);
	ListCell *cell;

	if (shown == NIL ||
		!privileges_on_relation(capture->role, relation, privilege->column,
								ACL_GRANT_OPTION_FOR(privilege->mode)))
		return;
	foreach(cell, find_readers(stmt->grantees))
		if (!privileges_on_relation(((Reader *) lfirst(cell))->role, relation,
									privilege->column,
									privilege->mode | ACL_SELECT))
			show_to(capture, lfirst(cell), shown);
}

/*
 * The Tables that a GRANT is on. Those that show nothing may be left out. One
 * that is missing fails the statement, unless that is a CREATE SCHEMA.
 */
static List *
granted_relations(const Capture *capture, const GrantStmt *stmt)
{
	List *relations = NIL;
	ListCell *cell;

	foreach(cell, stmt->objects)
		if (stmt->targtype == ACL_TARGET_ALL_IN_SCHEMA)
			relations = list_concat(
				relations, exposure_in_schema(current_catalog->find_schema(
							   strVal(lfirst(cell)))));
		else
		{
			Table *relation = table_find(lfirst(cell));

			if (relation != NULL)
				relations = lappend(relations, relation);
			else if (IsA(capture->statement, GrantStmt))
				return NIL;
		}
	return relations;
}

/* Captures a GrantStmt. */
void
capture_grant(Capture *capture, Node *statement)
{
	GrantStmt *stmt = castNode(GrantStmt, statement);
	List *privileges = stmt->is_grant ? privileges_named(stmt) : NIL;
	ListCell *cell;
	ListCell *next;

	if (privileges == NIL)
		return;
	if (stmt->objtype == OBJECT_SCHEMA)
		foreach(cell, stmt->objects)
			grant_usage(capture, stmt,
						current_catalog->find_schema(strVal(lfirst(cell))));
	else
		foreach(cell, granted_relations(capture, stmt))
			foreach(next, privileges)
				grant_privilege(capture, stmt, lfirst(cell), lfirst(next));
}

/* A view's owner reads with its own rights, and so learns nothing by it. */
static void
show_in_view(Capture *capture, List *roles, Oid owner, List *columns,
			 const Table *existing)
{
	ListCell *cell;

	foreach(cell, list_delete_oid(roles, owner))
	{
		Oid role = lfirst_oid(cell);
		List *before = existing ? exposure_for(role, existing) : NIL;
		ListCell *next;

		foreach(next, columns)
			if (!exposure_contains(before, lfirst(next)))
				show_to(capture, make_reader(role, NULL),
						list_make1(lfirst(next)));
	}
}

/* A view above the replaced one is taken to pass on all of it. */
static void
replace_view(Capture *capture, const ViewStmt *stmt, const Table *view)
{
	List *shown;
	ListCell *cell;

	if (!stmt->replace || view->relkind != RELKIND_VIEW ||
		!has_privs_of_role(capture->role, view->owner))
		return;
	shown = exposure_through_definition(stmt, view->owner);
	if (shown != NIL)
		foreach(cell, exposure_with_views(list_make1_oid(view->relid)))
			show_in_view(capture, privileges_readers(lfirst(cell)), view->owner,
						 shown, lfirst(cell));
}

/*
 * Captures a ViewStmt. A view has readers without any GRANT if it replaces
 * another, or by default privileges.
 */
void
capture_view(Capture *capture, Node *statement)
{
	ViewStmt *stmt = castNode(ViewStmt, statement);
	RoleSpec self = {.type = T_RoleSpec, .roletype = ROLESPEC_CURRENT_USER};
	List *path;
	Table *existing;
	Oid owner;
	Acl *acl;

	if (stmt->view->relpersistence == RELPERSISTENCE_TEMP ||
		current_catalog->tables_with_retired() == NIL)
		return;
	path = stmt->view->schemaname ? list_make1_oid(current_catalog->find_schema(
										stmt->view->schemaname)) :
									current_catalog->search_path();
	if (path == NIL || !OidIsValid(linitial_oid(path)) ||
		!current_catalog->may_create_in(linitial_oid(path), capture->role))
		return;

	existing = table_find(stmt->view);
	if (existing != NULL && existing->namespace == linitial_oid(path))
	{
		replace_view(capture, stmt, existing);
		return;
	}
	owner = current_catalog->find_role(&self);
	acl = get_user_default_acl(OBJECT_TABLE, owner, linitial_oid(path));
	if (acl != NULL)
		show_in_view(capture, privileges_add_readers(NIL, acl), owner,
					 exposure_through_definition(stmt, owner), NULL);
}

/* NULL if the statement's role may not give anything to that one. */
static Reader *
find_new_owner(const Capture *capture, RoleSpec *spec)
{
	List *readers = find_readers(list_make1(spec));
	Reader *reader = readers != NIL ? linitial(readers) : NULL;

	if (reader == NULL || reader->role == ACL_ID_PUBLIC ||
		!compat_can_set_role(capture->role, reader->role))
		return NULL;
	return reader;
}

/*
 * Captures a CreateSchemaStmt, whose GRANTs fire no event trigger of their own.
 * They run as the schema's owner.
 */
void
capture_create_schema(Capture *capture, Node *statement)
{
	CreateSchemaStmt *stmt = castNode(CreateSchemaStmt, statement);
	Oid caller = capture->role;
	ListCell *cell;

	if (stmt->authrole != NULL)
	{
		Reader *owner = find_new_owner(capture, stmt->authrole);

		if (owner == NULL)
			return;
		capture->role = owner->role;
	}
	foreach(cell, stmt->schemaElts)
		if (IsA(lfirst(cell), GrantStmt))
			capture_grant(capture, lfirst(cell));
	capture->role = caller;
}

/* The Changes by which the statement itself might retire a table's columns. */
static List *
own_drops(const Capture *capture, const Table *table)
{
	List *drops = NIL;
	ListCell *cell;

	foreach(cell, capture->changes)
	{
		Change *change = lfirst(cell);

		if (change->operation == OP_DROP_COLUMN &&
			change->table->relid == table->relid &&
			change->archive_reason == NULL)
			drops = lappend(drops, change);
	}
	return drops;
}

/* Captures the OWNER TO subcommand, on a table that the role owns. */
void
capture_table_owner(Capture *capture, const Table *table, RoleSpec *spec)
{
	List *shown = exposure_through(table, NULL);
	List *drops = own_drops(capture, table);
	Reader *reader =
		shown != NIL || drops != NIL ? find_new_owner(capture, spec) : NULL;
	ListCell *cell;

	if (reader == NULL || has_privs_of_role(reader->role, table->owner) ||
		!(superuser_arg(capture->role) ||
		  privileges_on_schema(reader->role, table->namespace, ACL_CREATE)))
		return;
	show_to(capture, reader, shown);
	foreach(cell, drops)
	{
		Change *drop = lfirst(cell);

		if (!exposure_reaches(reader->role, table, drop->column))
			drop->archive_reason =
				psprintf("the statement gives the table to %s", reader->name);
	}
}

/* Captures an AlterOwnerStmt. A schema's owner may use it. */
void
capture_owner(Capture *capture, Node *statement)
{
	AlterOwnerStmt *stmt = castNode(AlterOwnerStmt, statement);
	Oid namespace;
	Reader *reader;

	if (stmt->objectType != OBJECT_SCHEMA)
		return;
	namespace = current_catalog->find_schema(strVal(stmt->object));
	reader = find_new_owner(capture, stmt->newowner);
	if (OidIsValid(namespace) && reader != NULL &&
		current_catalog->owns_schema(namespace, capture->role))
		open_relations(capture, reader, exposure_in_schema(namespace),
					   InvalidOid);
}

/*
 * Compares what two states of a publication send of two states of a table.
 * Another publication does not count, since it has other subscribers.
 */
static void
compare_sent(Capture *capture, const PublicationDef *before, Table *table,
			 const PublicationDef *after, const Table *altered)
{
	const char *publication = after->name;
	ListCell *cell;

	foreach(cell, current_catalog->retired_names(table))
	{
		const char *column = lfirst(cell);

		if (!publication_carries(after, altered, column))
			continue;
		if (before != NULL && publication_carries(before, table, column))
		{
			Node *filter = publication_row_filter(before, table);

			if (filter == NULL ||
				equal(filter, publication_row_filter(after, altered)))
				continue;
		}
		add_share(capture, table, column,
				  psprintf("publication \"%s\"", publication), true);
	}
}

/* For a table that is to be like "altered", which may bring it into one. */
static void
join_publications(Capture *capture, Table *table, const Table *altered)
{
	ListCell *cell;

	if (current_catalog->retired_names(table) != NIL)
		foreach(cell, publication_list())
			compare_sent(capture, lfirst(cell), table, lfirst(cell), altered);
}

/* Captures the SET LOGGED subcommand. */
void
capture_set_logged(Capture *capture, Table *table)
{
	Table altered = *table;
	ListCell *cell;
	ListCell *next;

	altered.is_unlogged = false;
	join_publications(capture, table, &altered);
	foreach(cell, table->is_unlogged ? own_drops(capture, table) : NIL)
		foreach(next, publication_list())
			if (publication_carries(lfirst(next), &altered, NULL))
				((Change *) lfirst(cell))->archive_reason =
					"the statement brings the table into a publication";
}

/* Captures what a table's or view's move to another schema would show. */
void
capture_move(Capture *capture, Table *relation, const char *schema)
{
	Table altered = *relation;

	altered.namespace = current_catalog->find_schema(schema);
	if (!OidIsValid(altered.namespace) ||
		!has_privs_of_role(capture->role, relation->owner) ||
		exposure_through(relation, NULL) == NIL)
		return;
	open_relations(capture, make_reader(ACL_ID_PUBLIC, NULL),
				   list_make1(relation), altered.namespace);
	join_publications(capture, relation, &altered);
}

/* It takes a table's owner to list it, and a superuser for whole schemas. */
static bool
may_publish(Oid role, const PublicationDef *before, const PublicationDef *after,
			List *objects)
{
	ListCell *cell;

	if (superuser_arg(role))
		return true;
	if (before ? !has_privs_of_role(role, before->owner) :
				 (after->all_tables ||
				  compat_database_aclcheck(MyDatabaseId, role, ACL_CREATE) !=
					  ACLCHECK_OK))
		return false;
	foreach(cell, objects)
	{
		PublicationObjSpec *object = lfirst(cell);

		if (object->pubobjtype != PUBLICATIONOBJ_TABLE ||
			!has_privs_of_role(role,
							   table_find(object->pubtable->relation)->owner))
			return false;
	}
	return true;
}

/* Captures a CreatePublicationStmt or an AlterPublicationStmt. */
void
capture_publication(Capture *capture, Node *statement)
{
	List *relids = current_catalog->tables_with_retired();
	List *publications;
	PublicationDef *before;
	PublicationDef *after;
	ListCell *cell;

	if (relids == NIL)
		return;
	publications = publication_list();
	after = publication_after(publications, statement, capture->role);
	if (after == NULL)
		return;
	before = publication_named(publications, after->name);
	if (!may_publish(capture->role, before, after,
					 publication_joining(statement)))
		return;

	foreach(cell, relids)
	{
		Table *table = table_get(lfirst_oid(cell));

		if (table != NULL)
			compare_sent(capture, before, table, after, table);
	}
}
