/*
 * statement.h
 *	  Where the statement that an event trigger fires for came from.
 */
#ifndef SCHEMAEVO_STATEMENT_H
#define SCHEMAEVO_STATEMENT_H

#include "nodes/parsenodes.h"

typedef struct StatementSource
{
	const char *string; /* with all that was sent along with it */
	int location;
	int length; /* 0 for the rest of the string */
	bool is_top_level;
} StatementSource;

extern StatementSource statement_locate(const Node *statement);
extern char *statement_text(const char *string, int location, int length);
extern char *statement_text_of_query(const char *string, int location,
									 int length);
extern Node *statement_inner_query(Node *raw);
extern Node *statement_reparse(const StatementSource *source);
extern bool statement_is_source_of(const Node *raw, const Node *statement);
extern bool statement_has_dump_settings(void);
extern bool statement_is_from_restore(void);

#endif /* SCHEMAEVO_STATEMENT_H */
