/*
 * exposure.c
 *	  Through which tables and views a retired column can be read.
 */
#include "postgres.h"

#include "access/reloptions.h"
#include "access/sysattr.h"
#include "catalog/pg_class.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_rewrite.h"
#include "catalog/pg_trigger.h"
#include "commands/defrem.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "rewrite/rewriteSupport.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "util/catalog_scan.h"
#include "util/compat.h"
#include "util/names.h"
#include "catalog/cascade.h"
#include "catalog/exposure.h"
#include "catalog/overlay.h"
#include "catalog/privileges.h"
#include "catalog/retired.h"

EmptyCopyHook empty_copy_hook = NULL;

static List *follow(const Table *relation, const char *column, List **followed);

/* A new NamedColumn. */
NamedColumn *
exposure_column(Oid relid, const char *name)
{
	NamedColumn *column = palloc(sizeof(NamedColumn));

	*column = (NamedColumn){relid, name ? pstrdup(name) : NULL};
	return column;
}

/* The overlay's retired_names(), for the server's own catalog. */
List *
exposure_read_retired(const Table *table)
{
	List *columns = table->has_triggers ? guard_retired_columns(table) : NIL;
	List *names = NIL;
	ListCell *cell;

	foreach(cell, columns)
		names = lappend(names, ((Column *) lfirst(cell))->name);
	return names;
}

/* The overlay's tables_with_retired(), likewise. */
List *
exposure_read_tables(void)
{
	List *rows = cascade_dependents(ProcedureRelationId, guard_function(), 0);
	List *relids = NIL;
	ListCell *cell;

	foreach(cell, rows)
	{
		Form_pg_depend row = lfirst(cell);
		List *triggers = row->classid != TriggerRelationId ?
							 NIL :
							 catalog_scan(TriggerRelationId, TriggerOidIndexId,
										  Anum_pg_trigger_oid, row->objid);

		if (triggers != NIL)
			relids = lappend_oid(
				relids,
				((Form_pg_trigger) lfirst_form(list_head(triggers)))->tgrelid);
	}
	list_sort(relids, list_oid_cmp);
	list_deduplicate_oid(relids);
	return relids;
}

/* The overlay's is_empty_copy(), likewise. */
bool
exposure_read_empty(const Table *table, const char *column)
{
	return empty_copy_hook != NULL && empty_copy_hook(table->relid, column);
}

/* Whether a view with these DefElems reads with its caller's own rights. */
bool
exposure_is_for_invoker(List *options)
{
	ListCell *cell;

	foreach(cell, options)
		if (strcmp(lfirst_node(DefElem, cell)->defname, "security_invoker") ==
			0)
			return defGetBoolean(lfirst(cell));
	return false;
}

/* A view's query, read without a lock. NULL if it is gone, or an invoker's. */
static Query *
owners_query(Oid view)
{
	HeapTuple class = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(view));
	HeapTuple rule = SearchSysCacheCopy2(RULERELNAME, ObjectIdGetDatum(view),
										 CStringGetDatum(ViewSelectRuleName));
	Datum value;
	bool isnull;

	if (!HeapTupleIsValid(class) || !HeapTupleIsValid(rule))
		return NULL;
	value = SysCacheGetAttr(RELOID, class, Anum_pg_class_reloptions, &isnull);
	if (!isnull && exposure_is_for_invoker(untransformRelOptions(value)))
		return NULL;
	value =
		SysCacheGetAttr(RULERELNAME, rule, Anum_pg_rewrite_ev_action, &isnull);
	return linitial((List *) stringToNode(TextDatumGetCString(value)));
}

static NamedColumn *
column_numbered(Oid relid, int attnum)
{
	return exposure_column(
		relid, attnum ? get_attname(relid, (AttrNumber) attnum, true) : NULL);
}

/* pg_depend won't do: it does not tell of whole rows, as in to_jsonb(t). */
static bool
collect_selected(Node *node, void *context)
{
	List **reads = context;
	ListCell *cell;

	if (node == NULL)
		return false;
	if (!IsA(node, Query))
		return expression_tree_walker(node, collect_selected, context);

	foreach(cell, compat_query_permissions((Query *) node))
	{
		CompatPermission *needed = lfirst(cell);
		int member = -1;

		while ((member = bms_next_member(needed->selectedCols, member)) >= 0)
			*reads = lappend(
				*reads,
				column_numbered(needed->relid,
								member + FirstLowInvalidHeapAttributeNumber));
	}
	return query_tree_walker((Query *) node, collect_selected, context, 0);
}

/*
 * The overlay's view_reads(), likewise. A computed column is taken to show all
 * that the view reads.
 */
List *
exposure_read_view(const Table *view, const char *column)
{
	Query *query = owners_query(view->relid);
	AttrNumber wanted = column ? get_attnum(view->relid, column) : 0;
	List *reads = NIL;
	ListCell *cell;

	foreach(cell, query ? query->targetList : NIL)
	{
		TargetEntry *target = lfirst(cell);

		if (target->resjunk || (column != NULL && target->resno != wanted))
			continue;
		if (!OidIsValid(target->resorigtbl))
		{
			reads = NIL;
			(void) collect_selected((Node *) query, &reads);
			break;
		}
		reads = lappend(
			reads, column_numbered(target->resorigtbl, target->resorigcol));
	}
	return reads;
}

/* Whether a role may select a column, or with NULL, any column. */
static bool
may_select(Oid role, const Table *relation, const char *column)
{
	ListCell *cell;

	if (privileges_on_relation(role, relation, column, ACL_SELECT))
		return true;
	foreach(cell, column ? NIL : table_columns(relation))
		if (may_select(role, relation, ((Column *) lfirst(cell))->name))
			return true;
	return false;
}

/* Whether a list of NamedColumns has one. */
bool
exposure_contains(List *columns, const NamedColumn *wanted)
{
	ListCell *cell;

	foreach(cell, columns)
	{
		NamedColumn *column = lfirst(cell);

		if (column->relid == wanted->relid &&
			(column->name && wanted->name ?
				 strcmp(column->name, wanted->name) == 0 :
				 column->name == wanted->name))
			return true;
	}
	return false;
}

/* For the NamedColumns that a view reads with its owner's rights. */
static List *
follow_reads(List *reads, Oid owner, List **followed)
{
	List *found = NIL;
	ListCell *cell;

	foreach(cell, reads)
	{
		NamedColumn *read = lfirst(cell);
		Table *source = table_get(read->relid);

		if (source != NULL && may_select(owner, source, read->name))
			found = list_concat(found, follow(source, read->name, followed));
	}
	return found;
}

/* "followed" has the views' columns met so far, as views can form a cycle. */
static List *
follow(const Table *relation, const char *column, List **followed)
{
	NamedColumn *here = exposure_column(relation->relid, column);
	List *found = NIL;
	List *parts;
	ListCell *cell;

	check_stack_depth();
	if (relation->relkind != RELKIND_VIEW)
	{
		parts = current_catalog->retired_names(relation);
		foreach(cell, relation->in_vault ? NIL : parts)
			if (column == NULL || strcmp(column, lfirst(cell)) == 0)
				found = lappend(found,
								exposure_column(relation->relid, lfirst(cell)));
		return found;
	}

	if (exposure_contains(*followed, here))
		return NIL;
	*followed = lappend(*followed, here);
	return follow_reads(current_catalog->view_reads(relation, column),
						relation->owner, followed);
}

/*
 * The retired NamedColumns that a column of a table or view shows, or with NULL
 * its whole rows. One may be listed twice.
 */
List *
exposure_through(const Table *relation, const char *column)
{
	List *followed = NIL;

	return follow(relation, column, &followed);
}

/* Those that a view would show, with this definition and owner. */
List *
exposure_through_definition(const ViewStmt *stmt, Oid owner)
{
	List *followed = NIL;

	return follow_reads(exposure_read_definition(stmt), owner, &followed);
}

/* Those that a role's privileges on a relation show, given its schema. */
List *
exposure_for(Oid role, const Table *relation)
{
	List *names = current_catalog->retired_names(relation);
	List *found = NIL;
	ListCell *cell;

	if (privileges_on_relation(role, relation, NULL, ACL_SELECT | ACL_TRIGGER))
		return exposure_through(relation, NULL);
	if (relation->relkind == RELKIND_VIEW)
		foreach(cell, table_columns(relation))
			names = lappend(names, ((Column *) lfirst(cell))->name);
	foreach(cell, names)
		if (privileges_on_relation(role, relation, lfirst(cell), ACL_SELECT))
			found =
				list_concat(found, exposure_through(relation, lfirst(cell)));
	return found;
}

/* Under an overlay, a new view depends on its sources without a rule. */
static Table *
dependent_view(Form_pg_depend row)
{
	Table *view = NULL;

	if (row->deptype == DEPENDENCY_NORMAL && row->classid == RewriteRelationId)
		view = table_get(table_view_of_rule(row->objid));
	else if (row->deptype == DEPENDENCY_NORMAL &&
			 row->classid == RelationRelationId)
		view = table_get(row->objid);
	return view != NULL && view->relkind == RELKIND_VIEW ? view : NULL;
}

/* The Tables for some OIDs, and for all the views above them. */
List *
exposure_with_views(List *relids)
{
	List *found = NIL;
	ListCell *cell;

	/* The list grows as it is walked. */
	foreach(cell, relids)
	{
		Table *relation = table_get(lfirst_oid(cell));
		List *rows;
		ListCell *next;

		if (relation == NULL)
			continue;
		found = lappend(found, relation);
		rows = cascade_dependents(RelationRelationId, relation->relid, 0);
		foreach(next, rows)
		{
			Table *view = dependent_view(lfirst(next));

			if (view != NULL)
				relids = list_append_unique_oid(relids, view->relid);
		}
	}
	return found;
}

/*
 * The tables and views of a schema that show a retired column, as Tables. This
 * starts from the retired columns, so that the schema's size does not matter.
 */
List *
exposure_in_schema(Oid namespace)
{
	List *found = exposure_with_views(current_catalog->tables_with_retired());
	ListCell *cell;

	foreach(cell, found)
		if (((Table *) lfirst(cell))->namespace != namespace ||
			exposure_through(lfirst(cell), NULL) == NIL)
			found = foreach_delete_current(found, cell);
	return found;
}

/* The parents of a table in which one of its retired columns is retired too. */
static List *
parents_sharing(const Table *table, const char *column)
{
	List *parents = table_parents(table);
	ListCell *cell;

	check_stack_depth();
	foreach(cell, parents)
		if (!names_contain(current_catalog->retired_names(lfirst(cell)),
						   column))
			parents = foreach_delete_current(parents, cell);
	return parents;
}

/*
 * Whether a role can read a retired column in all of a table's rows, directly
 * or through an ancestor. A view does not count, since it may show only a part.
 */
bool
exposure_reaches(Oid role, const Table *table, const char *column)
{
	ListCell *cell;

	if (privileges_on_relation(role, table, column, ACL_SELECT) &&
		privileges_on_schema(role, table->namespace, ACL_USAGE) &&
		!privileges_limit_rows(role, table))
		return true;
	foreach(cell, parents_sharing(table, column))
		if (exposure_reaches(role, lfirst(cell), column))
			return true;
	return false;
}

/* The table that a retired column was dropped from: this one or an ancestor. */
Table *
exposure_origin(Table *table, const char *column)
{
	List *parents = parents_sharing(table, column);

	return parents != NIL ? exposure_origin(linitial(parents), column) : table;
}
