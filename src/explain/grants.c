/*
 * grants.c
 *	  Follows what a script does to roles and privileges.
 *
 * Those that bear on who can read a retired column are simulated. A role's
 * search path also skips the schemas that it may not use. That is not
 * simulated, so a name that is looked up past such a schema is uncertain.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "catalog/pg_namespace.h"
#include "miscadmin.h"

#include "util/compat.h"
#include "catalog/privileges.h"
#include "explain/simulate.h"
#include "explain/uncertain.h"

typedef struct SchemaGrant
{
	Oid namespace;
	const GrantStmt *stmt;
	int line;
} SchemaGrant;

/* One step in the history of an object's privileges. */
typedef struct AclEdit
{
	Oid role;
	const GrantStmt *stmt; /* or NULL if the role becomes the owner */
	const Privilege *privilege;
	int transaction;
} AclEdit;

typedef struct NewRole
{
	const char *name;
	Oid oid;
} NewRole;

/* The overlay's find_role(). */
Oid
sketch_find_role(const RoleSpec *spec)
{
	ListCell *cell;

	if (spec->roletype == ROLESPEC_CURRENT_ROLE ||
		spec->roletype == ROLESPEC_CURRENT_USER)
		return sketch->role;
	foreach(cell, spec->roletype == ROLESPEC_CSTRING ? sketch->new_roles : NIL)
		if (strcmp(((NewRole *) lfirst(cell))->name, spec->rolename) == 0)
			return ((NewRole *) lfirst(cell))->oid;
	return real_catalog.find_role(spec);
}

/* Simulates a CreateRoleStmt. The role starts with what PUBLIC has. */
void
simulate_create_role(Node *statement)
{
	CreateRoleStmt *stmt = castNode(CreateRoleStmt, statement);
	NewRole *role = palloc(sizeof(NewRole));
	ListCell *cell;

	*role = (NewRole){stmt->role, sketch_new_oid()};
	sketch->new_roles = lappend(sketch->new_roles, role);
	foreach(cell, stmt->options)
		if (strcmp(lfirst_node(DefElem, cell)->defname, "addroleto") == 0)
			sketch_note_line(&sketch->changed_membership);
}

/* A GrantRoleStmt is not simulated, and puts a role's rights in doubt. */
void
simulate_grant_role(Node *statement)
{
	sketch_note_line(&sketch->changed_membership);
}

static void
note_edit(Oid classid, Oid oid, const RoleSpec *spec, const GrantStmt *stmt,
		  const Privilege *privilege)
{
	Oid role = sketch_find_role(spec);
	SketchObject *object;
	AclEdit *edit;

	if (!OidIsValid(oid) ||
		(!OidIsValid(role) && spec->roletype != ROLESPEC_PUBLIC))
		return;
	edit = palloc(sizeof(AclEdit));
	*edit = (AclEdit){role, stmt, privilege, sketch->transaction};
	object = sketch_object(classid, oid, true);
	object->grants = lappend(object->grants, edit);
}

/* Gives a relation or schema a new owner, as far as its privileges go. */
void
simulate_new_owner(Oid classid, Oid oid, const RoleSpec *spec)
{
	note_edit(classid, oid, spec, NULL, NULL);
}

/* Simulates an AlterOwnerStmt. */
void
simulate_alter_owner(Node *statement)
{
	AlterOwnerStmt *stmt = castNode(AlterOwnerStmt, statement);

	if (stmt->objectType == OBJECT_SCHEMA)
		simulate_new_owner(NamespaceRelationId,
						   sketch_find_schema(strVal(stmt->object)),
						   stmt->newowner);
}

static void
note_grant(Oid classid, Oid oid, const GrantStmt *stmt, List *privileges)
{
	ListCell *grantee;
	ListCell *privilege;

	foreach(grantee, stmt->grantees)
		foreach(privilege, privileges)
			note_edit(classid, oid, lfirst(grantee), stmt, lfirst(privilege));
}

static void
note_schema_grant(Oid namespace, const GrantStmt *stmt, List *privileges)
{
	SchemaGrant *grant = palloc(sizeof(SchemaGrant));

	*grant = (SchemaGrant){namespace, stmt, uncertain_line()};
	sketch->schema_grants = lappend(sketch->schema_grants, grant);
	note_grant(NamespaceRelationId, namespace, stmt, privileges);
}

/* Simulates a GrantStmt. */
void
simulate_grant(Node *statement)
{
	GrantStmt *stmt = castNode(GrantStmt, statement);
	List *privileges = privileges_named(stmt);
	ListCell *cell;
	ListCell *next;

	foreach(cell, privileges != NIL ? stmt->objects : NIL)
		if (stmt->objtype == OBJECT_SCHEMA)
			note_schema_grant(sketch_find_schema(strVal(lfirst(cell))), stmt,
							  privileges);
		else if (stmt->targtype != ACL_TARGET_ALL_IN_SCHEMA)
			note_grant(RelationRelationId, sketch_find_table(lfirst(cell)),
					   stmt, privileges);
		else
			foreach(next, table_list_in_schema(
							  sketch_find_schema(strVal(lfirst(cell)))))
				note_grant(RelationRelationId, ((Table *) lfirst(next))->relid,
						   stmt, privileges);
}

/* A REVOKE on a whole table applies to each of its columns too. */
static bool
applies_to(const AclEdit *edit, const char *column)
{
	if (edit->privilege->column == NULL)
		return column == NULL || !edit->stmt->is_grant;
	return column != NULL && strcmp(edit->privilege->column, column) == 0;
}

/* The grantor is taken to be the owner. */
static Acl *
apply_grant(const Acl *acl, const AclEdit *edit, Oid owner)
{
	const GrantStmt *stmt = edit->stmt;
	AclMode mode = edit->privilege->mode;
	AclItem item = {.ai_grantee = edit->role, .ai_grantor = owner};

	ACLITEM_SET_PRIVS_GOPTIONS(
		item, stmt->is_grant || !stmt->grant_option ? mode : ACL_NO_RIGHTS,
		edit->role != ACL_ID_PUBLIC && (!stmt->is_grant || stmt->grant_option) ?
			mode :
			ACL_NO_RIGHTS);
	return aclupdate(acl, &item,
					 stmt->is_grant ? ACL_MODECHG_ADD : ACL_MODECHG_DEL, owner,
					 DROP_CASCADE);
}

/* What an object that the script makes starts with. */
static Acl *
first_acl(Oid classid, Oid oid, Oid owner)
{
	SketchTable *table =
		classid == RelationRelationId ? sketch_table(oid) : NULL;
	ObjectType type = table ? OBJECT_TABLE : OBJECT_SCHEMA;
	Acl *acl = get_user_default_acl(
		type, owner, table ? table->table.namespace : InvalidOid);

	return acl ? acl : acldefault(type, owner);
}

/* An ACL as the script's transactions up to one have left it. */
static Acl *
acl_after(int transaction, Oid classid, Oid oid, const char *column, Oid *owner)
{
	SketchObject *object = sketch_object(classid, oid, false);
	Acl *acl = real_catalog.acl(classid, oid, column, owner);
	ListCell *cell;

	uncertain_doubt_verdict(sketch->changed_membership);
	if (!OidIsValid(*owner))
	{
		*owner = sketch->role;
		if (column == NULL)
			acl = first_acl(classid, oid, *owner);
	}
	foreach(cell, object ? object->grants : NIL)
	{
		AclEdit *edit = lfirst(cell);

		if (edit->transaction > transaction)
			break;
		if (edit->stmt == NULL)
		{
			acl = aclnewowner(acl, *owner, edit->role);
			*owner = edit->role;
		}
		else if (applies_to(edit, column))
			acl = apply_grant(acl, edit, *owner);
	}
	return acl;
}

/* The overlay's acl(). */
Acl *
sketch_acl(Oid classid, Oid oid, const char *column, Oid *owner)
{
	return acl_after(sketch->transaction, classid, oid, column, owner);
}

/* The overlay's committed_acl(). */
Acl *
sketch_committed_acl(Oid classid, Oid oid, const char *column, Oid *owner)
{
	SketchTable *table =
		classid == RelationRelationId ? sketch_table(oid) : NULL;

	if (!sketch->has_committed || (table != NULL && table->is_new))
		return real_catalog.committed_acl(classid, oid, column, owner);
	return acl_after(sketch->transaction - 1, classid, oid, column, owner);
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

	if (sketch->is_survey && role == sketch->role)
		return true;
	foreach(cell, sketch->schema_grants)
	{
		SchemaGrant *grant = lfirst(cell);

		if (grant->namespace == namespace && grant->stmt->is_grant != may &&
			!superuser_arg(role) && may_reach(grant->stmt, role))
			uncertain_rely_on(grant->line);
	}
	return may;
}
