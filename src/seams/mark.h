/*
 * mark.h
 *	  What a row's header tells of it, since the moment that a seam opened.
 */
#ifndef SCHEMAEVO_SEAMS_MARK_H
#define SCHEMAEVO_SEAMS_MARK_H

#include "access/htup.h"
#include "utils/relcache.h"

#include "seams/stored.h"

/* For a seam whose old rows no header can tell from the others. */
#define MARK_UNUSABLE ""

typedef enum RowHistory
{
	ROW_UNTOUCHED, /* it was there, and only other seams' backfills wrote it */
	ROW_FILLED, /* a backfill of this seam wrote it last */
	ROW_INSERTED, /* it was not there */
	ROW_UPDATED, /* it has been updated, and may have been inserted first */
	ROW_COPIED /* by a rewrite, a reload or a move, for all that is known */
} RowHistory;

typedef struct Mark Mark;

extern char *mark_origin(Oid relid);
extern char *mark_take(Oid relid, const char *column);
extern void mark_insert(int64 seam_id, const char *mark);
extern void mark_replace(int64 seam_id, const char *mark);
extern Mark *mark_read(const Seam *seam);
extern bool mark_is_of_file(const Mark *mark, Relation root);
extern bool mark_outlived_rewrite(const Mark *mark, Relation root);
extern void mark_trust_file(Mark *mark, Oid file);
extern RowHistory mark_row_history(Mark *mark, Relation leaf, AttrNumber attnum,
								   HeapTupleHeader header);
extern bool mark_row_is_original(Mark *mark, Relation leaf, AttrNumber attnum,
								 HeapTupleHeader header);
extern bool mark_precedes_restart(Mark *mark, Oid sequence);
extern bool mark_proves_all(Mark *mark, Relation leaf, AttrNumber attnum);
extern void mark_note_writer(int64 seam_id, TransactionId xid, bool filled);
extern void mark_note_subtransactions(int64 seam_id);
extern void mark_forget(int64 seam_id);

#endif /* SCHEMAEVO_SEAMS_MARK_H */
