/*
 * constraints.c
 *	  A table's constraints, key and replica identity, read without locks.
 */
#include "postgres.h"

#include "catalog/dependency.h"
#include "catalog/pg_depend.h"
#include "nodes/makefuncs.h"

#include "util/compat.h"
#include "util/names.h"
#include "catalog/cascade.h"
#include "catalog/overlay.h"
#include "catalog/table.h"

/* The constraint of a table that has a name, or NULL. */
TableConstraint *
table_constraint(const Table *table, const char *name)
{
	List *constraints = current_catalog->constraints(table);
	ListCell *cell;

	foreach(cell, constraints)
		if (strcmp(((TableConstraint *) lfirst(cell))->name, name) == 0)
			return lfirst(cell);
	return NULL;
}

/* The names for a list of column numbers. Those of no column are left out. */
List *
table_column_names(const Table *table, List *attnums)
{
	List *names = NIL;
	ListCell *cell;

	foreach(cell, attnums)
	{
		Column *column =
			current_catalog->column_at(table, (AttrNumber) lfirst_int(cell));

		if (column != NULL)
			names = lappend(names, column->name);
	}
	return names;
}

/*
 * The names of the primary key's columns, or NIL. Unless it is NULL,
 * *constraint is set to the key's name, or to NULL.
 */
List *
table_key(const Table *table, char **constraint)
{
	List *constraints = current_catalog->constraints(table);
	TableConstraint *key = NULL;
	ListCell *cell;

	foreach(cell, constraints)
		if (((TableConstraint *) lfirst(cell))->type == CONSTRAINT_PRIMARY)
			key = lfirst(cell);
	if (constraint != NULL)
		*constraint = key ? key->name : NULL;
	return key ? table_column_names(table, key->attnums) : NIL;
}

/* The names of the columns that a new foreign key to a table refers to. */
List *
table_referenced_columns(const Table *table, const Constraint *key)
{
	return key->pk_attrs ? names_from_nodes(key->pk_attrs) :
						   table_key(table, NULL);
}

/*
 * Whether a column is NOT NULL in every row. From PostgreSQL 18 on, the mark on
 * the column may come from a constraint that old rows were never checked for.
 */
bool
table_proves_not_null(const Table *table, const Column *column)
{
	List *constraints;
	ListCell *cell;

	if (!column->not_null)
		return false;
	constraints = current_catalog->constraints(table);
	foreach(cell, constraints)
	{
		TableConstraint *constraint = lfirst(cell);

		if (list_member_int(constraint->attnums, column->attnum) &&
			compat_is_not_null(constraint->type))
			return constraint->is_validated;
	}
	return true;
}

/*
 * The names of the key columns of one of a table's indexes, without its
 * expressions. NIL if the table's schema has no index of that name.
 */
List *
table_index_columns(const Table *table, const char *index)
{
	Oid oid = current_catalog->find_relation(
		makeRangeVar(table->schema, pstrdup(index), -1));

	return table_column_names(table, current_catalog->index_columns(oid));
}

/*
 * A relreplident as ALTER TABLE spells it: DEFAULT, FULL, NOTHING or USING
 * INDEX name. An identity that has lost its index, which is NULL, is NOTHING.
 */
char *
table_identity_sql(char kind, const char *index)
{
	if (kind == REPLICA_IDENTITY_INDEX && index != NULL)
		return psprintf("USING INDEX %s", names_quote(index));
	if (kind == REPLICA_IDENTITY_DEFAULT)
		return "DEFAULT";
	return kind == REPLICA_IDENTITY_FULL ? "FULL" : "NOTHING";
}

/* A table's replica identity, spelt in the same way. */
char *
table_replica_identity(const Table *table)
{
	Oid oid;
	char kind = current_catalog->replica_identity(table, &oid);
	Table *index = table_get(oid);

	return table_identity_sql(kind, index ? index->name : NULL);
}

/* The table on whose columns, or on which, an object depends in some way. */
static Table *
table_depended_on(Oid classid, Oid oid, DependencyType type)
{
	List *rows = cascade_dependencies(classid, oid);
	ListCell *cell;

	foreach(cell, rows)
	{
		Form_pg_depend row = lfirst(cell);

		/* A foreign key also depends on the index that it uses. */
		if (row->refclassid == RelationRelationId &&
			row->deptype == (char) type &&
			(type == DEPENDENCY_AUTO || row->refobjsubid > 0))
			return table_get(row->refobjid);
	}
	return NULL;
}

/* The table of a constraint, trigger, policy, rule or default, or NULL. */
Table *
table_of_part(Oid classid, Oid oid)
{
	return table_depended_on(classid, oid, DEPENDENCY_AUTO);
}

/* A table's constraint by its OID, or NULL. Sets *table to that table. */
TableConstraint *
table_constraint_at(Oid oid, Table **table)
{
	List *constraints;
	ListCell *cell;

	*table = table_of_part(ConstraintRelationId, oid);
	constraints = *table ? current_catalog->constraints(*table) : NIL;
	foreach(cell, constraints)
		if (((TableConstraint *) lfirst(cell))->oid == oid)
			return lfirst(cell);
	return NULL;
}

/* The table that a foreign key refers to. NULL for any other constraint. */
Table *
table_referenced_by(const TableConstraint *key)
{
	return key->type == CONSTRAINT_FOREIGN ?
			   table_depended_on(ConstraintRelationId, key->oid,
								 DEPENDENCY_NORMAL) :
			   NULL;
}

/* The OIDs of the foreign keys that refer to a column, or with 0 to any. */
List *
table_referencing(const Table *table, AttrNumber attnum)
{
	List *rows = cascade_dependents(RelationRelationId, table->relid, attnum);
	List *keys = NIL;
	ListCell *cell;

	foreach(cell, rows)
	{
		Form_pg_depend row = lfirst(cell);
		TableConstraint *key;
		Table *referencing;

		if (row->classid != ConstraintRelationId ||
			row->deptype != DEPENDENCY_NORMAL)
			continue;
		key = table_constraint_at(row->objid, &referencing);
		if (key != NULL && key->type == CONSTRAINT_FOREIGN)
			keys = list_append_unique_oid(keys, key->oid);
	}
	return keys;
}
