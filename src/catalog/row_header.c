/*
 * row_header.c
 *	  When a row version was written, as far as its header tells.
 *
 * Transaction ids here have their epoch, so they compare as plain numbers.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/transam.h"

#include "catalog/row_header.h"

/* Returns the id that the next transaction will get. This takes a lock. */
uint64
row_header_next_xid(void)
{
	return U64FromFullTransactionId(ReadNextFullTransactionId());
}

/* Returns the latest id up to "next" with these 32 bits, or 0 if none has. */
uint64
row_header_add_epoch(TransactionId xid, uint64 next)
{
	uint32 age = (uint32) next - xid;

	return TransactionIdIsNormal(xid) && age <= next ? next - age : 0;
}

/*
 * Returns the transaction that wrote a row version before "next", or 0 if that
 * is not known. A frozen row may be from an earlier epoch than it seems.
 */
uint64
row_header_writer(HeapTupleHeader header, uint64 next)
{
	uint64 xid = row_header_add_epoch(HeapTupleHeaderGetRawXmin(header), next);

	if (HeapTupleHeaderXminFrozen(header) && xid > (uint64) PG_UINT32_MAX)
		return 0;
	return xid;
}

/*
 * Returns the command of that transaction that wrote it, or InvalidCommandId if
 * that is not known.
 *
 * An UPDATE or DELETE of the row overwrites the command, even if it is rolled
 * back, and a row lock or freezing then removes the sign of that. Replaying the
 * WAL, on a standby or after a crash, gives every row FirstCommandId.
 */
CommandId
row_header_command(HeapTupleHeader header)
{
	CommandId command = HeapTupleHeaderGetRawCommandId(header);

	if (command == FirstCommandId || HeapTupleHeaderXminFrozen(header) ||
		TransactionIdIsValid(HeapTupleHeaderGetRawXmax(header)))
		return InvalidCommandId;
	return command;
}
