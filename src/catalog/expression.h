/*
 * expression.h
 *	  Expressions and column definitions as they are written in SQL.
 */
#ifndef SCHEMAEVO_EXPRESSION_H
#define SCHEMAEVO_EXPRESSION_H

#include "catalog/types.h"

extern TypeRef definition_type(const ColumnDef *def, bool *is_serial);
extern Oid definition_collation(const ColumnDef *def, Oid type);
extern bool domain_is_validated_by(const AlterDomainStmt *stmt);
extern char *expression_hash(const char *string);
extern char *expression_digest(Node *expression);
extern bool expression_is_null(Node *raw);
extern bool expression_names_volatile(Node *raw);
extern Node *expression_parse(const char *sql);
extern char *expression_deparse(Node *expression, const char *alias, Oid relid);

#endif /* SCHEMAEVO_EXPRESSION_H */
