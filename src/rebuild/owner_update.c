/*
 * owner_update.c
 *	  Runs the extension's own UPDATE of a table on behalf of its owner.
 *
 * The rows' checks, indexes and triggers run as the owner. But the owner of
 * an append-only table has given up UPDATE, and row security may be forced
 * on it. So access to that one table is checked as a superuser's, in the
 * way that access through a view is checked as the view's owner's.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/xact.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_publication.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "executor/executor.h"
#include "optimizer/optimizer.h"
#include "parser/analyze.h"
#include "parser/parse_relation.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteHandler.h"
#include "tcop/tcopprot.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/jsonb.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "util/calls.h"
#include "util/compat.h"
#include "util/role.h"
#include "util/store.h"
#include "catalog/table.h"
#include "rebuild/owner.h"

PG_FUNCTION_INFO_V1(schemaevo_update_as_owner);

static bool
reads_any(Node *expression, const Bitmapset *columns)
{
	Bitmapset *read = NULL;

	pull_varattnos(expression, 1, &read);
	return bms_overlap(read, columns) ||
		   bms_is_member(InvalidAttrNumber - FirstLowInvalidHeapAttributeNumber,
						 read);
}

/* Whether a user's trigger that is not kept quiet could set any column. */
static bool
has_before_trigger(const TriggerDesc *triggers)
{
	for (int i = 0; triggers != NULL && i < triggers->numtriggers; i++)
	{
		const Trigger *trigger = &triggers->triggers[i];

		if (TRIGGER_TYPE_MATCHES(trigger->tgtype, TRIGGER_TYPE_ROW,
								 TRIGGER_TYPE_BEFORE, TRIGGER_TYPE_UPDATE) &&
			(trigger->tgenabled == TRIGGER_FIRES_ALWAYS ||
			 trigger->tgenabled == TRIGGER_FIRES_ON_REPLICA) &&
			get_func_namespace(trigger->tgfoid) != store_namespace())
			return true;
	}
	return false;
}

/*
 * An old row may break a NOT VALID check, and must still get a value back or
 * have one erased. So prepare the checks ahead of the executor, less those that
 * the UPDATE cannot affect. A subscriber would make them all, and stop.
 */
static void
skip_unaffected_checks(ResultRelInfo *target, EState *estate)
{
	Relation rel = target->ri_RelationDesc;
	TupleConstr *constraints = RelationGetDescr(rel)->constr;
	PublicationDesc publications;
	Bitmapset *updated;
	ExprState **states;

	if (constraints == NULL || constraints->num_check == 0 ||
		has_before_trigger(target->ri_TrigDesc))
		return;
	RelationBuildPublicationDesc(rel, &publications);
	if (publications.pubactions.pubupdate)
		return;

	updated = ExecGetAllUpdatedCols(target, estate);
	states = MemoryContextAllocZero(
		estate->es_query_cxt, sizeof(ExprState *) * constraints->num_check);
	for (int i = 0; i < constraints->num_check; i++)
	{
		ConstrCheck *check = &constraints->check[i];
		Node *expression = compat_check_expression(check, rel);

		if (check->ccvalid || reads_any(expression, updated))
			states[i] = ExecPrepareExpr((Expr *) expression, estate);
	}
	compat_check_states(target) = states;
}

/* Returns the number of rows that it changed. */
static uint64
execute_plan(PlannedStmt *plan, const char *sql, ParamListInfo params)
{
	QueryDesc *query;
	uint64 processed;

	CommandCounterIncrement();
	PushActiveSnapshot(GetTransactionSnapshot());
	query = CreateQueryDesc(plan, sql, GetActiveSnapshot(), InvalidSnapshot,
							None_Receiver, params, NULL, 0);
	ExecutorStart(query, 0);
	if (plan->commandType == CMD_UPDATE && plan->canSetTag)
		skip_unaffected_checks(
			castNode(ModifyTableState, query->planstate)->resultRelInfo,
			query->estate);
	compat_executor_run(query, 0);
	processed = query->estate->es_processed;
	ExecutorFinish(query);
	ExecutorEnd(query);
	FreeQueryDesc(query);
	PopActiveSnapshot();
	return processed;
}

/*
 * Returns the number of rows that it changed. The statement is analyzed with
 * the caller's rights, so it must have no literal of a user's type. The
 * argument is its $1.
 */
static uint64
update_as_owner(const char *sql, const char *settings, Oid type, Datum argument)
{
	ParamListInfo params = makeParamList(1);
	uint64 updated = 0;
	RangeTblEntry *target;
	Query *query;
	List *plans;
	ListCell *cell;

	params->params[0] = (ParamExternData){.value = argument, .ptype = type};
	query = parse_analyze_fixedparams(
		linitial_node(RawStmt, pg_parse_query(sql)), sql, &type, 1, NULL);
	if (query->commandType != CMD_UPDATE)
		elog(ERROR, "expected an UPDATE: %s", sql);
	target = rt_fetch(query->resultRelation, query->rtable);
	compat_check_as_user(query, target) = BOOTSTRAP_SUPERUSERID;

	role_enter(table_get(target->relid)->owner, settings);
	plans = pg_plan_queries(pg_rewrite_query(query), sql, 0, params);

	/* A rule can add statements. NOTIFY is left out, as triggers are. */
	foreach(cell, plans)
	{
		PlannedStmt *plan = lfirst(cell);
		uint64 processed = plan->commandType == CMD_UTILITY ?
							   0 :
							   execute_plan(plan, sql, params);

		if (plan->canSetTag)
			updated = processed;
	}
	role_leave();
	CommandCounterIncrement();
	return updated;
}

/*
 * Run an UPDATE of the rows whose ctids are in $1, in their order, and count
 * them. Ordinary triggers stay quiet, as for replicated rows, and so do those
 * of foreign keys and deferrable constraints.
 */
uint64
owner_update_quietly(const char *sql, const char *settings, ArrayType *tids)
{
	static const char *const wanted[][2] = {
		{"session_replication_role", "replica"},
		{"enable_seqscan", "off"},
		{"enable_tidscan", "on"},
	};
	int level = NewGUCNestLevel();
	uint64 updated;

	Assert(role_is_internal());
	for (size_t i = 0; i < lengthof(wanted); i++)
		(void) set_config_option(wanted[i][0], wanted[i][1], PGC_SUSET,
								 PGC_S_SESSION, GUC_ACTION_SAVE, true, 0,
								 false);
	updated =
		update_as_owner(sql, settings, TIDARRAYOID, PointerGetDatum(tids));
	AtEOXact_GUC(true, level);
	return updated;
}

/* _update_as_owner(statement, settings, argument) */
Datum
schemaevo_update_as_owner(PG_FUNCTION_ARGS)
{
	calls_require_superuser();
	PG_RETURN_INT64((int64) update_as_owner(
		text_to_cstring(PG_GETARG_TEXT_PP(0)),
		JsonbToCString(NULL, &PG_GETARG_JSONB_P(1)->root, 0), JSONBOID,
		PG_GETARG_DATUM(2)));
}
