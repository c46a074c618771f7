/*
 * rule.h
 *	  Patches a repository's files by rule, or says why it can't.
 */
#ifndef AGENT_RULE_H
#define AGENT_RULE_H

#include "git.h"
#include "job.h"
#include "text.h"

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
	const char *doubt; /* why no rule applies */
	const char *effect; /* on the columns that it returns, as JSON */
	const char *patched;
} File;

typedef struct Survey
{
	Vector patched; /* Files */
	Vector doubtful;
	const char *effect; /* on what the consumer produces, as JSON */
	const File *passes_through; /* one whose output changes with no edit */

	const char *problem; /* for a person, with the consumer as a whole */
	const char *trouble; /* that may go away by itself */
} Survey;

extern Survey *rule_survey(const Job *job, Repository *repository,
						   const char *path);
extern void rule_doubt(File *file, int offset, const char *format, ...)
	pg_attribute_printf(3, 4);

#endif /* AGENT_RULE_H */
