/*
 * bindings.c
 *	  Sees that the names in a backfill go on meaning the same things.
 *
 * Each batch parses the expression and the predicate anew, so after two columns
 * swap names it would read the other one. The bindings say what the names meant
 * at the start, as a JSON object. A key that two such objects share must have
 * the same value in both.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "nodes/nodeFuncs.h"
#include "parser/analyze.h"
#include "parser/parsetree.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "util/json.h"
#include "util/store.h"
#include "util/tokens.h"
#include "seams/backfill.h"
#include "seams/mark.h"

typedef struct Reads
{
	List *queries; /* that enclose the node at hand, innermost first */
	StringInfoData objects; /* their numbers, in the order of the text */
	List *whole_rows; /* the OIDs of their tables */
	List *functions; /* users' own */
} Reads;

static bool
note_function(Oid function, void *context)
{
	Reads *reads = context;

	if (function >= FirstNormalObjectId)
	{
		appendStringInfo(&reads->objects, "f%u ", function);
		reads->functions = list_append_unique_oid(reads->functions, function);
	}
	return false;
}

static void
note_column(const Var *var, Reads *reads)
{
	Query *query = list_nth(reads->queries, (int) var->varlevelsup);
	RangeTblEntry *table = rt_fetch(var->varno, query->rtable);

	appendStringInfo(&reads->objects, "c%u.%d.%d ", var->varlevelsup,
					 var->varno, var->varattno);
	if (var->varattno == InvalidAttrNumber && table->rtekind == RTE_RELATION)
		reads->whole_rows = lappend_oid(reads->whole_rows, table->relid);
}

/* Built-in functions are left out, so that a column may be widened. */
static bool
note_reads(Node *node, Reads *reads)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
	{
		reads->queries = lcons(node, reads->queries);
		query_tree_walker((Query *) node, note_reads, reads,
						  QTW_EXAMINE_RTES_BEFORE | QTW_IGNORE_JOINALIASES);
		reads->queries = list_delete_first(reads->queries);
		return false;
	}
	if (IsA(node, RangeTblEntry))
	{
		appendStringInfo(&reads->objects, "t%u ",
						 ((RangeTblEntry *) node)->relid);
		return false;
	}

	if (IsA(node, Var))
		note_column((Var *) node, reads);
	else if (IsA(node, FieldSelect))
		appendStringInfo(&reads->objects, "a%d ",
						 ((FieldSelect *) node)->fieldnum);
	else if (IsA(node, Const) && ((Const *) node)->consttype == REGCLASSOID &&
			 !((Const *) node)->constisnull)
		appendStringInfo(&reads->objects, "t%u ",
						 DatumGetObjectId(((Const *) node)->constvalue));
	check_functions_in_node(node, note_function, reads);
	return expression_tree_walker(node, note_reads, reads);
}

/* Parsing locks the tables, so their names then stand until the commit. */
static void
read_statement(const Batch *batch, Reads *reads)
{
	const Backfill *backfill = batch->backfill;
	MemoryContext context = CurrentMemoryContext;
	char *sql =
		psprintf("SELECT %s, %s FROM %s AS %s%s",
				 backfill->expression ? batch->value : "NULL", batch->wanted,
				 batch->seam->table_name, batch->alias,
				 fill_derives(backfill, batch->seam) ? derive_stub(batch) : "");
	CachedPlanSource *source;
	Query *query;

	fill_enter(batch, true);
	source = linitial(SPI_plan_get_plan_sources(SPI_prepare(sql, 0, NULL)));
	MemoryContextSwitchTo(context);

	/* The plan has the query with its views and policies expanded. */
	query = parse_analyze_fixedparams(copyObject(source->raw_parse_tree), sql,
									  NULL, 0, NULL);
	fill_leave();
	note_reads((Node *) query, reads);
}

/* Returns the text of a function's body, or NULL unless it is read by name. */
static char *
read_body(Oid function, Reads *reads)
{
	HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
	Oid language;
	char *source = NULL;
	Datum body;
	bool isnull;

	if (!HeapTupleIsValid(tuple))
		return NULL;
	language = ((Form_pg_proc) GETSTRUCT(tuple))->prolang;
	body = SysCacheGetAttr(PROCOID, tuple, Anum_pg_proc_prosqlbody, &isnull);
	if (!isnull)
		note_reads(stringToNode(TextDatumGetCString(body)), reads);
	else if (language == SQLlanguageId ||
			 strcmp(get_language_name(language, false), "plpgsql") == 0)
		source = TextDatumGetCString(
			SysCacheGetAttr(PROCOID, tuple, Anum_pg_proc_prosrc, &isnull));
	ReleaseSysCache(tuple);
	return source;
}

/* The columns of the query in bind_body(). */
enum
{
	BOUND_KEY,
	BOUND_VALUE,
	BOUND_FUNCTION
};

/*
 * A body is parsed as it runs, so any word of it may name a table, a column or
 * a further function.
 */
static void
bind_body(StringInfo json, const char *body, Reads *reads)
{
	Tokens *tokens = tokens_scan(body);
	List *words = NIL;
	StringInfoData names;
	ListCell *cell;

	for (int i = 0; i < tokens->count; i++)
		if (tokens->items[i].kind == TOKEN_WORD ||
			tokens->items[i].kind == TOKEN_QUOTED)
			words = lappend(words, pstrdup(tokens->items[i].value));
	initStringInfo(&names);
	appendStringInfoChar(&names, '{');
	json_add_list(&names, "words", words);
	appendStringInfoChar(&names, '}');

	foreach(
		cell,
		store_query("SELECT * FROM schemaevo._bindings_of(ARRAY("
					"    SELECT jsonb_array_elements_text($1::jsonb -> 'words')"
					")::name[])",
					1, names.data))
	{
		char **row = lfirst(cell);

		json_add(json, row[BOUND_KEY], row[BOUND_VALUE]);
		if (row[BOUND_FUNCTION] != NULL)
			reads->functions = list_append_unique_oid(
				reads->functions, atooid(row[BOUND_FUNCTION]));
	}
}

/* What is done with a whole row, as in to_jsonb(t), may go by its names. */
static void
bind_whole_row(StringInfo json, Oid relid)
{
	char *name;

	for (AttrNumber attnum = 1;
		 (name = get_attname(relid, attnum, true)) != NULL; attnum++)
		json_add(json, psprintf("name of column %u.%d", relid, attnum), name);
}

/* Unlike their OIDs, this tells functions apart after a dump. */
static char *
hash_bodies(List *functions)
{
	char *hashes = "";
	ListCell *cell;

	foreach(cell, functions)
		hashes = psprintf(
			"%s %s", hashes,
			store_value(
				"SELECT hashtext(coalesce(pg_get_function_sqlbody(oid), prosrc))"
				" FROM pg_proc WHERE oid = $1::oid",
				1, store_oid_text(lfirst_oid(cell))));
	return hashes;
}

/*
 * Returns the bindings of the batch's names as of now. Appends to "sql", unless
 * it is NULL, all the text that has those names.
 */
static char *
find_bindings(const Batch *batch, StringInfo sql)
{
	const Backfill *backfill = batch->backfill;
	Reads reads = {0};
	StringInfoData json;
	ListCell *cell;

	initStringInfo(&json);
	initStringInfo(&reads.objects);
	appendStringInfoChar(&json, '{');
	json_add(&json, "origin", mark_origin(backfill->relid));
	if (backfill->expression == NULL)
		json_add(&json, "source", store_id_text(batch->seam->source_change_id));
	if (backfill->expression != NULL || backfill->predicate != NULL)
		read_statement(batch, &reads);
	json_add(&json, "objects", reads.objects.data);
	if (sql != NULL)
		appendStringInfo(sql, "%s %s", backfill->expression ? batch->value : "",
						 batch->wanted);

	/* The list grows as the bodies are read. */
	foreach(cell, reads.functions)
	{
		char *body = read_body(lfirst_oid(cell), &reads);

		if (body != NULL)
			bind_body(&json, body, &reads);
		if (body != NULL && sql != NULL)
			appendStringInfo(sql, " %s", body);
	}
	json_add(&json, "bodies", hash_bodies(reads.functions));
	foreach(cell, reads.whole_rows)
		bind_whole_row(&json, lfirst_oid(cell));
	appendStringInfoChar(&json, '}');
	return json.data;
}

static void
report_changed(const Backfill *backfill)
{
	const char *expression = backfill->expression;
	const char *predicate = backfill->predicate;

	/* Another text is another backfill, which binds its names afresh. */
	if (expression != NULL)
		expression = psprintf("(%s)", expression);
	else
		predicate = psprintf("(%s)", predicate ? predicate : "true");
	ereport(
		ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		errmsg(
			"names in the backfill of seam %lld no longer mean what they did",
			(long long) backfill->seam_id),
		errdetail(
			"A column, table or function that it reads has been renamed or replaced since it began."),
		errhint(
			"To fill the remaining rows, edit this to use the present names: %s",
			doubt_call(backfill, expression, predicate)));
}

/*
 * Raises an error if the batch's names mean something other than in the
 * backfill's bindings. Schemas and functions are renamed without a lock that
 * would keep the batch out, so call it both before and after writing.
 */
void
bindings_check(const Batch *batch)
{
	const Backfill *backfill = batch->backfill;
	char *now = find_bindings(batch, NULL);

	if (strcmp(backfill->bindings, now) != 0 &&
		store_query("SELECT key FROM jsonb_each_text($1::jsonb) AS old"
					" JOIN jsonb_each_text($2::jsonb) AS new USING (key)"
					" WHERE old.value <> new.value AND key <> 'bodies'",
					2, backfill->bindings, now) != NIL)
		report_changed(backfill);
}

/* The columns of the query in log_shows_new_meaning(). */
enum
{
	CHANGED_IS_OWN_TABLE,
	CHANGED_TABLE,
	CHANGED_COLUMN
};

/*
 * Whether a name in the SQL may have been given to something else, by a change
 * after this one or else after the seam opened.
 */
static bool
log_shows_new_meaning(const Backfill *backfill, const char *sql,
					  const char *after)
{
	List *rows = store_query(
		"SELECT table_id IS NOT DISTINCT FROM $3::bigint,"
		"       (parse_ident(table_name))[2], column_name"
		" FROM schemaevo._change"
		" WHERE id > coalesce($1::bigint, $2::bigint)"
		"   AND change_class IN ('rename_column', 'replace_column', 'add_column',"
		"                        'add_column_default', 'rename_table', 'replace_table',"
		"                        'drop_table')",
		3, after, store_id_text(backfill->seam_id),
		store_id_text(backfill->table_id));
	ListCell *cell;

	foreach(cell, rows)
	{
		char **row = lfirst(cell);
		bool names_table = row[CHANGED_TABLE] != NULL &&
						   text_has_word(sql, row[CHANGED_TABLE]);

		if (row[CHANGED_COLUMN] == NULL ?
				names_table :
				(names_table || row[CHANGED_IS_OWN_TABLE][0] == 't') &&
					text_has_word(sql, row[CHANGED_COLUMN]))
			return true;
	}
	return false;
}

static bool
differ_in(Jsonb *old, Jsonb *new, const char *key)
{
	char *old_value = json_get(old, key);
	char *new_value = json_get(new, key);

	return old_value && new_value && strcmp(old_value, new_value) != 0;
}

/*
 * Binds the names for this call. One that resumes a backfill raises an error if
 * they have changed. A dump renumbers everything, and 0.1.0 stored no bindings,
 * so there the log has to tell.
 */
void
bindings_begin(Backfill *backfill, const Batch *batch)
{
	StringInfo sql = makeStringInfo();
	char *now = find_bindings(batch, sql);

	if (backfill->bindings != NULL)
	{
		Jsonb *old = json_parse(backfill->bindings);
		Jsonb *new = json_parse(now);

		if (json_get(old, "origin") != NULL && !differ_in(old, new, "origin"))
			bindings_check(batch);
		else if (differ_in(old, new, "source") ||
				 differ_in(old, new, "bodies") ||
				 log_shows_new_meaning(backfill, sql->data,
									   json_get(old, "after")))
			report_changed(backfill);
	}
	backfill->bindings = now;
}

/* Stores the bindings, once the call's first batch has stored its position. */
void
bindings_save(const Backfill *backfill)
{
	store_query("UPDATE schemaevo._backfill"
				" SET bindings = $2::jsonb || jsonb_build_object("
				"     'after', (SELECT max(id)::text FROM schemaevo._change))"
				" WHERE seam_id = $1::bigint",
				2, store_id_text(backfill->seam_id), backfill->bindings);
}
