/*
 * subject.h
 *	  The tables or columns that a text is being asked about.
 */
#ifndef SCHEMAEVO_SUBJECT_H
#define SCHEMAEVO_SUBJECT_H

#include "downstream/reading.h"
#include "downstream/usage.h"

typedef struct Subject
{
	HTAB *followed;
	/* What they are or were called, for text that doesn't resolve. */
	List *tables;
	List *columns; /* NIL when it is about the tables themselves */
} Subject;

/* From {"relations": ..., "tables": [names], "columns": [names]}. */
extern Subject *subject_from_json(Jsonb *json);

/* Whether a piece that did not resolve has the subject's names in it. */
extern bool subject_suspects_piece(const Subject *subject,
								   const Reading *reading, const Piece *piece);

/* Why text that the parser never saw may concern the subject, or NULL. */
extern const char *subject_suspects_unread(const Subject *subject,
										   const Reading *reading);

/* Why the piece did not resolve, with its line. */
extern char *subject_explain_piece(const Reading *reading, const Piece *piece);

#endif /* SCHEMAEVO_SUBJECT_H */
