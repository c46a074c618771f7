/*
 * relations.c
 *	  Finds the extension's own relations, and watches over edits of them.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "util/store.h"

typedef struct KnownRelation
{
	const char *name;
	Oid relid;
	uint64 version;
} KnownRelation;

PG_FUNCTION_INFO_V1(schemaevo_edited);
PG_FUNCTION_INFO_V1(schemaevo_protect);

static KnownRelation known[32];
static int num_known = 0;
static uint64 invalidations = 1;

static void
invalidate(Datum arg, Oid relid)
{
	invalidations++;
	for (int i = 0; i < num_known; i++)
		if (!OidIsValid(relid) || known[i].relid == relid)
			known[i].relid = InvalidOid;
}

/* Start watching for invalidations, when the library is loaded. */
void
store_init(void)
{
	CacheRegisterRelcacheCallback(invalidate, (Datum) 0);
}

/* The trigger on each table that some module caches. */
Datum
schemaevo_edited(PG_FUNCTION_ARGS)
{
	if (!CALLED_AS_TRIGGER(fcinfo))
		elog(ERROR, "not called as a trigger");
	CacheInvalidateRelcache(((TriggerData *) fcinfo->context)->tg_relation);
	return PointerGetDatum(NULL);
}

/* The trigger on each table, against roles that may write to all tables. */
Datum
schemaevo_protect(PG_FUNCTION_ARGS)
{
	if (!CALLED_AS_TRIGGER(fcinfo))
		elog(ERROR, "not called as a trigger");
	if (!superuser())
		ereport(
			ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg("permission denied for table %s",
				   RelationGetRelationName(
					   ((TriggerData *) fcinfo->context)->tg_relation)),
			errdetail(
				"Only superusers and schemaevo's own functions can change its tables."));
	return PointerGetDatum(NULL);
}

/* The OID of the schema "schemaevo". */
Oid
store_namespace(void)
{
	return get_namespace_oid(SCHEMAEVO_NAME, false);
}

static KnownRelation *
entry_for(const char *name)
{
	for (int i = 0; i < num_known; i++)
		if (strcmp(known[i].name, name) == 0)
			return &known[i];
	if (num_known == lengthof(known))
		elog(ERROR, "too many relations to remember");
	known[num_known].name = name;
	return &known[num_known++];
}

/*
 * The OID of a relation in that schema. The name must be a constant, since it
 * is remembered and not copied.
 */
Oid
store_relid(const char *name)
{
	KnownRelation *entry = entry_for(name);
	Oid relid;

	if (OidIsValid(entry->relid))
		return entry->relid;

	entry->version = ++invalidations;
	relid = get_relname_relid(name, store_namespace());
	if (!OidIsValid(relid))
		store_mismatch(name);

	/* An invalidation that came meanwhile may have been this relation's. */
	if (entry->version == invalidations)
		entry->relid = relid;
	return relid;
}

/*
 * A number, never 0, that changes whenever a table is altered, or one with the
 * _edited() trigger is edited. A cache takes it before reading the table, and
 * is valid while it stays the same. It changes to more than any table has had.
 */
uint64
store_version(const char *name)
{
	(void) store_relid(name);
	return entry_for(name)->version;
}
