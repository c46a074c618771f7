/*
 * grants.c
 *	  Notices a GRANT or REVOKE that may change what the search path means.
 *
 * A role's search path skips the schemas that it may not use. Privileges are
 * not simulated, so a name that is looked up past such a schema is uncertain.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "util/compat.h"
#include "explain/simulate.h"
#include "explain/uncertain.h"

typedef struct SchemaGrant
{
	Oid namespace;
	const GrantStmt *stmt;
	int line;
} SchemaGrant;

/* An empty list of privileges means ALL. */
static bool
includes_usage(List *privileges)
{
	ListCell *cell;

	foreach(cell, privileges)
	{
		const char *name = lfirst_node(AccessPriv, cell)->priv_name;

		if (name == NULL || strcmp(name, "usage") == 0)
			return true;
	}
	return privileges == NIL;
}

/* Simulates a GrantStmt. */
void
simulate_grant(Node *statement)
{
	GrantStmt *stmt = castNode(GrantStmt, statement);
	ListCell *cell;

	if (stmt->objtype != OBJECT_SCHEMA || !includes_usage(stmt->privileges))
		return;
	foreach(cell, stmt->objects)
	{
		SchemaGrant *grant = palloc(sizeof(SchemaGrant));

		grant->namespace = sketch_find_schema(strVal(lfirst(cell)));
		grant->stmt = copyObject(stmt);
		grant->line = uncertain_line();
		sketch->schema_grants = lappend(sketch->schema_grants, grant);
	}
}

/* PUBLIC, CURRENT_USER and a role that the script creates may be anyone. */
static bool
may_reach(const GrantStmt *stmt, Oid role)
{
	ListCell *cell;

	foreach(cell, stmt->grantees)
	{
		RoleSpec *spec = lfirst_node(RoleSpec, cell);
		Oid grantee = spec->roletype == ROLESPEC_CSTRING ?
						  get_role_oid(spec->rolename, true) :
						  InvalidOid;

		if (!OidIsValid(grantee) || has_privs_of_role(role, grantee))
			return true;
	}
	return false;
}

/*
 * Whether a role may use a schema, according to the catalog. If the script may
 * have changed the answer, the current statement becomes uncertain.
 */
bool
sketch_may_use_schema(Oid namespace, Oid role)
{
	bool may =
		compat_namespace_aclcheck(namespace, role, ACL_USAGE) == ACLCHECK_OK;
	ListCell *cell;

	foreach(cell, sketch->schema_grants)
	{
		SchemaGrant *grant = lfirst(cell);

		if (grant->namespace == namespace && grant->stmt->is_grant != may &&
			!superuser_arg(role) && may_reach(grant->stmt, role))
			uncertain_rely_on(grant->line);
	}
	return may;
}
