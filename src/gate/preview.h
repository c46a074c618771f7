/*
 * preview.h
 *	  What the files of preview() share.
 */
#ifndef SCHEMAEVO_PREVIEW_H
#define SCHEMAEVO_PREVIEW_H

#include "executor/tuptable.h"
#include "nodes/parsenodes.h"
#include "parser/parse_node.h"
#include "storage/itemptr.h"
#include "utils/relcache.h"

#include "util/attempt.h"
#include "catalog/table.h"

/* A proposal, and who is asking about it. */
typedef struct Preview
{
	char *statement;
	Oid author;
	char *settings; /* the author's, for role_enter() */
	List *mapping; /* arrays of two names: the old column and the new */
	bool is_from_another_role; /* one that lacks the author's rights */
	Oid caller;
	bool shows_literals; /* the caller sees the statement unmasked */
} Preview;

typedef enum FindingKind
{
	FINDING_CONVERSION,
	FINDING_MAPPING,
	FINDING_KEY
} FindingKind;

/* One held change, and what has been found out about its rows. */
typedef struct Finding
{
	const Preview *preview;
	FindingKind kind;
	char *table_name;
	char *column; /* as it is today; NULL for a key */
	char *target; /* the column that gets its values */
	char *old_type; /* these two as they were proposed, or NULL */
	char *new_type;
	char *digest; /* of its expression and functions then, or NULL */
	MemoryContext context; /* of all that follows */

	int64 rows; /* read so far */
	int64 altered;
	int64 refused;
	List *altered_examples; /* see preview_example.c */
	List *refused_examples;

	char *obstacle; /* why there are no counts */
	char *unchecked; /* what may refuse more rows */
	char *unchecked_if_altered; /* the same, unless no value changes */
	const char *withheld; /* why the caller may not see values */
} Finding;

typedef enum StepKind
{
	STEP_VALUE, /* an error refuses the row */
	STEP_OTHER_VALUE, /* of another column, whose errors are not ours */
	STEP_CHECK, /* false refuses the row too */
	STEP_FILTER /* has no result unless it is true */
} StepKind;

/*
 * An expression to evaluate for each row. Its Vars are today's columns, and its
 * Params the results of earlier steps. It is skipped if one of them has none.
 */
typedef struct RowStep
{
	int index; /* in its plan */
	StepKind kind;
	Node *expression;
	Bitmapset *inputs; /* the indexes of the steps that it needs */
	char *column; /* whose new value it is, or NULL */
	char *violation; /* of a STEP_CHECK, in words */
} RowStep;

/* The numbers of those Params. The first counts rows, as a new serial does. */
#define ROW_NUMBER_PARAM 1
#define STEP_PARAM(index) ((index) + 2)

/* Values that no two rows of a table may share. */
typedef struct UniqueRule
{
	char *name; /* in words */
	List *steps; /* a RowStep for each part of the key */
	List *operators; /* and the OIDs of its "<" */
	List *collations;
	bool nulls_not_distinct;
} UniqueRule;

/* What a statement would do to each row of one table of a tree. */
typedef struct RowPlan
{
	Finding *finding;
	AlterTableStmt *stmt;
	Table *root;
	Table *table;
	Relation rel;

	List *steps;
	List *uniques;
	RowStep *result; /* the target's new value; NULL for a key */
	bool has_own_text; /* some step was written in the statement */
} RowPlan;

typedef struct Duplicates Duplicates;

/* Hears of a row, and of the key that it shares with an earlier one. */
typedef void (*DuplicateReporter)(ItemPointer tid, const char *violation,
								  void *argument);

/* preview_confine.c */
extern ErrorData *preview_confine(const Preview *preview, Attempt work,
								  void *argument);
extern void preview_check_call(Oid function);
extern bool preview_blames_row(const ErrorData *error);
extern void preview_give_up(Finding *finding, const char *format, ...)
	pg_attribute_printf(2, 3);

/* preview_row.c */
extern void preview_plan_values(RowPlan *plan);
extern AlterTableCmd *preview_subcommand(const RowPlan *plan,
										 AlterTableType subtype,
										 const char *name);
extern bool preview_drops_column(const RowPlan *plan, const char *name);
extern Node *preview_column(RowPlan *plan, const char *name);
extern Node *preview_resolve(RowPlan *plan, Node *raw, ParseExprKind kind);
extern void preview_note_own_text(RowPlan *plan);
extern RowStep *preview_add_step(RowPlan *plan, StepKind kind,
								 Node *expression);

/* preview_rules.c */
extern void preview_plan_rules(RowPlan *plan);

/* preview_count.c */
extern void preview_count(void *argument);

/* preview_unique.c */
extern Duplicates *duplicates_begin(const RowPlan *plan);
extern void duplicates_add(Duplicates *duplicates, ItemPointer tid,
						   bool is_altered, const NullableDatum *results,
						   const bool *exists);
extern void duplicates_end(Duplicates *duplicates, DuplicateReporter report,
						   void *argument);

/* preview_example.c */
extern void example_check_rights(const RowPlan *plan);
extern bool example_may_show_more(const RowPlan *plan);
extern bool example_is_wanted(const Finding *finding, List *examples);
extern char *example_text(Oid type, NullableDatum value);
extern void example_add_altered(const RowPlan *plan, TupleTableSlot *row,
								NullableDatum result);
extern void example_add_refused(const RowPlan *plan, TupleTableSlot *row,
								const char *error);
extern void example_forget_altered(const RowPlan *plan, ItemPointer tid);
extern char *example_array(const Finding *finding);

#endif /* SCHEMAEVO_PREVIEW_H */
