/*
 * indexes.c
 *	  A table's indexes and what they are built on, read without locks.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/dependency.h"
#include "catalog/pg_am.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_index.h"
#include "catalog/pg_opclass.h"
#include "commands/defrem.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/syscache.h"

#include "util/compat.h"
#include "catalog/cascade.h"
#include "catalog/indexes.h"
#include "catalog/overlay.h"
#include "catalog/proof.h"

/* Adds to a list of OIDs the indexes that depend directly on an object. */
List *
index_list_depending(List *indexes, Oid classid, Oid oid)
{
	List *rows = cascade_dependents(classid, oid, 0);
	ListCell *cell;

	foreach(cell, rows)
	{
		Form_pg_depend row = lfirst(cell);

		if (row->classid == RelationRelationId &&
			current_catalog->index_columns(row->objid) != NIL)
			indexes = list_append_unique_oid(indexes, row->objid);
	}
	return indexes;
}

/* The OIDs of a table's indexes, those of its constraints first. */
List *
index_list(const Table *table)
{
	List *constraints = current_catalog->constraints(table);
	List *indexes = NIL;
	ListCell *cell;

	foreach(cell, constraints)
		indexes = index_list_depending(indexes, ConstraintRelationId,
									   ((TableConstraint *) lfirst(cell))->oid);
	return index_list_depending(indexes, RelationRelationId, table->relid);
}

/* The constraint that an index is part of, or InvalidOid. */
Oid
index_owning_constraint(Oid index)
{
	List *rows = cascade_dependencies(RelationRelationId, index);
	ListCell *cell;

	foreach(cell, rows)
	{
		Form_pg_depend row = lfirst(cell);

		if (row->refclassid == ConstraintRelationId &&
			row->deptype == DEPENDENCY_INTERNAL)
			return row->refobjid;
	}
	return InvalidOid;
}

static char *
opclass_name(Oid opclass)
{
	HeapTuple tuple = SearchSysCacheCopy1(CLAOID, ObjectIdGetDatum(opclass));

	return HeapTupleIsValid(tuple) ?
			   NameStr(((Form_pg_opclass) GETSTRUCT(tuple))->opcname) :
			   NULL;
}

/*
 * Adds a column, or with NULL an unresolved expression. An operator class or
 * collation that it would have anyway is left out, as by pg_get_indexdef().
 */
static void
add_column(IndexShape *shape, const Column *column, char *opclass,
		   Oid collation)
{
	IndexColumn *added = palloc(sizeof(IndexColumn));

	*added = (IndexColumn){column ? column->attnum : 0, opclass, collation};
	shape->columns = lappend(shape->columns, added);
	shape->is_plain &= added->attnum != 0;
	if (column == NULL)
		return;
	if (collation == column->collation)
		added->collation = InvalidOid;
	if (opclass != NULL)
	{
		char *usual =
			opclass_name(type_default_opclass(column->type, shape->method));

		if (usual != NULL && strcmp(opclass, usual) == 0)
			added->opclass = NULL;
	}
}

/* The shape of a key's index, given lists of column names as C strings. */
IndexShape *
index_shape_on(const Table *table, List *keys, List *included)
{
	IndexShape *shape = palloc(sizeof(IndexShape));
	List *names = list_concat_copy(keys, included);
	ListCell *cell;

	*shape = (IndexShape){.table = table->relid,
						  .method = BTREE_AM_OID,
						  .is_unique = true,
						  .is_valid = true,
						  .key_count = list_length(keys),
						  .is_plain = true};
	foreach(cell, names)
		add_column(shape, table_column(table, lfirst(cell)), NULL, InvalidOid);
	return shape;
}

/* An IndexShape's "expressions", or NULL if one of them can't be resolved. */
static Node *
resolve_expressions(const Table *table, const IndexStmt *stmt)
{
	List *keys = NIL;
	Node *predicate = NULL;
	ListCell *cell;

	foreach(cell, stmt->indexParams)
		if (lfirst_node(IndexElem, cell)->expr != NULL)
			keys = lappend(
				keys, proof_resolve(table, lfirst_node(IndexElem, cell)->expr));
	if (stmt->whereClause != NULL)
		predicate = proof_resolve(table, stmt->whereClause);
	if (list_member_ptr(keys, NULL) ||
		(stmt->whereClause != NULL && predicate == NULL))
		return NULL;
	return (Node *) list_make2(keys, predicate);
}

typedef struct CollationLookup
{
	List *name;
	Oid oid;
} CollationLookup;

static void
look_up_collation(void *argument)
{
	CollationLookup *lookup = argument;

	lookup->oid = get_collation_oid(lookup->name, false);
}

/*
 * The collation that an index's element names, or InvalidOid. A script may yet
 * create it, or grant the use of its schema. The shape then matches no other.
 */
static Oid
element_collation(IndexShape *shape, const IndexElem *element)
{
	CollationLookup lookup = {element->collation, InvalidOid};

	if (lookup.name != NIL && !proof_attempt(look_up_collation, &lookup))
	{
		shape->is_plain = false;
		shape->expressions = NULL;
	}
	return lookup.oid;
}

/* The shape of the index that a statement would make on a table. */
IndexShape *
index_shape_of_statement(const Table *table, const IndexStmt *stmt)
{
	IndexShape *shape = index_shape_on(table, NIL, NIL);
	List *elements =
		list_concat_copy(stmt->indexParams, stmt->indexIncludingParams);
	ListCell *cell;

	shape->method = get_am_oid(stmt->accessMethod, true);
	shape->is_unique = stmt->unique;
	shape->nulls_not_distinct = stmt->nulls_not_distinct;
	shape->key_count = list_length(stmt->indexParams);
	shape->is_plain = stmt->whereClause == NULL;

	/* Only partitions are matched, but a script may attach any table. */
	if (current_catalog != &real_catalog ||
		table->relkind == RELKIND_PARTITIONED_TABLE)
		shape->expressions = resolve_expressions(table, stmt);
	foreach(cell, elements)
	{
		IndexElem *element = lfirst_node(IndexElem, cell);

		add_column(shape,
				   element->name ? table_column(table, element->name) : NULL,
				   element->opclass ? strVal(llast(element->opclass)) : NULL,
				   element_collation(shape, element));
	}
	return shape;
}

static Datum
index_field(HeapTuple tuple, AttrNumber field)
{
	bool isnull;
	Datum value = SysCacheGetAttr(INDEXRELID, tuple, field, &isnull);

	return isnull ? (Datum) 0 : value;
}

static Node *
index_tree(HeapTuple tuple, AttrNumber field)
{
	Datum stored = index_field(tuple, field);

	return stored ? stringToNode(TextDatumGetCString(stored)) : NULL;
}

/* A resolved expression, as a column whose number is 0. */
static Column *
column_of_expression(const Node *expression)
{
	Column *column = palloc0(sizeof(Column));

	column->type = type_get(exprType(expression), -1);
	column->collation = exprCollation(expression);
	return column;
}

/* The shape of an index in the server's own catalog, or NULL. */
IndexShape *
index_read_shape(Oid index)
{
	HeapTuple tuple = SearchSysCacheCopy1(INDEXRELID, ObjectIdGetDatum(index));
	Form_pg_index form;
	Table *table;
	IndexShape *shape;
	oidvector *opclasses;
	oidvector *collations;
	List *keys;
	Node *predicate;
	int used = 0;

	if (!HeapTupleIsValid(tuple))
		return NULL;
	form = (Form_pg_index) GETSTRUCT(tuple);
	table = real_catalog.table(form->indrelid);
	if (table == NULL)
		return NULL;
	opclasses = (oidvector *) DatumGetPointer(
		index_field(tuple, Anum_pg_index_indclass));
	collations = (oidvector *) DatumGetPointer(
		index_field(tuple, Anum_pg_index_indcollation));
	keys = (List *) index_tree(tuple, Anum_pg_index_indexprs);
	predicate = index_tree(tuple, Anum_pg_index_indpred);

	shape = index_shape_on(table, NIL, NIL);
	shape->method =
		GetSysCacheOid1(RELOID, Anum_pg_class_relam, ObjectIdGetDatum(index));
	shape->is_unique = form->indisunique;
	shape->nulls_not_distinct = form->indnullsnotdistinct;
	shape->is_exclusion = form->indisexclusion;
	shape->is_valid = form->indisvalid;
	shape->key_count = form->indnkeyatts;
	shape->is_plain = predicate == NULL;
	shape->expressions = (Node *) list_make2(keys, predicate);
	for (int i = 0; i < form->indnatts; i++)
		add_column(shape,
				   form->indkey.values[i] == 0 ?
					   column_of_expression(list_nth(keys, used++)) :
					   real_catalog.column_at(table, form->indkey.values[i]),
				   i < shape->key_count ? opclass_name(opclasses->values[i]) :
										  NULL,
				   i < shape->key_count ? collations->values[i] : InvalidOid);
	return shape;
}

static bool
same_text(const char *a, const char *b)
{
	return a == NULL || b == NULL ? a == b : strcmp(a, b) == 0;
}

static char *
column_name(const Table *table, const IndexColumn *column)
{
	Column *found = current_catalog->column_at(table, column->attnum);

	return found ? found->name : NULL;
}

/* As CompareIndexInfo() decides it. Unknown expressions are taken to differ. */
static bool
are_alike(const IndexShape *a, const IndexShape *b)
{
	Table *of_a = table_get(a->table);
	Table *of_b = table_get(b->table);
	ListCell *in_a;
	ListCell *in_b;

	if (of_a == NULL || of_b == NULL || a->method != b->method ||
		a->is_unique != b->is_unique ||
		a->nulls_not_distinct != b->nulls_not_distinct || a->is_exclusion ||
		b->is_exclusion || a->key_count != b->key_count ||
		a->is_plain != b->is_plain ||
		list_length(a->columns) != list_length(b->columns))
		return false;
	forboth(in_a, a->columns, in_b, b->columns)
	{
		IndexColumn *one = lfirst(in_a);
		IndexColumn *other = lfirst(in_b);

		if (!same_text(column_name(of_a, one), column_name(of_b, other)) ||
			!same_text(one->opclass, other->opclass) ||
			one->collation != other->collation)
			return false;
	}
	return a->is_plain || (a->expressions != NULL && b->expressions != NULL &&
						   equal(proof_translate(a->expressions, of_a, of_b),
								 proof_translate(b->expressions, of_b, of_b)));
}

/*
 * Whether a partition has an index that the server would attach to an
 * ancestor's index of this shape, in place of building one. The index of a
 * constraint takes only that of another constraint.
 */
bool
index_has_counterpart(const Table *partition, const IndexShape *shape,
					  bool of_constraint)
{
	List *indexes = index_list(partition);
	ListCell *cell;

	foreach(cell, indexes)
	{
		Table *index = table_get(lfirst_oid(cell));
		IndexShape *own = current_catalog->index_shape(lfirst_oid(cell));

		if (index != NULL && own != NULL && !index->is_partition &&
			are_alike(shape, own) &&
			(!of_constraint ||
			 OidIsValid(index_owning_constraint(index->relid))))
			return true;
	}
	return false;
}
