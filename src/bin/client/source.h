/*
 * source.h
 *	  Reads a text file.
 */
#ifndef CLIENT_SOURCE_H
#define CLIENT_SOURCE_H

#include "shared/pool.h"

extern char *source_read(const char *path);
extern bool source_exists(const char *path);
extern char *source_next_line(const char **text);

#endif /* CLIENT_SOURCE_H */
