/*
 * scan.h
 *	  Reads a user's rows without running any of the user's code.
 */
#ifndef SCHEMAEVO_SCAN_H
#define SCHEMAEVO_SCAN_H

#include "access/tableam.h"
#include "utils/array.h"

typedef struct RowScan
{
	Relation rel;
	TupleTableSlot *slot;
	Snapshot snapshot;
	TableScanDesc scan;
} RowScan;

extern RowScan *scan_begin(Oid relid);
extern bool scan_next(RowScan *scan);
extern void scan_end(RowScan *scan);
extern void scan_enter_text_settings(void);
extern void scan_leave_text_settings(void);
extern char *scan_text(Oid type, Datum value, bool isnull);
extern char *scan_column_text(TupleTableSlot *slot, AttrNumber attnum);
extern Datum scan_text_array(TupleTableSlot *slot, int count,
							 const AttrNumber *attnums);
extern AttrNumber *scan_attnums(Oid relid, List *names);

#endif /* SCHEMAEVO_SCAN_H */
