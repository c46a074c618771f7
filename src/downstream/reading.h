/*
 * reading.h
 *	  A script or a function's body, cut into pieces and resolved by the parser.
 */
#ifndef SCHEMAEVO_READING_H
#define SCHEMAEVO_READING_H

#include "nodes/parsenodes.h"
#include "parser/parse_node.h"
#include "utils/jsonb.h"

#include "util/tokens.h"

/* Some SQL text, and all that its names depend on. */
typedef struct Source
{
	const char *text;
	const char *search_path;
	Oid function; /* whose body it is, if any */
	Oid trigger_table; /* the type of NEW and OLD */
	const char *old_table; /* that trigger's transition tables, or NULL */
	const char *new_table;
	List *tables; /* a script's statements without these names are skipped */
	bool read_locks_only; /* leave statements that write unresolved */
	bool guess_only; /* leave all of them, since a lock is in the way */
	bool check_literals; /* as far as that takes no function call */
} Source;

/* An argument of the function, or a variable that it declares. */
typedef struct Variable
{
	const char *name;
	int number;
	Oid type; /* InvalidOid while unknown */
	List *fills; /* for a record, the Pieces so far that store rows in it */
} Variable;

/* A column reference, as the parser resolved it. */
typedef struct Reference
{
	int token; /* its last */
	Oid relid; /* if the name is that of a table's column, not an alias */
	AttrNumber attnum;
	const char *qualifier;
} Reference;

/* Who sees the names of a piece's output columns. */
typedef enum Audience
{
	AUDIENCE_NONE, /* they are taken by position */
	AUDIENCE_BODY, /* later pieces do, through a record */
	AUDIENCE_CLIENT
} Audience;

/* A block, the body of a loop, or one arm of a condition or of EXCEPTION. */
typedef struct Arm
{
	struct Arm *outer;
} Arm;

/* A statement, or an expression or a type made into one. */
typedef struct Piece
{
	int first; /* its tokens */
	int limit;
	char *sql;
	int shift; /* added to a location in sql, gives one in the source */
	Audience audience;
	Arm *arm; /* that it is in, or NULL */
	Variable *declares; /* takes its type from this piece */
	Variable *fills; /* takes its fields from this piece */
	int num_visible; /* how many variables were declared before it */
	bool returns_rows; /* they are the function's result */
	bool skipped;

	Node *raw; /* NULL after a syntax error, or if it is no query */
	Query *query; /* NULL if it did not resolve */
	ErrorData *error; /* NULL if it resolved, or is no query */
	int error_at; /* a byte of the source, or -1 */
	bool inserts_by_position;
	bool miscounts; /* it has more or fewer outputs than it must return */
	List *references;
	List *stars; /* the locations in sql of each "*" */
	const char *creates; /* the table or view that takes its rows, if any */
	Bitmapset *mistyped; /* the outputs that RETURN QUERY would refuse */
} Piece;

typedef enum Precedence
{
	PRECEDENCE_COLUMN,
	PRECEDENCE_VARIABLE,
	PRECEDENCE_NEITHER
} Precedence;

typedef struct Reading
{
	const Source *source;
	Tokens *tokens; /* NULL if the text can't be scanned, or isn't SQL */
	ErrorData *error; /* the scanner's */
	List *pieces;
	List *variables;
	List *arguments; /* the Variables that $1, $2 and so on stand for */
	Arm *arm; /* for the next piece */
	const char *function_name;
	Precedence precedence;
	bool dynamic; /* it has an EXECUTE */
	bool timed_out; /* waiting for a lock */
} Reading;

/* reading.c */
extern Source *reading_source(const char *text, Jsonb *context);
extern Reading *reading_make(const Source *source, Jsonb *renames);
extern Piece *reading_add_piece(Reading *reading, int first, int limit,
								const char *prefix);
extern List *reading_name_at_error(const Reading *reading, const Piece *piece);

/* plpgsql.c */
extern void plpgsql_cut(Reading *reading);

/* result.c */
extern void result_compare(const Reading *reading, Piece *piece);

/* variables.c */
extern void variables_of_function(Reading *reading, bool is_plpgsql);
extern Variable *variables_add(Reading *reading, const char *name, Oid type);
extern Variable *variables_find(const Reading *reading, int num_visible,
								const char *name);
extern Node *variables_resolve(const Reading *reading, const Piece *piece,
							   ParseState *pstate, ColumnRef *ref);
extern Node *variables_param(const Variable *variable, int location);

#endif /* SCHEMAEVO_READING_H */
