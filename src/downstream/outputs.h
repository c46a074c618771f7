/*
 * outputs.h
 *	  Where the items of a statement's select lists are in its text.
 */
#ifndef SCHEMAEVO_OUTPUTS_H
#define SCHEMAEVO_OUTPUTS_H

#include "downstream/reading.h"

typedef struct Output
{
	int first; /* its tokens, with any alias */
	int limit;
	int column; /* the token that names the column, if it is only that; or -1 */
	const char *implicit_name; /* NULL if it has an alias */
	bool name_matters;
	bool replaceable; /* by a constant, without changing which rows there are */
	bool removable; /* also without shifting anything that counts columns */
	List *siblings; /* the list that it is in */
} Output;

extern List *outputs_of(const Reading *reading, const Fragment *fragment);

#endif /* SCHEMAEVO_OUTPUTS_H */
