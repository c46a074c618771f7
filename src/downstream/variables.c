/*
 * variables.c
 *	  A function's arguments and variables, as the parser should see them.
 */
#include "postgres.h"

#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "funcapi.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_func.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "downstream/reading.h"
#include "downstream/usage.h"

static const struct
{
	const char *name;
	Oid type;
} trigger_variables[] = {
	{"tg_name", NAMEOID},		{"tg_when", TEXTOID},
	{"tg_level", TEXTOID},		{"tg_op", TEXTOID},
	{"tg_relid", OIDOID},		{"tg_relname", NAMEOID},
	{"tg_table_name", NAMEOID}, {"tg_table_schema", NAMEOID},
	{"tg_nargs", INT4OID},		{"tg_argv", TEXTARRAYOID},
};

/*
 * Declares a variable for the fragments that are added from now on. The type
 * may be InvalidOid.
 */
Variable *
variables_add(Reading *reading, const char *name, Oid type)
{
	Variable *variable = palloc0(sizeof(Variable));

	variable->name = name;
	variable->number = list_length(reading->variables) + 1;
	variable->type = IsPolymorphicType(type) ? InvalidOid : type;
	reading->variables = lappend(reading->variables, variable);
	return variable;
}

/*
 * Returns the variable of that name among the first "num_visible", or NULL. The
 * latest declaration wins. The end of its block is not tracked.
 */
Variable *
variables_find(const Reading *reading, int num_visible, const char *name)
{
	Assert(num_visible <= list_length(reading->variables));
	for (int i = num_visible - 1; i >= 0; i--)
	{
		Variable *variable = list_nth(reading->variables, i);

		if (strcmp(variable->name, name) == 0)
			return variable;
	}
	return NULL;
}

/* Declares the function's arguments, and the variables that PL/pgSQL adds. */
void
variables_of_function(Reading *reading, bool is_plpgsql)
{
	const Source *source = reading->source;
	HeapTuple tuple =
		SearchSysCache1(PROCOID, ObjectIdGetDatum(source->function));
	Oid *types;
	char **names;
	char *modes;
	int count;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for function %u", source->function);
	count = get_func_arg_info(tuple, &types, &names, &modes);
	ReleaseSysCache(tuple);
	reading->function_name = get_func_name(source->function);

	for (int i = 0; i < count; i++)
		if (is_plpgsql || modes == NULL ||
			(modes[i] != PROARGMODE_OUT && modes[i] != PROARGMODE_TABLE))
			reading->arguments = lappend(
				reading->arguments,
				variables_add(reading, names ? names[i] : "", types[i]));
	if (!is_plpgsql)
		return;

	reading->precedence = PRECEDENCE_NEITHER;
	variables_add(reading, "found", BOOLOID);
	variables_add(reading, "sqlstate", TEXTOID);
	variables_add(reading, "sqlerrm", TEXTOID);
	if (get_func_rettype(source->function) != TRIGGEROID)
		return;
	variables_add(reading, "new", get_rel_type_id(source->trigger_table));
	variables_add(reading, "old", get_rel_type_id(source->trigger_table));
	for (size_t i = 0; i < lengthof(trigger_variables); i++)
		variables_add(reading, trigger_variables[i].name,
					  trigger_variables[i].type);
}

static Node *
make_param(int id, Oid type, int location)
{
	Param *param = makeNode(Param);

	param->paramkind = PARAM_EXTERN;
	param->paramid = id;
	param->paramtype = type;
	param->paramtypmod = -1;
	param->paramcollid = get_typcollation(type);
	param->location = location;
	return (Node *) param;
}

/*
 * Returns the node that stands for a variable in a query. One of unknown type
 * is an untyped NULL, which fits most places.
 */
Node *
variables_param(const Variable *variable, int location)
{
	if (!OidIsValid(variable->type))
		return (Node *) makeConst(UNKNOWNOID, -1, InvalidOid, -2, (Datum) 0,
								  true, false);
	return make_param(variable->number, variable->type, location);
}

static TargetEntry *
find_field(const Fragment *fill, const char *name)
{
	List *fields = fill->query ? usage_outputs(fill->query) : NIL;
	ListCell *cell;

	foreach(cell, fields)
	{
		TargetEntry *entry = lfirst(cell);

		if (!entry->resjunk && strcmp(entry->resname, name) == 0)
			return entry;
	}
	return NULL;
}

static bool
is_within(const Branch *branch, const Branch *outer)
{
	while (branch != outer && branch != NULL)
		branch = branch->outer;
	return branch == outer;
}

/*
 * NULL unless each query that may have filled the record has the field: back
 * to the last one that is sure to have run before the reader.
 */
static Node *
select_record_field(const Variable *variable, const Fragment *reader,
					const char *name, int location)
{
	TargetEntry *entry = NULL;

	for (int i = list_length(variable->fills) - 1; i >= 0; i--)
	{
		Fragment *fill = list_nth(variable->fills, i);

		entry = find_field(fill, name);
		if (entry == NULL || is_within(reader->branch, fill->branch))
			break;
	}
	if (entry == NULL)
		return NULL;
	return make_param(variable->number * MaxTupleAttributeNumber + entry->resno,
					  exprType((Node *) entry->expr), location);
}

static Node *
select_field(ParseState *pstate, const Fragment *fragment,
			 const Variable *variable, String *field, int location)
{
	Node *selected;

	if (variable->type != RECORDOID)
	{
		if (!OidIsValid(variable->type) || !type_is_rowtype(variable->type))
			return NULL;
		selected =
			ParseFuncOrColumn(pstate, list_make1(field),
							  list_make1(variables_param(variable, location)),
							  pstate->p_last_srf, NULL, false, location);
	}
	else
		selected =
			select_record_field(variable, fragment, strVal(field), location);

	if (selected == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("record \"%s\" has no known field \"%s\"",
					   variable->name, strVal(field)),
				parser_errposition(pstate, location));
	return selected;
}

/*
 * Resolves a column reference as a variable, or as a field of one. Returns NULL
 * if the reference is to no variable.
 */
Node *
variables_resolve(const Reading *reading, const Fragment *fragment,
				  ParseState *pstate, ColumnRef *ref)
{
	List *names = ref->fields;
	Variable *variable;

	if (reading->function_name == NULL)
		return NULL;
	if (list_length(names) > 1 && IsA(lsecond(names), String) &&
		strcmp(strVal(linitial(names)), reading->function_name) == 0)
		names = list_copy_tail(names, 1);

	variable =
		variables_find(reading, fragment->num_visible, strVal(linitial(names)));
	if (variable == NULL || list_length(names) > 2)
		return NULL;
	if (list_length(names) == 1)
		return variables_param(variable, ref->location);
	if (IsA(lsecond(names), String))
		return select_field(pstate, fragment, variable, lsecond(names),
							ref->location);
	return variable->type == RECORDOID ?
			   NULL :
			   variables_param(variable, ref->location);
}
