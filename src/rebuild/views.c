/*
 * views.c
 *	  Takes down the views over a column whose type is changing, and rebuilds
 * them.
 */
#include "postgres.h"

#include "access/relation.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "rewrite/prs2lock.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "util/calls.h"
#include "util/compat.h"
#include "util/store.h"
#include "catalog/table.h"
#include "rebuild/definitions.h"
#include "rebuild/views.h"

PG_FUNCTION_INFO_V1(schemaevo_integer_divisions);

/* The columns of schemaevo._run_steps(). */
enum
{
	FAILURE_WHAT,
	FAILURE_WHY,
	FAILURE_CODE
};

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

static Cascade *
checked_cascade(List *views)
{
	List *roots = NIL;
	Cascade *cascade;
	ListCell *cell;

	/* One may have been dropped while we waited for a lock. */
	foreach(cell, views)
		if (get_rel_relkind(lfirst_oid(cell)) != '\0')
			roots = lappend(roots, cascade_address(RelationRelationId,
												   lfirst_oid(cell), 0));
	cascade = cascade_from(roots);
	foreach(cell, cascade->objects)
	{
		DoomedObject *object = lfirst(cell);
		ObjectAddress *address = &object->address;

		/* A column of a view that is rebuilt comes back with that view. */
		if (address->objectSubId == 0 ||
			get_rel_relkind(address->objectId) != RELKIND_VIEW ||
			!cascade_reaches(cascade, address->classId, address->objectId, 0))
			check_rebuildable(object);
	}
	return cascade;
}

/* List the locks that views_cascade() would take, or fail as it would. */
void
views_list_locks(LockSet *set, List *views)
{
	definitions_list_locks(set, checked_cascade(views));
}

/*
 * The cascade of some views, given by OID, with all its views locked. Fails
 * unless the current user may drop all of it, and all of it can be created
 * again.
 */
Cascade *
views_cascade(List *views)
{
	Cascade *cascade;

	do
		cascade = checked_cascade(views);
	while (definitions_lock(cascade));
	return cascade;
}

/*
 * Drop what views_cascade() found. The caller has freed its kept columns.
 * Returns the steps for views_put_back(), as JSON.
 */
char *
views_take_down(const Cascade *cascade)
{
	char *steps =
		definitions_read("schemaevo._steps_of_views", order_objects(cascade));

	definitions_drop(cascade, true);
	return steps;
}

/*
 * Create again what views_take_down() dropped, in the same transaction. Returns
 * NULL, or the first object that no longer fits; the caller must then raise an
 * error, since none has been created.
 */
RebuildFailure *
views_put_back(const char *steps)
{
	List *rows = store_query(
		"SELECT what, why, code FROM schemaevo._run_steps($1::jsonb)", 1,
		steps);
	RebuildFailure *failure;
	char **row;
	const char *code;

	if (rows == NIL)
		return NULL;
	row = linitial(rows);
	code = row[FAILURE_CODE];
	failure = palloc(sizeof(RebuildFailure));
	failure->what = row[FAILURE_WHAT];
	failure->why = row[FAILURE_WHY];
	failure->sqlerrcode =
		MAKE_SQLSTATE(code[0], code[1], code[2], code[3], code[4]);
	return failure;
}

static bool
is_integer_division(const OpExpr *expr)
{
	return (expr->opresulttype == INT2OID || expr->opresulttype == INT4OID ||
			expr->opresulttype == INT8OID) &&
		   strcmp(get_opname(expr->opno), "/") == 0;
}

static bool
count_divisions(Node *node, void *count)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, count_divisions, count, 0);
	if (IsA(node, OpExpr) && is_integer_division((OpExpr *) node))
		(*(int64 *) count)++;
	return expression_tree_walker(node, count_divisions, count);
}

/* _integer_divisions(view) */
Datum
schemaevo_integer_divisions(PG_FUNCTION_ARGS)
{
	int64 count = 0;
	Relation rel;

	calls_require_superuser();
	rel = relation_open(PG_GETARG_OID(0), AccessShareLock);
	for (int i = 0; rel->rd_rules != NULL && i < rel->rd_rules->numLocks; i++)
		if (rel->rd_rules->rules[i]->event == CMD_SELECT)
			(void) count_divisions(
				copyObject((Node *) rel->rd_rules->rules[i]->actions), &count);
	relation_close(rel, NoLock);
	PG_RETURN_INT64(count);
}
