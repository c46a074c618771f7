/*
 * role.h
 *	  The one place where the extension changes whose rights code runs with.
 *
 * Every role_enter_* is paired with role_leave(). After an error, the abort of
 * the (sub)transaction undoes the switch.
 */
#ifndef SCHEMAEVO_ROLE_H
#define SCHEMAEVO_ROLE_H

#include "executor/spi.h"

/*
 * Become a superuser, with search_path = pg_catalog and canonical output
 * formats. DDL is not gated. Never evaluate a user's expression here, and
 * never plan a query over a user's table: planning folds index expressions.
 */
extern void role_enter_internal(void);

/*
 * Become the role in a security-restricted operation and a settings level of
 * its own. "settings" is what role_settings() returned to the author of stored
 * SQL; NULL gives the internal settings. DDL is gated as the role's own.
 */
extern void role_enter(Oid role, const char *settings);

extern void role_leave(void);

extern bool role_is_internal(void);

/* The current user, or when internal, the one it is working for. */
extern Oid role_caller(void);
extern char *role_caller_name(void);
extern bool role_is_admin(Oid role);

/* The settings that decide what SQL means, as a JSON object. */
extern char *role_settings(void);

/*
 * Run one statement of the extension's own making as the role. The gate lets
 * that statement by, but not DDL in any function that it calls. The search
 * path may be NULL.
 */
extern void role_run_ungated(Oid role, const char *sql,
							 const char *search_path);

/* Whether that statement, or with NULL any of our own work, is running. */
extern bool role_is_ungated(const Node *statement);

extern void role_enter_elevated(const char *search_path);
extern bool role_is_elevated(void);

#endif /* SCHEMAEVO_ROLE_H */
