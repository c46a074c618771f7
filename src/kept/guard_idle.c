/*
 * guard_idle.c
 *	  Spares the guard to a statement that can't write a retired column.
 *
 * The server prepares a WHEN clause anew for each statement, and fetches each
 * updated row again for an AFTER trigger. Both are wasted where the plan leaves
 * the retired columns alone, and no BEFORE trigger could do otherwise. Every
 * running statement has its own copy of the table's triggers, which is edited.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "executor/executor.h"
#include "utils/rel.h"

#include "kept/guard.h"
#include "kept/insert.h"

/* Disable a function's triggers of one type. Returns whether others remain. */
static bool
disable(TriggerDesc *triggers, Oid function, int level, int timing, int event)
{
	bool others = false;

	for (int i = 0; i < triggers->numtriggers; i++)
	{
		Trigger *trigger = &triggers->triggers[i];

		if (!TRIGGER_TYPE_MATCHES(trigger->tgtype, level, timing, event))
			continue;
		if (trigger->tgfoid == function)
			trigger->tgenabled = TRIGGER_DISABLED;
		else
			others = true;
	}
	return others;
}

/* An INSERT's plan has an output for each of the table's columns, in order. */
static bool
inserts_only_nulls(const ModifyTableState *state, const Bitmapset *retired)
{
	List *outputs = outerPlan(state->ps.plan)->targetlist;

	for (int i = bms_next_member(retired, -1); i >= 0;
		 i = bms_next_member(retired, i))
	{
		Expr *value = list_nth_node(TargetEntry, outputs, i - 1)->expr;

		if (!IsA(value, Const) || !((Const *) value)->constisnull)
			return false;
	}
	return true;
}

static bool
updates_none(ResultRelInfo *target, EState *estate, const Bitmapset *retired)
{
	Bitmapset *updated = ExecGetUpdatedCols(target, estate);

	for (int i = bms_next_member(retired, -1); i >= 0;
		 i = bms_next_member(retired, i))
		if (bms_is_member(i - FirstLowInvalidHeapAttributeNumber, updated))
			return false;
	return true;
}

static void
spare_target(const ModifyTableState *state, ResultRelInfo *target,
			 const GuardedTable *table)
{
	TriggerDesc *triggers = target->ri_TrigDesc;

	if (!triggers->trig_update_before_row &&
		updates_none(target, state->ps.state, table->retired))
		triggers->trig_update_after_row =
			disable(triggers, table->guard, TRIGGER_TYPE_ROW,
					TRIGGER_TYPE_AFTER, TRIGGER_TYPE_UPDATE);
	if (state->operation != CMD_INSERT)
		return;

	late_note_loader();
	triggers->trig_insert_before_statement =
		disable(triggers, table->loader, TRIGGER_TYPE_STATEMENT,
				TRIGGER_TYPE_BEFORE, TRIGGER_TYPE_INSERT);
	if (!triggers->trig_insert_before_row &&
		inserts_only_nulls(state, table->retired))
		triggers->trig_insert_after_row =
			disable(triggers, table->guard, TRIGGER_TYPE_ROW,
					TRIGGER_TYPE_AFTER, TRIGGER_TYPE_INSERT);
}

/* Call it once the executor has been started. */
void
guard_spare_statement(const QueryDesc *query)
{
	ModifyTableState *state = (ModifyTableState *) query->planstate;

	if (state == NULL || !IsA(state, ModifyTableState))
		return;
	for (int i = 0; i < state->mt_nrels; i++)
	{
		ResultRelInfo *target = &state->resultRelInfo[i];
		GuardedTable table;

		if (target->ri_TrigDesc == NULL)
			continue;
		table = guard_describe(RelationGetRelid(target->ri_RelationDesc));
		if (table.retired != NULL)
			spare_target(state, target, &table);
	}
}
