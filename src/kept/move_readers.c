/*
 * move_readers.c
 *	  Whether a retired value may move: only if no new reader gets it there.
 *
 * Rows often go back to their table by way of another, as when a default
 * partition is emptied. A temporary table, or one made in this transaction,
 * holds only what this session has put there. So its values may go wherever
 * they could have gone from their origins.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_publication.h"
#include "catalog/pg_publication_rel.h"
#include "utils/acl.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "util/catalog_scan.h"
#include "catalog/exposure.h"
#include "catalog/privileges.h"
#include "kept/insert.h"

typedef struct Route
{
	Oid source;
	AttrNumber from;
	Oid target;
	AttrNumber to;
	bool is_safe;
} Route;

/* The Routes that have been judged since the catalog last changed. */
static List *judged = NIL;
static uint64 judged_at = 0;
static uint64 catalog_changes = 0;

/* The Routes by which values have entered this session's private tables. */
static List *staged = NIL;

/* A table, and all those through which its rows can be read as well. */
static List *
with_ancestors(Oid relid)
{
	List *tables = list_make1_oid(relid);

	for (int i = 0; i < list_length(tables); i++)
	{
		List *rows =
			catalog_scan(InheritsRelationId, InheritsRelidSeqnoIndexId,
						 Anum_pg_inherits_inhrelid, list_nth_oid(tables, i));
		ListCell *cell;

		foreach(cell, rows)
			tables = list_append_unique_oid(
				tables, ((Form_pg_inherits) lfirst_form(cell))->inhparent);
	}
	return tables;
}

/* For a whole table, or else for one column. */
static List *
add_readers(List *roles, Oid relid, const char *column)
{
	Oid owner;
	Acl *acl = privileges_read(RelationRelationId, relid, column, &owner);

	roles = privileges_add_readers(roles, acl);
	return OidIsValid(owner) ? list_append_unique_oid(roles, owner) : roles;
}

/*
 * The publications that name one of the tables or its schema. "Whole" leaves
 * out those with a column list or a row filter.
 */
static List *
publications_of(List *tables, bool whole)
{
	List *publications = NIL;
	ListCell *cell;

	foreach(cell, tables)
	{
		Oid relid = lfirst_oid(cell);
		List *rows = catalog_scan(PublicationRelRelationId,
								  PublicationRelPrrelidPrpubidIndexId,
								  Anum_pg_publication_rel_prrelid, relid);
		ListCell *next;

		foreach(next, rows)
			if (!whole ||
				(heap_attisnull(lfirst(next), Anum_pg_publication_rel_prattrs,
								NULL) &&
				 heap_attisnull(lfirst(next), Anum_pg_publication_rel_prqual,
								NULL)))
				publications = lappend_oid(
					publications,
					((Form_pg_publication_rel) lfirst_form(next))->prpubid);
		if (get_rel_persistence(relid) == RELPERSISTENCE_PERMANENT)
			publications = list_concat(
				list_concat(publications, GetAllTablesPublications()),
				GetSchemaPublications(get_rel_namespace(relid)));
	}
	return publications;
}

static bool
judge(const Route *route)
{
	Table *source = table_get(route->source);
	const char *from = get_attname(route->source, route->from, true);
	const char *to = get_attname(route->target, route->to, false);
	List *sources = with_ancestors(route->source);
	List *targets = with_ancestors(route->target);
	List *readers = NIL;
	ListCell *cell;

	if (source == NULL || from == NULL)
		return false;

	/* Between the partitions of one table, an UPDATE could move it too. */
	if (llast_oid(sources) == llast_oid(targets) && strcmp(from, to) == 0 &&
		get_rel_relkind(llast_oid(targets)) == RELKIND_PARTITIONED_TABLE)
		return true;

	if (get_rel_relkind(route->target) == RELKIND_PARTITIONED_TABLE)
		targets = list_concat(targets,
							  find_all_inheritors(route->target, NoLock, NULL));
	foreach(cell, targets)
		readers = add_readers(add_readers(readers, lfirst_oid(cell), NULL),
							  lfirst_oid(cell), to);
	foreach(cell, readers)
		if (!exposure_reaches(lfirst_oid(cell), source, from))
			return false;
	return list_difference_oid(publications_of(targets, false),
							   publications_of(sources, true)) == NIL;
}

static Route *
find_route(List *routes, const Route *wanted)
{
	ListCell *cell;

	foreach(cell, routes)
	{
		Route *route = lfirst(cell);

		if (route->source == wanted->source && route->from == wanted->from &&
			route->target == wanted->target && route->to == wanted->to)
			return route;
	}
	return NULL;
}

static void
keep_route(List **routes, const Route *route)
{
	MemoryContext old = MemoryContextSwitchTo(TopMemoryContext);
	Route *copy = palloc(sizeof(Route));

	*copy = *route;
	*routes = lappend(*routes, copy);
	MemoryContextSwitchTo(old);
}

static void
on_relation_change(Datum argument, Oid relid)
{
	catalog_changes++;
}

static void
on_catalog_change(Datum argument, int cache, uint32 hash)
{
	catalog_changes++;
}

/* A history trigger asks for each row, so the answers are kept. */
static bool
is_safe(Route route)
{
	Route *known;

	if (catalog_changes == 0)
	{
		CacheRegisterRelcacheCallback(on_relation_change, 0);
		CacheRegisterSyscacheCallback(AUTHOID, on_catalog_change, 0);
		CacheRegisterSyscacheCallback(AUTHMEMROLEMEM, on_catalog_change, 0);
		CacheRegisterSyscacheCallback(NAMESPACEOID, on_catalog_change, 0);
		catalog_changes++;
	}
	if (judged_at != catalog_changes)
	{
		list_free_deep(judged);
		judged = NIL;
		judged_at = catalog_changes;
	}
	if ((known = find_route(judged, &route)) != NULL)
		return known->is_safe;
	route.is_safe = judge(&route);
	keep_route(&judged, &route);
	return route.is_safe;
}

static bool
is_private(Oid relid)
{
	Relation rel = RelationIdGetRelation(relid);
	bool result;

	if (rel == NULL)
		return false;
	result =
		rel->rd_islocaltemp || rel->rd_createSubid != InvalidSubTransactionId;
	RelationClose(rel);
	return result;
}

/* The Routes into a column of a private table. It forgets the outdated ones. */
static List *
routes_into(Oid relid, AttrNumber attnum)
{
	List *routes = NIL;
	ListCell *cell;

	foreach(cell, staged)
	{
		Route *route = lfirst(cell);

		if (!is_private(route->target))
		{
			staged = foreach_delete_current(staged, cell);
			pfree(route);
		}
		else if (route->target == relid && route->to == attnum)
			routes = lappend(routes, route);
	}
	return routes;
}

/*
 * Whether values may go from one retired column to another. Ask only when one
 * is about to, since the answer is remembered as a move.
 */
bool
move_may_carry(Oid source, AttrNumber from, Oid target, AttrNumber to)
{
	Route direct = {source, from, target, to};
	List *origins = routes_into(source, from);
	bool origins_agree = origins != NIL;
	ListCell *cell;

	foreach(cell, origins)
	{
		Route *origin = lfirst(cell);

		origins_agree &=
			is_safe((Route){origin->source, origin->from, target, to});
	}
	if (!origins_agree && !is_safe(direct))
		return false;
	if (!is_private(target))
		return true;

	if (origins == NIL)
		origins = list_make1(&direct);
	foreach(cell, origins)
	{
		Route *origin = lfirst(cell);
		Route route = {origin->source, origin->from, target, to};

		if (find_route(staged, &route) == NULL)
			keep_route(&staged, &route);
	}
	return true;
}
