/*
 * query.h
 *	  Has the database resolve the SQL in a file, and carries its edits back.
 */
#ifndef AGENT_QUERY_H
#define AGENT_QUERY_H

#include "rule.h"
#include "template.h"

extern bool query_find_edits(const Job *job, File *file, Template *template);

#endif /* AGENT_QUERY_H */
