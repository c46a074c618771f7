/*
 * capture.h
 *	  Turning a statement's parse tree into changes. No side effects.
 */
#ifndef SCHEMAEVO_CAPTURE_H
#define SCHEMAEVO_CAPTURE_H

#include "storage/lockdefs.h"

#include "catalog/cascade.h"
#include "catalog/table.h"
#include "change/change.h"
#include "change/earlier.h"
#include "change/footprint.h"

typedef struct Capture
{
	Node *statement;
	Oid role; /* whose rights count */
	const Earlier *earlier; /* what its transaction has added and dropped */

	List *changes;
	Footprint footprint; /* from long_lock_judge() */

	/* Why the server itself will refuse the statement, if it will. */
	int failure_code;
	char *failure;
	List *blockers; /* ObjectAddresses of the dependents that are in its way */

	Table *table; /* the one that an ALTER or a rename names */
	RangeVar *table_name; /* where the statement names it */
	LOCKMODE lockmode; /* what the statement takes on the tables it reaches */
	Cascade *cascade; /* all that it drops */
	List *roots; /* for a DROP, the address of each name, or NULL */
	List *retyped; /* the OIDs of tables in which a column's type is set */
	List *views; /* the OIDs of views that stand in a widening's way */
	List *kept_in_way; /* TableColumns that store a composite it alters */
	List *empty_copies; /* NamedColumns that it shares, and that show nothing */
	bool drops_extension; /* schemaevo itself is among what it drops */

	/* That the statement applied, if it is refused only after it has ended. */
	const char *message_id;
} Capture;

extern bool capture_applies(const Node *statement);
extern bool capture_recurses(const AlterTableStmt *stmt);
extern bool capture_has_subcommand(const AlterTableStmt *stmt,
								   AlterTableType subtype, const char *name);
extern Capture *capture_statement(Node *statement, Oid role,
								  const Earlier *earlier);
extern Capture *capture_catching(Node *statement, Oid role,
								 const Earlier *earlier);
extern bool capture_ignores_subcommand(AlterTableType subtype);
extern void capture_split_renames(Capture *capture);

/* The rest is for the capture_*.c files. */
extern void capture_fail(Capture *capture, int code, const char *format, ...)
	pg_attribute_printf(3, 4);
extern Table *capture_table(Capture *capture, RangeVar *name, bool missing_ok);
extern bool capture_owns(Capture *capture, const Table *table);
extern Column *capture_column(Capture *capture, const Table *table,
							  const char *name);
extern Change *capture_add(Capture *capture, ChangeClass cls,
						   ChangeOperation operation, List *reached,
						   const char *column);
extern Change *capture_find(const Capture *capture, ChangeOperation operation,
							const Table *table, const char *column);
extern void capture_stored_uses(Capture *capture, Oid type, ChangeClass cls,
								ChangeOperation operation, const char *object,
								const char *new_name);

extern void capture_alter_table(Capture *capture, Node *statement);
extern Change *capture_classify_column(Table *table, const ColumnDef *def);
extern void capture_add_column(Capture *capture, List *reached,
							   AlterTableCmd *cmd);
extern void capture_add_constraint(Capture *capture, List *reached,
								   Constraint *constraint, const char *column);
extern void capture_replacements(Capture *capture, Table *table);
extern void capture_retype(Capture *capture, List *reached, AlterTableCmd *cmd);
extern void capture_drop(Capture *capture, Node *statement);
extern void capture_drop_owned(Capture *capture, Node *statement);
extern void capture_drop_roots(Capture *capture, List *roots,
							   DropBehavior behavior);
extern void capture_drop_key(Capture *capture, Table *table);
extern void capture_losses(Capture *capture);
extern void capture_rename(Capture *capture, Node *statement);
extern void capture_set_schema(Capture *capture, Node *statement);
extern void capture_alter_enum(Capture *capture, Node *statement);
extern void capture_join_extension(Capture *capture, Node *statement);
extern void capture_grant(Capture *capture, Node *statement);
extern void capture_view(Capture *capture, Node *statement);
extern void capture_create_schema(Capture *capture, Node *statement);
extern void capture_owner(Capture *capture, Node *statement);
extern void capture_publication(Capture *capture, Node *statement);
extern void capture_table_owner(Capture *capture, const Table *table,
								RoleSpec *spec);
extern void capture_set_logged(Capture *capture, Table *table);
extern void capture_move(Capture *capture, Table *relation, const char *schema);

#endif /* SCHEMAEVO_CAPTURE_H */
