/*
 * locks_constraint.c
 *	  The locks of ALTER TABLE's subcommands for constraints and NOT NULL.
 */
#include "postgres.h"

#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "util/catalog_scan.h"
#include "util/compat.h"
#include "catalog/overlay.h"
#include "change/locks_internal.h"

/* A table's pg_constraint rows, as catalog_scan() gives them. */
List *
locks_constraints(Oid relid)
{
	return catalog_scan(ConstraintRelationId, ConstraintRelidTypidNameIndexId,
						Anum_pg_constraint_conrelid, relid);
}

/* The constraint of a table that has a name, or NULL. */
Form_pg_constraint
locks_constraint(Oid relid, const char *name)
{
	List *rows = locks_constraints(relid);
	ListCell *cell;

	foreach(cell, rows)
	{
		Form_pg_constraint constraint = lfirst_form(cell);

		if (strcmp(NameStr(constraint->conname), name) == 0)
			return constraint;
	}
	return NULL;
}

/* A column's NOT NULL constraint, or NULL. Only PostgreSQL 18 has these. */
static Form_pg_constraint
not_null_constraint(Oid relid, const char *column)
{
	HeapTuple tuple = compat_find_not_null(relid, get_attnum(relid, column));

	return HeapTupleIsValid(tuple) ? (Form_pg_constraint) GETSTRUCT(tuple) :
									 NULL;
}

static bool
is_nullable(Oid relid, const char *column)
{
	HeapTuple tuple = SearchSysCacheAttName(relid, column);
	bool not_null;

	if (!HeapTupleIsValid(tuple))
		return true;
	not_null = ((Form_pg_attribute) GETSTRUCT(tuple))->attnotnull;
	ReleaseSysCache(tuple);
	return !not_null;
}

static bool
lacks_constraint(Oid relid, const char *name)
{
	return name == NULL || locks_constraint(relid, name) == NULL;
}

static bool
is_only_inherited(Form_pg_constraint constraint)
{
	return constraint != NULL && constraint->coninhcount == 1 &&
		   !constraint->conislocal;
}

static bool
only_inherits_constraint(Oid relid, const char *name)
{
	return is_only_inherited(locks_constraint(relid, name));
}

static bool
only_inherits_not_null(Oid relid, const char *column)
{
	return is_only_inherited(not_null_constraint(relid, column));
}

/*
 * As a constraint, NOT NULL goes down until it meets a table that has it.
 * Before PostgreSQL 18 it goes to every child, and ONLY has the partitions
 * checked for it, unless a partitioned table vouches for them already.
 */
static void
require_not_null(Alteration *alter, const char *column)
{
	Oid relid = alter->rel->oid;

	if (!alter->rel->relhassubclass)
		return;
	if (COMPAT_NOT_NULL_IS_CONSTRAINT)
	{
		if (is_nullable(relid, column))
			(void) locks_descend(alter, is_nullable, column);
	}
	else if (alter->rel->relkind == RELKIND_PARTITIONED_TABLE ?
				 is_nullable(relid, column) :
				 alter->recurse)
		lockset_add_tree(alter->set, relid, alter->mode);
}

static void
validate(Alteration *alter, Form_pg_constraint constraint)
{
	if (constraint == NULL || constraint->convalidated)
		return;
	if (constraint->contype == CONSTRAINT_FOREIGN)
	{
		locks_add_partitioned(alter->set, alter->rel->oid, alter->mode);
		lockset_add(alter->set, constraint->confrelid, RowShareLock);
		locks_add_partitioned(alter->set, constraint->confrelid,
							  AccessShareLock);
	}
	else if (!constraint->connoinherit)
		lockset_add_tree(alter->set, alter->rel->oid, alter->mode);
}

/* SET NOT NULL, which validates such a constraint if there is one. */
void
locks_set_not_null(Alteration *alter, AlterTableCmd *cmd)
{
	if (COMPAT_NOT_NULL_IS_CONSTRAINT && !alter->recurse)
		return;
	require_not_null(alter, cmd->name);
	if (COMPAT_NOT_NULL_IS_CONSTRAINT && alter->rel->relhassubclass)
		validate(alter, not_null_constraint(alter->rel->oid, cmd->name));
}

/* DROP NOT NULL. */
void
locks_drop_not_null(Alteration *alter, AlterTableCmd *cmd)
{
	if (!alter->rel->relhassubclass)
		return;
	if (COMPAT_NOT_NULL_IS_CONSTRAINT)
	{
		Form_pg_constraint constraint =
			not_null_constraint(alter->rel->oid, cmd->name);

		if (constraint != NULL && !constraint->connoinherit)
			(void) locks_descend(alter, only_inherits_not_null, cmd->name);
	}
	else if (alter->recurse)
		lockset_add_tree(alter->set, alter->rel->oid, alter->mode);
}

/* The names of an index's key columns, as String nodes. */
static List *
index_columns(Oid relid, Oid index)
{
	List *attnums = real_catalog.index_columns(index);
	List *names = NIL;
	ListCell *cell;

	foreach(cell, attnums)
	{
		char *name = get_attname(relid, (AttrNumber) lfirst_int(cell), true);

		if (name != NULL)
			names = lappend(names, makeString(name));
	}
	return names;
}

static void
add_index_constraint(Alteration *alter, Constraint *constraint)
{
	List *columns = constraint->keys;
	ListCell *cell;

	if (constraint->indexname != NULL)
		columns = index_columns(alter->rel->oid,
								locks_add_index(alter->set, alter->rel,
												constraint->indexname,
												AccessShareLock));
	if (constraint->contype == CONSTR_PRIMARY)
		foreach(cell, columns)
			require_not_null(alter, strVal(lfirst(cell)));
	if (alter->recurse)
		locks_add_partitioned(alter->set, alter->rel->oid, ShareLock);
}

/*
 * List the locks for a new constraint, of the table or of a new column. One of
 * a column has no keys, and the column's own locks cover what it needs there.
 */
void
locks_new_constraint(Alteration *alter, Constraint *constraint)
{
	ConstrType type = constraint->contype;

	if (type == CONSTR_FOREIGN)
	{
		locks_reference(alter->set, locks_find(constraint->pktable),
						constraint);
		if (alter->recurse)
			locks_add_partitioned(alter->set, alter->rel->oid, alter->mode);
	}
	else if (type == CONSTR_PRIMARY || type == CONSTR_UNIQUE ||
			 type == CONSTR_EXCLUSION)
		add_index_constraint(alter, constraint);
	else if (constraint->is_no_inherit)
		return;
	else if (type == CONSTR_CHECK)
		(void) locks_descend(alter, lacks_constraint, constraint->conname);
	else if (type == CONSTR_NOTNULL && constraint->keys != NIL)
		require_not_null(alter, strVal(linitial(constraint->keys)));
}

/* ADD CONSTRAINT. */
void
locks_add_constraint(Alteration *alter, AlterTableCmd *cmd)
{
	if (COMPAT_ADD_CONSTRAINT_LOCKS_TREE && alter->recurse)
		lockset_add_tree(alter->set, alter->rel->oid, alter->mode);
	locks_new_constraint(alter, castNode(Constraint, cmd->def));
}

/* ALTER CONSTRAINT. A foreign key has triggers only while it is enforced. */
void
locks_alter_constraint(Alteration *alter, AlterTableCmd *cmd)
{
	Oid relid = alter->rel->oid;
	Form_pg_constraint constraint =
		locks_constraint(relid, compat_altered_constraint(cmd));

	if (constraint == NULL)
		return;
	if (constraint->contype == CONSTRAINT_FOREIGN)
	{
		locks_add_partitioned(alter->set, relid, alter->mode);
		if (compat_alters_enforcement(cmd, constraint))
			locks_add_partitioned(alter->set, constraint->confrelid,
								  compat_is_enforced(constraint) ?
									  AccessExclusiveLock :
									  ShareRowExclusiveLock);
	}
	else if (compat_alters_inheritance(cmd, constraint))
		lockset_add_all(alter->set, lockset_children(relid), alter->mode);
}

/* VALIDATE CONSTRAINT. */
void
locks_validate_constraint(Alteration *alter, AlterTableCmd *cmd)
{
	validate(alter, locks_constraint(alter->rel->oid, cmd->name));
}

/* DROP CONSTRAINT, which locks the partitions before it looks for anything. */
void
locks_drop_constraint(Alteration *alter, AlterTableCmd *cmd)
{
	Oid relid = alter->rel->oid;
	Form_pg_constraint constraint = locks_constraint(relid, cmd->name);

	locks_add_partitioned(alter->set, relid, alter->mode);
	if (constraint == NULL || constraint->coninhcount > 0)
		return;
	lockset_add(alter->set, constraint->confrelid, AccessExclusiveLock);
	locks_add_drop(
		alter->set, &alter->dropped,
		list_make1(cascade_address(ConstraintRelationId, constraint->oid, 0)),
		cmd->behavior);
	if (!constraint->connoinherit && alter->rel->relkind == RELKIND_RELATION)
		(void) locks_descend(alter, only_inherits_constraint, cmd->name);
}
