/*
 * settings.h
 *	  Follows a script's changes to the settings that verdicts depend on.
 */
#ifndef SCHEMAEVO_SETTINGS_H
#define SCHEMAEVO_SETTINGS_H

#include "nodes/nodes.h"

typedef struct ScriptSettings ScriptSettings;

/* The settings really change, until settings_end() or an abort. */
extern ScriptSettings *settings_begin(void);
extern void settings_follow(ScriptSettings *settings, Node *statement);
extern void settings_end(ScriptSettings *settings);

#endif /* SCHEMAEVO_SETTINGS_H */
