/*
 * layout.h
 *	  Finds the migrations in a folder, as the tool that owns it would.
 */
#ifndef CLIENT_LAYOUT_H
#define CLIENT_LAYOUT_H

#include "shared/pool.h"
#include "tool.h"

#define STANDARD_INPUT "-"

typedef struct Migration
{
	const char *path;
	const char *name; /* by which its tool knows it */
	const char *key; /* by which it is sorted */
	ToolName tool; /* as far as the names of files tell */
	bool is_code; /* in another language than SQL */
	bool has_no_transaction; /* says a file beside it */
} Migration;

extern void layout_add(Vector *migrations, const char *path, bool as_in_folder);
extern void layout_sort(Vector *migrations);
extern void layout_skip_through(Vector *migrations, const char *name);

#endif /* CLIENT_LAYOUT_H */
