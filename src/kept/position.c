/*
 * position.c
 *	  Refuses an insert whose values a retired column would shift.
 *
 * To its author the column is gone, but the server still counts its place: in
 * the target of an insert without a column list, and in what a star expands
 * to. Both are judged on the analyzed query, so a cached plan pays nothing.
 */
#include "postgres.h"

#include "access/relation.h"
#include "parser/parser.h"
#include "parser/parsetree.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "util/names.h"
#include "util/settings.h"
#include "util/statement.h"
#include "catalog/retired.h"
#include "kept/insert.h"
#include "kept/provenance.h"

static List *
add_insert(List *inserts, List *queries, const char *cte, int action,
		   List *targets)
{
	Query *query = linitial(queries);
	Insert *insert = palloc(sizeof(Insert));

	*insert =
		(Insert){.queries = queries,
				 .cte = cte,
				 .action = action,
				 .relid = rt_fetch(query->resultRelation, query->rtable)->relid,
				 .targets = targets};
	return lappend(inserts, insert);
}

static List *
add_inserts(List *inserts, List *queries, const char *cte)
{
	Query *query = linitial(queries);
	ListCell *cell;

	if (query->commandType == CMD_INSERT)
		inserts = add_insert(inserts, queries, cte, 0, query->targetList);
	foreach(cell, query->mergeActionList)
		if (lfirst_node(MergeAction, cell)->commandType == CMD_INSERT)
			inserts =
				add_insert(inserts, queries, cte, foreach_current_index(cell),
						   lfirst_node(MergeAction, cell)->targetList);
	foreach(cell, query->cteList)
	{
		CommonTableExpr *with = lfirst(cell);

		if (castNode(Query, with->ctequery)->commandType != CMD_SELECT)
			inserts =
				add_inserts(inserts, lcons(with->ctequery, list_copy(queries)),
							with->ctename);
	}
	return inserts;
}

/* The Inserts of the first of these Queries, and of its WITH clause. */
List *
insert_list(List *queries)
{
	return add_inserts(NIL, queries, NULL);
}

static WithClause *
with_clause_of(Node *raw)
{
	if (IsA(raw, SelectStmt))
		return ((SelectStmt *) raw)->withClause;
	if (IsA(raw, InsertStmt))
		return ((InsertStmt *) raw)->withClause;
	if (IsA(raw, UpdateStmt))
		return ((UpdateStmt *) raw)->withClause;
	if (IsA(raw, DeleteStmt))
		return ((DeleteStmt *) raw)->withClause;
	return IsA(raw, MergeStmt) ? ((MergeStmt *) raw)->withClause : NULL;
}

static Node *
raw_cte(Node *raw, const char *name)
{
	WithClause *with = with_clause_of(raw);
	List *ctes = with ? with->ctes : NIL;
	ListCell *cell;

	foreach(cell, ctes)
		if (strcmp(lfirst_node(CommonTableExpr, cell)->ctename, name) == 0)
			return lfirst_node(CommonTableExpr, cell)->ctequery;
	return NULL;
}

/* Whether a raw statement has this insert, written without a column list. */
static bool
lacks_list_in(Node *raw, const Insert *insert)
{
	const char *table = get_rel_name(insert->relid);
	MergeStmt *merge;

	raw = statement_inner_query(raw);
	if (insert->cte != NULL && (raw = raw_cte(raw, insert->cte)) == NULL)
		return false;
	if (IsA(raw, InsertStmt))
		return ((InsertStmt *) raw)->cols == NIL &&
			   strcmp(((InsertStmt *) raw)->relation->relname, table) == 0;

	merge = IsA(raw, MergeStmt) ? (MergeStmt *) raw : NULL;
	return merge != NULL && strcmp(merge->relation->relname, table) == 0 &&
		   insert->action < list_length(merge->mergeWhenClauses) &&
		   list_nth_node(MergeWhenClause, merge->mergeWhenClauses,
						 insert->action)
				   ->targetList == NIL;
}

/* Only the raw statement tells a list of the first columns from no list. */
static bool
lacks_list(const Insert *insert, const Query *top, const char *text, Node *raw)
{
	List *parsed;
	ListCell *cell;

	if (raw != NULL)
		return lacks_list_in(raw, insert);
	parsed = raw_parser(
		statement_text_of_query(text, top->stmt_location, top->stmt_len),
		RAW_PARSE_DEFAULT);
	foreach(cell, parsed)
		if (lacks_list_in(lfirst_node(RawStmt, cell)->stmt, insert))
			return true;
	return false;
}

/* Whether it fills the table's first columns, in order, but not all of them. */
static bool
fills_first_columns(const Insert *insert)
{
	Relation rel = relation_open(insert->relid, NoLock);
	TupleDesc columns = RelationGetDescr(rel);
	bool result = false;
	int given = 0;

	for (int i = 0; i < columns->natts; i++)
	{
		if (TupleDescAttr(columns, i)->attisdropped)
			continue;
		result = given == list_length(insert->targets);
		if (result ||
			list_nth_node(TargetEntry, insert->targets, given++)->resno !=
				i + 1)
			break;
	}
	relation_close(rel, NoLock);
	return result;
}

static void
refuse_pair(const Insert *insert, AttrNumber attnum, const Source *source)
{
	const char *from = get_attname(source->relid, source->attnum, false);
	const char *to = get_attname(insert->relid, attnum, false);

	ereport(
		ERROR, errcode(ERRCODE_SCHEMAEVO_RETIRED),
		source->is_retired ?
			errmsg(
				"\"*\" would put retired column \"%s\" of table \"%s\" into column \"%s\" of \"%s\"; name the columns",
				from, names_of_relation(source->relid), to,
				names_of_relation(insert->relid)) :
			errmsg(
				"\"*\" would put column \"%s\" of \"%s\" into retired column \"%s\" of table \"%s\"; name the columns",
				from, names_of_relation(source->relid), to,
				names_of_relation(insert->relid)),
		errdetail(
			"The column was dropped, but keeps its place while it is retired."),
		errhint(
			"An admin can take it out of the table with schemaevo.archive()."));
}

static void
refuse_position(const Insert *insert, AttrNumber attnum)
{
	ereport(
		ERROR, errcode(ERRCODE_SCHEMAEVO_RETIRED),
		errmsg(
			"an insert into table \"%s\" needs a column list, because retired column \"%s\" would shift its values",
			names_of_relation(insert->relid),
			get_attname(insert->relid, attnum, false)),
		errdetail(
			"The column was dropped, but keeps its place while it is retired."),
		errhint(
			"An admin can take it out of the table with schemaevo.archive()."));
}

/* Refuse a star that pairs a retired column with a column of another name. */
static void
check_pairs(const Insert *insert, AttrNumber attnum, bool is_retired,
			List *sources)
{
	ListCell *cell;

	foreach(cell, sources)
	{
		Source *source = lfirst(cell);

		if ((provenance_is_unasked(source) ||
			 (is_retired && source->names == NIL)) &&
			strcmp(get_attname(source->relid, source->attnum, false),
				   get_attname(insert->relid, attnum, false)) != 0)
			refuse_pair(insert, attnum, source);
	}
}

/* Rows that are equal after a real drop may differ in a retired column. */
static void
check_comparison(const Insert *insert, const Provenance *provenance)
{
	const Source *source = provenance_stowaway(provenance);

	if (source != NULL && provenance->is_compared)
		ereport(
			ERROR, errcode(ERRCODE_SCHEMAEVO_RETIRED),
			errmsg(
				"\"*\" would make retired column \"%s\" of table \"%s\" decide which rows go into \"%s\"; name the columns",
				get_attname(source->relid, source->attnum, false),
				names_of_relation(source->relid),
				names_of_relation(insert->relid)),
			errdetail(
				"DISTINCT, UNION, INTERSECT and EXCEPT compare every column."),
			errhint(
				"An admin can take it out of the table with schemaevo.archive()."));
}

/*
 * Returns a retired column that the insert reaches, unless the columns would
 * pair up in the same way after a real drop. They do if stars bring retired
 * columns to the target's retired ones, and to no others.
 */
static AttrNumber
check_stars(const Insert *insert)
{
	Bitmapset *retired = guard_retired_attnums(insert->relid);
	AttrNumber reached = InvalidAttrNumber;
	bool shifts = false;
	ListCell *cell;

	foreach(cell, insert->targets)
	{
		AttrNumber attnum = lfirst_node(TargetEntry, cell)->resno;
		bool is_retired = bms_is_member(attnum, retired);
		Provenance provenance;

		/* Most inserts have nothing else, and should not pay for a trace. */
		if (!is_retired && (IsA(lfirst_node(TargetEntry, cell)->expr, Const) ||
							IsA(lfirst_node(TargetEntry, cell)->expr, Param)))
			continue;
		provenance = provenance_of(insert->queries, insert->targets,
								   foreach_current_index(cell));
		check_pairs(insert, attnum, is_retired, provenance.sources);
		check_comparison(insert, &provenance);
		if (is_retired && (reached == InvalidAttrNumber || !shifts))
			reached = attnum;
		shifts |= is_retired != (provenance_stowaway(&provenance) != NULL);
	}
	return shifts ? reached : InvalidAttrNumber;
}

/*
 * Check the inserts of a query that is analyzed, and not yet rewritten. Give
 * its raw tree, or else the string that its location refers to.
 */
void
position_check(Query *query, const char *text, Node *raw)
{
	Query *top = query;
	List *inserts;
	ListCell *cell;

	/* For the query of any other utility statement, the server calls again. */
	if (query->utilityStmt != NULL &&
		IsA(query->utilityStmt, CreateTableAsStmt))
		query =
			castNode(Query, ((CreateTableAsStmt *) query->utilityStmt)->query);
	if (schemaevo_mode == MODE_OFF || !insert_is_possible(query))
		return;

	inserts = insert_list(list_make1(query));
	foreach(cell, inserts)
	{
		Insert *insert = lfirst(cell);
		AttrNumber reached = check_stars(insert);

		if (reached != InvalidAttrNumber && fills_first_columns(insert) &&
			lacks_list(insert, top, text, raw))
			refuse_position(insert, reached);
	}
}
