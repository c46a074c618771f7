/*
 * provenance.h
 *	  Which tables' columns an output of a query is taken from.
 */
#ifndef SCHEMAEVO_PROVENANCE_H
#define SCHEMAEVO_PROVENANCE_H

#include "nodes/parsenodes.h"

typedef enum SourceKind
{
	SOURCE_STORED, /* a row of the table */
	SOURCE_VARIABLE, /* a parameter of its row type, such as a trigger's OLD */
	SOURCE_COMPUTED /* any other value of its row type */
} SourceKind;

typedef struct Source
{
	SourceKind kind;
	Oid relid;
	AttrNumber attnum;
	bool is_retired;
	List *names; /* what the query calls it on its way; NIL for stars alone */
	int location; /* of a variable */
} Source;

/* A UNION or a VALUES list gives one output several origins. */
typedef struct Provenance
{
	List *sources;
	bool has_nulls;
	bool has_others; /* values that are no column's */
	bool is_compared; /* by a DISTINCT, UNION, INTERSECT or EXCEPT on its way */
} Provenance;

extern Provenance provenance_of(List *queries, List *targets, int index);
extern bool provenance_is_unasked(const Source *source);
extern const Source *provenance_stowaway(const Provenance *provenance);
extern Oid provenance_function_table(const RangeTblEntry *entry,
									 AttrNumber *attnum);

#endif /* SCHEMAEVO_PROVENANCE_H */
