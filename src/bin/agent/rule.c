/*
 * rule.c
 *	  Patches a repository's files by rule, or says why it can't.
 *
 * SQL goes to the database's own name resolution. Any other text can only be
 * searched, and a mention of the changed names there is never edited. It is
 * an obstacle: a reason to give the file to the patch command or to a person.
 */
#include "postgres_fe.h"

#include "common/logging.h"
#include "common/string.h"

#include "shared/db.h"
#include "shared/process.h"
#include "dbt.h"
#include "path.h"
#include "properties.h"
#include "query.h"
#include "rule.h"

#define MAX_FILE_SIZE (8 * 1024 * 1024)
/* Larger SQL, such as a dump, is only searched for the table's name. */
#define MAX_SEARCHED_SIZE (128 * 1024 * 1024)
#define TOO_LARGE "file \"%s\" is too large to read"
#define DBT_CONFIG "dbt_project.yml"

static bool
has_any_suffix(const char *path, const char *const *suffixes)
{
	while (*suffixes != NULL && !text_has_suffix(path, *suffixes))
		suffixes++;
	return *suffixes != NULL;
}

static bool
is_sql(const char *path)
{
	static const char *const suffixes[] = {".sql", ".psql", ".pgsql", NULL};

	return has_any_suffix(path, suffixes);
}

static bool
is_yaml(const char *path)
{
	static const char *const suffixes[] = {".yml", ".yaml", NULL};

	return has_any_suffix(path, suffixes);
}

static bool
is_prose_or_data(const char *path)
{
	static const char *const suffixes[] = {".md",  ".rst", ".adoc", ".txt",
										   ".csv", ".tsv", NULL};

	return has_any_suffix(path, suffixes);
}

/*
 * Notes why no rule applies to the file, unless it has such a note already.
 * "offset" is the place in its text, or -1 for the whole file.
 */
void
rule_note_obstacle(File *file, int offset, const char *format, ...)
{
	char obstacle[1024];
	va_list args;

	Assert(offset >= -1);

	if (file->obstacle != NULL)
		return;
	va_start(args, format);
	vsnprintf(obstacle, sizeof(obstacle), format, args);
	va_end(args);
	file->obstacle =
		offset < 0 ? pool_printf("%s", obstacle) :
					 pool_printf("line %d: %s",
								 text_line_at(file->text, offset), obstacle);
}

/* The innermost folder above the file that has a dbt_project.yml, or NULL. */
static const char *
root_of(const Vector *roots, const char *path)
{
	const char *innermost = NULL;

	for (int i = 0; i < roots->length; i++)
	{
		const char *root = roots->items[i];

		if (strncmp(path, root, strlen(root)) == 0 &&
			(innermost == NULL || strlen(root) > strlen(innermost)))
			innermost = root;
	}
	return innermost;
}

static Vector *
find_roots(const Vector *tree)
{
	Vector *roots = pool_new(Vector);

	for (int i = 0; i < tree->length; i++)
	{
		const char *path = ((TreeFile *) tree->items[i])->path;
		const char *name = text_base_name(path);

		if (strcmp(name, DBT_CONFIG) == 0)
			vector_append(roots, pool_copy(path, name - path));
	}
	return roots;
}

/* Whether to read a file: it is in the path, or may have dbt declarations. */
static bool
is_wanted(const TreeFile *entry, const Vector *roots, const char *path)
{
	bool in_path = path_covers(path, entry->path);

	if (entry->size > MAX_FILE_SIZE)
		return in_path && is_sql(entry->path);
	if (in_path)
		return !is_prose_or_data(entry->path) || strcmp(entry->path, path) == 0;
	return is_yaml(entry->path) ||
		   (is_sql(entry->path) && root_of(roots, entry->path));
}

/*
 * Whether a file that can't be decoded may have the table's name. With its zero
 * bytes removed, ASCII can be found in any Unicode encoding.
 */
static bool
may_name_table(const Job *job, const TreeFile *entry)
{
	char *text = pool_alloc(entry->size + 1);
	int64 length = 0;

	for (int64 at = 0; at < entry->size; at++)
		if (entry->content[at] != '\0')
			text[length++] = entry->content[at];
	return !pg_is_ascii(job->table) || text_has_word(text, job->table);
}

static Vector *
read_files(const Job *job, Survey *survey, Repository *repository,
		   const Vector *tree, const Vector *roots, const char *path)
{
	Vector *files = pool_new(Vector);
	Vector entries = {0};
	bool any = false;

	for (int i = 0; i < tree->length; i++)
	{
		const TreeFile *entry = tree->items[i];
		bool in_path = path_covers(path, entry->path);

		if (!git_is_plain_file(entry))
			continue;
		any |= in_path;
		if (entry->size > MAX_SEARCHED_SIZE && in_path && is_sql(entry->path))
			survey->needs_person = pool_printf(TOO_LARGE, entry->path);
		else if (is_wanted(entry, roots, path))
			vector_append(&entries, entry);
	}
	if (!any)
		survey->needs_person =
			pool_printf("path \"%s\" matches no file on branch \"%s\"", path,
						repository->default_branch);
	if (!git_read(repository, &entries))
		return NULL;

	for (int i = 0; i < entries.length; i++)
	{
		File *file = pool_new(File);

		file->entry = entries.items[i];
		file->path = file->entry->path;
		file->in_path = path_covers(path, file->path);
		if (file->entry->size <= MAX_FILE_SIZE)
			file->text = encoding_decode(
				file->entry->content, (int) file->entry->size, &file->encoding);
		if (file->text != NULL)
			vector_append(files, file);
		else if (file->in_path && is_sql(file->path) &&
				 may_name_table(job, file->entry))
			survey->needs_person =
				pool_printf(file->entry->size > MAX_FILE_SIZE ?
								TOO_LARGE :
								"file \"%s\" is not text in a known encoding",
							file->path);
	}
	return files;
}

static const DbtProject *
project_of(const Job *job, const File *file, const Vector *files,
		   const Vector *roots, Vector *projects)
{
	const char *root = root_of(roots, file->path);
	DbtProject *project;

	for (int i = 0; i < projects->length; i++)
	{
		project = projects->items[i];
		if (root ? project->root == root : !project->has_config)
			return project;
	}
	project = dbt_project(job, root ? root : "", root != NULL, files);
	vector_append(projects, project);
	return project;
}

/* Whether the text has both the table's name and the one that would break. */
static bool
mentions_change(const Job *job, const char *text)
{
	const char *name = job_breaking_name(job);

	return name != NULL && text_has_word(text, name) &&
		   text_has_word(text, job->table);
}

static bool
examine_model(const DbtProject *project, File *file)
{
	const Job *job = project->job;
	Template *template = template_of_jinja(file->text);

	if (template == NULL)
	{
		if (mentions_change(job, file->text))
			rule_note_obstacle(file, -1, "its Jinja tags are not balanced");
		return true;
	}
	return !dbt_resolve(project, file, template) || file->obstacle != NULL ||
		   query_find_edits(job, file, template);
}

static bool
is_psql_connect(const char *command)
{
	int length = (int) strcspn(command, " \t");

	return strncmp(command, "\\connect", length) == 0 &&
		   (length == strlen("\\c") || length == strlen("\\connect"));
}

static bool
examine_script(const Job *job, File *file)
{
	Template *template = template_of_script(file->text);

	if (!query_find_edits(job, file, template))
		return false;
	for (int i = 0; i < template->spans.length; i++)
	{
		const Span *span = template->spans.items[i];

		if (span->kind != SPAN_CODE)
			continue;
		if (mentions_change(job, span->code))
			rule_note_obstacle(file, span->start,
							   "a psql command mentions \"%s\"",
							   job_breaking_name(job));
		else if (file->edits.length > 0 && is_psql_connect(span->code))
			rule_note_obstacle(file, span->start,
							   "it connects to what may be another database");
	}
	return true;
}

/* Finds the file's edits or its obstacle. False after a transient error. */
static bool
examine_file(const DbtProject *project, File *file)
{
	const Job *job = project->job;
	const char *name = job_breaking_name(job);

	if (file->encoding == TEXT_8BIT && name != NULL &&
		!(pg_is_ascii(name) && pg_is_ascii(job->table)))
		rule_note_obstacle(
			file, -1, "it is not UTF-8, so \"%s\" cannot be looked for", name);
	else if (is_sql(file->path) &&
			 (project->has_config || dbt_looks_like_model(file->text)))
		return examine_model(project, file);
	else if (is_sql(file->path))
		return examine_script(job, file);
	else if (!(is_yaml(file->path) && properties_find_edits(project, file)) &&
			 mentions_change(job, file->text))
		rule_note_obstacle(
			file, (int) (text_find_word(file->text, name) - file->text),
			"it mentions \"%s\", and is not a SQL file", name);
	return true;
}

static void
apply_edits(File *file)
{
	for (int i = 0; file->encoding == TEXT_8BIT && i < file->edits.length; i++)
		if (!pg_is_ascii(((Edit *) file->edits.items[i])->replacement))
			rule_note_obstacle(file, -1,
							   "it is not UTF-8, and the edit is not ASCII");
	if (file->obstacle == NULL && file->edits.length > 0 &&
		(file->patched = text_apply(file->text, &file->edits)) == NULL)
		rule_note_obstacle(file, -1, "its edits overlap");
	/* As when YAML already spells a name in the case that it is given. */
	if (file->patched != NULL && strcmp(file->patched, file->text) == 0)
		file->patched = NULL;
}

/* The file named after what the consumer produces, or else its only query. */
static const File *
find_producer(const Job *job, const Vector *files)
{
	const File *last = NULL;
	int count = 0;

	/* A model that reads itself would pass its own change on for ever. */
	if (job->produces == NULL || strcmp(job->produces, job->table_name) == 0)
		return NULL;
	for (int i = 0; i < files->length; i++)
	{
		const File *file = files->items[i];

		if (!file->in_path || !is_sql(file->path))
			continue;
		if (strcmp(dbt_model_name(file), job->product) == 0)
			return file;
		last = file;
		count++;
	}
	return count == 1 ? last : NULL;
}

/*
 * A producer that takes the column by "*" and never names it has nothing to
 * edit. The change goes straight on to the readers of what it produces.
 */
static void
note_effect(const Job *job, Survey *survey, File *producer)
{
	if (producer->effect == NULL || job->column == NULL)
		return;
	if (producer->patched == NULL &&
		(producer->obstacle == NULL ||
		 !text_has_word(producer->text, job->column)))
	{
		producer->obstacle = NULL;
		survey->passes_through = producer;
	}
	if (producer->obstacle == NULL)
		survey->effect = producer->effect;
}

/*
 * Works out what the job's change asks of each file that "path" covers on the
 * default branch. The path must be normalized, and the repository fetched. NULL
 * if git failed.
 */
Survey *
rule_survey(const Job *job, Repository *repository, const char *path)
{
	Survey *survey = pool_new(Survey);
	Vector *tree = git_list(repository, repository->base);
	Vector *roots = tree ? find_roots(tree) : NULL;
	Vector *files =
		tree ? read_files(job, survey, repository, tree, roots, path) : NULL;
	Vector projects = {0};
	const File *producer;

	Assert(repository->base != NULL);

	if (files == NULL)
		return NULL;
	producer = find_producer(job, files);
	for (int i = 0; i < files->length && survey->needs_person == NULL; i++)
	{
		File *file = files->items[i];

		if (!file->in_path)
			continue;
		if (stop_requested ||
			!examine_file(project_of(job, file, files, roots, &projects), file))
		{
			survey->transient_error = pool_printf(
				"could not resolve file \"%s\": %s", file->path, db_error());
			break;
		}
		apply_edits(file);
		if (file == producer)
			note_effect(job, survey, file);
		if (file->obstacle != NULL)
			vector_append(&survey->unpatchable, file);
		else if (file->patched != NULL)
			vector_append(&survey->patched, file);
		pg_log_debug("%s: %s", file->path,
					 file->obstacle ? file->obstacle :
					 file->patched	? "patched by rule" :
									  "needs no edit");
	}

	return survey;
}
