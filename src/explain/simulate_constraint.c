/*
 * simulate_constraint.c
 *	  Adds, inherits and renames the constraints and indexes of a sketched
 *table.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_depend.h"
#include "commands/defrem.h"
#include "miscadmin.h"
#include "parser/parse_target.h"
#include "utils/syscache.h"

#include "util/compat.h"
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

static List *
strings_of(List *values)
{
	List *strings = NIL;
	ListCell *cell;

	foreach(cell, values)
		strings = lappend(strings, strVal(lfirst(cell)));
	return strings;
}

static void
depend_on_columns(const ObjectAddress *dependent, Oid relid, List *attnums,
				  DependencyType type)
{
	ListCell *cell;

	if (attnums == NIL)
		sketch_depend(dependent, cascade_address(RelationRelationId, relid, 0),
					  type);
	foreach(cell, attnums)
		sketch_depend(
			dependent,
			cascade_address(RelationRelationId, relid, lfirst_int(cell)), type);
}

/*
 * The name that the server would choose from those of a table and some columns,
 * for a constraint or, with "of_relation", for an index or a sequence.
 */
char *
constraint_choose_name(const SketchTable *table, List *columns,
					   const char *label, bool of_relation)
{
	Oid namespace = table->table.namespace;
	char *middle = NULL;
	char *name;
	ListCell *cell;

	foreach(cell, columns)
		middle = middle ? psprintf("%s_%s", middle, (char *) lfirst(cell)) :
						  lfirst(cell);
	name = makeObjectName(table->table.name, middle, label);
	for (int pass = 1;
		 sketch_has_constraint_named(namespace, name) ||
		 (of_relation && OidIsValid(sketch_find_table_in(namespace, name)));
		 pass++)
		name = makeObjectName(table->table.name, middle,
							  psprintf("%s%d", label, pass));
	return name;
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
	return constraint_choose_name(table, columns, label, has_index(type));
}

static SketchTable *
add_index(const SketchTable *table, const char *name, List *attnums)
{
	SketchTable *index =
		sketch_add_table(table->table.namespace, name, RELKIND_INDEX);

	index->indexed_table = table->table.relid;
	index->index_attnums = attnums;
	return index;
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
	depend_on_columns(address_of(added), table->table.relid, added->attnums,
					  DEPENDENCY_AUTO);
	if (!has_index(type))
		return added;

	if (index == NULL)
		index = add_index(table, added->name, added->attnums);
	sketch_name_table(index, index->table.namespace, added->name);
	(void) sketch_forget(RelationRelationId, index->table.relid, 0, InvalidOid,
						 InvalidOid, DEPENDENCY_AUTO);
	sketch_depend(cascade_address(RelationRelationId, index->table.relid, 0),
				  address_of(added), DEPENDENCY_INTERNAL);
	return added;
}

static List *
add_indexes_depending(List *indexes, Oid classid, Oid oid)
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
constraint_list_indexes(Oid relid)
{
	List *constraints = current_catalog->constraints(table_get(relid));
	List *indexes = NIL;
	ListCell *cell;

	foreach(cell, constraints)
		indexes =
			add_indexes_depending(indexes, ConstraintRelationId,
								  ((TableConstraint *) lfirst(cell))->oid);
	return add_indexes_depending(indexes, RelationRelationId, relid);
}

/* The constraint that an index serves, or NULL. Sets *table to its table. */
TableConstraint *
constraint_of_index(Oid index, SketchTable **table)
{
	List *rows = cascade_dependencies(RelationRelationId, index);
	ListCell *cell;

	foreach(cell, rows)
	{
		Form_pg_depend row = lfirst(cell);
		ListCell *next;

		if (row->refclassid != ConstraintRelationId)
			continue;
		*table = sketch_edit_table(sketch_edit_table(index)->indexed_table);
		foreach(next, (*table)->constraints)
			if (((TableConstraint *) lfirst(next))->oid == row->refobjid)
				return lfirst(next);
	}
	return NULL;
}

/* A foreign key goes with the columns that it references, and with their index.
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
	names = written->pk_attrs ? strings_of(written->pk_attrs) :
								table_key(target, NULL);
	foreach(cell, names)
		if (table_column(target, lfirst(cell)) != NULL)
			attnums = lappend_int(attnums,
								  table_column(target, lfirst(cell))->attnum);
	depend_on_columns(address_of(key), target->relid, attnums,
					  DEPENDENCY_NORMAL);

	indexes = constraint_list_indexes(target->relid);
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
		lfirst(cell) = sketch_edit_table(((Table *) lfirst(cell))->relid);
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

/* Gives a table a local constraint like one of "source", as LIKE does. */
TableConstraint *
constraint_copy(SketchTable *table, const Table *source,
				const TableConstraint *model)
{
	TableConstraint *copy = put_constraint(
		table, has_index(model->type) ? NULL : model->name, model->type,
		table_column_names(source, model->attnums), NULL);
	List *rows = cascade_dependencies(ConstraintRelationId, model->oid);
	ListCell *cell;

	copy->no_inherit = model->no_inherit;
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
	List *indexes = constraint_list_indexes(child->table.relid);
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

/* Marks a constraint as validated, and its copies in the table's descendants.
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

/* Renames a constraint with its index, or with the copies that go by its name.
 */
void
constraint_rename(SketchTable *table, TableConstraint *constraint,
				  const char *name)
{
	List *indexes =
		add_indexes_depending(NIL, ConstraintRelationId, constraint->oid);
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
		sketch_name_table(sketch_edit_table(lfirst_oid(cell)),
						  table->table.namespace, name);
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

/* The names that the server builds an index's name from. */
static List *
element_names(List *elements)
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
	table->calls_functions |= column_depend_on_expression(
		address_of(check), NULL, written->raw_expr, DEPENDENCY_AUTO);
	if (recurse)
		constraint_pass_down(table, check);
}

static TableConstraint *
add_indexed(SketchTable *table, Constraint *written, List *columns, char type)
{
	List *including = strings_of(written->including);
	const char *name = written->conname;
	SketchTable *index = NULL;
	TableConstraint *added;
	ListCell *cell;

	foreach(cell, written->exclusions)
		columns = list_concat(
			columns, element_names(list_make1(linitial(lfirst(cell)))));
	if (written->indexname != NULL)
	{
		index = sketch_edit_table(
			sketch_find_table_in(table->table.namespace, written->indexname));
		if (index == NULL)
			uncertain_add_name(table->table.name);
		else
			columns = table_column_names(&table->table, index->index_attnums);
		name = name ? name : written->indexname;
	}
	if (name == NULL)
		name = default_name(table, type, list_concat_copy(columns, including));

	added = put_constraint(table, name, type, columns, index);
	depend_on_columns(address_of(added), table->table.relid,
					  attnums_of(table, including), DEPENDENCY_AUTO);
	return added;
}

/*
 * Adds a constraint as written. "column" is the column in whose definition it
 * stands, or NULL. With "recurse", the table's descendants get their copies.
 */
void
constraint_add(SketchTable *table, Constraint *written, const char *column,
			   bool recurse)
{
	List *columns = column ? list_make1(pstrdup(column)) :
							 strings_of(written->fk_attrs ? written->fk_attrs :
															written->keys);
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
								   columns, NULL);
			depend_on_target(added, written);
			break;
		default:
			/* NULL, DEFERRABLE and their like only qualify a column. */
			if (column == NULL)
				uncertain_add_name(table->table.name);
			return;
	}
	if (recurse && table->table.relkind == RELKIND_PARTITIONED_TABLE)
		constraint_pass_down(table, added);
}

/* Simulates an IndexStmt. The index may later become a key or an identity. */
void
simulate_create_index(Node *statement)
{
	IndexStmt *stmt = castNode(IndexStmt, statement);
	Table *found = table_find(stmt->relation);
	SketchTable *table = found ? sketch_edit_table(found->relid) : NULL;
	List *elements =
		list_concat_copy(stmt->indexParams, stmt->indexIncludingParams);
	List *attnums = NIL;
	ObjectAddress *address;
	char *name;
	ListCell *cell;

	if (table == NULL)
		return;
	name =
		stmt->idxname ?
			stmt->idxname :
			constraint_choose_name(table, element_names(elements), "idx", true);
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
	address =
		cascade_address(RelationRelationId,
						add_index(table, name,
								  list_truncate(list_copy(attnums),
												list_length(stmt->indexParams)))
							->table.relid,
						0);
	depend_on_columns(address, found->relid, attnums, DEPENDENCY_AUTO);
	foreach(cell, elements)
		(void) column_depend_on_expression(address, table,
										   lfirst_node(IndexElem, cell)->expr,
										   DEPENDENCY_AUTO);
	(void) column_depend_on_expression(address, table, stmt->whereClause,
									   DEPENDENCY_AUTO);
}
