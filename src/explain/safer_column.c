/*
 * safer_column.c
 *	  Takes out of an ADD COLUMN whatever would make it read or write each row.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_publication.h"
#include "catalog/pg_rewrite.h"
#include "catalog/pg_trigger.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "util/compat.h"
#include "util/names.h"
#include "util/settings.h"
#include "catalog/expression.h"
#include "catalog/retired.h"
#include "explain/safer_plan.h"
#include "explain/simulate.h"

static BackfillWriter write_backfill = NULL;

/* Sets how a backfill is called. This must come before any script is read. */
void
safer_register_backfill(BackfillWriter writer)
{
	write_backfill = writer;
}

/* Whether the statement adds a column, and doesn't just find it there. */
bool
alter_adds_column(const AlterPlan *alter, const char *name)
{
	return capture_find(alter->plan->capture, OP_ADD_COLUMN, alter->table,
						name) != NULL;
}

static bool
is_update_trigger(HeapTuple tuple)
{
	Form_pg_trigger form = (Form_pg_trigger) GETSTRUCT(tuple);

	/* One with a list of columns cannot name a new one. */
	return TRIGGER_FOR_UPDATE(form->tgtype) && !form->tgisinternal &&
		   form->tgattr.dim1 == 0 && form->tgfoid != guard_function();
}

static bool
is_update_rule(HeapTuple tuple)
{
	return ((Form_pg_rewrite) GETSTRUCT(tuple))->ev_type - '0' == CMD_UPDATE;
}

/* Whether a catalog has a row for a table that passes a test. */
static bool
has_row(Oid catalog_id, Oid index_id, AttrNumber attnum, Oid relid,
		bool (*test)(HeapTuple))
{
	Relation catalog = table_open(catalog_id, AccessShareLock);
	bool found = false;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&key, attnum, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(relid));
	scan = systable_beginscan(catalog, index_id, true, NULL, 1, &key);
	while (!found && HeapTupleIsValid(tuple = systable_getnext(scan)))
		found = test(tuple);
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return found;
}

/* An owner can have revoked these from itself. */
static bool
lacks_privileges(const Table *table)
{
	AclMode needed = ACL_SELECT | ACL_UPDATE;

	return pg_class_aclmask(table->relid, table->owner, needed, ACLMASK_ALL) !=
		   needed;
}

/* Whether an UPDATE would do more than set the column, or miss some rows. */
static bool
hinders_updates(const SaferPlan *plan, const Table *table)
{
	HeapTuple tuple =
		SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(table->relid));

	return list_member_oid(plan->history->unfillable, table->relid) ||
		   (HeapTupleIsValid(tuple) &&
			(((Form_pg_class) GETSTRUCT(tuple))->relforcerowsecurity ||
			 lacks_privileges(table))) ||
		   has_row(TriggerRelationId, TriggerRelidNameIndexId,
				   Anum_pg_trigger_tgrelid, table->relid, is_update_trigger) ||
		   has_row(RewriteRelationId, RewriteRelRulenameIndexId,
				   Anum_pg_rewrite_ev_class, table->relid, is_update_rule);
}

/* Whether an old row might fail a constraint as soon as it is updated. */
static bool
has_unchecked_rows(const Table *table)
{
	List *constraints = current_catalog->constraints(table);
	ListCell *cell;

	foreach(cell, constraints)
	{
		TableConstraint *constraint = lfirst(cell);

		if (!constraint->is_validated && constraint->type != CONSTRAINT_FOREIGN)
			return true;
	}
	return false;
}

/* Whether a publication may have a table, by itself or through an ancestor. */
static bool
may_be_published(const Table *table)
{
	List *parents = table->is_partition ? table_parents(table) : NIL;

	return GetAllTablesPublications() != NIL ||
		   GetSchemaPublications(table->namespace) != NIL ||
		   GetRelationPublications(table->relid) != NIL ||
		   (parents != NIL && may_be_published(linitial(parents)));
}

/* Whether a table has a replica identity after the earlier statements. */
static bool
has_identity(const Table *table)
{
	Oid index;
	char kind = current_catalog->replica_identity(table, &index);

	return kind == REPLICA_IDENTITY_FULL ||
		   (kind == REPLICA_IDENTITY_INDEX && table_get(index) != NULL) ||
		   (kind == REPLICA_IDENTITY_DEFAULT && table_key(table, NULL) != NIL);
}

/* The relcache knows that a deferrable key is no identity. */
static void
check_replica_identity(Relation rel, void *is_accepted)
{
	if (rel->rd_rel->relreplident != REPLICA_IDENTITY_FULL &&
		!OidIsValid(RelationGetReplicaIndex(rel)))
		return;
	CheckCmdReplicaIdentity(rel, CMD_UPDATE);
	*(bool *) is_accepted = true;
}

/*
 * Whether a publication might make the server refuse an UPDATE: the table must
 * have a replica identity that suits the row filters and the column lists.
 */
static bool
publication_hinders(const SaferPlan *plan, const Table *table)
{
	bool is_accepted = false;

	if (table->relkind != RELKIND_RELATION)
		return false;
	if (plan->history->changed_publications)
		return true;
	if (!may_be_published(table))
		return false;
	if (has_identity(table))
		plan_read_relation(table, check_replica_identity, &is_accepted);
	return !is_accepted;
}

/* Whether updating every row gives what a rewrite would, and no more. */
static bool
can_backfill(const AlterPlan *alter, const char *column)
{
	Table *top = alter->table;
	ListCell *cell;

	/* The backfill finds its rows by the seam that the gate opens. */
	if (schemaevo_mode == MODE_OFF ||
		capture_has_subcommand(alter->stmt, AT_ColumnDefault, column) ||
		capture_find(alter->plan->capture, OP_ADD_COLUMN, top, column)
				->action != ACTION_ALLOW)
		return false;
	foreach(cell, alter->reached)
	{
		Table *table = lfirst(cell);
		Column *merged = table_column(table, column);

		if (table != top)
			plan_require_rights(alter->plan, top, table);
		if (table->is_temporary || (merged != NULL && !merged->retired) ||
			hinders_updates(alter->plan, table) || has_unchecked_rows(table) ||
			publication_hinders(alter->plan, table))
			return false;
	}
	return true;
}

/*
 * Set in the same statement, a default serves new rows at once and leaves the
 * old ones NULL.
 */
static char *
set_default_and_backfill(AlterPlan *alter, const char *column,
						 const char *expression)
{
	SaferPlan *plan = alter->plan;

	alter->is_better = true;
	plan->abandoned |= !can_backfill(alter, column);
	plan_add_change(plan, CLASS_ADD_COLUMN, alter->reached);
	plan_add_change(plan, CLASS_RELAX_CONSTRAINT, alter->reached);
	alter->backfills = lappend(alter->backfills,
							   write_backfill(alter->table->qualified, column));
	return psprintf("ALTER COLUMN %s SET DEFAULT %s", names_quote(column),
					expression);
}

/* Whether a role's new sequences in a table's schema come with grants. */
static bool
grants_by_default(Oid role, const Table *table)
{
	return get_user_default_acl(OBJECT_SEQUENCE, role, table->namespace) !=
		   NULL;
}

/*
 * A serial column's sequence gets the default privileges of the table's owner.
 * Returns whether one that the script's role makes might get others.
 */
static bool
may_grant_otherwise(const SaferPlan *plan, const Table *table)
{
	bool may = plan->history->changed_default_privileges ||
			   grants_by_default(table->owner, table) ||
			   grants_by_default(sketch->role, table);
	ListCell *cell;

	foreach(cell, sketch->other_roles)
		may |= grants_by_default(get_role_oid(lfirst(cell), true), table);
	return may;
}

/* Adds the steps that make a serial column's sequence. Returns its default. */
static char *
make_sequence(AlterPlan *alter, char *column, TypeRef type)
{
	const Table *table = alter->table;
	char *name = plan_choose_name(alter->plan, table, list_make1(column), "seq",
								  true, false);
	char *sequence = names_qualify(table->schema, name);

	/* Whether an unlogged table's is unlogged depends on the minor release. */
	if (!plan_index_name_is_free(table, name) ||
		table_column(table, column) != NULL || table->is_unlogged)
		alter->plan->abandoned = true;

	alter->sequences =
		lappend(alter->sequences,
				psprintf("CREATE SEQUENCE %s AS %s", sequence, type.name));
	if (!plan_runs_as_owner(table))
	{
		alter->plan->abandoned |= may_grant_otherwise(alter->plan, table);
		alter->sequences = lappend(
			alter->sequences,
			psprintf("ALTER SEQUENCE %s OWNER TO %s", sequence,
					 names_quote(GetUserNameFromId(table->owner, false))));
	}
	alter->backfills = lappend(
		alter->backfills, psprintf("ALTER SEQUENCE %s OWNED BY %s.%s", sequence,
								   table->qualified, names_quote(column)));
	return psprintf("pg_catalog.nextval(%s)", quote_literal_cstr(sequence));
}

/* Whether a clause only qualifies the one before it, as DEFERRABLE does. */
static bool
is_attribute(ConstrType type)
{
	return type >= CONSTR_ATTR_DEFERRABLE;
}

/* The first token of the next clause or COLLATE after a location. */
static int
next_clause(const SaferPlan *plan, const ColumnDef *def, int location,
			int limit)
{
	ListCell *cell;

	if (def->collClause != NULL && def->collClause->location > location)
		limit = plan_token_at(plan, def->collClause->location);
	foreach(cell, def->constraints)
	{
		Constraint *constraint = lfirst(cell);

		if (constraint->location > location &&
			!is_attribute(constraint->contype))
			return Min(limit, plan_token_at(plan, constraint->location));
	}
	return limit;
}

/* A column's Clauses, each with the attributes that follow it. */
static List *
read_clauses(SaferPlan *plan, const ColumnDef *def, int limit)
{
	List *clauses = NIL;
	ListCell *cell;

	foreach(cell, def->constraints)
	{
		Constraint *constraint = lfirst(cell);
		Clause *last = clauses ? llast(clauses) : NULL;

		if (!is_attribute(constraint->contype))
			clauses = lappend(
				clauses, clause_make(plan, constraint, def->colname,
									 next_clause(plan, def,
												 constraint->location, limit)));
		else if (last != NULL &&
				 plan_token_at(plan, constraint->location) < last->limit)
			compat_apply_enforcement(last->constraint, constraint->contype);
		else
			plan->abandoned = true;
	}
	return clauses;
}

static int
count_clauses(List *clauses, ConstrType type)
{
	int count = 0;
	ListCell *cell;

	foreach(cell, clauses)
		count += ((Clause *) lfirst(cell))->constraint->contype == type;
	return count;
}

/* Whether a new column makes a rewrite for no reason but its own default. */
static bool
rewrites_for_default(TypeRef type, bool is_serial, List *clauses)
{
	return !type_has_constraints(type.oid) &&
		   current_catalog->domain_default(type.oid) == DEFAULT_NONE &&
		   count_clauses(clauses, CONSTR_DEFAULT) == (is_serial ? 0 : 1) &&
		   count_clauses(clauses, CONSTR_IDENTITY) == 0 &&
		   count_clauses(clauses, CONSTR_GENERATED) == 0;
}

/* Whether a clause has the server read the rows, once they have the column. */
static bool
reads_rows(const Clause *clause, bool is_backfilled)
{
	ConstrType type = clause->constraint->contype;

	return type == CONSTR_NOTNULL ?
			   is_backfilled :
			   type == CONSTR_CHECK || type == CONSTR_FOREIGN ||
				   type == CONSTR_UNIQUE || type == CONSTR_PRIMARY;
}

/* The NOT NULL that a serial column has without saying so. */
static Clause *
implied_not_null(const ColumnDef *def)
{
	Clause *clause = palloc0(sizeof(Clause));

	clause->constraint = makeNode(Constraint);
	clause->constraint->contype = CONSTR_NOTNULL;
	clause->column = def->colname;
	return clause;
}

/*
 * Plans the ADD COLUMN that some tokens spell. Returns the Clauses that it has
 * taken out, which the caller must add as constraints of the table.
 */
List *
alter_add_column(AlterPlan *alter, ColumnDef *def, int first, int limit)
{
	SaferPlan *plan = alter->plan;
	const Change *change =
		capture_find(plan->capture, OP_ADD_COLUMN, alter->table, def->colname);
	List *clauses = change ? read_clauses(plan, def, limit) : NIL;
	bool is_backfilled = change != NULL && change->rewrites;
	bool is_serial = false;
	TypeRef type = change ? definition_type(def, &is_serial) : (TypeRef){0};
	List *kept = NIL;
	List *taken = NIL;
	char *fill = NULL;
	Node *raw_fill = NULL;
	ListCell *cell;

	/* The server would merge two keys that have the same index. */
	if ((is_backfilled && !rewrites_for_default(type, is_serial, clauses)) ||
		count_clauses(clauses, CONSTR_UNIQUE) +
				count_clauses(clauses, CONSTR_PRIMARY) >
			1)
	{
		plan->abandoned = true;
		return NIL;
	}

	if (is_serial)
	{
		int at = plan_token_at(plan, def->typeName->location);

		kept = list_make2(plan_text(plan, first, at), type.name);
		first = plan_skip_name(plan, at);
		fill = make_sequence(alter, def->colname, type);
		if (count_clauses(clauses, CONSTR_NOTNULL) == 0)
			taken = list_make1(implied_not_null(def));
	}
	foreach(cell, clauses)
	{
		Clause *clause = lfirst(cell);
		int start = plan_token_at(plan, clause->constraint->location);

		clause->is_all_null =
			!is_serial && count_clauses(clauses, CONSTR_DEFAULT) == 0;
		if (is_backfilled && clause->constraint->contype == CONSTR_DEFAULT)
		{
			fill = plan_text(plan, clause->first + 1, clause->limit);
			raw_fill = clause->constraint->raw_expr;
		}
		else if (reads_rows(clause, is_backfilled))
			taken = lappend(taken, clause);
		else
			continue;
		if (first < start)
			kept = lappend(kept, plan_text(plan, first, start));
		first = clause->limit;
	}
	if (first < limit)
		kept = lappend(kept, plan_text(plan, first, limit));

	alter->column_commands =
		lappend(alter->column_commands, plan_join(kept, " "));
	if (fill != NULL)
	{
		plan->abandoned |= !alter_owner_can_fill(alter, type, raw_fill);
		alter->column_commands =
			lappend(alter->column_commands,
					set_default_and_backfill(alter, def->colname, fill));
	}
	return taken;
}
