/*
 * store.c
 *	  Access from C to the extension's own tables.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/heapam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/index.h"
#include "catalog/indexing.h"
#include "catalog/pg_extension.h"
#include "catalog/pg_type.h"
#include "commands/extension.h"
#include "executor/spi.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "util/role.h"
#include "util/store.h"

#define MAX_QUERY_ARGS 16

/* A connection keeps the library that it loaded, which may be the older. */
#define UPDATE_HINT \
	"Run ALTER EXTENSION schemaevo UPDATE. If that has been done, reconnect."

/* Whether the extension's own install or update script is running. */
bool
store_is_being_installed(void)
{
	return creating_extension &&
		   CurrentExtensionObject == get_extension_oid(SCHEMAEVO_NAME, true);
}

/*
 * The version of the SQL objects in this database, or NULL if there are none.
 */
static char *
installed_version(void)
{
	Relation rel = table_open(ExtensionRelationId, AccessShareLock);
	char *version = NULL;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;
	bool isnull;

	ScanKeyInit(&key, Anum_pg_extension_extname, BTEqualStrategyNumber,
				F_NAMEEQ, CStringGetDatum(SCHEMAEVO_NAME));
	scan = systable_beginscan(rel, ExtensionNameIndexId, true, NULL, 1, &key);
	if (HeapTupleIsValid(tuple = systable_getnext(scan)))
		version = TextDatumGetCString(
			heap_getattr(tuple, Anum_pg_extension_extversion,
						 RelationGetDescr(rel), &isnull));
	systable_endscan(scan);
	table_close(rel, AccessShareLock);
	return version;
}

/* Whether there are SQL objects, and they are of the library's version. */
bool
store_is_current(void)
{
	char *version = installed_version();

	return version != NULL && strcmp(version, SCHEMAEVO_VERSION) == 0;
}

/*
 * Raise an error if the SQL objects are of another version than the library,
 * as they are between installing a package and ALTER EXTENSION UPDATE. This is
 * checked where those objects are used, so that DDL that needs none of them,
 * such as an application's CREATE TEMP TABLE, works meanwhile.
 */
void
store_check_version(void)
{
	char *version = installed_version();

	if (version == NULL)
		return;
	if (strcmp(version, SCHEMAEVO_VERSION) != 0 && !store_is_being_installed())
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg(
				"extension schemaevo is at version %s in this database, but its library is version %s",
				version, SCHEMAEVO_VERSION),
			errhint(UPDATE_HINT));
	pfree(version);
}

/*
 * Raise the error for one of the extension's relations that is missing or odd.
 */
void
store_mismatch(const char *name)
{
	ereport(
		ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		errmsg(
			"relation \"schemaevo.%s\" is not as the installed schemaevo library expects",
			name),
		errhint(UPDATE_HINT));
}

/*
 * store_check_version() for one who has locked a stored table. That scans a
 * catalog, and is repeated only if the table's definition may have changed
 * since: every update of the extension makes the table's triggers anew.
 */
static void
check_version_of(const char *table)
{
	static uint64 checked = 0;
	uint64 version = store_version(table);

	if (version > checked)
	{
		store_check_version();
		checked = version;
	}
}

/*
 * Insert a row without the executor, for the path that every statement takes.
 * No default, constraint or trigger applies, and the table may have only plain
 * indexes. "natts" must be its number of columns.
 */
void
store_insert(const char *table, int natts, Datum *values, bool *nulls)
{
	Relation rel = table_open(store_relid(table), RowExclusiveLock);
	HeapTuple tuple;

	check_version_of(table);
	if (RelationGetNumberOfAttributes(rel) != natts)
		store_mismatch(table);
	tuple = heap_form_tuple(RelationGetDescr(rel), values, nulls);
	CatalogTupleInsert(rel, tuple);
	heap_freetuple(tuple);
	table_close(rel, NoLock);
}

/*
 * The same for a row that logical decoding is not to see, in a table whose only
 * index is its primary key. The version is not checked.
 */
void
store_insert_undecoded(const char *table, const char *key, int natts,
					   Datum *values, bool *nulls)
{
	Relation rel = table_open(store_relid(table), RowExclusiveLock);
	Relation index = index_open(store_relid(key), RowExclusiveLock);
	HeapTuple tuple;

	if (RelationGetNumberOfAttributes(rel) != natts)
		store_mismatch(table);
	tuple = heap_form_tuple(RelationGetDescr(rel), values, nulls);
	heap_insert(rel, tuple, GetCurrentCommandId(true), HEAP_INSERT_NO_LOGICAL,
				NULL);

	/* The key's columns are the table's first. */
	index_insert(index, values, nulls, &tuple->t_self, rel, UNIQUE_CHECK_YES,
				 false, BuildIndexInfo(index));
	heap_freetuple(tuple);
	index_close(index, NoLock);
	table_close(rel, NoLock);
}

static List *
copy_rows(MemoryContext context)
{
	MemoryContext spi_context = MemoryContextSwitchTo(context);
	List *rows = NIL;

	for (uint64 i = 0; SPI_tuptable != NULL && i < SPI_processed; i++)
	{
		TupleDesc desc = SPI_tuptable->tupdesc;
		char **row = palloc(sizeof(char *) * desc->natts);

		for (int j = 0; j < desc->natts; j++)
			row[j] = SPI_getvalue(SPI_tuptable->vals[i], desc, j + 1);
		rows = lappend(rows, row);
	}
	MemoryContextSwitchTo(spi_context);
	return rows;
}

static List *
run_query(const char *sql, int nargs, va_list args)
{
	MemoryContext context = CurrentMemoryContext;
	Oid types[MAX_QUERY_ARGS];
	Datum values[MAX_QUERY_ARGS];
	char nulls[MAX_QUERY_ARGS];
	SPIPlanPtr plan;
	List *rows;

	if (nargs > MAX_QUERY_ARGS)
		elog(ERROR, "too many query arguments");

	store_check_version();
	role_enter_internal();
	SPI_connect();
	for (int i = 0; i < nargs; i++)
	{
		const char *arg = va_arg(args, const char *);

		types[i] = TEXTOID;
		values[i] = arg ? CStringGetTextDatum(arg) : (Datum) 0;
		nulls[i] = arg ? ' ' : 'n';
	}
	plan = SPI_prepare(sql, nargs, types);
	if (plan == NULL ||
		SPI_execute_snapshot(plan, values, nulls, GetLatestSnapshot(),
							 InvalidSnapshot, false, true, 0) < 0)
		elog(ERROR, "could not run: %s", sql);
	rows = copy_rows(context);
	SPI_finish();
	role_leave();
	return rows;
}

/*
 * Run a query as role_enter_internal() describes, seeing all that has committed
 * whatever the isolation level. Each argument is a C string or NULL, and
 * arrives as text. Each row comes back as an array of C strings.
 */
List *
store_query(const char *sql, int nargs, ...)
{
	va_list args;
	List *rows;

	va_start(args, nargs);
	rows = run_query(sql, nargs, args);
	va_end(args);
	return rows;
}

/* The same, for the first column of the first row. NULL if there is no row. */
char *
store_value(const char *sql, int nargs, ...)
{
	va_list args;
	List *rows;

	va_start(args, nargs);
	rows = run_query(sql, nargs, args);
	va_end(args);
	return rows == NIL ? NULL : ((char **) linitial(rows))[0];
}

/* Whether a stored table has any row. This costs far less than a query. */
bool
store_has_rows(const char *table)
{
	Relation rel = table_open(store_relid(table), AccessShareLock);
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	SysScanDesc scan =
		systable_beginscan(rel, InvalidOid, false, snapshot, 0, NULL);
	bool found = HeapTupleIsValid(systable_getnext(scan));

	systable_endscan(scan);
	UnregisterSnapshot(snapshot);
	table_close(rel, AccessShareLock);
	return found;
}

/* An id as an argument for a query. 0 becomes NULL. */
char *
store_id_text(int64 id)
{
	return id == 0 ? NULL : psprintf(INT64_FORMAT, id);
}

/* An OID as an argument. */
char *
store_oid_text(Oid oid)
{
	return psprintf("%u", oid);
}

/* A result as a number. NULL becomes 0. */
int64
store_text_id(const char *text)
{
	return text == NULL ? 0 : pg_strtoint64(text);
}
