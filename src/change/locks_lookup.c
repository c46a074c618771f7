/*
 * locks_lookup.c
 *	  Finds the relations that a statement names, and the user's rights.
 *
 * The server's functions for this raise an error for a relation that has just
 * been dropped, or a schema that is out of bounds. These return NULL or false,
 * and leave the error to the statement itself.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/catalog.h"
#include "catalog/index.h"
#include "commands/dbcommands.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "util/compat.h"
#include "change/locks_internal.h"

/* A copy of the fixed part of a relation's pg_class row, or NULL. */
Form_pg_class
locks_class(Oid relid)
{
	HeapTuple tuple;
	Form_pg_class rel;

	if (!OidIsValid(relid))
		return NULL;
	tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(relid));
	if (!HeapTupleIsValid(tuple))
		return NULL;
	rel = palloc(CLASS_TUPLE_SIZE);
	memcpy(rel, GETSTRUCT(tuple), CLASS_TUPLE_SIZE);
	ReleaseSysCache(tuple);
	return rel;
}

/* The schema of a qualified name, or InvalidOid. It checks no right. */
Oid
locks_find_schema(const RangeVar *name)
{
	Assert(name->schemaname != NULL);
	if (name->catalogname != NULL &&
		strcmp(name->catalogname, get_database_name(MyDatabaseId)) != 0)
		return InvalidOid;
	return LookupNamespaceNoError(name->schemaname);
}

static Oid
find_usable_schema(const RangeVar *name)
{
	Oid schema = locks_find_schema(name);

	if (OidIsValid(schema) &&
		compat_namespace_aclcheck(schema, GetUserId(), ACL_USAGE) !=
			ACLCHECK_OK)
		return InvalidOid;
	return schema;
}

/* The relation that a name means to the user, or NULL. */
Form_pg_class
locks_find(const RangeVar *name)
{
	if (name->schemaname == NULL)
		return locks_class(RelnameGetRelid(name->relname));
	return locks_class(
		get_relname_relid(name->relname, find_usable_schema(name)));
}

/* The same for all but the last of a list of names, as in "table.column". */
Form_pg_class
locks_find_table_of(List *names)
{
	int length = list_length(names);

	if (length < 2 || length > 4)
		return NULL;
	return locks_find(
		makeRangeVarFromNameList(list_truncate(list_copy(names), length - 1)));
}

/* The type that a name means to the user, or InvalidOid. */
Oid
locks_find_type(List *names)
{
	RangeVar *name;

	if (list_length(names) > 3)
		return InvalidOid;
	name = makeRangeVarFromNameList(names);
	if (name->schemaname == NULL)
		return TypenameGetTypid(name->relname);
	return GetSysCacheOid2(TYPENAMENSP, Anum_pg_type_oid,
						   CStringGetDatum(name->relname),
						   ObjectIdGetDatum(find_usable_schema(name)));
}

/* Whether a statement about this type of object names a relation. */
bool
locks_names_relation(ObjectType type)
{
	return type == OBJECT_TABLE || type == OBJECT_INDEX ||
		   type == OBJECT_VIEW || type == OBJECT_MATVIEW ||
		   type == OBJECT_SEQUENCE || type == OBJECT_FOREIGN_TABLE;
}

/* Whether it names an object ON a relation. */
bool
locks_names_part(ObjectType type)
{
	return type == OBJECT_TRIGGER || type == OBJECT_RULE ||
		   type == OBJECT_POLICY || type == OBJECT_TABCONSTRAINT;
}

/* Whether a relation is an index, partitioned or not. */
bool
locks_is_index(Form_pg_class rel)
{
	return rel->relkind == RELKIND_INDEX ||
		   rel->relkind == RELKIND_PARTITIONED_INDEX;
}

/* Whether a relation is a system catalog that not even its owner may change. */
bool
locks_is_off_limits(Form_pg_class rel)
{
	return !allowSystemTableMods && IsSystemClass(rel->oid, rel);
}

/* Whether the user has the rights of a relation's owner. */
bool
locks_owns(Form_pg_class rel)
{
	return has_privs_of_role(GetUserId(), rel->relowner);
}

/* Whether the user has a privilege on the whole of a relation. */
bool
locks_has_right(Form_pg_class rel, AclMode right)
{
	bool is_missing = false;

	return pg_class_aclcheck_ext(rel->oid, GetUserId(), right, &is_missing) ==
		   ACLCHECK_OK;
}

/*
 * For a statement that checks ownership before it locks: the relation that a
 * name means, or NULL if the server will not get as far as locking it.
 */
Form_pg_class
locks_find_owned(const RangeVar *name)
{
	Form_pg_class rel = locks_find(name);

	return rel && locks_owns(rel) && !locks_is_off_limits(rel) ? rel : NULL;
}

/* The same for ALTER, which also checks the kind. ALTER TABLE takes most. */
Form_pg_class
locks_find_to_alter(const RangeVar *name, ObjectType type)
{
	Form_pg_class rel = locks_find_owned(name);

	if (rel == NULL)
		return NULL;
	if (rel->relkind == RELKIND_COMPOSITE_TYPE)
		return type == OBJECT_TYPE ? rel : NULL;
	if (type == OBJECT_TABLE || type == get_relkind_objtype(rel->relkind))
		return rel;
	return NULL;
}

/*
 * List a lock that the server takes before it checks that the user owns the
 * relation, which may be NULL. Returns whether the statement gets past that.
 */
bool
locks_add_as_owner(LockSet *set, Form_pg_class rel, LOCKMODE mode)
{
	if (rel == NULL)
		return false;
	lockset_add(set, rel->oid, mode);
	if (locks_owns(rel))
		return true;
	lockset_deny(set, rel->oid, ACLCHECK_NOT_OWNER);
	return false;
}

/* The same where it checks for a privilege. */
bool
locks_add_with_right(LockSet *set, Form_pg_class rel, LOCKMODE mode,
					 AclMode right)
{
	if (rel == NULL)
		return false;
	lockset_add(set, rel->oid, mode);
	if (locks_has_right(rel, right))
		return true;
	lockset_deny(set, rel->oid, ACLCHECK_NO_PRIV);
	return false;
}

/*
 * List the lock on what a statement names as one of a table's indexes. The
 * server locks any relation of that name in the table's schema, and only then
 * looks at what it is. Returns the index, or InvalidOid if it is not one of
 * the table's.
 */
Oid
locks_add_index(LockSet *set, Form_pg_class table, const char *name,
				LOCKMODE mode)
{
	Oid index = get_relname_relid(name, table->relnamespace);

	if (IndexGetRelation(index, true) == table->oid)
	{
		lockset_add(set, index, mode);
		return index;
	}
	(void) locks_add_as_owner(set, locks_class(index), mode);
	return InvalidOid;
}

/* The relation behind a type made by CREATE TYPE ... AS, or InvalidOid. */
Oid
locks_composite(Oid type)
{
	Oid relid = get_typ_typrelid(type);

	return get_rel_relkind(relid) == RELKIND_COMPOSITE_TYPE ? relid :
															  InvalidOid;
}

/* The role that a statement names, or InvalidOid. PUBLIC is not a role. */
Oid
locks_find_role(const RoleSpec *role)
{
	return role->roletype == ROLESPEC_PUBLIC ? InvalidOid :
											   get_rolespec_oid(role, true);
}
