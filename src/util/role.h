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

extern void role_enter_internal(void);
extern void role_enter(Oid role, const char *settings);
extern void role_lift_forced_security(void);
extern void role_leave(void);
extern bool role_is_internal(void);
extern Oid role_caller(void);
extern char *role_caller_name(void);
extern char *role_settings(void);
extern void role_run_ungated(Oid role, const char *sql,
							 const char *search_path);
extern bool role_is_ungated(const Node *statement);
extern void role_enter_elevated(const char *search_path);
extern bool role_is_elevated(void);

#endif /* SCHEMAEVO_ROLE_H */
