/*
 * bounds.h
 *	  The condition that a partition's rows have to meet.
 */
#ifndef SCHEMAEVO_BOUNDS_H
#define SCHEMAEVO_BOUNDS_H

#include "catalog/table.h"

extern Node *bounds_of_partition(const Table *parent,
								 const PartitionBoundSpec *bound);
extern Node *bounds_of_default(const Table *parent,
							   const PartitionBoundSpec *added);
extern List *bounds_resolve_key(const Table *parent, const PartitionSpec *spec);
extern List *bounds_read_key(const Table *parent);
extern PartitionBoundSpec *bounds_read(const Table *partition);

#endif /* SCHEMAEVO_BOUNDS_H */
