/*
 * locks_drop.c
 *	  The locks of dropping objects, with all that goes with them.
 *
 * The server first locks each object that would go. If the drop may go ahead,
 * it then locks the table of each one that is part of a table.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/catalog.h"
#include "catalog/dependency.h"
#include "catalog/index.h"
#include "catalog/partition.h"
#include "catalog/pg_attrdef.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_policy.h"
#include "catalog/pg_rewrite.h"
#include "catalog/pg_shdepend.h"
#include "catalog/pg_statistic_ext.h"
#include "catalog/pg_trigger.h"
#include "commands/policy.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "rewrite/rewriteSupport.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "util/catalog_scan.h"
#include "util/compat.h"
#include "catalog/overlay.h"
#include "change/locks_internal.h"

/* A catalog of parts of tables. Each has its OID in the first column. */
typedef struct PartCatalog
{
	Oid classid;
	Oid oid_index;
	size_t table_offset; /* of the table's OID in a row */
	LOCKMODE mode; /* on the table, to drop a part */
} PartCatalog;

static const PartCatalog part_catalogs[] = {
	{AttrDefaultRelationId, AttrDefaultOidIndexId,
	 offsetof(FormData_pg_attrdef, adrelid), AccessExclusiveLock},
	{ConstraintRelationId, ConstraintOidIndexId,
	 offsetof(FormData_pg_constraint, conrelid), AccessExclusiveLock},
	{PolicyRelationId, PolicyOidIndexId, offsetof(FormData_pg_policy, polrelid),
	 AccessExclusiveLock},
	{RewriteRelationId, RewriteOidIndexId,
	 offsetof(FormData_pg_rewrite, ev_class), AccessExclusiveLock},
	{StatisticExtRelationId, StatisticExtOidIndexId,
	 offsetof(FormData_pg_statistic_ext, stxrelid), ShareUpdateExclusiveLock},
	{TriggerRelationId, TriggerOidIndexId,
	 offsetof(FormData_pg_trigger, tgrelid), AccessExclusiveLock},
};

static void
add_table_of_part(LockSet *set, const ObjectAddress *address)
{
	for (size_t i = 0; i < lengthof(part_catalogs); i++)
	{
		const PartCatalog *catalog = &part_catalogs[i];
		List *rows;
		ListCell *cell;

		if (catalog->classid != address->classId)
			continue;
		rows = catalog_scan(catalog->classid, catalog->oid_index, 1,
							address->objectId);
		foreach(cell, rows)
			lockset_add(
				set,
				*(Oid *) ((char *) lfirst_form(cell) + catalog->table_offset),
				catalog->mode);
	}
}

/* For a relation or column that goes, or that would if the drop succeeded. */
static void
add_relation(LockSet *set, const Cascade *cascade, const ObjectAddress *address,
			 bool succeeds)
{
	Form_pg_class rel = locks_class(address->objectId);

	if (rel == NULL || IsToastNamespace(rel->relnamespace))
		return;
	if (locks_is_index(rel))
	{
		Oid table = IndexGetRelation(rel->oid, true);

		if (!cascade_reaches(cascade, RelationRelationId, table, 0))
			lockset_add(set, succeeds ? table : rel->oid, AccessExclusiveLock);
		return;
	}

	if (succeeds && rel->relispartition && address->objectSubId == 0)
	{
		Oid parent = locks_partition_parent(rel->oid);

		lockset_add(set, parent, AccessExclusiveLock);
		lockset_add(set, get_default_partition_oid(parent),
					AccessExclusiveLock);
	}
	lockset_add(set, rel->oid, AccessExclusiveLock);
}

/*
 * List the locks for dropping some ObjectAddresses together. "*dropped" is what
 * the statement has dropped before, or NULL, and gains what goes now.
 */
void
locks_add_drop(LockSet *set, Cascade **dropped, List *roots,
			   DropBehavior behavior)
{
	Cascade *cascade;
	bool succeeds = true;
	int first;
	ListCell *cell;

	if (roots == NIL)
		return;
	if (*dropped == NULL)
		*dropped = cascade_create();
	cascade = *dropped;
	first = list_length(cascade->objects);
	cascade_add(cascade, roots);
	if (cascade->impossible)
		return;

	if (behavior == DROP_RESTRICT)
		for_each_from(cell, cascade->objects, first)
			if (cascade_is_obstacle(cascade, lfirst(cell)))
				succeeds = false;

	for_each_from(cell, cascade->objects, first)
	{
		const ObjectAddress *address =
			&((DoomedObject *) lfirst(cell))->address;

		if (address->classId == RelationRelationId)
			add_relation(set, cascade, address, succeeds);
		else if (succeeds)
			add_table_of_part(set, address);
	}
}

/*
 * The next three functions look up one name of a DROP, list what the server
 * locks on the way, and add the object to "*roots" if there is one. They return
 * false if the statement fails there.
 */
static bool
find_relation(LockSet *set, const DropStmt *stmt, List *names, List **roots)
{
	Form_pg_class rel = locks_find(makeRangeVarFromNameList(names));

	if (rel == NULL)
		return stmt->missing_ok;
	if (rel->relkind == RELKIND_COMPOSITE_TYPE ||
		get_relkind_objtype(rel->relkind) != stmt->removeType ||
		locks_is_off_limits(rel) ||
		!(locks_owns(rel) ||
		  compat_namespace_ownercheck(rel->relnamespace, GetUserId())))
		return false;

	if (locks_is_index(rel))
		locks_add_partitioned(set, IndexGetRelation(rel->oid, true),
							  AccessExclusiveLock);
	lockset_add(set, locks_partition_parent(rel->oid), AccessExclusiveLock);
	lockset_add(set, rel->oid, AccessExclusiveLock);
	*roots = lappend(*roots, cascade_address(RelationRelationId, rel->oid, 0));
	return true;
}

static bool
find_part(LockSet *set, const DropStmt *stmt, List *names, List **roots)
{
	Form_pg_class rel = locks_find_table_of(names);
	const char *name = strVal(llast(names));
	ObjectAddress part;

	if (rel == NULL)
		return stmt->missing_ok;
	if (stmt->removeType == OBJECT_TRIGGER)
		ObjectAddressSet(part, TriggerRelationId,
						 get_trigger_oid(rel->oid, name, true));
	else if (stmt->removeType == OBJECT_RULE)
		ObjectAddressSet(part, RewriteRelationId,
						 get_rewrite_oid(rel->oid, name, true));
	else
		ObjectAddressSet(part, PolicyRelationId,
						 get_relation_policy_oid(rel->oid, name, true));

	if (!OidIsValid(part.objectId))
		return stmt->missing_ok;
	if (!locks_add_as_owner(set, rel, AccessShareLock))
		return false;
	*roots = lappend(*roots, cascade_address(part.classId, part.objectId, 0));
	return true;
}

/* This one raises the server's own error for a name that it would refuse. */
static bool
find_other(const DropStmt *stmt, Node *name, List **roots)
{
	ObjectAddress object = real_catalog.find_to_drop(
		stmt->removeType, name, stmt->missing_ok, GetUserId());

	if (OidIsValid(object.objectId))
		*roots = lappend(*roots,
						 cascade_address(object.classId, object.objectId, 0));
	return true;
}

static bool
are_temporary(List *roots)
{
	ListCell *cell;

	foreach(cell, roots)
	{
		const ObjectAddress *root = lfirst(cell);

		if (root->classId != RelationRelationId ||
			!isTempNamespace(get_rel_namespace(root->objectId)))
			return false;
	}
	return true;
}

/* Lists the locks of a DropStmt. */
void
locks_drop(LockSet *set, Node *statement)
{
	DropStmt *stmt = castNode(DropStmt, statement);
	ObjectType type = stmt->removeType;
	Cascade *dropped = NULL;
	List *roots = NIL;
	ListCell *cell;

	if (stmt->concurrent)
		return;
	foreach(cell, stmt->objects)
	{
		bool goes_on;

		if (locks_names_relation(type))
			goes_on = find_relation(set, stmt, lfirst(cell), &roots);
		else if (locks_names_part(type))
			goes_on = find_part(set, stmt, lfirst(cell), &roots);
		else
			goes_on = find_other(stmt, lfirst(cell), &roots);
		if (!goes_on)
			return;
	}

	/* Applications drop these all day, and no other session uses their parts.
	 */
	if (stmt->behavior == DROP_CASCADE || !are_temporary(roots))
		locks_add_drop(set, &dropped, roots, stmt->behavior);
}

/*
 * The OIDs of the roles in a list of RoleSpecs, or NIL unless the user has the
 * rights of them all.
 */
List *
locks_find_own_roles(List *names)
{
	List *roles = NIL;
	ListCell *cell;

	foreach(cell, names)
	{
		Oid role = locks_find_role(lfirst(cell));

		if (!OidIsValid(role) || !has_privs_of_role(GetUserId(), role))
			return NIL;
		roles = lappend_oid(roles, role);
	}
	return roles;
}

/* The ObjectAddresses of what depends on some roles in this database. */
List *
locks_role_dependents(List *roles, SharedDependencyType type)
{
	List *objects = NIL;
	ListCell *role;

	foreach(role, roles)
	{
		List *rows = catalog_scan(SharedDependRelationId, InvalidOid,
								  Anum_pg_shdepend_refobjid, lfirst_oid(role));
		ListCell *cell;

		foreach(cell, rows)
		{
			Form_pg_shdepend row = lfirst_form(cell);

			if (row->refclassid == AuthIdRelationId &&
				row->dbid == MyDatabaseId && row->deptype == (char) type)
				objects = lappend(objects,
								  cascade_address(row->classid, row->objid, 0));
		}
	}
	return objects;
}

/* Whether a policy applies to no roles but these. */
static bool
is_only_for(Oid policy, List *roles)
{
	List *rows = catalog_scan(PolicyRelationId, PolicyOidIndexId,
							  Anum_pg_policy_oid, policy);
	Relation catalog;
	ArrayType *named;
	bool isnull;

	if (rows == NIL)
		return false;
	catalog = table_open(PolicyRelationId, AccessShareLock);
	named =
		DatumGetArrayTypeP(heap_getattr(linitial(rows), Anum_pg_policy_polroles,
										RelationGetDescr(catalog), &isnull));
	table_close(catalog, AccessShareLock);

	for (int i = 0; i < ARR_DIMS(named)[0]; i++)
		if (!list_member_oid(roles, ((Oid *) ARR_DATA_PTR(named))[i]))
			return false;
	return true;
}

/* Lists the locks of a DropOwnedStmt. A policy goes with its last role. */
void
locks_drop_owned(LockSet *set, Node *statement)
{
	DropOwnedStmt *stmt = castNode(DropOwnedStmt, statement);
	List *roles = locks_find_own_roles(stmt->roles);
	List *roots = locks_role_dependents(roles, SHARED_DEPENDENCY_OWNER);
	List *policies = locks_role_dependents(roles, SHARED_DEPENDENCY_POLICY);
	Cascade *dropped = NULL;
	ListCell *cell;

	foreach(cell, policies)
		if (is_only_for(((ObjectAddress *) lfirst(cell))->objectId, roles))
			roots = lappend(roots, lfirst(cell));
	locks_add_drop(set, &dropped, roots, stmt->behavior);
}
