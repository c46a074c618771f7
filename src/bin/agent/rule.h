/*
 * rule.h
 *	  Patches a repository's files by rule, or says why it can't.
 */
#ifndef AGENT_RULE_H
#define AGENT_RULE_H

#include "shared/encoding.h"
#include "shared/text.h"
#include "git.h"
#include "job.h"

/* A text file of the repository, and what the change asks of it. */
typedef struct File
{
	const TreeFile *entry;
	const char *path;
	const char *text;
	TextEncoding encoding;
	bool in_path; /* otherwise it is read only to understand the others */

	Vector edits;
	const char *reason; /* what the edits do */
	const char *obstacle; /* why no rule applies */
	const char *effect; /* on the columns that it returns, as JSON */
	const char *patched; /* the text with its edits, or NULL */
} File;

/* What one change asks of all the files in a consumer's path. */
typedef struct Survey
{
	Vector patched; /* the Files that have edits */
	Vector unpatchable; /* the Files that have an obstacle */
	const char *effect; /* on what the consumer produces, as JSON */
	const File *passes_through; /* one whose output changes with no edit */

	const char *needs_person; /* why, if the cause is not one file's text */
	const char *transient_error; /* a failure that a retry may get past */
} Survey;

extern Survey *rule_survey(const Job *job, Repository *repository,
						   const char *path);
extern void rule_note_obstacle(File *file, int offset, const char *format, ...)
	pg_attribute_printf(3, 4);

#endif /* AGENT_RULE_H */
