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

/* Adds to a list that is kept in order. Edits that touch become one. */
extern List *draft_add(List *edits, int start, int end, const char *text);

extern char *draft_apply(const char *original, List *edits);

/* Where a byte of the edited text came from. */
extern int draft_origin(List *edits, int offset);

/* As the "edits" member, counting bytes in the client's encoding. */
extern void draft_append_json(StringInfo json, const char *original,
							  List *edits);

/* Whether two resolved queries differ in nothing but names. */
extern bool draft_same_meaning(Query *before, Query *after);

#endif /* SCHEMAEVO_DRAFT_H */
