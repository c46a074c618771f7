/*
 * capture_add.c
 *	  ADD COLUMN, and the drop plus add that may be a rename or a retype.
 */
#include "postgres.h"

#include "util/compat.h"
#include "catalog/expression.h"
#include "catalog/overlay.h"
#include "change/capture.h"

/*
 * The change that adds a column to a table, which is in no capture yet. A
 * column's own default takes the place of its domain's.
 */
Change *
capture_classify_column(Table *table, const ColumnDef *def)
{
	bool is_serial;
	TypeRef type = definition_type(def, &is_serial);
	DefaultKind of_domain = current_catalog->domain_default(type.oid);
	bool has_default = is_serial || of_domain != DEFAULT_NONE;
	bool varies = is_serial || of_domain == DEFAULT_VOLATILE;
	Change *change;
	ListCell *cell;

	foreach(cell, def->constraints)
	{
		Constraint *constraint = lfirst(cell);

		if (constraint->contype == CONSTR_DEFAULT)
		{
			has_default = !expression_is_null(constraint->raw_expr);
			varies = current_catalog->default_is_volatile(constraint->raw_expr);
		}
		else if (constraint->contype == CONSTR_IDENTITY ||
				 constraint->contype == CONSTR_GENERATED)
		{
			has_default = true;
			varies = !compat_constraint_is_virtual(constraint);
		}
	}
	change =
		change_make(has_default ? CLASS_ADD_COLUMN_DEFAULT : CLASS_ADD_COLUMN,
					OP_ADD_COLUMN, table, def->colname);
	change->new_type = type.name;
	change->rewrites = type_has_constraints(type.oid) || varies;
	return change;
}

/*
 * Captures ADD COLUMN on the first Table of "reached", with the constraints
 * that are written inside it.
 */
void
capture_add_column(Capture *capture, List *reached, AlterTableCmd *cmd)
{
	Table *table = linitial(reached);
	ColumnDef *def = castNode(ColumnDef, cmd->def);
	Column *existing = table_column(table, def->colname);
	Change *change;
	ListCell *cell;

	if (!table_any_governed(reached))
		return;
	if ((existing != NULL && !existing->retired &&
		 capture_find(capture, OP_DROP_COLUMN, table, def->colname) == NULL &&
		 (capture->cascade == NULL ||
		  !cascade_reaches(capture->cascade, RelationRelationId, table->relid,
						   existing->attnum))) ||
		capture_find(capture, OP_ADD_COLUMN, table, def->colname) != NULL)
	{
		if (!cmd->missing_ok)
			capture_fail(capture, ERRCODE_DUPLICATE_COLUMN,
						 "column \"%s\" of relation \"%s\" already exists",
						 def->colname, table->name);
		return;
	}
	if (table->is_partition)
		capture_fail(capture, ERRCODE_WRONG_OBJECT_TYPE,
					 "cannot add column to a partition");

	change = capture_classify_column(table, def);
	change->reached = reached;
	change->cmd = cmd;
	capture->changes = lappend(capture->changes, change);

	/* The server won't fill a new column while the row type is stored. */
	if (change->cls == CLASS_ADD_COLUMN_DEFAULT)
		foreach(cell, reached)
			capture->kept_in_way = list_concat(
				capture->kept_in_way,
				table_kept_columns_storing(((Table *) lfirst(cell))->rowtype));

	foreach(cell, def->constraints)
	{
		Constraint *constraint = lfirst(cell);

		if (constraint->contype == CONSTR_PRIMARY ||
			constraint->contype == CONSTR_UNIQUE ||
			constraint->contype == CONSTR_CHECK ||
			constraint->contype == CONSTR_FOREIGN)
			capture_add_constraint(capture, reached, constraint, def->colname);
	}
}

/* A generated column cannot be given the old values. */
static bool
can_replace(const Change *add)
{
	ListCell *cell;

	foreach(cell, castNode(ColumnDef, add->cmd->def)->constraints)
		if (lfirst_node(Constraint, cell)->contype == CONSTR_GENERATED)
			return false;
	return !add->is_part;
}

static Change *
replacement(const Change *half, const char *old_name, char *old_type,
			char *new_name, char *new_type)
{
	Change *change = change_make(CLASS_REPLACE_COLUMN, OP_REPLACE_COLUMN,
								 half->table, old_name);

	change->reached = half->reached;
	change->new_name = new_name;
	change->old_type = old_type;
	change->new_type = new_type;
	change->rewrites = true;
	return change;
}

static Change *
replace_earlier(Change *add, EarlierColumn *dropped)
{
	Change *change = replacement(add, dropped->name, dropped->type, add->column,
								 add->new_type);

	change->earlier = dropped;
	add->is_part = true;
	return change;
}

static bool
can_be_replaced(const Change *change)
{
	return change->operation == OP_DROP_COLUMN && !change->is_part &&
		   !change->cascaded;
}

static Change *
pair_with_drop(Capture *capture, Change *add, bool by_name)
{
	EarlierColumn *dropped;
	ListCell *cell;

	foreach(cell, capture->changes)
	{
		Change *drop = lfirst(cell);

		if (can_be_replaced(drop) && drop->table->relid == add->table->relid &&
			(by_name ? strcmp(drop->column, add->column) :
					   strcmp(drop->old_type, add->new_type)) == 0)
		{
			drop->is_part = add->is_part = true;
			return replacement(add, drop->column, drop->old_type, add->column,
							   add->new_type);
		}
	}

	dropped = by_name ? earlier_drop_named(capture->earlier, add->table,
										   add->column) :
						NULL;
	return dropped ? replace_earlier(add, dropped) : NULL;
}

/*
 * Once all subcommands are captured, pairs each column added to a table with a
 * dropped one that it may replace. The same name is a stronger sign than the
 * same type, so those pairs are made first.
 */
void
capture_replacements(Capture *capture, Table *table)
{
	List *replacements = NIL;

	for (int pass = 0; pass < 2; pass++)
	{
		ListCell *cell;

		foreach(cell, capture->changes)
		{
			Change *add = lfirst(cell);
			Change *pair;

			if (add->operation != OP_ADD_COLUMN ||
				add->table->relid != table->relid || !can_replace(add))
				continue;
			pair = pair_with_drop(capture, add, pass == 0);
			if (pair != NULL)
				replacements = lappend(replacements, pair);
		}
	}
	if (replacements != NIL)
		capture->changes = list_concat(replacements, capture->changes);
}

/* Whether one of some Changes is the replacement that has this half. */
static bool
is_taken(List *changes, const EarlierColumn *column)
{
	ListCell *cell;

	foreach(cell, changes)
		if (((Change *) lfirst(cell))->earlier == column)
			return true;
	return false;
}

static Change *
pair_with_earlier_drop(const Capture *capture, List *taken, Change *add)
{
	List *drops = earlier_drops(capture->earlier, add->table);
	ListCell *cell;

	foreach(cell, earlier_unpaired(capture->earlier, drops))
	{
		EarlierColumn *dropped = lfirst(cell);
		Column *namesake = table_column(add->table, dropped->name);

		/* If its name is in use again, it has its successor. */
		if (!dropped->cascaded && strcmp(dropped->type, add->new_type) == 0 &&
			(namesake == NULL || namesake->retired) &&
			!is_taken(capture->changes, dropped) && !is_taken(taken, dropped))
			return replace_earlier(add, dropped);
	}
	return NULL;
}

static Change *
pair_with_earlier_add(const Capture *capture, List *taken, Change *drop)
{
	List *adds = earlier_adds(capture->earlier, drop->table);
	ListCell *cell;

	foreach(cell, earlier_unpaired(capture->earlier, adds))
	{
		EarlierColumn *added = lfirst(cell);
		Column *column = earlier_live_column(added, drop->table);
		Change *change;

		if (strcmp(column->type.name, drop->old_type) != 0 ||
			capture_find(capture, OP_DROP_COLUMN, drop->table, column->name) ||
			is_taken(taken, added))
			continue;
		change = replacement(drop, drop->column, drop->old_type, column->name,
							 column->type.name);
		change->earlier = added;
		drop->is_part = true;
		return change;
	}
	return NULL;
}

static bool
are_all_new(List *tables)
{
	ListCell *cell;

	foreach(cell, tables)
		if (!table_is_new(lfirst(cell)))
			return false;
	return true;
}

/*
 * Adds to a finished capture the renames that a transaction spreads over two
 * statements. Each add or drop that is not yet part of a replacement is paired
 * with an earlier drop or add of the same type. A table that the transaction
 * has made is left out.
 */
void
capture_split_renames(Capture *capture)
{
	List *replacements = NIL;
	ListCell *cell;

	foreach(cell, capture->changes)
	{
		Change *change = lfirst(cell);
		Change *pair = NULL;

		if (change->operation == OP_ADD_COLUMN && can_replace(change) &&
			earlier_drops(capture->earlier, change->table) != NIL &&
			!are_all_new(change->reached))
			pair = pair_with_earlier_drop(capture, replacements, change);
		else if (can_be_replaced(change) && !are_all_new(change->reached))
			pair = pair_with_earlier_add(capture, replacements, change);
		if (pair != NULL)
			replacements = lappend(replacements, pair);
	}
	if (replacements != NIL)
		capture->changes = list_concat(replacements, capture->changes);
}
