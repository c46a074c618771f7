/*
 * indexes.h
 *	  A table's indexes and what they are built on, read without locks.
 */
#ifndef SCHEMAEVO_INDEXES_H
#define SCHEMAEVO_INDEXES_H

#include "catalog/table.h"

typedef struct IndexColumn
{
	AttrNumber attnum; /* 0 for an expression */
	char *opclass; /* its name, or NULL for the default one */
	Oid collation; /* InvalidOid for the column's own */
} IndexColumn;

typedef struct IndexShape
{
	Oid table;
	Oid method;
	bool is_unique;
	bool nulls_not_distinct;
	bool is_exclusion;
	bool is_valid;
	List *columns; /* IndexColumns: the keys, and then those of INCLUDE */
	int key_count;
	bool is_plain; /* it has no expression and no predicate */
	Node *expressions; /* both of those, resolved, or NULL if not known */
} IndexShape;

extern List *index_list(const Table *table);
extern List *index_list_depending(List *indexes, Oid classid, Oid oid);
extern Oid index_owning_constraint(Oid index);
extern IndexShape *index_shape_on(const Table *table, List *keys,
								  List *included);
extern IndexShape *index_shape_of_statement(const Table *table,
											const IndexStmt *stmt);
extern IndexShape *index_read_shape(Oid index);
extern bool index_has_counterpart(const Table *partition,
								  const IndexShape *shape, bool of_constraint);

#endif /* SCHEMAEVO_INDEXES_H */
