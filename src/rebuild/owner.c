/*
 * owner.c
 *	  Runs the extension's own DDL on behalf of an object's owner.
 *
 * A statement runs as the owner, since it may evaluate the owner's code. But an
 * owner need not have the privileges that it took to make its object: CREATE on
 * the schema, say, or REFERENCES on another table. Granting them for a moment
 * would update catalog rows that other transactions share, and would lend them
 * to that code as well.
 *
 * So a statement that is refused for lack of a privilege runs a second time,
 * "elevated": as a superuser, but unable to call any function that could be a
 * user's. The server tells the object access hook of each function that an
 * expression is about to call, and that is where we stop it. Little is lost by
 * this. Creating a view, default, policy or trigger evaluates nothing; to build
 * an index or fill a materialized view, the server becomes the owner by itself;
 * and we validate a constraint in a statement of its own.
 *
 * The server also calls functions without telling that hook: JSON_ARRAY() calls
 * a cast, and the planner an index's operators. So the function manager reports
 * each call of a function that is not in C, and an elevated statement may not
 * plan a query on a table. For the check of a foreign key, see foreign_key.c.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "access/table.h"
#include "access/transam.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/indexing.h"
#include "catalog/objectaddress.h"
#include "catalog/partition.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_language.h"
#include "catalog/pg_statistic_ext.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "parser/analyze.h"
#include "tcop/tcopprot.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/partcache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "util/calls.h"
#include "util/compat.h"
#include "util/names.h"
#include "util/role.h"
#include "util/xact.h"
#include "record/renames.h"
#include "rebuild/foreign_key.h"
#include "rebuild/owner.h"

PG_FUNCTION_INFO_V1(schemaevo_run_as_owner);

typedef struct OwnerStatement
{
	Oid owner;
	const char *sql;
	const char *search_path;
	Attempt work; /* for owner_call(), in place of those two */
	void *argument;

	/* The rest is for an elevated run. */
	ErrorData *refusal; /* what the owner was told */
	Oid relid; /* the existing relation that it works on, if any */
	ObjectAddress created; /* the class that it creates, and then the object */
	const char *keyword; /* for that class, in ALTER ... OWNER TO */
} OwnerStatement;

/* The OwnerStatements that are running elevated. */
static XactStack elevated;

/*
 * Only a superuser can create a function in C, and an immutable one depends on
 * nothing but its arguments. concat() adds output functions, which are all in
 * C.
 */
static bool
is_harmless(Oid function)
{
	HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
	Form_pg_proc form;
	bool result;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for function %u", function);
	form = (Form_pg_proc) GETSTRUCT(tuple);
	result = form->provolatile == PROVOLATILE_IMMUTABLE &&
			 (form->prolang == INTERNALlanguageId ||
			  form->prolang == ClanguageId || function < FirstUnpinnedObjectId);
	ReleaseSysCache(tuple);
	return result || function == F_CONCAT;
}

/* Fail if an elevated statement is about to call a user's function. */
void
owner_check_call(Oid function)
{
	OwnerStatement *statement;

	if (!role_is_elevated() || is_harmless(function))
		return;
	statement = xact_top(&elevated);
	Assert(statement != NULL);
	ereport(
		ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
		errmsg_internal("%s", statement->refusal->message),
		errdetail(
			"Role \"%s\" needs that privilege itself, because the statement calls function %s.",
			GetUserNameFromId(statement->owner, false),
			get_func_name(function)));
}

/*
 * Whether the function manager must pass calls of a function to
 * owner_check_call(). Those in C are left out, since input functions and
 * handlers are among them. The server does not inline a watched function.
 */
bool
owner_watches_function(Oid function)
{
	HeapTuple tuple;
	Oid language;

	if (!role_is_elevated() || function < FirstUnpinnedObjectId)
		return false;
	tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for function %u", function);
	language = ((Form_pg_proc) GETSTRUCT(tuple))->prolang;
	ReleaseSysCache(tuple);
	return language != INTERNALlanguageId && language != ClanguageId;
}

/*
 * Fail if an elevated statement is about to plan a query that could read a
 * table. Some of the server's functions, such as round(numeric), are queries
 * that read none.
 */
void
owner_check_query(const Query *query)
{
	OwnerStatement *statement;

	if (!role_is_elevated() ||
		(query->rtable == NIL && query->cteList == NIL && !query->hasSubLinks))
		return;
	statement = xact_top(&elevated);
	Assert(statement != NULL);
	ereport(
		ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
		errmsg_internal("%s", statement->refusal->message),
		errdetail(
			"Role \"%s\" needs that privilege itself, because the statement runs a query.",
			GetUserNameFromId(statement->owner, false)));
}

/*
 * Hear of a new object. The one that an elevated statement is for is the first
 * of its class: array types, indexes and the like come after it.
 */
void
owner_note_creation(Oid classid, Oid oid)
{
	OwnerStatement *statement = xact_top(&elevated);

	if (statement != NULL && statement->created.classId == classid &&
		!OidIsValid(statement->created.objectId))
		statement->created.objectId = oid;
}

static bool
creates(OwnerStatement *statement, Oid classid, const char *keyword)
{
	statement->created.classId = classid;
	statement->keyword = keyword;
	return true;
}

static bool
owns_relation(OwnerStatement *statement, const RangeVar *name)
{
	statement->relid = RangeVarGetRelid(name, AccessShareLock, false);
	return compat_class_ownercheck(statement->relid, statement->owner);
}

/* Returns only if the owner does own it. */
static bool
owns_object(OwnerStatement *statement, ObjectType type, Node *name)
{
	Relation rel;
	ObjectAddress address =
		get_object_address(type, name, &rel, AccessShareLock, false);

	check_object_ownership(statement->owner, type, address, name, rel);
	if (rel != NULL)
		relation_close(rel, NoLock);
	return true;
}

/* A superuser's grant is recorded as the owner's, so it cannot be another's. */
static bool
owns_granted_object(OwnerStatement *statement, const GrantStmt *stmt)
{
	Node *name = linitial(stmt->objects);

	Assert(list_length(stmt->objects) == 1);
	return IsA(name, RangeVar) ? owns_relation(statement, (RangeVar *) name) :
								 owns_object(statement, stmt->objtype, name);
}

/* A routine is known by its name and the types of its input arguments. */
static bool
owns_replaced_routine(OwnerStatement *statement, const CreateFunctionStmt *stmt)
{
	Oid types[FUNC_MAX_ARGS];
	int count = 0;
	char *name;
	Oid namespace = QualifiedNameGetCreationNamespace(stmt->funcname, &name);
	Oid routine;
	ListCell *cell;

	if (list_length(stmt->parameters) > FUNC_MAX_ARGS)
		return false;
	foreach(cell, stmt->parameters)
	{
		FunctionParameter *parameter = lfirst(cell);

		if (parameter->mode != FUNC_PARAM_OUT &&
			parameter->mode != FUNC_PARAM_TABLE)
			types[count++] = typenameTypeId(NULL, parameter->argType);
	}
	routine = GetSysCacheOid3(PROCNAMEARGSNSP, Anum_pg_proc_oid,
							  CStringGetDatum(name),
							  PointerGetDatum(buildoidvector(types, count)),
							  ObjectIdGetDatum(namespace));
	return OidIsValid(routine) &&
		   compat_proc_ownercheck(routine, statement->owner);
}

/* The server would check such a key again. */
static bool
retypes_foreign_key(const AlterTableStmt *stmt, Oid relid)
{
	ListCell *cell;

	foreach(cell, stmt->cmds)
	{
		AlterTableCmd *cmd = lfirst(cell);

		if (cmd->subtype == AT_AlterColumnType &&
			foreign_key_uses_column(relid, cmd->name))
			return true;
	}
	return false;
}

/*
 * Whether a statement may run elevated: it must create a new object, or work on
 * one that is the owner's. A name in it may have passed to another role's
 * object since it was written. Also notes what it creates or works on.
 */
static bool
may_elevate(OwnerStatement *statement, Node *node)
{
	switch (nodeTag(node))
	{
		case T_CreateStmt:
			return creates(statement, RelationRelationId, "TABLE");
		case T_CreateTableAsStmt:
			return ((CreateTableAsStmt *) node)->into->skipData &&
				   creates(statement, RelationRelationId, "TABLE");
		case T_ViewStmt:
			if (((ViewStmt *) node)->replace)
				return owns_relation(statement, ((ViewStmt *) node)->view);
			return creates(statement, RelationRelationId, "TABLE");
		case T_CreateFunctionStmt:
			if (((CreateFunctionStmt *) node)->replace)
				return owns_replaced_routine(statement,
											 (CreateFunctionStmt *) node);
			return creates(statement, ProcedureRelationId, "ROUTINE");
		case T_CreateEnumStmt:
		case T_CreateDomainStmt:
		case T_CompositeTypeStmt:
			return creates(statement, TypeRelationId, "TYPE");
		case T_CreateStatsStmt:
			/* It stays with its owner when its table passes to another. */
			return creates(statement, StatisticExtRelationId, "STATISTICS");
		case T_CreateSeqStmt:
			/* OWNED BY then fails unless the table has the same owner. */
			((CreateSeqStmt *) node)->ownerId = statement->owner;
			return true;

		case T_AlterTableStmt:
			return owns_relation(statement,
								 ((AlterTableStmt *) node)->relation) &&
				   !retypes_foreign_key((AlterTableStmt *) node,
										statement->relid);
		case T_RenameStmt:
			return ((RenameStmt *) node)->relation != NULL &&
				   owns_relation(statement, ((RenameStmt *) node)->relation);
		case T_IndexStmt:
			return owns_relation(statement, ((IndexStmt *) node)->relation);
		case T_CreateTrigStmt:
			return owns_relation(statement,
								 ((CreateTrigStmt *) node)->relation);
		case T_RuleStmt:
			return owns_relation(statement, ((RuleStmt *) node)->relation);
		case T_CreatePolicyStmt:
			return owns_relation(statement, ((CreatePolicyStmt *) node)->table);
		case T_RefreshMatViewStmt:
			return owns_relation(statement,
								 ((RefreshMatViewStmt *) node)->relation);
		case T_GrantStmt:
			return owns_granted_object(statement, (GrantStmt *) node);
		case T_CommentStmt:
			return owns_object(statement, ((CommentStmt *) node)->objtype,
							   ((CommentStmt *) node)->object);
		case T_AlterExtensionContentsStmt:
			return owns_object(statement,
							   ((AlterExtensionContentsStmt *) node)->objtype,
							   ((AlterExtensionContentsStmt *) node)->object);
		case T_AlterStatsStmt:
			return owns_object(statement, OBJECT_STATISTIC_EXT,
							   (Node *) ((AlterStatsStmt *) node)->defnames);
		case T_AlterDomainStmt:
			return owns_object(statement, OBJECT_DOMAIN,
							   (Node *) makeTypeNameFromNameList(
								   ((AlterDomainStmt *) node)->typeName));
		default:
			return false;
	}
}

/*
 * Reading a partition key folds the constants in it, which may call its owner's
 * functions. Have each key in a table's tree cached by its own owner.
 */
static void
load_partition_keys(Oid relid)
{
	List *tree = find_all_inheritors(relid, NoLock, NULL);
	ListCell *cell;

	if (get_rel_relispartition(relid))
		tree = list_concat(tree, get_partition_ancestors(relid));
	foreach(cell, tree)
	{
		Relation rel =
			get_rel_relkind(lfirst_oid(cell)) == RELKIND_PARTITIONED_TABLE ?
				try_relation_open(lfirst_oid(cell), AccessShareLock) :
				NULL;

		if (rel == NULL)
			continue;
		role_enter(rel->rd_rel->relowner, NULL);
		(void) RelationGetPartitionKey(rel);
		role_leave();
		relation_close(rel, NoLock);
	}
}

/*
 * If a statement adds a check or a foreign key, make it leave the rows
 * unchecked, and return that constraint for validate().
 */
static Constraint *
postpone_validation(Node *node)
{
	List *cmds =
		IsA(node, AlterTableStmt) ? ((AlterTableStmt *) node)->cmds : NIL;
	AlterTableCmd *cmd = list_length(cmds) == 1 ? linitial(cmds) : NULL;
	Constraint *constraint;

	if (cmd == NULL || cmd->subtype != AT_AddConstraint)
		return NULL;
	constraint = castNode(Constraint, cmd->def);
	if (constraint->skip_validation || (constraint->contype != CONSTR_CHECK &&
										constraint->contype != CONSTR_FOREIGN))
		return NULL;
	if (constraint->conname == NULL)
		elog(ERROR, "expected a constraint with a name");
	constraint->skip_validation = true;
	constraint->initially_valid = constraint->contype == CONSTR_FOREIGN;
	return copyObject(constraint);
}

static void
validate(const OwnerStatement *statement, const Constraint *constraint)
{
	if (constraint->contype == CONSTR_FOREIGN)
		foreign_key_check_rows(statement->relid, constraint->conname,
							   statement->owner);
	else
		owner_run(statement->owner,
				  psprintf("ALTER TABLE %s VALIDATE CONSTRAINT %s",
						   names_of_relation(statement->relid),
						   names_quote(constraint->conname)),
				  NULL);
}

static RawStmt *
parse_statement(const char *sql)
{
	List *parsed = pg_parse_query(sql);

	Assert(list_length(parsed) == 1);
	return linitial_node(RawStmt, parsed);
}

/*
 * Run it as a subcommand, for which no event trigger fires. Their functions are
 * users' code too, and would be stopped.
 */
static void
execute_subcommand(RawStmt *raw, const char *sql)
{
	PlannedStmt *plan = makeNode(PlannedStmt);

	PushActiveSnapshot(GetTransactionSnapshot());
	plan->commandType = CMD_UTILITY;
	plan->utilityStmt =
		parse_analyze_fixedparams(raw, sql, NULL, 0, NULL)->utilityStmt;
	plan->stmt_location = raw->stmt_location;
	plan->stmt_len = raw->stmt_len;
	ProcessUtility(plan, sql, false, PROCESS_UTILITY_SUBCOMMAND, NULL, NULL,
				   None_Receiver, NULL);
	PopActiveSnapshot();
	CommandCounterIncrement();
}

/* Give a new object its owner's default privileges, not the superuser's. */
static void
apply_default_privileges(const ObjectAddress *object, Oid owner)
{
	Relation catalog = table_open(object->classId, RowExclusiveLock);
	TupleDesc desc = RelationGetDescr(catalog);
	HeapTuple tuple = get_catalog_object_by_oid(
		catalog, get_object_attnum_oid(object->classId), object->objectId);
	int column = get_object_attnum_acl(object->classId);
	bool is_null;
	Oid namespace = DatumGetObjectId(heap_getattr(
		tuple, get_object_attnum_namespace(object->classId), desc, &is_null));
	Datum value = heap_getattr(tuple, column, desc, &is_null);
	Acl *old_acl = is_null ? NULL : DatumGetAclP(value);
	Acl *new_acl = get_user_default_acl(
		object->classId == RelationRelationId ? OBJECT_TABLE :
		object->classId == TypeRelationId	  ? OBJECT_TYPE :
												OBJECT_FUNCTION,
		owner, namespace);
	Oid *old_roles;
	Oid *new_roles;
	int old_count = aclmembers(old_acl, &old_roles);
	int new_count = aclmembers(new_acl, &new_roles);

	value = PointerGetDatum(new_acl);
	is_null = new_acl == NULL;
	tuple =
		heap_modify_tuple_by_cols(tuple, desc, 1, &column, &value, &is_null);
	CatalogTupleUpdate(catalog, &tuple->t_self, tuple);
	updateAclDependencies(object->classId, object->objectId, 0, owner,
						  old_count, old_roles, new_count, new_roles);
	table_close(catalog, RowExclusiveLock);
	CommandCounterIncrement();
}

/* Leave a new object as it would be if its owner had created it. */
static void
give_to_owner(const OwnerStatement *statement)
{
	char *sql =
		psprintf("ALTER %s %s OWNER TO %s", statement->keyword,
				 getObjectIdentity(&statement->created, false),
				 names_quote(GetUserNameFromId(statement->owner, false)));

	execute_subcommand(parse_statement(sql), sql);
	if (get_object_attnum_acl(statement->created.classId) != InvalidAttrNumber)
		apply_default_privileges(&statement->created, statement->owner);
}

static void
run_elevated(OwnerStatement *statement)
{
	RawStmt *raw;
	Constraint *unchecked;

	xact_push(&elevated, statement);
	role_enter_elevated(statement->search_path);
	raw = parse_statement(statement->sql);
	if (!may_elevate(statement, raw->stmt))
		ReThrowError(statement->refusal);
	if (OidIsValid(statement->relid))
		load_partition_keys(statement->relid);
	unchecked = postpone_validation(raw->stmt);

	execute_subcommand(raw, statement->sql);
	if (statement->keyword != NULL)
		give_to_owner(statement);
	role_leave();
	(void) xact_pop(&elevated);

	/* Our own event trigger would have done this. */
	renames_settle();
	if (unchecked != NULL)
		validate(statement, unchecked);
}

static void
run_as_owner(void *argument)
{
	OwnerStatement *statement = argument;

	if (statement->work == NULL)
	{
		role_run_ungated(statement->owner, statement->sql,
						 statement->search_path);
		return;
	}
	role_enter(statement->owner, NULL);
	statement->work(statement->argument);
	role_leave();
}

/* Returns false, having changed nothing, if the owner lacks a privilege. */
static bool
try_as_owner(OwnerStatement *statement)
{
	Assert(OidIsValid(statement->owner));

	/* A superuser lacks nothing, so it can do without a subtransaction. */
	if (superuser_arg(statement->owner))
		run_as_owner(statement);
	else
		statement->refusal = attempt_and_keep(run_as_owner, statement);

	if (statement->refusal != NULL &&
		statement->refusal->sqlerrcode != ERRCODE_INSUFFICIENT_PRIVILEGE)
		ReThrowError(statement->refusal);
	return statement->refusal == NULL;
}

/*
 * Run one DDL statement of the extension's own making, which works on an object
 * of the owner's or creates one for it. The gate lets it by. It succeeds
 * whatever privileges the owner lacks, unless it both lacks one and evaluates a
 * function outside the cases that this file's heading lists. No user's code
 * gets more rights than the owner has, and no privilege is granted. The search
 * path may be NULL.
 */
void
owner_run(Oid owner, const char *sql, const char *search_path)
{
	OwnerStatement statement = {
		.owner = owner, .sql = sql, .search_path = search_path};

	Assert(sql != NULL);
	if (!try_as_owner(&statement))
		run_elevated(&statement);
	CommandCounterIncrement();
}

/*
 * The same for a change that has no SQL command. The work may be called twice,
 * and must change only what is the owner's.
 */
void
owner_call(Oid owner, Attempt work, void *argument)
{
	OwnerStatement statement = {
		.owner = owner, .work = work, .argument = argument};

	Assert(work != NULL);
	if (!try_as_owner(&statement))
	{
		xact_push(&elevated, &statement);
		role_enter_elevated(NULL);
		work(argument);
		role_leave();
		(void) xact_pop(&elevated);
	}
	CommandCounterIncrement();
}

/* _run_as_owner(role_name, statement, search_path) */
Datum
schemaevo_run_as_owner(PG_FUNCTION_ARGS)
{
	calls_require_superuser();
	if (PG_ARGISNULL(0) || PG_ARGISNULL(1))
		elog(ERROR, "a role and a statement are required");
	owner_run(get_role_oid(NameStr(*PG_GETARG_NAME(0)), false),
			  text_to_cstring(PG_GETARG_TEXT_PP(1)),
			  PG_ARGISNULL(2) ? NULL : text_to_cstring(PG_GETARG_TEXT_PP(2)));
	PG_RETURN_VOID();
}
