/*
 * affected.c
 *	  Tells the gate how much depends on what a refused statement would change.
 */
#include "postgres.h"

#include "util/store.h"
#include "catalog/table.h"
#include "downstream/downstream.h"

/* How many rows schemaevo.impact() has for the change's table and column. */
int64
downstream_count_affected(const Change *change)
{
	return store_text_id(store_value("SELECT schemaevo.affected($1, $2)", 2,
									 change->table->qualified, change->column));
}
