/*
 * safer_default.c
 *	  Whether a table's owner can fill a column that another role adds.
 *
 * ADD COLUMN runs a default as the statement's role, but backfill_default()
 * runs it as the table's owner. The catalog does not say what a function reads
 * or calls, so only those pass that are known to act alike for every role.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/transam.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "utils/acl.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "util/compat.h"
#include "catalog/proof.h"
#include "explain/safer_plan.h"

/* Those of the server and its contrib modules that are not immutable. */
static const char *const impersonal_functions[] = {
	"clock_timestamp",
	"concat",
	"concat_ws",
	"date_part",
	"date_trunc",
	"extract",
	"format",
	"gen_random_bytes",
	"gen_random_uuid",
	"now",
	"random",
	"random_normal",
	"statement_timestamp",
	"timeofday",
	"to_char",
	"transaction_timestamp",
	"uuid_generate_v1",
	"uuid_generate_v1mc",
	"uuid_generate_v4",
	"uuidv4",
	"uuidv7",
};

/* Whether the script's present role is certainly a table's owner. */
bool
plan_runs_as_owner(const Table *table)
{
	return sketch->role == table->owner && sketch->other_roles == NIL;
}

/* Who may use a schema that the script makes is not known. */
static bool
may_use_schema(Oid namespace, Oid role)
{
	return sketch_is_real_schema(namespace) &&
		   sketch_may_use_schema(namespace, role);
}

/* The backfill's SQL names the types of the column and of the key. */
static bool
may_name_type(Oid type, Oid role)
{
	SketchType *sketched = sketch_type(type);
	HeapTuple tuple;

	if (sketched != NULL)
		return may_use_schema(sketched->namespace, role);
	tuple = SearchSysCacheCopy1(TYPEOID, ObjectIdGetDatum(type));
	return HeapTupleIsValid(tuple) &&
		   may_use_schema(((Form_pg_type) GETSTRUCT(tuple))->typnamespace,
						  role);
}

static bool
is_impersonal(Form_pg_proc function)
{
	if (function->prosecdef)
		return true;
	if (function->oid >= FirstGenbkiObjectId &&
		function->prolang != ClanguageId)
		return false;
	for (size_t i = 0; i < lengthof(impersonal_functions); i++)
		if (strcmp(NameStr(function->proname), impersonal_functions[i]) == 0)
			return true;
	return function->provolatile == PROVOLATILE_IMMUTABLE;
}

static bool
may_execute(Oid function, Oid role)
{
	return compat_proc_aclcheck(function, role, ACL_EXECUTE) == ACLCHECK_OK &&
		   may_use_schema(get_func_namespace(function), role);
}

static bool
is_denied(Oid function, void *role)
{
	return compat_proc_aclcheck(function, *(Oid *) role, ACL_EXECUTE) !=
		   ACLCHECK_OK;
}

static bool
calls_denied(Node *node, void *role)
{
	return node != NULL && (check_functions_in_node(node, is_denied, role) ||
							expression_tree_walker(node, calls_denied, role));
}

/* An UPDATE runs all of a table's checks, which ADD COLUMN does not. */
static bool
may_run_checks(const Table *table, Oid role)
{
	List *constraints = current_catalog->constraints(table);
	ListCell *cell;

	foreach(cell, constraints)
	{
		TableConstraint *check = lfirst(cell);

		if (check->type == CONSTRAINT_CHECK &&
			calls_denied((Node *) current_catalog->check_clauses(check->oid),
						 &role))
			return false;
	}
	return true;
}

/* Given the argument of nextval(). The script must have left it as it is. */
static bool
may_advance(const Node *argument, Oid role)
{
	Oid relid;

	if (!IsA(argument, Const) || ((const Const *) argument)->constisnull)
		return false;
	relid = DatumGetObjectId(((const Const *) argument)->constvalue);
	return sketch_table(relid) == NULL && get_rel_name(relid) != NULL &&
		   !sketch_is_gone(RelationRelationId, relid) &&
		   pg_class_aclcheck(relid, role, ACL_USAGE | ACL_UPDATE) ==
			   ACLCHECK_OK &&
		   may_use_schema(get_rel_namespace(relid), role);
}

static bool
call_suits(const FuncExpr *call, Oid role)
{
	HeapTuple tuple =
		SearchSysCacheCopy1(PROCOID, ObjectIdGetDatum(call->funcid));

	if (!HeapTupleIsValid(tuple) || !may_execute(call->funcid, role))
		return false;
	if (call->funcid == F_NEXTVAL)
		return may_advance(linitial(call->args), role);
	return is_impersonal((Form_pg_proc) GETSTRUCT(tuple)) ||
		   (call->funcid < FirstGenbkiObjectId &&
			call->funcformat != COERCE_EXPLICIT_CALL &&
			call->funcformat != COERCE_SQL_SYNTAX);
}

/*
 * A user's type, or a relation's name, may be in a schema that a role may not
 * use. The server's || would also call a user's cast to text.
 */
static bool
literal_suits(const Const *literal)
{
	return literal->consttype < FirstGenbkiObjectId &&
		   literal->consttype != REGCLASSOID;
}

/* Whether an expression might fail, or give another value, for a role. */
static bool
depends_on_role(Node *node, void *argument)
{
	Oid role = *(Oid *) argument;
	bool suits;

	if (node == NULL)
		return false;
	if (IsA(node, FuncExpr) && ((FuncExpr *) node)->funcid == F_NEXTVAL)
		return !call_suits((FuncExpr *) node, role);
	if (IsA(node, FuncExpr))
		suits = call_suits((FuncExpr *) node, role);
	else if (IsA(node, Const))
		suits = literal_suits((Const *) node);
	else if (IsA(node, OpExpr))
		suits = ((OpExpr *) node)->opno < FirstGenbkiObjectId &&
				may_execute(get_opcode(((OpExpr *) node)->opno), role);
	else
		suits = IsA(node, List) || IsA(node, BoolExpr) ||
				IsA(node, RelabelType) || IsA(node, CoerceViaIO) ||
				IsA(node, ArrayExpr) || IsA(node, NullTest);
	return !suits || expression_tree_walker(node, depends_on_role, argument);
}

/* A cast between other types might be anybody's function. */
static bool
is_plainly_assigned(Oid from, TypeRef to)
{
	Oid base = type_base(to).oid;

	return from == to.oid || from == base ||
		   (from < FirstGenbkiObjectId && base < FirstGenbkiObjectId);
}

/*
 * Whether the owner of an ALTER's table would give a new column the values that
 * the statement gives it. "raw" is its default, or NULL for a serial, whose
 * sequence is the owner's.
 */
bool
alter_owner_can_fill(const AlterPlan *alter, TypeRef type, Node *raw)
{
	Oid owner = alter->table->owner;
	List *columns = table_columns(alter->table);
	Node *value;
	ListCell *cell;

	if (plan_runs_as_owner(alter->table))
		return true;
	if (alter->plan->history->may_have_lost_rights ||
		!may_name_type(type.oid, owner) ||
		!may_name_type(type_base(type).oid, owner))
		return false;
	foreach(cell, columns)
		if (!may_name_type(((Column *) lfirst(cell))->type.oid, owner))
			return false;
	foreach(cell, alter->reached)
	{
		Table *table = lfirst(cell);

		if (!has_privs_of_role(owner, table->owner) ||
			!may_use_schema(table->namespace, owner) ||
			!may_run_checks(table, owner))
			return false;
	}
	if (raw == NULL)
		return true;
	value = proof_resolve(alter->table, raw);
	return value != NULL && is_plainly_assigned(exprType(value), type) &&
		   !depends_on_role(value, &owner);
}
