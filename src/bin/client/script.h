/*
 * script.h
 *	  Joins files into one script, and finds its lines in them again.
 */
#ifndef CLIENT_SCRIPT_H
#define CLIENT_SCRIPT_H

#include "report.h"
#include "sections.h"

/* An empty one has an empty buffer, and otherwise zeroes. */
typedef struct Script
{
	StringInfo text;
	int line_ends; /* how many the text has */
	Vector parts;
} Script;

extern void script_add_file(Script *script, const char *path,
							Deployed deployed);
extern void script_end_file(Script *script, const char *sql);

extern bool script_is_in_file(const Script *script, int line);
extern bool script_is_one_string(const Script *script, int line);
extern Place script_place(const Script *script, int line);
extern const char *script_place_note(const Script *script, const char *note,
									 Place place);
extern bool script_error_is_in_statement(void);
extern void script_report_error(const Script *script, const char *hint);

#endif /* CLIENT_SCRIPT_H */
