/*
 * locks_object.c
 *	  The locks for changing an object's name, schema, owner, comment or
 *	  extension, and for checking a domain's values.
 */
#include "postgres.h"

#include "catalog/pg_depend.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "util/catalog_scan.h"
#include "util/compat.h"
#include "change/locks_internal.h"

/* The relation behind a composite type that the user owns, or NULL. */
static Form_pg_class
find_own_composite(Node *names)
{
	Form_pg_class rel =
		locks_class(locks_composite(locks_find_type(castNode(List, names))));

	return rel != NULL && locks_owns(rel) ? rel : NULL;
}

/* ALTER INDEX and ALTER TABLE can each rename the other's kind. */
static void
rename_relation(LockSet *set, const RenameStmt *stmt)
{
	bool says_index = stmt->renameType == OBJECT_INDEX;
	Form_pg_class rel = locks_find_to_alter(
		stmt->relation, says_index ? OBJECT_TABLE : stmt->renameType);

	if (rel == NULL || compat_namespace_aclcheck(rel->relnamespace, GetUserId(),
												 ACL_CREATE) != ACLCHECK_OK)
		return;
	lockset_add(set, rel->oid,
				says_index && locks_is_index(rel) ? ShareUpdateExclusiveLock :
													AccessExclusiveLock);
}

/* Whether the rename of a column or other part is made in the children too. */
static bool
rename_recurses(const RenameStmt *stmt, Form_pg_class rel)
{
	ObjectType type = stmt->renameType;
	Form_pg_constraint constraint;

	if (type == OBJECT_TRIGGER)
		return rel->relkind == RELKIND_PARTITIONED_TABLE;
	if (!rel->relhassubclass || !stmt->relation->inh)
		return false;
	if (type != OBJECT_TABCONSTRAINT)
		return type == OBJECT_COLUMN || type == OBJECT_ATTRIBUTE;

	constraint = locks_constraint(rel->oid, stmt->subname);
	return constraint != NULL && !constraint->connoinherit &&
		   (constraint->contype == CONSTRAINT_CHECK ||
			compat_is_not_null(constraint->contype));
}

static void
rename_part(LockSet *set, const RenameStmt *stmt)
{
	Form_pg_class rel = locks_find_owned(stmt->relation);
	List *typed;
	ListCell *cell;

	if (rel == NULL)
		return;
	if (rename_recurses(stmt, rel))
		lockset_add_tree(set, rel->oid, AccessExclusiveLock);
	else
		lockset_add(set, rel->oid, AccessExclusiveLock);

	if (rel->relkind != RELKIND_COMPOSITE_TYPE ||
		stmt->behavior != DROP_CASCADE)
		return;
	typed = locks_typed_tables(rel);
	foreach(cell, typed)
		lockset_add_tree(set, ((Form_pg_class) lfirst(cell))->oid,
						 AccessExclusiveLock);
}

/* Lists the locks of a RenameStmt. */
void
locks_rename(LockSet *set, Node *statement)
{
	RenameStmt *stmt = castNode(RenameStmt, statement);

	if (locks_names_relation(stmt->renameType))
		rename_relation(set, stmt);
	else if (stmt->relation != NULL)
		rename_part(set, stmt);
	else if (stmt->renameType == OBJECT_TYPE)
	{
		Form_pg_class rel = find_own_composite(stmt->object);

		if (rel != NULL)
			lockset_add(set, rel->oid, AccessExclusiveLock);
	}
}

/* A relation's sequences follow it to a new schema or owner. */
static void
add_with_sequences(LockSet *set, Oid relid)
{
	lockset_add(set, relid, AccessExclusiveLock);
	lockset_add_all(set, getOwnedSequences(relid), AccessExclusiveLock);
}

/* The pg_extension row of an extension that the user owns, or NULL. */
static Form_pg_extension
find_own_extension(const char *name)
{
	List *rows =
		catalog_scan(ExtensionRelationId, ExtensionOidIndexId,
					 Anum_pg_extension_oid, get_extension_oid(name, true));
	Form_pg_extension extension = rows ? lfirst_form(list_head(rows)) : NULL;

	if (extension == NULL ||
		!has_privs_of_role(GetUserId(), extension->extowner))
		return NULL;
	return extension;
}

static void
move_extension(LockSet *set, const char *name, const char *schema)
{
	Form_pg_extension extension = find_own_extension(name);
	List *rows;
	ListCell *cell;

	if (extension == NULL || !extension->extrelocatable ||
		extension->extnamespace == get_namespace_oid(schema, true))
		return;
	rows = cascade_dependents(ExtensionRelationId, extension->oid, 0);
	foreach(cell, rows)
	{
		Form_pg_depend row = lfirst(cell);

		if (row->classid == RelationRelationId &&
			row->deptype == DEPENDENCY_EXTENSION)
			add_with_sequences(set, row->objid);
	}
}

/* Lists the locks of an AlterObjectSchemaStmt. */
void
locks_set_schema(LockSet *set, Node *statement)
{
	AlterObjectSchemaStmt *stmt = castNode(AlterObjectSchemaStmt, statement);

	if (stmt->objectType == OBJECT_EXTENSION)
		move_extension(set, strVal(stmt->object), stmt->newschema);
	else if (stmt->relation != NULL)
	{
		Form_pg_class rel =
			locks_find_to_alter(stmt->relation, stmt->objectType);

		if (rel != NULL && !locks_is_index(rel))
			add_with_sequences(set, rel->oid);
	}
}

/* Lists the locks of an AlterOwnerStmt. Relations have ALTER TABLE for that. */
void
locks_alter_owner(LockSet *set, Node *statement)
{
	AlterOwnerStmt *stmt = castNode(AlterOwnerStmt, statement);
	Form_pg_class rel = stmt->objectType == OBJECT_TYPE ?
							find_own_composite(stmt->object) :
							NULL;

	if (rel != NULL && rel->relowner != locks_find_role(stmt->newowner))
		lockset_add(set, rel->oid, AccessExclusiveLock);
}

/* Lists the locks of a ReassignOwnedStmt. */
void
locks_reassign_owned(LockSet *set, Node *statement)
{
	ReassignOwnedStmt *stmt = castNode(ReassignOwnedStmt, statement);
	List *owned;
	ListCell *cell;

	if (locks_find_own_roles(list_make1(stmt->newrole)) == NIL)
		return;
	owned = locks_role_dependents(locks_find_own_roles(stmt->roles),
								  SHARED_DEPENDENCY_OWNER);
	foreach(cell, owned)
	{
		ObjectAddress *object = lfirst(cell);

		if (object->classId == RelationRelationId)
			lockset_add(set, object->objectId, AccessExclusiveLock);
		else if (object->classId == TypeRelationId)
			lockset_add(set, locks_composite(object->objectId),
						AccessExclusiveLock);
	}
}

/*
 * For a statement that finds an object with get_object_address(), and then
 * checks who owns it. That takes the caller's mode on a relation or column.
 */
static void
add_object(LockSet *set, ObjectType type, Node *names, LOCKMODE mode)
{
	if (locks_names_relation(type))
		(void) locks_add_as_owner(
			set, locks_find(makeRangeVarFromNameList(castNode(List, names))),
			mode);
	else if (type == OBJECT_COLUMN || locks_names_part(type))
		(void) locks_add_as_owner(
			set, locks_find_table_of(castNode(List, names)),
			type == OBJECT_COLUMN ? mode : AccessShareLock);
}

/* Lists the locks of a CommentStmt. */
void
locks_comment(LockSet *set, Node *statement)
{
	CommentStmt *stmt = castNode(CommentStmt, statement);

	add_object(set, stmt->objtype, stmt->object, ShareUpdateExclusiveLock);
}

/* Lists the locks of a SecLabelStmt, assuming that its provider is loaded. */
void
locks_security_label(LockSet *set, Node *statement)
{
	SecLabelStmt *stmt = castNode(SecLabelStmt, statement);

	add_object(set, stmt->objtype, stmt->object, ShareUpdateExclusiveLock);
}

/* Lists the locks of an AlterExtensionContentsStmt. */
void
locks_extension_member(LockSet *set, Node *statement)
{
	AlterExtensionContentsStmt *stmt =
		castNode(AlterExtensionContentsStmt, statement);

	if (find_own_extension(stmt->extname) != NULL)
		add_object(set, stmt->objtype, stmt->object, ShareUpdateExclusiveLock);
}

/* Lists the locks of an AlterObjectDependsStmt. */
void
locks_depends(LockSet *set, Node *statement)
{
	AlterObjectDependsStmt *stmt = castNode(AlterObjectDependsStmt, statement);

	if (stmt->relation != NULL)
		(void) locks_add_as_owner(set, locks_find(stmt->relation),
								  locks_names_part(stmt->objectType) ?
									  AccessShareLock :
									  AccessExclusiveLock);
}

/* The tables that have a column of a domain, or of a domain over that. */
static void
add_domain_users(LockSet *set, Oid domain)
{
	List *rows = cascade_dependents(TypeRelationId, domain, 0);
	ListCell *cell;

	check_stack_depth();
	foreach(cell, rows)
	{
		Form_pg_depend row = lfirst(cell);

		if (row->classid == TypeRelationId &&
			get_typtype(row->objid) == TYPTYPE_DOMAIN)
			add_domain_users(set, row->objid);
		else if (row->classid == RelationRelationId && row->objsubid > 0)
		{
			char kind = get_rel_relkind(row->objid);

			if (kind == RELKIND_RELATION || kind == RELKIND_MATVIEW)
				lockset_add(set, row->objid, ShareLock);
		}
	}
}

/* The subtypes are SET NOT NULL, ADD CONSTRAINT and VALIDATE CONSTRAINT. */
static bool
checks_values(const AlterDomainStmt *stmt, Form_pg_type domain)
{
	if (stmt->subtype == 'O')
		return !domain->typnotnull;
	if (stmt->subtype == 'C')
	{
		Constraint *constraint = castNode(Constraint, stmt->def);

		return !constraint->skip_validation &&
			   !(constraint->contype == CONSTR_NOTNULL && domain->typnotnull);
	}
	return stmt->subtype == 'V' &&
		   OidIsValid(get_domain_constraint_oid(domain->oid, stmt->name, true));
}

/* Lists the locks of an AlterDomainStmt. */
void
locks_alter_domain(LockSet *set, Node *statement)
{
	AlterDomainStmt *stmt = castNode(AlterDomainStmt, statement);
	HeapTuple tuple = SearchSysCacheCopy1(
		TYPEOID, ObjectIdGetDatum(locks_find_type(stmt->typeName)));
	Form_pg_type domain;

	if (!HeapTupleIsValid(tuple))
		return;
	domain = (Form_pg_type) GETSTRUCT(tuple);
	if (domain->typtype == TYPTYPE_DOMAIN &&
		has_privs_of_role(GetUserId(), domain->typowner) &&
		checks_values(stmt, domain))
		add_domain_users(set, domain->oid);
}
