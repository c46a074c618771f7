/*
 * safer_index.c
 *	  Steps that build, rebuild and drop indexes concurrently.
 */
#include "postgres.h"

#include "catalog/index.h"
#include "catalog/pg_depend.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"

#include "util/compat.h"
#include "util/names.h"
#include "explain/safer_plan.h"
#include "explain/simulate.h"

static char *
create_index(const IndexRecipe *recipe, const char *words, const Table *table)
{
	return psprintf("CREATE %sINDEX %s %s %s",
					recipe->is_unique ? "UNIQUE " : "", words, table->qualified,
					recipe->definition);
}

/* The step that builds an index on a table which is not partitioned. */
char *
plan_build_index(const IndexRecipe *recipe, const Table *table,
				 const char *name)
{
	return create_index(
		recipe, psprintf("CONCURRENTLY %s ON", names_quote(name)), table);
}

/* The subcommand that makes a constraint of an index that has been built. */
char *
plan_adopt_index(const IndexRecipe *recipe, const char *name, const char *index)
{
	Assert(recipe->kind != NULL);
	return psprintf("ADD CONSTRAINT %s %s USING INDEX %s%s", names_quote(name),
					recipe->kind, names_quote(index), recipe->deferral);
}

static bool
is_attached(Oid index)
{
	List *rows = cascade_dependencies(RelationRelationId, index);
	ListCell *cell;

	foreach(cell, rows)
		if (((Form_pg_depend) lfirst(cell))->deptype ==
			DEPENDENCY_PARTITION_PRI)
			return true;
	return false;
}

static bool
has_keys(const Table *table, Oid index, List *keys)
{
	List *attnums = current_catalog->index_columns(index);
	ListCell *attnum;
	ListCell *key;

	if (list_length(attnums) != list_length(keys))
		return false;
	forboth(attnum, attnums, key, keys)
	{
		Column *column = lfirst(key) ? table_column(table, lfirst(key)) : NULL;

		if (lfirst_int(attnum) != (column ? column->attnum : 0))
			return false;
	}
	return true;
}

/*
 * Whether the statement might take over an index that a partition has. Any on
 * the same keys counts, as a missed one would leave the partition with two.
 */
static bool
may_reuse_index(const Table *table, List *keys)
{
	List *indexes = index_list(table);
	ListCell *cell;

	foreach(cell, indexes)
		if (!is_attached(lfirst_oid(cell)) &&
			has_keys(table, lfirst_oid(cell), keys))
			return true;
	return false;
}

/*
 * A partition that the script has added got a copy of each of its parent's
 * indexes, which the sketch lacks. Returns whether one might have a name that
 * was chosen for a new index: by starting with the same key, or by being cut.
 */
static bool
may_have_unseen_name(const Table *parent, const Table *partition,
					 const IndexRecipe *recipe, const char *name)
{
	SketchTable *sketched = sketch_table(partition->relid);
	List *indexes = sketched && sketched->bound && recipe->kind == NULL ?
						index_list(parent) :
						NIL;
	char *key = recipe->keys ? linitial(recipe->keys) : NULL;
	Column *first = key ? table_column(parent, key) : NULL;
	ListCell *cell;

	foreach(cell, indexes)
	{
		List *attnums = current_catalog->index_columns(lfirst_oid(cell));

		if (!OidIsValid(index_owning_constraint(lfirst_oid(cell))) &&
			(strlen(name) >= NAMEDATALEN - MAX_MULTIBYTE_CHAR_LEN ||
			 linitial_int(attnums) == (first ? first->attnum : 0)))
			return true;
	}
	return false;
}

static List *
index_leaf(const IndexRecipe *recipe, const Table *table, const char *name)
{
	List *steps = list_make1(plan_build_index(recipe, table, name));

	if (recipe->kind == NULL)
		return steps;
	return lappend(steps, psprintf("ALTER TABLE %s %s", table->qualified,
								   plan_adopt_index(recipe, name, name)));
}

/*
 * The steps that give a table an index or a constraint of a name, and all its
 * partitions theirs. The table's becomes valid when the last is attached.
 */
List *
plan_index_tree(SaferPlan *plan, const IndexRecipe *recipe, const Table *table,
				const char *name)
{
	char *quoted = names_quote(name);
	List *partitions;
	List *steps;
	ListCell *cell;

	check_stack_depth();
	if (table->relkind != RELKIND_PARTITIONED_TABLE)
		return index_leaf(recipe, table, name);

	steps = list_make1(
		recipe->kind ?
			psprintf("ALTER TABLE ONLY %s ADD CONSTRAINT %s %s",
					 table->qualified, quoted, recipe->clause) :
			create_index(recipe, psprintf("%s ON ONLY", quoted), table));
	partitions = plan_partitions(plan, table);
	foreach(cell, partitions)
	{
		Table *partition = lfirst(cell);
		char *part =
			plan_choose_name(plan, partition, recipe->name_parts, recipe->label,
							 true, recipe->kind != NULL);

		plan->abandoned |= may_reuse_index(partition, recipe->keys) ||
						   may_have_unseen_name(table, partition, recipe, part);
		if (recipe->kind != NULL)
			plan_add_change(plan, CLASS_TIGHTEN_CONSTRAINT,
							list_make1(partition));
		steps =
			list_concat(steps, plan_index_tree(plan, recipe, partition, part));
		steps =
			lappend(steps, psprintf("ALTER INDEX %s ATTACH PARTITION %s",
									names_qualify(table->schema, name),
									names_qualify(partition->schema, part)));
	}
	return steps;
}

/* Whether an expression names its table, which a partition's index cannot. */
static bool
names_table(Node *node, void *table)
{
	if (node == NULL)
		return false;
	if (IsA(node, ColumnRef))
	{
		List *fields = ((ColumnRef *) node)->fields;

		return list_length(fields) > 1 || !IsA(linitial(fields), String) ||
			   table_column(table, strVal(linitial(fields))) == NULL;
	}
	return raw_expression_tree_walker(node, names_table, table);
}

/* The column that an index element stands for, even as (c COLLATE "C"). */
static char *
key_column(const IndexElem *element)
{
	Node *expr = element->expr;

	while (expr != NULL && IsA(expr, CollateClause))
		expr = ((CollateClause *) expr)->arg;
	if (expr != NULL && IsA(expr, ColumnRef) &&
		IsA(llast(((ColumnRef *) expr)->fields), String))
		return strVal(llast(((ColumnRef *) expr)->fields));
	return element->name;
}

static List *
index_partitioned(SaferPlan *plan, const IndexStmt *stmt, IndexRecipe *recipe,
				  Table *table)
{
	ListCell *cell;

	plan->abandoned |= names_table(stmt->whereClause, table);
	foreach(cell, stmt->indexParams)
	{
		IndexElem *element = lfirst_node(IndexElem, cell);

		plan->abandoned |= names_table(element->expr, table);
		recipe->keys = lappend(recipe->keys, key_column(element));
	}
	recipe->label = "idx";
	recipe->name_parts = plan_distinct_names(index_element_names(
		list_concat_copy(stmt->indexParams, stmt->indexIncludingParams)));
	return plan_index_tree(
		plan, recipe, table,
		stmt->idxname ? plan_use_name(plan, table, stmt->idxname, true, false) :
						plan_choose_name(plan, table, recipe->name_parts,
										 recipe->label, true, false));
}

/* Plans an IndexStmt. */
List *
plan_create_index(SaferPlan *plan, Node *statement)
{
	IndexStmt *stmt = castNode(IndexStmt, statement);
	Table *table = table_find(stmt->relation);
	IndexRecipe recipe = {.is_unique = stmt->unique};
	List *steps;

	if (stmt->concurrent || table == NULL ||
		table->relid < FirstNormalObjectId ||
		(stmt->idxname && !plan_index_name_is_free(table, stmt->idxname)))
		return NIL;
	recipe.definition = plan_text(plan, plan_skip_table(plan, stmt->relation),
								  plan->tokens->count);

	if (table->relkind == RELKIND_PARTITIONED_TABLE)
	{
		/* Later statements need its partitions' names even if it is quick. */
		steps = stmt->relation->inh ?
					index_partitioned(plan, stmt, &recipe, table) :
					NIL;
		return plan_has_old_rows(table_tree(table)) ? steps : NIL;
	}
	if (!plan_has_old_rows(list_make1(table)))
		return NIL;
	if (stmt->idxname == NULL)
		return list_make1(create_index(&recipe, "CONCURRENTLY ON", table));
	return list_make1(
		create_index(&recipe,
					 psprintf("CONCURRENTLY %s%s ON",
							  stmt->if_not_exists ? "IF NOT EXISTS " : "",
							  names_quote(stmt->idxname)),
					 table));
}

/* The table of a relation that is an index, or NULL. */
static Table *
indexed_table(const Table *index)
{
	SketchTable *sketched = sketch_table(index->relid);

	return table_get(sketched ? sketched->indexed_table :
								IndexGetRelation(index->relid, true));
}

/* Whether nothing depends on an index, and it is no part of another object. */
static bool
stands_alone(Oid index)
{
	return !OidIsValid(index_owning_constraint(index)) && !is_attached(index) &&
		   cascade_dependents(RelationRelationId, index, 0) == NIL;
}

/*
 * Plans DROP INDEX. The server drops one index at a time concurrently, without
 * CASCADE, and none of a partitioned table.
 */
List *
plan_drop_index(SaferPlan *plan, Node *statement)
{
	DropStmt *stmt = castNode(DropStmt, statement);
	List *tables = NIL;
	List *dropped = NIL;
	List *steps = NIL;
	ListCell *cell;

	/* The drop of a replica identity is a change, and stays as it is. */
	if (stmt->concurrent || plan->capture->changes != NIL)
		return NIL;
	foreach(cell, stmt->objects)
	{
		RangeVar *name = makeRangeVarFromNameList(lfirst(cell));
		Table *index = table_find(name);
		Table *table = index ? indexed_table(index) : NULL;

		if (index == NULL ? stmt->missing_ok :
							list_member_oid(dropped, index->relid))
			continue;
		if (table == NULL || table->relkind == RELKIND_PARTITIONED_TABLE ||
			table->relid < FirstNormalObjectId || !stands_alone(index->relid))
			return NIL;
		tables = lappend(tables, table);
		dropped = lappend_oid(dropped, index->relid);
		steps = lappend(steps, psprintf("DROP INDEX CONCURRENTLY %s%s",
										stmt->missing_ok ? "IF EXISTS " : "",
										index->qualified));
	}
	return plan_has_old_rows(tables) ? steps : NIL;
}

/*
 * Whether REINDEX CONCURRENTLY would refuse an index, or pass over it when it
 * is given only its table.
 */
static bool
is_left_out(Oid index, bool is_named)
{
	IndexShape *shape = current_catalog->index_shape(index);

	return shape == NULL || shape->is_exclusion ||
		   (!is_named && !shape->is_valid);
}

/* Whether the tables have indexes, and all can be rebuilt concurrently. */
static bool
can_reindex(List *tables)
{
	bool any = false;
	ListCell *cell;

	foreach(cell, tables)
	{
		List *indexes = index_list(lfirst(cell));
		ListCell *next;

		foreach(next, indexes)
			if (is_left_out(lfirst_oid(next), false))
				return false;
		any |= indexes != NIL;
	}
	return any;
}

static List *
reindex_schema(SaferPlan *plan, const char *name)
{
	Oid namespace = current_catalog->find_schema(name);
	List *tables = namespace == PG_CATALOG_NAMESPACE || !OidIsValid(namespace) ?
					   NIL :
					   table_list_in_schema(namespace);
	int next = 1;

	if (!plan_has_old_rows(tables) || !can_reindex(tables))
		return NIL;
	if (tokens_is(plan->tokens, next, "("))
		next = plan_skip_brackets(plan, next);
	return list_make1(psprintf(
		"%s CONCURRENTLY %s", plan_text(plan, 0, next + 1), names_quote(name)));
}

static List *
reindex_named(SaferPlan *plan, const RangeVar *name, bool of_index)
{
	Table *named = table_find(name);
	Table *table = named && of_index ? indexed_table(named) : named;
	List *tables;

	if (table == NULL || table->relid < FirstNormalObjectId)
		return NIL;
	tables = table->relkind == RELKIND_PARTITIONED_TABLE ? table_tree(table) :
														   list_make1(table);
	if (!plan_has_old_rows(tables) ||
		(of_index ? is_left_out(named->relid, true) : !can_reindex(tables)))
		return NIL;
	return list_make1(
		psprintf("%s CONCURRENTLY %s",
				 plan_text(plan, 0, plan_token_at(plan, name->location)),
				 named->qualified));
}

/* Plans a ReindexStmt. The system catalogs cannot be done concurrently. */
List *
plan_reindex(SaferPlan *plan, Node *statement)
{
	ReindexStmt *stmt = castNode(ReindexStmt, statement);
	ListCell *cell;

	foreach(cell, stmt->params)
		if (strcmp(lfirst_node(DefElem, cell)->defname, "concurrently") == 0)
			return NIL;
	if (stmt->kind == REINDEX_OBJECT_SCHEMA)
		return reindex_schema(plan, stmt->name);
	if (stmt->relation == NULL)
		return NIL;
	return reindex_named(plan, stmt->relation,
						 stmt->kind == REINDEX_OBJECT_INDEX);
}
