/*
 * dbt.c
 *	  What a dbt project's ref(), source() and macros mean for a change.
 *
 * dbt is not run, so its profile is unknown, and with it the schema that a
 * model is built in. That schema is looked up in the database's catalog.
 */
#include "postgres_fe.h"

#include "shared/db.h"
#include "dbt.h"

#define SPACE " \t\r\n"

/* A ref() or source() whose arguments are plain strings. */
typedef struct Call
{
	const char *source_name; /* NULL for ref() */
	const char *name;
	const char *end;
} Call;

typedef struct Relation
{
	const char *schema; /* NULL if unknown */
	const char *name;
	bool is_changed_table;
	bool unsure; /* it may be the changed table, or may not */
	const DbtSource *source;
} Relation;

static const char *
read_string(const char **at)
{
	const char *start = *at + strspn(*at, SPACE);
	const char *end =
		*start == '\'' || *start == '"' ? strchr(start + 1, *start) : NULL;

	if (end == NULL)
		return NULL;
	*at = end + 1 + strspn(end + 1, SPACE);
	return pool_copy(start + 1, end - start - 1);
}

static bool
read_call(const char *at, Call *call)
{
	bool is_source = strncmp(at, "source", 6) == 0;
	const char *first;
	const char *second = NULL;

	if (!is_source && strncmp(at, "ref", 3) != 0)
		return false;
	at += is_source ? 6 : 3;
	at += strspn(at, SPACE);
	if (*at++ != '(' || (first = read_string(&at)) == NULL)
		return false;
	if (*at == ',')
	{
		at++;
		second = read_string(&at);
	}
	at += strspn(at, SPACE);
	if (*at != ')' || (is_source && second == NULL))
		return false;
	*call = (Call){is_source ? first : NULL, second ? second : first, at + 1};
	return true;
}

/*
 * Whether the text has a ref(), source() or config() in Jinja braces. Braces
 * alone say nothing, since '{{1,2},{3,4}}' is an array.
 */
bool
dbt_looks_like_model(const char *text)
{
	for (const char *at = text; (at = strstr(at, "{{")) != NULL; at += 2)
	{
		const char *code = at + 2 + strspn(at + 2, "-" SPACE);
		Call call;

		if (read_call(code, &call) || strncmp(code, "config(", 7) == 0)
			return true;
	}
	return false;
}

/* The name that ref() knows a file by: its base name, without the suffix. */
const char *
dbt_model_name(const File *file)
{
	const char *name = text_base_name(file->path);
	const char *dot = strrchr(name, '.');

	return dot ? pool_copy(name, dot - name) : name;
}

static bool
is_config(const Span *span)
{
	return span->kind == SPAN_EXPRESSION &&
		   strncmp(span->code, "config", 6) == 0 &&
		   span->code[6 + strspn(span->code + 6, SPACE)] == '(';
}

/* As a keyword argument, or as a key of a dictionary. */
static const char *
alias_in_config(const char *code)
{
	for (const char *at = code; (at = text_find_word(at, "alias")) != NULL;)
	{
		at += strlen("alias");
		at += strspn(at, "'\"" SPACE);
		if (*at == '=' || *at == ':')
		{
			at++;
			return read_string(&at);
		}
	}
	return NULL;
}

/* The name that a model is built under. Its config() overrides its YAML. */
static const char *
built_name(const DbtProject *project, const File *file)
{
	const char *name = dbt_model_name(file);
	Template *template =
		strstr(file->text, "alias") ? template_of_jinja(file->text) : NULL;
	const char *alias = NULL;

	for (int i = 0; template && !alias && i < template->spans.length; i++)
		if (is_config(template->spans.items[i]))
			alias = alias_in_config(((Span *) template->spans.items[i])->code);
	for (int i = 0; !alias && i < project->models.length; i++)
	{
		const YamlNode *model = project->models.items[i];

		if (strcmp(yaml_value(model, "name"), name) == 0)
			alias = yaml_value(yaml_child(model, "config"), "alias");
	}
	return alias && !strchr(alias, '{') ? alias : name;
}

static void
add_models(DbtProject *project, const YamlNode *root)
{
	const Vector *models = yaml_items(root, "models");

	for (int i = 0; i < models->length; i++)
		if (yaml_value(models->items[i], "name") != NULL)
			vector_append(&project->models, models->items[i]);
}

static void
add_sources(DbtProject *project, const File *file, const YamlNode *root)
{
	const Vector *sources = yaml_items(root, "sources");

	for (int i = 0; i < sources->length; i++)
	{
		const YamlNode *group = sources->items[i];
		const Vector *tables = yaml_items(group, "tables");
		const char *source_name = yaml_value(group, "name");
		const char *schema = yaml_value(group, "schema");

		for (int t = 0; source_name != NULL && t < tables->length; t++)
		{
			DbtSource *source = pool_new(DbtSource);

			source->source_name = source_name;
			source->file = file;
			source->node = tables->items[t];
			source->name = yaml_value(source->node, "name");
			source->identifier = yaml_value(source->node, "identifier");
			if (source->identifier == NULL || strchr(source->identifier, '{'))
				source->identifier = source->name;
			source->schema = !schema			 ? source_name :
							 strchr(schema, '{') ? NULL :
												   schema;
			if (source->name != NULL)
				vector_append(&project->sources, source);
		}
	}
}

static void
add_macros(DbtProject *project, const File *file)
{
	Template *template =
		strstr(file->text, "endmacro") ? template_of_jinja(file->text) : NULL;

	for (int i = 0; template != NULL && i < template->spans.length; i++)
	{
		const Span *span = template->spans.items[i];
		const char *code = span->code + strspn(span->code, "{%-+" SPACE);

		if (span->kind == SPAN_CODE && strncmp(code, "macro", 5) == 0)
			vector_append(&project->macros, code + 5 + strspn(code + 5, SPACE));
	}
}

static const char *
risky_macro_in(const DbtProject *project, const char *code)
{
	for (int i = 0; i < project->risky_macros.length; i++)
		if (text_has_word(code, project->risky_macros.items[i]))
			return project->risky_macros.items[i];
	return NULL;
}

/* Lists the macros that mention the name, or call a macro that is listed. */
static void
find_risky_macros(DbtProject *project, const char *breaking_name)
{
	bool found = true;

	while (found)
	{
		found = false;
		for (int i = 0; i < project->macros.length; i++)
		{
			const char *code = project->macros.items[i];
			const char *name;
			const char *dispatched;

			if (code == NULL || (!text_has_word(code, breaking_name) &&
								 !risky_macro_in(project, code)))
				continue;
			/* A call of "m" may be dispatched to "postgres__m". */
			name = pool_copy(code, strcspn(code, "(" SPACE));
			dispatched = strstr(name, "__");
			if (name[0] != '\0')
				vector_append(&project->risky_macros, name);
			if (dispatched != NULL && dispatched[2] != '\0')
				vector_append(&project->risky_macros, dispatched + 2);
			project->macros.items[i] = NULL;
			found = true;
		}
	}
}

/*
 * Collects the sources, models and macros that are declared in those of the
 * Files that are under "root". That is a folder with its final slash, or "" for
 * the whole repository. "has_config" says that it has a dbt_project.yml.
 */
DbtProject *
dbt_project(const Job *job, const char *root, bool has_config,
			const Vector *files)
{
	DbtProject *project = pool_new(DbtProject);

	Assert(root[0] == '\0' || text_has_suffix(root, "/"));

	project->job = job;
	project->root = root;
	project->has_config = has_config;
	for (int i = 0; i < files->length; i++)
	{
		const File *file = files->items[i];

		if (strncmp(file->path, root, strlen(root)) != 0)
			continue;
		vector_append(&project->files, file);
		if (text_has_suffix(file->path, ".sql"))
			add_macros(project, file);
		else if (text_has_suffix(file->path, ".yml") ||
				 text_has_suffix(file->path, ".yaml"))
		{
			const YamlNode *properties = yaml_parse(file->text);

			add_sources(project, file, properties);
			add_models(project, properties);
		}
	}
	if (job_breaking_name(job) != NULL)
		find_risky_macros(project, job_breaking_name(job));
	return project;
}

/*
 * Finds the schema of a relation that is known only by its name. The changed
 * table counts under the name that it had before the change.
 */
static Relation
locate(const Job *job, const char *name, const char *likely_schema,
	   bool may_be_changed_table)
{
	Relation relation = {.name = name};
	bool named_alike = may_be_changed_table && strcmp(name, job->table) == 0;
	Rows *others = db_query(
		"SELECT n.nspname FROM pg_class AS c"
		" JOIN pg_namespace AS n ON n.oid = c.relnamespace"
		" WHERE c.relname = $1::text AND c.relkind IN ('r', 'p', 'v', 'm', 'f')"
		" AND n.nspname !~ '^(pg_|schemaevo(_vault)?$|information_schema$)'"
		" AND (n.nspname, c.relname) <> ($2::text, $3::text) ORDER BY 1",
		name, job->schema, job->table, NULL);
	int count = others ? others->count : 0;

	for (int row = 0; likely_schema != NULL && row < count; row++)
		if (strcmp(db_value(others, row, 0), likely_schema) == 0)
			return (Relation){.schema = likely_schema, .name = name};

	if (named_alike)
	{
		relation.schema = job->schema;
		relation.is_changed_table = true;
		relation.unsure =
			others == NULL ||
			(count > 0 && (likely_schema == NULL ||
						   strcmp(likely_schema, job->schema) != 0));
	}
	else if (count > 0)
		relation.schema = db_value(others, 0, 0);
	return relation;
}

static Relation
locate_source(const Job *job, const DbtSource *source)
{
	Relation relation = {.schema = source->schema, .name = source->identifier};

	if (source->schema == NULL)
		relation = locate(job, source->identifier, source->source_name, true);
	else if (strcmp(source->identifier, job->table) == 0)
	{
		/* The schema may be that of another environment. */
		relation = locate(job, source->identifier, source->schema, true);
		relation.unsure = relation.is_changed_table &&
						  strcmp(source->schema, job->schema) != 0;
	}
	else
		relation.unsure = pg_strcasecmp(source->identifier, job->table) == 0;
	relation.source = source;
	return relation;
}

/*
 * Whether a declared source is, or may be, the table that the job's change is
 * to. If so, *unsure says whether it could also be another table of that name.
 */
bool
dbt_source_is_changed_table(const DbtProject *project, const DbtSource *source,
							bool *unsure)
{
	Relation relation;

	if (strcmp(source->identifier, project->job->table) != 0)
		return false;
	relation = locate_source(project->job, source);
	*unsure = relation.unsure;
	return relation.is_changed_table;
}

/* What a project declares as a source is not one of its own models. */
static bool
changed_table_is_source(const DbtProject *project)
{
	for (int i = 0; i < project->sources.length; i++)
	{
		bool unsure;

		if (dbt_source_is_changed_table(project, project->sources.items[i],
										&unsure) &&
			!unsure)
			return true;
	}
	return false;
}

/* The next word "ref" or "source" that a parenthesis follows, or NULL. */
static const char *
find_call(const char *code, const char *from)
{
	for (const char *at = from; *at != '\0'; at++)
	{
		int length = strncmp(at, "source", 6) == 0 ? 6 :
					 strncmp(at, "ref", 3) == 0	   ? 3 :
													 0;

		if (length > 0 && (at == code || !text_is_word_byte(at[-1])) &&
			at[length + strspn(at + length, SPACE)] == '(')
			return at;
	}
	return NULL;
}

/* Whether a model reads another relation with the changed table's name. */
static bool
reads_namesake(const Job *job, const File *model)
{
	const char *text = model->text;
	Call call;

	for (const char *at = text; (at = find_call(text, at)) != NULL; at++)
		if (read_call(at, &call) && call.source_name != NULL &&
			strcmp(call.name, job->table) == 0)
			return true;
	return text_has_word(text, job->table_name);
}

static Relation
locate_model(const DbtProject *project, const char *name)
{
	const Job *job = project->job;
	const char *file_name = pool_printf("%s.sql", name);

	for (int i = 0; i < project->files.length; i++)
	{
		const File *file = project->files.items[i];
		Relation relation;

		if (strcmp(text_base_name(file->path), file_name) != 0)
			continue;
		relation = locate(job, built_name(project, file), job->product_schema,
						  !changed_table_is_source(project));
		/* This database has only one of the two, and it could be either. */
		relation.unsure |=
			relation.is_changed_table && reads_namesake(job, file);
		return relation;
	}
	return locate(job, name, NULL, true);
}

static Relation
locate_call(const DbtProject *project, const Call *call)
{
	Relation relation;

	if (call->source_name == NULL)
		return locate_model(project, call->name);
	for (int i = 0; i < project->sources.length; i++)
	{
		const DbtSource *source = project->sources.items[i];

		if (strcmp(source->source_name, call->source_name) == 0 &&
			strcmp(source->name, call->name) == 0)
			return locate_source(project->job, source);
	}

	/* A declaration that was not understood could give it any identifier. */
	relation = locate(project->job, call->name, call->source_name, true);
	relation.unsure |= relation.schema == NULL;
	return relation;
}

static void
append_quoted(StringInfo sql, const char *name)
{
	appendStringInfoChar(sql, '"');
	for (; *name != '\0'; name++)
		appendStringInfo(sql, *name == '"' ? "\"%c" : "%c", *name);
	appendStringInfoChar(sql, '"');
}

/*
 * The relation's name as dbt would write it. An unknown schema gets a name that
 * no schema has, so that the search path finds no table by chance.
 */
static const char *
sql_name(const Relation *relation)
{
	StringInfo sql = pool_buffer();

	append_quoted(sql, relation->schema ? relation->schema : "(dbt target)");
	appendStringInfoChar(sql, '.');
	append_quoted(sql, relation->name);
	return sql->data;
}

/* Whether some Jinja has a ref() or source() of the changed table in it. */
static bool
passes_changed_table(const DbtProject *project, const char *code)
{
	Call call;

	for (const char *at = code; (at = find_call(code, at)) != NULL; at++)
		if (read_call(at, &call) &&
			locate_call(project, &call).is_changed_table)
			return true;
	return false;
}

/* Whether it has a ref() or source() whose arguments are not plain strings. */
static bool
has_unread_call(const char *code)
{
	Call call;

	for (const char *at = code; (at = find_call(code, at)) != NULL; at++)
		if (!read_call(at, &call))
			return true;
	return false;
}

/* Whether the text has the changed table's name, or its name as a source. */
static bool
names_changed_table(const DbtProject *project, const char *text)
{
	const char *table = project->job->table;

	for (int i = 0; i < project->sources.length; i++)
	{
		const DbtSource *source = project->sources.items[i];

		if (strcmp(source->identifier, table) == 0 &&
			text_has_word(text, source->name))
			return true;
	}
	return text_has_word(text, table);
}

/*
 * Sets the substitute of a ref(), a source() or "this", and returns whether it
 * is the changed table. Any other span is left alone.
 */
static bool
resolve_relation(const DbtProject *project, File *file, Span *span)
{
	const Job *job = project->job;
	const char *name = job_breaking_name(job);
	Relation relation;
	Call call;

	if (strcmp(span->code, "this") == 0)
		relation = locate_model(project, dbt_model_name(file));
	else if (read_call(span->code, &call) && *call.end == '\0')
		relation = locate_call(project, &call);
	else
		return false;

	if (relation.unsure && name == NULL)
		relation = (Relation){.name = relation.name};
	span->substitute = sql_name(&relation);
	if (relation.unsure && text_has_word(file->text, name))
		rule_note_obstacle(file, span->start,
						   "it is not certain whether %s is %s", span->code,
						   job->table_name);
	else if (relation.is_changed_table && job_is_table_level(job) &&
			 !(job->new_name && relation.source &&
			   relation.source->file->in_path))
		rule_note_obstacle(file, span->start, "%s stands for %s", span->code,
						   job->table_name);
	return relation.is_changed_table;
}

/* Jinja that is not understood might write the name into the query. */
static void
check_opaque(const DbtProject *project, File *file, const Span *span,
			 bool reads_changed_table)
{
	const Job *job = project->job;
	const char *name = job_breaking_name(job);
	bool names_table = text_has_word(span->code, job->table);
	const char *macro;

	if (is_config(span))
	{
		/* Its other settings name output columns, which a patch keeps. */
		if (strstr(span->code, "hook") && names_table &&
			text_has_word(span->code, name))
			rule_note_obstacle(file, span->start,
							   "a hook in config() mentions \"%s\"", name);
		else if (job_is_class(job, "drop_column") && reads_changed_table &&
				 text_has_word(span->code, name))
			rule_note_obstacle(file, span->start, "config() mentions \"%s\"",
							   name);
	}
	else if (text_has_word(span->code, name) &&
			 (reads_changed_table || names_table))
		rule_note_obstacle(file, span->start, "Jinja code mentions \"%s\"",
						   name);
	else if (passes_changed_table(project, span->code))
		rule_note_obstacle(file, span->start, "Jinja code is given %s",
						   job->table_name);
	else if (has_unread_call(span->code) &&
			 names_changed_table(project, file->text) &&
			 (job_is_table_level(job) || text_has_word(file->text, name)))
		rule_note_obstacle(file, span->start,
						   "a ref() or source() may stand for %s",
						   job->table_name);
	else if (reads_changed_table &&
			 (macro = risky_macro_in(project, span->code)))
		rule_note_obstacle(file, span->start, "macro %s() may use \"%s\"",
						   macro, name);
}

/*
 * Gives each ref(), source() and config() of a model its substitute, and notes
 * an obstacle if the rest of its Jinja may hide a reference to the change.
 * Returns whether the model may read the changed table. The template must be
 * the file's.
 */
bool
dbt_resolve(const DbtProject *project, File *file, Template *template)
{
	bool reads_changed_table = false;

	Assert(template->text == file->text);

	for (int i = 0; i < template->spans.length; i++)
	{
		Span *span = template->spans.items[i];

		if (is_config(span))
			span->substitute = "";
		else if (span->kind == SPAN_SQL)
			reads_changed_table |=
				text_has_word(span->code, project->job->table);
		else if (span->kind == SPAN_EXPRESSION &&
				 resolve_relation(project, file, span))
			reads_changed_table = true;
		else if (span->substitute == NULL)
			reads_changed_table |= passes_changed_table(project, span->code);
	}
	for (int i = 0; i < template->spans.length; i++)
	{
		const Span *span = template->spans.items[i];

		if (job_breaking_name(project->job) != NULL && span->kind != SPAN_SQL &&
			(span->substitute == NULL || is_config(span)))
			check_opaque(project, file, span, reads_changed_table);
	}
	return reads_changed_table;
}
