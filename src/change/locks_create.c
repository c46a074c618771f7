/*
 * locks_create.c
 *	  The locks on existing relations for making or redefining an object.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/varlena.h"

#include "util/compat.h"
#include "change/locks_internal.h"

/* The name that a new relation is to have, and what that means so far. */
typedef struct NewRelation
{
	const char *name;
	bool is_temporary;
	bool is_element; /* of CREATE SCHEMA, whose schema is searched first */
	Oid schema; /* InvalidOid if that is yet to be made */
	Form_pg_class existing; /* or NULL */
	List *hidden; /* as for locks_is_hidden() */
} NewRelation;

/* Fills in "*new". Returns false if the user can't make a relation there. */
static bool
find_place(const RangeVar *name, NewRelation *new)
{
	bool is_temporary = name->schemaname != NULL ?
							strcmp(name->schemaname, "pg_temp") == 0 :
							name->relpersistence == RELPERSISTENCE_TEMP;

	*new = (NewRelation){.name = name->relname, .is_temporary = is_temporary};
	if (is_temporary)
		new->schema = LookupNamespaceNoError("pg_temp");
	else
	{
		if (name->schemaname != NULL)
			new->schema = locks_find_schema(name);
		else
		{
			List *path = fetch_search_path(false);

			new->schema = path != NIL ? linitial_oid(path) : InvalidOid;
		}
		if (!OidIsValid(new->schema) ||
			compat_namespace_aclcheck(new->schema, GetUserId(), ACL_CREATE) !=
				ACLCHECK_OK)
			return false;
	}
	new->existing = locks_class(get_relname_relid(new->name, new->schema));
	return true;
}

/* What a name means before the new relation is made, or NULL. */
static Form_pg_class
find_before(const NewRelation *new, const RangeVar *name)
{
	return locks_is_hidden(name, new->hidden) ? NULL : locks_find(name);
}

/*
 * Whether the search path has a new relation's schema before another. This goes
 * by the setting, since the temporary schema may be yet to be made.
 */
static bool
comes_before(const NewRelation *new, Oid other)
{
	List *path;
	bool has_passed = isTempNamespace(other);
	ListCell *cell;

	if (!SplitIdentifierString(pstrdup(namespace_search_path), ',', &path))
		return false;
	foreach(cell, path)
	{
		const char *name = lfirst(cell);
		Oid schema;

		if (strcmp(name, "$user") == 0)
			name = GetUserNameFromId(GetUserId(), false);
		schema = LookupNamespaceNoError(name);
		if (new->is_temporary ? strcmp(name, "pg_temp") == 0 :
								schema == new->schema)
			return !has_passed;
		has_passed |= schema == other;
	}
	return new->is_temporary;
}

/* What a name means once it is made, or NULL for the new relation itself. */
static Form_pg_class
find_after(const NewRelation *new, const RangeVar *name)
{
	Form_pg_class rel = find_before(new, name);

	if (rel == NULL || name->schemaname != NULL ||
		strcmp(name->relname, new->name) != 0)
		return rel;
	return new->is_element || comes_before(new, rel->relnamespace) ? NULL : rel;
}

static void
add_like(LockSet *set, Form_pg_class source)
{
	if (source != NULL && source->relkind == RELKIND_COMPOSITE_TYPE)
		lockset_add(set, source->oid, AccessShareLock);
	else
		(void) locks_add_with_right(set, source, AccessShareLock, ACL_SELECT);
}

static void
add_references(LockSet *set, const NewRelation *new, List *elements)
{
	ListCell *cell;

	foreach(cell, elements)
	{
		Node *element = lfirst(cell);

		if (IsA(element, ColumnDef))
			add_references(set, new, ((ColumnDef *) element)->constraints);
		else if (IsA(element, Constraint))
		{
			Constraint *key = (Constraint *) element;

			if (key->contype == CONSTR_FOREIGN)
				locks_reference(set, find_after(new, key->pktable), key);
		}
	}
}

static void
add_new_table(LockSet *set, const CreateStmt *stmt, const NewRelation *new)
{
	ListCell *cell;

	if (new->existing != NULL && stmt->if_not_exists)
		return;
	if (stmt->ofTypename != NULL)
		lockset_add(set,
					locks_composite(locks_find_type(stmt->ofTypename->names)),
					AccessShareLock);
	foreach(cell, stmt->tableElts)
		if (IsA(lfirst(cell), TableLikeClause))
			add_like(
				set,
				find_before(new, lfirst_node(TableLikeClause, cell)->relation));
	foreach(cell, stmt->inhRelations)
	{
		Form_pg_class parent = find_before(new, lfirst(cell));

		if (stmt->partbound == NULL)
			(void) locks_add_as_owner(set, parent, ShareUpdateExclusiveLock);
		else if (locks_add_as_owner(set, parent, AccessExclusiveLock) &&
				 new->existing == NULL)
			locks_new_partition(set, parent);
	}
	if (new->existing == NULL)
		add_references(set, new, stmt->tableElts);
}

/* Lists the locks of a CreateStmt or CreateForeignTableStmt. */
void
locks_create_table(LockSet *set, Node *statement)
{
	CreateStmt *stmt = (CreateStmt *) statement;
	NewRelation new;

	Assert(IsA(statement, CreateStmt) ||
		   IsA(statement, CreateForeignTableStmt));
	if (find_place(stmt->relation, &new))
		add_new_table(set, stmt, &new);
}

/*
 * Lists the locks of a CreateTableAsStmt. Its query has been analyzed, so the
 * server already holds those on the relations that it names.
 */
void
locks_create_as(LockSet *set, Node *statement)
{
	CreateTableAsStmt *stmt = castNode(CreateTableAsStmt, statement);
	NewRelation new;

	if (!stmt->into->skipData && IsA(stmt->query, Query) &&
		find_place(stmt->into->rel, &new) && new.existing == NULL)
		locks_add_execution(set, stmt->query);
}

/* A view over a temporary relation is temporary, and replaces only such. */
static bool
reads_temporary(const LockSet *set, int first)
{
	ListCell *cell;

	for_each_from(cell, set->locks, first)
	{
		Form_pg_class rel = locks_class(((RelationLock *) lfirst(cell))->relid);

		if (rel != NULL && rel->relpersistence == RELPERSISTENCE_TEMP)
			return true;
	}
	return false;
}

/* Lists the locks of a ViewStmt. */
void
locks_create_view(LockSet *set, Node *statement)
{
	ViewStmt *stmt = castNode(ViewStmt, statement);
	int first = list_length(set->locks);
	NewRelation new;

	locks_add_query(set, stmt->query, NIL);
	if (stmt->replace && !reads_temporary(set, first) &&
		find_place(stmt->view, &new) && new.existing != NULL &&
		locks_owns(new.existing))
		lockset_add(set, new.existing->oid, AccessExclusiveLock);
}

/*
 * The server makes the sequences, then the tables, then the views. Indexes and
 * triggers can only be on those.
 */
static void
add_schema_elements(LockSet *set, List *elements)
{
	List *made = NIL;
	ListCell *cell;

	foreach(cell, elements)
		if (IsA(lfirst(cell), CreateSeqStmt))
			made = lappend(
				made, makeString(
						  lfirst_node(CreateSeqStmt, cell)->sequence->relname));
	foreach(cell, elements)
		if (IsA(lfirst(cell), CreateStmt))
		{
			CreateStmt *table = lfirst(cell);
			NewRelation new = {.name = table->relation->relname,
							   .is_element = true,
							   .hidden = made};

			add_new_table(set, table, &new);
			made = lappend(made, makeString(table->relation->relname));
		}
	foreach(cell, elements)
		if (IsA(lfirst(cell), ViewStmt))
		{
			ViewStmt *view = lfirst(cell);

			locks_add_query(set, view->query, made);
			made = lappend(made, makeString(view->view->relname));
		}
}

/* Lists the locks of a CreateSchemaStmt, whose elements run as its owner. */
void
locks_create_schema(LockSet *set, Node *statement)
{
	CreateSchemaStmt *stmt = castNode(CreateSchemaStmt, statement);
	Oid user;
	int context;
	Oid owner;

	if (stmt->schemaElts == NIL)
		return;
	GetUserIdAndSecContext(&user, &context);
	owner = stmt->authrole != NULL ? locks_find_role(stmt->authrole) : user;
	if (!OidIsValid(owner) || !compat_can_set_role(user, owner) ||
		compat_database_aclcheck(MyDatabaseId, user, ACL_CREATE) != ACLCHECK_OK)
		return;

	/* An error's abort would put the user back. */
	SetUserIdAndSecContext(owner, context | SECURITY_LOCAL_USERID_CHANGE);
	add_schema_elements(set, stmt->schemaElts);
	SetUserIdAndSecContext(user, context);
}

/* Lists the locks of an IndexStmt, which IF NOT EXISTS does not spare. */
void
locks_create_index(LockSet *set, Node *statement)
{
	IndexStmt *stmt = castNode(IndexStmt, statement);
	Form_pg_class rel =
		stmt->concurrent ? NULL : locks_find_owned(stmt->relation);

	if (rel == NULL)
		return;
	if (stmt->relation->inh)
		locks_add_partitioned(set, rel->oid, ShareLock);
	else
		lockset_add(set, rel->oid, ShareLock);
}

/* Lists the locks of a CreateTrigStmt. */
void
locks_create_trigger(LockSet *set, Node *statement)
{
	CreateTrigStmt *stmt = castNode(CreateTrigStmt, statement);
	Form_pg_class rel = locks_find(stmt->relation);
	bool allowed;

	if (rel == NULL)
		return;
	allowed =
		locks_add_with_right(set, rel, ShareRowExclusiveLock, ACL_TRIGGER);
	if (stmt->constrrel != NULL)
		allowed &= locks_add_with_right(set, locks_find(stmt->constrrel),
										AccessShareLock, ACL_TRIGGER);
	if (allowed && stmt->row)
		locks_add_partitioned(set, rel->oid, ShareRowExclusiveLock);
}

/* Lists the locks of a RuleStmt. Ownership is checked after them all. */
void
locks_create_rule(LockSet *set, Node *statement)
{
	RuleStmt *stmt = castNode(RuleStmt, statement);
	Form_pg_class rel = locks_find(stmt->relation);

	if (rel == NULL)
		return;
	(void) locks_add_as_owner(set, rel, AccessExclusiveLock);
	locks_add_query(set, stmt->whereClause, NIL);
	locks_add_query(set, (Node *) stmt->actions, NIL);
}

static void
add_policy(LockSet *set, const RangeVar *table, Node *qual, Node *with_check)
{
	Form_pg_class rel = locks_find_owned(table);

	if (rel == NULL || (rel->relkind != RELKIND_RELATION &&
						rel->relkind != RELKIND_PARTITIONED_TABLE))
		return;
	lockset_add(set, rel->oid, AccessExclusiveLock);
	locks_add_query(set, qual, NIL);
	locks_add_query(set, with_check, NIL);
}

/* Lists the locks of a CreatePolicyStmt. */
void
locks_create_policy(LockSet *set, Node *statement)
{
	CreatePolicyStmt *stmt = castNode(CreatePolicyStmt, statement);

	add_policy(set, stmt->table, stmt->qual, stmt->with_check);
}

/* Lists the locks of an AlterPolicyStmt. */
void
locks_alter_policy(LockSet *set, Node *statement)
{
	AlterPolicyStmt *stmt = castNode(AlterPolicyStmt, statement);

	add_policy(set, stmt->table, stmt->qual, stmt->with_check);
}

/* Lists the locks of a CreateStatsStmt. */
void
locks_create_statistics(LockSet *set, Node *statement)
{
	Node *from = linitial(castNode(CreateStatsStmt, statement)->relations);

	if (IsA(from, RangeVar))
		(void) locks_add_as_owner(set, locks_find((RangeVar *) from),
								  ShareUpdateExclusiveLock);
}

/* OWNED BY needs a table that has the same owner as the sequence. */
static void
add_owning_table(LockSet *set, List *options)
{
	ListCell *cell;

	foreach(cell, options)
	{
		DefElem *option = lfirst(cell);

		if (strcmp(option->defname, "owned_by") == 0)
			(void) locks_add_as_owner(
				set, locks_find_table_of(castNode(List, option->arg)),
				AccessShareLock);
	}
}

/* Lists the locks of a CreateSeqStmt. */
void
locks_create_sequence(LockSet *set, Node *statement)
{
	CreateSeqStmt *stmt = castNode(CreateSeqStmt, statement);
	NewRelation new;

	if (find_place(stmt->sequence, &new) && new.existing == NULL)
		add_owning_table(set, stmt->options);
}

/* Lists the locks of an AlterSeqStmt. */
void
locks_alter_sequence(LockSet *set, Node *statement)
{
	AlterSeqStmt *stmt = castNode(AlterSeqStmt, statement);
	Form_pg_class rel = locks_find_owned(stmt->sequence);

	if (rel == NULL)
		return;
	lockset_add(set, rel->oid, ShareRowExclusiveLock);
	add_owning_table(set, stmt->options);
}
