/*
 * simulate_constraint.c
 *	  Adds, inherits and renames the constraints and indexes of a sketched
 * table.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_trigger.h"
#include "miscadmin.h"
#include "utils/syscache.h"

#include "util/compat.h"
#include "util/names.h"
#include "catalog/proof.h"
#include "explain/simulate.h"
#include "explain/uncertain.h"

static bool
has_index(char type)
{
	return type == CONSTRAINT_PRIMARY || type == CONSTRAINT_UNIQUE ||
		   type == CONSTRAINT_EXCLUSION;
}

/* Whether inheritance children get it, and not only partitions. */
static bool
binds_all_children(char type)
{
	return type == CONSTRAINT_CHECK || type == NOT_NULL_TYPE;
}

static ObjectAddress *
address_of(const TableConstraint *constraint)
{
	return cascade_address(ConstraintRelationId, constraint->oid, 0);
}

/* Those of the names that the table has. */
static List *
attnums_of(const SketchTable *table, List *names)
{
	List *attnums = NIL;
	ListCell *cell;

	foreach(cell, names)
		if (sketch_column(table, lfirst(cell)) != NULL)
			attnums = lappend_int(
				attnums, sketch_column(table, lfirst(cell))->column.attnum);
	return attnums;
}

static char *
default_name(const SketchTable *table, char type, List *columns)
{
	const char *label = type == CONSTRAINT_PRIMARY	 ? "pkey" :
						type == CONSTRAINT_UNIQUE	 ? "key" :
						type == CONSTRAINT_EXCLUSION ? "excl" :
						type == CONSTRAINT_FOREIGN	 ? "fkey" :
						type == CONSTRAINT_CHECK	 ? "check" :
													   "not_null";

	if (type == CONSTRAINT_PRIMARY ||
		(type == CONSTRAINT_CHECK && list_length(columns) != 1))
		columns = NIL;
	return sketch_choose_name(table, columns, label, has_index(type));
}

/* "index" is an existing one to take over, or NULL. */
static TableConstraint *
put_constraint(SketchTable *table, const char *name, char type, List *columns,
			   SketchTable *index)
{
	TableConstraint *added = palloc0(sizeof(TableConstraint));

	added->oid = sketch_new_oid();
	added->type = type;
	added->attnums = attnums_of(table, columns);
	added->is_local = added->is_validated = true;
	sketch_name_constraint(table, added,
						   name ? name : default_name(table, type, columns));
	table->constraints = lappend(table->constraints, added);
	sketch_depend_on_columns(address_of(added), table->table.relid,
							 added->attnums, DEPENDENCY_AUTO);
	if (!has_index(type))
		return added;

	if (index == NULL)
		index = index_add(table, added->name, added->attnums);
	sketch_name_table(index, index->table.namespace, added->name);
	(void) sketch_forget(RelationRelationId, index->table.relid, 0, InvalidOid,
						 InvalidOid, DEPENDENCY_AUTO);
	sketch_depend(cascade_address(RelationRelationId, index->table.relid, 0),
				  address_of(added), DEPENDENCY_INTERNAL);
	return added;
}

/*
 * A foreign key goes with the columns that it references, and with their index.
 */
static void
depend_on_target(const TableConstraint *key, const Constraint *written)
{
	Table *target = table_find(written->pktable);
	List *names;
	List *attnums = NIL;
	List *indexes;
	ListCell *cell;

	if (target == NULL)
		return;
	names = table_referenced_columns(target, written);
	foreach(cell, names)
		if (table_column(target, lfirst(cell)) != NULL)
			attnums = lappend_int(attnums,
								  table_column(target, lfirst(cell))->attnum);
	sketch_depend_on_columns(address_of(key), target->relid, attnums,
							 DEPENDENCY_NORMAL);

	indexes = index_list(target);
	foreach(cell, indexes)
	{
		List *indexed = current_catalog->index_columns(lfirst_oid(cell));

		if (list_length(indexed) == list_length(attnums) &&
			list_difference_int(indexed, attnums) == NIL)
		{
			sketch_depend(
				address_of(key),
				cascade_address(RelationRelationId, lfirst_oid(cell), 0),
				DEPENDENCY_NORMAL);
			break;
		}
	}
}

/* The child's constraint that stands for one of its parent's, or NULL. */
static TableConstraint *
counterpart(const SketchTable *child, const Table *parent,
			const TableConstraint *model)
{
	List *attnums =
		attnums_of(child, table_column_names(parent, model->attnums));
	ListCell *cell;

	foreach(cell, child->constraints)
	{
		TableConstraint *candidate = lfirst(cell);

		if (candidate->type == model->type &&
			(model->type == CONSTRAINT_CHECK ?
				 strcmp(candidate->name, model->name) == 0 :
				 equal(candidate->attnums, attnums)))
			return candidate;
	}
	return NULL;
}

static List *
edit_children(const SketchTable *table)
{
	List *children = table_children(&table->table);
	ListCell *cell;

	check_stack_depth();
	foreach(cell, children)
		lfirst(cell) = sketch_edit_table(lfirst(cell));
	return children;
}

/* Makes each child of a table inherit one of its constraints. */
void
constraint_pass_down(const SketchTable *table,
					 const TableConstraint *constraint)
{
	List *children = edit_children(table);
	ListCell *cell;

	foreach(cell, children)
		constraint_inherit(lfirst(cell), &table->table, constraint);
}

/* The numbers of a constraint's INCLUDE columns, given its pg_depend rows. */
static List *
included_columns(const TableConstraint *constraint, List *rows)
{
	List *attnums = NIL;
	ListCell *cell;

	foreach(cell, rows)
	{
		Form_pg_depend row = lfirst(cell);

		if (row->deptype == DEPENDENCY_AUTO && row->refobjsubid > 0 &&
			!list_member_int(constraint->attnums, row->refobjsubid))
			attnums = lappend_int(attnums, row->refobjsubid);
	}
	return attnums;
}

/* Gives a table a local constraint like one of "source", as LIKE does. */
TableConstraint *
constraint_copy(SketchTable *table, const Table *source,
				const TableConstraint *model)
{
	List *rows = cascade_dependencies(ConstraintRelationId, model->oid);
	List *columns = table_column_names(source, model->attnums);
	List *including = table_column_names(source, included_columns(model, rows));
	TableConstraint *copy =
		put_constraint(table,
					   has_index(model->type) ?
						   default_name(table, model->type,
										list_concat_copy(columns, including)) :
						   model->name,
					   model->type, columns, NULL);
	ListCell *cell;

	copy->no_inherit = model->no_inherit;
	copy->is_deferrable = model->is_deferrable;
	copy->is_deferred = model->is_deferred;
	copy->has_period = model->has_period;
	sketch_object(ConstraintRelationId, copy->oid, true)->check_clauses =
		(List *) proof_translate(
			(Node *) current_catalog->check_clauses(model->oid), source,
			&table->table);
	sketch_depend_on_columns(address_of(copy), table->table.relid,
							 attnums_of(table, including), DEPENDENCY_AUTO);
	foreach(cell, rows)
	{
		Form_pg_depend row = lfirst(cell);

		if (row->deptype == DEPENDENCY_NORMAL &&
			(model->type == CONSTRAINT_FOREIGN ||
			 row->refobjid != source->relid))
			sketch_depend(address_of(copy),
						  cascade_address(row->refclassid, row->refobjid,
										  row->refobjsubid),
						  DEPENDENCY_NORMAL);
	}
	return copy;
}

/*
 * Makes a child inherit a constraint, if it is of a kind that the child gets:
 * by merging it with one that the child has, or by adding it there and below.
 */
void
constraint_inherit(SketchTable *child, const Table *parent,
				   const TableConstraint *model)
{
	TableConstraint *constraint;

	if (binds_all_children(model->type) ?
			model->no_inherit :
			!child->table.is_partition || model->type == CONSTRAINT_TRIGGER)
		return;

	constraint = counterpart(child, parent, model);
	if (constraint == NULL)
	{
		constraint = constraint_copy(child, parent, model);
		constraint->is_local = false;
		constraint->is_validated = model->is_validated || child->is_new;
		constraint_pass_down(child, constraint);
	}
	constraint->inherited_count++;
	constraint->is_local &= !child->table.is_partition;
	if (!binds_all_children(model->type))
		sketch_depend(address_of(constraint), address_of(model),
					  DEPENDENCY_PARTITION_PRI);
}

static void
forget_partition_ties(Oid classid, Oid oid)
{
	(void) sketch_forget(classid, oid, 0, InvalidOid, InvalidOid,
						 DEPENDENCY_PARTITION_PRI);
	(void) sketch_forget(classid, oid, 0, InvalidOid, InvalidOid,
						 DEPENDENCY_PARTITION_SEC);
}

static bool
refers_to(Oid foreign_key, Oid relid)
{
	return GetSysCacheOid1(CONSTROID, Anum_pg_constraint_confrelid,
						   ObjectIdGetDatum(foreign_key)) == relid;
}

/*
 * A foreign key to a partitioned table has a part for each partition, which
 * goes when that is detached. The sketch has only the parts that are in the
 * catalog.
 */
static void
drop_references_to(const SketchTable *partition, const Table *parent)
{
	List *rows = cascade_dependents(RelationRelationId, parent->relid, 0);
	ListCell *cell;

	foreach(cell, rows)
	{
		Form_pg_depend key = lfirst(cell);
		List *parts;
		ListCell *next;

		if (key->classid != ConstraintRelationId ||
			key->deptype != DEPENDENCY_NORMAL)
			continue;
		parts = cascade_dependents(ConstraintRelationId, key->objid, 0);
		foreach(next, parts)
		{
			Form_pg_depend part = lfirst(next);

			if (part->classid == ConstraintRelationId &&
				part->deptype == DEPENDENCY_INTERNAL &&
				refers_to(part->objid, partition->table.relid))
				simulate_drop_object(ConstraintRelationId, part->objid, 0);
		}
	}
}

/* Makes the constraints and indexes that a child has from a parent its own. */
void
constraint_disinherit(SketchTable *child, const Table *parent)
{
	List *constraints = current_catalog->constraints(parent);
	List *indexes = index_list(&child->table);
	List *parts = cascade_dependents(RelationRelationId, child->table.relid, 0);
	ListCell *cell;

	foreach(cell, constraints)
	{
		TableConstraint *constraint = counterpart(child, parent, lfirst(cell));

		if (constraint != NULL && constraint->inherited_count > 0)
			constraint->is_local |= --constraint->inherited_count == 0;
	}
	foreach(cell, child->constraints)
		forget_partition_ties(ConstraintRelationId,
							  ((TableConstraint *) lfirst(cell))->oid);
	foreach(cell, indexes)
		forget_partition_ties(RelationRelationId, lfirst_oid(cell));
	foreach(cell, parts)
		if (((Form_pg_depend) lfirst(cell))->classid == TriggerRelationId)
			forget_partition_ties(TriggerRelationId,
								  ((Form_pg_depend) lfirst(cell))->objid);
	drop_references_to(child, parent);
}

/*
 * Does to a table's children what the drop of a check or not-null constraint
 * does: they lose their copies, or without "recurse", keep them as their own.
 * The copies of other kinds are in the drop's cascade.
 */
void
constraint_release_children(SketchTable *table,
							const TableConstraint *constraint, bool recurse)
{
	List *children;
	ListCell *cell;

	if (!binds_all_children(constraint->type) || constraint->no_inherit)
		return;
	children = edit_children(table);
	foreach(cell, children)
	{
		TableConstraint *copy =
			counterpart(lfirst(cell), &table->table, constraint);

		if (copy == NULL || copy->inherited_count == 0)
			continue;
		copy->inherited_count--;
		copy->is_local |= !recurse && copy->inherited_count == 0;
		if (copy->inherited_count == 0 && !copy->is_local)
		{
			constraint_release_children(lfirst(cell), copy, true);
			simulate_drop_object(ConstraintRelationId, copy->oid, 0);
		}
	}
}

/*
 * Marks a constraint as validated, and its copies in the table's descendants.
 */
void
constraint_validate(SketchTable *table, TableConstraint *constraint)
{
	List *children = edit_children(table);
	ListCell *cell;

	constraint->is_validated = true;
	foreach(cell, children)
	{
		TableConstraint *copy =
			counterpart(lfirst(cell), &table->table, constraint);

		if (copy != NULL && copy->inherited_count > 0)
			constraint_validate(lfirst(cell), copy);
	}
}

/*
 * Renames a constraint with its index, or with the copies that go by its name.
 */
void
constraint_rename(SketchTable *table, TableConstraint *constraint,
				  const char *name)
{
	List *indexes =
		index_list_depending(NIL, ConstraintRelationId, constraint->oid);
	List *children =
		binds_all_children(constraint->type) ? edit_children(table) : NIL;
	ListCell *cell;

	foreach(cell, children)
	{
		TableConstraint *copy =
			sketch_constraint(lfirst(cell), constraint->name);

		if (copy != NULL && copy->inherited_count > 0)
			constraint_rename(lfirst(cell), copy, name);
	}
	foreach(cell, indexes)
	{
		SketchTable *index = sketch_edit_relid(lfirst_oid(cell));

		if (index != NULL)
			sketch_name_table(index, table->table.namespace, name);
	}
	sketch_name_constraint(table, constraint, name);
}

static TableConstraint *
not_null_on(const SketchTable *table, const char *column)
{
	TableConstraint model = {
		.type = NOT_NULL_TYPE,
		.attnums = attnums_of(table, list_make1(pstrdup(column)))};

	return counterpart(table, &table->table, &model);
}

static void
mark_not_null(SketchTable *table, const char *name, bool not_null, bool recurse)
{
	List *children = recurse ? edit_children(table) : NIL;
	SketchColumn *column = sketch_column(table, name);
	ListCell *cell;

	if (column != NULL)
		column->column.not_null = not_null;
	foreach(cell, children)
		mark_not_null(lfirst(cell), name, not_null, true);
}

/*
 * Makes a column NOT NULL, with a constraint where the server has those.
 * "written" is the clause that asks for it, or NULL.
 */
void
constraint_set_not_null(SketchTable *table, const char *column,
						const Constraint *written, bool recurse)
{
	bool validates = written == NULL || !written->skip_validation;
	TableConstraint *constraint;

	recurse &= written == NULL || !written->is_no_inherit;
	mark_not_null(table, column, true, recurse);
	if (!compat_is_not_null(NOT_NULL_TYPE) || !sketch_column(table, column))
		return;

	constraint = not_null_on(table, column);
	if (constraint == NULL)
	{
		constraint =
			put_constraint(table, written ? written->conname : NULL,
						   NOT_NULL_TYPE, list_make1(pstrdup(column)), NULL);
		constraint->no_inherit = written != NULL && written->is_no_inherit;
		constraint->is_validated = false;
		if (recurse)
			constraint_pass_down(table, constraint);
	}
	else if (written != NULL && written->conname != NULL && table->is_new &&
			 constraint->inherited_count == 0)
		sketch_name_constraint(table, constraint, written->conname);
	constraint->is_local = true;
	if (validates)
		constraint_validate(table, constraint);
}

/* Applies DROP NOT NULL. */
void
constraint_drop_not_null(SketchTable *table, const char *column, bool recurse)
{
	TableConstraint *constraint = not_null_on(table, column);

	if (constraint == NULL)
	{
		mark_not_null(table, column, false, recurse);
		return;
	}
	constraint_release_children(table, constraint, recurse);
	simulate_drop_object(ConstraintRelationId, constraint->oid, 0);
}

static void
add_check(SketchTable *table, Constraint *written, bool recurse)
{
	TableConstraint *check =
		written->conname ? sketch_constraint(table, written->conname) : NULL;

	/* One that it has inherited becomes local too. */
	if (check != NULL)
	{
		check->is_local = true;
		return;
	}
	check = put_constraint(table, written->conname, CONSTRAINT_CHECK,
						   column_names_in(written->raw_expr), NULL);
	check->no_inherit = written->is_no_inherit;
	check->is_validated = !written->skip_validation;
	sketch_object(ConstraintRelationId, check->oid, true)->check_clauses =
		proof_resolve_check(&table->table, written->raw_expr);
	table->calls_functions |= column_depend_on_expression(
		address_of(check), NULL, written->raw_expr, DEPENDENCY_AUTO);
	if (recurse)
		constraint_pass_down(table, check);
}

static TableConstraint *
add_indexed(SketchTable *table, Constraint *written, List *columns, char type)
{
	List *including = names_from_nodes(written->including);
	const char *name = written->conname;
	SketchTable *index = NULL;
	TableConstraint *added;
	ListCell *cell;

	foreach(cell, written->exclusions)
		columns = list_concat(
			columns, index_element_names(list_make1(linitial(lfirst(cell)))));
	if (written->indexname != NULL)
	{
		index = sketch_edit_relid(
			sketch_find_table_in(table->table.namespace, written->indexname));
		if (index != NULL && index->indexed_table != table->table.relid)
			index = NULL;
		if (index == NULL)
			uncertain_add_name(table->table.name);
		else
			columns = table_column_names(&table->table, index->index_attnums);
		name = name ? name : written->indexname;
	}
	if (name == NULL)
		name = default_name(table, type, list_concat_copy(columns, including));

	added = put_constraint(table, name, type, columns, index);
	added->is_deferrable = written->deferrable;
	added->is_deferred = written->initdeferred;
	added->has_period = compat_without_overlaps(written);
	sketch_depend_on_columns(address_of(added), table->table.relid,
							 attnums_of(table, including), DEPENDENCY_AUTO);
	return added;
}

static void
add_constraint(SketchTable *table, Constraint *written, bool recurse)
{
	List *columns = names_from_nodes(written->keys);
	TableConstraint *added;
	ListCell *cell;

	switch (written->contype)
	{
		case CONSTR_NOTNULL:
			constraint_set_not_null(table, linitial(columns), written, recurse);
			return;
		case CONSTR_CHECK:
			add_check(table, written, recurse);
			return;
		case CONSTR_PRIMARY:
			added = add_indexed(table, written, columns, CONSTRAINT_PRIMARY);
			columns = table_column_names(&table->table, added->attnums);
			foreach(cell, columns)
				constraint_set_not_null(table, lfirst(cell), NULL, recurse);
			break;
		case CONSTR_UNIQUE:
			added = add_indexed(table, written, columns, CONSTRAINT_UNIQUE);
			break;
		case CONSTR_EXCLUSION:
			added = add_indexed(table, written, columns, CONSTRAINT_EXCLUSION);
			break;
		case CONSTR_FOREIGN:
			added = put_constraint(table, written->conname, CONSTRAINT_FOREIGN,
								   names_from_nodes(written->fk_attrs), NULL);
			added->is_validated = !written->skip_validation;
			depend_on_target(added, written);
			break;
		default:
			elog(ERROR, "unexpected constraint type %d",
				 (int) written->contype);
	}
	if (recurse && table->table.relkind == RELKIND_PARTITIONED_TABLE)
		constraint_pass_down(table, added);
}

/* In the order in which the server makes them. */
static const ConstrType simulated[] = {CONSTR_NOTNULL,	 CONSTR_CHECK,
									   CONSTR_PRIMARY,	 CONSTR_UNIQUE,
									   CONSTR_EXCLUSION, CONSTR_FOREIGN};

/*
 * Whether a clause of this type makes a constraint, unlike NULL or DEFERRABLE.
 */
bool
constraint_is_simulated(ConstrType type)
{
	for (size_t i = 0; i < lengthof(simulated); i++)
		if (simulated[i] == type)
			return true;
	return false;
}

/* The server makes one constraint of two that would have the same index. */
static bool
merge_unique(List *earlier, const Constraint *unique)
{
	ListCell *cell;

	foreach(cell, earlier)
	{
		Constraint *other = lfirst(cell);

		if ((other->contype == CONSTR_PRIMARY ||
			 other->contype == CONSTR_UNIQUE) &&
			equal(other->keys, unique->keys) &&
			equal(other->including, unique->including) &&
			other->nulls_not_distinct == unique->nulls_not_distinct &&
			other->deferrable == unique->deferrable)
		{
			other->conname = other->conname ? other->conname : unique->conname;
			return true;
		}
	}
	return false;
}

/*
 * Adds the Constraints of one CREATE TABLE or subcommand, each written as one
 * of the table. With "recurse", the table's descendants get their copies.
 */
void
constraint_add_all(SketchTable *table, List *written, bool recurse)
{
	List *ordered = NIL;
	ListCell *cell;

	foreach(cell, written)
		if (!constraint_is_simulated(lfirst_node(Constraint, cell)->contype))
			uncertain_add_name(table->table.name);
	for (size_t i = 0; i < lengthof(simulated); i++)
		foreach(cell, written)
		{
			Constraint *constraint = lfirst(cell);

			if (constraint->contype == simulated[i] &&
				(simulated[i] != CONSTR_UNIQUE ||
				 !merge_unique(ordered, constraint)))
				ordered = lappend(ordered, copyObject(constraint));
		}
	foreach(cell, ordered)
		add_constraint(table, lfirst(cell), recurse);
}
