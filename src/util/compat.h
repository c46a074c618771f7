/*
 * compat.h
 *	  Every difference between the supported server versions, 15 to 18.
 */
#ifndef SCHEMAEVO_COMPAT_H
#define SCHEMAEVO_COMPAT_H

#include "catalog/pg_class.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_type.h"
#include "catalog/namespace.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_database.h"
#include "catalog/pg_extension.h"
#include "catalog/pg_proc.h"
#include "funcapi.h"
#include "parser/parse_type.h"
#include "utils/acl.h"

#if PG_VERSION_NUM < 150000 || PG_VERSION_NUM >= 190000
#error "schemaevo supports PostgreSQL 15 to 18"
#endif

#if PG_VERSION_NUM >= 160000
#include "varatt.h"

#define compat_class_ownercheck(oid, role) \
	object_ownercheck(RelationRelationId, oid, role)
#define compat_type_ownercheck(oid, role) \
	object_ownercheck(TypeRelationId, oid, role)
#define compat_namespace_ownercheck(oid, role) \
	object_ownercheck(NamespaceRelationId, oid, role)
#define compat_type_aclcheck(oid, role, mode) \
	object_aclcheck(TypeRelationId, oid, role, mode)
#define compat_namespace_aclcheck(oid, role, mode) \
	object_aclcheck(NamespaceRelationId, oid, role, mode)
#define compat_proc_aclcheck(oid, role, mode) \
	object_aclcheck(ProcedureRelationId, oid, role, mode)
#define compat_proc_ownercheck(oid, role) \
	object_ownercheck(ProcedureRelationId, oid, role)
#define compat_extension_ownercheck(oid, role) \
	object_ownercheck(ExtensionRelationId, oid, role)
#define compat_database_aclcheck(oid, role, mode) \
	object_aclcheck(DatabaseRelationId, oid, role, mode)
#define compat_can_set_role member_can_set_role
#define compat_set_new_file RelationSetNewRelfilenumber
#define compat_apply_leader() \
	(am_parallel_apply_worker() ? MyLogicalRepWorker->leader_pid : 0)
#define compat_backend_status(index) \
	(&pgstat_get_local_beentry_by_index(index)->backendStatus)
#define compat_parse_type_name(text) typeStringToTypeName(text, NULL)
#define compat_file_is_new(rel) \
	((rel)->rd_firstRelfilelocatorSubid != InvalidSubTransactionId)
#define compat_open_file(tablespace, file) \
	smgropen((RelFileLocator){tablespace, MyDatabaseId, file}, -1)
#else
#define compat_proc_aclcheck pg_proc_aclcheck
#define compat_proc_ownercheck pg_proc_ownercheck
#define compat_extension_ownercheck pg_extension_ownercheck
#define compat_database_aclcheck pg_database_aclcheck
#define compat_can_set_role is_member_of_role
#define compat_set_new_file RelationSetNewRelfilenode
#define compat_apply_leader() 0
#define compat_backend_status pgstat_fetch_stat_beentry
#define compat_parse_type_name typeStringToTypeName
#define compat_file_is_new(rel) \
	((rel)->rd_firstRelfilenodeSubid != InvalidSubTransactionId)
#define compat_open_file(tablespace, file) \
	smgropen((RelFileNode){tablespace, MyDatabaseId, file}, -1)
#define compat_class_ownercheck pg_class_ownercheck
#define compat_type_ownercheck pg_type_ownercheck
#define compat_namespace_ownercheck pg_namespace_ownercheck
#define compat_type_aclcheck pg_type_aclcheck
#define compat_namespace_aclcheck pg_namespace_aclcheck
#endif

#if PG_VERSION_NUM >= 170000
#define compat_is_set_expression(subtype) ((subtype) == AT_SetExpression)
#define compat_event_triggers_enabled() event_triggers
#define compat_reindex_fires_triggers() true
#define compat_reindex_relation(relid, flags, params) \
	reindex_relation(NULL, relid, flags, params)
#define compat_may_maintain(relid, role) \
	(pg_class_aclcheck_ext(relid, role, ACL_MAINTAIN, &(bool){false}) == \
	 ACLCHECK_OK)
#define compat_may_maintain_all(role) has_privs_of_role(role, ROLE_PG_MAINTAIN)
#define compat_local_transaction_id() (MyProc->vxid.lxid)
#define compat_lock_held(tag, mode) LockHeldByMe(tag, mode, false)
#define compat_lock_vxid(lock) ((lock)->vxid)
#else
#define compat_is_set_expression(subtype) false
#define compat_event_triggers_enabled() true
#define compat_reindex_fires_triggers() false
#define compat_reindex_relation reindex_relation
#define compat_may_maintain(relid, role) false
#define compat_may_maintain_all(role) false
#define compat_local_transaction_id() (MyProc->lxid)
#define compat_lock_held LockHeldByMe
#define compat_lock_vxid(lock) \
	((VirtualTransactionId){(lock)->backend, (lock)->lxid})
#endif

#if PG_VERSION_NUM >= 180000
#define compat_is_virtual(generated) \
	((generated) == ATTRIBUTE_GENERATED_VIRTUAL)
#define compat_constraint_is_virtual(constraint) \
	compat_is_virtual((constraint)->generated_kind)
#define compat_has_virtual_columns(rel) \
	((rel)->rd_att->constr != NULL && \
	 (rel)->rd_att->constr->has_generated_virtual)
#define compat_is_not_null(contype) ((contype) == CONSTRAINT_NOTNULL)
#define compat_altered_constraint(cmd) \
	(castNode(ATAlterConstraint, (cmd)->def)->conname)
#define compat_names_enforcement(cmd) \
	(castNode(ATAlterConstraint, (cmd)->def)->alterEnforceability)
#define compat_starts_enforcing(cmd) \
	(compat_names_enforcement(cmd) && \
	 castNode(ATAlterConstraint, (cmd)->def)->is_enforced)

static inline void
compat_apply_enforcement(Constraint *constraint, ConstrType attribute)
{
	if (attribute == CONSTR_ATTR_NOT_ENFORCED)
	{
		constraint->is_enforced = constraint->initially_valid = false;
		constraint->skip_validation = true;
	}
}
#else
#define compat_is_virtual(generated) ((void) (generated), false)
#define compat_constraint_is_virtual(constraint) false
#define compat_has_virtual_columns(rel) false
#define compat_is_not_null(contype) false
#define compat_altered_constraint(cmd) \
	(castNode(Constraint, (cmd)->def)->conname)
#define compat_names_enforcement(cmd) false
#define compat_starts_enforcing(cmd) false
#define compat_apply_enforcement(constraint, attribute) ((void) 0)
#endif

#if PG_VERSION_NUM >= 170000
#define compat_walrcv_connect(conninfo, needs_password, name, error) \
	walrcv_connect(conninfo, true, true, needs_password, name, error)
#define compat_add_subscription_rel(subid, relid, state) \
	AddSubscriptionRelState(subid, relid, state, InvalidXLogRecPtr, true)
#elif PG_VERSION_NUM >= 160000
#define compat_walrcv_connect(conninfo, needs_password, name, error) \
	walrcv_connect(conninfo, true, needs_password, name, error)
#else
#define compat_walrcv_connect(conninfo, needs_password, name, error) \
	walrcv_connect(conninfo, true, name, error)
#endif

#if PG_VERSION_NUM < 170000
#define compat_add_subscription_rel(subid, relid, state) \
	AddSubscriptionRelState(subid, relid, state, InvalidXLogRecPtr)
#endif

/*
 * The role whose privileges are checked for a relation of a query; an lvalue.
 */
#if PG_VERSION_NUM >= 160000
#define compat_check_as_user(query, rte) \
	(getRTEPermissionInfo((query)->rteperminfos, rte)->checkAsUser)
#else
#define compat_check_as_user(query, rte) ((rte)->checkAsUser)
#endif

/* A plan's or query's list of the privileges that it needs on each relation. */
#if PG_VERSION_NUM >= 160000
typedef RTEPermissionInfo CompatPermission;
#define compat_plan_permissions(plan) ((plan)->permInfos)
#define compat_query_permissions(query) ((query)->rteperminfos)
#else
typedef RangeTblEntry CompatPermission;
#define compat_plan_permissions(plan) ((plan)->rtable)
#define compat_query_permissions(query) ((query)->rtable)
#endif

/* What the columns of a range table entry stand for, if it is a GROUP BY's. */
#if PG_VERSION_NUM >= 180000
#define compat_group_expressions(rte) ((rte)->groupexprs)
#else
#define compat_group_expressions(rte) ((void) (rte), NIL)
#endif

#if PG_VERSION_NUM >= 180000
#define compat_executor_run(query, count) \
	ExecutorRun(query, ForwardScanDirection, count)
#else
#define compat_executor_run(query, count) \
	ExecutorRun(query, ForwardScanDirection, count, (count) == 0)
#endif

#if PG_VERSION_NUM >= 180000
#define compat_check_states(target) ((target)->ri_CheckConstraintExprs)
#define compat_check_expression(check, rel) \
	((check)->ccenforced ? expand_generated_columns_in_expr( \
							   stringToNode((check)->ccbin), rel, 1) : \
						   NULL)
#else
#define compat_check_states(target) ((target)->ri_ConstraintExprs)
#define compat_check_expression(check, rel) stringToNode((check)->ccbin)
#endif

#if PG_VERSION_NUM >= 180000
#define compat_is_enforced(constraint) ((constraint)->conenforced)
#define compat_has_period(constraint) ((constraint)->conperiod)
#define compat_without_overlaps(written) ((written)->without_overlaps)

/* Whether a foreign key on or to a partitioned table can be validated later. */
#define COMPAT_PARTITIONED_NOT_VALID true
#define compat_index_beginscan(rel, index, snapshot, nkeys) \
	index_beginscan(rel, index, snapshot, NULL, nkeys, 0)
#else
#define compat_is_enforced(constraint) true
#define compat_has_period(constraint) false
#define compat_without_overlaps(written) false
#define COMPAT_PARTITIONED_NOT_VALID false
#define compat_index_beginscan(rel, index, snapshot, nkeys) \
	index_beginscan(rel, index, snapshot, nkeys, 0)
#endif

#if PG_VERSION_NUM >= 160000
#define compat_eval_plan_qual_init(state, estate) \
	EvalPlanQualInit(state, estate, NULL, NIL, -1, NIL)
#else
#define compat_eval_plan_qual_init(state, estate) \
	EvalPlanQualInit(state, estate, NULL, NIL, -1)
#endif

/* What decides the locks that a statement takes. */
#if PG_VERSION_NUM >= 170000
#define COMPAT_PARTITIONS_SHARE_IDENTITY true
#define COMPAT_ACL_MAINTAIN ACL_MAINTAIN
#else
#define COMPAT_PARTITIONS_SHARE_IDENTITY false
#define COMPAT_ACL_MAINTAIN ACL_NO_RIGHTS
#endif

#if PG_VERSION_NUM >= 180000
#define COMPAT_NOT_NULL_IS_CONSTRAINT true
#define COMPAT_ATTACH_VALIDATES_KEYS true
#define COMPAT_ADD_CONSTRAINT_LOCKS_TREE true
#define compat_find_not_null findNotNullConstraintAttnum
#define compat_alters_enforcement(cmd, constraint) \
	(castNode(ATAlterConstraint, (cmd)->def)->alterEnforceability && \
	 castNode(ATAlterConstraint, (cmd)->def)->is_enforced != \
		 (constraint)->conenforced)
#define compat_alters_inheritance(cmd, constraint) \
	(castNode(ATAlterConstraint, (cmd)->def)->alterInheritability && \
	 castNode(ATAlterConstraint, (cmd)->def)->noinherit != \
		 (constraint)->connoinherit)
#else
#define COMPAT_NOT_NULL_IS_CONSTRAINT false
#define COMPAT_ATTACH_VALIDATES_KEYS false
#define COMPAT_ADD_CONSTRAINT_LOCKS_TREE false
#define compat_find_not_null(relid, attnum) NULL
#define compat_alters_enforcement(cmd, constraint) false
#define compat_alters_inheritance(cmd, constraint) false
#endif

/* An internal index, in the database's tablespace. */
#if PG_VERSION_NUM >= 170000
#define compat_index_create(rel, name, info, columns, collations, classes, \
							options, flags) \
	index_create(rel, name, InvalidOid, InvalidOid, InvalidOid, InvalidOid, \
				 info, columns, (info)->ii_Am, InvalidOid, collations, \
				 classes, NULL, options, NULL, (Datum) 0, flags, 0, true, \
				 true, NULL)
#else
#define compat_index_create(rel, name, info, columns, collations, classes, \
							options, flags) \
	index_create(rel, name, InvalidOid, InvalidOid, InvalidOid, InvalidOid, \
				 info, columns, (info)->ii_Am, InvalidOid, collations, \
				 classes, options, (Datum) 0, flags, 0, true, true, NULL)
#endif

#endif /* SCHEMAEVO_COMPAT_H */
