/*
 * locks_internal.h
 *	  What the steps of locks.h share.
 */
#ifndef SCHEMAEVO_LOCKS_INTERNAL_H
#define SCHEMAEVO_LOCKS_INTERNAL_H

#include "catalog/dependency.h"
#include "catalog/pg_class.h"
#include "catalog/pg_constraint.h"
#include "nodes/parsenodes.h"

#include "catalog/cascade.h"
#include "change/locks.h"

/* An ALTER TABLE, as it applies to one relation. */
typedef struct Alteration
{
	LockSet *set;
	Form_pg_class rel;
	LOCKMODE mode; /* the strongest that any of its subcommands needs */
	bool recurse; /* it does not say ONLY */
	Cascade *dropped; /* by its subcommands so far, or NULL */
} Alteration;

/* Whether a change to something named is made to this table too. */
typedef bool (*InheritanceTest)(Oid relid, const char *name);

/* locks_lookup.c */
extern Form_pg_class locks_class(Oid relid);
extern Oid locks_find_schema(const RangeVar *name);
extern Form_pg_class locks_find(const RangeVar *name);
extern Form_pg_class locks_find_owned(const RangeVar *name);
extern Form_pg_class locks_find_to_alter(const RangeVar *name, ObjectType type);
extern Form_pg_class locks_find_table_of(List *names);
extern Oid locks_find_type(List *names);
extern Oid locks_find_role(const RoleSpec *role);
extern Oid locks_composite(Oid type);
extern bool locks_names_relation(ObjectType type);
extern bool locks_names_part(ObjectType type);
extern bool locks_is_index(Form_pg_class rel);
extern bool locks_is_off_limits(Form_pg_class rel);
extern bool locks_owns(Form_pg_class rel);
extern bool locks_has_right(Form_pg_class rel, AclMode right);
extern bool locks_add_as_owner(LockSet *set, Form_pg_class rel, LOCKMODE mode);
extern bool locks_add_with_right(LockSet *set, Form_pg_class rel, LOCKMODE mode,
								 AclMode right);
extern Oid locks_add_index(LockSet *set, Form_pg_class table, const char *name,
						   LOCKMODE mode);

/* locks_inherit.c */
extern Oid locks_partition_parent(Oid relid);
extern List *locks_typed_tables(Form_pg_class composite);
extern void locks_add_partitioned(LockSet *set, Oid relid, LOCKMODE mode);
extern List *locks_descend(Alteration *alter, InheritanceTest applies,
						   const char *name);
extern void locks_new_partition(LockSet *set, Form_pg_class parent);
extern void locks_inherit(Alteration *alter, AlterTableCmd *cmd);
extern void locks_disinherit(Alteration *alter, AlterTableCmd *cmd);
extern void locks_attach(Alteration *alter, AlterTableCmd *cmd);
extern void locks_detach(Alteration *alter, AlterTableCmd *cmd);
extern void locks_detach_concurrently(Alteration *alter, AlterTableCmd *cmd);

/* locks_constraint.c */
extern List *locks_constraints(Oid relid);
extern Form_pg_constraint locks_constraint(Oid relid, const char *name);
extern void locks_new_constraint(Alteration *alter, Constraint *constraint);
extern void locks_add_constraint(Alteration *alter, AlterTableCmd *cmd);
extern void locks_alter_constraint(Alteration *alter, AlterTableCmd *cmd);
extern void locks_validate_constraint(Alteration *alter, AlterTableCmd *cmd);
extern void locks_drop_constraint(Alteration *alter, AlterTableCmd *cmd);
extern void locks_set_not_null(Alteration *alter, AlterTableCmd *cmd);
extern void locks_drop_not_null(Alteration *alter, AlterTableCmd *cmd);

/* locks_foreign_key.c */
extern void locks_reference(LockSet *set, Form_pg_class referenced,
							const Constraint *key);
extern void locks_drop_key(LockSet *set, Oid constraint);
extern void locks_clone_keys(LockSet *set, Oid parent, List *attached);
extern bool locks_detach_keys(LockSet *set, Oid partition);

/* locks_drop.c */
extern void locks_add_drop(LockSet *set, Cascade **dropped, List *roots,
						   DropBehavior behavior);
extern List *locks_find_own_roles(List *names);
extern List *locks_role_dependents(List *roles, SharedDependencyType type);

/* locks_query.c */
extern void locks_add_query(LockSet *set, Node *raw, List *hidden);
extern void locks_add_execution(LockSet *set, Node *query);
extern Node *locks_view_query(Oid view);
extern bool locks_is_hidden(const RangeVar *name, List *hidden);

#endif /* SCHEMAEVO_LOCKS_INTERNAL_H */
