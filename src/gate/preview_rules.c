/*
 * preview_rules.c
 *	  The constraints that a row's new value would have to meet.
 *
 * They are the table's, less those that the statement drops, and those that it
 * adds. As the server does, this turns an existing one back into SQL and reads
 * that with the new types.
 *
 * Foreign keys and exclusion constraints are not tried, but noted.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/stratnum.h"
#include "access/sysattr.h"
#include "catalog/pg_am.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_inherits.h"
#include "commands/defrem.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "parser/parser.h"
#include "utils/lsyscache.h"
#include "utils/partcache.h"
#include "utils/rel.h"
#include "utils/ruleutils.h"

#include "util/compat.h"
#include "util/names.h"
#include "catalog/cascade.h"
#include "catalog/expression.h"
#include "catalog/indexes.h"
#include "gate/preview.h"

/* A constraint that is there already holds for the values that are there. */
static void
note_unchecked(const RowPlan *plan, const char *what, bool exists_today)
{
	Finding *finding = plan->finding;
	char *copy = MemoryContextStrdup(finding->context, what);

	if (exists_today &&
		type_compare(table_column(plan->table, finding->column)->type,
					 type_get(exprType(plan->result->expression),
							  exprTypmod(plan->result->expression))) !=
			TYPE_OTHER_FAMILY)
		finding->unchecked_if_altered = copy;
	else
		finding->unchecked = copy;
}

static void
require_not_null(RowPlan *plan, const char *name)
{
	NullTest *test = makeNode(NullTest);

	test->arg = (Expr *) preview_column(plan, name);
	test->nulltesttype = IS_NOT_NULL;
	test->location = -1;
	preview_add_step(plan, STEP_CHECK, (Node *) test)->violation =
		psprintf("column \"%s\" would be null", name);
}

static RowStep *
add_condition(RowPlan *plan, StepKind kind, Node *raw)
{
	return preview_add_step(
		plan, kind,
		coerce_to_boolean(
			NULL, preview_resolve(plan, raw, EXPR_KIND_CHECK_CONSTRAINT),
			"CHECK"));
}

static void
require_check(RowPlan *plan, const char *name, Node *raw)
{
	add_condition(plan, STEP_CHECK, raw)->violation =
		name ? psprintf("violates check constraint \"%s\"", name) :
			   "violates the new check constraint";
}

static RowStep *
add_index_value(RowPlan *plan, const IndexElem *part, const RowStep *filter)
{
	RowStep *step = preview_add_step(
		plan, STEP_VALUE,
		part->name ?
			preview_column(plan, part->name) :
			preview_resolve(plan, part->expr, EXPR_KIND_INDEX_EXPRESSION));

	if (filter != NULL)
		step->inputs = bms_add_member(step->inputs, filter->index);
	return step;
}

static void
add_key_part(RowPlan *plan, UniqueRule *rule, const IndexElem *part,
			 const RowStep *filter)
{
	RowStep *step = add_index_value(plan, part, filter);
	Oid opclass = ResolveOpClass(part->opclass, exprType(step->expression),
								 "btree", BTREE_AM_OID);
	Oid input = get_opclass_input_type(opclass);
	Oid collation = part->collation ?
						get_collation_oid(part->collation, false) :
						exprCollation(step->expression);

	/* Any order will do, and such strings are equal only if their bytes are. */
	if (input == TEXTOID && part->opclass == NIL && OidIsValid(collation) &&
		get_collation_isdeterministic(collation))
		collation = C_COLLATION_OID;

	rule->steps = lappend(rule->steps, step);
	rule->collations = lappend_oid(rule->collations, collation);
	rule->operators = lappend_oid(
		rule->operators, get_opfamily_member(get_opclass_family(opclass), input,
											 input, BTLessStrategyNumber));
}

static void
require_unique(RowPlan *plan, char *name, const IndexStmt *index)
{
	UniqueRule *rule = palloc0(sizeof(UniqueRule));
	RowStep *filter = index->whereClause ?
						  add_condition(plan, STEP_FILTER, index->whereClause) :
						  NULL;
	ListCell *cell;

	rule->name = name;
	rule->nulls_not_distinct = index->nulls_not_distinct;
	foreach(cell, index->indexParams)
		add_key_part(plan, rule, lfirst(cell), filter);
	plan->uniques = lappend(plan->uniques, rule);
}

/* Any index refuses a row for which one of its expressions raises an error. */
static void
require_indexable(RowPlan *plan, const IndexStmt *index)
{
	RowStep *filter = index->whereClause ?
						  add_condition(plan, STEP_FILTER, index->whereClause) :
						  NULL;
	ListCell *cell;

	foreach(cell, index->indexParams)
		if (lfirst_node(IndexElem, cell)->expr != NULL)
			(void) add_index_value(plan, lfirst(cell), filter);
}

static IndexStmt *
definition_of_index(Oid index)
{
	List *parsed = raw_parser(pg_get_indexdef_string(index), RAW_PARSE_DEFAULT);

	return castNode(IndexStmt, linitial_node(RawStmt, parsed)->stmt);
}

/* As pull_varattnos() numbers it. */
static int
member_for(AttrNumber attnum)
{
	return attnum - FirstLowInvalidHeapAttributeNumber;
}

/* Whether something on these columns has ours, and outlasts the statement. */
static bool
stays_on_column(const RowPlan *plan, const Bitmapset *columns, AttrNumber ours)
{
	TupleDesc desc = RelationGetDescr(plan->rel);

	for (int i = 0; i < desc->natts; i++)
		if (bms_is_member(member_for((AttrNumber) (i + 1)), columns) &&
			preview_drops_column(plan,
								 NameStr(TupleDescAttr(desc, i)->attname)))
			return false;
	return bms_is_member(member_for(ours), columns);
}

/* The constraints of the root that the statement drops by name. */
static List *
dropped_constraints(const RowPlan *plan)
{
	List *dropped = NIL;
	ListCell *cell;

	foreach(cell, plan->stmt->cmds)
	{
		AlterTableCmd *cmd = lfirst(cell);
		TableConstraint *constraint =
			cmd->subtype == AT_DropConstraint ?
				table_constraint(plan->root, cmd->name) :
				NULL;

		if (constraint != NULL)
			dropped = lappend(dropped, constraint);
	}
	return dropped;
}

/* An inheritance child keeps one that it has also declared itself. */
static bool
drops_constraint(const RowPlan *plan, const char *name)
{
	return preview_subcommand(plan, AT_DropConstraint, name) != NULL &&
		   (plan->table == plan->root ||
			!table_constraint(plan->table, name)->is_local);
}

static bool
drops_not_null(const RowPlan *plan, const char *name)
{
	ListCell *cell;

	foreach(cell, dropped_constraints(plan))
	{
		TableConstraint *constraint = lfirst(cell);

		if (names_contain(table_column_names(plan->root, constraint->attnums),
						  name) &&
			compat_is_not_null(constraint->type))
			return true;
	}
	return preview_subcommand(plan, AT_DropNotNull, name) != NULL;
}

static bool
drops_index(const RowPlan *plan, Oid index)
{
	ListCell *cell;

	foreach(cell, dropped_constraints(plan))
	{
		Oid dropped =
			get_constraint_index(((TableConstraint *) lfirst(cell))->oid);

		if (OidIsValid(dropped) &&
			list_member_oid(find_all_inheritors(dropped, NoLock, NULL), index))
			return true;
	}
	return false;
}

static void
keep_checks(RowPlan *plan, AttrNumber attnum)
{
	TupleConstr *constraints = RelationGetDescr(plan->rel)->constr;
	List *context =
		deparse_context_for(plan->root->name, RelationGetRelid(plan->rel));

	for (int i = 0; constraints != NULL && i < constraints->num_check; i++)
	{
		const ConstrCheck *check = &constraints->check[i];
		Node *expression = stringToNode(check->ccbin);
		Bitmapset *columns = NULL;

		pull_varattnos(expression, 1, &columns);
		if (!check->ccvalid || drops_constraint(plan, check->ccname))
			continue;
		if (bms_is_member(member_for(InvalidAttrNumber), columns))
			note_unchecked(
				plan, psprintf("check constraint \"%s\"", check->ccname), true);
		else if (stays_on_column(plan, columns, attnum))
			require_check(plan, check->ccname,
						  expression_parse(deparse_expression(
							  expression, context, false, false)));
	}
}

static void
keep_index(RowPlan *plan, Oid index, AttrNumber attnum)
{
	IndexShape *shape = index_read_shape(index);
	Bitmapset *columns = NULL;
	ListCell *cell;

	if (shape == NULL)
		return;
	pull_varattnos(shape->expressions, 1, &columns);
	foreach(cell, shape->columns)
		columns = bms_add_member(
			columns, member_for(((IndexColumn *) lfirst(cell))->attnum));
	if (!stays_on_column(plan, columns, attnum) || drops_index(plan, index))
		return;

	if (shape->is_exclusion)
		note_unchecked(
			plan, psprintf("exclusion constraint \"%s\"", get_rel_name(index)),
			true);
	else if (shape->is_unique)
		require_unique(plan, psprintf("index \"%s\"", get_rel_name(index)),
					   definition_of_index(index));
	else
		require_indexable(plan, definition_of_index(index));
}

/* Those from the column and those to it both depend on it. */
static void
keep_foreign_keys(RowPlan *plan, AttrNumber attnum)
{
	ListCell *cell;

	foreach(cell,
			cascade_dependents(RelationRelationId, plan->table->relid, attnum))
	{
		Form_pg_depend row = lfirst(cell);
		Table *table = NULL;
		TableConstraint *key = row->classid == ConstraintRelationId ?
								   table_constraint_at(row->objid, &table) :
								   NULL;

		if (key != NULL && key->type == CONSTRAINT_FOREIGN &&
			!(table->relid == plan->table->relid &&
			  drops_constraint(plan, key->name)))
			note_unchecked(plan, psprintf("foreign key \"%s\"", key->name),
						   true);
	}
}

static void
keep_constraints(RowPlan *plan)
{
	Column *column = table_column(plan->table, plan->finding->column);
	ListCell *cell;

	if (column->not_null && table_proves_not_null(plan->table, column) &&
		!drops_not_null(plan, column->name))
		require_not_null(plan, column->name);
	keep_checks(plan, column->attnum);
	foreach(cell, RelationGetIndexList(plan->rel))
		keep_index(plan, lfirst_oid(cell), column->attnum);
	keep_foreign_keys(plan, column->attnum);
}

static bool
mentions_column(Node *raw, void *name)
{
	if (raw == NULL)
		return false;
	if (IsA(raw, ColumnRef))
	{
		Node *last = llast(((ColumnRef *) raw)->fields);

		return IsA(last, String) && strcmp(strVal(last), name) == 0;
	}
	return raw_expression_tree_walker(raw, mentions_column, name);
}

static IndexStmt *
index_of_key(const RowPlan *plan, const Constraint *key, List *columns)
{
	IndexStmt *index = makeNode(IndexStmt);
	ListCell *cell;

	index->nulls_not_distinct = key->nulls_not_distinct;
	foreach(cell, columns)
	{
		IndexElem *part = makeNode(IndexElem);

		part->name = lfirst(cell);
		index->indexParams = lappend(index->indexParams, part);
	}
	if (key->indexname != NULL)
		index->nulls_not_distinct =
			index_read_shape(
				get_relname_relid(key->indexname, plan->root->namespace))
				->nulls_not_distinct;
	return index;
}

/*
 * Each table is searched for duplicates by itself. That finds them all, as long
 * as the key has the columns that choose a row's partition.
 */
static void
check_partition_keys(const RowPlan *plan, List *columns)
{
	for (Table *table = plan->table; table->relid != plan->root->relid;)
	{
		Relation parent;
		PartitionKey key;

		table = table_partition_parent(table);
		parent = relation_open(table->relid, NoLock);
		key = RelationGetPartitionKey(parent);
		for (int i = 0; i < key->partnatts; i++)
			if (key->partattrs[i] == InvalidAttrNumber ||
				!names_contain(columns, get_attname(table->relid,
													key->partattrs[i], false)))
				preview_give_up(
					plan->finding,
					"the server will refuse a key that lacks the partition key of table \"%s\"",
					table->qualified);
		relation_close(parent, NoLock);
	}
}

/* Of a key, an inheritance child gets only the NOT NULL. */
static void
add_key(RowPlan *plan, const Constraint *key, List *columns)
{
	const char *target = plan->finding->target;
	bool is_primary = key->contype == CONSTR_PRIMARY;
	char *name = is_primary ? "the new primary key" : "the new unique key";
	ListCell *cell;

	if (key->indexname != NULL)
		columns = table_index_columns(plan->root, key->indexname);
	if (target ? !names_contain(columns, target) : !is_primary)
		return;
	if (columns == NIL)
		preview_give_up(plan->finding, "index \"%s\" does not exist yet",
						key->indexname);

	foreach(cell, is_primary ? columns : NIL)
		if (target == NULL || strcmp(lfirst(cell), target) == 0)
			require_not_null(plan, lfirst(cell));
	if (plan->table != plan->root && !plan->table->is_partition)
		return;
	check_partition_keys(plan, columns);
	if (compat_without_overlaps(key))
		note_unchecked(plan, "WITHOUT OVERLAPS", false);
	else
		require_unique(plan, name, index_of_key(plan, key, columns));
}

/* "column" is the one in whose definition it is written, or NULL. */
static void
add_constraint(RowPlan *plan, const Constraint *constraint, char *column)
{
	char *target = plan->finding->target;
	ConstrType type = constraint->contype;
	List *columns = column ? list_make1(column) :
							 names_from_nodes(type == CONSTR_FOREIGN ?
												  constraint->fk_attrs :
												  constraint->keys);

	if (type == CONSTR_PRIMARY || type == CONSTR_UNIQUE)
		add_key(plan, constraint, columns);
	else if (target == NULL || constraint->skip_validation ||
			 (constraint->is_no_inherit && plan->table != plan->root))
		return;
	else if (type == CONSTR_NOTNULL && names_contain(columns, target))
		require_not_null(plan, target);
	else if (type == CONSTR_CHECK &&
			 mentions_column(constraint->raw_expr, target))
	{
		preview_note_own_text(plan);
		require_check(plan, constraint->conname, constraint->raw_expr);
	}
	else if (type == CONSTR_FOREIGN && names_contain(columns, target))
		note_unchecked(plan, "the new foreign key", false);
	else if (type == CONSTR_EXCLUSION)
		note_unchecked(plan, "the new exclusion constraint", false);
}

/* Such a new column fails the statement, whichever change is being counted. */
static bool
is_required_without_value(const RowPlan *plan, const ColumnDef *def)
{
	bool is_required = false;
	ListCell *cell;

	foreach(cell, plan->finding->preview->mapping)
		if (strcmp(((char **) lfirst(cell))[1], def->colname) == 0)
			return false;
	foreach(cell, def->constraints)
	{
		ConstrType type = lfirst_node(Constraint, cell)->contype;

		if (type == CONSTR_DEFAULT || type == CONSTR_GENERATED ||
			type == CONSTR_IDENTITY)
			return false;
		is_required |= type == CONSTR_NOTNULL;
	}
	return is_required;
}

/* Add the rules for the finding's column or key, after its new value. */
void
preview_plan_rules(RowPlan *plan)
{
	const char *target = plan->finding->target;
	ListCell *cell;

	if (plan->finding->kind == FINDING_CONVERSION)
		keep_constraints(plan);
	if (target != NULL && preview_subcommand(plan, AT_SetNotNull, target))
		require_not_null(plan, target);

	foreach(cell, plan->stmt->cmds)
	{
		AlterTableCmd *cmd = lfirst(cell);

		if (cmd->subtype == AT_AddConstraint)
			add_constraint(plan, castNode(Constraint, cmd->def), NULL);
		else if (cmd->subtype == AT_AddColumn)
		{
			ColumnDef *def = castNode(ColumnDef, cmd->def);
			ListCell *next;

			foreach(next, def->constraints)
				add_constraint(plan, lfirst(next), def->colname);
			if (is_required_without_value(plan, def))
				require_not_null(plan, def->colname);
		}
	}
	if (plan->steps == NIL)
		preview_give_up(plan->finding, "another statement adds the key");
}
