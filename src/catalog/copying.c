/*
 * copying.c
 *	  What a copy of a column's values reads, and whether it can wait.
 *
 * The Tables that these take are a tree, with its root first.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_am.h"
#include "utils/lsyscache.h"

#include "util/compat.h"
#include "util/names.h"
#include "catalog/copying.h"
#include "catalog/hosted.h"
#include "catalog/overlay.h"

/*
 * The names of the columns by which a column's values find their rows again:
 * the primary key, which sets *is_keyed, or else all the other columns.
 */
List *
copying_key(List *tables, const char *column, bool is_converted, bool *is_keyed)
{
	Table *table = linitial(tables);
	List *key = table_key(table, NULL);
	List *others = NIL;
	ListCell *cell;

	/* A key that goes with the column could not find the rows again. */
	if (!is_converted && names_contain(key, column))
		key = NIL;
	*is_keyed = key != NIL;
	if (!*is_keyed)
		others = table_columns(table);
	foreach(cell, others)
	{
		Column *other = lfirst(cell);

		if (!other->retired && !compat_is_virtual(other->generated) &&
			strcmp(other->name, column) != 0)
			key = lappend(key, other->name);
	}

	/* A primary key does not reach inheritance children. */
	if (table->relkind != RELKIND_PARTITIONED_TABLE && list_length(tables) > 1)
		key = lappend(key, "tableoid");
	return key;
}

/* The OIDs of a type and those inside it, down to a scalar or a composite. */
List *
copying_types_in(Oid type)
{
	List *types = NIL;

	while (OidIsValid(type))
	{
		TypeShape shape = current_catalog->type_shape(type);

		types = lappend_oid(types, type);
		if (shape.kind == TYPTYPE_DOMAIN)
			type = shape.base;
		else if (shape.kind == TYPTYPE_MULTIRANGE)
			type = get_multirange_range(type);
		else if (shape.kind == TYPTYPE_RANGE)
			type = get_range_subtype(type);
		else
			type = shape.element;
	}
	return types;
}

/*
 * Whether a type's text depends on more of the catalog than its own definition.
 * A composite can lose an attribute, and what a reg* value or a privilege names
 * can be renamed or dropped.
 */
static bool
has_changing_text(Oid type)
{
	Oid innermost = llast_oid(copying_types_in(type));

	return current_catalog->type_shape(innermost).kind == TYPTYPE_COMPOSITE ||
		   innermost == ACLITEMOID ||
		   (innermost < FirstGenbkiObjectId &&
			strncmp(type_get(innermost, -1).name, "reg", strlen("reg")) == 0);
}

/*
 * Whether a dropped column's values are sure to stay in the table's file. A
 * crash empties an unlogged one, and of other access methods nothing is known.
 */
static bool
keeps_dropped_values(const Table *table)
{
	return !table->is_unlogged && (table->access_method == HEAP_TABLE_AM_OID ||
								   !OidIsValid(table->access_method));
}

/* Whether a column's values can be copied after it has been dropped. */
bool
copying_can_wait(List *tables, const char *column)
{
	bool is_keyed;
	List *names = lappend(copying_key(tables, column, false, &is_keyed),
						  unconstify(char *, column));
	ListCell *cell;

	/* Such an extension replaces and removes files by calls of its own. */
	if (OidIsValid(hosted_manager_of_any(tables)))
		return false;
	foreach(cell, tables)
	{
		Table *table = lfirst(cell);

		if (table_stores_rows(table) && !table->is_temporary &&
			!keeps_dropped_values(table))
			return false;
	}
	foreach(cell, names)
	{
		Column *read = table_column(linitial(tables), lfirst(cell));

		if (read != NULL && has_changing_text(read->type.oid))
			return false;
	}
	return true;
}
