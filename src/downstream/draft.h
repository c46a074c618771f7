/*
 * draft.h
 *	  The edits to a text, while they are being worked out.
 */
#ifndef SCHEMAEVO_DRAFT_H
#define SCHEMAEVO_DRAFT_H

#include "lib/stringinfo.h"

#include "downstream/reading.h"

typedef struct Edit
{
	int start; /* bytes of the original */
	int end;
	const char *text;
} Edit;

extern List *draft_add(List *edits, int start, int end, const char *text);
extern char *draft_apply(const char *original, List *edits);
extern int draft_origin(List *edits, int offset);
extern void draft_append_json(StringInfo json, const char *original,
							  List *edits);
extern bool draft_same_meaning(Query *before, Query *after);

#endif /* SCHEMAEVO_DRAFT_H */
