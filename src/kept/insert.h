/*
 * insert.h
 *	  Inserts that meet a retired column, as their source or in their target.
 */
#ifndef SCHEMAEVO_INSERT_H
#define SCHEMAEVO_INSERT_H

#include "executor/execdesc.h"
#include "nodes/pathnodes.h"
#include "parser/parse_node.h"

/* An INSERT, or one INSERT action of a MERGE. */
typedef struct Insert
{
	List *queries; /* its own Query, and then those that it is nested in */
	const char *cte; /* the name of the WITH query that it is, or NULL */
	int action; /* its place among a MERGE's actions */
	Oid relid;
	List *targets; /* TargetEntries, whose resno is the column's number */
} Insert;

/* A quick test, which spares most queries the rest. */
static inline bool
insert_is_possible(const Query *query)
{
	return query->commandType == CMD_INSERT ||
		   query->commandType == CMD_MERGE || query->hasModifyingCTE;
}

/* position.c */
extern List *insert_list(List *queries);
extern void position_check(Query *query, const char *text, Node *raw);

/* position_stored.c */
extern void position_check_rule(Node *statement);
extern void position_check_function(Node *statement);

/* move.c */
extern void move_resolve_fields(ParseState *pstate, Query *query);
extern void move_mark(List *queries, const char *text);
extern bool move_claim(Oid type, Datum value);

/* move_readers.c */
extern bool move_may_carry(Oid source, AttrNumber from, Oid target,
						   AttrNumber to);

/* late.c */
extern void late_begin(void);
extern void late_note_loader(void);
extern void late_note_checked(const Query *query, const char *text);
extern void late_check(const QueryDesc *query);
extern void late_mark_moves(const PlannerInfo *root);

#endif /* SCHEMAEVO_INSERT_H */
