/*
 * result.c
 *	  Compares a query's outputs with what its function is declared to return.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "funcapi.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/tlist.h"
#include "utils/lsyscache.h"

#include "downstream/reading.h"
#include "downstream/usage.h"

/* NULL if that depends on the call, or if nothing is returned. */
static TupleDesc
declared_columns(Oid function)
{
	Oid type = get_func_rettype(function);
	TupleDesc desc;

	if (get_typtype(type) == TYPTYPE_PSEUDO && type != RECORDOID)
		return NULL;
	if (get_func_result_type(function, &type, &desc) != TYPEFUNC_SCALAR)
		return desc;
	desc = CreateTemplateTupleDesc(1);
	TupleDescInitEntry(desc, 1, "result", type, -1, 0);
	return desc;
}

/*
 * Sets "miscounts" and "mistyped" of a resolved fragment that returns a
 * function's rows. An SQL function casts its outputs, and can return a row as
 * one of them.
 */
void
result_compare(const Reading *reading, Fragment *fragment)
{
	TupleDesc desc = declared_columns(reading->source->function);
	List *outputs = get_tlist_exprs(usage_outputs(fragment->query), false);
	bool is_exact = tokens_is(reading->tokens, fragment->first - 1, "query");
	int count = 0;

	if (desc == NULL || (!is_exact && list_length(outputs) == 1 &&
						 type_is_rowtype(exprType(linitial(outputs)))))
		return;
	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(desc, i);
		Node *output;

		if (column->attisdropped || ++count > list_length(outputs))
			continue;
		output = list_nth(outputs, count - 1);
		if (is_exact && (exprType(output) != column->atttypid ||
						 (column->atttypmod >= 0 &&
						  exprTypmod(output) != column->atttypmod)))
			fragment->mistyped = bms_add_member(fragment->mistyped, count);
	}
	fragment->miscounts = count != list_length(outputs);
}
