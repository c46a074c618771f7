/*
 * path.h
 *	  Which files of a repository a consumer's path covers.
 */
#ifndef AGENT_PATH_H
#define AGENT_PATH_H

extern char *path_normalize(const char *path);
extern bool path_covers(const char *pattern, const char *file);

#endif /* AGENT_PATH_H */
