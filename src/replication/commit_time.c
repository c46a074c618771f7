/*
 * commit_time.c
 *	  Finds when a subscription last committed, from the write-ahead log.
 *
 * The server counts a subscription's errors but does not date them. An error
 * ends the worker, so one that has committed since it started has got past them
 * all. The replication origin says where that commit is, but not when it was.
 */
#include "postgres.h"

#include "access/rmgr.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "access/xlogreader.h"
#include "access/xlogutils.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "utils/pg_lsn.h"
#include "utils/timestamp.h"

#include "util/calls.h"

/* How far back to look for the start of a record. Few are longer than a page.
 */
#define MAX_RECORD_PAGES 1024

PG_FUNCTION_INFO_V1(schemaevo_commit_time);

/* Leave the reader at the record that ends at "end", if it starts after "from".
 */
static bool
find_record(XLogReaderState *reader, XLogRecPtr from, XLogRecPtr end)
{
	char *problem;

	if (XLogRecPtrIsInvalid(XLogFindNextRecord(reader, from)))
		return false;
	while (XLogReadRecord(reader, &problem) != NULL)
	{
		if (reader->EndRecPtr >= end)
			return reader->EndRecPtr == end;
		CHECK_FOR_INTERRUPTS();
	}
	return false;
}

/* When the reader's record ended its transaction, or 0 if it is no such record.
 */
static TimestampTz
time_of_record(XLogReaderState *reader)
{
	uint8 operation = XLogRecGetInfo(reader) & XLOG_XACT_OPMASK;

	if (XLogRecGetRmid(reader) != RM_XACT_ID)
		return 0;
	if (operation == XLOG_XACT_COMMIT || operation == XLOG_XACT_COMMIT_PREPARED)
		return ((xl_xact_commit *) XLogRecGetData(reader))->xact_time;
	if (operation == XLOG_XACT_ABORT_PREPARED)
		return ((xl_xact_abort *) XLogRecGetData(reader))->xact_time;
	if (operation == XLOG_XACT_PREPARE)
		return ((xl_xact_prepare *) XLogRecGetData(reader))->prepared_at;
	return 0;
}

/*
 * _commit_time(lsn) returns the time of the commit whose record ends there, or
 * NULL if there is none. Raises undefined_file if its segment has been removed.
 */
Datum
schemaevo_commit_time(PG_FUNCTION_ARGS)
{
	XLogRecPtr end = PG_GETARG_LSN(0);
	XLogRecPtr last_page = (end - 1) - (end - 1) % XLOG_BLCKSZ;
	XLogReaderState *reader;
	TimestampTz committed_at = 0;

	calls_require_superuser();
	if (XLogRecPtrIsInvalid(end) || RecoveryInProgress() ||
		end > GetXLogInsertRecPtr())
		PG_RETURN_NULL();
	XLogFlush(end); /* a worker does not wait for that, by default */

	reader =
		XLogReaderAllocate(wal_segment_size, NULL,
						   XL_ROUTINE(.page_read = read_local_xlog_page_no_wait,
									  .segment_open = wal_segment_open,
									  .segment_close = wal_segment_close),
						   palloc0(sizeof(ReadLocalXLogPageNoWaitPrivate)));
	if (reader == NULL)
		ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"));

	PG_TRY();
	{
		for (uint64 pages = 1;
			 pages <= MAX_RECORD_PAGES && (pages - 1) * XLOG_BLCKSZ < last_page;
			 pages *= 2)
			if (find_record(reader, last_page - (pages - 1) * XLOG_BLCKSZ, end))
			{
				committed_at = time_of_record(reader);
				break;
			}
	}
	PG_FINALLY();
	{
		XLogReaderFree(reader); /* which closes its file */
	}
	PG_END_TRY();

	if (committed_at == 0)
		PG_RETURN_NULL();
	PG_RETURN_TIMESTAMPTZ(committed_at);
}
