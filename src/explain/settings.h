/*
 * settings.h
 *	  Applies a script's changes to the settings that verdicts depend on.
 */
#ifndef SCHEMAEVO_EXPLAIN_SETTINGS_H
#define SCHEMAEVO_EXPLAIN_SETTINGS_H

#include "nodes/parsenodes.h"

extern void settings_begin(void);
extern void settings_apply_call(const FuncCall *call, const Node *query);
extern bool settings_matter(const char *name);
extern void settings_check_roles(void);
extern const char *settings_after_commit(const char *name);
extern void settings_commit(void);
extern void settings_end(void);

#endif /* SCHEMAEVO_EXPLAIN_SETTINGS_H */
