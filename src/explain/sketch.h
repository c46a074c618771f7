/*
 * sketch.h
 *	  The catalog as a script's earlier statements would have left it.
 *
 * While a sketch is open, gate/table.c and gate/types.c look here first, so a
 * script is classified by the very code that will gate it. What the script
 * creates gets an OID that nothing in the catalog has.
 */
#ifndef SCHEMAEVO_SKETCH_H
#define SCHEMAEVO_SKETCH_H

#include "catalog/table.h"

typedef struct SketchConstraint
{
	char *name;
	TableConstraint constraint;
	List *columns;
} SketchConstraint;

typedef struct SketchTable
{
	Table table;
	Table *original; /* as the catalog has it, or NULL */
	bool is_new; /* made in the script's present transaction */
	bool is_gone;
	List *columns;
	List *constraints; /* SketchConstraints */
	List *parents; /* OIDs */
	List *dropped; /* DroppedColumns of the present transaction */
	List *retyped; /* the numbers of columns that have left their old type */
	char *replica_identity;
} SketchTable;

typedef struct SketchType
{
	Oid oid;
	char *schema;
	char *name;
	bool is_invented; /* the catalog does not have it */
	Oid array; /* for an invented type, or else: */
	Oid element;
	TypeRef base; /* of an invented domain */
	bool has_constraints;
	bool has_default;
} SketchType;

/* The sketch lives in the current memory context until it is closed. */
extern void sketch_open(Oid role);
extern void sketch_close(void);
extern bool sketch_is_open(void);
extern MemoryContext sketch_context(void);

/* Whether an earlier statement may have changed what the catalog says. */
extern bool sketch_has_history(void);
extern void sketch_begin_history(void);

/* NULL for what the script has not touched, or with no sketch open. */
extern SketchTable *sketch_table(Oid relid);
extern SketchType *sketch_type(Oid oid);
extern List *sketch_tables(void);

extern Oid sketch_find_table(const RangeVar *name);
extern Oid sketch_find_type(List *names);
extern bool sketch_has_schema(const char *name);
extern char *sketch_creation_schema(const char *given);

extern Column *sketch_column(const SketchTable *table, const char *name);
extern SketchConstraint *sketch_constraint(const SketchTable *table,
										   const char *name);
extern SketchConstraint *sketch_key(const SketchTable *table);

/* For rehearse.c. Touching copies from the catalog; NULL names remove. */
extern SketchTable *sketch_touch_table(Oid relid);
extern SketchTable *sketch_add_table(const RangeVar *name, char relkind);
extern void sketch_name_table(SketchTable *table, const char *schema,
							  const char *name);
extern SketchType *sketch_touch_type(Oid oid);
extern SketchType *sketch_add_type(List *names);
extern void sketch_name_type(SketchType *type, const char *schema,
							 const char *name);
extern void sketch_set_schema(const char *name, bool exists);
extern Oid sketch_new_oid(void);

#endif /* SCHEMAEVO_SKETCH_H */
