/*
 * dbt.h
 *	  What a dbt project's ref(), source() and macros mean for a change.
 */
#ifndef AGENT_DBT_H
#define AGENT_DBT_H

#include "rule.h"
#include "template.h"
#include "yaml.h"

typedef struct DbtProject
{
	const Job *job;
	const char *root; /* empty, or ends with a slash */
	bool has_config; /* a dbt_project.yml, rather than loose models */
	Vector files;
	Vector sources; /* DbtSources */
	Vector models; /* the YamlNodes that have their properties */
	Vector macros; /* the code of each */
	Vector risky_macros; /* those that may use job_breaking_name() */
} DbtProject;

/* A table declared under "sources". */
typedef struct DbtSource
{
	const char *source_name;
	const char *name;
	const char *schema; /* NULL where Jinja decides */
	const char *identifier;
	const File *file;
	const YamlNode *node;
} DbtSource;

extern DbtProject *dbt_project(const Job *job, const char *root,
							   bool has_config, const Vector *files);
extern bool dbt_looks_like_model(const char *text);
extern const char *dbt_model_name(const File *file);
extern bool dbt_source_is_changed_table(const DbtProject *project,
										const DbtSource *source, bool *unsure);
extern bool dbt_resolve(const DbtProject *project, File *file,
						Template *template);

#endif /* AGENT_DBT_H */
