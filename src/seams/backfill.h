/*
 * backfill.h
 *	  What the parts of a backfill share.
 *
 * backfill.c runs the batches, each in a transaction of its own. A batch finds
 * its rows by walking the table (walk.c, by keys.c or by pages) or the kept
 * values (derive.c), writes them (write.c, with the SQL of fill.c), and commits
 * along with its new position (progress.c).
 */
#ifndef SCHEMAEVO_SEAMS_BACKFILL_H
#define SCHEMAEVO_SEAMS_BACKFILL_H

#include "datatype/timestamp.h"
#include "nodes/pg_list.h"
#include "utils/relcache.h"

#include "seams/stored.h"

/* How far a backfill has got. All zeroes is the start. */
typedef struct Position
{
	int pass; /* over the table, from 0 */
	char *leaf; /* the partition's name, or "" for the table itself */

	/*
	 * How the leaf is being walked; NULL once it is done. If it has to be
	 * walked in another way, the two lists mean nothing and it starts again.
	 */
	char *walk;
	List *reached; /* of C strings: a key, a row address or an ordinal */
	List *goal;
	int64 rows_seen;
} Position;

typedef struct Pairs Pairs;

/* One CALL. */
typedef struct Backfill
{
	int64 table_id;
	int64 seam_id;
	const char *opened_at; /* changes if the seam is reopened */
	Oid relid;
	char *expression; /* NULL for the suggested source */
	char *predicate;
	Oid author;
	char *settings; /* the author's */
	int batch_size;
	int64 pause; /* microseconds */

	Position position; /* as committed */
	MemoryContext position_context;
	Pairs *pairs;
	int64 rows_total;
	int64 rows_filled; /* by all calls */
	int64 rows_left_null; /* by this one */
	int64 values_unused; /* likewise: kept values that went to no row */

	TimestampTz started_at;
	int64 seen_at_start;
	TimestampTz reported_at;
	int reported_percent;
} Backfill;

/* One batch: the parts of its SQL, and what came of it. */
typedef struct Batch
{
	const Backfill *backfill;
	Seam *seam;
	Oid role;
	int size;

	const char *alias; /* the table's name, also for its partitions */
	const char *column;
	const char *type;
	bool is_domain;
	Oid base_type;
	int32 base_typmod;
	const char *value;
	const char *bound; /* true of the keys of the old rows */
	const char *unfilled; /* true of the seam's rows */
	const char *wanted; /* the predicate */
	const char *differs; /* true where filling would change the row */

	Position position;
	bool finished;
	bool closes; /* the seam, being finished and having left out no row */
	int64 rows_written;
	int64 rows_left_null;
	int64 values_unused;
} Batch;

/* The rows for one statement to fill. */
typedef struct Rows
{
	Oid leaf; /* InvalidOid for the table with all its descendants */
	const char *from; /* what else they are joined with, or NULL */
	const char *where;
	const char *argument; /* text for $1, or NULL */
} Rows;

/* fill.c */
extern void fill_check_syntax(const char *argument, const char *sql);
extern Batch *fill_prepare(const Backfill *backfill, Seam *seam, int size);
extern bool fill_derives(const Backfill *backfill, const Seam *seam);
extern char *fill_same(const char *left, const char *right);
extern char *fill_differs(const Batch *batch, const char *value);
extern Oid fill_owner(Oid relid);
extern char *fill_type_name(Oid type, int32 typmod);
extern void fill_enter(const Batch *batch, bool authors_settings);
extern void fill_leave(void);
extern void fill_set(const char *name, const char *value);
extern void fill_query(const char *sql);
extern void fill_lift_forced_security(void);

/* write.c */
extern void write_rows(Batch *batch, const Rows *rows);

/* walk.c */
extern void walk_check(Batch *batch);
extern void walk_step(Batch *batch);
extern bool walk_leaves_rows(Batch *batch);
extern void walk_fill(Batch *batch, Relation leaf, const char *range);

/* keys.c */
typedef struct Key Key;

extern Key *keys_find(const Batch *batch, Relation leaf);
extern bool keys_start_with(const Key *key, const char *column);
extern char *keys_describe(const Key *key);
extern bool keys_step(Batch *batch, Relation leaf, const Key *key);

/* derive.c */
extern void derive_step(Batch *batch);
extern int64 derive_count(const Seam *seam);

/* pairs.c */
#define PAIRS_VALUES "schemaevo_values"

extern Pairs *pairs_create(void);
extern void pairs_close(Pairs *pairs);
extern void pairs_find(Pairs *pairs, int64 kept_id, int64 after,
					   const char *query);
extern char *pairs_test(const Pairs *pairs, const char *alias, int64 after,
						int64 last, int64 *count);

/* progress.c */
extern void progress_resume(Backfill *backfill);
extern void progress_save(const Batch *batch);
extern void progress_advance(Backfill *backfill, const Batch *batch);
extern void progress_forget(const Backfill *backfill);

#endif /* SCHEMAEVO_SEAMS_BACKFILL_H */
