/*
 * backlog.h
 *	  Finds the events that watch has yet to deliver.
 */
#ifndef CLIENT_BACKLOG_H
#define CLIENT_BACKLOG_H

#include "position.h"

/* Bookmarks, in the order of their ids. */
typedef struct Backlog
{
	Bookmark *events;
	int count;
} Backlog;

extern const char *backlog_check_rights(void);
extern const char *backlog_check_database(Position *position);
extern const char *backlog_skip(Position *position);
extern const char *backlog_find(Position *position, Backlog *backlog);

#endif /* CLIENT_BACKLOG_H */
