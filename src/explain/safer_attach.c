/*
 * safer_attach.c
 *	  Steps that attach a partition after a check has shown that its rows fit.
 *
 * The server works out the check from the bounds. So here, unlike elsewhere,
 * the parent must be in the real catalog, with its partition key unchanged.
 */
#include "postgres.h"

#include "catalog/partition.h"
#include "nodes/makefuncs.h"
#include "parser/parse_utilcmd.h"
#include "partitioning/partbounds.h"
#include "utils/lsyscache.h"
#include "utils/partcache.h"
#include "utils/rel.h"

#include "util/compat.h"
#include "util/names.h"
#include "catalog/expression.h"
#include "explain/safer_plan.h"
#include "explain/simulate.h"

typedef struct Bounds
{
	const Table *parent;
	PartitionBoundSpec *spec;

	/* Conditions as SQL, or NULL if they cannot be had. */
	char *inside; /* that the new partition's rows must meet */
	char *outside; /* that those of a default partition must */
} Bounds;

/* Whether the values of a bound can be read without running a user's code. */
static bool
are_literals(List *values)
{
	ListCell *cell;

	foreach(cell, values)
	{
		Node *value = lfirst(cell);

		if (IsA(value, TypeCast) &&
			type_find(((TypeCast *) value)->typeName).oid < FirstNormalObjectId)
			value = ((TypeCast *) value)->arg;
		if (!IsA(value, A_Const) && !IsA(value, ColumnRef))
			return false;
	}
	return true;
}

/* Whether a key is plain columns, which the script has left as they are. */
static bool
has_plain_key(const Table *parent, Relation rel)
{
	PartitionKey key = RelationGetPartitionKey(rel);

	for (int i = 0; i < key->partnatts; i++)
	{
		Column *column =
			key->partattrs[i] ?
				current_catalog->column_at(parent, key->partattrs[i]) :
				NULL;

		if (column == NULL || key->partcollation[i] != column->collation ||
			(key->parttypid[i] >= FirstNormalObjectId &&
			 (!type_is_enum(key->parttypid[i]) ||
			  sketch_type(key->parttypid[i]) != NULL)) ||
			get_attnum(parent->relid, column->name) != column->attnum)
			return false;
	}
	return true;
}

static char *
deparse(const Table *parent, List *conditions)
{
	if (conditions == NIL)
		return NULL;
	return expression_deparse((Node *) make_ands_explicit(conditions),
							  parent->name, parent->relid);
}

static void
read_bounds(Relation rel, void *argument)
{
	Bounds *bounds = argument;
	List *own;

	if (!has_plain_key(bounds->parent, rel))
		return;
	own = get_qual_from_partbound(
		rel, transformPartitionBound(make_parsestate(NULL), rel, bounds->spec));
	bounds->inside = deparse(
		bounds->parent, list_concat_copy(own, RelationGetPartitionQual(rel)));
	bounds->outside =
		deparse(bounds->parent, get_proposed_default_constraint(own));
}

/* Bounds that the server would refuse get no conditions. */
static Bounds
find_bounds(const Table *parent, PartitionBoundSpec *spec)
{
	Bounds bounds = {parent, spec, NULL, NULL};

	if (spec->is_default || spec->strategy == PARTITION_STRATEGY_HASH ||
		!are_literals(spec->listdatums) || !are_literals(spec->lowerdatums) ||
		!are_literals(spec->upperdatums))
		return bounds;
	plan_read_relation(parent, read_bounds, &bounds);
	return bounds;
}

/* Whether a table has an index and a foreign key for each of a parent's. */
static bool
has_counterparts(const Table *table, const Table *parent)
{
	List *indexes = index_list(parent);
	List *constraints = current_catalog->constraints(parent);
	ListCell *cell;

	foreach(cell, indexes)
	{
		IndexShape *shape = current_catalog->index_shape(lfirst_oid(cell));

		if (shape == NULL ||
			!index_has_counterpart(
				table, shape,
				OidIsValid(index_owning_constraint(lfirst_oid(cell)))))
			return false;
	}
	foreach(cell, constraints)
	{
		TableConstraint *key = lfirst(cell);

		if (key->type == CONSTRAINT_FOREIGN &&
			!plan_has_free_foreign_key(
				table, table_column_names(parent, key->attnums)))
			return false;
	}
	return true;
}

/* Adds the steps that check a table's rows, before and after some others. */
static List *
surround(SaferPlan *plan, List *steps, Table *table, const char *condition)
{
	List *tree = table_tree(table);
	char *name;

	if (!plan_scans(plan->capture, table))
		return steps;
	name =
		names_quote(plan_choose_interim_name(plan, table, NIL, "bound_check"));
	plan_add_change(plan, CLASS_TIGHTEN_CONSTRAINT, tree);
	plan_add_change(plan, CLASS_RELAX_CONSTRAINT, tree);
	steps = list_concat(
		list_make2(
			psprintf("ALTER TABLE %s ADD CONSTRAINT %s CHECK (%s) NOT VALID",
					 table->qualified, name, condition),
			psprintf("ALTER TABLE %s VALIDATE CONSTRAINT %s", table->qualified,
					 name)),
		steps);
	return lappend(steps, psprintf("ALTER TABLE %s DROP CONSTRAINT %s",
								   table->qualified, name));
}

/* Plans ATTACH PARTITION, for a range or a list. */
List *
plan_attach_partition(SaferPlan *plan, const Table *parent,
					  const PartitionCmd *cmd)
{
	Table *table = table_find(cmd->name);
	Table *fallback;
	Bounds bounds;
	List *steps;

	/* The script may have changed the bounds that a partition is under. */
	if (table == NULL || table->is_partition ||
		parent->relkind != RELKIND_PARTITIONED_TABLE ||
		(sketch_table(parent->relid) != NULL &&
		 (parent->is_partition || get_rel_relispartition(parent->relid))) ||
		!has_counterparts(table, parent))
		return NIL;
	bounds = find_bounds(parent, cmd->bound);
	if (bounds.inside == NULL || bounds.outside == NULL)
		return NIL;

	steps = list_make1(
		psprintf("ALTER TABLE %s ATTACH PARTITION %s %s", parent->qualified,
				 table->qualified,
				 plan_text(plan,
						   plan_skip_name(
							   plan, plan_token_at(plan, cmd->name->location)),
						   plan->tokens->count)));
	fallback = table_get(current_catalog->default_partition(parent));
	if (fallback != NULL)
	{
		plan_require_rights(plan, parent, fallback);
		steps = surround(plan, steps, fallback, bounds.outside);
	}
	steps = surround(plan, steps, table, bounds.inside);
	return list_length(steps) > 1 ? steps : NIL;
}
