/*
 * table_keys.c
 *	  What capture knows of a table's constraints, key and replica identity.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_class.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_index.h"
#include "nodes/makefuncs.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "util/names.h"
#include "explain/sketch.h"
#include "catalog/table.h"

TableConstraint *
table_constraint(const Table *table, const char *name)
{
	SketchTable *sketched = sketch_table(table->relid);
	TableConstraint *constraint;
	Form_pg_constraint form;
	HeapTuple tuple;

	if (sketched != NULL)
	{
		SketchConstraint *found = sketch_constraint(sketched, name);

		return found ? &found->constraint : NULL;
	}

	tuple =
		SearchSysCache1(CONSTROID, ObjectIdGetDatum(get_relation_constraint_oid(
									   table->relid, name, true)));
	if (!HeapTupleIsValid(tuple))
		return NULL;
	form = (Form_pg_constraint) GETSTRUCT(tuple);
	constraint = palloc(sizeof(TableConstraint));
	*constraint =
		(TableConstraint){form->oid, form->contype, form->coninhcount > 0};
	ReleaseSysCache(tuple);
	return constraint;
}

Oid
table_of_constraint(Oid constraint)
{
	return GetSysCacheOid1(CONSTROID, Anum_pg_constraint_conrelid,
						   ObjectIdGetDatum(constraint));
}

/* An expression in an index has no name. */
static List *
column_names(Oid relid, const int16 *attnums, int count)
{
	List *names = NIL;

	for (int i = 0; i < count; i++)
	{
		char *name = get_attname(relid, attnums[i], true);

		if (name != NULL)
			names = lappend(names, name);
	}
	return names;
}

List *
table_constraint_columns(Oid constraint)
{
	HeapTuple tuple = SearchSysCache1(CONSTROID, ObjectIdGetDatum(constraint));
	List *names = NIL;
	Datum attnums;
	bool isnull;

	if (!HeapTupleIsValid(tuple))
		return NIL;
	attnums =
		SysCacheGetAttr(CONSTROID, tuple, Anum_pg_constraint_conkey, &isnull);
	if (!isnull)
	{
		ArrayType *array = DatumGetArrayTypeP(attnums);

		names = column_names(((Form_pg_constraint) GETSTRUCT(tuple))->conrelid,
							 (int16 *) ARR_DATA_PTR(array),
							 ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array)));
	}
	ReleaseSysCache(tuple);
	return names;
}

List *
table_key(const Table *table, char **constraint)
{
	SketchTable *sketched = sketch_table(table->relid);
	Oid oid = InvalidOid;

	if (sketched != NULL)
	{
		SketchConstraint *key = sketch_key(sketched);

		if (constraint != NULL)
			*constraint = key ? key->name : NULL;
		return key ? list_copy(key->columns) : NIL;
	}

	(void) get_primary_key_attnos(table->relid, true, &oid);
	if (constraint != NULL)
		*constraint = get_constraint_name(oid);
	return table_constraint_columns(oid);
}

List *
table_index_columns(const Table *table, const char *index)
{
	Oid oid =
		sketch_is_open() ?
			sketch_find_table(makeRangeVar(table->schema, pstrdup(index), -1)) :
			get_relname_relid(index, table->namespace);
	HeapTuple tuple = SearchSysCache1(INDEXRELID, ObjectIdGetDatum(oid));
	Form_pg_index form;
	List *names;

	/* A sketched index has its columns as a key. */
	if (!HeapTupleIsValid(tuple))
		return sketch_table(oid) ? table_key(table_get(oid), NULL) : NIL;
	form = (Form_pg_index) GETSTRUCT(tuple);
	names =
		column_names(form->indrelid, form->indkey.values, form->indnkeyatts);
	ReleaseSysCache(tuple);
	return names;
}

char *
table_identity_sql(char kind, const char *index)
{
	if (kind == REPLICA_IDENTITY_INDEX && index != NULL)
		return psprintf("USING INDEX %s", names_quote(index));
	if (kind == REPLICA_IDENTITY_DEFAULT)
		return "DEFAULT";
	return kind == REPLICA_IDENTITY_FULL ? "FULL" : "NOTHING";
}

char *
table_replica_identity(const Table *table)
{
	SketchTable *sketched = sketch_table(table->relid);
	Relation rel;
	char *identity;

	if (sketched != NULL)
		return sketched->replica_identity;
	rel = RelationIdGetRelation(table->relid);
	if (!RelationIsValid(rel))
		return "DEFAULT";
	identity = table_identity_sql(rel->rd_rel->relreplident,
								  get_rel_name(RelationGetReplicaIndex(rel)));
	RelationClose(rel);
	return identity;
}
