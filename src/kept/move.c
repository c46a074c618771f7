/*
 * move.c
 *	  Lets an insert copy a value from one retired column to another.
 *
 * That is no write: the value is as old as it was. Before the insert is
 * planned, its expression for the column is wrapped in guard_moves(), which
 * notes each value on its way. The guard then lets that very value pass, so a
 * BEFORE trigger that changes it is still refused.
 */
#include "postgres.h"

#include "catalog/pg_inherits.h"
#include "catalog/pg_type.h"
#include "lib/ilist.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parsetree.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "util/settings.h"
#include "util/tokens.h"
#include "catalog/retired.h"
#include "kept/insert.h"
#include "kept/provenance.h"

/* One call of guard_moves() in a running statement. */
typedef struct Transit
{
	dlist_node node;
	MemoryContextCallback on_end;
	bool is_write; /* after all, so that the guard is left to refuse it */
	bool may_carry;
	Oid type;
	int16 length;
	bool by_value;
	bool has_value;
	Datum value;
} Transit;

/* The places in the marker's second argument. */
enum
{
	END_TABLE,
	END_COLUMN,
	END_HAS_VARIABLE,
	END_SOURCES /* from here on, a table and a column for each */
};

PG_FUNCTION_INFO_V1(schemaevo_guard_moves);

static dlist_head transits = DLIST_STATIC_INIT(transits);

/* InvalidOid until the extension has been updated. */
static Oid
marker_function(void)
{
	Oid arguments[] = {ANYELEMENTOID, OIDVECTOROID};

	return guard_find_function("guard_moves", arguments, lengthof(arguments));
}

/* The first words at a place in a statement, as in "old . fax". */
static void
words_at(const char *text, int location, Token *words, int count)
{
	TokenStream *stream = token_stream_begin(text + location);

	for (int i = 0; i < count; i++)
		(void) token_stream_next(stream, &words[i]);
}

/*
 * PL/pgSQL gives OLD.fax as a bare parameter, which says nothing of where it is
 * from. Returns the same as a field of the row, if it is a retired column.
 */
static Node *
as_field(ParseState *pstate, const Param *param)
{
	ColumnRef *reference = makeNode(ColumnRef);
	FieldSelect *field = makeNode(FieldSelect);
	Token words[3];
	Oid relid;

	words_at(pstate->p_sourcetext, param->location, words, lengthof(words));
	if (words[0].kind == TOKEN_PARAMETER || !token_is(&words[1], "."))
		return NULL;
	reference->fields =
		list_make2(makeString(pstrdup(words[0].value)), makeNode(A_Star));
	reference->location = param->location;
	field->arg =
		(Expr *) pstate->p_post_columnref_hook(pstate, reference, NULL);
	if (field->arg == NULL)
		return NULL;

	relid = get_typ_typrelid(exprType((Node *) field->arg));
	field->fieldnum = get_attnum(relid, words[2].value);
	if (field->fieldnum <= 0 ||
		!bms_is_member(field->fieldnum, guard_retired_attnums(relid)))
		return NULL;
	get_atttypetypmodcoll(relid, field->fieldnum, &field->resulttype,
						  &field->resulttypmod, &field->resultcollid);
	return field->resulttype == param->paramtype ? (Node *) field : NULL;
}

static void
resolve_field(ParseState *pstate, const Insert *insert, TargetEntry *target)
{
	Query *query = linitial(insert->queries);
	Node *field;

	/* In INSERT ... SELECT, look at the SELECT's own target. */
	if (query->commandType == CMD_INSERT && IsA(target->expr, Var))
	{
		Var *var = (Var *) target->expr;
		RangeTblEntry *entry = rt_fetch(var->varno, query->rtable);

		if (entry->rtekind != RTE_SUBQUERY)
			return;
		target = get_tle_by_resno(entry->subquery->targetList, var->varattno);
	}
	if (IsA(target->expr, Param) && ((Param *) target->expr)->location >= 0 &&
		(field = as_field(pstate, (Param *) target->expr)) != NULL)
		target->expr = (Expr *) field;
}

/*
 * In a query that has just been analyzed, make it plain where a variable's
 * field such as OLD.fax comes from, if it goes into a retired column.
 */
void
move_resolve_fields(ParseState *pstate, Query *query)
{
	List *inserts;
	ListCell *cell;

	if (pstate->p_post_columnref_hook == NULL || !insert_is_possible(query))
		return;
	inserts = insert_list(list_make1(query));
	foreach(cell, inserts)
	{
		Insert *insert = lfirst(cell);
		Bitmapset *retired = guard_retired_attnums(insert->relid);
		ListCell *next;

		foreach(next, insert->targets)
			if (bms_is_member(lfirst_node(TargetEntry, next)->resno, retired))
				resolve_field(pstate, insert, lfirst(next));
	}
}

static bool
is_same_or_below(Oid relid, Oid ancestor)
{
	return relid == ancestor ||
		   typeInheritsFrom(get_rel_type_id(relid), get_rel_type_id(ancestor));
}

/*
 * A variable can hold anything, even a value that SELECT INTO has shifted. So
 * one counts only while a trigger runs, which begin_transit() sees to. Even
 * then, one of the target's own row type, or of its parent's, is how a routing
 * trigger writes a new row, unless it is OLD.
 */
static bool
is_old_value(const Source *source, Oid target, const char *text)
{
	Token word;

	if (!source->is_retired || source->kind == SOURCE_COMPUTED)
		return false;
	if (source->kind == SOURCE_STORED ||
		!is_same_or_below(target, source->relid))
		return true;
	if (text == NULL || source->location < 0 ||
		source->location >= strlen(text))
		return false;
	words_at(text, source->location, &word, 1);
	return token_is(&word, "old");
}

/* Wrap a target in the marker, if all its values are old ones. */
static void
mark_target(const Insert *insert, int index, Oid marker, const char *text)
{
	TargetEntry *target = list_nth(insert->targets, index);
	Provenance provenance =
		provenance_of(insert->queries, insert->targets, index);
	Oid *ends;
	int count = END_SOURCES;
	ListCell *cell;

	if (provenance.sources == NIL || provenance.has_others)
		return;
	ends = palloc0((count + 2 * list_length(provenance.sources)) * sizeof(Oid));
	ends[END_TABLE] = insert->relid;
	ends[END_COLUMN] = target->resno;
	foreach(cell, provenance.sources)
	{
		Source *source = lfirst(cell);

		if (!is_old_value(source, insert->relid, text))
			return;
		ends[END_HAS_VARIABLE] |= source->kind == SOURCE_VARIABLE;
		ends[count++] = source->relid;
		ends[count++] = source->attnum;
	}

	/* As an implicit cast it stays out of EXPLAIN, and no user can write it. */
	target->expr = (Expr *) makeFuncExpr(
		marker, exprType((Node *) target->expr),
		list_make2(target->expr,
				   makeConst(OIDVECTOROID, -1, InvalidOid, -1,
							 PointerGetDatum(buildoidvector(ends, count)),
							 false, false)),
		exprCollation((Node *) target->expr), InvalidOid, COERCE_IMPLICIT_CAST);
}

static bool
is_marked(const TargetEntry *target, Oid marker)
{
	return IsA(target->expr, FuncExpr) &&
		   ((FuncExpr *) target->expr)->funcid == marker;
}

/*
 * Mark the moves in the first of these Queries, which has been rewritten, and
 * is nested in the others. Its text may be NULL.
 */
void
move_mark(List *queries, const char *text)
{
	List *inserts = insert_list(queries);
	ListCell *cell;

	foreach(cell, inserts)
	{
		Insert *insert = lfirst(cell);
		Bitmapset *retired = guard_retired_attnums(insert->relid);
		ListCell *next;

		foreach(next, insert->targets)
		{
			Oid marker;

			if (bms_is_member(lfirst_node(TargetEntry, next)->resno, retired) &&
				OidIsValid(marker = marker_function()) &&
				!is_marked(lfirst(next), marker))
				mark_target(insert, foreach_current_index(next), marker, text);
		}
	}
}

static void
end_transit(void *transit)
{
	dlist_delete(&((Transit *) transit)->node);
}

static Transit *
begin_transit(FunctionCallInfo fcinfo)
{
	FuncExpr *call = (FuncExpr *) fcinfo->flinfo->fn_expr;
	oidvector *ends = (oidvector *) PG_GETARG_POINTER(1);
	Transit *transit;

	if (call == NULL || !IsA(call, FuncExpr) ||
		call->funcformat != COERCE_IMPLICIT_CAST)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("schemaevo.guard_moves() cannot be called from SQL"));

	transit = MemoryContextAllocZero(fcinfo->flinfo->fn_mcxt, sizeof(Transit));
	transit->type = call->funcresulttype;
	get_typlenbyval(transit->type, &transit->length, &transit->by_value);
	transit->is_write =
		ends->values[END_HAS_VARIABLE] &&
		DatumGetInt32(OidFunctionCall0(F_PG_TRIGGER_DEPTH)) == 0;
	if (transit->is_write)
		return transit;

	transit->may_carry = true;
	for (int i = END_SOURCES; i < ends->dim1 && schemaevo_mode != MODE_OFF;
		 i += 2)
		transit->may_carry &= move_may_carry(
			ends->values[i], (AttrNumber) ends->values[i + 1],
			ends->values[END_TABLE], (AttrNumber) ends->values[END_COLUMN]);

	transit->on_end.func = end_transit;
	transit->on_end.arg = transit;
	dlist_push_head(&transits, &transit->node);
	MemoryContextRegisterResetCallback(fcinfo->flinfo->fn_mcxt,
									   &transit->on_end);
	return transit;
}

static void
forget_value(Transit *transit)
{
	if (transit->has_value && !transit->by_value)
		pfree(DatumGetPointer(transit->value));
	transit->has_value = false;
}

/*
 * guard_moves(value, ends). Returns the value, or NULL if it must stay behind:
 * the row then arrives as it would have after a real drop.
 */
Datum
schemaevo_guard_moves(PG_FUNCTION_ARGS)
{
	Transit *transit = fcinfo->flinfo->fn_extra;
	MemoryContext old;

	if (transit == NULL)
		transit = fcinfo->flinfo->fn_extra = begin_transit(fcinfo);
	if (transit->is_write)
		PG_RETURN_DATUM(PG_GETARG_DATUM(0));
	if (!transit->may_carry)
		PG_RETURN_NULL();

	forget_value(transit);
	old = MemoryContextSwitchTo(fcinfo->flinfo->fn_mcxt);
	transit->value =
		datumCopy(PG_GETARG_DATUM(0), transit->by_value, transit->length);
	transit->has_value = true;
	MemoryContextSwitchTo(old);
	PG_RETURN_DATUM(PG_GETARG_DATUM(0));
}

/* Whether a value that arrives is one that is on its way. Each passes once. */
bool
move_claim(Oid type, Datum value)
{
	dlist_iter iter;

	dlist_foreach(iter, &transits)
	{
		Transit *transit = dlist_container(Transit, node, iter.cur);

		if (transit->has_value && transit->type == type &&
			(datumIsEqual(transit->value, value, transit->by_value,
						  transit->length) ||
			 datum_image_eq(transit->value, value, transit->by_value,
							transit->length)))
		{
			forget_value(transit);
			return true;
		}
	}
	return false;
}
