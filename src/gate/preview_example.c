/*
 * preview_example.c
 *	  A few of a finding's rows as JSON, for a caller who may read them.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/sysattr.h"
#include "access/transam.h"
#include "catalog/pg_language.h"
#include "mb/pg_wchar.h"
#include "nodes/execnodes.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/rls.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "util/compat.h"
#include "util/json.h"
#include "catalog/copying.h"
#include "kept/form.h"
#include "gate/preview.h"

#define MAX_EXAMPLES 3 /* of altered rows, and of refused ones */
#define MAX_VALUE_CHARS 100
#define MAX_ERROR_CHARS 300

typedef struct Example
{
	Oid relid;
	ItemPointerData tid;
	char *json;
} Example;

/* The columns that identify a row to the reader. */
static List *
key_of(const RowPlan *plan)
{
	List *key = table_key(plan->root, NULL);

	return key != NIL ? key : list_make1("ctid");
}

/* Of a table's column, or of all of them if "name" is NULL. */
static bool
may_select(Oid role, const Table *table, const char *name)
{
	if (check_enable_rls(table->relid, role, true) == RLS_ENABLED ||
		compat_namespace_aclcheck(table->namespace, role, ACL_USAGE) !=
			ACLCHECK_OK)
		return false;
	return pg_class_aclcheck(table->relid, role, ACL_SELECT) == ACLCHECK_OK ||
		   (name != NULL &&
			pg_attribute_aclcheck(table->relid, get_attnum(table->relid, name),
								  role, ACL_SELECT) == ACLCHECK_OK);
}

/* A query of the root shows its descendants' rows, but only its own columns. */
static bool
may_read_columns(const RowPlan *plan)
{
	Oid caller = plan->finding->preview->caller;
	List *names = table_key(plan->root, NULL);
	Bitmapset *members = NULL;
	int member = -1;
	ListCell *cell;

	if (plan->finding->column != NULL)
		names = lappend(names, plan->finding->column);
	foreach(cell, plan->steps)
		pull_varattnos(((RowStep *) lfirst(cell))->expression, 1, &members);
	while ((member = bms_next_member(members, member)) >= 0)
		names = lappend(
			names,
			get_attname(
				plan->table->relid,
				(AttrNumber) (member + FirstLowInvalidHeapAttributeNumber),
				true));

	foreach(cell, names)
	{
		const char *name = lfirst(cell);
		bool is_roots =
			name == NULL || get_attnum(plan->root->relid, name) != 0;

		if (!may_select(caller, is_roots ? plan->root : plan->table, name))
			return false;
	}
	return true;
}

/*
 * Whether a function's result or error may have more in it than its arguments.
 * One that is written in SQL or a PL can read a table, whatever it declares.
 * Those of the server's that run queries are not parallel safe.
 */
static bool
function_reads_more(Oid function, void *context)
{
	HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
	Form_pg_proc form;
	bool is_pure;

	if (!HeapTupleIsValid(tuple))
		return true;
	form = (Form_pg_proc) GETSTRUCT(tuple);
	if (function >= FirstGenbkiObjectId)
		is_pure = form->provolatile == PROVOLATILE_IMMUTABLE &&
				  (form->prolang == ClanguageId ||
				   form->prolang == INTERNALlanguageId);
	else
		is_pure = form->provolatile != PROVOLATILE_VOLATILE &&
				  form->proparallel == PROPARALLEL_SAFE &&
				  function != F_CURRENT_SETTING_TEXT &&
				  function != F_CURRENT_SETTING_TEXT_BOOL;
	ReleaseSysCache(tuple);
	return !is_pure;
}

static bool reads_more(Node *node, void *context);

/* "seen" has the OIDs of the domains whose checks have been looked at. */
static bool
domain_reads_more(Oid domain, List **seen)
{
	DomainConstraintRef *checks;
	ListCell *cell;

	if (get_typtype(domain) != TYPTYPE_DOMAIN || list_member_oid(*seen, domain))
		return false;
	*seen = lappend_oid(*seen, domain);
	checks = palloc(sizeof(DomainConstraintRef));
	InitDomainConstraintRef(domain, checks, CurrentMemoryContext, false);
	foreach(cell, checks->constraints)
		if (reads_more(
				(Node *) ((DomainConstraintState *) lfirst(cell))->check_expr,
				seen))
			return true;
	return false;
}

static bool
reads_more(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, CoerceToDomain) || IsA(node, CoerceViaIO))
	{
		ListCell *cell;

		/* Reading a composite runs the checks of its attributes' domains. */
		foreach(cell, copying_types_in(exprType(node)))
			if (type_is_rowtype(lfirst_oid(cell)) ||
				domain_reads_more(lfirst_oid(cell), context))
				return true;
	}
	return check_functions_in_node(node, function_reads_more, NULL) ||
		   expression_tree_walker(node, reads_more, context);
}

/* Whether a plan calls a function that could read more than the row. */
bool
example_may_show_more(const RowPlan *plan)
{
	List *seen = NIL;
	ListCell *cell;

	foreach(cell, plan->steps)
		if (reads_more(((RowStep *) lfirst(cell))->expression, &seen))
			return true;
	return false;
}

/* Set the finding's "withheld", unless the caller may see all a plan reads. */
void
example_check_rights(const RowPlan *plan)
{
	Finding *finding = plan->finding;
	const Preview *preview = finding->preview;

	if (!may_read_columns(plan))
		finding->withheld =
			"you may not read all the rows and columns involved";
	else if (plan->has_own_text && !preview->shows_literals)
		finding->withheld = "they could show the statement's literals";
	else if (!compat_can_set_role(preview->caller, preview->author) &&
			 example_may_show_more(plan))
		finding->withheld =
			"a function could show what only the proposer may read";
}

/* Whether one of the finding's two lists has room. */
bool
example_is_wanted(const Finding *finding, List *examples)
{
	return finding->withheld == NULL && list_length(examples) < MAX_EXAMPLES;
}

static char *
shorten(Field text, int chars)
{
	int length = pg_mbcharcliplen(text.data, text.length, chars);

	return psprintf("%s%s", pnstrdup(text.data, length),
					length < text.length ? "..." : "");
}

/* The beginning of a value's text, or NULL. */
char *
example_text(Oid type, NullableDatum value)
{
	if (value.isnull)
		return NULL;
	return shorten(form_text(form_of(type, -1), value.value, false),
				   MAX_VALUE_CHARS);
}

static void
add_value(StringInfo json, const char *key, Oid type, NullableDatum value)
{
	if (value.isnull)
	{
		json_add_key(json, key);
		appendStringInfoString(json, "null");
	}
	else
		json_add(json, key, example_text(type, value));
}

static void
add_column(StringInfo json, const char *key, const RowPlan *plan,
		   TupleTableSlot *row, const char *name)
{
	AttrNumber attnum = get_attnum(plan->table->relid, name);
	NullableDatum value = {PointerGetDatum(&row->tts_tid), false};

	if (attnum != SelfItemPointerAttributeNumber)
		value.value = slot_getattr(row, attnum, &value.isnull);
	add_value(json, key, get_atttype(plan->table->relid, attnum), value);
}

static void
begin_example(StringInfo json, const RowPlan *plan, TupleTableSlot *row)
{
	ListCell *cell;

	initStringInfo(json);
	appendStringInfoChar(json, '{');
	if (plan->table != plan->root)
		json_add(json, "table", plan->table->qualified);
	json_add_key(json, "key");
	appendStringInfoChar(json, '{');
	foreach(cell, key_of(plan))
		add_column(json, lfirst(cell), plan, row, lfirst(cell));
	appendStringInfoChar(json, '}');
	if (plan->finding->column != NULL)
		add_column(json, "old", plan, row, plan->finding->column);
}

static void
end_example(StringInfo json, const RowPlan *plan, TupleTableSlot *row,
			List **examples)
{
	MemoryContext old = MemoryContextSwitchTo(plan->finding->context);
	Example *example = palloc(sizeof(Example));

	example->relid = plan->table->relid;
	example->tid = row->tts_tid;
	example->json = psprintf("%s}", json->data);
	*examples = lappend(*examples, example);
	MemoryContextSwitchTo(old);
}

/* Offer a row, and the value that it would get. */
void
example_add_altered(const RowPlan *plan, TupleTableSlot *row,
					NullableDatum result)
{
	StringInfoData json;

	if (!example_is_wanted(plan->finding, plan->finding->altered_examples))
		return;
	begin_example(&json, plan, row);
	add_value(&json, "new", exprType(plan->result->expression), result);
	end_example(&json, plan, row, &plan->finding->altered_examples);
}

/* Offer a row, and why it would be refused. */
void
example_add_refused(const RowPlan *plan, TupleTableSlot *row, const char *error)
{
	StringInfoData json;

	if (!example_is_wanted(plan->finding, plan->finding->refused_examples))
		return;
	begin_example(&json, plan, row);
	json_add(&json, "error", shorten(field_of(error), MAX_ERROR_CHARS));
	end_example(&json, plan, row, &plan->finding->refused_examples);
}

/* Take back a row that has turned out to be refused. */
void
example_forget_altered(const RowPlan *plan, ItemPointer tid)
{
	Finding *finding = plan->finding;
	ListCell *cell;

	foreach(cell, finding->altered_examples)
	{
		Example *example = lfirst(cell);

		if (example->relid == plan->table->relid &&
			ItemPointerEquals(&example->tid, tid))
			finding->altered_examples =
				foreach_delete_current(finding->altered_examples, cell);
	}
}

/* A JSON array with the refused rows first, or NULL if they are withheld. */
char *
example_array(const Finding *finding)
{
	List *all =
		list_concat_copy(finding->refused_examples, finding->altered_examples);
	StringInfoData json;
	ListCell *cell;

	if (finding->withheld != NULL)
		return NULL;
	initStringInfo(&json);
	foreach(cell, all)
		appendStringInfo(&json, "%s%s", json.len > 0 ? "," : "",
						 ((Example *) lfirst(cell))->json);
	return psprintf("[%s]", json.data);
}
