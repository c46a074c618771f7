/*
 * names.c
 *	  Tables by their stored names.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "fmgr.h"
#include "lib/stringinfo.h"
#include "nodes/value.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/varlena.h"

#include "util/names.h"

PG_FUNCTION_INFO_V1(schemaevo_name_of);

/*
 * A name, quoted only if SQL needs it. Stored names are compared as text, so
 * quote_all_identifiers does not apply.
 */
char *
names_quote(const char *name)
{
	bool saved = quote_all_identifiers;
	char *quoted;

	quote_all_identifiers = false;
	PG_TRY();
	{
		quoted = pstrdup(quote_identifier(name));
	}
	PG_FINALLY();
	{
		quote_all_identifiers = saved;
	}
	PG_END_TRY();
	return quoted;
}

/* A stored name, such as public."Order". */
char *
names_qualify(const char *schema, const char *name)
{
	return psprintf("%s.%s", names_quote(schema), names_quote(name));
}

/* A relation's stored name, or NULL if it does not exist. Takes no lock. */
char *
names_of_relation(Oid relid)
{
	char *name = get_rel_name(relid);
	char *schema = get_namespace_name(get_rel_namespace(relid));

	return name && schema ? names_qualify(schema, name) : NULL;
}

/* The relation with a stored name, or InvalidOid. Takes no lock. */
Oid
names_find_relation(const char *qualified)
{
	List *parts;
	Oid namespace;

	if (!SplitIdentifierString(pstrdup(qualified), '.', &parts) ||
		list_length(parts) != 2)
		return InvalidOid;
	namespace = get_namespace_oid(linitial(parts), true);
	return OidIsValid(namespace) ?
			   get_relname_relid(lsecond(parts), namespace) :
			   InvalidOid;
}

/* Whether a list of C strings has this one. */
bool
names_contain(List *names, const char *name)
{
	ListCell *cell;

	foreach(cell, names)
		if (strcmp(lfirst(cell), name) == 0)
			return true;
	return false;
}

/* The C strings of a list of String nodes. They are not copied. */
List *
names_from_nodes(List *nodes)
{
	List *names = NIL;
	ListCell *cell;

	foreach(cell, nodes)
		names = lappend(names, strVal(lfirst(cell)));
	return names;
}

/* A list of names, quoted and separated by commas. */
char *
names_join(List *names)
{
	StringInfoData joined;
	ListCell *cell;

	initStringInfo(&joined);
	foreach(cell, names)
		appendStringInfo(&joined, "%s%s", joined.len > 0 ? ", " : "",
						 names_quote(lfirst(cell)));
	return joined.data;
}

/* _name_of(relid) */
Datum
schemaevo_name_of(PG_FUNCTION_ARGS)
{
	char *name = names_of_relation(PG_GETARG_OID(0));

	if (name == NULL)
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(cstring_to_text(name));
}
