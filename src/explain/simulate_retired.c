/*
 * simulate_retired.c
 *	  Follows which columns a script retires, and what its views may show.
 *
 * A column that the script drops leaves its SketchTable, as no other verdict
 * depends on whether it stays. Only its name is remembered here.
 */
#include "postgres.h"

#include "catalog/pg_class.h"

#include "util/names.h"
#include "catalog/exposure.h"
#include "explain/simulate.h"

static void
note_retired(const Table *table, const char *name)
{
	sketch->retired =
		lappend(sketch->retired, exposure_column(table->relid, name));
}

static void
note_archived(const Table *table, const char *name)
{
	SketchTable *edited = sketch_edit_table(table);
	SketchColumn *column = sketch_column(edited, name);
	ListCell *cell;

	if (column != NULL && column->column.retired)
		column_remove(edited, column);
	foreach(cell, sketch->retired)
	{
		NamedColumn *retired = lfirst(cell);

		if (retired->relid == table->relid && strcmp(retired->name, name) == 0)
		{
			sketch->copied = list_delete_ptr(sketch->copied, retired);
			sketch->retired = foreach_delete_current(sketch->retired, cell);
		}
	}
}

/*
 * Notes what a simulated statement's Changes retire and archive. A retired
 * column is also archived when another takes its name.
 */
void
simulate_retiring(List *changes)
{
	ListCell *cell;

	foreach(cell, changes)
	{
		Change *change = lfirst(cell);
		const char *name = change->operation == OP_RENAME_COLUMN ?
							   change->new_name :
							   change->column;
		ListCell *next;

		foreach(next, change->reached)
		{
			Table *table = table_get(((Table *) lfirst(next))->relid);

			if (table == NULL || name == NULL)
				continue;
			if (change->operation == OP_SHARE_RETIRED ||
				change->operation == OP_ADD_COLUMN ||
				change->operation == OP_RENAME_COLUMN)
				note_archived(table, name);
			else if (change->operation == OP_DROP_COLUMN &&
					 change->action != ACTION_ALLOW &&
					 !change_archives_column(change) &&
					 table_column(table, name) == NULL)
				note_retired(table, name);
		}
	}
}

/* Reports it if a table may not copy or inherit another's retired columns. */
void
simulate_check_copy(const Table *copy, const Table *source)
{
	List *names = sketch_retired_names(source);
	ListCell *cell;

	foreach(cell, names)
	{
		char *refusal = policy_refusal_of_copy(
			sketch->policy, table_tree(table_get(copy->relid)),
			table_get(source->relid), lfirst(cell));

		if (refusal != NULL)
			simulate_report_unknown(psprintf("it may fail: %s", refusal));
	}
}

/* Gives a new table the retired columns of one that it is a copy of. */
void
simulate_copy_retired(const Table *copy, const Table *source)
{
	List *names = sketch_retired_names(source);
	ListCell *cell;

	simulate_check_copy(copy, source);
	foreach(cell, names)
	{
		note_retired(copy, lfirst(cell));
		sketch->copied = lappend(sketch->copied, llast(sketch->retired));
	}
}

/* The overlay's is_empty_copy(). The script is taken to move no values. */
bool
sketch_is_empty_copy(const Table *table, const char *column)
{
	NamedColumn *named = exposure_column(table->relid, column);

	return exposure_contains(sketch->retired, named) ?
			   exposure_contains(sketch->copied, named) :
			   real_catalog.is_empty_copy(table, column);
}

/* The overlay's retired_names(). A new child has its parents' too. */
List *
sketch_retired_names(const Table *table)
{
	SketchTable *sketched = sketch_table(table->relid);
	List *names = sketched ? NIL : real_catalog.retired_names(table);
	List *others = NIL;
	ListCell *cell;

	foreach(cell, sketched ? sketched->columns : NIL)
		if (((SketchColumn *) lfirst(cell))->column.retired)
			names =
				lappend(names, ((SketchColumn *) lfirst(cell))->column.name);
	foreach(cell, sketch->retired)
		if (((NamedColumn *) lfirst(cell))->relid == table->relid)
			others = lappend(others, ((NamedColumn *) lfirst(cell))->name);
	foreach(cell, sketched ? table_parents(table) : NIL)
		others = list_concat(others, sketch_retired_names(lfirst(cell)));

	foreach(cell, others)
		if (!names_contain(names, lfirst(cell)) &&
			table_column(table, lfirst(cell)) == NULL)
			names = lappend(names, lfirst(cell));
	return names;
}

/* The overlay's tables_with_retired(). */
List *
sketch_tables_with_retired(void)
{
	List *relids = real_catalog.tables_with_retired();
	ListCell *cell;

	if (relids == NIL && sketch->retired == NIL)
		return NIL;
	foreach(cell, sketch->tables)
	{
		Table *table = &((SketchTable *) lfirst(cell))->table;

		if (sketch_retired_names(table) != NIL)
			relids = list_append_unique_oid(relids, table->relid);
	}
	return relids;
}

/* Notes what a new or replaced view may show. */
void
simulate_view_reads(Oid relid, const ViewStmt *stmt)
{
	SketchObject *view = sketch_object(RelationRelationId, relid, true);

	view->has_reads = true;
	view->reads = exposure_read_definition(stmt);
}

/* The overlay's view_reads(). */
List *
sketch_view_reads(const Table *view, const char *column)
{
	SketchObject *object =
		sketch_object(RelationRelationId, view->relid, false);

	return object != NULL && object->has_reads ?
			   list_copy(object->reads) :
			   real_catalog.view_reads(view, column);
}
