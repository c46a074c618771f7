/*
 * privileges.h
 *	  What roles may do with relations, columns and schemas.
 */
#ifndef SCHEMAEVO_PRIVILEGES_H
#define SCHEMAEVO_PRIVILEGES_H

#include "utils/acl.h"

#include "catalog/table.h"

/* One privilege of a GRANT or REVOKE. */
typedef struct Privilege
{
	AclMode mode; /* SELECT, TRIGGER or USAGE; no other bears on reading */
	char *column; /* or NULL for the whole object */
} Privilege;

extern Acl *privileges_read(Oid classid, Oid oid, const char *column,
							Oid *owner);
extern Acl *privileges_read_committed(Oid classid, Oid oid, const char *column,
									  Oid *owner);
extern Oid privileges_find_role(const RoleSpec *spec);
extern List *privileges_named(const GrantStmt *stmt);
extern List *privileges_heirs(Oid role);
extern List *privileges_add_readers(List *roles, const Acl *acl);
extern List *privileges_readers(const Table *relation);
extern bool privileges_on_schema(Oid role, Oid namespace, AclMode mode);
extern bool privileges_on_relation(Oid role, const Table *relation,
								   const char *column, AclMode mode);
extern bool privileges_limit_rows(Oid role, const Table *table);

#endif /* SCHEMAEVO_PRIVILEGES_H */
