/*
 * scans_retype.c
 *	  The scans, rewrites and index builds of a column's change of type.
 *
 * The server drops whatever depends on the column and makes it again, even if
 * the type stays the same. Without a rewrite it keeps the files of some
 * indexes, and trusts some foreign keys.
 */
#include "postgres.h"

#include "catalog/pg_am.h"
#include "catalog/pg_depend.h"
#include "utils/lsyscache.h"

#include "util/compat.h"
#include "catalog/expression.h"
#include "catalog/overlay.h"
#include "change/scans.h"

typedef struct Retype
{
	const char *column;
	TypeRef from;
	TypeRef to;
	Oid collation; /* the new one */
	bool rewrites;
} Retype;

/* NULL if the table has no such column, which the server will report. */
static Retype *
read_retype(const Table *table, const AlterTableCmd *cmd)
{
	Column *column = table_column(table, cmd->name);
	Retype *retype;

	if (column == NULL)
		return NULL;
	retype = palloc(sizeof(Retype));
	*retype = (Retype){cmd->name, column->type, column->type, column->collation,
					   true};
	if (cmd->subtype == AT_AlterColumnType)
	{
		ColumnDef *def = castNode(ColumnDef, cmd->def);
		Conversion *conversion = conversion_make(
			table, column, type_find(def->typeName), def->raw_default);

		retype->to = conversion->to;
		retype->collation = definition_collation(def, retype->to.oid);
		retype->rewrites = conversion_rewrites(conversion);
	}
	retype->rewrites &= !compat_is_virtual(column->generated);
	return retype;
}

static bool
changes_operators(const Retype *retype, Oid method)
{
	Oid opclass;

	if (retype->from.oid == retype->to.oid)
		return false;
	opclass = type_default_opclass(retype->from, method);
	return opclass != type_default_opclass(retype->to, method) ||
		   (OidIsValid(opclass) &&
			IsPolymorphicType(get_opclass_input_type(opclass)));
}

/* As CheckIndexCompatible() decides it. A partitioned index has no file. */
static bool
keeps_file(const Retype *retype, const Table *table, Oid index)
{
	IndexShape *shape = current_catalog->index_shape(index);
	Column *column = table_column(table, retype->column);
	ListCell *cell;

	if (shape == NULL || !shape->is_plain || !shape->is_valid ||
		!table_stores_rows(table))
		return false;
	foreach(cell, shape->columns)
	{
		IndexColumn *key = lfirst(cell);

		if (foreach_current_index(cell) >= shape->key_count ||
			key->attnum != column->attnum)
			continue;
		if ((key->opclass == NULL &&
			 changes_operators(retype, shape->method)) ||
			(!OidIsValid(key->collation) &&
			 retype->collation != column->collation))
			return false;
	}
	return true;
}

static bool
survives(const Capture *capture, Oid classid, Oid oid)
{
	return capture->cascade == NULL ||
		   !cascade_reaches(capture->cascade, classid, oid, 0);
}

static void
rebuild_index(Capture *capture, TableAccess *access, const Retype *retype,
			  Table *table, Oid index)
{
	if (survives(capture, RelationRelationId, index) &&
		!keeps_file(retype, table, index))
		footprint_scan(
			access, table_with_partitions(table),
			psprintf("an index build for column \"%s\"", retype->column));
}

/* The key may be another table's, or refer to another. Both get locked. */
static void
rebuild_foreign_key(Capture *capture, const Retype *retype, Table *table,
					const TableConstraint *key, bool any_rewrite)
{
	TableAccess *access =
		footprint_lock(&capture->footprint, table, AccessExclusiveLock);

	(void) footprint_lock(&capture->footprint, table_referenced_by(key),
						  AccessExclusiveLock);
	if (key->is_validated &&
		(any_rewrite || changes_operators(retype, BTREE_AM_OID)))
		footprint_scan(
			access, table_with_partitions(table),
			psprintf("the validation of a foreign key for column \"%s\"",
					 retype->column));
}

static void
rebuild_constraint(Capture *capture, TableAccess *access, const Retype *retype,
				   Oid oid, bool any_rewrite)
{
	Table *table;
	TableConstraint *constraint = table_constraint_at(oid, &table);
	List *indexes = index_list_depending(NIL, ConstraintRelationId, oid);
	ListCell *cell;

	if (constraint == NULL || !survives(capture, ConstraintRelationId, oid))
		return;
	if (constraint->type == CONSTRAINT_FOREIGN && constraint->is_local)
		rebuild_foreign_key(capture, retype, table, constraint, any_rewrite);
	if (access->rewrites)
		return;
	if (constraint->type == CONSTRAINT_CHECK && constraint->is_validated &&
		constraint->is_local)
		footprint_scan(access,
					   constraint->no_inherit ? list_make1(table) :
												table_tree(table),
					   psprintf("the validation of a check on column \"%s\"",
								retype->column));
	foreach(cell, indexes)
		rebuild_index(capture, access, retype, table, lfirst_oid(cell));
}

static void
rebuild_dependents(Capture *capture, TableAccess *access, const Retype *retype,
				   Table *table, bool any_rewrite)
{
	Column *column = table_column(table, retype->column);
	List *rows = column ? cascade_dependents(RelationRelationId, table->relid,
											 column->attnum) :
						  NIL;
	ListCell *cell;

	foreach(cell, rows)
	{
		Form_pg_depend row = lfirst(cell);

		if (row->classid == ConstraintRelationId)
			rebuild_constraint(capture, access, retype, row->objid,
							   any_rewrite);
		else if (row->classid == RelationRelationId && !access->rewrites &&
				 current_catalog->index_columns(row->objid) != NIL)
			rebuild_index(capture, access, retype, table, row->objid);
	}
}

/*
 * Adds the work of a statement's ALTER COLUMN TYPE and SET EXPRESSION
 * subcommands, on the first Table of "reached".
 */
void
scans_retype(Capture *capture, List *reached, List *cmds)
{
	Table *table = linitial(reached);
	TableAccess *access =
		footprint_lock(&capture->footprint, table, AccessExclusiveLock);
	List *retypes = NIL;
	bool any_rewrite = false;
	ListCell *cell;

	foreach(cell, cmds)
	{
		Retype *retype = read_retype(table, lfirst(cell));

		if (retype == NULL)
			continue;
		retypes = lappend(retypes, retype);
		any_rewrite |= retype->rewrites;
		if (retype->rewrites)
			footprint_rewrite(
				access, reached,
				psprintf("a rewrite for column \"%s\"", retype->column));
	}
	foreach(cell, retypes)
	{
		ListCell *next;

		foreach(next, reached)
			rebuild_dependents(capture, access, lfirst(cell), lfirst(next),
							   any_rewrite);
	}
}
