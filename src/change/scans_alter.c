/*
 * scans_alter.c
 *	  The scans, rewrites and index builds of ALTER TABLE's subcommands.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "commands/defrem.h"
#include "commands/tablespace.h"
#include "miscadmin.h"

#include "util/compat.h"
#include "util/names.h"
#include "catalog/expression.h"
#include "catalog/overlay.h"
#include "catalog/proof.h"
#include "change/scans.h"

/* One of the tables that a statement alters. */
typedef struct Target
{
	Capture *capture;
	const AlterTableStmt *stmt;
	Table *table;
	TableAccess *access;
} Target;

static List *
reached_by(const Target *target)
{
	return capture_recurses(target->stmt) ? table_tree(target->table) :
											list_make1(target->table);
}

/* The column of a name once the statement's drops are done, or NULL. */
static Column *
surviving_column(const Target *target, const Table *table, const char *name)
{
	Column *column = table_column(table, name);

	if (column == NULL || column->retired ||
		capture_has_subcommand(target->stmt, AT_DropColumn, name))
		return NULL;
	return column;
}

static void
set_not_null(const Target *target, List *tables, const char *name)
{
	bool is_dropped_first =
		capture_has_subcommand(target->stmt, AT_DropNotNull, name);
	List *unproved = NIL;
	ListCell *cell;

	foreach(cell, tables)
	{
		Table *table = lfirst(cell);
		Column *column = surviving_column(target, table, name);

		if (column == NULL ||
			!((!is_dropped_first && table_proves_not_null(table, column)) ||
			  proof_not_null(table, name, target->capture->cascade)))
			unproved = lappend(unproved, table);
	}
	footprint_scan(target->access, unproved,
				   psprintf("a check of column \"%s\" for nulls", name));
}

static char *
name_constraint(const Constraint *constraint, const char *kind, List *columns)
{
	if (constraint->conname != NULL)
		return psprintf("constraint \"%s\"", constraint->conname);
	return columns ? psprintf("%s (%s)", kind, names_join(columns)) :
					 psprintf("a new %s", kind);
}

static void
add_indexed(const Target *target, const Constraint *constraint, List *keys)
{
	Table *table = target->table;
	ListCell *cell;

	if (constraint->indexname != NULL)
		keys = table_index_columns(table, constraint->indexname);
	else if (capture_recurses(target->stmt) || table_stores_rows(table))
	{
		IndexShape *shape = index_shape_on(
			table, keys, names_from_nodes(constraint->including));

		shape->nulls_not_distinct = constraint->nulls_not_distinct;
		shape->is_exclusion = constraint->contype == CONSTR_EXCLUSION;
		scans_index_build(target->access, table, shape, true,
						  psprintf("an index build for %s",
								   name_constraint(constraint, "key", keys)));
	}
	if (constraint->contype == CONSTR_PRIMARY)
		foreach(cell, keys)
			set_not_null(target, reached_by(target), lfirst(cell));
}

/* What a foreign key refers to, spelt in one way; "" for other constraints. */
static char *
describe_referenced(const Constraint *constraint)
{
	Table *table = constraint->pktable ? table_find(constraint->pktable) : NULL;

	if (table == NULL)
		return "";
	return psprintf("%s (%s)", table->qualified,
					names_join(table_referenced_columns(table, constraint)));
}

/* A cause has a constraint's name or its columns, and no more. */
static void
distinguish(TableAccess *access, const Constraint *constraint, List *columns)
{
	if (constraint->contype == CONSTR_PRIMARY ||
		constraint->contype == CONSTR_UNIQUE ||
		constraint->contype == CONSTR_FOREIGN)
		footprint_distinguish(
			access,
			(Node *) list_make4(makeInteger(constraint->contype),
								makeString(names_join(columns)),
								makeBoolean(constraint->nulls_not_distinct),
								makeString(describe_referenced(constraint))));
	if (constraint->contype == CONSTR_EXCLUSION)
		footprint_distinguish(access,
							  (Node *) makeString(constraint->access_method));
	footprint_distinguish(access, (Node *) constraint->including);
	footprint_distinguish(access, constraint->raw_expr);
	footprint_distinguish(access, (Node *) constraint->exclusions);
	footprint_distinguish(access, constraint->where_clause);
}

/* "column" is the new one that the constraint is written in, or NULL. */
static void
add_constraint(const Target *target, const Constraint *constraint, char *column)
{
	List *columns =
		column ? list_make1(column) :
				 names_from_nodes(constraint->fk_attrs ? constraint->fk_attrs :
														 constraint->keys);
	List *reached = constraint->is_no_inherit ? list_make1(target->table) :
												reached_by(target);

	if (constraint->skip_validation)
		return;
	distinguish(target->access, constraint, columns);
	if (constraint->contype == CONSTR_NOTNULL)
		set_not_null(target, reached, linitial(columns));
	else if (constraint->contype == CONSTR_CHECK)
		footprint_scan(target->access, reached,
					   psprintf("the validation of %s",
								name_constraint(constraint, "check", NIL)));
	else if (constraint->contype == CONSTR_FOREIGN)
		scans_foreign_key(
			&target->capture->footprint, target->access, columns,
			table_find(constraint->pktable),
			psprintf("the validation of %s",
					 name_constraint(constraint, "foreign key", columns)));
	else
		add_indexed(target, constraint, columns);
}

static bool
has_clause(const ColumnDef *def, ConstrType type)
{
	ListCell *cell;

	foreach(cell, def->constraints)
		if (lfirst_node(Constraint, cell)->contype == type)
			return true;
	return false;
}

/* The clauses of a new column that are constraints, with their attributes. */
static List *
constraints_of(const ColumnDef *def)
{
	List *constraints = NIL;
	ListCell *cell;

	foreach(cell, def->constraints)
	{
		Constraint *clause = lfirst(cell);

		if (clause->contype == CONSTR_CHECK ||
			clause->contype == CONSTR_PRIMARY ||
			clause->contype == CONSTR_UNIQUE ||
			clause->contype == CONSTR_FOREIGN)
			constraints = lappend(constraints, copyObject(clause));
		else if (constraints != NIL)
			compat_apply_enforcement(llast(constraints), clause->contype);
	}
	return constraints;
}

/* The new column as its capture has classified it, governed or not. */
static Change *
addition_of(const Target *target, AlterTableCmd *cmd)
{
	ColumnDef *def = castNode(ColumnDef, cmd->def);
	Change *change = capture_find(target->capture, OP_ADD_COLUMN, target->table,
								  def->colname);

	if (change == NULL &&
		surviving_column(target, target->table, def->colname) == NULL)
		change = capture_classify_column(target->table, def);
	return change;
}

static void
add_column(const Target *target, AlterTableCmd *cmd)
{
	ColumnDef *def = castNode(ColumnDef, cmd->def);
	Change *change = addition_of(target, cmd);
	List *constraints = constraints_of(def);
	ListCell *cell;

	if (change == NULL)
		return;
	if (change->rewrites)
		footprint_rewrite(
			target->access, reached_by(target),
			psprintf("a rewrite for column \"%s\"", def->colname));
	else if (has_clause(def, CONSTR_NOTNULL) &&
			 (change->cls == CLASS_ADD_COLUMN ||
			  has_clause(def, CONSTR_GENERATED)))
		set_not_null(target, reached_by(target), def->colname);

	/* The server takes it that a column without a default refers to nothing. */
	foreach(cell, constraints)
		if (lfirst_node(Constraint, cell)->contype != CONSTR_FOREIGN ||
			has_clause(def, CONSTR_DEFAULT))
			add_constraint(target, lfirst(cell), def->colname);
}

/* A partition's copy of a foreign key may have any name. */
static bool
has_unvalidated_copy(const Table *table, const Table *parent,
					 const TableConstraint *model)
{
	List *constraints = current_catalog->constraints(table);
	char *columns = names_join(table_column_names(parent, model->attnums));
	ListCell *cell;

	foreach(cell, constraints)
	{
		TableConstraint *copy = lfirst(cell);

		if (copy->type != model->type || copy->is_validated)
			continue;
		if (table == parent || model->type == CONSTRAINT_CHECK ?
				strcmp(copy->name, model->name) == 0 :
				copy->inherited_count > 0 &&
					strcmp(names_join(table_column_names(table, copy->attnums)),
						   columns) == 0)
			return true;
	}
	return false;
}

static void
validate_constraint(const Target *target, const char *name)
{
	TableConstraint *constraint = table_constraint(target->table, name);
	List *tables = reached_by(target);
	ListCell *cell;

	/* If there is none, the statement adds it first. */
	if (constraint != NULL)
		foreach(cell, tables)
			if (constraint->is_validated ||
				!has_unvalidated_copy(lfirst(cell), target->table, constraint))
				tables = foreach_delete_current(tables, cell);

	if (constraint != NULL && compat_is_not_null(constraint->type))
		set_not_null(
			target, tables,
			linitial(table_column_names(target->table, constraint->attnums)));
	else
		footprint_scan(target->access, tables,
					   psprintf("the validation of constraint \"%s\"", name));
}

/* Enforcing a foreign key validates it. Inheriting NOT NULL checks children. */
static void
alter_constraint(const Target *target, const AlterTableCmd *cmd)
{
	const char *name = compat_altered_constraint(cmd);
	TableConstraint *constraint = table_constraint(target->table, name);

	if (constraint == NULL)
		return;
	if (compat_starts_enforcing(cmd))
		validate_constraint(target, name);
	else if (compat_is_not_null(constraint->type) && constraint->no_inherit)
		set_not_null(
			target, list_delete_first(table_tree(target->table)),
			linitial(table_column_names(target->table, constraint->attnums)));
}

static bool
set_oid(Oid *field, Oid value, Oid usual)
{
	Oid old = OidIsValid(*field) ? *field : usual;

	*field = value;
	return old != value;
}

/*
 * Applies SET LOGGED, UNLOGGED, TABLESPACE or ACCESS METHOD to a Table, which
 * is only a copy. Returns whether it made a difference.
 */
bool
scans_set_storage(Table *table, const AlterTableCmd *cmd)
{
	bool was_unlogged = table->is_unlogged;

	if (cmd->subtype == AT_SetTableSpace)
		return set_oid(&table->tablespace, get_tablespace_oid(cmd->name, true),
					   MyDatabaseTableSpace);
	if (cmd->subtype == AT_SetAccessMethod)
		return set_oid(
			&table->access_method,
			get_am_oid(cmd->name ? cmd->name : default_table_access_method,
					   true),
			get_am_oid(default_table_access_method, true));
	Assert(cmd->subtype == AT_SetLogged || cmd->subtype == AT_SetUnLogged);
	table->is_unlogged = cmd->subtype == AT_SetUnLogged;
	return table->is_unlogged != was_unlogged;
}

static void
set_storage(const Target *target, const AlterTableCmd *cmd, const char *what)
{
	Table copy = *target->table;

	if (scans_set_storage(&copy, cmd))
		footprint_rewrite(target->access, list_make1(target->table),
						  psprintf("a rewrite for SET %s", what));
}

static void
inherit(const Target *target, Table *parent)
{
	if (parent == NULL)
		return;
	scans_names_wanted_by(target->capture, parent, target->table);
	scans_names_wanted_by(target->capture, target->table, parent);
}

/* A subcommand that this version does not know is blocked as CLASS_UNKNOWN. */
static void
add_subcommand(const Target *target, AlterTableCmd *cmd)
{
	if (cmd->subtype == AT_AddColumn)
		add_column(target, cmd);
	else if (cmd->subtype == AT_SetNotNull)
		set_not_null(target, reached_by(target), cmd->name);
	else if (cmd->subtype == AT_AddConstraint)
		add_constraint(target, castNode(Constraint, cmd->def), NULL);
	else if (cmd->subtype == AT_ValidateConstraint)
		validate_constraint(target, cmd->name);
	else if (cmd->subtype == AT_AlterConstraint)
		alter_constraint(target, cmd);
	else if (cmd->subtype == AT_SetLogged)
		set_storage(target, cmd, "LOGGED");
	else if (cmd->subtype == AT_SetUnLogged)
		set_storage(target, cmd, "UNLOGGED");
	else if (cmd->subtype == AT_SetTableSpace)
		set_storage(target, cmd, "TABLESPACE");
	else if (cmd->subtype == AT_SetAccessMethod)
		set_storage(target, cmd, "ACCESS METHOD");
	else if (cmd->subtype == AT_AttachPartition)
		scans_attach(target->capture, target->table,
					 castNode(PartitionCmd, cmd->def));
	else if (cmd->subtype == AT_DetachPartition)
		scans_detach(target->capture, target->table,
					 castNode(PartitionCmd, cmd->def));
	else if (cmd->subtype == AT_AddInherit)
		inherit(target, table_find((RangeVar *) cmd->def));
	else if (cmd->subtype == AT_AddOf)
		scans_retired_columns(target->capture, target->table, NULL);
}

static void
add_target(Capture *capture, const AlterTableStmt *stmt, Table *table)
{
	Target target = {
		capture, stmt, table,
		footprint_lock(&capture->footprint, table, capture->lockmode)};
	List *retypes = NIL;
	ListCell *cell;

	foreach(cell, stmt->cmds)
	{
		AlterTableCmd *cmd = lfirst(cell);

		if (cmd->subtype == AT_AlterColumnType ||
			compat_is_set_expression(cmd->subtype))
			retypes = lappend(retypes, cmd);
		else
			add_subcommand(&target, cmd);
	}
	if (retypes != NIL)
		scans_retype(capture, reached_by(&target), retypes);
}

/* The step for an AlterTableStmt. */
void
scans_alter_table(Capture *capture, Node *statement)
{
	AlterTableStmt *stmt = castNode(AlterTableStmt, statement);
	Table *table = capture->table;
	ListCell *cell;

	if (table == NULL || table->is_temporary)
		return;
	if (table->relkind == RELKIND_COMPOSITE_TYPE)
	{
		List *typed = table_typed_by(table);

		foreach(cell, typed)
			add_target(capture, stmt, lfirst(cell));
	}
	else if (table_is_table(table) || table->relkind == RELKIND_MATVIEW ||
			 table->relkind == RELKIND_FOREIGN_TABLE)
		add_target(capture, stmt, table);
}
