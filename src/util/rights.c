/*
 * rights.c
 *	  Who is an admin, of which tables, and who is a viewer.
 *
 * Each right is the USAGE privilege on a marker type. sql/tables/util.sql says
 * why.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_type.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "util/compat.h"
#include "util/names.h"
#include "util/rights.h"
#include "util/role.h"
#include "util/scope.h"
#include "util/store.h"

/* The attribute numbers of schemaevo._admin_scope. */
enum
{
	GRANT_ROLE_ID = 1,
	GRANT_SCOPE
};

PG_FUNCTION_INFO_V1(schemaevo_is_admin);
PG_FUNCTION_INFO_V1(schemaevo_is_admin_of);
PG_FUNCTION_INFO_V1(schemaevo_is_viewer);
PG_FUNCTION_INFO_V1(schemaevo_may_see);

/* A marker is missing until the extension has been updated to have it. */
static Oid
find_marker(const char *name)
{
	return GetSysCacheOid2(TYPENAMENSP, Anum_pg_type_oid, CStringGetDatum(name),
						   ObjectIdGetDatum(store_namespace()));
}

static bool
has_marker(Oid role, const char *name)
{
	Oid marker;

	if (superuser_arg(role))
		return true;
	marker = find_marker(name);
	return OidIsValid(marker) &&
		   compat_type_aclcheck(marker, role, ACL_USAGE) == ACLCHECK_OK;
}

/* Whether a role is an admin of everything. */
bool
rights_is_admin(Oid role)
{
	return has_marker(role, "_admin");
}

/* Whether it is that, or the admin of some scope. */
bool
rights_is_any_admin(Oid role)
{
	return rights_is_admin(role) || has_marker(role, "_scoped_admin");
}

static bool
is_viewer(Oid role)
{
	return rights_is_admin(role) || has_marker(role, "_viewer");
}

/* Whether it may have the gate's verdicts on other roles' statements. */
bool
rights_may_ask(Oid role)
{
	return rights_is_any_admin(role) || is_viewer(role);
}

/* DROP OWNED takes the privilege away, and leaves the rows. */
static bool
was_granted_scopes(Oid role)
{
	HeapTuple tuple = SearchSysCache1(
		TYPEOID, ObjectIdGetDatum(find_marker("_scoped_admin")));
	bool found = false;
	bool isnull;
	Datum stored;

	if (!HeapTupleIsValid(tuple))
		return false;
	stored = SysCacheGetAttr(TYPEOID, tuple, Anum_pg_type_typacl, &isnull);
	if (!isnull)
	{
		Acl *acl = DatumGetAclP(stored);

		for (int i = 0; i < ACL_NUM(acl); i++)
			found |= ACL_DAT(acl)[i].ai_grantee == role;
	}
	ReleaseSysCache(tuple);
	return found;
}

/*
 * Like any privilege, a grant counts as last committed, whatever the snapshot.
 */
static bool
has_scope_over(Oid role, const Scope *wanted)
{
	Relation rel = table_open(store_relid("_admin_scope"), AccessShareLock);
	TupleDesc desc = RelationGetDescr(rel);
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	SysScanDesc scan =
		systable_beginscan(rel, InvalidOid, false, snapshot, 0, NULL);
	bool found = false;
	HeapTuple tuple;

	while (!found && HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		bool isnull;
		Oid grantee =
			DatumGetObjectId(heap_getattr(tuple, GRANT_ROLE_ID, desc, &isnull));

		found = !isnull && has_privs_of_role(role, grantee) &&
				was_granted_scopes(grantee) &&
				scope_matches(scope_parse(TextDatumGetCString(heap_getattr(
								  tuple, GRANT_SCOPE, desc, &isnull))),
							  wanted);
	}
	systable_endscan(scan);
	UnregisterSnapshot(snapshot);
	table_close(rel, AccessShareLock);
	return found;
}

/*
 * Whether a role is an admin of a table, given its stored name, or of all that
 * a scope can match. A name in the vault says nothing of whose the table was.
 */
bool
rights_cover(Oid role, const char *scope)
{
	Scope *wanted;

	if (rights_is_admin(role))
		return true;
	if (scope == NULL || !rights_is_any_admin(role) ||
		strncmp(scope, SCHEMAEVO_VAULT ".", strlen(SCHEMAEVO_VAULT ".")) == 0)
		return false;
	wanted = scope_try_parse(scope);
	return wanted != NULL && has_scope_over(role, wanted);
}

static char *
text_argument(FunctionCallInfo fcinfo, int n)
{
	return PG_ARGISNULL(n) ? NULL : text_to_cstring(PG_GETARG_TEXT_PP(n));
}

/* is_admin() */
Datum
schemaevo_is_admin(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(rights_is_admin(role_caller()));
}

/* is_admin(scope) */
Datum
schemaevo_is_admin_of(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(rights_cover(role_caller(), text_argument(fcinfo, 0)));
}

/* is_viewer() */
Datum
schemaevo_is_viewer(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(is_viewer(role_caller()));
}

/* may_see(table_name, role_name) */
Datum
schemaevo_may_see(PG_FUNCTION_ARGS)
{
	Oid caller = role_caller();
	char *table = text_argument(fcinfo, 0);
	Oid relid;
	Oid role = InvalidOid;

	if (rights_cover(caller, table))
		PG_RETURN_BOOL(true);
	relid = table ? names_find_relation(table) : InvalidOid;
	if (OidIsValid(relid))
		PG_RETURN_BOOL(compat_class_ownercheck(relid, caller));
	if (!PG_ARGISNULL(1))
		role = get_role_oid(text_argument(fcinfo, 1), true);
	PG_RETURN_BOOL(OidIsValid(role) && has_privs_of_role(caller, role));
}
