/*
 * properties.c
 *	  Edits the YAML that declares a dbt source, to fit a change to its table.
 *
 * What is declared for models is left alone, as a patch keeps their columns'
 * names.
 */
#include "postgres_fe.h"

#include "properties.h"

/* Whether it can be written bare, or inside either kind of quotes. */
static bool
is_plain(const char *name)
{
	static const char *const special[] = {"true", "false", "yes", "no",
										  "on",	  "off",   "null"};

	for (int i = 0; i < lengthof(special); i++)
		if (pg_strcasecmp(name, special[i]) == 0)
			return false;
	return name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_")] ==
			   '\0' &&
		   !isdigit((unsigned char) name[0]);
}

static void
add_edit(File *file, const YamlNode *node, int start, int end,
		 const char *replacement)
{
	if (yaml_is_shared(node))
		rule_note_obstacle(
			file, node->start,
			"an anchor may share the declaration with another table");
	vector_append(&file->edits, text_edit(start, end, replacement));
	file->reason = "its declaration of the source follows the change";
}

static bool
is_edited(const File *file, const YamlNode *node)
{
	for (int i = 0; i < file->edits.length; i++)
	{
		const Edit *edit = file->edits.items[i];

		if (edit->start <= node->value_start && node->value_start < edit->end)
			return true;
	}
	return false;
}

/* Names that are not quoted in SQL match in any case. */
static bool
names_column(const Job *job, const YamlNode *node)
{
	return node != NULL && node->value != NULL &&
		   pg_strcasecmp(node->value, job->column) == 0;
}

static void
rename_column(const Job *job, File *file, const YamlNode *node)
{
	if (names_column(job, node) && is_plain(job->new_name))
		add_edit(file, node, node->value_start, node->value_end, job->new_name);
}

static void
edit_column_declaration(const Job *job, File *file, const YamlNode *table)
{
	const Vector *columns = yaml_items(table, "columns");
	bool renames = job->new_name != NULL;

	for (int i = 0; i < columns->length; i++)
	{
		const YamlNode *column = columns->items[i];
		const YamlNode *name = yaml_child(column, "name");
		const char *after = file->text + column->end;

		after += *after == '\r';
		after += *after == '\n';
		if (renames)
			rename_column(job, file, name);
		else if (names_column(job, name) && columns->length > 1)
			add_edit(file, column, column->start, after - file->text, "");
	}
	if (renames)
	{
		rename_column(job, file, yaml_child(table, "loaded_at_field"));
		rename_column(
			job, file,
			yaml_child(yaml_child(table, "config"), "loaded_at_field"));
	}
}

/* Only the identifier changes, so models keep their source() calls. */
static void
edit_table_declaration(const Job *job, File *file, const YamlNode *table)
{
	const YamlNode *identifier = yaml_child(table, "identifier");
	const YamlNode *name = yaml_child(table, "name");
	const char *ending = file->text + strcspn(file->text, "\r\n");

	if (job->new_name == NULL || !is_plain(job->new_name) ||
		(identifier && (!identifier->value || strchr(identifier->value, '{'))))
		rule_note_obstacle(file, table->start, "it declares %s as a source",
						   job->table_name);
	else if (identifier != NULL)
		add_edit(file, identifier, identifier->value_start,
				 identifier->value_end, job->new_name);
	else
		add_edit(file, name, name->end, name->end,
				 pool_printf("%.*s%*sidentifier: %s",
							 strncmp(ending, "\r\n", 2) == 0 ? 2 : 1, ending,
							 name->indent, "", job->new_name));
}

static bool
is_prose(const YamlNode *node)
{
	static const char *const keys[] = {"description", "meta", "tags"};

	for (int i = 0; node->key != NULL && i < lengthof(keys); i++)
		if (strcmp(node->key, keys[i]) == 0)
			return true;
	return false;
}

/* The text that an alias stands for, or else the node's own value. */
static const char *
value_of(const File *file, const YamlNode *node)
{
	const YamlNode *root = node;
	const YamlNode *anchored;

	if (node->value[0] != '*')
		return node->value;
	while (root->parent != NULL)
		root = root->parent;
	anchored = yaml_anchored(root, node->value + 1);
	return anchored == NULL ? node->value :
							  pool_copy(file->text + anchored->start,
										anchored->end - anchored->start);
}

/*
 * Notes an obstacle for each unedited mention of the changed name that concerns
 * the changed table: one in that table's own declaration, or in a value or a
 * test that names the table as well.
 */
static void
check_mentions(const Job *job, File *file, const YamlNode *node,
			   bool in_changed_table)
{
	const char *name = job_breaking_name(job);
	const char *target = yaml_value(node->parent, "to");

	if (is_prose(node))
		return;
	if (node->value != NULL &&
		text_has_word(in_changed_table ? value_of(file, node) : node->value,
					  name) &&
		!is_edited(file, node) &&
		(in_changed_table ||
		 (target != NULL && text_has_word(target, job->table)) ||
		 (!job_is_table_level(job) && text_has_word(node->value, job->table) &&
		  strcmp(name, job->table) != 0)))
		rule_note_obstacle(file, node->start, "a property mentions \"%s\"",
						   name);
	for (int i = 0; i < node->children.length; i++)
		check_mentions(job, file, node->children.items[i], in_changed_table);
}

/* A source's own setting holds for each of its tables. */
static void
check_inherited(const Job *job, File *file, const YamlNode *table)
{
	static const char key[] = "loaded_at_field";
	const YamlNode *group = table->parent->parent;
	const YamlNode *field = yaml_child(group, key);

	if (field == NULL)
		field = yaml_child(yaml_child(group, "config"), key);
	if (field != NULL && !yaml_child(table, key) &&
		!yaml_child(yaml_child(table, "config"), key))
		check_mentions(job, file, field, true);
}

/*
 * Gives a YAML file of the project the edits, or the obstacle, that the job's
 * change causes. Returns false, and does nothing, if the file is not dbt's.
 */
bool
properties_find_edits(const DbtProject *project, File *file)
{
	const Job *job = project->job;
	const YamlNode *root = yaml_parse(file->text);

	if (!project->has_config && !yaml_child(root, "sources") &&
		!yaml_child(root, "models"))
		return false;
	if (job_breaking_name(job) == NULL || job_is_class(job, "convert_type") ||
		job->column_name_reused)
		return true;

	for (int i = 0; i < project->sources.length; i++)
	{
		const DbtSource *source = project->sources.items[i];
		bool unsure;

		if (source->file != file ||
			!dbt_source_is_changed_table(project, source, &unsure))
			continue;
		if (unsure && job_is_table_level(job))
			rule_note_obstacle(file, source->node->start,
							   "source \"%s\" may be %s", source->name,
							   job->table_name);
		else if (job_is_table_level(job))
			edit_table_declaration(job, file, source->node);
		else if (!unsure && !job_is_class(job, "rename_value"))
			edit_column_declaration(job, file, source->node);
	}
	if (job_is_table_level(job))
		return true;

	check_mentions(job, file, root, false);
	for (int i = 0; i < project->sources.length; i++)
	{
		const DbtSource *source = project->sources.items[i];
		bool unsure;

		if (source->file != file ||
			!dbt_source_is_changed_table(project, source, &unsure))
			continue;
		check_mentions(job, file, source->node, true);
		check_inherited(job, file, source->node);
	}
	return true;
}
