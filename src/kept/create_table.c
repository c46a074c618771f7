/*
 * create_table.c
 *	  Retired columns that a new table copies or inherits.
 *
 * A copy has the shape of its original, so that "INSERT INTO copy SELECT *"
 * pairs the columns rightly. It gets each retired column empty, under a guard
 * and an entry of its own.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "util/names.h"
#include "util/settings.h"
#include "util/store.h"
#include "util/xact.h"
#include "catalog/exposure.h"
#include "change/policy.h"
#include "kept/create_table.h"
#include "kept/guard.h"
#include "kept/kept.h"

/* The server takes the statement apart, so what it copies is noted first. */
typedef struct Creation
{
	const Node *statement;
	CreateStmt *written; /* a copy, unless it is CREATE TABLE AS */
	Oid namespace;
	List *copied; /* names of columns */
	List *inherited;
	List *patterns; /* Tables that stand in for those of LIKE clauses */
} Creation;

static XactStack creations;

/* The tables whose columns a new one copies, or those that it inherits. */
static List *
sources_of(const CreateStmt *stmt, bool copied)
{
	List *items = copied ? stmt->tableElts : stmt->inhRelations;
	List *sources = NIL;
	ListCell *cell;

	if (!copied && stmt->partbound != NULL)
		return NIL;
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
defines_column(const CreateStmt *stmt, const char *name)
{
	ListCell *cell;

	foreach(cell, stmt->tableElts)
		if (IsA(lfirst(cell), ColumnDef) &&
			strcmp(((ColumnDef *) lfirst(cell))->colname, name) == 0)
			return true;
	return false;
}

static int
count_having(List *tables, const char *name)
{
	int count = 0;
	ListCell *cell;

	foreach(cell, tables)
		count += table_column(lfirst(cell), name) != NULL;
	return count;
}

static List *
retired_names(List *sources)
{
	List *names = NIL;
	ListCell *cell;

	foreach(cell, sources)
		names = list_concat(names, exposure_read_retired(lfirst(cell)));
	return names;
}

/* Whether the server will create nothing, because the name is in use. */
bool
create_name_is_taken(const RangeVar *name)
{
	return OidIsValid(
		get_relname_relid(name->relname, RangeVarGetCreationNamespace(name)));
}

/* As much of a table that is about to be made as publications and rules ask. */
Table *
create_planned_table(const RangeVar *name)
{
	Table *table = palloc0(sizeof(Table));

	table->namespace = RangeVarGetCreationNamespace(name);
	table->schema = get_namespace_name(table->namespace);
	table->name = name->relname;
	table->qualified = names_qualify(table->schema, table->name);
	table->relkind = RELKIND_RELATION;
	table->is_unlogged = name->relpersistence == RELPERSISTENCE_UNLOGGED;
	table->is_temporary = name->relpersistence == RELPERSISTENCE_TEMP ||
						  isTempNamespace(table->namespace);
	table->governed = !table->is_temporary;
	return table;
}

/* Fail unless these Tables may copy or inherit a retired column. */
void
create_check_copy(List *tables, Table *source, const char *column)
{
	char *refusal = policy_refusal_of_copy(NULL, tables, source, column);

	/* A temporary table's column has no entry to archive. */
	if (refusal != NULL && source->is_temporary)
		ereport(ERROR, errcode(ERRCODE_SCHEMAEVO_RETIRED),
				errmsg("%s; name the columns", refusal),
				errdetail("A subscriber that lacks the column would stop."));
	if (refusal != NULL)
		ereport(
			ERROR, errcode(ERRCODE_SCHEMAEVO_RETIRED),
			errmsg("%s; archive that first", refusal),
			errdetail("A subscriber that lacks the column would stop."),
			errhint(
				"An admin can take it out of the table with schemaevo.archive()."));
}

/* The retired columns of a table to be copied whose names others will have. */
static List *
names_in_the_way(const CreateStmt *stmt, Table *source)
{
	List *all = list_concat(sources_of(stmt, true), sources_of(stmt, false));
	List *names = retired_names(list_make1(source));
	ListCell *cell;

	foreach(cell, names)
		if (!defines_column(stmt, lfirst(cell)) &&
			count_having(all, lfirst(cell)) == 1)
			names = foreach_delete_current(names, cell);
	return names;
}

/*
 * LIKE takes every column, and to be copied is no reason for a table to change.
 * So the clause is pointed at a short-lived twin without the given columns.
 */
static Table *
make_pattern(const Table *source, List *omitted)
{
	char *name = kept_name_with_id("schemaevo", "_pattern_", store_next_id());
	List *retired = guard_retired_columns(source);
	Table *pattern;
	ListCell *cell;

	kept_run(source, "CREATE UNLOGGED TABLE %s (LIKE %s INCLUDING ALL)",
			 names_qualify(source->schema, name), source->qualified);
	pattern = table_get(get_relname_relid(name, source->namespace));
	kept_run(pattern, "GRANT SELECT ON %s TO %s", pattern->qualified,
			 names_quote(GetUserNameFromId(GetUserId(), false)));
	foreach(cell, retired)
	{
		Column *column = lfirst(cell);

		if (names_contain(omitted, column->name))
			kept_run(pattern, "ALTER TABLE %s DROP COLUMN %s",
					 pattern->qualified, names_quote(column->name));
		else
			guard_install(pattern, column->name);
	}
	return pattern;
}

/* Returns the pattern that the clause now names, if it needs one. */
static Table *
make_way_in_copy(const CreateStmt *stmt, TableLikeClause *like)
{
	Table *source = table_find(like->relation);
	List *names = source ? names_in_the_way(stmt, source) : NIL;
	MemoryContext old;
	Table *pattern;
	ListCell *cell;

	if (names == NIL || pg_class_aclcheck(source->relid, GetUserId(),
										  ACL_SELECT) != ACLCHECK_OK)
		return NULL;

	/* No temporary table can be made on an owner's behalf. */
	if (source->is_temporary)
	{
		foreach(cell, names)
			retire_free_name(source, lfirst(cell));
		return NULL;
	}
	pattern = make_pattern(source, names);
	old = MemoryContextSwitchTo(GetMemoryChunkContext(like));
	like->relation =
		makeRangeVar(pstrdup(pattern->schema), pstrdup(pattern->name), -1);
	MemoryContextSwitchTo(old);
	return pattern;
}

static bool
is_wanted_from_parent(const CreateStmt *stmt, List *sources,
					  const Table *parent, const char *name)
{
	ListCell *cell;

	foreach(cell, sources)
	{
		Column *column = table_column(lfirst(cell), name);

		if (lfirst(cell) != parent && column != NULL &&
			(!column->retired || column->inherited_count == 0))
			return true;
	}
	return defines_column(stmt, name);
}

static void
make_way_in_parents(const CreateStmt *stmt)
{
	List *parents = sources_of(stmt, false);
	List *sources = list_concat(sources_of(stmt, true), parents);
	ListCell *cell;

	foreach(cell, parents)
	{
		Table *parent = lfirst(cell);
		List *names = retired_names(list_make1(parent));
		ListCell *next;

		foreach(next, names)
			if (has_privs_of_role(GetUserId(), parent->owner) &&
				is_wanted_from_parent(stmt, sources, parent, lfirst(next)))
				retire_free_name(parent, lfirst(next));
	}
}

/* Check the retired columns that a new table takes from a source. */
static void
check_source(const CreateStmt *stmt, Table *source, List *omitted)
{
	List *names = source ? retired_names(list_make1(source)) : NIL;
	ListCell *cell;

	foreach(cell, names)
		if (IsA(stmt, CreateStmt) && !names_contain(omitted, lfirst(cell)) &&
			!create_name_is_taken(stmt->relation))
			create_check_copy(list_make1(create_planned_table(stmt->relation)),
							  source, lfirst(cell));
}

static Creation *
begin_creation(const Node *statement, RangeVar *name)
{
	Creation *creation =
		MemoryContextAllocZero(CurTransactionContext, sizeof(Creation));

	creation->statement = statement;
	creation->namespace = RangeVarGetCreationNamespace(name);
	xact_push(&creations, creation);
	return creation;
}

/*
 * Note the retired columns that a new table will copy or inherit, and get any
 * out of the way whose name it wants for another column.
 */
static void
note_columns(Node *statement)
{
	CreateStmt *stmt = (CreateStmt *) statement;
	MemoryContext old;
	Creation *creation;
	Table *pattern;
	ListCell *cell;

	if (retired_names(list_concat(sources_of(stmt, true),
								  sources_of(stmt, false))) == NIL ||
		create_name_is_taken(stmt->relation))
		return;

	creation = begin_creation(statement, stmt->relation);
	old = MemoryContextSwitchTo(CurTransactionContext);
	foreach(cell, stmt->tableElts)
		if (IsA(lfirst(cell), TableLikeClause) &&
			(pattern = make_way_in_copy(stmt, lfirst(cell))) != NULL)
			creation->patterns = lappend(creation->patterns, pattern);
	make_way_in_parents(stmt);
	creation->written = copyObject(stmt);
	creation->copied = retired_names(sources_of(stmt, true));
	creation->inherited = retired_names(sources_of(stmt, false));
	MemoryContextSwitchTo(old);
}

/* Before CREATE TABLE or CREATE FOREIGN TABLE. */
void
inheritance_before_create(Node *statement)
{
	CreateStmt *stmt = (CreateStmt *) statement;
	List *copied = sources_of(stmt, true);
	ListCell *cell;

	foreach(cell, copied)
		check_source(stmt, lfirst(cell), names_in_the_way(stmt, lfirst(cell)));
	note_columns(statement);
	foreach(cell, stmt->inhRelations)
		check_source(stmt, table_find(lfirst(cell)), NIL);
}

static void
end_creation(const Node *statement, const RangeVar *name)
{
	Creation *creation = xact_top(&creations);
	Table *table;
	ListCell *cell;

	if (creation == NULL || creation->statement != statement)
		return;
	(void) xact_pop(&creations);
	foreach(cell, creation->patterns)
		kept_run(lfirst(cell), "DROP TABLE %s",
				 ((Table *) lfirst(cell))->qualified);
	table = table_get(get_relname_relid(name->relname, creation->namespace));
	if (table == NULL)
		return;

	loader_remove(table->relid);
	foreach(cell, creation->inherited)
		guard_install(table, lfirst(cell));
	foreach(cell, creation->copied)
	{
		guard_install(table, lfirst(cell));
		table = table_get(table->relid);
		if (!table->is_temporary)
			(void) kept_adopt(table, table_column(table, lfirst(cell)));
	}
	if (creation->written != NULL && creation->copied != NIL)
		mention_check_create(table, creation->written);
}

/* After CREATE TABLE, retire the columns that it has copied or inherited. */
void
inheritance_after_create(Node *statement)
{
	end_creation(statement, ((CreateStmt *) statement)->relation);
}

/* Before CREATE TABLE AS, SELECT INTO or CREATE MATERIALIZED VIEW. */
void
create_as_before(Node *statement)
{
	CreateTableAsStmt *stmt = castNode(CreateTableAsStmt, statement);
	Query *written = castNode(Query, stmt->query);
	MemoryContext old;
	List *carried;

	star_hide_in_create_as(statement);
	if (stmt->objtype != OBJECT_TABLE || create_name_is_taken(stmt->into->rel))
		return;
	old = MemoryContextSwitchTo(GetMemoryChunkContext(stmt));
	carried = carry_retired_columns(stmt, written);
	MemoryContextSwitchTo(old);
	if (carried != NIL)
		begin_creation(statement, stmt->into->rel)->copied = carried;
}

/* After those, retire the columns that a star has carried along. */
void
create_as_after(Node *statement)
{
	end_creation(statement, castNode(CreateTableAsStmt, statement)->into->rel);
}
