/*
 * refill.h
 *	  Finding the rows of an entry's values, and reading the values.
 */
#ifndef SCHEMAEVO_REFILL_H
#define SCHEMAEVO_REFILL_H

#include "access/htup.h"

#include "catalog/table.h"
#include "kept/form.h"
#include "kept/match.h"

/* What it takes to read an entry's old values as a type. */
typedef struct Reading
{
	int64 kept_id;
	Oid type;
	ValueForm *form;
	bool has_binary; /* the binary forms are good here */
	bool is_in_doubt; /* the type may be another that has taken its name */
} Reading;

extern List *refill_tables(Oid root);
extern Matches *refill_match(HeapTupleHeader entry, const Table *table,
							 char *column, bool trusts_keys);
extern Reading refill_reading(HeapTupleHeader entry, TypeRef type,
							  bool is_in_doubt);
extern Datum refill_read_value(const Reading *reading, Field text,
							   Field binary);

#endif /* SCHEMAEVO_REFILL_H */
