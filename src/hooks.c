/*
 * hooks.c
 *	  Every way in which the server calls the extension unasked.
 *
 * This file has the table of statement kinds, the list of listeners, the
 * hooks and the six event triggers. It decides who is called and in what order,
 * and leaves the work to them.
 *
 * The library need not be preloaded. The first DDL statement of a connection
 * fires an event trigger, which loads it in time for that same statement's
 * object access calls and subcommands, though not for a ProcessUtility call on
 * the statement itself. That is why statements are handled in event triggers.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_class.h"
#include "catalog/pg_proc.h"
#include "commands/event_trigger.h"
#include "commands/extension.h"
#include "executor/executor.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "optimizer/plancat.h"
#include "optimizer/planner.h"
#include "parser/analyze.h"
#include "tcop/utility.h"
#include "utils/builtins.h"
#include "utils/evtcache.h"
#include "utils/fmgroids.h"
#include "utils/syscache.h"

#include "util/compat.h"
#include "util/inert.h"
#include "util/lock.h"
#include "util/role.h"
#include "util/settings.h"
#include "util/store.h"
#include "catalog/exposure.h"
#include "change/capture.h"
#include "change/kind.h"
#include "change/locks.h"
#include "change/policy.h"
#include "change/scans.h"
#include "change/swap_key.h"
#include "record/claim.h"
#include "record/listener.h"
#include "record/record.h"
#include "record/renames.h"
#include "rebuild/event_triggers.h"
#include "rebuild/owner.h"
#include "kept/create_table.h"
#include "kept/deferred.h"
#include "kept/empty_copy.h"
#include "kept/guard.h"
#include "kept/insert.h"
#include "kept/kept.h"
#include "kept/maintain.h"
#include "kept/origin.h"
#include "kept/retention.h"
#include "gate/ahead.h"
#include "gate/approval.h"
#include "gate/backstop.h"
#include "gate/gate.h"
#include "gate/hold.h"
#include "gate/locking.h"
#include "gate/preview.h"
#include "gate/takeover.h"
#include "gate/temporary.h"
#include "explain/safer.h"
#include "explain/blocking.h"
#include "explain/foresee.h"
#include "explain/simulate.h"
#include "seams/backfill.h"
#include "seams/upkeep.h"
#include "downstream/downstream.h"
#include "undo/undo.h"
#include "replication/notes.h"
#include "replication/replication.h"
#include "dump/dump.h"
#include "hooks.h"

PG_FUNCTION_INFO_V1(schemaevo_command_start);
PG_FUNCTION_INFO_V1(schemaevo_command_end);
PG_FUNCTION_INFO_V1(schemaevo_sql_drop);
PG_FUNCTION_INFO_V1(schemaevo_table_rewrite);
PG_FUNCTION_INFO_V1(schemaevo_pipeline_start);
PG_FUNCTION_INFO_V1(schemaevo_pipeline_end);

/*
 * What is done for each kind of statement; change/kind.h describes the steps.
 * A kind that is not listed is not judged. Should one ever lose a value, the
 * backstop fails it.
 */
static const StatementKind statement_kinds[] = {
	/* Statements that the gate judges. */
	{
		.tag = T_AlterTableStmt,
		.capture = capture_alter_table,
		.scans = scans_alter_table,
		.locks = locks_alter_table,
		.spoils_copies = spoiled_by_alter_table,
		.kept_before = kept_before_alter_table,
		.kept_before_failure = kept_before_failing_alter_table,
		.kept_after = kept_after_alter_table,
		.pipeline_before = relax_before_alter_table,
		.may_use_temporary = temporary_in_alter_table,
		.pipeline_after = watch_after_alter_table,
		.blocking = blocking_alter_table,
		.simulate = simulate_alter_table,
	},
	{
		.tag = T_RenameStmt,
		.capture = capture_rename,
		.locks = locks_rename,
		.kept_before = kept_before_rename,
		.pipeline_before = relax_before_rename,
		.may_use_temporary = temporary_never,
		.pipeline_after = watch_after_rename,
		.blocking = blocking_rename,
		.simulate = simulate_rename,
	},
	{
		.tag = T_AlterObjectSchemaStmt,
		.capture = capture_set_schema,
		.locks = locks_set_schema,
		.pipeline_after = watch_after_rename,
		.blocking = blocking_set_schema,
		.simulate = simulate_set_schema,
	},
	{
		.tag = T_AlterEnumStmt,
		.capture = capture_alter_enum,
		.pipeline_after = watch_after_alter_enum,
		.simulate = simulate_alter_enum,
	},
	{
		.tag = T_AlterExtensionContentsStmt,
		.capture = capture_join_extension,
		.locks = locks_extension_member,
		.simulate = simulate_extension_member,
	},
	{
		.tag = T_DropStmt,
		.capture = capture_drop,
		.locks = locks_drop,
		.spoils_copies = spoiled_by_drop,
		.kept_before = kept_before_drop,
		.may_use_temporary = temporary_never,
		.pipeline_after = watch_after_drop,
		.blocking = blocking_drop,
		.simulate = simulate_drop,
	},
	{
		.tag = T_DropOwnedStmt,
		.capture = capture_drop_owned,
		.locks = locks_drop_owned,
		.pipeline_after = watch_after_drop,
		.simulate = simulate_drop_owned,
	},
	{
		.tag = T_GrantStmt,
		.capture = capture_grant,
		.may_use_temporary = temporary_never,
		.simulate = simulate_grant,
	},
	{
		.tag = T_AlterOwnerStmt,
		.capture = capture_owner,
		.locks = locks_alter_owner,
		.simulate = simulate_alter_owner,
	},

	/* Statements that make tables and views. */
	{
		.tag = T_CreateStmt,
		.scans = scans_create_table,
		.locks = locks_create_table,
		.kept_before = inheritance_before_create,
		.kept_after = inheritance_after_create,
		.may_use_temporary = temporary_in_create_table,
		.pipeline_after = watch_after_create,
		.blocking = blocking_create_table,
		.simulate = simulate_create_table,
	},
	{
		.tag = T_CreateForeignTableStmt,
		.scans = scans_create_table,
		.locks = locks_create_table,
		.kept_before = inheritance_before_create,
		.kept_after = inheritance_after_create,
		.blocking = blocking_create_table,
		.simulate = simulate_create_table,
	},
	{
		.tag = T_CreateTableAsStmt,
		.locks = locks_create_as,
		.kept_before = create_as_before,
		.kept_after = create_as_after,
		.pipeline_before = watch_before_create_as,
		.may_use_temporary = temporary_in_create_as,
		.pipeline_after = watch_after_create_as,
		.simulate = simulate_create_as,
	},
	{
		.tag = T_CreateSchemaStmt,
		.capture = capture_create_schema,
		.locks = locks_create_schema,
		.kept_before = elements_begin,
		.kept_after = elements_end,
		.pipeline_after = watch_after_create,
		.simulate = simulate_create_schema,
	},
	{
		.tag = T_ViewStmt,
		.capture = capture_view,
		.locks = locks_create_view,
		.kept_before = star_hide_in_view,
		.may_use_temporary = temporary_in_view,
		.blocking = blocking_create_view,
		.simulate = simulate_create_view,
	},

	/* Statements that could build on a retired column, or touch its guard. */
	{
		.tag = T_IndexStmt,
		.scans = scans_create_index,
		.locks = locks_create_index,
		.kept_before = kept_before_create_index,
		.may_use_temporary = temporary_never,
		.simulate = simulate_create_index,
	},
	{
		.tag = T_CreateStatsStmt,
		.locks = locks_create_statistics,
		.kept_before = kept_before_create_statistics,
		.simulate = simulate_nothing,
	},
	{
		.tag = T_CreatePolicyStmt,
		.locks = locks_create_policy,
		.kept_before = kept_before_create_policy,
		.blocking = blocking_define_part,
		.simulate = simulate_nothing,
	},
	{
		.tag = T_AlterPolicyStmt,
		.locks = locks_alter_policy,
		.kept_before = kept_before_alter_policy,
		.blocking = blocking_define_part,
		.simulate = simulate_nothing,
	},
	{
		.tag = T_AlterDomainStmt,
		.scans = scans_alter_domain,
		.locks = locks_alter_domain,
		.kept_before = kept_before_alter_domain,
		.pipeline_before = relax_before_alter_domain,
		.simulate = simulate_alter_domain,
	},
	{
		.tag = T_CreateTrigStmt,
		.locks = locks_create_trigger,
		.spoils_copies = spoiled_by_create_trigger,
		.kept_before = kept_before_create_trigger,
		.may_use_temporary = temporary_never,
		.blocking = blocking_define_part,
		.simulate = simulate_create_trigger,
	},
	{
		.tag = T_AlterObjectDependsStmt,
		.locks = locks_depends,
		.kept_before = kept_before_depends,
	},

	/* Publications and subscriptions. */
	{
		.tag = T_CreatePublicationStmt,
		.capture = capture_publication,
		.locks = locks_create_publication,
		.simulate = simulate_publication,
	},
	{
		.tag = T_AlterPublicationStmt,
		.capture = capture_publication,
		.locks = locks_alter_publication,
		.pipeline_after = watch_after_publication,
		.simulate = simulate_publication,
	},
	{
		.tag = T_CreateSubscriptionStmt,
		.pipeline_before = watch_before_create_subscription,
		.pipeline_after = watch_after_subscription,
		.simulate = simulate_nothing,
	},
	{
		.tag = T_AlterSubscriptionStmt,
		.pipeline_before = watch_before_alter_subscription,
		.pipeline_after = watch_after_subscription,
		.simulate = simulate_nothing,
	},
	{
		.tag = T_DropSubscriptionStmt,
		.pipeline_after = watch_after_subscription,
		.simulate = simulate_nothing,
	},

	/* Other statements that lock relations. */
	{
		.tag = T_AlterSeqStmt,
		.locks = locks_alter_sequence,
		.simulate = simulate_alter_sequence,
	},
	{
		.tag = T_AlterTableMoveAllStmt,
		.scans = scans_move_all,
		.locks = locks_move_all,
		.spoils_copies = spoiled_by_move_all,
		.simulate = simulate_nothing,
	},
	{
		.tag = T_ClusterStmt,
		.locks = locks_cluster,
		.spoils_copies = spoiled_by_cluster,
		.blocking = blocking_cluster,
		.simulate = simulate_nothing,
	},
	{
		.tag = T_CreateSeqStmt,
		.locks = locks_create_sequence,
		.simulate = simulate_create_sequence,
	},
	{
		.tag = T_ReassignOwnedStmt,
		.locks = locks_reassign_owned,
		.simulate = simulate_nothing,
	},
	{
		.tag = T_RefreshMatViewStmt,
		.locks = locks_refresh,
		.blocking = blocking_refresh,
		.simulate = simulate_nothing,
	},
	{
		.tag = T_ReindexStmt,
		.scans = scans_reindex,
		.locks = locks_reindex,
		.spoils_copies = spoiled_by_reindex,
		.simulate = simulate_nothing,
	},
	{
		.tag = T_RuleStmt,
		.locks = locks_create_rule,
		.kept_after = position_check_rule,
		.blocking = blocking_define_part,
		.simulate = simulate_nothing,
	},
	{
		.tag = T_SecLabelStmt,
		.locks = locks_security_label,
		.simulate = simulate_nothing,
	},
	{
		.tag = T_TruncateStmt,
		.locks = locks_truncate,
		.spoils_copies = spoiled_by_truncate,
		.blocking = blocking_truncate,
		.simulate = simulate_nothing,
	},

	/* Common statements that are listed only to spare them a check. */
	{
		.tag = T_CreateFunctionStmt,
		.kept_after = position_check_function,
		.may_use_temporary = temporary_in_function,
		.simulate = simulate_create_function,
	},
	{
		.tag = T_CommentStmt,
		.locks = locks_comment,
		.may_use_temporary = temporary_never,
		.simulate = simulate_nothing,
	},

	/* Statements that only explain has a step for. */
	{.tag = T_SelectStmt, .simulate = simulate_query},
	{.tag = T_InsertStmt, .simulate = simulate_query},
	{.tag = T_UpdateStmt, .simulate = simulate_query},
	{.tag = T_DeleteStmt, .simulate = simulate_query},
	{.tag = T_MergeStmt, .simulate = simulate_query},
	{.tag = T_CopyStmt, .simulate = simulate_copy},
	{.tag = T_DeclareCursorStmt, .simulate = simulate_cursor},
	{.tag = T_ExplainStmt, .simulate = simulate_explain},
	{.tag = T_ExecuteStmt, .simulate = simulate_execute},
	{.tag = T_DoStmt, .simulate = simulate_do},
	{.tag = T_CallStmt, .simulate = simulate_call},
	{.tag = T_VariableSetStmt, .simulate = simulate_set},
	{.tag = T_TransactionStmt, .simulate = simulate_transaction},
	{.tag = T_CreateEnumStmt, .simulate = simulate_create_enum},
	{.tag = T_CreateDomainStmt, .simulate = simulate_create_domain},
	{.tag = T_CompositeTypeStmt, .simulate = simulate_create_composite},
	{.tag = T_CreateRangeStmt, .simulate = simulate_create_range},
	{.tag = T_DefineStmt, .simulate = simulate_define},
	{.tag = T_AlterFunctionStmt, .simulate = simulate_alter_function},
	{.tag = T_CreateRoleStmt, .simulate = simulate_create_role},
	{.tag = T_GrantRoleStmt, .simulate = simulate_grant_role},
	{.tag = T_CreateExtensionStmt, .simulate = simulate_create_extension},
	{.tag = T_AlterExtensionStmt, .simulate = simulate_update_extension},

	/* Statements that are known to bear on no verdict of explain's. */
	{.tag = T_AlterDatabaseSetStmt, .simulate = simulate_nothing},
	{.tag = T_AlterDefaultPrivilegesStmt, .simulate = simulate_nothing},
	{.tag = T_AlterForeignServerStmt, .simulate = simulate_nothing},
	{.tag = T_AlterOpFamilyStmt, .simulate = simulate_nothing},
	{.tag = T_AlterRoleStmt, .simulate = simulate_nothing},
	{.tag = T_AlterRoleSetStmt, .simulate = simulate_nothing},
	{.tag = T_AlterStatsStmt, .simulate = simulate_nothing},
	{.tag = T_AlterTSConfigurationStmt, .simulate = simulate_nothing},
	{.tag = T_AlterTSDictionaryStmt, .simulate = simulate_nothing},
	{.tag = T_AlterUserMappingStmt, .simulate = simulate_nothing},
	{.tag = T_CheckPointStmt, .simulate = simulate_nothing},
	{.tag = T_ClosePortalStmt, .simulate = simulate_nothing},
	{.tag = T_ConstraintsSetStmt, .simulate = simulate_nothing},
	{.tag = T_CreateForeignServerStmt, .simulate = simulate_nothing},
	{.tag = T_CreateOpClassStmt, .simulate = simulate_nothing},
	{.tag = T_CreateOpFamilyStmt, .simulate = simulate_nothing},
	{.tag = T_CreateUserMappingStmt, .simulate = simulate_nothing},
	{.tag = T_DeallocateStmt, .simulate = simulate_nothing},
	{.tag = T_DropRoleStmt, .simulate = simulate_nothing},
	{.tag = T_DropUserMappingStmt, .simulate = simulate_nothing},
	{.tag = T_FetchStmt, .simulate = simulate_nothing},
	{.tag = T_ListenStmt, .simulate = simulate_nothing},
	{
		.tag = T_LockStmt,
		.blocking = blocking_lock_table,
		.simulate = simulate_nothing,
	},
	{.tag = T_NotifyStmt, .simulate = simulate_nothing},
	{.tag = T_PrepareStmt, .simulate = simulate_nothing},
	{.tag = T_UnlistenStmt, .simulate = simulate_nothing},
	{
		.tag = T_VacuumStmt,
		.spoils_copies = spoiled_by_vacuum,
		.blocking = blocking_vacuum,
		.simulate = simulate_nothing,
	},
	{.tag = T_VariableShowStmt, .simulate = simulate_nothing},
};

/* Lowest module first, so that each finds those below it up to date. */
static const Listener *const listeners[] = {
	&kept_listener,
	&seams_listener,
	&replication_listener,
	&retention_listener, /* last, since it runs DDL */
	NULL,
};

static object_access_hook_type next_object_access_hook = NULL;
static ProcessUtility_hook_type next_utility_hook = NULL;
static post_parse_analyze_hook_type next_analyze_hook = NULL;
static get_relation_info_hook_type next_relation_info_hook = NULL;
static ExecutorStart_hook_type next_executor_start_hook = NULL;
static ExecutorEnd_hook_type next_executor_end_hook = NULL;
static planner_hook_type next_planner_hook = NULL;
static ExecutorFinish_hook_type next_executor_finish_hook = NULL;
static needs_fmgr_hook_type next_needs_fmgr_hook = NULL;
static fmgr_hook_type next_fmgr_hook = NULL;
static emit_log_hook_type next_log_hook = NULL;

static void
run_step(StatementStep step, Node *statement)
{
	if (step != NULL)
		step(statement);
}

/*
 * Whether to leave the running statement alone. The extension's own scripts
 * run while its SQL objects are half made, and pg_upgrade copies them as it
 * does everything else.
 */
static bool
is_suspended(void)
{
	return IsBinaryUpgrade || store_is_being_installed();
}

/*
 * Whether one of the extension's event triggers is there and enabled. It is
 * known by its function, since a trigger can be renamed.
 *
 * The object access hook asks this of the trigger whose work it is doing. The
 * library stays loaded after DROP EXTENSION, and may be preloaded.
 */
static bool
is_enabled(EventTriggerEvent event, const char *function)
{
	ListCell *cell;
	Oid wanted;

	if (!IsUnderPostmaster || !compat_event_triggers_enabled() ||
		is_suspended())
		return false;

	wanted = GetSysCacheOid3(
		PROCNAMEARGSNSP, Anum_pg_proc_oid, CStringGetDatum(function),
		PointerGetDatum(buildoidvector(NULL, 0)),
		ObjectIdGetDatum(get_namespace_oid(SCHEMAEVO_NAME, true)));
	foreach(cell, EventCacheLookup(event))
		if (((EventTriggerCacheItem *) lfirst(cell))->fnoid == wanted)
			return true;
	return false;
}

/* A read-only transaction may REINDEX or VACUUM, and can't copy anything. */
static List *
tables_spoiled_by(Node *statement)
{
	const StatementKind *kind = kind_of(statement);

	if (kind->spoils_copies == NULL || XactReadOnly || !deferred_any())
		return NIL;
	return kind->spoils_copies(statement);
}

/*
 * In the "off" mode the statement's locks have not been taken yet, and a drop
 * may commit during the wait for them. Nothing else would stop an ALTER TABLE.
 */
static void
finish_copies(Node *statement)
{
	if (schemaevo_mode == MODE_OFF && IsA(statement, AlterTableStmt) &&
		spoiled_by_alter_table(statement) != NIL)
		locking_take(statement);
	deferred_after_locks(tables_spoiled_by(statement));
}

/* The drops that the server marks as internal are of its own scratch tables. */
static void
on_drop(Oid classid, Oid oid, int subid, const ObjectAccessDrop *drop)
{
	bool is_unjudged;

	backstop_note_hook_works();
	if (subid == 0 && is_enabled(EVT_SQLDrop, "_sql_drop") && deferred_any())
		deferred_before_object_drop(oid, drop);
	if (subid == 0 && is_enabled(EVT_DDLCommandEnd, "_pipeline_end"))
		relax_note_drop(classid, oid, drop->dropflags);
	if (classid != RelationRelationId ||
		(drop->dropflags & PERFORM_DELETION_INTERNAL) != 0)
		return;
	is_unjudged =
		is_enabled(EVT_SQLDrop, "_sql_drop") && backstop_check_drop(oid, subid);
	if (is_enabled(EVT_DDLCommandEnd, "_command_end"))
		renames_note_drop(oid, subid);
	if (is_unjudged)
		renames_settle(); /* no event trigger may follow */
	if (subid == 0 && is_enabled(EVT_DDLCommandEnd, "_pipeline_end"))
		watch_relation_dropped(oid);
}

static void
on_object_access(ObjectAccessType access, Oid classid, Oid oid, int subid,
				 void *argument)
{
	if (next_object_access_hook != NULL)
		next_object_access_hook(access, classid, oid, subid, argument);

	journal_note_access(access, classid, oid, subid, argument);
	if (loader_watches(access, classid) &&
		is_enabled(EVT_DDLCommandEnd, "_command_end"))
		loader_note(access, classid, oid);

	if (access == OAT_FUNCTION_EXECUTE)
	{
		owner_check_call(oid);
		inert_check_call(oid);
		preview_check_call(oid);
	}
	else if (access == OAT_DROP)
		on_drop(classid, oid, subid, argument);
	else if (access == OAT_POST_ALTER)
	{
		if (!((ObjectAccessPostAlter *) argument)->is_internal &&
			is_enabled(EVT_DDLCommandEnd, "_command_end"))
			renames_note_alter(classid, oid, subid);
	}
	else if (access == OAT_POST_CREATE)
	{
		owner_note_creation(classid, oid);
		if (classid == RelationRelationId && subid == 0)
			watch_relation_created(oid);
	}
}

/* Whether it can block a table, and does not announce that with an event. */
static bool
is_unannounced(Node *statement)
{
	return (IsA(statement, TruncateStmt) || IsA(statement, ClusterStmt) ||
			IsA(statement, ReindexStmt) || IsA(statement, ReassignOwnedStmt) ||
			IsA(statement, VacuumStmt)) &&
		   !command_tag_event_trigger_ok(CreateCommandTag(statement));
}

/*
 * For statements that fire no event trigger: those inside CREATE SCHEMA,
 * commands such as PREPARE in a consumer's check, and TRUNCATE and its like.
 */
static void
on_utility(PlannedStmt *plan, const char *string, bool read_only_tree,
		   ProcessUtilityContext context, ParamListInfo params,
		   QueryEnvironment *environment, DestReceiver *dest,
		   QueryCompletion *completion)
{
	Node *statement = plan->utilityStmt;
	const StatementKind *element = NULL;

	check_vet_command(statement);
	carry_check_explained(statement);
	if (is_unannounced(statement) && !XactReadOnly && !IsInParallelMode() &&
		is_enabled(EVT_DDLCommandStart, "_command_start"))
	{
		deferred_before_locks(tables_spoiled_by(statement));
		lock_begin_statement();
		if (schemaevo_mode != MODE_OFF)
			locking_take(statement);
		finish_copies(statement);
	}
	if (deferred_is_cloned_fence(statement) || dump_takes_statement(statement))
		return;
	if (context == PROCESS_UTILITY_SUBCOMMAND && elements_contain(statement))
	{
		element = kind_of(statement);
		run_step(element->kept_before, statement);
	}

	(next_utility_hook ? next_utility_hook : standard_ProcessUtility)(
		plan, string, read_only_tree, context, params, environment, dest,
		completion);

	if (element != NULL)
	{
		CommandCounterIncrement();
		run_step(element->kept_after, statement);
	}
}

/* Refuse an insert whose values a retired column would shift. */
static void
on_analyzed(ParseState *pstate, Query *query, JumbleState *jumble)
{
	if (next_analyze_hook != NULL)
		next_analyze_hook(pstate, query, jumble);
	position_check(query, pstate->p_sourcetext, NULL);
	move_resolve_fields(pstate, query);
	late_note_checked(query, pstate->p_sourcetext);
}

/*
 * A statement that loads the library meets only its later hooks. So these, and
 * each of the executor's, let late.c catch up.
 */
static void
on_relation_info(PlannerInfo *root, Oid relid, bool is_parent, RelOptInfo *rel)
{
	if (next_relation_info_hook != NULL)
		next_relation_info_hook(root, relid, is_parent, rel);
	late_mark_moves(root);
}

static void
on_executor_start(QueryDesc *query, int flags)
{
	late_check(query);
	carry_check_started(query);
	(next_executor_start_hook ? next_executor_start_hook :
								standard_ExecutorStart)(query, flags);
	guard_spare_statement(query);
}

/* An UPDATE of a new column shows that the migration fills it itself. */
static void
on_executor_finish(QueryDesc *query)
{
	late_check(query);
	earlier_note_plan(query->plannedstmt);
	swap_key_note_plan(query->plannedstmt);
	(next_executor_finish_hook ? next_executor_finish_hook :
								 standard_ExecutorFinish)(query);
}

/* A WITH query that nothing reads runs only as its statement finishes. */
static void
on_executor_end(QueryDesc *query)
{
	if (query->plannedstmt->hasModifyingCTE)
		late_check(query);
	(next_executor_end_hook ? next_executor_end_hook :
							  standard_ExecutorEnd)(query);
}

/* This hook and the next two guard owner_run()'s elevated statements. */
static PlannedStmt *
on_plan(Query *query, const char *string, int options, ParamListInfo params)
{
	owner_check_query(query);
	if (insert_is_possible(query))
		move_mark(list_make1(query), string);
	return (next_planner_hook ? next_planner_hook : standard_planner)(
		query, string, options, params);
}

static bool
on_function_lookup(Oid function)
{
	return owner_watches_function(function) ||
		   event_triggers_watch_function(function) ||
		   (next_needs_fmgr_hook != NULL && next_needs_fmgr_hook(function));
}

static void
on_function_call(FmgrHookEventType event, FmgrInfo *function, Datum *state)
{
	if (event == FHET_START && owner_watches_function(function->fn_oid))
		owner_check_call(function->fn_oid);
	if (next_fmgr_hook != NULL)
		next_fmgr_hook(event, function, state);
	event_triggers_note_call(event, function->fn_oid);
}

/* Note why a subscription's worker ends, for status(). */
static void
on_log(ErrorData *error)
{
	if (next_log_hook != NULL)
		next_log_hook(error);
	notes_record_error(error);
}

/* The statement that an event trigger fires for, or NULL to leave it alone. */
static Node *
statement_of(FunctionCallInfo fcinfo)
{
	if (!CALLED_AS_EVENT_TRIGGER(fcinfo))
		elog(ERROR, "not called as an event trigger");
	return is_suspended() ? NULL :
							((EventTriggerData *) fcinfo->context)->parsetree;
}

/* ddl_command_start: judge the statement, and refuse it or prepare for it. */
Datum
schemaevo_command_start(PG_FUNCTION_ARGS)
{
	Node *statement = statement_of(fcinfo);

	if (statement == NULL)
		PG_RETURN_VOID();

	/*
	 * REASSIGN OWNED leaves notes, and fires no event trigger to settle them.
	 */
	renames_settle();
	journal_open(statement);
	dump_before_statement(statement);
	deferred_before_locks(tables_spoiled_by(statement));
	if (role_is_ungated(statement))
		locking_take(statement);
	else
	{
		lock_begin_statement();
		revoke_in_recipes(statement);
	}
	if (!gate_is_exempt(statement))
	{
		const StatementKind *kind = kind_of(statement);

		if (gate_begin_statement(statement))
			run_step(kind->kept_before, statement);
		else
			run_step(kind->kept_before_failure, statement);
	}
	claim_before(statement);
	finish_copies(statement);
	journal_before_server(statement);
	PG_RETURN_VOID();
}

/* ddl_command_end: finish what the start began, and log the changes. */
Datum
schemaevo_command_end(PG_FUNCTION_ARGS)
{
	Node *statement = statement_of(fcinfo);

	if (statement == NULL)
		PG_RETURN_VOID();

	journal_after_server(statement);
	claim_after(statement);
	relax_after_server(statement);
	gate_end_statement(statement);
	if (!gate_is_exempt(statement))
	{
		run_step(kind_of(statement)->kept_after, statement);
		temporary_check(statement, gate_table_of(statement));
		takeover_after_create(statement);
	}
	loader_settle();
	origin_settle();
	renames_settle();
	seams_after_rewrites(statement);
	deferred_after_statement();
	journal_close(statement);
	PG_RETURN_VOID();
}

/* sql_drop: the backstop for a statement that the hook has missed. */
Datum
schemaevo_sql_drop(PG_FUNCTION_ARGS)
{
	if (statement_of(fcinfo) != NULL)
		backstop_check_dropped_objects();
	PG_RETURN_VOID();
}

/* table_rewrite: the backstop for conversions, and news for kept and seams. */
Datum
schemaevo_table_rewrite(PG_FUNCTION_ARGS)
{
	Node *statement = statement_of(fcinfo);

	if (statement != NULL)
	{
		Oid relid = DatumGetObjectId(
			OidFunctionCall0(F_PG_EVENT_TRIGGER_TABLE_REWRITE_OID));

		backstop_check_rewrite();
		deferred_finish_table(relid);
		origin_note_rewrite(relid);
		seams_before_rewrite(statement, relid);
	}
	PG_RETURN_VOID();
}

/*
 * Pipelines have a pair of triggers of their own, which fire after the gate's
 * since triggers fire in the order of their names. They work in every mode.
 * An extension's script is left out: a target runs that script itself.
 */
Datum
schemaevo_pipeline_start(PG_FUNCTION_ARGS)
{
	Node *statement = statement_of(fcinfo);

	if (statement != NULL && !creating_extension)
		run_step(kind_of(statement)->pipeline_before, statement);
	PG_RETURN_VOID();
}

/* ddl_command_end, for pipelines. */
Datum
schemaevo_pipeline_end(PG_FUNCTION_ARGS)
{
	Node *statement = statement_of(fcinfo);

	if (statement == NULL)
		PG_RETURN_VOID();
	relax_send();
	if (!creating_extension)
		run_step(kind_of(statement)->pipeline_after, statement);
	PG_RETURN_VOID();
}

/* Install the hooks and register the callbacks, when the library is loaded. */
void
hooks_init(void)
{
	journal_init();
	late_begin();
	kind_register(statement_kinds, lengthof(statement_kinds));
	listeners_register(listeners);
	joined_extension_hook = record_table_joined_extension;
	former_name_hook = record_former_name;
	empty_copy_hook = empty_copy_is;
	pipeline_hook = send_is_pipeline;
	policy_register_vault_check(retention_is_needed);
	restore_register_runner(approval_run_for_restore);
	maintain_register(catch_up_all);
	merge_register(&seams_additions);
	hold_register_counter(downstream_count_affected);
	ahead_register_forecaster(foresee_refusals);
	safer_register_backfill(backfill_default_call);

	next_object_access_hook = object_access_hook;
	object_access_hook = on_object_access;
	next_utility_hook = ProcessUtility_hook;
	ProcessUtility_hook = on_utility;
	next_executor_finish_hook = ExecutorFinish_hook;
	ExecutorFinish_hook = on_executor_finish;
	next_analyze_hook = post_parse_analyze_hook;
	post_parse_analyze_hook = on_analyzed;
	next_relation_info_hook = get_relation_info_hook;
	get_relation_info_hook = on_relation_info;
	next_executor_start_hook = ExecutorStart_hook;
	ExecutorStart_hook = on_executor_start;
	next_executor_end_hook = ExecutorEnd_hook;
	ExecutorEnd_hook = on_executor_end;
	next_planner_hook = planner_hook;
	planner_hook = on_plan;
	next_needs_fmgr_hook = needs_fmgr_hook;
	needs_fmgr_hook = on_function_lookup;
	next_fmgr_hook = fmgr_hook;
	fmgr_hook = on_function_call;
	next_log_hook = emit_log_hook;
	emit_log_hook = on_log;
}
