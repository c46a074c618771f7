/*
 * reread.c
 *	  Parses an expression and writes it out again, so that two can be compared.
 *
 * The server writes an expression in another way once it has been through a
 * dump, and versions differ too. Unlike vet.c this takes any function, so what
 * it returns must never be run.
 */
#include "postgres.h"

#include "access/table.h"
#include "parser/parse_expr.h"
#include "parser/parser.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/ruleutils.h"

#include "util/calls.h"
#include "util/role.h"
#include "replication/vet.h"

PG_FUNCTION_INFO_V1(schemaevo_reread_expression);

/* A domain's check names nothing but VALUE. */
static Node *
domain_value(ParseState *state, ColumnRef *reference)
{
	CoerceToDomainValue *value = makeNode(CoerceToDomainValue);

	value->typeId = *(Oid *) state->p_ref_hook_state;
	value->typeMod = -1;
	value->collation = get_typcollation(value->typeId);
	value->location = reference->location;
	return (Node *) value;
}

static Node *
parse_domain_check(const char *sql, Oid base)
{
	RawStmt *raw = linitial(raw_parser(sql, RAW_PARSE_PLPGSQL_EXPR));
	List *targets = castNode(SelectStmt, raw->stmt)->targetList;
	ParseState *state = make_parsestate(NULL);

	if (list_length(targets) != 1)
		return NULL;
	state->p_pre_columnref_hook = domain_value;
	state->p_ref_hook_state = &base;
	return transformExpr(state, linitial_node(ResTarget, targets)->val,
						 EXPR_KIND_DOMAIN_CHECK);
}

/*
 * _reread_expression(relid, sql, base) parses as the table's owner. "base" is
 * the base type of a domain whose check this is, or 0 for an expression over
 * the table's columns.
 */
Datum
schemaevo_reread_expression(PG_FUNCTION_ARGS)
{
	Oid relid = PG_GETARG_OID(0);
	const char *sql = text_to_cstring(PG_GETARG_TEXT_PP(1));
	Oid base = PG_GETARG_OID(2);
	Relation rel;
	List *context;
	Node *expression;

	calls_require_superuser();
	rel = table_open(relid, AccessShareLock);
	context = deparse_context_for(RelationGetRelationName(rel), relid);

	role_enter(rel->rd_rel->relowner, NULL);
	expression = OidIsValid(base) ? parse_domain_check(sql, base) :
									vet_parse_expression(sql, rel);
	if (expression != NULL)
		sql = deparse_expression(expression, context, false, false);
	role_leave();

	table_close(rel, AccessShareLock);
	PG_RETURN_TEXT_P(cstring_to_text(sql));
}
