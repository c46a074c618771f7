/*
 * shards.c
 *	  An extension that acts before any event trigger, and has its own tables.
 *
 * Its utility hook runs the query in shards.first ahead of each of the client's
 * DROP and ALTER TABLE statements. With shards.wholly, that is all it does.
 * It runs the one in shards.last after them.
 * Its planner hook reads table "t" from shards.t_packed, if there is one.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "commands/tablecmds.h"
#include "commands/trigger.h"
#include "executor/spi.h"
#include "fmgr.h"
#include "nodes/makefuncs.h"
#include "optimizer/planner.h"
#include "parser/parse_relation.h"
#include "storage/lmgr.h"
#include "tcop/utility.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"

PG_MODULE_MAGIC;

PG_FUNCTION_INFO_V1(make_by_call);
PG_FUNCTION_INFO_V1(drop_by_call);
PG_FUNCTION_INFO_V1(run_by_spi);
PG_FUNCTION_INFO_V1(take_row);

PGDLLEXPORT void _PG_init(void);

static char *first = NULL;
static char *last = NULL;
static bool wholly = false;
static ProcessUtility_hook_type next_utility_hook = NULL;
static planner_hook_type next_planner_hook = NULL;

static void
run(const char *sql)
{
	SPI_connect();
	if (SPI_execute(sql, false, 0) < 0)
		elog(ERROR, "could not run: %s", sql);
	SPI_finish();
}

/* make_by_call(parent regclass, name text) */
Datum
make_by_call(PG_FUNCTION_ARGS)
{
	Oid parent = PG_GETARG_OID(0);
	CreateStmt *stmt = makeNode(CreateStmt);

	stmt->relation =
		makeRangeVar("shards", text_to_cstring(PG_GETARG_TEXT_PP(1)), -1);
	stmt->inhRelations =
		list_make1(makeRangeVar(get_namespace_name(get_rel_namespace(parent)),
								get_rel_name(parent), -1));
	(void) DefineRelation(stmt, RELKIND_RELATION, InvalidOid, NULL, NULL);
	CommandCounterIncrement();
	PG_RETURN_VOID();
}

/* drop_by_call(relation regclass, attnum int) */
Datum
drop_by_call(PG_FUNCTION_ARGS)
{
	ObjectAddress address = {RelationRelationId, PG_GETARG_OID(0),
							 PG_GETARG_INT32(1)};

	performDeletion(&address, DROP_RESTRICT, 0);
	PG_RETURN_VOID();
}

/* run_by_spi(sql text) */
Datum
run_by_spi(PG_FUNCTION_ARGS)
{
	run(text_to_cstring(PG_GETARG_TEXT_PP(0)));
	PG_RETURN_VOID();
}

/* take_row(): a trigger that stands for one that routes each new row. */
Datum
take_row(PG_FUNCTION_ARGS)
{
	return PointerGetDatum(((TriggerData *) fcinfo->context)->tg_trigtuple);
}

static void
on_utility(PlannedStmt *plan, const char *string, bool read_only_tree,
		   ProcessUtilityContext context, ParamListInfo params,
		   QueryEnvironment *environment, DestReceiver *dest,
		   QueryCompletion *completion)
{
	Node *statement = plan->utilityStmt;
	bool is_watched =
		context == PROCESS_UTILITY_TOPLEVEL &&
		(IsA(statement, DropStmt) || IsA(statement, DropOwnedStmt) ||
		 IsA(statement, AlterTableStmt));

	if (is_watched && first[0] != '\0')
	{
		run(first);
		if (wholly)
			return;
	}
	(next_utility_hook ? next_utility_hook : standard_ProcessUtility)(
		plan, string, read_only_tree, context, params, environment, dest,
		completion);
	if (is_watched && last[0] != '\0')
		run(last);
}

static PlannedStmt *
on_plan(Query *query, const char *string, int options, ParamListInfo params)
{
	RangeTblEntry *entry =
		query->rtable != NIL ? linitial(query->rtable) : NULL;
	Oid packed = InvalidOid;

	if (query->commandType == CMD_SELECT && entry != NULL &&
		entry->rtekind == RTE_RELATION)
		packed =
			get_relname_relid(psprintf("%s_packed", get_rel_name(entry->relid)),
							  get_namespace_oid("shards", true));
	if (OidIsValid(packed))
	{
		LockRelationOid(packed, AccessShareLock);
#if PG_VERSION_NUM >= 160000
		getRTEPermissionInfo(query->rteperminfos, entry)->relid = packed;
#endif
		entry->relid = packed;
	}
	return (next_planner_hook ? next_planner_hook : standard_planner)(
		query, string, options, params);
}

void
_PG_init(void)
{
	DefineCustomStringVariable("shards.first", "Runs ahead of DDL.", NULL,
							   &first, "", PGC_USERSET, 0, NULL, NULL, NULL);
	DefineCustomStringVariable("shards.last", "Runs after DDL.", NULL, &last,
							   "", PGC_USERSET, 0, NULL, NULL, NULL);
	DefineCustomBoolVariable("shards.wholly", "Skips the DDL itself.", NULL,
							 &wholly, false, PGC_USERSET, 0, NULL, NULL, NULL);
	next_utility_hook = ProcessUtility_hook;
	ProcessUtility_hook = on_utility;
	next_planner_hook = planner_hook;
	planner_hook = on_plan;
}
