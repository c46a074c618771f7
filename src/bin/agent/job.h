/*
 * job.h
 *	  One change and one consumer, as the database describes them.
 */
#ifndef AGENT_JOB_H
#define AGENT_JOB_H

#include "shared/pool.h"

/* From schemaevo.agent_brief(). What does not apply is NULL. */
typedef struct Job
{
	const char *id;
	const char *step;
	const char *branch;
	const char *title;

	/* Of an earlier attempt. */
	const char *commit;
	const char *diff;
	const char *body;
	const char *summary;
	const char *scratch; /* the folder with the command's receipt */

	const char *consumer;
	const char *owner;
	const char *repository;
	const char *path;
	const char *search_path;
	const char *produces; /* qualified and quoted */
	const char *product_schema;
	const char *product;

	const char *change_id;
	const char *latest_change_id;
	const char *proposal_id;
	const char *change_class;
	const char *statement;
	const char *role;
	const char *table_name; /* qualified and quoted */
	const char *schema;
	const char *table;
	const char *column;
	const char *new_name;
	const char *object;
	const char *intent;
	const char *seams;
	const char *change_json;
	const char *schema_diff_json;
	bool has_run;
	bool was_postponed; /* its repository failed the last attempt */
	bool table_name_reused; /* another table has the old name by now */
	bool column_name_reused; /* also if its replacement has the same name */

	/* For a new column. */
	const char *quoted_column;
	const char *older_columns_json;
	const char *addition_json; /* the effect of passing it on */
} Job;

extern bool job_load(const char *id, Job **job);
extern bool job_is_at(const Job *job, const char *step);
extern bool job_is_class(const Job *job, const char *change_class);
extern bool job_is_table_level(const Job *job);
extern const char *job_breaking_name(const Job *job);

extern bool job_record(const Job *job, const char *event, ...)
	__attribute__((sentinel));

#endif /* AGENT_JOB_H */
