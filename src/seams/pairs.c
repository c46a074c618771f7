/*
 * pairs.c
 *	  Remembers where the rows of kept values are, in a table without a key.
 *
 * Finding them takes a scan, and a scan for each batch would make the time grow
 * with the square of the table. So one scan pairs them all, into a temporary
 * file. Rows may move afterwards, which makes an address only a hint.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "executor/tstoreReceiver.h"
#include "miscadmin.h"
#include "storage/buffile.h"
#include "utils/memutils.h"

#include "util/role.h"
#include "seams/backfill.h"

#define FETCH_ROWS 10000

typedef struct Pair
{
	int64 ordinal;
	Oid leaf;
	ItemPointerData address;
} Pair;

struct Pairs
{
	BufFile *file; /* of Pair, in order; it outlives transactions */
	int64 count;
	int64 kept_id; /* set once the file is complete */
};

/*
 * Returns an empty set of pairs, in a memory context that must outlast the
 * commits.
 */
Pairs *
pairs_create(void)
{
	return palloc0(sizeof(Pairs));
}

/*
 * Empties the set and removes its file, which the end of a transaction does not
 * do.
 */
void
pairs_close(Pairs *pairs)
{
	BufFile *file = pairs->file;

	*pairs = (Pairs){0};
	if (file != NULL)
		BufFileClose(file);
}

/* The author has no rights on the kept values, and gets a copy. */
static EphemeralNamedRelation
copy_values(const Seam *seam, int64 after)
{
	EphemeralNamedRelation values = palloc0(sizeof(*values));
	TupleDesc desc = CreateTemplateTupleDesc(4);
	SPIExecuteOptions options = {.dest = CreateDestReceiver(DestTuplestore)};

	TupleDescInitEntry(desc, 1, "ordinal", INT8OID, -1, 0);
	TupleDescInitEntry(desc, 2, "k", TEXTARRAYOID, -1, 1);
	TupleDescInitEntry(desc, 3, "o", TEXTOID, -1, 0);
	TupleDescInitEntry(desc, 4, "n", TEXTOID, -1, 0);
	values->md.name = PAIRS_VALUES;
	values->md.tupdesc = desc;
	values->md.enrtype = ENR_NAMED_TUPLESTORE;
	values->reldata = tuplestore_begin_heap(false, false, work_mem);
	SetTuplestoreDestReceiverParams(options.dest, values->reldata,
									CurrentMemoryContext, false, NULL, NULL);

	role_enter_internal();
	if (SPI_execute_extended(
			psprintf("SELECT * FROM schemaevo._source_values(" INT64_FORMAT
					 ", " INT64_FORMAT ")",
					 seam->source_kept_id, after),
			&options) < 0)
		elog(ERROR, "could not read the kept values");
	role_leave();
	values->md.enrtuples = tuplestore_tuple_count(values->reldata);
	return values;
}

/*
 * Runs a query as fill_query() does. It reads all the values of the seam's
 * source as PAIRS_VALUES (ordinal, k, o, n).
 */
void
pairs_query_values(const Seam *seam, const char *query)
{
	EphemeralNamedRelation values = copy_values(seam, 0);

	SPI_register_relation(values);
	fill_query(query);
	SPI_unregister_relation(PAIRS_VALUES);
	tuplestore_end(values->reldata);
}

/* The columns of the query that pairs_find() is given. */
enum
{
	PAIR_ORDINAL,
	PAIR_LEAF,
	PAIR_ADDRESS,
	PAIR_NATTS
};

static void
append_fetched(Pairs *pairs)
{
	for (uint64 i = 0; i < SPI_processed; i++)
	{
		Datum values[PAIR_NATTS];
		bool nulls[PAIR_NATTS];
		Pair pair = {0};

		heap_deform_tuple(SPI_tuptable->vals[i], SPI_tuptable->tupdesc, values,
						  nulls);
		pair.ordinal = DatumGetInt64(values[PAIR_ORDINAL]);
		pair.leaf = DatumGetObjectId(values[PAIR_LEAF]);
		pair.address = *(ItemPointer) DatumGetPointer(values[PAIR_ADDRESS]);
		BufFileWrite(pairs->file, &pair, sizeof(pair));
		pairs->count++;
	}
	SPI_freetuptable(SPI_tuptable);
}

/*
 * Fills the set for the seam's source, unless that is done. The query gives
 * ordinal, tableoid and ctid, in order. It reads the values past ordinal
 * "after" as PAIRS_VALUES (ordinal, k, o, n). Call it after fill_enter().
 */
void
pairs_find(Pairs *pairs, const Seam *seam, int64 after, const char *query)
{
	EphemeralNamedRelation values;
	MemoryContext outer;
	Portal portal;

	if (pairs->kept_id == seam->source_kept_id)
		return;
	pairs_close(pairs);
	outer = MemoryContextSwitchTo(GetMemoryChunkContext(pairs));
	pairs->file = BufFileCreateTemp(true);
	MemoryContextSwitchTo(outer);

	values = copy_values(seam, after);
	SPI_register_relation(values);
	portal = SPI_cursor_open_with_args(NULL, query, 0, NULL, NULL, NULL, false,
									   CURSOR_OPT_NO_SCROLL);
	for (SPI_cursor_fetch(portal, true, FETCH_ROWS); SPI_processed > 0;
		 SPI_cursor_fetch(portal, true, FETCH_ROWS))
		append_fetched(pairs);
	SPI_cursor_close(portal);
	SPI_unregister_relation(PAIRS_VALUES);
	tuplestore_end(values->reldata);
	pairs->kept_id = seam->source_kept_id;
}

static Pair
read_pair(const Pairs *pairs, int64 n)
{
	Pair pair;

	if (BufFileSeek(pairs->file, 0, n * sizeof(pair), SEEK_SET) != 0 ||
		BufFileRead(pairs->file, &pair, sizeof(pair)) != sizeof(pair))
		ereport(ERROR, errcode_for_file_access(),
				errmsg("could not read from the backfill's temporary file"));
	return pair;
}

/* The number of pairs up to and including that ordinal. */
static int64
count_up_to(const Pairs *pairs, int64 ordinal)
{
	int64 low = 0;
	int64 high = pairs->count;

	while (low < high)
	{
		int64 middle = low + (high - low) / 2;

		if (read_pair(pairs, middle).ordinal <= ordinal)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/*
 * Returns SQL that is true where the rows of a range of ordinals were, and sets
 * "count" to their number.
 */
char *
pairs_test(const Pairs *pairs, const char *alias, int64 after, int64 last,
		   int64 *count)
{
	int64 first = count_up_to(pairs, after);
	Oid previous = InvalidOid;
	StringInfoData addresses;
	StringInfoData leaves;

	Assert(pairs->kept_id != 0 && after <= last);
	*count = count_up_to(pairs, last) - first;
	initStringInfo(&addresses);
	initStringInfo(&leaves);
	for (int64 i = 0; i < *count; i++)
	{
		Pair pair = read_pair(pairs, first + i);

		appendStringInfo(&addresses, "%s\"(%u,%u)\"", i > 0 ? "," : "",
						 ItemPointerGetBlockNumber(&pair.address),
						 ItemPointerGetOffsetNumber(&pair.address));
		if (pair.leaf != previous)
			appendStringInfo(&leaves, "%s%u", i > 0 ? "," : "", pair.leaf);
		previous = pair.leaf;
	}
	return psprintf("%s.ctid OPERATOR(pg_catalog.=) ANY ('{%s}')"
					" AND %s.tableoid OPERATOR(pg_catalog.=) ANY ('{%s}')",
					alias, addresses.data, alias, leaves.data);
}
