/*
 * hosts.c
 *	  Refuses a statement whose loss another extension keeps us from keeping.
 *
 * An extension may store a governed table's rows in tables of its own, which
 * can't go to the vault without breaking it. And its utility hook may have
 * dropped or altered tables before the gate sees the statement. Either way the
 * statement runs only where the policy says that nothing need be kept. It gets
 * no proposal, since an approval promises that the values are kept.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "commands/extension.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "util/settings.h"
#include "util/store.h"
#include "catalog/hosted.h"
#include "catalog/preempted.h"
#include "record/record.h"
#include "kept/hidden.h"
#include "kept/scan.h"
#include "gate/backstop.h"
#include "gate/hosts.h"

/* Values that a statement would lose. */
typedef struct Loss
{
	const Table *table; /* the governed one that they belong to */
	ChangeClass cls; /* that the policy would have to allow */
	const Table *part; /* the one that has them */
} Loss;

/* Whether the last statement to be checked had written before that. */
static bool may_be_preempted = false;

static char *
describe(Loss loss)
{
	char *host = get_extension_name(loss.part->host);

	return psprintf(
		"cannot keep the values that %s holds for table \"%s\"; remove them first, or set the policy for %s to \"allow\"",
		host ? psprintf("extension \"%s\"", host) : "another extension",
		loss.table->qualified, change_class_name(loss.cls));
}

static void
refuse(Loss loss, const char *detail)
{
	ereport(
		ERROR, errcode(ERRCODE_SCHEMAEVO_DENIED),
		errmsg_internal("%s", describe(loss)), errdetail_internal("%s", detail),
		errhint(
			"Copy what you need to an ordinary table. Then have the extension remove the rows, or have an admin call schemaevo.set_policy('%s', 'allow', %s).",
			change_class_name(loss.cls),
			quote_literal_cstr(loss.table->qualified)));
}

static ChangeClass
class_of_drop(const Table *table)
{
	return table->is_partition ? CLASS_DROP_PARTITION : CLASS_DROP_TABLE;
}

/*
 * The parent that may not lose a hosted table, or NULL. A partition is archived
 * along with its parent. To drop a hosted table by its name is how its
 * extension, or an owner who knows it, removes old rows.
 */
static Table *
bereft_parent(const Capture *capture, const Policy *policy, const Table *child,
			  bool is_named)
{
	List *parents = table_parents(child);
	ListCell *cell;

	foreach(cell, parents)
	{
		Table *parent = lfirst(cell);
		bool goes_too = cascade_reaches(capture->cascade, RelationRelationId,
										parent->relid, 0);

		if (parent->governed && !table_is_new(parent) &&
			!(goes_too ? child->is_partition : is_named) &&
			!backstop_policy_allows(policy, parent, class_of_drop(child)))
			return parent;
	}
	return NULL;
}

/* The first Loss among all that a statement drops, or one with no table. */
static Loss
loss_in_cascade(const Capture *capture, const Policy *policy)
{
	ListCell *cell;

	foreach(cell, capture->cascade ? capture->cascade->objects : NIL)
	{
		DoomedObject *object = lfirst(cell);
		Table *table;
		Table *parent;

		if (object->address.classId != RelationRelationId ||
			object->address.objectSubId != 0)
			continue;
		table = table_get(object->address.objectId);
		if (table == NULL || !OidIsValid(table->host))
			continue;
		parent =
			bereft_parent(capture, policy, table,
						  object->is_root && IsA(capture->statement, DropStmt));
		if (parent != NULL)
			return (Loss){parent, class_of_drop(table), table};
	}
	return (Loss){0};
}

/* Whether a judged statement fails anyway, and for a plainer reason. */
static bool
is_bound_to_fail(const Capture *capture)
{
	return capture->failure != NULL ||
		   (capture->changes != NIL &&
			change_strictest(capture->changes)->action == ACTION_DENY);
}

/*
 * For explain: make a judged capture fail if hosts_check() is going to refuse
 * its statement under a policy, as far as that can be told beforehand.
 */
void
hosts_foresee(Capture *capture, const Policy *policy)
{
	Loss loss = is_bound_to_fail(capture) ? (Loss){0} :
											loss_in_cascade(capture, policy);

	if (loss.table == NULL)
		return;
	capture_fail(capture, ERRCODE_SCHEMAEVO_DENIED, "%s", describe(loss));
	capture->changes = NIL;
}

/* Whether the gate is going to keep values for a change, if it runs. */
static bool
keeps_values(const Change *change)
{
	return change->action != ACTION_ALLOW &&
		   (change_is_drop(change) || change->cls == CLASS_NARROW_TYPE ||
			change->cls == CLASS_CONVERT_TYPE);
}

static bool
reaches(const Change *change, Oid relid)
{
	List *tree = table_tree(change->table);
	ListCell *cell;

	foreach(cell, tree)
		if (((Table *) lfirst(cell))->relid == relid)
			return true;
	return false;
}

static bool
was_child(const PreemptedTable *preempted, const Change *change)
{
	ListCell *cell;

	foreach(cell, preempted->parents)
		if (reaches(change, lfirst_oid(cell)))
			return true;
	return false;
}

/*
 * Whether a table has gone that may have been a part of the one that a change
 * is about. An extension need not use inheritance, so any of its own counts.
 */
static bool
was_dropped_part(const PreemptedTable *preempted, const Change *change)
{
	return preempted->is_gone &&
		   (preempted->was_extensions || was_child(preempted, change));
}

/*
 * The PreemptedTables, but for those that the gate itself has let go, as in a
 * statement of a user's event trigger that fires before ours.
 */
static List *
unjudged_tables(void)
{
	List *tables = preempted_tables();
	ListCell *cell;

	foreach(cell, tables)
	{
		PreemptedTable *preempted = lfirst(cell);

		if (backstop_drop_was_intended(preempted->table->relid, 0))
			tables = foreach_delete_current(tables, cell);
	}
	return tables;
}

/*
 * Whether a table may have had rows of the one that a change is about. An empty
 * child may stand for rows that are stored elsewhere.
 */
static bool
bears_on(const PreemptedTable *preempted, const Change *change)
{
	Table *now = table_get(preempted->table->relid);

	if (preempted->was_empty && preempted->parents == NIL)
		return false;
	if (preempted->is_gone)
		return was_dropped_part(preempted, change);
	if (preempted->has_new_file &&
		(!now->governed || reaches(change, now->relid)))
		return true;
	return !now->governed && was_child(preempted, change);
}

static void
refuse_for_table(const Table *table, ChangeClass cls,
				 const PreemptedTable *preempted)
{
	refuse((Loss){table, cls, preempted->table},
		   psprintf("It %s table \"%s\" before the gate saw the statement.",
					preempted->is_gone		? "dropped" :
					preempted->has_new_file ? "emptied or rewrote" :
											  "detached",
					preempted->table->qualified));
}

/* Do what the object access hook would have, had the library been loaded. */
static void
check_dropped_table(const PreemptedTable *preempted)
{
	const Table *table = preempted->table;
	Table *parent = preempted->parents != NIL ?
						table_get(linitial_oid(preempted->parents)) :
						NULL;
	ChangeClass cls = class_of_drop(table);

	/* It had its parent's rules. */
	if (!backstop_policy_allows(NULL, table, cls) &&
		!(parent != NULL && parent->governed &&
		  backstop_policy_allows(NULL, parent, cls)))
		refuse_for_table(table, cls, preempted);
	if (!OidIsValid(get_relname_relid(table->name, table->namespace)) &&
		record_find_table(table->qualified) != 0)
		store_query("SELECT schemaevo._forget_table($1)", 1, table->qualified);
}

static void
check_preempted_tables(List *keeping)
{
	List *tables = unjudged_tables();
	ListCell *cell;

	foreach(cell, tables)
	{
		PreemptedTable *preempted = lfirst(cell);
		ListCell *next;

		foreach(next, keeping)
		{
			Change *change = lfirst(next);

			if (bears_on(preempted, change))
				refuse_for_table(change->table, change->cls, preempted);
		}
		if (preempted->is_gone && preempted->table->governed)
			check_dropped_table(preempted);
	}
}

/* "member" is the table that the statement alters, or a descendant. */
static void
check_preempted_column(const Table *root, const Table *member,
					   const PreemptedColumn *column, List *keeping)
{
	char *detail = psprintf(
		"It %s column \"%s\" of table \"%s\" before the gate saw the statement.",
		column->is_gone ? "dropped" : "converted", column->name,
		member->qualified);
	ListCell *cell;

	if (backstop_drop_was_intended(member->relid, column->attnum))
		return;
	foreach(cell, keeping)
	{
		Change *change = lfirst(cell);

		if (change->column != NULL && strcmp(change->column, column->name) == 0)
			refuse((Loss){change->table, change->cls, member}, detail);
	}
	if (column->is_gone && member->governed &&
		!backstop_policy_allows(NULL, member, CLASS_DROP_COLUMN))
		refuse((Loss){root, CLASS_DROP_COLUMN, member}, detail);
}

static void
check_preempted_columns(Table *root, List *keeping)
{
	List *tree = table_tree(root);
	ListCell *cell;

	foreach(cell, tree)
	{
		List *columns = preempted_columns(lfirst(cell));
		ListCell *next;

		foreach(next, columns)
			check_preempted_column(root, lfirst(cell), lfirst(next), keeping);
	}
}

/*
 * Raise an error if a judged statement would lose values that the gate can't
 * keep because of another extension. For the "enforce" mode only.
 */
void
hosts_check(const Capture *capture)
{
	Node *statement = capture->statement;
	List *keeping = NIL;
	Loss loss;
	ListCell *cell;

	may_be_preempted = preempted_begin(statement);
	if (is_bound_to_fail(capture))
		return;
	loss = loss_in_cascade(capture, NULL);
	if (loss.table != NULL)
		refuse(loss,
			   psprintf("The statement drops table \"%s\", which has some.",
						loss.part->qualified));
	if (!may_be_preempted)
		return;

	foreach(cell, capture->changes)
		if (keeps_values(lfirst(cell)))
			keeping = lappend(keeping, lfirst(cell));
	if (IsA(statement, AlterTableStmt) && capture->table != NULL)
		check_preempted_columns(capture->table, keeping);
	if (keeping != NIL || IsA(statement, DropOwnedStmt) ||
		(IsA(statement, DropStmt) &&
		 (capture->cascade != NULL ||
		  ((DropStmt *) statement)->removeType == OBJECT_TABLE ||
		  ((DropStmt *) statement)->removeType == OBJECT_SCHEMA)))
		check_preempted_tables(keeping);
}

static bool
has_rows(const Change *drop)
{
	bool found = false;
	ListCell *cell;

	foreach(cell, drop->reached)
	{
		Table *table = lfirst(cell);
		RowScan *scan;

		if (found || !table_stores_rows(table))
			continue;
		scan = scan_begin(table->relid);
		found = scan_next(scan);
		scan_end(scan);
	}
	return found || hidden_rows_exist(drop->table);
}

/* This reads the table, so it is only for one whose inserts are taken. */
static void
check_rows_are_its_own(const Change *drop)
{
	Table elsewhere = {.host = hosted_manager(drop->table)};

	if (OidIsValid(elsewhere.host) && hidden_rows_exist(drop->table))
		refuse((Loss){drop->table, drop->cls, &elsewhere},
			   "It stores some of the table's rows in a form of its own.");
}

/* The first of some PreemptedTables that was_dropped_part(), or NULL. */
static PreemptedTable *
first_dropped_part(List *tables, const Change *drop)
{
	ListCell *cell;

	foreach(cell, tables)
		if (was_dropped_part(lfirst(cell), drop))
			return lfirst(cell);
	return NULL;
}

/*
 * After hosts_check(), with the locks held, let each empty table that an
 * extension manages really go: in the vault it would stay in that extension's
 * books. A table that an extension has begun to take apart can't even be
 * altered safely, so raise an error if that one has rows. Likewise if the
 * extension stores them elsewhere, since its hook may yet remove them.
 */
void
hosts_before_acting(const Capture *capture)
{
	List *drops = NIL;
	List *preempted;
	ListCell *cell;

	foreach(cell, capture->changes)
		if (((Change *) lfirst(cell))->operation == OP_DROP_TABLE &&
			keeps_values(lfirst(cell)))
			drops = lappend(drops, lfirst(cell));
	preempted = drops != NIL && may_be_preempted ? unjudged_tables() : NIL;

	foreach(cell, drops)
	{
		Change *drop = lfirst(cell);
		PreemptedTable *dropped = first_dropped_part(preempted, drop);

		if (dropped == NULL &&
			!OidIsValid(hosted_manager_of_any(drop->reached)))
			continue;
		if (!has_rows(drop))
			drop->action = ACTION_ALLOW;
		else if (dropped != NULL)
			refuse_for_table(drop->table, drop->cls, dropped);
		else
			check_rows_are_its_own(drop);
	}
}
