/*
 * sections.h
 *	  Divides a file as its tool would, for explain().
 */
#ifndef CLIENT_SECTIONS_H
#define CLIENT_SECTIONS_H

#include "tool.h"

/* What a deploy runs of a file. Every line is where it was. */
typedef struct Deployed
{
	const char *sql;
	const bool
		*is_one_string; /* for each line: it is sent with the next ones */
} Deployed;

extern Deployed sections_to_deploy(const char *path, const char *text,
								   const Tool *tool);

#endif /* CLIENT_SECTIONS_H */
