/*
 * survey.c
 *	  What a seam needs to know of a table's rows, without scanning them.
 *
 * This runs for every ADD COLUMN, under its exclusive lock, so it reads only a
 * few pages of each partition and never starts the executor.
 */
#include "postgres.h"

#include <sys/stat.h>

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/relscan.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/tupdesc_details.h"
#include "catalog/dependency.h"
#include "catalog/pg_index.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_sequence.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_relation.h"
#include "rewrite/rewriteHandler.h"
#include "storage/bufmgr.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/float.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "util/compat.h"
#include "util/role.h"
#include "seams/survey.h"

/* How many deleted rows to look past for the last live key. */
#define MAX_DEAD_KEYS 100

/*
 * Returns the OIDs of the table and its descendants that have storage, locking
 * the descendants.
 */
List *
survey_leaves(Oid relid, LOCKMODE lockmode)
{
	List *leaves = NIL;
	ListCell *cell;

	if (!has_subclass(relid))
		return get_rel_relkind(relid) == RELKIND_RELATION ?
				   list_make1_oid(relid) :
				   NIL;

	/* A temporary child may be another session's, which we cannot read. */
	foreach(cell, find_all_inheritors(relid, lockmode, NULL))
		if (get_rel_relkind(lfirst_oid(cell)) == RELKIND_RELATION &&
			get_rel_persistence(lfirst_oid(cell)) != RELPERSISTENCE_TEMP)
			leaves = lappend_oid(leaves, lfirst_oid(cell));
	return leaves;
}

/* Move the address over up to "wanted" rows of its page, dead ones included. */
static int
advance_in_page(Relation leaf, RowAddress *address, int wanted)
{
	Buffer buffer = ReadBuffer(leaf, address->block);
	Page page = BufferGetPage(buffer);
	OffsetNumber offset = address->offset;
	OffsetNumber last;
	int rows = 0;

	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	last = PageGetMaxOffsetNumber(page);
	while (offset < last && rows < wanted)
	{
		offset++;
		rows += ItemIdIsNormal(PageGetItemId(page, offset));
	}
	UnlockReleaseBuffer(buffer);

	address->offset = offset;
	if (offset >= last)
		*address = (RowAddress){.block = address->block + 1};
	return rows;
}

static int
rows_on_page(Relation leaf, BlockNumber block)
{
	RowAddress address = {.block = block};

	return advance_in_page(leaf, &address, PG_INT32_MAX);
}

/*
 * Moves the address over up to "wanted" rows, short of block "end", and returns
 * how many it passed. Raises an error unless the table is a heap.
 */
int
survey_advance(Relation leaf, RowAddress *address, BlockNumber end, int wanted)
{
	int rows = 0;

	Assert(wanted > 0);
	if (leaf->rd_tableam != GetHeapamTableAmRoutine())
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg(
				"cannot backfill table \"%s\", which has no primary key and is not a heap",
				RelationGetRelationName(leaf)));
	while (address->block < end && rows < wanted)
	{
		CHECK_FOR_INTERRUPTS();
		rows += advance_in_page(leaf, address, wanted - rows);
	}
	return rows;
}

/*
 * ALTER TABLE has just closed the file. Opening it to ask its size, and closing
 * it again, would add a twentieth to the cost of the statement.
 */
static BlockNumber
count_pages(Relation leaf)
{
	char *path = TextDatumGetCString(DirectFunctionCall1(
		pg_relation_filepath, ObjectIdGetDatum(RelationGetRelid(leaf))));
	struct stat file;

	if (stat(path, &file) == 0 && file.st_size / BLCKSZ < RELSEG_SIZE)
		return (BlockNumber) (file.st_size / BLCKSZ);
	return RelationGetNumberOfBlocks(leaf);
}

/*
 * For a table that was never analyzed the planner guesses from the columns'
 * types, which takes time for each column and can be far out. A look at the
 * pages themselves is quicker and closer.
 */
static double
estimate_rows(Relation leaf)
{
	Form_pg_class form = leaf->rd_rel;
	BlockNumber pages = count_pages(leaf);
	double rows;

	if (pages == 0)
		return 0;
	if (form->reltuples > 0 && form->relpages > 0)
		return (double) form->reltuples / form->relpages * pages;
	if (leaf->rd_tableam != GetHeapamTableAmRoutine())
		return 0;

	rows = rows_on_page(leaf, pages - 1);
	if (pages > 1)
		rows += (rows_on_page(leaf, 0) + rows_on_page(leaf, (pages - 1) / 2)) /
				2.0 * (pages - 1);
	return rows;
}

/* Estimates how many rows the leaves have, which the caller has locked. */
int64
survey_rows(List *leaves)
{
	double rows = 0;
	ListCell *cell;

	foreach(cell, leaves)
	{
		Relation leaf = table_open(lfirst_oid(cell), NoLock);

		rows += estimate_rows(leaf);
		table_close(leaf, NoLock);
	}
	return (int64) (rows + 0.5);
}

/*
 * Returns a value as text that reads back exactly, whatever the session's
 * formats.
 */
char *
survey_text(Datum value, Oid type)
{
	int saved_date_style = DateStyle;
	int saved_interval_style = IntervalStyle;
	int saved_float_digits = extra_float_digits;
	Oid output;
	bool is_varlena;
	char *result;

	/* A settings level would cost more than all the rest of the seam. */
	getTypeOutputInfo(type, &output, &is_varlena);
	DateStyle = USE_ISO_DATES;
	IntervalStyle = INTSTYLE_POSTGRES;
	extra_float_digits = 3;
	PG_TRY();
	{
		result = OidOutputFunctionCall(output, value);
	}
	PG_FINALLY();
	{
		DateStyle = saved_date_style;
		IntervalStyle = saved_interval_style;
		extra_float_digits = saved_float_digits;
	}
	PG_END_TRY();
	return result;
}

/* A new column is in the descriptor, but not yet in the catalog cache. */
static AttrNumber
find_column(Relation rel, const char *name)
{
	int attnum = attnameAttNum(rel, name, false);

	if (attnum == InvalidAttrNumber)
		elog(ERROR, "column \"%s\" of relation \"%s\" does not exist", name,
			 RelationGetRelationName(rel));
	return (AttrNumber) attnum;
}

static void
set_stand_in(Seam *seam, Relation leaf, AttrNumber attnum, Datum value)
{
	seam->holds = HOLDS_STAND_IN;
	seam->stand_in = survey_text(
		value, TupleDescAttr(RelationGetDescr(leaf), attnum - 1)->atttypid);
}

static bool
read_missing_value(Seam *seam, Relation leaf, AttrNumber attnum)
{
	TupleDesc desc = RelationGetDescr(leaf);

	if (!TupleDescAttr(desc, attnum - 1)->atthasmissing)
		return false;
	set_stand_in(seam, leaf, attnum,
				 desc->constr->missing[attnum - 1].am_value);
	return true;
}

static bool
read_first_row(Seam *seam, Relation leaf, AttrNumber attnum)
{
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	SysScanDesc scan =
		systable_beginscan(leaf, InvalidOid, false, snapshot, 0, NULL);
	HeapTuple tuple = systable_getnext(scan);

	if (tuple != NULL)
	{
		bool isnull;
		Datum value =
			heap_getattr(tuple, attnum, RelationGetDescr(leaf), &isnull);

		if (!isnull)
			set_stand_in(seam, leaf, attnum, value);
	}
	systable_endscan(scan);
	UnregisterSnapshot(snapshot);
	return tuple != NULL;
}

/* Ask each leaf in turn, until one can tell. */
static bool
find_stand_in(Seam *seam, List *leaves,
			  bool (*read)(Seam *, Relation, AttrNumber))
{
	ListCell *cell;

	foreach(cell, leaves)
	{
		Relation leaf = table_open(lfirst_oid(cell), NoLock);
		AttrNumber attnum = find_column(leaf, seam->column);
		Form_pg_attribute attr =
			TupleDescAttr(RelationGetDescr(leaf), attnum - 1);

		/* A child that had the column already keeps its own values. */
		bool merged = attr->attislocal && attr->attinhcount > 0;
		bool found = !merged && read(seam, leaf, attnum);

		table_close(leaf, NoLock);
		if (found)
			return true;
	}
	return false;
}

/*
 * Sets what the seam's old rows hold, for a column that has just been added.
 * The default is no guide to what the rows hold: the statement may have changed
 * it again, and a stable function need not give the same value twice. The
 * server notes the value in the catalog, unless it rewrote the table. Then any
 * row will tell, and as the file is new the first is at its start.
 */
void
survey_column(Seam *seam, Relation root, List *leaves, bool with_default)
{
	AttrNumber attnum;
	Form_pg_attribute attr;

	Assert(seam->column != NULL);
	seam->holds = HOLDS_NULL;
	if (!with_default)
		return;
	if (find_stand_in(seam, leaves, read_missing_value))
		return;

	attnum = find_column(root, seam->column);
	attr = TupleDescAttr(RelationGetDescr(root), attnum - 1);
	if (attr->attgenerated || attr->attidentity)
		seam->holds = HOLDS_OWN;
	else
	{
		Node *fill = build_column_default(root, attnum);

		if (contain_volatile_functions(fill))
			seam->holds = HOLDS_OWN;
		else if (fill != NULL)
			find_stand_in(seam, leaves, read_first_row);
	}
}

/* The columns of a key's index. */
typedef struct KeyIndex
{
	Oid oid;
	int count;
	AttrNumber columns[INDEX_MAX_KEYS];
} KeyIndex;

static bool
find_key_index(Relation rel, KeyIndex *key)
{
	ListCell *cell;

	key->oid = InvalidOid;
	if (!rel->rd_rel->relhasindex)
		return false;
	foreach(cell, RelationGetIndexList(rel))
	{
		HeapTuple tuple =
			SearchSysCache1(INDEXRELID, ObjectIdGetDatum(lfirst_oid(cell)));
		Form_pg_index index;

		if (!HeapTupleIsValid(tuple))
			continue;
		index = (Form_pg_index) GETSTRUCT(tuple);
		if (index->indisvalid &&
			(index->indisprimary ||
			 (index->indisreplident && !OidIsValid(key->oid))))
		{
			key->oid = index->indexrelid;
			key->count = index->indnkeyatts;
			memcpy(key->columns, index->indkey.values,
				   key->count * sizeof(AttrNumber));
		}
		ReleaseSysCache(tuple);
	}
	return OidIsValid(key->oid);
}

/*
 * Returns the index of the primary key, or else of the replica identity, or
 * InvalidOid.
 */
Oid
survey_key_index(Relation rel)
{
	KeyIndex key;

	find_key_index(rel, &key);
	return key.oid;
}

static Oid
feeding_sequence(Relation root, AttrNumber attnum)
{
	Node *feed = strip_implicit_coercions(build_column_default(root, attnum));
	Node *argument;

	if (feed != NULL && IsA(feed, NextValueExpr))
		return ((NextValueExpr *) feed)->seqid;
	if (feed == NULL || !IsA(feed, FuncExpr) ||
		((FuncExpr *) feed)->funcid != F_NEXTVAL)
		return InvalidOid;
	argument = linitial(((FuncExpr *) feed)->args);
	return IsA(argument, Const) ?
			   DatumGetObjectId(((Const *) argument)->constvalue) :
			   InvalidOid;
}

/* The sequence's step, or 0 if its values do not tell old from new. */
static int64
sequence_step(Oid sequence)
{
	HeapTuple tuple = SearchSysCache1(SEQRELID, ObjectIdGetDatum(sequence));
	Form_pg_sequence form;
	int64 step;

	if (!HeapTupleIsValid(tuple))
		return 0;
	form = (Form_pg_sequence) GETSTRUCT(tuple);
	step = form->seqcycle ? 0 : form->seqincrement;
	ReleaseSysCache(tuple);
	return step;
}

static int64
integer_value(Datum value, Oid type)
{
	return type == INT8OID ? DatumGetInt64(value) :
		   type == INT4OID ? DatumGetInt32(value) :
							 DatumGetInt16(value);
}

/* Move the bound out to the row at one end of the index. */
static void
extend_bound(Seam *seam, Relation leaf, Relation index, AttrNumber attnum,
			 ScanDirection direction)
{
	TupleDesc desc = RelationGetDescr(leaf);
	SysScanDesc scan =
		systable_beginscan_ordered(leaf, index, SnapshotAny, 0, NULL);
	HeapTuple tuple = systable_getnext_ordered(scan, direction);

	for (int dead = 0;
		 tuple != NULL && dead < MAX_DEAD_KEYS &&
		 !table_tuple_satisfies_snapshot(leaf, scan->slot, SnapshotSelf);
		 dead++)
		tuple = systable_getnext_ordered(scan, direction);

	if (tuple != NULL)
	{
		bool isnull;
		int64 key = integer_value(heap_getattr(tuple, attnum, desc, &isnull),
								  TupleDescAttr(desc, attnum - 1)->atttypid);

		seam->key_bound = seam->key_descends ? Min(seam->key_bound, key) :
											   Max(seam->key_bound, key);
	}
	systable_endscan_ordered(scan);
}

/*
 * Where the column "leads" the key, one end of the index has its last value.
 * Otherwise both ends are a sample. False if the leaf has no such key.
 */
static bool
bound_leaf(Seam *seam, Relation leaf, const KeyIndex *key, const char *column,
		   bool leads)
{
	AttrNumber attnum = find_column(leaf, column);
	Relation index;
	bool forward;

	if (leads && key->columns[0] != attnum)
		return false;
	index = index_open(key->oid, AccessShareLock);
	forward =
		seam->key_descends != ((index->rd_indoption[0] & INDOPTION_DESC) != 0);
	if (forward || !leads)
		extend_bound(seam, leaf, index, attnum, ForwardScanDirection);
	if (!forward || !leads)
		extend_bound(seam, leaf, index, attnum, BackwardScanDirection);
	index_close(index, AccessShareLock);
	return true;
}

static bool
bound_leaves(Seam *seam, Relation root, const KeyIndex *root_key, List *leaves,
			 const char *column, bool leads)
{
	bool usable = true;
	ListCell *cell;

	if (!root->rd_rel->relhassubclass && leaves != NIL)
		return bound_leaf(seam, root, root_key, column, leads);
	foreach(cell, leaves)
	{
		Relation leaf = table_open(lfirst_oid(cell), NoLock);
		KeyIndex key;

		usable = usable && find_key_index(leaf, &key) &&
				 bound_leaf(seam, leaf, &key, column, leads);
		table_close(leaf, NoLock);
	}
	return usable;
}

/* False if it has given no value yet, or is not the user's to read. */
static bool
read_position(Oid sequence, int64 *position)
{
	LOCAL_FCINFO(fcinfo, 1);

	if (pg_class_aclcheck(sequence, GetUserId(), ACL_SELECT | ACL_USAGE) !=
		ACLCHECK_OK)
		return false;
	InitFunctionCallInfoData(*fcinfo, NULL, 1, InvalidOid, NULL, NULL);
	fcinfo->args[0] = (NullableDatum){.value = ObjectIdGetDatum(sequence)};
	*position = DatumGetInt64(pg_sequence_last_value(fcinfo));
	return !fcinfo->isnull;
}

static bool
may_be_fed(Form_pg_attribute attr)
{
	return (attr->atthasdef || attr->attidentity) &&
		   (attr->atttypid == INT8OID || attr->atttypid == INT4OID ||
			attr->atttypid == INT2OID);
}

/*
 * The last key is a better bound than the sequence's position, since rows
 * loaded with keys of their own can be beyond that. But in a key such as
 * (tenant, id) only a scan would find it. There the position serves, unless a
 * row belies it.
 */
static bool
bound_by_column(Seam *seam, Relation root, const KeyIndex *key, int n,
				List *leaves)
{
	Form_pg_attribute attr =
		TupleDescAttr(RelationGetDescr(root), key->columns[n] - 1);
	Oid sequence =
		may_be_fed(attr) ? feeding_sequence(root, attr->attnum) : InvalidOid;
	int64 step = OidIsValid(sequence) ? sequence_step(sequence) : 0;

	/* Where an empty table's bound stays, since no sequence starts past it. */
	int64 start = step < 0 ? PG_INT64_MAX : PG_INT64_MIN;

	if (step == 0 || (n > 0 && !read_position(sequence, &start)))
		return false;
	seam->key_descends = step < 0;
	seam->key_bound = start;
	if (!bound_leaves(seam, root, key, leaves, NameStr(attr->attname),
					  n == 0) ||
		(n > 0 && seam->key_bound != start))
		return false;
	seam->key_column = pstrdup(NameStr(attr->attname));
	return true;
}

/*
 * Sets the bound of the seam's old rows, if a sequence feeds the table's key.
 */
void
survey_key(Seam *seam, Relation root, List *leaves)
{
	TupleDesc desc = RelationGetDescr(root);
	bool any = false;
	KeyIndex key;

	/* Finding the key takes a catalog scan, which this often spares. */
	for (int i = 0; i < desc->natts && !any; i++)
		any = may_be_fed(TupleDescAttr(desc, i));
	if (!any || !find_key_index(root, &key))
		return;
	for (int n = 0; n < key.count; n++)
		if (bound_by_column(seam, root, &key, n, leaves))
			return;
}

/*
 * Whether a seam's bound was read from its table's key. If it is only the
 * sequence's position, an old row may be beyond it.
 */
bool
survey_bound_is_exact(const Seam *seam)
{
	Relation root = table_open(seam->relid, NoLock);
	KeyIndex key;
	bool leads = find_key_index(root, &key) &&
				 key.columns[0] == find_column(root, seam->key_column);

	table_close(root, NoLock);
	return leads;
}

/*
 * Returns the sequence that feeds a seam's key now, or InvalidOid if there is
 * none that runs the same way as it did, without cycling. "is_cached" tells
 * whether sessions can hold values that it gave long ago.
 */
Oid
survey_key_sequence(const Seam *seam, bool *is_cached)
{
	Relation root = table_open(seam->relid, NoLock);
	Oid sequence = feeding_sequence(root, find_column(root, seam->key_column));
	int64 step = OidIsValid(sequence) ? sequence_step(sequence) : 0;
	HeapTuple tuple;

	table_close(root, NoLock);
	if (step == 0 || (step < 0) != seam->key_descends)
		return InvalidOid;
	tuple = SearchSysCache1(SEQRELID, ObjectIdGetDatum(sequence));
	if (!HeapTupleIsValid(tuple))
		return InvalidOid;
	*is_cached = ((Form_pg_sequence) GETSTRUCT(tuple))->seqcache > 1;
	ReleaseSysCache(tuple);
	return sequence;
}

/* Sets "key" to the last value that a sequence has given, if it has any. */
void
survey_last_key(Oid sequence, int64 *key)
{
	int64 position;

	role_enter_internal();
	if (read_position(sequence, &position))
		*key = position;
	role_leave();
}
