/*
 * safer_plan.h
 *	  What the safer*.c files share while they plan one statement's steps.
 *
 * A step is the text of one statement, without its semicolon. Steps are put
 * together from the user's own tokens, so no expression is ever deparsed.
 */
#ifndef SCHEMAEVO_SAFER_PLAN_H
#define SCHEMAEVO_SAFER_PLAN_H

#include "utils/relcache.h"

#include "util/tokens.h"
#include "explain/safer.h"
#include "explain/sketch.h"

struct SaferHistory
{
	List *settings; /* the values that the script started with */
	List *unfillable; /* OIDs of tables that a backfill may no longer suit */
	List *index_names; /* PlannedNames of partitions' new indexes */
	bool changed_publications;
	bool changed_default_privileges;
	bool may_have_lost_rights; /* some role, or a function may act otherwise */
};

/* A name that the statement gives to an index or a constraint. */
typedef struct PlannedName
{
	Oid namespace;
	Oid relid; /* of the table */
	char *name;
	bool of_index;
	bool of_constraint;
} PlannedName;

typedef struct SaferPlan
{
	SaferHistory *history;
	const Capture *capture;
	const Tokens *tokens; /* of the statement alone */
	List *names; /* PlannedNames */
	List *changes; /* that the steps make, besides the statement's own */
	bool order_unknown; /* of some partitions, which the server names in turn */
	bool abandoned; /* the steps might fail, or give another result */
} SaferPlan;

/* An index to build. Its text is around the names of the index and table. */
typedef struct IndexRecipe
{
	bool is_unique;
	char *definition; /* what follows the table in CREATE INDEX */
	List *keys; /* column names, with NULL for an expression */
	List *name_parts; /* what the server would name it after */
	const char *label; /* and the end of that name */

	/* For the index of a constraint. Otherwise NULL. */
	const char *kind; /* UNIQUE or PRIMARY KEY */
	char *clause; /* what follows the constraint's name in ADD CONSTRAINT */
	char *deferral; /* such as " DEFERRABLE", or empty */
} IndexRecipe;

/* An ALTER TABLE in the making. Its steps run in the order of these lists. */
typedef struct AlterPlan
{
	SaferPlan *plan;
	const AlterTableStmt *stmt;
	Table *table;
	List *reached; /* the table, and unless ONLY its descendants */
	char *prefix; /* ALTER TABLE and the table */
	bool is_better; /* a step has taken over some long work */

	List *sequences; /* steps that make those of serial columns */
	List *column_commands; /* subcommands that "preparation" depends on */
	List *backfills; /* steps */
	List *preparation; /* steps that do the long work of "commands" */
	List *commands; /* the other subcommands */
	List *completion; /* steps */

	bool has_late_key; /* a key that only "completion" adds */
	List *checked; /* the names of columns that have a check for nulls */
	List *check_drops; /* subcommands that remove those checks */
} AlterPlan;

/* A constraint to add, in the words of a table constraint. */
typedef struct Clause
{
	Constraint *constraint;
	const char *column; /* the new column that it is written in, or NULL */
	int first; /* its first token after its name */
	int limit;
	bool is_all_null; /* that column has no default */
} Clause;

/* safer.c */
extern void plan_add_change(SaferPlan *plan, ChangeClass cls, List *reached);
extern bool plan_has_old_rows(List *tables);
extern bool plan_scans(const Capture *capture, const Table *table);
extern void plan_require_rights(SaferPlan *plan, const Table *parent,
								const Table *partition);
extern void plan_read_relation(const Table *table,
							   void (*read)(Relation, void *), void *argument);

/* safer_text.c */
extern char *plan_text(const SaferPlan *plan, int first, int limit);
extern int plan_token_at(const SaferPlan *plan, int location);
extern int plan_skip_name(const SaferPlan *plan, int first);
extern int plan_skip_table(const SaferPlan *plan, const RangeVar *table);
extern int plan_skip_brackets(const SaferPlan *plan, int first);
extern char *plan_join(List *strings, const char *separator);

/* safer_names.c */
extern bool plan_index_name_is_free(const Table *table, const char *name);
extern char *plan_use_name(SaferPlan *plan, const Table *table,
						   const char *name, bool of_index, bool of_constraint);
extern char *plan_choose_name(SaferPlan *plan, const Table *table, List *parts,
							  const char *label, bool of_index,
							  bool of_constraint);
extern char *plan_choose_interim_name(SaferPlan *plan, const Table *table,
									  List *parts, const char *label);
extern List *plan_distinct_names(List *names);
extern bool plan_drops_constraint(const SaferPlan *plan, const Table *table,
								  const TableConstraint *constraint);
extern List *plan_partitions(SaferPlan *plan, const Table *table);

/* safer_index.c */
extern char *plan_build_index(const IndexRecipe *recipe, const Table *table,
							  const char *name);
extern char *plan_adopt_index(const IndexRecipe *recipe, const char *name,
							  const char *index);
extern List *plan_index_tree(SaferPlan *plan, const IndexRecipe *recipe,
							 const Table *table, const char *name);
extern List *plan_create_index(SaferPlan *plan, Node *statement);
extern List *plan_drop_index(SaferPlan *plan, Node *statement);
extern List *plan_reindex(SaferPlan *plan, Node *statement);

/* safer_alter.c */
extern List *plan_alter_table(SaferPlan *plan, Node *statement);
extern char *alter_step(const AlterPlan *alter, const char *format, ...)
	pg_attribute_printf(2, 3);

/* safer_column.c */
extern bool alter_adds_column(const AlterPlan *alter, const char *name);
extern List *alter_add_column(AlterPlan *alter, ColumnDef *def, int first,
							  int limit);

/* safer_default.c */
extern bool plan_runs_as_owner(const Table *table);
extern bool alter_owner_can_fill(const AlterPlan *alter, TypeRef type,
								 Node *raw);

/* safer_constraint.c */
extern Clause *clause_make(const SaferPlan *plan, Constraint *constraint,
						   const char *column, int limit);
extern bool plan_has_free_foreign_key(const Table *table, List *columns);
extern void alter_prove_not_null(AlterPlan *alter, const char *column);
extern void alter_add_constraint(AlterPlan *alter, const Clause *clause);

/* safer_attach.c */
extern List *plan_attach_partition(SaferPlan *plan, const Table *parent,
								   const PartitionCmd *cmd);

#endif /* SCHEMAEVO_SAFER_PLAN_H */
