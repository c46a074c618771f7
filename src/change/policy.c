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
#include "util/names.h"
#include "util/scope.h"
#include "util/store.h"
#include "catalog/table.h"
#include "change/keep_all.h"
#include "change/misleading.h"
#include "change/policy.h"

/* The columns of schemaevo._rule. */
enum
{
	RULE_SCOPE,
	RULE_CLASS,
	RULE_ACTION,
	RULE_APPROVERS
};

typedef struct Rule
{
	char *text; /* of the scope, as stored */
	Scope *scope;
	ChangeClass cls;
	ChangeAction action;
	int approvers;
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

struct Policy
{
	List *rules;
	HTAB *buckets[NUM_POLICY_CLASSES];
	bool prefix_in_use[NUM_POLICY_CLASSES][2 * NAMEDATALEN];
};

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
	[CLASS_LONG_LOCK] = ACTION_ALLOW,
	[CLASS_SHARE_RETIRED] = ACTION_CONFIRM,
	[CLASS_REPLACE_TABLE] = ACTION_ALLOW,
	[CLASS_SET_UNLOGGED] = ACTION_BLOCK,
};

static MemoryContext cache_context = NULL;
static uint64 cached_version = 0;
static Policy *cached_policy = NULL;
static VaultCheck fills_vault = NULL;

PG_FUNCTION_INFO_V1(schemaevo_approvers_for);
PG_FUNCTION_INFO_V1(schemaevo_archive_reason);
PG_FUNCTION_INFO_V1(schemaevo_change_classes);

static uint64
hash_prefix(const Scope *scope, int length)
{
	return hash_bytes_extended((const unsigned char *) scope->elements,
							   length * (int) sizeof(uint16), 0);
}

/* The policy must have been allocated in the current memory context. */
static void
add_rule(Policy *policy, char *text, ChangeClass cls, ChangeAction action,
		 int approvers)
{
	Rule *rule = palloc(sizeof(Rule));
	HASHCTL control = {.keysize = sizeof(uint64),
					   .entrysize = sizeof(Bucket),
					   .hcxt = CurrentMemoryContext};
	uint64 hash;
	Bucket *bucket;
	bool found;

	*rule = (Rule){text, scope_parse(text), cls, action, approvers};
	policy->rules = lappend(policy->rules, rule);

	if (policy->buckets[cls] == NULL)
		policy->buckets[cls] =
			hash_create("schemaevo rules", 16, &control,
						HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	hash = hash_prefix(rule->scope, rule->scope->prefix);
	bucket = hash_search(policy->buckets[cls], &hash, HASH_ENTER, &found);
	bucket->rules = lappend(found ? bucket->rules : NIL, rule);
	policy->prefix_in_use[cls][rule->scope->prefix] = true;
}

static void
load_rule(Policy *policy, HeapTuple tuple, TupleDesc desc)
{
	char *values[RULE_APPROVERS];
	ChangeAction action = ACTION_ALLOW;
	bool isnull;
	int approvers = 0;

	/* The column is missing until the extension has been updated. */
	if (desc->natts > RULE_APPROVERS)
		approvers = DatumGetInt32(
			heap_getattr(tuple, RULE_APPROVERS + 1, desc, &isnull));

	for (int i = 0; i < RULE_APPROVERS; i++)
		values[i] =
			TextDatumGetCString(heap_getattr(tuple, i + 1, desc, &isnull));

	/* An action that this library does not know comes out as "deny". */
	while (action < ACTION_DENY &&
		   strcmp(change_action_name(action), values[RULE_ACTION]) != 0)
		action++;
	for (int cls = 0; cls < NUM_POLICY_CLASSES; cls++)
		if (strcmp(change_class_name(cls), values[RULE_CLASS]) == 0)
			add_rule(policy, values[RULE_SCOPE], cls, action, approvers);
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
	cached_policy = MemoryContextAllocZero(cache_context, sizeof(Policy));

	snapshot = RegisterSnapshot(GetLatestSnapshot());
	scan = systable_beginscan(rel, InvalidOid, false, snapshot, 0, NULL);
	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		MemoryContext old = MemoryContextSwitchTo(cache_context);

		load_rule(cached_policy, tuple, RelationGetDescr(rel));
		MemoryContextSwitchTo(old);
	}
	systable_endscan(scan);
	UnregisterSnapshot(snapshot);
	table_close(rel, AccessShareLock);
	cached_version = version;
}

/* The rules as last committed. They are valid until the next call. */
static const Policy *
stored_policy(void)
{
	AcceptInvalidationMessages();
	if (cached_version != store_version("_rule"))
		load_rules();
	return cached_policy;
}

static bool
is_moved(const Rule *rule, const char *old_prefix, bool whole)
{
	return whole ? strcmp(rule->text, old_prefix) == 0 :
				   strncmp(rule->text, old_prefix, strlen(old_prefix)) == 0;
}

/*
 * The policy as _move_rules() with the same arguments would leave it, in the
 * current memory context. NULL stands for the stored policy. If no rule would
 * move, the argument itself is returned.
 */
const Policy *
policy_after_rename(const Policy *policy, const char *old_prefix,
					const char *new_prefix, bool whole)
{
	List *rules = (policy ? policy : stored_policy())->rules;
	bool any_moved = false;
	Policy *result;
	ListCell *cell;

	foreach(cell, rules)
		any_moved |= is_moved(lfirst(cell), old_prefix, whole);
	if (!any_moved)
		return policy;

	/* Of two rules that come to have one scope, the stricter will outrank. */
	result = palloc0(sizeof(Policy));
	foreach(cell, rules)
	{
		const Rule *rule = lfirst(cell);

		add_rule(
			result,
			is_moved(rule, old_prefix, whole) ?
				psprintf("%s%s", new_prefix, rule->text + strlen(old_prefix)) :
				pstrdup(rule->text),
			rule->cls, rule->action, rule->approvers);
	}
	return result;
}

static bool
has_rule_like(List *rules, const Rule *rule)
{
	ListCell *cell;

	foreach(cell, rules)
		if (((Rule *) lfirst(cell))->cls == rule->cls &&
			strcmp(((Rule *) lfirst(cell))->text, rule->text) == 0)
			return true;
	return false;
}

/*
 * Likewise, the policy once _return_rules() has put back the rules that
 * "before" had for a schema. Their scopes begin with "prefix".
 */
const Policy *
policy_with_returned(const Policy *policy, const Policy *before,
					 const char *prefix)
{
	Policy *result;
	List *rules;
	ListCell *cell;

	if (policy == before)
		return policy;
	Assert(policy != NULL);
	rules = list_copy(policy->rules);
	foreach(cell, (before ? before : stored_policy())->rules)
		if (is_moved(lfirst(cell), prefix, false) &&
			!has_rule_like(policy->rules, lfirst(cell)))
			rules = lappend(rules, lfirst(cell));

	result = palloc0(sizeof(Policy));
	foreach(cell, rules)
	{
		const Rule *rule = lfirst(cell);

		add_rule(result, pstrdup(rule->text), rule->cls, rule->action,
				 rule->approvers);
	}
	return result;
}

static ChangeAction
action_of(const Rule *rule, ChangeClass cls)
{
	return rule ? rule->action : defaults[cls];
}

static int
approvers_of(const Rule *rule)
{
	return rule ? rule->approvers : 0;
}

/* A second pair of eyes counts for more than a reason, though not "deny". */
static bool
is_stricter(const Rule *rule, const Rule *other, ChangeClass cls)
{
	ChangeAction action = action_of(rule, cls);
	ChangeAction others = action_of(other, cls);

	if (approvers_of(rule) != approvers_of(other) &&
		Max(action, others) < ACTION_DENY)
		return approvers_of(rule) > approvers_of(other);
	return action > others;
}

static bool
outranks(const Rule *rule, const Rule *other)
{
	if (other == NULL)
		return true;
	if (scope_rank(rule->scope) != scope_rank(other->scope))
		return scope_rank(rule->scope) > scope_rank(other->scope);
	return is_stricter(rule, other, rule->cls);
}

/* The best rule that matches "name" and, if that is given, not "except". */
static const Rule *
best_match(const Policy *policy, ChangeClass cls, const Scope *name,
		   const Scope *except)
{
	const Rule *best = NULL;

	for (int length = 0; length <= name->length; length++)
	{
		uint64 hash;
		Bucket *bucket;
		ListCell *cell;

		if (!policy->prefix_in_use[cls][length])
			continue;
		hash = hash_prefix(name, length);
		bucket = hash_search(policy->buckets[cls], &hash, HASH_FIND, NULL);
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

static const Rule *
stricter(const Rule *a, const Rule *b, ChangeClass cls)
{
	return is_stricter(b, a, cls) ? b : a;
}

/*
 * A table that another has replaced may still be in use, and has the stricter
 * of its two names' rules. There are two ways to a laxer one:
 *
 * A rule that names it as it is now wins, if none was written for its old name.
 * And to drop one that is named as a backup is to drop the old name's table.
 */
static const Rule *
rule_for_replaced(const Policy *policy, ChangeClass cls, const Table *table,
				  const char *former)
{
	Scope *name = scope_of_table(table->schema, table->name);
	Scope *old_name = scope_parse(former);
	bool is_backup = cls == CLASS_DROP_TABLE && table_is_backup(table);
	const Rule *rule = best_match(policy, cls, old_name, NULL);
	const Rule *own =
		best_match(policy, cls, name, is_backup ? old_name : NULL);

	if (own != NULL && (rule == NULL || rule->scope->literals == 0) &&
		(is_backup ? !scope_is_schema_wide(own->scope) :
					 scope_is_exact(own->scope)))
		return own;
	return is_backup && own == NULL ? rule : stricter(rule, own, cls);
}

/*
 * A child follows its parent unless a rule names it apart from the parent. A
 * rule for its whole schema counts only against the rule for everything.
 */
static const Rule *
rule_for(const Policy *policy, ChangeClass cls, const Table *table)
{
	Scope *name = scope_of_table(table->schema, table->name);
	List *parents = table_parents(table);
	char *former = table_former_name(table);
	const Rule *strictest = NULL;
	ListCell *cell;

	check_stack_depth();
	if (parents == NIL && former != NULL)
		return rule_for_replaced(policy, cls, table, former);
	if (parents == NIL)
		return best_match(policy, cls, name, NULL);

	foreach(cell, parents)
	{
		const Table *parent = lfirst(cell);
		const Rule *rule = rule_for(policy, cls, parent);
		const Rule *own = best_match(
			policy, cls, name, scope_of_table(parent->schema, parent->name));

		if (own != NULL && (!scope_is_schema_wide(own->scope) || rule == NULL ||
							rule->scope->literals == 0))
			rule = own;
		if (cell == list_head(parents) || is_stricter(rule, strictest, cls))
			strictest = rule;
	}
	if (former != NULL)
	{
		const Rule *old = best_match(policy, cls, scope_parse(former), NULL);

		if (old != NULL && old->scope->literals > 0)
			return stricter(strictest, old, cls);
	}
	return strictest;
}

/* Of which only the action and the approvers are set. */
static Rule
verdict_for(const Policy *policy, ChangeClass cls, const Table *table)
{
	const Rule *rule;

	if (cls == CLASS_UNKNOWN)
		return (Rule){.action = ACTION_BLOCK};
	/* Only purge destroys. */
	if (table->in_vault)
		return (Rule){.action = ACTION_DENY};
	rule = policy->buckets[cls] ? rule_for(policy, cls, table) : NULL;
	return (Rule){.action = action_of(rule, cls),
				  .approvers = approvers_of(rule)};
}

/*
 * Whether, in any class, a rule holds a table more strictly than another table
 * is held. A mere "confirm" that matches both does not count: that is how a
 * schema looks in which the other has been exempted for its reloads.
 */
bool
policy_guards_more(const Policy *policy, const Table *table, const Table *other)
{
	if (policy == NULL)
		policy = stored_policy();
	for (int cls = 0; cls < NUM_POLICY_CLASSES; cls++)
	{
		const Rule *rule =
			policy->buckets[cls] ? rule_for(policy, cls, table) : NULL;
		Rule others;

		if (rule == NULL || rule->action < ACTION_CONFIRM)
			continue;
		others = verdict_for(policy, cls, other);
		if ((rule->action > ACTION_CONFIRM ||
			 !scope_matches(rule->scope,
							scope_of_table(other->schema, other->name))) &&
			is_stricter(rule, &others, cls))
			return true;
	}
	return false;
}

/* The governed ones among some Tables that no rule says "retire" for. */
static List *
without_retire_rule(const Policy *policy, List *tables)
{
	List *result = NIL;
	ListCell *cell;

	foreach(cell, tables)
	{
		Table *table = lfirst(cell);
		const Rule *rule = policy->buckets[CLASS_DROP_COLUMN] ?
							   rule_for(policy, CLASS_DROP_COLUMN, table) :
							   NULL;

		if (table->governed && (rule == NULL || rule->action != ACTION_RETIRE))
			result = lappend(result, table);
	}
	return result;
}

/*
 * A column that would be retired, at once or when approved, is archived if it
 * can't stay or would mislead. A virtual one has no values, and simply goes.
 */
static void
judge_retiring(const Policy *policy, Change *drop)
{
	if ((drop->action != ACTION_RETIRE && !change_needs_approval(drop)) ||
		(drop->column != NULL &&
		 compat_is_virtual(table_column(drop->table, drop->column)->generated)))
		drop->archive_reason = NULL;
	else if (drop->can_retire && drop->archive_reason == NULL &&
			 !keep_all_retires(drop))
		drop->archive_reason = misleading_reason(
			without_retire_rule(policy, drop->reached), drop->reached);

	if (drop->action == ACTION_RETIRE && drop->archive_reason != NULL)
		drop->action = ACTION_ARCHIVE;
}

/* Say who looks at the vault, once, when the library is loaded. */
void
policy_register_vault_check(VaultCheck check)
{
	Assert(fills_vault == NULL);
	fills_vault = check;
}

/* A job that would fill the disk with copies of a table fails loudly first. */
static void
judge_archiving(Change *drop)
{
	drop->fills_vault = drop->action == ACTION_ARCHIVE && fills_vault(drop);
	if (drop->fills_vault)
		drop->action = ACTION_CONFIRM;
}

/* A number that changes whenever the stored rules do. */
uint64
policy_version(void)
{
	return store_version("_rule");
}

/*
 * Sets each change's action and approvers, which are the strictest over the
 * governed tables that it reaches, its archive_reason and its fills_vault. A
 * NULL policy stands for the stored one.
 */
void
policy_judge(const Policy *policy, List *changes)
{
	ListCell *cell;

	if (policy == NULL)
		policy = stored_policy();

	foreach(cell, changes)
	{
		Change *change = lfirst(cell);
		ListCell *next;

		change->action = ACTION_ALLOW;
		change->approvers = 0;
		foreach(next, change->reached)
		{
			const Table *table = lfirst(next);

			if (table->governed)
			{
				Rule verdict = verdict_for(policy, change->cls, table);

				change->action = Max(change->action, verdict.action);
				change->approvers = Max(change->approvers, verdict.approvers);
			}
		}
		keep_all_apply(change);
		if (change->operation == OP_DROP_COLUMN && !change->is_difference)
			judge_retiring(policy, change);
		else if (change->operation == OP_DROP_TABLE)
			judge_archiving(change);
	}
}

/*
 * Why some Tables, which need not exist yet, may not copy or inherit a retired
 * column of "source", or NULL if they may. To go without it is no way out: rows
 * that are copied by position would then be shifted.
 */
char *
policy_refusal_of_copy(const Policy *policy, List *tables, Table *source,
					   const char *column)
{
	Table *sender;
	ListCell *cell;

	tables = without_retire_rule(policy ? policy : stored_policy(), tables);
	foreach(cell, tables)
	{
		Table *table = lfirst(cell);

		if (OidIsValid(table->relid) && table_column(table, column) != NULL)
			tables = foreach_delete_current(tables, cell);
	}
	sender = misleading_new_sender(tables, source, column);
	if (sender == NULL)
		return NULL;
	return psprintf(
		"table \"%s\" would publish retired column \"%s\" of table \"%s\"",
		sender->qualified, column, source->qualified);
}

/* _approvers_for(table_name text, change_class text) returns integer */
Datum
schemaevo_approvers_for(PG_FUNCTION_ARGS)
{
	Table *table =
		table_get(names_find_relation(text_to_cstring(PG_GETARG_TEXT_PP(0))));
	char *class_name = text_to_cstring(PG_GETARG_TEXT_PP(1));

	for (int cls = 0; table != NULL && cls < NUM_POLICY_CLASSES; cls++)
		if (strcmp(change_class_name(cls), class_name) == 0)
		{
			Change *change = change_make(cls, OP_UNKNOWN, table, NULL);

			change->reached = table_tree(table);
			policy_judge(NULL, list_make1(change));
			PG_RETURN_INT32(change->approvers);
		}
	PG_RETURN_NULL();
}

/* archive_reason(relation regclass) returns text */
Datum
schemaevo_archive_reason(PG_FUNCTION_ARGS)
{
	Table *table = table_get(PG_GETARG_OID(0));
	Change *drop;
	ListCell *cell;

	if (table == NULL || !table->governed)
		PG_RETURN_NULL();
	drop = change_make(CLASS_DROP_COLUMN, OP_DROP_COLUMN, table, NULL);
	drop->reached = table_tree(table);
	foreach(cell, drop->reached)
		if (drop->archive_reason == NULL)
			drop->archive_reason = misleading_unguardable(lfirst(cell));
	drop->can_retire = drop->archive_reason == NULL;

	policy_judge(NULL, list_make1(drop));
	if (drop->action != ACTION_ARCHIVE || drop->archive_reason == NULL)
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(cstring_to_text(drop->archive_reason));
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
