/*
 * scan.h
 *	  Reads a user's rows without running any of the user's code.
 */
#ifndef SCHEMAEVO_SCAN_H
#define SCHEMAEVO_SCAN_H

#include "access/tableam.h"

#include "kept/form.h"

/* The settings of scan_enter_text_settings(), for role_enter(). */
#define SCAN_TEXT_SETTINGS "{\"TimeZone\": \"UTC\", \"lc_monetary\": \"C\"}"

typedef struct RowScan
{
	Relation rel;
	TupleTableSlot *slot;
	Snapshot snapshot;
	TableScanDesc scan;
} RowScan;

typedef struct ScanColumn
{
	AttrNumber attnum;
	ValueForm *form;
	char *table; /* instead, for tableoid */
} ScanColumn;

extern RowScan *scan_begin(Oid relid);
extern bool scan_next(RowScan *scan);
extern void scan_end(RowScan *scan);
extern void scan_enter_text_settings(void);
extern void scan_leave_text_settings(void);
extern void scan_keep_rewrites_in_order(void);
extern ScanColumn *scan_columns(Relation rel, List *names);
extern Field scan_field(const ScanColumn *column, TupleTableSlot *slot);

#endif /* SCHEMAEVO_SCAN_H */
