/*
 * properties.h
 *	  Edits the YAML that declares a dbt source, to fit a change to its table.
 */
#ifndef AGENT_PROPERTIES_H
#define AGENT_PROPERTIES_H

#include "dbt.h"

extern bool properties_find_edits(const DbtProject *project, File *file);

#endif /* AGENT_PROPERTIES_H */
