/*
 * capture_retype.c
 *	  ALTER COLUMN TYPE and SET EXPRESSION.
 */
#include "postgres.h"

#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/pg_attrdef.h"
#include "catalog/pg_class.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_policy.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_publication_rel.h"
#include "catalog/pg_rewrite.h"
#include "catalog/pg_trigger.h"

#include "util/compat.h"
#include "util/names.h"
#include "catalog/conversion.h"
#include "catalog/expression.h"
#include "catalog/functions.h"
#include "catalog/overlay.h"
#include "change/capture.h"

static bool
blocks_retype(const FormData_pg_depend *row, const Table *table,
			  const Column *column)
{
	switch (row->classid)
	{
		case RewriteRelationId:
		case TriggerRelationId:
		case PolicyRelationId:
		case ProcedureRelationId:
		case PublicationRelRelationId:
			return true;
		case AttrDefaultRelationId:
			return row->objid !=
				   current_catalog->column_default(table, column->attnum);
		default:
			return false; /* it rebuilds the rest, such as indexes */
	}
}

/* What the server refuses a new type for. A widening gets past views. */
static void
check_dependents(Capture *capture, const Table *table, const char *name,
				 bool widens)
{
	Column *column = table_column(table, name);
	List *rows;
	ListCell *cell;

	if (column == NULL)
		return;
	if (table->relkind == RELKIND_PARTITIONED_TABLE &&
		cascade_from(list_make1(cascade_address(RelationRelationId,
												table->relid, column->attnum)))
			->impossible)
		capture_fail(
			capture, ERRCODE_INVALID_TABLE_DEFINITION,
			"cannot alter column \"%s\" because it is part of the partition key of relation \"%s\"",
			name, table->name);

	rows = cascade_dependents(RelationRelationId, table->relid, column->attnum);
	foreach(cell, rows)
	{
		Form_pg_depend row = lfirst(cell);
		ObjectAddress *blocker;
		Oid view;

		if (!blocks_retype(row, table, column) ||
			(capture->cascade != NULL &&
			 cascade_reaches(capture->cascade, row->classid, row->objid, 0)))
			continue;
		view = widens && row->classid == RewriteRelationId ?
				   table_view_of_rule(row->objid) :
				   InvalidOid;
		if (OidIsValid(view))
		{
			capture->views = list_append_unique_oid(capture->views, view);
			continue;
		}
		blocker = cascade_address(row->classid, row->objid, 0);
		capture->blockers = lappend(capture->blockers, blocker);
		capture_fail(
			capture, ERRCODE_FEATURE_NOT_SUPPORTED,
			"cannot alter type of column \"%s\" because %s depends on it", name,
			current_catalog->describe(blocker));
	}
}

static void
check_row_type_unused(Capture *capture, const Table *table)
{
	List *uses = table_columns_storing(table->rowtype);
	ListCell *cell;

	foreach(cell, uses)
	{
		TableColumn *use = lfirst(cell);

		if (use->column->retired || use->table->in_vault)
			capture->kept_in_way = lappend(capture->kept_in_way, use);
		else if (table_stores_rows(table) ||
				 table->relkind == RELKIND_COMPOSITE_TYPE)
			capture_fail(
				capture, ERRCODE_FEATURE_NOT_SUPPORTED,
				"cannot alter \"%s\" because column \"%s.%s\" uses its row type",
				table->name, use->table->name, use->column->name);
	}
}

static void
check_retype(Capture *capture, List *reached, const Column *column, bool widens)
{
	Table *table = linitial(reached);
	ListCell *cell;

	if (column->inherited_count > 0)
		capture_fail(capture, ERRCODE_INVALID_TABLE_DEFINITION,
					 "cannot alter inherited column \"%s\"", column->name);
	if (table->is_typed && table == capture->table)
		capture_fail(capture, ERRCODE_WRONG_OBJECT_TYPE,
					 "cannot alter column type of typed table");
	if (list_length(reached) == 1 && table_children(table) != NIL)
		capture_fail(
			capture, ERRCODE_INVALID_TABLE_DEFINITION,
			"type of inherited column \"%s\" must be changed in child tables too",
			column->name);

	foreach(cell, reached)
	{
		table = lfirst(cell);
		(void) capture_owns(capture, table);
		check_dependents(capture, table, column->name, widens);
		check_row_type_unused(capture, table);
	}
}

/* Resolve the expression, which raises the server's errors for bad names. */
static void
check_expression(Capture *capture, Change *change, const Column *column)
{
	if (!current_catalog->resolve_conversion(change->conversion, change->table,
											 column->attnum,
											 &change->using_sql))
		capture_fail(capture, ERRCODE_DATATYPE_MISMATCH,
					 "column \"%s\" cannot be cast automatically to type %s",
					 column->name, change->new_type);
}

/* Of the table, or of those partitions and children that have their own. */
static void
retype_keys(Capture *capture, const Change *retype)
{
	ListCell *cell;

	foreach(cell, retype->reached)
	{
		Table *table = lfirst(cell);
		List *key = table_key(table, NULL);
		Change *change;

		if (!names_contain(key, retype->column))
			continue;
		change = capture_add(capture, CLASS_CHANGE_KEY, OP_RETYPE_KEY,
							 table->relkind == RELKIND_PARTITIONED_TABLE ?
								 table_tree(table) :
								 list_make1(table),
							 retype->column);
		change->old_key = change->new_key = key;
		change->old_type = retype->old_type;
		change->new_type = retype->new_type;
		change->rewrites = retype->rewrites;
		if (table == retype->table &&
			table->relkind == RELKIND_PARTITIONED_TABLE)
			break;
	}
}

/*
 * Captures ALTER COLUMN TYPE or SET EXPRESSION on the first Table of "reached",
 * and the change to any primary key that has the column.
 */
void
capture_retype(Capture *capture, List *reached, AlterTableCmd *cmd)
{
	Table *table = linitial(reached);
	Column *column = capture_column(capture, table, cmd->name);
	ColumnDef *def = NULL;
	Conversion *conversion;
	TypeRelation relation = TYPE_OTHER_FAMILY;
	Change *change;
	ListCell *cell;

	if (column == NULL)
		return;
	if (capture_find(capture, OP_DROP_COLUMN, table, cmd->name) != NULL)
		capture_fail(capture, ERRCODE_UNDEFINED_COLUMN,
					 "column \"%s\" of relation \"%s\" does not exist",
					 cmd->name, table->name);

	if (cmd->subtype == AT_AlterColumnType)
	{
		def = castNode(ColumnDef, cmd->def);
		conversion = conversion_make(table, column, type_find(def->typeName),
									 def->raw_default);
		if (conversion->is_plain)
			relation = type_compare(conversion->from, conversion->to);
		check_retype(capture, reached, column, relation == TYPE_WIDER);
	}
	else
	{
		conversion = conversion_make(table, column, column->type, cmd->def);
		conversion->is_plain = false;
		if (!column->generated)
			capture_fail(
				capture, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
				"column \"%s\" of relation \"%s\" is not a generated column",
				cmd->name, table->name);
	}
	foreach(cell, reached)
		capture->retyped =
			lappend_oid(capture->retyped, ((Table *) lfirst(cell))->relid);

	if (relation == TYPE_SAME)
	{
		if (definition_collation(def, conversion->to.oid) != column->collation)
			capture_add(capture, CLASS_RELAX_CONSTRAINT, OP_SET_COLLATION,
						reached, cmd->name)
				->cmd = cmd;
		return;
	}

	change = capture_add(capture,
						 relation == TYPE_WIDER	   ? CLASS_WIDEN_TYPE :
						 relation == TYPE_NARROWER ? CLASS_NARROW_TYPE :
													 CLASS_CONVERT_TYPE,
						 def ? OP_ALTER_TYPE : OP_SET_EXPRESSION, reached,
						 cmd->name);
	change->cmd = cmd;
	change->conversion = conversion;
	change->old_type = conversion->from.name;
	change->new_type = conversion->to.name;
	change->rewrites = conversion_rewrites(conversion) &&
					   !compat_is_virtual(column->generated);
	if (relation != TYPE_WIDER)
		change->using_digest = functions_digest(conversion, table);

	check_expression(capture, change, column);
	if (relation != TYPE_WIDER)
		retype_keys(capture, change);
}
