/*
 * keys.c
 *	  Walks one table or partition in the order of its key.
 *
 * A key stays with its row when the row is updated and when the table is
 * rewritten or reloaded, so the walk meets each row once.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/stratnum.h"
#include "catalog/pg_am.h"
#include "catalog/pg_operator.h"
#include "executor/spi.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "util/names.h"
#include "seams/backfill.h"
#include "seams/survey.h"

typedef struct KeyColumn
{
	const char *name; /* quoted */
	const char *type;
	const char *collation;
	const char *operators[BTMaxStrategyNumber + 1];
} KeyColumn;

struct Key
{
	int count;
	KeyColumn columns[INDEX_MAX_KEYS];
};

/* The index's own operator, which the search path need not reach. */
static char *
operator_name(Relation index, int column, StrategyNumber strategy)
{
	Oid type = index->rd_opcintype[column];
	Oid operator=
		get_opfamily_member(index->rd_opfamily[column], type, type, strategy);
	HeapTuple tuple = SearchSysCache1(OPEROID, ObjectIdGetDatum(operator));
	Form_pg_operator form;
	char *name;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for operator %u", operator);
	form = (Form_pg_operator) GETSTRUCT(tuple);
	name = psprintf("OPERATOR(%s.%s)",
					quote_identifier(get_namespace_name(form->oprnamespace)),
					NameStr(form->oprname));
	ReleaseSysCache(tuple);
	return name;
}

/* False for a column that the walk cannot go by. */
static bool
read_column(const Batch *batch, Relation leaf, Relation index, int n,
			KeyColumn *column)
{
	Form_pg_attribute attr = TupleDescAttr(
		RelationGetDescr(leaf), index->rd_index->indkey.values[n] - 1);

	if (strcmp(NameStr(attr->attname), batch->seam->column) == 0 ||
		index->rd_indoption[n] != 0 ||
		index->rd_indcollation[n] != attr->attcollation ||
		!OidIsValid(get_opfamily_member(
			index->rd_opfamily[n], index->rd_opcintype[n],
			index->rd_opcintype[n], BTGreaterStrategyNumber)))
		return false;

	column->name = quote_identifier(pstrdup(NameStr(attr->attname)));
	column->type = fill_type_name(getBaseType(attr->atttypid), -1);
	column->collation = OidIsValid(attr->attcollation) ?
							get_collation_name(attr->attcollation) :
							"";
	for (StrategyNumber s = 1; s <= BTMaxStrategyNumber; s++)
		column->operators[s] = operator_name(index, n, s);
	return true;
}

/*
 * Returns the key by which a leaf can be walked, or NULL if it has none that
 * will do.
 */
Key *
keys_find(const Batch *batch, Relation leaf)
{
	Oid index_oid = survey_key_index(leaf);
	Relation index;
	Key *key;
	bool usable;

	if (!OidIsValid(index_oid))
		return NULL;
	index = index_open(index_oid, AccessShareLock);
	key = palloc(sizeof(Key));
	key->count = IndexRelationGetNumberOfKeyAttributes(index);
	usable = index->rd_rel->relam == BTREE_AM_OID;
	for (int i = 0; usable && i < key->count; i++)
		usable = read_column(batch, leaf, index, i, &key->columns[i]);
	index_close(index, NoLock);
	return usable ? key : NULL;
}

/*
 * Returns text that changes whenever a position in the key would lose its
 * meaning.
 */
char *
keys_describe(const Key *key)
{
	char *text = "key";

	for (int i = 0; i < key->count; i++)
		text = psprintf("%s, %s %s %s", text, key->columns[i].name,
						key->columns[i].type, key->columns[i].collation);
	return text;
}

static char *
column_list(const Key *key, const char *suffix)
{
	char *list = "";

	for (int i = 0; i < key->count; i++)
		list = psprintf("%s%s%s%s", list, i > 0 ? ", " : "",
						key->columns[i].name, suffix);
	return list;
}

static char *
compare(const Key *key, List *values, int n, StrategyNumber strategy)
{
	const KeyColumn *column = &key->columns[n];

	return psprintf("%s %s CAST(%s AS %s)", column->name,
					column->operators[strategy],
					quote_literal_cstr(list_nth(values, n)), column->type);
}

/*
 * The keys that match "values" before column n, and compare so in it.
 *
 * Every range here is made of such slices, each of which is an exact stretch of
 * the index. A row comparison is not: given (a, b) <= (1, 5), the server reads
 * on to the last row with a = 1, in every batch.
 */
static char *
slice(const Key *key, List *values, int n, StrategyNumber strategy)
{
	char *test = compare(key, values, n, strategy);

	for (int i = 0; i < n; i++)
		test = psprintf("%s AND %s",
						compare(key, values, i, BTEqualStrategyNumber), test);
	return test;
}

static StrategyNumber
up_to(const Key *key, int n)
{
	return n == key->count - 1 ? BTLessEqualStrategyNumber :
								 BTLessStrategyNumber;
}

/* The key in the query's first row, or NIL if there is none. */
static List *
query_key(const Batch *batch, const Key *key, const char *sql)
{
	MemoryContext context = CurrentMemoryContext;
	List *values = NIL;

	/* Under the extension's formats, in which a key reads back exactly. */
	fill_enter(batch, false);
	fill_set("enable_seqscan", "off");
	fill_set("enable_bitmapscan", "off");
	fill_query(sql);
	MemoryContextSwitchTo(context);
	for (int i = 0; SPI_processed > 0 && i < key->count; i++)
		values = lappend(values, SPI_getvalue(SPI_tuptable->vals[0],
											  SPI_tuptable->tupdesc, i + 1));
	fill_leave();
	return values;
}

/* Fixed at the start, so that new rows cannot keep the walk going for ever. */
static List *
find_goal(const Batch *batch, const Key *key, const char *table)
{
	return query_key(batch, key,
					 psprintf("SELECT %s FROM ONLY %s ORDER BY %s LIMIT 1",
							  column_list(key, ""), table,
							  column_list(key, " DESC")));
}

/* The key that ends a full batch, or NIL if the goal comes first. */
static List *
find_batch_end(const Batch *batch, const Key *key, const char *table)
{
	const Position *position = &batch->position;
	char *columns = column_list(key, "");
	StringInfoData sql;

	initStringInfo(&sql);
	appendStringInfoString(&sql, "SELECT * FROM (SELECT * FROM (");
	for (int n = position->reached ? key->count - 1 : 0; n >= 0; n--)
		appendStringInfo(
			&sql, "(SELECT %s FROM ONLY %s WHERE %s ORDER BY %s LIMIT %d)%s",
			columns, table,
			position->reached ?
				slice(key, position->reached, n, BTGreaterStrategyNumber) :
				"true",
			columns, batch->size, n > 0 ? " UNION ALL " : "");
	appendStringInfo(&sql, ") AS ahead OFFSET %d LIMIT 1) AS last WHERE false",
					 batch->size - 1);
	for (int n = 0; n < key->count; n++)
		appendStringInfo(&sql, " OR %s",
						 slice(key, position->goal, n, BTLessStrategyNumber));
	return query_key(batch, key, sql.data);
}

/* The keys after "from", which may be NIL, up to and including "to". */
static void
fill_range(Batch *batch, Relation leaf, const Key *key, List *from, List *to)
{
	int split = 0; /* the first column in which they differ */
	char *middle;

	while (from != NIL && split < key->count - 1 &&
		   strcmp(list_nth(from, split), list_nth(to, split)) == 0)
		split++;

	middle = slice(key, to, split, up_to(key, split));
	if (from != NIL)
	{
		for (int n = key->count - 1; n > split; n--)
			walk_fill(batch, leaf,
					  slice(key, from, n, BTGreaterStrategyNumber));
		middle = psprintf("%s AND %s", middle,
						  compare(key, from, split, BTGreaterStrategyNumber));
	}
	walk_fill(batch, leaf, middle);
	for (int n = split + 1; n < key->count; n++)
		walk_fill(batch, leaf, slice(key, to, n, up_to(key, n)));
}

/* Roughly: they were not counted, and a predicate may have left most alone. */
static int64
rows_in_last_batch(const Batch *batch, Relation leaf)
{
	int64 rows = 0;

	if (batch->position.reached == NIL)
		rows = survey_rows(list_make1_oid(RelationGetRelid(leaf)));
	return Max(batch->rows_written, Min(rows, batch->size));
}

/*
 * Fills the next batch of the leaf's rows, and returns whether that finished
 * the leaf.
 */
bool
keys_step(Batch *batch, Relation leaf, const Key *key)
{
	Position *position = &batch->position;
	char *table = names_of_relation(RelationGetRelid(leaf));
	List *end;

	Assert(key != NULL);
	if (position->goal == NIL)
		position->goal = find_goal(batch, key, table);
	if (position->goal == NIL)
		return true;

	end = find_batch_end(batch, key, table);
	fill_range(batch, leaf, key, position->reached, end ? end : position->goal);
	position->rows_seen += end ? batch->size : rows_in_last_batch(batch, leaf);
	position->reached = end;
	return end == NIL;
}
