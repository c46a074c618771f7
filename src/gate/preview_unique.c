/*
 * preview_unique.c
 *	  Finds the rows of a table that would repeat an earlier row's key.
 *
 * Each rule's keys are sorted, within work_mem. The rows that lose are then
 * sorted in turn, so that one that breaks several rules is counted once.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/memutils.h"
#include "utils/sortsupport.h"
#include "utils/tuplesort.h"

#include "gate/preview.h"

/* A B-tree takes a longer key only if it can compress it. */
#define SAFE_KEY_BYTES (BLCKSZ / 3 - 128)

/* Sorts rows that have the parts of a key, and then these. */
enum
{
	EXTRA_TID,
	EXTRA_IS_ALTERED,
	NUM_EXTRAS
};

typedef struct KeySort
{
	const UniqueRule *rule;
	int nparts;
	SortSupport comparators; /* for each part */
	Tuplesortstate *state;
	TupleTableSlot *in;
	TupleTableSlot *out;
} KeySort;

struct Duplicates
{
	const RowPlan *plan;
	List *sorts;
};

static KeySort *
begin_sort(const UniqueRule *rule)
{
	KeySort *sort = palloc(sizeof(KeySort));
	int nparts = list_length(rule->steps);
	int nkeys = nparts + 1; /* the row's position breaks a tie */
	TupleDesc desc = CreateTemplateTupleDesc(nparts + NUM_EXTRAS);
	AttrNumber *attnums = palloc(sizeof(AttrNumber) * nkeys);
	Oid *operators = palloc(sizeof(Oid) * nkeys);
	Oid *collations = palloc0(sizeof(Oid) * nkeys);

	sort->rule = rule;
	sort->nparts = nparts;
	sort->comparators = palloc0(sizeof(SortSupportData) * nparts);
	for (int i = 0; i < nparts; i++)
	{
		RowStep *step = list_nth(rule->steps, i);

		attnums[i] = (AttrNumber) (i + 1);
		operators[i] = list_nth_oid(rule->operators, i);
		collations[i] = list_nth_oid(rule->collations, i);
		TupleDescInitEntry(desc, attnums[i], NULL, exprType(step->expression),
						   -1, 0);
		sort->comparators[i].ssup_cxt = CurrentMemoryContext;
		sort->comparators[i].ssup_collation = collations[i];
		PrepareSortSupportFromOrderingOp(operators[i], &sort->comparators[i]);
	}
	attnums[nparts] = (AttrNumber) (nparts + EXTRA_TID + 1);
	operators[nparts] = TIDLessOperator;
	TupleDescInitEntry(desc, attnums[nparts], NULL, TIDOID, -1, 0);
	TupleDescInitEntry(desc, (AttrNumber) (nparts + EXTRA_IS_ALTERED + 1), NULL,
					   BOOLOID, -1, 0);

	sort->in = MakeSingleTupleTableSlot(desc, &TTSOpsVirtual);
	sort->out = MakeSingleTupleTableSlot(desc, &TTSOpsMinimalTuple);
	sort->state = tuplesort_begin_heap(
		desc, nkeys, attnums, operators, collations,
		palloc0(sizeof(bool) * nkeys), work_mem, NULL, TUPLESORT_NONE);
	return sort;
}

/* The parts of the key are in the slot already. */
static void
put_row(KeySort *sort, Datum tid, Datum is_altered)
{
	TupleTableSlot *slot = sort->in;

	slot->tts_values[sort->nparts + EXTRA_TID] = tid;
	slot->tts_values[sort->nparts + EXTRA_IS_ALTERED] = is_altered;
	memset(&slot->tts_isnull[sort->nparts], false, sizeof(bool) * NUM_EXTRAS);
	tuplesort_puttupleslot(sort->state, ExecStoreVirtualTuple(slot));
	ExecClearTuple(slot);
}

static bool
next_row(KeySort *sort)
{
	CHECK_FOR_INTERRUPTS();
	if (!tuplesort_gettupleslot(sort->state, true, false, sort->out, NULL))
		return false;
	slot_getallattrs(sort->out);
	return true;
}

static Datum
extra(const KeySort *sort, int which)
{
	return sort->out->tts_values[sort->nparts + which];
}

/* Prepare for the rows of a plan's table. */
Duplicates *
duplicates_begin(const RowPlan *plan)
{
	Duplicates *duplicates = palloc0(sizeof(Duplicates));
	ListCell *cell;

	duplicates->plan = plan;
	foreach(cell, plan->uniques)
		duplicates->sorts =
			lappend(duplicates->sorts, begin_sort(lfirst(cell)));
	return duplicates;
}

/* Returns false if the rule does not apply to the row. */
static bool
fill_key(Finding *finding, KeySort *sort, const NullableDatum *results,
		 const bool *exists)
{
	TupleTableSlot *slot = sort->in;
	Size bytes = 0;

	for (int i = 0; i < sort->nparts; i++)
	{
		int index = ((RowStep *) list_nth(sort->rule->steps, i))->index;
		NullableDatum part = results[index];

		if (!exists[index] || (part.isnull && !sort->rule->nulls_not_distinct))
			return false;
		slot->tts_values[i] = part.value;
		slot->tts_isnull[i] = part.isnull;
		if (!part.isnull &&
			TupleDescAttr(slot->tts_tupleDescriptor, i)->attlen == -1)
			bytes += toast_raw_datum_size(part.value);
	}
	if (bytes > SAFE_KEY_BYTES)
		finding->unchecked = "the limit on the size of an index entry";
	return true;
}

/* Take in a row that nothing else refuses, given the results of its steps. */
void
duplicates_add(Duplicates *duplicates, ItemPointer tid, bool is_altered,
			   const NullableDatum *results, const bool *exists)
{
	ListCell *cell;

	foreach(cell, duplicates->sorts)
		if (fill_key(duplicates->plan->finding, lfirst(cell), results, exists))
			put_row(lfirst(cell), PointerGetDatum(tid),
					BoolGetDatum(is_altered));
}

static bool
has_same_key(const KeySort *sort, TupleTableSlot *other)
{
	for (int i = 0; i < sort->nparts; i++)
		if (ApplySortComparator(sort->out->tts_values[i],
								sort->out->tts_isnull[i], other->tts_values[i],
								other->tts_isnull[i],
								&sort->comparators[i]) != 0)
			return false;
	return true;
}

static char *
describe_duplicate(const KeySort *sort)
{
	TupleTableSlot *slot = sort->out;
	StringInfoData key;

	initStringInfo(&key);
	for (int i = 0; i < sort->nparts; i++)
	{
		char *text = example_text(
			TupleDescAttr(slot->tts_tupleDescriptor, i)->atttypid,
			(NullableDatum){slot->tts_values[i], slot->tts_isnull[i]});

		appendStringInfo(&key, "%s%s", i > 0 ? ", " : "", text ? text : "null");
	}
	return psprintf("duplicate in %s: (%s)", sort->rule->name, key.data);
}

static void
find_losers(const Finding *finding, KeySort *sort, KeySort *losers,
			DuplicateReporter report, void *argument)
{
	TupleTableSlot *first = MakeSingleTupleTableSlot(
		sort->out->tts_tupleDescriptor, &TTSOpsMinimalTuple);
	MemoryContext row_context = AllocSetContextCreate(
		CurrentMemoryContext, "schemaevo row", ALLOCSET_DEFAULT_SIZES);

	tuplesort_performsort(sort->state);
	while (next_row(sort))
	{
		MemoryContext old = MemoryContextSwitchTo(row_context);

		if (TTS_EMPTY(first) || !has_same_key(sort, first))
			slot_getallattrs(ExecCopySlot(first, sort->out));
		else
		{
			put_row(losers, extra(sort, EXTRA_TID),
					extra(sort, EXTRA_IS_ALTERED));
			if (example_is_wanted(finding, finding->refused_examples))
				report((ItemPointer) DatumGetPointer(extra(sort, EXTRA_TID)),
					   describe_duplicate(sort), argument);
		}
		MemoryContextSwitchTo(old);
		MemoryContextReset(row_context);
	}
	tuplesort_end(sort->state);
}

/*
 * Count each row that repeats a key as refused, and no longer as altered. Those
 * that are wanted as examples are reported.
 */
void
duplicates_end(Duplicates *duplicates, DuplicateReporter report, void *argument)
{
	Finding *finding = duplicates->plan->finding;
	UniqueRule no_key = {0};
	ItemPointerData last;
	KeySort *losers;
	ListCell *cell;

	if (duplicates->sorts == NIL)
		return;
	losers = begin_sort(&no_key);
	foreach(cell, duplicates->sorts)
		find_losers(finding, lfirst(cell), losers, report, argument);

	ItemPointerSetInvalid(&last);
	tuplesort_performsort(losers->state);
	while (next_row(losers))
	{
		ItemPointer tid =
			(ItemPointer) DatumGetPointer(extra(losers, EXTRA_TID));

		if (ItemPointerCompare(tid, &last) == 0)
			continue;
		last = *tid;
		finding->refused++;
		if (DatumGetBool(extra(losers, EXTRA_IS_ALTERED)))
		{
			finding->altered--;
			example_forget_altered(duplicates->plan, tid);
		}
	}
	tuplesort_end(losers->state);
}
