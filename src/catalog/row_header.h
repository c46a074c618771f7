/*
 * row_header.h
 *	  When a row version was written, as far as its header tells.
 */
#ifndef SCHEMAEVO_ROW_HEADER_H
#define SCHEMAEVO_ROW_HEADER_H

#include "access/htup.h"

extern uint64 row_header_next_xid(void);
extern uint64 row_header_add_epoch(TransactionId xid, uint64 next);
extern uint64 row_header_writer(HeapTupleHeader header, uint64 next);
extern CommandId row_header_command(HeapTupleHeader header);

#endif /* SCHEMAEVO_ROW_HEADER_H */
