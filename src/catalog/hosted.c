/*
 * hosted.c
 *	  Tables that another extension makes or manages at run time.
 *
 * Such tables, like TimescaleDB's chunks, are not members of their extension,
 * since a dump has to include them. They are often made by C calls that no
 * event trigger sees. What marks them is their schema, which is a member. We
 * call that extension their "host". A user's table in the same schema is the
 * exception, which record/claim.c notes.
 */
#include "postgres.h"

#include "catalog/dependency.h"
#include "catalog/pg_language.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_trigger.h"
#include "commands/extension.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "util/catalog_scan.h"
#include "util/store.h"
#include "catalog/hosted.h"

/* The extension, other than ours, that has a schema as a member, if any. */
Oid
hosted_by(Oid namespace)
{
	Oid extension = getExtensionOfObject(NamespaceRelationId, namespace);

	if (OidIsValid(extension) &&
		extension == get_extension_oid(SCHEMAEVO_NAME, true))
		return InvalidOid;
	return extension;
}

/* A host's C trigger that gets each new row first may store it elsewhere. */
static Oid
taker_of_rows(Form_pg_trigger trigger)
{
	if (!TRIGGER_TYPE_MATCHES(trigger->tgtype, TRIGGER_TYPE_ROW,
							  TRIGGER_TYPE_BEFORE, TRIGGER_TYPE_INSERT) ||
		GetSysCacheOid1(PROCOID, Anum_pg_proc_prolang,
						ObjectIdGetDatum(trigger->tgfoid)) != ClanguageId)
		return InvalidOid;
	return hosted_by(get_func_namespace(trigger->tgfoid));
}

/* The extension that takes a table's inserts, if any. */
Oid
hosted_taker(const Table *table)
{
	Oid taker = InvalidOid;
	List *triggers;
	ListCell *cell;

	if (!table->has_triggers)
		return InvalidOid;
	triggers = catalog_scan(TriggerRelationId, TriggerRelidNameIndexId,
							Anum_pg_trigger_tgrelid, table->relid);
	foreach(cell, triggers)
		if (OidIsValid(taker = taker_of_rows(lfirst_form(cell))))
			break;
	return taker;
}

/*
 * The extension that decides how a table's rows are stored, if any: its host,
 * or one that takes its inserts. The latter tells a hypertable with no chunks.
 */
Oid
hosted_manager(const Table *table)
{
	return OidIsValid(table->host) ? table->host : hosted_taker(table);
}

/* The same, of the first among some Tables that has one. */
Oid
hosted_manager_of_any(List *tables)
{
	Oid manager = InvalidOid;
	ListCell *cell;

	foreach(cell, tables)
		if (OidIsValid(manager = hosted_manager(lfirst(cell))))
			break;
	return manager;
}
