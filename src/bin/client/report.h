/*
 * report.h
 *	  What check has found, and the formats that it is printed in.
 */
#ifndef CLIENT_REPORT_H
#define CLIENT_REPORT_H

#include "shared/pool.h"

/* A line of 0 means the whole file, and a NULL file means none at all. */
typedef struct Place
{
	const char *file;
	int line;
} Place;

/* A row of explain(). Values are in SQL's text form, and any can be NULL. */
typedef struct Finding
{
	Place place;
	const char *action; /* never NULL */
	const char *note; /* never NULL */
	const char *change_class;
	const char *table_name;
	const char *column_name;
	const char *lock_mode;
	const char *scans;
	const char *rewrites;
	const char *table_bytes;
	const char *table_size; /* the same, with a unit */
	const char *safer;
	const char *proposal_id;
	bool is_approved; /* that proposal is */
	bool needs_one_string; /* and is not known to be sent in one */
} Finding;

typedef struct ReportFormat ReportFormat;

extern const ReportFormat *report_format_named(const char *name);

extern bool report_is_safe(const Finding *finding);

extern void report_file(const char *file);
extern void report_finding(const Finding *finding);
extern void report_error(Place place, const char *message, const char *hint);
extern bool report_has_errors(void);

extern int report_print(const ReportFormat *format);

#endif /* CLIENT_REPORT_H */
