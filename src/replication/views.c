/*
 * views.c
 *	  Compares a target's views with its source's, and takes down those, and
 *	  other objects, that are in the way of a change.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "parser/analyze.h"
#include "parser/parser.h"
#include "replication/logicalworker.h"
#include "utils/acl.h"
#include "utils/array.h"
#include "utils/fmgrprotos.h"
#include "utils/memutils.h"
#include "utils/ruleutils.h"

#include "util/calls.h"
#include "util/role.h"
#include "util/xact.h"
#include "rebuild/definitions.h"
#include "rebuild/views.h"
#include "kept/kept.h"
#include "replication/replication.h"

PG_FUNCTION_INFO_V1(schemaevo_cascade_of);
PG_FUNCTION_INFO_V1(schemaevo_drop_cascade);
PG_FUNCTION_INFO_V1(schemaevo_reword_query);
PG_FUNCTION_INFO_V1(schemaevo_open_handovers);
PG_FUNCTION_INFO_V1(schemaevo_set_open_handovers);

/* Each value that _set_open_handovers() has had in this transaction. */
static XactStack open_handovers;

static Oid
oid_field(Datum row, const char *name)
{
	bool isnull;
	Datum value =
		GetAttributeByName(DatumGetHeapTupleHeader(row), name, &isnull);

	return isnull ? InvalidOid : DatumGetObjectId(value);
}

/* The cascade of an array of schemaevo._object, less those that have gone. */
static Cascade *
cascade_of(ArrayType *objects)
{
	ArrayIterator each = array_create_iterator(objects, 0, NULL);
	List *roots = NIL;
	Datum row;
	bool isnull;

	while (array_iterate(each, &row, &isnull))
	{
		ObjectAddress *root;

		if (isnull)
			continue;
		root = cascade_address(oid_field(row, "classid"),
							   oid_field(row, "objid"), 0);
		/* One may have been dropped while we waited for a lock. */
		if (getObjectDescription(root, true) != NULL)
			roots = lappend(roots, root);
	}
	return cascade_from(roots);
}

static Datum
jsonb_datum(const char *json)
{
	return DirectFunctionCall1(jsonb_in, CStringGetDatum(json));
}

/* _cascade_of(roots, locks) lists them and all that is built on them. */
Datum
schemaevo_cascade_of(PG_FUNCTION_ARGS)
{
	Cascade *cascade;

	calls_require_superuser();
	do
		cascade = cascade_of(PG_GETARG_ARRAYTYPE_P(0));
	while (PG_GETARG_BOOL(1) && definitions_lock(cascade));
	return jsonb_datum(order_objects(cascade));
}

/*
 * _drop_cascade(roots) drops what _cascade_of() has listed and locked, and
 * returns the steps that make it again. The caller has seen that no table is
 * among that. Kept columns that store a dropped view's rows become text.
 */
Datum
schemaevo_drop_cascade(PG_FUNCTION_ARGS)
{
	Cascade *cascade;

	calls_require_superuser();
	cascade = cascade_of(PG_GETARG_ARRAYTYPE_P(0));
	clear_columns(cascade->kept);
	return jsonb_datum(views_take_down(cascade));
}

/*
 * _reword_query(role, sql): the query as this server writes it, or NULL if the
 * text is not one SELECT. It is analyzed, but neither planned nor run.
 */
Datum
schemaevo_reword_query(PG_FUNCTION_ARGS)
{
	char *sql = TEXT_ARGUMENT(1);
	char *reworded = NULL;
	List *parsed;
	Query *query;

	calls_require_superuser();
	parsed = raw_parser(sql, RAW_PARSE_DEFAULT);
	if (list_length(parsed) != 1 ||
		!IsA(linitial_node(RawStmt, parsed)->stmt, SelectStmt))
		PG_RETURN_NULL();

	/* Reading a literal can run the checks of a domain. */
	role_enter(get_role_oid(NameStr(*PG_GETARG_NAME(0)), false), NULL);
	query = parse_analyze_fixedparams(linitial_node(RawStmt, parsed), sql, NULL,
									  0, NULL);
	if (query->commandType == CMD_SELECT)
		reworded = pg_get_querydef(query, false);
	role_leave();

	if (reworded == NULL)
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(cstring_to_text(reworded));
}

/*
 * _open_handovers() returns a JSON array of the handovers whose readers are
 * still down. It is NULL outside an apply worker, where none may stay open.
 */
Datum
schemaevo_open_handovers(PG_FUNCTION_ARGS)
{
	const char *handovers = xact_top(&open_handovers);

	calls_require_superuser();
	if (!IsLogicalWorker())
		PG_RETURN_NULL();
	return jsonb_datum(handovers ? handovers : "[]");
}

/* _set_open_handovers(text) replaces that array. A rollback undoes this. */
Datum
schemaevo_set_open_handovers(PG_FUNCTION_ARGS)
{
	calls_require_superuser();
	xact_push(&open_handovers,
			  MemoryContextStrdup(CurTransactionContext, TEXT_ARGUMENT(0)));
	PG_RETURN_VOID();
}
