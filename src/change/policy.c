/*
 * policy.c
 *	  What the rules say of a change, from a cache that any edit invalidates.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/hsearch.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "util/compat.h"
#include "util/store.h"
#include "change/policy.h"
#include "change/scope.h"
#include "catalog/table.h"

/* The columns of schemaevo._rule. */
enum
{
	RULE_SCOPE,
	RULE_CLASS,
	RULE_ACTION,
	RULE_NATTS
};

typedef struct Rule
{
	Scope *scope;
	ChangeAction action;
} Rule;

/*
 * Rules are filed by their class and the text before their first star, so that
 * a lookup tries only those that begin as the table's name does.
 */
typedef struct Bucket
{
	uint64 hash;
	List *rules;
} Bucket;

static const ChangeAction defaults[NUM_POLICY_CLASSES] = {
	[CLASS_ADD_COLUMN] = ACTION_ALLOW,
	[CLASS_ADD_COLUMN_DEFAULT] = ACTION_ALLOW,
	[CLASS_WIDEN_TYPE] = ACTION_ALLOW,
	[CLASS_RENAME_COLUMN] = ACTION_CONFIRM,
	[CLASS_REPLACE_COLUMN] = ACTION_CONFIRM,
	[CLASS_RENAME_TABLE] = ACTION_CONFIRM,
	[CLASS_RENAME_VALUE] = ACTION_CONFIRM,
	[CLASS_DROP_COLUMN] = ACTION_RETIRE,
	[CLASS_DROP_TABLE] = ACTION_ARCHIVE,
	[CLASS_DROP_PARTITION] = ACTION_CONFIRM,
	[CLASS_NARROW_TYPE] = ACTION_BLOCK,
	[CLASS_CONVERT_TYPE] = ACTION_BLOCK,
	[CLASS_CHANGE_KEY] = ACTION_BLOCK,
	[CLASS_TIGHTEN_CONSTRAINT] = ACTION_ALLOW,
	[CLASS_RELAX_CONSTRAINT] = ACTION_ALLOW,
};

static MemoryContext cache_context = NULL;
static uint64 cached_version = 0;
static HTAB *buckets[NUM_POLICY_CLASSES];
static bool prefix_in_use[NUM_POLICY_CLASSES][2 * NAMEDATALEN];

PG_FUNCTION_INFO_V1(schemaevo_change_classes);

static uint64
hash_prefix(const Scope *scope, int length)
{
	return hash_bytes_extended((const unsigned char *) scope->elements,
							   length * (int) sizeof(uint16), 0);
}

static void
file_rule(ChangeClass cls, Rule *rule)
{
	uint64 hash = hash_prefix(rule->scope, rule->scope->prefix);
	HASHCTL control = {.keysize = sizeof(uint64),
					   .entrysize = sizeof(Bucket),
					   .hcxt = cache_context};
	Bucket *bucket;
	bool found;

	if (buckets[cls] == NULL)
		buckets[cls] = hash_create("schemaevo rules", 16, &control,
								   HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	bucket = hash_search(buckets[cls], &hash, HASH_ENTER, &found);
	bucket->rules = lappend(found ? bucket->rules : NIL, rule);
	prefix_in_use[cls][rule->scope->prefix] = true;
}

static void
load_rule(HeapTuple tuple, TupleDesc desc)
{
	Datum values[RULE_NATTS];
	bool nulls[RULE_NATTS];
	Rule *rule = palloc(sizeof(Rule));
	char *cls;
	char *action;

	for (int i = 0; i < RULE_NATTS; i++)
		values[i] = heap_getattr(tuple, i + 1, desc, &nulls[i]);
	rule->scope = scope_parse(TextDatumGetCString(values[RULE_SCOPE]));
	cls = TextDatumGetCString(values[RULE_CLASS]);
	action = TextDatumGetCString(values[RULE_ACTION]);

	/* An action that this library does not know comes out as "deny". */
	rule->action = ACTION_ALLOW;
	while (rule->action < ACTION_DENY &&
		   strcmp(change_action_name(rule->action), action) != 0)
		rule->action++;
	for (int i = 0; i < NUM_POLICY_CLASSES; i++)
		if (strcmp(change_class_name(i), cls) == 0)
			file_rule(i, rule);
}

static void
load_rules(void)
{
	Relation rel = table_open(store_relid("_rule"), AccessShareLock);
	uint64 version = store_version("_rule");
	Snapshot snapshot;
	SysScanDesc scan;
	HeapTuple tuple;

	if (cache_context == NULL)
		cache_context = AllocSetContextCreate(
			TopMemoryContext, "schemaevo policy", ALLOCSET_DEFAULT_SIZES);
	cached_version = 0;
	MemoryContextReset(cache_context);
	memset(buckets, 0, sizeof(buckets));
	memset(prefix_in_use, 0, sizeof(prefix_in_use));

	snapshot = RegisterSnapshot(GetLatestSnapshot());
	scan = systable_beginscan(rel, InvalidOid, false, snapshot, 0, NULL);
	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		MemoryContext old = MemoryContextSwitchTo(cache_context);

		load_rule(tuple, RelationGetDescr(rel));
		MemoryContextSwitchTo(old);
	}
	systable_endscan(scan);
	UnregisterSnapshot(snapshot);
	table_close(rel, AccessShareLock);
	cached_version = version;
}

static bool
outranks(const Rule *rule, const Rule *other)
{
	if (other == NULL)
		return true;
	if (scope_is_exact(rule->scope) != scope_is_exact(other->scope))
		return scope_is_exact(rule->scope);
	if (rule->scope->literals != other->scope->literals)
		return rule->scope->literals > other->scope->literals;
	return rule->action > other->action;
}

/* The best rule that matches "name" and, if that is given, not "except". */
static const Rule *
best_match(ChangeClass cls, const Scope *name, const Scope *except)
{
	const Rule *best = NULL;

	for (int length = 0; length <= name->length; length++)
	{
		uint64 hash;
		Bucket *bucket;
		ListCell *cell;

		if (!prefix_in_use[cls][length])
			continue;
		hash = hash_prefix(name, length);
		bucket = hash_search(buckets[cls], &hash, HASH_FIND, NULL);
		foreach(cell, bucket ? bucket->rules : NIL)
		{
			const Rule *rule = lfirst(cell);

			if (outranks(rule, best) && scope_matches(rule->scope, name) &&
				(except == NULL || !scope_matches(rule->scope, except)))
				best = rule;
		}
	}
	return best;
}

/*
 * A child follows its parent unless a rule names it apart from the parent. A
 * rule for its whole schema counts only against the rule for everything.
 */
static const Rule *
rule_for(ChangeClass cls, const Table *table)
{
	Scope *name = scope_of_table(table->schema, table->name);
	List *parents = table_parents(table);
	const Rule *strictest = NULL;
	ListCell *cell;

	check_stack_depth();
	if (parents == NIL)
		return best_match(cls, name, NULL);

	foreach(cell, parents)
	{
		const Table *parent = lfirst(cell);
		const Rule *rule = rule_for(cls, parent);
		const Rule *own =
			best_match(cls, name, scope_of_table(parent->schema, parent->name));

		if (own != NULL && (!scope_is_schema_wide(own->scope) || rule == NULL ||
							rule->scope->literals == 0))
			rule = own;
		if (cell == list_head(parents) ||
			(rule ? rule->action : defaults[cls]) >
				(strictest ? strictest->action : defaults[cls]))
			strictest = rule;
	}
	return strictest;
}

static ChangeAction
action_for(ChangeClass cls, const Table *table)
{
	const Rule *rule;

	if (cls == CLASS_UNKNOWN)
		return ACTION_BLOCK;
	/* Only purge destroys. */
	if (table->in_vault)
		return ACTION_DENY;
	rule = buckets[cls] ? rule_for(cls, table) : NULL;
	return rule ? rule->action : defaults[cls];
}

void
policy_judge(List *changes)
{
	ListCell *cell;

	AcceptInvalidationMessages();
	if (cached_version != store_version("_rule"))
		load_rules();

	foreach(cell, changes)
	{
		Change *change = lfirst(cell);
		ListCell *next;

		change->action = ACTION_ALLOW;
		foreach(next, change->reached)
		{
			const Table *table = lfirst(next);

			if (table->governed)
			{
				ChangeAction action = action_for(change->cls, table);

				change->action = Max(change->action, action);
			}
		}
	}
}

static bool
action_fits(ChangeAction action, ChangeClass cls)
{
	if (action == ACTION_RETIRE)
		return cls == CLASS_DROP_COLUMN;
	if (action == ACTION_ARCHIVE)
		return cls == CLASS_DROP_COLUMN || cls == CLASS_DROP_TABLE ||
			   cls == CLASS_DROP_PARTITION;
	return true;
}

/* change_classes(OUT change_class, OUT default_action, OUT actions) */
Datum
schemaevo_change_classes(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;

	InitMaterializedSRF(fcinfo, 0);
	for (int cls = 0; cls < NUM_POLICY_CLASSES; cls++)
	{
		Datum actions[NUM_ACTIONS];
		int count = 0;
		Datum values[3];
		bool nulls[3] = {0};

		for (int action = 0; action < NUM_ACTIONS; action++)
			if (action_fits(action, cls))
				actions[count++] =
					CStringGetTextDatum(change_action_name(action));
		values[0] = CStringGetTextDatum(change_class_name(cls));
		values[1] = CStringGetTextDatum(change_action_name(defaults[cls]));
		values[2] = PointerGetDatum(
			construct_array(actions, count, TEXTOID, -1, false, TYPALIGN_INT));
		tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
	}
	return (Datum) 0;
}
