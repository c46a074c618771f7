/*
 * yaml.h
 *	  The outline of a YAML file in block style, with positions.
 */
#ifndef AGENT_YAML_H
#define AGENT_YAML_H

#include "shared/pool.h"

/* A key with what follows it, an item of a list, or the whole file. */
typedef struct YamlNode
{
	struct YamlNode *parent;
	Vector children;
	const char *key; /* NULL for an item */
	const char *value; /* without quotes or comment; NULL if it has children */
	StringInfo lines; /* holds a value that has several */
	const char *anchor; /* its name, if it has one */
	int value_start; /* of its first line, inside any quotes */
	int value_end;
	int indent;
	int start; /* of its first line */
	int end; /* of its last line, before the line ending */
} YamlNode;

extern YamlNode *yaml_parse(const char *text);
extern const YamlNode *yaml_anchored(const YamlNode *root, const char *anchor);
extern bool yaml_is_shared(const YamlNode *node);

extern YamlNode *yaml_child(const YamlNode *node, const char *key);
extern const char *yaml_value(const YamlNode *node, const char *key);
extern const Vector *yaml_items(const YamlNode *node, const char *key);

#endif /* AGENT_YAML_H */
