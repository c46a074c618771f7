/*
 * yaml.c
 *	  The outline of a YAML file in block style, with positions.
 *
 * This is enough to find dbt's sources and edit a name in place. What is in
 * brackets or braces stays one value, and aliases are not followed.
 */
#include "postgres_fe.h"

#include "yaml.h"

/* Bounds the nesting within one line, since the walk is recursive. */
#define MAX_INDENT 1000

static YamlNode *
add_node(YamlNode *parent, int indent, int start)
{
	YamlNode *node = pool_new(YamlNode);

	node->parent = parent;
	node->indent = indent;
	node->start = start;
	vector_append(&parent->children, node);
	return node;
}

static bool
is_item(const char *at)
{
	return at[0] == '-' && strchr(" \r\n", at[1]) != NULL;
}

/* The colon after a key that starts here, if one does. */
static const char *
end_of_key(const char *at, const char *end)
{
	if (strchr("[{\"'", *at) != NULL)
		return NULL;
	for (; at < end && *at != '#'; at++)
		if (*at == ':' && strchr(" \t\r\n", at[1]) != NULL)
			return at;
	return NULL;
}

static void
set_value(YamlNode *node, const char *text, const char *at, const char *end)
{
	const char *last;

	at += strspn(at, " \t");
	if (*at == '&')
	{
		node->anchor = pool_copy(at + 1, strcspn(at + 1, " \t\r\n"));
		at += 1 + strlen(node->anchor);
		at += strspn(at, " \t");
	}
	if (at == end || *at == '#')
		return;

	last = strchr("\"'", *at) ? memchr(at + 1, *at, end - at - 1) : NULL;
	if (last != NULL && strchr(" \t\r\n", last[1]) != NULL)
		at++;
	else
	{
		for (last = at; last < end && strncmp(last, " #", 2) != 0; last++)
			continue;
		while (last[-1] == ' ' || last[-1] == '\t')
			last--;
	}
	node->value = pool_copy(at, last - at);
	node->value_start = at - text;
	node->value_end = last - text;
}

/* In place, as a value may be a whole file of some other kind. */
static void
continue_value(YamlNode *node, const char *at, const char *end)
{
	if (node->lines == NULL)
	{
		node->lines = pool_buffer();
		appendStringInfoString(node->lines, node->value);
	}
	appendStringInfoChar(node->lines, '\n');
	appendBinaryStringInfo(node->lines, at, end - at);
	node->value = node->lines->data;
}

/* Adds a line that is not empty, and returns the innermost node on it. */
static YamlNode *
add_line(YamlNode *node, const char *text, const char *line, const char *end)
{
	const char *at = line + strspn(line, " ");
	const char *colon;

	if (node->value != NULL && at - line > node->indent)
	{
		continue_value(node, at, end);
		return node;
	}

	/* A list may be indented no further than its key. */
	while (node->indent > at - line ||
		   (node->indent == at - line && !(is_item(at) && node->key != NULL)))
		node = node->parent;
	for (; is_item(at) && at - line < MAX_INDENT; at += 1 + strspn(at + 1, " "))
		node = add_node(node, at - line, line - text);
	if (at < end && (colon = end_of_key(at, end)) != NULL)
	{
		node = add_node(node, at - line, line - text);
		node->key = pool_copy(at, colon - at);
		at = colon + 1;
	}
	if (node->parent != NULL)
		set_value(node, text, at, end);
	return node;
}

/*
 * Returns the root of a text's outline. It never fails: what it does not
 * understand becomes part of some node's value.
 */
YamlNode *
yaml_parse(const char *text)
{
	YamlNode *root = pool_new(YamlNode);
	YamlNode *node = root;

	root->indent = -1;
	for (const char *line = text; *line != '\0';)
	{
		const char *end = line + strcspn(line, "\r\n");
		const char *first = line + strspn(line, " \t");

		if (first < end && *first != '#')
		{
			node = add_line(node, text, line, end);
			for (YamlNode *open = node; open != NULL; open = open->parent)
				open->end = end - text;
		}
		line = end + strspn(end, "\r\n");
	}
	return root;
}

/*
 * The first node from "root" down that has the anchor, or with NULL any anchor.
 * NULL if there is none.
 */
const YamlNode *
yaml_anchored(const YamlNode *root, const char *anchor)
{
	const YamlNode *found = NULL;

	if (root->anchor != NULL &&
		(anchor == NULL || strcmp(root->anchor, anchor) == 0))
		return root;
	for (int i = 0; found == NULL && i < root->children.length; i++)
		found = yaml_anchored(root->children.items[i], anchor);
	return found;
}

/* Whether an alias may repeat the node, or a part of it, somewhere else. */
bool
yaml_is_shared(const YamlNode *node)
{
	for (const YamlNode *up = node->parent; up != NULL; up = up->parent)
		if (up->anchor != NULL)
			return true;
	return yaml_anchored(node, NULL) != NULL;
}

/*
 * The node's child with that key. NULL if there is none, or the node is NULL.
 */
YamlNode *
yaml_child(const YamlNode *node, const char *key)
{
	for (int i = 0; node != NULL && i < node->children.length; i++)
	{
		YamlNode *child = node->children.items[i];

		if (child->key != NULL && strcmp(child->key, key) == 0)
			return child;
	}
	return NULL;
}

/*
 * The value of yaml_child(). NULL if there is no such child, or it has no
 * value.
 */
const char *
yaml_value(const YamlNode *node, const char *key)
{
	const YamlNode *child = yaml_child(node, key);

	return child ? child->value : NULL;
}

/*
 * The children of yaml_child(). Empty, and never NULL, if there is no such
 * child.
 */
const Vector *
yaml_items(const YamlNode *node, const char *key)
{
	static const Vector none = {0};
	const YamlNode *child = yaml_child(node, key);

	return child ? &child->children : &none;
}
