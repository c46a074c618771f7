/*
 * simulate_index.c
 *	  Adds and finds the indexes of a sketched table.
 */
#include "postgres.h"

#include "catalog/pg_depend.h"
#include "parser/parse_target.h"

#include "util/compat.h"
#include "explain/simulate.h"

/* Invents an index on some key columns, which so far depends on nothing. */
SketchTable *
index_add(const SketchTable *table, const char *name, List *attnums)
{
	SketchTable *index =
		sketch_add_table(table->table.namespace, name, RELKIND_INDEX);

	index->indexed_table = table->table.relid;
	index->index_attnums = attnums;
	index->index_shape = index_shape_on(
		&table->table, table_column_names(&table->table, attnums), NIL);
	return index;
}

/* The constraint that an index serves, or NULL. Sets *table to its table. */
TableConstraint *
index_constraint(Oid index, SketchTable **table)
{
	List *rows = cascade_dependencies(RelationRelationId, index);
	ListCell *cell;

	foreach(cell, rows)
	{
		Form_pg_depend row = lfirst(cell);
		SketchTable *sketched;
		ListCell *next;

		if (row->refclassid != ConstraintRelationId ||
			(sketched = sketch_edit_relid(index)) == NULL ||
			(*table = sketch_edit_relid(sketched->indexed_table)) == NULL)
			continue;
		foreach(next, (*table)->constraints)
			if (((TableConstraint *) lfirst(next))->oid == row->refobjid)
				return lfirst(next);
	}
	return NULL;
}

/*
 * The names that the server builds an index's name from, given its IndexElems.
 */
List *
index_element_names(List *elements)
{
	List *names = NIL;
	ListCell *cell;

	foreach(cell, elements)
	{
		IndexElem *element = lfirst_node(IndexElem, cell);
		char *name =
			element->name ? element->name : FigureIndexColname(element->expr);

		names = lappend(names, name ? name : "expr");
	}
	return names;
}

/* Simulates an IndexStmt. The index may later become a key or an identity. */
void
simulate_create_index(Node *statement)
{
	IndexStmt *stmt = castNode(IndexStmt, statement);
	Table *found = table_find(stmt->relation);
	SketchTable *table = found ? sketch_edit_table(found) : NULL;
	List *elements =
		list_concat_copy(stmt->indexParams, stmt->indexIncludingParams);
	List *attnums = NIL;
	SketchTable *index;
	ObjectAddress *address;
	char *name;
	ListCell *cell;

	if (table == NULL)
		return;
	name = stmt->idxname ?
			   stmt->idxname :
			   sketch_choose_name(table, index_element_names(elements), "idx",
								  true);
	if (stmt->if_not_exists &&
		OidIsValid(sketch_find_table_in(found->namespace, name)))
		return;

	foreach(cell, elements)
	{
		IndexElem *element = lfirst_node(IndexElem, cell);
		SketchColumn *column =
			element->name ? sketch_column(table, element->name) : NULL;

		attnums = lappend_int(attnums, column ? column->column.attnum : 0);
	}
	index = index_add(
		table, name,
		list_truncate(list_copy(attnums), list_length(stmt->indexParams)));
	index->index_shape = index_shape_of_statement(found, stmt);
	address = cascade_address(RelationRelationId, index->table.relid, 0);
	sketch_depend_on_columns(address, found->relid, attnums, DEPENDENCY_AUTO);
	foreach(cell, elements)
		(void) column_depend_on_expression(address, table,
										   lfirst_node(IndexElem, cell)->expr,
										   DEPENDENCY_AUTO);
	(void) column_depend_on_expression(address, table, stmt->whereClause,
									   DEPENDENCY_AUTO);
}
