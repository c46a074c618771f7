/*
 * foresee.c
 *	  The gate's verdict on one statement of a script, from the sketch.
 *
 * Capture sees the sketch's tables and types, but pg_depend only as it is now.
 * What is here makes up the difference.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/namespace.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_proc.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/catcache.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "util/compat.h"
#include "util/role.h"
#include "util/store.h"
#include "explain/foresee.h"
#include "explain/sketch.h"
#include "change/policy.h"

/* Only a volatile function can run DDL, and the server's own don't. */
static bool
may_run_ddl(const char *name)
{
	CatCList *list =
		SearchSysCacheList1(PROCNAMEARGSNSP, CStringGetDatum(name));
	bool may = list->n_members == 0;

	for (int i = 0; i < list->n_members; i++)
	{
		Form_pg_proc form = (Form_pg_proc) GETSTRUCT(&list->members[i]->tuple);

		may |= form->provolatile == PROVOLATILE_VOLATILE &&
			   form->pronamespace != PG_CATALOG_NAMESPACE;
	}
	ReleaseSysCacheList(list);
	return may;
}

static bool
find_opaque_call(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, FuncCall))
	{
		char *name = strVal(llast(((FuncCall *) node)->funcname));

		*(char **) context = name;
		if (may_run_ddl(name))
			return true;
	}
	return raw_expression_tree_walker(node, find_opaque_call, context);
}

const char *
foresee_obstacle(Node *statement)
{
	char *function = NULL;

	switch (nodeTag(statement))
	{
		case T_DoStmt:
			return "a DO block is judged statement by statement as it runs";
		case T_CallStmt:
			return "a procedure is judged statement by statement as it runs";
		case T_ExecuteStmt:
			return "a prepared statement may call a function that runs DDL";
		case T_AlterExtensionStmt:
			return "an extension's update script is judged as it runs";
		case T_TransactionStmt:
			if (((TransactionStmt *) statement)->kind == TRANS_STMT_ROLLBACK ||
				((TransactionStmt *) statement)->kind == TRANS_STMT_ROLLBACK_TO)
				return "the rows after a rollback assume that nothing was undone";
			return NULL;
		case T_CreateTableAsStmt:
			return foresee_obstacle(((CreateTableAsStmt *) statement)->query);
		case T_ExplainStmt:
			return foresee_obstacle(((ExplainStmt *) statement)->query);
		case T_SelectStmt:
		case T_InsertStmt:
		case T_UpdateStmt:
		case T_DeleteStmt:
		case T_MergeStmt:
			if (find_opaque_call(statement, &function))
				return psprintf(
					"function %s() may run DDL, which is judged as it runs",
					function);
			return NULL;
		default:
			return NULL;
	}
}

static bool
drops_types(const DropStmt *stmt)
{
	return stmt->removeType == OBJECT_TYPE || stmt->removeType == OBJECT_DOMAIN;
}

/* The statement with just the objects that the catalog has, by its names. */
static DropStmt *
as_catalog_knows(DropStmt *stmt)
{
	ListCell *cell;

	stmt = copyObject(stmt);
	stmt->missing_ok |= stmt->removeType != OBJECT_TABLE;
	if (!drops_types(stmt))
		return stmt;
	foreach(cell, stmt->objects)
	{
		Oid oid = sketch_find_type(lfirst_node(TypeName, cell)->names);

		if (SearchSysCacheExists1(TYPEOID, ObjectIdGetDatum(oid)))
			lfirst(cell) = makeTypeNameFromOid(oid, -1);
		else
			stmt->objects = foreach_delete_current(stmt->objects, cell);
	}
	return stmt;
}

/* The script may have converted a column that the cascade still finds. */
static void
forget_retyped(Capture *capture)
{
	ListCell *cell;

	foreach(cell, capture->changes)
	{
		Change *change = lfirst(cell);
		SketchTable *table = sketch_table(change->table->relid);

		if (change->operation == OP_DROP_COLUMN && change->cascaded &&
			table != NULL &&
			list_member_int(table->retyped,
							sketch_column(table, change->column)->attnum))
			capture->changes = foreach_delete_current(capture->changes, cell);
	}
}

static void
add_columns_of_type(Capture *capture, Oid type)
{
	List *uses = table_columns_storing(type);
	ListCell *cell;

	foreach(cell, uses)
	{
		TableColumn *use = lfirst(cell);

		if (sketch_table(use->table->relid) != NULL && !use->column->retired &&
			use->column->inherited_count == 0 &&
			type_innermost(use->column->type.oid) == type_innermost(type) &&
			!capture_find(capture, OP_DROP_COLUMN, use->table,
						  use->column->name))
			capture_add(capture, CLASS_DROP_COLUMN, OP_DROP_COLUMN,
						table_tree(use->table), use->column->name)
				->cascaded = true;
	}
}

static void
add_table(Capture *capture, Table *table)
{
	if (table != NULL && sketch_table(table->relid) != NULL &&
		!table_is_new(table) &&
		!capture_find(capture, OP_DROP_TABLE, table, NULL))
		(void) capture_add(capture,
						   table->is_partition ? CLASS_DROP_PARTITION :
												 CLASS_DROP_TABLE,
						   OP_DROP_TABLE, table_tree(table), NULL);
}

/* What goes by ties that the script has made. */
static void
add_sketched_losses(Capture *capture, DropStmt *stmt)
{
	ListCell *cell;

	foreach(cell, stmt->objects)
	{
		List *tables = stmt->removeType == OBJECT_SCHEMA ?
						   table_list_in_schema(strVal(lfirst(cell))) :
						   NIL;
		ListCell *next;

		foreach(next, tables)
			if (!((Table *) lfirst(next))->is_partition)
				add_table(capture, lfirst(next));
		if (stmt->removeType == OBJECT_TABLE)
			add_table(capture,
					  table_find(makeRangeVarFromNameList(lfirst(cell))));
		else if (drops_types(stmt))
			add_columns_of_type(
				capture, sketch_find_type(lfirst_node(TypeName, cell)->names));
	}
}

static Capture *
foresee_drop(DropStmt *stmt, Oid role)
{
	DropStmt *known = as_catalog_knows(stmt);
	bool loses_nothing =
		stmt->behavior == DROP_RESTRICT &&
		(drops_types(stmt) || stmt->removeType == OBJECT_SCHEMA ||
		 stmt->removeType == OBJECT_COLLATION);
	Capture *capture;

	if (loses_nothing)
		known->objects = NIL;
	capture = capture_catching((Node *) known, role, true);
	if (capture->failure == NULL && !loses_nothing)
	{
		forget_retyped(capture);
		add_sketched_losses(capture, stmt);
	}
	return capture;
}

/* A rule for one table would have followed the script's rename of it. */
static Table *
as_rules_know(Table *table, ChangeClass cls)
{
	SketchTable *sketched = sketch_table(table->relid);
	Table *original = sketched ? sketched->original : NULL;

	if (original != NULL &&
		strcmp(original->qualified, table->qualified) != 0 &&
		store_value(
			"SELECT action FROM schemaevo._rule WHERE scope = $1 AND change_class = $2",
			2, original->qualified, change_class_name(cls)) != NULL)
		return original;
	return table;
}

static void
judge(Change *change)
{
	Change stand_in = *change;
	ListCell *cell;

	stand_in.reached = NIL;
	foreach(cell, change->reached)
		stand_in.reached =
			lappend(stand_in.reached, as_rules_know(lfirst(cell), change->cls));
	policy_judge(list_make1(&stand_in));
	change->action = stand_in.action;
}

Capture *
foresee(Node *statement, Oid role)
{
	/* For ownership checks only: an admin can ask about anyone's objects. */
	Oid owner = role == GetUserId() && role_is_admin(role) ?
					BOOTSTRAP_SUPERUSERID :
					role;
	Capture *capture;
	ListCell *cell;

	if (!sketch_has_history())
		capture = capture_statement(statement, owner, true);
	else if (IsA(statement, DropStmt))
		capture = foresee_drop((DropStmt *) statement, owner);
	else
		capture = capture_catching(statement, owner, true);
	capture->role = role;

	foreach(cell, capture->changes)
		judge(lfirst(cell));
	return capture;
}
