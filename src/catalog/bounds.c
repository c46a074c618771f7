/*
 * bounds.c
 *	  The condition that a partition's rows have to meet.
 *
 * The server's own functions for this need the parent open and locked, and
 * evaluate the bound's expressions. These work through the overlay, on a bound
 * as written or as stored. Where they can't tell, as for a hash partition or a
 * bound that calls a function, the condition is FALSE, which nothing proves.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_partitioned_table.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "parser/parse_collate.h"
#include "parser/parse_oper.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "util/compat.h"
#include "catalog/bounds.h"
#include "catalog/expression.h"
#include "catalog/overlay.h"
#include "catalog/proof.h"

typedef struct Bounds
{
	const Table *parent;
	const PartitionBoundSpec *bound;
	bool is_negated;
	Node *result;

	/* Of the table whose key is being compared. */
	const Table *table;
	List *key;
	bool is_unknown;
} Bounds;

/* The expressions of a key as written, or NIL if one can't be resolved. */
List *
bounds_resolve_key(const Table *parent, const PartitionSpec *spec)
{
	List *key = NIL;
	ListCell *cell;

	foreach(cell, spec->partParams)
	{
		PartitionElem *element = lfirst_node(PartitionElem, cell);
		ColumnRef column = {.type = T_ColumnRef,
							.fields = list_make1(makeString(element->name))};

		key = lappend(key,
					  proof_resolve(parent, element->name ? (Node *) &column :
															element->expr));
		if (llast(key) == NULL)
			return NIL;
	}
	return key;
}

/* The expressions of a key in the server's own catalog, or NIL. */
List *
bounds_read_key(const Table *parent)
{
	HeapTuple tuple =
		SearchSysCacheCopy1(PARTRELID, ObjectIdGetDatum(parent->relid));
	Form_pg_partitioned_table form;
	List *expressions = NIL;
	List *key = NIL;
	int used = 0;
	bool isnull;
	Datum stored;

	if (!HeapTupleIsValid(tuple))
		return NIL;
	form = (Form_pg_partitioned_table) GETSTRUCT(tuple);
	stored = SysCacheGetAttr(PARTRELID, tuple,
							 Anum_pg_partitioned_table_partexprs, &isnull);
	if (!isnull)
		expressions = stringToNode(TextDatumGetCString(stored));
	for (int i = 0; i < form->partnatts; i++)
		key =
			lappend(key, form->partattrs.values[i] == 0 && expressions != NIL ?
							 list_nth(expressions, used++) :
							 makeVar(1, form->partattrs.values[i], UNKNOWNOID,
									 -1, InvalidOid, 0));
	return (List *) proof_translate((Node *) key, parent, parent);
}

/* The bound of a partition in the server's own catalog, or NULL. */
PartitionBoundSpec *
bounds_read(const Table *partition)
{
	HeapTuple tuple =
		SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(partition->relid));
	bool isnull = true;
	Datum stored = HeapTupleIsValid(tuple) ?
					   SysCacheGetAttr(RELOID, tuple,
									   Anum_pg_class_relpartbound, &isnull) :
					   (Datum) 0;

	return isnull ? NULL : stringToNode(TextDatumGetCString(stored));
}

static Node *
combine(BoolExprType type, List *clauses)
{
	if (clauses == NIL)
		return makeBoolConst(type == AND_EXPR, false);
	return list_length(clauses) == 1 ? linitial(clauses) :
									   (Node *) makeBoolExpr(type, clauses, -1);
}

static Node *
give_up(Bounds *bounds)
{
	bounds->is_unknown = true;
	return makeBoolConst(false, false);
}

/* MINVALUE or MAXVALUE, the only names that a bound can have. */
static bool
is_infinite(const Node *datum)
{
	return IsA(datum, ColumnRef) ||
		   (IsA(datum, PartitionRangeDatum) &&
			((const PartitionRangeDatum *) datum)->kind !=
				PARTITION_RANGE_DATUM_VALUE);
}

static bool
is_maximum(const Node *datum)
{
	if (IsA(datum, ColumnRef))
		return equal(llast(((const ColumnRef *) datum)->fields),
					 makeString("maxvalue"));
	return ((const PartitionRangeDatum *) datum)->kind ==
		   PARTITION_RANGE_DATUM_MAXVALUE;
}

/* A bound's value, in the base type of a key's expression. NULL if unknown. */
static Node *
value_of(const Bounds *bounds, const Node *key, Node *datum)
{
	TypeRef type = type_base(type_get(exprType(key), -1));
	Node *value = datum;

	if (IsA(datum, PartitionRangeDatum))
		value = ((PartitionRangeDatum *) datum)->value;
	else if (!IsA(datum, Const))
		value = proof_resolve(bounds->table, datum);
	if (value == NULL || proof_is_users_type(type_get(exprType(key), -1)))
		return NULL;
	return coerce_to_target_type(NULL, value, exprType(value), type.oid, -1,
								 COERCION_ASSIGNMENT, COERCE_IMPLICIT_CAST, -1);
}

static List *
operator_named(char *name)
{
	return list_make2(makeString("pg_catalog"), makeString(name));
}

static Node *
with_collations(Expr *expression)
{
	assign_expr_collations(NULL, (Node *) expression);
	return (Node *) expression;
}

static Node *
compare(Bounds *bounds, int position, char *name, Node *datum)
{
	Node *key = copyObject(list_nth(bounds->key, position));
	Node *value = value_of(bounds, key, datum);

	if (value == NULL)
		return give_up(bounds);
	return with_collations(make_op(make_parsestate(NULL), operator_named(name),
								   key, value, NULL, -1));
}

/* The prover matches an IN list with another, and not with a series of ORs. */
static Node *
is_among(Bounds *bounds, List *datums)
{
	Node *key = copyObject(linitial(bounds->key));
	ArrayExpr *array = makeNode(ArrayExpr);
	ListCell *cell;

	if (datums == NIL)
		return makeBoolConst(false, false);
	foreach(cell, datums)
	{
		Node *value = value_of(bounds, key, lfirst(cell));

		if (value == NULL)
			return give_up(bounds);
		array->elements = lappend(array->elements, value);
	}
	array->element_typeid = exprType(linitial(array->elements));
	array->array_typeid = get_array_type(array->element_typeid);
	array->location = -1;
	if (!OidIsValid(array->array_typeid))
		return give_up(bounds);
	return with_collations(make_scalar_array_op(make_parsestate(NULL),
												operator_named("="), true, key,
												(Node *) array, -1));
}

/* That the key, from some column on, is within one end of a range. */
static Node *
within_end(Bounds *bounds, List *datums, int position, bool is_upper)
{
	Node *datum = list_nth(datums, position);
	Node *rest = NULL;
	bool includes_datum = !is_upper;

	if (is_infinite(datum))
		return makeBoolConst(is_maximum(datum) == is_upper, false);
	if (position + 1 < list_length(datums))
		rest = within_end(bounds, datums, position + 1, is_upper);
	if (rest != NULL && IsA(rest, Const))
	{
		includes_datum = DatumGetBool(((Const *) rest)->constvalue);
		rest = NULL;
	}
	if (rest == NULL)
		return compare(bounds, position,
					   is_upper ? (includes_datum ? "<=" : "<") :
								  (includes_datum ? ">=" : ">"),
					   datum);
	return combine(
		OR_EXPR,
		list_make2(
			compare(bounds, position, is_upper ? "<" : ">", datum),
			combine(AND_EXPR,
					list_make2(compare(bounds, position, "=", datum), rest))));
}

static Node *
within_range(Bounds *bounds, List *lower, List *upper)
{
	int count = list_length(bounds->key);
	List *clauses = NIL;
	int first = 0;
	ListCell *cell;

	if (list_length(lower) != count || list_length(upper) != count)
		return give_up(bounds);
	foreach(cell, bounds->key)
		clauses = lappend(clauses, proof_null_test(lfirst(cell), IS_NOT_NULL));
	for (; first < count - 1 && !is_infinite(list_nth(lower, first)) &&
		   equal(list_nth(lower, first), list_nth(upper, first));
		 first++)
		clauses = lappend(clauses,
						  compare(bounds, first, "=", list_nth(lower, first)));
	clauses = lappend(clauses, within_end(bounds, lower, first, false));
	clauses = lappend(clauses, within_end(bounds, upper, first, true));
	return combine(AND_EXPR, clauses);
}

static Node *
within_list(Bounds *bounds, List *datums)
{
	Node *key = linitial(bounds->key);
	List *choices = NIL;
	bool has_null = false;
	ListCell *cell;

	foreach(cell, datums)
		if (IsA(lfirst(cell), Const) ? lfirst_node(Const, cell)->constisnull :
									   expression_is_null(lfirst(cell)))
			has_null = true;
		else
			choices = lappend(choices, lfirst(cell));
	if (has_null)
		return combine(OR_EXPR, list_make2(proof_null_test(key, IS_NULL),
										   is_among(bounds, choices)));
	return combine(AND_EXPR, list_make2(proof_null_test(key, IS_NOT_NULL),
										is_among(bounds, choices)));
}

/* The condition for one bound, over the columns of the partitioned table. */
static Node *
within_bound(Bounds *bounds, const Table *table,
			 const PartitionBoundSpec *bound)
{
	if (bound != NULL && bound->is_default)
	{
		List *partitions = table_children(table);
		List *others = NIL;
		ListCell *cell;

		foreach(cell, partitions)
		{
			PartitionBoundSpec *other =
				current_catalog->partition_bound(lfirst(cell));

			if (other == NULL || !other->is_default)
				others = lappend(others, within_bound(bounds, table, other));
		}
		return negate_clause(combine(OR_EXPR, others));
	}

	bounds->table = table;
	bounds->key = current_catalog->partition_key(table);
	if (bound == NULL || bounds->key == NIL)
		return give_up(bounds);
	if (bound->listdatums != NIL)
		return within_list(bounds, bound->listdatums);
	return within_range(bounds, bound->lowerdatums, bound->upperdatums);
}

static void
work_out(void *argument)
{
	Bounds *bounds = argument;
	const Table *table = bounds->parent;
	Node *own = within_bound(bounds, table, bounds->bound);
	List *clauses = list_make1(bounds->is_negated ? negate_clause(own) : own);

	while (!bounds->is_negated && table->is_partition &&
		   table_parents(table) != NIL)
	{
		PartitionBoundSpec *bound = current_catalog->partition_bound(table);

		table = linitial(table_parents(table));
		clauses =
			lappend(clauses, proof_translate(within_bound(bounds, table, bound),
											 table, bounds->parent));
	}
	bounds->result = combine(AND_EXPR, clauses);
}

static Node *
condition_of(Bounds *bounds)
{
	return proof_attempt(work_out, bounds) && !bounds->is_unknown ?
			   bounds->result :
			   makeBoolConst(false, false);
}

/*
 * The condition, over the parent's columns, for the rows of a new partition
 * with this bound. It includes the bounds of the parent and its ancestors.
 */
Node *
bounds_of_partition(const Table *parent, const PartitionBoundSpec *bound)
{
	return condition_of(&(Bounds){.parent = parent, .bound = bound});
}

/* The same for what a new partition leaves to the default partition. */
Node *
bounds_of_default(const Table *parent, const PartitionBoundSpec *added)
{
	return condition_of(
		&(Bounds){.parent = parent, .bound = added, .is_negated = true});
}
