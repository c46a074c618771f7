/*
 * simulate.h
 *	  Changes the sketch as a statement would change the catalog.
 *
 * All of these must be called in the sketch's memory context. They take it that
 * the statement succeeds, and check nothing.
 */
#ifndef SCHEMAEVO_SIMULATE_H
#define SCHEMAEVO_SIMULATE_H

#include "explain/sketch.h"

extern const char *simulate_statement(Node *statement, const Capture *capture);

/* The steps that the table of statement kinds names. */
extern void simulate_nothing(Node *statement);
extern void simulate_query(Node *statement);
extern void simulate_copy(Node *statement);
extern void simulate_cursor(Node *statement);
extern void simulate_explain(Node *statement);
extern void simulate_execute(Node *statement);
extern void simulate_do(Node *statement);
extern void simulate_call(Node *statement);
extern void simulate_set(Node *statement);
extern void simulate_transaction(Node *statement);
extern void simulate_create_schema(Node *statement);
extern void simulate_create_table(Node *statement);
extern void simulate_create_as(Node *statement);
extern void simulate_create_view(Node *statement);
extern void simulate_create_sequence(Node *statement);
extern void simulate_alter_sequence(Node *statement);
extern void simulate_create_index(Node *statement);
extern void simulate_create_trigger(Node *statement);
extern void simulate_grant(Node *statement);
extern void simulate_publication(Node *statement);
extern void simulate_alter_table(Node *statement);
extern void simulate_create_enum(Node *statement);
extern void simulate_alter_enum(Node *statement);
extern void simulate_create_domain(Node *statement);
extern void simulate_alter_domain(Node *statement);
extern void simulate_create_composite(Node *statement);
extern void simulate_create_range(Node *statement);
extern void simulate_define(Node *statement);
extern void simulate_create_function(Node *statement);
extern void simulate_alter_function(Node *statement);
extern void simulate_create_extension(Node *statement);
extern void simulate_update_extension(Node *statement);
extern void simulate_extension_member(Node *statement);
extern void simulate_rename(Node *statement);
extern void simulate_set_schema(Node *statement);
extern void simulate_drop(Node *statement);
extern void simulate_drop_owned(Node *statement);

/* The rest is for the files that hold those steps. */

/* simulate.c */
extern void simulate_report_unknown(const char *reason);
extern void simulate_not_modelled(Node *statement);
extern void simulate_assignments(Node *node);
extern void simulate_trigger_change(Oid relid, const char *trigger);
extern SketchTable *simulate_new_relation(const RangeVar *name, char relkind,
										  bool if_not_exists);
extern void simulate_view_query(const SketchTable *view, Node *query);

/* simulate_drop.c */
extern void simulate_cascade(const Cascade *cascade, DropBehavior behavior);
extern void simulate_drop_object(Oid classid, Oid oid, int subid);

/* simulate_publication.c */
extern void simulate_move_publication(const char *name, const char *new_name);

/* simulate_column.c */
extern SketchColumn *column_add(SketchTable *table, const Column *model);
extern SketchColumn *column_define(SketchTable *table, ColumnDef *def);
extern void column_add_unseen(SketchTable *table, const char *name);
extern List *column_apply_clauses(SketchTable *table, ColumnDef *def);
extern void column_remove(SketchTable *table, SketchColumn *column);
extern void column_free_name(SketchTable *table, const char *name);
extern void column_set_type(SketchTable *table, SketchColumn *column,
							ColumnDef *def);
extern bool column_is_bare_null(Node *raw, TypeRef type);
extern void column_set_default(SketchTable *table, SketchColumn *column,
							   Node *raw, char generated);
extern void column_copy_default(SketchTable *table, const Table *source,
								const Column *model);
extern void column_set_identity(SketchTable *table, SketchColumn *column,
								char identity);
extern bool column_inherit(SketchTable *child, const Column *model);
extern List *column_list_live(const Table *table);
extern List *column_names_in(Node *raw);
extern bool column_depend_on_expression(const ObjectAddress *dependent,
										const SketchTable *table, Node *raw,
										DependencyType on_columns);

/* simulate_constraint.c */

/* The server has this contype for tables only from version 18 on. */
#define NOT_NULL_TYPE 'n'

extern void constraint_pass_down(const SketchTable *table,
								 const TableConstraint *constraint);
extern bool constraint_is_simulated(ConstrType type);
extern void constraint_add_all(SketchTable *table, List *written, bool recurse);
extern void constraint_set_not_null(SketchTable *table, const char *column,
									const Constraint *written, bool recurse);
extern void constraint_drop_not_null(SketchTable *table, const char *column,
									 bool recurse);
extern TableConstraint *constraint_copy(SketchTable *table, const Table *source,
										const TableConstraint *model);
extern void constraint_inherit(SketchTable *child, const Table *parent,
							   const TableConstraint *model);
extern void constraint_disinherit(SketchTable *child, const Table *parent);
extern void constraint_release_children(SketchTable *table,
										const TableConstraint *constraint,
										bool recurse);
extern void constraint_validate(SketchTable *table,
								TableConstraint *constraint);
extern void constraint_rename(SketchTable *table, TableConstraint *constraint,
							  const char *name);

/* simulate_index.c */
extern SketchTable *index_add(const SketchTable *table, const char *name,
							  List *attnums);
extern TableConstraint *index_constraint(Oid index, SketchTable **table);
extern List *index_element_names(List *elements);

#endif /* SCHEMAEVO_SIMULATE_H */
