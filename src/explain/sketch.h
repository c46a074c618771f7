/*
 * sketch.h
 *	  The catalog as a script's earlier statements would have left it.
 *
 * The sketch holds only what differs from the real catalog. A table or type is
 * copied into it when the script first changes it, and what the script creates
 * is "invented": it gets an OID that nothing in the catalog has.
 *
 * Functions that change the sketch must be called in its memory context.
 */
#ifndef SCHEMAEVO_SKETCH_H
#define SCHEMAEVO_SKETCH_H

#include "catalog/dependency.h"
#include "utils/hsearch.h"

#include "catalog/overlay.h"
#include "change/capture.h"
#include "change/policy.h"

typedef struct SketchColumn
{
	Column column;
	Oid default_oid; /* as in pg_attrdef */
} SketchColumn;

/* A relation of any kind. */
typedef struct SketchTable
{
	Table table; /* its schema's name is looked up on each read */
	bool is_invented;
	bool is_new; /* made in the script's present transaction */
	bool drops_on_commit;
	bool is_renamed; /* by the script, so that the next one counts */
	char *former_name; /* see table_former_name() */
	int unseen_columns; /* the line of a query whose columns it took, or 0 */
	bool calls_functions; /* of users', in a default or a constraint */
	List *columns; /* SketchColumns */
	AttrNumber last_attnum;
	List *constraints; /* TableConstraints */
	List *parents; /* OIDs */
	List *children; /* OIDs, of dropped tables too */
	char identity; /* as pg_class.relreplident */
	Oid identity_index;
	List *partition_key; /* of an invented table, if it is known */
	PartitionBoundSpec *bound; /* if the script has made it a partition */

	/* For an index. */
	Oid indexed_table;
	List *index_attnums;
	IndexShape *index_shape; /* of an invented one */
} SketchTable;

typedef struct SketchType
{
	Oid oid;
	Oid namespace;
	char *name; /* NULL for an invented array type */
	bool is_invented;
	int assumed; /* the line that made it unseen, if only its name is known */
	TypeShape shape;
	Oid array;

	/* For a domain. */
	bool has_constraints;
	int lost_constraint; /* the line after which it may have none, or 0 */
	DefaultKind default_kind;
	int doubtful_default; /* the line that puts that kind in doubt, or 0 */

	/* For an enum: how its labels differ from the catalog's. */
	List *added_labels;
	List *removed_labels;
} SketchType;

/* What the sketch knows of an object of any class. */
typedef struct SketchObject
{
	ObjectAddress address; /* the hash key, with a sub-ID of 0 */
	bool is_gone;
	SketchTable *table; /* a relation itself, or the table of a constraint */
	SketchType *type;
	char *schema_name;
	List *check_clauses; /* of an invented check */
	LOCKMODE lock; /* the strongest that the script has taken on a table */
	int locked_in; /* the transaction that took it */
	List *grants; /* for grants.c */
	List *reads; /* of a view, if "has_reads"; for simulate_retired.c */
	bool has_reads;

	/* For sketch_depend.c. */
	bool has_dependencies; /* which replace the catalog's */
	List *dependencies;
	List *dependents; /* those rows of other objects that refer to this one */
} SketchObject;

typedef struct Sketch
{
	MemoryContext context;
	Oid role; /* that runs the script */
	bool is_survey; /* it only asks, so take it to own what the script names */
	bool is_live; /* the session itself is running it; see foresee.c */
	HTAB *names;
	HTAB *objects;
	List *tables; /* all SketchTables, dropped ones too */
	List *tables_with_unseen_columns;
	Oid last_oid;
	Oid temp_namespace;

	const Policy *policy; /* NULL until a rename moves a rule */
	Earlier *earlier; /* what the present transaction has added and dropped */
	List *conversions; /* that it has made, from approval_conversions_in() */
	List *savepoints; /* for simulate.c */
	List *other_roles; /* the names of those that it has switched to */
	List *functions; /* for opaque.c */
	List *altered_functions; /* likewise; their names */
	List *trigger_functions; /* the names of those of triggers that it makes */
	List *written; /* the OIDs of tables whose triggers opaque.c has read */
	List *schema_grants; /* for grants.c */
	List *new_roles; /* likewise */
	List *retired; /* NamedColumns that the script has retired */
	List *copied; /* those of them that came with a copied table */
	List *publications; /* all PublicationDefs, if "has_publications" */
	bool has_publications; /* the script has changed one */
	bool has_history; /* some statement came before, other than SET or BEGIN */
	bool has_committed;
	int transaction; /* how many the script has ended */
	List *part_names; /* of the triggers, policies and rules that it has made */

	/* The first lines to do these things, or 0. */
	int made_unseen_types; /* as CREATE EXTENSION does */
	int renamed_signature; /* of a function, or of a type or schema in one */
	int changed_volatility; /* of a function that was there before */
	int changed_membership; /* of a role in another */
	int stored_view; /* as a column's type */
	int tied_column; /* to a function, collation or extension */

	/* Of the statement that is being simulated. */
	const Capture *capture;
	const char *unknown; /* why it cannot be, or NULL */
	bool runs_truncate; /* in a DO block or a function */
} Sketch;

/* NULL unless a script is being explained. */
extern Sketch *sketch;

/* sketch.c */
extern void sketch_open(Oid role);
extern void sketch_close(void);
extern Oid sketch_new_oid(void);
extern void sketch_remember(List **list, const char *text);
extern void sketch_note_line(int *first);
extern SketchObject *sketch_object(Oid classid, Oid oid, bool create);
extern bool sketch_is_gone(Oid classid, Oid oid);

extern bool sketch_is_real_schema(Oid namespace);
extern Oid sketch_find_schema(const char *name);
extern char *sketch_schema_name(Oid namespace);
extern List *sketch_search_path_of(const char *role_name);
extern List *sketch_search_path(void);
extern Oid sketch_creation_schema(const char *given);
extern void sketch_name_schema(Oid namespace, const char *name);

extern Oid sketch_find_table(const RangeVar *name);
extern Oid sketch_find_table_in(Oid namespace, const char *name);
extern SketchTable *sketch_table(Oid relid);
extern SketchTable *sketch_edit_table(const Table *table);
extern SketchTable *sketch_edit_relid(Oid relid);
extern SketchTable *sketch_add_table(Oid namespace, const char *name,
									 char relkind);
extern void sketch_name_table(SketchTable *table, Oid namespace,
							  const char *name);
extern SketchColumn *sketch_column(const SketchTable *table, const char *name);
extern SketchColumn *sketch_column_at(const SketchTable *table, int attnum);
extern TableConstraint *sketch_constraint(const SketchTable *table,
										  const char *name);
extern void sketch_name_constraint(SketchTable *table,
								   TableConstraint *constraint,
								   const char *name);
extern List *sketch_constraints_named(Oid namespace, const char *name);
extern char *sketch_choose_name(const SketchTable *table, List *columns,
								const char *label, bool of_relation);

extern Oid sketch_find_type(List *names);
extern Oid sketch_find_type_in(Oid namespace, const char *name);
extern SketchType *sketch_type(Oid oid);
extern SketchType *sketch_edit_type(Oid oid);
extern SketchType *sketch_add_type(Oid namespace, const char *name, char kind);
extern SketchType *sketch_add_type_named(List *names, char kind);
extern void sketch_name_type(SketchType *type, Oid namespace, const char *name);
extern Oid sketch_invent_collation(const char *name);

/* sketch_depend.c */
#define ANY_SUBID (-1)

extern List *sketch_dependents(const ObjectAddress *address);
extern List *sketch_dependencies(const ObjectAddress *address);
extern void sketch_depend(const ObjectAddress *dependent,
						  const ObjectAddress *referenced, DependencyType type);
extern void sketch_depend_on_columns(const ObjectAddress *dependent, Oid relid,
									 List *attnums, DependencyType type);
extern bool sketch_forget(Oid classid, Oid oid, int subid, Oid refclassid,
						  Oid refoid, char type);
extern void sketch_set_schema_of(Oid classid, Oid oid, Oid namespace);
extern void sketch_remove(Oid classid, Oid oid);

/* grants.c */
extern bool sketch_may_use_schema(Oid namespace, Oid role);
extern Oid sketch_find_role(const RoleSpec *spec);
extern Acl *sketch_acl(Oid classid, Oid oid, const char *column, Oid *owner);
extern Acl *sketch_committed_acl(Oid classid, Oid oid, const char *column,
								 Oid *owner);
extern void simulate_new_owner(Oid classid, Oid oid, const RoleSpec *spec);
extern void simulate_alter_owner(Node *statement);
extern void simulate_create_role(Node *statement);
extern void simulate_grant_role(Node *statement);

/* simulate_retired.c */
extern void simulate_retiring(List *changes);
extern void simulate_check_copy(const Table *copy, const Table *source);
extern void simulate_copy_retired(const Table *copy, const Table *source);
extern void simulate_view_reads(Oid relid, const ViewStmt *stmt);
extern List *sketch_retired_names(const Table *table);
extern List *sketch_tables_with_retired(void);
extern bool sketch_is_empty_copy(const Table *table, const char *column);
extern List *sketch_view_reads(const Table *view, const char *column);

/* simulate_publication.c */
extern List *sketch_publications(void);

/* overlay.c */
extern const CatalogOverlay sketch_overlay;
extern bool sketch_is_temporary_type(Oid oid);

#endif /* SCHEMAEVO_SKETCH_H */
