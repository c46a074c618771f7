/*
 * job.c
 *	  One change and one consumer, as the database describes them.
 */
#include "postgres_fe.h"

#include "common/logging.h"

#include "shared/db.h"
#include "shared/encoding.h"
#include "job.h"
#include "options.h"

/* The columns of jsonb_each_text(). */
enum
{
	MEMBER_KEY,
	MEMBER_VALUE
};

static const char *
field(const Rows *rows, const char *key)
{
	for (int row = 0; row < rows->count; row++)
		if (strcmp(db_value(rows, row, MEMBER_KEY), key) == 0)
			return db_value(rows, row, MEMBER_VALUE);
	return NULL;
}

/*
 * Reads a job from the database into *job, which is NULL if the job has nothing
 * left to do. On failure returns false, and db_error() says why.
 */
bool
job_load(const char *id, Job **job)
{
	Rows *rows = db_query(
		"SELECT * FROM jsonb_each_text(schemaevo.agent_brief($1))", id, NULL);

	*job = NULL;
	if (rows == NULL || rows->count == 0)
		return rows != NULL;
	*job = pool_new(Job);
	**job = (Job){
		.id = id,
		.step = field(rows, "step"),
		.branch = field(rows, "branch"),
		.title = field(rows, "title"),
		.commit = field(rows, "commit"),
		.diff = field(rows, "diff"),
		.body = field(rows, "body"),
		.summary = field(rows, "summary"),
		.scratch = field(rows, "scratch"),
		.consumer = field(rows, "consumer"),
		.owner = field(rows, "owner"),
		.repository = field(rows, "repository"),
		.path = field(rows, "path"),
		.search_path = field(rows, "search_path"),
		.produces = field(rows, "produces"),
		.product_schema = field(rows, "product_schema"),
		.product = field(rows, "product"),
		.change_id = field(rows, "change_id"),
		.latest_change_id = field(rows, "latest_change_id"),
		.proposal_id = field(rows, "proposal_id"),
		.change_class = field(rows, "class"),
		.statement = field(rows, "statement"),
		.role = field(rows, "role"),
		.table_name = field(rows, "table_name"),
		.schema = field(rows, "schema"),
		.table = field(rows, "table"),
		.column = field(rows, "column"),
		.new_name = field(rows, "new_name"),
		.object = field(rows, "object"),
		.intent = field(rows, "intent"),
		.seams = field(rows, "seams"),
		.change_json = field(rows, "change"),
		.schema_diff_json = field(rows, "schema_diff"),
		.has_run = db_is_true(field(rows, "has_run")),
		.was_postponed = db_is_true(field(rows, "was_put_off")),
		.table_name_reused = db_is_true(field(rows, "table_is_back")),
		.column_name_reused = db_is_true(field(rows, "column_is_back")),
		.quoted_column = field(rows, "quoted_column"),
		.older_columns_json = field(rows, "older_columns"),
		.addition_json = field(rows, "addition"),
	};
	return true;
}

/*
 * Whether the job was at that step when it was loaded: "waiting", "pushing",
 * "opening" or "open".
 */
bool
job_is_at(const Job *job, const char *step)
{
	return strcmp(job->step, step) == 0;
}

/* Whether the job's change has that class, such as "rename_column". */
bool
job_is_class(const Job *job, const char *change_class)
{
	return strcmp(job->change_class, change_class) == 0;
}

/* Whether the change takes the table's name away, by a rename or a drop. */
bool
job_is_table_level(const Job *job)
{
	return job_is_class(job, "rename_table") ||
		   job_is_class(job, "drop_table") ||
		   job_is_class(job, "drop_partition");
}

/*
 * The name that text has to mention for the change to break it: the table's,
 * the column's or an enum label. This is searched for in text that can't be
 * resolved. NULL if the change breaks nothing that worked before.
 */
const char *
job_breaking_name(const Job *job)
{
	if (job_is_table_level(job))
		return job->table;
	if (job_is_class(job, "rename_value"))
		return job->object;
	if (job_is_class(job, "rename_column") ||
		job_is_class(job, "replace_column") ||
		job_is_class(job, "drop_column") || job_is_class(job, "convert_type"))
		return job->column;
	return NULL;
}

/* For a database whose encoding lacks some character of a log or a diff. */
static char *
only_ascii(const char *text)
{
	StringInfo ascii = pool_buffer();

	for (; *text != '\0'; text++)
		if (!IS_HIGHBIT_SET(*text))
			appendStringInfoChar(ascii, *text);
		else if ((*text & 0xC0) == 0xC0)
			appendStringInfoChar(ascii, '?');
	return ascii->data;
}

/*
 * Reports an event of the job to schemaevo.agent_record(). Pairs of a key and a
 * value follow, and a NULL key ends them. Returns whether the event was
 * recorded. If it was not, the caller must not go on with the job. A dry run
 * records nothing, and returns true.
 */
bool
job_record(const Job *job, const char *event, ...)
{
	static const char sql[] = "SELECT schemaevo.agent_record($1, $2, $3)";
	StringInfo facts = pool_buffer();
	const char *key;
	va_list args;
	Rows *rows;

	if (options.dry_run)
		return true;
	appendStringInfo(facts, "{\"has_run\": %s",
					 job->has_run ? "true" : "false");
	va_start(args, event);
	while ((key = va_arg(args, const char *)) != NULL)
	{
		appendStringInfo(facts, ", \"%s\": ", key);
		encoding_append_json(facts, va_arg(args, const char *));
	}
	va_end(args);
	appendStringInfoChar(facts, '}');

	rows = db_query(sql, job->id, event, facts->data, NULL);
	if (rows == NULL && !db_is_utf8())
		rows = db_query(sql, job->id, event, only_ascii(facts->data), NULL);
	if (rows == NULL)
		db_report(
			pool_printf("could not record the outcome of job %s", job->id));
	return rows != NULL && db_is_true(db_value(rows, 0, 0));
}
