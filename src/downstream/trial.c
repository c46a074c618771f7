/*
 * trial.c
 *	  Does work that is rolled back, under other names in the catalog.
 *
 * Only the server knows what a name in a query refers to, and it asks the
 * catalog. ALTER ... RENAME would do for changing its answer, but would stop
 * every reader of the table. That lock protects other sessions from a commit,
 * and there is none here, so the catalog row is updated directly instead.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/indexing.h"
#include "catalog/namespace.h"
#include "catalog/pg_attribute.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "fmgr.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "util/calls.h"
#include "util/json.h"
#include "util/lock.h"
#include "downstream/trial.h"

typedef struct Statement
{
	const char *sql;
	char *result;
} Statement;

PG_FUNCTION_INFO_V1(schemaevo_run_trial);

/* Set the name in a catalog row, and the schema if there is a column for it. */
static void
rename_row(Oid catalog, HeapTuple row, int name_column, const char *name,
		   int schema_column, Oid schema)
{
	Relation relation = table_open(catalog, RowExclusiveLock);
	NameData padded;
	int columns[] = {name_column, schema_column};
	Datum values[] = {NameGetDatum(&padded), ObjectIdGetDatum(schema)};
	bool nulls[] = {false, false};

	if (!HeapTupleIsValid(row))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("the object of the change was dropped concurrently"));
	namestrcpy(&padded, name);

	/* VACUUM updates pg_class in place, and expects writers to hold this. */
	LockTuple(relation, &row->t_self, ExclusiveLock);
	CatalogTupleUpdate(relation, &row->t_self,
					   heap_modify_tuple_by_cols(
						   row, RelationGetDescr(relation),
						   schema_column != 0 ? 2 : 1, columns, values, nulls));
	table_close(relation, NoLock);
	CommandCounterIncrement();
}

/* For whatever has since taken a name that is wanted. */
static char *
spare_name(Oid distinction)
{
	return psprintf("schemaevo displaced %u", distinction);
}

static void
rename_column(Oid relid, const char *column, const char *name)
{
	AttrNumber occupant = get_attnum(relid, name);

	if (strcmp(column, name) == 0)
		return;
	if (occupant != InvalidAttrNumber)
		rename_column(relid, name, spare_name(occupant));
	rename_row(AttributeRelationId, SearchSysCacheCopyAttName(relid, column),
			   Anum_pg_attribute_attname, name, 0, InvalidOid);
}

static void
hide_column(Oid relid, const char *column)
{
	HeapTuple row = SearchSysCacheCopyAttName(relid, column);

	if (HeapTupleIsValid(row))
		((Form_pg_attribute) GETSTRUCT(row))->attisdropped = true;
	rename_row(AttributeRelationId, row, Anum_pg_attribute_attname, column, 0,
			   InvalidOid);
}

static void
rename_relation(Oid relid, Oid schema, const char *name)
{
	Oid occupant = get_relname_relid(name, schema);
	Oid rowtype = get_rel_type_id(relid);

	if (occupant == relid)
		return;
	LockRelationOid(relid, AccessShareLock);
	if (OidIsValid(occupant))
		rename_relation(occupant, schema, spare_name(occupant));
	rename_row(RelationRelationId,
			   SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(relid)),
			   Anum_pg_class_relname, name, Anum_pg_class_relnamespace, schema);
	if (OidIsValid(rowtype) &&
		!SearchSysCacheExists2(TYPENAMENSP, CStringGetDatum(name),
							   ObjectIdGetDatum(schema)))
		rename_row(TypeRelationId,
				   SearchSysCacheCopy1(TYPEOID, ObjectIdGetDatum(rowtype)),
				   Anum_pg_type_typname, name, Anum_pg_type_typnamespace,
				   schema);
}

static void
apply_rename(Jsonb *rename)
{
	char *relation = json_get(rename, "relation");
	char *column = json_get(rename, "column");
	char *schema = json_get(rename, "schema");
	char *name = json_get(rename, "as");
	ListCell *cell;

	if (relation == NULL)
		rename_row(NamespaceRelationId,
				   SearchSysCacheCopy1(NAMESPACENAME, CStringGetDatum(schema)),
				   Anum_pg_namespace_nspname, name, 0, InvalidOid);
	else if (column == NULL)
		rename_relation(atooid(relation), get_namespace_oid(schema, false),
						name);
	else
	{
		LockRelationOid(atooid(relation), AccessShareLock);
		foreach(cell,
				find_all_inheritors(atooid(relation), AccessShareLock, NULL))
		{
			if (name != NULL)
				rename_column(lfirst_oid(cell), column, name);
			else
				hide_column(lfirst_oid(cell), column);
		}
	}
}

typedef struct Trial
{
	Jsonb *renames; /* or NULL */
	Attempt work;
	void *argument;
} Trial;

static void
rename_and_work(void *argument)
{
	Trial *trial = argument;
	Jsonb *renames = trial->renames;

	for (uint32 i = 0; renames != NULL && i < JB_ROOT_COUNT(renames); i++)
		apply_rename(JsonbValueToJsonb(
			getIthJsonbValueFromContainer(&renames->root, i)));

	/*
	 * An outer query would claim the position of an error as its own. The end
	 * of the attempt puts its callback back.
	 */
	error_context_stack = NULL;
	trial->work(trial->argument);
}

static void
retry_trial(void *trial)
{
	lock_retrying(rename_and_work, trial);
}

/*
 * Does the work and rolls it back, so the locks that it takes don't stay.
 * Returns its error or NULL. The error's position is in the work's own SQL.
 */
ErrorData *
trial_run(Attempt work, void *argument)
{
	Trial trial = {NULL, work, argument};

	return attempt_and_undo(rename_and_work, &trial);
}

/*
 * As trial_run(), but raises the error. For the duration, this session alone
 * sees the catalog with other names. "renames" is NULL, or an array of objects
 * whose members are strings:
 *
 *		{"relation": oid, "column": present name, "as": name}
 *		{"relation": oid, "column": present name}, to leave it out
 *		{"relation": oid, "schema": name, "as": name}
 *		{"schema": present name, "as": name}
 */
void
trial_with_renames(Jsonb *renames, Attempt work, void *argument)
{
	Trial trial = {renames, work, argument};
	ErrorData *error;

	Assert(renames == NULL || JB_ROOT_IS_ARRAY(renames));
	if (renames != NULL && JB_ROOT_COUNT(renames) > 0 && RecoveryInProgress())
		ereport(ERROR, errcode(ERRCODE_READ_ONLY_SQL_TRANSACTION),
				errmsg("cannot work out edits during recovery"),
				errhint("Ask the primary server."));
	error = attempt_and_undo(retry_trial, &trial);
	if (error != NULL)
		ReThrowError(error);
}

static void
run_statement(void *argument)
{
	Statement *statement = argument;
	MemoryContext context = CurrentMemoryContext;
	char *value;

	SPI_connect();
	if (SPI_execute(statement->sql, false, 1) != SPI_OK_SELECT ||
		SPI_processed != 1)
		elog(ERROR, "could not run: %s", statement->sql);
	value = SPI_getvalue(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, 1);
	statement->result = value ? MemoryContextStrdup(context, value) : NULL;
	SPI_finish();
}

/*
 * _run_trial(renames, query): the query's one value, with its effects undone.
 */
Datum
schemaevo_run_trial(PG_FUNCTION_ARGS)
{
	Statement statement = {text_to_cstring(PG_GETARG_TEXT_PP(1))};

	calls_require_superuser();
	trial_with_renames(PG_GETARG_JSONB_P(0), run_statement, &statement);
	if (statement.result == NULL)
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(cstring_to_text(statement.result));
}
