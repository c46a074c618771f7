/*
 * clear.c
 *	  Removes what depends on a kept thing, and frees what a kept thing uses.
 */
#include "postgres.h"

#include "catalog/dependency.h"
#include "catalog/pg_class.h"
#include "catalog/pg_type.h"
#include "utils/lsyscache.h"

#include "util/compat.h"
#include "util/names.h"
#include "util/store.h"
#include "rebuild/definitions.h"
#include "rebuild/views.h"
#include "kept/kept.h"
#include "kept/scan.h"

/* Drop all that dropping these ObjectAddresses would, but not them. */
void
clear_dependents(List *roots)
{
	Cascade *cascade = cascade_from(roots);

	if (cascade->kept != NIL)
	{
		clear_columns(cascade->kept);
		cascade = cascade_from(roots);
	}
	definitions_drop(cascade, false);
}

/*
 * Free kept columns of their types. Values are left in their text form, by the
 * type's output function: a cast could be anyone's code.
 */
void
clear_columns(List *table_columns)
{
	ListCell *cell;

	foreach(cell, table_columns)
	{
		TableColumn *kept = lfirst(cell);
		const char *name = names_quote(kept->column->name);

		if (!kept->table->in_vault)
		{
			retire_evict(kept->table, kept->column->name);
			continue;
		}
		scan_enter_text_settings();
		kept_run(
			kept->table,
			"ALTER TABLE %s ALTER %s TYPE text USING CASE WHEN %s IS DISTINCT FROM NULL THEN concat(%s) END",
			kept->table->qualified, name, name, name);
		scan_leave_text_settings();
	}
}

/* The doomed enum that a kept column uses, if nothing else is at stake. */
static Oid
movable_type(const Cascade *cascade, const Column *column)
{
	Oid type = column->type.oid;

	if (type_is_array(type))
		type = get_element_type(type);
	if (type_is_enum(type) &&
		cascade_reaches(cascade, TypeRelationId, type, 0) &&
		!OidIsValid(getExtensionOfObject(TypeRelationId, type)))
		return type;
	return InvalidOid;
}

/* To the user the type is dropped, and no row has to be rewritten for it. */
static void
move_type(Oid type)
{
	Cascade *cascade =
		cascade_from(list_make1(cascade_address(TypeRelationId, type, 0)));
	List *others = NIL;
	ListCell *cell;

	foreach(cell, cascade->kept)
		if (movable_type(cascade, ((TableColumn *) lfirst(cell))->column) !=
			type)
			others = lappend(others, lfirst(cell));
	clear_columns(others);
	definitions_drop(cascade, false);
	store_query("SELECT schemaevo._move_type($1::oid)", 1,
				store_oid_text(type));
}

/*
 * Let these ObjectAddresses be dropped without any kept data going with them.
 */
void
clear_way_for_drop(List *roots)
{
	Cascade *cascade = cascade_from(roots);
	List *types = NIL;
	List *others = NIL;
	ListCell *cell;

	foreach(cell, cascade->kept)
	{
		TableColumn *kept = lfirst(cell);
		Oid type = movable_type(cascade, kept->column);

		if (cascade_reaches(cascade, RelationRelationId, kept->table->relid, 0))
			continue;
		if (OidIsValid(type))
			types = list_append_unique_oid(types, type);
		else
			others = lappend(others, kept);
	}
	clear_columns(others);
	foreach(cell, types)
		move_type(lfirst_oid(cell));
}

/*
 * Drop views, given by OID, and all that is built on them. Kept columns that
 * store their rows become text. Returns the steps for views_put_back().
 */
char *
clear_views(List *views)
{
	Cascade *cascade = views_cascade(views);

	clear_columns(cascade->kept);
	return views_take_down(cascade);
}
