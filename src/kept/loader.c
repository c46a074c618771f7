/*
 * loader.c
 *	  Makes sure that a statement on a table with a retired column loads the
 *	  library.
 *
 * Inserts are judged by hooks, and the library need not be preloaded. So each
 * such table, and each of its partitions, has two loaders: a statement trigger
 * for inserts into it, and a statistics object for queries that read it, whose
 * expression the planner looks into. The latter gathers nothing.
 *
 * A table has loaders exactly while it has guards. Guards come and go in many
 * ways, such as a dump, an ATTACH PARTITION or a restore from the vault, so the
 * object access hook notes them all, and the end of the statement settles it.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_statistic_ext.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "common/pg_prng.h"
#include "parser/parsetree.h"
#include "tcop/pquery.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "util/calls.h"
#include "util/catalog_scan.h"
#include "util/names.h"
#include "util/settings.h"
#include "util/statement.h"
#include "util/xact.h"
#include "catalog/cascade.h"
#include "kept/guard.h"
#include "kept/insert.h"
#include "kept/kept.h"

/* A trigger, statistics object or table that a statement has touched. */
typedef struct Note
{
	Oid classid;
	Oid oid;
	bool lost_one; /* of its triggers or statistics objects */
} Note;

PG_FUNCTION_INFO_V1(schemaevo_guard_statement);
PG_FUNCTION_INFO_V1(schemaevo_guard_query);
PG_FUNCTION_INFO_V1(schemaevo_guard_query_support);
PG_FUNCTION_INFO_V1(schemaevo_put_loaders);

static XactStack notes;

/* Not empty while the statements that run are this file's own. */
static XactStack at_work;

static bool
is_portals_target(Relation rel)
{
	PlannedStmt *plan;
	ModifyTable *top;

	if (ActivePortal == NULL || list_length(ActivePortal->stmts) != 1)
		return false;
	plan = linitial(ActivePortal->stmts);
	top = (ModifyTable *) plan->planTree;
	return top != NULL && IsA(top, ModifyTable) &&
		   rt_fetch(top->nominalRelation, plan->rtable)->relid ==
			   RelationGetRelid(rel);
}

/*
 * guard_statement(): the trigger. A client's own insert is checked at once, so
 * that a shifted value does not fail on some constraint first.
 */
Datum
schemaevo_guard_statement(PG_FUNCTION_ARGS)
{
	late_note_loader();
	if (CALLED_AS_TRIGGER(fcinfo) &&
		is_portals_target(((TriggerData *) fcinfo->context)->tg_relation))
		late_check(&(QueryDesc){.plannedstmt = linitial(ActivePortal->stmts),
								.sourceText = ActivePortal->sourceText,
								.params = ActivePortal->portalParams,
								.queryEnv = ActivePortal->queryEnv});
	return PointerGetDatum(NULL);
}

/* guard_query(): the expression of the statistics object. */
Datum
schemaevo_guard_query(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(true);
}

/*
 * The support function of guard_query(), which the planner asks to simplify it.
 * That costs a query far less than to have an immutable function evaluated.
 */
Datum
schemaevo_guard_query_support(PG_FUNCTION_ARGS)
{
	late_note_loader();
	PG_RETURN_POINTER(NULL);
}

static Oid
statistics_function(void)
{
	return guard_find_function("guard_query", NULL, 0);
}

/* Whether a trigger or a statistics object is a loader. */
static bool
is_loader(Oid classid, Oid oid)
{
	Oid function = classid == TriggerRelationId ? guard_loader_function() :
												  statistics_function();
	List *rows = cascade_dependencies(classid, oid);
	ListCell *cell;

	foreach(cell, rows)
	{
		Form_pg_depend row = lfirst(cell);

		if (row->refclassid == ProcedureRelationId && row->refobjid == function)
			return true;
	}
	return false;
}

static int
compare_oids(const ListCell *a, const ListCell *b)
{
	Oid first = *(Oid *) lfirst_form(a);
	Oid second = *(Oid *) lfirst_form(b);

	return (first > second) - (first < second);
}

/* The catalog rows of a table's loaders of one class, oldest first. */
static List *
loaders_of(Oid classid, Oid relid)
{
	List *rows = classid == TriggerRelationId ?
					 catalog_scan(classid, TriggerRelidNameIndexId,
								  Anum_pg_trigger_tgrelid, relid) :
					 catalog_scan(classid, StatisticExtRelidIndexId,
								  Anum_pg_statistic_ext_stxrelid, relid);
	ListCell *cell;

	foreach(cell, rows)
		if (!is_loader(classid, *(Oid *) lfirst_form(cell)))
			rows = foreach_delete_current(rows, cell);
	list_sort(rows, compare_oids);
	return rows;
}

/*
 * Drop all but the newest few, and return the last of those. A dump's loader
 * must outlive the one that came with its guards: its next statement names it.
 */
static void *
keep_newest(Oid classid, Oid relid, int count)
{
	List *rows = loaders_of(classid, relid);
	ListCell *cell;

	foreach(cell, rows)
	{
		if (foreach_current_index(cell) >= list_length(rows) - count)
			return lfirst_form(cell);
		performDeletion(cascade_address(classid, *(Oid *) lfirst_form(cell), 0),
						DROP_RESTRICT, PERFORM_DELETION_INTERNAL);
	}
	return NULL;
}

/* No counter would keep clear of the names that a dump has yet to bring. */
static char *
new_name(void)
{
	return psprintf("schemaevo_guard_load_%08x%04x",
					pg_prng_uint32(&pg_global_prng_state),
					pg_prng_uint32(&pg_global_prng_state) >> 16);
}

static void
put_trigger(const Table *table)
{
	Form_pg_trigger trigger = keep_newest(TriggerRelationId, table->relid, 1);
	const char *name = trigger ? NameStr(trigger->tgname) : new_name();

	if (trigger == NULL)
		kept_run(
			table,
			"CREATE TRIGGER %s BEFORE INSERT ON %s EXECUTE FUNCTION schemaevo.guard_statement()",
			name, table->qualified);
	if (trigger == NULL || trigger->tgenabled != TRIGGER_FIRES_ALWAYS)
		guard_enable_always(table, name);
}

/*
 * A statistics object does not follow its table to a new owner or schema, and
 * would stand in the way of dropping the old one. A dump sets the owner later.
 */
static void
put_statistics(const Table *table)
{
	Form_pg_statistic_ext object =
		keep_newest(StatisticExtRelationId, table->relid, 1);
	char *name;

	if (object != NULL && (statement_is_from_restore() ||
						   (object->stxowner == table->owner &&
							object->stxnamespace == table->namespace)))
		return;
	(void) keep_newest(StatisticExtRelationId, table->relid, 0);
	name = names_qualify(table->schema, new_name());
	kept_run(table, "CREATE STATISTICS %s ON (schemaevo.guard_query()) FROM %s",
			 name, table->qualified);
	kept_run(table, "ALTER STATISTICS %s SET STATISTICS 0", name);
}

/* Remove a table's loaders, such as the one that LIKE has copied. */
void
loader_remove(Oid relid)
{
	xact_push(&at_work, &at_work);
	(void) keep_newest(TriggerRelationId, relid, 0);
	(void) keep_newest(StatisticExtRelationId, relid, 0);
	CommandCounterIncrement();
	(void) xact_pop(&at_work);
}

/*
 * Give a table its loaders if it has guards. A temporary one needs none, since
 * its own session has made it.
 */
static void
put_loaders(Oid relid)
{
	Table *table = table_get(relid);

	if (table == NULL || table->is_temporary ||
		!OidIsValid(guard_loader_function()))
		return;
	xact_push(&at_work, &at_work);
	guard_upgrade(table);
	put_trigger(table);
	put_statistics(table);
	CommandCounterIncrement();
	(void) xact_pop(&at_work);
}

/* Give a locked table loaders if it has guards, and else take them away. */
void
loader_settle_table(Oid relid)
{
	if (guard_retired_attnums(relid) != NULL)
		put_loaders(relid);
	else
		loader_remove(relid);
}

/* _put_loaders(relid), for the tables that an earlier version has guarded. */
Datum
schemaevo_put_loaders(PG_FUNCTION_ARGS)
{
	calls_require_superuser();
	loader_settle_table(PG_GETARG_OID(0));
	PG_RETURN_VOID();
}

/* InvalidOid for an object that has gone. */
static Oid
table_of(Oid classid, Oid oid)
{
	List *rows;

	if (classid == RelationRelationId)
		return oid;
	rows =
		classid == TriggerRelationId ?
			catalog_scan(classid, TriggerOidIndexId, Anum_pg_trigger_oid, oid) :
			catalog_scan(classid, StatisticExtOidIndexId,
						 Anum_pg_statistic_ext_oid, oid);
	if (rows == NIL)
		return InvalidOid;
	return classid == TriggerRelationId ?
			   ((Form_pg_trigger) lfirst_form(list_head(rows)))->tgrelid :
			   ((Form_pg_statistic_ext) lfirst_form(list_head(rows)))->stxrelid;
}

/* Whether loader_note() is interested in an object access event. */
bool
loader_watches(ObjectAccessType access, Oid classid)
{
	if (classid == RelationRelationId)
		return access == OAT_POST_ALTER;
	return (classid == TriggerRelationId ||
			classid == StatisticExtRelationId) &&
		   (access == OAT_POST_CREATE || access == OAT_POST_ALTER ||
			access == OAT_DROP);
}

/* Note such an event, for loader_settle(). */
void
loader_note(ObjectAccessType access, Oid classid, Oid oid)
{
	Note note = {classid, oid, false};

	if (xact_top(&at_work) != NULL)
		return;
	if (access == OAT_DROP)
	{
		/* A dump made with --clean drops each loader by name, in its turn. */
		if (schemaevo_mode == MODE_OFF && statement_has_dump_settings())
			return;
		note = (Note){RelationRelationId, table_of(classid, oid), true};
		if (guard_retired_attnums(note.oid) == NULL)
			return;
	}
	xact_push(&notes,
			  memcpy(MemoryContextAlloc(CurTransactionContext, sizeof(Note)),
					 &note, sizeof(Note)));
}

/*
 * At the end of a statement, see to the tables that have been noted. Loaders
 * without guards stay if nothing was dropped, as a dump may bring them first.
 */
void
loader_settle(void)
{
	List *settled = NIL;
	Note *note;

	if (xact_top(&at_work) != NULL)
		return;
	while ((note = xact_pop(&notes)) != NULL)
	{
		Oid relid = table_of(note->classid, note->oid);

		if (!list_member_oid(settled, relid) &&
			(note->lost_one || guard_retired_attnums(relid) != NULL))
		{
			loader_settle_table(relid);
			settled = lappend_oid(settled, relid);
		}
		pfree(note);
	}
}
