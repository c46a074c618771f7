/*
 * deferred_internal.h
 *	  What the files of the deferred copy share.
 */
#ifndef SCHEMAEVO_DEFERRED_INTERNAL_H
#define SCHEMAEVO_DEFERRED_INTERNAL_H

#include "access/htup.h"
#include "storage/lock.h"
#include "utils/rel.h"

#include "kept/deferred.h"

#define DEFERRED_HINT "Run CALL schemaevo.maintain() first."

/* The function of the trigger by which pg_repack follows a table. */
#define REPACK_FUNCTION "repack_trigger"

/* One entry's copy from one table: a row of schemaevo._deferred_copy. */
typedef struct DeferredCopy
{
	int64 id;
	int64 kept_id;
	Oid relid;
	Oid file; /* its relfilenode at the drop */
	Oid index; /* of the fence */
	BlockNumber next_block;
	BlockNumber end_block;
	int64 rows_read;
	bool is_done;
	bytea *layout; /* a RowLayout's stored form, until then */
} DeferredCopy;

typedef struct RowLayout RowLayout;

/* Where the values that are being read go, and how many have gone. */
typedef struct Reading
{
	ValueTaker take;
	void *argument;
	int64 ordinal;
	int64 row_number;
} Reading;

/* How far one step of background work got. */
typedef enum StepResult
{
	STEP_ADVANCED,
	STEP_BLOCKED, /* by another transaction; try again later */
	STEP_ENDED
} StepResult;

/* What is remembered between the steps that remove a fence. */
typedef struct Removal
{
	MemoryContext context; /* which outlives their transactions */
	bool is_disabled;
	VirtualTransactionId *lockers; /* who may still have seen it enabled */
	int nlockers;
} Removal;

/* deferred.c */
extern StepResult deferred_copy_batch(const DeferredCopy *listed);
extern void deferred_finish(const DeferredCopy *listed);

/* deferred_store.c */
extern List *deferred_list(Snapshot snapshot);
extern List *deferred_unfinished(void);
extern DeferredCopy *deferred_get(int64 id);
extern List *deferred_using(Oid oid);
extern int64 deferred_rows_read(int64 kept_id, Snapshot snapshot);
extern void deferred_insert(const DeferredCopy *copy, int64 entry_blocks,
							List *uses);
extern void deferred_advance(const DeferredCopy *copy);
extern void deferred_delete(const DeferredCopy *copy);

/* deferred_layout.c */
extern RowLayout *row_layout_of(Relation rel, const char *column, List *key,
								List **uses);
extern bytea *row_layout_serialize(const RowLayout *layout);
extern RowLayout *row_layout_restore(const bytea *stored);
extern bool row_layout_load(RowLayout *layout, HeapTuple tuple);
extern bytea *row_layout_save(const RowLayout *layout);
extern void row_layout_load_saved(RowLayout *layout, const bytea *saved);
extern KeptValue *row_layout_write(RowLayout *layout);

/* deferred_rows.c */
extern bool deferred_has_file(const DeferredCopy *copy);
extern void deferred_read_rows(DeferredCopy *copy, Snapshot snapshot,
							   bool one_batch, Reading *reading);
extern void deferred_delete_rows(const DeferredCopy *copy);

/* deferred_fence.c */
extern List *fence_put_up(Relation rel, DeferredCopy *copy);
extern void fence_open(const DeferredCopy *copy);
extern StepResult fence_remove_step(const DeferredCopy *listed,
									Removal *removal, int wait_ms);
extern bool fence_has_trigger(Oid relid, const char *name);
extern void fence_refuse(Oid relid, const char *verb);

/* deferred_worker.c */
extern void deferred_launch_at_commit(void);
extern void deferred_resume(void);

/* maintain.c */
typedef struct Maintenance Maintenance;

extern Maintenance *maintain_begin(void);
extern bool maintain_begin_round(Maintenance *maintenance);
extern bool maintain_step(Maintenance *maintenance);
extern bool maintain_has_advanced(const Maintenance *maintenance);

#endif /* SCHEMAEVO_DEFERRED_INTERNAL_H */
