/*
 * deferred_internal.h
 *	  What the files of the deferred copy share.
 */
#ifndef SCHEMAEVO_DEFERRED_INTERNAL_H
#define SCHEMAEVO_DEFERRED_INTERNAL_H

#include "access/htup.h"
#include "datatype/timestamp.h"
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
	Oid index; /* of the table's fence */
	BlockNumber next_block;
	BlockNumber end_block;
	int64 rows_read;
	int64 last_ordinal; /* it starts from one that leaves others room */
	bool is_done;
	bytea *layout; /* a RowLayout's stored form, until then */
} DeferredCopy;

typedef struct RowLayout RowLayout;

/* How much of a copy to read, and what for. */
typedef enum ReadPurpose
{
	READ_ONE_BATCH,
	READ_ALL,
	READ_TO_SHOW /* all, but a value that is too large is only a warning */
} ReadPurpose;

/* What is remembered between the steps that remove a fence. */
typedef struct Removal
{
	MemoryContext context; /* which outlives their transactions */
	bool is_disabled;
	TimestampTz disabled_at;
	VirtualTransactionId *lockers; /* who may still have seen it enabled */
	int nlockers;
} Removal;

/* deferred.c */
extern LOCKTAG deferred_lock_tag(Oid relid);
extern bool deferred_copy_batch(const DeferredCopy *listed);

/* deferred_store.c */
extern List *deferred_list(Snapshot snapshot);
extern List *deferred_of_table(Oid relid);
extern List *deferred_unfinished(List *copies);
extern List *deferred_of_entry(int64 kept_id, Snapshot snapshot);
extern DeferredCopy *deferred_refresh(const DeferredCopy *copy);
extern List *deferred_tables_using(Oid oid);
extern void deferred_insert(const DeferredCopy *copy, int64 entry_blocks,
							List *uses);
extern void deferred_advance(const DeferredCopy *copy);
extern void deferred_delete(Oid relid);

/* deferred_layout.c */
extern RowLayout *row_layout_of(Relation rel, const char *column, List *key,
								List **uses);
extern bytea *row_layout_serialize(const RowLayout *layout);
extern RowLayout *row_layout_restore(const bytea *stored);
extern bool row_layout_load(RowLayout *layout, HeapTuple tuple);
extern bytea *row_layout_save(const RowLayout *layout);
extern void row_layout_load_saved(RowLayout *layout, const bytea *saved);
extern Size row_layout_raw_size(const RowLayout *layout);
extern KeptValue *row_layout_write(RowLayout *layout);

/* deferred_rows.c */
extern bool deferred_has_file(const DeferredCopy *copy);
extern void deferred_read_rows(DeferredCopy *copy, Snapshot snapshot,
							   ReadPurpose purpose, ValueTaker take,
							   void *argument);
extern void deferred_delete_rows(const DeferredCopy *copy);

/* deferred_fence.c */
extern List *fence_put_up(Relation rel, DeferredCopy *copy);
extern void fence_open(const DeferredCopy *copy);
extern List *fence_triggers(Oid relid);
extern bool fence_has_trigger(Oid relid, const char *name);
extern bool fence_has_index(const DeferredCopy *copy);
extern bool fence_is_named(const RangeVar *index);
extern void fence_refuse(Oid relid, const char *verb);

/* deferred_removal.c */
extern void fence_remove(List *copies);
extern bool fence_remove_step(const DeferredCopy *listed, Removal *removal,
							  int wait_ms);
extern int fence_grace_ms(void);

/* deferred_worker.c */
extern void deferred_launch_at_commit(void);
extern void deferred_wait_at_commit(int64 copy_id);
extern void deferred_resume(void);
extern bool deferred_ensure_worker(void);

/* maintain.c */
typedef struct Maintenance Maintenance;

extern Maintenance *maintain_begin(void);
extern bool maintain_begin_round(Maintenance *maintenance);
extern bool maintain_step(Maintenance *maintenance);
extern bool maintain_has_advanced(const Maintenance *maintenance);

#endif /* SCHEMAEVO_DEFERRED_INTERNAL_H */
