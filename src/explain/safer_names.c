/*
 * safer_names.c
 *	  The names that the server would give a statement's indexes and
 *	  constraints.
 *
 * The server numbers a name that is in use. That depends on what the same
 * statement has dropped and named before, so names must be asked for in the
 * order in which the server would choose them.
 */
#include "postgres.h"

#include "commands/defrem.h"
#include "mb/pg_wchar.h"
#include "partitioning/partdesc.h"
#include "utils/rel.h"

#include "util/compat.h"
#include "util/names.h"
#include "explain/safer_plan.h"

static bool
is_dropped(const SaferPlan *plan, Oid classid, Oid oid)
{
	return plan->capture->cascade != NULL &&
		   cascade_reaches(plan->capture->cascade, classid, oid, 0);
}

/* Whether the statement drops a constraint, or the one that it inherits. */
bool
plan_drops_constraint(const SaferPlan *plan, const Table *table,
					  const TableConstraint *constraint)
{
	List *parents;
	TableConstraint *inherited;

	if (is_dropped(plan, ConstraintRelationId, constraint->oid))
		return true;
	if (plan->capture->cascade == NULL || constraint->is_local ||
		constraint->inherited_count != 1)
		return false;
	parents = table_parents(table);
	inherited = list_length(parents) == 1 ?
					table_constraint(linitial(parents), constraint->name) :
					NULL;
	return inherited != NULL &&
		   plan_drops_constraint(plan, linitial(parents), inherited);
}

static bool
keeps_constraint(const SaferPlan *plan, const Table *table, const char *name)
{
	TableConstraint *constraint = table_constraint(table, name);

	return constraint != NULL &&
		   !plan_drops_constraint(plan, table, constraint);
}

/* Whether a constraint in a schema has a name after the statement's drops. */
static bool
is_constraint_name(const SaferPlan *plan, Oid namespace, const char *name)
{
	List *named = sketch_constraints_named(namespace, name);
	ListCell *cell;

	foreach(cell, named)
	{
		Table *table;
		TableConstraint *constraint =
			table_constraint_at(lfirst_oid(cell), &table);

		/* A domain's constraint has no table. */
		if (constraint == NULL ||
			!plan_drops_constraint(plan, table, constraint))
			return true;
	}
	return false;
}

/* The PlannedName in a list that a new one would collide with, or NULL. */
static const PlannedName *
find_planned(List *names, const Table *table, const char *name, bool of_index,
			 bool of_constraint)
{
	ListCell *cell;

	foreach(cell, names)
	{
		const PlannedName *planned = lfirst(cell);

		if (planned->namespace == table->namespace &&
			strcmp(planned->name, name) == 0 &&
			((of_index && planned->of_index) ||
			 (of_constraint && planned->of_constraint)))
			return planned;
	}
	return NULL;
}

/* Whether a step can give an index a name before the statement's drops. */
bool
plan_index_name_is_free(const Table *table, const char *name)
{
	return !OidIsValid(sketch_find_table_in(table->namespace, name));
}

static bool
is_relation_name(const SaferPlan *plan, const Table *table, const char *name)
{
	Oid relid = sketch_find_table_in(table->namespace, name);

	return OidIsValid(relid) && !is_dropped(plan, RelationRelationId, relid);
}

static char *
remember_name(SaferPlan *plan, const Table *table, const char *name,
			  bool of_index, bool of_constraint)
{
	PlannedName *planned = palloc(sizeof(PlannedName));

	*planned = (PlannedName){table->namespace, table->relid, pstrdup(name),
							 of_index, of_constraint};
	plan->names = lappend(plan->names, planned);

	/* Nothing tells whether a later statement has dropped that index. */
	if (find_planned(plan->history->index_names, table, name, of_index, false))
		plan->abandoned = true;
	return planned->name;
}

/*
 * Takes a name that the statement gives, and returns it. If it is in use the
 * statement fails, or merges two constraints, and the plan is abandoned.
 */
char *
plan_use_name(SaferPlan *plan, const Table *table, const char *name,
			  bool of_index, bool of_constraint)
{
	const PlannedName *planned =
		find_planned(plan->names, table, name, of_index, of_constraint);

	if ((planned != NULL && (of_index || planned->relid == table->relid)) ||
		(of_index && is_relation_name(plan, table, name)) ||
		(of_constraint && keeps_constraint(plan, table, name)))
		plan->abandoned = true;
	return remember_name(plan, table, name, of_index, of_constraint);
}

/* The names of an index's columns: one that repeats gets a number. */
List *
plan_distinct_names(List *names)
{
	List *distinct = NIL;
	ListCell *cell;

	foreach(cell, names)
	{
		char *given = lfirst(cell);
		char *name = given;

		for (int i = 1; names_contain(distinct, name); i++)
		{
			char *number = psprintf("%d", i);
			int room = NAMEDATALEN - 1 - (int) strlen(number);

			name = psprintf("%.*s%s",
							pg_mbcliplen(given, (int) strlen(given), room),
							given, number);
		}
		distinct = lappend(distinct, name);
	}
	return distinct;
}

static char *
numbered_name(const Table *table, List *parts, const char *label, int pass)
{
	return makeObjectName(table->name, parts ? plan_join(parts, "_") : NULL,
						  pass > 0 ? psprintf("%s%d", label, pass) : label);
}

/*
 * Takes and returns the name that the server would choose next, from the names
 * of a table and of some columns.
 */
char *
plan_choose_name(SaferPlan *plan, const Table *table, List *parts,
				 const char *label, bool of_index, bool of_constraint)
{
	for (int pass = 0;; pass++)
	{
		char *name = numbered_name(table, parts, label, pass);
		const PlannedName *planned =
			find_planned(plan->names, table, name, of_index, of_constraint);

		if (planned != NULL)
			plan->abandoned |=
				plan->order_unknown && planned->relid != table->relid;
		else if (!(of_index && is_relation_name(plan, table, name)) &&
				 !(of_constraint &&
				   is_constraint_name(plan, table->namespace, name)))
			return remember_name(plan, table, name, of_index, of_constraint);
	}
}

/*
 * Takes and returns a name for an index or a constraint that a later step
 * renames or drops. The label must be none of the server's.
 */
char *
plan_choose_interim_name(SaferPlan *plan, const Table *table, List *parts,
						 const char *label)
{
	for (int pass = 0;; pass++)
	{
		char *name = numbered_name(table, parts, label, pass);

		if (find_planned(plan->names, table, name, true, true) == NULL &&
			plan_index_name_is_free(table, name) &&
			table_constraint(table, name) == NULL)
			return remember_name(plan, table, name, true, true);
	}
}

/* Lists the OIDs of a table's partitions by their bounds. */
static void
list_by_bound(Relation rel, void *argument)
{
	PartitionDesc partitions = RelationGetPartitionDesc(rel, true);
	List **oids = argument;

	for (int i = 0; i < partitions->nparts; i++)
		*oids = lappend_oid(*oids, partitions->oids[i]);
}

/*
 * A partitioned table's partitions as Tables, in the order in which the server
 * visits them if that can be known. The steps must be able to name each.
 */
List *
plan_partitions(SaferPlan *plan, const Table *table)
{
	List *children = table_children(table);
	List *order = NIL;
	List *ordered = NIL;
	ListCell *cell;

	Assert(table->relkind == RELKIND_PARTITIONED_TABLE);
	plan_read_relation(table, list_by_bound, &order);
	foreach(cell, children)
	{
		Table *child = lfirst(cell);

		plan_require_rights(plan, table, child);
		if (!list_member_oid(order, child->relid))
			order = NIL;
	}
	if (list_length(order) != list_length(children))
	{
		plan->order_unknown = true;
		return children;
	}
	foreach(cell, order)
	{
		Table *child = table_get(lfirst_oid(cell));

		if (child != NULL)
			ordered = lappend(ordered, child);
	}
	return ordered;
}
