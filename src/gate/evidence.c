/*
 * evidence.c
 *	  What a proposal keeps for the admin who decides on it: who asked, from
 *	  where, and what the statement will block.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "replication/logicalworker.h"
#include "replication/origin.h"
#include "storage/lock.h"
#include "utils/guc.h"

#include "util/compat.h"
#include "util/json.h"
#include "gate/evidence.h"

/* A swap is judged apart from its statements, which lock out everything. */
static LOCKMODE
lock_for(const Capture *capture, const Change *change)
{
	const TableAccess *access =
		footprint_find(&capture->footprint, change->table);

	if (capture->statement == NULL || change->is_difference)
		return AccessExclusiveLock;
	if (change->cls == CLASS_LONG_LOCK)
		return change->lock_mode;
	return Max(capture->lockmode, access ? access->mode : NoLock);
}

static bool
rewrites_table(const Capture *capture)
{
	bool rewrites = false;
	ListCell *cell;

	foreach(cell, capture->changes)
		rewrites |= ((Change *) lfirst(cell))->rewrites;
	foreach(cell, capture->footprint.accesses)
		rewrites |= ((TableAccess *) lfirst(cell))->rewrites;
	return rewrites;
}

/* Once an apply worker's origin has moved on, so has what it was held at. */
static void
add_stream(StringInfo json)
{
	char *name;
	XLogRecPtr position;

	if (!IsLogicalWorker() || replorigin_session_origin == InvalidRepOriginId ||
		!replorigin_by_oid(replorigin_session_origin, true, &name))
		return;
	position = replorigin_session_get_progress(false);
	json_add(json, "stream", name);
	json_add(json, "stream_lsn", psprintf("%X/%X", LSN_FORMAT_ARGS(position)));
}

/*
 * Adds those members to the request that hold_request() is writing. The worker
 * that files it has a session of its own, and so could not find them out.
 */
void
evidence_add_to_request(StringInfo json, const Capture *capture,
						const Change *strictest)
{
	LOCKMODE mode = lock_for(capture, strictest);

	json_add_id(json, "role_id", capture->role);
	json_add_bool(json, "by_author",
				  capture->role == GetUserId() ||
					  compat_can_set_role(GetUserId(), capture->role));
	if (capture->role != GetUserId())
		json_add(json, "filed_by", GetUserNameFromId(GetUserId(), false));
	json_add_id(json, "login_id", GetSessionUserId());
	json_add(json, "login_name", GetUserNameFromId(GetSessionUserId(), false));
	json_add(json, "application_name", application_name);
	json_add(json, "lock_mode",
			 mode == NoLock ? NULL : GetLockmodeName(DEFAULT_LOCKMETHOD, mode));
	json_add_bool(json, "rewrites", rewrites_table(capture));
	add_stream(json);
}
