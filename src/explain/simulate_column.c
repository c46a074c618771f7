/*
 * simulate_column.c
 *	  Adds, alters and removes the columns of a sketched table.
 */
#include "postgres.h"

#include "catalog/pg_attrdef.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_depend.h"
#include "nodes/nodeFuncs.h"
#include "utils/syscache.h"
#include "utils/varlena.h"

#include "util/compat.h"
#include "util/names.h"
#include "catalog/expression.h"
#include "explain/opaque.h"
#include "explain/simulate.h"
#include "explain/uncertain.h"

static ObjectAddress *
address_of(const SketchTable *table, const SketchColumn *column)
{
	return cascade_address(RelationRelationId, table->table.relid,
						   column->column.attnum);
}

/*
 * Notes too where a cascade could reach the column by a way that we can't see.
 */
static void
depend_on_type(SketchTable *table, SketchColumn *sketched)
{
	const Column *column = &sketched->column;
	Oid innermost = type_innermost(column->type.oid);
	Table *relation = table_get(current_catalog->type_shape(innermost).relid);

	sketch_depend(address_of(table, sketched),
				  cascade_address(TypeRelationId, column->type.oid, 0),
				  DEPENDENCY_NORMAL);
	sketch_depend(address_of(table, sketched),
				  cascade_address(CollationRelationId, column->collation, 0),
				  DEPENDENCY_NORMAL);

	if ((sketch_type(innermost) && sketch_type(innermost)->assumed != 0) ||
		(OidIsValid(column->collation) &&
		 !SearchSysCacheExists1(COLLOID, ObjectIdGetDatum(column->collation))))
		sketch_note_line(&sketch->tied_column);
	if (relation != NULL && (relation->relkind == RELKIND_VIEW ||
							 relation->relkind == RELKIND_MATVIEW))
	{
		uncertain_add_dependencies();
		sketch_note_line(&sketch->stored_view);
	}

	/* If the statement has a verdict, that has been put in doubt already. */
	if (table->table.governed && sketch_is_temporary_type(column->type.oid) &&
		sketch->capture->changes == NIL)
		simulate_report_unknown(psprintf(
			"it may fail: column \"%s\" would depend on a temporary object",
			column->name));
}

/* Removes a column. What depends on it is the caller's concern. */
void
column_remove(SketchTable *table, SketchColumn *column)
{
	(void) sketch_forget(RelationRelationId, table->table.relid,
						 column->column.attnum, InvalidOid, InvalidOid, 0);
	table->columns = list_delete_ptr(table->columns, column);
}

/* Archives the retired column that has a name, if the table has one. */
void
column_free_name(SketchTable *table, const char *name)
{
	SketchColumn *retired = sketch_column(table, name);

	if (retired == NULL)
		return;
	if (retired->column.retired &&
		cascade_column_users(list_make1(&table->table), name) != NIL)
		simulate_report_unknown(psprintf(
			"it may fail: another object depends on retired column \"%s\"",
			name));
	column_remove(table, retired);
}

/*
 * Adds a local column with the name, type and collation of a model, and nothing
 * else of it. A retired column of that name makes way.
 */
SketchColumn *
column_add(SketchTable *table, const Column *model)
{
	SketchColumn *added = palloc0(sizeof(SketchColumn));

	column_free_name(table, model->name);
	if (table->last_attnum == PG_INT16_MAX)
		ereport(ERROR, errcode(ERRCODE_TOO_MANY_COLUMNS),
				errmsg("tables can have at most %d columns",
					   MaxHeapAttributeNumber));

	added->column = (Column){.name = pstrdup(model->name),
							 .attnum = ++table->last_attnum,
							 .type = model->type,
							 .collation = model->collation,
							 .is_local = true};
	table->columns = lappend(table->columns, added);
	depend_on_type(table, added);
	return added;
}

/*
 * Adds a column that a query has given the table, of a type that is not known.
 */
void
column_add_unseen(SketchTable *table, const char *name)
{
	Column model = {.name = pstrdup(name), .type = type_get(UNKNOWNOID, -1)};

	Assert(table->unseen_columns != 0);
	(void) column_add(table, &model);
}

/* A serial or identity column's. */
static Oid
add_sequence(SketchTable *table, SketchColumn *column, DependencyType type)
{
	char *name =
		sketch_choose_name(table, list_make1(column->column.name), "seq", true);
	Oid relid = sketch_add_table(table->table.namespace, name, RELKIND_SEQUENCE)
					->table.relid;

	sketch_depend(cascade_address(RelationRelationId, relid, 0),
				  address_of(table, column), type);
	return relid;
}

/* Replaces a column's default by one that depends on nothing else so far. */
static ObjectAddress *
add_default(SketchTable *table, SketchColumn *column, char generated)
{
	ObjectAddress *address =
		cascade_address(AttrDefaultRelationId, sketch_new_oid(), 0);

	column_set_default(table, column, NULL, '\0');
	column->default_oid = address->objectId;
	column->column.has_default = true;
	column->column.generated = generated;
	sketch_depend(address, address_of(table, column),
				  generated ? DEPENDENCY_INTERNAL : DEPENDENCY_AUTO);
	return address;
}

/*
 * Adds the column that a definition names, without its clauses. If the table
 * has inherited one of that name, that becomes local instead.
 */
SketchColumn *
column_define(SketchTable *table, ColumnDef *def)
{
	SketchColumn *column = sketch_column(table, def->colname);
	Column model = {.name = def->colname};
	bool is_serial;

	Assert(def->typeName != NULL);
	model.type = definition_type(def, &is_serial);
	model.collation = definition_collation(def, model.type.oid);
	if (column == NULL || column->column.retired)
		column = column_add(table, &model);
	column->column.is_local = true;

	if (is_serial)
	{
		sketch_depend(
			add_default(table, column, '\0'),
			cascade_address(RelationRelationId,
							add_sequence(table, column, DEPENDENCY_AUTO), 0),
			DEPENDENCY_NORMAL);
		constraint_set_not_null(table, def->colname, NULL, false);
	}
	return column;
}

/*
 * Gives a column the identity of a pg_attribute.attidentity, which may be none.
 */
void
column_set_identity(SketchTable *table, SketchColumn *column, char identity)
{
	List *rows = sketch_dependents(address_of(table, column));
	ListCell *cell;

	foreach(cell, rows)
	{
		Form_pg_depend row = lfirst(cell);

		if (row->classid == RelationRelationId && row->objsubid == 0 &&
			row->objid != table->table.relid &&
			row->deptype == DEPENDENCY_INTERNAL)
			sketch_remove(RelationRelationId, row->objid);
	}
	column->column.identity = identity;
	if (identity)
		(void) add_sequence(table, column, DEPENDENCY_INTERNAL);
}

/* A column's constraint, written as a constraint of the table. */
static Constraint *
for_table(Constraint *clause, ConstrType type, char *column)
{
	Constraint *constraint = copyObject(clause);

	constraint->contype = type;
	if (type == CONSTR_FOREIGN)
		constraint->fk_attrs = list_make1(makeString(column));
	else
		constraint->keys = list_make1(makeString(column));
	return constraint;
}

/*
 * Gives a column the default or identity in its definition; the columns that it
 * reads must exist by now. Returns its Constraints, for constraint_add_all().
 */
List *
column_apply_clauses(SketchTable *table, ColumnDef *def)
{
	SketchColumn *column = sketch_column(table, def->colname);
	List *constraints = NIL;
	ListCell *cell;

	foreach(cell, column ? def->constraints : NIL)
	{
		Constraint *clause = lfirst_node(Constraint, cell);

		if (clause->contype == CONSTR_DEFAULT)
			column_set_default(table, column, clause->raw_expr, '\0');
		else if (clause->contype == CONSTR_GENERATED)
			column_set_default(table, column, clause->raw_expr,
							   ATTRIBUTE_GENERATED_STORED);
		else if (clause->contype == CONSTR_IDENTITY)
		{
			column_set_identity(table, column, clause->generated_when);
			constraints =
				lappend(constraints, for_table(makeNode(Constraint),
											   CONSTR_NOTNULL, def->colname));
		}
		else if (clause->contype == CONSTR_ATTR_DEFERRABLE ||
				 clause->contype == CONSTR_ATTR_DEFERRED)
		{
			if (constraints == NIL)
				continue;
			llast_node(Constraint, constraints)->deferrable = true;
			llast_node(Constraint, constraints)->initdeferred |=
				clause->contype == CONSTR_ATTR_DEFERRED;
		}
		else if (constraint_is_simulated(clause->contype))
			constraints = lappend(
				constraints, for_table(clause, clause->contype, def->colname));
	}
	return constraints;
}

/* Applies ALTER COLUMN TYPE. */
void
column_set_type(SketchTable *table, SketchColumn *column, ColumnDef *def)
{
	Oid relid = table->table.relid;

	(void) sketch_forget(RelationRelationId, relid, column->column.attnum,
						 InvalidOid, InvalidOid, DEPENDENCY_NORMAL);
	column->column.type = type_find(def->typeName);
	column->column.collation =
		definition_collation(def, column->column.type.oid);
	depend_on_type(table, column);
}

/*
 * Whether the server takes a raw default of a type for no default at all. It
 * stores any other NULL, since a conversion is wrapped around it.
 */
bool
column_is_bare_null(Node *raw, TypeRef type)
{
	if (!expression_is_null(raw) ||
		(type.typmod >= 0 && type.oid != INTERVALOID) ||
		current_catalog->type_shape(type.oid).kind == TYPTYPE_DOMAIN)
		return false;
	for (; IsA(raw, TypeCast); raw = ((TypeCast *) raw)->arg)
	{
		TypeRef cast = type_find(((TypeCast *) raw)->typeName);

		if (cast.oid != type.oid || cast.typmod != type.typmod)
			return false;
	}
	return true;
}

/*
 * Sets a column's default, or with a pg_attribute.attgenerated its generation
 * expression. NULL removes either.
 */
void
column_set_default(SketchTable *table, SketchColumn *column, Node *raw,
				   char generated)
{
	ObjectAddress *address;

	if (raw == NULL ||
		(!generated && column_is_bare_null(raw, column->column.type)))
	{
		if (OidIsValid(column->default_oid))
			sketch_remove(AttrDefaultRelationId, column->default_oid);
		column->default_oid = InvalidOid;
		column->column.has_default = false;
		column->column.generated = '\0';
		return;
	}

	address = add_default(table, column, generated);
	if (!column_depend_on_expression(address, table, raw, DEPENDENCY_NORMAL))
		return;
	if (generated)
		sketch_note_line(&sketch->tied_column);
	else
		table->calls_functions = true;
}

/*
 * Gives a table's column the default or generation expression of its namesake
 * in "source", if that has one. The columns that it reads must exist by now.
 */
void
column_copy_default(SketchTable *table, const Table *source,
					const Column *model)
{
	SketchTable *sketched = sketch_table(source->relid);
	ObjectAddress *address;
	List *rows;
	ListCell *cell;

	if (!model->has_default)
		return;
	rows = cascade_dependencies(
		AttrDefaultRelationId,
		current_catalog->column_default(source, model->attnum));
	address =
		add_default(table, sketch_column(table, model->name), model->generated);
	table->calls_functions |= sketched != NULL && sketched->calls_functions;

	foreach(cell, rows)
	{
		Form_pg_depend row = lfirst(cell);
		ObjectAddress *referenced =
			cascade_address(row->refclassid, row->refobjid, row->refobjsubid);

		if (row->deptype != DEPENDENCY_NORMAL)
			continue;
		if (row->refclassid == RelationRelationId &&
			row->refobjid == source->relid)
		{
			Column *read = current_catalog->column_at(
				source, (AttrNumber) row->refobjsubid);

			if (read == NULL || sketch_column(table, read->name) == NULL)
				continue;
			referenced = address_of(table, sketch_column(table, read->name));
		}
		sketch_depend(address, referenced, DEPENDENCY_NORMAL);
	}
}

/*
 * Makes a child inherit a column, by merging it with one of the same name or by
 * adding it. Returns whether it was added, and so still lacks its default.
 */
bool
column_inherit(SketchTable *child, const Column *model)
{
	SketchColumn *column = sketch_column(child, model->name);
	bool is_added = column == NULL || column->column.retired;

	if (is_added)
		column = column_add(child, model);
	if (is_added || child->table.is_partition)
		column->column.is_local = false;
	column->column.inherited_count++;
	column->column.not_null |= is_added && model->not_null;
	return is_added;
}

/* The Columns of a table that are not retired. */
List *
column_list_live(const Table *table)
{
	List *columns = table_columns(table);
	ListCell *cell;

	foreach(cell, columns)
		if (((Column *) lfirst(cell))->retired)
			columns = foreach_delete_current(columns, cell);
	return columns;
}

/* What a raw expression refers to. */
typedef struct References
{
	List *columns; /* names, each once */
	List *types; /* TypeNames */
	List *sequences; /* RangeVars */
	bool calls_functions; /* that can be dropped, or a sequence's */
} References;

/* Adds the sequence of nextval('name') or nextval('name'::regclass). */
static void
note_sequence(References *found, Node *argument)
{
	A_Const *literal;
	List *parts;
	ListCell *cell;

	if (IsA(argument, TypeCast) &&
		strcmp(strVal(llast(((TypeCast *) argument)->typeName->names)),
			   "regclass") == 0)
		argument = ((TypeCast *) argument)->arg;
	literal = (A_Const *) argument;
	if (!IsA(literal, A_Const) || literal->isnull ||
		!IsA(&literal->val, String) ||
		!SplitIdentifierString(pstrdup(strVal(&literal->val)), '.', &parts) ||
		parts == NIL)
		return;
	foreach(cell, parts)
		lfirst(cell) = makeString(lfirst(cell));
	found->sequences =
		lappend(found->sequences, makeRangeVarFromNameList(parts));
}

static bool
find_references(Node *node, void *context)
{
	References *found = context;

	if (node == NULL)
		return false;
	if (IsA(node, ColumnRef) &&
		IsA(llast(((ColumnRef *) node)->fields), String))
	{
		char *name = strVal(llast(((ColumnRef *) node)->fields));

		if (!names_contain(found->columns, name))
			found->columns = lappend(found->columns, name);
	}
	else if (IsA(node, TypeCast))
		found->types = lappend(found->types, ((TypeCast *) node)->typeName);
	else if (IsA(node, FuncCall))
	{
		FuncCall *call = (FuncCall *) node;
		char *name = strVal(llast(call->funcname));
		bool is_nextval = strcmp(name, "nextval") == 0 && call->args != NIL;

		found->calls_functions |= is_nextval || !opaque_is_built_in(name);
		if (is_nextval)
			note_sequence(found, linitial(call->args));
	}
	return raw_expression_tree_walker(node, find_references, context);
}

/* The names of the columns that a raw expression reads, each once. */
List *
column_names_in(Node *raw)
{
	References found = {0};

	(void) find_references(raw, &found);
	return found.columns;
}

/*
 * Makes an object depend on the types and sequences that a raw expression
 * names, and on the columns that it reads in "table", which may be NULL.
 * Returns whether it also calls functions, which the sketch has no OIDs for.
 */
bool
column_depend_on_expression(const ObjectAddress *dependent,
							const SketchTable *table, Node *raw,
							DependencyType on_columns)
{
	References found = {0};
	ListCell *cell;

	(void) find_references(raw, &found);
	foreach(cell, found.types)
		sketch_depend(
			dependent,
			cascade_address(TypeRelationId, type_find(lfirst(cell)).oid, 0),
			DEPENDENCY_NORMAL);
	foreach(cell, found.sequences)
		sketch_depend(dependent,
					  cascade_address(RelationRelationId,
									  sketch_find_table(lfirst(cell)), 0),
					  DEPENDENCY_NORMAL);
	foreach(cell, found.columns)
	{
		SketchColumn *column =
			table ? sketch_column(table, lfirst(cell)) : NULL;

		if (column != NULL)
			sketch_depend(dependent, address_of(table, column), on_columns);
	}
	return found.calls_functions;
}
