/*
 * change.h
 *	  The one value that flows from capture to the record.
 */
#ifndef SCHEMAEVO_CHANGE_H
#define SCHEMAEVO_CHANGE_H

#include "lib/stringinfo.h"
#include "nodes/pg_list.h"
#include "storage/lockdefs.h"

#include "catalog/types.h"

typedef enum ChangeClass
{
	CLASS_ADD_COLUMN,
	CLASS_ADD_COLUMN_DEFAULT,
	CLASS_WIDEN_TYPE,
	CLASS_RENAME_COLUMN,
	CLASS_REPLACE_COLUMN,
	CLASS_RENAME_TABLE,
	CLASS_RENAME_VALUE,
	CLASS_DROP_COLUMN,
	CLASS_DROP_TABLE,
	CLASS_DROP_PARTITION,
	CLASS_NARROW_TYPE,
	CLASS_CONVERT_TYPE,
	CLASS_CHANGE_KEY,
	CLASS_TIGHTEN_CONSTRAINT,
	CLASS_RELAX_CONSTRAINT,
	CLASS_LONG_LOCK,
	CLASS_SHARE_RETIRED,
	CLASS_REPLACE_TABLE,
	CLASS_SET_UNLOGGED,
	CLASS_UNKNOWN /* no rule can name it: always blocked */
} ChangeClass;

#define NUM_POLICY_CLASSES CLASS_UNKNOWN

/* In order of strictness. */
typedef enum ChangeAction
{
	ACTION_ALLOW,
	ACTION_RETIRE,
	ACTION_ARCHIVE,
	ACTION_CONFIRM,
	ACTION_BLOCK,
	ACTION_DENY
} ChangeAction;

#define NUM_ACTIONS (ACTION_DENY + 1)

typedef enum ChangeOutcome
{
	OUTCOME_APPLIED,
	OUTCOME_RETIRED,
	OUTCOME_ARCHIVED,
	OUTCOME_HELD,
	OUTCOME_DENIED,
	OUTCOME_OBSERVED
} ChangeOutcome;

/* What is done, more finely than the class says. */
typedef enum ChangeOperation
{
	OP_ADD_COLUMN,
	OP_DROP_COLUMN,
	OP_REPLACE_COLUMN,
	OP_RENAME_COLUMN,
	OP_ALTER_TYPE,
	OP_SET_EXPRESSION,
	OP_DROP_ATTRIBUTE,
	OP_RENAME_VALUE,
	OP_RENAME_TABLE,
	OP_SET_SCHEMA,
	OP_RENAME_SCHEMA,
	OP_JOIN_EXTENSION,
	OP_DROP_TABLE,
	OP_DROP_KEY,
	OP_REPLACE_KEY,
	OP_RETYPE_KEY,
	OP_REPLICA_IDENTITY,
	OP_ADD_KEY,
	OP_ADD_CONSTRAINT,
	OP_ALTER_CONSTRAINT,
	OP_DROP_CONSTRAINT,
	OP_SET_NOT_NULL,
	OP_DROP_NOT_NULL,
	OP_SET_DEFAULT,
	OP_DROP_DEFAULT,
	OP_SET_COLLATION,
	OP_LONG_LOCK,
	OP_SHARE_RETIRED,
	OP_REPLACE_TABLE,
	OP_SET_UNLOGGED,
	OP_UNKNOWN
} ChangeOperation;

/*
 * Names are as in the catalog, unquoted; types are SQL text that means the
 * same under any search path. A field that does not apply is NULL.
 */
typedef struct Change
{
	/* From capture. */
	ChangeClass cls;
	ChangeOperation operation;
	struct Table *table; /* as it was before the statement */
	List *reached; /* the Tables it acts on: table and its descendants */
	char *column;
	char *new_name; /* of the column, the table or the enum label */
	char *new_schema;
	char *old_type;
	char *new_type;
	TypeRef dropped_type; /* old_type, for the drop of a column */
	char *object; /* the constraint, label, attribute, identity or reader */
	List *old_key; /* column names, as C strings */
	List *new_key;
	char *using_sql; /* a USING that is more than a plain cast */
	char *using_digest; /* what approvals match it by */
	bool rewrites;
	bool cascaded; /* reached through a dependency, not named */
	bool can_retire; /* a dropped column that could stay where it is */
	bool is_part; /* the drop or the addition in a replace_column */
	struct AlterTableCmd *cmd; /* the subcommand, if one names it */
	struct Conversion *conversion; /* for a change of type */
	struct EarlierColumn *earlier; /* a replace_column's half from before */

	/* Of swaps; see swap.c. */
	char *known_as; /* for a drop, the name that another has taken from it */
	bool is_difference; /* between two tables, and so not to be carried out */
	bool is_unseen; /* a rename that no reader sees, and that is not logged */
	bool is_withdrawn; /* only explain() hides it; it takes its rules along */
	ChangeAction deferred_action; /* its verdict, if it proves a plain one */

	/*
	 * Of a long lock. Its "object" is what it is held for, and "using_digest"
	 * stands for the definitions of its constraints and indexes.
	 */
	LOCKMODE lock_mode;
	int64 table_bytes; /* of the tables that are read */

	/* From the decision. */
	ChangeAction action;
	int approvers; /* how many, besides its proposer, must agree if it is held
					*/
	const char *judged_as; /* the class that gave the action, if not its own */
	char *archive_reason; /* why a dropped column may not stay in sight */
	bool fills_vault; /* a table's drop is held for its many unbounded copies */
	int occurrence; /* of a held conversion in its transaction, from 1 */
	int64 proposal_id; /* 0 for none */
	int64 window_id;

	/* From acting on it. */
	int64 id;
	int64 table_id;
	ChangeOutcome outcome;
	int64 lock_wait; /* its statement's, in microseconds */
	int64 kept_id;
	char *mapped_from; /* the dropped column that filled this added one */
	char *mapped_to; /* the earlier statement's column that this drop filled */
	List *widened_sequences; /* the names of those widened with the column */
	List *narrow_sequences; /* and of those that the role could not widen */
} Change;

extern Change *change_make(ChangeClass cls, ChangeOperation operation,
						   struct Table *table, const char *column);

extern const char *change_class_name(ChangeClass cls);
extern const char *change_action_name(ChangeAction action);
extern const char *change_outcome_name(ChangeOutcome outcome);
extern const char *change_operation_name(ChangeOperation operation);

extern bool change_is_drop(const Change *change);
extern bool change_renames_table(const Change *change);
extern char *change_new_table_name(const Change *rename);
extern const char *change_known_name(const Change *change);
extern bool change_is_of_schema(const Change *change);
extern bool change_archives_column(const Change *drop);
extern bool change_needs_approval(const Change *change);
extern Change *change_strictest(List *changes);

extern char *change_describe_filling(const Change *drop);
extern const char *change_blocked_by(LOCKMODE mode);
extern char *change_describe(const Change *change);
extern char *change_signature(const Change *change);
extern void change_append_detail(StringInfo json, const Change *change);

#endif /* SCHEMAEVO_CHANGE_H */
