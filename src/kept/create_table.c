/*
 * create_table.c
 *	  Retired columns that a new table copies or inherits.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "util/names.h"
#include "util/xact.h"
#include "kept/guard.h"
#include "kept/kept.h"

/* The server takes CREATE TABLE apart, so what it copies is noted first. */
typedef struct Creation
{
	const CreateStmt *stmt;
	Oid namespace;
	List *copied; /* names of columns */
	List *inherited;
} Creation;

static XactStack creations;

/* The tables whose columns a new one copies, or those that it inherits. */
static List *
sources_of(const CreateStmt *stmt, bool copied)
{
	List *items = copied ? stmt->tableElts : stmt->inhRelations;
	List *sources = NIL;
	ListCell *cell;

	foreach(cell, items)
	{
		Node *item = lfirst(cell);
		Table *source;

		if (copied && !IsA(item, TableLikeClause))
			continue;
		source = table_find(copied ? ((TableLikeClause *) item)->relation :
									 (RangeVar *) item);
		if (source != NULL)
			sources = lappend(sources, source);
	}
	return sources;
}

static bool
name_is_wanted(const CreateStmt *stmt, List *sources, const Table *source,
			   const char *name)
{
	ListCell *cell;

	foreach(cell, stmt->tableElts)
		if (IsA(lfirst(cell), ColumnDef) &&
			strcmp(((ColumnDef *) lfirst(cell))->colname, name) == 0)
			return true;
	foreach(cell, sources)
	{
		Column *column = table_column(lfirst(cell), name);

		if (lfirst(cell) != source && column != NULL &&
			(!column->retired || column->inherited_count == 0))
			return true;
	}
	return false;
}

static List *
retired_names(List *sources)
{
	List *names = NIL;
	ListCell *cell;

	foreach(cell, sources)
	{
		List *columns = guard_retired_columns(lfirst(cell));
		ListCell *next;

		foreach(next, columns)
			names = lappend(names, ((Column *) lfirst(next))->name);
	}
	return names;
}

/*
 * Before CREATE TABLE, note the retired columns that it will copy or inherit,
 * and free any of their names that it wants for another column.
 */
void
inheritance_before_create(Node *statement)
{
	CreateStmt *stmt = (CreateStmt *) statement;
	List *copied = sources_of(stmt, true);
	List *inherited = stmt->partbound ? NIL : sources_of(stmt, false);
	List *sources = list_concat_copy(copied, inherited);
	MemoryContext old;
	Creation *creation;
	Oid namespace;
	ListCell *cell;

	if (retired_names(sources) == NIL)
		return;
	namespace = RangeVarGetCreationNamespace(stmt->relation);
	if (OidIsValid(get_relname_relid(stmt->relation->relname, namespace)))
		return;

	foreach(cell, sources)
	{
		Table *source = lfirst(cell);
		List *names = retired_names(list_make1(source));
		ListCell *next;

		foreach(next, names)
			if (has_privs_of_role(GetUserId(), source->owner) &&
				name_is_wanted(stmt, sources, source, lfirst(next)))
				retire_free_name(source, lfirst(next));
	}

	old = MemoryContextSwitchTo(CurTransactionContext);
	creation = palloc(sizeof(Creation));
	creation->stmt = stmt;
	creation->namespace = namespace;
	creation->copied = retired_names(copied);
	creation->inherited = retired_names(inherited);
	MemoryContextSwitchTo(old);
	xact_push(&creations, creation);
}

/*
 * After CREATE TABLE, drop the retired columns that it copied, and guard those
 * that it inherited.
 */
void
inheritance_after_create(Node *statement)
{
	CreateStmt *stmt = (CreateStmt *) statement;
	Creation *creation = xact_top(&creations);
	Table *table;
	ListCell *cell;

	if (creation == NULL || creation->stmt != stmt)
		return;
	(void) xact_pop(&creations);
	table = table_get(
		get_relname_relid(stmt->relation->relname, creation->namespace));
	if (table == NULL)
		return;

	foreach(cell, creation->copied)
		if (table_column(table, lfirst(cell)) != NULL &&
			!names_contain(creation->inherited, lfirst(cell)))
			kept_run(table, "ALTER TABLE %s DROP COLUMN %s", table->qualified,
					 names_quote(lfirst(cell)));
	foreach(cell, creation->inherited)
		guard_install(table, lfirst(cell));
}
