/*
 * position.h
 *	  How far watch has got in the record, and the file that keeps that.
 */
#ifndef CLIENT_POSITION_H
#define CLIENT_POSITION_H

/* One event, and its time in microseconds since 1970. Id 0 is before all. */
typedef struct Bookmark
{
	int64 id;
	int64 time;
} Bookmark;

/* A range of transaction ids, which may have events that were not yet seen. */
typedef struct Stragglers
{
	int64 first;
	int64 last;
	int64 after_id; /* any such event has a higher id than this */
	bool have_ended; /* as of the present poll; not saved */
} Stragglers;

/* A standby has its primary's. All zeroes is one that is not known. */
typedef struct DatabaseId
{
	int64 cluster; /* the system identifier */
	int64 name; /* a hash of it */
} DatabaseId;

/* Every event up to the newest is delivered, except those of the stragglers. */
typedef struct Position
{
	DatabaseId database;
	Bookmark newest;
	Bookmark before_rewind; /* the newest, when it went missing */
	Stragglers *stragglers; /* malloc'd */
	int count;
} Position;

extern void position_add_stragglers(Position *position, Stragglers stragglers);
extern void position_advance(Position *position, Bookmark event);
extern void position_forget_ended(Position *position);

extern void position_lock(const char *path);
extern bool position_load(Position *position, const char *path);
extern void position_save(const Position *position, const char *path);

#endif /* CLIENT_POSITION_H */
