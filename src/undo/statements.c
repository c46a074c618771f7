/*
 * statements.c
 *	  What the journal needs of each kind of statement, besides the objects that
 *	  it creates and drops.
 *
 * A statement that is not known here is named by the script as not reversed.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_rewrite.h"
#include "catalog/pg_trigger.h"
#include "catalog/pg_type.h"
#include "commands/trigger.h"
#include "nodes/makefuncs.h"
#include "parser/parse_type.h"
#include "rewrite/rewriteSupport.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "util/compat.h"
#include "util/json.h"
#include "util/names.h"
#include "util/store.h"
#include "catalog/table.h"
#include "change/capture.h"
#include "undo/entry.h"

/* The steps for one kind of statement. Either may be NULL. */
typedef struct Reversal
{
	NodeTag tag;
	void (*before)(Entry *entry);
	void (*after)(Entry *entry);
} Reversal;

/* Returns false if there is no such relation, or it is temporary. */
static bool
find_relation(Entry *entry, const RangeVar *name)
{
	Oid relid = RangeVarGetRelid(name, NoLock, true);

	if (OidIsValid(relid) && get_rel_persistence(relid) != RELPERSISTENCE_TEMP)
		entry->relid = relid;
	return OidIsValid(entry->relid);
}

/* Whether a statement only sets or drops defaults and NOT NULL. */
static bool
is_simple(const Node *statement)
{
	ListCell *cell;

	if (!IsA(statement, AlterTableStmt))
		return false;
	foreach(cell, ((const AlterTableStmt *) statement)->cmds)
	{
		AlterTableType type = lfirst_node(AlterTableCmd, cell)->subtype;

		if (type != AT_ColumnDefault && type != AT_SetNotNull &&
			type != AT_DropNotNull)
			return false;
	}
	return true;
}

/* Read what the statement may alter; _read_facts() describes the lists. */
static void
read_facts(Entry *entry, List *columns, List *constraints, List *relatives,
		   bool adds_key)
{
	StringInfoData json;

	initStringInfo(&json);
	appendStringInfoChar(&json, '{');
	json_add_id(&json, "relid", entry->relid);
	json_add_list(&json, "columns", columns);
	json_add_list(&json, "constraints", constraints);
	json_add_list(&json, "relatives", relatives);
	json_add_bool(&json, "adds_key", adds_key);
	json_add_bool(&json, "is_simple", is_simple(entry->statement));
	json_add_bool(
		&json, "retypes",
		IsA(entry->statement, AlterTableStmt) &&
			capture_has_subcommand((AlterTableStmt *) entry->statement,
								   AT_AlterColumnType, NULL));
	appendStringInfoChar(&json, '}');
	entry->facts_wanted = json.data;
	entry->facts =
		entry_read("SELECT schemaevo._read_facts($1::jsonb)", json.data, NULL);
	entry->is_understood &= entry->facts != NULL;
}

static void
compare_facts(Entry *entry)
{
	char *items;

	if (entry->facts == NULL)
		return;
	items = entry_read("SELECT schemaevo._changed_facts($1::jsonb, $2::jsonb)",
					   entry->facts, entry->facts_wanted);
	entry->is_understood &= items != NULL;
	entry_add_items(entry, items);
}

/* An attribute can be added only as the last, so only that one comes back. */
static void
before_alter_composite(Entry *entry, const AlterTableStmt *stmt)
{
	const Table *type = table_get(entry->relid);
	const AlterTableCmd *cmd = linitial(stmt->cmds);
	List *columns = table_columns(type);
	const Column *last = columns != NIL ? llast(columns) : NULL;
	const char *cascade = cmd->behavior == DROP_CASCADE ? " CASCADE" : "";
	bool is_single = list_length(stmt->cmds) == 1;
	char *sql = NULL;

	if (is_single && cmd->subtype == AT_AddColumn)
		sql = psprintf("DROP ATTRIBUTE %s",
					   names_quote(castNode(ColumnDef, cmd->def)->colname));
	else if (is_single && cmd->subtype == AT_DropColumn && last != NULL &&
			 strcmp(last->name, cmd->name) == 0 && table_typed_by(type) == NIL)
		sql = psprintf("ADD ATTRIBUTE %s %s", names_quote(last->name),
					   entry_column_type(last));
	entry->is_understood = sql != NULL;
	if (sql == NULL)
		return;
	json_add(entry_begin_item(entry, "altered", InvalidOid), "first",
			 psprintf("ALTER TYPE %s %s%s", type->qualified, sql, cascade));
	entry_end_item(entry);
}

static List *
with_relative(List *relatives, const RangeVar *name)
{
	return lappend(relatives,
				   store_oid_text(RangeVarGetRelid(name, NoLock, true)));
}

static void
before_alter_table(Entry *entry)
{
	AlterTableStmt *stmt = castNode(AlterTableStmt, entry->statement);
	List *columns = NIL;
	List *constraints = NIL;
	List *relatives = NIL;
	bool adds_key = false;
	bool needs_facts = false;
	bool needs_log = false;
	ListCell *cell;

	if (!find_relation(entry, stmt->relation) || stmt->cmds == NIL)
		return;
	if (get_rel_relkind(entry->relid) == RELKIND_COMPOSITE_TYPE)
	{
		before_alter_composite(entry, stmt);
		return;
	}

	foreach(cell, stmt->cmds)
	{
		AlterTableCmd *cmd = lfirst(cell);
		Constraint *added;

		switch (cmd->subtype)
		{
			case AT_AddColumn:
			case AT_DropColumn:
				needs_log = true;
				continue;
			case AT_AlterColumnType:
				needs_log = true;
				columns = lappend(columns, cmd->name);
				break;
			case AT_ColumnDefault:
			case AT_SetNotNull:
			case AT_DropNotNull:
			case AT_AddIdentity:
			case AT_SetIdentity:
			case AT_DropIdentity:
				columns = lappend(columns, cmd->name);
				break;
			case AT_AddConstraint:
				added = castNode(Constraint, cmd->def);
				adds_key |= added->contype == CONSTR_PRIMARY;
				if (added->indexname != NULL)
					objects_note_replaced(
						entry, RelationRelationId,
						get_relname_relid(added->indexname,
										  get_rel_namespace(entry->relid)));
				break;
			case AT_ValidateConstraint:
				constraints = lappend(constraints, cmd->name);
				break;
			case AT_AlterConstraint:
				constraints =
					lappend(constraints, compat_altered_constraint(cmd));
				break;
			case AT_AddInherit:
			case AT_DropInherit:
				relatives = with_relative(relatives, (RangeVar *) cmd->def);
				break;
			case AT_AttachPartition:
			case AT_DetachPartition:
				relatives = with_relative(
					relatives, castNode(PartitionCmd, cmd->def)->name);
				entry->detaches = cmd->subtype == AT_DetachPartition;
				entry->is_understood &= stmt->objtype == OBJECT_TABLE;
				break;
			case AT_DropConstraint:
			case AT_ReplicaIdentity:
			case AT_SetLogged:
			case AT_SetUnLogged:
			case AT_ChangeOwner:
			case AT_EnableRowSecurity:
			case AT_DisableRowSecurity:
			case AT_ForceRowSecurity:
			case AT_NoForceRowSecurity:
				break;
			default:
				entry->is_understood = false;
				continue;
		}
		needs_facts = true;
	}
	if (needs_log && !entry->has_changes && !table_get(entry->relid)->governed)
		entry->is_understood = false;
	if (needs_facts)
		read_facts(entry, columns, constraints, relatives, adds_key);
}

static void
before_alter_sequence(Entry *entry)
{
	AlterSeqStmt *stmt = castNode(AlterSeqStmt, entry->statement);
	ListCell *cell;

	if (!find_relation(entry, stmt->sequence))
		return;
	foreach(cell, stmt->options)
		if (strcmp(lfirst_node(DefElem, cell)->defname, "restart") == 0)
			entry->is_understood = false;
	read_facts(entry, NIL, NIL, NIL, false);
}

static void
before_view(Entry *entry)
{
	ViewStmt *stmt = castNode(ViewStmt, entry->statement);
	Oid relid;

	if (!stmt->replace || stmt->view->relpersistence == RELPERSISTENCE_TEMP)
		return;
	relid = get_relname_relid(stmt->view->relname,
							  RangeVarGetCreationNamespace(stmt->view));
	if (!OidIsValid(relid) || get_rel_persistence(relid) == RELPERSISTENCE_TEMP)
		return;
	entry->relid = relid;
	entry->view_columns = list_length(table_columns(table_get(relid)));
	entry->view_steps =
		entry_read("SELECT schemaevo._steps_to_create($1::oid, $2::oid)",
				   store_oid_text(RelationRelationId), store_oid_text(relid));
	entry->is_understood = entry->view_steps != NULL;
}

static void
after_view(Entry *entry)
{
	char *items;

	if (entry->view_steps == NULL)
		return;
	items = entry_read(
		get_attname(entry->relid, (AttrNumber) (entry->view_columns + 1),
					true) != NULL ?
			"SELECT schemaevo._replaced_view_items($1::oid, $2::jsonb, true)" :
			"SELECT schemaevo._replaced_view_items($1::oid, $2::jsonb, false)",
		store_oid_text(entry->relid), entry->view_steps);
	entry->is_understood = entry->leaves_objects = items != NULL;
	entry_add_items(entry, items);
}

static void
before_trigger(Entry *entry)
{
	CreateTrigStmt *stmt = castNode(CreateTrigStmt, entry->statement);

	if (stmt->replace && find_relation(entry, stmt->relation))
		objects_note_replaced(
			entry, TriggerRelationId,
			get_trigger_oid(entry->relid, stmt->trigname, true));
}

static void
before_rule(Entry *entry)
{
	RuleStmt *stmt = castNode(RuleStmt, entry->statement);

	if (strcmp(stmt->rulename, ViewSelectRuleName) == 0)
		entry->is_understood = false;
	else if (stmt->replace && find_relation(entry, stmt->relation))
		objects_note_replaced(
			entry, RewriteRelationId,
			get_rewrite_oid(entry->relid, stmt->rulename, true));
}

/* Of an extension, the catalog does not tell all that its script did. */
static void
before_drop(Entry *entry)
{
	if (castNode(DropStmt, entry->statement)->removeType == OBJECT_EXTENSION)
		entry->is_watched = entry->is_understood = false;
}

/* The server has no way to remove a label. */
static void
after_alter_enum(Entry *entry)
{
	AlterEnumStmt *stmt = castNode(AlterEnumStmt, entry->statement);

	if (stmt->oldVal == NULL)
		entry->is_understood = false;
	else
		entry_add_sql(
			entry, InvalidOid,
			psprintf("ALTER TYPE %s RENAME VALUE %s TO %s",
					 format_type_be_qualified(typenameTypeId(
						 NULL, makeTypeNameFromNameList(stmt->typeName))),
					 quote_literal_cstr(stmt->newVal),
					 quote_literal_cstr(stmt->oldVal)));
}

/*
 * Note an object that the server has just altered, and the caches still show as
 * it was. A type's array may be altered first, to make way.
 */
void
statements_note_altered(Entry *entry, const ObjectAddress *address)
{
	Oid classid = address->classId;

	if (OidIsValid(entry->altered.classId) ||
		!(IsA(entry->statement, RenameStmt) ||
		  IsA(entry->statement, AlterObjectSchemaStmt)))
		return;
	if (classid == NamespaceRelationId || classid == ProcedureRelationId ||
		(classid == TypeRelationId && !type_is_array(address->objectId)))
	{
		entry->altered = *address;
		entry->old_namespace = get_object_namespace(address);
	}
}

/* ALTER and the present name of what was renamed or moved, or NULL. */
static char *
alter_prefix(const Entry *entry)
{
	Oid classid = entry->altered.classId;

	if (OidIsValid(entry->relid))
		return psprintf(
			"ALTER %s %s",
			get_rel_relkind(entry->relid) == RELKIND_COMPOSITE_TYPE ? "TYPE" :
																	  "TABLE",
			names_of_relation(entry->relid));
	if (!OidIsValid(classid))
		return NULL;
	return psprintf("ALTER %s %s",
					classid == NamespaceRelationId ? "SCHEMA" :
					classid == ProcedureRelationId ? "ROUTINE" :
													 "TYPE",
					getObjectIdentity(&entry->altered, false));
}

static void
before_rename(Entry *entry)
{
	RenameStmt *stmt = castNode(RenameStmt, entry->statement);

	if (stmt->relation != NULL)
		entry->is_watched = find_relation(entry, stmt->relation);
}

static char *
old_name_in(const RenameStmt *stmt)
{
	if (stmt->subname != NULL)
		return stmt->subname;
	if (stmt->relation != NULL)
		return stmt->relation->relname;
	return strVal(llast(IsA(stmt->object, ObjectWithArgs) ?
							((ObjectWithArgs *) stmt->object)->objname :
							castNode(List, stmt->object)));
}

static void
after_rename(Entry *entry)
{
	RenameStmt *stmt = castNode(RenameStmt, entry->statement);
	ObjectType type = stmt->renameType;
	char *new_name = names_quote(stmt->newname);
	char *head = alter_prefix(entry);

	if (head == NULL)
	{
		entry->is_understood = false;
		return;
	}
	if (type == OBJECT_COLUMN)
		head = psprintf("%s RENAME COLUMN %s", head, new_name);
	else if (type == OBJECT_ATTRIBUTE)
		head = psprintf("%s RENAME ATTRIBUTE %s", head, new_name);
	else if (type == OBJECT_TABCONSTRAINT)
		head = psprintf("%s RENAME CONSTRAINT %s", head, new_name);
	else if (type == OBJECT_TRIGGER || type == OBJECT_RULE ||
			 type == OBJECT_POLICY)
		head = psprintf("ALTER %s %s ON %s RENAME",
						type == OBJECT_TRIGGER ? "TRIGGER" :
						type == OBJECT_RULE	   ? "RULE" :
												 "POLICY",
						new_name, names_of_relation(entry->relid));
	else
		head = psprintf("%s RENAME", head);
	entry_add_sql(entry, entry->relid,
				  psprintf("%s TO %s%s", head, names_quote(old_name_in(stmt)),
						   stmt->behavior == DROP_CASCADE ? " CASCADE" : ""));
}

/* Moving an extension alters each of its members. */
static void
before_set_schema(Entry *entry)
{
	AlterObjectSchemaStmt *stmt =
		castNode(AlterObjectSchemaStmt, entry->statement);

	if (stmt->objectType == OBJECT_EXTENSION)
		entry->is_watched = entry->is_understood = false;
	else if (stmt->relation != NULL)
	{
		entry->is_watched = find_relation(entry, stmt->relation);
		entry->old_namespace = get_rel_namespace(entry->relid);
	}
}

static void
after_set_schema(Entry *entry)
{
	char *head = alter_prefix(entry);

	if (head == NULL)
		entry->is_understood = false;
	else
		entry_add_sql(
			entry, entry->relid,
			psprintf("%s SET SCHEMA %s", head,
					 names_quote(get_namespace_name(entry->old_namespace))));
}

static const Reversal reversals[] = {
	{T_AlterTableStmt, before_alter_table, compare_facts},
	{T_AlterSeqStmt, before_alter_sequence, compare_facts},
	{T_AlterEnumStmt, NULL, after_alter_enum},
	{T_RenameStmt, before_rename, after_rename},
	{T_AlterObjectSchemaStmt, before_set_schema, after_set_schema},
	{T_ViewStmt, before_view, after_view},
	{T_CreateTrigStmt, before_trigger, NULL},
	{T_RuleStmt, before_rule, NULL},
	{T_DropStmt, before_drop, NULL},

	/* These only create. */
	{.tag = T_CompositeTypeStmt},
	{.tag = T_CreateDomainStmt},
	{.tag = T_CreateEnumStmt},
	{.tag = T_CreateExtensionStmt},
	{.tag = T_CreateForeignTableStmt},
	{.tag = T_CreateFunctionStmt},
	{.tag = T_CreatePolicyStmt},
	{.tag = T_CreateRangeStmt},
	{.tag = T_CreateSchemaStmt},
	{.tag = T_CreateSeqStmt},
	{.tag = T_CreateStatsStmt},
	{.tag = T_CreateStmt},
	{.tag = T_CreateTableAsStmt},
	{.tag = T_DefineStmt},
	{.tag = T_IndexStmt},
};

static const Reversal *
reversal_of(const Node *statement)
{
	for (size_t i = 0; i < lengthof(reversals); i++)
		if (reversals[i].tag == nodeTag(statement))
			return &reversals[i];
	return NULL;
}

/*
 * Decide how far a statement is followed, and note what it is about to replace.
 * DROP OWNED is followed, but also revokes.
 */
void
statements_before(Entry *entry)
{
	const Reversal *reversal = reversal_of(entry->statement);

	entry->is_understood = reversal != NULL;
	entry->is_watched =
		reversal != NULL || IsA(entry->statement, DropOwnedStmt);
	if (reversal != NULL && reversal->before != NULL)
		reversal->before(entry);
}

/*
 * Hear of a statement that the gate runs to keep what a drop would lose. An
 * enum that kept data uses is not dropped, but moved to the vault, and first
 * loses its grants and its owner.
 */
void
statements_note_own(Entry *entry, const Node *own)
{
	Node *name = NULL;

	if (IsA(own, GrantStmt) && ((GrantStmt *) own)->objtype == OBJECT_TYPE)
		name = linitial(((GrantStmt *) own)->objects);
	else if (IsA(own, AlterOwnerStmt) &&
			 ((AlterOwnerStmt *) own)->objectType == OBJECT_TYPE)
		name = ((AlterOwnerStmt *) own)->object;
	if (name != NULL && (IsA(entry->statement, DropStmt) ||
						 IsA(entry->statement, DropOwnedStmt)))
		objects_note_replaced(entry, TypeRelationId,
							  typenameTypeId(NULL, makeTypeNameFromNameList(
													   castNode(List, name))));
}

/* Add the items for what a statement that has run has altered. */
void
statements_after(Entry *entry)
{
	const Reversal *reversal = reversal_of(entry->statement);

	if (reversal != NULL && reversal->after != NULL)
		reversal->after(entry);
}
