/*
 * ids.c
 *	  Draws ids from the extension's one sequence.
 *
 * Not with nextval(), which would change what lastval() returns in the middle
 * of a user's migration. setval() leaves that alone, but reading the sequence
 * and setting it are two steps, so every id is drawn here, under a lock.
 */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/fmgrprotos.h"

#include "util/store.h"

PG_FUNCTION_INFO_V1(schemaevo_next_id);

static int64
first_unused(Oid sequence)
{
	LOCAL_FCINFO(fcinfo, 1);
	Datum last;

	InitFunctionCallInfoData(*fcinfo, NULL, 1, InvalidOid, NULL, NULL);
	fcinfo->args[0] = (NullableDatum){.value = ObjectIdGetDatum(sequence)};
	last = pg_sequence_last_value(fcinfo);

	/* A new or restarted sequence has yet to give the value that it is at. */
	if (fcinfo->isnull)
		return store_text_id(
			store_value("SELECT last_value FROM schemaevo._id", 0));
	return DatumGetInt64(DirectFunctionCall2(int8pl, last, Int64GetDatum(1)));
}

/*
 * Draw the next id, whoever the user is. Ids are positive and ascending. An
 * abort releases the lock and restores the user.
 */
int64
store_next_id(void)
{
	Oid sequence = store_relid("_id");
	Oid user;
	int context;
	int64 id;

	GetUserIdAndSecContext(&user, &context);
	SetUserIdAndSecContext(BOOTSTRAP_SUPERUSERID,
						   context | SECURITY_LOCAL_USERID_CHANGE);

	/* First, so that nobody waits for anything while holding the other. */
	LockRelationOid(sequence, RowExclusiveLock);
	LockDatabaseObject(RelationRelationId, sequence, 0, ExclusiveLock);
	id = first_unused(sequence);
	DirectFunctionCall2(setval_oid, ObjectIdGetDatum(sequence),
						Int64GetDatum(id));
	UnlockDatabaseObject(RelationRelationId, sequence, 0, ExclusiveLock);

	SetUserIdAndSecContext(user, context);
	return id;
}

/* _next_id() */
Datum
schemaevo_next_id(PG_FUNCTION_ARGS)
{
	PG_RETURN_INT64(store_next_id());
}
