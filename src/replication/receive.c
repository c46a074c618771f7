/*
 * receive.c
 *	  Takes messages from a target's apply worker, and notes why it waits.
 */
#include "postgres.h"

#include <unistd.h>

#include "access/htup_details.h"
#include "commands/trigger.h"
#include "pgstat.h"
#include "replication/logicalworker.h"
#include "replication/worker_internal.h"
#include "storage/fd.h"
#include "utils/fmgroids.h"
#include "utils/jsonb.h"
#include "utils/rel.h"

#include "util/calls.h"
#include "util/store.h"
#include "replication/replication.h"

PG_FUNCTION_INFO_V1(schemaevo_pipeline_receive);
PG_FUNCTION_INFO_V1(schemaevo_write_wait);
PG_FUNCTION_INFO_V1(schemaevo_wait_path);

/* Code that a table's owner gets the worker to run is not the source. */
static bool
is_nested(void)
{
	return DatumGetInt32(OidFunctionCall0(F_PG_TRIGGER_DEPTH)) > 1;
}

/*
 * The outbox's trigger, which hands a row from the apply worker to _receive().
 * It never stores the row, so that a message goes no further than its target.
 */
Datum
schemaevo_pipeline_receive(PG_FUNCTION_ARGS)
{
	TriggerData *trigger = (TriggerData *) fcinfo->context;
	Datum values[OUTBOX_NATTS];
	bool nulls[OUTBOX_NATTS];

	if (!CALLED_AS_TRIGGER(fcinfo) ||
		RelationGetRelid(trigger->tg_relation) != store_relid("_outbox") ||
		RelationGetNumberOfAttributes(trigger->tg_relation) != OUTBOX_NATTS)
		elog(ERROR, "not called as the trigger of the outbox");
	if (!IsLogicalWorker() || is_nested())
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("only a subscription can write to schemaevo._outbox"));

	/* A first sync holds nothing but old messages. */
	if (OidIsValid(MyLogicalRepWorker->relid))
		return PointerGetDatum(NULL);

	heap_deform_tuple(trigger->tg_trigtuple,
					  RelationGetDescr(trigger->tg_relation), values, nulls);
	if (!nulls[OUTBOX_PUBLICATION] && !nulls[OUTBOX_MESSAGE])
		store_query(
			"SELECT schemaevo._receive($1::oid, $2, $3::jsonb)", 3,
			store_oid_text(MyLogicalRepWorker->subid),
			TextDatumGetCString(values[OUTBOX_PUBLICATION]),
			JsonbToCString(NULL, &DatumGetJsonbP(values[OUTBOX_MESSAGE])->root,
						   0));
	return PointerGetDatum(NULL);
}

/*
 * A wait ends in an error, which would take a table's row with it. So the note
 * is a file, in the folder for what may be lost: each retry writes it again.
 */
static char *
wait_path(Oid subscription)
{
	return psprintf("%s/schemaevo_%u.json", PG_STAT_TMP_DIR, subscription);
}

/*
 * _wait_path(subscription) returns the path of its note, within the data
 * directory.
 */
Datum
schemaevo_wait_path(PG_FUNCTION_ARGS)
{
	PG_RETURN_TEXT_P(cstring_to_text(wait_path(PG_GETARG_OID(0))));
}

/* _write_wait(subscription, note), where NULL removes the note. */
Datum
schemaevo_write_wait(PG_FUNCTION_ARGS)
{
	char *path = wait_path(PG_GETARG_OID(0));
	char *draft = psprintf("%s.%d", path, MyProcPid);
	FILE *file;
	bool written;

	calls_require_superuser();
	if (PG_ARGISNULL(1))
		written = unlink(path) == 0 || errno == ENOENT;
	else if ((file = AllocateFile(draft, PG_BINARY_W)) == NULL)
		written = false;
	else
	{
		written = fputs(TEXT_ARGUMENT(1), file) != EOF;
		written = FreeFile(file) == 0 && written && rename(draft, path) == 0;
	}
	if (!written)
		ereport(WARNING, errcode_for_file_access(),
				errmsg("could not write file \"%s\": %m", path));
	PG_RETURN_VOID();
}
