/*
 * seam.h
 *	  How other parts hear of a seam ending.
 */
#ifndef SCHEMAEVO_SEAM_H
#define SCHEMAEVO_SEAM_H

typedef struct SeamEnd
{
	int64 id;
	int64 table_id;
	Oid relid;
	const char *column; /* its present name */
	const char *cause; /* as in the view schemaevo.seams */
	bool waived; /* and not closed */
	const char *reason;
} SeamEnd;

/*
 * Called when an open seam is closed or waived, by _close_seam() too, in the
 * transaction that does so. A backfill has written all its rows by then. Not
 * called for a seam that is closed from the start, or goes with its column.
 */
typedef void (*SeamListener)(const SeamEnd *end);

extern void seam_listen(SeamListener listener);

#endif /* SCHEMAEVO_SEAM_H */
