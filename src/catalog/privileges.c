/*
 * privileges.c
 *	  What roles may do with relations, columns and schemas.
 *
 * The server's own checks can't be used, since they know nothing of an overlay.
 * A role of ACL_ID_PUBLIC stands for one that has only what PUBLIC has.
 *
 * A role keeps a privilege until the REVOKE commits, as it does in all other
 * sessions. So a script that revokes everything and grants it again gives
 * nobody anything new.
 */
#include "postgres.h"

#include "catalog/pg_attribute.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_class.h"
#include "catalog/pg_namespace.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/syscache.h"

#include "util/catalog_scan.h"
#include "catalog/overlay.h"
#include "catalog/privileges.h"

static Acl *
acl_in(int cache, HeapTuple tuple, AttrNumber field)
{
	bool isnull;
	Datum value = SysCacheGetAttr(cache, tuple, field, &isnull);

	return isnull ? NULL : DatumGetAclPCopy(value);
}

/* Releases the tuple, which may be invalid. */
static Acl *
acl_from(int cache, HeapTuple tuple, AttrNumber field)
{
	Acl *acl;

	if (!HeapTupleIsValid(tuple))
		return NULL;
	acl = acl_in(cache, tuple, field);
	ReleaseSysCache(tuple);
	return acl;
}

static Acl *
default_acl(Oid classid, const char *column, Oid owner)
{
	if (column != NULL || !OidIsValid(owner))
		return make_empty_acl();
	return acldefault(
		classid == NamespaceRelationId ? OBJECT_SCHEMA : OBJECT_TABLE, owner);
}

/* The overlay's acl(), for the server's own catalog. */
Acl *
privileges_read(Oid classid, Oid oid, const char *column, Oid *owner)
{
	bool is_schema = classid == NamespaceRelationId;
	int cache = is_schema ? NAMESPACEOID : RELOID;
	Acl *acl;

	*owner = GetSysCacheOid1(
		cache, is_schema ? Anum_pg_namespace_nspowner : Anum_pg_class_relowner,
		ObjectIdGetDatum(oid));
	if (column != NULL)
		acl = acl_from(ATTNAME, SearchSysCacheAttName(oid, column),
					   Anum_pg_attribute_attacl);
	else
		acl = acl_from(cache, SearchSysCache1(cache, ObjectIdGetDatum(oid)),
					   is_schema ? Anum_pg_namespace_nspacl :
								   Anum_pg_class_relacl);
	return acl ? acl : default_acl(classid, column, *owner);
}

static Acl *
committed_column_acl(Oid relid, const char *column)
{
	List *rows =
		catalog_scan_committed(AttributeRelationId, AttributeRelidNumIndexId,
							   Anum_pg_attribute_attrelid, relid);
	ListCell *cell;

	foreach(cell, rows)
		if (strcmp(NameStr(((Form_pg_attribute) lfirst_form(cell))->attname),
				   column) == 0)
			return acl_in(ATTNAME, lfirst(cell), Anum_pg_attribute_attacl);
	return NULL;
}

/* The overlay's committed_acl(), likewise. */
Acl *
privileges_read_committed(Oid classid, Oid oid, const char *column, Oid *owner)
{
	bool is_schema = classid == NamespaceRelationId;
	List *rows = catalog_scan_committed(classid, get_object_oid_index(classid),
										get_object_attnum_oid(classid), oid);
	void *form = rows != NIL ? lfirst_form(list_head(rows)) : NULL;
	Acl *acl;

	*owner = InvalidOid;
	if (form == NULL)
		return make_empty_acl();
	*owner = is_schema ? ((Form_pg_namespace) form)->nspowner :
						 ((Form_pg_class) form)->relowner;
	if (column != NULL)
		acl = committed_column_acl(oid, column);
	else if (is_schema)
		acl = acl_in(NAMESPACEOID, linitial(rows), Anum_pg_namespace_nspacl);
	else
		acl = acl_in(RELOID, linitial(rows), Anum_pg_class_relacl);
	return acl ? acl : default_acl(classid, column, *owner);
}

/* The overlay's find_role(), likewise. */
Oid
privileges_find_role(const RoleSpec *spec)
{
	return spec->roletype == ROLESPEC_PUBLIC ? InvalidOid :
											   get_rolespec_oid(spec, true);
}

static List *
add_privilege(List *privileges, AclMode mode, char *column)
{
	Privilege *privilege = palloc(sizeof(Privilege));

	*privilege = (Privilege){mode, column};
	return lappend(privileges, privilege);
}

/* ALL has no name. */
static bool
covers(const AccessPriv *written, const char *name)
{
	return written->priv_name == NULL || strcmp(written->priv_name, name) == 0;
}

/* The Privileges that a statement grants or revokes. */
List *
privileges_named(const GrantStmt *stmt)
{
	List *written =
		stmt->privileges ? stmt->privileges : list_make1(makeNode(AccessPriv));
	List *found = NIL;
	ListCell *cell;

	foreach(cell, written)
	{
		AccessPriv *one = lfirst(cell);
		ListCell *next;

		if (stmt->objtype == OBJECT_SCHEMA && covers(one, "usage"))
			found = add_privilege(found, ACL_USAGE, NULL);
		if (stmt->objtype != OBJECT_TABLE)
			continue;
		if (one->cols == NIL && covers(one, "select"))
			found = add_privilege(found, ACL_SELECT, NULL);
		if (one->cols == NIL && covers(one, "trigger"))
			found = add_privilege(found, ACL_TRIGGER, NULL);
		foreach(next, covers(one, "select") ? one->cols : NIL)
			found = add_privilege(found, ACL_SELECT, strVal(lfirst(next)));
	}
	return found;
}

/* The OIDs of a role, and of all others that get what it is granted. */
List *
privileges_heirs(Oid role)
{
	List *rows = catalog_scan_all(AuthIdRelationId);
	List *heirs = list_make1_oid(role);
	ListCell *cell;

	foreach(cell, rows)
	{
		Form_pg_authid other = lfirst_form(cell);

		if (other->oid != role &&
			(role == ACL_ID_PUBLIC || has_privs_of_role(other->oid, role)))
			heirs = lappend_oid(heirs, other->oid);
	}
	return heirs;
}

/* Adds to a list the OIDs of the roles that an ACL lets read. It may be NULL.
 */
List *
privileges_add_readers(List *roles, const Acl *acl)
{
	for (int i = 0; acl != NULL && i < ACL_NUM(acl); i++)
		if (ACLITEM_GET_PRIVS(ACL_DAT(acl)[i]) & (ACL_SELECT | ACL_TRIGGER))
			roles = list_append_unique_oid(roles, ACL_DAT(acl)[i].ai_grantee);
	return roles;
}

/* The OIDs of the roles that have been let read any part of a relation. */
List *
privileges_readers(const Table *relation)
{
	List *parts = lcons(NULL, table_columns(relation));
	List *roles = NIL;
	ListCell *cell;

	foreach(cell, parts)
	{
		char *column = lfirst(cell) ? ((Column *) lfirst(cell))->name : NULL;
		Oid owner;

		roles = privileges_add_readers(
			roles, current_catalog->acl(RelationRelationId, relation->relid,
										column, &owner));
		roles = privileges_add_readers(
			roles, current_catalog->committed_acl(
					   RelationRelationId, relation->relid, column, &owner));
	}
	return roles;
}

static bool
holds(Oid role, Oid classid, Oid oid, const char *column, AclMode mode)
{
	Oid owner;
	Acl *acl;

	if (superuser_arg(role) || ((mode & (ACL_SELECT | ACL_USAGE)) != 0 &&
								has_privs_of_role(role, ROLE_PG_READ_ALL_DATA)))
		return true;
	acl = current_catalog->acl(classid, oid, column, &owner);
	if (aclmask(acl, role, owner, mode, ACLMASK_ANY) != 0)
		return true;
	acl = current_catalog->committed_acl(classid, oid, column, &owner);
	return aclmask(acl, role, owner, mode, ACLMASK_ANY) != 0;
}

/* Whether a role has any of some privileges or grant options on a schema. */
bool
privileges_on_schema(Oid role, Oid namespace, AclMode mode)
{
	return holds(role, NamespaceRelationId, namespace, NULL, mode);
}

/* The same on a whole relation, or else on a column if one is given. */
bool
privileges_on_relation(Oid role, const Table *relation, const char *column,
					   AclMode mode)
{
	return holds(role, RelationRelationId, relation->relid, NULL, mode) ||
		   (column != NULL &&
			holds(role, RelationRelationId, relation->relid, column, mode));
}

/* Whether row security may hide rows from a role that can't turn it off. */
bool
privileges_limit_rows(Oid role, const Table *table)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(table->relid));
	bool is_enabled;

	if (!HeapTupleIsValid(tuple))
		return false;
	is_enabled = ((Form_pg_class) GETSTRUCT(tuple))->relrowsecurity;
	ReleaseSysCache(tuple);
	return is_enabled && !has_bypassrls_privilege(role) &&
		   !has_privs_of_role(role, table->owner);
}
