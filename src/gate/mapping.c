/*
 * mapping.c
 *	  Carries a dropped column's values into the column that replaces it.
 *
 * The new column is added as written and then filled by a rewrite. A rename
 * would be cheaper, but would leave the columns in another order than the same
 * migration gives everywhere else. Its constraints wait until it is filled.
 *
 * Either column may be that of an earlier statement of the transaction. The old
 * one is retired until it has been read. If it has been archived already, its
 * values are brought back in a spare column for as long as that takes.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_rewrite.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "parser/parse_coerce.h"
#include "tcop/utility.h"
#include "utils/lsyscache.h"

#include "util/compat.h"
#include "util/names.h"
#include "util/store.h"
#include "catalog/conversion.h"
#include "catalog/hosted.h"
#include "kept/hidden.h"
#include "kept/kept.h"
#include "kept/scan.h"
#include "gate/approval.h"
#include "gate/frame.h"

typedef struct Mapping
{
	char *old_name;
	char *new_name;
	Change *add; /* NULL if an earlier statement added the column */
	Change *drop; /* NULL if an earlier statement dropped the column */
	EarlierColumn *earlier; /* in either of those cases */
	bool had_default; /* the new column, when it was added */
	bool not_null; /* the new column is going to be */
	bool old_not_null; /* the old one is known to have been */
	bool gave_up_name; /* the old one, to a column of this statement */
	char *spare; /* the column that has its values from the vault, if any */
} Mapping;

static AlterTableCmd *
make_subcommand(AlterTableType subtype, const char *name, void *def)
{
	AlterTableCmd *cmd = makeNode(AlterTableCmd);

	cmd->subtype = subtype;
	cmd->name = name ? pstrdup(name) : NULL;
	cmd->def = def;
	return cmd;
}

/* DEFERRABLE and its like are separate items after a column's constraint. */
static void
apply_attribute(Constraint *constraint, ConstrType attribute)
{
	if (attribute == CONSTR_ATTR_DEFERRABLE ||
		attribute == CONSTR_ATTR_DEFERRED)
		constraint->deferrable = true;
	if (attribute == CONSTR_ATTR_DEFERRED)
		constraint->initdeferred = true;
	compat_apply_enforcement(constraint, attribute);
}

/* Turn the new column's constraints into subcommands for later. */
static void
defer_column_constraints(Frame *frame, Mapping *mapping, ColumnDef *def)
{
	List *column = list_make1(makeString(mapping->add->column));
	Constraint *last = NULL;
	ListCell *cell;

	foreach(cell, def->constraints)
	{
		Constraint *constraint = copyObject(lfirst_node(Constraint, cell));

		switch (constraint->contype)
		{
			case CONSTR_NULL:
			case CONSTR_DEFAULT:
			case CONSTR_IDENTITY:
				continue;
			case CONSTR_GENERATED:
				ereport(
					ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg(
						"cannot carry the values of column \"%s\" into generated column \"%s\"",
						mapping->old_name, mapping->add->column),
					errhint(
						"Approve the proposal again with mapping => '{}' to run the statement as written."));
				break;
			case CONSTR_NOTNULL:
				mapping->not_null = true;
				constraint->keys = column;
				/* Where the server has it as a constraint, it has a name. */
				frame->deferred = lappend(
					frame->deferred,
					compat_is_not_null(CONSTRAINT_NOTNULL) ?
						make_subcommand(AT_AddConstraint, NULL, constraint) :
						make_subcommand(AT_SetNotNull, mapping->add->column,
										NULL));
				break;
			case CONSTR_PRIMARY:
			case CONSTR_UNIQUE:
			case CONSTR_FOREIGN:
			case CONSTR_CHECK:
				if (constraint->contype == CONSTR_FOREIGN)
					constraint->fk_attrs = column;
				else if (constraint->contype != CONSTR_CHECK)
					constraint->keys = column;
				frame->deferred =
					lappend(frame->deferred, make_subcommand(AT_AddConstraint,
															 NULL, constraint));
				last = constraint;
				break;
			default:
				if (last != NULL)
					apply_attribute(last, constraint->contype);
		}
		def->constraints = foreach_delete_current(def->constraints, cell);
	}
}

static void
defer_subcommands(Frame *frame, AlterTableStmt *stmt)
{
	ListCell *cell;

	foreach(cell, stmt->cmds)
	{
		AlterTableCmd *cmd = lfirst(cell);

		if (cmd->subtype == AT_AddConstraint || cmd->subtype == AT_SetNotNull ||
			cmd->subtype == AT_AddIdentity ||
			cmd->subtype == AT_AlterConstraint ||
			cmd->subtype == AT_ValidateConstraint ||
			cmd->subtype == AT_ReplicaIdentity || cmd->subtype == AT_ClusterOn)
		{
			frame->deferred = lappend(frame->deferred, copyObject(cmd));
			stmt->cmds = foreach_delete_current(stmt->cmds, cell);
		}
	}
}

/* The server refuses to rewrite a column that a view reads. */
static void
note_views_over(Capture *capture, List *tables, const char *name)
{
	ListCell *cell;

	foreach(cell, tables)
	{
		Table *table = lfirst(cell);
		List *rows = cascade_dependents(RelationRelationId, table->relid,
										table_column(table, name)->attnum);
		ListCell *next;

		foreach(next, rows)
		{
			Form_pg_depend row = lfirst(next);
			Oid view = row->classid == RewriteRelationId ?
						   table_view_of_rule(row->objid) :
						   InvalidOid;

			if (OidIsValid(view) &&
				!cascade_reaches(capture->cascade, row->classid, row->objid, 0))
				capture->views = list_append_unique_oid(capture->views, view);
		}
	}
}

/* ALTER TYPE replaces the columns of typed tables, which cannot be filled. */
static bool
is_moved_elsewhere(const Capture *capture, const char *old_name,
				   const char *new_name)
{
	ListCell *cell;

	foreach(cell, capture->changes)
	{
		Change *change = lfirst(cell);

		if (change->operation == OP_REPLACE_COLUMN &&
			change->table->relid != capture->table->relid &&
			strcmp(change->column, old_name) == 0)
			return strcmp(old_name, new_name) != 0;
	}
	return false;
}

static void
add_mapping(Frame *frame, char *old_name, char *new_name)
{
	Capture *capture = frame->capture;
	Table *table = capture->table;
	Mapping *mapping = palloc0(sizeof(Mapping));

	mapping->old_name = old_name;
	mapping->new_name = new_name;
	mapping->add = capture_find(capture, OP_ADD_COLUMN, table, new_name);
	mapping->drop = capture_find(capture, OP_DROP_COLUMN, table, old_name);

	/* The approval also covers other changes, and this is one of those. */
	if (mapping->add == NULL && mapping->drop == NULL &&
		!is_moved_elsewhere(capture, old_name, new_name))
		return;
	if (mapping->drop == NULL)
		mapping->earlier =
			earlier_drop_named(capture->earlier, table, old_name);
	else if (mapping->add == NULL &&
			 !capture_find(capture, OP_DROP_COLUMN, table, new_name))
		mapping->earlier = earlier_add_named(capture->earlier, table, new_name);

	if ((mapping->earlier == NULL && !(mapping->add && mapping->drop)) ||
		(mapping->drop ? !mapping->drop->can_retire :
						 mapping->earlier->kept_id == 0))
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg(
				"cannot carry the values of column \"%s\" into \"%s\" as was approved",
				old_name, new_name),
			errdetail(
				"That needs the new column to be added in this transaction, and the old one to be dropped from every table that inherits it."),
			errhint(
				"Approve the proposal again with mapping => '{}' to run the statement as written."));

	mapping->old_not_null =
		mapping->drop != NULL && table_column(table, old_name)->not_null;
	if (mapping->add != NULL)
	{
		mapping->had_default = mapping->add->cls == CLASS_ADD_COLUMN_DEFAULT;
		defer_column_constraints(frame, mapping,
								 castNode(ColumnDef, mapping->add->cmd->def));
	}
	else
	{
		mapping->had_default = mapping->earlier->had_default;
		note_views_over(capture, mapping->drop->reached, new_name);
	}
	frame->mappings = lappend(frame->mappings, mapping);
}

/*
 * Before an ALTER TABLE runs: find its approved mappings, and take the new
 * columns' constraints out of the parse tree until mapping_finish().
 */
void
mapping_prepare(Frame *frame)
{
	Capture *capture = frame->capture;
	List *pairs;
	ListCell *cell;

	if (!IsA(capture->statement, AlterTableStmt))
		return;
	pairs = approval_mappings(capture->changes);
	foreach(cell, pairs)
	{
		char **pair = lfirst(cell);

		add_mapping(frame, pair[0], pair[1]);
	}
	if (frame->mappings != NIL)
		defer_subcommands(frame, (AlterTableStmt *) capture->statement);
}

/* Whether a mapping is going to read the column that this change drops. */
bool
mapping_reads(const Frame *frame, const Change *drop)
{
	ListCell *cell;

	foreach(cell, frame->mappings)
		if (((Mapping *) lfirst(cell))->drop == drop)
			return true;
	return false;
}

static int64
kept_id_of(const Mapping *mapping)
{
	return mapping->drop ? mapping->drop->kept_id : mapping->earlier->kept_id;
}

/* The old column's present name, or NULL if it has left the table. */
static char *
retired_name(const Mapping *mapping)
{
	return store_value(
		"SELECT retired_as FROM schemaevo._kept_entries WHERE id = $1::bigint",
		1, store_id_text(kept_id_of(mapping)));
}

/*
 * Once the old columns are retired: set aside those whose names the statement
 * wants, which would otherwise be archived before they are read.
 */
void
mapping_free_names(Frame *frame)
{
	Capture *capture = frame->capture;
	ListCell *cell;

	foreach(cell, frame->mappings)
	{
		Mapping *mapping = lfirst(cell);
		char *name = retired_name(mapping);

		mapping->gave_up_name =
			name != NULL &&
			capture_find(capture, OP_ADD_COLUMN, capture->table, name) != NULL;
		if (mapping->gave_up_name)
			retire_set_aside(table_get(capture->table->relid), name);
	}
}

/* As a part of the user's statement: with its rights, and no event triggers. */
static void
run_subcommands(Frame *frame, List *cmds)
{
	AlterTableStmt *stmt = makeNode(AlterTableStmt);
	PlannedStmt *wrapper = makeNode(PlannedStmt);

	stmt->relation = copyObject(
		castNode(AlterTableStmt, frame->capture->statement)->relation);
	stmt->objtype = OBJECT_TABLE;
	stmt->cmds = cmds;
	wrapper->commandType = CMD_UTILITY;
	wrapper->utilityStmt = (Node *) stmt;
	wrapper->stmt_location = -1;
	ProcessUtility(wrapper, frame->text, false, PROCESS_UTILITY_SUBCOMMAND,
				   NULL, NULL, None_Receiver, NULL);
	CommandCounterIncrement();
}

static Node *
column_reference(const Column *column)
{
	ColumnRef *reference = makeNode(ColumnRef);

	reference->fields = list_make1(makeString(column->name));
	reference->location = -1;
	return (Node *) reference;
}

/* With no length, so that a value that is too long is refused and not cut. */
static Node *
cast_to(Node *expression, Oid type)
{
	TypeCast *cast = makeNode(TypeCast);

	cast->arg = expression;
	cast->typeName = makeTypeNameFromOid(getBaseType(type), -1);
	cast->location = -1;
	return (Node *) cast;
}

/*
 * Where the old column was NULL, a new one that must not be keeps its default.
 * One without a default keeps whatever was written to it.
 */
static bool
skips_nulls(const Mapping *mapping, const Column *to)
{
	return mapping->not_null || to->not_null || !mapping->had_default;
}

/*
 * An OID needs no rights on the type's schema. But an extension that manages
 * the table reads our subcommand too, and expects a name, as the parser gives.
 */
static TypeName *
type_name_for(List *tree, TypeRef type)
{
	if (OidIsValid(hosted_manager_of_any(tree)))
		return compat_parse_type_name(type.name);
	return makeTypeNameFromOid(type.oid, type.typmod);
}

static AlterTableCmd *
fill_subcommand(List *tree, const Mapping *mapping, const Column *from,
				const Column *to)
{
	ColumnDef *def = makeNode(ColumnDef);
	Node *value = column_reference(from);

	if (!can_coerce_type(1, &from->type.oid, &to->type.oid, COERCION_EXPLICIT))
		value = cast_to(value, TEXTOID);
	value = cast_to(value, to->type.oid);

	if (skips_nulls(mapping, to))
	{
		CoalesceExpr *coalesce = makeNode(CoalesceExpr);

		coalesce->args =
			list_make2(value, cast_to(column_reference(to), to->type.oid));
		coalesce->location = -1;
		value = (Node *) coalesce;
	}
	def->typeName = type_name_for(tree, to->type);
	def->collOid = to->collation;
	def->raw_default = value;
	def->location = -1;
	return make_subcommand(AT_AlterColumnType, to->name, def);
}

/* The column that has the old one's values now. */
static Column *
source_column(Table *table, Mapping *mapping)
{
	char *name = mapping->spare ? mapping->spare : retired_name(mapping);

	if (name == NULL)
		name = mapping->spare = store_value(
			"SELECT schemaevo._lend_column($1::bigint, $2::oid)", 2,
			store_id_text(kept_id_of(mapping)), store_oid_text(table->relid));
	if (name == NULL)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg(
				"cannot carry over the values of column \"%s\", which has left table \"%s\"",
				mapping->old_name, table->qualified),
			errdetail("It has been purged, or some of its rows have changed."),
			errhint(
				"Approve the proposal again with mapping => '{}' to run the statement as written."));
	return table_column(table, name);
}

/* Whether an inheritance child had the column before its parent gave it one. */
static bool
is_merged(List *tree, const char *name)
{
	ListCell *cell;

	for_each_from(cell, tree, 1)
	{
		Column *column = table_column(lfirst(cell), name);

		if (column->is_local || column->inherited_count > 1)
			return true;
	}
	return false;
}

/* Whether the new column can hold more than this statement has put there. */
static bool
may_have_own_values(const Mapping *mapping, List *tree)
{
	return mapping->add == NULL || is_merged(tree, mapping->new_name);
}

/* Whether a table has brought the column along, since it was added. */
static bool
has_joined(const Table *table, const Mapping *mapping)
{
	return mapping->add == NULL &&
		   !list_member_oid(mapping->earlier->reached, table->relid);
}

/*
 * Whether the fill would overwrite a value in one table. A row that is older
 * than the column only shows its default. That is a value of its own if the
 * column is "merged", or the table has joined since.
 */
static bool
overwrites_in(const Table *table, const Mapping *mapping, const Column *from,
			  const Column *to, bool merged)
{
	RowScan *scan = scan_begin(table->relid);
	AttrNumber source = get_attnum(table->relid, from->name);
	AttrNumber target = get_attnum(table->relid, to->name);
	bool is_own_default = merged || has_joined(table, mapping);
	bool found = false;

	while (!found && scan_next(scan))
	{
		TupleTableSlot *slot = scan->slot;

		if (!is_own_default && TTS_IS_BUFFERTUPLE(slot) &&
			HeapTupleHeaderGetNatts(
				ExecFetchSlotHeapTuple(slot, false, NULL)->t_data) < target)
			continue;
		found = !slot_attisnull(slot, target) &&
				!(slot_attisnull(slot, source) && skips_nulls(mapping, to));
	}
	scan_end(scan);
	return found;
}

/*
 * If the new column has values that the fill would overwrite, keep them as for
 * any conversion. Returns what values_keep_altered() does, or NULL.
 */
static ValueCopy *
keep_overwritten(List *tree, const Mapping *mapping, const Column *from,
				 const Column *to, AlterTableCmd *fill)
{
	Table *table = linitial(tree);
	const Change *cause = mapping->add ? mapping->add : mapping->drop;
	bool merged = is_merged(tree, to->name);
	bool overwrites = false;
	Change *change;
	ListCell *cell;

	foreach(cell, may_have_own_values(mapping, tree) ? tree : NIL)
		if (!overwrites && table_stores_rows(lfirst(cell)) &&
			!((Table *) lfirst(cell))->is_temporary)
			overwrites = overwrites_in(lfirst(cell), mapping, from, to, merged);
	if (!overwrites)
		return NULL;

	change = change_make(CLASS_CONVERT_TYPE, OP_ALTER_TYPE, table, to->name);
	change->reached = tree;
	change->old_type = change->new_type = to->type.name;
	change->rewrites = true;
	change->cmd = fill;
	change->conversion = conversion_make(
		table, to, to->type,
		copyObject(castNode(ColumnDef, fill->def)->raw_default));
	change->action = ACTION_CONFIRM;
	change->id = cause->id;
	change->table_id = cause->table_id;
	return values_keep_altered(change);
}

static bool
replaced_nulls(Table *table, const Mapping *mapping, const Column *from,
			   const Column *to)
{
	if (mapping->old_not_null || !skips_nulls(mapping, to) ||
		!(mapping->had_default ||
		  may_have_own_values(mapping, table_tree(table))))
		return false;
	return store_value(
			   "SELECT true FROM schemaevo._scan($1::oid, ARRAY[$2, $3])"
			   " WHERE texts[1] IS NULL AND texts[2] IS NOT NULL LIMIT 1",
			   3, store_oid_text(table->relid), from->name, to->name) != NULL;
}

/* Tell the log, and the transaction's later statements, what was carried. */
static void
note_mapping(const Mapping *mapping)
{
	if (mapping->add != NULL)
	{
		mapping->add->mapped_from = mapping->old_name;
		mapping->add->rewrites = true;
	}
	else
	{
		mapping->drop->mapped_to = mapping->new_name;
		mapping->drop->rewrites = true;
	}
	if (mapping->earlier != NULL)
		earlier_mark(earlier_in_transaction(), mapping->earlier, MARK_MAPPED);
}

/* Whether the old column was retired only to be read. */
static bool
must_leave(const Mapping *mapping)
{
	return mapping->gave_up_name ||
		   (mapping->drop ? change_archives_column(mapping->drop) :
							mapping->earlier->action == ACTION_ARCHIVE);
}

/* The old column has no more to keep once the new one has every value. */
static void
settle(Table *table, Mapping *mapping)
{
	Column *to = table_column(table, mapping->new_name);
	Column *from = source_column(table, mapping);
	TypeRelation relation = type_compare(from->type, to->type);
	bool is_exact = (relation == TYPE_SAME || relation == TYPE_WIDER) &&
					!replaced_nulls(table, mapping, from, to);

	note_mapping(mapping);
	store_query("SELECT schemaevo._advance_sequence($1::oid, $2)", 2,
				store_oid_text(table->relid), to->name);
	if (mapping->spare != NULL)
	{
		kept_run(table, "ALTER TABLE %s DROP COLUMN %s", table->qualified,
				 names_quote(mapping->spare));
		if (is_exact)
			store_query("SELECT schemaevo._use_up_entry($1::bigint, $2)", 2,
						store_id_text(kept_id_of(mapping)), to->name);
	}
	else if (is_exact)
	{
		store_query(
			"SELECT schemaevo._move_kept_key($1::bigint, $2, $3)", 3,
			store_id_text(
				(mapping->add ? mapping->add : mapping->drop)->table_id),
			from->name, to->name);
		retire_remove(table, from->name);
		if (mapping->drop != NULL)
		{
			mapping->drop->outcome = OUTCOME_APPLIED;
			mapping->drop->kept_id = 0;
		}
	}
	else if (must_leave(mapping))
	{
		retire_evict(table, from->name);
		if (mapping->drop != NULL)
			mapping->drop->outcome = OUTCOME_ARCHIVED;
	}
}

/*
 * After it has run: fill the new columns, keeping any values that they had, add
 * their constraints, and remove each old column whose values all arrived
 * unchanged.
 */
void
mapping_finish(Frame *frame)
{
	Table *table;
	List *tree;
	List *fills = NIL;
	List *copies = NIL;
	ListCell *cell;

	if (frame->mappings == NIL)
		return;
	table = table_get(frame->capture->table->relid);
	tree = table_tree(table);
	hidden_rows_forbid(table, "carry values over in");
	foreach(cell, frame->mappings)
	{
		Mapping *mapping = lfirst(cell);
		Column *from = source_column(table, mapping);
		Column *to = table_column(table, mapping->new_name);
		AlterTableCmd *fill = fill_subcommand(tree, mapping, from, to);
		ValueCopy *copy = keep_overwritten(tree, mapping, from, to, fill);

		fills = lappend(fills, fill);
		if (copy != NULL)
			copies = lappend(copies, copy);
	}
	foreach(cell, tree)
		frame->capture->retyped = lappend_oid(frame->capture->retyped,
											  ((Table *) lfirst(cell))->relid);

	run_subcommands(frame, fills);
	foreach(cell, copies)
		values_finish(lfirst(cell));
	if (frame->deferred != NIL)
		run_subcommands(frame, frame->deferred);
	foreach(cell, frame->mappings)
		settle(table, lfirst(cell));
}
