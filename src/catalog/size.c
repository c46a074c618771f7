/*
 * size.c
 *	  How much disk space tables take, read without locks.
 *
 * The result is that of pg_table_size(), which any role may call on any table.
 * That function would queue behind an exclusive lock, so this looks at the
 * files. One that goes meanwhile counts as empty.
 */
#include "postgres.h"

#include <sys/stat.h>

#include "access/htup_details.h"
#include "catalog/pg_class.h"
#include "common/relpath.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "util/xact.h"
#include "catalog/indexes.h"
#include "catalog/size.h"
#include "catalog/table.h"

PG_FUNCTION_INFO_V1(schemaevo_table_bytes);

typedef struct FormerSize
{
	Oid relid;
	int64 bytes;
} FormerSize;

static XactStack former_sizes;

/* NULL for a relation that has no storage, or does not exist. */
static char *
path_of(Oid relid)
{
	LOCAL_FCINFO(call, 1);
	Datum path;

	InitFunctionCallInfoData(*call, NULL, 1, InvalidOid, NULL, NULL);
	call->args[0] = (NullableDatum){ObjectIdGetDatum(relid), false};
	path = pg_relation_filepath(call);
	return call->isnull ? NULL : TextDatumGetCString(path);
}

static int64
size_of_fork(const char *path)
{
	int64 bytes = 0;

	for (int segment = 0;; segment++)
	{
		const char *name = segment ? psprintf("%s.%d", path, segment) : path;
		struct stat file;

		CHECK_FOR_INTERRUPTS();
		if (stat(name, &file) == 0)
			bytes += file.st_size;
		else if (errno == ENOENT)
			return bytes;
		else
			ereport(ERROR, errcode_for_file_access(),
					errmsg("could not stat file \"%s\": %m", name));
	}
}

static int64
size_of_relation(Oid relid)
{
	char *path = path_of(relid);
	int64 bytes;

	if (path == NULL)
		return 0;
	bytes = size_of_fork(path);
	for (int fork = MAIN_FORKNUM + 1; fork <= MAX_FORKNUM; fork++)
		bytes += size_of_fork(psprintf("%s_%s", path, forkNames[fork]));
	return bytes;
}

static int64
size_of_table(Oid relid)
{
	Oid toast = GetSysCacheOid1(RELOID, Anum_pg_class_reltoastrelid,
								ObjectIdGetDatum(relid));
	int64 bytes = size_of_relation(relid);
	List *indexes;
	ListCell *cell;

	if (!OidIsValid(toast))
		return bytes;
	indexes = index_list_depending(NIL, RelationRelationId, toast);
	foreach(cell, indexes)
		bytes += size_of_relation(lfirst_oid(cell));
	return bytes + size_of_relation(toast);
}

/*
 * The bytes that some Tables take now, with their TOAST data and without their
 * indexes. One that exists only in an overlay takes none.
 */
int64
size_of_tables(List *tables)
{
	int64 bytes = 0;
	ListCell *cell;

	foreach(cell, tables)
		bytes += size_of_table(((Table *) lfirst(cell))->relid);
	return bytes;
}

/* Remember the size of a table that a trial run is about to empty. */
void
size_note_emptied(Oid relid)
{
	FormerSize *former =
		MemoryContextAlloc(CurTransactionContext, sizeof(FormerSize));

	*former = (FormerSize){relid, size_of_table(relid)};
	xact_push(&former_sizes, former);
}

/* size_of_tables(), as it would be had no trial run emptied any of them. */
int64
size_before_emptying(List *tables)
{
	int64 bytes = size_of_tables(tables);
	ListCell *cell;

	foreach(cell, former_sizes.items)
	{
		const FormerSize *former = lfirst(cell);
		ListCell *next;

		foreach(next, tables)
			if (((Table *) lfirst(next))->relid == former->relid)
				bytes += former->bytes;
	}
	return bytes;
}

/* Whether none of some Tables has a page for rows. */
bool
size_is_zero(List *tables)
{
	ListCell *cell;

	foreach(cell, tables)
	{
		char *path = path_of(((Table *) lfirst(cell))->relid);

		if (path != NULL && size_of_fork(path) > 0)
			return false;
	}
	return true;
}

/* A size as pg_size_pretty() spells it. */
char *
size_pretty(int64 bytes)
{
	return TextDatumGetCString(
		DirectFunctionCall1(pg_size_pretty, Int64GetDatum(bytes)));
}

/* _table_bytes(relid oid) returns bigint */
Datum
schemaevo_table_bytes(PG_FUNCTION_ARGS)
{
	PG_RETURN_INT64(size_of_table(PG_GETARG_OID(0)));
}
