/*
 * simulate_type.c
 *	  Creates and alters enums, domains and ranges in the sketch.
 */
#include "postgres.h"

#include "commands/defrem.h"

#include "util/compat.h"
#include "explain/opaque.h"
#include "explain/simulate.h"
#include "explain/uncertain.h"

/* The values of AlterDomainStmt.subtype. */
enum
{
	DOMAIN_SET_DEFAULT = 'T',
	DOMAIN_DROP_NOT_NULL = 'N',
	DOMAIN_SET_NOT_NULL = 'O',
	DOMAIN_ADD_CONSTRAINT = 'C',
	DOMAIN_DROP_CONSTRAINT = 'X',
	DOMAIN_VALIDATE_CONSTRAINT = 'V'
};

static void
depend_on_type(const SketchType *type, Oid other)
{
	sketch_depend(cascade_address(TypeRelationId, type->oid, 0),
				  cascade_address(TypeRelationId, other, 0), DEPENDENCY_NORMAL);
}

/* Simulates a CreateEnumStmt. */
void
simulate_create_enum(Node *statement)
{
	CreateEnumStmt *stmt = castNode(CreateEnumStmt, statement);
	SketchType *type = sketch_add_type_named(stmt->typeName, TYPTYPE_ENUM);
	ListCell *cell;

	foreach(cell, stmt->vals)
		type->added_labels = lappend(type->added_labels, strVal(lfirst(cell)));
}

/* Simulates an AlterEnumStmt. */
void
simulate_alter_enum(Node *statement)
{
	AlterEnumStmt *stmt = castNode(AlterEnumStmt, statement);
	SketchType *type = sketch_edit_type(sketch_find_type(stmt->typeName));
	ListCell *cell;

	if (type == NULL)
		return;
	if (stmt->oldVal != NULL)
	{
		foreach(cell, type->added_labels)
			if (strcmp(lfirst(cell), stmt->oldVal) == 0)
				type->added_labels =
					foreach_delete_current(type->added_labels, cell);
		type->removed_labels = lappend(type->removed_labels, stmt->oldVal);
	}
	type->added_labels = lappend(type->added_labels, stmt->newVal);
}

/* A domain goes with what its default calls, and its columns with it. */
static void
set_default(SketchType *domain, Node *raw)
{
	TypeRef base = type_get(domain->shape.base, domain->shape.base_typmod);

	if (raw == NULL || column_is_bare_null(raw, base))
	{
		domain->default_kind = DEFAULT_NONE;
		return;
	}
	domain->default_kind =
		opaque_is_volatile(raw) ? DEFAULT_VOLATILE : DEFAULT_STABLE;
	if (column_depend_on_expression(
			cascade_address(TypeRelationId, domain->oid, 0), NULL, raw,
			DEPENDENCY_NORMAL))
		sketch_note_line(&sketch->tied_column);
}

/* Simulates a CreateDomainStmt. */
void
simulate_create_domain(Node *statement)
{
	CreateDomainStmt *stmt = castNode(CreateDomainStmt, statement);
	TypeRef base = type_find(stmt->typeName);
	SketchType *type = sketch_add_type_named(stmt->domainname, TYPTYPE_DOMAIN);
	ListCell *cell;

	type->shape.base = base.oid;
	type->shape.base_typmod = base.typmod;
	type->shape.collation = current_catalog->type_shape(base.oid).collation;
	type->default_kind = current_catalog->domain_default(base.oid);
	depend_on_type(type, base.oid);
	if (stmt->collClause != NULL)
	{
		type->shape.collation =
			current_catalog->find_collation(stmt->collClause->collname);
		sketch_note_line(&sketch->tied_column);
	}
	sketch_type(type->array)->shape.collation = type->shape.collation;

	foreach(cell, stmt->constraints)
	{
		Constraint *constraint = lfirst_node(Constraint, cell);

		if (constraint->contype == CONSTR_DEFAULT)
			set_default(type, constraint->raw_expr);
		type->has_constraints |= constraint->contype == CONSTR_CHECK ||
								 constraint->contype == CONSTR_NOTNULL;
	}
	type->doubtful_default = uncertain_doubt();
}

/* Simulates an AlterDomainStmt. Only whether it has any constraint is kept. */
void
simulate_alter_domain(Node *statement)
{
	AlterDomainStmt *stmt = castNode(AlterDomainStmt, statement);
	SketchType *type = sketch_edit_type(sketch_find_type(stmt->typeName));

	if (type == NULL)
	{
		uncertain_add_name(strVal(llast(stmt->typeName)));
		return;
	}
	switch (stmt->subtype)
	{
		case DOMAIN_SET_DEFAULT:
			set_default(type, stmt->def);
			if (type->doubtful_default == 0)
				type->doubtful_default = uncertain_doubt();
			break;
		case DOMAIN_SET_NOT_NULL:
		case DOMAIN_ADD_CONSTRAINT:
			type->has_constraints = true;
			type->lost_constraint = 0;
			break;
		case DOMAIN_DROP_NOT_NULL:
		case DOMAIN_DROP_CONSTRAINT:
			if (type->has_constraints)
				type->lost_constraint = uncertain_line();
			break;
		case DOMAIN_VALIDATE_CONSTRAINT:
			break;
		default:
			simulate_not_modelled(statement);
	}
}

/* The name that the server gives a range's multirange type. */
static char *
multirange_name(const char *name)
{
	const char *range = strstr(name, "range");

	if (range == NULL)
		return psprintf("%s_multirange", name);
	return psprintf("%smulti%s", pnstrdup(name, range - name), range);
}

/* Simulates a CreateRangeStmt, which makes a multirange type too. */
void
simulate_create_range(Node *statement)
{
	CreateRangeStmt *stmt = castNode(CreateRangeStmt, statement);
	SketchType *type = sketch_add_type_named(stmt->typeName, TYPTYPE_RANGE);
	SketchType *multirange = NULL;
	ListCell *cell;

	foreach(cell, stmt->params)
	{
		DefElem *option = lfirst_node(DefElem, cell);

		if (strcmp(option->defname, "subtype") == 0)
			depend_on_type(type, type_find(defGetTypeName(option)).oid);
		else if (strcmp(option->defname, "multirange_type_name") == 0)
			multirange = sketch_add_type_named(defGetQualifiedName(option),
											   TYPTYPE_MULTIRANGE);
		else
			sketch_note_line(&sketch->tied_column);
	}
	if (multirange == NULL)
		multirange = sketch_add_type(
			type->namespace, multirange_name(type->name), TYPTYPE_MULTIRANGE);
	sketch_depend(cascade_address(TypeRelationId, multirange->oid, 0),
				  cascade_address(TypeRelationId, type->oid, 0),
				  DEPENDENCY_INTERNAL);
}

/*
 * Simulates a DefineStmt. A base type is known only by its name, and the other
 * things that it creates, such as operators, bear on no verdict.
 */
void
simulate_define(Node *statement)
{
	if (castNode(DefineStmt, statement)->kind == OBJECT_TYPE)
		sketch_note_line(&sketch->made_unseen_types);
}
