/*
 * rights.h
 *	  Who is an admin, of which tables, and who is a viewer.
 */
#ifndef SCHEMAEVO_RIGHTS_H
#define SCHEMAEVO_RIGHTS_H

extern bool rights_is_admin(Oid role);
extern bool rights_is_any_admin(Oid role);
extern bool rights_cover(Oid role, const char *scope);
extern bool rights_may_ask(Oid role);

#endif /* SCHEMAEVO_RIGHTS_H */
