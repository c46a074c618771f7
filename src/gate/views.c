/*
 * views.c
 *	  Rebuilds the views over a column that is being widened.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/objectaddress.h"
#include "catalog/pg_class.h"
#include "catalog/pg_extension.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_rewrite.h"
#include "access/table.h"
#include "miscadmin.h"
#include "rewrite/rewriteSupport.h"
#include "utils/lsyscache.h"

#include "util/compat.h"
#include "util/store.h"
#include "catalog/cascade.h"
#include "catalog/table.h"
#include "gate/views.h"
#include "kept/kept.h"

/* Rebuilding an object takes the right to drop it, and must lose no value. */
static void
check_rebuildable(const DoomedObject *object)
{
	const ObjectAddress *address = &object->address;
	Table *table = address->classId == RelationRelationId ?
					   table_get(address->objectId) :
					   NULL;
	bool owned = true;

	if (table != NULL)
		owned = has_privs_of_role(GetUserId(), table->owner);
	else if (address->classId == ProcedureRelationId)
		owned = compat_proc_ownercheck(address->objectId, GetUserId());

	if (!owned)
		ereport(
			ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg("must be owner of %s to widen a column that it reads",
				   getObjectDescription(address, false)),
			errdetail(
				"The views over a widened column are dropped and created again."));
	if (address->objectSubId != 0 ||
		(table != NULL && (table_is_table(table) || table->is_temporary)) ||
		address->classId == ExtensionRelationId)
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg(
				"cannot rebuild the views over a widened column, because of %s",
				getObjectDescription(address, false)));
}

char *
views_take_down(List *views)
{
	List *roots = NIL;
	Cascade *cascade;
	StringInfoData relids;
	char *recipe;
	ListCell *cell;

	foreach(cell, views)
		roots = lappend(
			roots, cascade_address(RelationRelationId, lfirst_oid(cell), 0));
	cascade = cascade_from(roots);
	initStringInfo(&relids);
	foreach(cell, cascade->objects)
	{
		DoomedObject *object = lfirst(cell);

		check_rebuildable(object);
		if (object->address.classId == RelationRelationId)
			appendStringInfo(&relids, "%u ", object->address.objectId);
	}

	clear_columns(cascade->kept);
	recipe = store_value(
		"SELECT $1::jsonb || schemaevo._division_steps(string_to_array(rtrim($2), ' ')::oid[])",
		2, kept_recipe(cascade, false), relids.data);
	clear_objects(cascade, true);
	return recipe;
}

void
views_put_back(const char *recipe)
{
	List *failures = store_query(
		"SELECT what, why, code FROM schemaevo._cook($1::jsonb)", 1, recipe);

	if (failures != NIL)
	{
		char **failure = linitial(failures);
		const char *code = failure[2];

		ereport(
			ERROR,
			errcode(MAKE_SQLSTATE(code[0], code[1], code[2], code[3], code[4])),
			errmsg("cannot rebuild %s over the widened column: %s", failure[0],
				   failure[1]));
	}
}
