/*
 * layout.h
 *	  Finds the migrations in a folder, as the tool that owns it would.
 */
#ifndef CLIENT_LAYOUT_H
#define CLIENT_LAYOUT_H

#include "shared/pool.h"

#define STANDARD_INPUT "-"

typedef struct Migration
{
	const char *path;
	const char *name; /* by which its tool knows it */
	bool is_code; /* in another language than SQL */
	bool autocommits; /* its tool opens no transaction for it */
	bool joins_others; /* its tool runs all such files in one transaction */
} Migration;

extern void layout_add(Vector *migrations, const char *path);
extern bool layout_skip_through(Vector *migrations, const char *name);

#endif /* CLIENT_LAYOUT_H */
