/*
 * scope.h
 *	  The patterns that say which tables a rule or an admin is for.
 */
#ifndef SCHEMAEVO_SCOPE_H
#define SCHEMAEVO_SCOPE_H

/*
 * A scope and a table's name are both matched as "schema", SCOPE_DOT, "table".
 * Each element is a byte of the name or one of these two, which no byte is.
 */
#define SCOPE_DOT 256
#define SCOPE_STAR 257

typedef struct Scope
{
	int length;
	int prefix; /* elements before the first star */
	int literals; /* characters that are not stars */
	uint16 elements[FLEXIBLE_ARRAY_MEMBER];
} Scope;

extern Scope *scope_try_parse(const char *text);
extern Scope *scope_parse(const char *text);
extern Scope *scope_of_table(const char *schema, const char *table);

extern bool scope_matches(const Scope *pattern, const Scope *table);
extern bool scope_is_exact(const Scope *scope);
extern int scope_rank(const Scope *scope);
extern bool scope_is_schema_wide(const Scope *scope);

#endif /* SCHEMAEVO_SCOPE_H */
