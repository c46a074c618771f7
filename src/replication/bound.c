/*
 * bound.c
 *	  Checks the partition bounds that a source sends.
 *
 * The server evaluates any expression in a bound. So a source's bound is
 * parsed, and written out again only if it has nothing but constants.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "nodes/parsenodes.h"
#include "parser/parser.h"

#include "util/calls.h"
#include "replication/replication.h"

PG_FUNCTION_INFO_V1(schemaevo_vet_bound);

/* NULL unless the text is one bound and no more. */
static PartitionBoundSpec *
parse_bound(const char *bound)
{
	List *parsed =
		raw_parser(psprintf("ALTER TABLE p ATTACH PARTITION t %s", bound),
				   RAW_PARSE_DEFAULT);
	AlterTableStmt *alter;

	if (list_length(parsed) != 1)
		return NULL;
	alter = castNode(AlterTableStmt, linitial_node(RawStmt, parsed)->stmt);
	return castNode(PartitionCmd,
					linitial_node(AlterTableCmd, alter->cmds)->def)
		->bound;
}

/* NULL unless it is a constant, MINVALUE or MAXVALUE. */
static const char *
datum_text(Node *datum)
{
	A_Const *constant = (A_Const *) datum;

	if (IsA(datum, ColumnRef))
	{
		List *fields = ((ColumnRef *) datum)->fields;
		const char *name = strVal(linitial(fields));

		return list_length(fields) == 1 && (strcmp(name, "minvalue") == 0 ||
											strcmp(name, "maxvalue") == 0) ?
				   name :
				   NULL;
	}
	if (!IsA(datum, A_Const))
		return NULL;
	if (constant->isnull)
		return "NULL";
	if (IsA(&constant->val, String))
		return quote_literal_cstr(constant->val.sval.sval);
	if (IsA(&constant->val, Integer))
		return psprintf("%d", constant->val.ival.ival);
	if (IsA(&constant->val, Float))
		return constant->val.fval.fval;
	if (IsA(&constant->val, Boolean))
		return constant->val.boolval.boolval ? "true" : "false";
	return NULL;
}

/* False if any of the datums is not allowed. */
static bool
append_datums(StringInfo sql, const char *keywords, List *datums)
{
	ListCell *cell;

	appendStringInfo(sql, "%s (", keywords);
	foreach(cell, datums)
	{
		const char *datum = datum_text(lfirst(cell));

		if (datum == NULL)
			return false;
		appendStringInfo(sql, "%s%s", foreach_current_index(cell) ? ", " : "",
						 datum);
	}
	appendStringInfoChar(sql, ')');
	return true;
}

/*
 * _vet_bound(bound) returns the bound written afresh, or NULL if it has more in
 * it than constants. Raises an error if it can't be parsed.
 */
Datum
schemaevo_vet_bound(PG_FUNCTION_ARGS)
{
	PartitionBoundSpec *bound;
	StringInfoData sql;
	bool is_safe = true;

	calls_require_superuser();
	bound = parse_bound(TEXT_ARGUMENT(0));
	if (bound == NULL)
		PG_RETURN_NULL();

	initStringInfo(&sql);
	if (bound->is_default)
		appendStringInfoString(&sql, "DEFAULT");
	else if (bound->strategy == PARTITION_STRATEGY_HASH)
		appendStringInfo(&sql, "FOR VALUES WITH (modulus %d, remainder %d)",
						 bound->modulus, bound->remainder);
	else if (bound->strategy == PARTITION_STRATEGY_LIST)
		is_safe = append_datums(&sql, "FOR VALUES IN", bound->listdatums);
	else
		is_safe = append_datums(&sql, "FOR VALUES FROM", bound->lowerdatums) &&
				  append_datums(&sql, " TO", bound->upperdatums);
	if (!is_safe)
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(cstring_to_text(sql.data));
}
